"""The one path by which every table is read: a block at a time, so memory stays bounded."""

from collections import ChainMap
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import chain

import numpy as np
import polars as pl

from psom.arrays import Flags, Floats, Integers
from psom.errors import InputError
from psom.files import PathLike
from psom.rig.recording import JOINTS, POSITION
from psom.rig.tables.cells import LINE, cells_of, regular_cells, text_blocks
from psom.rig.tables.columns import Column, Columns
from psom.rig.tables.header import MAX_HEADER_LINE, find_header
from psom.rig.tables.names import ORIENTATION, match_name
from psom.rig.tables.numbers import Numbers
from psom.rig.tables.options import DEG_PER_UNIT, MM_PER_UNIT, TableOptions
from psom.text import open_text


@dataclass(frozen=True)
class Block:
    """Consecutive rows: their lines, each variable as (rows, size), and all their cells."""

    lines: Integers
    values: dict[str, Floats]
    cells: pl.DataFrame
    numbers: Numbers

    def labels(self, place: int) -> list[str]:
        return self.cells[str(place)].fill_null("").str.strip_chars().to_list()

    def refuse(self, rows: Flags, place: int, cause: str) -> None:
        """Raise for the cell at `place` in the first of the flagged rows, if there is one."""
        if rows.any():
            self.numbers.refuse(self.cells.filter(rows), str(place), cause)


class Table:
    """An open table. Look variables up in `columns`, then read them once with `blocks`."""

    def __init__(self, texts: Iterator[str], options: TableOptions, source: str) -> None:
        first = next(texts, "")
        self.source, self.options = source, options
        self.header = find_header(first.split("\n", MAX_HEADER_LINE), options.columns, source)
        self.columns = Columns(self.header, options, source)
        self.numbers = Numbers(self.header, source)
        below = first.split("\n", self.header.last_line)[self.header.last_line :]
        self._texts = chain(below, texts)

    def blocks(self, variables: Mapping[str, list[Column]]) -> Iterator[Block]:
        limits = {column.place: column.limit for part in variables.values() for column in part}
        places = list(limits)
        line = self.header.last_line + 1
        for text in self._texts:
            lines = range(line, line := line + text.count("\n") + 1)
            parsed = places if self.numbers.has_decimal_point else []
            cells = regular_cells(text, lines, self.header, parsed)
            if cells is None:
                cells = cells_of(text, lines.start, self.header, places, self.source)
            cells = _without_spacers(cells, places)
            if cells.is_empty():
                continue
            numbers = self.numbers.read(cells, limits)
            values = {name: _converted(numbers, columns) for name, columns in variables.items()}
            yield Block(cells[LINE].to_numpy().astype(np.int64), values, cells, self.numbers)


@contextmanager
def open_tables(options: TableOptions, *paths: PathLike) -> Iterator[list[Table]]:
    """Open the tables of one command. Each flag must make sense for one of them."""
    with ExitStack() as files:
        streams = [(files.enter_context(open_text(path)), str(path)) for path in paths]
        tables = [Table(text_blocks(stream, name), options, name) for stream, name in streams]
        _refuse_idle_flags(tables, options)
        yield tables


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
        units = dict(ChainMap(*(table.columns.units(known, variables) for table in tables)))
        if given and units and not {None, given} & {*units.values()}:
            raise InputError(f"{where}: column {next(iter(units))!r} contradicts {flag} {given}.")


def _converted(numbers: Mapping[int, Floats], columns: list[Column]) -> Floats:
    values = np.empty((len(numbers[columns[0].place]), len(columns)))
    for index, (place, scale, offset, _) in enumerate(columns):
        values[:, index] = numbers[place] * scale + offset
    return values


def _without_spacers(cells: pl.DataFrame, places: list[int]) -> pl.DataFrame:
    """Drop rows of bare separators if some other column, such as a time, marks the real rows.

    Without such a column they cannot be told from a frame in which nothing was detected.
    """
    others = [name for name in cells.columns if name != LINE and int(name) not in places]
    if not others or cells[str(places[0])].cast(pl.Float64, strict=False).null_count() == 0:
        return cells
    filled = cells.select(pl.exclude(LINE).cast(pl.String).str.strip_chars().fill_null("") != "")
    real = filled.select(pl.any_horizontal(pl.all())).to_series()
    if real.all() or not any((filled[name] == real).all() for name in others):
        return cells
    return cells.filter(real)
