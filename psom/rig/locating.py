"""Pixels to positions and back, with a reason for every row that is in doubt."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from psom.arrays import Floats
from psom.errors import InputError, unknown_name
from psom.rig.calibration import Calibration, as_calibration, camera_sizes
from psom.rig.estimation.frames import Frames
from psom.rig.estimation.starts import rays_of
from psom.rig.estimation.validation import chunks
from psom.rig.geometry.poses import Pose
from psom.rig.hand_eye import HandEye
from psom.rig.locator import Locator
from psom.rig.looks import with_points_of
from psom.rig.recording import Recording
from psom.rig.screening.poses import refuse_other_orientations
from psom.rig.statuses import (
    DOUBTED,
    MISSING,
    NO_SOLUTION,
    OK,
    OUTSIDE,
    UNCERTAIN,
    Located,
    Projected,
    Verdict,
)

_GRAZING = (
    0.25  # the sine of a ray's angle to a level; flatter, its error is over four times as large
)


def locate(
    calibration: Calibration,
    pixels: Mapping[str, ArrayLike],
    *,
    flange: ArrayLike | None = None,
    joints_deg: ArrayLike | None = None,
    z_mm: float | None = None,
) -> Located:
    """Where a seen point is in the robot's base frame, from each camera's pixels (..., 2 or 3).

    NaN marks a blank. A pose sensor's reading is (..., 7), or its position alone.

    Args:
        flange: for wrist cameras, the flange's pose (..., 7): a position in mm and a quaternion.
        joints_deg: with it, the joints, if the model has learned the links' errors.
        z_mm: the level that the point lies on, which lets a lone camera without depth locate it.
    """
    # A robot's loop: the same fixed cameras again, for which all below was settled before.
    again = type(pixels) is dict and type(calibration) is Calibration and z_mm is None
    again = again and (calibration.hand_eye is None or calibration.hand_eye.is_plain)
    if again and (locator := calibration.locators.get(tuple(pixels))):
        return locator.locate(pixels)
    if not isinstance(pixels, Mapping):
        raise InputError(
            f"The pixels must map camera names to values, not be a {type(pixels).__name__}."
        )
    calibration = as_calibration(calibration)
    if z_mm is not None and not np.isfinite(z_mm):
        raise InputError(f"The level z_mm must be a finite number, not {z_mm}.")
    model = calibration.hand_eye
    if model is None or model.is_plain:
        return _on_mount(calibration, pixels, z_mm)
    for name in set(pixels) - set(model.sensors):
        raise unknown_name("camera", name, model.sensors)
    seen = {name: np.asarray(values)[..., :3] for name, values in pixels.items()}
    on_wrist = {name: seen.pop(name) for name in model.wrist if name in seen}
    fixed, wrist = calibration.mounted(False), calibration.mounted(True)
    if wrist is None or not on_wrist or (seen and flange is None):
        return _on_mount(fixed or calibration, seen, z_mm)
    if flange is None:
        raise InputError(
            f"Rows of the wrist camera {next(iter(on_wrist))!r} need the flange's pose."
        )
    enough = [
        z_mm is not None or sum(each.shape[-1] for each in side.values()) >= 3
        for side in (seen, on_wrist)
    ]
    if fixed is not None and seen and enough[0] and not enough[1]:
        return _on_mount(fixed, seen, z_mm)
    found = _from_the_wrist(
        model, wrist, on_wrist, np.asarray(flange, dtype=np.float64), joints_deg, z_mm
    )
    if fixed is None or not seen or not enough[0]:
        return found
    # The two kinds of camera see different targets. A row that the fixed ones saw is theirs.
    first = _on_mount(fixed, seen, z_mm)
    theirs = first.code != MISSING
    position_mm = np.where(theirs[..., None], first.position_mm, found.position_mm)
    residual = np.where(theirs, first.residual_px, found.residual_px)
    code = np.where(theirs, first.code, found.code)
    expected_mm = np.where(theirs, first.expected_mm, found.expected_mm)
    return Located(position_mm, None, residual, code, first.verdict + found.verdict, expected_mm)


def project(calibration: Calibration, position_mm: ArrayLike | Recording) -> Projected:
    """The pixels at which each fixed camera sees points (..., 3) in the room.

    A Recording's rows are flange poses if they have an orientation. Each then gets the readings of
    its point of the target, in every camera and pose sensor.
    """
    calibration = as_calibration(calibration)
    model = calibration.hand_eye
    if isinstance(position_mm, Recording):
        if model is not None and model.is_oriented and position_mm.orientation is not None:
            return _at_flange_poses(calibration, model, position_mm)
        refuse_other_orientations(calibration, position_mm)
        position_mm = position_mm.position_mm
    if model is not None and calibration.mounted(False) is None:
        raise InputError(
            "A wrist camera's view depends on the flange's pose. Give rows with an orientation."
        )
    return Locator.of(calibration, calibration.camera_names).project(position_mm)


def _on_mount(
    calibration: Calibration, pixels: Mapping[str, ArrayLike], z_mm: float | None
) -> Located:
    locator = Locator.of(calibration, tuple(pixels))
    return (
        locator.locate(pixels)
        if z_mm is None or calibration.lattice.ndim < 3
        else locator.search(pixels, z_mm)
    )


def _from_the_wrist(
    model: HandEye,
    part: Calibration,
    pixels: Mapping[str, Floats],
    flange: Floats,
    joints_deg: ArrayLike | None,
    z_mm: float | None,
) -> Located:
    if flange.shape[-1:] != (7,):
        raise InputError(
            f"A flange pose is x, y, z in mm and a quaternion, not of shape {flange.shape}."
        )
    poses = flange.reshape(-1, 7)
    joints = None if joints_deg is None else np.reshape(joints_deg, (len(poses), -1)).astype(float)
    recorded = Pose.from_quaternion(poses[:, 3:], poses[:, :3])
    parts = [
        model.real_flange(recorded[some], None if joints is None else joints[some])
        for some in chunks(len(poses), 1000)
    ]
    rotation = np.concatenate([each.rotation for each in parts] or [recorded.rotation]).reshape(
        *flange.shape[:-1], 3, 3
    )
    shift_mm = np.concatenate([each.translation_mm for each in parts] or [poses[:, :3]]).reshape(
        *flange.shape[:-1], 3
    )
    real = Pose(rotation, shift_mm)
    if z_mm is None or sum(each.shape[-1] for each in pixels.values()) >= 3:
        found = _on_mount(part, pixels, None)
    else:
        found = _on_a_level(model, part, pixels, real, z_mm)
    position_mm = real.apply(found.position_mm)
    blank = np.isnan(flange).any(axis=-1)
    return found._replace(
        position_mm=position_mm, code=np.where(blank, MISSING, found.code).astype(np.uint8)
    )


def _on_a_level(
    model: HandEye, part: Calibration, pixels: Mapping[str, Floats], flange2base: Pose, z_mm: float
) -> Located:
    """Where a lone wrist camera's ray meets the level, in the flange's frame."""
    ((name, seen),) = pixels.items()
    cam2flange, optics = (
        model.mount2cam(name).inverse(),
        model.sensors[name].fitted_optics(model.values),
    )
    rays = rays_of(optics, np.nan_to_num(seen.astype(float))) @ cam2flange.rotation.T
    descent = np.sum(flange2base.rotation[..., 2, :] * rays, axis=-1)
    with np.errstate(divide="ignore", invalid="ignore"):
        distance_mm = (z_mm - flange2base.apply(cam2flange.translation_mm)[..., 2]) / descent
    missing = np.broadcast_to(np.isnan(seen).any(axis=-1), distance_mm.shape)
    distance_mm = np.where(
        (distance_mm > 0) & np.isfinite(distance_mm) & ~missing, distance_mm, np.nan
    )
    position_mm = cam2flange.translation_mm + distance_mm[..., None] * rays
    code = np.array(Locator.of(part, (name,)).project(position_mm).code)
    code[np.isin(code, (OK, DOUBTED)) & (np.abs(descent) < _GRAZING)] = UNCERTAIN
    code[np.isnan(distance_mm)] = NO_SOLUTION
    code[missing] = MISSING
    usual_mm = np.linalg.norm(model.values[model.sensors[name].names.pose].translation_mm)
    expected_mm = (
        part.expected_mm
        * distance_mm
        / usual_mm
        * np.sqrt((1 + np.maximum(np.abs(descent), 1e-9) ** -2) / 2)
    )
    return Located(
        position_mm, None, 0 * distance_mm, code, Verdict(model_doubts=part.doubts), expected_mm
    )


def _at_flange_poses(calibration: Calibration, model: HandEye, rows: Recording) -> Projected:
    readings = {
        name: np.full((len(rows), size), np.nan) for name, size in camera_sizes(calibration).items()
    }
    code = np.full(len(rows), MISSING, dtype=np.uint8)
    rows = with_points_of(model, rows).replace(pixels={}, target_poses={}, time_s=None, frame=None)
    parts = (rows.position_mm, rows.orientation, rows.point_mm)
    whole = np.flatnonzero(
        np.isfinite(np.hstack([part for part in parts if part is not None])).all(axis=1)
    )
    for some in chunks(len(whole), 500):
        frames = Frames.of(rows[whole[some]])
        used = frames.rows >= 0
        at, code[whole[some]] = (
            whole[some][frames.rows[used]],
            DOUBTED if calibration.doubts else OK,
        )
        for name, term in model.sightings(frames).items():
            readings[name][at] = term.predicted(model.values)[used]
        inside = np.zeros(len(at), dtype=bool)
        for on_wrist in {sensor.on_wrist for sensor in model.sensors.values()}:
            part, points_mm = (
                calibration.mounted(on_wrist),
                model.points_on_mount_mm(frames, on_wrist)[used],
            )
            assert part is not None
            inside |= np.isin(
                Locator.of(part, part.camera_names).project(points_mm).code, (OK, DOUBTED)
            )
        code[at[~inside]] = OUTSIDE
    return Projected(readings, code)
