"""`psom record`."""

import math
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from psom.errors import InputError
from psom.experiments.cli.cell_options import Config, Seed
from psom.experiments.cli.options import TableOutput, load_calibration
from psom.files import refuse_overwriting

if TYPE_CHECKING:
    from psom.rig.geometry.poses import Pose
    from psom.sim.boards import BoardCell

_AT = "X,Y,Z in mm, such as 875,0,372"
_POSE_AT = f"{_AT}, or the flange's X,Y,Z,QX,QY,QZ,QW"


def record(
    out: TableOutput = None,
    config: Config = None,
    seed: Seed = 0,
    setup: Annotated[
        int | None,
        typer.Option(
            metavar="N",
            min=0,
            max=10_000,
            help="Record the Nth new set-up in place of the investment phase: the robot's grid or "
            "the planned poses, unless others are given. With a board, its cameras are set down "
            "anywhere. 0 leaves them at home.",
        ),
    ] = None,
    at: Annotated[
        list[str] | None,
        typer.Option(
            metavar="X,Y,Z",
            help="Observe this point, in mm. For a board, add QX,QY,QZ,QW to give "
            "the flange's pose. May be repeated.",
        ),
    ] = None,
    random: Annotated[
        int,
        typer.Option(metavar="COUNT", min=0, max=1_000_000, help="Random test points or poses."),
    ] = 0,
    bump: Annotated[
        list[str] | None,
        typer.Option(metavar="CAMERA=DEG", help="Turn a camera of the new set-up off its aim."),
    ] = None,
    dense_joints: Annotated[
        bool, typer.Option("--dense-joints", help="Add a denser lattice of joints, without pixels.")
    ] = False,
    images: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Also save every image, as CAMERA/ROW.png.")
    ] = None,
    board: Annotated[
        str | None,
        typer.Option(
            "--board",
            metavar="BOARD",
            help="Record this board in place of the light, as charuco:7x5:45.",
        ),
    ] = None,
    rig: Annotated[
        str | None,
        typer.Option(metavar="fixed|wrist|both", help="Record a board, with these cameras."),
    ] = None,
    advised: Annotated[
        Path | None,
        typer.Option(metavar="MODEL", help="Look at the board once, where this model advises."),
    ] = None,
    poses: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Look at the board at these poses, as from `psom plan`."),
    ] = None,
    remount: Annotated[
        str | None, typer.Option(metavar="DEG,MM", help="First turn and slide the board by this.")
    ] = None,
) -> None:
    """Write a simulated recording: the investment phase, or rows from a new set-up."""
    from psom.rig.io.tables.recordings import write_recording
    from psom.sim import recorder
    from psom.sim.boards import BoardCell
    from psom.sim.bullet import ANALYTIC_NOTE, has_pybullet
    from psom.sim.feasibility import refuse_unreachable_workspace
    from psom.sim.settings import load_cell
    from psom.sim.simulation import Simulation

    refuse_overwriting([out], [config, advised, poses])
    cell, bumps_deg = load_cell(config), dict(map(_bump, bump or ()))
    if board:
        cell = cell.with_overrides({"board.pattern": board}, "--board")
    if rig or (board and cell.board.rig == "off"):
        cell = cell.with_overrides({"board.rig": rig or "fixed"}, "--rig")
    simulation = Simulation(cell, seed, processes=None)
    if setup is None and (at or random or bump or advised or remount):
        setup = 1
    if cell.board.rig == "off":
        if advised or poses or remount:
            raise InputError("--advised, --poses and --remount need a board: add --rig or --board.")
        if not at:
            refuse_unreachable_workspace(simulation)
        take = recorder.investment_take(simulation)
        if setup is not None:
            points_mm = [_numbers_of("--at", text, (3,), _AT) for text in at or ()]
            take = recorder.new_take(simulation, setup, points_mm, random, bumps_deg)
        count = len(take.setups) * len(take.positions_mm)
        paths = recorder.image_paths(simulation.camera_names, count, images) if images else []
        seen = recorder.record(simulation, take, dense_joints)
        recording, problem = seen.recording, seen.first_problem()
        frames = recorder.light_images(simulation, take)
    else:
        if dense_joints:
            raise InputError("--dense-joints is for the light. A board's rows hold their joints.")
        boards = BoardCell(simulation)
        given = _flange_poses(boards, at or [], advised, poses)
        look = recorder.board_take(boards, setup or 0, given, random, bumps_deg, _slip(remount))
        count = len(look.flange2base)
        paths = recorder.image_paths(boards.camera_names, count, images) if images else []
        recording = boards.observe(*look)
        problem, frames = (
            boards.first_problem(recording, count),
            recorder.board_images(boards, look),
        )
        if not len(recording):
            raise InputError("No camera saw the board: it was out of frame, hidden or turned away.")
    if not has_pybullet():
        typer.echo(f"psom: {ANALYTIC_NOTE}", err=True)
    if paths:
        from rich.console import Console
        from rich.progress import track

        written = recorder.write_images(frames, paths)
        list(track(written, "Rendering", len(paths), console=Console(stderr=True), transient=True))
        if images and cell.board.rig != "off":
            write_recording(boards.robot_log(look.flange2base), images / "poses.csv")
    write_recording(recording, out)
    if problem:
        typer.echo(f"psom: some pixels are blank. The first reason: {problem}.", err=True)


