"""The paper's experiment from end to end."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from joblib import cpu_count, delayed
from threadpoolctl import threadpool_limits

from psom.errors import InputError
from psom.experiments.report.folder import check_writable
from psom.experiments.report.page import Table
from psom.experiments.report.terminal import Reporter, quiet
from psom.experiments.report.wording import pybullet_notes
from psom.experiments.table1.table import MAIN_METHODS, Table1, methods_of
from psom.experiments.trials.methods import Method
from psom.experiments.trials.processes import in_processes
from psom.experiments.trials.scoring import TO_POSITION, UNITS, Score, Summary, summarise
from psom.experiments.trials.trial import Trial
from psom.experiments.trials.user_method import naming
from psom.files import PathLike
from psom.rig.recording import Recording
from psom.sim.feasibility import infeasibility, refuse_unreachable_workspace
from psom.sim.settings import MAX_ROWS, Cell, load_cell

MAX_SEEDS = 1000
OUTPUTS = ("table1.csv", "sensitivity.csv", "report.html")

Scores = dict[tuple[str, str], list[Score]]


def reproduce(
    cell: Cell | None = None,
    out: PathLike | None = None,
    seed: int = 0,
    seeds: int = 1,
    progress: Reporter = quiet,
    methods: str | Iterable[str] = (),
    further: Sequence[Table] = (),
) -> Table1:
    """Table 1 with its baselines, pooled over `seeds` seeds from `seed` on.

    With `out`, that folder gets the `OUTPUTS`, and figures/ as SVG and PDF. `methods` names
    more methods, such as "mine:Affine" or "geometric_9". The `further` tables join the report.
    """
    cell = cell or load_cell()
    _check_size(cell, seed, seeds)
    added = [Method.named(name) for name in ([methods] if isinstance(methods, str) else methods)]
    trial, all_seeds = Trial(cell, seed), range(seed, seed + seeds)
    refuse_unreachable_workspace(trial.simulation)
    if out is not None:
        check_writable(Path(out), OUTPUTS)

    # This process learns for the first seed, while others find its test points and do the rest.
    jobs = [delayed(_test_points)(cell, seed)]
    jobs += [delayed(_sensitivity)(cell, all_seeds, added)] if out is not None else []
    jobs += [delayed(_scores_of_seed)(cell, later, added) for later in all_seeds[1:]]
    processes = min(cpu_count(), len(jobs) + 1)
    with in_processes(jobs, processes, return_as="generator", pre_dispatch="all") as in_order:
        results = in_order if out is None else _second_moved_to_the_end(in_order)
        scores, problem = _pooled(trial, added, results, seeds, progress)
        table = _table(trial, added, all_seeds, scores, problem)
        if out is not None:
            progress("Drawing the report", 0, 1)
            from psom.experiments.table1 import figures, report  # Matplotlib is slow to load.

            bars = figures.beside_the_paper(table)
            arrows = list(figures.error_arrows(scores, table.featured, trial.simulation))
            report.write_results(Path(out), table, bars, arrows, next(results), further)
        next(results, None)  # Lets joblib finish.
    return table


def _second_moved_to_the_end(results: Iterator[Any]) -> Iterator[Any]:
    """The second job, the sensitivity study, is the longest. It starts early but is needed last."""
    yield next(results)
    second = next(results)
    yield from results
    yield second


def _table(
    trial: Trial, added: Sequence[Method], seeds: range, scores: Scores, problem: str | None
) -> Table1:
    rows = {key: summarise(pooled) for key, pooled in scores.items()}
    methods = methods_of(trial.cell, added)
    featured = tuple(dict.fromkeys([*MAIN_METHODS, *(method.name for method in added)]))
    return Table1(
        trial.cell,
        seeds,
        rows,
        {name: trial.observation_count(method) for name, method in methods.items()},
        {name: method.told for name, method in methods.items()},
        _notes(rows, problem or infeasibility(trial.simulation)),
        _doubts(rows, featured, problem),
        featured,
    )


def _pooled(
    first: Trial, added: Sequence[Method], results: Iterator[Any], seeds: int, progress: Reporter
) -> tuple[Scores, str | None]:
    """The scores of all seeds, and the first light that could not be seen."""
    methods = methods_of(first.cell, added).values()
    with threadpool_limits(1), naming(_circumstance(first.cell, first.simulation.seed)):
        for done, method in enumerate(methods):
            progress("Learning", done, len(methods))
            first.observations(method)
        progress("Testing seeds", 0, seeds)
        first.tests, unseen = next(results)
        scores, problem = _scores(first, added), first.problem or unseen
    for done in range(1, seeds):
        progress("Testing seeds", done, seeds)
        more, unseen = next(results)
        scores = {key: pooled + more[key] for key, pooled in scores.items() if key in more}
        problem = problem or unseen
    return scores, problem


def _circumstance(cell: Cell, seed: int) -> str:
    return f"{'the default' if cell == load_cell() else 'the given'} layout, with seed {seed}"


def _check_size(cell: Cell, seed: int, seeds: int) -> None:
    if seed < 0:
        raise InputError(f"The seed must be 0 or more, not {seed}.")
    if not 1 <= seeds <= MAX_SEEDS:
        raise InputError(f"The number of seeds must be from 1 to {MAX_SEEDS:,}, not {seeds}.")
    points = seeds * cell.experiment.setups * cell.experiment.points
    if points > MAX_ROWS:
        raise InputError(f"{seeds} seeds make {points:,} test points; the limit is {MAX_ROWS:,}.")


def _test_points(cell: Cell, seed: int) -> tuple[list[Recording], str | None]:
    trial = Trial(cell, seed)
    return trial.tests, trial.problem


def _sensitivity(cell: Cell, seeds: range, added: Sequence[Method]) -> Any:
    from psom.experiments.table1 import sensitivity_figures  # Matplotlib is slow to load.

    with threadpool_limits(1), naming(f"{_circumstance(cell, seeds[0])} and varied aim errors"):
        return sensitivity_figures.run_sensitivity(cell, seeds, added)


def _scores(trial: Trial, added: Sequence[Method]) -> Scores:
    return {
        (name, direction): scores
        for name, method in methods_of(trial.cell, added).items()
        for direction, scores in trial.scores_by_direction(method, UNITS).items()
    }


def _scores_of_seed(cell: Cell, seed: int, added: Sequence[Method]) -> tuple[Scores, str | None]:
    trial = Trial(cell, seed)
    with threadpool_limits(1), naming(_circumstance(cell, seed)):
        return _scores(trial, added), trial.problem


def _notes(rows: Mapping[tuple[str, str], Summary], flaw: str | None) -> tuple[str, ...]:
    notes = [f"The cell has a flaw: {flaw}."] if flaw else []
    refusers = defaultdict(list)
    for (name, direction), row in rows.items():
        if row.refused and direction == TO_POSITION:
            refusers[row.refused, len(row.setup_means), row.first_refusal].append(name)
    for (refused, setups, reason), names in refusers.items():
        notes.append(f"{refused} of {setups} set-ups were refused by {', '.join(names)}: {reason}")
    return (*notes, *pybullet_notes())


def _doubts(
    rows: Mapping[tuple[str, str], Summary], featured: Sequence[str], problem: str | None
) -> tuple[str, ...]:
    doubts = [
        f"{name} answered no test point." for name in featured if not rows[name, TO_POSITION].points
    ]
    if problem and (dropped := rows["noise_floor", TO_POSITION].dropped):
        doubts.append(
            f"{dropped} test points were not seen, so the means flatter this cell ({problem})."
        )
    return tuple(doubts)
