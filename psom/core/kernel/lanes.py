"""A SIMD value for numba: one float64 for each of `LANES` queries, held in registers.

The kernel reads like scalar code and is vectorised by construction, on any processor that LLVM
knows. The Python bodies here run when a kernel is interpreted, and `lowering` has the machine code
for each. Lanes are stored in `Rows`: a flat array, or once compiled a bare pointer.
"""

import os
from collections.abc import Iterable
from typing import Any, TypeVar

import numpy as np
from llvmlite.binding import get_host_cpu_features

from psom.arrays import Flags, Floats

_FEATURES = os.environ.get("NUMBA_CPU_FEATURES") or get_host_cpu_features().flatten()
# Two vector registers. One leaves the processor waiting, and four do not fit beside other values.
LANES = 16 if "+avx512f" in _FEATURES else 8
Lanes = Floats
Mask = Flags
Rows = Floats
Number = TypeVar("Number", float, Lanes)  # for a formula that serves one value or lanes alike


def independent(count: int, loops_within: int = 0) -> Iterable[Any]:
    """`range`, for rounds that do not depend on each other and do not branch on their values.

    Interpreted, it gives all indices as one array, so NumPy runs the rounds at once.
    """
    return [np.arange(count).reshape(-1, *[1] * loops_within)]


def as_rows(memory: Floats, first: int) -> Rows:
    """The floats of a C-ordered array from `first` on."""
    return memory.reshape(-1)[first:]


def skip(rows: Rows, floats: int) -> Rows:
    return rows[floats:]


def after(rows: Rows, count: int) -> Rows:
    return rows[count * LANES :]


def load(rows: Rows, row: int) -> Lanes:
    return after(rows, row)[:LANES].copy()


def store(rows: Rows, row: int, value: Lanes | float) -> None:
    after(rows, row)[:LANES] = value


def get(rows: Rows, row: int, lane: int) -> float:
    """One number. Lanes past the end of a row continue in the next rows."""
    return rows[row * LANES + lane]


def put(rows: Rows, row: int, lane: int, value: float) -> None:
    rows[row * LANES + lane] = value


def splat(value: float) -> Lanes:
    return np.full(LANES, value, dtype=np.float64)


def gather(table: Floats, row: int, column: int, shift: Lanes) -> Lanes:
    """Each lane reads its own column of a C-ordered table. Shifts are whole numbers."""
    return table[row, column + shift.astype(np.int64)]


def load_column(table: Floats, first: int, column: int) -> Lanes:
    """Of a C-ordered table, from row `first` on. Past the table's end, its last row is repeated."""
    return table[np.minimum(first + np.arange(LANES), len(table) - 1), column]


def store_column(table: Floats, first: int, column: int, value: Lanes) -> None:
    """The reverse of `load_column`. Lanes past the table's end are dropped."""
    table[first : first + LANES, column] = value[: len(table) - first]


def where(mask: Mask, chosen: Lanes | float, otherwise: Lanes | float) -> Lanes:
    return np.where(mask, chosen, otherwise)


def larger(first: Lanes, second: Lanes | float) -> Lanes:
    """The larger of two values, or the second if either is NaN."""
    return np.where(first > second, first, second)


def smaller(first: Lanes, second: Lanes | float) -> Lanes:
    """The smaller of two values, or the second if either is NaN."""
    return np.where(first < second, first, second)


def sqrt(value: Number) -> Number:
    return np.sqrt(value)


def nearest_whole(value: Number) -> Number:
    return np.rint(value)


def any_lane(mask: Mask) -> bool:
    return bool(mask.any())


def count_lanes(mask: Mask) -> int:
    return int(mask.sum())
