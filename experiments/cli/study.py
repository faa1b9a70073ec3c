"""`psom study`."""

from importlib import import_module
from pathlib import Path
from typing import Annotated

import typer

from psom.errors import unknown_name

_STUDIES = ("ablation", "adaptation", "faults", "measured", "messy", "one-look")


def study(
    name: Annotated[str, typer.Argument(metavar="|".join(_STUDIES))],
    out: Annotated[
        Path, typer.Option("--out", "-o", metavar="DIR", help="For the study's CSV.")
    ] = Path("psom-out"),
) -> None:
    """Remake a table of accuracy figures from the docs."""
    if name not in _STUDIES:
        raise unknown_name("study", name, _STUDIES)
    typer.echo(import_module(f"psom.experiments.studies.{name.replace('-', '_')}").run(out))
