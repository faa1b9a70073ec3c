"""A sweep's result in a few sentences and one table."""

import math
from collections.abc import Sequence

from psom.experiments.report.page import Answer, Table
from psom.experiments.report.terminal import table_text
from psom.experiments.report.wording import describe, interval, number, pybullet_notes
from psom.experiments.sweep.ranking import KEPT_ROWS, RETESTED, Ranking
from psom.experiments.sweep.retest import Retest
from psom.experiments.sweep.store import Row
from psom.experiments.trials.scoring import Summary

_PRINTED_ROWS = 10


def ranking_text(ranking: Ranking) -> str:
    """What `psom sweep` prints."""
    summary = answer(ranking)
    tables = [ranking_table(ranking, _PRINTED_ROWS)] if ranking.best else []
    tables += [conditions_table(ranking)] if ranking.by_conditions else []
    return "\n\n".join([*map(table_text, tables), "\n".join([summary.text, *summary.details])])


def answer(ranking: Ranking) -> Answer:
    counts = [f"{reason} ({count:,})" for reason, count in ranking.reasons.items()]
    remarks = [f"Not feasible: {'; '.join(counts)}."] if counts else []
    remarks += pybullet_notes()
    sweep, winner = ranking.sweep, ranking.winner
    if not ranking.scored:
        return Answer("No layout is feasible.", remarks)
    if ranking.default.reason:
        remarks.append(f"The default layout is not feasible ({ranking.default.reason}).")
    spread, unranked = _spread(ranking), []
    if sweep.conditions:
        kind = "a condition" if len(sweep.conditions) == 1 else "conditions"
        unranked = [
            f"Layouts are not ranked across {', '.join(sweep.conditions)}: {kind} to be met, "
            "not chosen."
        ]
    if winner is None:
        return Answer(spread, [*unranked, *remarks])
    label, settings = winner.layout.label, describe(winner.layout.settings)
    under = f" at {winner.conditions or 'the default conditions'}" if sweep.conditions else ""
    named = label if settings in label else f"{label} ({settings})"
    best = f"Best for {winner.method}{under}: {named}."
    retests = [_retested(ranking, each, winner) for each in ranking.retests if not each.failure]
    if sweep.picks and not ranking.retests[0].failure:
        own, default = ranking.retests[0].picked
        against = f", and the default {default:.0%}" * math.isfinite(default)
        retests.append(f"On fresh draws it picks {own:.0%} of the parts{against}.")
    if winner.rank != 1:
        fate = "lost a play-off on other draws" if sweep.search else "failed on fresh draws"
        retests.append(f"It has rank {winner.rank}; the layouts above it {fate}.")
    if blind_spot := winner.outcome.blind_spot:
        retests.append(f"Too few cameras see part of its workspace ({blind_spot}).")
    spreads = [spread] if ranking.scored > 1 else []
    if sweep.is_one_at_a_time and spreads:
        return Answer(spread, [*ranking.doubts, " ".join([best, *retests]), *unranked, *remarks])
    return Answer(best, [*ranking.doubts, *retests, *spreads, *unranked, *remarks])


def _spread(ranking: Ranking) -> str:
    sweep = ranking.sweep
    least, most = (
        f"{number(row.summary.mean)} {ranking.unit} ({row.layout.label})"
        for row in ranking.extremes
    )
    methods = " or ".join(dict.fromkeys(row.method for row in ranking.extremes))
    subject = f"mean error of {methods} from {sweep.direction.replace('_', ' ')}"
    if ranking.scored == 1:
        return f"The {subject} is {least}."
    return f"Over {ranking.scored:,} layouts, the {subject} runs from {least} to {most}."


def _retested(ranking: Ranking, retest: Retest, winner: Row) -> str:
    unit, change = ranking.unit, retest.change
    dropped = f", {retest.dropped:,} points dropped" if retest.dropped else ""
    start = (
        f"{RETESTED[retest.source]} ({retest.setups} set-ups{dropped}) its mean error is "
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
    shown = ranking.best[:most_rows]
    total = ranking.worst.rank if ranking.worst else 0
    which = f"The best {len(shown)} of {total:,}" if total != len(shown) else "All ranked"
    under = f" at {shown[0].conditions or 'the default conditions'}"
    table = _errors_table(
        ranking, shown, f"{which} layouts{under * bool(ranking.sweep.conditions)}"
    )
    cells = [(str(row.rank), *own) for row, own in zip(shown, table.rows, strict=True)]
    marked = [index for index, row in enumerate(shown) if row.number == ranking.winner_number]
    return Table(("Rank", *table.columns), cells, table.caption, (1,), marked)


def conditions_table(ranking: Ranking) -> Table:
    rows = ranking.by_conditions
    which = "each of the other conditions" if ranking.best else "each condition"
    subject = f"{'The best layout under' if any(row.rank for row in rows) else 'Under'} {which}"
    return _errors_table(
        ranking, rows, subject + f" (the first {len(rows)})" * (len(rows) == KEPT_ROWS)
    )


def _errors_table(ranking: Ranking, rows: Sequence[Row], subject: str) -> Table:
    rankers = list(dict.fromkeys(row.method for row in rows))
    others = [name for name in ranking.sweep.methods if name not in rankers]
    first, last = ([f"{n} ({ranking.observations[n]})" for n in each] for each in (rankers, others))
    details = "95% interval", "p95", "Against default", "Coverage", "Dropped"
    cells = [
        (
            row.layout.label,
            *(_mean_text(scored.get(name)) for name in rankers),
            interval(row.summary.ci_low, row.summary.ci_high),
            number(row.summary.p95),
            _against_default(ranking, row),
            f"{row.summary.coverage:.1%}",
            str(row.summary.dropped),
            *(_mean_text(scored.get(name)) for name in others),
        )
        for row in rows
        for scored in [row.outcome.summaries]
    ]
    picked = " and parts picked" * bool(ranking.sweep.picks)
    caption = f"{subject}: mean error in {ranking.unit}{picked}, on the same draws."
    return Table(("Layout", *first, *details, *last), cells, caption)


def _mean_text(summary: Summary | None) -> str:
    if summary is None:
        return "-"
    return number(summary.mean) + ("" if summary.picked is None else f", {summary.picked:4.0%}")


def _against_default(ranking: Ranking, row: Row) -> str:
    if not ranking.sweep.changes(row.layout.settings):
        return "default"
    change = ranking.change(row.outcome, row.method)
    half_width = (change.high - change.low) / 2
    return f"{change.mean:+z.2f} ± {half_width:.2f}" if math.isfinite(half_width) else "-"
