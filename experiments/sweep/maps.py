"""Heat maps over the two settings with the most values, with a panel for each of the others'."""

from collections.abc import Iterator, Sequence

import numpy as np
from matplotlib.colors import LogNorm

from psom.arrays import Flags, Floats, Integers
from psom.experiments.report.exhibit import Exhibit
from psom.experiments.report.marks import draw_colour_bar, draw_heat, heat_scale, short_name
from psom.experiments.report.style import drawing
from psom.experiments.sweep.grid import (
    MOST_PANELS,
    Factor,
    Grid,
    axis_label,
    error_label,
    place_text,
)
from psom.experiments.sweep.layouts import Sweep
from psom.experiments.sweep.panels import add_panels, arrangement, fitted_text, value_ticks
from psom.experiments.sweep.ranking import Ranking

_MOST_TICKS = 10
_LABELLED_COLUMNS = 15  # across the page


def heat_maps(ranking: Ranking, grid: Grid) -> Iterator[Exhibit]:
    """With two settings, one figure of all methods; with more, one for each. They share a scale."""
    if len(grid.factors) < 2:
        return
    sweep = ranking.sweep
    x, y = sorted(np.argsort(np.negative(grid.shape), kind="stable")[:2])
    pair = grid.factors[x], grid.factors[y]
    others = [factor for axis, factor in enumerate(grid.factors) if axis not in (x, y)]
    shape = len(sweep.methods), -1, grid.shape[y], grid.shape[x]
    means, incomplete = (
        np.moveaxis(values, (y + 1, x + 1), (-2, -1)).reshape(shape)
        for values in (grid.errors[..., 0], grid.incomplete)
    )
    scale, over = heat_scale(means), f"over {pair[0].key} and {pair[1].key}"
    if not others:
        titles = [f"{short_name(name)} ({got})" for name, got in ranking.observations.items()]
        yield _figure(sweep, pair, titles, means[:, 0], incomplete[:, 0], scale, 1, f"{over}.")
        return
    spans = np.array_split(np.arange(means.shape[1]), min(means.shape[1], MOST_PANELS))
    titles = [_span_text(others, span) for span in spans]
    pooled = " A panel for several shows the worst of them." if len(spans[0]) > 1 else ""
    for index, method in enumerate(sweep.methods):
        worst = np.array([np.fmax.reduce(means[index, span]) for span in spans])
        flawed = incomplete[index] | np.isnan(means[index])
        starred = np.array([flawed[span].any(axis=0) for span in spans])
        by = " and ".join(each.key for each in others)
        subject = f"of {method} ({ranking.observations[method]}) {over}, by {by}.{pooled}"
        yield _figure(sweep, pair, titles, worst, starred, scale, index + 1, subject)


def _span_text(factors: Sequence[Factor], span: Integers) -> str:
    shape = [len(factor.values) for factor in factors]
    ends = [place_text(factors, np.unravel_index(end, shape)) for end in (span[0], span[-1])]
    return " to ".join(dict.fromkeys(ends))


def _figure(
    sweep: Sweep,
    pair: tuple[Factor, Factor],
    titles: Sequence[str],
    errors: Floats,
    starred: Flags,
    scale: LogNorm,
    number: int,
    subject: str,
) -> Exhibit:
    lines, columns = arrangement(len(titles))
    marks = np.where(starred & np.isfinite(errors), "*", "")
    labelled = columns * errors.shape[2] <= _LABELLED_COLUMNS and errors.shape[1] <= _MOST_TICKS
    with drawing(0.8 + lines * (2.3 - 0.3 * columns)) as figure:
        panels = add_panels(figure, len(titles))
        for axes, title, cells, own in zip(panels, titles, errors, marks, strict=True):
            draw_heat(axes, cells, scale, own, labelled)
            axes.set_title(fitted_text(title, len(panels)), y=1)
            value_ticks(axes.xaxis, pair[0], _MOST_TICKS // columns)
        value_ticks(panels[0].yaxis, pair[1], _MOST_TICKS * 2 // (columns + 1))
        figure.supxlabel(axis_label(pair[0].key))
        figure.supylabel(axis_label(pair[1].key))
        draw_colour_bar(figure, scale, panels, error_label(sweep))
    grey = " Grey cells have no score." if np.isnan(errors).any() else ""
    stars = " A star means that some points or layouts were not seen or got no answer." * (
        "*" in marks
    )
    return Exhibit.of(figure, f"heat-map-{number}", f"Mean error {subject}{grey}{stars}")
