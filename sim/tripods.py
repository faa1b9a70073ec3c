"""Cameras on tripods that keep the paper's constraints.

Focal length, height and twist are fixed, and pan and tilt keep one landmark on one pixel. That
leaves each camera two free numbers: its place on the floor.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from psom.arrays import Flags, Floats, frozen
from psom.core.lattice import Lattice
from psom.errors import InputError, unknown_name
from psom.rig.geometry.camera import Camera, Lens
from psom.sim.sections import CameraSettings

_AIM_TOLERANCE_PX = 1e-3


@dataclass(frozen=True)
class Tripod:
    """Where a camera stands, and how it departs from the constraints.

    Attributes:
        place: outward and sideways in its grid, whose edges are at -1 and 1.
        raise_mm, twist_deg: errors made before it is aimed at the landmark.
        pan_deg, tilt_deg: a bump after that, to the right and upwards in the image.
    """

    place: tuple[float, float] = (0.0, 0.0)
    raise_mm: float = 0.0
    twist_deg: float = 0.0
    pan_deg: float = 0.0
    tilt_deg: float = 0.0

    def __post_init__(self) -> None:
        vars(self)["place"] = tuple(self.place)  # Given a list, it could not be a key.

    def bumped(self, angle_deg: float, direction_deg: float = 0.0) -> "Tripod":
        """Turned further off its aim: direction 0 is to the right, and 90 is upwards."""
        direction = math.radians(direction_deg)
        return replace(
            self,
            pan_deg=self.pan_deg + angle_deg * math.cos(direction),
            tilt_deg=self.tilt_deg + angle_deg * math.sin(direction),
        )


@dataclass(frozen=True)
class Setup:
    """One tripod per camera. The label names it in recordings and picks its random draws."""

    label: str
    tripods: Mapping[str, Tripod]

    def changed(self, camera: str, **changes: Any) -> "Setup":
        """The same set-up with other values for fields of one camera's Tripod."""
        return self._with(camera, replace(self._tripod(camera), **changes))

    def bumped(self, camera: str, angle_deg: float, direction_deg: float = 0.0) -> "Setup":
        return self._with(camera, self._tripod(camera).bumped(angle_deg, direction_deg))

    def labelled(self, label: str) -> "Setup":
        return replace(self, label=label)

    def _tripod(self, camera: str) -> Tripod:
        if camera not in self.tripods:
            raise unknown_name("camera", camera, self.tripods)
        return self.tripods[camera]

    def _with(self, camera: str, tripod: Tripod) -> "Setup":
        return replace(self, tripods={**self.tripods, camera: tripod})


@cache
def unit_nodes(shape: tuple[int, ...], spacing: str = "even") -> Floats:
    """Nodes (*shape, ndim) of an "even" or "chebyshev" lattice over [-1, 1]."""
    family = Lattice.chebyshev if spacing == "chebyshev" else Lattice.regular
    return frozen(family(shape).grid())


