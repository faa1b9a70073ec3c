"""A frame as users give it, checked and turned into the arrays that the filters take."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from psom.arrays import Floats
from psom.errors import InputError, unknown_name
from psom.rig.geometry.poses import Pose
from psom.rig.model.frames import begins_a_frame
from psom.rig.model.rig_model import RigModel
from psom.rig.model.targets import Board
from psom.rig.recording import Recording


class Inputs:
    """It keeps the target's points, which seldom change from one frame to the next.

    Attributes:
        stated_mm: (points, 3), as they were last given.
        real_mm: per camera, the same in the target's fitted size and shape.
    """

    def __init__(self, model: RigModel) -> None:
        self._model, self._sizes, self._is_oriented = model, model.sizes, model.is_oriented
        self._has_points, self._stated_bytes = model.has_points, b""
        self.stated_mm = np.zeros((1, 3))
        self.real_mm = dict.fromkeys(model.sensors, self.stated_mm)

    def pose(self, flange: ArrayLike, joints_deg: ArrayLike | None) -> list[float] | None:
        """A position and a quaternion, or None if it is blank."""
        pose: list[float] = np.asarray(flange, float).ravel().tolist()
        if len(pose) != 7 and (self._is_oriented or len(pose) != 3):
            needed = "a position and a quaternion" if self._is_oriented else "a position"
            raise InputError(f"The robot's pose must be {needed}, not {len(pose)} values.")
        if not self._is_oriented:
            pose[3:] = 0.0, 0.0, 0.0, 1.0
        elif joints_deg is not None:
            row = Recording([pose[:3]], {}, joints_deg, orientation=[pose[3:]])
            pose = self.flanges(row)[0].tolist()
        return pose if math.isfinite(sum(pose)) and any(pose[3:]) else None

    def flanges(self, rows: Recording, picked: Any = slice(None)) -> Floats:
        """Poses (n, 7), with the part of the robot's error that only its joints tell."""
        position_mm, model = rows.position_mm[picked], self._model
        if not self._is_oriented:
            return position_mm
        if rows.orientation is None:
            raise InputError(
                f"{rows.source} lacks the flange's orientation: add qx, qy, qz and qw."
            )
        quaternion = rows.orientation[picked]
        if model.robot.chain and rows.joints_deg is not None and len(position_mm):
            flange = Pose.from_quaternion(quaternion, position_mm)
            by_joints = model.real_flange(flange, rows.joints_deg[picked])
            flange = by_joints @ model.real_flange(flange).inverse() @ flange
            position_mm, quaternion = flange.translation_mm, flange.quaternion
        return np.concatenate([position_mm, quaternion], axis=1)

    def take_points(self, points_mm: ArrayLike) -> None:
        if not self._has_points:
            return
        stated_mm, model = np.asarray(points_mm, float), self._model
        if stated_mm.shape[-1:] != (3,):
            raise InputError(f"The board's points have shape {stated_mm.shape}, not (points, 3).")
        if (stated_bytes := stated_mm.tobytes()) == self._stated_bytes:
            return
        stated_mm = stated_mm.reshape(-1, 3).copy()
        self._refuse_another_target(stated_mm[np.isfinite(stated_mm).all(axis=1)])
        self._stated_bytes, self.stated_mm = stated_bytes, stated_mm
        self.real_mm = {
            name: np.array(sensor.real_points_mm(stated_mm, model.values), order="C")
            for name, sensor in model.sensors.items()
        }

    def readings(self, name: str, seen: ArrayLike, with_points: bool) -> Floats:
        """(points, size), with NaN for a depth that was not given."""
        if (size := self._sizes.get(name)) is None:
            raise unknown_name("camera", name, self._sizes)
        if self._has_points and not with_points:
            raise InputError(
                "The frame lacks the board's points: add the columns point_x_mm, point_y_mm "
                "and point_z_mm, or in Python `points_mm`."
            )
        readings, count = np.array(seen, float, order="C", ndmin=2), len(self.stated_mm)
        if readings.shape == (count, size):
            return readings
        if readings.shape == (count, 2) and size == 3:
            return np.column_stack([readings, np.full(count, np.nan)])
        raise InputError(f"{name!r} has readings of shape {readings.shape}, not ({count}, {size}).")

    def _refuse_another_target(self, points_mm: Floats) -> None:
        target, *others = map(self._model.target, self._model.mounts)
        # With a target in the room too, one frame holds the points of both.
        if isinstance(target, Board) and not others and not target.has(points_mm, None):
            raise InputError(
                "These are the points of another target than the model's. Teach it the new one "
                "with `psom adapt` and three looks, then track."
            )


def frame_starts(rows: Recording, has_points: bool) -> list[int]:
    """The first row of each frame."""
    if not has_points:
        return list(range(len(rows)))
    begins = begins_a_frame(rows, slice(1, None), rows, slice(-1))
    return [0, *(np.flatnonzero(begins) + 1).tolist()]
