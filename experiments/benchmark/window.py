"""The window's frame rate while a tripod is dragged, in software rendering under Xvfb."""

import sys
from collections.abc import Iterator

from psom.experiments.benchmark.desk import missing_programs, open_desk
from psom.experiments.benchmark.timing import Measurement
from psom.sim.settings import load_cell
from psom.sim.simulation import Simulation

_DRAG_S = 4.0


def measure() -> Iterator[Measurement]:
    if missing := missing_programs():
        print(f"Skipped the window: it needs {' and '.join(missing)}.", file=sys.stderr)
        return
    with open_desk() as desk:
        desk.click_panel((230, 22))  # The second step, which skips the investment phase.
        desk.line("start")
        desk.drag_tripod(Simulation(load_cell()), "left", [(0, 0), (-0.8, 0.8)], _DRAG_S)
        rate = float(desk.line("dragged at").split()[2])
    detail = "both windows, with both camera images live"
    yield Measurement("dragging a tripod", rate, "frames/s", detail, at_least=15)
