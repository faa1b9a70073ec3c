"""Corners of a room that can be recognised in a later image, by ORB (Rublee et al., 2011)."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from psom.arrays import Floats, Integers
from psom.rig.detection.frames import as_grey
from psom.rig.detection.opencv import opencv

_MOST, _LEAST_QUALITY, _APART_PX = 800, 0.002, 10
_PATCH_PX = 31.0
_MOST_BITS = 60  # of 256, in which two descriptors of one corner differ


class Features(NamedTuple):
    """Pixels (n, 2) with their descriptors (n, 32)."""

    pixels: Floats
    descriptors: NDArray[np.uint8]

    @classmethod
    def of(cls, image: NDArray[np.uint8]) -> "Features":
        """Described upright and at one size, as a knock hardly turns or zooms an image."""
        cv2, grey = opencv(), as_grey(image)
        halved = cv2.pyrDown(grey)
        corners = cv2.goodFeaturesToTrack(halved, _MOST, _LEAST_QUALITY, _APART_PX / 2)
        if corners is None:
            return cls(np.empty((0, 2)), np.empty((0, 32), np.uint8))
        points = [cv2.KeyPoint(u, v, _PATCH_PX, 0.0) for u, v in (2 * corners[:, 0]).tolist()]
        points, descriptors = cv2.ORB_create().compute(grey, points)
        if not points:
            return cls(np.empty((0, 2)), np.empty((0, 32), np.uint8))
        return cls(_refined(grey, cv2.KeyPoint_convert(points)), descriptors)


def matched(one: NDArray[np.uint8], other: NDArray[np.uint8]) -> tuple[Integers, Integers]:
    """The descriptors of each that are each other's nearest."""
    cv2 = opencv()
    found = cv2.BFMatcher(cv2.NORM_HAMMING, True).match(one, other) if len(one) * len(other) else ()
    pairs = [(each.queryIdx, each.trainIdx) for each in found if each.distance < _MOST_BITS]
    firsts, seconds = np.array(pairs, np.int64).reshape(-1, 2).T
    return firsts, seconds


def _refined(grey: NDArray[np.uint8], pixels: NDArray[np.float32]) -> Floats:
    cv2 = opencv()
    ending = cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 10, 0.02
    return cv2.cornerSubPix(grey, pixels, (5, 5), (-1, -1), ending).reshape(-1, 2).astype(float)
