"""Cells to numbers, with either decimal mark and no guess between them."""

import re
from collections.abc import Collection, Sequence
from contextlib import suppress

import numpy as np

from psom.arrays import Floats
from psom.errors import InputError
from psom.rig.io.tables.cells import Cells
from psom.rig.io.tables.header import Header

_BLANKS = {"", "-", "--", "–", "?", "na", "n/a", "#n/a", "#nv", "<na>", "-nan(ind)", "null", "none"}
_MAYBE_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
# A decimal mark after them, or a mark that is never a decimal one, shows that they are thousands.
_THOUSANDS = {
    ",": r"[-+]?[1-9]\d{0,2}(,\d{3})+\.\d+",
    r"\.": r"[-+]?[1-9]\d{0,2}(\.\d{3})+,\d+",
    "['\u2019\u00a0\u202f]": "[-+]?[1-9]\\d{0,2}(['\u2019\u00a0\u202f]\\d{3})+([.,]\\d+)?",
}
_MARK_NAMES = {".": "point", ",": "comma"}


class Numbers:
    """Reads the blocks of one file, and holds them all to one decimal mark."""

    def __init__(self, header: Header, source: str) -> None:
        self._header, self._source = header, source
        self.mark: str | None = None
        self._first_use = ""

    def read(self, cells: Cells, places: Collection[int]) -> dict[int, Floats]:
        """The values of the columns at `places`; NaN for a blank."""
        values, tidy = {}, {}
        for place in places:
            texts = cells.columns[place]
            numbers = _plain_numbers(texts)
            if numbers is None:
                texts = [_tidied(text) for text in texts]
                numbers = _plain_numbers(texts)
            if numbers is None:
                row = next(row for row, text in enumerate(texts) if _plain_numbers([text]) is None)
                raise self.error(cells, row, place, "is not a number")
            values[place], tidy[place] = numbers, texts
        for mark in ",.":
            if mark != self.mark:
                self._note_mark(cells, tidy, mark)
        return values

    def error(self, cells: Cells, row: int, place: int, cause: str) -> InputError:
        return InputError(f"{self._source}, {self._cell(cells, row, place)} {cause}.")

    def _cell(self, cells: Cells, row: int, place: int) -> str:
        name, text = self._header.names[place], cells.columns[place][row]
        line, origins = cells.lines[row], self._header.origins
        where = origins[line - 1] if origins else f"line {line}"
        return f"{where}, column {name!r}: {text.strip()[:40]!r}"

    def _note_mark(self, cells: Cells, tidy: dict[int, Sequence[str]], mark: str) -> None:
        marked = {
            place: [row for row, text in enumerate(texts) if mark in text]
            for place, texts in tidy.items()
            if mark in "".join(texts)
        }
        if not marked:
            return
        row, place = min((rows[0], place) for place, rows in marked.items())
        if self.mark:
            cause = (
                f"has a decimal {_MARK_NAMES[mark]}, but {self._first_use} has a "
                f"{_MARK_NAMES[self.mark]}. Use one, and no thousands separator"
            )
            raise self.error(cells, row, place, cause)
        self.mark, self._first_use = mark, self._cell(cells, row, place)
        # `1,024` among whole numbers is ambiguous, unless another cell shows what the mark is.
        examples = (tidy[place][row].strip() for place, rows in marked.items() for row in rows)
        if (mark == ".") == (self._header.separator == ";") and all(
            map(_MAYBE_THOUSANDS.fullmatch, examples)
        ):
            for place, rows in marked.items():
                if any(text.strip().lstrip("+-").isdigit() for text in tidy[place]):
                    cause = (
                        f"is ambiguous: the {_MARK_NAMES[mark]} may mark thousands or decimals. "
                        "Save numbers with no thousands separator"
                    )
                    raise self.error(cells, rows[0], place, cause)


def _plain_numbers(texts: Sequence[str]) -> Floats | None:
    with suppress(ValueError):
        if "_" not in "".join(texts):  # Python would read 1_2 as 12.
            return np.array([float(text.replace(",", ".") or "nan") for text in texts])
    return None


def _tidied(text: str) -> str:
    """Without padding or thousands marks, with a plain minus, and empty if it spells a blank."""
    text = text.strip().replace("\u2212", "-")
    if not text.lstrip("-").replace(".", "", 1).isdigit():
        for mark, grouped in _THOUSANDS.items():
            if re.fullmatch(grouped, text):
                return re.sub(mark, "", text)
    return "" if text.lower() in _BLANKS else text
