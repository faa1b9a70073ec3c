"""An open table, read a block at a time so that memory stays bounded."""

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import chain, compress

import numpy as np

from psom.arrays import Flags, Floats, Integers
from psom.errors import InputError
from psom.files import PathLike
from psom.rig.io.tables.bulk import read_plain
from psom.rig.io.tables.cells import Cells, cells_of, text_blocks
from psom.rig.io.tables.columns import MAX_MAGNITUDE, Column, Columns
from psom.rig.io.tables.header import find_header, is_row
from psom.rig.io.tables.names import ORIENTATION, PIXELS, match_name, meaning_of
from psom.rig.io.tables.numbers import Numbers
from psom.rig.io.tables.options import DEG_PER_UNIT, MM_PER_UNIT, TableOptions
from psom.rig.recording import JOINTS, POSITION
from psom.text import open_text

MAX_HEADER_LINE = 1000


@dataclass(frozen=True)
class Block:
    """Consecutive rows: their lines, each variable as (rows, size), and on demand their text."""

    lines: Integers
    values: dict[str, Floats]
    cells: Callable[[], Cells]
    numbers: Numbers

    def labels(self, place: int) -> list[str]:
        return [cell.strip() for cell in self.cells().columns[place]]

    def refuse(self, rows: Flags, place: int, cause: str) -> None:
        """Raise for the cell at `place` in the first of the flagged rows, if there is one."""
        if rows.any():
            raise self.numbers.error(self.cells(), int(rows.argmax()), place, cause)


class Table:
    """Look variables up in `columns`, then read them once with `blocks`."""

    def __init__(self, texts: Iterator[str], options: TableOptions, source: str) -> None:
        self.source, self.options = source, options
        # The first lines go their own way: they hold the header, and show the decimal mark.
        lines: list[str] = []
        for text in texts:
            lines += text.split("\n", MAX_HEADER_LINE - len(lines))
            if len(lines) > MAX_HEADER_LINE or any(map(is_row, lines[-1 - text.count("\n") :])):
                break
        self.header = find_header(lines[:MAX_HEADER_LINE], options.columns, source)
        self.columns = Columns(self.header, options, source)
        self.numbers = Numbers(self.header, source)
        below = lines[self.header.last_line :]
        start = "\n".join(below[:-1])
        apart = len(below) > 1 and "\n" in below[-1] and start.count('"') % 2 == 0
        self._texts = chain(
            [start, below[-1]] if apart else ["\n".join(below)][: len(below)], texts
        )

    def blocks(self, variables: Mapping[str, list[Column]]) -> Iterator[Block]:
        columns = {column.place: column for part in variables.values() for column in part}
        line = self.header.last_line + 1
        for text in self._texts:
            lines = np.arange(line, line := line + text.count("\n") + 1)
            split = cache(partial(self._cells, text, int(lines[0]), columns))
            numbers = self._plain_numbers(text, len(lines), columns)
            if numbers is None:
                if not len(lines := split().lines):
                    continue
                numbers = self.numbers.read(split(), columns)
            values = {name: _converted(numbers, part) for name, part in variables.items()}
            block = Block(lines, values, split, self.numbers)
            for place, column in columns.items():
                cause = f"is past the limit of {column.limit:g}"
                if column.limit > MAX_MAGNITUDE:
                    cause += ". For another unit, rename it to time_ms, time_us or time_ns"
                block.refuse(np.abs(numbers[place]) > column.limit, place, cause)
            yield block

    def _plain_numbers(
        self, text: str, rows: int, places: Collection[int]
    ) -> dict[int, Floats] | None:
        """By the quick path, unless this block may be the one to show the decimal mark."""
        mark = self.numbers.mark
        if mark is None and self.header.separator == ";" and "." in text:
            return None
        numbers = read_plain(text, rows, self.header, places, mark or ".")
        if mark is None and numbers and any((values % 1 > 0).any() for values in numbers.values()):
            return None
        return numbers

    def _cells(self, text: str, first_line: int, places: Collection[int]) -> Cells:
        return _without_spacers(
            cells_of(text, first_line, self.header, places, self.source), places
        )


@contextmanager
def open_tables(
    options: TableOptions, path: PathLike, *logs: PathLike, live: bool = False
) -> Iterator[list[Table]]:
    """Open a command's table, and the robot's log if it is apart. A flag may be for either.

    With `live`, a block is one line and comes as soon as it is written, as a pipe needs.
    """
    # The x and y that a rule turns into pixels in the one file are a position in the other.
    for_robot = {old: new for old, new in options.columns.items() if not _names_pixels(new)}
    files = [(path, options), *((log, replace(options, columns=for_robot)) for log in logs)]
    if [str(file) for file, _ in files].count("-") > 1:
        raise InputError("Only one table can come from standard input.")
    with ExitStack() as stack:
        tables = [
            Table(
                text_blocks(stack.enter_context(open_text(file)), str(file), live), own, str(file)
            )
            for file, own in files
        ]
        _refuse_idle_flags(tables, options)
        yield tables


def _names_pixels(names: str) -> bool:
    meaning = meaning_of(names.split(",")[0])
    return meaning is not None and meaning.variable == PIXELS


def _refuse_idle_flags(tables: list[Table], options: TableOptions) -> None:
    """A flag that fits no column is a mistake in the one or in the other."""
    where = " and ".join(f"{table.source}, line {table.header.line}" for table in tables)
    for pattern in options.columns:
        if not any(match_name(pattern, name) for table in tables for name in table.header.names):
            listing = " ".join(table.columns.listing() for table in tables)
            raise InputError(f"{where}: no column matches --column {pattern!r}. {listing}")
    for flag, given, known, variables in (
        ("--length-unit", options.length_unit, MM_PER_UNIT, (POSITION, "depth")),
        ("--angle-unit", options.angle_unit, DEG_PER_UNIT, (JOINTS, ORIENTATION)),
    ):
        units = [unit for table in tables for unit in table.columns.units(known, variables).items()]
        if given and units and all(unit not in (None, given) for _, unit in units):
            raise InputError(f"{where}: column {units[0][0]!r} contradicts {flag} {given}.")


def _converted(numbers: Mapping[int, Floats], columns: list[Column]) -> Floats:
    values = np.empty((len(numbers[columns[0].place]), len(columns)))
    for index, (place, scale, offset, _) in enumerate(columns):
        values[:, index] = numbers[place] * scale + offset
    return values


def _without_spacers(cells: Cells, places: Collection[int]) -> Cells:
    """Drop rows of bare separators if some other column, such as a time, marks the real rows.

    Without such a column they cannot be told from a frame in which nothing was detected.
    """
    others = [place for place in range(len(cells.columns)) if place not in places]
    if not others or all(cells.columns[min(places)]):
        return cells
    filled = np.array([[bool(cell.strip()) for cell in column] for column in cells.columns])
    real = np.asarray(filled.any(axis=0))
    if not real.any() or not (filled[others] == real).all(axis=1).any():
        return cells
    return Cells(cells.lines[real], [list(compress(column, real)) for column in cells.columns])
