"""The paper's direct T-PSOM: one set-up's observations as the weights of a lattice."""

import numpy as np

from psom.arrays import Floats
from psom.core.psom import PSOM
from psom.errors import InputError
from psom.rig.geometry.polynomials import fit_smooth
from psom.rig.geometry.resection import fit_dlt, seen_by_any
from psom.rig.geometry.workspace import RobotGrid, find_grid
from psom.rig.model.joint_map import unwrap
from psom.rig.recording import JOINTS, POSITION, Recording


def seen_rows(recording: Recording) -> Recording:
    """The rows in which at least one camera saw the light."""
    seen = seen_by_any(recording.pixels.values())
    return recording if seen.all() else recording[seen]


def direct(recording: Recording, grid: RobotGrid | None = None) -> PSOM:
    """The T-PSOM of one set-up, with the variables position, joints (if any) and each camera.

    On a full grid the weights are the observations themselves. Otherwise a smooth trend through
    the observations carries each one to its node and fills the nodes that have none.
    """
    rows = seen_rows(recording)
    if not len(rows):
        raise InputError(f"{recording.source} holds no pixels.")
    grid = grid or find_grid(rows.position_mm)
    position_mm, samples = rows.position_mm, dict(rows.pixels)
    if rows.joints_deg is not None and np.isfinite(rows.joints_deg).all(axis=1).any():
        samples = {JOINTS: unwrap(position_mm, rows.joints_deg), **samples}
    means = grid.exact_means(position_mm, np.hstack(list(samples.values())))
    weights, start = {POSITION: grid.positions_mm()}, 0
    for name, values in samples.items():
        weights[name] = means[..., start : (start := start + values.shape[1])]
        if np.isnan(weights[name]).any():
            fill = _carried if name == JOINTS else _carried_pixels
            weights[name] = fill(grid, position_mm, values)
    return PSOM(grid.lattice, weights)


def _carried_pixels(grid: RobotGrid, position_mm: Floats, pixels: Floats) -> Floats:
    # Perspective is most of the curvature, and a DLT extrapolates it with little noise.
    dlt = fit_dlt(position_mm, pixels)
    rest = _carried(grid, position_mm, pixels - dlt.project(position_mm))
    return dlt.project(grid.positions_mm()) + rest


def _carried(grid: RobotGrid, position_mm: Floats, values: Floats) -> Floats:
    coordinates = grid.coordinates(position_mm)
    trend = fit_smooth(grid.lattice, coordinates, values)
    rest = grid.node_means(position_mm, values - trend.at(coordinates))
    return trend.at(grid.lattice.grid()) + np.nan_to_num(rest)
