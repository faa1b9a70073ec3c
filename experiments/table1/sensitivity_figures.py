"""Figures of what the error depends on, and their numbers as one tidy table."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.patches import Rectangle

from psom.experiments.report.exhibit import Exhibit
from psom.experiments.report.marks import (
    draw_colour_bar,
    draw_curve,
    draw_heat,
    heat_scale,
    legend_below,
    log_errors,
    method_styles,
    with_intervals,
)
from psom.experiments.report.style import GREY, VERMILION, drawing
from psom.experiments.report.wording import seeds_text, value_text
from psom.experiments.table1 import sensitivity
from psom.experiments.table1.sensitivity import Curves, ReferenceMap
from psom.experiments.trials.methods import Method
from psom.experiments.trials.scoring import Summary
from psom.rig.io.tables.writing import record_columns
from psom.sim.settings import Cell

_ERROR = "mean position error (mm)"


@dataclass(frozen=True)
class Sensitivity:
    """`columns` are those of sensitivity.csv."""

    conditions: str
    exhibits: list[Exhibit]
    columns: dict[str, list[Any]]


def run_sensitivity(cell: Cell, seeds: range, added: Sequence[Method] = ()) -> Sensitivity:
    seeds = seeds[: sensitivity.MOST_SEEDS]
    trials = [sensitivity.analytic_trial(cell, seed) for seed in seeds]
    by_count = sensitivity.against_observations(trials, added)
    by_aim = sensitivity.against_aim_error(trials, added)
    references = sensitivity.over_reference_points(trials)
    records = [
        _record(varied, value, name, summary)
        for varied, curves in (("observations", by_count), ("aim_deg", by_aim))
        for name, curve in curves.items()
        for value, summary in curve.items()
    ] + [
        _record("reference_offset_mm", offset_mm, name, summary)
        for name, summaries in references.summaries.items()
        for offset_mm, summary in zip(references.offsets_mm.tolist(), summaries, strict=True)
    ]
    points, setups = trials[0].cell.experiment.points, sum(len(each.setups) for each in trials)
    return Sensitivity(
        f"{setups} set-ups of {points} points, analytic pixels, {seeds_text(seeds)}",
        [_observations(by_count), _aim_error(by_aim), _reference_points(references)],
        record_columns(records),
    )


def _record(varied: str, value: Any, name: str, summary: Summary) -> dict[str, Any]:
    return {
        "varied": varied,
        "value": value_text(value),
        "method": name,
        "mean_mm": summary.mean,
        "ci_low": summary.ci_low,
        "ci_high": summary.ci_high,
        "dropped": summary.dropped,
        "refused_setups": summary.refused,
        "doubted_setups": summary.doubted,
    }


def _observations(curves: Curves) -> Exhibit:
    with drawing(3.5) as figure:
        axes, styles = figure.subplots(), method_styles(curves)
        for name, curve in curves.items():
            if name == "noise_floor":
                axes.axhline(curve[0].mean, color=GREY, linestyle=":", label=name)
            else:
                draw_curve(axes, list(curve), with_intervals(curve.values()), styles[name])
        axes.set_xscale("symlog", linthresh=1, linscale=0.3)  # A method may take none.
        axes.set(xlabel="observations in the new set-up", ylabel=_ERROR)
        fewest = min(min(curve) for name, curve in curves.items() if name != "noise_floor")
        axes.set_xlim(left=fewest - 0.2)
        axes.set_xticks(sensitivity.OBSERVATIONS, map(str, sensitivity.OBSERVATIONS))
        axes.set_xticks([], minor=True)
        log_errors(axes)
        legend_below(figure, axes)
    caption = (
        "Error against the number of observations, with 95% intervals over set-ups. DLT and PnP "
        "get the same observations as geometric, and PnP the true lenses too."
    )
    return Exhibit.of(figure, "observations", caption)


def _aim_error(curves: Curves) -> Exhibit:
    with drawing(3.5) as figure:
        axes, styles = figure.subplots(), method_styles(curves)
        for name, curve in curves.items():
            draw_curve(axes, list(curve), with_intervals(curve.values()), styles[name])
        axes.set_xscale("symlog", linthresh=sensitivity.AIM_ERRORS_DEG[1], linscale=0.45)
        axes.set_xticks(sensitivity.AIM_ERRORS_DEG, map(value_text, sensitivity.AIM_ERRORS_DEG))
        axes.set_xticks([], minor=True)
        axes.set(xlabel="aim error of each camera (deg)", ylabel=_ERROR)
        log_errors(axes)
        legend_below(figure, axes)
    caption = (
        "Error against the angle by which the moved cameras miss the landmark, with 95% intervals. "
        "Names that end in _4 have four observations; direct and dlt have the whole grid."
    )
    return Exhibit.of(figure, "aim-error", caption)


def _reference_points(references: ReferenceMap) -> Exhibit:
    shape = (len(references.summaries), *[len(sensitivity.REFERENCE_UNITS)] * 3)
    summaries = [each for row in references.summaries.values() for each in row]
    errors = np.reshape([each.mean for each in summaries], shape)
    warned = [2 * (each.doubted + each.refused) > len(each.setup_means) for each in summaries]
    marks = np.where(warned, "*", "").reshape(shape)
    x_mm, y_mm, z_mm = (np.unique(offsets) for offsets in references.offsets_mm.T)
    scale = heat_scale(errors)
    with drawing(3.3) as figure:
        panels = figure.subplots(shape[0], len(z_mm), sharex=True, sharey=True)
        for row, name in enumerate(references.summaries):
            for level, axes in enumerate(panels[row]):
                draw_heat(axes, errors[row, ..., level], scale, marks[row, ..., level])
                axes.set_title(f"{name}\nz = {z_mm[level]:g} mm", y=1)
            panels[row, 0].set_ylabel("x (mm)")
            if name in references.used_mm:
                x, y, z = np.clip(references.used_mm[name] / references.offsets_mm[-1], -1, 1) + 1
                box = Rectangle((y - 0.5, x - 0.5), 1, 1, fill=False, color=VERMILION, lw=2)
                panels[row, round(z)].add_artist(box).set_clip_on(False)
        panels[0, 0].set_xticks(range(len(y_mm)), map(value_text, y_mm))
        panels[0, 0].set_yticks(range(len(x_mm)), map(value_text, x_mm))
        panels[0, 0].invert_yaxis()  # As seen from above, with the robot at the top.
        for axes in panels[-1]:
            axes.set_xlabel("y (mm)")
        draw_colour_bar(figure, scale, panels, _ERROR)
    caption = (
        "Error after one observation, by the reference point's offset from the workspace centre. "
        "The frame marks the point in use. A star means that the learner warned in most set-ups."
    )
    return Exhibit.of(figure, "reference-points", caption)
