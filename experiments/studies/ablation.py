"""Must the prototypes share one ordered set of robot positions, as the paper says without a test?

Each variant is the published hierarchy with one change to its training. A camera's Meta-PSOM here
interpolates the positions at the nodes as well as the pixels, so that prototypes with positions
of their own get a fair chance. With shared positions that is the published method.
"""

from collections.abc import Callable
from itertools import permutations
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from scipy.optimize import least_squares

from psom.arrays import Floats
from psom.core.hierarchy import Factor
from psom.core.lattice import Lattice
from psom.core.psom import PSOM
from psom.experiments.report.wording import interval, number
from psom.experiments.studies.output import published
from psom.experiments.trials.methods import Method
from psom.experiments.trials.scoring import Score, score, summarise
from psom.experiments.trials.trial import Trial
from psom.rig.recording import POSITION, Recording
from psom.sim.settings import load_cell
from psom.sim.simulation import Simulation

SEEDS = range(10)

_PIXELS = "pixels"
_NO_ANSWER_PX = 1e4  # A folded map may not reach the reference point at all.

# From the robot's grid (*nodes, 3) to the positions that one prototype puts on those nodes.
Positions = Callable[[Floats, Generator], Floats]


def _unchanged(grid_mm: Floats, random: Generator) -> Floats:
    return grid_mm


def _scattered(most_mm: float) -> Positions:
    return lambda grid_mm, random: grid_mm + random.uniform(-most_mm, most_mm, grid_mm.shape)


def _from_another_corner(grid_mm: Floats, random: Generator) -> Floats:
    """Neighbours stay neighbours, so each prototype alone is as good as ever."""
    axes = random.choice(list(permutations(range(3))))
    return np.flip(grid_mm.transpose(*axes, 3), tuple(np.flatnonzero(random.random(3) < 0.5)))


def _shuffled(grid_mm: Floats, random: Generator) -> Floats:
    return random.permutation(grid_mm.reshape(-1, 3)).reshape(grid_mm.shape)


class Variant(NamedTuple):
    """`shared`: all prototypes get the same draw of `positions`."""

    positions: Positions = _unchanged
    shared: bool = True
    shuffled_places: bool = False


VARIANTS = {
    "As published": Variant(),
    "Shared positions, up to 25 mm off the grid": Variant(_scattered(25)),
    "Own positions, up to 5 mm off the grid": Variant(_scattered(5), shared=False),
    "Own positions, up to 10 mm off the grid": Variant(_scattered(10), shared=False),
    "Own positions, up to 25 mm off the grid": Variant(_scattered(25), shared=False),
    "The same positions, each prototype from another corner": Variant(
        _from_another_corner, shared=False
    ),
    "The same positions, shuffled alike in all prototypes": Variant(_shuffled),
    "The tripod places shuffled": Variant(shuffled_places=True),
}


def run(out: Path) -> str:
    cell = load_cell().with_overrides({"detection.source": "analytic"})
    trials = [Trial(cell, seed) for seed in SEEDS]
    rows = [["training", "mean, mm", "95% interval", "median set-up, mm", "dropped"]]
    for name, variant in VARIANTS.items():
        found = summarise([each for trial in trials for each in scores(trial, variant)])
        figures = number(found.mean), interval(found.ci_low, found.ci_high)
        rows.append([name, *figures, number(np.nanmedian(found.setup_means)), str(found.dropped)])
    return published(rows, out / "ablation.csv")


def scores(trial: Trial, variant: Variant) -> list[Score]:
    """On the set-ups, the single observations and the test points of `meta`."""
    simulation, observations = trial.simulation, trial.observations(Method("meta", 1))
    assert not isinstance(observations, str), observations
    prototypes = _prototypes(simulation, variant)
    cameras = {
        name: _MetaCamera(own, simulation.grids[name].settings.nodes)
        for name, own in prototypes.items()
    }
    results = []
    for rows, test in zip(observations, trial.tests, strict=True):
        skill = _joined({name: camera.adapted(rows, name) for name, camera in cameras.items()})
        results.append(score(skill, test, simulation.arm))
    return results


def _joined(skills: dict[str, PSOM]) -> PSOM | str:
    """One T-PSOM on the first camera's positions. A camera with others is sampled at those."""
    first = next(iter(skills.values()))
    nodes_mm = first.weights[POSITION]
    pixels = {
        name: skill.weights[_PIXELS]
        if np.allclose(skill.weights[POSITION], nodes_mm)
        else _pixels_at(skill, nodes_mm)
        for name, skill in skills.items()
    }
    if not np.isfinite(list(pixels.values())).all():
        return "The cameras' maps do not cover the same positions."
    return PSOM(first.lattice, {POSITION: nodes_mm, **pixels})


def _prototypes(simulation: Simulation, variant: Variant) -> dict[str, list[PSOM]]:
    """Per camera, the T-PSOM at each node of its grid of places."""
    setups, lattice = simulation.training_setups(), Lattice.regular(simulation.grid_mm.shape[:-1])
    if variant.shuffled_places:
        setups = [setups[at] for at in simulation.stream("ablation").permutation(len(setups))]
    prototypes: dict[str, list[PSOM]] = {name: [] for name in simulation.camera_names}
    for setup in setups:
        random = simulation.stream("ablation", "" if variant.shared else setup.label)
        nodes_mm = variant.positions(simulation.grid_mm, random)
        seen = simulation.observe(setup, nodes_mm.reshape(-1, 3), "investment").recording
        for name, pixels in seen.pixels.items():
            weights = {POSITION: nodes_mm, _PIXELS: pixels.reshape(*lattice.shape, 2)}
            prototypes[name].append(PSOM(lattice, weights))
    return prototypes


class _MetaCamera:
    def __init__(self, prototypes: list[PSOM], places: tuple[int, ...]) -> None:
        self._prototypes, self._places = prototypes, Lattice.regular(places)
        self._factor = Factor.invest(self._places, prototypes, [POSITION, _PIXELS])

    def adapted(self, observation: Recording, camera: str) -> PSOM:
        """The T-PSOM that would have made it, sought from the prototype that comes nearest."""

        def residual_px(skill: PSOM) -> Floats:
            miss_px = _pixels_at(skill, observation.position_mm) - observation.pixels[camera]
            return np.nan_to_num(miss_px[0], nan=_NO_ANSWER_PX)

        nearest = np.argmin([np.linalg.norm(residual_px(each)) for each in self._prototypes])
        start = self._places.grid().reshape(-1, 2)[nearest]
        found = least_squares(lambda at: residual_px(self._at(at)), start, diff_step=1e-4)
        return self._at(found.x)

    def _at(self, place: Floats) -> PSOM:
        base = self._prototypes[0]
        return base.replace(self._factor.weights_at(place, base))


def _pixels_at(skill: PSOM, position_mm: Floats) -> Floats:
    return skill.complete({POSITION: position_mm})[_PIXELS]
