"""`psom animate`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from psom.errors import InputError
from psom.experiments.cli.cell_options import Config, Seed
from psom.files import refuse_overwriting


def animate(
    out: Annotated[
        Path,
        typer.Option(
            "--out",
            "-o",
            metavar="FILE",
            help="A .gif for the stories, or a .png for the cell alone.",
        ),
    ] = Path("story.gif"),
    config: Config = None,
    seed: Seed = 0,
    width: Annotated[int, typer.Option(metavar="PX", min=200, max=2000)] = 880,
    story: Annotated[
        Literal["paper", "board"] | None,
        typer.Option(help="This story in full. By default the animation has both, in short."),
    ] = None,
    fps: Annotated[int, typer.Option(metavar="N", min=2, max=50, help="Frames a second.")] = 16,
) -> None:
    """Render the window's stories to an animation, headless."""
    from psom.sim.settings import load_cell
    from psom.sim.simulation import Simulation
    from psom.sim.story import animation
    from psom.sim.story.stories import STORIES

    if out.suffix.lower() not in (".gif", ".png"):
        raise InputError(f"{out} should end in .gif for the story, or in .png for the cell.")
    refuse_overwriting([out], [config])
    simulation = Simulation(load_cell(config), seed)
    typer.echo(f"Rendering {out} ...", err=True)
    if out.suffix.lower() == ".png":
        animation.portray(simulation, out, width)
    else:
        for outcome in animation.animate(
            simulation, out, width, [story] if story else STORIES, fps
        ):
            typer.echo(outcome)
