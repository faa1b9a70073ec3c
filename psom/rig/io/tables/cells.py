"""The slow path, which takes any table: text to rows of cells that remember their lines."""

import csv
import re
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple, TextIO

import numpy as np

from psom.arrays import Integers
from psom.errors import InputError
from psom.rig.io.tables.header import COMMENT_MARKS, SPACES, Header, cell_reader, with_whole_vectors
from psom.text import arrivals
from psom.wording import counted

MAX_LINE_CHARACTERS = 100_000
QUIET = "\0"  # No text file holds it.

_BLOCK_CHARACTERS = 1 << 21
_SPREADSHEET_ERROR = re.compile(r"#(?:N/A|NV|[A-Z/0]+[!?])")
_MAY_START_ASIDE = {"", " ", "\t", "\x1a", "\ufeff", *(mark[0] for mark in COMMENT_MARKS)}
# Brackets, and what Python prints around numbers, as in `array([1., 2.], dtype=float32)`.
_WRAPPING = re.compile(r",\s*dtype=[\w.]+|[\w.]*\(|[\[\]{})]")


class Cells(NamedTuple):
    """The rows of a block: their lines, and the text of each column."""

    lines: Integers
    columns: Sequence[Sequence[str]]


def text_blocks(stream: TextIO, source: str, live: bool = False) -> Iterator[str]:
    """Whole lines without the last line break: megabytes at a time, or if `live` all that came.

    Between those of a pipe, QUIET says that no more lines are coming for now.
    """
    lines_read = 0
    for block in _as_it_comes(stream) if live else _in_bulk(stream):
        # Hopping to the last line break within the limit finds a long line without a full scan.
        start = 0
        while len(block) - start >= MAX_LINE_CHARACTERS:
            end = block.rfind("\n", start, start + MAX_LINE_CHARACTERS)
            if end < 0:
                line = lines_read + block.count("\n", 0, start) + 1
                raise InputError(
                    f"{source}, line {line}: the limit is {MAX_LINE_CHARACTERS:,} characters."
                )
            start = end + 1
        lines_read += block.count("\n")
        yield block.removesuffix("\n")


def _in_bulk(stream: TextIO) -> Iterator[str]:
    while block := stream.read(_BLOCK_CHARACTERS):
        if not block.endswith("\n"):
            block += stream.readline(MAX_LINE_CHARACTERS)
        yield (
            block + _rest_of_quoted_cell(stream) if '"' in block and block.count('"') % 2 else block
        )


def _as_it_comes(stream: TextIO) -> Iterator[str]:
    held = ""
    for text in arrivals(stream):
        end = (held := held + text).rfind("\n") + 1
        if len(held) > end + MAX_LINE_CHARACTERS:
            end = len(held)  # To be refused.
        if end and (held.count('"', 0, end) % 2 == 0 or end > MAX_LINE_CHARACTERS):
            yield held[:end]
            held = held[end:]
        elif not text and not held:
            yield QUIET
    if held:
        yield held


def _rest_of_quoted_cell(stream: TextIO) -> str:
    rest = ""
    while len(rest) < MAX_LINE_CHARACTERS and (line := stream.readline(MAX_LINE_CHARACTERS)):
        rest += line
        if line.count('"') % 2:
            break
    return rest


def cells_of(
    block: str, first_line: int, header: Header, numeric: Collection[int], source: str
) -> Cells:
    """Split a block. Empty lines, comments and repeats of the header are left out.

    `numeric` lists the places that must be present in every row.
    """
    numbered = [
        (line, text)
        for line, text in enumerate(block.split("\n"), first_line)
        if text not in header.texts
        and not (text[:1] in _MAY_START_ASIDE and _is_aside(text, header, 0 in numeric))
    ]
    width = len(header.names)
    # Where spaces separate, any short row may have lost a cell from its middle.
    needed = width if header.separator == SPACES else max(numeric) + 1
    lines, rows = [], []
    for line, cells in _rows(numbered, header.separator, source):
        if header.vectors:
            cells = _with_vectors_split(cells, header, f"{source}, line {line}")
        if len(cells) != width:
            if len(cells) < needed and not "".join(cells).strip():
                continue
            if len(cells) < needed or "".join(cells[width:]).strip():
                raise _ragged(cells, header, f"{source}, line {line}")
            cells = (cells + [""] * width)[:width]
        lines.append(line)
        rows.append(cells)
    return Cells(np.array(lines, dtype=np.int64), list(zip(*rows, strict=True)))


def _is_aside(text: str, header: Header, starts_with_number: bool) -> bool:
    # Tabs alone are a row of blank cells where tabs separate.
    stripped = text.lstrip(" \x1a" if header.separator == "\t" else " \t\x1a")
    if not stripped.startswith(COMMENT_MARKS):
        return not stripped or text.removeprefix("\ufeff") in header.texts
    if starts_with_number:
        return not _SPREADSHEET_ERROR.match(stripped)
    is_full = text.count(header.separator) >= len(header.names) - 1
    return not (is_full and re.match(r"[#%]\S", stripped))


def _rows(
    numbered: list[tuple[int, str]], separator: str, source: str
) -> Iterator[tuple[int, list[str]]]:
    # A last line of our own is swallowed if a quote is left open.
    reader = cell_reader([*(text + "\n" for _, text in numbered), "end"], separator)
    taken = 0
    try:
        while taken < len(numbered):
            cells = next(reader)
            if reader.line_num > taken + 1 and (
                reader.line_num > len(numbered) or _swallowed_rows(cells, separator)
            ):
                raise csv.Error
            yield numbered[taken][0], cells
            taken = reader.line_num
    except csv.Error:
        raise InputError(f'{source}, line {numbered[taken][0]}: a " is never closed.') from None


def _swallowed_rows(cells: list[str], separator: str) -> bool:
    """Whether a cell of several lines looks like rows between two stray quotes."""
    return separator != SPACES and any(
        "\n" in cell and cell.count(separator) >= len(cells) - 1 and not _WRAPPING.match(cell)
        for cell in cells
    )


def _with_vectors_split(cells: list[str], header: Header, where: str) -> list[str]:
    written = len(header.names) - sum(size - 1 for size in header.vectors.values())
    if len(cells) > written:
        cells = with_whole_vectors(cells, header.separator)
    split: list[str] = []
    for place, cell in enumerate(cells):
        if (size := header.vectors.get(place)) is None:
            split.append(cell)
            continue
        inside = _WRAPPING.sub(" ", cell)
        parts = re.split(r"[;\s]+" if ";" in inside else r"[,\s]+", inside.strip(" ,;\n"))
        if len(parts) == 1 and not re.search(r"\d", inside):
            parts *= size  # A blank, in one of its spellings.
        if len(parts) != size:
            raise InputError(
                f"{where}, column {header.names[len(split)]!r}: {cell[:60]!r} is not the "
                f"{size} numbers that --column names."
            )
        split += parts
    return split


def _ragged(cells: list[str], header: Header, where: str) -> InputError:
    if len(cells) > len(header.names):
        hint = "Quote a field that holds the separator; a decimal comma needs ; between fields."
    elif header.separator == SPACES:
        hint = "Write nan for a blank field."
    else:
        hint = "A blank field keeps its separator, and a comment starts with #."
    return InputError(
        f"{where} has {counted(len(cells), 'field')} where the header has "
        f"{len(header.names)}: {' | '.join(cells)[:80]!r}. {hint}"
    )
