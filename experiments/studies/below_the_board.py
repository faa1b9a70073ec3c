"""Parts that lie 300 mm below where the board was, as the model and the exported cameras find them.

The Puma holds its board upright before two cameras. It is then sent to each located part with its
tool pointing down, and the error is by how much the tool really misses.
"""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from psom import rig
from psom.core.metrics import distances
from psom.experiments.studies.output import published
from psom.experiments.trials.skills import intersect
from psom.rig.geometry.poses import exp
from psom.rig.recording import POSITION
from psom.sim.boards import BoardCell
from psom.sim.settings import load_cell
from psom.sim.simulation import Simulation

ARMS: dict[str, dict[str, Any]] = {
    "exact": {},
    "factory calibrated": {"robot.link_error_mm": 0.15, "robot.zero_error_deg": 0.01},
    "stock URDF": {"robot.link_error_mm": 0.8, "robot.zero_error_deg": 0.05},
}
SEEDS = range(200, 220)

_BELOW_MM, _PARTS = 300.0, 100
_CELL = {
    "detection.source": "analytic",
    "detection.noise_px": 0.25,
    "workspace.centre_mm": [650, 0, 650],
    "workspace.size_mm": [250, 350, 200],
    "board.pattern": "charuco:7x5:30",
    "board.poses": 20,
    "cameras.distance_mm": 950,
    "cameras.focal_px": 915,
    "cameras.image_px": [1280, 960],
    "cameras.k1": -0.15,
    "cameras.landmark_offset_mm": [0, 0, -150],
}
_TOOL_DOWN = exp(np.array([0, np.pi / 2, 0]))


class Outcome(NamedTuple):
    """Means over the parts of one cell, and the share of them whose status is `ok`."""

    located_mm: float
    expected_mm: float
    exported_mm: float
    psom_mm: float
    ok: float


def run(out: Path) -> str:
    errors = ["locate, mm", "exported cameras, mm", "the PSOM, mm", "locate / exported"]
    rows = [["arm", "lenses", *errors, "expected / real", "cells over 2.5 times expected", "ok"]]
    for name, errors_of_the_arm in ARMS.items():
        for lenses in ("given", "fitted"):
            table = np.array([outcome(errors_of_the_arm, lenses == "given", s) for s in SEEDS])
            located, expected, exported, _, ok = table.mean(axis=0)
            figures = (
                located,
                exported,
                np.median(table[:, 3]),
                located / exported,
                expected / located,
            )
            wrong = f"{np.sum(table[:, 0] > 2.5 * table[:, 1])} of {len(table)}"
            rows.append([name, lenses, *(f"{each:.2f}" for each in figures), wrong, f"{ok:.0%}"])
    return published(rows, out / "below_the_board.csv")


def outcome(errors_of_the_arm: dict[str, Any], lenses_given: bool, seed: int) -> Outcome:
    cell = load_cell().with_overrides({**_CELL, **errors_of_the_arm, "robot.error_seed": seed})
    boards = BoardCell(simulation := Simulation(cell, seed))
    cameras, arm = boards.home_setup().cameras, boards.arm
    lenses = {name: camera.lens for name, camera in cameras.items() if lenses_given}
    model = rig.as_calibration(rig.fit(boards.investment(), lenses=lenses).model)

    across = simulation.stream("parts").uniform(-1, 1, (_PARTS, 2))
    goal_mm = simulation.from_unit(np.column_stack([across, -np.ones(_PARTS)])) - [0, 0, _BELOW_MM]
    part_mm = arm.reached_mm(arm.joints_deg(goal_mm, _TOOL_DOWN @ arm.home_rotation))
    exact = {name: camera.project(part_mm) for name, camera in cameras.items()}
    pixels = boards.with_noise(exact, "home", "parts")
    found = rig.locate(model, pixels)
    answers_mm = (
        found.position_mm,
        intersect(model.cameras, pixels),
        model.complete(pixels)[POSITION],
    )
    located_mm, exported_mm, psom_mm = (np.nanmean(distances(a, goal_mm)) for a in answers_mm)
    expected_mm, ok = np.nanmean(found.expected_mm), np.mean(found.status == "ok")
    return Outcome(*map(float, (located_mm, expected_mm, exported_mm, psom_mm, ok)))
