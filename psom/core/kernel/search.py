"""The best match s* = argmin |W (w(s) - x)| over the whole manifold.

Every query descends from one start. Unless that match is known to be the only one, it then has to
stand against descents from the seeds whose cells could hold a match as good: first from the most
promising few, and from many more if one of those ends in another minimum.
"""

from typing import NamedTuple

import numpy as np

from psom.arrays import Floats, Integers
from psom.core.kernel.basis import read_point
from psom.core.kernel.descent import Descent, Inputs, descend, descent_rows, take_descent
from psom.core.kernel.jit import compiled, entry_point, interpretable
from psom.core.kernel.lanes import LANES, Rows, after, any_lane, get, load, put, splat, store, where
from psom.core.kernel.layout import Grid, Stencil, take_stencil
from psom.core.kernel.manifold import write_values
from psom.core.kernel.outcome import IS_CONVERGED, IS_INSIDE, Found, finish, harvest, is_exact
from psom.core.kernel.seeds import Seeds, best_seed, score_distances, score_rivals, start_at

MOST_RIVALS = 96
_RIVALS_OF_EXACT_MATCH = 8
_QUEUE_END = 3 + 2 * MOST_RIVALS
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
    first_rivals: int


class Contest(NamedTuple):
    """Scratch rows for a block of queries and the seeds that are to challenge their matches."""

    known: Rows  # How many of each query's components are present.
    pending: Rows
    doubt: Rows
    owners: Rows  # The queue: the lane of a query, and in `rivals` a seed.
    rivals: Rows
    scores: Rows


def search_rows(seeds: Seeds) -> int:
    return descent_rows(seeds.ndim, seeds.size) + _QUEUE_END + seeds.blocks + 2


@entry_point
@interpretable("queries", us_per_value=300)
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
    grid, inputs, seeds = problem.grid, problem.inputs, problem.seeds
    stencil, rows = take_stencil(grid, memory)
    work, rows = take_descent(seeds.ndim, seeds.size, rows)
    owners, rivals, scores = after(rows, 3), after(rows, 3 + MOST_RIVALS), after(rows, _QUEUE_END)
    contest = Contest(rows, after(rows, 1), after(rows, 2), owners, rivals, scores)

    for block in range(0, len(queries), LANES):
        count, most = min(LANES, len(queries) - block), problem.first_rivals
        pending = load(stencil.lane_numbers, 0) < float(count)
        store(contest.doubt, 0, _ALL_TRIED)
        while any_lane(pending):
            store(contest.pending, 0, where(pending, 1.0, 0.0))
            _search(problem, queries, block, count, most, stencil, work, contest, found, first)
            again = _UNTRIED_AND_FOLDED if most < MOST_RIVALS else np.inf
            pending, most = load(contest.doubt, 0) >= again, MOST_RIVALS
            store(contest.doubt, 0, where(pending, _ALL_TRIED, load(contest.doubt, 0)))
        for lane in range(count):
            doubted = get(contest.doubt, 0, lane) == _UNTRIED_AND_FOLDED
            finish(grid, inputs, found, first + block + lane, doubted, stencil.point, lane)
        if len(wanted):
            query, total = first + block, len(found.residual)
            write_values(grid, problem.table, wanted, stencil, out, query, count, total, False)


@compiled
def _search(
    problem: Problem,
    queries: Floats,
    block: int,
    count: int,
    most: int,
    stencil: Stencil,
    work: Descent,
    contest: Contest,
    found: Found,
    first: int,
) -> None:
    """Match the pending queries of a block, each against `most` rivals at most."""
    grid, inputs, seeds, known = problem.grid, problem.inputs, problem.seeds, splat(0.0)
    ndim, size, started = seeds.ndim, seeds.size, queries.shape[1] > seeds.size
    for lane in range(LANES):
        _pose(size, queries, block + min(lane, count - 1), work, lane)
    for index in range(size):
        known += where(load(work.target, index) <= np.inf, 1.0, 0.0)
    store(contest.known, 0, known)
    active = (load(contest.pending, 0) > 0.0) & (known >= float(ndim))
    if started:
        read_point(grid, queries, block, size, stencil)
    else:
        _start(problem, work, contest, count, stencil.point)

    # The first round holds the queries in order, and later rounds their rivals.
    reach, done, listed = 1.0 if len(problem.shortcut.start) else seeds.spacing, -LANES, 0
    while done < listed:
        descend(grid, problem.table, inputs, stencil, work, active, reach)
        for lane in range(count if done < 0 else min(LANES, listed - done)):
            owner = lane if done < 0 else int(get(contest.owners, 0, done + lane))
            if not get(contest.pending, 0, owner):
                continue
            query = first + block + owner
            folded = harvest(ndim, inputs, work, lane, found, query, done >= 0)
            if folded and get(contest.doubt, 0, owner) == _SOME_UNTRIED:
                put(contest.doubt, 0, owner, _UNTRIED_AND_FOLDED)
            if done < 0 and not started:
                residual = found.residual[query] if found.flags[query, IS_INSIDE] else np.inf
                allowed = most if found.flags[query, IS_CONVERGED] else MOST_RIVALS
                listed = _list_rivals(problem, work, contest, lane, residual, allowed, listed)
        reach, done = seeds.spacing, done + LANES
        active = load(stencil.lane_numbers, 0) < float(listed - done)
        for lane in range(min(LANES, listed - done)):
            _pose(size, queries, block + int(get(contest.owners, 0, done + lane)), work, lane)
            start_at(seeds, int(get(contest.rivals, 0, done + lane)), stencil.point, lane)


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
    problem: Problem,
    work: Descent,
    contest: Contest,
    lane: int,
    residual: float,
    most: int,
    listed: int,
) -> int:
    """Queue a lane's most promising rivals after the `listed` ones. Return the new length."""
    seeds, scores, known = problem.seeds, contest.scores, get(contest.known, 0, lane)
    if known < seeds.ndim or (known == seeds.size and residual < problem.shortcut.safe_residual):
        return listed
    if not score_rivals(seeds, problem.inputs.weights, work, lane, scores):
        return listed
    exact = is_exact(problem.inputs, residual)
    for _ in range(min(most, _RIVALS_OF_EXACT_MATCH) if exact else most):
        seed = best_seed(seeds, scores)
        if not get(scores, 0, seed) < np.inf:
            return listed
        put(scores, 0, seed, np.inf)
        put(contest.owners, 0, listed, lane)
        put(contest.rivals, 0, listed, seed)
        listed += 1
    put(contest.doubt, 0, lane, _SOME_UNTRIED)
    return listed
