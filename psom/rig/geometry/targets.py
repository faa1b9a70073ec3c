"""Printed boards: what a description such as `charuco:7x5:30` means, and where its points lie."""

import re
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from psom.arrays import Floats, Integers, frozen
from psom.errors import InputError, unknown_name
from psom.rig.geometry.poses import Pose

CHARUCO, CHESSBOARD, DOTS, ARUCO, APRILTAG = "charuco", "chessboard", "dots", "aruco", "apriltag"
APRILGRID = "aprilgrid"
_TAG_KINDS = (ARUCO, APRILTAG, APRILGRID)
LEGACY, LARGE, STAGGERED = "legacy", "large", "staggered"
DEFAULT_BOARD = "charuco:7x5:30"
MAX_SIDE = 50

# OpenCV's predefined dictionaries, each with its number of tags.
DICTIONARIES = {f"{bits}x{bits}_{n}": n for bits in range(4, 8) for n in (50, 100, 250, 1000)}
DICTIONARIES |= {"aruco_original": 1024, "aruco_mip_36h12": 250}
DICTIONARIES |= {"16h5": 30, "25h9": 35, "36h10": 2320, "36h11": 587}
_FORMS = {
    CHARUCO: "charuco:COLUMNSxROWS:SQUARE_MM[:MARKER_MM][:DICTIONARY][:id=FIRST][:legacy]",
    CHESSBOARD: "chessboard:COLUMNSxROWS:SQUARE_MM",
    DOTS: "dots:COLUMNSxROWS:PITCH_MM[:large|:staggered]",
    ARUCO: "aruco[:COLUMNSxROWS]:TAG_MM[:GAP_MM][:DICTIONARY][:id=FIRST]",
    APRILTAG: "apriltag[:COLUMNSxROWS]:TAG_MM[:GAP_MM][:FAMILY][:id=FIRST]",
    APRILGRID: "aprilgrid:COLUMNSxROWS:TAG_MM[:GAP_MM][:FAMILY][:id=FIRST]",
}
_USUAL_DICTIONARY = {CHARUCO: "4x4_250", ARUCO: "4x4_50", APRILTAG: "36h11", APRILGRID: "36h11"}
LAYOUTS = {CHARUCO: (LEGACY,), DOTS: (LARGE, STAGGERED)}
_KALIBR_GAP = 0.3  # of a tag, as on the grids that Kalibr offers for download
_LEAST_GAP = 0.05  # of a tag; a narrower one is Kalibr's ratio, mistaken for a length
_SQUARE = np.array([[0, 0], [1, 0], [1, 1], [0, 1]])


@dataclass(frozen=True)
class Board:
    """A flat target. `as_board` makes one from its description, and `str` gives that back.

    Its frame is OpenCV's: x to the right of the print, y down, z into it. With a large dot it is
    ROS-Industrial's: from that dot at the bottom left, y goes up and z out of the print. So it
    does on Kalibr's AprilGrid, from the bottom left corner of the first tag.

    Attributes:
        columns, rows: squares of a ChArUco board, inner corners of a chessboard, dots or tags.
        pitch_mm: from one of those to the next; in a staggered grid, from row to row.
        tag_mm: the edge of a tag's black square, or 0.
    """

    kind: str
    columns: int
    rows: int
    pitch_mm: float
    tag_mm: float = 0.0
    dictionary: str = ""
    first_id: int = 0
    layout: str = ""

    def __str__(self) -> str:
        count, sizes_mm = f"{self.columns}x{self.rows}", [self.pitch_mm, self.tag_mm]
        if self.is_tags:
            count = "" if count == "1x1" and self.kind != APRILGRID else count
            sizes_mm = [self.tag_mm, self.pitch_mm - self.tag_mm if count else 0]
        first = f"id={self.first_id}" if self.first_id or self.is_tags else ""
        sizes = (f"{size:.9g}" for size in sizes_mm if size)
        return ":".join(
            filter(None, [self.kind, count, *sizes, self.dictionary, first, self.layout])
        )

    @cached_property
    def is_tags(self) -> bool:
        return self.kind in _TAG_KINDS

    @property
    def border_bits(self) -> int:
        """The width of a tag's black border."""
        return 2 if self.kind == APRILGRID else 1

    @cached_property
    def tag_ids(self) -> Integers:
        count = self.columns * self.rows // (1 if self.is_tags else 2) if self.tag_mm else 0
        return self.first_id + np.arange(count)

    @cached_property
    def points_mm(self) -> Floats:
        """(points, 3), row by row; with four for a tag. A point's label is its index."""
        cells = grid_cells(self.columns, self.rows)
        if self.kind == CHARUCO:
            cells = grid_cells(self.columns - 1, self.rows - 1) + 1
        elif self.layout == STAGGERED:
            cells[:, 0] = 2 * cells[:, 0] + cells[:, 1] % 2
        flat_mm = self.tag_corners_mm.reshape(-1, 2) if self.is_tags else cells * self.pitch_mm
        return frozen(np.column_stack([flat_mm, np.zeros(len(flat_mm))]))

    @cached_property
    def tag_corners_mm(self) -> Floats:
        """(tags, 4, 2): each tag's corners: that of the least x and y, then on along x."""
        cells = grid_cells(self.columns, self.rows) if self.is_tags else self.squares(black=False)
        inset_mm = 0 if self.is_tags else (self.pitch_mm - self.tag_mm) / 2
        return (cells * self.pitch_mm + inset_mm)[:, None] + self.tag_mm * _SQUARE

    def squares(self, black: bool) -> Integers:
        """The column and row of each square of one colour, on a chessboard or ChArUco board."""
        more = self.kind == CHESSBOARD
        cells = grid_cells(self.columns + more, self.rows + more)
        starts_black = self.layout != LEGACY or self.rows % 2 == 1
        return cells[(cells.sum(axis=1) % 2 == 0) == (black == starts_black)]

    @property
    def size_mm(self) -> Floats:
        """The width and height of the print, with the white border that detection needs."""
        return np.ptp(self.points_mm[:, :2], axis=0) + 2 * self._rim_mm

    @property
    def board2print(self) -> Pose:
        """To mm from the print's top left corner, with x to the right and y down."""
        if self.layout == LARGE or self.kind == APRILGRID:
            origin_mm = np.array([self._rim_mm, self.size_mm[1] - self._rim_mm, 0])
            return Pose(np.diag([1.0, -1, -1]), origin_mm)
        return Pose.shift(self._rim_mm * np.array([1.0, 1, 0]) - self.points_mm[0])

    @cached_property
    def turns(self) -> list[Integers]:
        """The orders of the points after each turn that maps them onto each other, none first."""
        same = np.arange(len(self.points_mm))
        if self.tag_mm or (self.layout == STAGGERED and self.rows % 2):
            return [same]
        if self.columns != self.rows or self.layout == STAGGERED:
            return [same, same[::-1]]
        return [np.rot90(same.reshape(self.rows, -1), turn).ravel() for turn in range(4)]

    @cached_property
    def symmetries(self) -> list[Integers]:
        """The `turns` that leave the print the same, so that no image tells them apart."""
        if self.kind == CHESSBOARD:  # A turn may take the first square to one of the other colour.
            squares = grid_cells(self.columns, self.rows)
            return [
                t for t in self.turns if squares[t[[0, self.columns + 1]]].min(0).sum() % 2 == 0
            ]
        return self.turns[: 1 if self.layout == LARGE else None]

    @cached_property
    def _rim_mm(self) -> float:
        """From the outermost points to the edge of the print."""
        if self.kind == APRILGRID:
            return 2 * (self.pitch_mm - self.tag_mm)
        return (
            self.tag_mm / 4 if self.is_tags else self.pitch_mm * (1 if self.kind == DOTS else 1.5)
        )


