"""Curves of each method's error against a setting, and of the points and parts that it got."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from psom.arrays import Floats
from psom.experiments.report.exhibit import Exhibit
from psom.experiments.report.marks import draw_curve, legend_below, log_errors
from psom.experiments.report.style import GREY, drawing
from psom.experiments.sweep.grid import (
    MOST_PANELS,
    Factor,
    Grid,
    axis_label,
    error_label,
    figures_of,
    place_text,
)
from psom.experiments.sweep.layouts import Sweep
from psom.experiments.sweep.panels import (
    add_panels,
    arrangement,
    fitted_text,
    labelled_styles,
    value_ticks,
)
from psom.experiments.sweep.ranking import Ranking
from psom.experiments.sweep.store import Row

_MOST_TICKS = 10
_SCORED, _PICKED = 0, 1
_SHARE_LABELS = "points scored (%)", "parts picked (%)"


class _Panel(NamedTuple):
    title: str
    along: Factor
    errors: Floats  # (methods, values, 3)
    shares: Floats  # (methods, values, 2)


def grid_curves(ranking: Ranking, grid: Grid) -> Iterator[Exhibit]:
    """Against one setting, with a panel for each value of the others.

    If those are too many, each setting varies alone about the winner or the grid's middle.
    An `x_axis` is the only setting that a curve runs along.
    """
    if not grid.factors:
        return
    sweep, winner = ranking.sweep, ranking.winner
    along = [axis for axis, factor in enumerate(grid.factors) if factor.key == sweep.x_axis]
    along = along or list(range(len(grid.factors)))
    fitting = [axis for axis in along if math.prod(grid.shape) <= MOST_PANELS * grid.shape[axis]]
    if fitting:
        x = max(fitting, key=lambda axis: _merit(sweep, grid.factors[axis]))
        others = [factor for axis, factor in enumerate(grid.factors) if axis != x]
        panels = [
            _line(grid, x, (*index[:x], 0, *index[x:]), place_text(others, index))
            for index in np.ndindex(*(len(factor.values) for factor in others))
        ]
        yield from _figures(ranking, panels, f"against {grid.factors[x].key}")
        return
    through: Sequence[Any] = [size // 2 for size in grid.shape]
    if winner and winner.layout.origin == "listed":
        through = np.unravel_index(winner.number - 1, grid.shape)
    panels = [_line(grid, axis, through, "") for axis in along]
    about = place_text(grid.factors, through)
    yield from _figures(ranking, panels[:MOST_PANELS], f"as each setting varies alone from {about}")


def single_curves(ranking: Ranking, rows: Iterable[Row]) -> Iterator[Exhibit]:
    """For [one_at_a_time]: a panel for each number that takes three values, with its default."""
    sweep = ranking.sweep
    factors = [
        Factor(key, tuple(dict.fromkeys([*values, sweep.defaults[key]])))
        for key, values in sweep.one_at_a_time.items()
        if Factor(key, (*values, sweep.defaults.get(key))).is_numeric
    ]
    chosen = [factor for factor in factors if factor.key == sweep.x_axis]
    factors = chosen or [factor for factor in factors if len(factor.values) > 2][:MOST_PANELS]
    found = {
        repr(sweep.changes(row.layout.settings)): figures_of(sweep, row)
        for row in (rows if factors else ())
        if row.layout.origin == "listed"
    }
    panels = []
    for factor in factors:
        changes = [sweep.changes({factor.key: value}) for value in factor.values]
        figures = np.stack([found[repr(change)] for change in changes], axis=1)
        panels.append(_Panel("", factor, figures[..., :3], figures[..., 3:]))
    if panels:
        yield from _figures(ranking, panels, "as each setting varies alone from the default layout")


def _merit(sweep: Sweep, factor: Factor) -> tuple[bool, bool, int]:
    """A curve is most telling along a number that cannot be chosen, with many values."""
    return factor.is_numeric, factor.key in sweep.conditions, len(factor.values)


def _line(grid: Grid, axis: int, through: Sequence[Any], title: str) -> _Panel:
    index: Any = (
        slice(None),
        *map(int, through[:axis]),
        slice(None),
        *map(int, through[axis + 1 :]),
    )
    return _Panel(title, grid.factors[axis], grid.errors[index], grid.shares[index])


def _figures(ranking: Ranking, panels: Sequence[_Panel], subject: str) -> Iterator[Exhibit]:
    """The errors; the points scored, if any were dropped; and the parts picked, if any."""
    scored, picked = np.concatenate([panel.shares.reshape(-1, 2) for panel in panels]).T
    crosses = any(np.isnan(panel.errors[..., 0]).all(axis=0).any() for panel in panels)
    caption = (
        f"Mean error {subject}, with 95% intervals over set-ups."
        + " A grey cross is a layout that is not feasible." * crosses
        + " A star means that some points were not seen or got no answer." * bool(any(scored < 1))
    )
    yield Exhibit.of(_figure(ranking, panels, None), "curves", caption)
    if any(scored < 1):
        caption = f"The share of test points that were seen and answered, {subject}."
        yield Exhibit.of(_figure(ranking, panels, _SCORED), "coverage", caption)
    if np.isfinite(picked).any():
        caption = f"The share of parts picked, {subject}."
        yield Exhibit.of(_figure(ranking, panels, _PICKED), "picked", caption)


def _figure(ranking: Ranking, panels: Sequence[_Panel], share: int | None) -> Figure:
    """Of the errors, or of one of the shares."""
    lines, columns = arrangement(len(panels))
    styles = labelled_styles(ranking).values()
    one_setting = len({panel.along.key for panel in panels}) == 1
    with drawing(0.9 + lines * (2.5 - 0.35 * columns)) as figure:
        all_axes = add_panels(figure, len(panels), sharex=one_setting)
        for index, (axes, panel) in enumerate(zip(all_axes, panels, strict=True)):
            _draw_panel(axes, panel, styles, share)
            axes.set_title(fitted_text(panel.title, len(panels)), y=1)
            if not one_setting or index + columns >= len(panels):
                axes.set_xlabel(fitted_text(axis_label(panel.along.key), len(panels)))
        figure.supylabel(error_label(ranking.sweep) if share is None else _SHARE_LABELS[share])
        if share is None:
            log_errors(*all_axes)
        legend_below(figure, all_axes[0])
    return figure


def _draw_panel(
    axes: Axes, panel: _Panel, styles: Iterable[dict[str, Any]], share: int | None
) -> None:
    along = panel.along
    x = np.array(along.values) if along.is_numeric else np.arange(len(along.values))
    order = np.argsort(x)
    unjoined: dict[str, Any] = {} if along.is_numeric else {"linestyle": "none"}
    for style, errors, shares in zip(styles, panel.errors, panel.shares, strict=True):
        if share is not None:
            axes.plot(x[order], 100 * shares[order, share], **style | unjoined)
            axes.set_ylim(-4, 104)
            continue
        draw_curve(axes, x[order], errors[order], style | unjoined)
        for at in np.flatnonzero((shares[:, _SCORED] < 1) & np.isfinite(errors[:, 0])):
            axes.annotate("*", (x[at], errors[at, 0]), (3, 0), textcoords="offset points")
    failed = x[np.isnan(panel.errors[..., 0]).all(axis=0)]
    on_the_axis: dict[str, Any] = {"transform": axes.get_xaxis_transform(), "scaley": False}
    axes.plot(failed, np.full(len(failed), 0.05), "x", color=GREY, **on_the_axis)
    if not along.is_numeric:
        value_ticks(axes.xaxis, along, _MOST_TICKS)
    elif all(isinstance(value, int) for value in along.values):
        axes.locator_params("x", integer=True)
