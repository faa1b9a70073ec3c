"""Giving each row of the cameras' log its pose from the robot's log."""

import re

import numpy as np

from psom.arrays import Flags, Integers
from psom.errors import InputError
from psom.rig.recording import Recording


def pair(seen: Recording, log: Recording) -> Recording:
    """The rows of `seen` with the poses of `log`: by time, else by frame, else row by row.

    Both still have their blank rows, which hold a place when pairing row by row.
    """
    if seen.time_s is not None and log.time_s is not None:
        raise InputError(
            f"{seen.source} and {log.source} both have times, and pairing by time is not "
            "supported. Drop that column, as with --column 'time_s=', to pair by frame or by row."
        )
    by_frame = seen.frame is not None and log.frame is not None
    poses = log[_by_frame(seen, log) if by_frame else _in_order(seen, log)]
    for row in np.flatnonzero(has_reading(seen) & np.isnan(poses.position_mm).any(axis=1))[:1]:
        raise InputError(
            f"{log.source}, line {poses.lines[row]} is blank, but {seen.source}, line "
            f"{seen.lines[row]} needs its pose."
        )
    return seen.replace(
        position_mm=poses.position_mm,
        orientation=poses.orientation,
        joints_deg=poses.joints_deg,
        setup=seen.setup if (seen.setup != "").any() else poses.setup,
        frame=poses.frame if seen.frame is None else seen.frame,
        time_s=poses.time_s if seen.time_s is None else seen.time_s,
    )


def has_reading(rows: Recording) -> Flags:
    blank = np.isnan(np.hstack([rows.position_mm[:, :0], *rows.readings.values()]))
    return np.asarray(~blank.all(axis=1))


def frame_keys(rows: Recording, by_setup: bool = True) -> list[tuple[str, str]]:
    """What the rows of one frame share. One program writes 7 where another writes 007 or 7.0."""
    assert rows.frame is not None
    return [
        (setup if by_setup else "", re.sub(r"^0*(\d+?)(?:[.,]0*)?$", r"\1", frame))
        for setup, frame in zip(rows.setup.tolist(), rows.frame.tolist(), strict=True)
    ]


def _by_frame(seen: Recording, log: Recording) -> Integers:
    by_setup = bool((seen.setup != "").any() and (log.setup != "").any())
    parts = (log.position_mm, log.orientation)
    poses = np.hstack([part for part in parts if part is not None])
    index: dict[tuple[str, str], int] = {}
    for row, key in enumerate(frame_keys(log, by_setup)):
        first = index.setdefault(key, row)
        if key[1] and not np.array_equal(poses[first], poses[row], equal_nan=True):
            raise InputError(
                f"{log.source}, lines {log.lines[first]} and {log.lines[row]} give frame "
                f"{key[1]!r} two poses. To pair row by row, drop the column: --column 'frame='."
            )
    keys = frame_keys(seen, by_setup)
    rows = np.array([index.get(key, -1) if key[1] else -1 for key in keys])
    for row in np.flatnonzero((rows < 0) & has_reading(seen))[:1]:
        raise InputError(
            f"{seen.source}, line {seen.lines[row]}: {log.source} has no frame {keys[row][1]!r}."
        )
    return rows


def _in_order(seen: Recording, log: Recording) -> Integers:
    """A pose per row, or per frame where the points of a board share one."""
    if len(seen) == len(log):
        return np.arange(len(log))
    count, unit = len(seen), "rows"
    if seen.frame is not None:
        order: dict[tuple[str, str], int] = {}
        rows = np.array([order.setdefault(key, len(order)) for key in frame_keys(seen)])
        if len(order) == len(log):
            return rows
        count, unit = len(order), "frames"
    raise InputError(
        f"{seen.source} has {count:,} {unit} and {log.source} has {len(log):,} rows, so they "
        "cannot be paired in order. Give both a frame column, or both a time_s column."
    )
