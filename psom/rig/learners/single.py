"""The calibration of a light in one set-up: the better of two fits, with the error to expect."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from psom.arrays import Floats, Integers
from psom.core.lattice import Lattice
from psom.core.psom import PSOM
from psom.errors import InputError
from psom.rig.calibration import Calibration
from psom.rig.geometry.camera import Lens
from psom.rig.geometry.polynomials import MAX_NODES
from psom.rig.geometry.workspace import RobotGrid, find_grid, group_means
from psom.rig.learners.direct import direct, seen_rows
from psom.rig.learners.joints import joint_error_mm, joint_map, joints_at
from psom.rig.learners.regularised import FEW_POSITIONS, Regularised, fit_camera
from psom.rig.model.lights import model_of_a_psom
from psom.rig.model.sampling import faithful_grid, probes_mm
from psom.rig.recording import JOINTS, POSITION, Recording
from psom.rig.solver.blocks import NONE
from psom.rig.solver.residuals import Residuals, residuals_of, rms_of, split, stacked
from psom.rig.solver.robust import LEAST_NOISE
from psom.rig.solver.uncertainty import expected_error, mm_per_reading, weighting

REGULARISED, DIRECT = METHODS = ("regularised", "direct")

_LOCAL_WINDOW = 4
# Leaving a node out hides the direct PSOM's error between nodes, so it must win clearly.
_CLEAR_WIN = 0.5
_EXACT = 10.0  # times the least noise
_FOLDED_ROWS = 5000  # rows times folds
_FOLDS = (3, 27)
_USELESS_SHARE = 0.03  # of the workspace's diagonal


@dataclass(frozen=True, eq=False)
class Calibrated:
    """The fit of one set-up.

    Attributes:
        scores: the mean held-out error in mm of each method that was tried.
        floor_mm: the mean error that the detections' noise would leave to a perfect model.
    """

    model: Calibration
    residuals: Residuals
    scores: dict[str, float]
    floor_mm: float


class _Candidate(NamedTuple):
    """A PSOM over the position and the cameras, with the residuals of rows that it has not seen."""

    skill: PSOM
    grid: RobotGrid
    residuals: Residuals


def calibrate(
    recording: Recording,
    method: str | None = None,
    move_risk_px: Mapping[str, float] = NONE,
    lenses: Mapping[str, Lens] = NONE,
) -> Calibrated:
    """Fit one screened set-up by one of METHODS; by default the better on held-out rows.

    `move_risk_px` is the mean shift of each camera's pixels from moves that cannot be ruled out.
    """
    rows = seen_rows(recording)
    grid = _grid(rows.position_mm)
    at_mm = probes_mm(grid, rows.position_mm)
    smooth, fit, noise = _regularised(rows, grid, at_mm, lenses)
    candidates = {REGULARISED: smooth}
    if method != REGULARISED:
        candidates[DIRECT] = _interpolated(rows, grid)
    scores = {name: candidate.residuals.mean_mm for name, candidate in candidates.items()}
    # Without noise, what is left is the lattice's own loss, and there is nothing to win.
    exact = noise.max() < _EXACT * LEAST_NOISE
    camera_like = exact or method == REGULARISED or not _clearly_better(candidates[DIRECT], smooth)
    method = method or (REGULARISED if camera_like else DIRECT)
    skill, box, residuals = candidates[method]

    if camera_like:  # The fit's posterior says what the truth may be.
        bias = _readings(skill, box, at_mm) - fit.readings(at_mm)
        spread = np.concatenate([fit.spread(at_mm), bias[..., None]], axis=-1)
    else:
        noise = rms_of(rows, stacked(residuals.readings))
        spread = np.zeros((len(at_mm), len(noise), 1))
    model_variances = np.sum(spread**2, axis=-1).mean(axis=0)
    weights = weighting(split(rows, noise**2), split(rows, model_variances))
    sd = [weights.sigma.get(name, np.ones(2)) for name in rows.pixels]
    jacobian = np.concatenate(list(skill.jacobian(box.coordinates(at_mm), rows.pixels).values()), 1)
    gains = mm_per_reading(jacobian, np.concatenate(sd))
    risk = np.zeros(len(noise))
    for name, components in split(rows, risk).items():
        components[:2] = move_risk_px.get(name, 0.0) / np.sqrt(np.pi / 2)
    expected_mm = expected_error(gains, np.hypot(noise, risk), spread)

    variables, joints = dict(skill.weights), joint_map(recording)
    if joints is not None:
        nodes_mm = variables.pop(POSITION)
        variables = {POSITION: nodes_mm, JOINTS: joints_at(joints, nodes_mm), **variables}
    cameras = {
        name: fit_camera(rows.position_mm, seen, lenses.get(name))[0]
        for name, seen in rows.pixels.items()
    }
    errors = split(rows, noise), split(rows, np.sqrt(model_variances))
    model = Calibration(
        skill.lattice,
        variables,
        method=method,
        expected_mm=expected_mm,
        **weights._asdict(),
        joint_map=joints,
        joint_error_mm=joint_error_mm(recording, joints),
        cameras=cameras,
        doubts=useless(expected_mm, float(np.linalg.norm(np.diff(box.lattice.bounds)))),
        recording=recording,
        rig_model=model_of_a_psom(skill, cameras, *errors) if method == REGULARISED else None,
    )
    return Calibrated(model, residuals, scores, expected_error(gains, noise))


def useless(expected_mm: float, diagonal_mm: float, cause: str | None = None) -> list[str]:
    """The doubt about an error that is large for the workspace, if it is, with any known cause."""
    if expected_mm <= _USELESS_SHARE * diagonal_mm:
        return []
    cause = cause or (
        "Either the readings are very noisy, or the cameras cannot see one direction of movement: "
        "they stand too close together, face each other, or see a plane edge-on."
    )
    return [
        f"The expected error is {expected_mm:.3g} mm in a workspace {diagonal_mm:.0f} mm across. "
        f"{cause}"
    ]


def _regularised(
    rows: Recording, grid: RobotGrid, at_mm: Floats, lenses: Mapping[str, Lens]
) -> tuple[_Candidate, Regularised, Floats]:
    """With the fit, and the noise of each component."""
    # Visits to one position share the robot's error there, so they are left out together.
    places_mm, place = _places(rows)
    observed, box = stacked(rows.pixels), grid.covering(rows.position_mm)
    means = group_means(place, observed, len(places_mm))
    scatter = np.nanmean(group_means(place, (observed - means[place]) ** 2, len(means)), axis=0)
    fit = Regularised.of(places_mm, split(rows, means), box, lenses=lenses)
    box = faithful_grid(box, fit.readings, fit.noise, at_mm)
    nodes_mm = box.positions_mm()
    weights = fit.readings(nodes_mm.reshape(-1, 3)).reshape(*box.lattice.shape, -1)
    skill = PSOM(box.lattice, {POSITION: nodes_mm, **split(rows, weights)})

    held_out = means - fit.left_out(places_mm, split(rows, means)).residuals
    held_out += _readings(skill, box, places_mm) - fit.readings(places_mm)
    noise = fit.noise
    if len(places_mm) <= FEW_POSITIONS:  # The model's error may have taken up the noise by chance.
        plain = Regularised.started(fit.starts, places_mm, split(rows, means), None, given=lenses)
        plain = plain.refitted(places_mm, split(rows, means))
        noise = np.maximum(noise, plain.noise)
    noise = np.sqrt(noise**2 + scatter)
    residuals = residuals_of(rows, held_out[place], fit.per_mm(places_mm)[place], noise)
    return _Candidate(skill, box, residuals), fit, noise


def _interpolated(rows: Recording, grid: RobotGrid) -> _Candidate:
    """The paper's direct T-PSOM, cross-validated over folds of the positions."""
    rows = rows.replace(joints_deg=None)
    places_mm, place = _places(rows)
    count = int(np.clip(_FOLDED_ROWS // len(rows), *_FOLDS))
    folds = np.random.default_rng(0).permutation(len(places_mm))[place] % count
    predicted = np.full_like(stacked(rows.pixels), np.nan)
    for fold in np.unique(folds):
        held = folds == fold
        try:
            predicted[held] = _readings(direct(rows[~held], grid), grid, rows.position_mm[held])
        except InputError:
            continue  # The other rows fix no camera, so these cannot be judged.
    skill = direct(rows, grid)
    jacobians = skill.jacobian(grid.coordinates(rows.position_mm), rows.cameras)
    per_mm = np.concatenate(list(jacobians.values()), axis=1) @ grid.span.axes
    covering = grid.covering(rows.position_mm)
    skill = PSOM(covering.lattice, skill.weights)
    return _Candidate(skill, covering, residuals_of(rows, predicted, per_mm))


def _clearly_better(one: _Candidate, other: _Candidate) -> bool:
    """In the images too, as a point that the cameras see badly can rule the mean in space."""
    these, those = (
        np.array([each.mean_mm, np.nanmean(np.abs(stacked(each.readings)))])
        for each in (one.residuals, other.residuals)
    )
    return min(one.grid.lattice.shape) > 2 and bool((these < _CLEAR_WIN * those).all())


def _grid(position_mm: Floats) -> RobotGrid:
    """One polynomial through many nodes would swing between them, so those get a window."""
    grid = find_grid(position_mm)
    windows = [count if count <= MAX_NODES else _LOCAL_WINDOW for count in grid.lattice.shape]
    return replace(grid, lattice=Lattice(grid.lattice.nodes, windows))


def _places(rows: Recording) -> tuple[Floats, Integers]:
    return np.unique(rows.position_mm, axis=0, return_inverse=True)


def _readings(skill: PSOM, grid: RobotGrid, position_mm: Floats) -> Floats:
    cameras = [name for name in skill.variables if name != POSITION]
    return stacked(skill.evaluate(grid.coordinates(position_mm), cameras))
