"""Is a calibration still right, and which camera moved?"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from psom.arrays import Flags, Floats, Integers
from psom.errors import InputError, unknown_name
from psom.rig.calibration import Calibration, as_calibration, camera_sizes
from psom.rig.diagnosis.poses import refuse_other_orientations
from psom.rig.geometry.resection import is_seen
from psom.rig.learners.joints import TURN_DEG
from psom.rig.learners.observations import move_among, nominal_camera
from psom.rig.locating import locate, project
from psom.rig.locating.statuses import DOUBTED, OK
from psom.rig.looks import Looks, as_model_saw, lags_ms
from psom.rig.model.expected_error import point_errors_mm
from psom.rig.recording import JOINTS, POSITION, Recording, as_recording
from psom.rig.solver.frames import time_order
from psom.rig.solver.robust import is_outlier
from psom.rig.steadying import steadied
from psom.wording import length_text

_LEAST_SHIFT_SIGMAS = (
    2.0  # A smaller shift may be the model's own error, however many rows show it.
)
_ROWS_TO_COMPARE = 3


class CameraCheck(NamedTuple):
    """The median distance between where a camera saw the target and where the model expects it.

    If it moved among the observations, only those since then count. `miss_mm` is the same residual
    as a shift of the target; only it includes a measured depth.
    """

    observations: int
    miss_px: float
    miss_mm: float
    moved: bool


@dataclass(frozen=True, eq=False)
class Check:
    """The outcome of `check`.

    Attributes:
        passed: the mean errors of positions and joints are within the tolerance, no camera has
            moved by more than that, and at least one row fixed a position.
        errors_mm: per observation, from the located to the recorded position. Where the pixels
            fix no position it is the largest camera's miss, a lower bound; NaN if none saw it.
        joints_mm: the mean error of the located joints, as a shift of the light; NaN without any.
        worst_line: the line of the observation with the largest error.
        cameras: those that saw any observation.
        notes: what could not be checked, and what to do about a failure.
        lag_ms: if the robot was moving, each camera's lag, which was allowed for.
    """

    passed: bool
    tolerance_mm: float
    mean_mm: float
    worst_mm: float
    worst_line: int
    errors_mm: Floats
    joints_mm: float
    cameras: dict[str, CameraCheck]
    notes: tuple[str, ...]
    lag_ms: dict[str, float]

    @property
    def moved(self) -> tuple[str, ...]:
        return tuple(name for name, camera in self.cameras.items() if camera.moved)


class _Residuals(NamedTuple):
    """One camera's, per row; NaN where it saw nothing."""

    readings: Floats
    mm: Floats


class _Found(NamedTuple):
    """Per row, the error and whether it is in the workspace; per camera, its rows since a move."""

    rows: Recording
    errors_mm: Floats
    inside: Flags
    fixed: bool
    residuals: dict[str, _Residuals]
    since_move: dict[str, Integers]
    joints_mm: float
    lag_ms: dict[str, float]


def check(calibration: Calibration, observations: Recording, tolerance_mm: float) -> Check:
    """Compare the mean error of `locate` on fresh observations with a tolerance.

    The observations must not be those that the calibration was adapted from: these always fit.
    """
    calibration, observations = as_calibration(calibration), as_recording(observations)
    if not 0 < tolerance_mm < math.inf:
        raise InputError(f"The tolerance must be a positive number of mm, not {tolerance_mm:g}.")
    oriented = calibration.hand_eye is not None and calibration.hand_eye.is_oriented
    if not oriented:
        refuse_other_orientations(calibration, observations)
    found = (_of_a_light if calibration.hand_eye is None else _of_looks)(calibration, observations)
    observations, errors_mm, inside = found.rows, found.errors_mm, found.inside
    mean_mm, worst = float(np.nanmean(errors_mm)), int(np.nanargmax(errors_mm))
    notes = [
        f"Camera {name!r} saw no observation, so it was not checked."
        for name in camera_sizes(calibration)
        if name not in found.residuals
    ]
    if not inside.all():
        notes.append(
            f"{(~inside).sum():,} of {len(inside):,} observations lie outside the calibrated "
            f"workspace, first on line {observations.lines[~inside][0]}. The model can only "
            "extrapolate there. Are their unit and frame those of the recording?"
        )
    cameras, unsettled = {}, []
    for name, own in found.residuals.items():
        seen, since = is_seen(own.readings), found.since_move[name]
        judged = np.flatnonzero(seen & inside if (seen & inside).any() else seen)
        if len(since) == 1 < len(judged):
            if own.mm[since[0]] > tolerance_mm:
                unsettled.append(
                    f"Line {observations.lines[since[0]]}, the last, is far off for camera "
                    f"{name!r}. Either it is wrong, or the camera just moved: observe two more."
                )
            since = since[:0]
        rows = since if len(since) else judged
        miss_px = np.median(np.linalg.norm(own.readings[rows, :2], axis=1))
        miss_px = np.nan if name in observations.target_poses else miss_px
        miss_mm = np.median(own.mm[rows])
        cameras[name] = CameraCheck(len(rows), float(miss_px), float(miss_mm), len(since) > 0)
    joints_mm = found.joints_mm
    # Many steady cameras can hide a moved one in the mean.
    largest_mm = max([mean_mm, *(camera.miss_mm for camera in cameras.values() if camera.moved)])
    if largest_mm > tolerance_mm and inside.any():
        notes.append(advice(calibration, cameras))
    elif joints_mm > tolerance_mm:
        notes.append(
            f"The positions pass, but the joints miss by {length_text(joints_mm)}. Record them on "
            "a denser lattice, as with `psom plan --joint-nodes 5`, in the same arm configuration."
        )
    elif not found.fixed:
        notes.append("No observation has enough pixels to fix a position, so it cannot pass.")
    elif calibration.observations is not None and len(observations) < _ROWS_TO_COMPARE:
        notes.append("This proves nothing if the model was adapted from the same observations.")
    return Check(
        bool(np.fmax(largest_mm, joints_mm) <= tolerance_mm and found.fixed and not unsettled),
        tolerance_mm,
        mean_mm,
        float(errors_mm[worst]),
        int(observations.lines[worst]),
        errors_mm,
        joints_mm,
        cameras,
        (*notes, *unsettled),
        found.lag_ms,
    )


