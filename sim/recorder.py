"""Simulated recordings for trying the commands, and the images behind them."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from psom.arrays import Floats
from psom.errors import InputError
from psom.files import replacing
from psom.rig.geometry.poses import Pose
from psom.sim.boards import BoardCell, BoardSetup
from psom.sim.bullet import need_pybullet
from psom.sim.observed import Observed
from psom.sim.simulation import Simulation
from psom.sim.tripods import Setup

if TYPE_CHECKING:
    from psom.sim.photo.photographer import Photo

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

    Number 0 is the home set-up. The light goes to `at_mm` and then to `random` points; with
    neither, over the robot's grid. `bumps_deg` turns cameras to the right, off their landmark.
    """
    setup = simulation.random_setups(number)[-1] if number else simulation.home_setup()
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


class BoardTake(NamedTuple):
    """Flange poses (N,) to be seen in one set-up. `purpose` picks the noise."""

    setup: BoardSetup
    flange2base: Pose
    purpose: str


def board_take(
    boards: BoardCell,
    number: int = 0,
    at: Sequence[Pose] = (),
    random: int = 0,
    bumps_deg: Mapping[str, float] | None = None,
    remount: tuple[float, float] | None = None,
) -> BoardTake:
    """The set-up of the investment, which is number 0, or one with the cameras set down anywhere.

    The flange goes to the poses `at` and then to `random` ones; with neither, to the planned ones.
    `bumps_deg` turns cameras to the right, and `remount` moves the boards by degrees and mm.
    """
    setup = boards.anywhere(number) if number else boards.home_setup()
    for camera, angle_deg in (bumps_deg or {}).items():
        setup = setup.knocked(camera, np.array([0, angle_deg, 0]), np.zeros(3))
    if remount:
        setup = boards.remounted(setup, *remount)
    if not at and not random:
        return BoardTake(setup, boards.planned_poses(), "investment")
    boards.refuse_too_many(len(at) + random)
    drawn = boards.random_poses(max(random, 1), setup.label)
    poses = Pose.stack([*at, *(drawn[number] for number in range(random))])
    return BoardTake(setup, poses, f"at {[pose.translation_mm.tolist() for pose in at]}")


def image_paths(cameras: Sequence[str], rows: int, folder: Path) -> list[Path]:
    """CAMERA/ROW.png for each camera and row. Refuses a folder with others that would mix in."""
    need_pybullet("Saving images")
    if (count := rows * len(cameras)) > MAX_IMAGES:
        raise InputError(f"{count:,} images are past the limit of {MAX_IMAGES:,}.")
    if folder.exists() and any(folder.iterdir()):
        raise InputError(f"{folder} is not empty. Choose a new folder for the images.")
    return [folder / name / f"{row:04}.png" for name in cameras for row in range(1, rows + 1)]


def light_images(simulation: Simulation, take: Take) -> Iterator["Photo"]:
    """The whole frames, camera by camera. They hold no detection noise."""
    from psom.sim.photo.photographer import Photo  # Slow to load, and only images need them.
    from psom.sim.rendered import frame

    if simulation.cell.images.style == "photo":
        all_joints_deg = simulation.arm.joints_deg(take.positions_mm)
        for name, setup, at in product(simulation.camera_names, take.setups, all_joints_deg):
            yield simulation.photograph(setup, name, at)
        return
    for view in simulation.views(take.setups, take.positions_mm):
        for pose in range(len(take.positions_mm)):
            yield Photo(frame(simulation.cell, view, pose))


def board_images(boards: BoardCell, take: BoardTake) -> Iterator["Photo"]:
    """As `light_images`."""
    from psom.sim.photo.photographer import Photo

    for name, at in product(boards.camera_names, boards.joints_deg(take.flange2base)):
        if boards.simulation.cell.images.style == "photo":
            yield boards.photograph(take.setup, name, at)
        else:
            yield Photo(boards.image(take.setup, name, at))


def write_images(images: Iterable["Photo"], paths: Sequence[Path]) -> Iterator[Path]:
    """Yield each CAMERA/ROW.png when it is written, with those in depth/ and masks/ beside it."""
    for path, (colours, depth_mm, mask) in zip(paths, images, strict=True):
        folder, name = path.parents[1], Path(*path.parts[-2:])
        files: dict[Path, NDArray[Any]] = {path: colours}
        if depth_mm is not None:
            whole_mm = np.rint(np.nan_to_num(depth_mm)).clip(0, np.iinfo(np.uint16).max)
            files[folder / "depth" / name] = whole_mm.astype(np.uint16)
        if mask is not None:
            files[folder / "masks" / name] = mask
        for file, values in files.items():
            with replacing(file) as scratch:
                Image.fromarray(values).save(scratch, compress_level=3)
        yield path
