"""Recordings to and from CSV files."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from psom.errors import InputError, note
from psom.files import PathLike
from psom.rig.io.tables.names import FRAME, POINT, SETUP, TIME
from psom.rig.io.tables.options import DEFAULT_OPTIONS, TableOptions
from psom.rig.io.tables.pairing import (
    LONGEST_LAG_S,
    SAME_POSE_MM,
    frame_keys,
    has_reading,
    in_time_order,
    interpolated,
    is_path,
    other_clock,
    pair,
    without_stray_stamps,
)
from psom.rig.io.tables.rows import EVERYTHING, LABELS, ROBOT, has_readings, read_rows
from psom.rig.io.tables.table import open_tables
from psom.rig.io.tables.writing import (
    Destination,
    joint_columns,
    orientation_columns,
    pixel_columns,
    position_columns,
    write_table,
)
from psom.rig.recording import Recording

MAX_RECORDING_ROWS = 100_000
MAX_LOG_ROWS = 5_000_000  # of the robot's own log: nearly three hours at 500 Hz
MAX_RECORDING_BYTES = 1_000_000_000

_RECORDING_DECIMALS = 6
_FIRST_POSES = 10  # enough to tell a log of the robot's path from a list of its stops


def read_recording(
    path: PathLike,
    options: TableOptions = DEFAULT_OPTIONS,
    cameras: Mapping[str, int] | None = None,
    poses: PathLike | None = None,
) -> Recording:
    """Read a recording, observations or a robot's log, in any form that docs/files.md lists.

    What had to be assumed, such as z = 0, is a warning of the logger "psom".

    Args:
        path: the file.
        options: other column names, units that the header lacks, and conventions.
        cameras: a model's cameras, each with its size: 2, 3 with depth, or 7 for a pose sensor.
            The result then has just these, blank where the file lacks them.
        poses: the robot's log or a folder of its poses, if `path` holds only what the cameras saw.
    """
    paths = [path] if poses is None else [path, poses]
    for file in map(Path, paths):
        if file.is_file() and (size := file.stat().st_size) > MAX_RECORDING_BYTES:
            raise InputError(
                f"{file} has {size:,} bytes; the limit for a recording is {MAX_RECORDING_BYTES:,}."
            )
    with open_tables(options, *paths, of_poses=cameras == {}) as (table, *logs):
        wanted = EVERYTHING - ROBOT if logs else EVERYTHING
        is_log = cameras == {} or not (cameras or has_readings(table))
        most = MAX_LOG_ROWS if is_log else MAX_RECORDING_ROWS
        rows = _whole(read_rows(table, wanted, cameras, complete=True), table.source, most)
        for log in logs:
            logged = read_rows(log, ROBOT | LABELS, {}, complete=True)
            rows = pair(rows, _whole(logged, log.source, MAX_LOG_ROWS))
    placed = rows.position_mm
    if rows.joints_deg is not None and np.isnan(placed).all():
        placed = rows.joints_deg
    rows = rows[~np.isnan(placed[:, 0]) | has_reading(rows)]
    if not rows:
        raise InputError(f"{path} has a header but no rows.")
    return _with_true_frames(_with_whole_points(_without_blank_columns(rows)))


def read_blocks(
    path: PathLike,
    options: TableOptions = DEFAULT_OPTIONS,
    cameras: Mapping[str, int] | None = None,
    poses: PathLike | None = None,
    live: bool = False,
) -> Iterator[Recording]:
    """Every row of a log of any length, in blocks, in flat memory. A frame may span two blocks.

    Rows that are paired by time have the stretch of `robot_log` around them, and a blank position
    where it has no pose near. Files that are paired otherwise come whole, within MAX_LOG_ROWS.
    A bad row is set aside with a note. With `live`, rows come as soon as they are written, and
    a block of none says that the pipe has fallen quiet.
    """
    with open_tables(options, path, *([] if poses is None else [poses]), live=live) as tables:
        table, log = tables[0], tables[-1]
        if poses is None:
            yield from read_rows(table, EVERYTHING, cameras, complete=True, of_a_log=True)
            return
        blocks = read_rows(table, EVERYTHING - ROBOT, cameras, complete=True, of_a_log=True)
        more = filter(len, read_rows(log, ROBOT | LABELS, {}, complete=True, of_a_log=True))
        first = []
        for part in more:
            first.append(part)
            if sum(map(len, first)) >= _FIRST_POSES:
                break
        if first and table.columns.has(TIME) and is_path(window := _joined(*first)):
            more = filter(len, _on_one_clock(chain([window], more)))
            yield from _along_path(blocks, next(more), more)
        else:
            logged = _whole(chain(first, more), log.source, MAX_LOG_ROWS)
            yield pair(_whole(filter(len, blocks), table.source, MAX_LOG_ROWS), logged)


def write_recording(recording: Recording, destination: Destination = None) -> None:
    """Write a recording as CSV to a path, an open text stream, or by default stdout."""
    write_table(recording_columns(recording), destination, _RECORDING_DECIMALS)


def recording_columns(rows: Recording) -> dict[str, Any]:
    columns = {
        SETUP: rows.setup if (rows.setup != "").any() else None,
        FRAME: rows.frame,
        "time_s": rows.time_s,
        **position_columns(rows.position_mm),
        **orientation_columns(rows.orientation),
        **joint_columns(rows.joints_deg),
        POINT: rows.point,
        **position_columns(rows.point_mm, f"{POINT}_"),
        **pixel_columns(rows.readings),
    }
    return {name: values for name, values in columns.items() if values is not None}


def _whole(blocks: Iterable[Recording], source: str, most: int) -> Recording:
    parts, count, kind = [], 0, "a recording" if most == MAX_RECORDING_ROWS else "a log"
    for part in blocks:
        if (count := count + len(part)) > most:
            raise InputError(f"{source} is past the limit of {most:,} rows for {kind}.")
        parts.append(part)
    if not parts:
        raise InputError(f"{source} has a header but no rows.")
    return _without_blank_columns(_joined(*parts))


def _joined(*parts: Recording) -> Recording:
    return Recording.join(parts).replace(lines=np.concatenate([part.lines for part in parts]))


def _on_one_clock(blocks: Iterable[Recording]) -> Iterator[Recording]:
    """A stamp is judged by both its neighbours, so each block's last row waits for the next."""
    before_s, held = -np.inf, list[Recording]()
    for part in blocks:
        rows = _joined(*held, part)
        assert rows.time_s is not None
        yield without_stray_stamps(rows[:-1], before_s, rows.time_s[-1])
        before_s, held = rows.time_s[-2], [rows[-1:]]
    yield without_stray_stamps(held[0], before_s, np.inf)


