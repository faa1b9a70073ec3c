"""Writing CSV that is either whole or absent, and in which labels stay text."""

import csv
import io
import math
import os
import re
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, TextIO

import numpy as np

from psom.arrays import Floats
from psom.files import PathLike, replacing
from psom.rig.io.tables.bulk import Coded, is_worthwhile, write_plain
from psom.text import spreadsheet_text

Destination = PathLike | TextIO | None
DECIMALS = 4

_COPY_BYTES = 1 << 20
_QUATERNION_EXTRA_DECIMALS = 4  # So that a lever of metres is as exact as the lengths.


def position_columns(position_mm: Floats | None, prefix: str = "") -> dict[str, Floats]:
    return _named(position_mm, prefix, ("x_mm", "y_mm", "z_mm"))


def orientation_columns(quaternion: Floats | None, prefix: str = "") -> dict[str, Floats]:
    return _named(quaternion, prefix, ("qx", "qy", "qz", "qw"))


def _named(values: Floats | None, prefix: str, parts: Sequence[str]) -> dict[str, Floats]:
    columns = () if values is None else values.T
    return {prefix + part: column for part, column in zip(parts, columns, strict=False)}


def joint_columns(joints_deg: Floats | None) -> dict[str, Floats]:
    angles = () if joints_deg is None else joints_deg.T
    return {f"q{number}_deg": angle for number, angle in enumerate(angles, start=1)}


def pixel_columns(pixels: Mapping[str, Floats]) -> dict[str, Floats]:
    """The columns of each camera's pixels and depth, or of a pose sensor's seven values."""
    columns: dict[str, Floats] = {}
    for camera, seen in pixels.items():
        if seen.shape[1] > 3:
            columns |= position_columns(seen, f"{camera}_")
            columns |= orientation_columns(seen[:, 3:], f"{camera}_")
        else:
            columns |= _named(seen, f"{camera}_", ("u", "v", "depth_mm"))
    return columns


def record_columns(records: Sequence[Mapping[str, Any]]) -> dict[str, list[Any]]:
    """The columns of one or more rows that have the same keys."""
    return {name: [record[name] for record in records] for name in records[0]}


def write_table(
    columns: Mapping[str, Any], destination: Destination = None, decimals: int = DECIMALS
) -> None:
    """Write named columns as CSV to a path, an open text stream, or by default stdout."""
    with whole_output(destination) as file:
        append_rows(file, columns, decimals)


def append_rows(file: IO[bytes], columns: Mapping[str, Any], decimals: int = DECIMALS) -> None:
    """Add rows to a CSV file, after the header if it is still empty. NaN becomes a blank."""
    text = io.TextIOWrapper(file, "utf-8", newline="")
    writer = csv.writer(text, lineterminator="\n")
    if file.tell() == 0:
        writer.writerow(map(spreadsheet_text, columns))
    cells = {name: _rounded(name, values, decimals) for name, values in columns.items()}
    plain = [values for values in cells.values() if not isinstance(values, list)]
    size = sum(values.size for values in plain if isinstance(values, np.ndarray))
    if len(plain) == len(cells) and is_worthwhile(size):
        text.flush()
        write_plain(file, cells)
    else:
        writer.writerows(zip(*map(_cells, cells.values()), strict=True))
    text.detach()


def _rounded(name: str, values: Any, decimals: int) -> Any:
    """An array of floats, codes, or a list of anything else."""
    if isinstance(values, Coded):
        return values
    if not (isinstance(values, np.ndarray) and values.dtype.kind == "f"):
        values = values.tolist() if isinstance(values, np.ndarray) else list(values)
        has_text = any(isinstance(value, str) for value in values)
        if has_text or not any(isinstance(value, float | np.floating) for value in values):
            return values
    if re.fullmatch("(.+_)?q[xyzw]", name):
        decimals += _QUATERNION_EXTRA_DECIMALS
    # Rounding first is far quicker than formatting to a precision. Adding 0 turns -0 into 0.
    return np.asarray(values, dtype=np.float64).round(decimals) + 0.0


def _cells(values: Any) -> list[Any]:
    if isinstance(values, Coded):
        return [values.labels[code] for code in values.codes.tolist()]
    if isinstance(values, np.ndarray):
        return [None if math.isnan(value) else value for value in values.tolist()]
    return [_cell(value) for value in values]


def _cell(value: Any) -> Any:
    if isinstance(value, bool | np.bool_):
        return str(value).lower()
    return spreadsheet_text(value) if isinstance(value, str) else value


@contextmanager
def whole_output(destination: Destination) -> Iterator[IO[bytes]]:
    """A scratch file whose content reaches `destination` only if the block succeeds."""
    if isinstance(destination, str | os.PathLike):
        with replacing(destination) as scratch, scratch.open("wb") as file:
            yield file
        return
    with tempfile.TemporaryFile() as file:
        yield file
        file.seek(0)
        _copy(file, destination or sys.stdout)


def _copy(file: IO[bytes], stream: TextIO) -> None:
    try:
        stream.flush()
        if hasattr(stream, "buffer"):
            # UTF-8, whatever the locale. An unbuffered stream may take only a part.
            while rest := file.read(_COPY_BYTES):
                while rest:
                    rest = rest[stream.buffer.write(rest) :]
        else:
            stream.write(file.read().decode())
        stream.flush()
    except BrokenPipeError:
        # The reader, such as `head`, has enough. Python would flush once more on exit.
        with Path(os.devnull).open("wb") as sink:
            os.dup2(sink.fileno(), stream.fileno())
