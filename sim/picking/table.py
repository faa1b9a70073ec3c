"""The table that parts stand on. Its top is the floor of the workspace."""

import numpy as np

from psom.arrays import Floats
from psom.sim.sections import ObstacleSettings
from psom.sim.settings import Cell

# Shares of the workspace's size.
_TOP, _THICKNESS, _LEG, _PARTS_AREA = 0.85, 0.05, 0.15, 0.6


def table_boxes(cell: Cell) -> tuple[ObstacleSettings, ObstacleSettings]:
    """Its top and its leg."""
    x_mm, y_mm, top_mm = part_base_mm(cell, np.zeros(2)).tolist()
    depth_mm, width_mm, height_mm = cell.workspace.size_mm

    def box(name: str, share: float, upper_mm: float, tall_mm: float) -> ObstacleSettings:
        size_mm = max(share * depth_mm, 1.0), max(share * width_mm, 1.0), max(tall_mm, 1.0)
        centre_mm = x_mm, y_mm, upper_mm - size_mm[2] / 2
        return ObstacleSettings(centre_mm=centre_mm, size_mm=size_mm, name=name)

    thickness_mm = _THICKNESS * height_mm
    under_mm = top_mm - thickness_mm
    return box("table", _TOP, top_mm, thickness_mm), box("table's leg", _LEG, under_mm, under_mm)


def part_base_mm(cell: Cell, place: Floats) -> Floats:
    """Points (..., 3) on the table, from places (..., 2) that run from -1 to 1 over its parts."""
    unit = np.insert(_PARTS_AREA * place, 2, -1, axis=-1)
    return cell.workspace.centre_mm + unit * cell.workspace.size_mm / 2
