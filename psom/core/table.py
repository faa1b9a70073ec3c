"""Named weights packed for the kernel, and their evaluation."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from psom.arrays import Floats, Integers
from psom.core.batches import Batch, in_chunks
from psom.core.kernel import manifold
from psom.core.kernel.layout import Grid, scratch, stencil_rows
from psom.errors import InputError, unknown_name

Names = str | Iterable[str] | None


class Selection(NamedTuple):
    """Some variables of a table, and where the kernel puts their values."""

    wanted: Integers  # See `manifold.evaluate`.
    spans: dict[str, tuple[int, int]]  # Each variable's first component, and its size.

    def variable(self, name: str, flat: Floats, count: int, shape: tuple[int, ...]) -> Floats:
        """One variable's block of the kernel's output."""
        begin, size = self.spans[name]
        return flat[count * begin : count * (begin + size)].reshape(*shape, size)


class WeightTable:
    """Weights of shape (*lattice shape, size) by name, as one table with a row per component."""

    def __init__(self, grid: Grid, weights: Mapping[str, Floats]) -> None:
        self.grid = grid
        self.sizes = {name: values.shape[-1] for name, values in weights.items()}
        blocks = [values.reshape(-1, values.shape[-1]).T for values in weights.values()]
        self.components = np.ascontiguousarray(np.concatenate(blocks))
        self.scratch_rows = stencil_rows(grid)
        self.work_per_component = 2 * len(grid.runs) * int(grid.window[-1])
        self._selections: dict[tuple[str, ...] | None, Selection] = {}

    def select(self, names: Names) -> Selection:
        """The named variables, or all for None."""
        key = None if names is None else (names,) if isinstance(names, str) else tuple(names)
        if key not in self._selections:
            self._selections[key] = self._selection(self.sizes if key is None else key)
        return self._selections[key]

    def _selection(self, names: Iterable[str]) -> Selection:
        first_rows, row = {}, 0
        for name, size in self.sizes.items():
            first_rows[name], row = row, row + size
        wanted: list[tuple[int, int, int]] = []
        spans = {}
        for name in dict.fromkeys(names):
            if name not in self.sizes:
                raise unknown_name("variable", name, self.sizes)
            begin, size = spans[name] = len(wanted), self.sizes[name]
            wanted += [(first_rows[name] + index, begin, size) for index in range(size)]
        return Selection(np.array(wanted, dtype=np.int64).reshape(-1, 3), spans)

    def input_weights(self, names: Iterable[str], sigma: Mapping[str, ArrayLike]) -> Floats:
        """1 / sigma for each component of the named variables; 1 where no sigma is given."""
        spans = self.select(names).spans
        weights = np.ones(sum(size for _, size in spans.values()))
        for name, given in sigma.items():
            if name not in self.sizes:
                raise unknown_name("variable", name, self.sizes)
            values, size = np.asarray(given, dtype=np.float64), self.sizes[name]
            usable = all(0 < value < np.inf for value in values.flat)
            if values.shape not in {(), (size,)} or not usable:
                raise InputError(f"The sigma of {name!r} must be 1 or {size} positive numbers.")
            if name in spans:
                weights[spans[name][0] : spans[name][0] + size] = 1 / values
        return weights

    def write(
        self, wanted: Integers, points: Floats, out: Floats, first: int, total: int, slopes: bool
    ) -> None:
        """Evaluate at rows `first` onwards of a batch. See `manifold.evaluate`."""
        memory = scratch(self.scratch_rows)
        manifold.evaluate(
            self.grid, self.components, wanted, points, out, first, total, slopes, memory
        )

    def evaluate(
        self, coordinates: ArrayLike, want: Names = None, slopes: bool = False
    ) -> dict[str, Floats]:
        """Values (..., size) by name or, with `slopes`, derivatives (..., size, axes)."""
        ndim, selection = len(self.grid.shape), self.select(want)
        batch = Batch({"coordinates": coordinates}, {"coordinates": ndim})
        count, wanted = batch.count, selection.wanted
        out = np.empty(count * len(wanted) * (ndim if slopes else 1))

        def job(first: int, last: int) -> None:
            self.write(wanted, batch.rows(first, last), out, first, count, slopes)

        in_chunks(job, count, self.work_per_component * (len(wanted) + 1))
        if not slopes:
            return {
                name: selection.variable(name, out, count, batch.shape) for name in selection.spans
            }
        return {
            name: selection.variable(name, out, count * ndim, (-1,)).reshape(
                *batch.shape, size, ndim
            )
            for name, (_, size) in selection.spans.items()
        }
