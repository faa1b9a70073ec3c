"""Figures of a sweep's ranking, of its single changes and of its search."""

import heapq
import math
import textwrap
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import Any

import numpy as np

from psom.experiments.report.exhibit import Exhibit
from psom.experiments.report.marks import (
    bar_lengths,
    draw_colour_bar,
    heat_scale,
    legend_below,
    log_errors,
    with_intervals,
)
from psom.experiments.report.style import BLACK, GREY, VERMILION, drawing
from psom.experiments.sweep.grid import axis_label, error_label
from psom.experiments.sweep.panels import labelled_styles
from psom.experiments.sweep.ranking import Ranking, failure
from psom.experiments.sweep.store import Row

_LEADERS = 12
_MOST_SINGLE_CHANGES = 60
_MOST_DOTS = 2000
_MOST_PANELS = 6
_LABEL_WIDTH = 36


def leaders(ranking: Ranking) -> Exhibit:
    caption = "The best layouts, with 95% intervals over set-ups."
    return _dots(ranking, ranking.best[:_LEADERS], "ranking", caption)


def single_changes(ranking: Ranking, rows: Iterable[Row]) -> Exhibit:
    """The layouts of [one_at_a_time] in the file's order, so that each setting's stand together."""
    listed = (row for row in rows if not failure(row, row.method) and row.layout.origin == "listed")
    shown = heapq.nsmallest(_MOST_SINGLE_CHANGES, listed, key=lambda row: row.number)
    caption = "One setting changed at a time, with 95% intervals over set-ups."
    return _dots(ranking, shown, "ranking", caption)


def _dots(ranking: Ranking, rows: Sequence[Row], name: str, caption: str) -> Exhibit:
    methods = labelled_styles(ranking)
    labels = [textwrap.wrap(row.layout.label, _LABEL_WIDTH, max_lines=3) for row in rows]
    row_in = max(0.06 + 0.13 * max(map(len, labels), default=1), 0.06 * len(methods))
    with drawing(1.0 + row_in * len(rows)) as figure:
        axes = figure.subplots()
        for index, method in enumerate(methods if rows else ()):
            scored = [at for at, row in enumerate(rows) if method in row.outcome.summaries]
            summaries = [rows[at].outcome.summaries[method] for at in scored]
            places = np.array(scored) + 0.6 * ((index + 0.5) / len(methods) - 0.5)
            style: dict[str, Any] = dict(methods[method], linestyle="none", elinewidth=0.7)
            errors = with_intervals(summaries)
            axes.errorbar(errors[:, 0], places, xerr=bar_lengths(errors), **style)
        axes.set_yticks(range(len(rows)), map("\n".join, labels), size=7.5)
        axes.set(ylim=(len(rows) - 0.4, -0.6), xlabel=error_label(ranking.sweep))
        for method, summary in ranking.default.summaries.items():
            if math.isfinite(summary.mean):
                colour = methods[method]["color"]
                axes.axvline(summary.mean, color=colour, linestyle=":", linewidth=1)
        log_errors(axes, along="x")
        legend_below(figure, axes)
    lines = "" if ranking.default.reason else " Dotted lines mark the default layout."
    return Exhibit.of(figure, name, caption + lines)


def search_trail(ranking: Ranking, rows: Iterable[Row]) -> Exhibit:
    """The layouts that the search tried, over pairs of its axes; a single axis meets the error."""
    sweep = ranking.sweep
    tried = list(islice((row for row in rows if row.layout.origin == "search"), _MOST_DOTS))[::-1]
    values = np.array(
        [np.hstack([row.layout.settings[key] for key in sweep.search]) for row in tried]
    )
    errors = np.array([row.summary.mean if row.rank else np.nan for row in tried])
    labels = [
        axis_label(key) + f", axis {axis + 1}" * bounds.low.ndim
        for key, bounds in sweep.search.items()
        for axis in range(bounds.low.size)
    ]
    if len(labels) == 1:
        values, labels = np.column_stack([values, errors]), [*labels, error_label(sweep)]
    pairs = [(x, min(x + 1, len(labels) - 1)) for x in range(0, len(labels), 2)][:_MOST_PANELS]
    pairs = [(0, y) if x == y else (x, y) for x, y in pairs]
    columns = min(len(pairs), 2)
    lines, failed, scale = -(-len(pairs) // columns), np.isnan(errors), heat_scale(errors)
    won = np.array([row.number == ranking.winner_number for row in tried])
    with drawing(0.6 + 2.0 * lines) as figure:
        panels = figure.subplots(lines, columns, squeeze=False)
        for axes, pair in zip(panels.flat, pairs, strict=False):
            points = values[:, pair]
            axes.plot(*points[failed].T, "x", color=GREY, markersize=3, markeredgewidth=0.6)
            x, y = points[~failed].T
            axes.scatter(x, y, 16, errors[~failed], norm=scale, ec=BLACK, lw=0.2, zorder=3)
            axes.plot(*points[won].T, "o", color=VERMILION, mfc="none", markersize=10, zorder=4)
            axes.set(xlabel=labels[pair[0]], ylabel=labels[pair[1]])
        for axes in panels.flat[len(pairs) :]:
            axes.set_visible(False)
        draw_colour_bar(figure, scale, panels, f"{sweep.rank_by}, {error_label(sweep)}")
    caption = (
        "The layouts that the search tried. Crosses are not feasible; a ring marks the winner."
    )
    return Exhibit.of(figure, "search", caption)
