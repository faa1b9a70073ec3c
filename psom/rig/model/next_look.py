"""Which of the recorded flange poses is the best to look at after a camera has moved."""

from collections.abc import Sequence

import numpy as np

from psom.arrays import Floats
from psom.rig.geometry.poses import Pose, unit
from psom.rig.model.rig_model import RigModel
from psom.rig.solver.factors import posterior_factor
from psom.rig.solver.measurement import ROBOT_ERROR, Sightings

_LOOK_POINTS = 9
_UNKNOWN_SD = 3e4  # rad and mm, of what a view leaves open
_GRAZING = np.cos(np.radians(65))
_IN_VIEW = 1.15  # of the recorded pixels' reach


def best_look(model: RigModel, names: Sequence[str], tried: Pose | None = None) -> Floats:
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
            factor = _UNKNOWN_SD * posterior_factor(_UNKNOWN_SD * rows)
            covariance = covariance + factor @ factor.mT
            reach_px = np.nanmax(np.abs(recorded - optics.lens[2:4]), axis=(0, 1), initial=0)
            reach_px = np.maximum(_IN_VIEW * reach_px, 0.8 * np.abs(optics.lens[2:4]))
            hidden = (np.abs(image.readings[..., :2] - optics.lens[2:4]) > reach_px).any(
                axis=(1, 2)
            )
            facing = np.sum(views.rotation[..., 2] * unit(views.translation_mm), axis=1)
            if model.has_points and not np.ptp(looks.points_mm[..., 2]):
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
