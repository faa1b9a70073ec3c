"""Levenberg-Marquardt descent on |W (w(s) - x)|^2, from one start per lane."""

from typing import NamedTuple

import numpy as np

from psom.arrays import Floats, Integers
from psom.core.kernel.basis import place
from psom.core.kernel.jit import compiled
from psom.core.kernel.lanes import (
    LANES,
    Lanes,
    Mask,
    Rows,
    after,
    any_lane,
    larger,
    load,
    splat,
    store,
    where,
)
from psom.core.kernel.layout import Grid, Stencil
from psom.core.kernel.manifold import BEGIN, contract

MAX_STEPS = 300
_TOLERANCE = 1e-9  # On the distance that is left to go, in half widths of the lattice.
_NEARLY_THERE = 1e-4
_FIRST_DAMPING = 1e-4
_DEPENDENT_PIVOT = 1e-13
_FREE_CROSSINGS = 8


class Inputs(NamedTuple):
    """The components that are known, and the scales on which they are judged."""

    variables: Integers  # A selection, as in `manifold`.
    weights: Floats  # 1 / sigma.
    rounding: float  # Weighted values that differ by less are the same.
    border_zone: float  # How far the jump between two sub-grids may move a solution.


class Descent(NamedTuple):
    """Scratch rows of a descent. The caller sets `target` and the stencil's point."""

    target: Rows  # NaN where a component is missing.
    values: Rows  # Per component: its value, then its derivative along each axis.
    tangent: Rows  # The same for the weighted miss.
    normal: Rows  # The lower triangle of [miss, J]' [miss, J] at `point`.
    factor: Rows
    scale: Rows
    step: Rows
    point: Rows
    cost: Rows
    converged: Rows


def descent_rows(ndim: int, inputs: int) -> int:
    return inputs * (2 * ndim + 3) + (ndim + 1) ** 2 + ndim * (ndim + 3) + 2


@compiled
def take_descent(ndim: int, inputs: int, target: Rows) -> tuple[Descent, Rows]:
    values = after(target, inputs)
    tangent = after(values, inputs * (ndim + 1))
    normal = after(tangent, inputs * (ndim + 1))
    factor = after(normal, (ndim + 1) * (ndim + 1))
    scale = after(factor, ndim * ndim)
    step = after(scale, ndim)
    point = after(step, ndim)
    cost = after(point, ndim)
    converged = after(cost, 1)
    work = Descent(target, values, tangent, normal, factor, scale, step, point, cost, converged)
    return work, after(converged, 1)


@compiled
def _linearise(grid: Grid, table: Floats, inputs: Inputs, stencil: Stencil, work: Descent) -> Lanes:
    """Fill `work.tangent` at the stencil's point, and return the cost there."""
    pitch, cost = len(grid.shape) + 1, splat(0.0)
    place(grid, stencil)
    count = LANES
    for index in range(len(inputs.variables)):
        values = after(work.values, inputs.variables[index, BEGIN] * pitch)
        strides = 1, pitch * count, count
        contract(grid, table, inputs.variables[index], stencil, count, True, values, strides)
    for index in range(len(inputs.weights)):
        target, values = load(work.target, index), after(work.values, index * pitch)
        weight = where(target <= np.inf, inputs.weights[index], 0.0)
        miss = where(target <= np.inf, weight * (load(values, 0) - target), 0.0)
        cost += miss * miss
        store(work.tangent, index * pitch, miss)
        for slot in range(1, pitch):
            store(work.tangent, index * pitch + slot, weight * load(values, slot))
    return cost


@compiled
def _accept(ndim: int, inputs: int, work: Descent, trial: Rows, accepted: Mask) -> None:
    """Move the accepted lanes to the trial point, with its normal equations."""
    pitch = ndim + 1
    for row in range(1, pitch):
        for column in range(row + 1):
            total = splat(0.0)
            for index in range(inputs):
                tangent = after(work.tangent, index * pitch)
                total += load(tangent, row) * load(tangent, column)
            slot = row * pitch + column
            store(work.normal, slot, where(accepted, total, load(work.normal, slot)))
        axis = row - 1
        store(work.point, axis, where(accepted, load(trial, axis), load(work.point, axis)))
        diagonal = load(work.normal, row * pitch + row)
        store(work.scale, axis, larger(diagonal, load(work.scale, axis)))


