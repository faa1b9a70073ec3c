"""What turns a view of the target into readings: a camera, perhaps with depth, or a pose sensor."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from psom.arrays import Floats
from psom.rig.geometry.camera import Camera, Optics
from psom.rig.geometry.lens_models import OPTICS_SIZE
from psom.rig.geometry.poses import Pose, log, nearest_rotation, skew
from psom.rig.geometry.resection import is_seen
from psom.rig.model.targets import SHAPE_SIZE, KnownLight, Target, shape_factors
from psom.rig.recording import POSE_SIZE
from psom.rig.solver.blocks import Noises, Values
from psom.rig.solver.pnp import resect_views

# The columns of a view's Jacobian: a step of the view, the optics, and the target's shape.
VIEW, OPTICS = slice(6), slice(6, 6 + OPTICS_SIZE)
SHAPE = slice(OPTICS.stop, OPTICS.stop + SHAPE_SIZE)


class Names(NamedTuple):
    """A sensor's blocks and noises. The second noise is that of a depth or of a rotation."""

    pose: str
    optics: str
    lag: str
    drift: str
    image_error: str
    target: str
    shape: str
    noise: str
    second_noise: str


class PointImage(NamedTuple):
    """What a sensor reads of points on its mount, with the Jacobians along those and its blocks."""

    readings: Floats  # (n, 2 or 3)
    per_mm: Floats
    per_block: dict[str, Floats]


@dataclass(frozen=True, eq=False, kw_only=True)
class Sensor(ABC):
    """A device on its mount, which is the robot's base or its flange.

    Its pose takes points that are measured from `pivot_mm`, amid all that it sees. Circling that
    changes a rotation alone, which keeps the valleys of a fit straight.
    """

    name: str
    target: Target = field(default_factory=KnownLight)
    pivot_mm: Floats = field(default_factory=lambda: np.zeros(3))
    on_wrist: bool = False

    @cached_property
    def names(self) -> Names:
        own = [f"{self.name}.{part}" for part in ("pose", "optics", "lag", "drift", "image error")]
        target = "room target" if self.on_wrist else "tool target"
        noises = f"{self.name}.noise", f"{self.name}.second noise"
        return Names._make([*own, target, f"{target} shape", *noises])

    @property
    @abstractmethod
    def size(self) -> int:
        """How many values it writes in a row of a recording."""

    @property
    @abstractmethod
    def parts(self) -> list[tuple[str, slice]]:
        """Each noise, with the components of a residual that have it."""

    @abstractmethod
    def readings(self, values: Values, views: Pose, points_mm: Floats) -> Floats:
        """(views, points, size), of the target's real points in views that take them to it."""

    @abstractmethod
    def linearised(
        self, values: Values, views: Pose, points_mm: Floats, read: Floats, width: int
    ) -> tuple[Floats, Floats]:
        """Read minus predicted, and so many of the prediction's Jacobian columns.

        It fills VIEW and OPTICS, and SHAPE with any effect other than that of moving the points.
        """

    @abstractmethod
    def of_points(self, values: Values, points_mm: Floats) -> PointImage:
        """For points (n, 3) on its mount, such as those that `locate` finds."""

    @abstractmethod
    def views(self, values: Values, points_mm: Floats, read: Floats) -> Pose:
        """From each frame alone, the target's pose and a rival (frames, 2); see `resect_views`."""

    @abstractmethod
    def placed(self, values: Values, target2pivot: Pose, points_mm: Floats, read: Floats) -> Pose:
        """Its own pose and a rival (2,), from frames in which the target's pose is known."""

    def per_optics(self, jacobian: Floats) -> Floats:
        """Along its block of optics, from rows with the columns of `linearised`."""
        return jacobian[..., OPTICS]

    def optics(self, values: Values) -> Optics | None:
        """As fitted, if it has a lens."""
        return None

    def as_fitted(self, values: Values) -> Self:
        """With what these values say of it built in, for a start that knows no values."""
        return self

    def mm_per_unit(self, values: Values) -> float:
        """How far a unit of its first readings moves a point at its pivot."""
        return 1.0

    def noise(self, noises: Noises) -> Floats:
        """Of each component of a residual."""
        return np.array([noises[name] for name, part in self.parts for _ in range(6)[part]])

    def scale(self, values: Values) -> float:
        """The target's real size over its stated one."""
        return math.exp(values[self.names.shape][0]) if self.names.shape in values else 1.0

    def real_points_mm(self, points_mm: Floats, values: Values) -> Floats:
        return self.target.real_points_mm(points_mm, values.get(self.names.shape))

    def mount2cam(self, values: Values) -> Pose:
        pose = values[self.names.pose]
        return Pose(pose.rotation, pose.translation_mm - pose.rotation @ self.pivot_mm)


