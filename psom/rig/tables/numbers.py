"""Cells to numbers, with either decimal mark and no guess between them."""

from collections.abc import Mapping

import numpy as np
import polars as pl

from psom.arrays import Floats
from psom.errors import InputError
from psom.rig.tables.cells import LINE
from psom.rig.tables.header import Header

_BLANKS = ["", "-", "--", "–", "?", "na", "n/a", "#n/a", "#nv", "<na>", "-nan(ind)", "null", "none"]
_MAYBE_THOUSANDS = r"^[-+]?[1-9]\d{0,2}[.,]\d{3}$"
# A decimal mark after them, or a mark that is never a decimal one, shows that they are thousands.
_THOUSANDS = {
    ",": r"^[-+]?[1-9]\d{0,2}(,\d{3})+\.\d+$",
    r"\.": r"^[-+]?[1-9]\d{0,2}(\.\d{3})+,\d+$",
    "['\u2019\u00a0\u202f]": "^[-+]?[1-9]\\d{0,2}(['\u2019\u00a0\u202f]\\d{3})+([.,]\\d+)?$",
}
_MARK_NAMES = {".": "point", ",": "comma"}


class Numbers:
    """Reads the blocks of one file, and holds them all to one decimal mark."""

    def __init__(self, header: Header, source: str) -> None:
        self._header, self._source = header, source
        self._first_use: dict[str, str] = {}

    @property
    def has_decimal_point(self) -> bool:
        return "." in self._first_use

    def read(self, cells: pl.DataFrame, limits: Mapping[int, float]) -> dict[int, Floats]:
        """The values of the columns at the places that `limits` lists; NaN for a blank."""
        places = list(limits)
        names = [str(place) for place in places]
        numbers = cells.select(pl.col(names).cast(pl.Float64, strict=False))
        untidy = [
            name
            for name in names
            if numbers[name].null_count() > cells[name].null_count()
            and (numbers[name].is_null() & (cells[name] != "")).any()
        ]
        if untidy:
            cells = cells.with_columns(
                pl.col(untidy).str.strip_chars().str.replace("\u2212", "-", literal=True)
            )
            for name in untidy:
                if not _unread(cells, name).is_empty():
                    cells = cells.with_columns(_without_thousands(cells[name]))
                    self.refuse(_unread(cells, name), name, "is not a number")
            numbers = numbers.with_columns(cells.select(map(_as_number, untidy)))
            self._note_mark(cells, untidy, ",")
        self._note_mark(cells, names, ".")

        values = {place: numbers[str(place)].to_numpy() for place in places}
        for place, column in values.items():
            if (huge := np.abs(column) > limits[place]).any():
                cause = f"is past the limit of {limits[place]:g}"
                self.refuse(cells.filter(huge), str(place), cause)
        return values

    def refuse(self, rows: pl.DataFrame, name: str, cause: str) -> None:
        """Raise for the cell in column `name` of the first of `rows`, if there is one."""
        if not rows.is_empty():
            raise InputError(f"{self._source}, {self._cell(rows, name)} {cause}.")

    def _cell(self, rows: pl.DataFrame, name: str) -> str:
        column, cell = self._header.names[int(name)], str(rows[name][0] or "")
        return f"line {rows[LINE][0]}, column {column!r}: {cell[:40]!r}"

    def _note_mark(self, cells: pl.DataFrame, names: list[str], mark: str) -> None:
        if mark in self._first_use:
            return
        marked = {
            name: rows
            for name in names
            if len(rows := cells.select(LINE, name).filter(pl.col(name).str.contains(f"[{mark}]")))
        }
        if not marked:
            return
        name = min(marked, key=lambda name: marked[name][LINE][0])
        for other, use in self._first_use.items():
            cause = f"has a decimal {_MARK_NAMES[mark]}, but {use} has a {_MARK_NAMES[other]}"
            self.refuse(marked[name], name, f"{cause}. Use one, and no thousands separator")
        self._first_use[mark] = self._cell(marked[name], name)
        if (mark == ".") == (self._header.separator == ";"):
            self._refuse_thousands(cells, marked, mark)

    def _refuse_thousands(
        self, cells: pl.DataFrame, marked: dict[str, pl.DataFrame], mark: str
    ) -> None:
        """`1,024` among whole numbers is ambiguous, unless another cell shows what the mark is."""
        if all(rows[name].str.contains(_MAYBE_THOUSANDS).all() for name, rows in marked.items()):
            for name, rows in marked.items():
                if cells[name].str.contains(r"^[-+]?\d+$").any():
                    cause = f"is ambiguous: the {_MARK_NAMES[mark]} may mark thousands or decimals"
                    self.refuse(rows, name, f"{cause}. Save numbers with no thousands separator")


def _as_number(name: str) -> pl.Expr:
    return pl.col(name).str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)


def _unread(cells: pl.DataFrame, name: str) -> pl.DataFrame:
    """The rows whose cell is neither a number nor a blank."""
    rows = cells.select(LINE, name).filter(_as_number(name).is_null())
    return rows.filter(~pl.col(name).str.to_lowercase().is_in(_BLANKS))


def _without_thousands(cells: pl.Series) -> pl.Series:
    for mark, grouped in _THOUSANDS.items():
        cells = cells.str.replace_all(mark, "").zip_with(cells.str.contains(grouped), cells)
    return cells
