"""`psom reproduce` and `psom sweep` as users run them. The thousand layouts take two minutes."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from psom.experiments.benchmark.timing import Measurement
from psom.experiments.sweep.file import examples, load_sweep

_HUNDRED = """
[grid]
cameras.bearing_deg = { from = 20, to = 65, count = 5 }
cameras.distance_mm = { from = 1300, to = 2200, count = 5 }
cameras.height_mm = { from = 0, to = 900, count = 4 }
"""


class _Run(NamedTuple):
    seconds: float
    peak_mb: float


def measure() -> Iterator[Measurement]:
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        seconds = min(_run("reproduce", "--out", scratch / "table").seconds for _ in range(2))
        yield Measurement(
            "psom reproduce, with its report", seconds, "s", "the aim is about 10", at_most=12
        )

        seconds = _run("sweep", "--jobs", "2", "--out", scratch / "example").seconds
        detail = f"{load_sweep().count} layouts"
        yield Measurement("Built-in sweep, two cores", seconds, "s", detail, at_most=30)

        (scratch / "hundred.toml").write_text(_HUNDRED, encoding="utf-8")
        small, one, two, resumed = (
            _run("sweep", file, "--jobs", jobs, "--out", scratch / out)
            for file, jobs, out in (
                (scratch / "hundred.toml", "1", "small"),
                (examples()["thousand"], "1", "one"),
                (examples()["thousand"], "2", "two"),
                (examples()["thousand"], "2", "two"),
            )
        )
    yield Measurement("1,000 layouts, direct and meta, two cores", two.seconds, "s", at_most=60)
    speedup, detail = one.seconds / two.seconds, f"{one.seconds:.0f} s on one"
    yield Measurement("1,000 layouts, two cores over one", speedup, "x", detail, at_least=1.7)
    yield Measurement("1,000 layouts again, from the stored outcomes", resumed.seconds, "s")
    growth, detail = one.peak_mb / small.peak_mb, f"{one.peak_mb:.0f} and {small.peak_mb:.0f} MB"
    yield Measurement("Peak memory, 1,000 layouts over 100", growth, "x", detail, at_most=1.1)


def _run(*arguments: str | Path) -> _Run:
    command = [sys.executable, "-m", "psom.experiments.cli", *map(str, arguments)]
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise subprocess.CalledProcessError(os.waitstatus_to_exitcode(status), command)
    bytes_a_unit = 1 if sys.platform == "darwin" else 1024
    return _Run(time.perf_counter() - start, usage.ru_maxrss * bytes_a_unit / 1e6)
