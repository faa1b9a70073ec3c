"""What `psom pick` prints and writes."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from scipy.stats import binomtest

from psom.experiments.picking.trials import STATES, Pick
from psom.experiments.report.exhibit import Exhibit, write_exhibits
from psom.experiments.report.marks import draw_curve, legend_below, plain_log_ticks
from psom.experiments.report.page import Table
from psom.experiments.report.style import BLACK, BLUE, GREEN, GREY, VERMILION, drawing
from psom.experiments.report.wording import number
from psom.rig.io.tables.writing import record_columns, write_table
from psom.sim.picking.physics import Result

OUTPUTS = ("picks.csv",)

_COLOURS = dict(zip(STATES, (GREEN, VERMILION, BLUE), strict=True))
_BINS_PER_OCTAVE = 2
_LEAST_ERROR_MM = 0.1  # The axis is logarithmic.


def summary(picks: Sequence[Pick]) -> dict[str, Any]:
    """By state: the share `picked`, the count of all `results`, and the median `error_mm`."""
    own = {state: [pick for pick in picks if pick.state == state] for state in STATES}
    counts = {state: Counter(pick.result for pick in own[state]) for state in STATES}
    trials = len(own[STATES[0]])
    failed_mm = [pick.error_mm for pick in _located(picks) if pick.result != Result.PICKED]
    errors_mm = {state: [pick.error_mm for pick in _located(own[state])] for state in STATES}
    return {
        "trials": trials,
        "picked": {state: counts[state][Result.PICKED] / trials for state in STATES},
        "results": {state: {str(each): counts[state][each] for each in Result} for state in STATES},
        "error_mm": {
            state: float(np.median(mm)) if mm else None for state, mm in errors_mm.items()
        },
        "least_failing_error_mm": min(failed_mm, default=None),
    }


def summary_table(figures: dict[str, Any]) -> Table:
    failures = [str(each) for each in Result if each != Result.PICKED]
    rows = [
        (
            state,
            f"{figures['picked'][state]:.0%}",
            number(figures["error_mm"][state] or np.nan, 1),
            *(str(figures["results"][state][each]) for each in failures),
        )
        for state in STATES
    ]
    columns = "Cameras", "Picked", "Median error mm", *map(str.capitalize, failures)
    caption = f"Picks in simulation, {figures['trials']:,} in each state."
    if (least_mm := figures["least_failing_error_mm"]) is not None:
        caption += f" No pick failed with its part located to under {least_mm:.1f} mm."
    return Table(columns, rows, caption, (0,))


def write_picks(out: Path, picks: Sequence[Pick]) -> None:
    records = [pick._asdict() | {"result": str(pick.result)} for pick in picks]
    write_table(record_columns(records), out / OUTPUTS[0])
    write_exhibits([success_curve(picks)], out / "figures")


def success_curve(picks: Sequence[Pick]) -> Exhibit:
    located = _located(picks)
    errors_mm = np.maximum([pick.error_mm for pick in located], _LEAST_ERROR_MM)
    picked = np.array([pick.result == Result.PICKED for pick in located], dtype=bool)
    states = np.array([pick.state for pick in located], dtype=str)
    bins = np.floor(_BINS_PER_OCTAVE * np.log2(errors_mm))
    middles_mm, shares = [], []
    for inside in (bins == each for each in np.unique(bins)):
        test = binomtest(int(picked[inside].sum()), int(inside.sum()))
        middles_mm.append(np.median(errors_mm[inside]))
        shares.append((test.statistic, *test.proportion_ci(method="wilson")))
    with drawing(3.0) as figure:
        axes = figure.subplots()
        style = {"color": BLACK, "marker": "o", "ecolor": GREY, "label": "share, 95% interval"}
        draw_curve(axes, middles_mm, 100 * np.reshape(shares, (-1, 3)), style)
        for state in dict.fromkeys(states.tolist()):
            heights = np.where(picked[states == state], 106, -6)
            colour = _COLOURS.get(state, GREY)
            axes.plot(errors_mm[states == state], heights, "|", color=colour, ms=7, label=state)
        axes.set(xlabel="error in locating the part (mm)", ylabel="parts picked (%)")
        if located:
            axes.set_xscale("log")
            plain_log_ticks(axes.xaxis, errors_mm.min(), errors_mm.max())
        legend_below(figure, axes)
    caption = "Success against calibration error. A tick is one pick: above if it succeeded."
    return Exhibit.of(figure, "success", caption)


def _located(picks: Sequence[Pick]) -> list[Pick]:
    return [pick for pick in picks if pick.result != Result.NOT_LOCATED]
