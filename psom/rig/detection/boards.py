"""Finding a board's points in one image, through OpenCV."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from psom.arrays import Floats
from psom.rig.detection.frames import Grey, as_grey
from psom.rig.detection.opencv import opencv, tag_dictionary
from psom.rig.geometry import targets
from psom.rig.geometry.targets import Board, as_board


def find_board(image: ArrayLike, board: Board | str) -> Floats:
    """(points, 2): the pixel of each of `board.points_mm`, or NaN where it is not seen.

    A board with several `symmetries` comes in any one of those orders.
    """
    board, grey = as_board(board), as_grey(np.asarray(image))
    pixels = np.full((len(board.points_mm), 2), np.nan)
    cv2 = opencv()
    if board.is_tags:
        corners, ids, _ = _tag_detector(board).detectMarkers(grey)
        for quad, tag in zip(corners, () if ids is None else ids.ravel(), strict=True):
            if tag in board.tag_ids:
                pixels.reshape(-1, 4, 2)[tag - board.first_id] = quad
    elif board.kind == targets.CHARUCO:
        size, dictionary = (board.columns, board.rows), tag_dictionary(board.dictionary)
        layout = cv2.aruco.CharucoBoard(
            size, board.pitch_mm, board.tag_mm, dictionary, board.tag_ids
        )
        layout.setLegacyPattern(board.layout == targets.LEGACY)
        corners, ids, *_ = cv2.aruco.CharucoDetector(layout).detectBoard(grey)
        if ids is not None:
            pixels[ids.ravel()] = corners.reshape(-1, 2)
    elif (grid := _grid(grey, board)) is not None:
        pixels[:] = grid
    return pixels


def _tag_detector(board: Board) -> Any:
    aruco = opencv().aruco
    settings = aruco.DetectorParameters()
    settings.cornerRefinementMethod = aruco.CORNER_REFINE_SUBPIX
    return aruco.ArucoDetector(tag_dictionary(board.dictionary), settings)


def _grid(grey: Grey, board: Board) -> Floats | None:
    cv2, size = opencv(), (board.columns, board.rows)
    if board.kind == targets.CHESSBOARD:
        is_found, corners = cv2.findChessboardCornersSB(grey, size)
    else:
        is_found, corners = cv2.findCirclesGrid(grey, size)
    return corners.reshape(-1, 2) if is_found else None
