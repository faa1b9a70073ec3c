"""What a sweep found."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from psom.experiments.sweep.jobs import Outcome
from psom.experiments.sweep.layouts import Sweep
from psom.experiments.sweep.retest import Estimate, Retest
from psom.experiments.sweep.store import Row
from psom.experiments.trials.methods import family_of
from psom.experiments.trials.scoring import UNITS
from psom.wording import counted

KEPT_ROWS = 50

RETESTED = {"analytic": "On fresh draws", "rendered": "In rendered images"}


@dataclass(frozen=True)
class Ranking:
    """The result of a sweep. All of its rows are in sweep.csv.

    Attributes:
        best, failed: the first `KEPT_ROWS` layouts that can win, and that have no score.
        worst: the last layout that can win.
        by_conditions: the best layout under each of the other conditions, in the file's order.
        scored, extremes: how many layouts have a score; those with the least and the most error.
        reasons: how many layouts failed for each kind of reason.
        winner: the best layout that held on fresh draws; None if none can win.
        observations: per method, in words, what it got in each new set-up.
        resumed: how many layouts an earlier run had scored already.
    """

    sweep: Sweep
    best: Sequence[Row]
    failed: Sequence[Row]
    worst: Row | None
    by_conditions: Sequence[Row]
    scored: int
    extremes: tuple[Row, ...]
    reasons: Mapping[str, int]
    default: Outcome
    winner: Row | None
    retests: Sequence[Retest]
    resumed: int
    observations: Mapping[str, str]

    @property
    def unit(self) -> str:
        return UNITS[self.sweep.direction]

    @property
    def doubts(self) -> list[str]:
        if not self.scored:
            return ["No layout is feasible; sweep.csv gives each one's reason."]
        return [
            f"{RETESTED[each.source]} the best layout fails ({each.failure})."
            for each in self.retests
            if each.failure
        ]

    def change(self, outcome: Outcome, method: str) -> Estimate:
        """The error beyond the default layout's, paired over set-ups."""
        if method not in outcome.summaries or method not in self.default.summaries:
            return Estimate.of([])
        means, before = (each.summaries[method].setup_means for each in (outcome, self.default))
        return Estimate.of_change(means, before)

    @property
    def winner_number(self) -> int | None:
        return self.winner.number if self.winner else None


def failure(row: Row, method: str) -> str:
    """Why a layout has no score for a method, or "" if it has one."""
    if row.outcome.reason or row.outcome.summaries[method].points:
        return row.outcome.reason
    return f"{method} gave no answer: {row.outcome.summaries[method].first_refusal}"


def can_win(sweep: Sweep, row: Row) -> bool:
    return row.rank is not None and row.conditions == sweep.winning_conditions


def gather(
    sweep: Sweep,
    rows: Iterable[Row],
    default: Outcome,
    winner: Row | None,
    retests: Sequence[Retest],
    resumed: int,
) -> Ranking:
    best: list[Row] = []
    failed: list[Row] = []
    worst, reasons, scored = None, Counter[str](), 0
    extremes: tuple[Row, ...] = ()
    by_conditions: list[Row] = []
    counts: dict[str, set[tuple[int, str]]] = defaultdict(set)

    def error(row: Row) -> float:
        return row.summary.mean

    for row in (row for row in rows if row.layout.origin != "default"):
        noun = "point" if sweep.rig_of(row.layout.settings) == "off" else "look"
        for method, count in row.outcome.observations.items():
            counts[method].add((count, "photograph" if family_of(method) == "arm" else noun))
        if reason := failure(row, row.method):
            reasons[reason.partition(": ")[0]] += 1
            failed += [row] * (len(failed) < KEPT_ROWS)
            continue
        scored += 1
        extremes = min([*extremes, row], key=error), max([row, *extremes], key=error)
        if can_win(sweep, row):
            worst = row
            best += [row] * (len(best) < KEPT_ROWS)
        elif row.rank in (None, 1):
            by_conditions = heapq.nsmallest(KEPT_ROWS, [*by_conditions, row])
    observations = {method: _range_text(counts[method]) for method in sweep.methods}
    return Ranking(
        sweep, best, failed, worst, by_conditions, scored, extremes, dict(reasons.most_common()),
        default, winner, retests, resumed, observations,
    )  # fmt: skip


def _range_text(counts: set[tuple[int, str]]) -> str:
    """Such as `1 look` or `1 to 4 points`."""
    if not counts:
        return "not run"
    (least, _), (most, noun) = min(counts), max(counts)
    noun = noun if len({each for _, each in counts}) == 1 else "observation"
    return f"{least} to " * (least < most) + counted(most, noun)
