"""The best match s* = argmin |W (w(s) - x)| over the whole manifold.

Every query descends from one start. Unless that match is known to be the only one, it then has to
stand against descents from every part of the lattice that could hold a match as good.
"""

from typing import NamedTuple

import numpy as np

from psom.arrays import Floats, Integers
from psom.core.kernel.basis import read_point
from psom.core.kernel.descent import Descent, Inputs, descend, descent_rows, take_descent
from psom.core.kernel.jit import NO, compiled, entry_point
from psom.core.kernel.lanes import LANES, Rows, after, get, load, put, splat, store, where
from psom.core.kernel.layout import Grid, take_stencil
from psom.core.kernel.manifold import write_values
from psom.core.kernel.outcome import IS_INSIDE, Found, finish, harvest, is_exact
from psom.core.kernel.seeds import Seeds, best_seed, score_distances, score_rivals, start_at

_RIVALS_OF_EXACT_MATCH, _RIVALS = 8, 96
_ALL_TRIED, _SOME_UNTRIED, _UNTRIED_AND_FOLDED = 0.0, 1.0, 2.0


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


class Contest(NamedTuple):
    """Scratch rows for a block of queries and the seeds that are to challenge their matches."""

    known: Rows  # How many of each query's components are present.
    doubt: Rows
    owners: Rows  # The queue: the lane of a query, and in `rivals` a seed.
    rivals: Rows
    scores: Rows


def search_rows(seeds: Seeds) -> int:
    return descent_rows(seeds.ndim, seeds.size) + 2 + 2 * _RIVALS + seeds.blocks + 2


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
    ndim, size, started = seeds.ndim, seeds.size, queries.shape[1] > seeds.size
    stencil, rows = take_stencil(grid, memory)
    work, rows = take_descent(ndim, size, rows)
    queue = after(rows, 2)
    contest = Contest(rows, after(rows, 1), queue, after(queue, _RIVALS), after(queue, 2 * _RIVALS))

    for block in range(0, len(queries), LANES):
        count, known = min(LANES, len(queries) - block), splat(0.0)
        for lane in range(LANES):
            _pose(size, queries, block + min(lane, count - 1), work, lane)
        for index in range(size):
            known += where(load(work.target, index) <= np.inf, 1.0, 0.0)
        store(contest.known, 0, known)
        store(contest.doubt, 0, _ALL_TRIED)
        active = (load(stencil.lane_numbers, 0) < float(count)) & (known >= float(ndim))
        if started:
            read_point(grid, queries, block, size, stencil)
        else:
            _start(problem, work, contest, count, stencil.point)

        # The first round holds the queries in order, and later rounds their rivals.
        reach, done, listed = 1.0 if len(shortcut.start) else seeds.spacing, -LANES, 0
        while done < listed:
            descend(grid, table, inputs, stencil, work, active, reach)
            for lane in range(count if done < 0 else min(LANES, listed - done)):
                owner = lane if done < 0 else int(get(contest.owners, 0, done + lane))
                query = first + block + owner
                folded = harvest(ndim, inputs, work, lane, found, query, done >= 0)
                if folded and get(contest.doubt, 0, owner) == _SOME_UNTRIED:
                    put(contest.doubt, 0, owner, _UNTRIED_AND_FOLDED)
                if done < 0 and not started:
                    residual = found.residual[query] if found.flags[query, IS_INSIDE] else np.inf
                    listed = _list_rivals(problem, work, contest, lane, residual, listed)
            reach, done = seeds.spacing, done + LANES
            active = load(stencil.lane_numbers, 0) < float(listed - done)
            for lane in range(min(LANES, listed - done)):
                _pose(size, queries, block + int(get(contest.owners, 0, done + lane)), work, lane)
                start_at(seeds, int(get(contest.rivals, 0, done + lane)), stencil.point, lane)

        for lane in range(count):
            doubted = get(contest.doubt, 0, lane) == _UNTRIED_AND_FOLDED
            finish(grid, inputs, found, first + block + lane, doubted, stencil.point, lane)
        if len(wanted):
            total = len(found.residual)
            write_values(grid, table, wanted, stencil, out, first + block, count, total, NO)


@compiled
def _pose(size: int, queries: Floats, row: int, work: Descent, lane: int) -> None:
    for index in range(size):
        put(work.target, index, lane, queries[max(row, 0), index])


@compiled
def _start(problem: Problem, work: Descent, contest: Contest, count: int, point: Rows) -> None:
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
        known = get(contest.known, 0, lane)
        if known >= seeds.ndim and (known < seeds.size or not len(affine)):
            score_distances(seeds, problem.inputs.weights, work.target, lane, contest.scores)
            start_at(seeds, best_seed(seeds, contest.scores), point, lane)


@compiled
def _list_rivals(
    problem: Problem, work: Descent, contest: Contest, lane: int, residual: float, listed: int
) -> int:
    """Queue a lane's most promising rivals after the `listed` ones. Return the new length."""
    seeds, scores, known = problem.seeds, contest.scores, get(contest.known, 0, lane)
    if known < seeds.ndim or (known == seeds.size and residual < problem.shortcut.safe_residual):
        return listed
    if not score_rivals(seeds, problem.inputs.weights, work, lane, scores):
        return listed
    for _ in range(_RIVALS_OF_EXACT_MATCH if is_exact(problem.inputs, residual) else _RIVALS):
        seed = best_seed(seeds, scores)
        if not get(scores, 0, seed) < np.inf:
            return listed
        put(scores, 0, seed, np.inf)
        put(contest.owners, 0, listed, lane)
        put(contest.rivals, 0, listed, seed)
        listed += 1
    put(contest.doubt, 0, lane, _SOME_UNTRIED)
    return listed
