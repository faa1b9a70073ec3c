"""What a fit of flange poses has learned: cameras, the target's mount and the robot's errors."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from psom.arrays import Floats
from psom.rig.estimation.blocks import Gaussian, Linearisation, Noises, Values
from psom.rig.estimation.frames import Frames
from psom.rig.estimation.measurement import POSE_ERROR, ROBOT_ERROR, Sensor, Sightings
from psom.rig.geometry.camera import Camera
from psom.rig.geometry.chain import Chain
from psom.rig.geometry.polynomials import Monomials
from psom.rig.geometry.poses import Pose, transport
from psom.rig.geometry.workspace import RobotGrid

SHIFT_DEGREE, TURN_DEGREE = 3, 2
_REACH = 2.0  # half widths of the recorded box, beyond which the smooth error levels off


@dataclass(frozen=True, eq=False)
class RobotErrors:
    """The ways in which the flange may miss its recorded pose, as twists about a point on it.

    The twists' coefficients are, in order: a shift and a turn that are polynomials of that point's
    position; both again, linear in the flange's orientation; and a pose error for each link.

    Attributes:
        anchor_mm: the point, in the flange's frame.
        grid: the box that it moved in.
        usual: the flange's mean rotation.
        links_without_joints: (smooth terms, link terms); how the smooth terms best stand in for the
            links where a row has no joints.
        room_target_mm: where the target of any wrist cameras is.
    """

    anchor_mm: Floats
    grid: RobotGrid
    usual: Floats
    chain: Chain | None = None
    links_without_joints: Floats | None = None
    room_target_mm: Floats | None = None

    @cached_property
    def terms(self) -> Monomials:
        return Monomials(self.grid, 1, SHIFT_DEGREE)

    def basis(self, flange2base: Pose, joints_deg: Floats | None = None) -> Floats:
        """(poses, 6, coefficients)."""
        at_mm = flange2base.apply(self.anchor_mm)
        # The sine of the turn from the usual rotation, as the angle itself jumps at half a turn.
        turn = flange2base.rotation @ self.usual.T
        basis = self._smooth(at_mm, (turn - turn.mT)[:, [2, 0, 1], [1, 2, 0]] / 2)
        if self.chain is None:
            return basis
        links = self._links_from(basis)
        if joints_deg is not None and 6 * (joints_deg.shape[1] + 1) == links.shape[2]:
            known = np.isfinite(joints_deg).all(axis=1)
            links[known] = self.chain.link_twists(joints_deg[known], at_mm[known])
        return np.concatenate([basis, links], axis=2)

    def own_basis(self, flange2base: Pose) -> Floats | None:
        """With a target in the room, a pose's own twist may also be a turn about that target.

        Whatever bends a view as a whole, such as glare or a shutter, looks like one.
        """
        if self.room_target_mm is None:
            return None
        about_target = transport(np.eye(3), flange2base.apply(self.anchor_mm) - self.room_target_mm)
        return np.concatenate(
            [np.broadcast_to(np.eye(6), about_target.shape), about_target[..., :3]], axis=2
        )

    def shift_basis(self, position_mm: Floats) -> Floats:
        """The same for a target that is sent to these positions, as usually held; with no turn."""
        basis = self._smooth(position_mm, np.zeros_like(position_mm))
        if self.chain is not None:
            basis = np.concatenate([basis, self._links_from(basis)], axis=2)
        basis[:, :3] = 0
        return basis

    def shift_mm(self, position_mm: Floats, coefficients: Floats) -> Floats:
        """The shifts (n, 3) that `shift_basis` gives with these coefficients."""
        terms, offset_mm = self._terms_at(position_mm), np.zeros(3)
        if self.links_without_joints is not None:
            smooth, links = np.split(coefficients, [-self.links_without_joints.shape[1]])
            standing_in = self.links_without_joints @ links
            coefficients, offset_mm = smooth + standing_in[6:], standing_in[3:6]
        return terms @ coefficients[: 3 * terms.shape[1]].reshape(3, -1).T + offset_mm

    def _links_from(self, smooth: Floats) -> Floats:
        if self.links_without_joints is None:
            assert self.chain is not None
            return np.zeros((len(smooth), 6, 6 * len(self.chain.rotations)))
        return (
            np.tensordot(smooth, self.links_without_joints[6:], 1) + self.links_without_joints[:6]
        )

    def _terms_at(self, at_mm: Floats) -> Floats:
        bounds = self.grid.lattice.bounds
        middle, half = bounds.mean(axis=1), np.ptp(bounds, axis=1) / 2
        along = (self.grid.coordinates(at_mm) - middle) / (_REACH * half)
        return self.terms.at(self.grid.span.positions(middle + _REACH * half * np.tanh(along)))

    def _smooth(self, at_mm: Floats, turn: Floats) -> Floats:
        terms = self._terms_at(at_mm)
        parts = [(3, terms), (0, terms[:, self.terms.degrees <= TURN_DEGREE]), (3, turn), (0, turn)]
        basis, start = np.zeros((len(at_mm), 6, 3 * sum(x.shape[1] for _, x in parts))), 0
        for first, features in parts:
            for axis in range(first, first + 3):
                basis[:, axis, start : (start := start + features.shape[1])] = features
        return basis


@dataclass(frozen=True, eq=False)
class HandEye:
    """The measurement model's fitted values, with their joint uncertainty.

    Attributes:
        belief: its means are the values, by the names of `Sensor.names` and ROBOT_ERROR.
        noises: of each sensor, by those names.
        pose_error_sd: of each pose's own twist, in rad and mm; see `RobotErrors.own_basis`.
        looks: some of the recorded frames. The robot is known to reach their poses, and they show
            where the cameras are needed.
    """

    sensors: Mapping[str, Sensor]
    robot: RobotErrors
    belief: Gaussian
    noises: Noises
    pose_error_sd: Floats
    looks: Frames

    @property
    def values(self) -> Values:
        return self.belief.means

    @property
    def wrist(self) -> tuple[str, ...]:
        return tuple(name for name, sensor in self.sensors.items() if sensor.on_wrist)

    @property
    def sizes(self) -> dict[str, int]:
        """Of each sensor's readings: 2, 3 with depth, or 7 for a pose."""
        return {name: s.optics.size if s.optics else 7 for name, s in self.sensors.items()}

    @property
    def is_oriented(self) -> bool:
        """False for a light at known positions, whose place on the tool plays no part."""
        return bool(self.pose_error_sd[0] > 1e-9)

    @cached_property
    def is_plain(self) -> bool:
        """Whether all its sensors are fixed cameras."""
        return all(sensor.optics and not sensor.on_wrist for sensor in self.sensors.values())

    @property
    def cameras(self) -> dict[str, Camera]:
        """Each in the frame that it is fixed in. Pose sensors have no lens; see `mount2cam`."""
        return {n: s.camera(self.values) for n, s in self.sensors.items() if s.optics is not None}

    def mount2cam(self, name: str) -> Pose:
        """From the base, or for a wrist camera from the flange."""
        return self.sensors[name].mount2cam(self.values)

    def target_scale(self, on_wrist: bool = False) -> float:
        """The real size over the stated one, of the target that those cameras see."""
        return self._sensor(on_wrist).scale(self.values)

    def target2holder(self, on_wrist: bool = False) -> Pose:
        """From the target, at its real size, to the flange; for wrist cameras, to the base."""
        sensor = self._sensor(on_wrist)
        centring = Pose.shift(-self.target_scale(on_wrist) * sensor.centre_mm)
        return self.values[sensor.names.target] @ centring

    def points_on_mount_mm(self, frames: Frames, on_wrist: bool) -> Floats:
        """(frames, points, 3): the points by the recorded poses, in the base or the flange."""
        sensor = self._sensor(on_wrist)
        real_mm = sensor.real_points_mm(frames.points_mm, self.values)
        held_mm = self.values[sensor.names.target].apply(real_mm)
        flange2base = frames.flange2base
        return (flange2base.inverse() if on_wrist else flange2base)[:, None].apply(held_mm)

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
        known_mm = self.robot.shift_mm(anchors_mm, self.values[ROBOT_ERROR])
        return real.apply(self.robot.anchor_mm) - anchors_mm - known_mm

    def sightings(
        self, frames: Frames, names: Collection[str] | None = None
    ) -> dict[str, Sightings]:
        basis = self.robot.basis(frames.flange2base, frames.joints_deg)
        own = self.robot.own_basis(frames.flange2base)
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

    def believing(self, belief: Gaussian) -> "HandEye":
        return replace(self, belief=belief)

    def _sensor(self, on_wrist: bool) -> Sensor:
        return next(each for each in self.sensors.values() if each.on_wrist == on_wrist)
