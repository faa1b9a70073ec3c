"""The `RigModel` of a light at known positions, from its cameras and what they leave unexplained.

A fit of cameras and corrections together may split the readings between them in any way that the
recorded box allows: through water, a third of the image's slope went into the correction. Only
plain cameras, fitted by themselves, still hold where the correction has faded.
"""

from collections.abc import Callable, Mapping

import numpy as np

from psom.arrays import Floats
from psom.core.psom import PSOM
from psom.rig.geometry.camera import OPTICS_SIZE, Camera, Optics
from psom.rig.geometry.polynomials import Monomials
from psom.rig.geometry.poses import Pose
from psom.rig.geometry.workspace import RobotGrid, Workspace, evenly
from psom.rig.model.rig_model import RigModel
from psom.rig.model.robot_errors import RobotErrors
from psom.rig.recording import POSITION
from psom.rig.solver.blocks import Gaussian
from psom.rig.solver.factors import posterior_factor
from psom.rig.solver.frames import Frames
from psom.rig.solver.measurement import ROBOT_ERROR, Sensor
from psom.rig.solver.priors import optics_prior
from psom.rig.solver.uncertainty import by_camera, mm_per_reading

_MOST_PROBES = 32
_LEAST_POSE_ERROR = np.full(6, 1e-12)  # Its noise is in the pixels' own.
_DEGREES = (2, 4, 6)
_SAMPLED_NODES = 8
_ALLOWED_LOSS = 0.01  # of the noise
_DEPTH_RANGE = 0.02  # of the depth; over less, an offset cannot be told from a gain
_LEAST_MODEL_ERROR = 0.1  # of the noise
_STEEPEST = 0.3  # mm of correction per mm. Plain cameras leave 0.014 of water behind glass.
_POSE_SD = np.repeat([1.0, 1e3], 3)  # as good as no prior
_RIDGE = 1e-9


def _if_camera_like(model: RigModel) -> RigModel | None:
    """None if its corrections bend the readings so much that its cameras are no guide to them."""
    probes_mm, names = model.seen_points[False].probes_mm, model.sensors
    steps_mm = model.robot.grid.span.axes

    def per_step(readings: Callable[[str, Floats], Floats]) -> Floats:
        around_mm = (probes_mm[:, None] + np.vstack([np.zeros(3), steps_mm])).reshape(-1, 3)
        read = np.hstack([readings(name, around_mm) for name in names])
        read = read.reshape(len(probes_mm), len(steps_mm) + 1, -1)
        return (read[:, 1:] - read[:, :1]).mT

    noise = np.concatenate([sensor.noise(model.noises) for sensor in names.values()])
    bare = per_step(model.bare_readings)
    bends = mm_per_reading(bare, noise) @ (per_step(model.readings) - bare)
    return model if np.abs(np.linalg.eigvals(bends)).max() < _STEEPEST else None


def model_of_cameras(
    cameras: Mapping[str, tuple[Optics, Pose]],
    noise: Mapping[str, Floats],
    model_error: Mapping[str, Floats],
    workspace: Workspace,
    terms: Monomials,
    corrections: Mapping[str, Floats],
) -> RigModel:
    """A model of known cameras, with a covariance that is made to match their `model_error`.

    Each camera gets the covariance of a fit across the workspace that leaves so much error in its
    readings at the probes.

    Args:
        cameras: each one's optics, and its pose from the base.
        noise, model_error: per camera, the standard deviation of each reading.
        corrections: the coefficients of `terms` for the robot's shift or for image errors, by name.
    """
    probes_mm, pivot_mm = workspace.probes_mm, workspace.span.origin_mm
    sensors = [Sensor(name, optics, pivot_mm) for name, (optics, _) in cameras.items()]
    belief = Gaussian({}, np.empty((0, 0)))
    # Fitted to the probes alone, a lens would be free to swing in the corners.
    at_mm = np.vstack([probes_mm, terms.grid.positions_mm().reshape(-1, 3)]) - pivot_mm
    for sensor, (optics, base2cam) in zip(sensors, cameras.values(), strict=True):
        pose, (prior, scales) = base2cam @ Pose.shift(pivot_mm), optics_prior(sensor)
        lens_sd = prior.sd * np.prod(
            [scales[n].usual ** p for n, p in prior.powers.items()], axis=0
        )
        image = optics.image(pose[None], at_mm, per_optics=True)
        rows = np.concatenate([image.per_pose, optics.per_offset(image.per_optics)], axis=-1)[0]
        error = np.maximum(model_error[sensor.name], _LEAST_MODEL_ERROR * noise[sensor.name])
        sd = np.append(_POSE_SD, lens_sd)
        rows = (rows / error[:, None]).reshape(-1, 6 + OPTICS_SIZE) * sd
        at_probes = rows[: len(probes_mm) * len(error)] @ posterior_factor(rows)
        factor = sd[:, None] * posterior_factor(rows * np.mean(np.sum(at_probes**2, axis=1)) ** 0.5)
        own = {sensor.names.pose: (pose, sd[:6]), sensor.names.optics: (prior.value, sd[6:])}
        belief = belief.forgetting(own)
        belief.covariance[-len(sd) :, -len(sd) :] = factor @ factor.T
    belief = belief.forgetting({name: (each, 0 * each) for name, each in corrections.items()})
    if ROBOT_ERROR not in corrections:  # The image errors then hold it.
        nothing = np.zeros(3 * len(terms.degrees))
        belief = belief.forgetting({ROBOT_ERROR: (nothing, nothing)})
    noises = {key: float(noise[s.name][part].mean()) for s in sensors for key, part in s.parts}
    probes_mm = probes_mm[evenly(len(probes_mm), _MOST_PROBES)]
    looks = Frames.of_light(
        probes_mm, {s.name: s.camera(belief.means).project(probes_mm) for s in sensors}
    )
    by_name, robot = {sensor.name: sensor for sensor in sensors}, RobotErrors.of_a_light(terms)
    return RigModel(by_name, robot, belief, noises, _LEAST_POSE_ERROR, looks).prepared()


