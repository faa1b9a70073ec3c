"""`psom reproduce`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from psom.errors import InputError, unknown_name
from psom.experiments.cli.cell_options import Config, Seed
from psom.experiments.cli.options import report_doubts
from psom.experiments.cli.stopping import stoppable

if TYPE_CHECKING:
    from psom.experiments.report.page import Table

_FURTHER_TABLES = ("8.2", "8.3", "9.2")
_TABLES = {
    "1": ("1",),
    **{name: (name,) for name in _FURTHER_TABLES},
    "all": ("1", *_FURTHER_TABLES),
}


def reproduce(
    out: Annotated[
        Path, typer.Option("--out", "-o", metavar="DIR", help="For tables, figures and the report.")
    ] = Path("psom-out"),
    seed: Seed = 0,
    seeds: Annotated[
        int, typer.Option(metavar="COUNT", help="Pool this many seeds, from --seed on.")
    ] = 1,
    config: Config = None,
    table: Annotated[
        str,
        typer.Option(metavar="|".join(_TABLES), help="The others are from Walter's 1996 book."),
    ] = "1",
    method: Annotated[
        list[str] | None,
        typer.Option(
            metavar="MODULE:CLASS",
            help="Add a method of your own, as mine:Affine for a class in mine.py. "
            "May be repeated.",
        ),
    ] = None,
) -> None:
    """Run the paper's experiment in simulation, and print our Table 1 beside theirs."""
    from psom.experiments.report.terminal import table_text

    if table.lower() not in _TABLES:
        raise unknown_name("table", table, _TABLES)
    names = _TABLES[table.lower()]
    if "1" not in names and (config or method or seeds != 1):
        raise InputError(f"--config, --method and --seeds apply to Table 1 only, not to {table}.")
    further = {name: _further(name, out, seed) for name in names if name in _FURTHER_TABLES}
    doubts = (
        _table1(out, seed, seeds, config, method or [], [*further.values()]) if "1" in names else ()
    )
    for name, each in further.items():
        typer.echo("\n" * (name != names[0]) + table_text(each))
    report_doubts(doubts)


def _further(name: str, out: Path, seed: int) -> "Table":
    from psom.experiments.further.tables import reproduce_further

    typer.echo(f"Table {name}: working", err=True)
    return reproduce_further(name, out, seed)


def _table1(
    out: Path,
    seed: int,
    seeds: int,
    config: Path | None,
    methods: list[str],
    further: list["Table"],
) -> tuple[str, ...]:
    from psom.experiments.report.terminal import progress_on_stderr
    from psom.experiments.table1.reproduce import OUTPUTS, reproduce
    from psom.files import refuse_overwriting
    from psom.sim.settings import load_cell

    cell = load_cell(config)
    refuse_overwriting([out / name for name in OUTPUTS], [config])
    with stoppable(), progress_on_stderr() as progress:
        result = reproduce(cell, out, seed, seeds, progress, methods, further)
    typer.echo(result.text())
    typer.echo(f"Wrote {out / 'table1.csv'}, {out / 'report.html'} and the figures.", err=True)
    return result.doubts
