"""Outcomes on disk, so that a sweep resumes and its memory does not grow with its size."""

import json
import math
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

from psom.errors import InputError
from psom.experiments.sweep.jobs import Outcome, code_digest
from psom.experiments.sweep.layouts import Layout

_SCHEMA = """
create table if not exists outcomes (key text primary key, code text, outcome text);
create temporary table layouts (
    number integer primary key, layout text, key text, ranked, unanswered, mean
);
"""
_BEST_FIRST = """
select number, layout, outcome, ranked from layouts join outcomes using (key)
order by ranked desc, mean is null, unanswered, mean, number
"""


class Row(NamedTuple):
    """A layout of this run. It has no rank if it failed, or is there only for comparison."""

    number: int
    rank: int | None
    layout: Layout
    outcome: Outcome


class Store:
    """Outcomes under the digest of all that they depend on, so that none can be stale."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database

    def __contains__(self, key: str) -> bool:
        return bool(
            self._database.execute("select 1 from outcomes where key = ?", [key]).fetchall()
        )

    def get(self, key: str) -> Outcome:
        found = self._database.execute("select outcome from outcomes where key = ?", [key])
        return Outcome.from_json(found.fetchall()[0][0])

    def put(self, key: str, outcome: Outcome) -> None:
        row = key, code_digest(), outcome.to_json()
        self._database.execute("insert or replace into outcomes values (?, ?, ?)", row)

    def enter(self, layout: Layout, key: str, outcome: Outcome, rank_by: str) -> None:
        """Make a layout, whose outcome is stored, part of this run."""
        summary = outcome.summaries.get(rank_by)
        unanswered, mean = (summary.unanswered, summary.mean) if summary else (0, math.nan)
        ranked = math.isfinite(mean) and layout.origin != "default"
        row = json.dumps(layout), key, ranked, unanswered, mean
        self._database.execute("insert into layouts values (null, ?, ?, ?, ?, ?)", row)

    def rows(self) -> Iterator[Row]:
        """This run's layouts, best first. Leaving points unanswered never improves a rank."""
        found = self._database.execute(_BEST_FIRST)
        for place, (number, layout, outcome, ranked) in enumerate(found, start=1):
            rank = place if ranked else None
            yield Row(number, rank, Layout(*json.loads(layout)), Outcome.from_json(outcome))


@contextmanager
def open_store(path: Path) -> Iterator[Store]:
    """Each outcome is on disk once `put` returns. Those of other versions of psom are dropped."""
    try:
        with closing(sqlite3.connect(path, timeout=60, isolation_level=None)) as database:
            database.executescript(_SCHEMA)
            database.execute("delete from outcomes where code != ?", [code_digest()])
            yield Store(database)
    except sqlite3.DatabaseError as error:
        raise InputError(f"{path}: {error}. If it is damaged, delete it to start afresh.") from None
