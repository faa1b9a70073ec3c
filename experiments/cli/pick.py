"""`psom pick`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from psom.experiments.cli.cell_options import Config, Seed
from psom.experiments.cli.stopping import stoppable
from psom.files import refuse_overwriting


def pick(
    config: Config = None,
    trials: Annotated[
        int, typer.Option(metavar="N", help="Parts, each with a knock of its own.")
    ] = 40,
    seed: Seed = 0,
    by_arm: Annotated[
        bool, typer.Option("--by-arm", help="Restore from a photograph of the arm, not the board.")
    ] = False,
    out: Annotated[
        Path, typer.Option("--out", "-o", metavar="DIR", help="For each pick's row and the figure.")
    ] = Path("psom-pick"),
    as_json: Annotated[bool, typer.Option("--json", help="Print the result as JSON.")] = False,
) -> None:
    """Pick parts in simulation: when calibrated, after a knock, and once restored."""
    from psom.experiments.picking.report import OUTPUTS, summary, summary_table, write_picks
    from psom.experiments.picking.trials import run_picks
    from psom.experiments.report.folder import check_writable
    from psom.experiments.report.terminal import progress_on_stderr, table_text
    from psom.sim.bullet import need_pybullet
    from psom.sim.settings import load_cell

    need_pybullet("Picking")
    cell = load_cell(config)
    refuse_overwriting([out / name for name in OUTPUTS], [config])
    check_writable(out, OUTPUTS)
    with stoppable(), progress_on_stderr() as progress:
        picks = run_picks(cell, trials, seed, progress, by_arm)
    write_picks(out, picks)
    figures = summary(picks)
    typer.echo(json.dumps(figures, indent=2) if as_json else table_text(summary_table(figures)))
    typer.echo(f"Wrote {out / OUTPUTS[0]} and {out / 'figures' / 'success.svg'}.", err=True)
