"""Seeds: samples of the manifold on a grid, from which searches start.

Each seed stands for the cell around it, and has a radius within which that cell's values lie.
Here the lanes hold seeds, not queries, so that a single query is scanned at full speed.
"""

from typing import NamedTuple

import numpy as np

from psom.arrays import Floats, Integers
from psom.core.kernel.descent import Descent
from psom.core.kernel.jit import compiled, entry_point, interpretable
from psom.core.kernel.lanes import (
    LANES,
    Rows,
    after,
    any_lane,
    as_rows,
    get,
    load,
    put,
    splat,
    store,
    where,
)

_RADIUS_MARGIN = 1.3  # For the curvature within a cell.
_LINEAR_ENOUGH = 0.5
_SHARP_TURN_COSINE = 0.7
_OFF_SEED = 0.01  # Of the spacing: seeds often sit exactly on a fold or a saddle.


class Seeds(NamedTuple):
    packed: Floats  # Per block of LANES seeds, rows of: input components, coordinates, radii.
    blocks: int
    size: int
    ndim: int
    spacing: float


@entry_point
@interpretable("values", us_per_value=15)
def pack(
    values: Floats, points: Floats, weights: Floats, shape: Integers, packed: Floats
) -> tuple[float, bool]:
    """Fill `Seeds.packed` from a row per seed.

    Return the largest weighted value, and whether the map turns sharply at any seed.
    """
    (seeds, size), ndim, largest, crumpled = values.shape, len(shape), 0.0, False
    for slot in range(-(-seeds // LANES) * LANES):
        rows = after(as_rows(packed, 0), slot // LANES * (size + ndim + 1))
        seed, lane, diagonal, stride = min(slot, seeds - 1), slot % LANES, 0.0, seeds
        for index in range(size):
            put(rows, index, lane, values[seed, index] if slot < seeds else np.inf)
            largest = max(largest, abs(values[seed, index] * weights[index]))
        for axis in range(ndim):
            put(rows, size + axis, lane, points[seed, axis])
            stride //= shape[axis]
            along = seed // stride % shape[axis]
            below = seed - stride if along > 0 else seed
            above = seed + stride if along < shape[axis] - 1 else seed
            down = up = onward = 0.0
            for index in range(size):
                arriving = (values[seed, index] - values[below, index]) * weights[index]
                leaving = (values[above, index] - values[seed, index]) * weights[index]
                down, up, onward = down + arriving**2, up + leaving**2, onward + arriving * leaving
            crumpled |= onward < _SHARP_TURN_COSINE * np.sqrt(down * up)
            diagonal += max(down, up)
        put(rows, size + ndim, lane, _RADIUS_MARGIN * np.sqrt(diagonal) / 2)
    return largest, crumpled


@compiled
def _block(seeds: Seeds, block: int) -> Rows:
    return after(as_rows(seeds.packed, 0), block * (seeds.size + seeds.ndim + 1))


@compiled
def start_at(seeds: Seeds, seed: int, point: Rows, lane: int) -> None:
    rows = _block(seeds, seed // LANES)
    for axis in range(seeds.ndim):
        nudge = _OFF_SEED * seeds.spacing / (np.pi + axis)
        put(point, axis, lane, get(rows, seeds.size + axis, seed % LANES) + nudge)


@compiled
def score_distances(seeds: Seeds, weights: Floats, target: Rows, lane: int, scores: Rows) -> None:
    """Score each seed by its squared distance from one lane's target."""
    for block in range(seeds.blocks):
        rows, total = _block(seeds, block), splat(0.0)
        for index in range(seeds.size):
            known = get(target, index, lane)
            if known == known:
                gap = (load(rows, index) - known) * weights[index]
                total += gap * gap
        store(scores, block, total)


@compiled
def best_seed(seeds: Seeds, scores: Rows) -> int:
    """The seed with the least score. Uses the two rows after the scores."""
    least, holder, spare = splat(np.inf), splat(0.0), after(scores, seeds.blocks)
    for block in range(seeds.blocks):
        score = load(scores, block)
        holder = where(score < least, block, holder)
        least = where(score < least, score, least)
    store(spare, 0, least)
    store(spare, 1, holder)
    lowest, lane = np.inf, 0
    for other in range(LANES):
        lane = other if get(spare, 0, other) < lowest else lane
        lowest = min(lowest, get(spare, 0, other))
    return int(get(spare, 1, lane)) * LANES + lane


@compiled
def score_rivals(seeds: Seeds, weights: Floats, work: Descent, lane: int, scores: Rows) -> bool:
    """Score the seeds whose cells could hold a match as good as the lane's; the others get inf.

    A seed that the tangent at the match predicts is no rival: a descent would only return.
    """
    size, ndim, found = seeds.size, seeds.ndim, False
    score_distances(seeds, weights, work.target, lane, scores)
    bound = np.sqrt(min(get(work.cost, 0, lane), get(scores, 0, best_seed(seeds, scores))))
    for block in range(seeds.blocks):
        rows = _block(seeds, block)
        limit = load(rows, size + ndim) + bound
        rival = load(scores, block) <= limit * limit
        if any_lane(rival) and get(work.converged, 0, lane) > 0:
            change, error = splat(0.0), splat(0.0)
            for index in range(size):
                known, tangent = get(work.target, index, lane), index * (ndim + 1)
                if known == known:
                    predicted = splat(0.0)
                    for axis in range(ndim):
                        offset = load(rows, size + axis) - get(work.point, axis, lane)
                        predicted += offset * get(work.tangent, tangent + 1 + axis, lane)
                    miss = (load(rows, index) - known) * weights[index]
                    surprise = miss - get(work.tangent, tangent, lane) - predicted
                    change += predicted * predicted
                    error += surprise * surprise
            rival = rival & (error > _LINEAR_ENOUGH * _LINEAR_ENOUGH * change)
        found |= any_lane(rival)
        store(scores, block, where(rival, load(scores, block) / (limit * limit), np.inf))
    return found
