"""The boxes in a cell."""

from collections.abc import Sequence

import numpy as np
from scipy.spatial.transform import Rotation

from psom.arrays import Flags, Floats
from psom.rig.geometry.poses import Pose
from psom.sim.convex import CUBE_CORNERS, Convex
from psom.sim.sections import ObstacleSettings


class Obstacle:
    """A box in the robot's frame. Messages call it by its `name`."""

    def __init__(self, settings: ObstacleSettings, number: int) -> None:
        self.name = f"obstacle {number}" + (f" ({settings.name})" if settings.name else "")
        self.size_mm = np.array(settings.size_mm)
        turn = Rotation.from_euler("z", settings.yaw_deg, degrees=True)
        self.box2base = Pose(turn.as_matrix(), np.array(settings.centre_mm))
        self.corners_mm = self.box2base.apply(CUBE_CORNERS * self.size_mm)
        self.outline_mm = self.corners_mm[[1, 3, 7, 5]]  # Around its top.
        self.solid = Convex(self.corners_mm)

    def blocks(self, starts_mm: Floats, ends_mm: Floats, margin_mm: float = 0.0) -> Flags:
        """Whether it comes within the margin of the lines between points (..., 3)."""
        lines_mm = np.array(np.broadcast_arrays(starts_mm, ends_mm))
        crossed = self.solid.grown(margin_mm).is_crossed(*lines_mm.reshape(2, -1, 3))
        return crossed.reshape(lines_mm.shape[1:-1])


def obstacles_from(settings: Sequence[ObstacleSettings]) -> tuple[Obstacle, ...]:
    return tuple(Obstacle(each, number) for number, each in enumerate(settings, start=1))
