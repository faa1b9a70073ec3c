"""What a calibration keeps of its robot's arm, so that later photographs can place its cameras."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from psom.arrays import Floats
from psom.rig.geometry.arm import Arm
from psom.rig.geometry.poses import Pose, skew, unit
from psom.rig.model.rig_model import RigModel
from psom.rig.solver.robust import lengths_of


class Landmarks(NamedTuple):
    """Corners of the room: their directions (n, 3) from a camera's centre, in the base frame."""

    centre_mm: Floats
    directions: Floats
    descriptors: NDArray[np.uint8]


class KnownArm(NamedTuple):
    """The arm with its learned errors.

    Attributes:
        cam2seen: per camera, from where a board put it to where the arm's contour did. The two
            differ by a mm or so, as each makes up for the lens's errors in its own way.
        rooms: per camera, what it saw behind the arm.
    """

    arm: Arm
    cam2seen: Mapping[str, Pose] = {}
    rooms: Mapping[str, Landmarks] = {}

    def as_seen(self, name: str, world2cam: Pose) -> Pose:
        return self.cam2seen[name] @ world2cam if name in self.cam2seen else world2cam

    def as_calibrated(self, name: str, world2seen: Pose) -> Pose:
        return self.cam2seen[name].inverse() @ world2seen if name in self.cam2seen else world2seen


def along_the_view_mm(model: RigModel, covariances: Mapping[str, Floats]) -> float:
    """How far a lone camera's pose, with this covariance (6, 6), is off along its lines of sight.

    `locate` cannot feel that, but the exported pose has it, and an arm shows it less well than a
    board does. With a second camera or a depth, the expected error counts it anyway.
    """
    if sum(model.sizes[name] for name in model.names_on(False)) > 2 or not covariances:
        return 0.0
    ((name, covariance),) = covariances.items()
    sensor = model.sensors[name]
    pose = model.values[sensor.names.pose]
    levers_mm = (model.coverage[False].probes_mm - sensor.pivot_mm) @ pose.rotation.T
    rays = unit(levers_mm + pose.translation_mm)
    per_step = np.hstack([(skew(levers_mm) @ rays[..., None])[..., 0], rays])
    return float(np.sqrt(2 / np.pi * np.vecdot(per_step @ covariance, per_step)).mean())


def best_pose_to_photograph(
    known: KnownArm, model: RigModel, name: str, tried_deg: Floats | None = None
) -> Floats | None:
    """Of the model's flange poses, the one that spreads the arm widest in this camera's image.

    After `tried_deg`, it is also far from those. It is 7 numbers, or None if there are no joints.
    """
    arm, joints_deg = known.arm, model.poses.joints_deg
    if joints_deg is None or not np.isfinite(joints_deg).all():
        return None
    places_mm = arm.link2base(joints_deg[:, : arm.joint_count]).apply(arm.centres_mm)
    camera = model.cameras[name]
    pixels = camera.project(places_mm)
    is_inside = (np.abs(pixels / camera.lens[2:4] - 1) < 1).all(axis=-1)
    centred = (pixels - pixels.mean(axis=1, keepdims=True)) * is_inside[..., None]
    scores = np.abs(np.linalg.det(centred.mT @ centred)) ** 0.25
    if tried_deg is not None:
        tried_mm = arm.link2base(tried_deg).apply(arm.centres_mm)
        scores *= lengths_of(places_mm[:, None] - tried_mm).mean(axis=2).min(axis=1)
    best = model.poses.flange2base[int(scores.argmax())]
    return np.append(best.translation_mm, best.quaternion)
