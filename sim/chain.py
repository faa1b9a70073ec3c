"""A serial chain of joints: its frames, its Jacobian, and the torques of gravity."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from psom.arrays import Flags, Floats
from psom.sim.bullet import METRES_PER_MM

_GRAVITY_M_PER_S2 = 9.81
_REACH_STARTS, _REACH_ROUNDS, _REACH_ANGLES = 8, 3, 61


@dataclass(frozen=True, eq=False)
class SerialChain:
    """J joints, and J + 1 rigid links of which the first is the base.

    Joint values are in degrees, or in millimetres for a joint that slides.

    Attributes:
        joint2parent: (J, 4, 4), each joint's frame at zero in the link before it.
        axes: (J, 3), unit vectors in the joints' frames.
        slides: (J,) whether a joint is prismatic.
        limits_deg: (J, 2).
        flange2last: (4, 4), the flange in the last link.
        masses_kg, mass_centres_mm: (J + 1,) and (J + 1, 3), in each link's frame.
    """

    joint2parent: Floats
    axes: Floats
    slides: Flags
    limits_deg: Floats
    flange2last: Floats
    masses_kg: Floats
    mass_centres_mm: Floats

    @cached_property
    def si_per_unit(self) -> Floats:
        """(J,) radians per degree, or metres per millimetre."""
        return np.where(self.slides, METRES_PER_MM, np.pi / 180)

    def frames(self, joints_deg: ArrayLike) -> Floats:
        """link2base (..., J + 1, 4, 4) at joints (..., J)."""
        values = np.moveaxis(np.multiply(joints_deg, self.si_per_unit), -1, 0)
        frames = np.empty((len(values) + 1, *values.shape[1:], 4, 4))
        frames[0] = np.eye(4)
        for joint, value in enumerate(values):
            first = value / METRES_PER_MM if self.slides[joint] else np.sin(value)
            factors = np.stack([np.ones_like(value), first, 1 - np.cos(value)], axis=-1)
            step = np.einsum("...k,kij->...ij", factors, self._rodrigues_terms[joint])
            np.matmul(frames[joint], step, out=frames[joint + 1])
        return np.moveaxis(frames, 0, -3)

    def tool2base(self, frames: Floats, tool_mm: float = 0.0) -> Floats:
        """The pose (..., 4, 4) of a point `tool_mm` along the flange's z axis."""
        return along_z(frames[..., -1, :, :] @ self.flange2last, tool_mm)

    def jacobian(self, frames: Floats, point_mm: Floats) -> Floats:
        """(..., J, 6): metres of a point on the last link, then radians, per radian or metre."""
        return self._twists(frames, point_mm[..., None, :])

    def gravity_torques_nm(self, frames: Floats, payload_kg: float, payload_mm: Floats) -> Floats:
        """(..., J): the pull of the links, and of a payload at (..., 3), on each joint.

        It is minus the gradient of the potential energy, in newtons for a joint that slides.
        """
        centres_mm = transformed(frames, self.mass_centres_mm)
        moments = (self.masses_kg[:, None] * centres_mm)[..., :0:-1, :].cumsum(axis=-2)
        moments = moments[..., ::-1, :] + payload_kg * payload_mm[..., None, :]
        carried_kg = self.masses_kg[:0:-1].cumsum()[::-1] + payload_kg
        carried_centres_mm = moments / np.where(carried_kg > 0, carried_kg, 1)[:, None]
        return -_GRAVITY_M_PER_S2 * carried_kg * self._twists(frames, carried_centres_mm)[..., 2]

    def reach_mm(self, tool_mm: float) -> float:
        """How far from the base's z axis the tool's tip can get, by coordinate ascent."""
        low, high = self.limits_deg.T
        joints_deg = np.random.default_rng(0).uniform(low, high, (_REACH_STARTS, 1, len(low)))
        for joint in [*range(len(low))] * _REACH_ROUNDS:
            tries_deg = np.repeat(joints_deg, _REACH_ANGLES, axis=1)
            tries_deg[..., joint] = np.linspace(low[joint], high[joint], _REACH_ANGLES)
            tips_mm = self.tool2base(self.frames(tries_deg), tool_mm)[..., :2, 3]
            radii_mm = np.linalg.norm(tips_mm, axis=-1)
            joints_deg = np.take_along_axis(tries_deg, radii_mm.argmax(axis=1)[:, None, None], 1)
        return float(radii_mm.max())

    def _twists(self, frames: Floats, points_mm: Floats) -> Floats:
        """The motion (..., J, 6) that each joint gives to its own point of (..., J, 3)."""
        axes = np.einsum("...jab,jb->...ja", frames[..., 1:, :3, :3], self.axes)
        levers_m = (points_mm - frames[..., 1:, :3, 3]) * METRES_PER_MM
        slides = self.slides[:, None]
        return np.concatenate(
            [np.where(slides, axes, np.cross(axes, levers_m)), axes * ~slides], -1
        )

    @cached_property
    def _rodrigues_terms(self) -> Floats:
        """(J, 3, 4, 4): a link in its parent is these times 1, sin q and 1 - cos q."""
        generators = np.zeros((len(self.axes), 4, 4))
        generators[:, :3, :3] = np.cross(np.eye(3), (self.axes * ~self.slides[:, None])[:, None])
        generators[:, :3, 3] = self.axes * self.slides[:, None]
        powers = [np.linalg.matrix_power(generators, power) for power in range(3)]
        return self.joint2parent[:, None] @ np.stack(powers, axis=1)


def transformed(a2b: Floats, points_mm: Floats) -> Floats:
    """Points (..., 3) of frame a in frame b."""
    return np.einsum("...ij,...j->...i", a2b[..., :3, :3], points_mm) + a2b[..., :3, 3]


def inverted(a2b: Floats) -> Floats:
    """b2a (..., 4, 4)."""
    turned_back = a2b[..., :3, :3].mT
    return pose_from(turned_back, -(turned_back @ a2b[..., :3, 3:])[..., 0])


def along_z(pose: Floats, distance_mm: float) -> Floats:
    """Poses (..., 4, 4) moved along their own z axis."""
    moved = pose.copy()
    moved[..., :3, 3] += distance_mm * pose[..., :3, 2]
    return moved


def pose_from(rotation: ArrayLike, position_mm: ArrayLike) -> Floats:
    """Poses (..., 4, 4) from rotations (..., 3, 3) and positions (..., 3)."""
    batch = np.broadcast_shapes(np.shape(rotation)[:-2], np.shape(position_mm)[:-1])
    pose = np.zeros((*batch, 4, 4))
    pose[..., :3, :3], pose[..., :3, 3], pose[..., 3, 3] = rotation, position_mm, 1
    return pose
