"""Cameras in the files of OpenCV (in mm), and of ROS and Open3D (in m)."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import yaml

from psom.arrays import Floats
from psom.errors import InputError
from psom.files import PathLike
from psom.rig.geometry.camera import Lens, Optics
from psom.rig.geometry.poses import Pose, log
from psom.rig.io.tables.options import MM_PER_UNIT
from psom.text import read_text

ImageSize = tuple[int, int]
UNKNOWN_SIZE = (0, 0)

_LONGEST_NAME = 60
_MATRIX_KEYS = ("cameramatrix", "k", "mtx")
_DISTORTION_KEYS = ("distortioncoefficients", "distcoeffs", "distcoeff", "d", "dist")
_IS_FISHEYE = {"plumb_bob": False, "rational_polynomial": False, "equidistant": True}
_LARGEST_SKEW = 1e-3  # of the focal length; a fit absorbs that much
_CAMERA_HEAD = """\
# From parent_frame to the camera, in mm: p_camera = R * p_parent + tvec, with R = Rodrigues(rvec).
# cam2parent is the inverse. The camera frame has x to the right, y down and z forward, and pixel
# (0, 0) is the centre of the top-left pixel.
"""
_TARGET_HEAD = """\
# From the target to parent_frame, in mm: p_parent = R * (scale * p_target) + tvec, where p_target
# is a point as recorded, or zero for a light. A pose sensor's positions take the same scale.
"""


def read_lens(path: PathLike) -> Lens:
    """The lens in a ROS `camera_info` file, an echo of that topic, or OpenCV's YAML.

    It describes the raw image, not the rectified one. Of an echo, the first message counts.
    """
    fields = next(yaml_messages(path), {})
    try:
        return _lens({key.lower().replace("_", ""): value for key, value in fields.items()})
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def yaml_messages(path: PathLike) -> Iterator[dict[str, Any]]:
    """The mappings in a file of YAML documents, with every value as text."""
    try:
        # OpenCV's "%YAML:1.0" is no YAML, and only the base loader takes its tags.
        text = re.sub(r"(?m)^%YAML.*", "", read_text(path)).expandtabs()
        yield from (each for each in yaml.load_all(text, yaml.BaseLoader) if isinstance(each, dict))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except (yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        where = f" at line {mark.line + 1}: {getattr(error, 'problem', '')}" if mark else ""
        raise InputError(f"{path} is not valid YAML{where}.") from error


def _lens(fields: dict[str, Any]) -> Lens:
    matrix = _numbers(fields, _MATRIX_KEYS, "camera_matrix (or K)")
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
    if any(each != "0" for each in offsets) or any(each not in ("0", "1") for each in binning):
        raise InputError(
            "the image is binned or cropped, so this matrix is not that of its pixels."
        )
    terms = _numbers(fields, _DISTORTION_KEYS, "distortion_coefficients (or D)").tolist()
    fisheye = _is_fisheye(fields, terms)
    most = 4 if fisheye else 8
    if len(terms) not in (0, 4, 5, 8, 12, 14) or any(terms[most:]):
        raise InputError(
            f"it has {len(terms)} distortion coefficients. A fisheye lens has 4, and any other "
            "4, 5 or 8: thin prisms and tilted sensors are not modelled."
        )
    terms = [*terms[:2], 0.0, 0.0, *terms[2:4]] if fisheye else terms[:8]
    return Lens(fx, fy, cx, cy, *terms)._replace(fisheye=fisheye)


def _is_fisheye(fields: dict[str, Any], terms: list[float]) -> bool:
    if model := fields.get("distortionmodel"):
        if not isinstance(model, str) or model.lower() not in _IS_FISHEYE:
            raise InputError(f"its distortion_model must be one of {', '.join(_IS_FISHEYE)}.")
        return _IS_FISHEYE[model.lower()]
    if "fisheyemodel" not in fields and len(terms) == 4 and any(terms):
        raise InputError(
            "4 distortion coefficients may be a fisheye's or an ordinary lens's. Add the line "
            "`distortion_model: equidistant` or `distortion_model: plumb_bob`."
        )
    return fields.get("fisheyemodel") in ("1", "true")  # as OpenCV's calibration sample writes


def _numbers(fields: dict[str, Any], keys: tuple[str, ...], name: str) -> Floats:
    entry = next((fields[key] for key in keys if key in fields), None)
    if entry is None:
        raise InputError(f"it has no {name}. Give a ROS camera_info or an OpenCV YAML file.")
    listed: Any = entry.get("data") if isinstance(entry, dict) else entry
    with suppress(TypeError, ValueError):
        rows = [row if isinstance(row, list) else [row] for row in listed]
        numbers = np.array([float(cell) for row in rows for cell in row])
        if isinstance(listed, list) and np.isfinite(numbers).all():
            return numbers
    raise InputError(f"its {name} is not a list of finite numbers.")


def safe_names(cameras: Iterable[str]) -> dict[str, str]:
    """For each camera a distinct name that is valid as a file name and as a ROS name."""
    names: dict[str, str] = {}
    for camera in cameras:
        name = re.sub(r"[^A-Za-z0-9]+", "_", camera).strip("_")[:_LONGEST_NAME]
        if not name[:1].isalpha():
            name = f"cam{name}"
        while name.lower() in map(str.lower, names.values()):
            name += "_"
        names[camera] = name
    return names


def opencv_yaml(
    name: str, optics: Optics | None, parent2cam: Pose, parent: str, size: ImageSize
) -> str:
    """Intrinsics and pose for `cv2.FileStorage`. A pose sensor has no optics."""
    head, fields = _CAMERA_HEAD, dict[str, Any](camera_name=name)
    if optics is not None:
        head += f"# Project with cv2.{'fisheye.' * optics.lens.fisheye}projectPoints.\n"
        fields |= {"image_width": size[0], "image_height": size[1]}
        fields["camera_matrix"] = optics.lens.matrix
        fields["distortion_model"] = _distortion_model(optics.lens)
        fields["distortion_coefficients"] = optics.lens.distortion[None]
        if optics.depth:
            head += "# A depth d in mm means z = depth_scale * d + depth_offset_mm.\n"
            gain, offset_mm = optics.depth
            fields |= {"depth_scale": 1 / gain, "depth_offset_mm": -offset_mm / gain}
    fields |= _pose_fields(parent2cam, parent) | {"cam2parent": _matrix(parent2cam.inverse())}
    return _file_storage(head, fields)


def target_yaml(target2parent: Pose, scale: float, parent: str) -> str:
    """Where the target sits, for `cv2.FileStorage`."""
    return _file_storage(_TARGET_HEAD, _pose_fields(target2parent, parent) | {"scale": scale})


def camera_info_yaml(name: str, lens: Lens, size: ImageSize) -> str:
    """Intrinsics for ROS's `camera_info_manager`, as of a camera that is in no stereo pair."""

    def entry(matrix: Floats) -> dict[str, object]:
        return {"rows": len(matrix), "cols": matrix.shape[1], "data": matrix.ravel().tolist()}

    fields = {
        "image_width": size[0],
        "image_height": size[1],
        "camera_name": name,
        "camera_matrix": entry(lens.matrix),
        "distortion_model": _distortion_model(lens),
        "distortion_coefficients": entry(lens.distortion[None]),
        "rectification_matrix": entry(np.eye(3)),
        "projection_matrix": entry(lens.matrix @ np.eye(3, 4)),
    }
    return yaml.safe_dump(fields, sort_keys=False, default_flow_style=None)


