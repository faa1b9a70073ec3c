"""The figures of Table 1 itself."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from psom.experiments.report.exhibit import Exhibit
from psom.experiments.report.marks import bar_lengths, method_styles, short_name, with_intervals
from psom.experiments.report.style import BLACK, drawing
from psom.experiments.table1.table import PUBLISHED, Table1
from psom.experiments.trials.scoring import TO_POSITION, UNITS, Score
from psom.sim.simulation import Simulation

_MOST_ARROWS = 100
_PANELS = 3
_ARROW_SHARE = 0.07  # of the workspace's width, for the mean error of the worst method
_MAGNIFICATIONS = (0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 50, 100)


def beside_the_paper(table: Table1) -> Exhibit:
    names, styles = list(table.observations), method_styles(table.observations)
    with drawing(1.2 + 0.19 * len(names)) as figure:
        panels = figure.subplots(1, len(UNITS), sharey=True)
        for axes, (direction, unit) in zip(panels, UNITS.items(), strict=True):
            scored = [name for name in names if (name, direction) in table.rows]
            rows = [table.rows[name, direction] for name in scored]
            colours = [styles[name]["color"] for name in scored]
            bars = axes.barh(
                list(map(names.index, scored)), [row.mean for row in rows], 0.62,
                xerr=bar_lengths(with_intervals(rows)), color=colours, error_kw={"elinewidth": 0.8},
            )  # fmt: skip
            places = [index for index, name in enumerate(names) if (name, direction) in PUBLISHED]
            published = [PUBLISHED[names[index], direction][0] for index in places]
            (paper,) = axes.plot(published, places, "D", color=BLACK, mfc="white", zorder=3)
            axes.set_xlabel(f"mean ({unit})")
            axes.set_title(direction.replace("_to_", "\nto "), y=1)
            axes.set_xlim(left=0)
            axes.tick_params(axis="y", length=0)
            axes.grid(axis="x")
            axes.set_axisbelow(True)
        labels = [f"{short_name(name)} ({count})" for name, count in table.observations.items()]
        panels[0].set_yticks(range(len(names)), labels)
        panels[0].set_ylim(len(names) - 0.4, -0.6)
        legend = ["simulation, with 95% interval", "paper, on a real robot"]
        figure.legend([bars, paper], legend, loc="outside lower right", ncols=2)
    caption = f"Mean errors, with the number of observations in brackets: {table.conditions}."
    return Exhibit.of(figure, "table1", caption)


def error_arrows(
    scores: Mapping[tuple[str, str], Sequence[Score]], names: Sequence[str], simulation: Simulation
) -> Iterator[Exhibit]:
    """The set-up in which `meta` has its median error, in a figure for every three methods."""
    means = np.array([each.mean for each in scores["meta", TO_POSITION]])
    setup = np.argsort(means)[max(np.isfinite(means).sum() - 1, 0) // 2]
    styles = method_styles(names)
    for index, first in enumerate(range(0, len(names), _PANELS)):
        shown = {name: scores[name, TO_POSITION][setup] for name in names[first : first + _PANELS]}
        yield _arrows(shown, styles, simulation, "error-arrows" + f"-{index + 1}" * bool(index))


def _arrows(
    shown: Mapping[str, Score], styles: Mapping[str, Any], simulation: Simulation, file_name: str
) -> Exhibit:
    """From above and from the front."""
    low_mm, high_mm = simulation.workspace_mm
    width_mm = (high_mm - low_mm).max()
    worst_mm = max((each.mean for each in shown.values() if each.mean > 0), default=1.0)
    wanted = _ARROW_SHARE * width_mm / worst_mm
    times = min(_MAGNIFICATIONS, key=lambda choice: abs(np.log(choice / wanted)))
    heights = (high_mm - low_mm)[[0, 2]] + 0.2 * width_mm
    with drawing(3.5) as figure:
        panels = figure.subplots(
            2, len(shown), sharex=True, sharey="row", height_ratios=heights, squeeze=False
        )
        for column, (name, result) in enumerate(shown.items()):
            at_mm, miss_mm = result.truth[:_MOST_ARROWS].T, result.miss[:_MOST_ARROWS].T * times
            for axes, up in zip(panels[:, column], (0, 2), strict=True):
                axes.quiver(
                    at_mm[1], at_mm[up], miss_mm[1], miss_mm[up], angles="xy", scale_units="xy",
                    scale=1, units="inches", width=0.009, color=styles[name]["color"],
                )  # fmt: skip
                axes.set_xlim(low_mm[1] - 0.1 * width_mm, high_mm[1] + 0.1 * width_mm)
                axes.set_ylim(low_mm[up] - 0.1 * width_mm, high_mm[up] + 0.1 * width_mm)
                axes.set_aspect("equal")
                axes.locator_params(nbins=3)
            outcome = "refused" if result.refusal else f"{result.mean:.2f} mm"
            panels[0, column].set_title(f"{short_name(name)}\n{outcome}", y=1)
            panels[1, column].set_xlabel("y (mm)")
        panels[0, 0].invert_yaxis()  # As seen from above, with the robot at the top.
        panels[0, 0].set_ylabel("x (mm)")
        panels[1, 0].set_ylabel("z (mm)")
    caption = (
        f"Position errors from above and from the front, {times:g} times their size, in the "
        "set-up where meta has its median error; titles give the means. Arrows that agree show a "
        "bias, scattered ones noise."
    )
    return Exhibit.of(figure, file_name, caption)
