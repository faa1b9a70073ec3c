"""The manifold w(s) = sum over nodes a of H(s, a) w_a, and its derivatives.

The sum is contracted plane by plane, in registers. The lanes hold one component of many queries
or, `across`, many components of one query, whichever wastes fewer of them.
"""

from psom.arrays import Floats, Integers
from psom.core.kernel.basis import place, read_point
from psom.core.kernel.jit import compiled, entry_point, interpretable
from psom.core.kernel.lanes import (
    LANES,
    Lanes,
    Rows,
    as_rows,
    count_lanes,
    get,
    load,
    put,
    skip,
    splat,
    store,
    where,
)
from psom.core.kernel.layout import Grid, Stencil, take_stencil

# The columns of a selection of variables, which has a row for each.
COLUMN, SIZE, BEGIN = range(3)  # In the table; in components; among the selected components.

_LOOP_OVERHEAD = 12  # In the time that one node takes.


@compiled
def _factor(rows: Rows, row: int, lane: int, across: bool) -> Lanes:
    return splat(get(rows, row, lane)) if across else load(rows, row)


@compiled
def _contract(
    grid: Grid, weights: Rows, pitch: int, stencil: Stencil, lane: int, slopes: bool, across: bool
) -> None:
    """Fill `stencil.sums` from the sub-grid at `weights`, whose nodes lie `pitch` floats apart."""
    ndim, sums, products = len(grid.shape), stencil.sums, stencil.plane_factors
    (lines, width), slots = grid.plane_window, max(ndim - 1, 1)
    total, total_inner, total_outer = splat(0.0), splat(0.0), splat(0.0)
    for plane in range(max(len(grid.planes), 1)):  # `max` spares each loop its test for no trips.
        value, inner, outer = splat(0.0), splat(0.0), splat(0.0)
        at = skip(weights, grid.planes[plane] * pitch)
        for line in range(max(lines, 1)):
            line_value, line_slope = splat(0.0), splat(0.0)
            for node in range(max(width, 1)):
                here = skip(at, node * pitch)
                weight = load(here, 0) if across else splat(get(here, 0, 0))
                line_value += weight * _factor(stencil.factors, 2 * node, lane, across)
                line_slope += weight * _factor(stencil.factors, 2 * node + 1, lane, across)
            at = skip(at, grid.line_nodes * pitch)
            factor = _factor(stencil.outer_factors, 2 * line, lane, across)
            value += line_value * factor
            inner += line_slope * factor
            outer += line_value * _factor(stencil.outer_factors, 2 * line + 1, lane, across)
        product = _factor(products, plane * slots, lane, across)
        total += value * product
        total_inner += inner * product
        total_outer += outer * product
        for slot in range(1, slots if slopes else 1):
            so_far = load(sums, slot) if plane else splat(0.0)
            store(
                sums, slot, so_far + value * _factor(products, plane * slots + slot, lane, across)
            )
    if slopes:  # Otherwise the compiler drops all that leads up to them.
        store(sums, ndim - 1, total_outer)
        store(sums, ndim, total_inner)
    store(sums, 0, total)


@compiled
def _copy(sums: Rows, slots: int, count: int, out: Rows, per_slot: int, per_lane: int) -> None:
    for slot in range(slots):
        if per_lane == 1 and count == LANES:
            store(skip(out, slot * per_slot), 0, load(sums, slot))
        else:
            for lane in range(count):
                put(out, 0, slot * per_slot + lane * per_lane, get(sums, slot, lane))


@compiled
def contract(
    grid: Grid,
    table: Floats,
    variable: Integers,
    stencil: Stencil,
    count: int,
    slopes: bool,
    out: Rows,
    strides: tuple[int, int, int],
) -> None:
    """Write a variable's values, each with its derivatives if asked, for the first `count` lanes.

    `strides` are those of `out` per lane, per component and per derivative. Lanes that are not
    busy may be left as they were.
    """
    per_query, per_component, per_slot = strides
    size, pitch, slots = variable[SIZE], table.shape[1], len(grid.shape) + 1 if slopes else 1
    weights, work = as_rows(table, variable[COLUMN]), grid.window_nodes + _LOOP_OVERHEAD
    cost_along = size * (work + slots * count * (per_query > 1))
    cost_across = -(-size // LANES) * work + slots * size * (per_component > 1)
    if not grid.local and cost_along <= cost_across * count_lanes(load(stencil.busy, 0) > 0.0):
        for index in range(size):
            _contract(grid, skip(weights, index), pitch, stencil, count, slopes, False)
            _copy(stencil.sums, slots, count, skip(out, index * per_component), per_slot, per_query)
        return
    for lane in range(count):
        corner = skip(weights, int(get(stencil.corner, 0, lane)) * pitch)
        for index in range(0, size if get(stencil.busy, 0, lane) else 0, LANES):
            _contract(grid, skip(corner, index), pitch, stencil, lane, slopes, True)
            to = skip(out, lane * per_query + index * per_component)
            _copy(stencil.sums, slots, min(LANES, size - index), to, per_slot, per_component)


@compiled
def write_values(
    grid: Grid,
    table: Floats,
    wanted: Integers,
    stencil: Stencil,
    out: Floats,
    query: int,
    count: int,
    total: int,
    slopes: bool,
) -> None:
    """Write the first `count` lanes as queries `query` onwards. See `evaluate`."""
    slots = len(grid.shape) + 1 if slopes else 1
    store(stencil.busy, 0, where(load(stencil.lane_numbers, 0) < float(count), 1.0, 0.0))
    place(grid, stencil)
    for index in range(len(wanted)):
        size = wanted[index, SIZE]
        block = as_rows(out, (total * wanted[index, BEGIN] + query * size) * slots)
        strides = size * slots, slots, 1
        if slopes:  # Two copies, so that plain values pay nothing for derivatives.
            contract(grid, table, wanted[index], stencil, count, True, block, strides)
        else:
            contract(grid, table, wanted[index], stencil, count, False, block, strides)


@entry_point
@interpretable("out", us_per_value=15)
def evaluate(
    grid: Grid,
    table: Floats,
    wanted: Integers,
    coordinates: Floats,
    out: Floats,
    first: int,
    total: int,
    slopes: bool,
    memory: Floats,
) -> None:
    """Write the values for queries `first` onwards of a batch of `total`.

    `table` holds the weights, a row per node, and may be read up to LANES floats past the last.
    `out` holds one C-ordered block per wanted variable. With `slopes`, each value is followed by
    its derivatives along the scaled axes.
    """
    stencil, _ = take_stencil(grid, memory)
    for block in range(0, len(coordinates), LANES):
        count = min(LANES, len(coordinates) - block)
        read_point(grid, coordinates, block, 0, stencil)
        write_values(grid, table, wanted, stencil, out, first + block, count, total, slopes)
