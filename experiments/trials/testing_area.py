"""Where methods are tested, if that is not where they were trained."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from psom.arrays import Floats
from psom.sim.sections import Offset, Point
from psom.sim.settings import Cell
from psom.sim.simulation import Simulation
from psom.sim.toml_settings import Section, flatten, nest, validated
from psom.sim.tripods import Setup

_Scale = Annotated[float, Field(strict=True, ge=0, le=100)]


class TestArea(Section):
    """The training areas, scaled about their middles and then shifted. The draws stay the same.

    Attributes:
        tripod_scale, tripod_outward_mm, tripod_sideways_mm: of every camera's area.
        workspace_scale, workspace_offset_mm: of the box that holds the test points.
    """

    __test__ = False  # Its name would make pytest collect it.

    tripod_scale: _Scale = 1.0
    tripod_outward_mm: Offset = 0.0
    tripod_sideways_mm: Offset = 0.0
    workspace_scale: _Scale = 1.0
    workspace_offset_mm: Point = (0.0, 0.0, 0.0)

    def setups(self, simulation: Simulation) -> list[Setup]:
        offset_mm = np.array([self.tripod_outward_mm, self.tripod_sideways_mm])
        setups = []
        for setup in simulation.random_setups():
            tripods = {}
            for name, tripod in setup.tripods.items():
                shift = 2 * offset_mm / simulation.grids[name].settings.grid_size_mm
                outward, sideways = (self.tripod_scale * np.array(tripod.place) + shift).tolist()
                tripods[name] = replace(tripod, place=(outward, sideways))
            setups.append(replace(setup, tripods=tripods))
        return setups

    def points_mm(self, simulation: Simulation, setup: Setup) -> Floats:
        points_mm = simulation.random_points(setup)
        outward_mm = points_mm - simulation.cell.workspace.centre_mm
        return points_mm + (self.workspace_scale - 1) * outward_mm + self.workspace_offset_mm


AS_TRAINED = TestArea()


class _Table(Section):
    test: TestArea = AS_TRAINED


def area_settings(area: TestArea) -> dict[str, Any]:
    """By dotted key, as a sweep file writes them."""
    return flatten(_Table(test=area).model_dump(mode="json"))


def cell_and_area(cell: Cell, settings: Mapping[str, Any], source: str) -> tuple[Cell, TestArea]:
    """The cell with these settings, and the test area that those under `test.` describe."""
    own = {key: value for key, value in settings.items() if key.partition(".")[0] == "test"}
    others = {key: value for key, value in settings.items() if key not in own}
    return cell.with_overrides(others, source), validated(_Table, nest(own), source).test
