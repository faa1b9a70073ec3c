"""The kinds of lens. Only their formulas are elsewhere, compiled in `camera.distort`."""

from typing import Protocol

import numpy as np

from psom.arrays import Floats

WIDEST_START_RAD = 1.5  # off the axis, for the first guess of a fisheye's ray

# What a fit may change: the focal length, log aspect, the principal point, k1, k2, p1, p2, k3, and
# the depth's log gain and its offset in mm. Lengths in px count in focal lengths.
# The focal length is no log, so that its trade against the distance is a straight valley.
OPTICS_SIZE = 11
LENS_SIZE = 9  # those of them that are not the depth's


class LensModel(Protocol):
    @property
    def fitted(self) -> Floats:
        """1 for each of the first nine offsets of `Optics.changed` that it has."""

    @property
    def usual_focals(self) -> tuple[float, ...]:
        """The focal lengths to try for a first guess, in widths of the image."""

    def coefficients(self, distortion: tuple[float, ...]) -> Floats:
        """As OpenCV lists them, from k1, k2, p1, p2, k3, k4, k5 and k6."""

    def undistorted(self, centred: Floats) -> Floats:
        """The point on the plane z = 1 for (..., 2) focal lengths from the axis."""


class Brown:
    """The ordinary lens: a pinhole with radial and tangential distortion."""

    fitted = np.ones(9)
    usual_focals: tuple[float, ...] = 0.55, 0.9, 1.5, 2.6, 5.0

    def coefficients(self, distortion: tuple[float, ...]) -> Floats:
        return np.array(distortion if any(distortion[5:]) else distortion[:5], dtype=np.float64)

    def undistorted(self, centred: Floats) -> Floats:
        return centred


class KannalaBrandt:
    """A fisheye: the distance from the axis follows a ray's angle, and not its tangent."""

    fitted = np.array([1.0, 1, 1, 1, 1, 1, 0, 0, 1])
    usual_focals: tuple[float, ...] = 0.27, 0.38

    def coefficients(self, distortion: tuple[float, ...]) -> Floats:
        return np.array(distortion[:2] + distortion[4:6], dtype=np.float64)

    def undistorted(self, centred: Floats) -> Floats:
        angle = np.linalg.norm(centred, axis=-1, keepdims=True) + 1e-12
        return centred * np.tan(np.minimum(angle, WIDEST_START_RAD)) / angle


BROWN: LensModel = Brown()
FISHEYE: LensModel = KannalaBrandt()
