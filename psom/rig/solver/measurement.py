"""The measurement model of every rig, as terms for the solver.

    reading = lens( drift · mount2cam · base2mount(t - lag) · holder2base(t - lag) · target2holder
                    · shape · point ) + image error(position)

A fixed camera is mounted on the base and the flange holds its target; on the wrist it is the
other way round. Depth and a pose sensor read the same chain before the lens. The robot's error is a
twist of the flange. Each part is a named value, and one that is absent has no effect.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from psom.arrays import Floats, Integers
from psom.rig.geometry.camera import OPTICS_SIZE, Camera, Optics
from psom.rig.geometry.poses import Pose, log, skew, transport
from psom.rig.solver.blocks import NONE, Linearisation, Noises, Values
from psom.rig.solver.frames import Frames
from psom.rig.solver.robust import loss

ROBOT_ERROR = "robot error"  # coefficients of twists that all cameras share
POSE_ERROR = "pose error"  # a row for each frame: that pose's own twist

_ZERO = np.zeros(3)
# A target's shape: its log scale, its aspect and shear, and three bends in parts of its radius.
SHAPE_SIZE = 6
_SHAPE = 6 + OPTICS_SIZE
_LINEAR = _SHAPE + SHAPE_SIZE  # all that a view depends on: its twist, the optics and the shape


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


@dataclass(frozen=True, eq=False)
class Sensor:
    """A camera, or with no optics a sensor of the target's pose.

    Its pose takes points measured from `pivot_mm`, amid all that it sees, and the target's pose
    takes points measured from `centre_mm`. Circling either then changes a rotation alone, which
    keeps the valleys of a fit straight.
    """

    name: str
    optics: Optics | None
    pivot_mm: Floats
    on_wrist: bool = False
    centre_mm: Floats = field(default_factory=_ZERO.copy)
    radius_mm: float = 1.0  # of the target

    @cached_property
    def names(self) -> Names:
        own = [f"{self.name}.{part}" for part in ("pose", "optics", "lag", "drift", "image error")]
        target = "room target" if self.on_wrist else "tool target"
        noises = f"{self.name}.noise", f"{self.name}.second noise"
        return Names._make([*own, target, f"{target} shape", *noises])

    @property
    def parts(self) -> list[tuple[str, slice]]:
        """Each noise, with the components of a residual that have it."""
        first = 3 if self.optics is None else 2
        second = [] if self.optics and not self.optics.depth else [slice(first, 2 * first)]
        return list(zip(self.names[-2:], [slice(0, first), *second], strict=False))

    def noise(self, noises: Noises) -> Floats:
        """Of each component of a residual."""
        size = 6 if self.optics is None else self.optics.size
        sd = np.empty(size)
        for name, part in self.parts:
            sd[part] = noises[name]
        return sd

    def fitted_optics(self, values: Values) -> Optics:
        assert self.optics is not None
        offsets = values.get(self.names.optics)
        return self.optics if offsets is None else self.optics.changed(offsets)

    def scale(self, values: Values) -> float:
        """The target's real size over its stated one."""
        return float(np.exp(values.get(self.names.shape, _ZERO)[0]))

    def deformations(self, points_mm: Floats) -> Floats:
        """(..., 3, SHAPE_SIZE - 1): how points move with each part of the shape but the scale."""
        x, y = (points_mm[..., axis] - self.centre_mm[axis] for axis in (0, 1))
        moves_mm = np.zeros((*points_mm.shape, SHAPE_SIZE - 1))
        moves_mm[..., :2, :2] = np.stack([x, y, -y, x], axis=-1).reshape(*x.shape, 2, 2)
        moves_mm[..., 2, 2:] = np.stack([x * x, y * y, 2 * x * y], axis=-1) / self.radius_mm
        return moves_mm

    def real_points_mm(
        self, points_mm: Floats, values: Values, deformations: Floats | None = None
    ) -> Floats:
        """Stated points of the target as they really lie, from its centre."""
        centred_mm = points_mm - self.centre_mm
        if (shape := values.get(self.names.shape)) is None:
            return centred_mm
        deformations = self.deformations(points_mm) if deformations is None else deformations
        return self.scale(values) * (centred_mm + np.tensordot(deformations, shape[1:], 1))

    def mount2cam(self, values: Values) -> Pose:
        return values[self.names.pose] @ Pose.shift(-self.pivot_mm)

    def camera(self, values: Values) -> Camera:
        return Camera.at(self.fitted_optics(values).lens, self.mount2cam(values))


