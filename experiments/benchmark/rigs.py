"""The simulated recordings that the library and the commands are timed on."""

import numpy as np
from scipy.interpolate import make_interp_spline

from psom import rig
from psom.sim.boards import BoardCell
from psom.sim.settings import load_cell
from psom.sim.simulation import Simulation

IMAGE_PX = (1280, 960)
RATE_HZ = 30

_MOVE_S = 1.5


def board_rows() -> tuple[rig.Recording, rig.Recording]:
    """Two fixed cameras' view of a board in 30 poses, and one look at it after both have moved."""
    settings = {"cameras.focal_px": 915, "cameras.image_px": IMAGE_PX, "robot.error_mm": 1.0}
    boards = BoardCell(
        Simulation(load_cell().with_overrides({"detection.source": "analytic", **settings}))
    )
    middle = boards.pose_at(boards.simulation.from_unit([0, 0, 0]))
    return boards.investment(), boards.observe(boards.anywhere(1), middle)


def work_log(frames: int) -> tuple[rig.Calibration, rig.Recording]:
    """A model of two cameras, and their stamped frames while a light goes from place to place."""
    simulation = Simulation(load_cell().with_overrides({"detection.source": "analytic"}))
    setup, time_s = simulation.home_setup(), np.arange(frames) / RATE_HZ
    grid = simulation.observe(setup, simulation.grid_mm.reshape(-1, 3)).recording
    stops_s = np.arange(0, time_s[-1] + 2 * _MOVE_S, _MOVE_S)
    path = make_interp_spline(stops_s, simulation.random_points(setup, len(stops_s)), k=1)
    rows = simulation.observe(setup, path(time_s)).recording
    return rig.as_calibration(rig.fit(grid).model), rows.replace(time_s=time_s, joints_deg=None)
