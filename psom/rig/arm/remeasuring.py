"""A calibrated camera's pose anew, from photographs of an arm that its model knows."""

from typing import NamedTuple

import numpy as np

from psom.arrays import Floats
from psom.errors import InputError
from psom.rig.arm.adjustment import arm_prior
from psom.rig.arm.aligning import Near
from psom.rig.arm.inputs import fixed_camera
from psom.rig.arm.landmarks import with_the_room
from psom.rig.arm.placing import TOO_SURE, placed
from psom.rig.arm.search import Found
from psom.rig.arm.support import Support
from psom.rig.arm.views import ArmViews
from psom.rig.calibration import Calibration
from psom.rig.geometry.poses import Pose
from psom.rig.model.changes import Change, likeliest_changes, step_covariance
from psom.rig.model.known_arm import KnownArm
from psom.rig.model.priors import ARM_BIAS_MM, ARM_LAG_SD_S
from psom.rig.model.rig_model import RigModel
from psom.rig.solver.blocks import Block, Scale, Unknowns
from psom.rig.solver.factors import plus_diagonal


class Measured(NamedTuple):
    """By the photographs alone: the pose about the sensor's pivot, its covariance, and any lag.

    `room_agrees` is None if the room was not recognised.
    """

    pivot2cam: Pose
    covariance: Floats
    lag_s: float | None
    lag_sd_s: float
    room_agrees: bool | None = None

    def change_from(self, pose: Pose, covariance: Floats | float, odds: float = 1.0) -> Change:
        """The likeliest, for a camera that stood there. Any must beat none by these `odds`."""
        twist, both = self.pivot2cam.twist_from(pose), self.covariance + covariance
        return likeliest_changes(pose[None], twist[None], both[None], odds)[0]

    def after(self, pose: Pose, covariance: Floats | float, change: Change) -> "Measured":
        """With what the earlier pose still tells, after such a change."""
        if (step := step_covariance(pose, change)) is None:
            return self
        prior = plus_diagonal(step + covariance, 1e-30)
        gain = np.linalg.solve(prior + self.covariance, prior).T
        now = pose.stepped(gain @ self.pivot2cam.twist_from(pose))
        return self._replace(pivot2cam=now, covariance=prior - gain @ prior)


def known_arm(calibration: Calibration) -> tuple[KnownArm, RigModel]:
    if calibration.arm is None or calibration.hand_eye is None:
        raise InputError("The model does not know the arm that the images show: add --robot URDF.")
    return calibration.arm, calibration.hand_eye


def measured(
    known: KnownArm,
    model: RigModel,
    name: str,
    views: ArmViews,
    found: Found,
    lag_sd_s: float = ARM_LAG_SD_S,
) -> Measured:
    """From a pose that was found with enough support. A lag counts from the views' joints."""
    sensor, arm, unknowns = fixed_camera(model, name)[0], known.arm, arm_prior(known.arm, False)
    # A few photographs cannot size the arm's errors.
    unknowns |= Unknowns(scales={k: Scale.fixed(each.usual) for k, each in unknowns.scales.items()})
    if views.rates_deg_s is not None:
        unknowns |= Unknowns({sensor.names.lag: Block.zero(np.array([lag_sd_s]))})
    held = {key: value for key, value in model.values.items() if key != sensor.names.lag}

    def from_pose(start: Found) -> tuple[Measured, Pose]:
        belief = placed(arm, {name: (sensor, views, start)}, unknowns, held).belief
        pose, lag = (
            known.as_calibrated(name, belief.means[sensor.names.pose]),
            belief.means.get(sensor.names.lag),
        )
        covariance = belief.marginal([sensor.names.pose]).covariance
        covariance[3:, 3:] += ARM_BIAS_MM**2 * np.eye(3)
        own = Measured(pose, covariance, None, lag_sd_s)
        if lag is not None:
            sd_s = belief.marginal([sensor.names.lag]).covariance.item() ** 0.5 / TOO_SURE
            own = own._replace(lag_s=float(lag[0]), lag_sd_s=sd_s)
        if name not in known.rooms:
            return own, pose
        near = Near.of(pose, covariance)
        room = with_the_room(known.rooms[name], views.photographs, sensor.pivot_mm, near)
        if room is None:
            return own, pose
        if room.agrees:
            own = own._replace(pivot2cam=room.pivot2cam, covariance=room.covariance)
        return own._replace(room_agrees=room.agrees), room.pivot2cam

    first, by_the_room = from_pose(found)
    if first.room_agrees is not False:
        return first
    # The arm may have settled in the wrong one of its minima.
    base2cam = known.as_seen(name, by_the_room @ Pose.shift(-sensor.pivot_mm))
    second = from_pose(found._replace(base2cam=base2cam))[0]
    base2cam = known.as_seen(name, second.pivot2cam @ Pose.shift(-sensor.pivot_mm))
    return second if second.room_agrees and Support.of(arm, views, base2cam).is_found else first
