"""The calibration of a light in one set-up: through its cameras, or as the paper's direct PSOM."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from psom.arrays import Floats
from psom.core.lattice import Lattice
from psom.core.psom import PSOM
from psom.errors import InputError
from psom.rig.bundle.adjustment import Adjustment
from psom.rig.bundle.stages import without_errors
from psom.rig.calibration import HAND_EYE, Calibration
from psom.rig.diagnosis.residuals import Residuals, residuals_of, rms_of, split, stacked
from psom.rig.fitting.screening import Screened
from psom.rig.geometry.grid_levels import node_indices
from psom.rig.geometry.polynomials import MAX_NODES
from psom.rig.geometry.workspace import RobotGrid, find_grid
from psom.rig.model.expected_error import Accuracy, accuracy, accuracy_of, floor_mm
from psom.rig.model.frames import Frames, distinct_rows
from psom.rig.model.joint_map import joint_error_mm, joint_map, joints_at
from psom.rig.model.lights import KnownCamera, expecting, is_camera_like, model_through
from psom.rig.model.rig_model import RigModel
from psom.rig.model.sampling import faithful_grid, probes_mm
from psom.rig.recording import JOINTS, POSITION, Recording
from psom.rig.thresholds import FEW_POSITIONS, LEAST_NOISE
from psom.rig.tripods.direct import direct, seen_rows

REGULARISED, DIRECT = METHODS = ("regularised", "direct")
_LOCAL_WINDOW = 4
# Leaving a node out hides the direct PSOM's error between nodes, so it must win clearly.
_CLEAR_WIN = 0.5
_EXACT = 10 * LEAST_NOISE
_FOLDED_ROWS = 5000  # rows times folds
_FOLDS = (3, 27)


class Calibrated(NamedTuple):
    """The fit of one set-up.

    Attributes:
        scores: the mean held-out error in mm of each method that was tried.
        floor_mm: the mean error that the detections' noise would leave to a perfect model.
    """

    model: Calibration
    residuals: Residuals
    scores: dict[str, float]
    floor_mm: float


def calibrate(screened: Screened, method: str | None) -> Calibrated:
    """By one of METHODS, by default the better on held-out rows; or as HAND_EYE, without joints."""
    rows, ((fit, _),) = seen_rows(screened.recording), screened.fits
    grid, plain = _grid(rows.position_mm), without_errors(fit)
    box, at_mm = grid.covering(rows.position_mm), probes_mm(grid, rows.position_mm)
    joint = _joint_model(fit, plain, at_mm)
    readings = partial(_readings, joint)
    known = accuracy_of(joint, on_wrist=False)
    model = _with_plain_cameras(joint, plain, box, known)
    camera_like, smooth = is_camera_like(model), method if method == HAND_EYE else REGULARISED
    residuals, skill = {smooth: screened.residuals}, None

    if method in (None, DIRECT):
        skill, residuals[DIRECT] = _interpolated(rows, grid)
        noise = np.concatenate([joint.position_noise(name) for name in rows.pixels])
        if noise.max() < _EXACT:  # Both then predict left-out nodes. Only a camera holds between.
            better = not camera_like and min(grid.lattice.shape) > 2
        else:
            better = min(grid.lattice.shape) > 2 and _clearly_better(
                residuals[DIRECT], residuals[smooth]
            )
        method = method or (DIRECT if better else REGULARISED)
        if method == DIRECT and better and noise.max() >= _EXACT:
            known = _of_its_residuals(skill, box, at_mm, residuals[DIRECT])
        elif method == DIRECT:  # The fit's posterior says what the truth may be.
            known = accuracy_of(joint, False, _held(skill, box, at_mm) - readings(at_mm))

    joints = None if method == HAND_EYE else joint_map(screened.recording)
    sampled = partial(_sampled, joint, box, at_mm, joints)
    attributes: dict[str, Any] = {"rig_model": model, "base": sampled}
    if method == DIRECT or not camera_like:
        held = _with_joints(skill, joints) if skill and method == DIRECT else sampled()
        attributes = {"lattice": held.lattice, "weights": held.weights, "by_psom": True}
    calibration = Calibration(
        method=method,
        **known._asdict(),
        **attributes,
        joint_map=joints,
        joint_error_mm=joint_error_mm(screened.recording, joints),
        cameras=model.cameras,
        recording=screened.recording,
    )
    scores = {name: each.mean_mm for name, each in residuals.items()}
    return Calibrated(calibration, residuals[method], scores, floor_mm(joint, on_wrist=False))


def _joint_model(fit: Adjustment, plain: Adjustment, at_mm: Floats) -> RigModel:
    """Of cameras and errors together, with its error averaged over these positions."""
    joint = fit.model(Frames.of_light(at_mm, dict.fromkeys(fit.terms, at_mm[:, :2])))
    if fit.frames.distinct_poses().max() >= FEW_POSITIONS:
        return joint
    # The model's error may have taken up the noise by chance.
    noises = plain.posterior.predictive_noises
    return replace(joint, noises={key: max(sd, noises[key]) for key, sd in joint.noises.items()})


def _with_plain_cameras(
    joint: RigModel, plain: Adjustment, box: RobotGrid, known: Accuracy
) -> RigModel:
    cameras, values = {}, plain.model().values
    share = known.model_px / np.sqrt(known.noise_px**2 - known.model_px**2)
    for name, sensor in plain.sensors.items():
        noise, optics = joint.position_noise(name), sensor.optics(values)
        assert optics is not None
        cameras[name] = KnownCamera(optics, sensor.mount2cam(values), noise, share * noise)
    return expecting(model_through(cameras, box, partial(_readings, joint)), known.expected_mm)


def _readings(model: RigModel, position_mm: Floats) -> Floats:
    return np.hstack([model.readings(name, position_mm) for name in model.sensors])


def _sampled(joint: RigModel, box: RobotGrid, at_mm: Floats, joints: PSOM | None) -> PSOM:
    noise = np.concatenate([joint.position_noise(name) for name in joint.sensors])
    box = faithful_grid(box, partial(_readings, joint), noise, at_mm)
    nodes_mm, shape = box.positions_mm(), box.lattice.shape
    weights = {
        n: joint.readings(n, nodes_mm.reshape(-1, 3)).reshape(*shape, -1) for n in joint.sensors
    }
    return _with_joints(PSOM(box.lattice, {POSITION: nodes_mm, **weights}), joints)


def _with_joints(skill: PSOM, joints: PSOM | None) -> PSOM:
    if joints is None:
        return skill
    nodes_mm = skill.weights[POSITION]
    return PSOM(
        skill.lattice, {POSITION: nodes_mm, JOINTS: joints_at(joints, nodes_mm), **skill.weights}
    )


def _interpolated(rows: Recording, grid: RobotGrid) -> tuple[PSOM, Residuals]:
    """The paper's direct T-PSOM, cross-validated over folds of the positions."""
    rows, place = rows.replace(joints_deg=None), distinct_rows(rows.position_mm + 0.0)
    count = int(np.clip(_FOLDED_ROWS // len(rows), *_FOLDS))
    folds = np.random.default_rng(0).permutation(place.max() + 1)[place] % count
    predicted = np.full_like(stacked(rows.pixels), np.nan)
    for held in folds == np.unique(folds)[:, None]:
        try:
            predicted[held] = _held(direct(rows[~held], grid), grid, rows.position_mm[held])
        except InputError:
            continue  # The other rows fix no camera, so these cannot be judged.
    skill = direct(rows, grid)
    # Each row's miss becomes mm at its nearest node, as that scale hardly varies.
    at_nodes = _per_mm(skill, grid, grid.positions_mm().reshape(-1, 3)) @ grid.span.axes
    nodes = node_indices(tuple(grid.lattice.nodes), grid.coordinates(rows.position_mm), np.inf)
    covering = PSOM(grid.covering(rows.position_mm).lattice, skill.weights)
    return covering, residuals_of(rows, predicted, at_nodes[nodes])


def _of_its_residuals(skill: PSOM, box: RobotGrid, at_mm: Floats, residuals: Residuals) -> Accuracy:
    """For a PSOM that no camera model explains, and so cannot judge."""
    noise = rms_of(residuals.rows, stacked(residuals.readings))
    exact = np.zeros((len(at_mm), len(noise), len(noise)))
    return accuracy(split(residuals.rows, noise), _per_mm(skill, box, at_mm), exact)


def _clearly_better(one: Residuals, other: Residuals) -> bool:
    """In the images too, as a point that the cameras see badly can rule the mean in space."""
    these, those = (
        np.array([each.mean_mm, np.nanmean(np.abs(stacked(each.readings)))])
        for each in (one, other)
    )
    return bool((these < _CLEAR_WIN * those).all())


def _grid(position_mm: Floats) -> RobotGrid:
    """One polynomial through many nodes would swing between them, so those get a window."""
    grid = find_grid(position_mm)
    windows = [count if count <= MAX_NODES else _LOCAL_WINDOW for count in grid.lattice.shape]
    return replace(grid, lattice=Lattice(grid.lattice.nodes, windows))


def _cameras(skill: PSOM) -> list[str]:
    return [name for name in skill.variables if name != POSITION]


def _held(skill: PSOM, grid: RobotGrid, position_mm: Floats) -> Floats:
    return stacked(skill.evaluate(grid.coordinates(position_mm), _cameras(skill)))


def _per_mm(skill: PSOM, grid: RobotGrid, position_mm: Floats) -> Floats:
    jacobians = skill.jacobian(grid.coordinates(position_mm), _cameras(skill))
    return np.concatenate(list(jacobians.values()), axis=1)