def grid_cells(columns: int, rows: int) -> Integers:
    """(cells, 2): the column and row of each cell, row by row."""
    return np.mgrid[:rows, :columns][::-1].reshape(2, -1).T.copy()


@lru_cache
def as_board(board: "Board | str") -> Board:
    """The board that a description such as `chessboard:9x6:20` or `aruco:40:id=9` stands for."""
    text = str(board)
    kind, *words = (word.strip() for word in text.lower().replace("×", "x").split(":"))
    if kind not in _FORMS:
        raise unknown_name("kind of board", kind, _FORMS)
    misread = InputError(f"Cannot read the board {text!r}. The form is {_FORMS[kind]}.")
    is_tags, sizes_mm, named = kind in _TAG_KINDS, [], dict[str, str]()
    for word in words:
        if re.fullmatch(r"\d{1,6}(\.\d+)?(mm)?", word):
            sizes_mm.append(float(word.removesuffix("mm")))
            continue
        if re.fullmatch(r"\d{1,4}x\d{1,4}", word):
            key = "count"
        elif word in LAYOUTS.get(kind, ()):
            key = "layout"
        elif kind not in _USUAL_DICTIONARY:
            raise misread
        elif re.fullmatch(r"id=\d{1,6}", word):
            key = "id"
        elif (word := re.sub(r"^(dict_)?(apriltag_|tag)?", "", word)) in DICTIONARIES:
            key = "dictionary"
        else:
            raise InputError(f"{misread} {unknown_name('dictionary', word, DICTIONARIES)}")
        if named.setdefault(key, word) != word:
            raise misread
    if not 0 < len(sizes_mm) <= 1 + (kind in _USUAL_DICTIONARY) or not all(sizes_mm):
        raise misread
    if "count" not in named and kind not in (ARUCO, APRILTAG):
        raise misread
    columns, rows = map(int, named.get("count", "1x1").split("x"))
    pitch_mm, tag_mm = sizes_mm[0], 0.0
    if is_tags:
        gap_mm = [*sizes_mm, pitch_mm * (_KALIBR_GAP if kind == APRILGRID else 0.25)][1]
        pitch_mm, tag_mm = pitch_mm + gap_mm, pitch_mm
    elif kind == CHARUCO:
        tag_mm = [*sizes_mm, 0.75 * pitch_mm][1]
    dictionary = named.get("dictionary", _USUAL_DICTIONARY.get(kind, ""))
    first_id, layout = int(named.get("id", "id=0")[3:]), named.get("layout", "")
    return _checked(Board(kind, columns, rows, pitch_mm, tag_mm, dictionary, first_id, layout))


def _checked(board: Board) -> Board:
    least = 1 if board.is_tags else 3
    if not least <= min(board.columns, board.rows) <= max(board.columns, board.rows) <= MAX_SIDE:
        raise InputError(f"The board {board} must have {least} to {MAX_SIDE} columns and rows.")
    if board.tag_mm >= board.pitch_mm:
        raise InputError(f"The markers of {board} must be smaller than its squares.")
    if board.kind == APRILGRID and board.pitch_mm < (1 + _LEAST_GAP) * board.tag_mm:
        raise InputError(f"The gap of {board} is in mm: Kalibr's tagSpacing times its tagSize.")
    if board.tag_mm and board.tag_ids[-1] >= DICTIONARIES[board.dictionary]:
        raise InputError(
            f"The board {board} needs tag {board.tag_ids[-1]}, but its dictionary ends at "
            f"{DICTIONARIES[board.dictionary] - 1}."
        )
    return board