def _of_a_light(calibration: Calibration, observations: Recording) -> _Found:
    observations, motion = steadied(observations, drift=False)
    pixels, position_mm = _pixels(calibration, observations), observations.position_mm
    residuals, inside = _residuals(calibration, position_mm, pixels)
    if not residuals:
        raise InputError(f"{observations.source} holds no pixels to check.")
    located = locate(calibration, pixels)
    errors_mm = np.linalg.norm(located.position_mm - position_mm, axis=1)
    fixed, order, since = np.isfinite(errors_mm), time_order(observations), {}
    errors_mm[~fixed] = np.fmax.reduce([own.mm[~fixed] for own in residuals.values()])
    for name, own in residuals.items():
        rows = order[(is_seen(own.readings) & inside)[order]]
        since[name] = _rows_since_move(calibration, name, position_mm, own, rows)
    joints_mm = _joints_mm(calibration, located.joints_deg, observations)
    return _Found(
        observations,
        errors_mm,
        inside,
        bool(fixed.any()),
        residuals,
        since,
        joints_mm,
        motion.lag_ms,
    )


def _of_looks(calibration: Calibration, observations: Recording) -> _Found:
    """A point's error is the shift that its residuals mean; for a lone camera, across its view."""
    assert calibration.hand_eye is not None
    rows = as_model_saw(calibration.hand_eye, observations)
    seen = Looks.of(calibration.hand_eye, rows)
    model, frames, evidence = seen.model, seen.frames, seen.thinned().evidence()
    if seen.lags:  # With the cameras free, so that a move is not taken for a lag.
        belief = evidence.updated(dict.fromkeys(map(seen.pose_of, seen.names))).belief
        lags = {
            lag: (belief.means[lag], np.sqrt(belief.marginal([lag]).covariance[0]))
            for lag in seen.lags
        }
        seen = Looks(model := model.believing(model.belief.forgetting(lags)), frames)
    by_frame = {name: term.residuals(model.values)[..., :3] for name, term in seen.terms.items()}
    used = frames.rows >= 0

    def by_row(values: Floats) -> Floats:
        return values[used][np.argsort(frames.rows[used])]

    def lengths_mm(some: Mapping[str, Floats]) -> Floats:
        return by_row(np.linalg.norm(point_errors_mm(model, frames, some), axis=-1))

    residuals, since, few = {}, {}, seen.thinned()
    for name, own in by_frame.items():
        residuals[name] = _Residuals(by_row(own), lengths_mm({name: own}))
        first = few.first_since_move(name, from_the_model=True)
        later = np.full(len(frames), not evidence.shift(name).stays)
        if first:
            later = np.cumsum(frames.rows[:, 0] == few.frames.rows[first, 0]) > 0
        since[name] = frames.rows[later[:, None] & frames.seen(name)]
        if (
            len(since[name])
            and np.median(residuals[name].mm[since[name]])
            < _LEAST_SHIFT_SIGMAS * calibration.expected_mm
        ):
            since[name] = since[name][:0]
    inside = np.isin(project(calibration, rows).code, (OK, DOUBTED))
    lag_ms = lags_ms(model, seen.names if seen.lags else ())
    return _Found(rows, lengths_mm(by_frame), inside, True, residuals, since, np.nan, lag_ms)


