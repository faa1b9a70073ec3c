"""A serial chain of joints: its frames, its Jacobian, and the torques of gravity."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from psom.arrays import Flags, Floats
from psom.rig.geometry.poses import Pose, exp
from psom.sim.bullet import METRES_PER_MM

GRAVITY_M_PER_S2 = 9.81
_REACH_STARTS, _REACH_ROUNDS, _REACH_ANGLES = 8, 3, 61


@dataclass(frozen=True, eq=False)
class SerialChain:
    """J joints, and J + 1 rigid links of which the first is the base.

    Joint values are in degrees, or in millimetres for a joint that slides.

    Attributes:
        joint2parent: (J,), each joint's frame at zero in the link before it.
        axes: (J, 3), unit vectors in the joints' frames.
        slides: (J,) whether a joint is prismatic.
        limits_deg: (J, 2).
        flange2last: the flange in the last link.
        masses_kg, mass_centres_mm: (J + 1,) and (J + 1, 3), in each link's frame.
    """

    joint2parent: Pose
    axes: Floats
    slides: Flags
    limits_deg: Floats
    flange2last: Pose
    masses_kg: Floats
    mass_centres_mm: Floats

    @cached_property
    def si_per_unit(self) -> Floats:
        """(J,) radians per degree, or metres per millimetre."""
        return np.where(self.slides, METRES_PER_MM, np.pi / 180)

    @property
    def has_free_yaw(self) -> bool:
        """Five joints cannot choose the tool's heading, so it is left to follow the waist."""
        return len(self.axes) == 5

    def frames(self, joints_deg: ArrayLike) -> Pose:
        """link2base (J + 1, ...) at joints (..., J)."""
        values = np.moveaxis(np.multiply(joints_deg, self.si_per_unit), -1, 0)
        frames = [Pose.shift(np.zeros((*values.shape[1:], 3)))]
        for joint, value in enumerate(values):
            motion = value[..., None] * self.axes[joint]
            joint2base = frames[-1] @ self.joint2parent[joint]
            if self.slides[joint]:
                frames.append(joint2base @ Pose.shift(motion / METRES_PER_MM))
            else:
                frames.append(Pose(joint2base.rotation @ exp(motion), joint2base.translation_mm))
        return Pose.stack(frames)

    def tool2base(self, frames: Pose, tool_mm: float = 0.0) -> Pose:
        """The pose of a point `tool_mm` along the flange's z axis."""
        return along_z(frames[-1] @ self.flange2last, tool_mm)

    def jacobian(self, frames: Pose, point_mm: Floats) -> Floats:
        """(..., J, 6): metres of a point on the last link, then radians, per radian or metre."""
        return self._twists(frames, point_mm[..., None, :])

    def gravity_torques_nm(self, frames: Pose, payload_kg: float, payload_mm: Floats) -> Floats:
        """(..., J): the pull of the links, and of a payload at (..., 3), on each joint.

        It is minus the gradient of the potential energy, in newtons for a joint that slides.
        """
        centres_mm = _links_last(frames).apply(self.mass_centres_mm)
        moments = (self.masses_kg[:, None] * centres_mm)[..., :0:-1, :].cumsum(axis=-2)
        moments = moments[..., ::-1, :] + payload_kg * payload_mm[..., None, :]
        carried_kg = self.masses_kg[:0:-1].cumsum()[::-1] + payload_kg
        carried_centres_mm = moments / np.where(carried_kg > 0, carried_kg, 1)[:, None]
        return -GRAVITY_M_PER_S2 * carried_kg * self._twists(frames, carried_centres_mm)[..., 2]

    def reach_mm(self, tool_mm: float) -> float:
        """How far from the base's z axis the tool's tip can get, by coordinate ascent."""
        low, high = self.limits_deg.T
        joints_deg = np.random.default_rng(0).uniform(low, high, (_REACH_STARTS, 1, len(low)))
        for joint in [*range(len(low))] * _REACH_ROUNDS:
            tries_deg = np.repeat(joints_deg, _REACH_ANGLES, axis=1)
            tries_deg[..., joint] = np.linspace(low[joint], high[joint], _REACH_ANGLES)
            tips_mm = self.tool2base(self.frames(tries_deg), tool_mm).translation_mm[..., :2]
            radii_mm = np.linalg.norm(tips_mm, axis=-1)
            joints_deg = np.take_along_axis(tries_deg, radii_mm.argmax(axis=1)[:, None, None], 1)
        return float(radii_mm.max())

    def _twists(self, frames: Pose, points_mm: Floats) -> Floats:
        """The motion (..., J, 6) that each joint gives to its own point of (..., J, 3)."""
        links = _links_last(frames[1:])
        axes = np.einsum("...jab,jb->...ja", links.rotation, self.axes)
        levers_m = (points_mm - links.translation_mm) * METRES_PER_MM
        slides = self.slides[:, None]
        return np.concatenate(
            [np.where(slides, axes, np.cross(axes, levers_m)), axes * ~slides], -1
        )


def along_z(pose: Pose, distance_mm: float) -> Pose:
    """Poses moved along their own z axis."""
    return Pose(pose.rotation, pose.translation_mm + distance_mm * pose.rotation[..., 2])


def broadcast(pose: Pose, shape: tuple[int, ...] = ()) -> Pose:
    """Poses whose rotations and translations have one batch shape, which includes `shape`."""
    shape = np.broadcast_shapes(shape, pose.rotation.shape[:-2], pose.translation_mm.shape[:-1])
    rotation = np.broadcast_to(pose.rotation, (*shape, 3, 3))
    return Pose(rotation, np.broadcast_to(pose.translation_mm, (*shape, 3)))


def flattened(pose: Pose) -> Pose:
    """The same poses along one axis."""
    return Pose(pose.rotation.reshape(-1, 3, 3), pose.translation_mm.reshape(-1, 3))


def _links_last(frames: Pose) -> Pose:
    return Pose(np.moveaxis(frames.rotation, 0, -3), np.moveaxis(frames.translation_mm, 0, -2))
