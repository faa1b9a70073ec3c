"""A robot and cameras that share no code, and no assumption, with the learners."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np
from scipy.spatial.transform import Rotation

from psom.arrays import Floats

IMAGE_PX = np.array([1280, 960])
NOISE_PX = 0.4
ROBOT_MISS_MM = 1.0

_DEPTH_NOISE_AT_1_M_MM = 1.0  # It grows with the square of the depth, as in a stereo sensor.
_MISS_WAVELENGTH_MM = 2000.0

# From a ray's tangent to its distance from the principal point, in focal lengths. Only `ordinary`
# is among OpenCV's five coefficients; `division` inverts r / (1 - 0.2 r²), after Fitzgibbon.
LENSES: dict[str, Callable[[Floats], Floats]] = {
    "ordinary": lambda r: r * (1 - 0.12 * r**2 + 0.03 * r**4),
    "fisheye": lambda r: np.arctan(r) * (1 - 0.02 * np.arctan(r) ** 2),
    "division": lambda r: 2 * r / (1 + np.sqrt(1 + 0.8 * r**2)),
    "rational": lambda r: r * (1 + 0.6 * r**2 + 0.02 * r**4) / (1 + 0.95 * r**2 + 0.14 * r**4),
}


@dataclass(frozen=True)
class Camera:
    """`depth_scale` is what it reads per true millimetre, or None if it measures no depth."""

    lens: str
    focal_px: float
    principal_px: Floats
    depth_scale: float | None
    centre_mm: Floats
    cam2world: Rotation

    def aimed(self, centre_mm: Floats, landmark_mm: Floats) -> "Camera":
        """Standing level at a place, with the landmark on its optical axis."""
        forward = _unit(landmark_mm - centre_mm)
        right = _unit(np.cross(forward, [0, 0, 1]))
        axes = np.column_stack([right, np.cross(forward, right), forward])
        return replace(self, centre_mm=centre_mm, cam2world=Rotation.from_matrix(axes))

    def turned(self, rotvec_deg: Floats) -> "Camera":
        """About its own axes: x and y spoil the aim, and z the twist."""
        turn = Rotation.from_rotvec(rotvec_deg, degrees=True)
        return replace(self, cam2world=self.cam2world * turn)

    def shifted(self, by_mm: Floats) -> "Camera":
        return replace(self, centre_mm=self.centre_mm + by_mm)

    def pixels(self, world_mm: Floats) -> Floats:
        """Exactly where points appear, whether or not that is on the sensor."""
        return self._reading(world_mm)[:, :2]

    def detect(self, world_mm: Floats, random: np.random.Generator) -> Floats:
        """Noisy u, v and perhaps depth; NaN out of view."""
        reading = self._reading(world_mm)
        pixels, depth_mm = reading[:, :2], reading[:, 2]
        in_view = (depth_mm > 0) & ((pixels >= 0) & (pixels < IMAGE_PX)).all(axis=1)
        seen = pixels + random.normal(0, NOISE_PX, pixels.shape)
        if self.depth_scale is not None:
            noise_mm = random.normal(0, _DEPTH_NOISE_AT_1_M_MM * (depth_mm / 1000) ** 2)
            seen = np.column_stack([seen, self.depth_scale * depth_mm + noise_mm])
        return np.where(in_view[:, None], seen, np.nan)

    def _reading(self, world_mm: Floats) -> Floats:
        ray = self.cam2world.inv().apply(world_mm - self.centre_mm)
        tangent = np.maximum(np.hypot(ray[:, 0], ray[:, 1]) / np.abs(ray[:, 2]), 1e-12)
        ideal = ray[:, :2] / ray[:, 2:]
        bent = ideal * (LENSES[self.lens](tangent) / tangent)[:, None]
        return np.column_stack([self.principal_px + self.focal_px * bent, ray[:, 2]])


Cameras = Mapping[str, Camera]


def bought(lens: str, focal_px: float, depth: bool, random: np.random.Generator) -> Camera:
    """One unit of a camera model, a little unlike the others, and not yet set up."""
    return Camera(
        lens,
        focal_px * random.uniform(0.9, 1.1),
        IMAGE_PX / 2 + random.normal(0, 10, 2),
        random.normal(1, 0.005) if depth else None,
        np.zeros(3),
        Rotation.identity(),
    )


class Robot:
    """It misses by a sum of long waves, which no polynomial describes exactly."""

    def __init__(self, random: np.random.Generator, waves: int = 6) -> None:
        self._per_mm = 2 * np.pi / _MISS_WAVELENGTH_MM * directions(random, waves)
        self._phase = random.uniform(0, 2 * np.pi, waves)
        self._amplitude_mm = ROBOT_MISS_MM * np.sqrt(2 / waves) * directions(random, waves)

    def reached_mm(self, commanded_mm: Floats) -> Floats:
        waves = np.sin(commanded_mm @ self._per_mm.T + self._phase)
        return commanded_mm + waves @ self._amplitude_mm


def directions(random: np.random.Generator, count: int, ndim: int = 3) -> Floats:
    """Unit vectors (count, 3), uniform in the first `ndim` axes."""
    return _unit(random.normal(size=(count, 3)) * (np.arange(3) < ndim))


def _unit(vectors: Floats) -> Floats:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)
