"""The best match s* = argmin |W (w(s) - x)| over the whole manifold.

Every query descends from one start. Unless that match is known to be the only one, it then has to
stand against descents from every part of the lattice that could hold a match as good.
"""

from typing import NamedTuple

import numpy as np

from psom.arrays import Flags, Floats, Integers
from psom.core.kernel.descent import (
    CONVERGED,
    COST,
    Descent,
    Inputs,
    descend,
    descent_rows,
    linearise,
    take_descent,
)
from psom.core.kernel.jit import compiled, entry_point
from psom.core.kernel.lanes import LANES, load, store
from psom.core.kernel.layout import Grid, Stencil, take, take_stencil
from psom.core.kernel.seeds import Scan, Seeds, list_rivals, nearest_seed, pop_rival

SAME_PLACE = 1e-4  # In half widths of the lattice.
_EDGE = 1 + 1e-7
_TIE = 1e-7
_TIE_ROUNDINGS = 1e3
_OFF_SEED = 0.01  # Of the seeds' spacing: seeds often sit exactly on a fold or a saddle.
_RIVALS_OF_EXACT_MATCH, _RIVALS = 8, 64

# The columns of `Found.flags`.
IS_CONVERGED, IS_INSIDE, IS_AMBIGUOUS = range(3)


class Found(NamedTuple):
    coordinates: Floats
    residual: Floats
    flags: Flags


class Shortcut(NamedTuple):
    """For a one-to-one map: where to start, and when the first match is the only one."""

    start: Floats  # Per axis, an affine function of the inputs, constant last. Empty for none.
    safe_residual: float


