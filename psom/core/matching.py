"""Best matches for one choice of input variables and their weights."""

from functools import cached_property

import numpy as np

from psom.arrays import Floats
from psom.core.batches import Batch, in_chunks
from psom.core.completion import Completion
from psom.core.kernel.descent import Inputs
from psom.core.kernel.layout import scratch
from psom.core.kernel.search import SAME_PLACE, Found, Shortcut, search, search_rows
from psom.core.lattice import Lattice
from psom.core.survey import NO_SHORTCUT, shortcut, survey
from psom.core.table import Selection, WeightTable

_ROUNDING = 1e-12  # Relative to the largest weighted value.
_NO_STARTS = np.empty((0, 0))
_TYPICAL_STEPS = 8
_QUERIES_WORTH_A_SHORTCUT = 2048
_MOST_STARTS = 4096


class Matcher:
    """Searches a PSOM's manifold on some of its variables, each component with a weight."""

    def __init__(
        self, lattice: Lattice, table: WeightTable, known: Selection, weights: Floats
    ) -> None:
        self._lattice, self._table, self._known, self.weights = lattice, table, known, weights
        self._survey = survey(lattice, table, known, weights)
        seeds, size = len(self._survey.values), len(weights)
        border_zone = 1 / (max(lattice.shape) - 1) if table.grid.local else 0.0
        rounding = _ROUNDING * self._survey.largest
        self._inputs = Inputs(known.wanted[:, 0].copy(), weights, rounding, border_zone)
        self._scratch_rows = table.scratch_rows + search_rows(lattice.ndim, size, seeds)
        self._work = size * _TYPICAL_STEPS * table.work_per_component
        self._large_batch = max(_QUERIES_WORTH_A_SHORTCUT, seeds)

    @cached_property
    def _shortcut(self) -> Shortcut:
        return shortcut(self._table, self._known, self.weights, self._survey)

    def complete(self, batch: Batch, want: Selection, started: bool = False) -> Completion:
        """Match each row of the batch. If `started`, the rows end with the coordinates to start at."""
        table, count, size = self._table, batch.count, len(self.weights)
        ndim, seeds = len(self._lattice.shape), self._survey.seeds
        quick = self._shortcut if count >= self._large_batch and not started else NO_SHORTCUT
        found = Found(
            np.empty((count, ndim)), np.empty(count), np.empty((count, 3), dtype=np.bool_)
        )
        values = np.empty(count * len(want.wanted))

        def job(first: int, last: int) -> None:
            queries, starts = batch.rows(first, last), _NO_STARTS
            if started:
                queries, starts = queries[:, :size].copy(), queries[:, size:].copy()
            part = found if last - first == count else Found(*(a[first:last] for a in found))
            memory = scratch(self._scratch_rows)
            search(
                table.grid,
                table.components,
                self._inputs,
                seeds,
                quick,
                queries,
                starts,
                part,
                memory,
            )
            table.write(want.wanted, part.coordinates, values, first, count, False)

        in_chunks(job, count, self._work)
        return Completion(want, values, found, batch.shape)

    def from_starts(self, queries: Floats, starts: Floats, want: Selection) -> Completion:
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
        ends = self.from_starts(query, starts, self._table.select(()))
        residual = np.round(ends.residual / (1e3 * self._inputs.rounding))
        order = np.lexsort((~ends.inside, residual))
        left, distinct = ends.coordinates[order[ends.converged[order]]], []
        same_place = max(SAME_PLACE, self._inputs.border_zone) * half_width
        while len(left):
            distinct.append(left[0])
            left = left[(np.abs(left - left[0]) > same_place).any(axis=1)]
        return self.from_starts(query, np.reshape(distinct, (-1, len(half_width))), want)
