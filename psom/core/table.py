"""Named weights packed for the kernel, and their evaluation."""

import math
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from psom.arrays import Floats, Integers
from psom.core.arguments import Names, name_tuple, real_array
from psom.core.batches import Batch, in_chunks
from psom.core.kernel import manifold
from psom.core.kernel.lanes import LANES
from psom.core.kernel.layout import Grid, scratch, stencil_rows
from psom.errors import InputError, unknown_name


class Selection(NamedTuple):
    """Some variables of a table, and where the kernel puts their values."""

    wanted: Integers  # As `manifold` reads it.
    spans: dict[str, tuple[int, int]]  # Each variable's first component, and its size.
    size: int
    scalars: frozenset[str]  # Those of the table that have no axis of components.

    def variable(self, name: str, flat: Floats, count: int, shape: tuple[int, ...]) -> Floats:
        """One variable's block of the kernel's output."""
        begin, size = self.spans[name]
        block = flat[count * begin : count * (begin + size)]
        return block.reshape(shape)[()] if name in self.scalars else block.reshape((*shape, size))


class WeightTable:
    """Weights of shape (*lattice shape, size) or (*lattice shape) by name, with a row per node."""

    def __init__(self, grid: Grid, weights: Mapping[str, Floats]) -> None:
        self.grid, self.scratch_rows = grid, stencil_rows(grid)
        ndim = len(grid.shape)
        self.sizes = {name: math.prod(values.shape[ndim:]) for name, values in weights.items()}
        self.scalars = frozenset(name for name, values in weights.items() if values.ndim == ndim)
        self._nodes = math.prod(next(iter(weights.values())).shape[:ndim])
        columns = sum(self.sizes.values())
        self.padded = np.zeros((self._nodes + -(-LANES // columns), columns))
        self._columns, column = {}, 0
        for name, size in self.sizes.items():
            self.padded[: self._nodes, column : column + size] = weights[name].reshape(-1, size)
            self._columns[name], column = column, column + size
        self._selections: dict[tuple[str, ...] | None, Selection] = {}

    def select(self, names: Names) -> Selection:
        """The named variables, or all for None."""
        key = None if names is None else name_tuple(names)
        if key not in self._selections:
            self._selections[key] = self._selection(self.sizes if key is None else key)
        return self._selections[key]

    def batch(self, variables: Mapping[str, ArrayLike]) -> Batch:
        return Batch(variables, self.sizes, self.scalars)

    def _selection(self, names: Iterable[str]) -> Selection:
        wanted, spans, begin = [], {}, 0
        for name in dict.fromkeys(names):
            if name not in self.sizes:
                raise unknown_name("variable", name, self.sizes)
            spans[name] = begin, self.sizes[name]
            wanted.append((self._columns[name], self.sizes[name], begin))
            begin += self.sizes[name]
        return Selection(
            np.array(wanted, dtype=np.int64).reshape(-1, 3), spans, begin, self.scalars
        )

    def at_nodes(self, selection: Selection) -> Floats:
        """The selected weights, (nodes, components)."""
        nodes = self.padded[: self._nodes]
        return np.hstack([nodes[:, column : column + size] for column, size, _ in selection.wanted])

    def input_weights(self, names: Iterable[str], sigma: Mapping[str, ArrayLike]) -> Floats:
        """1 / sigma for each component of the named variables; 1 where no sigma is given."""
        _, spans, components, _ = self.select(names)
        weights = np.ones(components)
        for name, given in sigma.items():
            if name not in self.sizes:
                raise unknown_name("variable", name, self.sizes)
            values, size = real_array(f"The sigma of {name!r}", given), self.sizes[name]
            usable = all(0 < value < math.inf for value in values.ravel().tolist())
            if values.shape not in {(), (1,), (size,)} or not usable:
                raise InputError(
                    f"The sigma of {name!r} must be finite and positive: one number, or one for "
                    f"each of its {size} components."
                )
            if name in spans:
                weights[spans[name][0] : spans[name][0] + size] = np.divide(
                    1, values, dtype=np.float64
                )
        return weights

    def evaluate(
        self, coordinates: ArrayLike, want: Names = None, slopes: bool = False
    ) -> dict[str, Floats]:
        """Values (..., size) by name or, with `slopes`, derivatives (..., size, axes)."""
        grid, selection = self.grid, self.select(want)
        batch = Batch.of_coordinates(coordinates, len(grid.shape))
        count, slots = batch.count, len(grid.shape) + 1 if slopes else 1
        out = np.empty(count * selection.size * slots)

        def job(first: int, last: int) -> None:
            points, memory = batch.rows(first, last), scratch(self.scratch_rows)
            wanted = selection.wanted
            manifold.evaluate(grid, self.padded, wanted, points, out, first, count, slopes, memory)

        in_chunks(job, count, 2 * grid.window_nodes * (selection.size + 1))
        values = {}
        for name in selection.spans:
            if slopes:
                block = selection.variable(name, out, count * slots, (count * slots,))
                components = () if name in self.scalars else (self.sizes[name],)
                block = block.reshape(*batch.shape, *components, slots)
                values[name] = block[..., 1:] / grid.box[:, 1]
            else:
                values[name] = selection.variable(name, out, count, batch.shape)
        return values

    def joined(self, coordinates: Floats, selection: Selection, slopes: bool = False) -> Floats:
        """As `evaluate`, with the selected variables side by side along the axis of components."""
        axis = -2 if slopes else -1
        blocks = self.evaluate(coordinates, selection.spans, slopes).items()
        return np.concatenate(
            [np.expand_dims(each, axis) if name in self.scalars else each for name, each in blocks],
            axis,
        )
