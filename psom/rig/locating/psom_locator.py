"""`locate` and `project` through a bare PSOM, which knows only its own lattice."""

from collections.abc import Iterable, Mapping
from functools import cache, cached_property, lru_cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from psom.arrays import Floats, Integers
from psom.core.arguments import real_array
from psom.core.lattice import Lattice
from psom.core.psom import PSOM
from psom.errors import InputError, unknown_name
from psom.rig.calibration import Calibration
from psom.rig.geometry.workspace import probes_in
from psom.rig.locating import psom_kernel as kernel
from psom.rig.locating.statuses import (
    AMBIGUOUS,
    DISAGREE,
    DOUBTED,
    MISSING,
    NO_SOLUTION,
    OK,
    OUTSIDE,
    UNCERTAIN,
    Located,
    Projected,
    Tolerances,
    Verdict,
    largest_error_mm,
    largest_residual,
    made,
)
from psom.rig.locating.threads import ONE_CALL_ROWS, over_chunks
from psom.rig.model.joint_map import joints_at, unit_coordinates
from psom.rig.recording import JOINTS, POSE_SIZE, POSITION
from psom.rig.solver.uncertainty import expected_error, mm_per_reading
from psom.rig.thresholds import ON_A_PLANE

_MARGIN = 0.05  # of the workspace's size: noise alone carries points on its faces outside
_START_DEGREE = 3
_USUAL_NODES = 0.9  # The rest lie in corners, which may be seen far worse.


