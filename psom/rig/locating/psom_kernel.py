"""The compiled `locate` and `project` of a bare PSOM, for the rows that need no second thought.

A robot asks for one row or a few, so the cost of a call matters as much as that of a row. All that
a call needs is packed into one array, with each PSOM as a polynomial for Horner's rule. A row is
either accepted here or left to the general search, which gives every other status.
"""

import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from psom.arrays import Floats
from psom.core.kernel.jit import compiled, entry_point, interpretable
from psom.core.kernel.lanes import (
    LANES,
    Lanes,
    Mask,
    Rows,
    after,
    any_lane,
    as_rows,
    get,
    load,
    splat,
    store,
    where,
)
from psom.core.lattice import Lattice
from psom.rig.locating.vectors import (
    dot,
    inverse,
    load_vector,
    plus,
    plus_square,
    plus_times,
    product,
    read_block,
    zeros,
)

Codes = np.typing.NDArray[np.uint8]

UNDECIDED = 255
# The first numbers of a packed model. The parts follow in the order in which a kernel reads them.
ACCEPTED, REACH, LARGEST_RESIDUAL, ERROR_GAIN, LARGEST_ERROR, FLAT, HEAD = range(7)
# The columns of the output of both kinds of `locate_rows`, after the position.
RESIDUAL, EXPECTED, JOINTS = 3, 4, 5

_MOST_STEPS = 8
_LAST_STEP = 3e-5  # of the half width. Steps shrink quadratically, so next to nothing is left.
_ROUNDING = 1e-11


def packed_psom(lattice: Lattice, weights: Floats) -> Floats:
    """A PSOM of up to three axes as a polynomial, over coordinates that run from -1 to 1."""
    for to_powers in _to_powers(lattice):  # Each step moves its axis to the end.
        weights = weights.reshape(len(to_powers), -1).T @ to_powers.T
    terms = weights.reshape(-1, *lattice.shape, *[1] * (3 - lattice.ndim))
    sizes = np.abs(terms).max(axis=0)
    x, y, z = (max(each.tolist()) for each in (sizes >= _ROUNDING * sizes.max()).nonzero())
    return packed_polynomial(terms[:, : x + 1, : y + 1, : z + 1])


@lru_cache(maxsize=16)
def _to_powers(lattice: Lattice) -> list[Floats]:
    """Per axis, the matrix that takes values at the nodes to a polynomial's coefficients."""
    return [
        np.linalg.inv(np.vander((2 * nodes - bounds.sum()) / np.ptp(bounds), increasing=True))
        for nodes, bounds in zip(lattice.nodes, lattice.bounds, strict=True)
    ]


def packed_polynomial(terms: Floats) -> Floats:
    """Coefficients (components, powers of x, of y, of z): their shape, then the highest first."""
    return np.concatenate([terms.shape, terms[:, ::-1, ::-1, ::-1].ravel()])


def packed_affine(matrix: Floats) -> Floats:
    """Up to three rows, each with its constant last."""
    return (np.eye(3, len(matrix)) @ matrix).ravel()


def scratch_size(sizes: Sequence[int]) -> int:
    """For a model whose polynomials have so many components."""
    return LANES * (5 * sum(sizes) + 16)


@compiled
def _polynomial(
    model: Floats, at: int, x: Lanes, y: Lanes, z: Lanes, out: Rows, slopes: bool
) -> int:
    """Each component's value, followed with `slopes` by its gradient. Returns the next part."""
    size, nx, ny, nz = int(model[at]), int(model[at + 1]), int(model[at + 2]), int(model[at + 3])
    at += 4
    for component in range(size):
        value, per_x, per_y, per_z = splat(0.0), splat(0.0), splat(0.0), splat(0.0)
        for _ in range(nx):
            plane, plane_y, plane_z = splat(0.0), splat(0.0), splat(0.0)
            for _ in range(ny):
                line, line_z = splat(model[at]), splat(0.0)
                for term in range(at + 1, at + nz):
                    if slopes:
                        line_z = line_z * z + line
                    line = line * z + model[term]
                at += nz
                if slopes:
                    plane_y, plane_z = plane_y * y + plane, plane_z * y + line_z
                plane = plane * y + line
            if slopes:
                per_x, per_y, per_z = per_x * x + value, per_y * x + plane_y, per_z * x + plane_z
            value = value * x + plane
        store(out, 4 * component if slopes else component, value)
        if slopes:
            store(out, 4 * component + 1, per_x)
            store(out, 4 * component + 2, per_y)
            store(out, 4 * component + 3, per_z)
    return at


@compiled
def _affine(model: Floats, at: int, inputs: Rows, size: int, pitch: int, out: Rows) -> int:
    for axis in range(3):
        total = splat(model[at + size])
        for index in range(size):
            total += model[at + index] * load(inputs, index * pitch)
        store(out, axis, total)
        at += size + 1
    return at


