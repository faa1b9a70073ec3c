"""`psom reproduce` and `psom sweep` as users run them. The thousand layouts take two minutes."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

from psom.experiments.benchmark.processes import PSOM, best_process_seconds, run_python
from psom.experiments.benchmark.timing import Measurement
from psom.experiments.sweep.file import examples, load_sweep

_HUNDRED = """
[grid]
cameras.bearing_deg = { from = 20, to = 65, count = 5 }
cameras.distance_mm = { from = 1300, to = 2200, count = 5 }
cameras.height_mm = { from = 0, to = 900, count = 4 }
"""


def measure() -> Iterator[Measurement]:
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        (seconds,) = best_process_seconds([*PSOM, "reproduce", "--out", scratch], rounds=3)
        yield Measurement("psom reproduce, with its report", seconds, "s", at_most=10)

        seconds = run_python([*PSOM, "sweep", "--jobs", "2", "--out", scratch / "example"]).seconds
        detail = f"{load_sweep().count} layouts"
        yield Measurement("Built-in sweep, two cores", seconds, "s", detail, at_most=30)

        (scratch / "hundred.toml").write_text(_HUNDRED, encoding="utf-8")
        small, one, two, resumed = (
            run_python([*PSOM, "sweep", file, "--jobs", jobs, "--out", scratch / out])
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