class PsomLocator:
    """`locate` for one calibration and one choice of cameras. Build it with `of`."""

    def __init__(self, calibration: Calibration, names: tuple[str, ...]) -> None:
        for name in set(names) - set(calibration.camera_names):
            raise unknown_name("camera", name, calibration.camera_names)
        self._calibration, self._names = calibration, names
        self._sizes = [calibration.weights[name].shape[-1] for name in names]
        self._freedom = sum(self._sizes) - calibration.lattice.ndim
        self._accepted = DOUBTED if calibration.doubts else OK
        self._noise_px, self._strain_px2 = Tolerances.of(calibration.noise_px, calibration.model_px)
        joints = (calibration.joint_map or calibration).weights.get(JOINTS)
        self._joints = 0 if joints is None else joints.shape[-1]
        self._scratch = kernel.scratch_size([*self._sizes, self._joints, 3])

    @staticmethod
    def of(calibration: Calibration, names: tuple[str, ...]) -> "PsomLocator":
        known = calibration.prepared
        return known.get(names) or known.setdefault(names, PsomLocator(calibration, names))

    def locate(self, pixels: Mapping[str, ArrayLike], z_mm: float | None = None) -> Located:
        if z_mm is not None:
            return self.search(pixels, z_mm)
        parts, model = [*map(np.asarray, pixels.values())], self._packed
        try:
            readings = np.concatenate(parts, -1, dtype=np.float64)
        except (TypeError, ValueError):  # The search broadcasts, and names what is wrong.
            return self.search(pixels)
        if model is None or [part.shape[-1] for part in parts] != self._sizes:
            return self.search(pixels)
        flat = readings.ndim == 2
        rows = np.ascontiguousarray(readings if flat else readings.reshape(-1, readings.shape[-1]))
        count = len(rows)
        code: Any
        out, code = np.empty((count, kernel.JOINTS + self._joints)), np.empty(count, np.uint8)
        if count <= ONE_CALL_ROWS:
            undecided, squares = kernel.locate_rows(model, rows, out, code, np.empty(self._scratch))
        else:
            sums = self._in_threads(kernel.locate_rows, model, rows, out, code)
            undecided, squares = np.sum(sums, axis=0).tolist()
        checked = count - int(undecided) if self._freedom else 0
        strain = squares / (self._strain_px2 * self._freedom) if checked else 0.0
        verdict = made(Verdict, (checked, 0, strain, self._calibration.doubts))
        if undecided:
            rest = code == kernel.UNDECIDED
            columns = np.split(rows[rest], np.cumsum(self._sizes)[:-1], axis=1)
            found = self.search(dict(zip(self._names, columns, strict=True)))
            joints = [] if found.joints_deg is None else [found.joints_deg]
            out[rest] = np.column_stack(
                [found.position_mm, found.residual_px, found.expected_mm, *joints]
            )
            code[rest], verdict = found.code, verdict + found.verdict
        if not flat:
            shape = readings.shape[:-1]
            out, code = out.reshape(*shape, out.shape[1]), code.reshape(shape)
        joints_deg = out[..., kernel.JOINTS :] if self._joints else None
        residual_px, expected_mm = out[..., kernel.RESIDUAL], out[..., kernel.EXPECTED]
        fields = out[..., :3], joints_deg, residual_px, code, verdict, expected_mm, None
        return made(Located, fields)

    def search(self, pixels: Mapping[str, ArrayLike], z_mm: float | None = None) -> Located:
        """The general way, for any rows and any PSOM. `z_mm` is a level that the point lies on."""
        calibration, known, sigma = self._calibration, dict(pixels), dict(self._calibration.sigma)
        if any(np.shape(real_array(repr(n), v))[-1:] == (POSE_SIZE,) for n, v in known.items()):
            raise no_camera_model(calibration, "move an object's pose into the base frame")
        if z_mm is not None:
            known[POSITION] = [np.nan, np.nan, z_mm]
            sigma[POSITION] = np.full(3, self._mm_per_px / 100)
        elif self._freedom < 0:
            raise too_few_pixels(known, calibration.camera_names)
        own_joints = self._joints and calibration.joint_map is None
        wanted = [POSITION, JOINTS] if own_joints else [POSITION]
        hit = calibration.complete(known, wanted, sigma)
        joints_deg = hit[JOINTS] if own_joints else None
        if calibration.joint_map is not None:
            joints_deg = joints_at(calibration.joint_map, hit[POSITION])

        shape, sd = np.shape(hit.residual), []
        for name, values in known.items():
            size = calibration.weights[name].shape[-1]
            given = np.broadcast_to(np.isfinite(values), (*shape, size))
            sd.append(np.where(given, sigma.get(name, 1.0), np.inf))
        freedom = np.isfinite(np.concatenate(sd, axis=-1)).sum(axis=-1) - calibration.lattice.ndim
        at = np.clip(np.nan_to_num(hit.coordinates), *self._reach.T)
        error_mm = self._gain * _rms_error(
            self._gains(at, list(known), np.concatenate(sd, axis=-1))
        )
        checked = freedom > 0
        disagree = checked & ~(hit.residual <= largest_residual(self._noise_px, freedom))
        squares = np.sum(hit.residual**2 / np.maximum(freedom, 1), where=checked & ~disagree)
        counts = int(checked.sum()), int(disagree.sum())
        verdict = Verdict(*counts, float(squares / self._strain_px2), calibration.doubts)
        code = self._codes(hit, freedom < 0, disagree, ~(error_mm <= self._largest_error_mm))
        error_mm = np.where(hit.converged, error_mm, np.nan)
        return Located(hit[POSITION], joints_deg, hit.residual, code, verdict, error_mm)

    def project(self, position_mm: ArrayLike) -> Projected:
        points_mm, model = np.ascontiguousarray(position_mm, np.float64), self._packed_projection
        if model is None or points_mm.shape[-1] != 3:
            return self._searched_projection(np.asarray(position_mm, np.float64))
        rows = points_mm if points_mm.ndim == 2 else points_mm.reshape(-1, 3)
        code: Any
        out, code = np.empty((len(rows), self._ends[-1][2])), np.empty(len(rows), np.uint8)
        if len(rows) <= ONE_CALL_ROWS:
            undecided = kernel.project_rows(model, rows, out, code, np.empty(self._scratch))
        else:
            undecided = sum(self._in_threads(kernel.project_rows, model, rows, out, code))
        if undecided:
            rest = code == kernel.UNDECIDED
            found = self._searched_projection(rows[rest])
            out[rest], code[rest] = np.hstack(list(found.pixels.values())), found.code
        if points_mm.ndim != 2:
            shape = points_mm.shape[:-1]
            out, code = out.reshape(*shape, out.shape[1]), code.reshape(shape)
        return Projected({name: out[..., first:end] for name, first, end in self._ends}, code)

    def _searched_projection(self, points_mm: Floats) -> Projected:
        hit = self._calibration.complete({POSITION: points_mm}, self._names)
        missing = np.asarray(~np.isfinite(points_mm).all(axis=-1))
        never = np.zeros_like(missing)
        code = self._codes(hit, missing, never, never)
        code[(hit.residual > ON_A_PLANE * self._size_mm) & (code == self._accepted)] = OUTSIDE
        pixels = {name: np.where(missing[..., None], np.nan, hit[name]) for name in hit}
        return Projected(pixels, code)

    def _codes(self, hit: Any, missing: Any, disagree: Any, uncertain: Any) -> NDArray[np.uint8]:
        """The gravest reason that applies to each row."""
        code = np.full(np.shape(missing), self._accepted, dtype=np.uint8)
        code[uncertain] = UNCERTAIN
        low, high = self._reach.T
        code[((hit.coordinates < low) | (hit.coordinates > high)).any(axis=-1)] = OUTSIDE
        code[disagree] = DISAGREE
        code[hit.ambiguous] = AMBIGUOUS
        code[~hit.converged] = NO_SOLUTION
        code[missing] = MISSING
        return code

    def _in_threads(self, job: Any, model: Floats, *tables: Any) -> list[Any]:
        return over_chunks(lambda *some: job(model, *some, np.empty(self._scratch)), *tables)

    def _gains(self, coordinates: Floats, names: list[str], sd: Floats) -> Floats:
        """(..., 3, components): how each weighted reading moves the located position."""
        jacobians = self._calibration.jacobian(coordinates, [*names, POSITION])
        joined = np.concatenate([jacobians[name] for name in names], axis=-2) / sd[..., None]
        return jacobians[POSITION] @ mm_per_reading(joined)

    def _sigma(self, names: tuple[str, ...]) -> Floats:
        sigma, weights = self._calibration.sigma, self._calibration.weights
        return np.concatenate([np.full(weights[n].shape[-1], sigma.get(n, 1.0)) for n in names])

    @cached_property
    def _mm_per_px(self) -> float:
        pixels = self._calibration.weights[self._calibration.camera_names[0]]
        return float(self._size_mm / np.ptp(pixels.reshape(-1, pixels.shape[-1])[:, :2]))

    @cached_property
    def _error_scale(self) -> tuple[float, float]:
        """What turns `_rms_error` into a mean error, and the largest such error that is `ok`.

        A row's error is the model's expected one, times how its own geometry compares with that of
        all cameras over the workspace.
        """
        calibration, lattice = self._calibration, self._calibration.lattice
        names, sd = list(calibration.camera_names), self._sigma(calibration.camera_names)
        (sites, probe_count), expected_mm = _probes_and_nodes(lattice), calibration.expected_mm
        gains = self._gains(sites, names, sd)
        errors = _rms_error(gains)
        if np.isnan(expected_mm):
            noise = np.full(len(sd), calibration.noise_px)
            expected_mm = expected_error(gains[:probe_count], noise)
        gain = float(expected_mm / errors[:probe_count].mean())
        # A lone camera's error lies across its line of sight. A level adds the error along it.
        at_nodes = np.sort(errors[probe_count:])
        worst_mm = gain * at_nodes[int(_USUAL_NODES * len(at_nodes))]
        return gain, largest_error_mm(expected_mm, worst_mm if len(sd) >= lattice.ndim else np.inf)

    @property
    def _gain(self) -> float:
        return self._error_scale[0]

    @property
    def _largest_error_mm(self) -> float:
        return self._error_scale[1]

    @cached_property
    def _reach(self) -> Floats:
        bounds = self._calibration.lattice.bounds
        return bounds + _MARGIN * np.ptp(bounds, axis=1, keepdims=True) * [-1, 1]

    @cached_property
    def _size_mm(self) -> float:
        return float(self._calibration.extent_mm.max())

    @cached_property
    def _ends(self) -> list[tuple[str, int, int]]:
        ends = np.cumsum(self._sizes).tolist()
        return list(zip(self._names, [0, *ends], ends, strict=False))

    def _head(self, largest_px: float) -> Floats:
        head = _head(self._accepted)
        head[[kernel.ERROR_GAIN, kernel.LARGEST_ERROR]] = self._error_scale
        head[kernel.LARGEST_RESIDUAL] = largest_px
        head[kernel.FLAT] = self._calibration.lattice.ndim == 2
        return head

    def _joined(self) -> Floats:
        return np.concatenate([self._calibration.weights[name] for name in self._names], axis=-1)

    @cached_property
    def _packed(self) -> Floats | None:
        """The model for `kernel.locate_rows`, if it is one polynomial that cannot fold."""
        calibration, lattice = self._calibration, self._calibration.lattice
        if self._freedom < 0 or lattice.ndim < 2 or lattice.window != lattice.shape:
            return None
        shortcut, joints = calibration.shortcut(self._names), calibration.joint_map or calibration
        to_joints = _packed_joints(joints) if self._joints else np.empty(0)
        if not len(shortcut.start) or to_joints is None:
            return None
        largest_px = min(largest_residual(self._noise_px, self._freedom), shortcut.safe_residual)
        weights, at_nodes = 1 / self._sigma(self._names), self._joined()
        parts = [
            self._head(largest_px),
            weights,
            kernel.packed_affine(shortcut.start),
            kernel.packed_polynomial(_refinement(lattice, at_nodes, shortcut.start)),
            kernel.packed_psom(lattice, at_nodes * weights),
            kernel.packed_psom(lattice, calibration.weights[POSITION]),
            to_joints[kernel.HEAD :],
        ]
        return np.concatenate(parts)

    @cached_property
    def _packed_projection(self) -> Floats | None:
        return _packed_map(self._calibration, self._joined(), self._accepted)


