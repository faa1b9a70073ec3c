"""The lattice as the kernel reads it, and the scratch memory in which the kernel works."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from psom.arrays import Floats, Integers
from psom.core.kernel.jit import compiled
from psom.core.kernel.lanes import LANES

_CACHE_LINE_FLOATS = 8


class Grid(NamedTuple):
    """A lattice, with one row per axis in each table. A window is the active part of an axis."""

    shape: Integers
    window: Integers
    box: Floats  # Centre and half width of the bounds.
    nodes: Floats
    borders: Floats  # From borders[axis, i] on, the window starts at node i.
    barycentric: Floats  # 1 / prod(a_j - a_k) over the window, at column start * window + j.
    runs: Integers  # Where each run of nodes along the last axis starts, within a sub-grid.
    local: bool


def make_grid(nodes: Sequence[Floats], window: Sequence[int], bounds: Floats) -> Grid:
    shape = [len(axis) for axis in nodes]
    box = np.column_stack([bounds.mean(axis=1), (bounds[:, 1] - bounds[:, 0]) / 2])
    scaled = np.zeros((len(shape), max(shape)))
    borders = np.full((len(shape), 2 * max(shape)), np.inf)
    columns = max((count - width + 1) * width for count, width in zip(shape, window, strict=True))
    barycentric = np.zeros((len(shape), columns))
    runs = np.zeros(1, dtype=np.int64)
    for axis, (count, width) in enumerate(zip(shape, window, strict=True)):
        scaled[axis, :count] = (nodes[axis] - box[axis, 0]) / box[axis, 1]
        windows = scaled[axis, np.arange(count - width + 1)[:, None] + np.arange(width)]
        gaps = windows[:, :, None] - windows[:, None, :] + np.eye(width)
        barycentric[axis, : windows.size] = 1 / gaps.prod(axis=2).ravel()
        # Odd windows change halfway between two nodes, even ones at a node.
        middles = windows[1:, width // 2 - 1] + windows[1:, (width - 1) // 2]
        borders[axis, 1 : len(windows)] = middles / 2
        runs = (count * runs[:, None] + np.arange(width if axis < len(shape) - 1 else 1)).ravel()
    local = shape != list(window)
    return Grid(np.array(shape), np.array(window), box, scaled, borders, barycentric, runs, local)


class Stencil(NamedTuple):
    """Scratch rows for evaluating the manifold at one point per lane."""

    point: Floats
    corner: Floats  # The flat index of the sub-grid's first node.
    basis: Floats  # Value and slope of each Lagrange factor, axis after axis.
    sums: Floats  # Ends up as one component's value, then its derivative along each axis.


def stencil_rows(grid: Grid) -> int:
    ndim = len(grid.shape)
    return ndim + 1 + 2 * int(grid.window.sum()) + len(grid.runs) * (ndim + 1)


def scratch(rows: int) -> Floats:
    """Memory for so many rows of lanes, with room to align them."""
    return np.zeros(rows * LANES + _CACHE_LINE_FLOATS)


@compiled
def take(rows: Floats, count: int) -> tuple[Floats, Floats]:
    """Split off the first rows."""
    return rows[:count], rows[count:]


@compiled
def take_stencil(grid: Grid, memory: Floats) -> tuple[Stencil, Floats]:
    """Lay a stencil into `scratch` memory. Return it with the rows that are left."""
    skip = -np.int64(memory.ctypes.data // 8) % _CACHE_LINE_FLOATS
    size = len(memory) - _CACHE_LINE_FLOATS
    rows = memory[skip : skip + size].reshape((size // LANES, LANES))
    ndim, factors = len(grid.shape), 0
    for axis in range(ndim):
        factors += grid.window[axis]
    point, rows = take(rows, ndim)
    corner, rows = take(rows, np.int64(1))
    basis, rows = take(rows, 2 * factors)
    sums, rows = take(rows, len(grid.runs) * (ndim + 1))
    return Stencil(point, corner, basis, sums), rows
