"""How the error depends on the observations, the aim and the reference point.

These need thousands of detections, so they use analytic pixels, with the draws of the first seed.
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

_MOST_SETUPS = 30
_MOST_POINTS = 40

Curves = dict[str, dict[float, Summary]]


@dataclass(frozen=True)
class ReferenceMap:
    """Per learner, the summaries at `offsets_mm` (27, 3), and the offset that it was given."""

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


def against_observations(trial: Trial, added: Sequence[Method] = ()) -> Curves:
    """Each family at each number of observations that it can work with; added ones at their own."""
    curves: Curves = {
        family: {
            count: summarise(trial.scores(Method(family, count)))
            for count in OBSERVATIONS
            if Method(family).works_with(count)
        }
        for family in (*LEARNERS, "dlt", *["pnp"] * has_opencv())
    }
    singles = [*map(Method, ("direct", "one_observation_limit", "noise_floor")), *added]
    for method in (method for method in singles if method.name not in curves):
        curves[method.name] = {trial.observation_count(method): summarise(trial.scores(method))}
    return curves


def against_aim_error(trial: Trial, added: Sequence[Method] = ()) -> Curves:
    """The new set-ups miss the landmark by more and more; the investment stays as it was."""
    names = ["direct", *LEARNERS, *(f"{name}_4" for name in LEARNERS), "one_observation_limit"]
    names += ["dlt", *["pnp_4"] * has_opencv()]
    methods = {method.name: method for method in [*map(Method.named, names), *added]}
    trials = {aim: trial.varied({"errors.new.aim_deg": aim}) for aim in AIM_ERRORS_DEG}
    return {
        name: {aim: summarise(each.scores(method)) for aim, each in trials.items()}
        for name, method in methods.items()
    }


def over_reference_points(trial: Trial) -> ReferenceMap:
    """One observation at each corner, edge and middle of the workspace."""
    workspace = trial.cell.workspace
    offsets_mm = np.array(list(product(REFERENCE_UNITS, repeat=3))) * workspace.size_mm / 2
    summaries: dict[str, list[Summary]] = {name: [] for name in LEARNERS}
    for offset_mm in offsets_mm.tolist():
        varied = trial.varied({"experiment.reference_offset_mm": offset_mm})
        varied.tests = trial.tests
        for name in LEARNERS:
            summaries[name].append(summarise(varied.scores(Method(name))))
    used_mm = {}
    for name in LEARNERS:
        if not isinstance(points_mm := trial.points_mm(Method(name)), str):
            used_mm[name] = points_mm[0] - workspace.centre_mm
    return ReferenceMap(offsets_mm, summaries, used_mm)
