"""Where methods are tested, if that is not where they were trained."""

from collections.abc import Mapping
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from psom.arrays import Floats
from psom.sim.sections import Offset, Point
from psom.sim.settings import Cell
from psom.sim.simulation import Simulation
from psom.sim.toml_settings import Section, flatten, nest, validated
from psom.sim.tripods import Setup, TripodGrid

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
        if self == AS_TRAINED:
            return simulation.random_setups()
        return [self.moved(simulation, setup) for setup in simulation.random_setups()]

    def moved(self, simulation: Simulation, setup: Setup) -> Setup:
        for name, tripod in setup.tripods.items():
            place = self.place(simulation.grids[name], np.array(tripod.place))
            setup = setup.changed(name, place=tuple(place.tolist()))
        return setup

    def place(self, grid: TripodGrid, trained: Floats) -> Floats:
        """The places (..., 2) that stand for these of the training area."""
        offset_mm = np.array([self.tripod_outward_mm, self.tripod_sideways_mm])
        return self.tripod_scale * trained + 2 * offset_mm / grid.settings.grid_size_mm

    def moved_mm(self, simulation: Simulation, trained_mm: Floats) -> Floats:
        """The points (..., 3) that stand for these of the workspace."""
        outward_mm = trained_mm - simulation.cell.workspace.centre_mm
        return trained_mm + (self.workspace_scale - 1) * outward_mm + self.workspace_offset_mm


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
