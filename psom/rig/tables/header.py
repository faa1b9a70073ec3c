"""Finding the line of column names among titles and comments, and the separator."""

import csv
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from psom.errors import InputError
from psom.rig.tables.names import meaning_of, renamed
from psom.rig.tables.options import DEG_PER_UNIT, MM_PER_UNIT

SPACES = " "
COMMENT_MARKS = ("#", "%", "//", "```")
MAX_HEADER_LINE = 1000

_SEPARATORS = ",;\t|"
_SAMPLE_ROWS = 5
_UNITS = {*MM_PER_UNIT, *DEG_PER_UNIT, "px", "°"}
_NUMBER = re.compile(r"[-+]?[.,]?\d[\d.,]*(?:[eE][-+]?\d+)?")


@dataclass(frozen=True)
class Header:
    """The names as written, the header's text and line, and the last line before the rows."""

    names: tuple[str, ...]
    separator: str
    text: str
    line: int
    last_line: int


def find_header(lines: Sequence[str], columns: Mapping[str, str], source: str) -> Header:
    """The header is the line above the numbers that has the most names we know."""
    best, best_score = 0, (0, False, 0)
    for index, line in enumerate(lines[:MAX_HEADER_LINE]):
        cells = _rough_cells(line)
        words = [cell for cell in cells if not _NUMBER.fullmatch(cell)]
        is_comment = line.lstrip().startswith(COMMENT_MARKS)
        if best_score[0] >= 2 and len(words) < len(cells) / 2 and not is_comment:
            break
        known = {meaning_of(renamed(word, columns)) for word in words} - {None}
        score = (len(known), not is_comment, len(words))
        if words and score > best_score:
            best, best_score = index, score
    if best_score[-1] == 0:
        empty = not any(line.strip() for line in lines)
        cause = "is empty" if empty else "has no header. Add a first line that names the columns"
        raise InputError(f"{source} {cause}.")

    text, below = lines[best], lines[best + 1 : best + 1 + _SAMPLE_ROWS]
    separator = _separator(text, below)
    names = _names(text, separator)
    if _has_unnamed_index(len(names), [_split(row, separator) for row in below if row.strip()]):
        names.insert(0, "")
    units = [cell.strip("()[]") for cell in _split(below[0], separator)] if below else []
    if not _is_row_of_units(units):
        return Header(tuple(names), separator, text, best + 1, best + 1)
    for index, (name, unit) in enumerate(zip(names, units, strict=False)):
        if unit.lower() in _UNITS and not name.lower().rstrip(")]").endswith(unit.lower()):
            names[index] = f"{name} [{unit}]"
    return Header(tuple(names), separator, text, best + 1, best + 2)


def _split(line: str, separator: str) -> list[str]:
    line = line.replace("\t", " ").strip() if separator == SPACES else line
    cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    return [cell.strip() for cell in cells]


def _names(line: str, separator: str) -> list[str]:
    """The cells of a header, which NumPy and MATLAB write as a comment."""
    names = _split(re.sub(r"^\s*[#%] +", "", line), separator)
    if separator == SPACES:
        for index in range(len(names) - 1, 0, -1):
            if names[index].startswith(("(", "[")):
                names[index - 1] += f" {names.pop(index)}"
    return names


def _rough_cells(line: str) -> list[str]:
    """The filled cells of a line whose separator is not known yet."""
    separator = max(_SEPARATORS, key=line.count)
    return [cell for cell in _names(line, separator if separator in line else SPACES) if cell]


def _separator(header: str, rows: Sequence[str]) -> str:
    candidates = [separator for separator in _SEPARATORS if separator in header.strip()]
    if len(candidates) < 2:
        return candidates[0] if candidates else SPACES
    import clevercsv  # Slow to import, and most headers leave it nothing to choose.

    dialect = clevercsv.Detector().detect("\n".join([header, *rows]), delimiters=candidates)
    return (dialect and dialect.delimiter) or max(candidates, key=header.count)


def _has_unnamed_index(width: int, rows: Sequence[Sequence[str]]) -> bool:
    """R, and pandas between spaces, number the rows in a first column that the header lacks."""
    firsts = [row[0] for row in rows if len(row) == width + 1 and row[-1]]
    counts = ([str(start + step) for step in range(len(rows))] for start in (0, 1))
    return len(rows) > 1 and firsts in counts


def _is_row_of_units(cells: Sequence[str]) -> bool:
    has_units = sum(cell.lower() in _UNITS for cell in cells) >= 2
    return has_units and not any(_NUMBER.fullmatch(cell) for cell in cells)
