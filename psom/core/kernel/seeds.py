"""Seeds: samples of the manifold on a grid, from which searches start.

Each seed stands for the cell around it, and has a radius within which that cell's values lie.
"""

from typing import NamedTuple

import numpy as np

from psom.arrays import Floats, Integers
from psom.core.kernel.jit import compiled, entry_point
from psom.core.kernel.lanes import LANES, any_lane, load, splat, store, where

_RADIUS_MARGIN = 1.3  # For the curvature within a cell.
_LINEAR_ENOUGH = 0.5
_FAR = 1e150


class Seeds(NamedTuple):
    points: Floats  # (seeds, axes)
    values: Floats  # Per block of LANES seeds: a row for each input component, then the radii.
    spacing: float


class Scan(NamedTuple):
    """Scratch rows with an entry per seed."""

    distances: Floats  # Squared.
    rivals: Floats
    promise: Floats


@entry_point
def pack(values: Floats, weights: Floats, shape: Integers, packed: Floats) -> float:
    """Fill `Seeds.values` from (seeds, components). Return the largest weighted value."""
    seeds, size = values.shape
    largest = 0.0
    for seed in range(len(packed) // (size + 1) * LANES):
        begin, lane = seed // LANES * (size + 1), seed % LANES
        if seed >= seeds:
            for index in range(size):
                packed[begin + index, lane] = _FAR
            packed[begin + size, lane] = 0.0
            continue
        for index in range(size):
            packed[begin + index, lane] = values[seed, index]
            largest = max(largest, abs(values[seed, index] * weights[index]))
        diagonal, stride = 0.0, seeds
        for axis in range(len(shape)):
            stride //= shape[axis]
            along = seed // stride % shape[axis]
            below = seed - stride if along > 0 else seed
            above = seed + stride if along < shape[axis] - 1 else seed
            down = up = 0.0
            for index in range(size):
                down += ((values[below, index] - values[seed, index]) * weights[index]) ** 2
                up += ((values[above, index] - values[seed, index]) * weights[index]) ** 2
            diagonal += max(down, up)
        packed[begin + size, lane] = _RADIUS_MARGIN * np.sqrt(diagonal) / 2
    return largest


@compiled
def nearest_seed(seeds: Seeds, weights: Floats, query: Floats, scan: Scan) -> int:
    """Fill `scan.distances`, and return the seed nearest to the query."""
    size, least = len(query), splat(np.inf)
    holder = splat(0.0)
    for block in range(len(scan.distances)):
        total = splat(0.0)
        for index in range(size):
            if query[index] == query[index]:
                gap = load(seeds.values, block * (size + 1) + index) - query[index]
                total += (gap * weights[index]) * (gap * weights[index])
        store(scan.distances, block, total)
        holder = where(total < least, block, holder)
        least = where(total < least, total, least)
    store(scan.rivals, 0, holder)
    store(scan.promise, 0, least)
    lane = 0
    for other in range(1, LANES):
        if scan.promise[0, other] < scan.promise[0, lane]:
            lane = other
    return min(int(scan.rivals[0, lane]) * LANES + lane, len(seeds.points) - 1)


@compiled
def _explained(
    seeds: Seeds, weights: Floats, query: Floats, seed: int, point: Floats, tangent: Floats
) -> bool:
    """Whether the tangent at a match predicts the seed, so that a descent would only return."""
    size, ndim = len(query), len(point)
    change = error = 0.0
    for index in range(size):
        if query[index] == query[index]:
            begin, predicted = index * (ndim + 1), 0.0
            for axis in range(ndim):
                predicted += tangent[begin + 1 + axis] * (seeds.points[seed, axis] - point[axis])
            value = seeds.values[seed // LANES * (size + 1) + index, seed % LANES]
            surprise = weights[index] * (value - query[index]) - tangent[begin] - predicted
            change += predicted * predicted
            error += surprise * surprise
    return error <= _LINEAR_ENOUGH * _LINEAR_ENOUGH * change


@compiled
def list_rivals(
    seeds: Seeds,
    weights: Floats,
    query: Floats,
    residual: float,
    point: Floats,
    tangent: Floats,
    scan: Scan,
) -> int:
    """List the seeds whose cells could hold another match that is as good. Return their number."""
    nearest = nearest_seed(seeds, weights, query, scan)
    bound = min(residual, np.sqrt(scan.distances[nearest // LANES, nearest % LANES]))
    size, count = len(query), 0
    for block in range(len(scan.distances)):
        radii = block * (size + 1) + size
        limit = load(seeds.values, radii) + bound
        if not any_lane(load(scan.distances, block) <= limit * limit):
            continue
        for lane in range(min(LANES, len(seeds.points) - block * LANES)):
            seed = block * LANES + lane
            promise = scan.distances[block, lane] / (seeds.values[radii, lane] + bound) ** 2
            if promise <= 1 and not _explained(seeds, weights, query, seed, point, tangent):
                scan.rivals[count // LANES, count % LANES] = seed
                scan.promise[count // LANES, count % LANES] = promise
                count += 1
    return count


@compiled
def pop_rival(scan: Scan, count: int) -> int:
    """Take the most promising of the listed rivals."""
    row, lane = 0, 0
    for other in range(1, count):
        if scan.promise[other // LANES, other % LANES] < scan.promise[row, lane]:
            row, lane = other // LANES, other % LANES
    scan.promise[row, lane] = np.inf
    return int(scan.rivals[row, lane])
