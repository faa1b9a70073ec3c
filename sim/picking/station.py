"""The cell as a picking station: the cameras see a part, and the arm goes where it is located."""

from collections.abc import Generator, Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np

from psom.arrays import Floats
from psom.errors import InputError
from psom.rig.calibration import Calibration
from psom.rig.geometry.poses import Pose
from psom.rig.locating import locate
from psom.rig.updating.adapting import adapt
from psom.sim.boards import BoardCell
from psom.sim.bullet import need_pybullet
from psom.sim.convex import CUBE_CORNERS, Convex
from psom.sim.gripper import LENGTH, Gripper
from psom.sim.imaging import Colours
from psom.sim.kinematics import UnreachableError
from psom.sim.observed import DRAWS_PER_DETECTION, with_faults
from psom.sim.photo.photographer import Photographer
from psom.sim.picking.paths import PathPlanner
from psom.sim.picking.physics import PickWorld, Result
from psom.sim.picking.table import part_base_mm, table_boxes
from psom.sim.simulation import Simulation
from psom.sim.tripods import Setup

_PLACES_TRIED = 30


class Attempt(NamedTuple):
    """`error_mm` is from where the part was located to where it stood, or NaN."""

    result: Result
    error_mm: float


class Station:
    """A part is known by the middle of its top, which is what the cameras report of it.

    Attributes:
        simulation: the given one, with the table among its obstacles.
    """

    def __init__(self, simulation: Simulation) -> None:
        need_pybullet("Picking")
        self.simulation = simulation = simulation.with_obstacles(table_boxes(simulation.cell))
        cell = simulation.cell
        if cell.robot.tool_mm <= (least_mm := LENGTH * cell.pick.opening_mm):
            raise InputError(
                f"A gripper with pick.opening_mm = {cell.pick.opening_mm:g} needs a robot.tool_mm "
                f"of over {least_mm:g}."
            )
        self.gripper = Gripper(
            cell.pick.opening_mm, cell.robot.tool_mm, simulation.arm.home_rotation
        )
        self.planner = PathPlanner(simulation, self.gripper)
        self.world = PickWorld(simulation, self.gripper)

    def part_mm(self, label: str) -> Floats:
        """The top of a part at a random place that the arm has a path to."""
        cell, random = self.simulation.cell, self.simulation.stream("part", label)
        diameter_mm, height_mm = cell.pick.part_mm
        # From a millimetre above the table, which it would otherwise touch.
        solid = Convex((CUBE_CORNERS - (0, 0, 0.5)) * (diameter_mm, diameter_mm, height_mm - 1))
        cause = "An obstacle stands there."
        for base_mm in part_base_mm(cell, random.uniform(-1, 1, (_PLACES_TRIED, 2))):
            top_mm = base_mm + np.array([0, 0, height_mm])
            top2base = Pose.shift(top_mm[None])
            if not any(
                solid.touches(box.solid, top2base)[0] for box in self.simulation.arm.obstacles
            ):
                try:
                    self.planner.plan(top_mm)
                    return top_mm
                except UnreachableError as error:
                    cause = str(error)
        raise UnreachableError(
            f"The arm cannot pick from the table at the floor of the workspace. {cause}"
        )

    def pixels(self, setup: Setup, top_mm: Floats, label: str) -> dict[str, Floats]:
        """(2 or 3,) by camera, with the arm at rest; NaN if unseen. The label picks the noise."""
        simulation = self.simulation
        exact, sightings, _ = simulation.project(
            [setup], top_mm[None, None], self.planner.rest_deg[None]
        )
        pixels = {}
        for name, seen in exact.items():
            draws = simulation.stream("noise", "part", label, name).random((1, DRAWS_PER_DETECTION))
            noisy = with_faults(seen, sightings[name], draws, simulation.cell.detection)[0]
            pixels[name] = simulation.with_depths(name, noisy, [setup], top_mm[None, None], label)[
                0
            ]
        return pixels

    def locate(self, calibration: Calibration, pixels: Mapping[str, Floats]) -> Floats:
        """A lone camera without depth is told how high the parts' tops are."""
        cell, level_mm = self.simulation.cell, None
        if cell.is_monocular:
            level_mm = float(part_base_mm(cell, np.zeros(2))[2] + cell.pick.part_mm[1])
        return locate(calibration, pixels, z_mm=level_mm).position_mm

    def photographs(self, setup: Setup) -> dict[str, Colours]:
        """By camera, of the arm at rest with its gripper."""
        grids, rest_deg = self.simulation.grids, self.planner.rest_deg
        return {
            name: self._photographer.photograph(camera, grids[name].settings, rest_deg).colours
            for name, camera in self.simulation.cameras(setup).items()
        }

    def restored(self, calibration: Calibration, images: Mapping[str, Colours]) -> Calibration:
        """From those photographs, the URDF and what the controller reports. Needs OpenCV."""
        arm, joints_deg = self.simulation.arm, self.planner.rest_deg[None]
        rows = BoardCell(self.simulation).robot_log(arm.flange2base(joints_deg), joints_deg)
        listed = {name: [image] for name, image in images.items()}
        return adapt(calibration, rows, images=listed, robot=arm.urdf.path)

    @cached_property
    def _photographer(self) -> Photographer:
        return Photographer(self.simulation, self.gripper)

    def picking(self, top_mm: Floats, located_mm: Floats) -> Generator[None, None, Attempt]:
        """Stand a part at `top_mm`, and pick at `located_mm`. It yields after each control tick."""
        self.world.reset(self.planner.rest_deg, top_mm)
        if not np.isfinite(located_mm).all():
            return Attempt(Result.NOT_LOCATED, np.nan)
        error_mm = float(np.linalg.norm(located_mm - top_mm))
        try:
            path = self.planner.plan(located_mm)
        except UnreachableError:
            return Attempt(Result.NO_PATH, error_mm)
        return Attempt((yield from self.world.pick(path)), error_mm)

    def pick(self, top_mm: Floats, located_mm: Floats) -> Attempt:
        """As `picking`, in one go."""
        ticks = self.picking(top_mm, located_mm)
        while True:
            try:
                next(ticks)
            except StopIteration as end:
                return end.value