def _along_path(
    blocks: Iterable[Recording], window: Recording, more: Iterator[Recording]
) -> Iterator[Recording]:
    """Keep just the stretch of the robot's log that each block needs, whatever its lag."""
    margin_s, start, unpaired = 2 * LONGEST_LAG_S, window[:_FIRST_POSES], list[Recording]()
    paired = False
    for rows in blocks:
        if not rows:
            yield rows
            continue
        assert rows.time_s is not None
        first_s = np.fmin.reduce(rows.time_s) - margin_s
        last_s = np.fmax.reduce(rows.time_s) + LONGEST_LAG_S
        while True:
            assert window.time_s is not None
            ahead = np.isnan(last_s) or (window.time_s > last_s).any()
            window = window[~(window.time_s < first_s)]
            if ahead or (part := next(more, None)) is None:
                break
            window = _joined(window, part)
        near = window[np.less_equal(window.time_s, last_s + margin_s)]  # type: ignore[arg-type]
        unpaired = [*unpaired[:1], rows[[0, -1]]]
        posed = interpolated(rows, in_time_order(near) if near else near)
        paired = paired or not np.isnan(posed.position_mm).all()
        if not paired and not window:
            break
        yield posed
    if unpaired and not paired:
        raise other_clock(_joined(*unpaired), _joined(start, window))


def _without_blank_columns(rows: Recording) -> Recording:
    """A form may have columns that nobody filled in, and more joints than the robot has."""
    changes: dict[str, Any] = {}
    for name in ("orientation", "point_mm", "time_s", "joints_deg", "frame", "point"):
        values = getattr(rows, name)
        if values is None:
            continue
        filled = values != "" if values.dtype.kind == "U" else ~np.isnan(values)
        if not filled.any():
            changes[name] = None
        elif name == "joints_deg":
            changes[name] = values[:, : np.flatnonzero(filled.any(axis=0))[-1] + 1]
    return rows.replace(**changes)


def _with_whole_points(rows: Recording) -> Recording:
    """Points have both a label and a place, or neither: a label alone may just number the rows."""
    if rows.point_mm is not None:
        if rows.point is not None and (rows.point != "").all():
            return rows
        return rows.replace(point=np.unique(rows.point_mm, axis=0, return_inverse=True)[1].ravel())
    if rows.point is not None and rows.orientation is not None:
        same_pose = ~np.diff(np.hstack([rows.position_mm, rows.orientation]), axis=0).any(axis=1)
        if (same_pose & (rows.point[1:] != rows.point[:-1])).mean() >= 0.5 and len(rows) > 1:
            raise InputError(
                f"{rows.source} has several points at each pose, but not their places on the "
                "target. Add the columns point_x_mm, point_y_mm and point_z_mm."
            )
    return rows.replace(point=None)


def _with_true_frames(rows: Recording) -> Recording:
    """A frame is one moment. A column of that name may also name the robot's axes, or restart."""
    if rows.time_s is not None and np.isnan(rows.time_s).any():
        note(f"{rows.source}: some rows have no time, so the file's order is taken for time.")
        rows = rows.replace(time_s=None)
    if rows.frame is None:
        return rows
    first_rows: dict[tuple[str, str], int] = {}
    first = [first_rows.setdefault(key, row) for row, key in enumerate(frame_keys(rows))]
    apart = np.abs(rows.position_mm - rows.position_mm[first]).max(axis=1) > SAME_POSE_MM
    for row in np.flatnonzero(apart | (rows.frame == ""))[:1]:
        cause = f"line {rows.lines[row]} has no frame"
        if rows.frame[row]:
            cause = (
                f"lines {rows.lines[first[row]]} and {rows.lines[row]} share a frame but no pose"
            )
        note(f"{rows.source}: {cause}, so the file's order is taken for time.")
        return rows.replace(frame=None)
    return rows
