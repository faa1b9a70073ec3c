"""Recordings of flange poses from a fixed camera, a wrist camera or a pose sensor, by SciPy."""

import numpy as np
from made_up_rigs import CENTRE_MM, camera_at, scattered_mm
from scipy.spatial.transform import Rotation

from psom.rig import Recording

BOARD_MM = 30.0 * np.mgrid[:5, :4, :1].reshape(3, -1).T
SCALE = 1.02  # The board was printed too large.
FIXED = camera_at(20, 900)


def matrix(rotation_vector, translation_mm):
    pose = np.eye(4)
    pose[:3, :3], pose[:3, 3] = Rotation.from_rotvec(rotation_vector).as_matrix(), translation_mm
    return pose


BASE2FIXED = matrix(
    Rotation.from_matrix(FIXED.world2cam).as_rotvec(), FIXED.to_camera_frame(np.zeros(3))
)
WRIST2FLANGE = matrix([0.05, -0.1, 1.5], [60, -20, 40])
TARGET2FLANGE = matrix([0.1, 0.05, -0.4], [-50, -30, 80])
TARGET2BASE = matrix([0, 1.5, 0.1], CENTRE_MM + np.array([800, 0, 50]))


def flange_poses(count, seed):
    turns = np.random.default_rng(seed).uniform(-0.3, 0.3, (count, 3)) + np.array([0, 1.5, 0])
    return np.array(list(map(matrix, turns, scattered_mm(count, seed))))


def moved(poses, points_mm):
    """(poses, points, 3)."""
    return points_mm @ poses[:, :3, :3].mT + poses[:, None, :3, 3]


def record(names, count=20, seed=0, robot_error_mm=0.0, noise=0.05):
    """`names` are of "fixed" and "wrist", or the pose sensor "tracker" alone."""
    random, stated = np.random.default_rng(seed), flange_poses(count, seed)
    real = stated.copy()
    real[:, :3, 3] += robot_error_mm * ((stated[:, [1, 2, 0], 3] - CENTRE_MM[[1, 2, 0]]) / 200) ** 2
    views = {"wrist": np.linalg.inv(real @ WRIST2FLANGE) @ TARGET2BASE}
    views["fixed"] = views["tracker"] = BASE2FIXED @ real @ TARGET2FLANGE
    position_mm, xyzw = stated[:, :3, 3], Rotation.from_matrix(stated[:, :3, :3]).as_quat()
    if names == ["tracker"]:
        turned = Rotation.from_rotvec(random.normal(0, noise / 200, (count, 3)))
        turned = turned * Rotation.from_matrix(views["tracker"][:, :3, :3])
        sensed = np.hstack([random.normal(views["tracker"][:, :3, 3], noise), turned.as_quat()])
        return Recording(position_mm, {}, orientation=xyzw, target_poses={"tracker": sensed})
    pixels = {}
    for name in names:
        local_mm = moved(views[name], SCALE * BOARD_MM).reshape(-1, 3)
        pixels[name] = random.normal(
            720 * local_mm[:, :2] / local_mm[:, 2:] + [511.5, 383.5], noise
        )
    frame, point = np.divmod(np.arange(count * len(BOARD_MM)), len(BOARD_MM))
    return Recording(
        position_mm[frame],
        pixels,
        orientation=xyzw[frame],
        point=point,
        point_mm=BOARD_MM[point],
        frame=frame,
    )