def search_rows(ndim: int, inputs: int, seeds: int) -> int:
    return descent_rows(ndim, inputs) + 3 * -(-seeds // LANES) + inputs * (ndim + 1) + ndim + 2


@compiled
def _pose(weights: Floats, query: Floats, work: Descent, lane: int) -> int:
    """Put a query into a lane. Return how many of its components are known."""
    known = 0
    for index in range(len(query)):
        present = query[index] == query[index]
        work.target[index, lane] = query[index] if present else 0.0
        work.weight[index, lane] = weights[index] if present else 0.0
        known += present
    return known


@compiled
def _start_at_seed(seeds: Seeds, seed: int, point: Floats, lane: int) -> None:
    for axis in range(len(point)):
        nudge = _OFF_SEED * seeds.spacing / (np.pi + axis)
        point[axis, lane] = seeds.points[seed, axis] + nudge


@compiled
def _harvest(inputs: Inputs, work: Descent, owners: Floats, count: int, found: Found) -> None:
    """Keep for each query the least residual; on a tie the match inside, then the more central."""
    for lane in range(count):
        query, residual = int(owners[lane]), np.sqrt(work.outcome[COST, lane])
        converged, flags = work.outcome[CONVERGED, lane] > 0, found.flags[query]
        extent = held_extent = apart = 0.0
        for axis in range(len(work.point)):
            new, held = work.point[axis, lane], found.coordinates[query, axis]
            extent, held_extent = max(extent, abs(new)), max(held_extent, abs(held))
            apart = max(apart, abs(new - held))
        inside = extent <= _EDGE
        tie = _TIE * residual + _TIE_ROUNDINGS * inputs.rounding
        if not ((converged or inside) and residual < np.inf):
            continue
        if residual < found.residual[query] - tie:
            flags[IS_AMBIGUOUS] = False
        elif residual > found.residual[query] + tie or not converged:
            continue
        elif flags[IS_CONVERGED]:
            if apart <= max(SAME_PLACE, inputs.border_zone):
                continue
            if inside or not flags[IS_INSIDE]:
                flags[IS_AMBIGUOUS] = inside == flags[IS_INSIDE]
            if extent >= held_extent:
                continue
        found.residual[query], flags[IS_CONVERGED], flags[IS_INSIDE] = residual, converged, inside
        for axis in range(len(work.point)):
            found.coordinates[query, axis] = work.point[axis, lane]


@entry_point
def search(
    grid: Grid,
    table: Floats,
    inputs: Inputs,
    seeds: Seeds,
    shortcut: Shortcut,
    queries: Floats,
    starts: Floats,
    found: Found,
    memory: Floats,
) -> None:
    """Find each query's best match; or, if `starts` has rows, the minimum below its start."""
    ndim, size, blocks = len(grid.shape), len(inputs.rows), -(-len(seeds.points) // LANES)
    stencil, rows = take_stencil(grid, memory)
    work, rows = take_descent(ndim, size, rows)
    scan = Scan(rows[:blocks], rows[blocks : 2 * blocks], rows[2 * blocks : 3 * blocks])
    tangents, rows = take(rows[3 * blocks :], size * (ndim + 1))
    points, rows = take(rows, ndim)
    owners, doubted = rows[0], rows[1]
    reach = 1.0 if len(shortcut.start) else seeds.spacing

    count = 0
    for query in range(len(queries)):
        found.residual[query] = np.inf
        for column in range(3):
            found.flags[query, column] = False
        known = _pose(inputs.weights, queries[query], work, count)
        if len(starts):
            for axis in range(ndim):
                offset = starts[query, axis] - grid.box[axis, 0]
                stencil.point[axis, count] = offset / grid.box[axis, 1]
        elif len(shortcut.start) and known == size:
            for axis in range(ndim):
                start = shortcut.start[axis, size]
                for index in range(size):
                    start += shortcut.start[axis, index] * queries[query, index]
                stencil.point[axis, count] = start
        elif known >= ndim:
            seed = nearest_seed(seeds, inputs.weights, queries[query], scan)
            _start_at_seed(seeds, seed, stencil.point, count)
        owners[count] = query
        count += known >= ndim
        if count == LANES or (count and query == len(queries) - 1):
            descend(grid, table, inputs, stencil, work, count, reach)
            _harvest(inputs, work, owners, count, found)
            count = 0

    for query in range(0 if len(starts) else len(queries)):
        known = _pose(inputs.weights, queries[query], work, count)
        flags = found.flags[query]
        alone = known == size and flags[IS_CONVERGED] and flags[IS_INSIDE]
        if known >= ndim and not (alone and found.residual[query] < shortcut.safe_residual):
            doubted[count] = query
            for axis in range(ndim):
                matched = found.residual[query] < np.inf
                stencil.point[axis, count] = found.coordinates[query, axis] if matched else np.nan
            count += 1
        if count == LANES or (count and query == len(queries) - 1):
            linearise(grid, table, inputs, stencil, work)
            for row in range(len(tangents)):
                store(tangents, row, load(work.tangent, row))
            for axis in range(ndim):
                store(points, axis, load(stencil.point, axis))
            _challenge(
                grid, table, inputs, seeds, queries, found,
                stencil, work, scan, points, tangents, doubted[:count], owners,
            )  # fmt: skip
            count = 0

    for query in range(len(queries)):
        answered = found.flags[query, IS_CONVERGED]
        for axis in range(ndim):
            coordinate = grid.box[axis, 0] + grid.box[axis, 1] * found.coordinates[query, axis]
            found.coordinates[query, axis] = coordinate if answered else np.nan
        if not answered:
            found.residual[query], found.flags[query, IS_INSIDE] = np.nan, False


@compiled
def _challenge(
    grid: Grid,
    table: Floats,
    inputs: Inputs,
    seeds: Seeds,
    queries: Floats,
    found: Found,
    stencil: Stencil,
    work: Descent,
    scan: Scan,
    points: Floats,
    tangents: Floats,
    doubted: Floats,
    owners: Floats,
) -> None:
    count = 0
    for lane in range(len(doubted)):
        query = int(doubted[lane])
        residual = found.residual[query]
        rivals = list_rivals(
            seeds,
            inputs.weights,
            queries[query],
            residual,
            points[:, lane],
            tangents[:, lane],
            scan,
        )
        exact = residual < _TIE_ROUNDINGS * inputs.rounding and found.flags[query, IS_INSIDE]
        for _ in range(min(rivals, _RIVALS_OF_EXACT_MATCH if exact else _RIVALS)):
            _pose(inputs.weights, queries[query], work, count)
            _start_at_seed(seeds, pop_rival(scan, rivals), stencil.point, count)
            owners[count] = query
            count += 1
            if count == LANES:
                descend(grid, table, inputs, stencil, work, count, seeds.spacing)
                _harvest(inputs, work, owners, count, found)
                count = 0
    if count:
        descend(grid, table, inputs, stencil, work, count, seeds.spacing)
        _harvest(inputs, work, owners, count, found)
