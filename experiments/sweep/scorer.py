"""Scoring layouts through the store: only what is not there yet is computed."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from itertools import islice

from psom.errors import InputError
from psom.experiments.sweep.jobs import Job, Outcome, code_digest, robot_digest
from psom.experiments.sweep.layouts import Layout, Sweep
from psom.experiments.sweep.store import Store
from psom.experiments.sweep.workers import Workers
from psom.experiments.trials.scoring import FUNCTIONS

_LAYOUTS_AT_ONCE = 1000


@dataclass
class Scorer:
    """`reused` counts the jobs whose outcomes were in the store."""

    sweep: Sweep
    store: Store
    workers: Workers
    reused: int = 0

    def job(self, layout: Layout) -> Job:
        sweep = self.sweep
        whole = sweep.defaults | sweep.resolved(sweep.changes(layout.settings))
        if layout.settings.keys() & {"robot.urdf", "robot.flange"}:
            with suppress(InputError):  # Settings that clash are the job's to report.
                whole |= sweep.built(layout.settings)[0].flat()  # The cell is fitted to each arm.
        methods, seeds = tuple(sweep.methods.values()), tuple(sweep.seeds)
        digests = code_digest(), robot_digest(whole)
        return Job(whole, methods, sweep.direction, seeds, *digests, layout.label, sweep.picks)

    def outcomes(self, jobs: Sequence[Job], advance: Callable[[int], None]) -> Iterator[Outcome]:
        """In the order of the jobs. `advance` is told how many more of them are done."""
        keys = [job.key() for job in jobs]
        missing = {key: job for key, job in zip(keys, jobs, strict=True) if key not in self.store}
        self.reused += len(jobs) - len(missing)
        advance(len(jobs) - len(missing))
        if missing:
            with closing(self.workers(missing.values())) as results:
                for key, outcome in results:
                    self.store.put(key, outcome)
                    self._check_rankable(outcome)
                    advance(1)
        return map(self.store.get, keys)

    def enter(self, layouts: Iterable[Layout], advance: Callable[[int], None]) -> Iterator[Outcome]:
        """Score layouts and make them rows of the sweep."""
        remaining = iter(layouts)
        while batch := list(islice(remaining, _LAYOUTS_AT_ONCE)):
            jobs = [self.job(layout) for layout in batch]
            for layout, job, outcome in zip(batch, jobs, self.outcomes(jobs, advance), strict=True):
                self._check_rankable(outcome)
                self.store.enter(layout, job.key(), outcome, self.sweep)
                yield outcome

    def _check_rankable(self, outcome: Outcome) -> None:
        applying = (name for name in self.sweep.rankers if name in outcome.summaries)
        method, direction = next(applying, ""), self.sweep.direction
        if outcome.leaves_out(method):
            raise InputError(
                f"The skill of {method} has no `{FUNCTIONS[direction]}`, so it cannot rank "
                f"{direction}. Name another method in rank_by."
            )
