"""How the error depends on the observations, the aim and the reference point.

These need thousands of detections, so they use analytic pixels and fewer points than the table.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

from psom.arrays import Floats
from psom.experiments.trials.baselines import has_opencv
from psom.experiments.trials.methods import LEARNERS, Method
from psom.experiments.trials.scoring import Summary, summarise
from psom.experiments.trials.trial import Trial
from psom.sim.settings import Cell

OBSERVATIONS = (1, 2, 3, 4, 6, 9, 27)
AIM_ERRORS_DEG = (0.0, 0.03, 0.1, 0.3, 1.0)
REFERENCE_UNITS = (-1, 0, 1)

MOST_SEEDS = 20
_MOST_SETUPS = 30
_MOST_POINTS = 40

Curves = dict[str, dict[float, Summary]]


@dataclass(frozen=True)
class ReferenceMap:
    """Per learner, the summaries at `offsets_mm` (27, 3), and the first seed's own offset."""

    offsets_mm: Floats
    summaries: dict[str, list[Summary]]
    used_mm: dict[str, Floats]


def analytic_trial(cell: Cell, seed: int) -> Trial:
    overrides = {
        "detection.source": "analytic",
        "experiment.setups": min(cell.experiment.setups, _MOST_SETUPS),
        "experiment.points": min(cell.experiment.points, _MOST_POINTS),
        "experiment.observations": 1,
    }
    return Trial(cell.with_overrides(overrides), seed)


def against_observations(trials: Sequence[Trial], added: Sequence[Method] = ()) -> Curves:
    """Each family at each number of observations that it can work with; added ones at their own."""
    curves: Curves = {
        family: {
            count: _summary_over(trials, Method(family, count))
            for count in OBSERVATIONS
            if Method(family).works_with(count)
        }
        for family in (*LEARNERS, "dlt", *["pnp"] * has_opencv())
    }
    singles = [*map(Method, ("direct", "one_observation_limit", "noise_floor")), *added]
    for method in (method for method in singles if method.name not in curves):
        curves[method.name] = {trials[0].observation_count(method): _summary_over(trials, method)}
    return curves


def against_aim_error(trials: Sequence[Trial], added: Sequence[Method] = ()) -> Curves:
    """The new set-ups miss the landmark by more and more; the investment stays as it was."""
    names = ["direct", *LEARNERS, *(f"{name}_4" for name in LEARNERS), "one_observation_limit"]
    names += ["dlt", *["pnp_4"] * has_opencv()]
    methods = {method.name: method for method in [*map(Method.named, names), *added]}
    varied = {
        aim: [trial.varied({"errors.new.aim_deg": aim}) for trial in trials]
        for aim in AIM_ERRORS_DEG
    }
    return {
        name: {aim: _summary_over(own, method) for aim, own in varied.items()}
        for name, method in methods.items()
    }


def over_reference_points(trials: Sequence[Trial]) -> ReferenceMap:
    """One observation at each corner, edge and middle of the workspace."""
    workspace = trials[0].cell.workspace
    offsets_mm = np.array(list(product(REFERENCE_UNITS, repeat=3))) * workspace.size_mm / 2
    summaries: dict[str, list[Summary]] = {name: [] for name in LEARNERS}
    for offset_mm in offsets_mm.tolist():
        varied = [trial.varied({"experiment.reference_offset_mm": offset_mm}) for trial in trials]
        for trial, own in zip(trials, varied, strict=True):
            own.tests = trial.tests
        for name in LEARNERS:
            summaries[name].append(_summary_over(varied, Method(name)))
    used_mm = {}
    for name in LEARNERS:
        if not isinstance(points_mm := trials[0].points_mm(Method(name)), str):
            used_mm[name] = points_mm[0] - workspace.centre_mm
    return ReferenceMap(offsets_mm, summaries, used_mm)


def _summary_over(trials: Sequence[Trial], method: Method) -> Summary:
    return summarise([score for trial in trials for score in trial.scores(method)])
