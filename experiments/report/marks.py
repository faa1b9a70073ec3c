"""Marks that several figures share: curves with intervals, heat maps and plain log scales."""

from collections.abc import Iterable, Mapping
from itertools import cycle
from typing import Any, Literal

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator, StrMethodFormatter
from numpy.typing import ArrayLike

from psom.arrays import Floats
from psom.experiments.report.style import HEAT, METHOD_STYLES, PALE, USER_STYLES
from psom.experiments.trials.methods import family_of
from psom.experiments.trials.scoring import Summary

_SMALLEST_ERROR = 1e-3
_LONGEST_NAME = 28
_LEGEND_WIDTH = 82  # characters
_MOST_VECTOR_CELLS = 1000


def method_styles(names: Iterable[str]) -> dict[str, dict[str, Any]]:
    """A variant, such as `geometric_4`, is drawn as its family but hollow and dashed."""
    styles, spare = {}, cycle(USER_STYLES)
    for name in names:
        if ":" in name:
            styles[name] = next(spare) | {"label": short_name(name)}
            continue
        family = family_of(name)
        variant = {} if name == family else {"markerfacecolor": "white", "linestyle": "--"}
        styles[name] = METHOD_STYLES[family] | variant | {"label": name}
    return styles


def short_name(method: str) -> str:
    """A user's method by its class alone, if its whole name is too long for a figure."""
    return method.rpartition(":")[2] if len(method) > _LONGEST_NAME else method


def with_intervals(summaries: Iterable[Summary]) -> Floats:
    """(N, 3): each mean, and the ends of its interval."""
    return np.reshape([(each.mean, each.ci_low, each.ci_high) for each in summaries], (-1, 3))


def bar_lengths(errors: Floats) -> Floats:
    """Error bars (2, N) for means with their intervals (N, 3)."""
    return np.abs(errors[:, 1:] - errors[:, :1]).T


def draw_curve(axes: Axes, x: ArrayLike, errors: Floats, style: Mapping[str, Any]) -> None:
    axes.errorbar(x, errors[:, 0], bar_lengths(errors), elinewidth=0.7, **style)


def legend_below(figure: Figure, axes: Axes) -> None:
    """The legend of one panel, under the whole figure, in as many columns as fit."""
    handles, labels = axes.get_legend_handles_labels()
    if labels:
        columns = max(_LEGEND_WIDTH // (max(map(len, labels)) + 6), 1)
        figure.legend(handles, labels, loc="outside lower center", ncols=columns)


def plain_log_ticks(axis: Axis, low: float, high: float) -> None:
    """Ticks that read 1, 2, 5, 10 and not as powers of ten, however narrow the range."""
    ratio = high / low
    subs = (1, 1.5, 2, 3, 4, 5, 7) if ratio < 10 else (1, 2, 5) if ratio < 300 else (1,)
    narrow = MaxNLocator(6, steps=[1, 2, 5, 10])
    axis.set_major_locator(LogLocator(subs=subs) if ratio > 3 else narrow)
    axis.set_major_formatter(StrMethodFormatter("{x:g}"))
    axis.set_minor_locator(NullLocator())


def log_errors(*panels: Axes, along: Literal["x", "y"] = "y") -> None:
    """Put the errors that are drawn already on a logarithmic axis, which the panels share."""
    boxes = [axes.dataLim for axes in panels]
    ends = [(box.minposx, box.x1) if along == "x" else (box.minposy, box.y1) for box in boxes]
    low, high = min(low for low, _ in ends), max(high for _, high in ends)
    if np.isfinite([low, high]).all():
        panels[0].set(**{f"{along}scale": "log"})
        plain_log_ticks(panels[0].yaxis if along == "y" else panels[0].xaxis, low, high)
    for axes in panels:
        axes.grid(axis=along)
        axes.set_axisbelow(True)


def heat_scale(errors: Floats) -> LogNorm:
    """One logarithmic colour scale for these errors."""
    known = np.maximum(errors[np.isfinite(errors)], _SMALLEST_ERROR)
    low, high = (known.min(), known.max()) if known.size else (1.0, 1.0)
    return LogNorm(low, max(high, low * 1.05))


def draw_colour_bar(figure: Figure, scale: LogNorm, axes: Any, label: str) -> None:
    bar = figure.colorbar(ScalarMappable(scale, HEAT), ax=axes, label=label, aspect=30, pad=0.02)
    plain_log_ticks(bar.ax.yaxis, *bar.mappable.get_clim())


def draw_heat(
    axes: Axes, errors: Floats, scale: LogNorm, marks: Any, labelled: bool = True
) -> None:
    """Cells (rows, columns) at whole coordinates, with marks, and with figures if `labelled`."""
    rows, columns = errors.shape
    edges = np.arange(columns + 1) - 0.5, np.arange(rows + 1) - 0.5
    colours = matplotlib.colormaps[HEAT].with_extremes(bad=PALE)
    axes.pcolormesh(
        *edges, errors, norm=scale, cmap=colours, rasterized=errors.size > _MOST_VECTOR_CELLS
    )
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    if not labelled:
        y, x = np.nonzero(marks)
        axes.plot(x, y, "*", color="white", mec="black", mew=0.3, scalex=False, scaley=False)
        return
    for (row, column), error in np.ndenumerate(errors):
        known = np.isfinite(error)
        text = f"{error:.{2 if error < 10 else 1 if error < 100 else 0}f}" if known else "×"
        colour = "white" if known and scale(float(error)) > 0.45 else "black"
        axes.text(
            column, row, text + marks[row, column], color=colour, ha="center", va="center",
            size=7.5 if columns <= 5 else 6.5, in_layout=False,
        )  # fmt: skip
