"""The `RigModel` of a light at known positions, from its cameras and what they leave unexplained.

A fit of cameras and corrections together may split the readings between them in any way that the
recorded box allows: through water, a third of the image's slope went into the correction. Only
plain cameras, fitted by themselves, still hold where the correction has faded.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from psom.arrays import Floats
from psom.rig.geometry.camera import Camera, Optics
from psom.rig.geometry.polynomials import Monomials
from psom.rig.geometry.poses import Pose
from psom.rig.geometry.workspace import RobotGrid, probes_in
from psom.rig.model.expected_error import accuracy_of
from psom.rig.model.frames import Frames
from psom.rig.model.measurement import ROBOT_ERROR
from psom.rig.model.priors import usual_optics_sd
from psom.rig.model.rig_model import NO_POSE_ERROR, RigModel
from psom.rig.model.robot_errors import RobotErrors
from psom.rig.model.sensors import CameraSensor
from psom.rig.solver.blocks import Gaussian
from psom.rig.solver.factors import RIDGE, posterior_factor
from psom.rig.solver.uncertainty import by_camera, mm_per_reading

_DEGREES = (2, 4, 6)
_SAMPLED_NODES = 8
_ALLOWED_LOSS = 0.01  # of the noise
_DEPTH_RANGE = 0.02  # of the depth; over less, an offset cannot be told from a gain
_LEAST_MODEL_ERROR = 0.1  # of the noise
_STEEPEST = 0.3  # mm of correction per mm. Plain cameras leave 0.014 of water behind glass.
_POSE_SD = np.repeat([1.0, 1e3], 3)  # as good as no prior


class KnownCamera(NamedTuple):
    """With the standard deviation (size,) of each reading's noise, and of the model's error."""

    optics: Optics
    base2cam: Pose
    noise: Floats
    model_error: Floats


def model_through(
    cameras: Mapping[str, KnownCamera],
    grid: RobotGrid,
    readings: Callable[[Floats], Floats],
) -> RigModel:
    """What `readings` hold beyond these cameras, across the grid's box, becomes their correction.

    As far as a shift of the light explains it, it is the robot's error, and else an image error.
    `readings` takes positions (n, 3) to all cameras' components.
    """
    sizes, axes = [len(each.noise) for each in cameras.values()], grid.span.axes
    noise = np.concatenate([each.noise for each in cameras.values()])
    dense = dense_grid(grid)
    position_mm = dense.positions_mm().reshape(-1, 3)

    def bare(points_mm: Floats) -> tuple[Floats, Floats]:
        images = [(c.optics.image(c.base2cam[None], points_mm), c) for c in cameras.values()]
        per_mm = [image.per_local[0] @ camera.base2cam.rotation for image, camera in images]
        return np.hstack([image.readings[0] for image, _ in images]), np.hstack(per_mm)

    wanted, (plain, per_mm) = readings(position_mm), bare(position_mm)
    gains = axes.T @ mm_per_reading(per_mm @ axes.T, noise)
    terms, _ = polynomial_through(dense, wanted - plain, _ALLOWED_LOSS * noise)
    shift = _fitted(terms, (gains @ (wanted - plain)[..., None])[..., 0])
    shifted, per_mm = bare(position_mm + terms.at(position_mm) @ shift.T)
    if len(noise) == len(axes):  # The shift then explains all, after a second step.
        shift += _fitted(terms, (gains @ (wanted - shifted)[..., None])[..., 0])
        shifted, _ = bare(position_mm + terms.at(position_mm) @ shift.T)
    errors = {}
    if np.mean(((wanted - shifted) / (_ALLOWED_LOSS * noise)) ** 2) > 2:
        errors = dict(
            zip(cameras, by_camera(_fitted(terms, wanted - shifted).T, sizes), strict=True)
        )
    left = by_camera(np.sqrt(np.mean((wanted - plain) ** 2, axis=0)), sizes)
    return model_of_cameras(cameras, terms, shift, errors, dict(zip(cameras, left, strict=True)))


def expecting(model: RigModel, expected_mm: float) -> RigModel:
    """With this expected error, if it is known, which a made-up covariance gives only roughly."""
    if np.isnan(expected_mm):
        return model
    return replace(model, offset_mm2=expected_mm**2 - accuracy_of(model, False).expected_mm ** 2)


def is_camera_like(model: RigModel) -> bool:
    """False if its corrections bend the readings so much that its cameras are no guide to them."""
    probes_mm, names = model.coverage[False].probes_mm, model.sensors
    steps_mm = model.robot.grid.span.axes

    def per_step(readings: Callable[[str, Floats], Floats]) -> Floats:
        around_mm = (probes_mm[:, None] + np.vstack([np.zeros(3), steps_mm])).reshape(-1, 3)
        read = np.hstack([readings(name, around_mm) for name in names])
        read = read.reshape(len(probes_mm), len(steps_mm) + 1, -1)
        return (read[:, 1:] - read[:, :1]).mT

    noise = np.concatenate([sensor.noise(model.noises) for sensor in names.values()])
    bare = per_step(model.bare_readings)
    bends = mm_per_reading(bare, noise) @ (per_step(model.readings) - bare)
    return bool(np.abs(np.linalg.eigvals(bends)).max() < _STEEPEST)


def model_of_cameras(
    cameras: Mapping[str, KnownCamera],
    terms: Monomials,
    shift: Floats,
    image_errors: Mapping[str, Floats],
    absorbed: Mapping[str, Floats],
) -> RigModel:
    """A model of known cameras, with a covariance that is made to match their `model_error`.

    Each camera gets the covariance of a fit across the box that leaves so much error in its
    readings.

    Args:
        shift, image_errors: the coefficients (3, terms) and, by camera, (terms, size).
        absorbed: by camera, how much error its fit is taken to have absorbed, in each reading.
    """
    grid, sensors, taken_up = terms.grid, {}, {}
    probes_mm, belief = grid.span.positions(probes_in(grid.lattice.bounds)), Gaussian({}, np.eye(0))
    # Fitted to the probes alone, a lens would be free to swing in the corners.
    at_mm = np.vstack(
        [probes_mm, grid.resampled([3] * grid.span.ndim).positions_mm().reshape(-1, 3)]
    )
    for name, (optics, base2cam, noise, model_error) in cameras.items():
        sensor = CameraSensor(name=name, nominal=optics, pivot_mm=grid.span.origin_mm)
        pose, names = base2cam @ Pose.shift(sensor.pivot_mm), sensor.names
        readings, _, per_block = sensor.of_points({names.pose: pose}, at_mm)
        sd = np.append(_POSE_SD, usual_optics_sd(sensor))
        jacobian = np.concatenate(list(per_block.values()), axis=-1) * sd
        error = np.maximum(model_error, _LEAST_MODEL_ERROR * noise)
        own = {names.pose: (pose, sd[:6]), names.optics: (0 * sd[6:], sd[6:])}
        belief = belief.forgetting(own)
        belief.covariance[-len(sd) :, -len(sd) :] = _leaving(error, jacobian, len(probes_mm), sd)
        if name in absorbed:
            taken_up[name] = _leaving(absorbed[name] + 1e-9 * noise, jacobian, len(probes_mm), sd)
        reach_px = np.abs(readings[:, :2] - optics.lens[2:4]).max(axis=0)
        sensors[name] = replace(sensor, reach_px=reach_px)
    known = {sensors[name].names.image_error: each.T.ravel() for name, each in image_errors.items()}
    known[ROBOT_ERROR] = shift.ravel()
    belief = belief.forgetting({name: (each, 0 * each) for name, each in known.items()})
    noises = {
        key: float(cameras[name].noise[part].mean())
        for name, sensor in sensors.items()
        for key, part in sensor.parts
    }
    frames = Frames.of_light(probes_mm, dict.fromkeys(sensors, probes_mm[:, :2]))
    model = RigModel.of(
        sensors, RobotErrors.of_a_light(terms), belief, noises, NO_POSE_ERROR, frames
    )
    return replace(model, absorbed=taken_up)


def _leaving(error: Floats, jacobian: Floats, probes: int, sd: Floats) -> Floats:
    """The covariance of a fit, with these priors, that leaves this error at the first points."""
    rows = (jacobian / error[:, None]).reshape(-1, len(sd))
    at_probes = rows[: probes * len(error)] @ posterior_factor(rows)
    factor = sd[:, None] * posterior_factor(rows * np.mean(np.sum(at_probes**2, axis=1)) ** 0.5)
    return factor @ factor.T


def dense_grid(grid: RobotGrid) -> RobotGrid:
    """With enough nodes for `polynomial_through`."""
    return grid.resampled([_SAMPLED_NODES] * grid.span.ndim)


def polynomial_through(
    grid: RobotGrid, values: Floats, allowed: Floats | float
) -> tuple[Monomials, Floats]:
    """The polynomial of lowest degree that follows values at a grid's nodes, to within `allowed`.

    Returns its terms, and its coefficients (components, terms).
    """
    for degree in _DEGREES:
        terms = Monomials(grid, 0, degree)
        coefficients = _fitted(terms, values)
        lost = terms.at(grid.positions_mm().reshape(-1, 3)) @ coefficients.T - values
        if np.mean((lost / allowed) ** 2) <= 1:
            break
    return terms, coefficients


def _fitted(terms: Monomials, values: Floats) -> Floats:
    design = terms.at(terms.grid.positions_mm().reshape(-1, 3))
    return np.linalg.solve(design.T @ design, design.T @ values).T.astype(np.float64, order="C")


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
    # Without a depth, a camera leaves its third reading at zero.
    poses, jacobians = {}, np.zeros((len(of_readings), len(probes_mm), 3, 6))
    covariances = np.zeros((len(of_readings), len(probes_mm), 3, 3))
    for index, (name, covariance) in enumerate(of_readings.items()):
        sensor, optics, base2cam = model.sensors[name], model.optics(name), cameras[name].pose
        assert optics is not None
        poses[sensor.names.pose] = pose = Pose(base2cam.rotation, base2cam.apply(sensor.pivot_mm))
        image = optics.image(pose[None], probes_mm - sensor.pivot_mm)
        jacobians[index, :, : optics.size] = image.per_pose[0]
        covariances[index, :, : optics.size, : optics.size] = covariance
    return model.moved(
        poses, dict(zip(of_readings, _pose_covariances(jacobians, covariances), strict=True))
    )


def _pose_covariances(jacobians: Floats, of_readings: Floats) -> Floats:
    """Per camera, the C (6, 6) for which J C J' is nearest to the readings' own at each probe."""
    count, probes, size, _ = jacobians.shape
    rows = jacobians.reshape(count, probes * size, 6)
    whitening = posterior_factor(rows * _POSE_SD) * _POSE_SD[:, None]
    whitened = (rows @ whitening).reshape(jacobians.shape)
    # The normal equations are sum G C G = sum J' (the readings' own) J, with G = J'J.
    squares = (whitened.mT @ whitened).reshape(count, probes, 36)
    normal = (squares.mT @ squares).reshape(count, 6, 6, 6, 6).swapaxes(2, 3).reshape(count, 36, 36)
    pull = (whitened.mT @ of_readings @ whitened).sum(axis=1).reshape(count, 36, 1)
    entries = np.linalg.solve(normal + RIDGE * np.eye(36), pull)
    variances, axes = np.linalg.eigh(entries.reshape(count, 6, 6))
    factor = whitening @ axes * np.sqrt(np.maximum(variances, 0))[:, None]
    return factor @ factor.mT
