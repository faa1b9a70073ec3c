"""The quick path: Polars reads and writes large blocks of plain rows."""

import multiprocessing
import os
from collections.abc import Collection, Mapping, Sequence
from typing import IO, Any, NamedTuple

from numpy.typing import NDArray

from psom.arrays import Floats
from psom.rig.io.tables.header import COMMENT_MARKS, SPACES, Header

LEAST_CELLS = 50_000  # Fewer take less time in Python than Polars does to import.

_NULLS = ["NA", "N/A", "None", "null", "-"]
_FIRST_PROCESS = os.getpid()


class Coded(NamedTuple):
    """A column of text as indices into a few labels."""

    labels: Sequence[str]
    codes: NDArray[Any]


def is_worthwhile(cells: int) -> bool:
    """Polars hangs in a forked child once the parent has used it, so children do without."""
    is_child = os.getpid() != _FIRST_PROCESS or multiprocessing.parent_process() is not None
    return cells >= LEAST_CELLS and not is_child


def read_plain(
    block: str, rows: int, header: Header, places: Collection[int], decimal_mark: str
) -> dict[int, Floats] | None:
    """The numbers at `places`, or None unless each line is one full row with plain ones there."""
    separator, width = header.separator, len(header.names)
    if header.vectors or not is_worthwhile(rows * width):
        return None
    asides = [*COMMENT_MARKS, *header.texts, ' "', "\x1a", *["."] * (decimal_mark == ",")]
    if any(aside[0] in block and aside in block for aside in asides):
        return None
    if separator == SPACES and '"' not in block and ("  " in block or "\t" in block):
        block = "\n".join([" ".join(line.split()) for line in block.split("\n")])
    if block.count(separator) != rows * (width - 1):
        return None
    import polars as pl

    try:
        cells = pl.read_csv(
            block.encode(),
            has_header=False,
            separator=separator,
            schema={str(at): pl.Float64 if at in places else pl.String for at in range(width)},
            decimal_comma=decimal_mark == ",",
            null_values=_NULLS,
        )
    except pl.exceptions.PolarsError:
        return None
    # A separator inside quotes could make up for a short row in the count above.
    quoted = '"' in block and any(
        column.str.contains(separator, literal=True).any()
        for column in cells.select(pl.col(pl.String))
    )
    # A blank row may be a spacer, and between spaces a blank means that cells have shifted.
    blank = (pl.any_horizontal if separator == SPACES else pl.all_horizontal)(pl.all().is_null())
    unclear = (separator == SPACES or len(places) < width) and cells.select(blank.any()).item()
    if quoted or unclear or len(cells) != rows:
        return None
    return {place: cells[str(place)].to_numpy() for place in places}


def write_plain(file: IO[bytes], columns: Mapping[str, Floats | Coded]) -> None:
    """Add rows of numbers and codes to a CSV file, without a header."""
    import polars as pl

    cells = [
        pl.Series(name, values.labels, pl.Enum(values.labels)).gather(values.codes)
        if isinstance(values, Coded)
        else pl.Series(name, values, nan_to_null=True)
        for name, values in columns.items()
    ]
    pl.DataFrame(cells).write_csv(file, include_header=False)
