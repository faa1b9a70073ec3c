"""From a user's table and images to views of an arm: which to take, and the joints in each."""

from collections.abc import Mapping, Sequence
from os import PathLike as OsPath
from typing import Any

import numpy as np
from numpy.typing import NDArray

from psom.arrays import Floats, Integers
from psom.errors import InputError, note, unknown_name
from psom.files import PathLike
from psom.rig.arm.kinematics import RADIANS_DEG
from psom.rig.arm.views import ArmViews, most_different
from psom.rig.detection.frames import images_at
from psom.rig.detection.images import posed_frames
from psom.rig.detection.photographs import Photographs, refuse_other_size
from psom.rig.findings import Code, RefusalError
from psom.rig.geometry.arm import Arm
from psom.rig.geometry.camera import Lens
from psom.rig.geometry.poses import Pose
from psom.rig.geometry.trajectory import Trajectory
from psom.rig.io.tables.pairing import is_path
from psom.rig.model.frames import Frames, flange_poses, time_order
from psom.rig.model.rig_model import RigModel
from psom.rig.model.sensors import CameraSensor
from psom.rig.recording import Recording
from psom.rig.solver.robust import lengths_of
from psom.rig.thresholds import MOST_PHOTOGRAPHS, ROW_S, SLOWEST_SHARE
from psom.wording import counted

# By camera: a folder, a video or one file; or an image for each frame of the table.
Images = Mapping[str, PathLike | Sequence[NDArray[Any]]]

_ROWS_AT_ONCE = 20_000
_AT_REST_MM_S = 2.0


def fixed_camera(model: RigModel, name: str) -> tuple[CameraSensor, Lens]:
    """With its fitted lens."""
    if name not in model.sensors:
        raise unknown_name("camera", name, model.sensors)
    sensor = model.sensors[name]
    if sensor.on_wrist or not isinstance(sensor, CameraSensor):
        raise InputError(
            f"Images of the arm can place only a fixed camera, and {name!r} is not one."
        )
    return sensor, model.cameras[name].lens


def arm_rows(arm: Arm, recording: Recording) -> Recording:
    """A row for each frame, with the URDF's joints if it has any, and with a flange pose."""
    rows = recording
    if rows.point_mm is not None and len(rows):
        rows = rows[np.sort(Frames.of(rows).rows[:, 0])]
    rows = rows.replace(pixels={}, target_poses={}, point=None, point_mm=None)
    if (joints_deg := rows.joints_deg) is None:
        if rows.orientation is None:
            raise InputError(
                f"{rows.source} has neither joints nor flange poses, so the arm's place in the "
                "images is unknown. Add the columns q1_deg, q2_deg and so on."
            )
        return rows
    if (count := joints_deg.shape[1]) < arm.joint_count:
        raise RefusalError(
            Code.OTHER_ROBOT,
            f"{rows.source} has {counted(count, 'joint')}, and the URDF's arm has "
            f"{arm.joint_count}. Is it another robot's URDF?",
        )
    if (
        np.nanmax(np.abs(joints_deg), initial=0) < RADIANS_DEG
        and np.nanmax(np.ptp(joints_deg, axis=0), initial=0) > 0.1
    ):
        raise RefusalError(
            Code.JOINTS,
            f"{rows.source}: no joint passes {RADIANS_DEG:.0f}°, so the joints seem to be in "
            "radians. Name their columns q1_rad, q2_rad and so on.",
        )
    if count > arm.joint_count:
        note(f"{rows.source}: only the first {arm.joint_count} joints are the URDF's arm's.")
    rows = rows.replace(joints_deg=joints_deg[:, : arm.joint_count])
    return rows if rows.orientation is not None else with_flange_of_joints(arm, rows)


def with_flange_of_joints(arm: Arm, rows: Recording) -> Recording:
    assert rows.joints_deg is not None
    poses = np.empty((len(rows), 7))
    for first in range(0, len(rows), _ROWS_AT_ONCE):
        block = slice(first, first + _ROWS_AT_ONCE)
        flange2base = arm.flange2base(np.nan_to_num(rows.joints_deg[block]))
        poses[block] = np.hstack([flange2base.translation_mm, flange2base.quaternion])
    poses[np.isnan(rows.joints_deg).any(axis=1)] = np.nan
    return rows.replace(position_mm=poses[:, :3], orientation=poses[:, 3:])


