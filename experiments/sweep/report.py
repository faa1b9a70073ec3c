"""The files that `psom sweep` writes."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from psom.experiments.report.exhibit import KINDS, Exhibit, write_exhibits
from psom.experiments.report.page import Block, Heading, Listing, Table, Text, write_page
from psom.experiments.report.wording import seeds_text, settings_table
from psom.experiments.sweep.answer import answer, ranking_table
from psom.experiments.sweep.figures import leaders, search_trail, single_changes
from psom.experiments.sweep.jobs import code_digest
from psom.experiments.sweep.maps import MOST_MAPS, grid_figures
from psom.experiments.sweep.plan_view import plan_view
from psom.experiments.sweep.ranking import KEPT_ROWS, Ranking, failure
from psom.experiments.sweep.store import Row
from psom.experiments.sweep.tidy import write_sweep_csv
from psom.files import replacing
from psom.sim.settings import Cell, cell_toml

_TABLE_ROWS = 15
_FIGURES = ("ranking", "curves", "search", *(f"heat-map-{n + 1}" for n in range(MOST_MAPS)))
_BEST_CELL_HEAD = (
    "# The best layout of a sweep. `psom reproduce --config` and `psom gui --config` take it.\n\n"
)


def write_results(out: Path, ranking: Ranking, rows: Callable[[], Iterable[Row]]) -> None:
    """`rows()` gives all layouts, best first. What an earlier sweep wrote here is replaced."""
    sweep, winner = ranking.sweep, ranking.winner
    best = sweep.cell.with_overrides(winner.layout.settings) if winner else None
    reference_mm = winner.outcome.reference_mm.get(sweep.rank_by) if winner else None
    plan = plan_view(best, sweep.cell, reference_mm)
    ranks, maps = [], []
    if winner:
        ranks = [single_changes(ranking, rows()) if sweep.is_one_at_a_time else leaders(ranking)]
        maps = list(grid_figures(sweep, rows()))
        maps += [search_trail(ranking, rows())] if sweep.search else []

    write_sweep_csv(out / "sweep.csv", ranking, rows())
    _write_best_cell(out / "best-cell.toml", ranking)
    for name in set(_FIGURES) - {exhibit.name for exhibit in (*ranks, *maps)}:
        for kind in KINDS:
            (out / "figures" / f"{name}.{kind}").unlink(missing_ok=True)
    write_exhibits([plan, *ranks, *maps], out / "figures")
    write_page(out / "report.html", sweep.title, _blocks(ranking, ranks, plan, maps))


def _write_best_cell(path: Path, ranking: Ranking) -> None:
    if ranking.winner is None:
        path.unlink(missing_ok=True)
        return
    sweep = ranking.sweep
    settings = {"detection.source": sweep.real_source, **ranking.winner.layout.settings}
    text = _BEST_CELL_HEAD + cell_toml(sweep.cell.with_overrides(settings))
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
            "A layout whose points the method leaves unanswered ranks behind all complete ones. "
            "Every layout and method is in sweep.csv."
        )
        yield from (exhibit.picture for exhibit in ranks)
    yield Heading("Plan view")
    yield plan.picture
    if maps:
        yield Heading("Error over the layouts")
        yield from (exhibit.picture for exhibit in maps)
    if ranking.failed:
        total, shown = sum(ranking.reasons.values()), ranking.failed[:_TABLE_ROWS]
        cells = [(row.layout.label, failure(row, sweep.rank_by)) for row in shown]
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
