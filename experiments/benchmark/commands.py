"""The commands as users meet them: each in a new process, start-up included."""

import tempfile
from collections.abc import Iterator
from contextlib import chdir
from pathlib import Path

from psom import rig, save
from psom.experiments.benchmark.processes import PSOM, Arguments, best_process_seconds, run_python
from psom.experiments.benchmark.timing import Measurement
from psom.rig.tables.writing import pixel_columns, write_table
from psom.sim.settings import load_cell
from psom.sim.simulation import Simulation

_DISTINCT_ROWS = 10_000
_MILLION = 1_000_000
_NUMBA_SCRIPT = "import numba\n@numba.njit(cache=True)\ndef f(x): return x + 1\nf(1.0)\n"
# It reads the pixels, and writes as many columns of as many digits as `locate` does.
_POLARS_SCRIPT = """\
import polars as pl
pixels = pl.read_csv("million.csv")
numbers = {f"c{n}": pl.nth(n % 4) for n in range(10)}
pixels.select(**numbers, status=pl.lit("ok")).write_csv("out.csv")
"""
_START_UPS = (
    "--help",
    "plan",
    "fit recording.csv -o out.npz",
    "adapt rig.npz seen.csv -o out.npz",
    "project today.npz ten.csv",
    "check today.npz ten.csv --tolerance 10",
    "export today.npz -o cameras",
)


def measure() -> Iterator[Measurement]:
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        _write_inputs()
        ten = [*PSOM, "locate", "today.npz", "ten.csv"]
        first_s = run_python(ten, NUMBA_CACHE_DIR=str(Path("cache").resolve())).seconds
        yield Measurement("locate, ten rows, first run", first_s, "s", "empty cache", at_most=15)
        yield _ratio("locate, ten rows, over one cached numba function", ten, ["numba_.py"], 1.5)
        yield from _large_files()
        for line in _START_UPS:
            (seconds,) = best_process_seconds([*PSOM, *line.split()])
            yield Measurement(f"psom {line.split()[0]}, small input", seconds, "s")


def _large_files() -> Iterator[Measurement]:
    million, ten_million = (
        [*PSOM, "locate", "today.npz", name, "-o", "out.csv"]
        for name in ("million.csv", "ten_million.csv")
    )
    yield _ratio("locate, a million rows, over Polars' read and write", million, ["polars_.py"], 3)
    small, large = (run_python(command) for command in (million, ten_million))
    yield Measurement(
        "locate, ten million rows, time over a million's",
        large.seconds / small.seconds,
        "x",
        f"{large.seconds:.1f} s against {small.seconds:.1f} s",
        at_most=10,
    )
    yield Measurement(
        "locate, ten million rows, peak memory over a million's",
        large.peak_mb / small.peak_mb,
        "x",
        f"{large.peak_mb:.0f} MB against {small.peak_mb:.0f} MB",
        at_most=1.25,
    )


def _write_inputs() -> None:
    simulation = Simulation(load_cell().with_overrides({"detection.source": "analytic"}))
    recording, (setup,) = simulation.investment().recording, simulation.random_setups(1)
    investment = rig.fit(recording).model
    assert isinstance(investment, rig.Investment)
    seen = simulation.observe(setup, investment.points_mm).recording
    rows = simulation.observe(setup, simulation.random_points(setup, _DISTINCT_ROWS)).recording
    save(investment, "rig.npz")
    save(rig.adapt(investment, seen, aimed=True), "today.npz")
    for name, table in {"recording": recording, "seen": seen[:1], "ten": rows[:10]}.items():
        rig.write_recording(table, f"{name}.csv")
    write_table(pixel_columns(rows.pixels), "out.csv")
    header, body = Path("out.csv").read_bytes().split(b"\n", 1)
    for name, count in {"million": _MILLION, "ten_million": 10 * _MILLION}.items():
        with Path(f"{name}.csv").open("wb") as file:
            file.writelines([header, b"\n", *[body] * (count // _DISTINCT_ROWS)])
    Path("numba_.py").write_text(_NUMBA_SCRIPT)
    Path("polars_.py").write_text(_POLARS_SCRIPT)


def _ratio(what: str, ours: Arguments, peer: Arguments, at_most: float) -> Measurement:
    ours_s, peer_s = best_process_seconds(ours, peer)
    detail = f"{ours_s:.2f} s against {peer_s:.2f} s"
    return Measurement(what, ours_s / peer_s, "x", detail, at_most=at_most)
