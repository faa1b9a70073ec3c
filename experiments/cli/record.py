"""`psom record`."""

import math
from pathlib import Path
from typing import Annotated

import typer

from psom.errors import InputError
from psom.experiments.cli.cell_options import Config, Seed
from psom.experiments.cli.options import TableOutput
from psom.files import refuse_overwriting


def record(
    out: TableOutput = None,
    config: Config = None,
    seed: Seed = 0,
    setup: Annotated[
        int | None,
        typer.Option(
            metavar="N",
            min=1,
            max=10_000,
            help="Record the Nth new set-up in place of the investment phase: the robot's grid, "
            "unless --at or --random is given.",
        ),
    ] = None,
    at: Annotated[
        list[str] | None,
        typer.Option(metavar="X,Y,Z", help="Observe this point, in mm. May be repeated."),
    ] = None,
    random: Annotated[
        int, typer.Option(metavar="COUNT", min=0, max=1_000_000, help="Random test points.")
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
) -> None:
    """Write a simulated recording: the investment phase, or rows from a new set-up."""
    from rich.console import Console
    from rich.progress import track

    from psom.rig.tables.recordings import write_recording
    from psom.sim import recorder
    from psom.sim.bullet import ANALYTIC_NOTE, has_pybullet
    from psom.sim.feasibility import refuse_unreachable_workspace
    from psom.sim.settings import load_cell
    from psom.sim.simulation import Simulation

    refuse_overwriting([out], [config])
    simulation = Simulation(load_cell(config), seed, processes=None)
    if not at:
        refuse_unreachable_workspace(simulation)
    if setup or at or random or bump:
        points_mm, bumps_deg = [_point_mm(text) for text in at or ()], dict(map(_bump, bump or ()))
        take = recorder.new_take(simulation, setup or 1, points_mm, random, bumps_deg)
    else:
        take = recorder.investment_take(simulation)
    paths = recorder.image_paths(simulation, take, images) if images else []
    seen = recorder.record(simulation, take, dense_joints)
    if not has_pybullet():
        typer.echo(f"psom: {ANALYTIC_NOTE}", err=True)
    if paths:
        written = recorder.write_images(simulation, take, paths)
        list(track(written, "Rendering", len(paths), console=Console(stderr=True), transient=True))
    write_recording(seen.recording, out)
    if problem := seen.first_problem():
        typer.echo(f"psom: some pixels are blank. The first reason: {problem}.", err=True)


def _point_mm(text: str) -> list[float]:
    numbers = _numbers(text.strip("[]() ").replace(",", " ").split())
    if len(numbers) != 3:
        raise InputError(f"--at takes X,Y,Z in mm, such as 875,0,372, not {text!r}.")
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
