"""The cell from above."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Circle, Polygon, Rectangle

from psom.experiments.report.exhibit import Exhibit
from psom.experiments.report.marks import legend_below
from psom.experiments.report.style import (
    BLACK,
    BLUE,
    GREEN,
    GREY,
    ORANGE,
    PALE,
    PURPLE,
    VERMILION,
    drawing,
)
from psom.experiments.trials.testing_area import AS_TRAINED, TestArea
from psom.sim.settings import Cell
from psom.sim.simulation import Simulation

_BASE_RADIUS_MM = 115
_SQUARE = np.array([[-1.0, -1], [1, -1], [1, 1], [-1, 1]])


def plan_view(
    best: Cell | None, default: Cell, area: TestArea, reference_mm: Sequence[float] | None
) -> Exhibit:
    """The best layout over the outlines of the default one, or that alone if there is no best."""
    simulation = Simulation(best or default)
    with drawing(4.6) as figure:
        axes = figure.subplots()
        _draw_robot(axes, simulation)
        _draw_cameras(axes, simulation, "best" if best else "default")
        if area != AS_TRAINED:
            _draw_test_area(axes, simulation, area)
        if best is not None and best != default:
            for index, grid in enumerate(Simulation(default).grids.values()):
                label = None if index else "tripod areas, default"
                outline_mm = grid.outline_mm()[:, :2]
                axes.add_patch(Polygon(outline_mm, fill=False, ls="--", ec=GREY, label=label))
        if reference_mm is not None:
            label = f"reference point (z = {reference_mm[2]:.0f} mm)"
            axes.plot(*reference_mm[:2], "*", color=VERMILION, markersize=10, label=label)
        axes.set(xlabel="x (mm)", ylabel="y (mm)", aspect="equal")
        axes.autoscale_view()
        legend_below(figure, axes)
    caption = "The cell from above. Dots are the tripods' places during training."
    return Exhibit.of(figure, "plan-view", caption)


def _draw_robot(axes: Axes, simulation: Simulation) -> None:
    keep_out_mm = simulation.arm.reach_mm + simulation.cell.robot.clearance_mm
    axes.add_patch(
        Circle(
            (0, 0), keep_out_mm, color=PALE, alpha=0.6, lw=0, label="robot's reach, with clearance"
        )
    )
    axes.add_patch(
        Circle(simulation.cell.robot.base_mm[:2], _BASE_RADIUS_MM, color=BLACK, label="robot")
    )
    low_mm, high_mm = simulation.workspace_mm
    width_mm, depth_mm, _ = high_mm - low_mm
    corner_mm = low_mm[0], low_mm[1]
    axes.add_patch(
        Rectangle(corner_mm, width_mm, depth_mm, color=GREEN, alpha=0.6, lw=0, label="workspace")
    )
    for index, obstacle in enumerate(simulation.arm.obstacles):
        label = None if index else "obstacles"
        axes.add_patch(
            Polygon(obstacle.outline_mm[:, :2], fc=(ORANGE, 0.3), ec=ORANGE, label=label)
        )


def _draw_test_area(axes: Axes, simulation: Simulation, area: TestArea) -> None:
    outlines_mm = [grid.centre_mm(area.place(grid, _SQUARE)) for grid in simulation.grids.values()]
    box_mm = simulation.from_unit(np.pad(_SQUARE, ((0, 0), (0, 1))))
    for index, outline_mm in enumerate([*outlines_mm, area.moved_mm(simulation, box_mm)]):
        label = None if index else "test areas"
        axes.add_patch(Polygon(outline_mm[:, :2], fill=False, ec=PURPLE, label=label))


def _draw_cameras(axes: Axes, simulation: Simulation, which: str) -> None:
    for index, (name, grid) in enumerate(simulation.grids.items()):
        label = None if index else f"tripod areas, {which}"
        axes.add_patch(Polygon(grid.outline_mm()[:, :2], fc=(BLUE, 0.15), ec=BLUE, label=label))
        axes.plot(*grid.centre_mm(grid.node_places())[:, :2].T, ".", color=BLUE)
        middle_mm = grid.centre_mm(np.zeros(2))[:2]
        axes.plot(*np.transpose([middle_mm, grid.landmark_mm[:2]]), color=BLUE, linewidth=0.6)
        axes.annotate(name, tuple(middle_mm), (4, 4), textcoords="offset points")
