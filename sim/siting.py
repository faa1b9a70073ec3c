"""Where a box must lie from an arm's base, so that the arm can hold its tool level all over it."""

from contextlib import suppress
from functools import lru_cache

import numpy as np

from psom.arrays import Floats
from psom.rig.geometry.poses import Pose
from psom.sim.arm import Arm
from psom.sim.chain import along_z, broadcast, flattened
from psom.sim.inverse import under_floor
from psom.sim.kinematics import UnreachableError
from psom.sim.sections import ObstacleSettings, RobotSettings
from psom.sim.tripods import unit_nodes

_STEPS, _LARGEST_SHIFT_MM = 19, 450.0
_LIFT_COST = 3.0  # Lifting the box is sinking the base, which a pedestal cannot do.
_MARGIN_MM = 10.0  # At the very edge of its reach, an arm's joints race.
_SHIFTS_AT_ONCE = 90
_MOST_VERIFIED = 4
_VERIFYING_NODES = 7


@lru_cache(maxsize=32)
def shift_to_serve_mm(
    robot: RobotSettings,
    centre_mm: tuple[float, ...],
    size_mm: tuple[float, ...],
    obstacles: tuple[ObstacleSettings, ...] = (),
    scale: float = 1.0,
) -> tuple[float, ...] | None:
    """The least shift of the box along x and z after which the arm serves it, or None.

    `scale` is that of the cell, and so of the shifts that are tried.
    """
    box_mm = centre_mm + np.multiply([[-0.5], [0.5]], size_mm)
    arm = Arm(robot, box_mm, obstacles)
    if _serves(arm, box_mm):
        return 0.0, 0.0, 0.0
    x_mm, z_mm = (unit_nodes((_STEPS, _STEPS)) * scale * _LARGEST_SHIFT_MM).round().reshape(-1, 2).T
    order = np.argsort(np.hypot(x_mm, np.maximum(-z_mm, _LIFT_COST * z_mm)), kind="stable")
    nearest_first_mm, verified = np.column_stack([x_mm, 0 * x_mm, z_mm])[order[1:]], 0
    for shifts_mm in nearest_first_mm.reshape(-1, _SHIFTS_AT_ONCE, 3):
        # This arm's home posture sifts them quickly. Each box then gets its own.
        for nodes in (2, 3):
            probes_mm = _lattice_mm(box_mm + np.array([[-1], [1]]) * scale * _MARGIN_MM, nodes)
            tool2base = Pose(arm.home_rotation, shifts_mm[:, None] + probes_mm)
            flange2base = flattened(broadcast(along_z(tool2base, -robot.tool_mm)))
            shifts_mm = shifts_mm[arm.can_take(flange2base).reshape(-1, nodes**3).all(axis=1)]
        for shift_mm in shifts_mm[: _MOST_VERIFIED - verified]:
            if _serves(Arm(robot, box_mm + shift_mm, obstacles), box_mm + shift_mm):
                return tuple(shift_mm.tolist())
            verified += 1
    return None


def _serves(arm: Arm, box_mm: Floats) -> bool:
    with suppress(UnreachableError):
        joints_deg = arm.joints_deg(_lattice_mm(box_mm, _VERIFYING_NODES))
        return not under_floor(arm.chain.frames(joints_deg)).any()
    return False


def _lattice_mm(box_mm: Floats, nodes: int) -> Floats:
    return box_mm[0] + (unit_nodes((nodes,) * 3).reshape(-1, 3) + 1) / 2 * (box_mm[1] - box_mm[0])
