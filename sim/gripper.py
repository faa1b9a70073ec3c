"""A parallel-jaw gripper made of boxes, in proportion to its opening."""

from typing import NamedTuple

import numpy as np

from psom.arrays import Floats
from psom.rig.geometry.poses import Pose
from psom.sim.convex import CUBE_CORNERS
from psom.sim.kinematics import TOOL_FORWARD

# In openings.
_FINGER_WIDTH, _FINGER_THICKNESS = 0.4, 0.16
_FINGER_TIP, _FINGER_ROOT, _PALM_BACK = 0.2, -0.9, -1.5
LENGTH = -_PALM_BACK  # Of the palm and the fingers, up to the grasp.
_PALM_WIDTH, _STEM_WIDTH = 0.7, 0.5


class Block(NamedTuple):
    """A box in the gripper's frame. A finger moves along y by `side` times half the gap."""

    name: str
    centre_mm: Floats
    size_mm: Floats
    side: int = 0

    def corners_mm(self, gap_mm: float) -> Floats:
        return CUBE_CORNERS * self.size_mm + self.centre_mm + (0, self.side * gap_mm / 2, 0)


class Gripper:
    """Its frame is where the light would be: between the fingers, with z along the tool.

    The fingers close along y, which is level at the arm's `home_rotation`.
    """

    def __init__(self, opening_mm: float, tool_mm: float, home_rotation: Floats) -> None:
        self.opening_mm = opening_mm
        self.gripper2flange = Pose(home_rotation.T @ TOOL_FORWARD, np.array([0, 0, tool_mm]))

        def block(name: str, x: float, y: float, z: tuple[float, float], side: int = 0) -> Block:
            centre, size = np.array([0, side * y / 2, sum(z) / 2]), np.array([x, y, z[1] - z[0]])
            return Block(name, opening_mm * centre, opening_mm * size, side)

        finger = _FINGER_WIDTH, _FINGER_THICKNESS, (_FINGER_ROOT, _FINGER_TIP)
        self.blocks = (
            block("stem", _STEM_WIDTH, _STEM_WIDTH, (-tool_mm / opening_mm, _PALM_BACK)),
            block("palm", _PALM_WIDTH, 1 + 2 * _FINGER_THICKNESS, (_PALM_BACK, _FINGER_ROOT)),
            block("left_finger", *finger, side=1),
            block("right_finger", *finger, side=-1),
        )
