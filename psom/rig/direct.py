"""The paper's direct T-PSOM: one set-up's observations as the weights of a lattice."""

import numpy as np

from psom.arrays import Floats
from psom.core.psom import PSOM
from psom.rig.joints import unwrap
from psom.rig.recording import JOINTS, POSITION, Recording
from psom.rig.resection import fit_dlt, is_seen
from psom.rig.robot_grid import RobotGrid, find_grid
from psom.rig.smooth import fit_smooth


def seen_rows(recording: Recording) -> Recording:
    """The rows in which at least one camera saw the light."""
    seen = np.any([is_seen(pixels) for pixels in recording.pixels.values()], axis=0)
    return recording if seen.all() else recording[seen]


def direct(recording: Recording, grid: RobotGrid | None = None) -> PSOM:
    """The T-PSOM of one set-up, with the variables position, joints (if any) and each camera.

    On a full grid the weights are the observations themselves. Otherwise a smooth trend through
    the observations carries each one to its node and fills the nodes that have none.
    """
    rows = seen_rows(recording)
    grid = grid or find_grid(rows.position_mm)
    weights = {POSITION: grid.positions_mm()}
    if rows.joints_deg is not None and np.isfinite(rows.joints_deg).all(axis=1).any():
        joints_deg = unwrap(rows.position_mm, rows.joints_deg)
        exact = grid.exact_weights(rows.position_mm, joints_deg)
        weights[JOINTS] = _carried(grid, rows.position_mm, joints_deg) if exact is None else exact
    for name, pixels in rows.pixels.items():
        weights[name] = _camera_weights(grid, rows.position_mm, pixels)
    return PSOM(grid.lattice, weights)


def _camera_weights(grid: RobotGrid, position_mm: Floats, pixels: Floats) -> Floats:
    if (exact := grid.exact_weights(position_mm, pixels)) is not None:
        return exact
    # Perspective is most of the curvature, and a DLT extrapolates it with little noise.
    dlt = fit_dlt(position_mm, pixels)
    rest = _carried(grid, position_mm, pixels - dlt.project(position_mm))
    return dlt.project(grid.positions_mm()) + rest


def _carried(grid: RobotGrid, position_mm: Floats, values: Floats) -> Floats:
    coordinates = grid.coordinates(position_mm)
    trend = fit_smooth(grid.lattice, coordinates, values)
    rest = grid.node_means(position_mm, values - trend.at(coordinates))
    return trend.at(grid.lattice.grid()) + np.nan_to_num(rest)
