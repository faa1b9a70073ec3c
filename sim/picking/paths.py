"""Paths to a part that hit nothing. They use the controller's kinematics and the cell's drawing.

They are straight lines, with one detour if the way is blocked. The links and the gripper are
checked against the obstacles and the table every eighth of the opening.
"""

import math
from collections.abc import Sequence
from contextlib import suppress
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from psom.arrays import Flags, Floats
from psom.rig.geometry.poses import Pose, exp
from psom.sim.chain import along_z, broadcast
from psom.sim.convex import Convex
from psom.sim.gripper import Gripper
from psom.sim.kinematics import UnreachableError
from psom.sim.obstacles import Obstacle
from psom.sim.picking.table import part_base_mm
from psom.sim.simulation import Simulation
from psom.sim.tripods import unit_nodes

# In heights of the part.
LIFT = 1.0
_GRASP_DEPTH, _STANDOFF, _REST_HEIGHT = 1 / 3, 1.2, 3.0

_PITCHES_DEG = (90, 75, 60, 45, 30, 15, 0)  # Of the tool below +x.
_SAMPLES_PER_OPENING = 8  # Closer than a finger is thick, so that no obstacle slips between two.
_LARGEST_STEP_DEG = 15.0  # A larger one between samples is a change of the arm's posture.


class PickPath(NamedTuple):
    """Joints (N, J) at even steps of the gripper: to the standoff, to the grasp, and upwards."""

    transfer_deg: Floats
    approach_deg: Floats
    lift_deg: Floats


class PathPlanner:
    """Straight lines with the gripper at one pitch, and a detour where one is blocked.

    Attributes:
        pitch_deg: the steepest at which the arm serves the most of the table.
        step_mm: the longest step of a path.
        rest_deg: the joints at which a pick starts, above the table.
    """

    def __init__(self, simulation: Simulation, gripper: Gripper) -> None:
        self._arm, self._gripper, cell = simulation.arm, gripper, simulation.cell
        self._height_mm = cell.pick.part_mm[1]
        self.step_mm = gripper.opening_mm / _SAMPLES_PER_OPENING
        self._solids = [Convex(block.corners_mm(gripper.opening_mm)) for block in gripper.blocks]
        tops_mm = part_base_mm(cell, unit_nodes((3, 3)).reshape(-1, 2)) + self._up_mm(1)
        # Over the table's middle if that is free, and else as near to there as can be.
        above_mm = part_base_mm(cell, np.zeros(2)) + self._up_mm(_REST_HEIGHT)
        vias_mm = np.vstack(
            [above_mm, simulation.from_unit(0.8 * unit_nodes((3, 3, 3))).reshape(-1, 3)]
        )
        vias_mm = vias_mm[np.argsort(np.linalg.norm(vias_mm - above_mm, axis=1), kind="stable")]

        def served(pitch_deg: float) -> int:
            stops_mm = np.vstack([above_mm, *self._stops_mm(tops_mm, pitch_deg)])
            return int(self._is_free(stops_mm, pitch_deg).sum())

        self.pitch_deg = max(_PITCHES_DEG, key=served)
        free_mm = vias_mm[self._is_free(vias_mm, self.pitch_deg)]
        if not len(free_mm):
            raise UnreachableError(
                "The arm can hold its gripper nowhere above the table. Move the workspace, or the "
                "obstacles around it, in the cell's settings."
            )
        self._rest_mm, self._vias_mm = free_mm[0], free_mm[1:]
        self.rest_deg = self._arm.joints_deg(self._rest_mm, self._rotation(self.pitch_deg))

    def plan(self, top_mm: Floats) -> PickPath:
        """For a part whose top is believed to be here. Raises UnreachableError with the cause."""
        standoff_mm, grasp_mm, lifted_mm = self._stops_mm(top_mm, self.pitch_deg)
        approach_deg = self._line_deg([standoff_mm, grasp_mm])
        lift_deg = self._line_deg([grasp_mm, lifted_mm])
        return PickPath(self._transfer_deg(standoff_mm), approach_deg, lift_deg)

    def _transfer_deg(self, end_mm: Floats) -> Floats:
        try:
            return self._line_deg([self._rest_mm, end_mm])
        except UnreachableError:
            ways_mm = np.linalg.norm(self._vias_mm[:, None] - [self._rest_mm, end_mm], axis=2)
            for via_mm in self._vias_mm[np.argsort(ways_mm.sum(axis=1), kind="stable")]:
                with suppress(UnreachableError):
                    return self._line_deg([self._rest_mm, via_mm, end_mm])
            raise

    def _line_deg(self, corners_mm: Sequence[Floats]) -> Floats:
        lines_mm = [
            np.linspace(start, end, math.ceil(math.dist(start, end) / self.step_mm) + 1)[1:]
            for start, end in pairwise(corners_mm)
        ]
        points_mm = np.vstack([corners_mm[0], *lines_mm])
        joints_deg = self._arm.joints_deg(points_mm, self._rotation(self.pitch_deg))
        for obstacle in self._arm.obstacles:
            if self._gripper_hits(self._arm.flange2base(joints_deg), obstacle).any():
                raise UnreachableError(f"The gripper would hit {obstacle.name}.")
        if np.abs(np.diff(joints_deg, axis=0)).max(initial=0) > _LARGEST_STEP_DEG:
            raise UnreachableError("The arm would pass a singularity.")
        return joints_deg

    def _stops_mm(self, top_mm: Floats, pitch_deg: float) -> tuple[Floats, Floats, Floats]:
        """The standoff, the grasp and the end of the lift."""
        grasp_mm = top_mm - self._up_mm(_GRASP_DEPTH)
        back_mm = _STANDOFF * self._height_mm * self._rotation(pitch_deg)[:, 2]
        return grasp_mm - back_mm, grasp_mm, grasp_mm + self._up_mm(LIFT)

    def _is_free(self, points_mm: Floats, pitch_deg: float) -> Flags:
        tool2base = broadcast(Pose(self._rotation(pitch_deg), points_mm))
        flange2base = along_z(tool2base, -self._arm.settings.tool_mm)
        free = self._arm.can_take(flange2base)
        for obstacle in self._arm.obstacles:
            free &= ~self._gripper_hits(flange2base, obstacle)
        return free

    def _gripper_hits(self, flange2base: Pose, obstacle: Obstacle) -> Flags:
        gripper2base = flange2base @ self._gripper.gripper2flange
        return np.any([each.touches(obstacle.solid, gripper2base) for each in self._solids], axis=0)

    def _rotation(self, pitch_deg: float) -> Floats:
        return exp(np.radians([0, pitch_deg, 0])) @ self._arm.home_rotation

    def _up_mm(self, heights: float) -> Floats:
        return np.array([0, 0, heights * self._height_mm])
