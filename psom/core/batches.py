"""Queries of any shape, order and float type, fed to the kernel in chunks and on all cores."""

import math
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numba
import numpy as np
from numpy.typing import ArrayLike, NDArray

from psom.arrays import Floats
from psom.core.kernel.lanes import LANES
from psom.errors import InputError

# Work is counted in multiply-adds. A chunk takes about a millisecond, or is as long as fits a cache.
_CHUNK_WORK = 30_000_000
_MAX_CHUNK_ROWS = 16_384


class Batch:
    """Named arrays of shape (..., size), broadcast against each other and seen as rows."""

    __slots__ = ("count", "parts", "shape")

    def __init__(self, arrays: Mapping[str, ArrayLike], sizes: Mapping[str, int]) -> None:
        parts: list[NDArray[Any]] = []
        shapes = set()
        for name, values in arrays.items():
            part = np.asarray(values)
            if part.shape[-1:] != (sizes[name],) and (part.ndim or sizes[name] != 1):
                raise InputError(f"{name!r} has shape {part.shape}, not (..., {sizes[name]}).")
            if part.dtype.kind not in "fiub":
                raise InputError(f"{name!r} must hold real numbers, with NaN for a missing one.")
            parts.append(part)
            shapes.add(part.shape[:-1])
        if len(shapes) > 1:
            try:
                shapes = {np.broadcast_shapes(*shapes)}
            except ValueError:
                found = ", ".join(f"{name!r} {np.shape(arrays[name])}" for name in arrays)
                raise InputError(f"The batches do not match: {found}.") from None
            parts = [
                np.broadcast_to(part, (*min(shapes), sizes[name]))
                for name, part in zip(arrays, parts, strict=True)
            ]
        self.shape: tuple[int, ...] = shapes.pop()
        self.count = math.prod(self.shape)
        self.parts = [
            part.reshape(self.count, sizes[name]) for name, part in zip(arrays, parts, strict=True)
        ]

    def rows(self, first: int, last: int) -> Floats:
        """A float64 copy of some rows, with the arrays side by side."""
        parts = self.parts if last - first == self.count else [p[first:last] for p in self.parts]
        return np.ascontiguousarray(np.concatenate(parts, axis=1, dtype=np.float64))

    def whole(self) -> Floats:
        """All rows in the shape of the batch, (..., total size)."""
        rows = self.rows(0, self.count)
        return rows.reshape(*self.shape, rows.shape[1])


def in_chunks(job: Callable[[int, int], None], count: int, work_per_row: int) -> None:
    """Call `job(first, last)` over all rows, on as many threads as numba is set to use."""
    rows = min(_MAX_CHUNK_ROWS, (_CHUNK_WORK // work_per_row // LANES + 1) * LANES)
    if count <= rows:
        job(0, count)
        return
    firsts = range(0, count, rows)
    lasts = [*firsts[1:], count]
    threads = min(numba.get_num_threads(), len(firsts))
    if threads == 1:
        list(map(job, firsts, lasts))
        return
    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(job, firsts, lasts))
