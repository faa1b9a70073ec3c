"""Giving each row of the cameras' log its pose from the robot's log."""

import re
from typing import Any

import numpy as np

from psom.arrays import Flags, Floats, Integers
from psom.errors import InputError, note
from psom.rig.geometry.poses import Pose
from psom.rig.geometry.trajectory import LONGEST_STEP_S, Trajectory
from psom.rig.recording import Recording
from psom.rig.thresholds import OUT_OF_ORDER_S
from psom.wording import counted, number_text

LONGEST_LAG_S = 0.5  # A row so far outside the log may still show a moment within it.
SAME_POSE_MM = 1.0  # More than the jitter of a robot that stands still.

_FEWEST_STAMPS = 10  # to tell a clock's rate


def pair(seen: Recording, log: Recording) -> Recording:
    """The rows of `seen` with the poses of `log`: by time, else by frame, else row by row.

    Both still have their blank rows, which hold a place when pairing row by row.
    """
    timed = seen.time_s is not None and log.time_s is not None
    if timed:
        _refuse_other_units(seen, log)
    if timed and is_path(log):
        return _within_log(interpolated(seen, in_time_order(log)), log)
    if seen.frame is not None and log.frame is not None:
        poses = log[_by_frame(seen, log)]
    else:
        poses = log[_by_stop(seen, log) if timed else _in_order(seen, log)]
    for row in np.flatnonzero(has_reading(seen) & np.isnan(poses.position_mm).any(axis=1))[:1]:
        raise InputError(
            f"{log.source}, line {poses.lines[row]} is blank, but {seen.source}, line "
            f"{seen.lines[row]} needs its pose."
        )
    return seen.replace(
        position_mm=poses.position_mm,
        orientation=poses.orientation,
        angles_deg=poses.angles_deg,
        joints_deg=poses.joints_deg,
        setup=seen.setup if (seen.setup != "").any() else poses.setup,
        frame=poses.frame if seen.frame is None else seen.frame,
        time_s=poses.time_s if seen.time_s is None else seen.time_s,
    )


def is_path(log: Recording) -> bool:
    """Whether a log's stamps are close enough for the robot's motion to be interpolated."""
    steps_s = np.diff(_stamps(log))
    return len(steps_s) > 0 and bool(np.median(steps_s) <= LONGEST_STEP_S)


def in_time_order(log: Recording) -> Recording:
    """The log's whole rows, with strictly increasing stamps."""
    if log.joints_deg is not None and np.isnan(log.joints_deg).any(axis=1).mean() > 0.5:
        log = log.replace(joints_deg=None)
    parts = (_times(log), log.position_mm, log.orientation, log.joints_deg)
    log = log[~np.isnan(np.column_stack([part for part in parts if part is not None]).sum(axis=1))]
    ordered = log[np.argsort(_times(log), kind="stable")]
    # Sorting mends rows that came late, but shuffles two runs of a clock into a zigzag.
    if _steps_mm(ordered).sum() > 1.05 * _steps_mm(log).sum() + SAME_POSE_MM:
        row = np.diff(_times(log)).argmin() + 1
        raise InputError(
            f"{log.source}, line {log.lines[row]}: the time goes back from "
            f"{_times(log)[row - 1]:.3f} to {_times(log)[row]:.3f} s, so the log has two paths for "
            "the same time. If the clock restarted, shift the later stamps of both files."
        )
    repeated = np.diff(_times(ordered)) == 0
    clashes = np.flatnonzero(repeated & (_steps_mm(ordered) > SAME_POSE_MM / 10))
    if len(clashes) > max(len(log) / 10, 2):
        first, second = ordered.lines[clashes[0] :][:2]
        raise InputError(
            f"{log.source}, lines {first} and {second} give one time two poses, as do "
            f"{len(clashes) - 1:,} more. Write the stamps with more digits."
        )
    clear = ~np.isin(_times(ordered), _times(ordered)[clashes])
    return ordered[clear & (np.diff(_times(ordered), prepend=-np.inf) > 0)]


def is_stray(earlier_s: Any, own_s: Any, later_s: Any) -> Any:
    """Whether stamps lie far outside their two neighbours, while those are in order."""
    outside = (own_s < earlier_s - OUT_OF_ORDER_S) | (own_s > later_s + OUT_OF_ORDER_S)
    return outside & (earlier_s < later_s + OUT_OF_ORDER_S)


def without_stray_stamps(log: Recording, before_s: float, after_s: float) -> Recording:
    """`before_s` and `after_s` are the stamps around these rows, or infinite at the log's ends."""
    own_s = _times(log)
    stray = is_stray(np.append(before_s, own_s)[:-1], own_s, np.append(own_s, after_s)[1:])
    for line, time_s in zip(log.lines[stray], own_s[stray], strict=True):
        note_stray_stamp(f"{log.source}, line {line}", time_s, "row")
    return log[~stray]


def note_stray_stamp(where: str, time_s: float, of: str) -> None:
    note(f"{where}: the time {time_s:.3f} s is far from those around it. The {of} is set aside.")


