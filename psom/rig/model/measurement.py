"""The measurement model of every rig, as a term for the solver.

    reading = sensor( drift · mount2cam · base2mount(t - lag) · holder2base(t - lag)
                      · target2holder · shape · point ) + image error(position)

A fixed camera is mounted on the base and the flange holds its target; on the wrist it is the
other way round. The robot's error is a twist of the flange. Each part is a named value, and one
that is absent has no effect.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from psom.arrays import Floats, Integers
from psom.rig.geometry.poses import Pose, skew, transport
from psom.rig.model.frames import Frames
from psom.rig.model.sensors import SHAPE, VIEW, Sensor
from psom.rig.model.targets import SHAPE_SIZE, shape_factors
from psom.rig.solver.blocks import NONE, Linearisation, Noises, Rows, Values
from psom.rig.solver.factors import square_root_rows
from psom.rig.solver.robust import loss
from psom.rig.thresholds import OUTLIER_SIGMAS

ROBOT_ERROR = "robot error"  # coefficients of twists that all cameras share
POSE_ERROR = "pose error"  # a row for each frame: that pose's own twist

_ZERO, _EYE = np.zeros(3), np.eye(3)
_AT_REST = Pose(_EYE, _ZERO)
_WIDTH = SHAPE.stop + 1  # all that a view depends on, and its residual
# How a block steps the view: a product of (frames, 6, k) and, if given, (frames, k, size).
Chain = Mapping[str, tuple[Floats, Floats | None]]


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
        robust: whether detections that lie far off lose their weight.
        harmless: per noise, the residual up to which they keep it however small the noise is.
    """

    sensor: Sensor
    frames: Frames
    robot_basis: Floats | None = None
    anchor_mm: Floats = field(default_factory=_ZERO.copy)
    own_basis: Floats | None = None
    image_basis: Floats | None = None
    drift_basis: Floats | None = None
    setups: Integers | None = None
    robust: bool = True
    harmless: tuple[float, float] = (0.0, 0.0)

    def predicted(self, values: Values) -> Floats:
        """(frames, points, size). A pose sensor's reading is a position and a quaternion."""
        readings = self.sensor.readings(values, self.views(values)[0], self.points_mm(values))
        return readings + self._image_error(values)

    def residuals(self, values: Values) -> Floats:
        """Measured minus predicted, (frames, points, size), in px, mm or rad. NaN marks a blank."""
        return self._linearised(values, self.views(values)[0], ())[0]

    def linearise(self, values: Values, noises: Noises, free: Collection[str]) -> Linearisation:
        views, chain = self.views(values, free)
        residuals, jacobian = self._linearised(values, views, free)
        frames, costs, parts = len(residuals), np.zeros(len(residuals)), list[Rows]()
        for (noise, components), harmless in zip(self.sensor.parts, self.harmless, strict=False):
            sd, own = noises[noise], residuals[..., components]
            squares = np.square(own) @ np.full(own.shape[-1], sd**-2)
            if not (weights := np.isfinite(squares)).all():
                own[~weights] = squares[~weights] = 0
            if self.robust:
                squares, kept = loss(squares, max(OUTLIER_SIGMAS, harmless / sd))
                weights = weights * kept
            costs += squares.sum(axis=1)
            if not free:
                continue
            roots, count = np.sqrt(weights, dtype=np.float64), float(weights.sum() * own.shape[-1])
            rows = jacobian[:, :, components]
            rows[..., -1] = own
            rows *= (roots * (1 / sd))[..., None, None]
            rows = rows.reshape(frames, -1, rows.shape[-1])
            if rows.shape[1] > 2 * VIEW.stop:  # Only a triangle's first rows depend on the view.
                triangle = square_root_rows(rows)
                rows, later = triangle[:, VIEW], triangle[:, VIEW.stop :]
                parts.append(Rows(later[..., -1], self._along(later, NONE, free), noise))
            jacobians = self._along(rows, chain, free)
            if self.sensor.names.image_error in free:
                per_error = self._per_image_error[:, components]
                jacobians[self.sensor.names.image_error] = per_error * (roots * (1 / sd))[..., None]
            parts.append(Rows(rows[..., -1], jacobians, noise, count, self._block_rows))
        return Linearisation(costs, parts)

    def sensitivity(self, values: Values, free: Collection[str]) -> tuple[Floats, list[Rows]]:
        """The readings' Jacobian in their own units, as a product that is far smaller than it.

        The first factor is (frames, points * size, k), and the parts have k rows between them.
        """
        views, chain = self.views(values, free)
        jacobian = self._linearised(values, views, free)[1]
        frames, points, size, width = jacobian.shape
        rows = jacobian.reshape(frames, -1, width)
        if points > 1:
            own, later = np.split(np.tile(np.eye(width)[:-1], (frames, 1, 1)), [VIEW.stop], axis=1)
            parts = [Rows(own[..., -1], self._along(own, chain, free), block_rows=self._block_rows)]
            return rows[..., :-1], [*parts, Rows(later[..., -1], self._along(later, NONE, free))]
        jacobians = self._along(rows, chain, free)
        if self.sensor.names.image_error in free:
            jacobians[self.sensor.names.image_error] = self._per_image_error
        return np.eye(size)[None], [Rows(rows[..., -1], jacobians, block_rows=self._block_rows)]

    def views(self, values: Values, free: Collection[str] = ()) -> tuple[Pose, Chain]:
        """Target to camera in each frame, and how each free block steps that."""
        sensor, names = self.sensor, self.sensor.names
        flange, velocity = self.flange2base(values)
        pivot2cam = values[names.pose] if self.setups is None else values[names.pose][self.setups]
        drifted = _AT_REST
        if names.drift in values and self.drift_basis is not None:
            drift = self.drift_basis @ values[names.drift]
            drifted = drifted.stepped(drift)
            pivot2cam = drifted @ pivot2cam
        mount2cam = Pose(pivot2cam.rotation, pivot2cam.apply(-sensor.pivot_mm))
        holder2cam = mount2cam @ (flange.inverse() if sensor.on_wrist else flange)
        view = holder2cam @ values[names.target] if names.target in values else holder2cam
        if not free:
            return view, NONE

        seen_mm, base2cam = view.translation_mm, holder2cam if sensor.on_wrist else mount2cam
        sign, chain = -1.0 if sensor.on_wrist else 1.0, dict[str, tuple[Floats, Floats | None]]()
        if names.pose in free:
            lever_mm = seen_mm - pivot2cam.translation_mm
            chain[names.pose] = transport(drifted.rotation, lever_mm), None
        if names.target in free:
            chain[names.target] = transport(holder2cam.rotation, _ZERO), None
        if names.drift in free and self.drift_basis is not None:
            along, turned = transport(_EYE, seen_mm - drift[:, 3:]), skew(drift[:, :3])
            along[..., :3] = along[..., :3] @ (_EYE + turned / 2 + turned @ turned / 6)
            chain[names.drift] = along, self.drift_basis
        if names.lag in free and velocity is not None:
            moved = transport(base2cam.rotation, seen_mm - base2cam.apply(flange.translation_mm))
            chain[names.lag] = moved, -sign * velocity[..., None]
        if ROBOT_ERROR in free or POSE_ERROR in free:
            lever_mm = seen_mm - base2cam.apply(flange.apply(self.anchor_mm))
            moved = transport(sign * base2cam.rotation, lever_mm)
            if POSE_ERROR in free:
                chain[POSE_ERROR] = moved, self.own_basis
            if ROBOT_ERROR in free and self.robot_basis is not None:
                chain[ROBOT_ERROR] = moved, self.robot_basis
        return view, chain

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
            shared = self.robot_basis.reshape(6 * len(frames), -1) @ values[ROBOT_ERROR]
            twist = shared.reshape(-1, 6) + (0 if twist is None else twist)
        return flange if twist is None else flange.stepped_about(self.anchor_mm, twist), velocity

    def lagged(self, frames: Frames, values: Values) -> Pose:
        """The recorded poses of any frames, at the moments that this sensor shows."""
        lag = values.get(self.sensor.names.lag)
        return frames.lagged_flange(None if lag is None else lag.item())

    def _linearised(
        self, values: Values, views: Pose, free: Collection[str]
    ) -> tuple[Floats, Floats]:
        """Residuals, and their Jacobian along what a view depends on, with a spare last column."""
        sensor, names = self.sensor, self.sensor.names
        width = (
            _WIDTH if names.optics in free or names.shape in free else (VIEW.stop + 1) * bool(free)
        )
        read, points_mm = self.frames.readings[sensor.name], self.points_mm(values)
        if self.image_basis is not None:
            read = read - self._image_error(values)
        residuals, jacobian = sensor.linearised(values, views, points_mm, read, width)
        if names.shape in free and sensor.target.has_points:
            per_point = jacobian[..., 3:6].reshape(len(views), -1, 3) @ views.rotation
            moves_mm = sensor.scale(values) * self._shape_basis
            moves_mm[..., 0] = points_mm[: len(moves_mm)]
            # One product for each point, over all the frames that share it.
            sets, points = moves_mm.shape[:2]
            by_point = per_point.reshape(sets, -1, points, sensor.size * 3).swapaxes(1, 2)
            per_shape = by_point.reshape(sets, points, -1, 3) @ moves_mm
            per_shape = per_shape.reshape(sets, points, -1, sensor.size, SHAPE_SIZE).swapaxes(1, 2)
            jacobian[..., SHAPE] = per_shape.reshape(*jacobian.shape[:3], -1)
        return residuals, jacobian

    def _along(self, rows: Floats, chain: Chain, free: Collection[str]) -> dict[str, Floats]:
        """From a Jacobian along what a view depends on to one for each block."""
        names, per_view = self.sensor.names, rows[..., VIEW]
        jacobians = {names.optics: self.sensor.per_optics(rows)} if names.optics in free else {}
        if names.shape in free:
            jacobians[names.shape] = rows[..., SHAPE]
        for name, (step, basis) in chain.items():
            jacobians[name] = per_view @ step if basis is None else per_view @ step @ basis
        return jacobians

    @property
    def _block_rows(self) -> Mapping[str, Integers]:
        return NONE if self.setups is None else {self.sensor.names.pose: self.setups}

    def points_mm(self, values: Values) -> Floats:
        """The frames' points as they really lie, from the target's centre."""
        if (shape := values.get(self.sensor.names.shape)) is None:
            return self.frames.points_mm - self.sensor.target.centre_mm
        flat = self._shape_basis.reshape(-1, len(shape)) @ shape_factors(shape)
        points_mm = np.empty(self.frames.points_mm.shape)
        points_mm[:] = flat.reshape(self._shape_basis.shape[:-1])
        return points_mm

    @cached_property
    def _shape_basis(self) -> Floats:
        """(frames, points, 3, k), or only one frame's if all have the same points."""
        points_mm = self.frames.points_mm
        shared = (points_mm == points_mm[:1]).all()
        return self.sensor.target.shape_basis(points_mm[:1] if shared else points_mm)

    def _image_error(self, values: Values) -> Floats | float:
        coefficients = values.get(self.sensor.names.image_error)
        if coefficients is None or self.image_basis is None:
            return 0.0
        return (self.image_basis @ coefficients.reshape(-1, self.image_basis.shape[1]).T)[:, None]

    @cached_property
    def _per_image_error(self) -> Floats:
        assert self.image_basis is not None
        return per_image_error(self.image_basis, self.sensor.size)


def per_image_error(terms: Floats, size: int) -> Floats:
    """The Jacobian (n, size, size * k) of readings that each add their own sum of terms (n, k)."""
    return (np.eye(size)[:, :, None] * terms[:, None, None]).reshape(len(terms), size, -1)
