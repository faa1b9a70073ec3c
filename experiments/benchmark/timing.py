"""One measured figure, and how times are taken."""

import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Measurement:
    """A figure with its target, if it has one, and the raw numbers behind it in `detail`."""

    what: str
    value: float
    unit: str
    detail: str = ""
    at_least: float | None = None
    at_most: float | None = None

    @property
    def met(self) -> bool:
        too_low = self.at_least is not None and not self.value >= self.at_least
        too_high = self.at_most is not None and not self.value <= self.at_most
        return not (too_low or too_high)


def best_seconds(
    *jobs: Callable[[], object], rounds: int = 5, round_s: float = 0.02
) -> list[float]:
    """The best time per call of each job. Jobs take turns, so that noise meets them alike."""
    for job in jobs:
        job()
    best = [float("inf")] * len(jobs)
    for _ in range(rounds):
        for index, job in enumerate(jobs):
            calls, elapsed, start = 0, 0.0, time.perf_counter()
            while elapsed < round_s:
                job()
                calls += 1
                elapsed = time.perf_counter() - start
            best[index] = min(best[index], elapsed / calls)
    return best


def run_psom(*arguments: str | Path, env: dict[str, str] | None = None) -> None:
    """Run a command as a user would, in a new process, and discard what it prints."""
    subprocess.run(
        [sys.executable, "-m", "psom.experiments.cli", *map(str, arguments)],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        env=env,
        check=True,
    )
