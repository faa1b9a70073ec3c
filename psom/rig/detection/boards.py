"""Finding a board's points in one image, through OpenCV."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from psom.arrays import Floats
from psom.errors import InputError
from psom.rig.detection.corners import find_chessboard, shades_at
from psom.rig.detection.dots import find_dots
from psom.rig.detection.frames import Grey, as_grey
from psom.rig.detection.image_files import channels_of
from psom.rig.detection.tags import find_charuco, find_tags, tag_detector
from psom.rig.geometry import targets
from psom.rig.geometry.targets import Board, as_board

_LARGE_DOT_RATIO = 1.25
_SMALLEST_IMAGE_PX = 16


def find_board(image: ArrayLike, board: Board | str) -> Floats:
    """(points, 2): the pixel of each of `board.points_mm`, or NaN where it is not seen.

    Tags and ChArUco boards may be partly hidden. A board with several `symmetries` comes in the
    order that has it most nearly upright.

    Args:
        image: grey or RGB, of any number type.
        board: a description such as "charuco:7x5:30".
    """
    board, grey = as_board(board), as_grey(channels_of(image))
    pixels = np.full((len(board.points_mm), 2), np.nan)
    if min(grey.shape) < _SMALLEST_IMAGE_PX:
        return pixels
    if board.is_tags:
        return find_tags(grey, board)
    if board.kind == targets.CHARUCO:
        return find_charuco(grey, board)
    if orders := (_dots if board.kind == targets.DOTS else _chessboard)(grey, board):
        return max(orders, key=lambda order: order[board.columns - 1, 0] - order[0, 0])
    return pixels


def lookalikes(image: ArrayLike, board: Board) -> str:
    """What an image shows in place of a board that is not found: the usual slips in naming one."""
    grey = as_grey(channels_of(image))
    for other in _variants(board):
        try:
            if np.isfinite(find_board(grey, other)).any():
                return f"the board {other}"
        except InputError:
            continue
    tags = []
    for name in targets.DICTIONARIES:
        if not name.endswith(("_50", "_100", "_250")):  # These are the first tags of the 1000.
            ids = tag_detector(name, True).detectMarkers(grey)[1]
            tags += [] if ids is None else [(len(ids), name, sorted(set(ids.ravel().tolist())))]
    if not tags:
        return ""
    _, name, ids = max(tags)
    listed = ", ".join(map(str, ids)) if len(ids) < 9 else f"{ids[0]} to {ids[-1]}"
    return f"tags of the dictionary {name}, with the ids {listed}"


def _variants(board: Board) -> Iterator[Board]:
    if board.is_tags:
        return
    for more in (0, -1, 1):
        columns, rows = board.columns + more, board.rows + more
        for size in dict.fromkeys([(columns, rows), (rows, columns)]):
            for layout in ("", *targets.LAYOUTS.get(board.kind, ())):
                yield replace(board, columns=size[0], rows=size[1], layout=layout)


def _chessboard(grey: Grey, board: Board) -> list[Floats]:
    """The orders of the corners that start at a black square, or all if there is none."""
    if (grid := find_chessboard(grey, board)) is None:
        return []
    wider = np.pad(grid, ((2, 2), (2, 2), (0, 0)), "reflect", reflect_type="odd")
    shades = shades_at(
        grey, (wider[1:, 1:] + wider[:-1, :-1] + wider[1:, :-1] + wider[:-1, 1:]) / 4
    )
    signed = shades * (-1) ** np.indices(shades.shape).sum(axis=0)
    steps = (signed[:, 1:] + signed[:, :-1], (signed[1:] + signed[:-1]).T)
    # OpenCV also finds a part of a larger board, and not the same part each time.
    contrast = np.median(steps[0][2:-2, 2:-2])
    if (steps[0][2:-2, 2:-2] * contrast <= 0).any():
        return []
    if any((step[end, 1:-1] / contrast > 0.5).all() for step in steps for end in (0, -1)):
        return []
    orders = [_facing(grid).reshape(-1, 2)[turn] for turn in board.turns]
    first = np.array([0, 1, board.columns, board.columns + 1])
    squares = [shades_at(grey, order[[first, first + 1]].mean(axis=1)) for order in orders]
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
