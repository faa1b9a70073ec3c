"""What a fit saw: where the target was, and how large the robot's errors were there.

Nothing here depends on where a camera stands, so it carries over when one is measured anew.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from psom.arrays import Flags, Floats, Integers
from psom.rig.geometry.poses import skew, transport
from psom.rig.geometry.workspace import bounds_of
from psom.rig.model.correction import Box, size_of
from psom.rig.model.frames import Frames
from psom.rig.model.measurement import ROBOT_ERROR, per_image_error
from psom.rig.model.robot_errors import RobotErrors
from psom.rig.model.sensors import Sensor
from psom.rig.solver.blocks import Gaussian

# How far the point that a user sends to a located position is taken to be from the target's centre.
# A gripper's fingertips are about that far from a board that was bolted on beside or in its place.
TOOL_LEVER_MM = 150.0
_SLOPE_STEP_MM = 30.0


class Coverage(NamedTuple):
    """Where the cameras of one mount saw the target, in the frame that they are fixed in.

    Attributes:
        poses: (n,), those of the model's poses at which they did.
        probes_mm: (n, 3), a point that they saw at each. Errors are averaged over these.
        all_mm: every point that they saw there.
        box: around those, along the axes of the correction's own box.
        per_robot: (n, 3, k), how each coefficient of the robot's error moves a probe.
        own_mm2: (n, 3, 3), the covariance of what else moves it, which `locate` cannot know.
    """

    poses: Integers
    probes_mm: Floats
    all_mm: Floats
    box: Box
    per_robot: Floats
    own_mm2: Floats

    @classmethod
    def of(
        cls,
        robot: RobotErrors,
        coefficients: Floats,
        pose_error_sd: Floats,
        frames: Frames,
        points_mm: Floats,
        seen: Flags,
        on_wrist: bool,
    ) -> "Coverage":
        """From points (frames, points, 3) on the mount, and which of them were seen."""
        poses = np.flatnonzero(seen.any(axis=1))
        frames, points_mm, seen = frames[poses], points_mm[poses], seen[poses]
        picked = (np.random.default_rng(0).random(seen.shape) * seen).argmax(axis=1)
        probes_mm = points_mm[np.arange(len(poses)), picked]
        flange = frames.flange2base
        box = robot.box
        if on_wrist or seen.shape[1] > 1:  # A lone point's frames are only a sample of its own box.
            low_mm, high_mm = bounds_of(points_mm[seen] @ box.axes.T)
            box = Box((low_mm + high_mm) / 2 @ box.axes, box.axes, (high_mm - low_mm) / 2)
        if on_wrist:
            levers_mm = flange.apply(probes_mm) - flange.apply(robot.anchor_mm)
            per_twist = -flange.rotation.mT @ transport(np.eye(3), levers_mm)[:, 3:]
            per_robot = per_twist @ robot.basis(flange, frames.joints_deg)
            own_basis = robot.own_basis(flange)
            assert own_basis is not None
            own = per_twist @ own_basis * pose_error_sd
            return cls(poses, probes_mm, points_mm[seen], box, per_robot, own @ own.mT)
        left_mm = robot.unlocated_mm(coefficients, flange, frames.joints_deg)
        own_mm2 = np.diag(pose_error_sd[3:6] ** 2 + np.mean(left_mm**2, axis=0))
        per_robot = robot.shift_basis(probes_mm)[:, 3:]
        return cls(poses, probes_mm, points_mm[seen], box, per_robot, own_mm2[None])


class CorrectionSizes(NamedTuple):
    """How large each learned error is in the recorded box; see `correction.size_of`.

    Attributes:
        twist, twist_with_joints: (2, 6), of the part of the robot's error that fades.
        image: per camera that has an image error, (2, size).
        tool_mm2: the mean square of what a tool at TOOL_LEVER_MM misses by, beyond the target.
    """

    twist: Floats
    twist_with_joints: Floats
    image: dict[str, Floats]
    tool_mm2: float

    @classmethod
    def of(
        cls,
        robot: RobotErrors,
        belief: Gaussian,
        pose_error_sd: Floats,
        frames: Frames,
        sensors: Iterable[Sensor],
    ) -> "CorrectionSizes":
        at_mm, image = frames.flange2base.apply(robot.anchor_mm), {}
        basis = robot.basis(frames.flange2base, frames.joints_deg)
        own = belief.marginal([ROBOT_ERROR])
        for sensor in sensors:
            if (error := sensor.names.image_error) in belief.means:
                terms = per_image_error(robot.terms.at(at_mm), sensor.size)
                image[sensor.name] = size_of(terms, belief.marginal([error]), at_mm)
        twist = size_of(basis, own, at_mm)
        with_joints = size_of(robot.without_links(basis), own, at_mm) if robot.chain else twist
        turns = pose_error_sd[0] > 1e-9
        tool_mm2 = _tool_mm2(robot, basis, own, at_mm, pose_error_sd) if turns else 0.0
        return cls(twist, with_joints, image, tool_mm2)


def _tool_mm2(
    robot: RobotErrors, basis: Floats, belief: Gaussian, at_mm: Floats, pose_error_sd: Floats
) -> float:
    """`locate` corrects a position as if the target's centre were sent there.

    A tool elsewhere on the flange also misses by the flange's turn times its lever, less what
    the shift's own slope already makes up for.
    """
    directions = np.resize(np.eye(3), at_mm.shape)
    steps_mm = _SLOPE_STEP_MM / 2 * directions
    ends = robot.shift_basis(np.vstack([at_mm + steps_mm, at_mm - steps_mm]))[:, 3:]
    slopes = np.subtract(*np.split(ends, 2)) / _SLOPE_STEP_MM
    misses = TOOL_LEVER_MM * (-skew(directions) @ basis[:, :3] - slopes).reshape(3 * len(at_mm), -1)
    squares = np.sum((misses @ belief.means[ROBOT_ERROR]) ** 2)
    squares += np.vdot(misses @ belief.covariance, misses)
    return float(squares / len(at_mm) + 2 / 3 * TOOL_LEVER_MM**2 * np.sum(pose_error_sd[:3] ** 2))
