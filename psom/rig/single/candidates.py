"""The two ways to fit one set-up, each with the residuals of rows that it has not seen."""

from dataclasses import dataclass
from math import comb

import numpy as np

from psom.arrays import Floats, Integers
from psom.core.psom import PSOM
from psom.errors import InputError
from psom.rig.direct import direct
from psom.rig.recording import POSITION, Recording
from psom.rig.residuals import Residuals, by_camera, residuals_of, stacked
from psom.rig.robot_grid import RobotGrid, group_means
from psom.rig.single.cameras import fit_camera
from psom.rig.single.correction import Correction, fit_correction
from psom.rig.single.departures import Departures

LEAST_RESAMPLING = 3e-5  # of the values' spread

_DEGREE = 4
_RICH_DEGREE = 6
_POSITIONS_PER_RICH_TERM = 4
_MOST_RICH_COMPONENTS = 8  # the work grows with their cube
_MOST_NODES = 10
_RESAMPLING_NOISES = 0.1  # what the lattice may add, in units of the noise
_FOLDED_ROWS = 5000  # rows times folds
_FOLDS = (3, 27)


@dataclass(frozen=True, eq=False)
class Candidate:
    """A PSOM over the position and the cameras."""

    skill: PSOM
    grid: RobotGrid
    residuals: Residuals

    def pixels_at(self, position_mm: Floats) -> Floats:
        return _pixels_at(self.skill, self.grid, position_mm)


def regularised(
    rows: Recording, grid: RobotGrid, probes_mm: Floats
) -> tuple[Candidate, Correction, Floats]:
    """Cameras with the departures that the rows support, and the noise of each component.

    The lattice is the smallest that reproduces them at the probes.
    """
    # Visits to one position share the robot's error there, so they are left out together.
    places_mm, place = _places(rows)
    observed = stacked(rows.pixels)
    means = group_means(place, observed, len(places_mm))
    scatter = np.nanmean(group_means(place, (observed - means[place]) ** 2, len(means)), axis=0)
    sizes = {name: pixels.shape[1] for name, pixels in rows.pixels.items()}
    cameras = {
        name: fit_camera(rows.position_mm, seen, sheared=True) for name, seen in rows.pixels.items()
    }
    box = grid.covering(rows.position_mm)
    departures = Departures(cameras, sizes, box, _degree(means, box.span.ndim))
    correction = fit_correction(departures, places_mm, means)
    noise = np.sqrt(correction.noise**2 + scatter)
    skill, box = _on_lattice(rows, correction, box, probes_mm)
    misses = correction.misses(places_mm, means, np.isfinite(means))
    resampling = _pixels_at(skill, box, places_mm) - correction.values(places_mm)
    predicted = (means - misses.values + resampling)[place]
    residuals = residuals_of(rows, predicted, misses.per_mm[place] @ box.span.axes, noise)
    return Candidate(skill, box, residuals), correction, noise


def interpolated(rows: Recording, grid: RobotGrid) -> Candidate:
    """The paper's direct T-PSOM, cross-validated over folds of the positions."""
    rows = Recording(rows.position_mm, rows.pixels, None, rows.setup, rows.lines, rows.source)
    places_mm, place = _places(rows)
    count = int(np.clip(_FOLDED_ROWS // len(rows), *_FOLDS))
    folds = np.random.default_rng(0).permutation(len(places_mm))[place] % count
    predicted = np.full_like(stacked(rows.pixels), np.nan)
    for fold in np.unique(folds):
        held = folds == fold
        try:
            predicted[held] = _pixels_at(direct(rows[~held], grid), grid, rows.position_mm[held])
        except InputError:
            continue  # the other rows fix no camera, so these cannot be judged
    skill = direct(rows, grid)
    slopes = skill.jacobian(grid.coordinates(rows.position_mm), rows.cameras)
    per_mm = np.concatenate(list(slopes.values()), axis=1) @ grid.span.axes
    covering = grid.covering(rows.position_mm)
    skill = PSOM(covering.lattice, skill.weights)
    return Candidate(skill, covering, residuals_of(rows, predicted, per_mm))


def _places(rows: Recording) -> tuple[Floats, Integers]:
    return np.unique(rows.position_mm, axis=0, return_inverse=True)


def _degree(means: Floats, ndim: int) -> int:
    positions, components = means.shape
    enough = positions >= _POSITIONS_PER_RICH_TERM * comb(_RICH_DEGREE + ndim, ndim)
    return _RICH_DEGREE if enough and components <= _MOST_RICH_COMPONENTS else _DEGREE


def _on_lattice(
    rows: Recording, correction: Correction, box: RobotGrid, probes_mm: Floats
) -> tuple[PSOM, RobotGrid]:
    wanted = correction.values(probes_mm)
    allowed = np.maximum(
        _RESAMPLING_NOISES * correction.noise, LEAST_RESAMPLING * wanted.std(axis=0)
    )
    for count in range(3, _MOST_NODES + 1):
        grid = box.resampled([count] * box.span.ndim)
        nodes_mm = grid.positions_mm()
        values = correction.values(nodes_mm.reshape(-1, 3)).reshape(*grid.lattice.shape, -1)
        skill = PSOM(grid.lattice, {POSITION: nodes_mm, **by_camera(rows, values)})
        added = np.sqrt(np.mean((_pixels_at(skill, grid, probes_mm) - wanted) ** 2, axis=0))
        if (added <= allowed).all():
            break
    return skill, grid


def _pixels_at(skill: PSOM, grid: RobotGrid, position_mm: Floats) -> Floats:
    cameras = [name for name in skill.variables if name != POSITION]
    return stacked(skill.evaluate(grid.coordinates(position_mm), cameras))
