"""Recognising a rectangular grid in a cloud of points: its directions and its levels."""

from itertools import product
from math import prod

import numpy as np

from psom.arrays import Floats, Integers

_MIN_SPACING = 0.015  # of an axis's length; closer values are one level with some scatter
_CLEAR_GAP = 2.5  # gaps between levels are this many times the gaps within one
_NEAR_NODE = 0.25  # of the smallest spacing
_STRAY_SHARE = 0.3  # a level with less than this share of the fullest one holds only strays
_MIN_FILLED = 0.6  # of the nodes
_MIN_ON_GRID = 0.7  # of the points
_VOTERS = 48
_PARALLEL = np.cos(np.radians(8))


def node_indices(
    levels: tuple[Floats, ...], coordinates: Floats, within: float = _NEAR_NODE
) -> Integers:
    """The flat C index of each point's (n, ndim) nearest node; -1 beyond `within` spacings."""
    flat = np.zeros(len(coordinates), dtype=np.int64)
    near = np.ones(len(coordinates), dtype=bool)
    for nodes, values in zip(levels, coordinates.T, strict=True):
        index = np.searchsorted((nodes[1:] + nodes[:-1]) / 2, values)
        near &= np.abs(values - nodes[index]) <= within * np.diff(nodes).min()
        flat = flat * len(nodes) + index
    return np.where(near, flat, -1)


def full_levels(coordinates: Floats) -> tuple[Floats, ...] | None:
    """The levels, found quickly, if the points (n, ndim) fill a grid and lie exactly on it."""
    levels = tuple(np.unique(values) for values in coordinates.T)
    nodes = prod(map(len, levels))
    if nodes > len(coordinates) or len(np.unique(node_indices(levels, coordinates))) < nodes:
        return None
    return levels


def find_levels(coordinates: Floats) -> tuple[Floats, ...] | None:
    """The finest grid along the coordinate axes that the points (n, ndim) mostly fill."""
    best, most_filled = None, 0
    for levels in product(*map(_possible_levels, coordinates.T)):
        nodes = node_indices(levels, coordinates)
        filled = len(np.unique(nodes[nodes >= 0]))
        if (
            filled > most_filled
            and filled >= _MIN_FILLED * prod(map(len, levels))
            and np.mean(nodes >= 0) >= _MIN_ON_GRID
        ):
            best, most_filled = levels, filled
    return best


def _possible_levels(values: Floats) -> list[Floats]:
    """Each way to cut the values into clusters that stand clearly apart."""
    ordered = np.sort(values)
    gaps = np.diff(ordered)
    widest = np.append(np.sort(gaps)[::-1], 0.0)
    wide = widest > _MIN_SPACING * (ordered[-1] - ordered[0])
    clear = wide[:-1] & (widest[:-1] > _CLEAR_GAP * widest[1:])
    ways = []
    for least_gap in widest[:-1][clear]:
        edges = np.concatenate([[0], np.flatnonzero(gaps >= least_gap) + 1, [len(ordered)]])
        first, last = edges[:-1], edges[1:] - 1
        medians = (ordered[(first + last) // 2] + ordered[(first + last + 1) // 2]) / 2
        counts = np.diff(edges)
        levels = medians[counts >= _STRAY_SHARE * counts.max()]
        if len(levels) > 1:
            ways.append(levels)
    return ways


def neighbour_directions(points: Floats) -> Floats:
    """Orthonormal rows along which the points (n, ndim) line up, if they form a grid.

    A grid point's nearest neighbour lies along an axis. Seen along that axis, the rest is a grid
    of one dimension fewer.
    """
    ndim = points.shape[1]
    if ndim == 1:
        return np.ones((1, 1))
    columns = np.ascontiguousarray(points.T)
    voters = points[np.random.default_rng(0).permutation(len(points))[:_VOTERS]]
    steps = np.array([_step_to_neighbour(columns - voter[:, None]) for voter in voters])
    cosines = steps @ steps.T
    agree = np.abs(cosines) > _PARALLEL
    winner = agree.sum(axis=1).argmax()
    first = (np.sign(cosines[winner]) * agree[winner]) @ steps
    frame = np.linalg.svd(first[None])[2]
    return np.vstack([frame[:1], neighbour_directions(points @ frame[1:].T) @ frame[1:]])


def _step_to_neighbour(offsets: Floats) -> Floats:
    """The direction of the nearest offset (ndim, n) that is no second visit to the same node."""
    lengths = np.sqrt(np.einsum("dn,dn->n", offsets, offsets))
    ordered = np.maximum(np.sort(lengths), _MIN_SPACING * lengths.max())
    jumps = np.flatnonzero(ordered[1:] > _CLEAR_GAP * ordered[:-1])
    beyond = ordered[jumps[-1] if len(jumps) else 0]
    nearest = np.where(lengths > beyond, lengths, np.inf).argmin()
    return offsets[:, nearest] / lengths[nearest]
