"""The files that `psom sweep` writes."""

import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from psom.experiments.report.exhibit import KINDS, Exhibit, write_exhibits
from psom.experiments.report.page import Block, Heading, Listing, Table, Text, write_page
from psom.experiments.report.wording import seeds_text, settings_table
from psom.experiments.sweep.answer import answer, conditions_table, ranking_table
from psom.experiments.sweep.curves import grid_curves, single_curves
from psom.experiments.sweep.figures import leaders, search_trail, single_changes
from psom.experiments.sweep.grid import Grid
from psom.experiments.sweep.jobs import code_digest
from psom.experiments.sweep.maps import heat_maps
from psom.experiments.sweep.plan_view import plan_view
from psom.experiments.sweep.ranking import KEPT_ROWS, Ranking, failure
from psom.experiments.sweep.store import Row
from psom.experiments.sweep.tidy import write_setups_csv, write_sweep_csv
from psom.files import replacing
from psom.sim.settings import Cell, cell_toml

_TABLE_ROWS = 15
_FIGURE = re.compile(r"ranking|curves|coverage|picked|search|plan-view|heat-map-\d+")
_BEST_CELL_HEAD = (
    "# The best layout of a sweep. `psom reproduce --config` and `psom gui --config` take it.\n\n"
)


def write_results(out: Path, ranking: Ranking, rows: Callable[[], Iterable[Row]]) -> None:
    """`rows()` gives all layouts, best first. What an earlier sweep wrote here is replaced."""
    sweep, winner = ranking.sweep, ranking.winner
    best, area = sweep.built(winner.layout.settings) if winner else (None, sweep.area)
    reference_mm = winner.outcome.reference_mm.get(winner.method) if winner else None
    plan = plan_view(best, sweep.cell, area, reference_mm)
    ranks = [leaders(ranking)] if winner else []
    if sweep.is_one_at_a_time and ranking.scored:
        ranks = [single_changes(ranking, rows())]
    maps = list(_over_layouts(ranking, rows)) if ranking.scored else []

    write_sweep_csv(out / "sweep.csv", ranking, rows())
    write_setups_csv(out / "setups.csv", ranking, rows())
    _write_best_cell(out / "best-cell.toml", ranking)
    for path in [path for kind in KINDS for path in out.glob(f"figures/*.{kind}")]:
        if _FIGURE.fullmatch(path.stem):
            path.unlink()
    write_exhibits([plan, *ranks, *maps], out / "figures")
    title = sweep.title or (
        "Where to put the cameras" if sweep.is_ranked else "What the error depends on"
    )
    write_page(out / "report.html", title, _blocks(ranking, ranks, plan, maps))


def _over_layouts(ranking: Ranking, rows: Callable[[], Iterable[Row]]) -> Iterator[Exhibit]:
    sweep = ranking.sweep
    if sweep.is_one_at_a_time:
        yield from single_curves(ranking, rows())
    elif sweep.grid or sweep.conditions:
        grid = Grid.of(sweep, rows())
        yield from grid_curves(ranking, grid)
        yield from heat_maps(ranking, grid)
    if sweep.search and ranking.winner:
        yield search_trail(ranking, rows())


def _write_best_cell(path: Path, ranking: Ranking) -> None:
    if ranking.winner is None:
        path.unlink(missing_ok=True)
        return
    sweep = ranking.sweep
    settings = {"detection.source": sweep.real_source, **ranking.winner.layout.settings}
    text = _BEST_CELL_HEAD + cell_toml(sweep.built(settings)[0])
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def _blocks(
    ranking: Ranking, ranks: list[Exhibit], plan: Exhibit, maps: list[Exhibit]
) -> Iterator[Block]:
    sweep = ranking.sweep
    yield answer(ranking)
    if ranking.best:
        yield Heading("Ranking")
        yield ranking_table(ranking, _TABLE_ROWS if sweep.grid or sweep.search else KEPT_ROWS)
        yield Text(
            "The change against the default is paired, set-up by set-up, with its 95% interval. "
            + "The share of parts picked ranks first. " * bool(sweep.picks)
            + "A layout ranks behind those that drop fewer points, whether unseen or unanswered. "
            "Every layout and method is in sweep.csv, and each set-up in setups.csv."
        )
    conditions: list[Block] = []
    if ranking.by_conditions:
        conditions = [Heading("Conditions"), conditions_table(ranking)]
    plan_blocks: list[Block] = [Heading("Plan view"), plan.picture]
    pictures = [exhibit.picture for exhibit in (maps if ranking.winner else [*maps, *ranks])]
    errors: list[Block] = [Heading("Error over the layouts"), *pictures] if pictures else []
    if ranking.winner:
        yield from (*(exhibit.picture for exhibit in ranks), *conditions, *plan_blocks, *errors)
    else:
        yield from (*errors, *conditions, *plan_blocks)
    if ranking.failed:
        total, shown = sum(ranking.reasons.values()), ranking.failed[:_TABLE_ROWS]
        cells = [(row.layout.label, failure(row, row.method)) for row in shown]
        caption = f"The first {len(cells)} of {total:,}." if total > len(cells) else ""
        yield Heading("Layouts that are not feasible")
        yield Table(("Layout", "Reason"), cells, caption, (0, 1))
    yield Heading("Settings")
    yield Text(_conditions(sweep.cell, sweep.seeds))
    yield Listing("The sweep file", sweep.text)
    yield settings_table(sweep.cell, "The default layout, which each of the others changes.")


def _conditions(cell: Cell, seeds: range) -> str:
    return (
        f"Unless it says otherwise, each layout is scored on {cell.experiment.setups * len(seeds)} "
        f"new set-ups of {cell.experiment.points} points, with {cell.detection.source} pixels and "
        f"{seeds_text(seeds)}. These are simulated figures. The code's digest is {code_digest()}."
    )
