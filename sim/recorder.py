"""Simulated recordings for trying the commands, and the images behind them."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from psom.arrays import Floats
from psom.errors import InputError
from psom.files import replacing
from psom.sim.bullet import need_pybullet
from psom.sim.observed import Observed
from psom.sim.simulation import Simulation
from psom.sim.tripods import Setup

MAX_IMAGES = 10_000


class Take(NamedTuple):
    """Positions (N, 3) to be seen in each of some set-ups. `purpose` picks the noise."""

    setups: list[Setup]
    positions_mm: Floats
    purpose: str


def investment_take(simulation: Simulation) -> Take:
    """The robot's grid in every training set-up."""
    return Take(simulation.training_setups(), simulation.grid_mm.reshape(-1, 3), "investment")


def new_take(
    simulation: Simulation,
    number: int,
    at_mm: Sequence[Sequence[float]] = (),
    random: int = 0,
    bumps_deg: Mapping[str, float] | None = None,
) -> Take:
    """The new set-up with this number, from 1, as `psom reproduce` meets it with the same seed.

    The light goes to `at_mm` and then to `random` points; with neither, over the robot's grid.
    `bumps_deg` turns cameras to the right, off their landmark.
    """
    setup = simulation.random_setups(number)[-1]
    for camera, angle_deg in (bumps_deg or {}).items():
        setup = setup.bumped(camera, angle_deg)
    if not len(at_mm) and not random:
        return Take([setup], simulation.grid_mm.reshape(-1, 3), "grid")
    positions_mm = np.vstack([np.reshape(at_mm, (-1, 3)), simulation.random_points(setup, random)])
    # Observations taken in separate runs must not share their noise.
    return Take([setup], positions_mm, f"at {np.ravel(at_mm).tolist()}" if len(at_mm) else "test")


def record(simulation: Simulation, take: Take, dense_joints: bool = False) -> Observed:
    """The take's rows, then with `dense_joints` the rows of the denser lattice of joints."""
    seen = simulation.observe(*take)
    return seen.with_rows(simulation.joint_rows(take.setups[0].label)) if dense_joints else seen


def image_paths(simulation: Simulation, take: Take, folder: Path) -> list[Path]:
    """CAMERA/ROW.png for each camera and row. Refuses a folder with others that would mix in."""
    need_pybullet("Saving images")
    rows = len(take.setups) * len(take.positions_mm)
    if (count := rows * len(simulation.camera_names)) > MAX_IMAGES:
        raise InputError(f"{count:,} images are past the limit of {MAX_IMAGES:,}.")
    if folder.exists() and any(folder.iterdir()):
        raise InputError(f"{folder} is not empty. Choose a new folder for the images.")
    names = simulation.camera_names
    return [folder / name / f"{row:04}.png" for name in names for row in range(1, rows + 1)]


def write_images(simulation: Simulation, take: Take, paths: Sequence[Path]) -> Iterator[Path]:
    """Render the whole frames, which hold no detection noise, and yield each path when written."""
    from psom.sim.rendered import frame  # Slow to load, and only images need it.

    views = simulation.views(take.setups, take.positions_mm)
    poses = ((view, pose) for view in views for pose in range(len(take.positions_mm)))
    for path, (view, pose) in zip(paths, poses, strict=True):
        with replacing(path) as scratch:
            Image.fromarray(frame(simulation.cell, view, pose)).save(scratch, compress_level=3)
        yield path
