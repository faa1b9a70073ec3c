"""`psom benchmark`."""

from typing import Annotated

import typer

from psom.experiments.benchmark.run import AREAS, line, measure


def benchmark(
    areas: Annotated[
        list[str] | None,
        typer.Argument(metavar="[AREA]...", help=f"Of {', '.join(AREAS)}.  [default: all]"),
    ] = None,
) -> None:
    """Measure speed and memory beside the peers, and set each figure beside its target."""
    for area, figures in {area: measure(area) for area in areas or AREAS}.items():
        typer.echo(area)
        for figure in figures:
            typer.echo(line(figure))
