"""The best match s* = argmin |W (w(s) - x)| over the whole manifold.

Every query descends from one start. Unless that match is known to be the only one, it then has to
stand against descents from every part of the lattice that could hold a match as good.
"""

from typing import NamedTuple

import numpy as np

from psom.arrays import Flags, Floats, Integers
from psom.core.kernel.basis import read_point
from psom.core.kernel.descent import Descent, Inputs, descend, descent_rows, take_descent
from psom.core.kernel.jit import compiled, entry_point
from psom.core.kernel.lanes import LANES, Rows, after, get, load, put, splat, store, where
from psom.core.kernel.layout import Grid, take_stencil
from psom.core.kernel.manifold import NO, write_values
from psom.core.kernel.seeds import Seeds, best_seed, score_distances, score_rivals, start_at

SAME_PLACE = 1e-4  # In half widths of the lattice.
TIE_ROUNDINGS = 1e3
_EDGE = 1 + 1e-7
_TIE = 1e-7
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


class Problem(NamedTuple):
    """All that stays the same from query to query."""

    grid: Grid
    table: Floats
    inputs: Inputs
    seeds: Seeds
    shortcut: Shortcut


def search_rows(seeds: Seeds) -> int:
    return descent_rows(seeds.ndim, seeds.size) + 1 + 2 * _RIVALS + seeds.blocks + 2


@compiled
def _harvest(
    ndim: int, inputs: Inputs, work: Descent, lane: int, found: Found, query: int, rival: bool
) -> None:
    """Keep the least residual; on a tie the match inside, then the more central."""
    residual, converged = np.sqrt(get(work.cost, 0, lane)), get(work.converged, 0, lane) > 0
    extent, flags, ambiguous = 0.0, found.flags, False
    for axis in range(ndim):
        extent = max(extent, abs(get(work.point, axis, lane)))
    inside = extent <= _EDGE
    if not (converged or inside):
        residual = np.inf
    tie = _TIE * residual + TIE_ROUNDINGS * inputs.rounding
    if rival and not residual + tie < found.residual[query]:
        if not converged or residual - tie > found.residual[query]:
            return
        if flags[query, IS_CONVERGED]:
            held_extent = apart = 0.0
            for axis in range(ndim):
                held = found.coordinates[query, axis]
                held_extent = max(held_extent, abs(held))
                apart = max(apart, abs(get(work.point, axis, lane) - held))
            if apart <= max(SAME_PLACE, inputs.border_zone):
                return
            ambiguous = inside == flags[query, IS_INSIDE]
            if extent >= held_extent:
                flags[query, IS_AMBIGUOUS] |= ambiguous
                return
    found.residual[query], flags[query, IS_CONVERGED] = residual, converged
    flags[query, IS_INSIDE], flags[query, IS_AMBIGUOUS] = inside and converged, ambiguous
    for axis in range(ndim):
        found.coordinates[query, axis] = get(work.point, axis, lane)


@compiled
def _pose(size: int, queries: Floats, row: int, work: Descent, lane: int) -> None:
    for index in range(size):
        put(work.target, index, lane, queries[max(row, 0), index])


@entry_point
def complete(
    problem: Problem,
    queries: Floats,
    wanted: Integers,
    found: Found,
    out: Floats,
    first: int,
    memory: Floats,
) -> None:
    """Match queries `first` onwards of a batch, and write their values as `evaluate` does.

    If coordinates follow the inputs in each row, the match is the minimum below them.
    """
    grid, table, inputs, seeds, shortcut = problem
    ndim, size = seeds.ndim, seeds.size
    stencil, rows = take_stencil(grid, memory)
    work, known = take_descent(ndim, size, rows)
    lane_numbers, owners, rivals = stencil.lane_numbers, after(known, 1), after(known, 1 + _RIVALS)
    scores, started = after(rivals, _RIVALS), queries.shape[1] > size

    for block in range(0, len(queries), LANES):
        count = min(LANES, len(queries) - block)
        for lane in range(LANES):
            _pose(size, queries, block + min(lane, count - 1), work, lane)
        present = splat(0.0)
        for index in range(size):
            present += where(load(work.target, index) <= np.inf, 1.0, 0.0)
        store(known, 0, present)
        active = (load(lane_numbers, 0) < float(count)) & (present >= float(ndim))
        if started:
            read_point(grid, queries, block, size, stencil)
        else:
            _start(problem, work, known, count, scores, stencil.point)

        # The first round holds the queries in order, and later rounds their rivals.
        reach, done, listed = 1.0 if len(shortcut.start) else seeds.spacing, -LANES, 0
        while done < listed:
            descend(grid, table, inputs, stencil, work, active, reach)
            for lane in range(count if done < 0 else min(LANES, listed - done)):
                owner = lane if done < 0 else int(get(owners, 0, done + lane))
                query = first + block + owner
                _harvest(ndim, inputs, work, lane, found, query, done >= 0)
                if done >= 0 or started or get(known, 0, lane) < ndim:
                    continue
                residual = found.residual[query] if found.flags[query, IS_INSIDE] else np.inf
                if residual < shortcut.safe_residual and get(known, 0, lane) == size:
                    continue
                if score_rivals(seeds, inputs.weights, work, lane, scores):
                    exact = residual < TIE_ROUNDINGS * inputs.rounding
                    for _ in range(_RIVALS_OF_EXACT_MATCH if exact else _RIVALS):
                        seed = best_seed(seeds, scores)
                        if not get(scores, 0, seed) < np.inf:
                            break
                        put(scores, 0, seed, np.inf)
                        put(owners, 0, listed, lane)
                        put(rivals, 0, listed, seed)
                        listed += 1
            reach, done = seeds.spacing, done + LANES
            active = load(lane_numbers, 0) < float(listed - done)
            for lane in range(min(LANES, listed - done)):
                _pose(size, queries, block + int(get(owners, 0, done + lane)), work, lane)
                start_at(seeds, int(get(rivals, 0, done + lane)), stencil.point, lane)

        for lane in range(count):
            _finish(grid, found, first + block + lane, stencil.point, lane)
        if len(wanted):
            total = len(found.residual)
            write_values(grid, table, wanted, stencil, out, first + block, count, total, NO)


@compiled
def _start(
    problem: Problem, work: Descent, known: Rows, count: int, scores: Rows, point: Rows
) -> None:
    """Start from the affine fit where there is one, and else from the nearest seed."""
    seeds, affine = problem.seeds, problem.shortcut.start
    for axis in range(seeds.ndim):
        start = splat(0.0)
        if len(affine):
            start = splat(affine[axis, seeds.size])
            for index in range(seeds.size):
                start += affine[axis, index] * load(work.target, index)
        store(point, axis, start)
    for lane in range(count):
        if seeds.ndim <= get(known, 0, lane) < seeds.size + (len(affine) == 0):
            score_distances(seeds, problem.inputs.weights, work.target, lane, scores)
            start_at(seeds, best_seed(seeds, scores), point, lane)


@compiled
def _finish(grid: Grid, found: Found, query: int, point: Rows, lane: int) -> None:
    """Put a query's match into its lane, and into the lattice's units. No match gives NaN."""
    blank = 0.0 if found.flags[query, IS_CONVERGED] else np.nan
    found.residual[query] += blank
    for axis in range(len(grid.shape)):
        scaled = found.coordinates[query, axis] + blank
        put(point, axis, lane, scaled)
        found.coordinates[query, axis] = grid.box[axis, 0] + grid.box[axis, 1] * scaled
