"""Finding a board's points in one image, through OpenCV."""

import numpy as np
from numpy.typing import ArrayLike

from psom.arrays import Floats
from psom.rig.detection.corners import chessboards, shades_at
from psom.rig.detection.dots import find_dots
from psom.rig.detection.frames import Grey, as_grey
from psom.rig.detection.image_files import channels_of
from psom.rig.detection.tags import find_corners, find_tags
from psom.rig.geometry import targets
from psom.rig.geometry.targets import Board, as_board

_LARGE_DOT_RATIO = 1.25
_SMALLEST_IMAGE_PX = 16
# A square's shade is taken near its corners, as some boards have a marker dot in the middle.
_INSET = 0.2  # of a square
_MOST_BEND = (
    0.6  # From one square to the next, of its size: a fisheye's, but not a skipped row's 1.
)
_LEAST_ALTERNATING = 0.95  # Of the squares' corners. Glare may cover a few.
_MOST_CONTRAST_BEYOND = 0.3  # Of the board's, along the margin. Shading does not alternate.


def find_board(image: ArrayLike, board: Board | str) -> Floats:
    """(points, 2): the pixel of each of `board.points_mm`, or NaN where it is not seen.

    Tags and ChArUco boards may be partly hidden. A board with several `symmetries` comes in the
    order that has it most nearly upright.

    Args:
        image: grey or RGB, of any number type.
        board: a description such as "charuco:7x5:30".
    """
    return sighted(image, as_board(board))[0]


def sighted(image: ArrayLike, board: Board) -> tuple[Floats, bool]:
    """The pixels, and whether they are of a grid of AprilTags' official images."""
    grey, blank = as_grey(channels_of(image)), np.full((len(board.points_mm), 2), np.nan)
    if min(grey.shape) < _SMALLEST_IMAGE_PX:
        return blank, False
    if board.kind in (targets.CHARUCO, targets.APRILGRID):
        return find_corners(grey, board), False
    if board.is_tags:
        return find_tags(grey, board)
    if board.kind == targets.DOTS:
        orders = _dots(grey, board)
    else:
        grids = chessboards(grey, (board.columns, board.rows))
        grid = next((grid for grid in grids if _is_whole_chessboard(grey, grid)), None)
        orders = [] if grid is None else _chessboard(grey, grid, board)
    upright = max(orders, key=lambda at: at[board.columns - 1, 0] - at[0, 0], default=blank)
    return upright, False


def _square_shades(grey: Grey, grid: Floats) -> Floats:
    """(4, rows - 1, columns - 1): the shades in each corner of the squares of a grid."""
    corners = np.stack([grid[1:, 1:], grid[:-1, :-1], grid[1:, :-1], grid[:-1, 1:]])
    return shades_at(grey, corners + 2 * _INSET * (corners.mean(axis=0) - corners))


def _is_whole_chessboard(grey: Grey, grid: Floats) -> bool:
    """OpenCV also finds parts of a larger board, even ones that skip some of its rows."""
    for rows in (grid, grid.swapaxes(0, 1)):
        steps_px = np.linalg.norm(np.diff(rows, axis=0), axis=2)
        bends_px = np.linalg.norm(np.diff(rows, 2, axis=0), axis=2)
        if (bends_px > _MOST_BEND * np.minimum(steps_px[1:], steps_px[:-1])).any():
            return False
    wider = np.pad(grid, ((2, 2), (2, 2), (0, 0)), "reflect", reflect_type="odd")
    shades = _square_shades(grey, wider)
    signed = shades * (-1) ** np.indices(shades.shape[1:]).sum(axis=0)
    # Between neighbours in a row or a column, which is the contrast wherever the squares alternate.
    steps = (signed[..., 1:] + signed[..., :-1], (signed[:, 1:] + signed[:, :-1]).mT)
    contrast = np.median(steps[0][:, 2:-2, 2:-2])
    if np.mean(steps[0][:, 2:-2, 2:-2] * contrast > 0) < _LEAST_ALTERNATING:
        return False
    beyond = (step[:, end, 1:-1].mean(axis=0) / contrast for step in steps for end in (0, -1))
    return all(np.quantile(row, 0.25) < _MOST_CONTRAST_BEYOND for row in beyond)


def _chessboard(grey: Grey, grid: Floats, board: Board) -> list[Floats]:
    """The orders of the corners that start at a black square, or all if there is none."""
    orders = [_facing(grid).reshape(-1, 2)[turn] for turn in board.turns]
    squares = [
        _square_shades(grey, order.reshape(grid.shape)[:2, :3]).mean(axis=(0, 1))
        for order in orders
    ]
    return [order for order, (a, b) in zip(orders, squares, strict=True) if a < b] or orders


def _dots(grey: Grey, board: Board) -> list[Floats]:
    """The orders of the dots; with a large one, the order that starts there."""
    if (grid := find_dots(grey, board)) is None:
        return []
    if (
        board.layout != targets.STAGGERED or board.rows % 2
    ):  # Else its mirror image is another grid.
        grid = _facing(grid)
    orders = [grid.reshape(-1, 3)[turn] for turn in board.turns]
    if board.layout == targets.LARGE:
        # Its y axis goes up. An oblong grid may also have the dot in one of the other two corners.
        mirrored = [order.reshape(grid.shape)[::-1].reshape(-1, 3) for order in orders]
        orders = [
            order
            for order in mirrored + orders
            if order[0, 2] > _LARGE_DOT_RATIO * order[[1, board.columns], 2].max()
        ][:1]
    return [order[:, :2] for order in orders]


def _facing(grid: Floats) -> Floats:
    """A grid (rows, columns, ...) whose y axis is clockwise from its x axis, as on the print."""
    (a, b), (c, d) = grid[0, -1, :2] - grid[0, 0, :2], grid[-1, 0, :2] - grid[0, 0, :2]
    return grid if a * d > b * c else grid[::-1]
