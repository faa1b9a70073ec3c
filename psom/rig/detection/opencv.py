"""OpenCV, which is optional: only boards and images of the room need it."""

from functools import cache
from typing import Any

import numpy as np

from psom.errors import InputError

# Tag 0 of each family as its official image shows it: row by row, with 1 for white.
_FIRST_APRILTAGS = {"16h5": 0x231B, "25h9": 0x155CBF1, "36h10": 0x1CA92A687, "36h11": 0xD5D628584}


def opencv(needed_for: str = "boards and images of the room") -> Any:
    try:
        import cv2
    except ImportError as error:
        raise InputError(
            f"OpenCV is needed for {needed_for} ({error}). Install psom with its `opencv` extra. "
            "If you already have a `cv2`, such as opencv-python's, skip the extra, which would "
            "break it, and install psom beside that one."
        ) from None
    return cv2


@cache
def tag_dictionary(name: str) -> Any:
    """OpenCV's dictionary for a name in `targets.DICTIONARIES`.

    AprilTags are half a turn from their official images, as in OpenCV up to 5.1, whichever is
    installed. Stored models and printed boards depend on that.
    """
    aruco = opencv().aruco
    code = getattr(aruco, f"DICT_{'APRILTAG_' * (name in _FIRST_APRILTAGS)}{name.upper()}")
    dictionary = aruco.getPredefinedDictionary(code)
    size, tags = dictionary.markerSize, dictionary.bytesList[:, None]
    first = aruco.Dictionary.getBitsFromByteList(tags[0], size)
    if int("".join(map(str, first.ravel())), 2) != _FIRST_APRILTAGS.get(name):
        return dictionary
    turned = (aruco.Dictionary.getBitsFromByteList(tag, size)[::-1, ::-1].copy() for tag in tags)
    codes = np.vstack([*map(aruco.Dictionary.getByteListFromBits, turned)])
    return aruco.Dictionary(codes, size, dictionary.maxCorrectionBits)