def interpolated(seen: Recording, log: Recording) -> Recording:
    """The rows with an ordered log's poses at their stamps; blank where it has none near."""
    if len(log) < 2:
        parts = {"orientation": log.orientation, "joints_deg": log.joints_deg}
        widths = {name: part.shape[1] for name, part in parts.items() if part is not None}
        return seen.replace(**{name: np.full((len(seen), n), np.nan) for name, n in widths.items()})
    time_s, flange = _times(seen), Pose.shift(log.position_mm)
    if log.orientation is not None:
        flange = Pose.from_quaternion(log.orientation, log.position_mm)
    nearest = _nearest(time_s, _times(log))
    known_s = np.where(np.abs(time_s - _times(log)[nearest]) <= LONGEST_LAG_S, time_s, np.nan)
    path = Trajectory.through(_times(log), flange, log.joints_deg)
    poses = path.at(known_s)[0]
    return seen.replace(
        position_mm=poses.translation_mm,
        orientation=None if log.orientation is None else poses.quaternion,
        angles_deg=None if log.angles_deg is None else log.angles_deg[nearest],
        joints_deg=path.joints_deg(known_s),
        setup=seen.setup if (seen.setup != "").any() else log.setup[nearest],
        robot_log=log,
    )


def other_clock(seen: Recording, log: Recording) -> InputError:
    spans = (
        f"{rows.source} from {stamps[0]:.3f} to {stamps[-1]:.3f} s"
        if len(stamps := _stamps(rows))
        else f"{rows.source} has no pose with a time"
        for rows in (seen, log)
    )
    return InputError(
        f"The robot's log has no poses for the cameras' times: {', and '.join(spans)}. Both need "
        "one clock, such as Unix time, and the same run. To pair by frame or by row instead, drop "
        "the times: --column 'time_s='."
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


def _times(rows: Recording) -> Floats:
    assert rows.time_s is not None
    return rows.time_s


def _stamps(rows: Recording) -> Floats:
    """The distinct times in order."""
    return np.empty(0) if rows.time_s is None else np.unique(rows.time_s[~np.isnan(rows.time_s)])


def _steps_mm(log: Recording) -> Floats:
    return np.linalg.norm(np.diff(log.position_mm, axis=0), axis=1)


def _nearest(time_s: Floats, ordered_s: Floats) -> Integers:
    return np.searchsorted((ordered_s[1:] + ordered_s[:-1]) / 2, time_s)


def _refuse_other_units(seen: Recording, log: Recording) -> None:
    """Rates differ and so do lengths, but both by hundreds only if the units do."""
    short, long = sorted((seen, log), key=lambda rows: np.diff(_stamps(rows)).sum())
    fine_s, coarse_s = np.diff(_stamps(short)), np.diff(_stamps(long))
    if min(len(fine_s), len(coarse_s)) < _FEWEST_STAMPS:
        return
    if min(coarse_s.sum() / fine_s.sum(), np.median(coarse_s) / np.median(fine_s)) > 50:
        raise InputError(
            f"{long.source} lasts {number_text(coarse_s.sum(), 4)} s and {short.source} "
            f"{number_text(fine_s.sum(), 4)} s, so their times are in different units. Name each "
            "column by its unit: time_s, time_ms, time_us or time_ns."
        )


def _within_log(rows: Recording, log: Recording) -> Recording:
    """Either log may start late or stop early, but they must share most of the shorter one."""
    kept = ~np.isnan(rows.position_mm[:, 0])
    shared_s, *own_s = (np.diff(_stamps(part)).sum() for part in (rows[kept], rows, log))
    if not kept.any() or (kept.mean() < 0.5 and shared_s < min(own_s) / 4):
        raise other_clock(rows, log)
    if (lost := rows.lines[~kept & has_reading(rows)]).size:
        note(
            f"{rows.source}: {len(lost):,} of {len(rows):,} rows are left out, from line {lost[0]} "
            f"on, as they have no time within {LONGEST_LAG_S} s of a pose in {log.source}."
        )
    return rows[kept]


def _by_stop(seen: Recording, log: Recording) -> Integers:
    """Each row's stop. The cameras' stamp may be well before or after the robot's."""
    stops_s, rows = np.unique(_times(log), return_index=True)
    stops_s, rows = stops_s[~np.isnan(stops_s)], rows[~np.isnan(stops_s)]
    time_s, looks_s = _times(seen), _stamps(seen)
    moves = np.any((np.diff(_times(log)) == 0) & (_steps_mm(log) > SAME_POSE_MM))
    stop = _nearest(time_s, stops_s)
    usual_s = np.median(np.diff(stops_s)) if len(stops_s) > 1 else np.inf
    far = ~(np.abs(time_s - stops_s[stop]) <= usual_s / 4) & has_reading(seen)
    if not moves and not far.any():
        return rows[stop]
    if not moves and len(looks_s) == len(stops_s) and not np.isnan(time_s).any():
        return rows[np.searchsorted(looks_s, time_s)]
    if looks_s[0] > stops_s[-1] + usual_s or looks_s[-1] < stops_s[0] - usual_s:
        raise other_clock(seen, log)
    cause = f"{seen.source}, line {seen.lines[far.argmax()]} is near none of them"
    raise InputError(
        f"{log.source} has stamps {number_text(usual_s, 3)} s apart, too far to interpolate, and "
        f"{'several poses for one stamp' if moves else cause}. Check the unit and digits of the "
        "times, log the robot at 10 Hz or more, or give both files a frame column."
    )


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
    count, unit = len(seen), "row"
    if seen.frame is not None:
        order: dict[tuple[str, str], int] = {}
        rows = np.array([order.setdefault(key, len(order)) for key in frame_keys(seen)])
        if len(order) == len(log):
            return rows
        count, unit = len(order), "frame"
    raise InputError(
        f"{seen.source} has {counted(count, unit)} and {log.source} has "
        f"{counted(len(log), 'row')}, so they cannot be paired in order. Give both a frame "
        "column, or both a time_s column."
    )
