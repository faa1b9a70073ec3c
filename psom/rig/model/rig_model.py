"""`RigModel`: the cameras, the target's mount and the robot's errors, with their covariance."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from psom.arrays import Floats
from psom.rig.geometry.camera import Camera, Optics
from psom.rig.geometry.poses import Pose
from psom.rig.geometry.workspace import bounds_of
from psom.rig.model.correction import uncorrected_variance
from psom.rig.model.coverage import CorrectionSizes, Coverage
from psom.rig.model.frames import Frames
from psom.rig.model.measurement import ROBOT_ERROR, Sightings
from psom.rig.model.robot_errors import RobotErrors
from psom.rig.model.sensors import Sensor
from psom.rig.model.targets import Target
from psom.rig.solver.blocks import Gaussian, Noises, Values

# For a light at known positions, whose own error is part of the pixels' noise.
NO_POSE_ERROR = np.full(6, 1e-12)


@dataclass(frozen=True, eq=False)
class RigModel:
    """The fitted values of the measurement model, with their joint uncertainty. Build it with `of`.

    Attributes:
        belief: its means are the values, by the names of `Sensor.names` and ROBOT_ERROR. The
            coefficients of an image error multiply the same terms as the robot's shift.
        noises: of each sensor, by those names.
        pose_error_sd: of each pose's own twist, in rad and mm; see `RobotErrors.own_basis`.
        poses: some of the recorded ones, without readings. The robot is known to reach them.
        coverage: by whether the cameras are on the wrist.
        remeasured: per camera, the part (6, 6) of its pose's covariance that `moved` added.
        trusted: per tracked camera, where it last stood for reasons other than a possible move of
            the target. If that were forgotten, each run could follow the target a little further.
        absorbed: per camera that was fitted without the corrections, the covariance of its pose
            and optics for the error that it took up. Where they apply, they make up for that.
        offset_mm2: what the fit knew of the squared expected error beyond this covariance.
    """

    sensors: Mapping[str, Sensor]
    robot: RobotErrors
    belief: Gaussian
    noises: Noises
    pose_error_sd: Floats
    poses: Frames
    coverage: Mapping[bool, Coverage]
    correction_sizes: CorrectionSizes
    remeasured: Mapping[str, Floats] = field(default_factory=dict)
    absorbed: Mapping[str, Floats] = field(default_factory=dict)
    offset_mm2: float = 0.0
    trusted: Mapping[str, Pose] = field(default_factory=dict)

    @classmethod
    def of(
        cls,
        sensors: Mapping[str, Sensor],
        robot: RobotErrors,
        belief: Gaussian,
        noises: Noises,
        pose_error_sd: Floats,
        frames: Frames,
    ) -> "RigModel":
        """`frames` are some of the recorded ones, which show where the cameras are needed."""
        sizes = CorrectionSizes.of(robot, belief, pose_error_sd, frames, sensors.values())
        poses = Frames.at(frames.flange2base, joints_deg=frames.joints_deg)
        model, coverage = cls(sensors, robot, belief, noises, pose_error_sd, poses, {}, sizes), {}
        for on_wrist in model.mounts:
            seen = np.any([frames.seen(name) for name in model.names_on(on_wrist)], axis=0)
            points = model.points_on_mount_mm(frames, on_wrist), seen, on_wrist
            errors = robot, belief.means[ROBOT_ERROR], pose_error_sd
            coverage[on_wrist] = Coverage.of(*errors, frames, *points)
        return replace(model, coverage=coverage)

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
        return {name: sensor.size for name, sensor in self.sensors.items()}

    @cached_property
    def is_oriented(self) -> bool:
        """False for a light at known positions, whose place on the tool plays no part."""
        return self.target(self.mounts[0]).is_placed

    @cached_property
    def has_points(self) -> bool:
        """Whether the target is a board or a tag, so that a frame has several rows."""
        return self.target(self.mounts[0]).has_points

    @property
    def free_axes(self) -> Floats:
        """(3, ndim), along which `locate` is free. A light that covered a plane lies on it."""
        return np.eye(3) if self.is_oriented else self.robot.grid.span.axes.T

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

    def target(self, on_wrist: bool = False) -> Target:
        """The one that those cameras see."""
        return self._sensor(on_wrist).target

    def target_block(self, on_wrist: bool) -> str:
        """The name of its pose among the `values`."""
        return self._sensor(on_wrist).names.target

    def shape_block(self, on_wrist: bool) -> str:
        """The name of the target's size and shape among the `values`."""
        return self._sensor(on_wrist).names.shape

    def target_scale(self, on_wrist: bool = False) -> float:
        """Its real size over the stated one."""
        return self._sensor(on_wrist).scale(self.values)

    def target2holder(self, on_wrist: bool = False) -> Pose:
        """From the target, at its real size, to the flange; for wrist cameras, to the base."""
        centring = Pose.shift(-self.target_scale(on_wrist) * self.target(on_wrist).centre_mm)
        pose = self.values.get(self.target_block(on_wrist))
        return centring if pose is None else pose @ centring

    def points_on_holder_mm(self, points_mm: Floats, on_wrist: bool) -> Floats:
        """Stated points (..., 3) of the target, as they really lie on the flange or in the room."""
        sensor = self._sensor(on_wrist)
        real_mm = sensor.real_points_mm(points_mm, self.values)
        target = self.values.get(sensor.names.target)
        return real_mm if target is None else real_mm @ target.rotation.T + target.translation_mm

    def points_on_mount_mm(self, frames: Frames, on_wrist: bool) -> Floats:
        """(frames, points, 3): the points by the recorded poses, in the base or the flange."""
        holder2mount = frames.flange2base.inverse() if on_wrist else frames.flange2base
        points_mm = self.points_on_holder_mm(frames.points_mm, on_wrist)
        return points_mm @ holder2mount.rotation.mT + holder2mount.translation_mm[:, None]

    def region_mm(self, on_wrist: bool) -> Floats:
        """(2, 3): the lowest and highest coordinates at which those cameras saw the target."""
        seen = self.coverage[on_wrist]
        return bounds_of(seen.all_mm if on_wrist or self.has_points else seen.box.corners_mm)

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
        """`readings` without the learned corrections of the robot and the image."""
        if (optics := self.optics(name)) is None:
            return self.sensors[name].of_points(self.values, points_mm).readings
        # `of_points` gives the same for a camera, but also works out Jacobians that are not needed.
        return optics.readings(self.mount2cam(name)[None], points_mm)[0]

    def per_mm(self, name: str, points_mm: Floats) -> Floats:
        """The Jacobian (n, size, 3) of `readings`, without the corrections' slight part in it."""
        return self.sensors[name].of_points(self.values, points_mm).per_mm

    def shift_mm(self, position_mm: Floats) -> Floats:
        """(n, 3): by how much the target misses positions that it is sent to, as usually held."""
        return self.robot.shift_mm(self.values[ROBOT_ERROR], position_mm)

    def real_flange(self, flange2base: Pose, joints_deg: Floats | None = None) -> Pose:
        """Where the flange really is at recorded poses (n,)."""
        twists = self.robot.basis(flange2base, joints_deg) @ self.values[ROBOT_ERROR]
        return flange2base.stepped_about(self.robot.anchor_mm, twists)

    def tool_variance_mm2(self, on_wrist: bool) -> float:
        """Per axis, what a tool that is sent to a located point adds to that point's error.

        A wrist camera's point lies far from the flange's poses, so nothing corrects going there.
        """
        sizes = self.correction_sizes
        return float(sizes.tool_mm2 + on_wrist * sizes.twist[0, 3:].sum()) / 3

    def sightings(
        self, frames: Frames, names: Collection[str] | None = None
    ) -> dict[str, Sightings]:
        """Beyond the learned correction, what has faded of it widens each pose's own error."""
        robot, sizes, flange = self.robot, self.correction_sizes, frames.flange2base
        at = robot.located(flange)
        own = robot.own_basis(flange)
        if at.beyond_mm2.any():
            size = sizes.twist if frames.joints_deg is None else sizes.twist_with_joints
            variances = uncorrected_variance(size, at.share[:, None], at.beyond_mm2[:, None])
            own = np.tile(np.eye(6), (len(frames), 1, 1)) if own is None else own
            own[..., :6] *= np.sqrt(1 + variances / self.pose_error_sd[:6] ** 2)[:, None]
        bases = robot.basis_at(at, frames.joints_deg), robot.anchor_mm, own
        return {
            name: Sightings(
                self.sensors[name], frames, *bases, at.terms if sizes.image else None, robust=False
            )
            for name in (self.sensors if names is None else names)
        }

    def believing(self, belief: Gaussian) -> "RigModel":
        return replace(self, belief=belief, remeasured={}, trusted={})

    def widened(self, covariances: Mapping[str, Floats]) -> "RigModel":
        """With these cameras' poses less sure by a step of this covariance."""
        return self.believing(self.belief).moved({}, covariances) if covariances else self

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
        remeasured = {**self.remeasured, **covariances}
        return replace(self, belief=belief, remeasured=remeasured, trusted={})

    @cached_property
    def _optics(self) -> dict[str, Optics | None]:
        return {name: sensor.optics(self.values) for name, sensor in self.sensors.items()}

    @cached_property
    def _mount2cams(self) -> dict[str, Pose]:
        return {name: sensor.mount2cam(self.values) for name, sensor in self.sensors.items()}

    def _sensor(self, on_wrist: bool) -> Sensor:
        return next(each for each in self.sensors.values() if each.on_wrist == on_wrist)