def model_of_a_psom(
    skill: PSOM,
    cameras: Mapping[str, Camera],
    noise: Mapping[str, Floats],
    model_error: Mapping[str, Floats],
) -> RigModel | None:
    """What the PSOM holds beyond these cameras becomes their image error, unless it is steep.

    The cameras are taken to have absorbed a smooth error as large as the one that they left.
    """
    workspace = Workspace.spanned_by(skill.lattice, skill.weights[POSITION])
    grid, with_optics = RobotGrid(workspace.span, skill.lattice, regular=False), {}
    nodes_mm = skill.weights[POSITION].reshape(-1, 3)
    for name, camera in cameras.items():
        nodes = skill.weights[name].reshape(len(nodes_mm), -1)
        with_optics[name] = optics_through(camera, nodes_mm, nodes), camera.pose

    def beyond_the_cameras(position_mm: Floats) -> Floats:
        held = skill.evaluate(grid.coordinates(position_mm), cameras)
        return np.hstack(
            [
                held[n] - o.readings(pose[None], position_mm)[0]
                for n, (o, pose) in with_optics.items()
            ]
        )

    allowed = _ALLOWED_LOSS * np.concatenate([noise[name] for name in cameras])
    terms, coefficients = polynomial_through(grid, beyond_the_cameras, allowed)
    sizes = [len(noise[name]) for name in cameras]
    errors = {
        Sensor(name, None, np.zeros(3)).names.image_error: own.T.ravel()
        for name, own in zip(cameras, by_camera(coefficients.T, sizes), strict=True)
    }
    left = by_camera(np.mean(beyond_the_cameras(workspace.probes_mm) ** 2, axis=0) ** 0.5, sizes)
    unsure = {
        name: np.hypot(model_error[name], own) for name, own in zip(cameras, left, strict=True)
    }
    return _if_camera_like(model_of_cameras(with_optics, noise, unsure, workspace, terms, errors))


def polynomial_through(
    grid: RobotGrid, values_at: Callable[[Floats], Floats], allowed: Floats | float
) -> tuple[Monomials, Floats]:
    """The polynomial of lowest degree that follows a function across a box, to within `allowed`.

    Returns its terms, and its coefficients (components, terms).
    """
    dense = grid.resampled([_SAMPLED_NODES] * grid.span.ndim)
    position_mm = dense.positions_mm().reshape(-1, 3)
    values = values_at(position_mm)
    for degree in _DEGREES:
        terms = Monomials(dense, 0, degree)
        design = terms.at(position_mm)
        coefficients = np.linalg.solve(design.T @ design, design.T @ values)
        if np.mean(((design @ coefficients - values) / allowed) ** 2) <= 1:
            break
    return terms, coefficients.T.astype(np.float64)


def optics_through(camera: Camera, points_mm: Floats, readings: Floats) -> Optics:
    """With the depth's gain and offset that follow these readings best, if they have a depth."""
    if readings.shape[1] < 3:
        return Optics(camera.lens)
    pairs = np.column_stack([camera.to_camera_frame(points_mm)[:, 2], readings[:, 2]])
    z_mm, read_mm = pairs[np.isfinite(pairs).all(axis=1)].T
    if np.ptp(z_mm) > _DEPTH_RANGE * z_mm.mean():
        return Optics(camera.lens, tuple(np.polyfit(z_mm, read_mm, 1).tolist()))
    return Optics(camera.lens, (float(read_mm.mean() / z_mm.mean()), 0.0))


def with_cameras_at(
    model: RigModel,
    cameras: Mapping[str, Camera],
    of_readings: Mapping[str, Floats],
    probes_mm: Floats,
) -> RigModel:
    """The model with some cameras moved, and each new pose as unsure as its readings are.

    `of_readings` names those cameras, each with its readings' covariance (probes, size, size).
    """
    poses, covariances = {}, {}
    for name, covariance in of_readings.items():
        sensor, optics, camera = model.sensors[name], model.optics(name), cameras[name]
        assert optics is not None
        poses[sensor.names.pose] = pose = camera.pose @ Pose.shift(sensor.pivot_mm)
        per_pose = optics.image(pose[None], probes_mm - sensor.pivot_mm).per_pose[0]
        covariances[name] = _pose_covariance(per_pose, covariance)
    return model.moved(poses, covariances)


def _pose_covariance(jacobian: Floats, of_readings: Floats) -> Floats:
    """The C (6, 6) for which J C J' comes nearest to the readings' covariance at each probe."""
    whitening = posterior_factor(jacobian.reshape(-1, 6) * _POSE_SD) * _POSE_SD[:, None]
    whitened = jacobian @ whitening
    design = (whitened[:, :, None, :, None] * whitened[:, None, :, None, :]).reshape(-1, 36)
    entries = np.linalg.solve(design.T @ design + _RIDGE * np.eye(36), of_readings.ravel() @ design)
    variances, axes = np.linalg.eigh(entries.reshape(6, 6))
    factor = whitening @ axes * np.sqrt(np.maximum(variances, 0))
    return factor @ factor.T
