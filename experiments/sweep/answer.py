"""A sweep's result in a few sentences and one table."""

import math

from psom.experiments.report.page import Answer, Table
from psom.experiments.report.terminal import table_text
from psom.experiments.report.wording import describe, interval, number
from psom.experiments.sweep.ranking import RETESTED, Ranking
from psom.experiments.sweep.retest import Retest
from psom.experiments.sweep.store import Row

_PRINTED_ROWS = 10


def ranking_text(ranking: Ranking) -> str:
    """What `psom sweep` prints."""
    summary = answer(ranking)
    table = [table_text(ranking_table(ranking, _PRINTED_ROWS))] if ranking.best else []
    return "\n\n".join([*table, "\n".join([summary.text, *summary.details])])


def answer(ranking: Ranking) -> Answer:
    counts = [f"{reason} ({count:,})" for reason, count in ranking.reasons.items()]
    failures = [f"Not feasible: {'; '.join(counts)}."] if counts else []
    sweep, winner, worst = ranking.sweep, ranking.winner, ranking.worst
    if winner is None or worst is None:
        return Answer("No layout is feasible.", failures)
    label, settings = winner.layout.label, describe(winner.layout.settings)
    best = f"Best for {sweep.rank_by}: {label if settings in label else f'{label} ({settings})'}."
    retests = [_retested(ranking, each, winner) for each in ranking.retests if not each.failure]
    if winner.rank != 1:
        fate = "lost a play-off on other draws" if sweep.search else "failed on fresh draws"
        retests.append(f"It has rank {winner.rank}; the layouts above it {fate}.")
    if ranking.default.reason:
        failures.append(f"The default layout is not feasible ({ranking.default.reason}).")
    first, last = (row.outcome.summaries[sweep.rank_by].mean for row in (ranking.best[0], worst))
    spread = (
        f"Over {worst.rank:,} layouts, the mean error of {sweep.rank_by} from "
        f"{sweep.direction.replace('_', ' ')} runs from {number(first)} to {number(last)} "
        f"{ranking.unit}; the last is {worst.layout.label}."
    )
    spreads = [spread] if worst.rank != 1 else []
    if sweep.is_one_at_a_time and spreads:
        return Answer(spread, [*ranking.doubts, " ".join([best, *retests]), *failures])
    return Answer(best, [*ranking.doubts, *retests, *spreads, *failures])


def _retested(ranking: Ranking, retest: Retest, winner: Row) -> str:
    unit, change = ranking.unit, retest.change
    unanswered = f", {retest.unanswered:,} points unanswered" if retest.unanswered else ""
    start = (
        f"{RETESTED[retest.source]} ({retest.setups} set-ups{unanswered}) its mean error is "
        f"{number(retest.winner.mean)} {unit}"
    )
    if not ranking.sweep.changes(winner.layout.settings):
        return f"{start}. It is the default layout."
    if not math.isfinite(change.mean):
        return f"{start}."
    start += f", against the default's {number(retest.default.mean)} {unit}"
    paired = f"(change: {interval(change.low, change.high)} {unit}, paired 95% interval)"
    if not change.low * change.high > 0:
        return f"{start}: no clear difference {paired}."
    share = abs(change.mean) / retest.default.mean
    return f"{start}: {share:.0%} {'less' if change.mean < 0 else 'more'} {paired}."


def ranking_table(ranking: Ranking, most_rows: int) -> Table:
    method = ranking.sweep.rank_by
    others = [name for name in ranking.sweep.methods if name != method]
    columns = ("Rank", "Layout", method, "95% interval", "Against default", *others, "Dropped")
    shown = ranking.best[:most_rows]
    cells = [
        (
            str(row.rank),
            row.layout.label,
            number(own.mean),
            interval(own.ci_low, own.ci_high),
            _against_default(ranking, row),
            *(number(row.outcome.summaries[name].mean) for name in others),
            str(own.dropped),
        )
        for row in shown
        for own in [row.outcome.summaries[method]]
    ]
    total = ranking.worst.rank if ranking.worst else 0
    which = f"The best {len(shown)} of {total:,}" if total != len(shown) else "All ranked"
    caption = f"{which} layouts: mean error in {ranking.unit}, on the same draws."
    marked = [index for index, row in enumerate(shown) if row.number == ranking.winner_number]
    return Table(columns, cells, caption, (1,), marked)


def _against_default(ranking: Ranking, row: Row) -> str:
    if not ranking.sweep.changes(row.layout.settings):
        return "default"
    change = ranking.change(row.outcome, ranking.sweep.rank_by)
    half_width = (change.high - change.low) / 2
    return f"{change.mean:+z.2f} ± {half_width:.2f}" if math.isfinite(half_width) else "-"
