"""What the search learns about a map before its first query: seeds, and whether it can fold."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from psom.arrays import Floats, Integers
from psom.core.kernel.lanes import LANES
from psom.core.kernel.search import Shortcut
from psom.core.kernel.seeds import Seeds, pack
from psom.core.lattice import Lattice
from psom.core.table import Selection, WeightTable

NO_SHORTCUT = Shortcut(np.empty((0, 0)), -1.0)

_SEED_BUDGET = 4096
_FEWEST_SEEDS = 48
_SEEDS_PER_GAP = 3
_SMOOTH_BEND = 0.25
_LEAST_STRETCH = 0.3
_AMPLE_STRETCH = 0.45  # A cheap lower bound that is so large needs no exact value.
_SINGULAR = 1e-13  # the least singular value over the largest


class SeedGrid(NamedTuple):
    shape: Integers
    coordinates: Floats  # (seeds, axes)
    points: Floats  # The same, in the kernel's units.
    spacing: float
    gaps: list[Floats]  # Per axis, between neighbouring points.
    centre: Floats  # Of the points.
    to_affine: Floats  # (seeds, axes + 1): takes values to their slopes and their mean.


class Survey(NamedTuple):
    """The input components of a map, sampled on a grid that resolves its bends."""

    grid: SeedGrid
    values: Floats  # (seeds, components)
    seeds: Seeds
    largest: float  # Of the weighted values.
    crumpled: bool


def survey(lattice: Lattice, table: WeightTable, inputs: Selection, weights: Floats) -> Survey:
    if math.prod(lattice.shape) < _SEED_BUDGET:
        grid = _between_nodes(lattice)
        values = table.joined(grid.coordinates, inputs)
    else:
        nodes = table.at_nodes(inputs).reshape(*lattice.shape, inputs.size)
        axes, nodes = _thinned(list(lattice.nodes), nodes, weights)
        grid, values = _seed_grid(lattice, axes), nodes.reshape(-1, inputs.size).copy()
    blocks, size, ndim = -(-len(values) // LANES), inputs.size, lattice.ndim
    packed = np.empty(blocks * (size + ndim + 1) * LANES)
    largest, crumpled = pack(values, grid.points, weights, grid.shape, packed)
    return Survey(grid, values, Seeds(packed, blocks, size, ndim, grid.spacing), largest, crumpled)


def _seed_grid(lattice: Lattice, axes: list[Floats]) -> SeedGrid:
    coordinates = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, len(axes))
    centre, half_width = lattice.compiled.box.T
    shape = np.array([len(axis) for axis in axes])
    spacing = 2 / (min(map(len, axes)) - 1)
    along = np.meshgrid(*axes, indexing="ij", sparse=True)
    gaps = [np.diff(each, axis=axis) / half_width[axis] for axis, each in enumerate(along)]
    points = (coordinates - centre) / half_width
    # On a grid, these columns are orthogonal.
    design = np.column_stack([points - points.mean(axis=0), np.ones(len(points))])
    to_affine = design / np.vecdot(design.T, design.T)
    return SeedGrid(shape, coordinates, points, spacing, gaps, points.mean(axis=0), to_affine)


@lru_cache(maxsize=32)
def _between_nodes(lattice: Lattice) -> SeedGrid:
    """Seeds out to the bounds, denser than the nodes where the budget allows."""
    fewest, most = (round(total ** (1 / lattice.ndim)) for total in (_FEWEST_SEEDS, _SEED_BUDGET))
    axes = []
    for nodes, width, (low, high) in zip(
        lattice.nodes, lattice.window, lattice.bounds, strict=True
    ):
        gaps = len(nodes) - 1
        per_gap = max(_SEEDS_PER_GAP, width // 2 + 1)  # High degrees swing more between nodes.
        count = max(len(nodes), fewest, min(most, per_gap * gaps + 1))
        knots = [min(low, nodes[0]), *nodes[1:-1], max(high, nodes[-1])]
        axes.append(np.interp(np.linspace(0, gaps, count), range(gaps + 1), knots))
    return _seed_grid(lattice, axes)


def _thinned(axes: list[Floats], values: Floats, weights: Floats) -> tuple[list[Floats], Floats]:
    """Drop every other node of a large lattice for as long as the map is smooth between them."""
    bent: set[int] = set()
    while values[..., 0].size > _SEED_BUDGET and len(bent) < len(axes):
        axis = max(set(range(len(axes))) - bent, key=lambda index: len(axes[index]))
        steps = np.diff(np.moveaxis(values, axis, 0) * weights, axis=0)
        steps /= np.diff(axes[axis]).reshape(-1, *[1] * len(axes))
        bends = np.linalg.norm(np.diff(steps, axis=0), axis=-1)
        if (
            len(axes[axis]) < 5
            or bends.max() > _SMOOTH_BEND * np.linalg.norm(steps, axis=-1).mean()
        ):
            bent.add(axis)
            continue
        kept = [*range(0, len(axes[axis]) - 1, 2), len(axes[axis]) - 1]
        axes[axis], values = axes[axis][kept], values.take(kept, axis)
    return axes, values


def shortcut(table: WeightTable, inputs: Selection, weights: Floats, surveyed: Survey) -> Shortcut:
    """An affine start and a residual below which a match has no rival, if the map cannot fold.

    Let Q R be the map's affine fit, with Q orthonormal. If the symmetric part of Q' J R^-1 has
    eigenvalues of at least m > 0 at all seeds, the map is monotone and so one-to-one. With
    curvature k, the cost is then convex around any match whose residual is well below m^2 / k.
    """
    grid, ndim = surveyed.grid, len(surveyed.grid.shape)
    affine = surveyed.values.T @ grid.to_affine * weights[:, None]
    slope, mean = affine[:, :-1], affine[:, -1]
    directions, lengths, axes = np.linalg.svd(slope, full_matrices=False)
    if not lengths[-1] > _SINGULAR * lengths[0]:
        return NO_SHORTCUT
    stretch, unstretch = lengths[:, None] * axes, axes.T / lengths
    # (components, axes, seeds): NumPy is quick along a long last axis.
    jacobians = table.joined(grid.coordinates, inputs, slopes=True).transpose(1, 2, 0)
    jacobians = (table.grid.box[:, 1:] * unstretch).T @ jacobians * weights[:, None, None]
    projected = (directions.T @ jacobians.reshape(len(weights), -1)).reshape(ndim, ndim, -1)
    if (least := _least_stretch(projected)) < _LEAST_STRETCH:
        return NO_SHORTCUT
    jacobians, curvature = jacobians.reshape(-1, *grid.shape), 0.0
    for axis, gaps in enumerate(grid.gaps):
        before = (slice(None),) * (1 + axis)  # `np.diff`, without its cost for each call
        changes = jacobians[(*before, np.s_[1:])] - jacobians[(*before, np.s_[:-1])]
        squares = (changes * changes).sum(axis=0) / gaps**2
        curvature = max(curvature, math.sqrt(squares.max()) / math.hypot(*stretch[:, axis]))
    inverse = unstretch @ directions.T
    start = np.empty((ndim, len(weights) + 1))
    start[:, :-1], start[:, -1] = inverse * weights, grid.centre - inverse @ mean
    return Shortcut(start, float(least**2 / (4 * max(curvature, 1e-300))))


def _least_stretch(jacobians: Floats) -> float:
    """A lower bound on the eigenvalues of the symmetric parts of Jacobians (axes, axes, seeds).

    It is exact unless it is ample.
    """
    symmetric = (jacobians + jacobians.swapaxes(0, 1)) / 2
    discs = 2 * symmetric.diagonal().T - np.abs(symmetric).sum(axis=0)
    if (by_gershgorin := float(discs.min())) > _AMPLE_STRETCH:
        return by_gershgorin
    return float(np.linalg.eigvalsh(symmetric.T).min())
