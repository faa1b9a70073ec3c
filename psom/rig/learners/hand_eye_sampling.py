"""From a hand-eye model to a calibration: its PSOM, the error to expect, and where to look next."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from psom.arrays import Floats
from psom.core.lattice import Lattice
from psom.rig.calibration import Calibration
from psom.rig.estimation.frames import Frames
from psom.rig.estimation.measurement import POSE_ERROR, ROBOT_ERROR, Sightings
from psom.rig.estimation.uncertainty import by_camera, mean_length, mm_per_reading, weighting
from psom.rig.geometry.poses import Pose, unit
from psom.rig.geometry.workspace import RobotGrid, Span, evenly, span_of
from psom.rig.hand_eye import HandEye
from psom.rig.learners.sampling import faithful_grid
from psom.rig.recording import POSITION

HAND_EYE = "hand_eye"

_PADDING = 0.1  # of the box of recorded points; a camera model holds a little beyond them
_THINNEST = 0.25  # of the box's length, as a flat set of poses still calibrates some depth
_DEEPEST_BOX = 3.0  # its farthest corner over its nearest; beyond that, nodes follow the view
_LOOK_POINTS = 9
_PROBES = 60
_GRAZING = np.cos(np.radians(65))
_IN_VIEW = 1.15  # of the recorded pixels' reach


class Errors(NamedTuple):
    """Of `locate` with the cameras of one mount. The variances are per camera, (size,)."""

    expected_mm: float
    floor_mm: float
    noise: dict[str, Floats]
    model: dict[str, Floats]


def calibration_of(
    model: HandEye, before: Calibration | None = None, **attributes: Any
) -> Calibration:
    """With both kinds of camera, the PSOM is that of the fixed ones and holds the others' too."""
    parts = []
    for on_wrist in sorted({sensor.on_wrist for sensor in model.sensors.values()}):
        frames, points_mm = seen_points(model, on_wrist)
        errors = errors_of(model, on_wrist, frames, points_mm)
        earlier = before and before.mounted(on_wrist)
        part = Calibration(
            *_sampled(model, on_wrist, points_mm, errors.noise, earlier),
            method=HAND_EYE,
            expected_mm=errors.expected_mm,
            **weighting(errors.noise, errors.model)._asdict(),
            doubts=attributes.get("doubts", ()),
        )
        parts.append(part)
    wrist_part = parts[1] if len(parts) > 1 else None
    return parts[0].amended(
        cameras=model.cameras, hand_eye=model, wrist_part=wrist_part, **attributes
    )


def names_on(model: HandEye, on_wrist: bool) -> list[str]:
    return [name for name, sensor in model.sensors.items() if sensor.on_wrist == on_wrist]


def seen_points(model: HandEye, on_wrist: bool) -> tuple[Frames, Floats]:
    """The looks in which those cameras saw the target, and its points (n, 3) on their mount."""
    seen = np.any([model.looks.seen(name) for name in names_on(model, on_wrist)], axis=0)
    frames, seen = model.looks[seen.any(axis=1)], seen[seen.any(axis=1)]
    points_mm = model.points_on_mount_mm(frames, on_wrist)
    # One point of each look, not always the same, stands for the rest in `errors_of`.
    order = np.random.default_rng(0).random(seen.shape)
    picked = np.arange(len(frames)), (order * seen).argmax(axis=1)
    single = replace(frames, points_mm=frames.points_mm[picked][:, None], readings={})
    return single, np.vstack([points_mm[picked], points_mm[seen]])


def per_mm(model: HandEye, name: str, points_mm: Floats) -> Floats:
    """The Jacobian (n, size, 3) of a sensor's PSOM variable at points on its mount."""
    sensor, mount2cam = model.sensors[name], model.mount2cam(name)
    if sensor.optics is None:
        scaled = mount2cam.rotation / model.target_scale(sensor.on_wrist)
        return np.broadcast_to(scaled, (len(points_mm), 3, 3))
    image = sensor.fitted_optics(model.values).image(mount2cam[None], points_mm)
    return image.per_local[0] @ mount2cam.rotation


