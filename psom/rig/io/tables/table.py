"""An open table, read a block at a time so that memory stays bounded."""

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import chain, compress
from typing import TextIO

import numpy as np

from psom.arrays import Flags, Floats, Integers
from psom.errors import InputError
from psom.files import PathLike
from psom.rig.io.tables import pose_files, pose_lists
from psom.rig.io.tables.bulk import read_plain
from psom.rig.io.tables.cells import QUIET, Cells, cells_of, text_blocks
from psom.rig.io.tables.columns import MAX_MAGNITUDE, Column, Columns
from psom.rig.io.tables.header import Header, find_header, header_of, is_row
from psom.rig.io.tables.names import ORIENTATION, PIXELS, match_name, meaning_of
from psom.rig.io.tables.numbers import Numbers
from psom.rig.io.tables.options import DEG_PER_UNIT, KUKA, MM_PER_UNIT, TableOptions
from psom.rig.io.tables.pose_lists import PoseRows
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

    def __init__(
        self, header: Header, texts: Iterator[str], options: TableOptions, source: str
    ) -> None:
        """`texts` are blocks of whole lines, from the one after the header on."""
        self.header, self._texts, self.options, self.source = header, texts, options, source
        self.columns = Columns(header, options, source)
        self.numbers = Numbers(header, source)

    def texts(self) -> Iterator[tuple[str, int]]:
        """Whole lines at a time, each with the number of its first."""
        line = self.header.last_line + 1
        for text in self._texts:
            yield text, line
            line += text.count("\n") + (text != QUIET)

    def block(self, text: str, line: int, variables: Mapping[str, list[Column]]) -> Block | None:
        """None if these lines hold no row."""
        columns = {column.place: column for part in variables.values() for column in part}
        lines = line + np.arange(text.count("\n") + 1)
        split = cache(partial(self._cells, text, line, columns))
        numbers = self._plain_numbers(text, len(lines), columns)
        if numbers is None:
            if not len(lines := split().lines):
                return None
            numbers = self.numbers.read(split(), columns)
        values = {name: _converted(numbers, part) for name, part in variables.items()}
        block = Block(lines, values, split, self.numbers)
        for place, column in columns.items():
            cause = f"is past the limit of {column.limit:,.0f}"
            if column.limit > MAX_MAGNITUDE:
                cause += ". For another unit, rename it to time_ms, time_us or time_ns"
            block.refuse(np.abs(numbers[place]) > column.limit, place, cause)
        return block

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
    options: TableOptions,
    path: PathLike,
    *logs: PathLike,
    live: bool = False,
    of_poses: bool = False,
) -> Iterator[list[Table]]:
    """Open a command's table, and the robot's log if it is apart. A flag may be for either.

    With `live`, a block comes as soon as it is written, as a pipe needs. A log may
    be a list of poses without a header, and with `of_poses` so may the first table.
    """
    # The x and y that a rule turns into pixels in the one file are a position in the other.
    for_robot = {old: new for old, new in options.columns.items() if not _names_pixels(new)}
    files = [(path, options), *((log, replace(options, columns=for_robot)) for log in logs)]
    if [str(file) for file, _ in files].count("-") > 1:
        raise InputError("Only one table can come from standard input.")
    with ExitStack() as stack:
        tables = []
        for place, (file, own) in enumerate(files):
            if pose_files.is_no_table(file, is_log := of_poses or place > 0):
                tables.append(_pose_table(pose_files.read(file), own, str(file)))
            else:
                stream = stack.enter_context(open_text(file))
                tables.append(_text_table(stream, own, str(file), live, is_log))
        _refuse_idle_flags(tables, options)
        yield tables


def _text_table(
    stream: TextIO, options: TableOptions, source: str, live: bool, of_poses: bool
) -> Table:
    # The first lines go their own way: they hold the header, and show the decimal mark.
    texts, lines = text_blocks(stream, source, live), list[str]()
    for text in (text for text in texts if text != QUIET):
        lines += text.split("\n", MAX_HEADER_LINE - len(lines))
        if len(lines) > MAX_HEADER_LINE or any(map(is_row, lines[-1 - text.count("\n") :])):
            break
    if of_poses and pose_lists.has_no_header(lines[:MAX_HEADER_LINE], options.columns):
        return _pose_table(pose_lists.read(chain(lines, texts), source), options, source)
    header = find_header(lines[:MAX_HEADER_LINE], options.columns, source)
    below = lines[header.last_line :]
    start = "\n".join(below[:-1])
    apart = len(below) > 1 and "\n" in below[-1] and start.count('"') % 2 == 0
    first = [start, below[-1]] if apart else ["\n".join(below)][: len(below)]
    return Table(header, chain(first, texts), options, source)


def _pose_table(poses: PoseRows, options: TableOptions, source: str) -> Table:
    """Poses from another form of file, as if they had been saved as a table."""
    if poses.rotation:
        if options.convention not in ("", poses.rotation):
            raise InputError(
                f"{source} is in a format that has --rotation {poses.rotation}, not "
                f"{options.rotation}."
            )
        options = replace(options, rotation=poses.rotation)
    keys = list(dict.fromkeys(key for row in poses.rows for key in row))
    rows = [[row.get(key, "") for key in keys] if row else [] for row in poses.rows]
    angles = "ABC" if options.vendor == KUKA else ("rx", "ry", "rz")
    names = [dict(zip(pose_lists.ANGLES, angles, strict=True)).get(key, key) for key in keys]
    header = header_of(names, next(filter(None, rows)), "\t", options.columns)
    text = "\n".join("\t".join(row) for row in rows)
    table = Table(replace(header, origins=poses.origins), iter([text]), options, source)
    unknown = [name for name in header.meant if name and not meaning_of(name)]
    if unknown and table.columns.has(POSITION) and not table.columns.has(ORIENTATION):
        raise InputError(
            f"{source} has no orientation under a known name. {table.columns.listing()} Name its "
            f"parts in their order, as in --column '{unknown[0]}=qx,qy,qz,qw', or drop the keys "
            f"that are none: --column '{unknown[0]}='."
        )
    return table


def _names_pixels(names: str) -> bool:
    meaning = meaning_of(names.split(",")[0])
    return meaning is not None and meaning.variable == PIXELS


def _refuse_idle_flags(tables: list[Table], options: TableOptions) -> None:
    """A flag that fits no column is a mistake in the one or in the other."""
    where = " and ".join(table.columns.where for table in tables)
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
