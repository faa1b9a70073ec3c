"""A pinhole camera with lens distortion, in OpenCV's conventions.

The camera frame has x to the right, y down and z forward. Pixel (0, 0) is the centre of the
top-left pixel.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from psom.arrays import Floats

_UNDISTORT_STEPS = 8


class Lens(NamedTuple):
    """Intrinsics, with radial (k) and tangential (p) distortion."""

    fx_px: float
    fy_px: float
    cx_px: float
    cy_px: float
    k1: float = 0.0
    k2: float = 0.0
    p1: float = 0.0
    p2: float = 0.0

    @property
    def matrix(self) -> Floats:
        """OpenCV's camera matrix (3, 3), which leaves out the distortion."""
        return np.array([[self.fx_px, 0, self.cx_px], [0, self.fy_px, self.cy_px], [0, 0, 1]])

    def pixels(self, ideal: Floats) -> Floats:
        """Pixels (..., 2) of points (..., 2) on the plane z = 1 of the camera frame."""
        x, y = ideal[..., 0], ideal[..., 1]
        r2 = x * x + y * y
        gain = 1 + r2 * (self.k1 + r2 * self.k2) + 2 * (self.p1 * y + self.p2 * x)
        u = self.fx_px * (x * gain + self.p2 * r2) + self.cx_px
        v = self.fy_px * (y * gain + self.p1 * r2) + self.cy_px
        return np.stack([u, v], axis=-1)

    def jacobian(self, ideal: Floats) -> Floats:
        """The derivative (..., 2, 2) of `pixels`."""
        x, y = ideal[..., 0], ideal[..., 1]
        r2 = x * x + y * y
        radial = 1 + r2 * (self.k1 + r2 * self.k2)
        slope = 2 * self.k1 + 4 * self.k2 * r2
        shear = slope * x * y + 2 * (self.p1 * x + self.p2 * y)
        result = np.empty((*x.shape, 2, 2))
        result[..., 0, 0] = self.fx_px * (
            radial + slope * x * x + 2 * self.p1 * y + 6 * self.p2 * x
        )
        result[..., 0, 1] = self.fx_px * shear
        result[..., 1, 0] = self.fy_px * shear
        result[..., 1, 1] = self.fy_px * (
            radial + slope * y * y + 6 * self.p1 * y + 2 * self.p2 * x
        )
        return result

    def ideal(self, pixels: Floats) -> Floats:
        """The inverse of `pixels`, by Newton's method."""
        ideal = (pixels - np.array([self.cx_px, self.cy_px])) / np.array([self.fx_px, self.fy_px])
        for _ in range(_UNDISTORT_STEPS if any(self[4:]) else 0):
            miss = pixels - self.pixels(ideal)
            ideal = ideal + np.linalg.solve(self.jacobian(ideal), miss[..., None])[..., 0]
        return ideal


@dataclass(frozen=True, eq=False)
class Camera:
    """A lens at a pose. A world point p lies at `world2cam @ (p - centre_mm)` in its frame."""

    lens: Lens
    world2cam: Floats
    centre_mm: Floats

    def to_camera_frame(self, world_mm: Floats) -> Floats:
        return (world_mm - self.centre_mm) @ self.world2cam.T

    def project(self, world_mm: Floats) -> Floats:
        """Pixels (..., 2) of world points (..., 3) in front of the camera."""
        local_mm = self.to_camera_frame(world_mm)
        return self.lens.pixels(local_mm[..., :2] / local_mm[..., 2:])

    def state(self) -> dict[str, Floats]:
        return {
            "lens": np.array(self.lens),
            "world2cam": self.world2cam,
            "centre_mm": self.centre_mm,
        }

    @classmethod
    def from_state(cls, state: dict[str, Floats]) -> "Camera":
        return cls(Lens(*state["lens"].tolist()), state["world2cam"], state["centre_mm"])
