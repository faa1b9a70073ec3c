"""The terms' sums of squares and products at one linearisation, before any prior is added."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from psom.arrays import Floats, Integers
from psom.rig.solver.blocks import Block, Linearisation, Noises, Rows, Term, Values, columns_of


class Layout:
    """Where each block's elements lie in flat arrays, which no step changes.

    The shared blocks come first, whole. One row of each local block follows.

    Attributes:
        sd, powers: (elements,) and (elements, scales), as in `Block`.
    """

    def __init__(self, blocks: Mapping[str, Block], scales: Iterable[str]) -> None:
        shared = {name: block.shape for name, block in blocks.items() if not block.local}
        local = {name: block.shape[1:] for name, block in blocks.items() if block.local}
        self.columns, self.elements = columns_of(shared), columns_of(shared | local)
        self.size = max((span.stop for span in self.columns.values()), default=0)
        self.scales = {name: index for index, name in enumerate(scales)}
        self.sd = np.empty(max(span.stop for span in self.elements.values()))
        self.powers = np.zeros((len(self.sd), len(self.scales)))
        for name, span in self.elements.items():
            block = blocks[name]
            self.sd[span].reshape(-1, len(block.sd))[:] = block.sd
            for scale, power in block.powers.items():
                self.powers[span, self.scales[scale]] = power
        self._indices: dict[tuple[str, ...], tuple[Integers, Integers]] = {}

    def indices(self, names: tuple[str, ...]) -> tuple[Integers, Integers]:
        """These blocks' columns and then the residual's; and those entries of a flat square."""
        if names not in self._indices:
            every = np.arange(self.size + 1)
            columns = np.concatenate([*(every[self.columns[name]] for name in names), every[-1:]])
            self._indices[names] = columns, (columns[:, None] * len(every) + columns).ravel()
        return self._indices[names]


class Joined(NamedTuple):
    """A part as rows (groups, rows, k) of [shared Jacobians, residual], with `Layout.indices`.

    Attributes:
        locals: per local block, each group's products of that Jacobian with itself and with `rows`.
    """

    part: Rows
    rows: Floats
    gram: Floats
    columns: Integers
    entries: Integers
    locals: dict[str, tuple[Floats, Floats]]


@dataclass(frozen=True, eq=False)
class NormalEquations:
    """The gradient is the last column of the normal matrix, and of each local block's coupling."""

    layout: Layout
    blocks: Mapping[str, Block]
    terms: Sequence[Term]
    values: Values
    noises: Noises

    @cached_property
    def linearisations(self) -> list[Linearisation]:
        return [term.linearise(self.values, self.noises, self.blocks) for term in self.terms]

    @cached_property
    def joined(self) -> list[Joined]:
        joined = []
        for part in (part for each in self.linearisations for part in each.parts):
            rows, *indices = self.rows_of(part)
            flat = rows.reshape(-1, rows.shape[-1])
            local = {
                name: (own.mT @ own, own.mT @ rows)
                for name, own in part.jacobians.items()
                if name in self.blocks and self.blocks[name].local
            }
            joined.append(Joined(part, rows, flat.T @ flat, indices[0], indices[1], local))
        return joined

    @cached_property
    def shared(self) -> Floats:
        """(shared + 1, shared + 1)."""
        normal = np.zeros((self.layout.size + 1,) * 2)
        for each in self.joined:
            normal.reshape(-1)[each.entries] += each.gram.ravel()
        return normal

    @cached_property
    def locals(self) -> dict[str, tuple[Floats, Floats]]:
        """Per row of each local block: its own square, and its coupling (size, shared + 1)."""
        sums = {}
        for name, block in self.blocks.items():
            if not block.local:
                continue
            count, size = block.shape
            # With the columns first, picking some of them copies whole runs of memory.
            own, coupling = np.zeros((count, size, size)), np.zeros((len(self.shared), count, size))
            for each in (each for each in self.joined if name in each.locals):
                used = each.part.block_rows.get(name)
                square, with_rows = (_by_row(product, used, count) for product in each.locals[name])
                own += square
                coupling[each.columns] += with_rows.transpose(2, 0, 1)
            sums[name] = own, coupling.transpose(1, 2, 0).copy()
        return sums

    def rows_of(self, part: Rows) -> tuple[Floats, Integers, Integers]:
        """The `rows`, `columns` and `entries` of `Joined`."""
        names = tuple(name for name in part.jacobians if name in self.layout.columns)
        pieces = []
        for name in names:
            jacobian = part.jacobians[name]
            if name in part.block_rows:
                chosen = np.eye(self.blocks[name].shape[0])[part.block_rows[name]]
                jacobian = chosen[:, None, :, None] * jacobian[:, :, None]
            pieces.append(jacobian.reshape(*part.residuals.shape, -1))
        rows = np.concatenate([*pieces, part.residuals[..., None]], axis=-1)
        return rows, *self.layout.indices(names)


def _by_row(groups: Floats, rows: Integers | None, count: int) -> Floats:
    """The sum of the groups (groups, ...) that use each row of a block."""
    return groups if rows is None else np.tensordot(np.eye(count)[rows].T, groups, 1)
