"""The manifold w(s) = sum over nodes a of H(s, a) w_a, and its derivatives.

H is a product of one Lagrange polynomial per axis, so the sum is contracted axis by axis. The
polynomials stay in product form, which keeps full precision at high degree.
"""

from psom.arrays import Floats, Integers
from psom.core.kernel.jit import compiled, entry_point
from psom.core.kernel.lanes import LANES, gather, load, splat, store, where
from psom.core.kernel.layout import Grid, Stencil, take_stencil


@compiled
def place(grid: Grid, stencil: Stencil) -> None:
    """Pick each lane's sub-grid, and compute the Lagrange factors at `stencil.point`."""
    basis, corner, first = stencil.basis, splat(0.0), 0
    for axis in range(len(grid.shape)):
        width, position = grid.window[axis], load(stencil.point, axis)
        spare, stride = grid.shape[axis] - width, 1
        while stride <= spare:
            stride *= 2
        start = splat(0.0)
        while stride > 1:
            stride //= 2
            border = gather(grid.borders, axis, stride, start)
            start += where(position - border >= 0.0, stride, 0.0)
        corner = corner * float(grid.shape[axis]) + start

        # Each factor is the product of the gaps to the nodes before it and to those after it.
        product, slope = splat(1.0), splat(0.0)
        for node in range(width):
            store(basis, first + 2 * node, product)
            store(basis, first + 2 * node + 1, slope)
            knot = gather(grid.nodes, axis, node, start) if spare else splat(grid.nodes[axis, node])
            slope = slope * (position - knot) + product
            product *= position - knot
        product, slope = splat(1.0), splat(0.0)
        for node in range(width - 1, -1, -1):
            if spare:
                knot = gather(grid.nodes, axis, node, start)
                scale = gather(grid.barycentric, axis, node, start * float(width))
            else:
                knot, scale = splat(grid.nodes[axis, node]), splat(grid.barycentric[axis, node])
            row = first + 2 * node
            before = load(basis, row)
            store(basis, row, scale * before * product)
            store(basis, row + 1, scale * (load(basis, row + 1) * product + before * slope))
            slope = slope * (position - knot) + product
            product *= position - knot
        first += 2 * width
    store(stencil.corner, 0, corner)


@compiled
def contract(grid: Grid, table: Floats, component: int, stencil: Stencil, slopes: bool) -> None:
    """Leave one component's value, and its derivatives if asked, at the top of `stencil.sums`."""
    basis, sums, ndim = stencil.basis, stencil.sums, len(grid.shape)
    weights, corner = table[component], load(stencil.corner, 0)
    width, runs, pitch = grid.window[ndim - 1], len(grid.runs), ndim + 1
    first = len(basis) - 2 * width
    for run in range(runs):
        value, slope, begin = splat(0.0), splat(0.0), grid.runs[run]
        for node in range(width):
            if grid.local:
                weight = gather(table, component, begin + node, corner)
            else:
                weight = splat(weights[begin + node])
            value += weight * load(basis, first + 2 * node)
            if slopes:
                slope += weight * load(basis, first + 2 * node + 1)
        store(sums, run * pitch, value)
        if slopes:
            store(sums, run * pitch + ndim, slope)

    for axis in range(ndim - 2, -1, -1):
        width = grid.window[axis]
        first -= 2 * width
        runs //= width
        for run in range(runs):
            value, slope, begin = splat(0.0), splat(0.0), run * width * pitch
            for node in range(width):
                term = load(sums, begin + node * pitch)
                value += term * load(basis, first + 2 * node)
                if slopes:
                    slope += term * load(basis, first + 2 * node + 1)
            store(sums, run * pitch, value)
            if slopes:
                store(sums, run * pitch + 1 + axis, slope)
                for later in range(axis + 2, pitch):
                    slope = splat(0.0)
                    for node in range(width):
                        term = load(sums, begin + node * pitch + later)
                        slope += term * load(basis, first + 2 * node)
                    store(sums, run * pitch + later, slope)


@entry_point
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
    """Write values, or derivatives, for queries `first` onwards of a batch of `total`.

    `table` holds the weights, a row per component. `out` holds one C-ordered block per variable.
    Each row of `wanted` gives a component's row in `table`, the row of `wanted` at which its
    variable begins, and that variable's size.
    """
    stencil, _ = take_stencil(grid, memory)
    ndim = len(grid.shape)
    for block in range(0, len(coordinates), LANES):
        count = min(LANES, len(coordinates) - block)
        for axis in range(ndim):
            for lane in range(count):
                stencil.point[axis, lane] = coordinates[block + lane, axis] - grid.box[axis, 0]
            store(stencil.point, axis, load(stencil.point, axis) / grid.box[axis, 1])
        place(grid, stencil)
        for index in range(len(wanted)):
            contract(grid, table, wanted[index, 0], stencil, slopes)
            begin, size = wanted[index, 1], wanted[index, 2]
            slot = total * begin + (first + block) * size + index - begin
            if slopes:
                for axis in range(ndim):
                    for lane in range(count):
                        slope = stencil.sums[1 + axis, lane] / grid.box[axis, 1]
                        out[(slot + lane * size) * ndim + axis] = slope
            else:
                for lane in range(count):
                    out[slot + lane * size] = stencil.sums[0, lane]