@dataclass(frozen=True, eq=False, kw_only=True)
class CameraSensor(Sensor):
    """It reads u and v of each point, and a depth camera its distance along the axis too.

    Attributes:
        nominal: the first guess or the given lens, from which the fitted offsets count.
        reach_px: (2,), how far from the principal point it has seen anything.
    """

    nominal: Optics
    reach_px: Floats = field(default_factory=lambda: np.zeros(2))

    @property
    def size(self) -> int:
        return self.nominal.size

    @cached_property
    def parts(self) -> list[tuple[str, slice]]:
        both = [(self.names.noise, slice(0, 2)), (self.names.second_noise, slice(2, 3))]
        return both[: self.size - 1]

    def optics(self, values: Values) -> Optics:
        offsets = values.get(self.names.optics)
        return self.nominal if offsets is None else self.nominal.changed(offsets)

    def as_fitted(self, values: Values) -> Self:
        return replace(self, nominal=self.optics(values))

    def camera(self, values: Values) -> Camera:
        return Camera.at(self.optics(values).lens, self.mount2cam(values))

    def mm_per_unit(self, values: Values) -> float:
        distances_mm = np.linalg.norm(values[self.names.pose].translation_mm, axis=-1)
        return float(distances_mm.mean() / self.nominal.lens.fx_px)

    def readings(self, values: Values, views: Pose, points_mm: Floats) -> Floats:
        return self.optics(values).readings(views, points_mm)

    def linearised(
        self, values: Values, views: Pose, points_mm: Floats, read: Floats, width: int
    ) -> tuple[Floats, Floats]:
        predicted, jacobian = self.optics(values).linearised(views, points_mm, width)
        return read - predicted, jacobian

    def per_optics(self, jacobian: Floats) -> Floats:
        return jacobian[..., OPTICS] * self.nominal.offset_units

    def of_points(self, values: Values, points_mm: Floats) -> PointImage:
        pose = values[self.names.pose]
        readings, jacobian = (
            each[0]
            for each in self.optics(values).linearised(
                pose[None], points_mm - self.pivot_mm, OPTICS.stop
            )
        )
        per_block = {
            self.names.pose: jacobian[..., VIEW],
            self.names.optics: self.per_optics(jacobian),
        }
        return PointImage(readings, jacobian[..., 3:6] @ pose.rotation, per_block)

    def views(self, values: Values, points_mm: Floats, read: Floats) -> Pose:
        return resect_views(self.optics(values), points_mm, read)

    def placed(self, values: Values, target2pivot: Pose, points_mm: Floats, read: Floats) -> Pose:
        seen = is_seen(read)
        points_mm = target2pivot[:, None].apply(points_mm)[seen]
        middle_mm = points_mm.mean(axis=0)
        poses = self.views(values, (points_mm - middle_mm)[None], read[seen][None])[0]
        return Pose(poses.rotation, poses.apply(-middle_mm))


@dataclass(frozen=True, eq=False, kw_only=True)
class PoseSensor(Sensor):
    """It reads the target's position and quaternion. A residual is a shift and then a turn."""

    @property
    def size(self) -> int:
        return POSE_SIZE

    @cached_property
    def parts(self) -> list[tuple[str, slice]]:
        return [(self.names.noise, slice(0, 3)), (self.names.second_noise, slice(3, 6))]

    def readings(self, values: Values, views: Pose, points_mm: Floats) -> Floats:
        return np.hstack([views.translation_mm / self.scale(values), views.quaternion])[:, None]

    def linearised(
        self, values: Values, views: Pose, points_mm: Floats, read: Floats, width: int
    ) -> tuple[Floats, Floats]:
        sensed, scale = Pose.from_quaternion(read[:, 0, 3:], read[:, 0, :3]), self.scale(values)
        position_mm = views.translation_mm / scale
        residuals = [sensed.translation_mm - position_mm, log(sensed.rotation @ views.rotation.mT)]
        jacobian = np.zeros((len(views), 1, 6, width))
        if width:
            jacobian[..., :3, 3:6], jacobian[..., 3:, :3] = np.eye(3) / scale, np.eye(3)
        if width > SHAPE.start:
            jacobian[:, 0, :3, SHAPE.start] = -position_mm
        return np.hstack(residuals)[:, None], jacobian

    def of_points(self, values: Values, points_mm: Floats) -> PointImage:
        pose, scale = values[self.names.pose], self.scale(values)
        turned_mm = (points_mm - self.pivot_mm) @ pose.rotation.T
        readings, ones = (turned_mm + pose.translation_mm) / scale, np.ones((len(points_mm), 1, 1))
        per_block = {
            self.names.pose: np.concatenate([-skew(turned_mm), ones * np.eye(3)], axis=2) / scale,
            self.names.shape: -readings[..., None] * shape_factors(np.zeros(SHAPE_SIZE)),
        }
        return PointImage(readings, ones * pose.rotation / scale, per_block)

    def views(self, values: Values, points_mm: Floats, read: Floats) -> Pose:
        return Pose.from_quaternion(read[:, [0, 0], 3:], self.scale(values) * read[:, [0, 0], :3])

    def placed(self, values: Values, target2pivot: Pose, points_mm: Floats, read: Floats) -> Pose:
        views = self.views(values, points_mm, read)[:, 0]
        rotation = nearest_rotation((views.rotation @ target2pivot.rotation.mT).sum(axis=0))
        shifts_mm = views.translation_mm - target2pivot.translation_mm @ rotation.T
        return Pose.stack([Pose(rotation, np.median(shifts_mm, axis=0))] * 2)
