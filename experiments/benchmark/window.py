"""The window's frame rate in both stories, in software rendering under Xvfb."""

import re
import sys
from collections.abc import Iterator

from psom.experiments.benchmark.desk import missing_programs, open_desk
from psom.experiments.benchmark.timing import Measurement
from psom.sim.settings import load_cell
from psom.sim.simulation import Simulation

_SECONDS = 4.0
_PATH = [(0, 0), (-0.8, 0.8)]


def measure() -> Iterator[Measurement]:
    if missing := missing_programs():
        print(f"Skipped the window: it needs {' and '.join(missing)}.", file=sys.stderr)
        return
    simulation = Simulation(load_cell())
    with open_desk() as desk:
        desk.click_panel((230, 22))  # The second step, which skips the investment phase.
        desk.line("start")
        desk.drag_tripod(simulation, "left", _PATH, _SECONDS)
        yield from _pace("dragging a tripod", desk.line("dragged at"))

        desk.xdotool("key", "s")
        desk.line("ready")
        desk.xdotool("key", "4", "sleep", _SECONDS / 2, "key", "b", "sleep", _SECONDS / 2)
        desk.drag_tripod(simulation, "right", _PATH, _SECONDS)
        yield from _pace("tracking at work, with a knock", desk.line("worked at"))
        yield from _pace("dragging a tripod that is tracked", desk.line("dragged at"))

        desk.xdotool("key", "6")
        yield from _pace("picking a part", desk.line("gripped at"))


def _pace(name: str, line: str) -> Iterator[Measurement]:
    rate, cpu_ms = map(float, re.findall(r"\d+", line))
    detail = "both windows, with both camera images live"
    yield Measurement(name, rate, "frames/s", detail, at_least=15)
    yield Measurement(f"{name}, CPU time", cpu_ms, "ms/frame", "of the story and the panel")
