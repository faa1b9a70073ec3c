"""Poses as bare numbers: a matrix, or a position and three angles."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from psom.errors import InputError
from psom.rig.io.tables.header import COMMENT_MARKS, NUMBER, find_header, is_row
from psom.rig.io.tables.names import meaning_of

MAX_POSES = 100_000
ANGLES = ("angle 1", "angle 2", "angle 3")

_MATRIX = tuple(
    name for row, axis in enumerate("xyz", 1) for name in (*(f"r{row}{at}" for at in "123"), axis)
)
_LAST_ROW = [0, 0, 0, 1]
_ROUNDING = 1e-6  # of a last row that was computed, not written
# Brackets, and what stands before them in `array([...])` or a Universal Robots `p[...]`. Around a
# single number they stay, to be refused: a spreadsheet may write a negative one so.
_WRAPPING = re.compile(r"(\(\d*[.,]?\d+\))|[A-Za-z_.]*[(\[]|[)\]\"\x1a\ufeff]")

Fields = dict[str, str]


class PoseRows(NamedTuple):
    """The cells of each row by column name.

    Attributes:
        origins: what messages call each row. Without them a row is a line, and may be empty.
        rotation: the convention of the angles, if the format fixes it.
    """

    rows: list[Fields]
    origins: Sequence[str] = ()
    rotation: str = ""


def has_no_header(lines: Sequence[str], columns: Mapping[str, str]) -> bool:
    """Whether the numbers have at most a title above them, and no name for each."""
    first = next((at for at, line in enumerate(lines) if numbers_on(line)), None)
    if first is None or not any(re.search(r"[^\W\d]", line) for line in lines[:first]):
        return first is not None
    header = find_header(lines[: first + 1], columns, "")
    names = [name for name in header.meant if name]
    is_titled = len(names) != len(numbers_on(lines[first])) and header.meant == header.names
    return is_titled and sum(meaning_of(name) is not None for name in names) < 3


def numbers_on(line: str) -> list[str]:
    """The cells of a line that holds numbers. A comma parts them unless something else does."""
    line = re.split("#|//", line)[0].replace("\u2212", "-")
    line = _WRAPPING.sub(lambda found: found[1] or " ", line).strip(" \t,;|")
    cells = re.split(r"\s*[;|]\s*|\s+", line)
    if len(cells) < 3 or any(
        not NUMBER.fullmatch(cell) or "," in (cell[0], cell[-1]) for cell in cells if "," in cell
    ):
        cells = re.split(r"\s*[,;|]\s*|\s+", line)
    return cells if is_row(line) and not line.startswith(COMMENT_MARKS) else []


def read(texts: Iterable[str], source: str) -> PoseRows:
    """A pose on each line, or matrices one below the other, from blocks of lines."""
    rows: list[Fields] = []
    held: list[str] = []  # The rows so far of a matrix on several lines.
    width = 0
    for line in (line for text in texts for line in text.split("\n")):
        rows.append({})
        where, cells = f"{source}, line {len(rows)}", numbers_on(line)
        if len(rows) > 5 * MAX_POSES:  # A matrix and an empty line take five.
            raise InputError(f"{source} is past the limit of {MAX_POSES:,} poses without a header.")
        if not cells:
            if width and re.search(r"\w", line) and not line.lstrip().startswith(COMMENT_MARKS):
                raise InputError(f"{where}: {line[:40]!r} is no pose. A comment starts with #.")
        elif len(cells) != (width := width or len(cells)):
            raise InputError(f"{where} has {len(cells)} numbers, and the first row {width}.")
        elif width != 4:
            rows[-1] = fields_of(cells, where)
        elif (held or not _is_last_row(cells)) and len(held := held + cells) == len(_MATRIX):
            rows[-1], held = fields_of(held, where), []
    if held or not any(rows):
        raise InputError(f"{source} has rows of 4 numbers, but they do not make whole matrices.")
    return PoseRows(rows)


def fields_of(cells: Sequence[str], where: str) -> Fields:
    """One pose. A 4 x 4 matrix shows by its zeros whether it is listed by rows or by columns."""
    if len(cells) == 16 and not _is_last_row(cells[12:]):
        if not _is_last_row(cells[3::4]):
            raise InputError(f"{where}: the matrix does not end in 0, 0, 0, 1, so it is no pose.")
        cells = [cell for row in range(4) for cell in cells[row::4]]
    if len(cells) in (12, 16):
        return dict(zip(_MATRIX, cells, strict=False))
    if len(cells) == 6:
        return dict(zip(("x", "y", "z", *ANGLES), cells, strict=True))
    raise InputError(
        f"{where} has {len(cells)} numbers and no names for them. Bare numbers are a matrix of 16 "
        "or 12, or a position and three angles. For others, add a first line that names them, "
        "such as x,y,z,qx,qy,qz,qw."
    )


def _is_last_row(cells: Sequence[str]) -> bool:
    try:
        values = [float(cell.replace(",", ".")) for cell in cells]
    except ValueError:
        return False
    return all(abs(a - b) < _ROUNDING for a, b in zip(values, _LAST_ROW, strict=True))
