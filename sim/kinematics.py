"""Forward kinematics of any Denavit-Hartenberg chain, and the Puma 560's inverse in closed form."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from psom.arrays import Flags, Floats, frozen
from psom.errors import InputError
from psom.wording import point_text


class UnreachableError(InputError):
    """A pose that the arm cannot take."""


@dataclass(frozen=True)
class Chain:
    """Revolute joints in the standard convention: link i is Rz(q) Tz(d) Tx(a) Rx(alpha)."""

    d_mm: tuple[float, ...]
    a_mm: tuple[float, ...]
    alpha_deg: tuple[float, ...]

    def frames(self, joints_deg: ArrayLike) -> Floats:
        """link2world (..., J + 1, 4, 4) of the base and of the first J links, from (..., J)."""
        angles = np.radians(np.moveaxis(np.asarray(joints_deg, dtype=float), -1, 0))
        frames = np.empty((len(angles) + 1, *angles.shape[1:], 4, 4))
        frames[0] = np.eye(4)
        for link, angle in enumerate(angles):
            cos, sin = np.cos(angle), np.sin(angle)
            alpha = np.radians(self.alpha_deg[link])
            step = np.zeros((*angle.shape, 4, 4))
            step[..., 0, 0], step[..., 1, 0] = cos, sin
            step[..., 0, 1], step[..., 1, 1] = -sin * np.cos(alpha), cos * np.cos(alpha)
            step[..., 0, 2], step[..., 1, 2] = sin * np.sin(alpha), -cos * np.sin(alpha)
            step[..., 0, 3], step[..., 1, 3] = cos * self.a_mm[link], sin * self.a_mm[link]
            step[..., 2, 1:] = np.sin(alpha), np.cos(alpha), self.d_mm[link]
            step[..., 3, 3] = 1
            np.matmul(frames[link], step, out=frames[link + 1])
        return np.moveaxis(frames, 0, -3)

    def pose(self, joints_deg: ArrayLike, tool_mm: float = 0.0) -> Floats:
        """tool2world (..., 4, 4) of a tool that reaches `tool_mm` along the last z axis."""
        pose = self.frames(joints_deg)[..., -1, :, :].copy()
        pose[..., :3, 3] += tool_mm * pose[..., :3, 2]
        return pose


# The values of Corke's Robotics Toolbox.
PUMA = Chain(
    d_mm=(671.83, 0.0, 150.05, 431.8, 0.0, 0.0),
    a_mm=(0.0, 431.8, 20.3, 0.0, 0.0, 0.0),
    alpha_deg=(90.0, 0.0, -90.0, 90.0, -90.0, 0.0),
)
PUMA_LIMITS_DEG = frozen(
    [[-160, 160], [-45, 225], [-225, 45], [-110, 170], [-100, 100], [-266, 266]]
)
TOOL_FORWARD = frozen([[0, 0, 1], [0, 1, 0], [-1, 0, 0]])

_SHOULDER_HEIGHT_MM, _, _SHOULDER_OFFSET_MM, _FOREARM_MM, _, _ = PUMA.d_mm
_, _UPPER_ARM_MM, _ELBOW_OFFSET_MM, _, _, _ = PUMA.a_mm
_ELBOW_TO_WRIST_MM = float(np.hypot(_FOREARM_MM, _ELBOW_OFFSET_MM))
PUMA_REACH_MM = float(np.hypot(_UPPER_ARM_MM + _ELBOW_TO_WRIST_MM, _SHOULDER_OFFSET_MM))


def puma_joints_deg(
    position_mm: ArrayLike, rotation: Floats = TOOL_FORWARD, tool_mm: float = 0.0
) -> Floats:
    """Joints (..., 6) that put the tool's tip at (..., 3) with the rotation tool2world.

    The arm is right-handed with its elbow up, and the wrist is not flipped (q5 >= 0) unless only
    the flipped one keeps the limits. Raises UnreachableError out of reach or out of the limits.
    """
    tip_mm = np.asarray(position_mm, dtype=float)
    joints_deg = puma_solution_deg(tip_mm, rotation, tool_mm)
    refuse_unreachable(tip_mm, joints_deg, PUMA_LIMITS_DEG)
    return joints_deg


def puma_solution_deg(tip_mm: Floats, rotation: Floats, tool_mm: float) -> Floats:
    """As `puma_joints_deg`, but NaN out of reach, and perhaps past the limits."""
    arm_deg = _arm_deg(tip_mm - tool_mm * rotation[..., :, 2])
    forearm2world = PUMA.frames(arm_deg)[..., -1, :3, :3]
    wrist_deg = _wrist_deg(np.swapaxes(forearm2world, -1, -2) @ rotation)
    plain = _wrapped(np.concatenate([arm_deg, wrist_deg], axis=-1))
    flipped = _wrapped(plain * [1, 1, 1, 1, -1, 1] + [0, 0, 0, 180, 0, 180])
    past = past_limits(plain, PUMA_LIMITS_DEG).any(axis=-1, keepdims=True)
    return np.where(past, flipped, plain)


def _arm_deg(wrist_mm: Floats) -> Floats:
    """The first three joints from the wrist's centre, by the cosine rule. NaN out of reach."""
    x, y, z = np.moveaxis(wrist_mm, -1, 0)
    rise = z - _SHOULDER_HEIGHT_MM
    upper, lower = _UPPER_ARM_MM, _ELBOW_TO_WRIST_MM
    with np.errstate(invalid="ignore", over="ignore"):
        run = np.sqrt(x * x + y * y - _SHOULDER_OFFSET_MM**2)
        bend = np.arccos((run * run + rise * rise - upper**2 - lower**2) / (2 * upper * lower))
    waist = np.arctan2(y, x) + np.arctan2(_SHOULDER_OFFSET_MM, run)
    lift = np.arctan2(lower * np.sin(bend), upper + lower * np.cos(bend))
    elbow = -bend - np.arctan2(_FOREARM_MM, _ELBOW_OFFSET_MM)
    return np.degrees(np.stack([waist, np.arctan2(rise, run) + lift, elbow], axis=-1))


