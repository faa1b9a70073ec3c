"""Cameras in OpenCV's conventions.

The camera frame has x to the right, y down and z forward. Pixel (0, 0) is the centre of the
top-left pixel. `projection` has the formulas.
"""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from psom.arrays import Floats
from psom.core.kernel.jit import entry_point
from psom.rig.geometry.lens_models import BROWN, FISHEYE, OPTICS_SIZE, LensModel
from psom.rig.geometry.poses import Pose, unit
from psom.rig.geometry.projection import project_into

_LEAST_ZOOM = 0.02
_MOST_LOG = 20.0  # of a gain; a fit to nonsense could overflow
_UNDISTORT_STEPS = 8
_WIDEST_DEG = 89.0
_AT_REST = Pose.shift(np.zeros((1, 3)))
_project = entry_point(project_into)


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
    k3: float = 0.0
    k4: float = 0.0
    k5: float = 0.0
    k6: float = 0.0
    fisheye: bool = False

    @property
    def model(self) -> LensModel:
        return FISHEYE if self.fisheye else BROWN

    @property
    def matrix(self) -> Floats:
        """OpenCV's camera matrix (3, 3), which leaves out the distortion."""
        return np.array([[self.fx_px, 0, self.cx_px], [0, self.fy_px, self.cy_px], [0, 0, 1.0]])

    @property
    def distortion(self) -> Floats:
        """OpenCV's coefficients: 4 for `cv2.fisheye`, else 5, or 8 for its rational model."""
        return self.model.coefficients(self[4:12])

    def pixels(self, ideal: Floats) -> Floats:
        """Pixels (..., 2) of points (..., 2) on the plane z = 1 of the camera frame."""
        return Optics(self).readings(_AT_REST, _on_unit_plane(ideal)).reshape(ideal.shape)

    def jacobian(self, ideal: Floats) -> Floats:
        """The derivative (..., 2, 2) of `pixels`."""
        per_local = Optics(self).image(_AT_REST, _on_unit_plane(ideal)).per_local
        return per_local[0, ..., :2].reshape(*ideal.shape, 2)

    def ideal(self, pixels: Floats, within_px: float = 1e-4) -> Floats:
        """The inverse of `pixels`, by Newton's method. Its last step starts `within_px`."""
        ideal = self.model.undistorted((pixels - np.array(self[2:4])) / np.array(self[:2]))
        points, optics = _on_unit_plane(ideal), Optics(self)
        for _ in range(_UNDISTORT_STEPS if any(self[4:12]) else 0):
            image = optics.image(_AT_REST, points)
            residual = pixels.reshape(-1, 2) - image.readings[0]
            points[:, :2] += np.linalg.solve(image.per_local[0, ..., :2], residual[..., None])[
                ..., 0
            ]
            if not (np.abs(residual) > within_px).any():
                break
        return points[:, :2].reshape(ideal.shape)

    def rays(self, pixels: Floats, within_px: float = 1e-4) -> Floats:
        """Unit vectors (..., 3) in the camera's frame, through pixels (..., 2)."""
        ideal = self.ideal(pixels, within_px)
        return unit(_on_unit_plane(ideal)).reshape(*ideal.shape[:-1], 3)


class Image(NamedTuple):
    """What poses see of points: u, v and perhaps the depth, and the Jacobians of those."""

    readings: Floats  # (poses, points, size)
    per_pose: Floats  # (poses, points, size, 6), along a step of the pose
    per_optics: Floats  # (poses, points, size, OPTICS_SIZE), if asked for

    @property
    def per_local(self) -> Floats:
        """Per mm in the camera's frame."""
        return self.per_pose[..., 3:]


