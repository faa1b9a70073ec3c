"""The mean error of `locate` over the recorded points, from a model's whole covariance."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from psom.arrays import Floats
from psom.rig.model.rig_model import RigModel
from psom.rig.solver.frames import Frames
from psom.rig.solver.measurement import POSE_ERROR, Sightings
from psom.rig.solver.uncertainty import (
    by_camera,
    expected_error,
    mean_length,
    mm_per_reading,
    weighting,
)


class Accuracy(NamedTuple):
    """Of `locate` with the cameras of one mount. The names are those of `Calibration`."""

    expected_mm: float
    noise_px: float
    model_px: float
    sigma: Mapping[str, Floats]


def point_errors_mm(model: RigModel, frames: Frames, residuals: Mapping[str, Floats]) -> Floats:
    """How far residuals (frames, points, size) move each point, in the base's axes.

    The fixed cameras speak for a point if they saw it, and else those on the wrist.
    """
    errors_mm = np.full(frames.points_mm.shape, np.nan)
    for on_wrist in (True, False):
        if not (names := [name for name in model.names_on(on_wrist) if name in residuals]):
            continue
        joined = np.concatenate([residuals[name][..., :3] for name in names], axis=-1)
        seen, points_mm = (
            np.isfinite(joined).any(axis=-1),
            model.points_on_mount_mm(frames, on_wrist),
        )
        jacobian = np.concatenate([model.per_mm(name, points_mm[seen]) for name in names], axis=1)
        noise = np.concatenate([model.position_noise(name) for name in names])
        gains = mm_per_reading(jacobian, np.where(np.isfinite(joined[seen]), noise, np.inf))
        shifts_mm = gains @ np.nan_to_num(joined[seen])[..., None]
        if on_wrist:
            shifts_mm = frames.flange2base.rotation[np.nonzero(seen)[0]] @ shifts_mm
        errors_mm[seen] = shifts_mm[..., 0]
    return errors_mm


def floor_mm(model: RigModel, on_wrist: bool) -> float:
    """The mean error that the detections' noise would leave to a perfect model."""
    names, points_mm = model.names_on(on_wrist), model.seen_points[on_wrist].probes_mm
    jacobian = np.concatenate([model.per_mm(name, points_mm) for name in names], axis=1)
    noise = np.concatenate([model.position_noise(name) for name in names])
    return expected_error(mm_per_reading(jacobian, noise), noise)


def move_errors_mm(model: RigModel, twists: Mapping[str, Floats]) -> dict[str, float]:
    """What each camera's unnoticed move (6,), in its own frame, adds to the error of `locate`.

    They add up as squares. Where the moves push a point the same way, each is raised to match.
    """
    errors_mm: dict[str, float] = {}
    for on_wrist in model.mounts:
        names, points_mm = model.names_on(on_wrist), model.seen_points[on_wrist].probes_mm
        jacobians = [model.per_mm(name, points_mm) for name in names]
        noises = [model.position_noise(name) for name in names]
        gains = mm_per_reading(np.concatenate(jacobians, axis=1), np.concatenate(noises))
        by_name = zip(names, by_camera(gains, [len(n) for n in noises]), jacobians, strict=True)
        shifts_mm = []
        for name, gain, jacobian in by_name:
            mount2cam, twist = model.mount2cam(name), twists[name]
            local_mm = np.cross(twist[:3], mount2cam.apply(points_mm)) + twist[3:]
            shifts_mm.append((gain @ jacobian @ (local_mm @ mount2cam.rotation)[..., None])[..., 0])
        own_mm = np.linalg.norm(shifts_mm, axis=2).mean(axis=1)
        together_mm = np.linalg.norm(np.sum(shifts_mm, axis=0), axis=1).mean()
        own_mm *= max(together_mm / (np.linalg.norm(own_mm) or 1.0), 1.0)
        errors_mm |= dict(zip(names, own_mm.tolist(), strict=True))
    return errors_mm


def accuracy_of(model: RigModel, on_wrist: bool) -> Accuracy:
    names, (frames, points_mm, *_) = model.names_on(on_wrist), model.seen_points[on_wrist]
    sensors = [model.sensors[name] for name in names]
    target, own_sd = sensors[0].names.target, model.pose_error_sd
    values = dict(model.values)
    if on_wrist:
        terms = list(model.sightings(frames, names).values())
    else:
        left_mm = model.unlocated_mm(frames)
        own_sd = np.hypot(own_sd[:6], np.append(np.zeros(3), np.sqrt(np.mean(left_mm**2, axis=0))))
        light, basis = Frames.of_light(points_mm, {}), model.robot.shift_basis(points_mm)
        terms = [Sightings(replace(s, centre_mm=np.zeros(3)), light, basis) for s in sensors]
        del values[target]
    free = {*values, POSE_ERROR} - {
        target,
        *([] if sensors[0].optics is None else [sensors[0].names.shape]),
    }
    jacobians = [model.per_mm(name, points_mm) for name in names]
    rows, own, noise = [], [], {}
    for term, jacobian in zip(terms, jacobians, strict=True):
        part, size = (
            term.everywhere(values).linearise(values, model.noises, free),
            jacobian.shape[1],
        )
        sd = term.sensor.noise(model.noises)[:size]
        rows.append(model.joined(part)[:, :size] * sd[:, None])
        own.append(part.jacobians[POSE_ERROR][:, :size] * sd[:, None] * own_sd)
        noise[term.sensor.name] = sd**2
    joined, sizes = np.concatenate(rows, axis=1), [len(each) for each in noise.values()]
    covariance = np.tensordot(joined, model.belief.covariance, 1) @ joined.mT
    variances = np.diagonal(covariance, axis1=1, axis2=2)
    jitter = np.diag(np.concatenate(list(noise.values())))
    # An error that all cameras share moves the point but leaves no residual, so it sets no weights.
    gains = mm_per_reading(np.concatenate(jacobians, axis=1), np.sqrt(np.diag(jitter)))
    if len(jitter) > 3:
        left = np.eye(len(jitter)) - np.concatenate(jacobians, axis=1) @ gains
        shown = np.diagonal(left @ covariance @ left.mT, 0, 1, 2) / np.diag(jitter)
        per_freedom = shown.sum(axis=1).mean() / (len(jitter) - 3)
        variances = variances * per_freedom / np.mean(variances / np.diag(jitter))
    shared = np.concatenate(own, axis=1)
    total = gains @ (jitter + covariance + shared @ shared.mT) @ gains.mT
    errors = dict(zip(names, by_camera(variances.mean(axis=0), sizes), strict=True))
    return Accuracy(mean_length(total), *weighting(noise, errors))
