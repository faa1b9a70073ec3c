"""Writing cameras in the files of OpenCV (in mm), and of ROS and Open3D (in m)."""

import json
import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import yaml

from psom.arrays import Floats
from psom.rig.geometry.camera import Lens, Optics
from psom.rig.geometry.poses import Pose, log
from psom.rig.io.tables.options import MM_PER_UNIT

ImageSize = tuple[int, int]
UNKNOWN_SIZE = (0, 0)

_LONGEST_NAME = 60
_CAMERA_HEAD = """\
# From parent_frame to the camera, in mm: p_camera = R * p_parent + tvec, with R = Rodrigues(rvec).
# cam2parent is the inverse. The camera frame has x to the right, y down and z forward, and pixel
# (0, 0) is the centre of the top-left pixel.
"""
_TARGET_HEAD = """\
# From the target to parent_frame, in mm: p_parent = R * (scale * p_target) + tvec, where p_target
# is a point as recorded, or zero for a light. A pose sensor's positions take the same scale.
"""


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
