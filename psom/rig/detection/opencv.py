"""OpenCV, which is optional: only boards and video need it."""

from typing import Any

from psom.errors import InputError


def opencv() -> Any:
    try:
        import cv2
    except ImportError as error:
        raise InputError(
            f"Boards and video need OpenCV ({error}). Install psom with its `opencv` extra, "
            "or run: pip install opencv-python-headless"
        ) from None
    return cv2


def tag_dictionary(name: str) -> Any:
    """OpenCV's dictionary for a name in `targets.DICTIONARIES`."""
    aruco = opencv().aruco
    name = name.upper()
    code = getattr(aruco, f"DICT_{name}" if "_" in name else f"DICT_APRILTAG_{name}")
    return aruco.getPredefinedDictionary(code)
