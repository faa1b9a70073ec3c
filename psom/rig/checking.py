"""Is a calibration still right, and which camera moved?"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from psom.arrays import Flags, Floats
from psom.errors import InputError, unknown_name
from psom.rig.calibration import Calibration
from psom.rig.locating import OK, locate, project
from psom.rig.model_kinds import camera_sizes
from psom.rig.recording import POSITION, Recording

_MOVED_SIGMAS = 3.0
_TIMES_THE_STEADIEST = 3.0
_ROWS_TO_COMPARE = 3


class CameraCheck(NamedTuple):
    """The median distance between where a camera saw the light and where the model expects it.

    `miss_mm` is the same miss as a shift of the light; only it includes a measured depth.
    """

    observations: int
    miss_px: float
    miss_mm: float
    moved: bool


@dataclass(frozen=True, eq=False)
class Check:
    """The outcome of `check`.

    Attributes:
        passed: the mean error is within the tolerance, no camera has moved by more than that,
            and at least one row fixed a position.
        errors_mm: per observation, from the located to the recorded position. Where the pixels
            fix no position it is the largest camera's miss, a lower bound; NaN if none saw it.
        worst_line: the line of the observation with the largest error.
        cameras: those that saw any observation.
        notes: what could not be checked, and what to do about a failure.
    """

    passed: bool
    tolerance_mm: float
    mean_mm: float
    worst_mm: float
    worst_line: int
    errors_mm: Floats
    cameras: dict[str, CameraCheck]
    notes: tuple[str, ...]

    @property
    def moved(self) -> tuple[str, ...]:
        return tuple(name for name, camera in self.cameras.items() if camera.moved)


class _Misses(NamedTuple):
    """Per row, NaN where the camera saw nothing."""

    px: Floats
    mm: Floats
    sigmas: Floats


def check(calibration: Calibration, observations: Recording, tolerance_mm: float) -> Check:
    """Compare the mean error of `locate` on fresh observations with a tolerance.

    The observations must not be those that the calibration was adapted from: these always fit.
    """
    if not 0 < tolerance_mm < math.inf:
        raise InputError(f"The tolerance must be a positive number of mm, not {tolerance_mm:g}.")
    pixels = _pixels(calibration, observations)
    misses, inside = _misses(calibration, observations.position_mm, pixels)
    if not misses:
        raise InputError(f"{observations.source} holds no pixels to check.")
    located_mm = locate(calibration, pixels).position_mm
    errors_mm = np.linalg.norm(located_mm - observations.position_mm, axis=1)
    fixed = np.isfinite(errors_mm)
    errors_mm[~fixed] = np.fmax.reduce([miss.mm[~fixed] for miss in misses.values()])
    mean_mm, worst = float(np.nanmean(errors_mm)), int(np.nanargmax(errors_mm))
    cameras = _cameras(misses, inside, tolerance_mm)

    notes = [
        f"Camera {name!r} saw no observation, so it was not checked."
        for name in calibration.camera_names
        if name not in cameras
    ]
    if not inside.all():
        notes.append(
            f"{(~inside).sum():,} of {len(inside):,} observations lie outside the calibrated "
            f"workspace, first on line {observations.lines[~inside][0]}. The model can only "
            "extrapolate there. Are their unit and frame those of the recording?"
        )
    # Many steady cameras can hide a moved one in the mean.
    largest_mm = max([mean_mm, *(camera.miss_mm for camera in cameras.values() if camera.moved)])
    if largest_mm > tolerance_mm and inside.any():
        notes.append(_advice(calibration, cameras))
    elif not fixed.any():
        notes.append("No observation has enough pixels to fix a position, so it cannot pass.")
    elif calibration.next_mm is not None and len(observations) < _ROWS_TO_COMPARE:
        notes.append("This proves nothing if the model was adapted from the same observations.")
    return Check(
        bool(largest_mm <= tolerance_mm and fixed.any()),
        tolerance_mm,
        mean_mm,
        float(errors_mm[worst]),
        int(observations.lines[worst]),
        errors_mm,
        cameras,
        tuple(notes),
    )


def _pixels(calibration: Calibration, observations: Recording) -> dict[str, Floats]:
    """Every camera of the model at its full size, blank where the observations lack it."""
    sizes = camera_sizes(calibration)
    pixels = {name: np.full((len(observations), size), np.nan) for name, size in sizes.items()}
    for name, seen in observations.pixels.items():
        if name not in sizes:
            raise unknown_name("camera", name, sizes)
        pixels[name][:, : seen.shape[1]] = seen[:, : sizes[name]]
    return pixels


def _misses(
    calibration: Calibration, position_mm: Floats, pixels: dict[str, Floats]
) -> tuple[dict[str, _Misses], Flags]:
    """The misses of each camera that saw anything, and which positions are in the workspace."""
    expected = project(calibration, position_mm)
    coordinates = calibration.complete({POSITION: position_mm}, want=()).coordinates
    # Far outside, where the map may have no match, the nearest scale that it learned serves.
    slopes = calibration.jacobian(
        np.clip(np.nan_to_num(coordinates), *calibration.lattice.bounds.T)
    )
    misses = {}
    for name, seen in pixels.items():
        miss = seen - expected.pixels[name]
        blank = np.where(np.isnan(miss[:, :2]).any(axis=1), np.nan, 0.0)
        if np.isnan(blank).all():
            continue
        miss = np.nan_to_num(miss)
        shift_mm = slopes[POSITION] @ np.linalg.pinv(slopes[name]) @ miss[..., None]
        sigmas = miss / (calibration.noise_px * calibration.sigma.get(name, 1.0))
        parts = (miss[:, :2], shift_mm[..., 0], sigmas)
        misses[name] = _Misses(*(np.linalg.norm(part, axis=1) + blank for part in parts))
    return misses, expected.code == OK


def _cameras(
    misses: dict[str, _Misses], inside: Flags, tolerance_mm: float
) -> dict[str, CameraCheck]:
    """A camera has moved if it misses by more than noise, or by far more than another camera."""
    counts, medians, judged = {}, {}, {}
    for name, miss in misses.items():
        seen = np.isfinite(miss.px)
        judged[name] = bool((seen & inside).any())
        rows = seen & inside if judged[name] else seen
        counts[name], medians[name] = int(rows.sum()), np.median(np.array(miss)[:, rows], axis=1)
    steadiest = min(sigmas for _, _, sigmas in medians.values())
    cameras = {}
    for name, (px, mm, sigmas) in medians.items():
        beyond_noise = sigmas > _MOVED_SIGMAS + 1 / math.sqrt(counts[name])
        stands_out = sigmas > _TIMES_THE_STEADIEST * steadiest and mm > tolerance_mm / 2
        moved = judged[name] and (beyond_noise or (stands_out and counts[name] >= _ROWS_TO_COMPARE))
        cameras[name] = CameraCheck(counts[name], float(px), float(mm), bool(moved))
    return cameras


def _advice(calibration: Calibration, cameras: dict[str, CameraCheck]) -> str:
    moved = [camera.moved for camera in cameras.values()]
    if not any(moved):
        expected_mm = calibration.expected_mm
        own = f", whose expected error is {expected_mm:.3g} mm" if expected_mm > 0 else ""
        return (
            "No camera misses by more than its noise. Look at the worst row; otherwise the "
            f"tolerance is too tight for this model{own}."
        )
    remedy = "Record and fit again."
    if calibration.investment or calibration.cameras:
        remedy = "Restore it with `psom adapt`, from four or more points spread over the workspace."
    if all(moved):
        remedy += (
            " If no camera was touched, the robot's base, its tool or the light has moved, or the "
            "pixel columns are mixed up."
        )
    return remedy
