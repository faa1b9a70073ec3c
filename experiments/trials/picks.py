"""Scoring a skill by the parts that it lets the arm pick."""

from collections.abc import Sequence

import numpy as np

from psom.experiments.trials.skills import Skill
from psom.sim.picking.physics import Result
from psom.sim.picking.station import Station
from psom.sim.simulation import Simulation
from psom.sim.tripods import Setup


class Picks:
    """`count` parts in each set-up, the same for all methods. The table comes after calibration."""

    def __init__(self, simulation: Simulation, setups: Sequence[Setup], count: int) -> None:
        self._station, self._setups = Station(simulation), setups
        self._parts_mm = [
            {label: self._station.part_mm(label) for label in labels}
            for labels in ([f"{setup.label} {n}" for n in range(count)] for setup in setups)
        ]

    def share_picked(self, skill: Skill | str, setup: int) -> float:
        """In the set-up with this index. A refusal picks nothing."""
        if isinstance(skill, str):
            return 0.0
        station, parts_mm = self._station, self._parts_mm[setup]
        seen = [station.pixels(self._setups[setup], mm, label) for label, mm in parts_mm.items()]
        located_mm = skill.locate(
            {name: np.array([each[name] for each in seen]) for name in seen[0]}
        )
        attempts = map(station.pick, parts_mm.values(), located_mm)
        return sum(attempt.result == Result.PICKED for attempt in attempts) / len(seen)
