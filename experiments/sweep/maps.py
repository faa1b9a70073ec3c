"""Errors over the grid of a sweep: heat maps over pairs of settings, or curves over one."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import combinations
from typing import Any

import numpy as np
from matplotlib.axis import Axis, XAxis

from psom.arrays import Floats
from psom.experiments.report.exhibit import Exhibit
from psom.experiments.report.marks import (
    draw_colour_bar,
    draw_curve,
    draw_heat,
    heat_scale,
    log_errors,
)
from psom.experiments.report.style import drawing
from psom.experiments.report.wording import name_and_unit, value_text
from psom.experiments.sweep.layouts import Sweep
from psom.experiments.sweep.store import Row
from psom.experiments.trials.scoring import UNITS

MOST_MAPS = 6

_PANELS_A_ROW = 3
_MOST_TICKS = 10


def grid_figures(sweep: Sweep, rows: Iterable[Row]) -> Iterator[Exhibit]:
    keys = [key for key, values in sweep.grid.items() if len(values) > 1]
    on_grid = (row for row in rows if row.layout.origin == "listed" and not row.outcome.reason)
    if len(keys) == 1:
        yield _curves(sweep, keys[0], on_grid)
        return
    pairs = list(combinations(keys, 2))[:MOST_MAPS]
    shapes = {pair: [len(sweep.grid[key]) for key in reversed(pair)] for pair in pairs}
    # Along the first axis: the least error of complete layouts, and that of all.
    errors = {pair: np.full((2, len(sweep.methods), *shapes[pair]), np.nan) for pair in pairs}
    for row in on_grid if pairs else ():
        summaries = [row.outcome.summaries[name] for name in sweep.methods]
        complete = [np.nan if each.unanswered else each.mean for each in summaries]
        means = [complete, [each.mean for each in summaries]]
        for pair in pairs:
            x, y = (sweep.grid[key].index(row.layout.settings[key]) for key in pair)
            errors[pair][..., y, x] = np.fmin(errors[pair][..., y, x], means)
    for number, pair in enumerate(pairs, start=1):
        yield _heat_maps(sweep, pair, errors[pair], f"heat-map-{number}")


def axis_label(key: str) -> str:
    """A setting's name with its unit in brackets, such as `bearing (deg)`."""
    name, unit = name_and_unit(key)
    return f"{name} ({unit})" if unit else name


def error_label(sweep: Sweep) -> str:
    return f"mean error ({UNITS[sweep.direction]})"


def _heat_maps(sweep: Sweep, pair: tuple[str, str], least: Floats, name: str) -> Exhibit:
    partial = np.isnan(least[0]) & np.isfinite(least[1])
    errors, marks = np.where(partial, least[1], least[0]), np.where(partial, "*", "")
    columns = min(len(errors), _PANELS_A_ROW)
    lines = -(-len(errors) // columns)
    scale = heat_scale(errors)
    with drawing(0.5 + 2.4 * lines) as figure:
        panels = figure.subplots(lines, columns, sharey=True, squeeze=False)
        for index, (axes, method) in enumerate(zip(panels.flat, sweep.methods, strict=False)):
            draw_heat(axes, errors[index], scale, marks[index])
            axes.set_title(method, y=1)
            axes.set_xlabel(axis_label(pair[0]))
            _value_ticks(axes.xaxis, sweep.grid[pair[0]], _MOST_TICKS * 2 // (columns + 1))
            _value_ticks(axes.yaxis, sweep.grid[pair[1]], _MOST_TICKS)
        for axes in panels.flat[len(errors) :]:
            axes.set_visible(False)
        for axes in panels[:, 0]:
            axes.set_ylabel(axis_label(pair[1]))
        draw_colour_bar(figure, scale, panels, error_label(sweep))
    others = " Each cell shows its best layout." if sweep.count > errors[0].size else ""
    grey = " Grey cells are not feasible." if np.isnan(errors).any() else ""
    stars = " A star means that some points got no answer." if partial.any() else ""
    caption = f"Mean error over {pair[0]} and {pair[1]}.{others}{grey}{stars}"
    return Exhibit.of(figure, name, caption)


def _curves(sweep: Sweep, key: str, rows: Iterable[Row]) -> Exhibit:
    values = sweep.grid[key]
    best: dict[int, Row] = {}
    for row in rows:
        best.setdefault(values.index(row.layout.settings[key]), row)
    numeric = all(isinstance(value, int | float) for value in values)
    places = sorted((values[index] if numeric else index, index) for index in best)
    with drawing(2.8) as figure:
        axes = figure.subplots()
        for method in sweep.methods if best else ():
            summaries = [best[index].outcome.summaries[method] for _, index in places]
            draw_curve(axes, [x for x, _ in places], summaries, method)
        if not numeric:
            _value_ticks(axes.xaxis, values, _MOST_TICKS)
        axes.set(xlabel=axis_label(key), ylabel=error_label(sweep))
        log_errors(axes)
        if best:
            figure.legend(loc="outside right center")
    others = " Each value shows its best layout." if sweep.count > len(values) else ""
    caption = f"Mean error against {key} where feasible, with 95% intervals over set-ups.{others}"
    return Exhibit.of(figure, "curves", caption)


def _value_ticks(axis: Axis, values: Sequence[Any], most: int) -> None:
    places = range(0, len(values), -(-len(values) // most))
    labels = [
        f"{values[at]:.4g}" if isinstance(values[at], float) else value_text(values[at])
        for at in places
    ]
    axis.set_ticks(places, labels)
    if isinstance(axis, XAxis) and sum(map(len, labels)) > 4.5 * most:
        axis.set_ticklabels(labels, rotation=30, ha="right")
