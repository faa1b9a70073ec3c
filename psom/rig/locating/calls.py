"""Pixels to positions and back, with a reason for every row that is in doubt.

A calibration answers through its `RigModel` if it has one, and else through its PSOM.
"""

import math
from collections.abc import Callable, Mapping
from functools import partial, reduce
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from psom.arrays import Floats
from psom.core.arguments import real_array
from psom.errors import InputError, unknown_name
from psom.rig.calibration import Calibration, as_calibration
from psom.rig.diagnosis.orientations import refuse_other_orientations, with_points_of
from psom.rig.locating.model_locator import ModelLocator, ModelProjector
from psom.rig.locating.mount import Mount
from psom.rig.locating.psom_locator import PsomLocator, no_camera_model, too_few_pixels
from psom.rig.locating.statuses import Located, Projected
from psom.rig.model.rig_model import RigModel
from psom.rig.recording import POSE_SIZE, Recording
from psom.wording import length_text

_KNOWN_DISTANCE = 0.02  # of a camera's distance; about the error of a cheap depth camera itself


def locate(
    calibration: Calibration,
    pixels: Mapping[str, ArrayLike],
    *,
    flange: ArrayLike | None = None,
    joints_deg: ArrayLike | None = None,
    z_mm: float | None = None,
) -> Located:
    """Where a seen point is in the robot's base frame, from each camera's pixels (..., 2 or 3).

    NaN marks a blank. In place of pixels, a camera may give an object's pose (..., 7) in its own
    frame, as a pose sensor does: a position in mm and a quaternion. The result then has an
    `orientation` too.

    Args:
        flange: for wrist cameras, the flange's pose (..., 7): a position in mm and a quaternion.
        joints_deg: with it, the joints, if the model has learned the links' errors.
        z_mm: the level that the point lies on, which lets a lone camera without depth locate it.
    """
    if type(pixels) is not dict and not isinstance(pixels, Mapping):
        raise InputError(
            f"The pixels must map camera names to values. Their type is {type(pixels).__name__}."
        )
    if type(calibration) is not Calibration:
        calibration = as_calibration(calibration)
    if z_mm is not None and (type(z_mm) is not float or not math.isfinite(z_mm)):
        z_mm = _as_level(z_mm)
    if calibration.by_psom:
        return PsomLocator.of(calibration, tuple(pixels)).locate(pixels, z_mm)
    parts, key = [], (flange is None, z_mm is None, *pixels)
    for values in pixels.values():
        seen = values if type(values) is np.ndarray else real_array("The pixels", values)
        parts.append(seen)
        key += seen.shape[-1:]
    if (locator := calibration.prepared.get(key)) is None:
        arrays = dict(zip(pixels, parts, strict=True))
        locator = _locator(calibration, arrays, flange is not None, z_mm is not None)
        calibration.prepared[key] = locator
    return locator(parts, flange, joints_deg, z_mm)


def project(calibration: Calibration, position_mm: ArrayLike | Recording) -> Projected:
    """The pixels at which each fixed camera sees points (..., 3) in the room.

    A Recording's rows are flange poses if they have an orientation. Each then gets the readings of
    its point of the target, in every camera and pose sensor. A camera's are blank for a point that
    is behind it, or so far to the side that its lens's model does not reach.
    """
    if type(calibration) is not Calibration:
        calibration = as_calibration(calibration)
    model = None if calibration.by_psom else calibration.rig_model
    if isinstance(position_mm, Recording):
        if model is not None and model.is_oriented and position_mm.orientation is not None:
            return _at_flange_poses(calibration, model, position_mm)
        if model is None or not model.is_oriented:
            refuse_other_orientations(calibration, position_mm)
        position_mm = position_mm.position_mm
    if model is None:
        return PsomLocator.of(calibration, calibration.camera_names).project(position_mm)
    if model.mounts[0]:
        raise InputError(
            "A wrist camera's view depends on the flange's pose. Give rows with an orientation."
        )
    return _projector(calibration, on_wrist=False).project(position_mm)


def point_cloud(
    calibration: Calibration,
    camera: str,
    depth_mm: ArrayLike,
    *,
    flange: ArrayLike | None = None,
    joints_deg: ArrayLike | None = None,
) -> Floats:
    """A depth image (height, width) as points (height, width, 3) in the base frame.

    The image must be aligned with the camera's pixels, and hold the depth along its optical axis. A
    depth of 0 or NaN gives a point of NaN. If the recording had no depths, they are taken as exact.
    The points are those that `locate` gives, without its statuses: check the model's `doubts`.

    Args:
        flange, joints_deg: for a wrist camera, the robot's pose as for `locate`.
    """
    calibration, depths_mm = as_calibration(calibration), real_array("The depths", depth_mm)
    if depths_mm.ndim != 2:
        raise InputError(f"A depth image has the shape (height, width), not {depths_mm.shape}.")
    if calibration.by_psom or (model := calibration.rig_model) is None:
        raise no_camera_model(calibration, "make a point cloud")
    if camera not in model.cameras:
        raise unknown_name("camera", camera, model.cameras)
    if camera in model.wrist and flange is None:
        raise _needs_the_flange(camera)
    _refuse_unplaced_depths(Mount.of(calibration, camera in model.wrist), camera, depths_mm)
    locator = ModelLocator(calibration, camera in model.wrist, {camera: 3})
    return locator.point_cloud(depths_mm, flange, joints_deg)