def _rms_error(gains: Floats) -> Floats:
    """In mm, from 1 px of noise."""
    return np.sqrt(np.sum(gains**2, axis=(-2, -1)))


def too_few_pixels(given: Iterable[str], cameras: Iterable[str]) -> InputError:
    return InputError(
        f"The pixels of {', '.join(given) or 'no camera'} cannot fix a position. "
        f"The model's cameras are {', '.join(cameras)}. For one camera "
        "without depth, give the level of the point with --z-mm."
    )


def no_camera_model(calibration: Calibration, job: str) -> InputError:
    return InputError(
        f"A {calibration.method!r} model has no camera model with which to {job}. Fit with the "
        "method regularised or geometric, or from flange poses."
    )


def packed_joint_map(calibration: Calibration) -> tuple[Floats, int] | None:
    """For `kernel.mapped_inside`, with the number of joints, if the calibration has learned any."""
    if (source := calibration.joint_source) is None:
        return None
    packed = _packed_joints(source)
    assert packed is not None  # The joint map of a fit is one polynomial over a box.
    return packed, source.weights[JOINTS].shape[-1]


@lru_cache(maxsize=8)  # Adapted and tracked calibrations share the PSOM that holds their joints.
def _packed_joints(skill: PSOM) -> Floats | None:
    return _packed_map(skill, skill.weights[JOINTS], OK)


