"""Lenses from the files of ROS, OpenCV, Kalibr and RealSense."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from psom.arrays import Floats
from psom.errors import InputError
from psom.files import PathLike
from psom.rig.geometry.camera import Lens
from psom.rig.io.documents import by_key, documents, numbers_in

_MATRIX_KEYS = ("cameramatrix", "k", "mtx", "intrinsicmatrix", "intrinsics")
_DISTORTION_KEYS = (
    *("distortioncoefficients", "distcoeffs", "distcoeff", "d", "dist"),
    *("distortioncoeffs", "distcoefs", "coeffs", "distortion"),
)
# RealSense projects by all three of its Brown-Conrady models as OpenCV does, but for a product of
# the radial and the tangential terms. Its "inverse" one is inverse in name only.
_ORDINARY = (
    *("plumb_bob", "rational_polynomial", "radtan", "radial_tangential", "none"),
    *("brown_conrady", "modified_brown_conrady", "inverse_brown_conrady"),
)
_FISHEYE = ("equidistant", "equi", "fisheye", "kannala_brandt4")
_REALSENSE_CODES = {"0": "none", **dict.fromkeys("124", "brown_conrady"), "5": "kannala_brandt4"}
_LARGEST_SKEW = 1e-3  # of the focal length; a fit absorbs that much
_DEEPEST = 3  # levels of keys, as in cameras: left: intrinsics:


def read_lens(path: PathLike, camera: str = "") -> Lens:
    """The lens in a file of ROS, OpenCV, Kalibr or RealSense; docs/files.md lists the forms.

    It describes the raw image, not the rectified one. Of an echo, the first message counts.

    Args:
        path: the file. `camchain.yaml#cam1` takes the lens under that key.
        camera: of several lenses in the file, the one under this key.
    """
    file, _, key = os.fspath(path).rpartition("#")
    if not file or Path(path).exists():
        file, key = os.fspath(path), ""
    lenses = next(filter(None, (dict(_lenses(each)) for each in documents(file))), {})
    if not lenses:
        raise InputError(
            f"{file}: it has no camera_matrix, K, intrinsics, or fx and fy. Give a lens in the "
            "form of ROS, OpenCV, Kalibr or RealSense."
        )
    chosen = [*lenses]
    if key or len(lenses) > 1:
        chosen = [keys for keys in lenses if (key or camera) in (keys, *keys.split("."))]
    if len(chosen) != 1:
        raise InputError(
            f"{file} has the lenses {', '.join(lenses)}. Choose one, as in {file}#{min(lenses)}."
        )
    try:
        return lens_of(lenses[chosen[0]])
    except InputError as error:
        raise InputError(f"{file}: {error}") from None


def _lenses(entry: Any, *keys: str) -> Iterator[tuple[str, dict[str, Any]]]:
    """The mappings that hold a lens, by the keys above them."""
    if not isinstance(entry, dict) or len(keys) > _DEEPEST:
        return
    fields = by_key(entry)
    given = [fields[key] for key in _MATRIX_KEYS if key in fields]
    if "fx" in fields or any(not isinstance(each, dict) or "data" in each for each in given):
        yield ".".join(keys), entry
    else:
        for key, inner in entry.items():
            yield from _lenses(inner, *keys, key)


def lens_of(entry: dict[str, Any]) -> Lens:
    """From the fields of one camera, such as those of a `camera_info` message."""
    fields = by_key(entry)
    if (kind := str(fields.get("cameramodel", ""))) in ("omni", "ds", "eucm"):
        raise InputError(f"Kalibr's model {kind} is not among those here. Use pinhole-equi.")
    matrix = _matrix(fields)
    if len(matrix) == 9 and not matrix.any():
        raise InputError(
            "the camera matrix is zero, which is how ROS marks an uncalibrated camera."
        )
    if len(matrix) != 9 or list(matrix[[3, 6, 7, 8]]) != [0, 0, 0, 1] or not matrix[[0, 4]].all():
        raise InputError("the camera matrix must be fx, 0, cx, 0, fy, cy, 0, 0, 1, row by row.")
    fx, skew, cx, _, fy, cy = matrix[:6].tolist()
    if abs(skew) > _LARGEST_SKEW * abs(fx):
        raise InputError(f"the camera matrix has a skew of {skew:g}, and lenses here have none.")
    roi = fields.get("roi")
    offsets = [roi.get(f"{axis}_offset", "0") for axis in "xy"] if isinstance(roi, dict) else []
    binning = [fields.get(f"binning{axis}", "0") for axis in "xy"]
    if {*map(str, offsets)} - {"0"} or {*map(str, binning)} - {"0", "1"}:
        raise InputError(
            "the image is binned or cropped, so this matrix is not that of its pixels."
        )
    terms = _numbers(fields, _DISTORTION_KEYS, "distortion_coefficients (or D, coeffs)").tolist()
    fisheye = _is_fisheye(fields, terms)
    most = 4 if fisheye else 8
    if len(terms) not in (0, 4, 5, 8, 12, 14) or any(terms[most:]):
        raise InputError(
            f"it has {len(terms)} distortion coefficients. A fisheye lens has 4, and any other "
            "4, 5 or 8: thin prisms and tilted sensors are not modelled."
        )
    terms = [*terms[:2], 0.0, 0.0, *terms[2:4]] if fisheye else terms[:8]
    return Lens(fx, fy, cx, cy, *terms)._replace(fisheye=fisheye)


def _matrix(fields: dict[str, Any]) -> Floats:
    if fields.keys() & _MATRIX_KEYS:
        numbers = _numbers(fields, _MATRIX_KEYS, "camera_matrix (or K)")
        if len(numbers) != 4:  # Kalibr lists fx, fy, cx and cy.
            return numbers
    else:
        keys = ("fx",), ("fy",), ("ppx", "cx"), ("ppy", "cy")
        numbers = np.hstack([_numbers(fields, each, " or ".join(each)) for each in keys])
    return Lens(*numbers).matrix.ravel() if len(numbers) == 4 else numbers


def _is_fisheye(fields: dict[str, Any], terms: list[float]) -> bool:
    # Other than beside RealSense's coefficients, a "model" may be the camera's make.
    model = str(
        fields.get("distortionmodel", fields.get("model", "") if "coeffs" in fields else "")
    )
    if model := re.sub(r"^(rs2_)?distortion_", "", re.sub(r"\W+", "_", model.lower()).strip("_")):
        if (model := _REALSENSE_CODES.get(model, model)) not in (*_ORDINARY, *_FISHEYE):
            known = ", ".join([*_ORDINARY, *_FISHEYE])
            raise InputError(f"its distortion_model must be one of {known}, not {model[:40]}.")
        return model in _FISHEYE
    if "fisheyemodel" not in fields and len(terms) == 4 and any(terms):
        raise InputError(
            "4 distortion coefficients may be a fisheye's or an ordinary lens's. Add the entry "
            "`distortion_model: equidistant` or `distortion_model: plumb_bob`."
        )
    return str(fields.get("fisheyemodel")).lower() in ("1", "true")  # as in OpenCV's sample


def _numbers(fields: dict[str, Any], keys: tuple[str, ...], name: str) -> Floats:
    entry = next((fields[key] for key in keys if key in fields), None)
    if entry is None:
        raise InputError(f"it has no {name}.")
    if (numbers := numbers_in(entry)) is None:
        raise InputError(f"its {name} must be finite numbers.")
    return numbers