@compiled
def _within_reach(model: Floats, x: Lanes, y: Lanes, z: Lanes) -> Mask:
    squared = model[REACH] * model[REACH]
    return (x * x <= squared) & (y * y <= squared) & (z * z <= squared)


@compiled
def mapped_inside(model: Floats, position_mm: Rows, point: Rows, out: Rows) -> Mask:
    """The values of a map from positions, and whether those are within its reach.

    The model's parts: the lattice's coordinates, and the values. Over a plane, the third coordinate
    is the height above it, in units of what counts as on it.
    """
    at = _affine(model, HEAD, position_mm, 3, 1, point)
    x, y, z = load_vector(point)
    _polynomial(model, at, x, y, z, out, False)
    return _within_reach(model, x, y, z)


@entry_point
@interpretable("readings", us_per_value=100)
def locate_rows(
    model: Floats, readings: Floats, out: Floats, codes: Codes, memory: Floats
) -> tuple[int, float]:
    """Gauss-Newton. `out` gets position, residual, expected error and joints.

    The model's parts: the readings' weights; an affine start, and a polynomial that refines it; the
    weighted readings; the position; and for joints, the joint map's coordinates and its polynomial.
    Returns how many rows are undecided, and the sum of the others' squared residuals.
    """
    size, joints, undecided, total = readings.shape[1], out.shape[1] - JOINTS, 0, 0.0
    point = as_rows(memory, 0)
    results, position = after(point, 3), after(point, 6)
    seen = after(position, 12)
    values = after(seen, size)
    for first in range(0, len(readings), LANES):
        count = read_block(readings, first, seen)
        at = _affine(model, HEAD + size, seen, size, 1, point)
        start = _polynomial(model, at, load(point, 0), load(point, 1), load(point, 2), point, False)
        x, y, z = load_vector(point)
        for _ in range(_MOST_STEPS):
            at = _polynomial(model, start, x, y, z, values, True)
            normal = zeros(), zeros(), (splat(0.0), splat(0.0), splat(model[FLAT]))
            pull, cost = zeros(), splat(0.0)
            for index in range(size):
                own = after(values, 4 * index)
                residual = model[HEAD + index] * load(seen, index) - load(own, 0)
                slope = load_vector(after(own, 1))
                normal, pull = plus_square(normal, slope), plus_times(pull, residual, slope)
                cost += residual * residual
            covariance = inverse(normal)
            step = product(covariance, pull)
            x, y, z = plus((x, y, z), step)
            inside, moving = _within_reach(model, x, y, z), dot(step, step) > _LAST_STEP**2
            if not any_lane(moving & inside):
                break
        at, variance = _polynomial(model, at, x, y, z, position, True), splat(0.0)
        for axis in range(3):
            slope = load_vector(after(position, 4 * axis + 1))
            variance += dot(slope, product(covariance, slope))
        store(results, 0, where(inside & ~moving, cost - dot(step, pull), np.inf))
        store(results, 1, variance)
        if joints:
            at = _affine(model, at, position, 3, 4, point)
            _polynomial(model, at, load(point, 0), load(point, 1), load(point, 2), values, False)
        for lane in range(count):
            row, square = first + lane, abs(get(results, 0, lane))
            for axis in range(3):
                out[row, axis] = get(position, 4 * axis, lane)
            out[row, RESIDUAL] = math.sqrt(square)
            out[row, EXPECTED] = model[ERROR_GAIN] * math.sqrt(get(results, 1, lane))
            for joint in range(joints):
                out[row, JOINTS + joint] = get(values, joint, lane)
            if (
                out[row, RESIDUAL] <= model[LARGEST_RESIDUAL]
                and out[row, EXPECTED] <= model[LARGEST_ERROR]
            ):
                codes[row], total = int(model[ACCEPTED]), total + square
            else:
                codes[row], undecided = UNDECIDED, undecided + 1
    return undecided, total


@entry_point
@interpretable("position_mm", us_per_value=15)
def project_rows(
    model: Floats, position_mm: Floats, out: Floats, codes: Codes, memory: Floats
) -> int:
    """The model is one for `mapped_inside`. Returns how many rows are undecided."""
    given, undecided = as_rows(memory, 0), 0
    point, values = after(given, 3), after(given, 6)
    for first in range(0, len(position_mm), LANES):
        count = read_block(position_mm, first, given)
        store(given, 0, where(mapped_inside(model, given, point, values), 1.0, 0.0))
        for lane in range(count):
            for index in range(out.shape[1]):
                out[first + lane, index] = get(values, index, lane)
            if get(given, 0, lane):
                codes[first + lane] = int(model[ACCEPTED])
            else:
                codes[first + lane], undecided = UNDECIDED, undecided + 1
    return undecided
