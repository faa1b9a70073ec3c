"""What outliers, blanks, and lost and repeated rows cost a fit of nine set-ups."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from psom.core.metrics import distances
from psom.experiments.studies.output import published
from psom.rig.calibration import Investment
from psom.rig.fitting.pipeline import fit
from psom.rig.locating import locate
from psom.rig.recording import POSITION, Recording
from psom.rig.tripods.direct import direct
from psom.rig.updating.adapting import adapt
from psom.sim.settings import load_cell
from psom.sim.simulation import Simulation

CELLS: dict[str, dict[str, Any]] = {
    "default": {},
    "k1 = -0.25": {"cameras.k1": -0.25},
    "3 mm robot error": {"robot.error_mm": 3},
}
SEEDS = range(5)
SETUPS = 60

_FAULTS = {"detection.outlier_rate": 0.01, "detection.outlier_px": 30, "detection.lost_rate": 0.02}
_LOST_ROWS, _REPEATED_ROWS = 7, 7


class Outcome(NamedTuple):
    """Mean errors over unseen set-ups, and counts of detections in the messy recording."""

    direct_mm: float
    clean_mm: float
    messy_mm: float
    outliers: int
    found: int
    blamed: int


def run(out: Path) -> str:
    errors = ["direct, mm", "clean, mm", "messy, mm", "messy / direct", "worst seed"]
    rows = [["cell", *errors, "outliers", "found", "good detections blamed"]]
    for name, overrides in CELLS.items():
        table = np.array([outcome(overrides, seed) for seed in SEEDS])
        means_mm, ratios = table[:, :3].mean(axis=0), table[:, 2] / table[:, 0]
        figures = [f"{value:.2f}" for value in (*means_mm, means_mm[2] / means_mm[0], ratios.max())]
        rows.append([name, *figures, *(f"{count:.0f}" for count in table[:, 3:].sum(axis=0))])
    return published(rows, out / "messy.csv")


def outcome(overrides: dict[str, Any], seed: int, setups: int = SETUPS) -> Outcome:
    cell = load_cell().with_overrides({"detection.source": "analytic", **overrides})
    simulation = Simulation(cell, seed)
    spoilt = Simulation(cell.with_overrides(_FAULTS), seed).investment()
    rows = simulation.stream("messy rows").permutation(len(spoilt.recording))[_LOST_ROWS:]
    messy = spoilt.recording[np.concatenate([rows, rows[:_REPEATED_ROWS]])]
    fits = fit(simulation.investment().recording), fit(messy)

    errors_mm = []
    for setup in simulation.random_setups(setups):
        test = simulation.observe(setup, simulation.random_points(setup)).recording
        grid = simulation.observe(setup, simulation.grid_mm.reshape(-1, 3), "adapt").recording
        found_mm = [direct(grid).complete(test.pixels)[POSITION]]
        for result in fits:
            assert isinstance(result.model, Investment)
            one = simulation.observe(setup, result.model.points_mm[:1], "adapt").recording
            found_mm.append(locate(adapt(result.model, one), test.pixels).position_mm)
        errors_mm.append([distances(each, test.position_mm).mean() for each in found_mm])

    planted = {
        (int(line), camera)
        for camera, outliers in spoilt.outliers.items()
        for line in _detected_lines(spoilt.recording[rows[outliers[rows]]], camera)
    }
    named = {(line, camera) for line, camera, why in fits[1].set_aside if why.startswith("outlier")}
    direct_mm, clean_mm, messy_mm = np.mean(errors_mm, axis=0)
    counts = len(planted), len(planted & named), len(named - planted)
    return Outcome(direct_mm, clean_mm, messy_mm, *counts)


def _detected_lines(rows: Recording, camera: str) -> list[int]:
    return rows.lines[np.isfinite(rows.pixels[camera][:, 0])].tolist()