def _wrist_deg(tool2forearm: Floats) -> Floats:
    """The angles of Rz(q4) Ry(-q5) Rz(q6)."""
    x_axis, _, z_axis = np.moveaxis(tool2forearm, (-1, -2), (0, 1))
    roll = np.arctan2(-z_axis[1], -z_axis[0])
    pitch = np.arctan2(np.hypot(z_axis[0], z_axis[1]), z_axis[2])
    # Taken after undoing the first two, so that it holds at the singularity too.
    along = x_axis[0] * np.cos(roll) + x_axis[1] * np.sin(roll)
    across = x_axis[1] * np.cos(roll) - x_axis[0] * np.sin(roll)
    flange = np.arctan2(across, along * np.cos(pitch) + x_axis[2] * np.sin(pitch))
    return np.degrees(np.stack([roll, pitch, flange], axis=-1))


def _wrapped(joints_deg: Floats) -> Floats:
    """The turn nearest the middle of each joint's range, so that no jump falls inside it."""
    middle_deg = PUMA_LIMITS_DEG.mean(axis=1)
    return (joints_deg - middle_deg + 180) % 360 - 180 + middle_deg


def past_limits(joints_deg: Floats, limits_deg: Floats) -> Flags:
    return (joints_deg < limits_deg[:, 0]) | (joints_deg > limits_deg[:, 1])


def refuse_unreachable(tip_mm: Floats, joints_deg: Floats, limits_deg: Floats) -> None:
    """Raises UnreachableError for the first pose whose joints are NaN or past a limit."""
    refuse_poses(tip_mm, np.isnan(joints_deg).any(axis=-1), "is out of the arm's reach")
    for joint, past in enumerate(np.moveaxis(past_limits(joints_deg, limits_deg), -1, 0), start=1):
        refuse_poses(tip_mm, past, f"takes joint {joint} past its limit")


def refuse_poses(tip_mm: Floats, bad: Flags | np.bool, why: str) -> None:
    if bad.any():
        first_mm = np.broadcast_to(tip_mm, (*bad.shape, 3))[bad][0]
        raise UnreachableError(f"Unreachable pose: {point_text(first_mm, decimals=0)} {why}.")
