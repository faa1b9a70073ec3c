"""Scoring a winner again. The best of many noisy scores is too good, so the draws are new."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import NamedTuple

import numpy as np

from psom.core.metrics import confidence_interval
from psom.experiments.report.terminal import Reporter, counter
from psom.experiments.sweep.jobs import Job, Outcome
from psom.experiments.sweep.layouts import DEFAULT, Layout, Settings, Sweep
from psom.experiments.sweep.scorer import Scorer
from psom.experiments.sweep.store import Row
from psom.sim.bullet import has_pybullet

# Offsets from the sweep's seed. The play-off chooses, so the reported figures need other draws.
_FIRST_SEED = {"analytic": 1_000_000, "rendered": 2_000_000, "play-off": 3_000_000}
_WANTED_SETUPS = 200
_FEWEST_SEEDS = 3
_MOST_SEEDS = 20
_RENDERED_SETUPS = 30
_RENDERED_POINTS = 20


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
    """The winner beside the default layout. `failure` says why the winner did not hold.

    `picked` is the share of each, from one part a set-up; NaN in a sweep without picks.
    """

    source: str
    setups: int
    dropped: int
    winner: Estimate
    default: Estimate
    change: Estimate
    failure: str
    picked: tuple[float, float]


def sources_to_retest(sweep: Sweep, settings: Settings) -> tuple[str, ...]:
    rendered = (sweep.defaults | dict(settings))["detection.source"].lower() == "rendered"
    return (
        ("analytic", "rendered") if has_pybullet() and (sweep.search or rendered) else ("analytic",)
    )


def play_off(scorer: Scorer, finalists: Sequence[Row], progress: Reporter) -> list[Row]:
    """The finalists, best first on other draws. A search partly fits the draws that it meets."""
    jobs = [_fresh_jobs(scorer, row.layout, "play-off") for row in finalists]
    flat = list(chain.from_iterable(jobs))
    outcomes = scorer.outcomes(flat, counter(progress, "Play-off", len(flat)))
    costs = [
        sum(outcome.cost(row.method) for outcome in islice(outcomes, len(own))) / len(own)
        for row, own in zip(finalists, jobs, strict=True)
    ]
    return [finalists[index] for index in np.argsort(costs, kind="stable")]


def retest(scorer: Scorer, layout: Layout, source: str, progress: Reporter) -> Retest:
    method, of_default = scorer.sweep.ranker(layout.settings), scorer.sweep.rank_by
    pairs = zip(*(_fresh_jobs(scorer, each, source) for each in (layout, DEFAULT)), strict=True)
    jobs = list(chain.from_iterable(pairs))
    outcomes = list(scorer.outcomes(jobs, counter(progress, f"Fresh {source} draws", len(jobs))))
    winners, defaults = outcomes[::2], outcomes[1::2]
    changes = [
        new - old
        for winner, default in zip(winners, defaults, strict=True)
        for new, old in zip(_means([winner], method), _means([default], of_default), strict=False)
    ]
    means = _means(winners, method)
    failure = next((outcome.reason for outcome in winners if outcome.reason), "")
    if not failure and np.isnan(means).all():
        failure = f"{method} answered nothing"
    default = Estimate.of(_means(defaults, of_default))
    dropped = sum(each.summaries[method].dropped for each in winners if not each.reason)
    return Retest(
        source,
        len(means),
        dropped,
        Estimate.of(means),
        default,
        Estimate.of(changes),
        failure,
        (_picked(winners, method), _picked(defaults, of_default)),
    )


def _fresh_jobs(scorer: Scorer, layout: Layout, purpose: str) -> list[Job]:
    sweep, job = scorer.sweep, scorer.job(layout)
    setups, changed = sweep.cell.experiment.setups, dict(job.settings)
    count = min(max(_WANTED_SETUPS // setups, _FEWEST_SEEDS), _MOST_SEEDS)
    changed["detection.source"] = "rendered" if purpose == "rendered" else "analytic"
    if purpose == "rendered":
        count = _FEWEST_SEEDS
        changed["experiment.setups"] = min(setups * _FEWEST_SEEDS, _RENDERED_SETUPS)
        changed["experiment.points"] = min(changed["experiment.points"], _RENDERED_POINTS)
    first = sweep.seeds[0] + _FIRST_SEED[purpose]
    fresh = job._replace(
        settings=changed,
        picks=min(job.picks, 1),
        methods=(sweep.methods[sweep.ranker(layout.settings)],),
    )
    return [fresh._replace(seeds=(seed,)) for seed in range(first, first + count)]


def _means(outcomes: Sequence[Outcome], method: str) -> list[float]:
    feasible = (outcome for outcome in outcomes if not outcome.reason)
    return [mean for outcome in feasible for mean in outcome.summaries[method].setup_means]


def _picked(outcomes: Sequence[Outcome], method: str) -> float:
    shares = (each.summaries[method].picked for each in outcomes if not each.reason)
    return Estimate.of([share for share in shares if share is not None]).mean
