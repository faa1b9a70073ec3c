"""Finding the column names among titles and comments, and the separator."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, zip_longest
from typing import Any

from psom.errors import InputError
from psom.rig.io.tables.names import LETTER, meaning_of, renamed
from psom.rig.io.tables.options import DEG_PER_UNIT, MM_PER_UNIT, S_PER_UNIT

SPACES = " "
COMMENT_MARKS = ("#", "%", "//", "```")

_SEPARATORS = ",;\t|"
_SAMPLE_ROWS = 5
_UNITS = {*MM_PER_UNIT, *DEG_PER_UNIT, *S_PER_UNIT, "px", "°"}
NUMBER = re.compile(r"[-+]?[.,]?\d[\d.,]*(?:[eE][-+]?\d+)?")


@dataclass(frozen=True)
class Header:
    """The columns of a table. A cell that holds a vector counts as one column per component.

    Attributes:
        names: as written.
        meant: the names after the user's rules.
        vectors: the sizes of the cells that hold vectors, by their place in a row as written.
        separator: the character between cells.
        texts: the header's lines.
        line: the number of the line with the names, or 0 if the file has no such line.
        last_line: the number of the last line before the rows.
        sample: the cells of the first row.
        origins: what messages call each row, if the rows are not lines of a text.
    """

    names: tuple[str, ...]
    meant: tuple[str, ...]
    vectors: Mapping[int, int]
    separator: str
    texts: frozenset[str]
    line: int
    last_line: int
    sample: tuple[str, ...]
    origins: Sequence[str] = ()


def cell_reader(lines: Iterable[str], separator: str) -> Any:
    """The one way in which lines are split into cells."""
    if separator == SPACES:
        lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def with_whole_vectors(cells: list[str], separator: str) -> list[str]:
    """Join the cells that a separator between brackets has parted, as in a bare `(100, 500)`."""
    joined: list[str] = []
    depth = 0
    for cell in cells:
        joined.append(f"{joined.pop()}{separator}{cell}" if depth > 0 else cell)
        depth = max(depth, 0) + sum(map(cell.count, "([{")) - sum(map(cell.count, ")]}"))
    return joined


def is_row(line: str) -> bool:
    """Whether a line holds numbers rather than names."""
    words = re.findall(rf'[^{_SEPARATORS}\s"()[\]]+', line)
    numbers = sum(bool(NUMBER.fullmatch(word)) for word in words)
    return 2 * numbers > len(words) and not line.lstrip().startswith(COMMENT_MARKS)


def find_header(lines: Sequence[str], columns: Mapping[str, str], source: str) -> Header:
    """The header is the line above the numbers that has the most names we know."""
    best, best_score, separator = 0, (0, False, False, 0), SPACES
    for index, line in enumerate(lines):
        if best_score[0] >= 2 and is_row(line):
            break
        guess = _separator(line, lines[index + 1 : index + 1 + _SAMPLE_ROWS])
        words = [name for name in _names(line, guess) if name and not NUMBER.fullmatch(name)]
        is_comment = line.lstrip().startswith(COMMENT_MARKS)
        score = (_known(renamed(words, columns)), not is_row(line), not is_comment, len(words))
        if words and score > best_score:
            best, best_score, separator = index, score, guess
    if best_score[-1] == 0:
        empty = not any(line.strip() for line in lines)
        cause = "is empty" if empty else "has no header. Add a first line that names the columns"
        raise InputError(f"{source} {cause}.")

    names, first, last = _joined_names(lines, best, separator)
    below = [_split(row, separator) for row in lines[last + 1 :][:_SAMPLE_ROWS] if row.strip()]
    if _has_unnamed_index(len(names), below):
        names.insert(0, "")
    header = header_of(names, below[0] if below else [], separator, columns)
    return replace(
        header, texts=frozenset(lines[first : last + 1]), line=best + 1, last_line=last + 1
    )


def header_of(
    names: Sequence[str], first_row: list[str], separator: str, columns: Mapping[str, str]
) -> Header:
    """Of a table whose first line is a row."""
    parts = [
        [part.strip() for part in new.split(",")] if new != old else [old]
        for old, new in zip(names, renamed(names, columns), strict=True)
    ]
    return Header(
        names=tuple(name for name, each in zip(names, parts, strict=True) for _ in each),
        meant=tuple(part for each in parts for part in each),
        vectors={place: len(each) for place, each in enumerate(parts) if len(each) > 1},
        separator=separator,
        texts=frozenset(),
        line=0,
        last_line=0,
        sample=tuple(with_whole_vectors(first_row, separator)),
    )


def _known(names: Iterable[str]) -> int:
    meanings = {meaning_of(part) for name in names for part in name.split(",")}
    return sum(not meaning.part.startswith(LETTER) for meaning in meanings if meaning)


def _joined_names(lines: Sequence[str], best: int, separator: str) -> tuple[list[str], int, int]:
    """One name per column from a header of one row or several, and its first and last row."""
    names, first, last = _names(lines[best], separator), best, best
    for line in lines[best + 1 : best + 1 + _SAMPLE_ROWS]:
        cells = _split(line, separator)
        pairs = list(zip_longest(names, cells, fillvalue=""))
        if line.startswith((*COMMENT_MARKS, lines[best])) or any(map(NUMBER.fullmatch, cells)):
            break
        if sum(cell.strip("()[]").lower() in _UNITS for cell in cells) >= 2:
            names = [_with_unit(name, cell.strip("()[]")) for name, cell in pairs[: len(names)]]
        elif _known(cells) >= 2 or (any(cells) and not any(map(all, pairs))):
            names = _told_apart([cell or name for name, cell in pairs], names)
        else:
            break
        last += 1
    for above in _rows_above(lines, best, separator):
        # DeepLabCut puts the body part above x and y, even if there is just one.
        longer = _told_apart(names, above, every=above[0] == "bodyparts")
        if longer == names:
            break
        names, first = longer, first - 1
    if first > 0 and lines[first - 1].startswith(f"scorer{separator}"):
        first -= 1
    return names, first, last


def _rows_above(lines: Sequence[str], best: int, separator: str) -> Iterator[list[str]]:
    for line in reversed(lines[:best]):
        if not (cells := _split(line, separator)) or line.startswith(COMMENT_MARKS):
            return
        yield cells


def _told_apart(names: list[str], above: list[str], every: bool = False) -> list[str]:
    """Put the cell above in front of each repeated name. A merged cell spans its blanks."""
    counts = Counter(names)
    spans: Iterable[str] = accumulate([*above, *[""] * len(names)], lambda left, cell: cell or left)
    longer = [
        f"{span}_{name}" if span and name and (every or counts[name] > 1) else name
        for name, span in zip(names, spans, strict=False)
    ]
    return longer if every or len(set(longer)) > len(counts) else names


def _with_unit(name: str, unit: str) -> str:
    is_new = unit.lower() in _UNITS and not name.lower().rstrip(")]").endswith(unit.lower())
    return f"{name} [{unit}]" if is_new else name


def _split(line: str, separator: str) -> list[str]:
    return [cell.strip() for cell in next(cell_reader([line], separator), [])]


def _names(line: str, separator: str) -> list[str]:
    """The cells of a header, which NumPy and MATLAB write as a comment."""
    names = _split(re.sub(r"^\s*[#%] +", "", line), separator)
    if separator == SPACES:
        for index in range(len(names) - 1, 0, -1):
            if names[index].startswith(("(", "[")):
                names[index - 1] += f" {names.pop(index)}"
    return names


def _separator(line: str, below: Sequence[str]) -> str:
    """Of those in the line, the one that gives the rows below as many cells, or else the most."""

    def merit(separator: str) -> tuple[int, int]:
        width = len(_split(line, separator))
        return sum(len(_split(row, separator)) == width > 1 for row in below), width

    candidates = [separator for separator in _SEPARATORS if separator in line.strip()]
    return max(candidates, key=merit) if len(candidates) > 1 else [*candidates, SPACES][0]


def _has_unnamed_index(width: int, rows: Sequence[Sequence[str]]) -> bool:
    """R, and pandas between spaces, number the rows in a first column that the header lacks."""
    firsts = [row[0] for row in rows if len(row) == width + 1 and row[-1]]
    counts = ([str(start + step) for step in range(len(rows))] for start in (0, 1))
    return len(rows) > 1 and firsts in counts
