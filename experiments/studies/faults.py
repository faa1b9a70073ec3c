"""Does psom ever say "ok" when it is wrong? Every rig is crossed with every fault.

    cells = study(["two, several", "plane, one"], ["none", "aim 0.3°"], seeds=range(2), runs=20)
    cells["plane, one", "none"].false_alarms   # and .silently_wrong, .refused, .outcomes

The rigs (`faults_rigs.RIGS`) are "two", "three", "depth" and "plane", each with ", one" set-up or
", several". The faults (`faults_list.FAULTS`) are:

- nothing wrong: "none", "blanks", "always by eye", "fisheye lens", "division lens", "rational lens"
- in the set-up that is adapted to: "aim 0.1°", "aim 0.3°", "aim 1°", "height 30 mm", "twist 2°",
  "zoom 3%", "by eye"
- in the observations: "light off once", "light off throughout", "bump while observing"
- in the recording: "light off in recording", "bump while recording", "bump late in recording"
- on its way to the file: those of `faults_written`, such as "lost frames"

The rigs with flange poses, and their own faults, are in `faults_flange`.

A run fits, adapts from the advised points, and locates fresh ones. With one set-up it adapts only
after a fault that follows the recording, from four corners. Where the target was not touched and
nothing could check that, the run vouches for it, as its user would.
"""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from joblib import Parallel, delayed

from psom import rig
from psom.errors import InputError, unknown_name
from psom.experiments.studies.faults_flange import FLANGE_FAULTS, FLANGE_RIGS
from psom.experiments.studies.faults_list import FAULTS
from psom.experiments.studies.faults_rigs import RIGS, Bench, Rig, Use, stream
from psom.experiments.studies.output import published

EVERY_RIG: dict[str, Rig] = {**RIGS, **FLANGE_RIGS}
EVERY_FAULT = tuple({**FAULTS, **FLANGE_FAULTS})
WRONG_FACTOR = 2.5
MOST_FAILING = 0.02  # the share of a combination's runs that psom aims to stay within
# No threshold was tuned on these.
SEEDS, FURTHER_SEEDS, LAST_SEEDS = range(20, 22), range(22, 32), range(32, 68)
RUNS, FITS = 25, 5


class Outcome(NamedTuple):
    """One run. `raised_by` is the first of "fit", "adapt" and "locate" to doubt or refuse."""

    error_mm: float = np.nan
    expected_mm: float = np.nan
    raised_by: str | None = None
    doubt: str = ""
    refused: bool = False
    unanswered: int = 0  # test points that every camera saw, and that got no position

    @property
    def wrong(self) -> bool:
        """A result that promises nothing, with NaN as its `expected_mm`, is wrong too."""
        return not self.refused and not self.error_mm <= WRONG_FACTOR * self.expected_mm


@dataclass(frozen=True)
class Cell:
    """The runs of one rig with one fault. `harmless` means that nothing was wrong."""

    outcomes: Sequence[Outcome]
    harmless: bool

    @property
    def runs(self) -> int:
        return len(self.outcomes)

    @property
    def silently_wrong(self) -> int:
        return sum(run.wrong and not run.raised_by for run in self.outcomes)

    @property
    def false_alarms(self) -> int:
        """Where nothing was wrong: refusals, and doubts about a result that was right."""
        return self.harmless * sum(bool(run.raised_by) and not run.wrong for run in self.outcomes)

    @property
    def doubted(self) -> int:
        return sum(bool(run.raised_by) and not run.refused for run in self.outcomes)

    @property
    def refused(self) -> int:
        return sum(run.refused for run in self.outcomes)

    @property
    def error_mm(self) -> float:
        """The mean over the runs that raised no doubt, which are those that people rely on."""
        return self._trusted_mean("error_mm")

    @property
    def expected_over_real(self) -> float:
        return self._trusted_mean("expected_mm") / self.error_mm

    def _trusted_mean(self, field: str) -> float:
        values = [getattr(run, field) for run in self.outcomes if not run.raised_by]
        return float(np.mean(values)) if values else np.nan


Cells = dict[tuple[str, str], Cell]


def run(out: Path) -> str:
    cells = followed_up(study(workers=-1, most_fits=FITS), FURTHER_SEEDS, workers=-1)
    cells = followed_up(cells, LAST_SEEDS, MOST_FAILING, workers=-1)
    return published(table(cells), out / "faults.csv")


