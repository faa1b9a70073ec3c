"""`psom sweep`."""

from pathlib import Path
from typing import Annotated

import typer

from psom.errors import InputError, unknown_name
from psom.experiments.cli.options import report_doubts
from psom.experiments.cli.stopping import stoppable


def sweep(
    file: Annotated[
        Path | None, typer.Argument(metavar="[FILE]", help="A TOML file that says what to vary.")
    ] = None,
    out: Annotated[
        Path,
        typer.Option("--out", "-o", metavar="DIR", help="For the results; a sweep resumes there."),
    ] = Path("psom-sweep"),
    example: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="Run one of psom's own files: placement (the default), search, same-lens, "
            "assumptions, cameras, pillar, picks, observations, extrapolation, robot-errors, "
            "boards, targets, robot-errors-board or thousand.",
        ),
    ] = None,
    jobs: Annotated[
        int | None,
        typer.Option(
            "--jobs", "-j", metavar="N", min=1, max=1024, help="Processes.  [default: all cores]"
        ),
    ] = None,
    dask: Annotated[
        str | None,
        typer.Option(metavar="ADDRESS", help="Run on the Dask cluster with this scheduler."),
    ] = None,
) -> None:
    """Vary the cell and rank the layouts. With no file, run a quick example."""
    from psom.experiments.report.terminal import progress_on_stderr
    from psom.experiments.sweep.answer import ranking_text
    from psom.experiments.sweep.file import examples, load_sweep
    from psom.experiments.sweep.run import run_sweep

    if file and example:
        raise InputError("Give a sweep file or --example, not both.")
    if dask and jobs:
        raise InputError("--jobs is for this machine; with --dask the cluster decides.")
    if example and example not in examples():
        raise unknown_name("example", example, examples())
    plan = load_sweep(examples()[example] if example else file)
    to_resume = "stopped. Run the same command again to resume."
    with stoppable(to_resume), progress_on_stderr() as progress:
        ranking = run_sweep(plan, out, jobs, dask, progress)
    typer.echo(ranking_text(ranking))
    if ranking.resumed:
        typer.echo(f"Reused {ranking.resumed:,} layouts that were scored already.", err=True)
    best = f" The best layout is {out / 'best-cell.toml'}." if ranking.winner else ""
    typer.echo(f"Wrote {out / 'sweep.csv'} and {out / 'report.html'}.{best}", err=True)
    report_doubts(ranking.doubts)