def views_of(
    arm: Arm,
    rows: Recording,
    name: str,
    images: PathLike | Sequence[NDArray[Any]],
    lens: Lens,
    most: int = MOST_PHOTOGRAPHS,
) -> tuple[ArmViews, Recording]:
    """The most different ones of the last set-up, the last among them, with their rows."""
    frames = None
    if isinstance(images, str | OsPath):
        frames, posed = posed_frames(images, rows)
        places = table_rows(rows, posed)
        labels = [frame.name for frame in frames]
    elif len(images) == len(rows):
        posed, places = rows, np.arange(len(rows))
        labels = [f"image {number}" for number in places]
    else:
        raise InputError(
            f"{rows.source} has {counted(len(rows), 'frame')}, but {name!r} has "
            f"{counted(len(images), 'image')}."
        )
    order = time_order(posed)
    known = posed.position_mm if posed.joints_deg is None else posed.joints_deg
    order = order[np.isfinite(known[order].sum(axis=1))]
    if not len(order):
        raise InputError(
            f"{rows.source} has no pose for any image of {name!r}: their rows are blank."
        )
    order = order[posed.setup[order] == posed.setup[order[-1]]]
    rates = _rates_deg_s(posed)
    chosen = _chosen(arm, posed, order, rates, most)
    if frames is None:
        taken = [np.asarray(images[at]) for at in chosen]  # type: ignore[index]
    else:
        taken = images_at(images, [frames[at] for at in chosen])  # type: ignore[arg-type]
    labels, neighbours_deg = [labels[at] for at in chosen], None
    if rows.joints_deg is not None and posed.robot_log is None:  # A path's lag is fitted instead.
        padded = np.pad(rows.joints_deg, [(1, 1), (0, 0)], constant_values=np.nan)
        neighbours_deg = np.stack([padded[:-2], padded[2:]], axis=1)[places[chosen]]
    for label, image in zip(labels, taken, strict=True):
        refuse_other_size(name, image, lens)
        if image.shape[:2] != taken[0].shape[:2]:
            raise InputError(
                f"{label} and {labels[0]} differ in size, so they do not share a lens."
            )
    posed = posed.replace(lines=rows.lines[places], source=rows.source)
    posed, rates = posed[chosen], None if rates is None else rates[chosen]
    photographs, flanges = Photographs.of(taken, lens), flange_poses(posed)
    return ArmViews(photographs, flanges, posed.joints_deg, labels, rates, neighbours_deg), posed


def table_rows(rows: Recording, posed: Recording) -> Integers:
    """For each posed image, the table's row that is nearest in time, or else the next like it."""
    if posed.robot_log is not None and rows.time_s is not None and posed.time_s is not None:
        order = np.argsort(rows.time_s)
        return order[rows.time_s[order].searchsorted(posed.time_s).clip(max=len(rows) - 1)]
    places, after = np.zeros(len(posed), np.int64), 0
    of_rows, of_posed = (
        each.position_mm if each.joints_deg is None else each.joints_deg for each in (rows, posed)
    )
    for image, pose in enumerate(of_posed):
        same = np.flatnonzero((of_rows == pose).all(axis=1))
        places[image] = next(iter([*same[same >= after][:1], *same[-1:]]), 0)
        after = places[image] + 1
    return places


def _rates_deg_s(rows: Recording) -> Floats | None:
    log = rows.robot_log
    if log is None or log.joints_deg is None or log.time_s is None or not is_path(log):
        return None
    assert rows.time_s is not None
    path = Trajectory.through(log.time_s, Pose.shift(log.position_mm), log.joints_deg)
    after, before = (path.joints_deg(rows.time_s + step_s) for step_s in (ROW_S, -ROW_S))
    assert after is not None and before is not None
    return np.nan_to_num(after - before) / (2 * ROW_S)


def _chosen(
    arm: Arm, rows: Recording, order: Integers, rates: Floats | None, most: int
) -> Integers:
    """Slow frames are sharp, and a lag hardly shifts them."""
    if rows.joints_deg is None:
        return order[
            most_different(flange_poses(rows, order)[:, None].apply(100 * np.eye(3)), most)
        ]
    places_mm = arm.link2base(rows.joints_deg[order]).apply(arm.centres_mm)
    if rates is not None:
        later = arm.link2base(rows.joints_deg[order] + ROW_S * rates[order])
        speeds = lengths_of(later.apply(arm.centres_mm) - places_mm).max(axis=1) / ROW_S
        share = min(max(SLOWEST_SHARE, most / len(order)), 1.0)
        is_slow = speeds <= max(np.quantile(speeds, share), _AT_REST_MM_S)
        is_slow[-1] = True
        order, places_mm = order[is_slow], places_mm[is_slow]
    return order[most_different(places_mm, most)]