def _pixels(calibration: Calibration, observations: Recording) -> dict[str, Floats]:
    """Every camera of the model at its full size, blank where the observations lack it."""
    sizes = camera_sizes(calibration)
    pixels = {name: np.full((len(observations), size), np.nan) for name, size in sizes.items()}
    for name, seen in observations.pixels.items():
        if name not in sizes:
            raise unknown_name("camera", name, sizes)
        pixels[name][:, : seen.shape[1]] = seen[:, : sizes[name]]
    return pixels


def _residuals(
    calibration: Calibration, position_mm: Floats, pixels: dict[str, Floats]
) -> tuple[dict[str, _Residuals], Flags]:
    """Those of each camera that saw anything, and which positions are in the workspace."""
    expected = project(calibration, position_mm)
    coordinates = calibration.complete({POSITION: position_mm}, want=()).coordinates
    # Far outside, where the map may have no match, the nearest scale that it learned serves.
    at = np.clip(np.nan_to_num(coordinates), *calibration.lattice.bounds.T)
    jacobians, residuals = calibration.jacobian(at), {}
    for name, seen in pixels.items():
        own = seen - expected.pixels[name]
        if is_seen(own).any():
            mm_per_px = jacobians[POSITION] @ np.linalg.pinv(jacobians[name])
            shift_mm = np.linalg.norm(mm_per_px @ np.nan_to_num(own)[..., None], axis=(1, 2))
            residuals[name] = _Residuals(own, np.where(is_seen(own), shift_mm, np.nan))
    return residuals, np.isin(expected.code, (OK, DOUBTED))


def _rows_since_move(
    calibration: Calibration, name: str, position_mm: Floats, own: _Residuals, rows: Integers
) -> Integers:
    """Of rows in order of time, those after the camera's move; none if it stands where it did."""
    if not len(rows):
        return rows
    size, model_px = own.readings.shape[1], calibration.model_px or calibration.noise_px / 2
    sd = calibration.noise_px * np.resize(calibration.sigma.get(name, 1.0), size)
    camera = calibration.cameras.get(name) or nominal_camera(calibration, name)
    move = move_among(
        camera, position_mm[rows], own.readings[rows], sd, model_px * sd[0] / calibration.noise_px
    )
    if move.is_certain and move.shift > _LEAST_SHIFT_SIGMAS:
        return rows[move.first :]
    # No move explains pixels that are all far off, as from swapped columns. They are still wrong.
    astray = is_outlier(np.nansum((own.readings[rows] / sd) ** 2, axis=1))
    return rows if astray.mean() > 0.5 else rows[-1:] if astray[-1] else rows[:0]


def _joints_mm(
    calibration: Calibration, found_deg: Floats | None, observations: Recording
) -> float:
    recorded_deg = observations.joints_deg
    if found_deg is None or recorded_deg is None or recorded_deg.shape != found_deg.shape:
        return np.nan
    errors_deg = (found_deg - recorded_deg + TURN_DEG / 2) % TURN_DEG - TURN_DEG / 2
    if not (known := np.isfinite(errors_deg).all(axis=1)).any():
        return np.nan
    joints = calibration.joint_map or calibration
    at = joints.complete({POSITION: observations.position_mm[known]}, want=()).coordinates
    jacobians = joints.jacobian(np.clip(np.nan_to_num(at), *joints.lattice.bounds.T))
    shift_mm = jacobians[POSITION] @ np.linalg.pinv(jacobians[JOINTS]) @ errors_deg[known, :, None]
    return float(np.linalg.norm(shift_mm, axis=(1, 2)).mean())


def advice(calibration: Calibration, cameras: dict[str, CameraCheck]) -> str:
    moved = [camera.moved for camera in cameras.values()]
    if not any(moved):
        expected_mm = calibration.expected_mm
        own = f", whose expected error is {expected_mm:.3g} mm" if expected_mm > 0 else ""
        return (
            "No camera misses by more than its noise. Look at the worst row; otherwise the "
            f"tolerance is too tight for this model{own}."
        )
    remedy = "Record and fit again."
    if calibration.hand_eye is not None and calibration.hand_eye.has_points:
        remedy = "Restore it with `psom adapt`, from one look at the target."
    elif calibration.investment or calibration.cameras or calibration.hand_eye:
        remedy = "Restore it with `psom adapt`, from four or more points spread over the workspace."
    if all(moved):
        remedy += (
            " If no camera was touched, the robot's base, its tool or the target has moved, or the "
            "pixel columns are mixed up."
        )
    return remedy
