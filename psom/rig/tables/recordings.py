"""Recordings to and from CSV files."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

from psom.arrays import Flags, Floats
from psom.errors import InputError
from psom.files import PathLike
from psom.rig.recording import JOINTS, POSITION, Recording
from psom.rig.tables.columns import Column
from psom.rig.tables.names import SETUP
from psom.rig.tables.options import DEFAULT_OPTIONS, TableOptions
from psom.rig.tables.table import Block, Table, open_table
from psom.rig.tables.writing import (
    Destination,
    joint_columns,
    pixel_columns,
    position_columns,
    write_table,
)
from psom.text import plain_text

MAX_RECORDING_ROWS = 100_000
MAX_RECORDING_BYTES = 250_000_000
MAX_LABEL_CHARACTERS = 200

_RECORDING_DECIMALS = 6


def read_recording(
    path: PathLike,
    options: TableOptions = DEFAULT_OPTIONS,
    cameras: Mapping[str, int] | None = None,
) -> Recording:
    """Read a recording or observations, in any of the forms that docs/files.md lists.

    Args:
        path: the file.
        options: other column names, units that the header lacks, and the pixel origin.
        cameras: a model's cameras, each with its size: 2, or 3 with depth. The result then has
            just these, blank where the file lacks them, and no joints.
    """
    if Path(path).is_file() and (size := Path(path).stat().st_size) > MAX_RECORDING_BYTES:
        raise InputError(
            f"{path} has {size:,} bytes; the limit for a recording is {MAX_RECORDING_BYTES:,}."
        )
    with open_table(path, options) as table:
        variables = {POSITION: table.columns.position()}
        seen = table.columns.pixels(cameras)
        for reserved in {POSITION, JOINTS} & set(seen):
            raise InputError(f"{path}: a camera cannot be called {reserved!r}.")
        if cameras is None and (joints := table.columns.joints()):
            variables[JOINTS] = joints
        sizes = cameras or {name: len(columns) for name, columns in seen.items()}
        parts, rows = [], 0
        for block in table.blocks(variables | seen):
            if (rows := rows + len(block.lines)) > MAX_RECORDING_ROWS:
                raise InputError(
                    f"{path} is past the limit of {MAX_RECORDING_ROWS:,} rows for a recording."
                )
            parts.append(_recording(table, block, variables[POSITION], sizes))
    if not any(parts):
        raise InputError(f"{path} has a header but no rows.")
    whole = Recording.join(parts)
    lines = np.concatenate([part.lines for part in parts])
    joints_deg = _without_spare_joints(whole.joints_deg)
    return Recording(whole.position_mm, whole.pixels, joints_deg, whole.setup, lines, str(path))


def write_recording(recording: Recording, destination: Destination = None) -> None:
    """Write a recording as CSV to a path, an open text stream, or by default stdout."""
    labels = {SETUP: recording.setup} if (recording.setup != "").any() else {}
    numbers = (
        position_columns(recording.position_mm)
        | joint_columns(recording.joints_deg)
        | pixel_columns(recording.pixels)
    )
    write_table(labels | numbers, destination, _RECORDING_DECIMALS)


def pixels_in(block: Block, sizes: Mapping[str, int]) -> dict[str, Floats]:
    """Each camera's values at its full size. What the file lacks is blank, as is a depth of 0."""
    pixels = {}
    for name, size in sizes.items():
        seen = block.values.get(name, np.empty((len(block.lines), 0)))
        if seen.shape[1] < size:
            seen = np.pad(seen, [(0, 0), (0, size - seen.shape[1])], constant_values=np.nan)
        depth = seen[:, 2:]
        depth[depth == 0] = np.nan  # How depth cameras report no reading.
        pixels[name] = seen
    return pixels


def _without_spare_joints(joints_deg: Floats | None) -> Floats | None:
    """A form may have more joint columns than the robot has joints, or than were filled in."""
    if joints_deg is None or not (filled := np.isfinite(joints_deg).any(axis=0)).any():
        return None
    return joints_deg[:, : np.flatnonzero(filled)[-1] + 1]


def _recording(
    table: Table, block: Block, position: list[Column], sizes: Mapping[str, int]
) -> Recording:
    """The rows of a block that hold any number."""
    pixels, position_mm = pixels_in(block, sizes), block.values[POSITION]
    filled = np.isfinite(np.hstack(list(block.values.values()))).sum(axis=1) > 0
    for column, values in zip(position, position_mm.T, strict=True):
        lacking = block.cells.filter(filled & np.isnan(values))
        table.numbers.refuse(lacking, str(column.place), "is blank, but a row needs its position")
    has_pixels = ~np.isnan(np.hstack([position_mm[:, :0], *pixels.values()])).all(axis=1)
    setup = _labels(table, block, has_pixels)
    return Recording(position_mm, pixels, block.values.get(JOINTS), setup, block.lines)[filled]


def _labels(table: Table, block: Block, has_pixels: Flags) -> NDArray[np.str_] | str:
    if (place := table.columns.setup()) is None:
        return ""
    name = str(place)
    labels = block.cells[name].fill_null("").str.strip_chars()
    too_long = block.cells.filter(labels.str.len_chars() > MAX_LABEL_CHARACTERS)
    table.numbers.refuse(too_long, name, f"is past the limit of {MAX_LABEL_CHARACTERS} characters")
    if (labels.filter(has_pixels) != "").any():
        unlabelled = block.cells.filter(pl.Series(has_pixels) & (labels == ""))
        table.numbers.refuse(unlabelled, name, "is blank, but other rows name their set-up")
    return np.array([plain_text(label) for label in labels])
