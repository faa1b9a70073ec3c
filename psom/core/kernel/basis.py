"""The basis functions H(s, a): a product of one Lagrange polynomial per axis.

The polynomials stay in product form, which keeps full precision at high degree.
"""

from psom.arrays import Floats
from psom.core.kernel.jit import compiled
from psom.core.kernel.lanes import (
    Lanes,
    Rows,
    gather,
    load,
    load_column,
    splat,
    store,
    where,
)
from psom.core.kernel.layout import Grid, Stencil


@compiled
def read_point(grid: Grid, rows: Floats, block: int, column: int, stencil: Stencil) -> None:
    """Scale the coordinates at `rows[block:, column:]` into the stencil's point."""
    for axis in range(len(grid.shape)):
        offset = load_column(rows, block, column + axis) - grid.box[axis, 0]
        store(stencil.point, axis, offset / grid.box[axis, 1])


@compiled
def _lagrange(grid: Grid, axis: int, position: Lanes, factors: Rows) -> Lanes:
    """Fill in one axis's factors and their slopes. Return the first node of each lane's window."""
    width = grid.window[axis]
    spare, stride, start = grid.shape[axis] - width, 1, splat(0.0)
    while stride <= spare:
        stride *= 2
    while stride > 1:
        stride //= 2
        start += where(position >= gather(grid.borders, axis, stride, start), stride, 0.0)

    # Each factor is the product of the gaps to the nodes before it and to those after it.
    product, slope = splat(1.0), splat(0.0)
    for node in range(width):
        store(factors, 2 * node, product)
        store(factors, 2 * node + 1, slope)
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
        before, before_slope = load(factors, 2 * node), load(factors, 2 * node + 1)
        store(factors, 2 * node, scale * before * product)
        store(factors, 2 * node + 1, scale * (before_slope * product + before * slope))
        slope = slope * (position - knot) + product
        product *= position - knot
    return start


@compiled
def place(grid: Grid, stencil: Stencil) -> None:
    """Pick each lane's sub-grid, and compute the factors at `stencil.point`."""
    ndim, corner, planes, products = len(grid.shape), splat(0.0), 1, stencil.plane_factors
    store(products, 0, 1.0)
    store(stencil.outer_factors, 0, 1.0)  # In case there is only one axis.
    store(stencil.outer_factors, 1, 0.0)
    for axis in range(ndim):
        factors = stencil.outer_factors if axis == ndim - 2 else stencil.factors
        start = _lagrange(grid, axis, load(stencil.point, axis), factors)
        corner = corner * float(grid.shape[axis]) + start
        if axis >= ndim - 2:
            continue
        width, pitch = grid.window[axis], ndim - 1
        for plane in range(planes - 1, -1, -1):  # Backwards, so that it can expand in place.
            for node in range(width - 1, -1, -1):
                old, new = plane * pitch, (plane * width + node) * pitch
                store(products, new + axis + 1, load(products, old) * load(factors, 2 * node + 1))
                for slot in range(axis + 1):
                    store(
                        products, new + slot, load(products, old + slot) * load(factors, 2 * node)
                    )
        planes *= width
    store(stencil.corner, 0, corner)
