"""What a board looks like: its black shapes, and an image of them."""

import numpy as np
from numpy.typing import NDArray

from psom.arrays import Floats
from psom.rig.detection.opencv import tag_dictionary
from psom.rig.geometry import targets
from psom.rig.geometry.targets import Board, as_board, grid_cells

_DOT_RADIUS, _LARGE_DOT_RADIUS = 0.25, 0.42  # Of the pitch.


def black_shapes(board: Board) -> tuple[Floats, Floats]:
    """Squares (x, y of the top left, edge) and discs (x, y, radius), in mm on the print."""
    points_mm = board.board2print.apply(board.points_mm)[:, :2]
    pitch_mm, none = board.pitch_mm, np.empty((0, 3))
    if board.kind == targets.DOTS:
        discs = _sized(points_mm, _DOT_RADIUS * pitch_mm)
        if board.layout == targets.LARGE:
            discs[0, 2] = _LARGE_DOT_RADIUS * pitch_mm
        return none, discs
    squares = []
    if not board.is_tags:
        squares.append(_sized(points_mm[0] + (board.squares(black=True) - 1) * pitch_mm, pitch_mm))
    if board.tag_mm:
        dictionary = tag_dictionary(board.dictionary)
        bits = dictionary.markerSize + 2 * board.border_bits
        corners_mm = np.pad(board.tag_corners_mm, [(0, 0), (0, 0), (0, 1)])
        tags_mm = board.board2print.apply(corners_mm)[..., :2].min(axis=1)
        for tag, corner_mm in zip(board.tag_ids.tolist(), tags_mm, strict=True):
            image = dictionary.generateImageMarker(tag, bits, borderBits=board.border_bits)
            black = np.argwhere(np.rot90(image, 2 * (board.kind == targets.APRILGRID)).T == 0)
            squares.append(_sized(corner_mm + black * board.tag_mm / bits, board.tag_mm / bits))
    if board.kind == targets.APRILGRID:  # The small squares where the gaps cross.
        cells, gap_mm = grid_cells(board.columns + 1, board.rows + 1), pitch_mm - board.tag_mm
        squares.append(_sized(points_mm.min(axis=0) - gap_mm + cells * pitch_mm, gap_mm))
    return np.vstack(squares), none


def draw_board(board: Board | str, px_per_mm: float = 4.0) -> NDArray[np.uint8]:
    """A grey image of the print. Its point (x, y) mm lies at the pixel (x, y) * px_per_mm - 0.5.

    `board.board2print` takes the board's points to the print.
    """
    board = as_board(board)
    ink = np.zeros(np.ceil(board.size_mm[::-1] * px_per_mm - 1e-9).astype(int), np.float32)
    squares, discs = (shapes * px_per_mm for shapes in black_shapes(board))
    for x, y, edge in squares:
        down, across = (
            np.diff(np.arange(int(at), np.ceil(at + edge) + 1).clip(at, at + edge)) for at in (y, x)
        )
        ink[int(y) :, int(x) :][: len(down), : len(across)] += np.outer(down, across)
    for x, y, radius in discs:
        box = tuple(slice(max(int(at - radius - 1), 0), int(at + radius + 2)) for at in (y, x))
        rows, columns = np.ogrid[box]
        ink[box] += (radius + 0.5 - np.hypot(columns + 0.5 - x, rows + 0.5 - y)).clip(0, 1)
    return np.rint(255 * (1 - ink.clip(0, 1))).astype(np.uint8)


def _sized(places_mm: Floats, size_mm: float) -> Floats:
    return np.column_stack([places_mm, np.full(len(places_mm), size_mm)])
