"""Boards as a pinhole camera would photograph them, with the true pixels of their points."""

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from psom.rig.detection.drawing import draw_board
from psom.rig.geometry.poses import Pose
from psom.rig.geometry.targets import as_board

CAMERA = np.array([[700, 0, 319.5], [0, 700, 239.5], [0, 0, 1]])
PX_PER_MM = 4


def pose(rotation_deg, translation_mm):
    rotation = Rotation.from_rotvec(rotation_deg, degrees=True).as_matrix()
    return Pose(rotation, np.array(translation_mm, float))


def photograph(board, middle2cam, blur_px=0.7, noise=2.0, seed=0):
    """`middle2cam` places the middle of the print, whose z axis points into it."""
    board = as_board(board)
    print2cam = middle2cam @ Pose.shift(np.append(-board.size_mm / 2, 0))
    print2image = CAMERA @ np.column_stack([print2cam.rotation[:, :2], print2cam.translation_mm])
    drawing2print = np.array([[1, 0, 0.5], [0, 1, 0.5], [0, 0, PX_PER_MM]])
    image2fine = np.array([[3, 0, 1], [0, 3, 1], [0, 0, 1]])
    warp = image2fine @ print2image @ drawing2print
    fine = cv2.warpPerspective(draw_board(board, PX_PER_MM), warp, (1920, 1440), borderValue=150)
    image = cv2.resize(fine, (640, 480), interpolation=cv2.INTER_AREA).astype(np.float32)
    image = 25 + cv2.GaussianBlur(image, (0, 0), blur_px) * np.linspace(0.6, 0.85, 640)
    image += noise * np.random.default_rng(seed).standard_normal(image.shape, np.float32)
    seen = (print2cam @ board.board2print).apply(board.points_mm) @ CAMERA.T
    return image.clip(0, 255).astype(np.uint8), seen[:, :2] / seen[:, 2:]


def random_view(random, distance_mm=(450, 800), most_tilt_deg=50):
    """At any turn about the line of sight."""
    bearing, tilt_deg = random.uniform(0, 2 * np.pi), random.uniform(0, most_tilt_deg)
    place_mm = [*random.uniform(-25, 25, 2), random.uniform(*distance_mm)]
    tilted = pose(tilt_deg * np.array([np.cos(bearing), np.sin(bearing), 0]), place_mm)
    return tilted @ pose([0, 0, random.uniform(-180, 180)], [0, 0, 0])