class TripodGrid:
    """One camera and the level rectangle in which its tripod may stand."""

    def __init__(self, settings: CameraSettings, workspace_centre_mm: Floats, spacing: str) -> None:
        self.settings = settings
        self._spacing = spacing
        bearing = math.radians(settings.bearing_deg)
        cos, sin = math.cos(bearing), math.sin(bearing)
        self._axes = np.array([[cos, sin, 0], [-sin, cos, 0]])
        self._half_size_mm = np.array(settings.grid_size_mm) / 2
        self._middle_mm = workspace_centre_mm + settings.distance_mm * self._axes[0]
        self._middle_mm[2] += settings.height_mm

        middle_px = (np.array(settings.image_px) - 1) / 2
        cx_px, cy_px = (middle_px + settings.principal_offset_px).tolist()
        distortion = (settings.k1, settings.k2, settings.p1, settings.p2)
        self.lens = Lens(settings.focal_px, settings.focal_px, cx_px, cy_px, *distortion)
        self.fold_radius = fold_radius(self.lens)
        self.landmark_mm = workspace_centre_mm + settings.landmark_offset_mm
        self.landmark_px = middle_px + settings.landmark_offset_px
        self._landmark_ideal = self.lens.ideal(self.landmark_px)
        miss_px = np.abs(self.lens.pixels(self._landmark_ideal) - self.landmark_px).max()
        if not (miss_px < _AIM_TOLERANCE_PX and self.in_lens(self._landmark_ideal)):
            raise InputError(
                "With cameras.k1 and k2, no ray reaches cameras.landmark_offset_px. Lower the "
                "offset or the distortion."
            )

    def node_places(self) -> Floats:
        """The places (nodes, 2) of the investment phase."""
        return unit_nodes(self.settings.nodes, self._spacing).reshape(-1, 2)

    def centre_mm(self, place: ArrayLike) -> Floats:
        """The optical centres (..., 3) at places (..., 2)."""
        return self._middle_mm + (np.asarray(place) * self._half_size_mm) @ self._axes

    def place_of(self, position_mm: ArrayLike) -> Floats:
        """The places (..., 2) above or below points (..., 2 or 3)."""
        offset_mm = np.asarray(position_mm)[..., :2] - self._middle_mm[:2]
        return offset_mm @ self._axes[:, :2].T / self._half_size_mm

    def nearest_to_robot_mm(self) -> Floats:
        """The optical centre (3,) in the rectangle that is nearest to the z axis."""
        return self.centre_mm(np.clip(self.place_of(np.zeros(2)), -1, 1))

    def outline_mm(self) -> Floats:
        """The corners (4, 3), in order around the rectangle."""
        return self.centre_mm([[-1, -1], [1, -1], [1, 1], [-1, 1]])

    @lru_cache(maxsize=512)  # noqa: B019  Each recording of a set-up asks for its cameras again.
    def camera(self, tripod: Tripod) -> Camera:
        centre_mm = self.centre_mm(tripod.place)
        centre_mm[2] += tripod.raise_mm
        twist = _turn(0, 0, self.settings.twist_deg + tripod.twist_deg)
        level = level_aim(self.landmark_mm - centre_mm, twist @ (*self._landmark_ideal, 1))
        bump = _turn(tripod.tilt_deg, tripod.pan_deg, 0)
        return Camera(self.lens, (twist @ bump).T @ level, centre_mm)

    def in_lens(self, ideal: Floats) -> Flags:
        """Whether the lens passes rays (..., 2); its polynomial folds wider ones back in."""
        return np.hypot(ideal[..., 0], ideal[..., 1]) < self.fold_radius

    def in_frame(self, local_mm: Floats, radius_mm: float = 0.0) -> Flags:
        """Whether whole balls at (..., 3) of the camera frame lie in the image."""
        depth_mm = np.where(local_mm[..., 2:] > radius_mm, local_mm[..., 2:], np.nan)
        ideal = local_mm[..., :2] / depth_mm
        radius = radius_mm / depth_mm * np.sqrt(1 + ideal * ideal)
        low_px, high_px = self.lens.pixels(ideal - radius), self.lens.pixels(ideal + radius)
        inside = (low_px >= 0) & (high_px <= np.array(self.settings.image_px) - 1)
        return inside[..., 0] & inside[..., 1] & self.in_lens(ideal)


def fold_radius(lens: Lens) -> float:
    """The least r at which r (1 + k1 r^2 + k2 r^4) stops growing."""
    roots = np.roots([5 * lens.k2, 3 * lens.k1, 1])
    return math.sqrt(min((r2.real for r2 in roots if not r2.imag and r2.real > 0), default=np.inf))


def _turn(x_deg: float, y_deg: float, z_deg: float) -> Floats:
    """The rotation with this rotation vector, by Rodrigues' formula."""
    x, y, z = map(math.radians, (x_deg, y_deg, z_deg))
    angle = math.hypot(x, y, z)
    if not angle:
        return np.eye(3)
    cross = np.array([[0, -z, y], [z, 0, -x], [-y, x, 0]]) / angle
    return np.eye(3) + math.sin(angle) * cross + (1 - math.cos(angle)) * cross @ cross


def level_aim(toward: Floats, ray: Floats) -> Floats:
    """world2cam with a level x axis, which turns the world direction `toward` onto `ray`."""
    right, down, forward = ray / math.hypot(*ray)
    rise = toward[2] / (math.hypot(*toward) or 1) / math.hypot(down, forward)
    tilt = math.asin(min(max(rise, -1), 1)) + math.atan2(down, forward)
    cos_tilt, sin_tilt = math.cos(tilt), math.sin(tilt)
    pan = math.atan2(toward[1], toward[0]) + math.atan2(right, forward * cos_tilt + down * sin_tilt)
    cos, sin = math.cos(pan), math.sin(pan)
    return np.array(
        [
            [sin, -cos, 0],
            [sin_tilt * cos, sin_tilt * sin, -cos_tilt],
            [cos_tilt * cos, cos_tilt * sin, sin_tilt],
        ]
    )
