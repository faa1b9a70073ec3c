"""Queries of any shape, order and float type, fed to the kernel in chunks and on all cores."""

from collections.abc import Callable, Mapping, Set
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from psom.arrays import Floats
from psom.core.arguments import real_array
from psom.core.kernel.lanes import LANES
from psom.errors import InputError

# Work is counted in multiply-adds. A chunk takes about a millisecond, and fits a cache.
_CHUNK_WORK = 30_000_000
_MAX_CHUNK_ROWS = 16_384


class Batch:
    """Named arrays of shape (..., size), broadcast against each other and seen as rows.

    Those named in `scalars` have shape (...), and fill one column.
    """

    __slots__ = ("count", "parts", "shape")

    def __init__(
        self,
        arrays: Mapping[str, ArrayLike],
        sizes: Mapping[str, int],
        scalars: Set[str] = frozenset(),
    ) -> None:
        parts: list[NDArray[Any]] = []
        shapes = []
        for name, values in arrays.items():
            part, size = real_array(repr(name), values), sizes[name]
            full = (*part.shape, 1) if name in scalars else part.shape or (1,)
            if full[-1] != size:
                raise InputError(f"{name!r} has shape {part.shape}, not (..., {size}).")
            shapes.append(full[:-1])
            parts.append(part if part.ndim == len(full) == 2 else part.reshape(-1, size))
        self.shape: tuple[int, ...] = shapes[0]
        if shapes.count(self.shape) < len(shapes):
            try:
                self.shape = np.broadcast_shapes(*shapes)
            except ValueError:
                found = ", ".join(f"{name!r} {np.shape(each)}" for name, each in arrays.items())
                raise InputError(f"The batches do not match: {found}.") from None
            parts = [_spread(*each, self.shape) for each in zip(parts, shapes, strict=True)]
        self.count, self.parts = len(parts[0]), parts

    @classmethod
    def of_coordinates(cls, coordinates: ArrayLike, axes: int) -> "Batch":
        """Points (..., axes). Along a single axis, a flat list of numbers is a batch too."""
        points = real_array("The coordinates", coordinates)
        flat = axes == 1 and points.ndim == 1 and len(points) != 1
        return cls({"coordinates": points[:, None] if flat else points}, {"coordinates": axes})

    def rows(self, first: int, last: int) -> Floats:
        """Some rows as C-ordered float64, with the arrays side by side."""
        parts = self.parts if last - first == self.count else [p[first:last] for p in self.parts]
        joined = parts[0] if len(parts) == 1 else np.concatenate(parts, axis=1)
        return np.ascontiguousarray(joined, dtype=np.float64)

    def whole(self) -> Floats:
        """All rows in the shape of the batch, (..., total size)."""
        rows = self.rows(0, self.count)
        return rows.reshape(*self.shape, rows.shape[1])


def _spread(rows: NDArray[Any], shape: tuple[int, ...], to: tuple[int, ...]) -> NDArray[Any]:
    size = rows.shape[1]
    return np.broadcast_to(rows.reshape(*shape, size), (*to, size)).reshape(-1, size)


def _thread_count() -> int:
    """What numba is set to use.

    Asking it would start its threading layer, which fixes the start method of `multiprocessing`
    and kills parallel code in forked children. So it is asked only if the caller has started that.
    """
    import numba

    try:
        numba.threading_layer()
    except ValueError:
        return numba.config.NUMBA_NUM_THREADS
    return numba.get_num_threads()


def in_chunks(job: Callable[[int, int], None], count: int, work_per_row: int) -> None:
    """Call `job(first, last)` over all rows, on as many threads as numba is set to use."""
    if count <= _MAX_CHUNK_ROWS and count * work_per_row <= _CHUNK_WORK:
        job(0, count)
        return
    rows = min(_MAX_CHUNK_ROWS, (_CHUNK_WORK // work_per_row // LANES + 1) * LANES)
    firsts = range(0, count, rows)
    lasts = [*firsts[1:], count]
    threads = min(_thread_count(), len(firsts))
    if threads <= 1:
        list(map(job, firsts, lasts))
        return
    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(job, firsts, lasts))
