"""The time and memory of a new Python process, start-up included. Needs POSIX."""

import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

PSOM = ("-m", "psom.experiments.cli")

Arguments = Sequence[str | Path]

# A process's peak memory starts at its parent's, so the parent must be a small one.
_WATCHER = """\
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run([sys.executable, *sys.argv[1:]], stdout=subprocess.DEVNULL, check=True)
peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
print(time.perf_counter() - start, peak * (1 if sys.platform == "darwin" else 1024) / 1e6)
"""


class Run(NamedTuple):
    seconds: float
    peak_mb: float


def run_python(arguments: Arguments, **environment: str) -> Run:
    command = [sys.executable, "-c", _WATCHER, *map(str, arguments)]
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, check=True)
    return Run(*map(float, done.stdout.split()))


def best_process_seconds(*commands: Arguments, rounds: int = 5) -> list[float]:
    """The commands take turns, so that noise meets them alike."""
    times = [[run_python(command).seconds for command in commands] for _ in range(rounds)]
    return [min(each) for each in zip(*times, strict=True)]
