"""The commands as users meet them: each in a new process, start-up included."""

import tempfile
from collections.abc import Iterator
from contextlib import chdir
from pathlib import Path

from psom import rig, save
from psom.experiments.benchmark.processes import PSOM, Arguments, best_process_seconds, run_python
from psom.experiments.benchmark.rigs import RATE_HZ, board_rows, work_log
from psom.experiments.benchmark.timing import Measurement
from psom.rig.io.tables.writing import pixel_columns, write_table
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
# These are also timed with an empty cache, with a limit in seconds if they have one.
_FIRST_RUNS = {
    "fit recording.csv -o out.npz": None,
    "fit board.csv -o out.npz": None,
    "adapt rig.npz seen.csv --aimed -o out.npz": None,
    "adapt board.npz look.csv --target-untouched -o out.npz": None,
    "locate today.npz ten.csv": 15.0,
    "track home.npz second.csv -o out.npz": None,
}
_START_UPS = (
    "--help",
    "plan",
    *_FIRST_RUNS,
    "project today.npz ten.csv",
    "check today.npz ten.csv --tolerance 10",
    "export today.npz -o cameras",
)
_LOG_FRAMES = 600 * RATE_HZ


def measure() -> Iterator[Measurement]:
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        _write_inputs()
        _write_board_and_log()
        later_s = {}
        for line in _START_UPS:
            (later_s[line],) = best_process_seconds([*PSOM, *line.split()], rounds=3)
            yield Measurement(_called(line), later_s[line], "s")
        for number, (line, at_most) in enumerate(_FIRST_RUNS.items()):
            cache = str(Path(f"cache{number}").resolve())
            seconds = run_python([*PSOM, *line.split()], NUMBA_CACHE_DIR=cache).seconds
            detail = f"{seconds / later_s[line]:.1f} times a later one"
            yield Measurement(f"{_called(line)}, first run", seconds, "s", detail, at_most=at_most)
        ten = [*PSOM, "locate", "today.npz", "ten.csv"]
        yield _ratio("locate, ten rows, over one cached numba function", ten, ["numba_.py"], 1.5)
        (seconds,) = best_process_seconds([*PSOM, "track", "home.npz", "log.csv"], rounds=2)
        yield Measurement(f"track, {_LOG_FRAMES:,} frames", seconds, "s")
        yield from _large_files()


def _called(line: str) -> str:
    return f"psom {line.partition(' -o ')[0]}"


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


def _write_board_and_log() -> None:
    (board, look), (model, log) = board_rows(), work_log(_LOG_FRAMES)
    save(rig.fit(board).model, "board.npz")
    save(model, "home.npz")
    for name, table in {"board": board, "look": look, "log": log, "second": log[:RATE_HZ]}.items():
        rig.write_recording(table, f"{name}.csv")


def _ratio(what: str, ours: Arguments, peer: Arguments, at_most: float) -> Measurement:
    ours_s, peer_s = best_process_seconds(ours, peer)
    detail = f"{ours_s:.2f} s against {peer_s:.2f} s"
    return Measurement(what, ours_s / peer_s, "x", detail, at_most=at_most)
