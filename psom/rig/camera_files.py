"""Cameras as the text of OpenCV's and ROS's files. Lengths are mm for OpenCV and m for ROS."""

import re
from collections.abc import Iterable, Mapping

import numpy as np
import yaml
from scipy.spatial.transform import Rotation

from psom.arrays import Floats
from psom.rig.geometry.camera import Camera, Lens
from psom.rig.tables.options import MM_PER_UNIT

ImageSize = tuple[int, int]
UNKNOWN_SIZE = (0, 0)

_LONGEST_NAME = 60
_OPENCV_HEAD = """\
%YAML:1.0
---
# Robot frame to camera frame, in mm: p_camera = R * p_robot + tvec, with R = Rodrigues(rvec).
# The camera frame has x to the right, y down and z forward. Pixel (0, 0) is the centre of the
# top-left pixel. cv2.projectPoints takes rvec, tvec, camera_matrix and distortion_coefficients.
"""
_LAUNCH = """\
<?xml version="1.0"?>
<!-- Each camera's pose in the robot's frame, in metres: p_parent = R(q) * p_child + (x, y, z).
     The child is an optical frame: x to the right, y down and z forward. -->
<launch>
{nodes}
</launch>
"""
_NODES = {
    1: '  <node pkg="tf2_ros" type="static_transform_publisher" name="{name}_transform"\n'
    '        args="{} {} {} {} {} {} {} {parent} {name}_optical_frame"/>',
    2: '  <node pkg="tf2_ros" exec="static_transform_publisher" name="{name}_transform"\n'
    '        args="--x {} --y {} --z {} --qx {} --qy {} --qz {} --qw {} '
    '--frame-id {parent} --child-frame-id {name}_optical_frame"/>',
}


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


def opencv_yaml(name: str, camera: Camera, size: ImageSize) -> str:
    """Intrinsics and pose for `cv2.FileStorage`."""
    matrices = {
        "camera_matrix": camera.lens.matrix,
        "distortion_coefficients": _distortion(camera.lens),
        "rvec": Rotation.from_matrix(camera.world2cam).as_rotvec()[:, None],
        "tvec": camera.to_camera_frame(np.zeros(3))[:, None],
        "R": camera.world2cam,
    }
    lines = [f'camera_name: "{name}"', f"image_width: {size[0]}", f"image_height: {size[1]}"]
    for key, matrix in matrices.items():
        lines += [f"{key}: !!opencv-matrix", f"  rows: {len(matrix)}", f"  cols: {matrix.shape[1]}"]
        lines += ["  dt: d", f"  data: [{', '.join(f'{value:.12e}' for value in matrix.flat)}]"]
    return _OPENCV_HEAD + "\n".join(lines) + "\n"


def camera_info_yaml(name: str, lens: Lens, size: ImageSize) -> str:
    """Intrinsics for ROS's `camera_info_manager`, as of a camera that is in no stereo pair."""

    def entry(matrix: Floats) -> dict[str, object]:
        return {"rows": len(matrix), "cols": matrix.shape[1], "data": matrix.ravel().tolist()}

    fields = {
        "image_width": size[0],
        "image_height": size[1],
        "camera_name": name,
        "camera_matrix": entry(lens.matrix),
        "distortion_model": "plumb_bob",
        "distortion_coefficients": entry(_distortion(lens)),
        "rectification_matrix": entry(np.eye(3)),
        "projection_matrix": entry(lens.matrix @ np.eye(3, 4)),
    }
    return yaml.safe_dump(fields, sort_keys=False, default_flow_style=None)


def transforms_launch(cameras: Mapping[str, Camera], robot_frame: str, ros_version: int) -> str:
    """A launch file that publishes each camera's pose as a static transform."""
    nodes = []
    for name, camera in cameras.items():
        quaternion_xyzw = Rotation.from_matrix(camera.world2cam.T).as_quat()
        pose = [
            f"{value:.9f}" for value in (*camera.centre_mm / MM_PER_UNIT["m"], *quaternion_xyzw)
        ]
        nodes.append(_NODES[ros_version].format(*pose, name=name, parent=robot_frame))
    return _LAUNCH.format(nodes="\n".join(nodes))


def _distortion(lens: Lens) -> Floats:
    return np.array([[lens.k1, lens.k2, lens.p1, lens.p2, 0.0]])
