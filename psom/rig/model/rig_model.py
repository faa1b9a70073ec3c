"""`RigModel`: the cameras, the target's mount and the robot's errors, with their covariance."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from psom.arrays import Floats
from psom.rig.geometry.camera import Camera, Optics
from psom.rig.geometry.poses import Pose, skew
from psom.rig.geometry.workspace import bounds_of
from psom.rig.model.correction import Box, size_of, uncorrected_variance
from psom.rig.model.robot_errors import RobotErrors
from psom.rig.solver.blocks import Gaussian, Linearisation, Noises, Values
from psom.rig.solver.frames import Frames
from psom.rig.solver.measurement import POSE_ERROR, ROBOT_ERROR, Sensor, Sightings

# How far the point that a user sends to a located position is taken to be from the target's centre.
# A gripper's fingertips are about that far from a board that was bolted on beside or in its place.
TOOL_LEVER_MM = 150.0

_SLOPE_STEP_MM = 30.0


class SeenPoints(NamedTuple):
    """Where the cameras of one mount saw the target, in the frame that they are fixed in.

    Attributes:
        frames: the looks in which they did, each cut down to one point, and not always the same.
        probes_mm: (frames, 3), those points, over which errors are averaged.
        all_mm: (n, 3), every point that they saw.
        box: around those, along the axes of the correction's own box.
    """

    frames: Frames
    probes_mm: Floats
    all_mm: Floats
    box: Box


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


@dataclass(frozen=True, eq=False)
class RigModel:
    """The fitted values of the measurement model, with their joint uncertainty.

    A light at known positions is a target of one point, on a flange that never turns.

    Attributes:
        belief: its means are the values, by the names of `Sensor.names` and ROBOT_ERROR. The
            coefficients of an image error multiply the same terms as the robot's shift.
        noises: of each sensor, by those names.
        pose_error_sd: of each pose's own twist, in rad and mm; see `RobotErrors.own_basis`.
        looks: some of the recorded frames. The robot is known to reach their poses, and they show
            where the cameras are needed.
        remeasured: per camera, the part (6, 6) of its pose's covariance that `moved` added.
    """

    sensors: Mapping[str, Sensor]
    robot: RobotErrors
    belief: Gaussian
    noises: Noises
    pose_error_sd: Floats
    looks: Frames
    remeasured: Mapping[str, Floats] = field(default_factory=dict)

    @property
    def values(self) -> Values:
        return self.belief.means

    @cached_property
    def wrist(self) -> tuple[str, ...]:
        return self.names_on(on_wrist=True)

    @cached_property
    def mounts(self) -> list[bool]:
        """For each kind of camera that it has, whether that is on the wrist; fixed ones first."""
        return sorted({sensor.on_wrist for sensor in self.sensors.values()})

    @cached_property
    def sizes(self) -> dict[str, int]:
        """Of each sensor's readings: 2, 3 with depth, or 7 for a pose."""
        return {name: s.optics.size if s.optics else 7 for name, s in self.sensors.items()}

    @cached_property
    def is_oriented(self) -> bool:
        """False for a light at known positions, whose place on the tool plays no part."""
        return bool(self.pose_error_sd[0] > 1e-9)

    @cached_property
    def has_points(self) -> bool:
        """Whether the target is a board or a tag, so that a frame has several rows."""
        return bool(self.looks.points_mm.any())

    @cached_property
    def cameras(self) -> dict[str, Camera]:
        """Each in the frame that it is fixed in. Pose sensors have no lens; see `mount2cam`."""
        return {n: Camera.at(o.lens, self.mount2cam(n)) for n, o in self._optics.items() if o}

    def names_on(self, on_wrist: bool) -> tuple[str, ...]:
        return tuple(name for name, sensor in self.sensors.items() if sensor.on_wrist == on_wrist)

    def optics(self, name: str) -> Optics | None:
        """As fitted; None for a pose sensor."""
        return self._optics[name]

    def mount2cam(self, name: str) -> Pose:
        """From the base, or for a wrist camera from the flange."""
        return self._mount2cams[name]

    def position_noise(self, name: str) -> Floats:
        """The standard deviation of each of a sensor's `readings`: 2 or 3, without any angles."""
        return self.sensors[name].noise(self.noises)[:3]

    def target_scale(self, on_wrist: bool = False) -> float:
        """The real size over the stated one, of the target that those cameras see."""
        return self._sensor(on_wrist).scale(self.values)

    def target2holder(self, on_wrist: bool = False) -> Pose:
        """From the target, at its real size, to the flange; for wrist cameras, to the base."""
        sensor = self._sensor(on_wrist)
        centring = Pose.shift(-self.target_scale(on_wrist) * sensor.centre_mm)
        return self.values[sensor.names.target] @ centring

    def points_on_holder_mm(self, points_mm: Floats, on_wrist: bool) -> Floats:
        """Stated points (..., 3) of the target, as they really lie on the flange or in the room."""
        sensor = self._sensor(on_wrist)
        real_mm = sensor.real_points_mm(points_mm, self.values)
        target = self.values.get(sensor.names.target)
        return real_mm if target is None else target.apply(real_mm)

    def points_on_mount_mm(self, frames: Frames, on_wrist: bool) -> Floats:
        """(frames, points, 3): the points by the recorded poses, in the base or the flange."""
        holder2mount = frames.flange2base.inverse() if on_wrist else frames.flange2base
        return holder2mount[:, None].apply(self.points_on_holder_mm(frames.points_mm, on_wrist))

    @cached_property
    def seen_points(self) -> dict[bool, SeenPoints]:
        """By whether the cameras are on the wrist."""
        return {on_wrist: self._seen_points(on_wrist) for on_wrist in self.mounts}

    def region_mm(self, on_wrist: bool) -> Floats:
        """(2, 3): the lowest and highest coordinates at which those cameras saw the target."""
        _, _, points_mm, box = self.seen_points[on_wrist]
        if not on_wrist and not self.has_points:
            points_mm = box.positions(np.indices((2, 2, 2)).reshape(3, -1).T * 2.0 - 1)
        return bounds_of(points_mm)

    def readings(self, name: str, position_mm: Floats) -> Floats:
        """(n, 2 or 3): what a sensor reads of points (n, 3) on its mount, in the robot's terms.

        A pose sensor reads the position alone.
        """
        sensor = self.sensors[name]
        real_mm = position_mm if sensor.on_wrist else position_mm + self.shift_mm(position_mm)
        readings = self.bare_readings(name, real_mm)
        if (error := self.values.get(sensor.names.image_error)) is None:
            return readings
        return readings + self.robot.terms.at(position_mm) @ error.reshape(readings.shape[1], -1).T

    def bare_readings(self, name: str, points_mm: Floats) -> Floats:
        """The same with no correction."""
        optics, mount2cam = self.optics(name), self.mount2cam(name)
        if optics is None:
            return mount2cam.apply(points_mm) / self.sensors[name].scale(self.values)
        return optics.readings(mount2cam[None], points_mm)[0]

    def per_mm(self, name: str, points_mm: Floats) -> Floats:
        """The Jacobian (n, size, 3) of `readings`, without the corrections' slight part in it."""
        optics, mount2cam = self.optics(name), self.mount2cam(name)
        if optics is None:
            scaled = mount2cam.rotation / self.sensors[name].scale(self.values)
            return np.broadcast_to(scaled, (len(points_mm), 3, 3))
        return optics.image(mount2cam[None], points_mm).per_local[0] @ mount2cam.rotation

    def shift_mm(self, position_mm: Floats) -> Floats:
        """(n, 3): by how much the target misses positions that it is sent to, as usually held."""
        return self.robot.shift_basis(position_mm)[:, 3:] @ self.values[ROBOT_ERROR]

    def real_flange(self, flange2base: Pose, joints_deg: Floats | None = None) -> Pose:
        """Where the flange really is at recorded poses (n,)."""
        twists = self.robot.basis(flange2base, joints_deg) @ self.values[ROBOT_ERROR]
        return flange2base.stepped_about(self.robot.anchor_mm, twists)

    def unlocated_mm(self, frames: Frames) -> Floats:
        """(frames, 3): the part of the robot's miss that `locate` cannot know.

        It has no orientation and no joints, only the position.
        """
        anchors_mm = frames.flange2base.apply(self.robot.anchor_mm)
        real = self.real_flange(frames.flange2base, frames.joints_deg)
        return real.apply(self.robot.anchor_mm) - anchors_mm - self.shift_mm(anchors_mm)

    @cached_property
    def correction_sizes(self) -> CorrectionSizes:
        robot, looks, belief = self.robot, self.looks, self.belief.marginal([ROBOT_ERROR])
        at_mm, image = looks.flange2base.apply(robot.anchor_mm), {}
        basis = robot.basis(looks.flange2base, looks.joints_deg)
        for name, sensor in self.sensors.items():
            if sensor.optics and sensor.names.image_error in self.values:
                own: Any = np.kron(np.eye(sensor.optics.size), robot.terms.at(at_mm)[:, None])
                image[name] = size_of(own, self.belief.marginal([sensor.names.image_error]), at_mm)
        twist = size_of(basis, belief, at_mm)
        with_joints = size_of(robot.without_links(basis), belief, at_mm) if robot.chain else twist
        tool_mm2 = self._tool_mm2(basis, belief, at_mm) if self.is_oriented else 0.0
        return CorrectionSizes(twist, with_joints, image, tool_mm2)

    def prepared(self) -> "RigModel":
        """Itself, with the slow part of a first `locate` done, which could stall a robot's loop."""
        _ = self.seen_points, self.correction_sizes, self.robot.power_basis
        return self

    def tool_variance_mm2(self, on_wrist: bool) -> float:
        """Per axis, what a tool that is sent to a located point adds to that point's error.

        A wrist camera's point lies far from the flange's poses, so nothing corrects going there.
        """
        sizes = self.correction_sizes
        return float(sizes.tool_mm2 + on_wrist * sizes.twist[0, 3:].sum()) / 3

    def sightings(
        self, frames: Frames, names: Collection[str] | None = None
    ) -> dict[str, Sightings]:
        basis, own = self.robot.basis(frames.flange2base, frames.joints_deg), self._own(frames)
        return {
            name: Sightings(
                self.sensors[name], frames, basis, self.robot.anchor_mm, robust=False, own_basis=own
            )
            for name in (self.sensors if names is None else names)
        }

    def joined(self, part: Linearisation) -> Floats:
        """A part's Jacobians (groups, rows, columns) in the order of the belief's covariance."""
        belief = self.belief
        jacobian = np.zeros((*part.residuals.shape, len(belief.covariance)))
        for name, columns in belief.columns.items():
            if name in part.jacobians:
                jacobian[..., columns] = part.jacobians[name]
        return jacobian

    def own_spread(self, part: Linearisation) -> Floats:
        """(groups, rows, 6): how each pose's own error shows in a part."""
        return part.jacobians[POSE_ERROR] * self.pose_error_sd

    def believing(self, belief: Gaussian) -> "RigModel":
        return replace(self, belief=belief, remeasured={})

    def moved(self, values: Values, covariances: Mapping[str, Floats]) -> "RigModel":
        """With new poses or lags, and by camera the covariance (6, 6) of that pose's measurement.

        A new pose makes up for the errors of the lens and the target as the fitted one did. So it
        keeps its correlations with them, and adds its own uncertainty in place of the last one's.
        """
        covariance = self.belief.covariance.copy()
        for name, added in covariances.items():
            own = self.belief.columns[self.sensors[name].names.pose]
            covariance[own, own] += added - self.remeasured.get(name, 0)
        belief = Gaussian({**self.values, **values}, covariance)
        moved = replace(self, belief=belief, remeasured={**self.remeasured, **covariances})
        # No camera's pose enters these, and a tracker asks for a new model in every frame.
        vars(moved).update(seen_points=self.seen_points, correction_sizes=self.correction_sizes)
        return moved

    @cached_property
    def _optics(self) -> dict[str, Optics | None]:
        return {n: s.optics and s.fitted_optics(self.values) for n, s in self.sensors.items()}

    @cached_property
    def _mount2cams(self) -> dict[str, Pose]:
        return {name: sensor.mount2cam(self.values) for name, sensor in self.sensors.items()}

    def _sensor(self, on_wrist: bool) -> Sensor:
        return next(each for each in self.sensors.values() if each.on_wrist == on_wrist)

    def _seen_points(self, on_wrist: bool) -> SeenPoints:
        seen = np.any([self.looks.seen(name) for name in self.names_on(on_wrist)], axis=0)
        frames, seen = self.looks[seen.any(axis=1)], seen[seen.any(axis=1)]
        points_mm = self.points_on_mount_mm(frames, on_wrist)
        order = np.random.default_rng(0).random(seen.shape)
        picked = np.arange(len(frames)), (order * seen).argmax(axis=1)
        single = replace(frames, points_mm=frames.points_mm[picked][:, None], readings={})
        box = self.robot.terms.box
        if on_wrist or self.has_points:  # A lone point's looks are only a sample of its own box.
            low_mm, high_mm = bounds_of(points_mm[seen] @ box.axes.T)
            box = Box((low_mm + high_mm) / 2 @ box.axes, box.axes, (high_mm - low_mm) / 2)
        return SeenPoints(single, points_mm[picked], points_mm[seen], box)

    def _own(self, frames: Frames) -> Floats | None:
        """`RobotErrors.own_basis`, widened where a pose lies beyond the learned correction."""
        own = self.robot.own_basis(frames.flange2base)
        share, beyond_mm2 = self.robot.terms.fading(frames.flange2base.apply(self.robot.anchor_mm))
        if not beyond_mm2.any():
            return own
        sizes = self.correction_sizes
        size = sizes.twist if frames.joints_deg is None else sizes.twist_with_joints
        variances = uncorrected_variance(size, share[:, None], beyond_mm2[:, None])
        own = np.tile(np.eye(6), (len(frames), 1, 1)) if own is None else own
        own[..., :6] *= np.sqrt(1 + variances / self.pose_error_sd[:6] ** 2)[:, None]
        return own

    def _tool_mm2(self, basis: Floats, belief: Gaussian, at_mm: Floats) -> float:
        """`locate` corrects a position as if the target's centre were sent there.

        A tool elsewhere on the flange also misses by the flange's turn times its lever, less what
        the shift's own slope already makes up for.
        """
        directions = np.resize(np.eye(3), at_mm.shape)
        steps_mm = _SLOPE_STEP_MM / 2 * directions
        ends = self.robot.shift_basis(np.vstack([at_mm + steps_mm, at_mm - steps_mm]))[:, 3:]
        slopes = np.subtract(*np.split(ends, 2)) / _SLOPE_STEP_MM
        misses = TOOL_LEVER_MM * (-skew(directions) @ basis[:, :3] - slopes)
        mean = belief.means[ROBOT_ERROR]
        squares = np.sum((misses @ mean) ** 2) + np.sum((misses @ belief.covariance) * misses)
        own_mm2 = 2 / 3 * TOOL_LEVER_MM**2 * np.sum(self.pose_error_sd[:3] ** 2)
        return float(squares / len(at_mm) + own_mm2)
