"""The simulated Puma with its light: where it really goes, and what its own body hides."""

from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from psom.arrays import Flags, Floats
from psom.sim.kinematics import PUMA, PUMA_REACH_MM, puma_joints_deg
from psom.sim.sections import RobotSettings

_ERROR_WAVES = 4
_ERROR_WAVELENGTH_MM = 1500.0
_ERROR_SAMPLES = 512

STEM_MM = 30.0  # The light sits on a wire this long, too thin to hide it.

# Capsules around the URDF's links: frame, one end, other end (in that frame), radius; all mm.
_BODY = (
    (0, (0, 0, 0), (0, 0, 672), 115),
    (1, (0, 0, 0), (0, 0, 160), 105),
    (2, (-550, 0, 242), (-330, 0, 242), 157),
    (2, (-330, 0, 242), (0, 0, 242), 135),
    (3, (-20, 0, -30), (-20, 0, 170), 115),
    (3, (0, 0, 170), (0, 0, 350), 70),
    (4, (0, -60, 0), (0, 0, 0), 52),
    (6, (0, 0, 0), (0, 0, 45), 30),
)
_HOLDER_RADIUS_MM = 7.0


class Arm:
    """A Puma whose light misses each commanded position by a smooth, fixed error."""

    def __init__(self, settings: RobotSettings, workspace_mm: Floats) -> None:
        self.settings = settings
        self.reach_mm = PUMA_REACH_MM + settings.tool_mm
        self._workspace_mm = workspace_mm

    def joints_deg(self, commanded_mm: ArrayLike) -> Floats:
        """The joints (..., 6) that the controller chooses. Raises UnreachableError."""
        return puma_joints_deg(commanded_mm, tool_mm=self.settings.tool_mm)

    def light_mm(self, commanded_mm: ArrayLike) -> Floats:
        """Where the light really is when it is sent to (..., 3)."""
        position_mm = np.asarray(commanded_mm, dtype=float)
        if not self.settings.error_mm:
            return position_mm
        wave_vectors, phases, amplitudes_mm = self._error_waves
        return position_mm + np.sin(position_mm @ wave_vectors + phases) @ amplitudes_mm

    def reached_mm(self, joints_deg: ArrayLike) -> Floats:
        """Where the light really is at joints (..., 6)."""
        return self.light_mm(PUMA.pose(joints_deg, self.settings.tool_mm)[..., :3, 3])

    @cached_property
    def _error_waves(self) -> tuple[Floats, Floats, Floats]:
        """Plane waves whose sum has the set mean length over the workspace."""
        random = np.random.default_rng(self.settings.error_seed)
        directions = random.normal(size=(3, _ERROR_WAVES))
        wave_vectors = directions / np.linalg.norm(directions, axis=0)
        wave_vectors *= 2 * np.pi / _ERROR_WAVELENGTH_MM
        phases = random.uniform(0, 2 * np.pi, _ERROR_WAVES)
        amplitudes = random.normal(size=(_ERROR_WAVES, 3))
        low_mm, high_mm = self._workspace_mm
        samples_mm = random.uniform(low_mm, high_mm, size=(_ERROR_SAMPLES, 3))
        misses = np.sin(samples_mm @ wave_vectors + phases) @ amplitudes
        scale_mm = self.settings.error_mm / np.linalg.norm(misses, axis=1).mean()
        return wave_vectors, phases, amplitudes * scale_mm

    def hides_light(self, joints_deg: Floats, to_eye_mm: Floats) -> Flags:
        """Whether the arm at joints (..., 6) covers any of its light, seen from `to_eye_mm` away.

        The links count as capsules a little larger than they are, so this errs towards hidden.
        `to_eye_mm` is (..., 3), and may have more leading axes than the joints.
        """
        tool_mm = self.settings.tool_mm
        holder = (6, (0, 0, 0), (0, 0, tool_mm - STEM_MM), _HOLDER_RADIUS_MM)
        frames = PUMA.frames(joints_deg)[..., :3, :]
        light_mm = frames[..., 6, :, 3] + tool_mm * frames[..., 6, :, 2]
        hidden = np.zeros(to_eye_mm.shape[:-1], dtype=bool)
        for link, *ends_mm, radius_mm in (*_BODY, holder):
            start_mm, end_mm = (frames[..., link, :, :] @ (*end, 1) - light_mm for end in ends_mm)
            # Mostly the camera is in front and the whole link behind the light.
            ahead = np.maximum(_dot(start_mm, to_eye_mm), _dot(end_mm, to_eye_mm)) > 0
            if ahead.any():
                gap_mm = _gap_to_ray_mm(start_mm, end_mm, to_eye_mm)
                hidden |= ahead & (gap_mm < radius_mm + self.settings.light_radius_mm)
        return hidden


def _dot(first: Floats, second: Floats) -> Floats:
    return np.einsum("...i,...i->...", first, second)


def _gap_to_ray_mm(start_mm: Floats, end_mm: Floats, ray: Floats) -> Floats:
    """The least distance between a segment and a ray from the origin."""
    axis = end_mm - start_mm
    axis2, ray2, mixed = _dot(axis, axis), _dot(ray, ray), _dot(axis, ray)
    start_axis, start_ray = _dot(start_mm, axis), _dot(start_mm, ray)
    skew = np.maximum(axis2 * ray2 - mixed * mixed, np.finfo(float).eps)
    along_axis = np.clip((mixed * start_ray - start_axis * ray2) / skew, 0, 1)
    along_ray = np.maximum((start_ray + mixed * along_axis) / ray2, 0)
    along_axis = np.clip((mixed * along_ray - start_axis) / axis2, 0, 1)
    gap = start_mm + along_axis[..., None] * axis - along_ray[..., None] * ray
    return np.sqrt(_dot(gap, gap))
