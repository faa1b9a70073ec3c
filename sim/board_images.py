"""Plain images of the cell with its boards, for the detector that real photographs go through.

PyBullet draws the arm and the obstacles. Its textures have no filtering, which would move corners
by up to half a pixel, so the board is traced ray by ray and merged by depth.
"""

from functools import lru_cache

import numpy as np
from scipy import ndimage

from psom.arrays import Floats
from psom.rig.detection.drawing import draw_board
from psom.rig.geometry.camera import Camera, Lens
from psom.rig.geometry.poses import Pose
from psom.rig.geometry.targets import Board
from psom.sim.imaging import Colours, Lighting, Viewpoint, rays
from psom.sim.scene import Scene

DAYLIGHT = Lighting(0.6, 0.4, (120, 124, 130))

_PRINT_PX = 1500  # Along the longer side of the drawing that the rays read.
_SUBPIXELS = (np.indices((3, 3)).reshape(2, -1).T - 1) / 3
_INK, _PAPER, _BACK = 25.0, 225.0, 170.0
_BLUR_PX = 0.5


def board_image(
    scene: Scene,
    camera: Camera,
    image_px: tuple[int, int],
    board: Board,
    board2base: Pose,
    scale: float = 1.0,
) -> Colours:
    """(rows, columns, 3): the scene as it is posed, with a print of the board at this pose."""
    shot = Viewpoint(scene.client, camera, DAYLIGHT).frame(image_px)
    image, board2cam = shot.colours(DAYLIGHT), camera.pose @ board2base
    print2cam = (
        Pose(scale * board2cam.rotation, board2cam.translation_mm) @ board.board2print.inverse()
    )
    _paint(image, shot.depth_mm(), camera.lens, board, print2cam)
    return image


def print_shades(board: Board, print_mm: Floats) -> Floats:
    """From 0 for black to 1 for white, at points (..., 2) of the print. Beyond it is paper."""
    drawing, px_per_mm = _drawing(board)
    at_px = np.moveaxis(print_mm[..., ::-1] * px_per_mm - 0.5, -1, 0)
    return (_INK + (_PAPER - _INK) * ndimage.map_coordinates(drawing, at_px, order=1, cval=1)) / 255


def _paint(image: Colours, depth_mm: Floats, lens: Lens, board: Board, print2cam: Pose) -> None:
    """A point (x, y) of the print lies at z (x/z, y/z, 1) = H (x, y, 1), so H^-1 gives both."""
    to_print = np.linalg.pinv(
        np.column_stack([print2cam.rotation[:, :2], print2cam.translation_mm])
    )
    x, y, w = traced = np.tensordot(to_print, _rays(lens, depth_mm.shape), 1)
    width_mm, height_mm = board.size_mm
    inside = (x >= 0) & (y >= 0) & (x <= width_mm * w) & (y <= height_mm * w) & (w * depth_mm > 1)
    if not inside.any():
        return
    box = ndimage.find_objects(inside.astype(np.uint8))[0]
    traced, inside = traced[:, *box], inside[box]
    if print2cam.rotation[:, 2] @ print2cam.translation_mm < 0 or min(inside.shape) < 2:
        image[box][inside] = _BACK
        return
    per_row, per_column = np.gradient(traced, axis=(1, 2))
    shade = np.zeros(inside.shape)
    for down, across in _SUBPIXELS:
        at = traced + down * per_row + across * per_column
        shade += print_shades(board, np.moveaxis(at[:2] / np.maximum(at[2], 1e-12), 0, -1))
    shade = ndimage.gaussian_filter(shade / len(_SUBPIXELS), _BLUR_PX)
    image[box][inside] = np.rint(255 * shade[inside, None])


@lru_cache(maxsize=4)
def _drawing(board: Board) -> tuple[Floats, float]:
    px_per_mm = _PRINT_PX / board.size_mm.max()
    return draw_board(board, px_per_mm) / 255, px_per_mm


@lru_cache(maxsize=3)
def _rays(lens: Lens, shape: tuple[int, ...]) -> Floats:
    """(3, rows, columns): each pixel's point on the plane z = 1."""
    ideal = rays(lens, np.moveaxis(np.indices(shape, float)[::-1], 0, -1))
    return np.array([ideal[..., 0], ideal[..., 1], np.ones(shape)])
