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
    tags = max(_tags(grey), default=(0, ""))
    if tags[0] < 2 or board.kind != targets.CHESSBOARD:
        for other in _variants(grey, board, has_tags=tags[0] > 0):
            with suppress(InputError):  # No such board can be made.
                if other != board and np.isfinite(find_board(grey, other)).any():
                    if other.kind == board.kind:
                        return f"the board {other}"
                    return f"a chessboard of {other.columns}x{other.rows} inner corners"
    return tags[1]


def _variants(grey: Grey, board: Board, has_tags: bool) -> Iterator[Board]:
    if board.kind == targets.DOTS or (board.kind == targets.CHARUCO and has_tags):
        for more in (0, -1, 1):
            columns, rows = board.columns + more, board.rows + more
            for size in dict.fromkeys([(columns, rows), (rows, columns)]):
                for layout in ("", *targets.LAYOUTS[board.kind]):
                    yield replace(board, columns=size[0], rows=size[1], layout=layout)
    if not has_tags or board.kind == targets.CHESSBOARD:
        for (columns, rows), _ in Counter(chessboard_sizes(grey)).most_common(_MOST_SIZES):
            yield Board(targets.CHESSBOARD, columns, rows, board.pitch_mm)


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