def point_errors_mm(model: HandEye, frames: Frames, residuals: Mapping[str, Floats]) -> Floats:
    """How far residuals (frames, points, size) move each point, in the base's axes.

    The fixed cameras speak for a point if they saw it, and else those on the wrist.
    """
    errors_mm = np.full(frames.points_mm.shape, np.nan)
    for on_wrist in (True, False):
        if not (names := [name for name in names_on(model, on_wrist) if name in residuals]):
            continue
        joined = np.concatenate([residuals[name][..., :3] for name in names], axis=-1)
        seen, points_mm = (
            np.isfinite(joined).any(axis=-1),
            model.points_on_mount_mm(frames, on_wrist),
        )
        jacobian = np.concatenate([per_mm(model, name, points_mm[seen]) for name in names], axis=1)
        noise = np.concatenate([model.sensors[name].noise(model.noises)[:3] for name in names])
        gains = mm_per_reading(jacobian, np.where(np.isfinite(joined[seen]), noise, np.inf))
        shifts_mm = gains @ np.nan_to_num(joined[seen])[..., None]
        if on_wrist:
            shifts_mm = frames.flange2base.rotation[np.nonzero(seen)[0]] @ shifts_mm
        errors_mm[seen] = shifts_mm[..., 0]
    return errors_mm


def errors_of(model: HandEye, on_wrist: bool, frames: Frames, points_mm: Floats) -> Errors:
    """At the first points from `seen_points`, which are those of its frames."""
    names, points_mm = names_on(model, on_wrist), points_mm[: len(frames)]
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
    jacobians = [per_mm(model, name, points_mm) for name in names]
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
    return Errors(mean_length(total), mean_length(gains @ jitter @ gains.mT), noise, errors)


def best_look(model: HandEye, names: Sequence[str], tried: Pose | None = None) -> Floats:
    """Of the recorded flange poses, the one whose view places these sensors best, as 7 numbers.

    After `tried` poses, it is the one turned furthest from them, which also tests the mount.
    """
    looks, costs = model.looks, np.zeros(len(model.looks))
    offsets_mm = looks.points_mm[0] - looks.points_mm[0].mean(axis=0)
    points = np.argsort(-np.linalg.norm(offsets_mm, axis=1))[:_LOOK_POINTS]  # The rim tells most.
    for name in names:
        sensor = model.sensors[name]
        views = Sightings(sensor, looks).views(
            {k: v for k, v in model.values.items() if k != ROBOT_ERROR}
        )[0]
        covariance, middle_mm = (
            np.diag(model.pose_error_sd[:6] ** 2),
            views.translation_mm.mean(axis=0),
        )
        if sensor.optics is None:
            covariance = covariance + np.diag(np.roll(sensor.noise(model.noises), 3) ** 2)
        else:
            points_mm = sensor.real_points_mm(looks.points_mm[:, points], model.values)
            optics = sensor.fitted_optics(model.values)
            image, recorded = optics.image(views, points_mm), looks.readings[name][..., :2]
            rows = (image.per_pose / sensor.noise(model.noises)[:, None]).reshape(len(looks), -1, 6)
            covariance = covariance + np.linalg.inv(rows.mT @ rows + 1e-9 * np.eye(6))
            reach_px = np.nanmax(np.abs(recorded - optics.lens[2:4]), axis=(0, 1), initial=0)
            reach_px = np.maximum(_IN_VIEW * reach_px, 0.8 * np.abs(optics.lens[2:4]))
            hidden = (np.abs(image.readings[..., :2] - optics.lens[2:4]) > reach_px).any(
                axis=(1, 2)
            )
            facing = np.sum(views.rotation[..., 2] * unit(views.translation_mm), axis=1)
            if looks.points_mm.any() and not np.ptp(looks.points_mm[..., 2]):
                hidden |= facing * np.sign(np.median(facing)) < _GRAZING
            costs += 1e9 * hidden
        # A turn costs by how far the workspace's points lie from the target in this look.
        lever_mm2 = np.sum((views.translation_mm - middle_mm) ** 2, axis=1)
        variances = np.diagonal(np.broadcast_to(covariance, (len(looks), 6, 6)), axis1=1, axis2=2)
        costs += variances[:, :3].sum(axis=1) * (lever_mm2 + lever_mm2.mean()) * 2 / 3
        costs += variances[:, 3:].sum(axis=1)
    if tried is not None:
        cosines = (np.einsum("fij,tij->ft", looks.flange2base.rotation, tried.rotation) - 1) / 2
        costs /= (1 - cosines.max(axis=1)) ** 2 + 1e-12
    best = looks.flange2base[int(costs.argmin())]
    return np.append(best.translation_mm, best.quaternion)


