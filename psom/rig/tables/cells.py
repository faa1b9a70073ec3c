"""Cutting a table's text into blocks of cells that remember their lines."""

import csv
import io
from collections.abc import Iterator, Sequence
from typing import TextIO

import polars as pl

from psom.errors import InputError
from psom.rig.tables.header import COMMENT_MARKS, SPACES, Header

LINE = "line"
MAX_LINE_CHARACTERS = 100_000

_BLOCK_CHARACTERS = 1 << 21
_TEXT = "text"
_UNIT_SEPARATOR = "\x1f"
_SPREADSHEET_ERROR = r"^#(?:N/A|NV|[A-Z/0]+[!?])"


def text_blocks(stream: TextIO, source: str) -> Iterator[str]:
    """Whole lines, a few megabytes at a time, without the last line break."""
    lines_read = 0
    while block := stream.read(_BLOCK_CHARACTERS):
        block += stream.readline(MAX_LINE_CHARACTERS)
        if '"' in block and block.count('"') % 2:
            block += _rest_of_quoted_cell(stream)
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


def _rest_of_quoted_cell(stream: TextIO) -> str:
    rest = ""
    while len(rest) < MAX_LINE_CHARACTERS and (line := stream.readline(MAX_LINE_CHARACTERS)):
        rest += line
        if line.count('"') % 2:
            break
    return rest


def cells_of(
    block: str, first_line: int, header: Header, numeric: Sequence[int], source: str
) -> pl.DataFrame:
    """The rows of a block: the column `LINE`, and one of text per place, named "0", "1", ...

    Empty lines, comments and repeats of the header are left out. `numeric` lists the places that
    must be present in every row.
    """
    separator, width = header.separator, len(header.names)
    rows = _without_asides(_lines(block, first_line), block, header, 0 in numeric)
    if '"' in block:
        rows, separator = _unquoted(rows, separator, source), _UNIT_SEPARATOR
    elif separator == SPACES:
        rows = rows.with_columns(pl.col(_TEXT).str.strip_chars().str.replace_all(r"\s{2,}|\t", " "))
    places = [str(place) for place in range(width + 1)]
    split = pl.col(_TEXT).str.splitn(separator, width + 1).struct.rename_fields(places)
    cells = rows.with_columns(split.struct.unnest())

    # Where spaces separate, any short row may have lost a cell from its middle.
    needed = width - 1 if header.separator == SPACES else max(numeric)
    if cells[str(needed)].has_nulls() or cells[str(width)].null_count() < len(cells):
        cells = _without_ragged(cells, needed, width, separator, source)
    return cells.drop(_TEXT, str(width))


def regular_cells(
    block: str, lines: range, header: Header, parsed: Sequence[int]
) -> pl.DataFrame | None:
    """As `cells_of` but quicker, or None unless every line is one full row and nothing else.

    The places in `parsed` come as numbers, and must hold plain ones with a decimal point.
    """
    rows, width = len(lines), len(header.names)
    asides = (*COMMENT_MARKS, header.text, ' "', "\x1a")
    if header.separator == SPACES or block.count(header.separator) != rows * (width - 1):
        return None
    if any(aside[0] in block and aside in block for aside in asides):
        return None
    try:
        cells = pl.read_csv(
            block.encode(),
            has_header=False,
            separator=header.separator,
            schema={str(at): pl.Float64 if at in parsed else pl.String for at in range(width)},
            empty_string_is_null=False,
        )
    except pl.exceptions.PolarsError:
        return None
    # A separator inside quotes could make up for a short row in the count above.
    quoted = '"' in block and any(
        column.str.contains(header.separator, literal=True).any()
        for column in cells.select(pl.col(pl.String))
    )
    return cells.with_row_index(LINE, lines.start) if len(cells) == rows and not quoted else None


def _lines(block: str, first_line: int) -> pl.DataFrame:
    lines = pl.Series(_TEXT, [block]).str.split("\n")[0].alias(_TEXT)
    return lines.to_frame().with_row_index(LINE, first_line)


def _without_asides(
    rows: pl.DataFrame, block: str, header: Header, starts_with_number: bool
) -> pl.DataFrame:
    text = pl.col(_TEXT)
    # Tabs alone are a row of blank cells where tabs separate.
    stripped = text.str.strip_chars_start(" \x1a" if header.separator == "\t" else " \t\x1a")
    aside = (stripped == "") | (text.str.strip_prefix("\ufeff") == header.text)
    if marks := [mark for mark in COMMENT_MARKS if mark[0] in block]:
        comment = pl.any_horizontal(stripped.str.starts_with(mark) for mark in marks)
        if starts_with_number:
            is_cell = stripped.str.contains(_SPREADSHEET_ERROR)
        else:
            full = text.str.count_matches(header.separator, literal=True) >= len(header.names) - 1
            is_cell = full & stripped.str.contains(r"^[#%]\S")
        aside |= comment & ~is_cell
    return rows.filter(~aside)


def _unquoted(rows: pl.DataFrame, separator: str, source: str) -> pl.DataFrame:
    """Rows whose cells are parted by a character that no cell holds, so quotes can go."""
    numbers = rows[LINE].to_list()
    text = rows[_TEXT]
    if separator == SPACES:
        text = text.str.strip_chars().str.replace_all("\t", " ")
    # A last line of our own is swallowed if a quote is left open.
    lines = io.StringIO("\n".join([*text.to_list(), "end"]))
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    starts, joined, taken = [], [], 0
    try:
        for cells in reader:
            if taken < len(numbers) < reader.line_num:
                raise csv.Error
            if reader.line_num > taken + 1 and _swallowed_rows(cells, separator):
                raise csv.Error
            starts.append(taken)
            joined.append(_UNIT_SEPARATOR.join(cells))
            taken = reader.line_num
    except csv.Error:
        raise InputError(f'{source}, line {numbers[taken]}: a " is never closed.') from None
    return pl.DataFrame(
        {LINE: rows[LINE].gather(starts[:-1]), _TEXT: pl.Series(joined[:-1], dtype=pl.String)}
    )


def _swallowed_rows(cells: list[str], separator: str) -> bool:
    """Whether a cell of several lines looks like rows between two stray quotes."""
    return separator != SPACES and any(
        "\n" in cell and cell.count(separator) >= len(cells) - 1 for cell in cells
    )


def _without_ragged(
    cells: pl.DataFrame, needed: int, width: int, separator: str, source: str
) -> pl.DataFrame:
    """Drop short rows of bare separators, and refuse rows whose cells may have shifted."""
    short, padding = pl.col(str(needed)).is_null(), f" {separator}"
    cells = cells.filter(~(short & (pl.col(_TEXT).str.strip_chars(padding) == "")))
    ragged = cells.filter(short | (pl.col(str(width)).str.strip_chars(padding) != ""))
    if ragged.is_empty():
        return cells
    found = ragged[_TEXT][0].split(separator)
    if len(found) > width:
        hint = "Quote a cell that holds the separator; a decimal comma needs ; between cells."
    elif separator == SPACES:
        hint = "Write nan for a blank cell."
    else:
        hint = "A blank cell keeps its separator, and a comment starts with #."
    shown = " | ".join(found)
    raise InputError(
        f"{source}, line {ragged[LINE][0]} has {len(found)} cell{'s' * (len(found) > 1)} where the "
        f"header has {width}: {shown[:80]!r}. {hint}"
    )
