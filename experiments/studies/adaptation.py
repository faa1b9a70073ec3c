"""How well the learners adapt to unseen set-ups, and whether they know when they are wrong."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from joblib import Parallel, delayed

from psom.arrays import Floats
from psom.core.metrics import distances
from psom.experiments.studies.output import published
from psom.experiments.trials import baselines
from psom.experiments.trials.scoring import TO_JOINTS, score
from psom.experiments.trials.skills import PsomSkill
from psom.rig.calibration import Investment
from psom.rig.locating import locate
from psom.rig.recording import Recording
from psom.rig.tripods.direct import direct
from psom.rig.tripods.investment import METHODS, invest
from psom.rig.updating.adapting import adapt
from psom.sim.settings import load_cell
from psom.sim.simulation import Simulation
from psom.sim.tripods import Setup

CELLS: dict[str, dict[str, Any]] = {
    "default": {},
    "lens": {"cameras.focal_px": 1000, "cameras.image_px": [1600, 1200]},
    "distortion": {
        "cameras.k1": -0.25,
        "cameras.k2": 0.05,
        "cameras.principal_offset_px": [15, -10],
    },
    "height": {"cameras.height_mm": 550},
    "landmark": {
        "cameras.landmark_offset_mm": [-60, 40, -80],
        "cameras.landmark_offset_px": [20, 40],
    },
    "robot error": {"robot.error_mm": 3},
}
SEEDS = range(3)
SETUPS = 60

_WRONG_MM = 5.0
_BUMP_DEG = 1.0


class Outcome(NamedTuple):
    """One set-up. `warned` means that `adapt` or `locate` would exit with 1."""

    error_mm: float
    expected_mm: float = np.nan
    warned: bool = False
    dropped: int = 0


Outcomes = dict[str, list[Outcome]]


def run(out: Path) -> str:
    jobs = [(cell, seed) for cell in CELLS for seed in SEEDS]
    results = Parallel(n_jobs=-1)(delayed(outcomes)(CELLS[cell], seed) for cell, seed in jobs)
    columns = {
        cell: figures(result for job, result in zip(jobs, results, strict=True) if job[0] == cell)
        for cell in CELLS
    }
    rows = [["figure", *CELLS]]
    for what in columns["default"]:
        rows.append([what, *(f"{each[what]:.3g}" for each in columns.values())])
    return published(rows, out / "adaptation.csv")


def outcomes(overrides: Mapping[str, Any], seed: int, setups: int = SETUPS) -> Outcomes:
    """Every trial, on one recording and the unseen set-ups of its seed."""
    cell = load_cell().with_overrides({"detection.source": "analytic", **overrides})
    simulation = Simulation(cell, seed)
    recording = simulation.investment(dense_joints=True).recording
    models = {method: invest(recording, method, held_out=False) for method in METHODS}
    result: Outcomes = {}
    for setup in simulation.random_setups(setups):
        for name, outcome in _trials(simulation, models, setup).items():
            result.setdefault(name, []).append(outcome)
    return result


def figures(results: Iterable[Outcomes]) -> dict[str, float]:
    """Each figure, by its name, pooled over the results."""
    parts = list(results)
    pooled = {name: np.vstack([part[name] for part in parts]).T for name in parts[0]}
    mm = {name: float(np.nanmean(each[0])) for name, each in pooled.items()}

    def silent(name: str) -> float:
        return float(100 * np.mean((pooled[name][0] > _WRONG_MM) & (pooled[name][2] == 0)))

    def alarms(*names: str) -> float:
        error_mm, _, warned, _ = np.hstack([pooled[name] for name in names])
        return float(100 * warned[error_mm <= _WRONG_MM].mean())

    def foreseen(name: str) -> float:
        return float(pooled[name][1].mean() / mm[name])

    clean = ("floor", "direct", "limit", "meta", "meta 4", "geometric", "geometric 4")
    return {
        "Noise floor, mm": mm["floor"],
        "`direct`, 27 observations, mm": mm["direct"],
        "One-observation limit, mm": mm["limit"],
        "`meta`, 1 observation, mm": mm["meta"],
        "`meta`, 4, mm": mm["meta 4"],
        "`geometric`, 1, mm": mm["geometric"],
        "`geometric`, 4, mm": mm["geometric 4"],
        "`geometric` 1 / `direct`": mm["geometric"] / mm["direct"],
        "`geometric` 1 / limit": mm["geometric"] / mm["limit"],
        "`geometric` 1 / `meta` 1": mm["geometric"] / mm["meta"],
        "`geometric` 4 / PnP 4": mm["geometric 4"] / mm.get("pnp", np.nan),
        "`geometric` 4 after a bump / `direct`": mm["bumped 4"] / mm["bumped direct"],
        "Pixels to joints, dense lattice, mm": mm["joints"],
        "Expected / real, `geometric` 1": foreseen("geometric"),
        "Expected / real, `geometric` 4": foreseen("geometric 4"),
        "Expected / real, `meta` 1": foreseen("meta"),
        "Wrong and silent, poor point, %": silent("poor"),
        "Wrong and silent, bump, 1 observation, %": silent("bumped 1"),
        "Wrong and silent, bump, 3 observations, %": silent("bumped 3"),
        "False alarms, `geometric` 1 and 4, %": alarms("geometric", "geometric 4"),
        "False alarms, bump, 3 and 4, %": alarms("bumped 3", "bumped 4"),
        "False alarms, `meta` 1 and 4, %": alarms("meta", "meta 4"),
        "Points dropped": sum(pooled[name][3].sum() for name in clean),
    }


def _trials(
    simulation: Simulation, models: Mapping[str, Investment], setup: Setup
) -> dict[str, Outcome]:
    random = simulation.stream("adaptation study", setup.label)
    camera = simulation.camera_names[random.integers(len(simulation.camera_names))]
    bumped = setup.bumped(camera, _BUMP_DEG, random.uniform(0, 360))
    points_mm = simulation.random_points(setup)
    test, bumped_test = (simulation.observe(each, points_mm).recording for each in (setup, bumped))

    def observed(where: Setup, at_mm: Floats) -> Recording:
        return simulation.observe(where, at_mm.reshape(-1, 3), "adapt", faults=False).recording

    def adapted(model: Investment, where: Setup, at_mm: Floats) -> Outcome:
        calibration = adapt(model, observed(where, at_mm), aimed=True)
        rows = test if where is setup else bumped_test
        found = locate(calibration, rows.pixels)
        warned = bool(calibration.doubts or found.verdict.doubt)
        return _outcome(distances(found.position_mm, points_mm), calibration.expected_mm, warned)

    def scored(model: Any, rows: Recording = test, *direction: str) -> Outcome:
        return _outcome(distances(score(model, rows, simulation.arm, *direction).miss, 0))

    geometric, meta = models["geometric"], models["meta"]
    one, four = (observed(setup, geometric.points_mm[:count]) for count in (1, 4))
    trials = {
        "floor": scored(baselines.noise_floor(simulation, setup)),
        "direct": scored(direct(observed(setup, simulation.grid_mm))),
        "bumped direct": scored(direct(observed(bumped, simulation.grid_mm)), bumped_test),
        "limit": scored(baselines.one_observation_limit(simulation, setup, one)),
        "joints": scored(PsomSkill(adapt(geometric, one), geometric.joint_map), test, TO_JOINTS),
        "meta": adapted(meta, setup, meta.reference_mm),
        "meta 4": adapted(meta, setup, meta.points_mm[:4]),
        "geometric": adapted(geometric, setup, geometric.reference_mm),
        "geometric 4": adapted(geometric, setup, geometric.points_mm[:4]),
        "poor": adapted(geometric, setup, simulation.from_unit(random.uniform(-1, 1, 3))),
    }
    for count in (1, 3, 4):
        trials[f"bumped {count}"] = adapted(geometric, bumped, geometric.points_mm[:count])
    if baselines.has_opencv():
        trials["pnp"] = scored(baselines.pnp(simulation, four))
    return trials


def _outcome(errors_mm: Floats, expected_mm: float = np.nan, warned: bool = False) -> Outcome:
    answered = errors_mm[np.isfinite(errors_mm)]
    error_mm = answered.mean() if len(answered) else np.inf
    return Outcome(float(error_mm), expected_mm, warned, len(errors_mm) - len(answered))
