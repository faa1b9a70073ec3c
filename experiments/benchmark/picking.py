"""A headless pick, with its planning and its contacts, against the time that it simulates."""

import time
from collections.abc import Iterator

from psom.experiments.benchmark.timing import Measurement, duration_text
from psom.sim.picking.station import Station
from psom.sim.settings import load_cell
from psom.sim.simulation import Simulation

_PARTS = 20


def measure() -> Iterator[Measurement]:
    station = Station(Simulation(load_cell()))
    parts_mm = [station.part_mm(str(number)) for number in range(_PARTS)]
    start_s = time.perf_counter()
    for top_mm in parts_mm:
        station.pick(top_mm, top_mm)
    taken_s = (time.perf_counter() - start_s) / _PARTS
    simulated_s = station.world.elapsed_s / _PARTS
    detail = f"{duration_text(taken_s)} for {simulated_s:.1f} s"
    yield Measurement("a pick against real time", simulated_s / taken_s, "x", detail, at_least=5)