@lru_cache(maxsize=8)  # Adapted calibrations share their lattice too.
def _probes_and_nodes(lattice: Lattice) -> tuple[Floats, int]:
    """Their coordinates, and how many of those are the probes'."""
    probes = probes_in(lattice.bounds)
    return np.vstack([probes, lattice.grid().reshape(-1, lattice.ndim)]), len(probes)


def _refinement(lattice: Lattice, at_nodes: Floats, start: Floats) -> Floats:
    """The affine start is off by tenths. This polynomial of it saves two of four steps."""
    (unit, from_nodes), (x, y, z) = _unit_samples(lattice), _start_exponents(lattice.ndim)
    rough = start[:, :-1] @ at_nodes.reshape(len(from_nodes), -1).T @ from_nodes + start[:, -1:]
    powers = np.ones((_START_DEGREE + 1, 3, len(unit)))
    for power in range(_START_DEGREE):
        powers[power + 1, : lattice.ndim] = powers[power, : lattice.ndim] * rough
    design = powers[x, 0] * powers[y, 1] * powers[z, 2]
    terms = np.zeros((3, x.max() + 1, y.max() + 1, z.max() + 1))
    terms[: lattice.ndim, x, y, z] = np.linalg.solve(design @ design.T, design @ unit).T
    return terms


@lru_cache(maxsize=8)
def _unit_samples(lattice: Lattice) -> tuple[Floats, Floats]:
    """Points in the cube from -1 to 1, and the weight (nodes, points) that each node has there."""
    unit = Lattice.chebyshev([_START_DEGREE + 2] * lattice.ndim).grid().reshape(-1, lattice.ndim)
    low, high = lattice.bounds.T
    return unit, lattice.basis(low + (high - low) * (unit + 1) / 2).reshape(len(unit), -1).T


@cache
def _start_exponents(ndim: int) -> Integers:
    """(3, terms): of x, y and z."""
    exponents = np.indices([_START_DEGREE + 1] * ndim + [1] * (3 - ndim))
    return exponents[:, exponents.sum(axis=0) <= _START_DEGREE]


def _head(accepted: int) -> Floats:
    head = np.zeros(kernel.HEAD)
    head[[kernel.ACCEPTED, kernel.REACH]] = accepted, 1 + 2 * _MARGIN
    return head


def _packed_map(skill: PSOM, values: Floats, accepted: int) -> Floats | None:
    """Values at a PSOM's nodes for `kernel.mapped_inside`, if it is one polynomial over a box."""
    lattice, to_lattice = skill.lattice, unit_coordinates(skill)
    if to_lattice is None or lattice.ndim < 2 or lattice.window != lattice.shape:
        return None
    if lattice.ndim == 2:
        nodes_mm, normal = skill.weights[POSITION].reshape(-1, 3), np.cross(*to_lattice[:, :3])
        thickness_mm = ON_A_PLANE * np.ptp(nodes_mm, axis=0).max()
        normal *= (1 + 2 * _MARGIN) / (thickness_mm * np.linalg.norm(normal))
        to_lattice = np.vstack([to_lattice, np.append(normal, -normal @ nodes_mm[0])])
    polynomial = kernel.packed_psom(lattice, values)
    return np.concatenate([_head(accepted), kernel.packed_affine(to_lattice), polynomial])