@compiled
def _solve(ndim: int, work: Descent, damping: Lanes, floor: float) -> Mask:
    """Solve (J'J + damping * scale) step = J' miss by LDL'. Return the lanes of full rank."""
    factor, step, regular = work.factor, work.step, damping >= 0.0
    for row in range(ndim):
        begin = (row + 1) * (ndim + 1)
        diagonal = load(work.normal, begin + 1 + row)
        pivot, right = diagonal + damping * load(work.scale, row), load(work.normal, begin)
        for column in range(row):
            # L D is kept above the diagonal, L below it and 1 / D on it.
            entry = load(work.normal, begin + 1 + column)
            for inner in range(column):
                entry -= load(factor, inner * ndim + row) * load(factor, column * ndim + inner)
            lower = entry * load(factor, column * ndim + column)
            store(factor, column * ndim + row, entry)
            store(factor, row * ndim + column, lower)
            pivot -= entry * lower
            right -= lower * load(step, column)
        smallest = _DEPENDENT_PIVOT * diagonal + floor
        regular = regular & (pivot > smallest)
        store(factor, row * ndim + row, 1.0 / larger(pivot, smallest))
        store(step, row, right)
    for row in range(ndim - 1, -1, -1):
        right = load(step, row) * load(factor, row * ndim + row)
        for later in range(row + 1, ndim):
            right -= load(factor, later * ndim + row) * load(step, later)
        store(step, row, right)
    return regular


@compiled
def descend(
    grid: Grid,
    table: Floats,
    inputs: Inputs,
    stencil: Stencil,
    work: Descent,
    active: Mask,
    first_reach: float,
) -> None:
    """Descend in the active lanes. Leaves `point`, `cost`, `converged` and `tangent` in `work`."""
    ndim, cost, promised, converged = len(grid.shape), splat(np.inf), splat(1.0), splat(0.0)
    damping, reach, last_length = splat(0.0), splat(first_reach), splat(0.0)
    corner, noise = splat(0.0), 1e-3 * inputs.rounding
    for axis in range(ndim):
        store(work.scale, axis, 0.0)

    for steps in range(MAX_STEPS):
        store(stencil.busy, 0, where(active, 1.0, 0.0))
        trial_cost = _linearise(grid, table, inputs, stencil, work)
        gain = (cost - trial_cost) / promised
        if grid.local and steps < _FREE_CROSSINGS:
            # The jump at a border may raise the cost although the solution lies just beyond it.
            moved = load(stencil.corner, 0) - corner
            gain = where((moved * moved > 0.0) & (last_length < inputs.border_zone), 1.0, gain)
        accepted = active & (gain > 0.0)
        _accept(ndim, len(inputs.weights), work, stencil.point, accepted | (splat(steps) < 1.0))
        cost = where(accepted, trial_cost, cost)
        corner = where(accepted, load(stencil.corner, 0), corner)
        change = 2.0 * gain - 1.0  # Nielsen's rule for the damping.
        change = where(accepted, larger(1.0 - change * change * change, 0.2), 4.0)
        damping = change * where(change > 1.0, larger(damping, _FIRST_DAMPING), damping)
        reach = where(accepted, larger(2.0 * last_length, reach), reach)

        regular = _solve(ndim, work, damping, inputs.rounding * inputs.rounding)
        if steps == 0:
            # A polynomial map that is singular at an arbitrary point is singular everywhere.
            active = accepted & regular & (cost < np.inf)
            cost = where(active, cost, np.inf)
        length, downhill, braking = splat(0.0), splat(0.0), splat(0.0)
        for axis in range(ndim):
            step = load(work.step, axis)
            length = larger(length, larger(step, 0.0 - step))
            downhill += step * load(work.normal, (axis + 1) * (ndim + 1))
            braking += step * step * load(work.scale, axis)
        part = where(length > reach, reach / length, 1.0)
        promised = larger(part * (2.0 * downhill - part * (downhill - damping * braking)), 1e-300)

        # Steps that shrink by a factor r leave length * r / (1 - r) to go.
        shrinking = length * length < _TOLERANCE * (last_length - length)
        lost_in_rounding = promised * promised < noise * noise * cost
        # The last step is taken unchecked, except by a lane that may be up against a border.
        trusted = damping <= (0.0 if grid.local else np.inf)
        close = ((shrinking & trusted) | lost_in_rounding) & (length < _NEARLY_THERE)
        arrived = active & ((length < 0.01 * _TOLERANCE) | close)
        for axis in range(ndim):
            point = load(work.point, axis)
            trial = where(active, point - part * load(work.step, axis), point)
            store(stencil.point, axis, trial)
            store(work.point, axis, where(arrived & trusted, trial, point))
        cost = where(arrived & trusted, larger(cost - promised, 0.0), cost)
        converged = where(arrived, 1.0, converged)
        active, last_length = active & ~arrived, part * length
        if not any_lane(active):
            break
    store(work.cost, 0, cost)
    store(work.converged, 0, converged)
