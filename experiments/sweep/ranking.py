"""What a sweep found, in a few sentences and one table."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from psom.experiments.report.page import Answer, Table
from psom.experiments.report.terminal import table_text
from psom.experiments.report.wording import interval, number
from psom.experiments.sweep.jobs import Outcome
from psom.experiments.sweep.layouts import Sweep
from psom.experiments.sweep.retest import Estimate, Retest
from psom.experiments.sweep.store import Row
from psom.experiments.trials.scoring import UNITS

KEPT_ROWS = 50

_PRINTED_ROWS = 10
_PIXELS = {"analytic": "On fresh draws", "rendered": "In rendered images"}


@dataclass(frozen=True)
class Ranking:
    """The result of a sweep. All of its rows are in sweep.csv.

    Attributes:
        best, failed: the first `KEPT_ROWS` layouts with a rank, and without one.
        worst: the last layout with a rank.
        reasons: how many layouts failed for each kind of reason.
        winner: the best layout that held on fresh draws; None if none is feasible.
        resumed: how many layouts an earlier run had scored already.
    """

    sweep: Sweep
    best: Sequence[Row]
    failed: Sequence[Row]
    worst: Row | None
    reasons: Mapping[str, int]
    default: Outcome
    winner: Row | None
    retests: Sequence[Retest]
    resumed: int

    @property
    def unit(self) -> str:
        return UNITS[self.sweep.direction]

    @property
    def doubts(self) -> list[str]:
        if self.winner is None:
            return ["No layout is feasible; sweep.csv gives each one's reason."]
        return [
            f"{_PIXELS[each.source]} the best layout fails ({each.failure})."
            for each in self.retests
            if each.failure
        ]

    def change(self, outcome: Outcome, method: str) -> Estimate:
        """The error beyond the default layout's, paired over set-ups."""
        if outcome.reason or self.default.reason:
            return Estimate.of([])
        means, before = (each.summaries[method].setup_means for each in (outcome, self.default))
        return Estimate.of_change(means, before)

    def answer(self) -> Answer:
        counts = [f"{count:,} {reason}" for reason, count in self.reasons.items()]
        failures = [f"Not feasible: {'; '.join(counts)}."] if counts else []
        if self.winner is None or self.worst is None:
            return Answer("No layout is feasible.", failures)
        method, layout = self.sweep.rank_by, self.winner.layout
        settings = self.sweep.describe(layout.settings)
        name = f"{layout.label} ({settings})" if settings not in layout.label else layout.label
        least, most = (row.outcome.summaries[method].mean for row in (self.best[0], self.worst))
        details = [self._sentence(each) for each in self.retests if not each.failure]
        if self.winner.rank != 1:
            details.append("The layouts ranked above it were not feasible on fresh draws.")
        if self.default.reason:
            details.append(f"The default layout is not feasible ({self.default.reason}).")
        details.append(
            f"Over the {self.worst.rank:,} ranked layouts, {method}'s mean error from "
            f"{self.sweep.direction.replace('_', ' ')} runs from {number(least)} {self.unit} "
            f"(first) to {number(most)} {self.unit} (last)."
        )
        return Answer(f"Best for {method}: {name}.", [*self.doubts, *details, *failures])

    def _sentence(self, retest: Retest) -> str:
        unit, change = self.unit, retest.change
        start = f"{_PIXELS[retest.source]} ({retest.setups} set-ups) its mean error is "
        start += f"{number(retest.winner.mean)} {unit}"
        assert self.winner is not None
        if not self.sweep.changes(self.winner.layout.settings):
            return f"{start}. It is the default layout."
        if not math.isfinite(change.mean):
            return f"{start}."
        start += f", against the default's {number(retest.default.mean)} {unit}"
        if not change.low * change.high > 0:
            spread = interval(change.low, change.high)
            return f"{start}: no clear difference (95% interval {spread} {unit})."
        low, high = sorted(map(abs, (change.low, change.high)))
        return (
            f"{start}: {abs(change.mean) / retest.default.mean:.0%} "
            f"{'less' if change.mean < 0 else 'more'} (by {interval(low, high)} {unit}, paired "
            "95% interval)."
        )

    def table(self, rows: int = KEPT_ROWS) -> Table:
        method, methods = self.sweep.rank_by, self.sweep.methods
        others = [name for name in methods if name != method]
        columns = ("Rank", "Layout", method, "95% interval", "Against default", *others, "Dropped")
        shown = self.best[:rows]
        cells = []
        for row in shown:
            summaries, change = row.outcome.summaries, self.change(row.outcome, method)
            own, half_width = summaries[method], (change.high - change.low) / 2
            against = f"{change.mean:+.2f} ± {half_width:.2f}" if half_width >= 0 else "-"
            if not self.sweep.changes(row.layout.settings):
                against = "default"
            cells.append(
                (
                    str(row.rank), row.layout.label, number(own.mean),
                    interval(own.ci_low, own.ci_high), against,
                    *(number(summaries[name].mean) for name in others), str(own.dropped),
                )
            )  # fmt: skip
        total = self.worst.rank if self.worst else 0
        which = f"The best {len(shown)} of {total:,}" if total != len(shown) else "All ranked"
        caption = f"{which} layouts: mean error in {self.unit}, on the same draws."
        marked = [index for index, row in enumerate(shown) if row.number == self.winner_number]
        return Table(columns, cells, caption, (1,), marked)

    @property
    def winner_number(self) -> int | None:
        return self.winner.number if self.winner else None

    def text(self) -> str:
        """What `psom sweep` prints."""
        answer = self.answer()
        table = [table_text(self.table(_PRINTED_ROWS))] if self.best else []
        return "\n\n".join([*table, "\n".join([answer.text, *answer.details])])


def failure(row: Row, method: str) -> str:
    """Why a layout has no score for a method, or "" if it has one."""
    if row.outcome.reason or row.outcome.summaries[method].points:
        return row.outcome.reason
    return f"{method} gave no answer: {row.outcome.summaries[method].first_refusal}"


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
    worst, reasons = None, Counter[str]()
    for row in rows:
        if row.rank:
            worst = row
            best += [row] * (len(best) < KEPT_ROWS)
        elif row.layout.origin != "default":
            reasons[failure(row, sweep.rank_by).partition(":")[0]] += 1
            failed += [row] * (len(failed) < KEPT_ROWS)
    counts = dict(reasons.most_common())
    return Ranking(sweep, best, failed, worst, counts, default, winner, retests, resumed)
