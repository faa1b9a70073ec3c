"""Fitting the default cell to another arm: its scale, the arm's base, and the tripods' distance.

The base stands at the origin, or at the nearest place from which the arm serves the default box
with no joint below its foot. If there is none, the tool, box, tripods, board, gripper and part are
scaled to the arm's reach. If the arm could hit a tripod, the tripods move away.
"""

import re
from collections.abc import Callable, Collection, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from psom.sim.arm import Arm
from psom.sim.siting import shift_to_serve_mm
from psom.sim.tripods import TripodGrid
from psom.sim.urdf import load_urdf

if TYPE_CHECKING:
    from psom.sim.settings import Cell

_POWERS = dict.fromkeys(
    (
        "robot.tool_mm", "robot.light_radius_mm", "robot.clearance_mm", "workspace.centre_mm",
        "workspace.size_mm", "cameras.distance_mm", "cameras.height_mm", "cameras.grid_size_mm",
        "board.wrist_distance_mm", "pick.part_mm", "pick.opening_mm", "pick.knock_mm",
    ),
    1,
) | {"pick.grip_n": 2, "pick.part_kg": 3}  # fmt: skip
_FULL_REACH_MM = 1000.0  # Of the flange, for an arm that fills the default cell.
_SMALLEST_SCALE, _SCALE_STEP = 0.35, 0.05  # Below that, the light and the tool get too small.
_WORTH_FULL_SIZE = 0.7  # A shorter arm cannot span the default box from anywhere.
_SHRINKING = (1.0, 0.8, 0.6)
_DISTANCE_STEP_MM, _MOST_STEPS = 50.0, 100


def base_to_serve_mm(cell: "Cell", default: "Cell", scale: float = 1.0) -> tuple[float, ...] | None:
    """The nearest place to the origin from which the arm serves the workspace, or None."""
    shape = cell.robot.model_dump(include={"urdf", "flange", "tool_mm", "light_radius_mm"})
    exact = default.robot.model_copy(update=shape)  # Errors do not matter, so the answer is kept.
    box = cell.workspace
    shift_mm = shift_to_serve_mm(exact, box.centre_mm, box.size_mm, scale=scale)
    return None if shift_mm is None else tuple(0 - each for each in shift_mm)


def fitted_to_arm(
    changed: Callable[[Mapping[str, Any]], "Cell"], default: "Cell", given: Collection[str]
) -> dict[str, Any]:
    """New values for settings that were not `given`. `changed` builds the cell with such values."""
    if any(key.startswith("workspace.") and key in _POWERS for key in given):
        return {}
    fitted = {} if "robot.base_mm" in given else _at_scale(changed, default, given)
    if "cameras.distance_mm" not in given:
        fitted |= _out_of_reach(changed(fitted))
    return fitted


def _at_scale(
    changed: Callable[[Mapping[str, Any]], "Cell"], default: "Cell", given: Collection[str]
) -> dict[str, Any]:
    """Nothing if the arm serves the default box, or no box."""
    robot = changed({"robot.base_mm": [0, 0, 0]}).robot
    natural = load_urdf(robot).chain.reach_mm(0) / _FULL_REACH_MM
    if natural > _WORTH_FULL_SIZE and base_to_serve_mm(changed({}), default):
        return {}
    for share in _SHRINKING:
        scale = max(round(natural * share / _SCALE_STEP) * _SCALE_STEP, _SMALLEST_SCALE)
        scaled = {key: value for key, value in _scaled(default, scale).items() if key not in given}
        if base_mm := base_to_serve_mm(changed(scaled), default, scale):
            return scaled | {"robot.base_mm": list(base_mm)}
    return {}


def _scaled(default: "Cell", scale: float) -> dict[str, Any]:
    values = default.flat()
    scaled = {
        key: np.multiply(values[key], scale**power).round(4).tolist()
        for key, power in _POWERS.items()
    }
    pattern = re.sub(r"\d+$", lambda mm: f"{int(mm[0]) * scale:.0f}", default.board.pattern)
    return scaled | {"board.pattern": pattern}


def _out_of_reach(cell: "Cell") -> dict[str, float]:
    """The least distance at which the arm cannot hit a tripod, if the present one is less."""
    centre_mm = np.array(cell.workspace.centre_mm)
    box_mm = centre_mm + np.multiply([[-0.5], [0.5]], cell.workspace.size_mm)
    needed_mm = Arm(cell.robot, box_mm).reach_mm + cell.robot.clearance_mm
    for step in range(_MOST_STEPS):
        further_mm = step * _DISTANCE_STEP_MM
        grids = (
            TripodGrid(
                each.model_copy(update={"distance_mm": each.distance_mm + further_mm}),
                centre_mm,
                "even",
            )
            for each in cell.camera_settings().values()
        )
        if all(np.hypot(*grid.nearest_to_robot_mm()[:2]) >= needed_mm for grid in grids):
            return {"cameras.distance_mm": cell.cameras.distance_mm + further_mm} if step else {}
    return {}