def open3d_json(lens: Lens, parent2cam: Pose, size: ImageSize) -> str:
    """Open3D's PinholeCameraParameters, which has no distortion and lists matrices by column."""
    matrix = lens.matrix.T.ravel().tolist()
    fields = {
        "class_name": "PinholeCameraParameters",
        "extrinsic": _matrix(parent2cam, "m").T.ravel().tolist(),
        "intrinsic": {"width": size[0], "height": size[1], "intrinsic_matrix": matrix},
        "version_major": 1,
        "version_minor": 0,
    }
    return json.dumps(fields, indent=2) + "\n"


def _pose_fields(pose: Pose, parent: str) -> dict[str, Any]:
    rvec, tvec = log(pose.rotation)[:, None], pose.translation_mm[:, None]
    return {"parent_frame": parent, "rvec": rvec, "tvec": tvec, "R": pose.rotation}


def _matrix(pose: Pose, unit: str = "mm") -> Floats:
    upper = np.column_stack([pose.rotation, pose.translation_mm / MM_PER_UNIT[unit]])
    return np.vstack([upper, [0, 0, 0, 1]])


def _file_storage(comment: str, fields: Mapping[str, Any]) -> str:
    lines = []
    for key, value in fields.items():
        if isinstance(value, np.ndarray):
            lines += [
                f"{key}: !!opencv-matrix",
                f"  rows: {len(value)}",
                f"  cols: {value.shape[1]}",
            ]
            lines += ["  dt: d", f"  data: [{', '.join(f'{cell:.12e}' for cell in value.flat)}]"]
        else:
            lines.append(f"{key}: {json.dumps(value)}")
    return "%YAML:1.0\n---\n" + comment + "\n".join(lines) + "\n"


def _distortion_model(lens: Lens) -> str:
    return {4: "equidistant", 5: "plumb_bob", 8: "rational_polynomial"}[len(lens.distortion)]
