"""Small multiples: the panels of a figure, their titles, ticks and legends."""

import textwrap
from typing import Any

from matplotlib.axes import Axes
from matplotlib.axis import Axis, XAxis
from matplotlib.figure import Figure

from psom.experiments.report.marks import method_styles
from psom.experiments.sweep.grid import Factor
from psom.experiments.sweep.ranking import Ranking

_PAGE_CHARACTERS = 66


def arrangement(count: int) -> tuple[int, int]:
    """Lines and columns."""
    columns = min(count, 2) if count <= 4 else 3
    return -(-count // columns), columns


def add_panels(figure: Figure, count: int, sharex: bool = True) -> list[Axes]:
    """They share the vertical axis. The lowest of each column shows the horizontal one."""
    lines, columns = arrangement(count)
    panels: list[Axes] = []
    for index in range(count):
        first = panels[0] if panels else None
        axes = figure.add_subplot(
            lines, columns, index + 1, sharey=first, sharex=first if sharex else None
        )
        lowest = index + columns >= count
        axes.tick_params(labelleft=not index % columns, labelbottom=lowest or not sharex)
        panels.append(axes)
    return panels


def fitted_text(text: str, panels: int) -> str:
    """Wrapped to the width of one of so many panels."""
    width = _PAGE_CHARACTERS // arrangement(panels)[1]
    return "\n".join(textwrap.wrap(text, width, max_lines=4, placeholder="…"))


def value_ticks(axis: Axis, factor: Factor, most: int) -> None:
    """For values that stand at 0, 1, 2 and so on."""
    places = range(0, len(factor.values), -(-len(factor.values) // most))
    labels = [textwrap.fill(factor.tick(at), 24, max_lines=2, placeholder="…") for at in places]
    axis.set_ticks(places, labels)
    if isinstance(axis, XAxis) and sum(map(len, labels)) > 4 * most:
        axis.set_ticklabels(labels, rotation=40, ha="right", rotation_mode="anchor")


def labelled_styles(ranking: Ranking) -> dict[str, dict[str, Any]]:
    """Each method's style, with its observations under its name."""
    return {
        name: style | {"label": f"{style['label']}\n{ranking.observations[name]}"}
        for name, style in method_styles(ranking.sweep.methods).items()
    }
