"""Options of the commands that run the simulated cell."""

from pathlib import Path
from typing import Annotated

import typer

Config = Annotated[
    Path | None,
    typer.Option(
        "--config",
        metavar="FILE",
        help="A TOML file that changes the default cell, or one of psom's own: iiwa, panda, table.",
    ),
]
Seed = Annotated[
    int, typer.Option("--seed", metavar="N", min=0, help="The same seed gives the same result.")
]


def note_missing_pybullet() -> None:
    from psom.sim.bullet import HOW_TO_GET_IT, has_pybullet

    if not has_pybullet():
        typer.echo(
            "psom: PyBullet is not installed, so pixels are analytic, not found in rendered "
            f"images. To get it, {HOW_TO_GET_IT}.",
            err=True,
        )
