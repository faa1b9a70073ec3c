"""A sweep from its file to its report."""

from collections import deque
from itertools import chain, islice
from pathlib import Path

from psom.experiments.report.folder import check_writable
from psom.experiments.report.terminal import Reporter, counter, quiet
from psom.experiments.sweep.layouts import DEFAULT, Sweep
from psom.experiments.sweep.ranking import Ranking, can_win, gather
from psom.experiments.sweep.retest import Retest, play_off, retest, sources_to_retest
from psom.experiments.sweep.scorer import Scorer
from psom.experiments.sweep.store import Row, open_store
from psom.experiments.sweep.workers import dask_workers, local_workers
from psom.files import PathLike, refuse_overwriting

STORE = "outcomes.sqlite"
OUTPUTS = ("sweep.csv", "setups.csv", "report.html", "best-cell.toml", STORE)

_FINALISTS = 10
_CANDIDATES = 3


def run_sweep(
    sweep: Sweep,
    out: PathLike,
    processes: int | None = None,
    dask: str | None = None,
    progress: Reporter = quiet,
) -> Ranking:
    """Score and rank the layouts, and write the `OUTPUTS` and figures/ into the folder `out`.

    Work that an earlier run left in that folder is not done again.

    Args:
        processes: how many to use on this machine; by default one per core.
        dask: the address of a Dask scheduler, to use its cluster instead.
    """
    folder = Path(out)
    refuse_overwriting([folder / name for name in OUTPUTS], sweep.inputs)
    with dask_workers(dask, progress) if dask else local_workers(processes) as workers:
        check_writable(folder, OUTPUTS)
        with open_store(folder / STORE) as store:
            scorer = Scorer(sweep, store, workers)
            _score_layouts(scorer, progress)
            resumed = scorer.reused
            default = next(scorer.outcomes([scorer.job(DEFAULT)], lambda _: None))
            winner, retests = _retested_winner(scorer, progress)
            progress("Writing the report", 0, 1)
            ranking = gather(sweep, store.rows(), default, winner, retests, resumed)

            from psom.experiments.sweep.report import write_results  # Matplotlib loads slowly.

            write_results(folder, ranking, store.rows)
    return ranking


def _score_layouts(scorer: Scorer, progress: Reporter) -> None:
    sweep = scorer.sweep
    has_default = any(not sweep.changes(layout.settings) for layout in sweep.layouts())
    default = [] if has_default else [DEFAULT]
    advance = counter(progress, "Layouts", sweep.count + len(default))
    deque(scorer.enter(chain(sweep.layouts(), default), advance), maxlen=0)
    if sweep.search:
        from psom.experiments.sweep.search import search  # SciPy's optimisers load slowly.

        search(scorer, counter(progress, "Search", sweep.budget))


def _retested_winner(scorer: Scorer, progress: Reporter) -> tuple[Row | None, list[Retest]]:
    """The best layout that stays feasible on fresh draws; if the leaders all fail, the first."""
    first_rows = islice(scorer.store.rows(), _FINALISTS)
    leaders = [row for row in first_rows if can_win(scorer.sweep, row)]
    if scorer.sweep.search and leaders:
        leaders = play_off(scorer, leaders, progress)
    tried = []
    for row in leaders[:_CANDIDATES]:
        sources = sources_to_retest(scorer.sweep, row.layout.settings)
        retests = [retest(scorer, row.layout, source, progress) for source in sources]
        if not any(each.failure for each in retests):
            return row, retests
        tried.append((row, retests))
    return tried[0] if tried else (None, [])
