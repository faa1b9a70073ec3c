"""Which of the recorded flange poses is the best to look at after a camera has moved."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from psom.arrays import Floats
from psom.rig.geometry.poses import Pose, unit
from psom.rig.model.measurement import Sightings
from psom.rig.model.rig_model import RigModel
from psom.rig.model.sensors import VIEW, CameraSensor
from psom.rig.solver.factors import posterior_factor

_LOOK_POINTS = 9
_UNKNOWN_SD = 3e4  # rad and mm, of what a view leaves open
_GRAZING = np.cos(np.radians(65))
_IN_VIEW = 1.15  # of the recorded pixels' reach


def best_look(model: RigModel, names: Sequence[str], tried: Pose | None = None) -> Floats:
    """Of the recorded flange poses, the one whose view places these sensors best, as 7 numbers.

    After `tried` poses, it is the one turned furthest from them, which also tests the mount.
    """
    poses, values, costs = model.poses, model.values, np.zeros(len(model.poses))
    for name in names:
        sensor = model.sensors[name]
        stated_mm = sensor.target.points_mm
        offsets_mm = np.linalg.norm(stated_mm - stated_mm.mean(axis=0), axis=1)
        rim_mm = stated_mm[np.argsort(-offsets_mm)[:_LOOK_POINTS]]  # The rim tells most.
        term = Sightings(sensor, replace(poses, points_mm=np.tile(rim_mm, (len(poses), 1, 1))))
        views, read = term.views(values)[0], term.predicted(values)
        points_mm = sensor.real_points_mm(rim_mm, values)
        jacobian = sensor.linearised(values, views, points_mm, read, VIEW.stop)[1]
        rows = (jacobian / sensor.noise(model.noises)[:, None]).reshape(len(poses), -1, 6)
        factor = _UNKNOWN_SD * posterior_factor(_UNKNOWN_SD * rows)
        variances = np.sum(factor**2, axis=2) + model.pose_error_sd[:6] ** 2
        if isinstance(sensor, CameraSensor):
            centre_px = np.array(sensor.optics(values).lens[2:4])
            reach_px = np.maximum(_IN_VIEW * sensor.reach_px, 0.8 * np.abs(centre_px))
            costs += 1e9 * (np.abs(read[..., :2] - centre_px) > reach_px).any(axis=(1, 2))
        if sensor.target.has_points and not np.ptp(stated_mm[:, 2]):
            facing = np.sum(views.rotation[..., 2] * unit(views.translation_mm), axis=1)
            costs += 1e9 * (facing * np.sign(np.median(facing)) < _GRAZING)
        # A turn costs by how far the workspace's points lie from the target in this look.
        lever_mm2 = np.sum((views.translation_mm - views.translation_mm.mean(axis=0)) ** 2, axis=1)
        costs += variances[:, :3].sum(axis=1) * (lever_mm2 + lever_mm2.mean()) * 2 / 3
        costs += variances[:, 3:].sum(axis=1)
    if tried is not None:
        cosines = (np.einsum("fij,tij->ft", poses.flange2base.rotation, tried.rotation) - 1) / 2
        costs /= (1 - cosines.max(axis=1)) ** 2 + 1e-12
    best = poses.flange2base[int(costs.argmin())]
    return np.append(best.translation_mm, best.quaternion)
