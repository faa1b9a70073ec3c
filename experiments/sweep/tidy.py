"""sweep.csv, with a row per layout and method, and setups.csv, with one per set-up of those."""

from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from psom.experiments.report.wording import value_text
from psom.experiments.sweep.ranking import Ranking, failure
from psom.experiments.sweep.store import Row
from psom.rig.io.tables.writing import append_rows, record_columns, whole_output

_ROWS_AT_ONCE = 1000
_SETUP_COLUMNS = (
    "layout",
    "label",
    "method",
    "seed",
    "setup",
    "mean",
    "p95",
    "coverage",
    "points",
    "picked",
)


def write_sweep_csv(path: Path, ranking: Ranking, rows: Iterable[Row]) -> None:
    records = (_record(ranking, row, name) for row in rows for name in _methods_of(ranking, row))
    with whole_output(path) as file:
        while batch := list(islice(records, _ROWS_AT_ONCE)):
            append_rows(file, record_columns(batch))


def write_setups_csv(path: Path, ranking: Ranking, rows: Iterable[Row]) -> None:
    records = (record for row in rows for record in _setup_records(ranking, row))
    with whole_output(path) as file:
        append_rows(file, {name: [] for name in _SETUP_COLUMNS})
        while batch := list(islice(records, _ROWS_AT_ONCE)):
            append_rows(
                file, dict(zip(_SETUP_COLUMNS, map(list, zip(*batch, strict=True)), strict=True))
            )


def _methods_of(ranking: Ranking, row: Row) -> list[str]:
    """Those that apply to the layout and have the direction. With none, the row is infeasible."""
    rig, methods = ranking.sweep.rig_of(row.layout.settings), ranking.sweep.methods
    applying = [name for name, method in methods.items() if method.applies_to(rig)]
    return [name for name in applying or methods if not row.outcome.leaves_out(name)]


def _setup_records(ranking: Ranking, row: Row) -> Iterator[tuple[Any, ...]]:
    seeds = ranking.sweep.seeds
    for method in [] if row.outcome.reason else _methods_of(ranking, row):
        own = row.outcome.summaries[method]
        columns = (
            own.setup_means,
            own.setup_p95s,
            own.setup_coverages,
            own.setup_points,
            own.setup_picked,
        )
        for index, figures in enumerate(zip(*columns, strict=True)):
            seed, setup = divmod(index, len(own.setup_means) // len(seeds))
            yield row.number, row.layout.label, method, seeds[seed], setup + 1, *figures


def _record(ranking: Ranking, row: Row, method: str) -> dict[str, Any]:
    sweep, summary = ranking.sweep, row.outcome.summaries.get(method)
    settings = sweep.defaults | dict(row.layout.settings)
    status, reason = "ok", failure(row, method)
    if summary is None:
        status = "infeasible"
    elif summary.unanswered:
        status = "incomplete"
        reason = reason or summary.first_refusal or "some test points got no answer"
    elif row.outcome.blind_spot:
        status, reason = "partial", row.outcome.blind_spot
    change = ranking.change(row.outcome, method)

    def figures(*names: str) -> dict[str, Any]:
        return {name: getattr(summary, name) if summary else None for name in names}

    return {
        "layout": row.number,
        "rank": row.rank,
        "label": row.layout.label,
        "origin": row.layout.origin,
        **{key: value_text(settings.get(key, "")) for key in sweep.keys},
        "method": method,
        "observations": row.outcome.observations.get(method),
        "direction": sweep.direction,
        **figures("mean", "p95"),
        "unit": ranking.unit,
        **figures("nrms", "ci_low", "ci_high"),
        "change": change.mean,
        "change_ci_low": change.low,
        "change_ci_high": change.high,
        **figures("points", "dropped", "coverage", "picked"),
        **{f"{name}_setups": count for name, count in figures("refused", "doubted").items()},
        "status": status,
        "reason": reason,
    }
