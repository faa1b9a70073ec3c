"""Best matches for one choice of input variables and their weights."""

from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from psom.arrays import Floats, Integers
from psom.core.batches import Batch, in_chunks
from psom.core.completion import Completion
from psom.core.kernel.descent import Inputs
from psom.core.kernel.layout import scratch
from psom.core.kernel.manifold import COLUMN, SIZE
from psom.core.kernel.outcome import SAME_PLACE, TIE_ROUNDINGS, Found
from psom.core.kernel.search import MOST_RIVALS, Problem, Shortcut, complete, search_rows
from psom.core.lattice import Lattice
from psom.core.survey import NO_SHORTCUT, shortcut, survey
from psom.core.table import Selection, WeightTable

_ROUNDING = 1e-12  # Relative to the largest weighted value.
_TYPICAL_STEPS = 8
_QUERIES_WORTH_A_SHORTCUT = 256
_SCAN_WORTH_A_SHORTCUT = 3000  # Seeds times components.
_FEWEST_RIVALS, _NODES_FOR_RIVALS = 2, 1000
_MOST_STARTS = 4096


class Matcher:
    """Searches a PSOM's manifold on some of its variables, each component with a weight."""

    def __init__(
        self, lattice: Lattice, table: WeightTable, known: Selection, weights: Floats
    ) -> None:
        self._lattice, self._table, self._known, self.weights = lattice, table, known, weights
        self._survey = survey(lattice, table, known, weights)
        seeds = self._survey.seeds
        border_zone = 1 / (max(lattice.shape) - 1) if table.grid.local else 0.0
        rounding = _ROUNDING * self._survey.largest
        self._inputs = Inputs(_joined(known.wanted), weights, rounding, border_zone)
        affordable = max(_FEWEST_RIVALS, _NODES_FOR_RIVALS // table.grid.window_nodes)
        rivals = MOST_RIVALS if self._survey.crumpled else min(MOST_RIVALS, affordable)
        self._problem = Problem(table.grid, table.padded, self._inputs, seeds, NO_SHORTCUT, rivals)
        self._scratch_rows = table.scratch_rows + search_rows(seeds)
        self._quick_to_scan = self._survey.values.size < _SCAN_WORTH_A_SHORTCUT
        self._work = len(weights) * _TYPICAL_STEPS * 2 * table.grid.window_nodes

    @cached_property
    def _problem_with_shortcut(self) -> Problem:
        found = shortcut(self._table, self._known, self.weights, self._survey)
        return self._problem._replace(shortcut=found)

    @property
    def shortcut(self) -> Shortcut:
        return self._problem_with_shortcut.shortcut

    def complete(self, batch: Batch, want: Selection, started: bool = False) -> Completion:
        """Match each row of the batch. If `started`, the rows end with coordinates to start at."""
        count = batch.count
        plain = started or (count < _QUERIES_WORTH_A_SHORTCUT and self._quick_to_scan)
        problem = self._problem if plain else self._problem_with_shortcut
        flags, values = np.empty((count, 3), np.bool_), np.empty(count * want.size)
        found = Found(np.empty((count, problem.seeds.ndim)), np.empty(count), flags)

        def job(first: int, last: int) -> None:
            memory = scratch(self._scratch_rows)
            complete(problem, batch.rows(first, last), want.wanted, found, values, first, memory)

        in_chunks(job, count, self._work)
        return Completion(want, values, found, batch.shape)

    def from_starts(self, queries: Floats, starts: ArrayLike, want: Selection) -> Completion:
        """The minimum below each start, for queries (..., components) and starts (..., axes)."""
        sizes = {"queries": len(self.weights), "start": self._lattice.ndim}
        return self.complete(
            Batch({"queries": queries, "start": starts}, sizes), want, started=True
        )

    def minima(self, query: Floats, want: Selection) -> Completion:
        """The distinct local minima for one query, best first."""
        grid, half_width = self._survey.grid, self._table.grid.box[:, 1]
        distances = np.nansum(((self._survey.values - query) * self.weights) ** 2, axis=1)
        # Off the seeds, which may sit on a ridge or a saddle, where a descent would not move.
        nudge = 0.01 * grid.spacing * half_width / (np.pi + np.arange(len(half_width)))
        starts = grid.coordinates[np.argsort(distances)[:_MOST_STARTS]] + nudge
        ends = self.from_starts(query, starts, want)
        residual = np.round(ends.residual / (TIE_ROUNDINGS * self._inputs.rounding))
        order = np.lexsort((~ends.inside, residual))
        left, distinct, places = order[ends.converged[order]], [], ends.coordinates
        same_place = max(SAME_PLACE, self._inputs.border_zone) * half_width
        while len(left):
            distinct.append(left[0])
            left = left[(np.abs(places[left] - places[left[0]]) > same_place).any(axis=1)]
        return ends.picked(distinct)


def _joined(variables: Integers) -> Integers:
    """Neighbours in the table as one variable, which fills more lanes."""
    joined: list[list[int]] = []
    for column, size, begin in variables.tolist():
        if joined and joined[-1][COLUMN] + joined[-1][SIZE] == column:
            joined[-1][SIZE] += size
        else:
            joined.append([column, size, begin])
    return np.array(joined, dtype=np.int64)
