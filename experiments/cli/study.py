"""`psom study`."""

from importlib import import_module
from pathlib import Path
from typing import Annotated

import typer

from psom.errors import InputError, unknown_name
from psom.experiments.cli.cell_options import Config, Seed

_STUDIES = (
    "ablation",
    "adaptation",
    "below-the-board",
    "faults",
    "measured",
    "messy",
    "one-look",
    "photographs",
    "shift",
    "tracking",
)


def study(
    name: Annotated[str, typer.Argument(metavar="|".join(_STUDIES))],
    out: Annotated[
        Path, typer.Option("--out", "-o", metavar="DIR", help="For the study's CSV.")
    ] = Path("psom-out"),
    config: Config = None,
    seed: Seed = 0,
) -> None:
    """Remake a table of accuracy figures from the docs. Only `shift` takes a cell and a seed."""
    if name not in _STUDIES:
        raise unknown_name("study", name, _STUDIES)
    if name != "shift" and (config or seed):
        raise InputError(f"--config and --seed are for the study 'shift'; {name!r} sets its own.")
    run = import_module(f"psom.experiments.studies.{name.replace('-', '_')}").run
    typer.echo(run(out, config, seed) if name == "shift" else run(out))
