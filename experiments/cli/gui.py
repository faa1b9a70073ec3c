"""`psom gui`."""

from typing import Annotated, Literal

import typer

from psom.experiments.cli.cell_options import Config, Seed


def gui(
    config: Config = None,
    seed: Seed = 0,
    story: Annotated[
        Literal["paper", "board"],
        typer.Option(
            help="Open with the paper's one point, or with one look at a board and tracking. "
            "S in the window changes between them."
        ),
    ] = "paper",
) -> None:
    """Open the window: move a camera, see the robot miss, observe once, see it recover."""
    from psom.sim.settings import load_cell
    from psom.sim.simulation import Simulation
    from psom.sim.story.window import show

    show(Simulation(load_cell(config), seed), typer.echo, story)
