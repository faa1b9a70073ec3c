"""Scoring a winner again. The best of many noisy scores is too good, so the draws are new."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from psom.core.metrics import confidence_interval
from psom.experiments.sweep.jobs import Job, Outcome
from psom.experiments.sweep.layouts import Settings, Sweep
from psom.experiments.sweep.scorer import Scorer

_FRESH_SEEDS = {"analytic": range(1_000_000, 1_000_006), "rendered": range(2_000_000, 2_000_003)}
_MOST_RENDERED = {"experiment.setups": 20, "experiment.points": 30}


class Estimate(NamedTuple):
    """A mean over set-ups with its 95% interval."""

    mean: float
    low: float
    high: float

    @staticmethod
    def of(setup_means: Sequence[float]) -> "Estimate":
        known = [value for value in setup_means if math.isfinite(value)]
        return Estimate(float(np.mean(known)) if known else math.nan, *confidence_interval(known))

    @staticmethod
    def of_change(setup_means: Sequence[float], before: Sequence[float]) -> "Estimate":
        """Paired, set-up by set-up, over those that both have."""
        return Estimate.of([new - old for new, old in zip(setup_means, before, strict=False)])


@dataclass(frozen=True)
class Retest:
    """The winner beside the default layout. `failure` says why the winner did not hold."""

    source: str
    setups: int
    unanswered: int
    winner: Estimate
    default: Estimate
    change: Estimate
    failure: str


def sources_to_retest(sweep: Sweep, settings: Settings) -> tuple[str, ...]:
    rendered = (sweep.defaults | dict(settings))["detection.source"].lower() == "rendered"
    return ("analytic", "rendered") if sweep.search or rendered else ("analytic",)


def job_count(sources: Sequence[str]) -> int:
    return 2 * sum(len(_FRESH_SEEDS[source]) for source in sources)


def retest(
    scorer: Scorer, settings: Settings, source: str, advance: Callable[[int], None]
) -> Retest:
    method = scorer.sweep.rank_by
    jobs = [
        _fresh_job(scorer, each, source, offset)
        for offset in _FRESH_SEEDS[source]
        for each in (settings, {})
    ]
    outcomes = list(scorer.outcomes(jobs, advance))
    winners, defaults = outcomes[::2], outcomes[1::2]
    changes = [
        new - old
        for winner, default in zip(winners, defaults, strict=True)
        for new, old in zip(_means([winner], method), _means([default], method), strict=False)
    ]
    means = _means(winners, method)
    failure = next((outcome.reason for outcome in winners if outcome.reason), "")
    if not failure and np.isnan(means).all():
        failure = f"{method} answered nothing"
    default = Estimate.of(_means(defaults, method))
    unanswered = sum(each.summaries[method].unanswered for each in winners if not each.reason)
    return Retest(
        source, len(means), unanswered, Estimate.of(means), default, Estimate.of(changes), failure
    )


def _fresh_job(scorer: Scorer, settings: Settings, source: str, seed_offset: int) -> Job:
    job = scorer.job(settings)
    changed = {**job.settings, "detection.source": source}
    if source == "rendered":
        changed |= {key: min(changed[key], most) for key, most in _MOST_RENDERED.items()}
    methods = (scorer.sweep.rank_by,)
    return job._replace(settings=changed, methods=methods, seeds=(job.seeds[0] + seed_offset,))


def _means(outcomes: Sequence[Outcome], method: str) -> list[float]:
    feasible = (outcome for outcome in outcomes if not outcome.reason)
    return [mean for outcome in feasible for mean in outcome.summaries[method].setup_means]
