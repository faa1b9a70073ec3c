"""Cameras in OpenCV's conventions, and the one projection with its Jacobians.

The camera frame has x to the right, y down and z forward. Pixel (0, 0) is the centre of the
top-left pixel. With (x, y) on the plane z = 1 and r² = x² + y²,

    u = fx (x g + 2 p1 x y + p2 (r² + 2 x²)) + cx,      v likewise,

where g = (1 + k1 r² + k2 r⁴ + k3 r⁶) / (1 + k4 r² + k5 r⁴ + k6 r⁶) for Brown's model. For a fisheye
(Kannala and Brandt, 2006), g = t (1 + k1 t² + k2 t⁴ + k3 t⁶ + k4 t⁸) / r, with t = atan r.
"""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from psom.arrays import Floats
from psom.core.kernel.jit import compiled, entry_point
from psom.core.kernel.lanes import sqrt
from psom.core.kernel.trigonometry import atan
from psom.rig.geometry.lens_models import BROWN, FISHEYE, LensModel
from psom.rig.geometry.poses import Pose

# What a fit may change: the focal length, log aspect, the principal point, k1, k2, p1, p2, k3, and
# the depth's log gain and its offset in mm. Lengths in px count in focal lengths.
# The focal length is no log, so that its trade against the distance is a straight valley.
OPTICS_SIZE = 11
LENS_SIZE = 9  # those of them that are not the depth's

_LEAST_ZOOM = 0.02
_MOST_LOG = 20.0  # of a gain; a fit to nonsense could overflow
_UNDISTORT_STEPS = 8
_WIDEST_DEG = 89.0
_AT_REST = Pose.shift(np.zeros((1, 3)))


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


@compiled
def distort(optics: Floats, x: Any, y: Any) -> tuple[Any, Any, Any]:
    """The lens at a point on the plane z = 1, given as numbers or as lanes.

    Returns (u, v) from the principal point, the derivatives ((du/dx, du/dy), (dv/dx, dv/dy)), and
    the factors (base, s) of g = base * polynomial(s), which `per_optics_at` takes.
    """
    fx, fy, k1, k2, p1, p2 = optics[0], optics[1], optics[4], optics[5], optics[6], optics[7]
    k3, k4, k5, k6 = optics[8], optics[9], optics[10], optics[11]
    r2 = x * x + y * y
    # The slope is dg / d(r²).
    if optics[12] > 0:
        r = sqrt(r2 + 1e-12)
        base = atan(r) / r
        s = base * base * r2
        poly = 1.0 + s * (k1 + s * (k2 + s * (k3 + s * k4)))
        along = 1.0 + s * (3 * k1 + s * (5 * k2 + s * (7 * k3 + s * (9 * k4))))
        slope = (along / (1.0 + r * r) - base * poly) / (2.0 * r * r)
    else:
        s, base = r2, 1.0 + r2 * (k4 + r2 * (k5 + r2 * k6))
        poly = 1.0 + s * (k1 + s * (k2 + s * k3))
        slope = k1 + s * (2 * k2 + s * (3 * k3))
        if k4 or k5 or k6:
            base = 1.0 / base
            slope = base * (slope - poly * base * (k4 + s * (2 * k5 + s * (3 * k6))))
    g, xy = base * poly, x * y
    u = fx * (x * g + 2 * p1 * xy + p2 * (r2 + 2.0 * x * x))
    v = fy * (y * g + 2 * p2 * xy + p1 * (r2 + 2.0 * y * y))
    across = 2.0 * (slope * xy + p1 * x + p2 * y)
    of_u = fx * (g + 2.0 * slope * x * x + 2 * p1 * y + 6 * p2 * x), fx * across
    of_v = fy * across, fy * (g + 2.0 * slope * y * y + 2 * p2 * x + 6 * p1 * y)
    return (u, v), (of_u, of_v), (base, s)


@compiled
def per_optics_at(optics: Floats, axis: int, x: Any, y: Any, centred: Any, factors: Any) -> Any:
    """The derivatives of u (axis 0) or v along the first LENS_SIZE offsets, from `distort`."""
    focal, own, zero = optics[axis], y if axis else x, 0.0 * x
    radial, s = focal * own * factors[0] * factors[1], factors[1]
    mixed, square = 2 * focal * x * y, focal * (x * x + y * y + 2.0 * own * own)
    zoom, k2 = centred * (1 / optics[0]), radial * s
    if axis:
        return zoom, centred, zero, zero + 1.0, radial, k2, square, mixed, k2 * s
    return zoom, zero, zero + 1.0, zero, radial, k2, mixed, square, k2 * s


def project_into(
    optics: Floats,
    rotation: Floats,
    shift: Floats,
    points: Floats,
    readings: Floats,
    jacobian: Floats,
) -> None:
    """`Optics.linearised`, for compiled callers."""
    gain, per_optics = optics[13], jacobian.shape[3] >= 6 + OPTICS_SIZE
    for pose in range(len(readings)):
        own = pose if len(points) > 1 else 0
        for n in range(readings.shape[1]):
            px, py, pz = points[own, n, 0], points[own, n, 1], points[own, n, 2]
            tx = rotation[pose, 0, 0] * px + rotation[pose, 0, 1] * py + rotation[pose, 0, 2] * pz
            ty = rotation[pose, 1, 0] * px + rotation[pose, 1, 1] * py + rotation[pose, 1, 2] * pz
            tz = rotation[pose, 2, 0] * px + rotation[pose, 2, 1] * py + rotation[pose, 2, 2] * pz
            x, y, z = tx + shift[pose, 0], ty + shift[pose, 1], tz + shift[pose, 2]
            # A trial pose may put a point behind the camera. Its pixel must be finite and far off.
            nearest = 1e-3 * (abs(x) + abs(y) + abs(z)) + 1e-12
            z = z if z > nearest else nearest
            x, y = x / z, y / z
            centred, slopes, factors = distort(optics, x, y)
            for axis in range(readings.shape[2]):
                if axis == 2:
                    readings[pose, n, 2] = gain * z + optics[14]
                    dx, dy, dz = 0.0, 0.0, gain
                    if per_optics:
                        jacobian[pose, n, 2, 15], jacobian[pose, n, 2, 16] = gain * z, 1.0
                else:
                    readings[pose, n, axis] = centred[axis] + optics[2 + axis]
                    dx, dy = slopes[axis][0] / z, slopes[axis][1] / z
                    dz = -dx * x - dy * y
                    if per_optics:
                        along = per_optics_at(optics, axis, x, y, centred[axis], factors)
                        for offset in range(LENS_SIZE):
                            jacobian[pose, n, axis, 6 + offset] = along[offset]
                if jacobian.shape[3]:
                    jacobian[pose, n, axis, 0] = ty * dz - tz * dy
                    jacobian[pose, n, axis, 1] = tz * dx - tx * dz
                    jacobian[pose, n, axis, 2] = tx * dy - ty * dx
                    jacobian[pose, n, axis, 3] = dx
                    jacobian[pose, n, axis, 4] = dy
                    jacobian[pose, n, axis, 5] = dz


_project = entry_point(project_into)
