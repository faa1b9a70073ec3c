"""The simulated recordings that the library and the commands are timed on."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy.interpolate import make_interp_spline

from psom import rig
from psom.sim.boards import BoardCell
from psom.sim.settings import load_cell
from psom.sim.simulation import Simulation

IMAGE_PX = (1280, 960)
RATE_HZ = 30

_MOVE_S = 1.5
_BARREL = {"cameras.k1": -0.25}
_ONE_CAMERA = {"cameras.height_mm": 900}
_BOARD_RIGS: dict[str, dict[str, Any]] = {
    "two cameras": {},
    "four cameras": {"cameras.count": 4},
    "depth": _ONE_CAMERA,
    "a level": _ONE_CAMERA,
    "wrist, depth": {"board.rig": "wrist"},
    "wrist, a level": {"board.rig": "wrist"},
}


class TimedRig(NamedTuple):
    """A model, rows that all its cameras saw, any level for `locate`, and a way to adapt it."""

    model: rig.Calibration
    rows: rig.Recording
    z_mm: float | None
    adapted: Callable[[], rig.Calibration]


def board_rows() -> tuple[rig.Recording, rig.Recording]:
    """Two fixed cameras' view of a board in 30 poses, and one look at it after both have moved."""
    boards = _board_cell({})
    middle = boards.pose_at(boards.simulation.from_unit([0, 0, 0]))
    return boards.investment(), boards.observe(boards.anywhere(1), middle)


def located_rigs() -> Iterator[tuple[str, TimedRig]]:
    """One of each kind. PSOM_DATA adds a measured one."""
    simulation = Simulation(load_cell().with_overrides({"detection.source": "analytic", **_BARREL}))
    home, training = simulation.home_setup(), simulation.investment().recording
    grid = simulation.observe(home, simulation.grid_mm.reshape(-1, 3)).recording
    rows = simulation.observe(home, simulation.random_points(home, 1000)).recording
    for method in ("regularised", "direct"):
        model = rig.as_calibration(rig.fit(grid, method).model)
        yield f"a light, {method}", TimedRig(model, rows, None, partial(rig.adapt, model, grid))
    adapted = partial(rig.adapt, rig.invest(training, held_out=False), grid[[0, 8, 20, 24]])
    yield "a light, geometric", TimedRig(adapted(), rows, None, adapted)

    links = {"robot.link_error_mm": 0.5, "robot.zero_error_deg": 0.03, **_BARREL}
    for name, settings in _BOARD_RIGS.items():
        boards = _board_cell(links | settings)
        rows, level_mm = boards.investment(), None
        if settings is _ONE_CAMERA:
            rows = rows.replace(pixels={"left": rows.pixels["left"]})
        if "depth" in name:
            rows = boards.with_depths(rows, boards.home_setup())
        elif "level" in name:
            level_mm = 0.0 if boards.wrist else boards.simulation.cell.workspace.centre_mm[2]
        yield name, _located(rows, boards.wrist, level_mm)
    if "PSOM_DATA" in os.environ:
        yield "ur3e", _located(rig.read_recording(Path(os.environ["PSOM_DATA"], "ur3e/ur3e.csv")))


def _located(rows: rig.Recording, wrist: Sequence[str] = (), z_mm: float | None = None) -> TimedRig:
    model = rig.as_calibration(rig.fit(rows, wrist=wrist).model)
    seen = rows[np.isfinite(np.hstack(list(rows.pixels.values())).sum(axis=1))]
    assert seen.frame is not None
    return TimedRig(
        model, seen, z_mm, partial(rig.adapt, model, seen[seen.frame == seen.frame[-1]])
    )


def _board_cell(settings: Mapping[str, Any]) -> BoardCell:
    usual = {"cameras.focal_px": 915, "cameras.image_px": IMAGE_PX, "robot.error_mm": 1.0}
    cell = load_cell().with_overrides({"detection.source": "analytic", **usual, **settings})
    return BoardCell(Simulation(cell))


def work_log(frames: int) -> tuple[rig.Calibration, rig.Recording]:
    """A model of two cameras, and their stamped frames while a light goes from place to place."""
    simulation = Simulation(load_cell().with_overrides({"detection.source": "analytic"}))
    setup, time_s = simulation.home_setup(), np.arange(frames) / RATE_HZ
    grid = simulation.observe(setup, simulation.grid_mm.reshape(-1, 3)).recording
    stops_s = np.arange(0, time_s[-1] + 2 * _MOVE_S, _MOVE_S)
    path = make_interp_spline(stops_s, simulation.random_points(setup, len(stops_s)), k=1)
    rows = simulation.observe(setup, path(time_s)).recording
    return rig.as_calibration(rig.fit(grid).model), rows.replace(time_s=time_s, joints_deg=None)
