"""OpenCV, which is optional: only boards and images of the room need it."""

from typing import Any

from psom.errors import InputError


def opencv() -> Any:
    try:
        import cv2
    except ImportError as error:
        raise InputError(
            f"Boards need OpenCV ({error}). Install psom with its `opencv` extra. If you already "
            "have a `cv2`, such as opencv-python's, skip the extra, which would break it, and "
            "install psom beside that one."
        ) from None
    return cv2


def tag_dictionary(name: str) -> Any:
    """OpenCV's dictionary for a name in `targets.DICTIONARIES`."""
    aruco = opencv().aruco
    name = name.upper()
    code = getattr(aruco, f"DICT_{name}" if "_" in name else f"DICT_APRILTAG_{name}")
    return aruco.getPredefinedDictionary(code)