@dataclass(frozen=True, eq=False)
class Sightings:
    """What one sensor saw in some frames, with a group of rows for each frame.

    Attributes:
        robot_basis: (frames, 6, k), the flange's twist for each coefficient of ROBOT_ERROR.
        anchor_mm: the point on the flange about which the robot's error turns.
        own_basis: (frames, 6, k), the same for each frame's POSE_ERROR; by default it is a twist.
        image_basis: (frames, k), the terms of a light's error in each component of the reading.
        drift_basis: (frames, 6, k), the camera's twist about its centre for each coefficient.
        setups: for a camera with a pose for each set-up, each frame's.
        compress: whether a frame's many points are reduced to the few rows that say the same.
    """

    sensor: Sensor
    frames: Frames
    robot_basis: Floats | None = None
    anchor_mm: Floats = field(default_factory=_ZERO.copy)
    image_basis: Floats | None = None
    drift_basis: Floats | None = None
    setups: Integers | None = None
    robust: bool = True
    compress: bool = True
    own_basis: Floats | None = None

    def predicted(self, values: Values) -> Floats:
        """(frames, points, size). A pose sensor's reading is a position and a quaternion."""
        view = self.views(values)[0]
        if self.sensor.optics is None:
            position_mm = view.translation_mm / self.sensor.scale(values)
            return np.hstack([position_mm, view.quaternion])[:, None]
        readings = self.sensor.fitted_optics(values).readings(view, self._points_mm(values))
        return readings + self._image_error(values)

    def residuals(self, values: Values) -> Floats:
        """Measured minus predicted, (frames, points, size), in px, mm or rad. NaN marks a blank."""
        return self._measured(values, self.views(values)[0], ())[0]

    def everywhere(self, values: Values) -> "Sightings":
        """The same, as if every point had been read just as predicted, and row by row."""
        frames = replace(self.frames, readings={self.sensor.name: self.predicted(values)})
        return replace(self, frames=frames, robust=False, compress=False)

    def linearise(self, values: Values, noises: Noises, free: Collection[str]) -> Linearisation:
        names = self.sensor.names
        view, twists = self.views(values, free)
        residuals, jacobian = self._measured(values, view, free)
        frames, sd = len(residuals), self.sensor.noise(noises)
        known = np.isfinite(residuals)
        residuals, weights = np.where(known, residuals, 0) / sd, known.astype(np.float64)
        costs = np.zeros(frames)
        for _, part in self.sensor.parts:
            squares = np.einsum("fni,fni->fn", residuals[..., part], residuals[..., part])
            if self.robust:
                squares, weight = loss(squares)
                weights[..., part] *= weight[..., None]
            costs += squares.sum(axis=1)
        roots = np.sqrt(weights)
        if jacobian is None:
            return Linearisation((residuals * roots).reshape(frames, -1), costs)

        jacobian[..., :-1] *= (roots / sd)[..., None]
        jacobian[..., -1] = residuals * roots
        rows, row_noises, counts = self._rows(jacobian, weights)
        jacobians = self._chained(rows, twists, free)
        if names.image_error in free and self.image_basis is not None:
            own = (roots / sd * np.eye(len(sd)))[..., None] * self.image_basis[:, None, None]
            jacobians[names.image_error] = own.reshape(frames, len(sd), -1)
        sparse = None
        if rows.shape[1] != residuals[0].size:  # A triangle's later rows are free of the twist.
            leading = np.flatnonzero(np.arange(rows.shape[1]) % rows.shape[2] < 6)
            sparse = leading, (names.optics, names.shape)
        return Linearisation(
            rows[..., -1], costs, jacobians, self._block_rows, row_noises, counts, sparse
        )

    def factored(self, values: Values, free: Collection[str]) -> tuple[Floats, Linearisation]:
        """The readings' Jacobian as a product: (frames, readings, k) times one with k rows.

        For a board's many points that is far smaller than the whole.
        """
        view, twists = self.views(values, free)
        per_view = self._measured(values, view, free)[1]
        assert per_view is not None
        identity = np.broadcast_to(np.eye(_LINEAR), (len(view), _LINEAR, _LINEAR))
        part = Linearisation.plain(identity[..., 0], self._chained(identity, twists, free))
        sparse = np.arange(6), (self.sensor.names.optics, self.sensor.names.shape)
        rows = per_view[..., :-1].reshape(len(view), -1, _LINEAR)
        return rows, part._replace(block_rows=self._block_rows, sparse=sparse)

    @property
    def _block_rows(self) -> Mapping[str, Integers]:
        return NONE if self.setups is None else {self.sensor.names.pose: self.setups}

    def _chained(
        self, rows: Floats, twists: Mapping[str, Floats], free: Collection[str]
    ) -> dict[str, Floats]:
        """From a Jacobian along _LINEAR to one for each block."""
        names = self.sensor.names
        jacobians = {name: rows[..., :6] @ twist for name, twist in twists.items()}
        if names.optics in free and self.sensor.optics is not None:
            jacobians[names.optics] = self.sensor.optics.per_offset(rows[..., 6:_SHAPE])
        if names.shape in free:
            jacobians[names.shape] = rows[..., _SHAPE:_LINEAR]
        return jacobians

    def views(self, values: Values, free: Collection[str] = ()) -> tuple[Pose, dict[str, Floats]]:
        """Target to camera in each frame, and its twist (frames, 6, size) along each free block."""
        sensor, names = self.sensor, self.sensor.names
        flange, velocity = self.flange2base(values)
        pivot2cam = values[names.pose] if self.setups is None else values[names.pose][self.setups]
        drifted = Pose(np.eye(3), _ZERO)
        if names.drift in values and self.drift_basis is not None:
            drift = self.drift_basis @ values[names.drift]
            drifted = drifted.stepped(drift)
            pivot2cam = drifted @ pivot2cam
        mount2cam = Pose(pivot2cam.rotation, pivot2cam.apply(-sensor.pivot_mm))
        holder2cam = mount2cam @ (flange.inverse() if sensor.on_wrist else flange)
        view = holder2cam @ values[names.target] if names.target in values else holder2cam
        if not free:
            return view, {}

        seen_mm, base2cam = view.translation_mm, holder2cam if sensor.on_wrist else mount2cam
        sign, twists = -1.0 if sensor.on_wrist else 1.0, {}
        if names.pose in free:
            twists[names.pose] = transport(drifted.rotation, seen_mm - pivot2cam.translation_mm)
        if names.target in free:
            twists[names.target] = transport(holder2cam.rotation, _ZERO)
        if names.drift in free and self.drift_basis is not None:
            along, turned = transport(np.eye(3), seen_mm - drift[:, 3:]), skew(drift[:, :3])
            along[..., :3] = along[..., :3] @ (np.eye(3) + turned / 2 + turned @ turned / 6)
            twists[names.drift] = along @ self.drift_basis
        if names.lag in free and velocity is not None:
            moved = transport(base2cam.rotation, seen_mm - base2cam.apply(flange.translation_mm))
            twists[names.lag] = -sign * moved @ velocity[..., None]
        if ROBOT_ERROR in free or POSE_ERROR in free:
            lever_mm = seen_mm - base2cam.apply(flange.apply(self.anchor_mm))
            moved = sign * transport(base2cam.rotation, lever_mm)
            if POSE_ERROR in free:
                twists[POSE_ERROR] = moved if self.own_basis is None else moved @ self.own_basis
            if ROBOT_ERROR in free and self.robot_basis is not None:
                twists[ROBOT_ERROR] = moved @ self.robot_basis
        return view, twists

    def flange2base(self, values: Values) -> tuple[Pose, Floats | None]:
        """Where the flange really was in each frame, and its velocity if that is known."""
        frames, lag = self.frames, values.get(self.sensor.names.lag)
        flange, velocity = frames.flange2base, None
        if lag is not None and frames.trajectory is not None and frames.time_s is not None:
            flange, velocity = frames.trajectory.at(frames.time_s - lag)
        twist = values.get(POSE_ERROR)
        if twist is not None and self.own_basis is not None:
            twist = (self.own_basis @ twist[..., None])[..., 0]
        if ROBOT_ERROR in values and self.robot_basis is not None:
            twist = self.robot_basis @ values[ROBOT_ERROR] + (0 if twist is None else twist)
        return flange if twist is None else flange.stepped_about(self.anchor_mm, twist), velocity

    def _points_mm(self, values: Values) -> Floats:
        deformations = self._deformations if self.sensor.names.shape in values else None
        return self.sensor.real_points_mm(self.frames.points_mm, values, deformations)

    @cached_property
    def _deformations(self) -> Floats:
        return self.sensor.deformations(self.frames.points_mm)

    def _image_error(self, values: Values) -> Floats | float:
        coefficients = values.get(self.sensor.names.image_error)
        if coefficients is None or self.image_basis is None:
            return 0.0
        return (self.image_basis @ coefficients.reshape(-1, self.image_basis.shape[1]).T)[:, None]

    @cached_property
    def _sensed(self) -> Pose:
        read = self.frames.readings[self.sensor.name][:, 0]
        return Pose.from_quaternion(read[:, 3:], read[:, :3])

    def _measured(
        self, values: Values, view: Pose, free: Collection[str]
    ) -> tuple[Floats, Floats | None]:
        """Residuals, and with free blocks their Jacobian along _LINEAR, plus a spare column."""
        sensor = self.sensor
        if sensor.optics is None:
            scale = self.sensor.scale(values)
            position_mm, turned = view.translation_mm / scale, self._sensed.rotation
            parts = [self._sensed.translation_mm - position_mm, log(turned @ view.rotation.mT)]
            jacobian = np.zeros((len(view), 1, 6, _LINEAR + 1))
            jacobian[..., :3, 3:6], jacobian[..., 3:, :3] = np.eye(3) / scale, np.eye(3)
            jacobian[:, 0, :3, _SHAPE] = -position_mm
            return np.hstack(parts)[:, None], jacobian if free else None
        optics, points_mm = sensor.fitted_optics(values), self._points_mm(values)
        read = self.frames.readings[sensor.name] - self._image_error(values)
        if not free:
            return read - optics.readings(view, points_mm), None
        image = optics.image(view, points_mm, per_optics=sensor.names.optics in free)
        jacobian = np.zeros((*read.shape, _LINEAR + 1))
        jacobian[..., :6] = image.per_pose
        jacobian[..., 6 : 6 + image.per_optics.shape[-1]] = image.per_optics
        if sensor.names.shape in free:
            per_point = (image.per_local.reshape(len(view), -1, 3) @ view.rotation).reshape(
                image.per_local.shape
            )
            moves_mm = np.concatenate(
                [points_mm[..., None], sensor.scale(values) * self._deformations], -1
            )
            jacobian[..., _SHAPE:_LINEAR] = per_point @ moves_mm
        return read - image.readings, jacobian

    def _rows(self, augmented: Floats, weights: Floats) -> tuple[Floats, list[str], Floats]:
        """Per frame, the rows of [Jacobian, residual], with their noises and counts."""
        frames, points, size, width = augmented.shape
        if not self.compress or points <= width:
            of_point = [name for name, part in self.sensor.parts for _ in range(size)[part]]
            counts = weights.sum(axis=0).ravel()
            return augmented.reshape(frames, -1, width), of_point * points, counts
        rows, noises, counts = [], [], np.zeros((len(self.sensor.parts), width))
        for index, (name, part) in enumerate(self.sensor.parts):
            rows.append(np.linalg.qr(augmented[:, :, part].reshape(frames, -1, width), mode="r"))
            noises += [name] * width
            counts[index, 0] = weights[..., part].sum()
        return np.concatenate(rows, axis=1), noises, counts.ravel()


@dataclass(frozen=True, eq=False)
class Resection:
    """The same model with all but the pose known, for many candidate poses at once.

    Attributes:
        points_mm: (n, 3) or (poses, n, 3), in the frame that the poses take to the camera.
        readings: (n, size) or (poses, n, size); NaN marks a blank.
        sd: broadcasts against the readings.
    """

    name: str
    optics: Optics
    points_mm: Floats
    readings: Floats
    sd: Floats

    @cached_property
    def _weighted(self) -> tuple[Floats, Floats]:
        return np.nan_to_num(self.readings), np.isfinite(self.readings) / self.sd

    def linearise(self, values: Values, noises: Noises, free: Collection[str]) -> Linearisation:
        poses, (readings, weights) = values[self.name], self._weighted
        image = self.optics.image(poses, self.points_mm)
        residuals = ((readings - image.readings) * weights).reshape(len(poses), -1)
        jacobian = (image.per_pose * weights[..., None]).reshape(*residuals.shape, 6)
        return Linearisation.plain(residuals, {self.name: jacobian})
