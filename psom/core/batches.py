"""Queries of any shape, order and float type, fed to the kernel in chunks and on all cores."""

from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numba
import numpy as np
from numpy.typing import ArrayLike, NDArray

from psom.arrays import Floats
from psom.core.kernel.lanes import LANES
from psom.errors import InputError

# Work is counted in multiply-adds. A chunk takes about a millisecond, and fits a cache.
_CHUNK_WORK = 30_000_000
_MAX_CHUNK_ROWS = 16_384


class Batch:
    """Named arrays of shape (..., size), broadcast against each other and seen as rows."""

    __slots__ = ("count", "parts", "shape")

    def __init__(self, arrays: Mapping[str, ArrayLike], sizes: Mapping[str, int]) -> None:
        parts: list[NDArray[Any]] = []
        shape, uneven = None, False
        for name, values in arrays.items():
            part, size = np.asarray(values), sizes[name]
            full = part.shape or (1,)
            if full[-1] != size:
                raise InputError(f"{name!r} has shape {part.shape}, not (..., {size}).")
            if part.dtype.kind not in "fiub":
                raise InputError(f"{name!r} must hold real numbers, with NaN for a missing one.")
            uneven |= shape is not None and shape != full[:-1]
            shape = full[:-1]
            parts.append(part if len(full) == 2 else part.reshape(-1, size))
        if uneven:
            shape, parts = _broadcast(arrays, sizes)
        self.shape: tuple[int, ...] = shape or ()
        self.count, self.parts = len(parts[0]), parts

    def rows(self, first: int, last: int) -> Floats:
        """Some rows as C-ordered float64, with the arrays side by side."""
        parts = self.parts if last - first == self.count else [p[first:last] for p in self.parts]
        joined = parts[0] if len(parts) == 1 else np.concatenate(parts, axis=1)
        return np.ascontiguousarray(joined, dtype=np.float64)

    def whole(self) -> Floats:
        """All rows in the shape of the batch, (..., total size)."""
        rows = self.rows(0, self.count)
        return rows.reshape(*self.shape, rows.shape[1])


def _broadcast(
    arrays: Mapping[str, ArrayLike], sizes: Mapping[str, int]
) -> tuple[tuple[int, ...], list[NDArray[Any]]]:
    try:
        shape = np.broadcast_shapes(*(np.shape(values)[:-1] for values in arrays.values()))
    except ValueError:
        found = ", ".join(f"{name!r} {np.shape(values)}" for name, values in arrays.items())
        raise InputError(f"The batches do not match: {found}.") from None
    return shape, [
        np.broadcast_to(values, (*shape, sizes[name])).reshape(-1, sizes[name])
        for name, values in arrays.items()
    ]


def in_chunks(job: Callable[[int, int], None], count: int, work_per_row: int) -> None:
    """Call `job(first, last)` over all rows, on as many threads as numba is set to use."""
    if count <= _MAX_CHUNK_ROWS and count * work_per_row <= _CHUNK_WORK:
        job(0, count)
        return
    rows = min(_MAX_CHUNK_ROWS, (_CHUNK_WORK // work_per_row // LANES + 1) * LANES)
    firsts = range(0, count, rows)
    lasts = [*firsts[1:], count]
    threads = min(numba.get_num_threads(), len(firsts))
    if threads <= 1:
        list(map(job, firsts, lasts))
        return
    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(job, firsts, lasts))
