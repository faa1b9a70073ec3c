"""What an image shows in place of a board that is not found."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np

from psom.arrays import Floats
from psom.errors import InputError
from psom.rig.detection.boards import find_board
from psom.rig.detection.corners import chessboard_sizes, shades_at
from psom.rig.detection.frames import Grey
from psom.rig.detection.opencv import opencv, tag_dictionary
from psom.rig.detection.tags import decoded
from psom.rig.geometry import targets
from psom.rig.geometry.targets import Board, grid_cells

_MOST_IDS_LISTED = 8
_MOST_SIZES = 2  # Each that is not there costs a whole search.
_LEAST_CONTRAST = 0.5  # Between a tag's darkest white and brightest black cell, of its whole range.


def lookalikes(grey: Grey, board: Board) -> str:
    """The usual slips in naming a board. Only what is then really found is named."""
    count, tags = max(_tags(grey), default=(0, ""))
    if board.kind == targets.DOTS or (board.kind == targets.CHARUCO and count):
        for other in _variants(board):
            with suppress(InputError):  # No such board can be made.
                if other != board and np.isfinite(find_board(grey, other)).any():
                    return f"the board {other}"
    # Between several tags, the squares are a ChArUco board's.
    if count < 1 + (board.kind == targets.CHESSBOARD) and (shown := other_chessboard(grey, board)):
        if board.kind == targets.CHESSBOARD:
            return f"the board {shown}"
        return f"a chessboard of {shown.columns}x{shown.rows} inner corners"
    return tags


def other_chessboard(grey: Grey, board: Board) -> Board | None:
    """One of another size that the image shows, with the same squares."""
    for size, _ in Counter(chessboard_sizes(grey)).most_common(_MOST_SIZES):
        other = Board(targets.CHESSBOARD, *size, board.pitch_mm)
        is_same = board.kind == other.kind and {*size} == {board.columns, board.rows}
        if (
            not is_same
            and max(size) <= targets.MAX_SIDE
            and np.isfinite(find_board(grey, other)).all()
        ):
            return other
    return None


def without(grey: Grey, chessboard: Board) -> Grey:
    """The image with a board painted over, as OpenCV takes long to give up on a wrong one."""
    if np.isnan(corners := find_board(grey, chessboard)).any():
        return grey
    outline = opencv().convexHull(corners.astype(np.int32))
    return opencv().fillConvexPoly(grey.copy(), outline, int(grey.mean()))


def _variants(board: Board) -> Iterator[Board]:
    for more in (0, -1, 1):
        columns, rows = board.columns + more, board.rows + more
        for size in dict.fromkeys([(columns, rows), (rows, columns)]):
            for layout in ("", *targets.LAYOUTS[board.kind]):
                yield replace(board, columns=size[0], rows=size[1], layout=layout)


def _tags(grey: Grey) -> Iterator[tuple[int, str]]:
    """For each dictionary that has tags in the image: how many, and the words for them."""
    # The smaller dictionaries are the first tags of those of 1000.
    names = [name for name in targets.DICTIONARIES if not name.endswith(("_50", "_100", "_250"))]
    parted = opencv().dilate(grey, np.ones((2, 2)))
    for image, name, border_bits in [*((grey, name, 1) for name in names), (parted, "36h11", 2)]:
        tags, quads = decoded(image, name, True, border_bits)
        if any(_is_clear(grey, *each, name, border_bits) for each in zip(tags, quads, strict=True)):
            ids = np.unique(tags)
            is_long = len(ids) > _MOST_IDS_LISTED
            listed = f"{ids[0]} to {ids[-1]}" if is_long else ", ".join(map(str, ids))
            kind = "Kalibr's aprilgrid" if border_bits > 1 else f"tags of the dictionary {name}"
            yield len(ids), f"{kind}, with the id{'s' * (len(ids) > 1)} {listed}"


def _is_clear(grey: Grey, tag: int, quad: Floats, name: str, border_bits: int) -> bool:
    """Whether every cell has its shade. Among thousands of codes, some dark patch is near one."""
    cv2, dictionary = opencv(), tag_dictionary(name)
    bits = dictionary.markerSize + 2 * border_bits
    is_white = dictionary.generateImageMarker(int(tag), bits, borderBits=border_bits).ravel() > 0
    square = bits * np.array([[0, 0], [1, 0], [1, 1], [0, 1]], np.float32)
    tag2image = cv2.getPerspectiveTransform(square, quad.astype(np.float32))
    shades = shades_at(
        grey, cv2.perspectiveTransform(grid_cells(bits, bits)[None] + 0.5, tag2image)
    )[0]
    return bool(shades[is_white].min() - shades[~is_white].max() > _LEAST_CONTRAST * np.ptp(shades))