def _sampled(
    model: HandEye,
    on_wrist: bool,
    points_mm: Floats,
    noise: dict[str, Floats],
    before: Calibration | None,
) -> tuple[Lattice, dict[str, Floats]]:
    names, values = names_on(model, on_wrist), model.values
    poses = {name: model.mount2cam(name) for name in names}
    optics = {n: model.sensors[n].fitted_optics(values) for n in names if model.sensors[n].optics}
    box = _box(points_mm)
    to_mount: Callable[[Floats], Floats] = np.asarray
    at = points_mm[evenly(len(points_mm), _PROBES)]
    depths = [poses[name].apply(box.positions_mm().reshape(-1, 3))[:, 2] for name in optics]
    if any(not each.min() * _DEEPEST_BOX > each.max() for each in depths):
        view = poses[list(optics)[int(np.argmin([each.min() / each.max() for each in depths]))]]
        box, at, to_mount = _frustum(view, points_mm, at)

    sampled: list[Floats] = []

    def readings(points: Floats) -> Floats:
        real_mm = to_mount(points)
        if not on_wrist:
            real_mm = real_mm + model.robot.shift_mm(real_mm, values[ROBOT_ERROR])
        joined = np.hstack(
            [
                optics[name].readings(pose[None], real_mm)[0]
                if name in optics
                else pose.apply(real_mm) / model.target_scale(on_wrist)
                for name, pose in poses.items()
            ]
        )
        sampled.append(joined)
        return joined

    sd = np.sqrt(np.concatenate(list(noise.values())))
    grid = faithful_grid(box, readings, sd, at, before.lattice.shape[0] if before else 3)
    nodes = grid.positions_mm().reshape(-1, 3)
    parts = by_camera(sampled[-1], [len(each) for each in noise.values()])
    weights = {POSITION: to_mount(nodes), **dict(zip(names, parts, strict=True))}
    return grid.lattice, {
        name: each.reshape(*grid.lattice.shape, -1) for name, each in weights.items()
    }


def _box(points_mm: Floats) -> RobotGrid:
    """Along the mount's axes or the points' own, whichever box is the smaller."""
    origin_mm, own = points_mm.mean(axis=0), span_of(points_mm).axes
    spans = [Span(origin_mm, axes) for axes in (np.eye(3), own) if len(axes) == 3]
    sizes = [np.ptp(span.coordinates(points_mm), axis=0).prod() for span in spans]
    span = spans[-1] if sizes[-1] < sizes[0] / 2 else spans[0]
    along = span.coordinates(points_mm)
    half = np.ptp(along, axis=0) / 2
    return _around(span, along, np.maximum(half, _THINNEST * half.max()))


def _frustum(
    mount2cam: Pose, points_mm: Floats, at_mm: Floats
) -> tuple[RobotGrid, Floats, Callable[[Floats], Floats]]:
    """A box in (x/z, y/z, z) of one camera, in which position and pixels are both polynomials."""

    def warped(points: Floats) -> Floats:
        local_mm = mount2cam.apply(points)
        return np.column_stack([local_mm[:, :2] / local_mm[:, 2:], local_mm[:, 2]])

    def to_mount(points: Floats) -> Floats:
        return mount2cam.inverse().apply(
            np.column_stack([points[:, :2] * points[:, 2:], points[:, 2]])
        )

    along = warped(points_mm)
    along = (
        along[along[:, 2] > 0.1 * np.abs(along[:, 2]).max()]
        if (along[:, 2] > 0).any()
        else np.abs(along)
    )
    half = np.maximum(np.ptp(along, axis=0) / 2, [0.05, 0.05, 0.1 * along[:, 2].mean()])
    return (
        _around(Span(np.zeros(3), np.eye(3)), along, half),
        along[evenly(len(along), len(at_mm))],
        to_mount,
    )


def _around(span: Span, along: Floats, half: Floats) -> RobotGrid:
    middle, half = (along.min(axis=0) + along.max(axis=0)) / 2, half * (1 + 2 * _PADDING)
    return RobotGrid(
        span, Lattice(list(np.column_stack([middle - half, middle + half]))), regular=False
    )
