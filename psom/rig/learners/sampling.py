"""From a fitted model to a PSOM: the smallest lattice that reproduces it."""

from collections.abc import Callable

import numpy as np

from psom.arrays import Floats
from psom.core.psom import PSOM
from psom.rig.geometry.workspace import RobotGrid

MOST_NODES = 12  # along an axis
LEAST_LOSS = 3e-5  # of the readings' spread: exact data need no finer lattice

_LOSS_IN_NOISES = 0.12  # what the lattice may add; in quadrature that is under 1% more error
_PROBES = 300


def probes_mm(grid: RobotGrid, position_mm: Floats) -> Floats:
    """Points across the workspace. Scattered rows need not fill their box."""
    random = np.random.default_rng(0)
    if grid.regular:
        low, high = grid.lattice.bounds.T
        return grid.span.positions(random.uniform(low, high, (_PROBES, len(low))))
    first, second = random.choice(np.unique(position_mm, axis=0), (2, _PROBES))
    return first + random.beta(0.5, 0.5, (_PROBES, 1)) * (second - first)


def faithful_grid(
    box: RobotGrid,
    readings: Callable[[Floats], Floats],
    noise: Floats,
    at_mm: Floats,
    fewest: int = 3,
) -> RobotGrid:
    """The box with enough nodes for `readings`, which maps positions (n, 3) to (n, components)."""
    wanted, coordinates = readings(at_mm), box.coordinates(at_mm)
    allowed = np.maximum(_LOSS_IN_NOISES * noise, LEAST_LOSS * wanted.std(axis=0))
    for count in range(fewest, MOST_NODES + 1):
        grid = box.resampled([count] * box.span.ndim)
        weights = readings(grid.positions_mm().reshape(-1, 3)).reshape(*grid.lattice.shape, -1)
        lost = PSOM(grid.lattice, {"": weights}).evaluate(coordinates)[""] - wanted
        if np.mean((lost / allowed) ** 2) <= 1:
            break
    return grid
