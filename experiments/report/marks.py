"""Marks that several figures share: curves with intervals, heat maps and plain log scales."""

from collections.abc import Sequence
from typing import Any, Literal

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator, StrMethodFormatter

from psom.arrays import Floats
from psom.experiments.report.style import HEAT, METHOD_STYLES, PALE
from psom.experiments.trials.methods import Method
from psom.experiments.trials.scoring import Summary

_SMALLEST_ERROR = 1e-3
_MOST_LABELLED_CELLS = 100
_MOST_VECTOR_CELLS = 1000


def method_style(name: str) -> dict[str, Any]:
    """A variant, such as `geometric_4`, is drawn as its family but hollow and dashed."""
    family = Method.named(name).family
    variant = {} if name == family else {"markerfacecolor": "white", "linestyle": "--"}
    return METHOD_STYLES[family] | variant | {"label": name}


def bar_lengths(summaries: Sequence[Summary]) -> Floats:
    """Error bars (2, N) for the intervals."""
    mean, low, high = np.array([(each.mean, each.ci_low, each.ci_high) for each in summaries]).T
    return np.abs([mean - low, high - mean])


def draw_curve(axes: Axes, x: Sequence[float], summaries: Sequence[Summary], name: str) -> None:
    means = [each.mean for each in summaries]
    axes.errorbar(x, means, bar_lengths(summaries), elinewidth=0.7, **method_style(name))


def plain_log_ticks(axis: Axis, low: float, high: float) -> None:
    """Ticks that read 1, 2, 5, 10 and not as powers of ten, however narrow the range."""
    ratio = high / low
    subs = (1, 1.5, 2, 3, 4, 5, 7) if ratio < 10 else (1, 2, 5) if ratio < 300 else (1,)
    narrow = MaxNLocator(6, steps=[1, 2, 5, 10])
    axis.set_major_locator(LogLocator(subs=subs) if ratio > 3 else narrow)
    axis.set_major_formatter(StrMethodFormatter("{x:g}"))
    axis.set_minor_locator(NullLocator())


def log_errors(axes: Axes, along: Literal["x", "y"] = "y") -> None:
    """Put the errors that are drawn already on a logarithmic axis."""
    box = axes.dataLim
    drawn = (box.minposx, box.x1) if along == "x" else (box.minposy, box.y1)
    if np.isfinite(drawn).all():
        axes.set(**{f"{along}scale": "log"})
        plain_log_ticks(axes.yaxis if along == "y" else axes.xaxis, *drawn)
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


def draw_heat(axes: Axes, errors: Floats, scale: LogNorm, marks: Any = "") -> None:
    """Cells (rows, columns) at whole coordinates, with figures and marks if there is room."""
    rows, columns = errors.shape
    edges = np.arange(columns + 1) - 0.5, np.arange(rows + 1) - 0.5
    colours = matplotlib.colormaps[HEAT].with_extremes(bad=PALE)
    axes.pcolormesh(
        *edges, errors, norm=scale, cmap=colours, rasterized=errors.size > _MOST_VECTOR_CELLS
    )
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    if errors.size > _MOST_LABELLED_CELLS:
        return
    marks = np.broadcast_to(marks, errors.shape)
    for (row, column), error in np.ndenumerate(errors):
        known = np.isfinite(error)
        text = f"{error:.{2 if error < 10 else 1 if error < 100 else 0}f}" if known else "×"
        colour = "white" if known and scale(float(error)) > 0.45 else "black"
        axes.text(
            column, row, text + marks[row, column], color=colour, ha="center", va="center",
            size=7.5 if columns <= 6 else 5.5, in_layout=False,
        )  # fmt: skip