class Optics(NamedTuple):
    """A lens, and for a depth camera the reading gain * z + offset_mm."""

    lens: Lens
    depth: tuple[float, ...] = ()

    @classmethod
    def unknown(cls, size: int, lens: Lens | None = None) -> "Optics":
        """For readings of this size, with an exact depth. A missing lens must still be found."""
        return cls(lens or Lens(1.0, 1.0, 0.0, 0.0), (1.0, 0.0) if size == 3 else ())

    @property
    def size(self) -> int:
        return 3 if self.depth else 2

    @property
    def packed(self) -> Floats:
        """For compiled code: the lens's values in their order, then the gain and the offset."""
        return np.array([*self.lens, *(self.depth or (1.0, 0.0))], dtype=np.float64)

    def readings(self, world2cam: Pose, points_mm: Floats) -> Floats:
        """(poses, points, size) for points (points, 3) or (poses, points, 3)."""
        return self.linearised(world2cam, points_mm, 0)[0]

    def image(self, world2cam: Pose, points_mm: Floats, per_optics: bool = False) -> Image:
        readings, jacobian = self.linearised(world2cam, points_mm, 6 + OPTICS_SIZE * per_optics)
        return Image(readings, jacobian[..., :6], jacobian[..., 6:])

    def linearised(self, world2cam: Pose, points_mm: Floats, width: int) -> tuple[Floats, Floats]:
        """The readings, and as many Jacobian columns: none, the pose's, or also the optics'.

        Any further columns are zero, for the caller to fill.
        """
        shape = len(world2cam), points_mm.shape[-2], self.size
        readings, jacobian = np.empty(shape), np.zeros((*shape, width))
        _project(
            self.packed,
            np.ascontiguousarray(world2cam.rotation, dtype=np.float64),
            np.ascontiguousarray(world2cam.translation_mm, dtype=np.float64),
            np.ascontiguousarray(points_mm[None] if points_mm.ndim == 2 else points_mm, np.float64),
            readings,
            jacobian,
        )
        return readings, jacobian

    def changed(self, offsets: Floats) -> "Optics":
        """By offsets (OPTICS_SIZE,)."""
        zoom, aspect, right, down, *distortion, gain, offset_mm = offsets.tolist()
        fx, fy, cx, cy = self.lens[:4]
        bent = [own + more for own, more in zip(self.lens[4:9], distortion, strict=True)]
        zoom = max(1 + zoom, _LEAST_ZOOM)
        aspect = min(aspect, _MOST_LOG)
        gain = min(gain, _MOST_LOG)
        pinhole = fx * zoom, fy * zoom * math.exp(aspect), cx + fx * right, cy + fx * down
        depth = (self.depth[0] * math.exp(gain), self.depth[1] + offset_mm) if self.depth else ()
        return Optics(Lens._make([*pinhole, *bent, *self.lens[9:]]), depth)

    @property
    def offset_units(self) -> Floats:
        """What takes the Jacobian of changed optics to one along the offsets from these."""
        return np.array([self.lens.fx_px, 1, self.lens.fx_px, self.lens.fx_px, 1, 1, 1, 1, 1, 1, 1])


@dataclass(frozen=True, eq=False)
class Camera:
    """A lens at a pose. A world point p lies at `world2cam @ (p - centre_mm)` in its frame.

    The world is the frame that the camera is fixed in: the robot's base, or its flange.
    """

    lens: Lens
    world2cam: Floats
    centre_mm: Floats

    @classmethod
    def at(cls, lens: Lens, world2cam: Pose) -> "Camera":
        return cls(lens, world2cam.rotation, world2cam.origin_mm)

    @property
    def pose(self) -> Pose:
        """From the world to the camera."""
        return Pose(self.world2cam, -self.world2cam @ self.centre_mm)

    def to_camera_frame(self, world_mm: Floats) -> Floats:
        return self.pose.apply(np.asarray(world_mm))

    def project(self, world_mm: Floats) -> Floats:
        """Pixels (..., 2) of world points (..., 3) in front of the camera."""
        pixels = Optics(self.lens).readings(self.pose[None], np.reshape(world_mm, (-1, 3)))
        return pixels.reshape(*np.shape(world_mm)[:-1], 2)


@lru_cache(maxsize=64)
def widest_radius(lens: Lens) -> float:
    """How far from the axis, on the plane z = 1, the lens maps points one to one.

    Further out its polynomial turns back, and would put points that are out of view into the image.
    """
    radii = np.tan(np.radians(np.linspace(0, _WIDEST_DEG, 179)))
    u_px = lens._replace(p1=0.0, p2=0.0).pixels(np.column_stack([radii, 0 * radii]))[:, 0]
    growing = np.diff(u_px) * lens.fx_px > 0
    return float(radii[-1 if growing.all() else growing.argmin()])


def _on_unit_plane(ideal: Floats) -> Floats:
    flat = ideal.reshape(-1, 2)
    return np.column_stack([flat, np.ones(len(flat))])