def _as_level(z_mm: Any) -> float:
    level = real_array("The level z_mm", z_mm)
    if level.size != 1 or not np.isfinite(level).all():
        raise InputError(f"The level z_mm must be a finite number, not {z_mm}.")
    return float(level.item())


def _refuse_unplaced_depths(mount: Mount, camera: str, depths_mm: Any) -> None:
    """A point cloud has no statuses, so what would make all of it wrong is an error."""
    model, nearest_mm = mount.model, mount.nearest_mm[camera]
    deepest_mm = np.max(depths_mm, initial=0, where=np.isfinite(depths_mm))
    if 0 < deepest_mm < nearest_mm:
        raise InputError(
            f"No depth exceeds {length_text(deepest_mm)}, far nearer than anything that "
            f"{camera!r} saw in its recording. Give the depths in mm, not in metres."
        )
    if mount.may_be_mirrored:
        raise InputError(
            f"By its recording of one plane, {camera!r} looks at that plane from below. Either it "
            "does, or its image is mirrored. Record a second level, which tells them apart."
        )
    pose = model.sensors[camera].names.pose
    sd_mm = np.sqrt(model.belief.marginal([pose]).covariance[5, 5])
    if model.sizes[camera] == 2 and sd_mm > _KNOWN_DISTANCE * model.values[pose].translation_mm[2]:
        raise InputError(
            f"The recording had no depths, and shows how far away {camera!r} stands only to "
            f"within {length_text(sd_mm)}. Fit again with depths, with its lens, or over more "
            "levels."
        )


def _locator(
    calibration: Calibration, pixels: Mapping[str, Any], has_flange: bool, has_level: bool
) -> Callable[..., Located]:
    """Cameras that cannot be solved together answer in turn: fixed ones first, and poses first."""
    model, locators = calibration.rig_model, list[ModelLocator]()
    assert model is not None
    for name, seen in pixels.items():
        if name not in model.sensors:
            raise unknown_name("camera", name, model.sensors)
        allowed = (
            (3, POSE_SIZE) if model.sizes[name] == POSE_SIZE else (model.sizes[name], 2, POSE_SIZE)
        )
        if not seen.ndim or seen.shape[-1] not in allowed:
            raise InputError(f"{name!r} has shape {seen.shape}, not (..., {model.sizes[name]}).")
    for on_wrist in model.mounts:
        widths = {n: seen.shape[-1] for n, seen in pixels.items() if (n in model.wrist) == on_wrist}
        if on_wrist and widths and not has_flange:
            if not locators:
                raise _needs_the_flange(next(iter(widths)))
            break
        # An object's pose from a camera has errors of its own, so cameras cannot check each other.
        posed = [n for n, width in widths.items() if width == POSE_SIZE != model.sizes[n]]
        locators += [ModelLocator(calibration, on_wrist, {n: widths.pop(n)}) for n in posed]
        on_a_plane = has_level or len(Mount.of(calibration, on_wrist).plane) > 0
        if sum(widths.values()) + on_a_plane >= 3:
            locators.append(ModelLocator(calibration, on_wrist, widths))
    if not locators:
        raise too_few_pixels(pixels, model.sensors)
    if len(locators) == 1 and len(locators[0].widths) == len(pixels):
        return locators[0].locate
    return partial(_in_turn, locators, list(pixels))


def _in_turn(
    locators: list[ModelLocator], names: list[str], parts: list[Any], *robot: Any
) -> Located:
    by_name = dict(zip(names, parts, strict=True))
    answers = (each.locate([by_name[name] for name in each.widths], *robot) for each in locators)
    return reduce(Located.or_else, answers)


def _needs_the_flange(camera: str) -> InputError:
    return InputError(f"Rows of the wrist camera {camera!r} need the flange's pose.")


def _projector(calibration: Calibration, on_wrist: bool) -> ModelProjector:
    known, key = calibration.prepared, (ModelProjector, on_wrist)
    return known.get(key) or known.setdefault(key, ModelProjector(calibration, on_wrist))


def _at_flange_poses(calibration: Calibration, model: RigModel, rows: Recording) -> Projected:
    points_mm = with_points_of(model, rows).point_mm
    points_mm = np.zeros((len(rows), 3)) if points_mm is None else points_mm
    first = _projector(calibration, model.mounts[0]).at_flange_poses(rows, points_mm)
    if len(model.mounts) == 1:
        return first
    # The two kinds of camera see different targets, and a pose is seldom meant for both.
    second = _projector(calibration, on_wrist=True).at_flange_poses(rows, points_mm)
    readings = first.pixels | second.pixels
    return Projected({name: readings[name] for name in model.sensors}, first.best_code(second))