def followed_up(cells: Cells, seeds: Iterable[int], over: float = 0.0, workers: int = 1) -> Cells:
    """With the runs of these seeds too, wherever `over` that share failed.

    Fifty runs cannot show 2%, and three hundred cannot tell 1.5% from 2.5%.
    """
    failed = [
        key
        for key, cell in cells.items()
        if max(cell.silently_wrong, cell.false_alarms) > over * cell.runs
    ]
    cells, seeds = dict(cells), list(seeds)
    for name in dict.fromkeys(name for name, _ in failed):
        faults = [fault for own, fault in failed if own == name]
        for key, more in study([name], faults, seeds, RUNS, workers, FITS).items():
            cells[key] = Cell([*cells[key].outcomes, *more.outcomes], more.harmless)
    return cells


def study(
    rigs: Iterable[str] = EVERY_RIG,
    faults: Iterable[str] = EVERY_FAULT,
    seeds: Iterable[int] = SEEDS,
    runs: int = RUNS,
    workers: int = 1,
    most_fits: int | None = None,
) -> Cells:
    """Each cell by its rig and fault, with `runs` runs for each seed.

    Where runs adapt, a seed is one recording and one fit. Elsewhere each run has its own, and
    `most_fits` may limit those runs.
    """
    rigs, faults = _known("rig", rigs, EVERY_RIG), _known("fault", faults, EVERY_FAULT)
    seeds = list(seeds)
    jobs = [(name, seed) for name in rigs for seed in seeds]
    counts = runs, min(runs, most_fits or runs)
    results = Parallel(workers)(delayed(_outcomes)(n, faults, seed, *counts) for n, seed in jobs)
    by_job = dict(zip(jobs, results, strict=True))
    return {
        (name, fault): Cell(
            [outcome for seed in seeds for outcome in by_job[name, seed][fault]],
            EVERY_RIG[name].faults[fault].harmless,
        )
        for name in rigs
        for fault in faults
        if fault in EVERY_RIG[name].faults
    }


def table(cells: Cells) -> list[list[str]]:
    """A header and a row for each cell. The errors are those of runs that raised no doubt."""
    header = ["rig", "fault", "runs", "silently wrong", "false alarms", "doubted", "refused"]
    rows = [[*header, "real, mm", "expected / real", "points unanswered"]]
    for key, cell in cells.items():
        counts = cell.runs, cell.silently_wrong, cell.false_alarms, cell.doubted, cell.refused
        means = cell.error_mm, cell.expected_over_real
        figures = ["" if np.isnan(mean) else f"{mean:.2f}" for mean in means]
        unanswered = sum(outcome.unanswered for outcome in cell.outcomes)
        rows.append([*key, *map(str, counts), *figures, str(unanswered)])
    return rows


def _known(kind: str, names: Iterable[str], known: Iterable[str]) -> list[str]:
    names = list(names)
    for name in set(names) - set(known):
        raise unknown_name(kind, name, known)
    return names


def _outcomes(
    name: str, faults: Sequence[str], seed: int, runs: int, own_fits: int
) -> dict[str, list[Outcome]]:
    kind = EVERY_RIG[name]
    fits: dict[Hashable, tuple[Bench, rig.Fit | Outcome]] = {}
    outcomes: dict[str, list[Outcome]] = {label: [] for label in faults if label in kind.faults}
    for label in outcomes:
        fault = kind.faults[label]
        for number in range(runs if kind.adapts(fault) else own_fits):
            recording_number = 0 if kind.adapts(fault) else number
            key = kind.recording_key(fault), recording_number
            if key not in fits:
                bench = kind.record(fault, stream(name, seed, recording_number))
                fits[key] = bench, _fitted(bench)
            bench, fitted = fits[key]
            if isinstance(fitted, Outcome):
                outcomes[label].append(fitted)
                continue
            use = bench.stand(fitted.model, fault, stream(name, seed, label, number))
            outcomes[label].append(_used(fitted, use))
    return outcomes


def _fitted(bench: Bench) -> rig.Fit | Outcome:
    try:
        return rig.fit(bench.recording, wrist=bench.wrist)
    except InputError as refusal:
        return Outcome(raised_by="fit", doubt=str(refusal), refused=True)


def _used(fitted: rig.Fit, use: Use) -> Outcome:
    model = fitted.model
    if use.observations is not None:
        try:
            model = rig.adapt(model, use.observations, target_untouched=use.vouched)
        except InputError as refusal:
            return Outcome(raised_by="adapt", doubt=str(refusal), refused=True)
    assert isinstance(model, rig.Calibration)
    score = use.score(model)
    doubts = [
        *(("fit", doubt) for doubt in fitted.doubts),
        *(("adapt", doubt) for doubt in model.doubts),
        *([("locate", score.doubt)] if score.doubt else []),
    ]
    raised_by, doubt = doubts[0] if doubts else (None, "")
    unanswered = int(np.sum(~np.isfinite(score.errors_mm)))
    return Outcome(score.error_mm, score.expected_mm, raised_by, doubt, unanswered=unanswered)
