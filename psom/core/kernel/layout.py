"""The lattice as the kernel reads it, and the scratch memory in which the kernel works."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from psom.arrays import Floats, Integers
from psom.core.kernel.jit import compiled
from psom.core.kernel.lanes import LANES, Rows, after, as_rows, put

_CACHE_LINE_FLOATS = 8


class Grid(NamedTuple):
    """A lattice, with one row per axis in each table. A window is the active part of an axis."""

    shape: Integers
    window: Integers
    box: Floats  # Centre and half width of the bounds.
    nodes: Floats
    borders: Floats  # From borders[axis, i] on, the window starts at node i.
    barycentric: Floats  # 1 / prod(a_j - a_k) over the window, at column start * window + j.
    planes: Integers  # Where each plane of the last two axes starts, within a sub-grid.
    plane_window: tuple[int, int]  # A single axis makes a plane with one line.
    line_nodes: int
    window_nodes: int
    local: bool


def make_grid(nodes: Sequence[Floats], window: Sequence[int], bounds: Floats) -> Grid:
    shape = [len(axis) for axis in nodes]
    box = np.column_stack([bounds.mean(axis=1), (bounds[:, 1] - bounds[:, 0]) / 2])
    scaled = np.zeros((len(shape), max(shape)))
    borders = np.full((len(shape), 2 * max(shape)), np.inf)
    columns = max((count - width + 1) * width for count, width in zip(shape, window, strict=True))
    barycentric = np.zeros((len(shape), columns))
    planes = np.zeros(1, dtype=np.int64)
    for axis, (count, width) in enumerate(zip(shape, window, strict=True)):
        scaled[axis, :count] = (nodes[axis] - box[axis, 0]) / box[axis, 1]
        windows = scaled[axis, np.arange(count - width + 1)[:, None] + np.arange(width)]
        gaps = windows[:, :, None] - windows[:, None, :] + np.eye(width)
        barycentric[axis, : windows.size] = 1 / gaps.prod(axis=2).ravel()
        # Odd windows change halfway between two nodes, even ones at a node.
        middles = windows[1:, width // 2 - 1] + windows[1:, (width - 1) // 2]
        borders[axis, 1 : len(windows)] = middles / 2
        leading = axis < len(shape) - 2
        planes = (count * planes[:, None] + np.arange(width if leading else 1)).ravel()
    tables = np.array(shape), np.array(window), box, scaled, borders, barycentric, planes
    plane_window = (1, *window)[-2], window[-1]
    return Grid(*tables, plane_window, shape[-1], math.prod(window), shape != list(window))


class Stencil(NamedTuple):
    """Scratch rows for evaluating the manifold at one point per lane."""

    point: Rows
    lane_numbers: Rows
    busy: Rows  # 1 in the lanes whose values are needed, else 0.
    corner: Rows  # The flat index of the sub-grid's first node.
    sums: Rows  # A value, then its derivative along each axis.
    factors: Rows  # Value and slope of each Lagrange factor of the last axis.
    outer_factors: Rows  # The same for the axis before it.
    plane_factors: Rows  # Per plane: the product of the other axes' factors, and its derivatives.


def stencil_rows(grid: Grid) -> int:
    ndim = len(grid.shape)
    return 2 * ndim + 4 + 4 * int(grid.window.max()) + len(grid.planes) * max(ndim - 1, 1)


def scratch(rows: int) -> Floats:
    """Memory for so many rows of lanes, with room to align them."""
    return np.zeros(rows * LANES + _CACHE_LINE_FLOATS)


@compiled
def take_stencil(grid: Grid, memory: Floats) -> tuple[Stencil, Rows]:
    """Lay a stencil into `scratch` memory. Return it with the rows that are left."""
    ndim, widest = len(grid.shape), 0
    for axis in range(ndim):
        widest = max(widest, grid.window[axis])
    point = as_rows(memory, -int(np.int64(memory.ctypes.data // 8)) % _CACHE_LINE_FLOATS)
    lane_numbers, busy, corner = after(point, ndim), after(point, ndim + 1), after(point, ndim + 2)
    for lane in range(LANES):
        put(lane_numbers, 0, lane, lane)
    sums = after(corner, 1)
    factors = after(sums, ndim + 1)
    outer_factors = after(factors, 2 * widest)
    plane_factors = after(outer_factors, 2 * widest)
    rest = after(plane_factors, len(grid.planes) * max(ndim - 1, 1))
    stencil = Stencil(
        point, lane_numbers, busy, corner, sums, factors, outer_factors, plane_factors
    )
    return stencil, rest
