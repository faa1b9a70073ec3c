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
from psom.experiments.sweep.layouts import Layout, Sweep
from psom.experiments.trials.scoring import Summary

_SCHEMA = """
create table if not exists outcomes (key text primary key, code text, outcome text);
create temporary table layouts (
    number integer primary key, layout, key text, method, conditions text, entrant,
    unpicked, dropped, mean
);
"""
# A layout that is alone in its conditions has no rank, unless it can be held against the default.
_BEST_FIRST = """
select number, iif(ranked, place, null), layout, outcome, conditions, method from (
    select *,
        entrant and mean not null and (conditions = '' or sum(entrant) over alike > 1) as ranked,
        row_number() over (
            alike order by not entrant, mean is null, unpicked, dropped, mean, number
        ) as place,
        iif(conditions = '', 0, min(number) over alike) as first
    from layouts window alike as (partition by conditions)
) join outcomes using (key)
order by ranked desc, iif(ranked, first, 0), mean is null, unpicked, dropped, mean, number
"""


class Row(NamedTuple):
    """A layout of this run. It has no rank if it failed, or has nothing to compete with.

    Ranks count among the layouts with the same `conditions`, by the errors of `method`.
    """

    number: int
    rank: int | None
    layout: Layout
    outcome: Outcome
    conditions: str
    method: str

    @property
    def summary(self) -> Summary:
        return self.outcome.summaries[self.method]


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

    def enter(self, layout: Layout, key: str, outcome: Outcome, sweep: Sweep) -> None:
        """Make a layout, whose outcome is stored, part of this run."""
        method = sweep.ranker(layout.settings)
        mean = outcome.summaries[method].mean if method in outcome.summaries else math.nan
        entrant = sweep.is_ranked and layout.origin != "default"
        conditions, shortfall = sweep.conditions_of(layout.settings), outcome.shortfall(method)
        row = json.dumps(layout), key, method, conditions, entrant, *shortfall, mean
        self._database.execute("insert into layouts values (null, ?, ?, ?, ?, ?, ?, ?, ?)", row)

    def rows(self) -> Iterator[Row]:
        """This run's layouts, best first."""
        for number, rank, layout, outcome, *rest in self._database.execute(_BEST_FIRST):
            yield Row(number, rank, Layout(*json.loads(layout)), Outcome.from_json(outcome), *rest)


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
