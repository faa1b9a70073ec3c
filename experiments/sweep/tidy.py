"""sweep.csv: one row per layout and method, best layout first."""

from collections.abc import Iterable
from itertools import islice
from pathlib import Path
from typing import Any

from psom.experiments.report.wording import value_text
from psom.experiments.sweep.ranking import Ranking, failure
from psom.experiments.sweep.store import Row
from psom.rig.io.tables.writing import append_rows, record_columns, whole_output

_ROWS_AT_ONCE = 1000


def write_sweep_csv(path: Path, ranking: Ranking, rows: Iterable[Row]) -> None:
    records = (
        _record(ranking, row, name)
        for row in rows
        for name in ranking.sweep.methods
        if not row.outcome.leaves_out(name)
    )
    with whole_output(path) as file:
        while batch := list(islice(records, _ROWS_AT_ONCE)):
            append_rows(file, record_columns(batch))


def _record(ranking: Ranking, row: Row, method: str) -> dict[str, Any]:
    sweep, summary = ranking.sweep, row.outcome.summaries.get(method)
    settings = sweep.defaults | dict(row.layout.settings)
    status, reason = "ok", failure(row, method)
    if summary is None:
        status = "infeasible"
    elif summary.unanswered:
        status = "incomplete"
        reason = reason or summary.first_refusal or "some test points got no answer"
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
        **figures("mean"),
        "unit": ranking.unit,
        **figures("nrms", "ci_low", "ci_high"),
        "change": change.mean,
        "change_ci_low": change.low,
        "change_ci_high": change.high,
        **figures("points", "dropped"),
        **{f"{name}_setups": count for name, count in figures("refused", "doubted").items()},
        "status": status,
        "reason": reason,
    }
