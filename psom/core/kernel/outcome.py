"""What a search keeps of its descents: the best match of each query, and what is known of it."""

from typing import NamedTuple

import numpy as np

from psom.arrays import Flags, Floats
from psom.core.kernel.descent import Descent, Inputs
from psom.core.kernel.jit import compiled
from psom.core.kernel.lanes import Rows, get, put
from psom.core.kernel.layout import Grid

SAME_PLACE = 1e-4  # In half widths of the lattice.
TIE_ROUNDINGS = 1e3
_EDGE = 1 + 1e-7
_TIE = 1e-7

# The columns of `Found.flags`.
IS_CONVERGED, IS_INSIDE, IS_AMBIGUOUS = range(3)


class Found(NamedTuple):
    coordinates: Floats
    residual: Floats
    flags: Flags


@compiled
def is_exact(inputs: Inputs, residual: float) -> bool:
    return residual < TIE_ROUNDINGS * inputs.rounding


@compiled
def harvest(
    ndim: int, inputs: Inputs, work: Descent, lane: int, found: Found, query: int, rival: bool
) -> bool:
    """Keep the least residual; on a tie the match inside, then the more central.

    Return whether a rival has ended in another minimum inside the lattice than the one held.
    """
    residual, converged = np.sqrt(get(work.cost, 0, lane)), get(work.converged, 0, lane) > 0
    flags, extent, held_extent, apart = found.flags, 0.0, 0.0, 0.0
    for axis in range(ndim):
        extent = max(extent, abs(get(work.point, axis, lane)))
    inside, ambiguous, another = extent <= _EDGE, False, False
    if not (converged or inside):
        residual = np.inf
    if rival:
        for axis in range(ndim):
            held = found.coordinates[query, axis]
            held_extent = max(held_extent, abs(held))
            apart = max(apart, abs(get(work.point, axis, lane) - held))
        elsewhere = apart > max(SAME_PLACE, inputs.border_zone)
        another = elsewhere and converged and inside and flags[query, IS_CONVERGED]
        tie = _TIE * residual + TIE_ROUNDINGS * inputs.rounding
        if not residual + tie < found.residual[query]:
            if not converged or residual - tie > found.residual[query]:
                return another
            if flags[query, IS_CONVERGED]:
                ambiguous = elsewhere and inside == flags[query, IS_INSIDE]
                if not elsewhere or extent >= held_extent:
                    flags[query, IS_AMBIGUOUS] |= ambiguous
                    return another
    found.residual[query], flags[query, IS_CONVERGED] = residual, converged
    flags[query, IS_INSIDE], flags[query, IS_AMBIGUOUS] = inside and converged, ambiguous
    for axis in range(ndim):
        found.coordinates[query, axis] = get(work.point, axis, lane)
    return another


@compiled
def finish(
    grid: Grid, inputs: Inputs, found: Found, query: int, doubted: bool, point: Rows, lane: int
) -> None:
    """Put a query's match into its lane, and into the lattice's units. No match gives NaN."""
    converged = found.flags[query, IS_CONVERGED]
    if doubted and converged and not is_exact(inputs, found.residual[query]):
        found.flags[query, IS_AMBIGUOUS] = True
    blank = 0.0 if converged else np.nan
    found.residual[query] += blank
    for axis in range(len(grid.shape)):
        scaled = found.coordinates[query, axis] + blank
        put(point, axis, lane, scaled)
        found.coordinates[query, axis] = grid.box[axis, 0] + grid.box[axis, 1] * scaled