def _flange_poses(
    boards: "BoardCell", at: list[str], advised: Path | None, file: Path | None
) -> list["Pose"]:
    import numpy as np

    from psom.rig.geometry.poses import Pose
    from psom.rig.io.tables.options import DEFAULT_OPTIONS
    from psom.rig.io.tables.recordings import read_recording

    rows = [np.array(_numbers_of("--at", text, (3, 7), _POSE_AT)) for text in at]
    if advised:
        if (pose := load_calibration(advised).next_pose) is None:
            raise InputError(f"{advised} advises no flange pose, as it was not fitted to any.")
        rows.insert(0, np.asarray(pose))
    if file:
        log = read_recording(file, DEFAULT_OPTIONS, {})
        if log.orientation is None:
            raise InputError(f"{file} holds no orientations. Plan with `psom plan --board`.")
        table = np.hstack([log.position_mm, log.orientation])
        rows += list(
            table[np.append(True, np.diff(table, axis=0).any(axis=1))]
        )  # Points share one.
    if any(len(row) == 7 and not np.linalg.norm(row[3:]) > 0.5 for row in rows):
        raise InputError("A pose's quaternion is blank, or far from the length 1.")
    return [
        boards.pose_at(row) if len(row) == 3 else Pose.from_quaternion(row[3:], row[:3])
        for row in rows
    ]


def _slip(text: str | None) -> tuple[float, float] | None:
    if text is None:
        return None
    angle_deg, distance_mm = _numbers_of("--remount", text, (2,), "DEG,MM, such as 2,5")
    return angle_deg, distance_mm


def _numbers_of(option: str, text: str, counts: tuple[int, ...], form: str) -> list[float]:
    numbers = _numbers(text.strip("[]() ").replace(",", " ").split())
    if len(numbers) not in counts:
        raise InputError(f"{option} takes {form}, not {text!r}.")
    return numbers


def _bump(text: str) -> tuple[str, float]:
    camera, _, angle = text.partition("=")
    if not (numbers := _numbers([angle])):
        raise InputError(f"--bump takes CAMERA=DEG, such as left=1, not {text!r}.")
    return camera.strip().lower(), numbers[0]


def _numbers(words: list[str]) -> list[float]:
    """The words as finite numbers, or nothing if one of them is not."""
    try:
        numbers = [float(word) for word in words]
    except ValueError:
        return []
    return numbers if all(map(math.isfinite, numbers)) else []
