"""`track`: a log or a pipe of any length through a Tracker, with a row out for each frame in."""

import csv
import math
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import chain, count
from pathlib import Path
from typing import Any, NamedTuple, TextIO

import numpy as np

from psom.errors import InputError, note
from psom.files import PathLike
from psom.rig.calibration import Displacement, camera_sizes
from psom.rig.detection.frames import frames_of
from psom.rig.detection.video import Frame, Video, is_video
from psom.rig.io.tables.options import DEFAULT_OPTIONS, TableOptions
from psom.rig.io.tables.pairing import is_stray, note_stray_stamp
from psom.rig.io.tables.recordings import read_blocks, read_recording
from psom.rig.io.tables.rows import has_readings
from psom.rig.io.tables.table import open_tables
from psom.rig.model.frames import begins_a_frame
from psom.rig.recording import Recording
from psom.rig.thresholds import MAX_ROWS, OUT_OF_ORDER_S
from psom.rig.tracking.inputs import frame_starts
from psom.rig.tracking.statuses import Tracked
from psom.rig.tracking.timeline import on_the_logs_clock_s
from psom.rig.tracking.tracker import Tracker
from psom.text import spreadsheet_text

COLUMNS = "frame", "time_s", "status", "expected_mm", "moved"

_MOST_SAMPLES, _MOST_KNOCKS = 2000, 1000
_SIZED_EVERY, _SIZED_FOR = 20, 400  # frames
_SAVED_EVERY_S = 30.0
_WITH_FRAME_S = 0.005  # An image that is stamped so little later still belongs to a frame.


class Sample(NamedTuple):
    """The tracker at one frame. `frame` counts from 0, and `time_s` is NaN without a clock.

    `label` is the log's own name for the frame, if it has one.
    """

    frame: int
    time_s: float
    tracked: Tracked
    drift: dict[str, Displacement]
    label: str = ""


class Knock(NamedTuple):
    """`repaired` is None while the camera is not, and `size` is then not yet known."""

    camera: str
    noticed: Sample
    repaired: Sample | None = None
    size: Displacement | None = None


@dataclass
class History:
    """What happened in a log, in bounded memory.

    Attributes:
        counts: frames by status.
        samples: evenly spaced, and ever wider apart as the log grows.
        knocks: the first thousand.
    """

    counts: Counter[str] = field(default_factory=Counter)
    samples: list[Sample] = field(default_factory=list)
    knocks: list[Knock] = field(default_factory=list)
    _stride: int = 1
    _frames: int = 0
    _moved: tuple[str, ...] = ()
    _last_note: str = ""

    def add(self, tracker: Tracker, time_s: float, label: str = "") -> None:
        """Note the tracker's last frame."""
        last, frame = tracker.last, self._frames
        self._frames += 1
        self.counts[last.status] += 1
        if not frame % _SIZED_EVERY:
            self._refine_sizes(tracker, frame)
        if frame % self._stride and last.moved == self._moved:
            return
        sample = Sample(frame, time_s, last, tracker.drift, label)
        if not frame % self._stride:
            self.samples.append(sample)
        if len(self.samples) > _MOST_SAMPLES:
            self.samples, self._stride = self.samples[::2], 2 * self._stride
        for index, knock in enumerate(self.knocks if last.moved != self._moved else ()):
            if knock.repaired is None and knock.camera not in last.moved:
                size = tracker.last_move(knock.camera)
                self.knocks[index] = knock._replace(repaired=sample, size=size)
        if tracker.notes and tracker.notes[-1] is not self._last_note:  # It was the target.
            self._last_note = tracker.notes[-1]
            self.knocks = [
                k for k in self.knocks if k.repaired is not sample or (k.size and k.size.mm)
            ]
        new = [Knock(name, sample) for name in last.moved if name not in self._moved]
        self.knocks += new[: _MOST_KNOCKS - len(self.knocks)]
        self._moved = last.moved

    def _refine_sizes(self, tracker: Tracker, frame: int) -> None:
        """At a repair the target's pixels are right, but a turn is not yet told from a shift."""
        latest = {knock.camera: index for index, knock in enumerate(self.knocks)}
        for name, index in latest.items():
            repaired = self.knocks[index].repaired
            if repaired and frame - repaired.frame < _SIZED_FOR and name not in tracker.last.moved:
                self.knocks[index] = self.knocks[index]._replace(size=tracker.last_move(name))


def track(
    tracker: Tracker,
    log: PathLike | None = None,
    destination: TextIO | None = None,
    options: TableOptions = DEFAULT_OPTIONS,
    *,
    poses: PathLike | None = None,
    images: Mapping[str, PathLike] | None = None,
    history: History | None = None,
    checkpoint: Callable[[], None] | None = None,
) -> History:
    """Feed a tracker a log, images of the room or both, and write a CSV row for each frame.

    However this ends, the tracker and the history hold all that came before.

    Args:
        log: a table of any length, a pipe, or "-" for standard input.
        destination: an open text stream, by default stdout. A pipe's rows are flushed one by one.
        poses: the robot's log, if it is a file of its own.
        images: per fixed camera, a folder or a video. Images are paired with the log's frames by
            time if both have times, and else in order. If the log has joints and no pixels, the arm
            in the images is the target, and each image gets a row.
        history: one to add to.
        checkpoint: called after each repair and every half minute, to save the calibration.
    """
    if log is None and (not images or poses is not None):
        raise InputError("Give a log of what the cameras saw, or only images of the room.")
    history, out = history or History(), destination or sys.stdout
    live = is_live(log)
    sources = {name: Video(at) if is_video(at) else at for name, at in (images or {}).items()}
    by_the_arm = (
        log is not None and poses is None and _is_of_the_arm(tracker, log, options, sources)
    )
    rooms = {name: _Images(frames_of(each)) for name, each in sources.items() if not by_the_arm}
    if log is not None and by_the_arm:
        from psom.rig.tracking.arm_logs import frames_of_the_arm

        frames = frames_of_the_arm(tracker, read_recording(log, options), sources)
    elif log is None:
        frames = _without_a_log(rooms)
    else:
        blocks = read_blocks(log, options, camera_sizes(tracker.model), poses, live)
        frames = _in_order(_of_a_log(tracker, blocks), log)
    writer, number = csv.writer(out, lineterminator="\n"), -1
    saved_s, is_due = time.monotonic(), False
    for where, label, time_s, *seen in frames:
        try:
            views: dict[str, Any] = {}
            joints_deg = None
            if by_the_arm:
                (joints_deg, views), seen = seen, [None, {}]
            for name, room in rooms.items():
                for image in room.due(time_s):
                    if name in views:
                        tracker.glance(name, views[name])
                    views[name] = image
            status, expected_mm, moved = tracker.see(
                time_s, *seen, joints_deg=joints_deg, images=views
            )
        except InputError as error:
            raise InputError(f"{log or 'The images'}, {where}: {error}") from None
        if not where:
            continue
        number, time_s = number + 1, math.nan if time_s is None else time_s
        history.add(tracker, time_s, label or "")
        is_due = is_due or bool(moved)
        if checkpoint and not moved:
            # A file is tracked far faster than it was recorded, and may yet be refused.
            due_s = _SAVED_EVERY_S if not is_due else 0.0 if live else _SAVED_EVERY_S / 10
            if time.monotonic() >= saved_s + due_s:
                checkpoint()
                saved_s, is_due = time.monotonic(), False
        if not number:
            writer.writerow(COLUMNS)
        label = spreadsheet_text(label) if label else number
        stamp = "" if math.isnan(time_s) else round(time_s, 6)
        names = spreadsheet_text(" ".join(moved)) if moved else ""
        writer.writerow([label, stamp, status, round(expected_mm, 4), names])
        if live or sources:
            out.flush()
    out.flush()
    for video in (source for source in sources.values() if isinstance(source, Video)):
        tracker.add_doubts(video.report())
    if number < 0:
        raise InputError(f"{log} has a header but no rows.")
    return history


def _is_of_the_arm(
    tracker: Tracker, log: PathLike, options: TableOptions, images: Mapping[str, object]
) -> bool:
    """Whether the log is a file with the robot's side alone, for images of its arm."""
    if not images or is_live(log):
        return False
    with open_tables(options, log) as (table,):
        if has_readings(table):
            return False
    if tracker.model.arm is None:
        raise InputError(
            f"{log} has no pixels, and the model does not know the arm. Add --robot URDF; or leave "
            "the log out, to follow the cameras by the room alone."
        )
    return True


def is_live(log: PathLike | None) -> bool:
    """Whether it is a pipe, whose rows come one by one and only once."""
    return log is not None and not Path(log).is_file()


class _Images:
    """One camera's images, handed out as their time comes."""

    def __init__(self, frames: Iterator[Frame]) -> None:
        self._frames, self._offset_s = frames, math.nan
        self.next = next(frames, None)

    def due(self, time_s: float | None) -> Iterator[Any]:
        while (frame := self.next) is not None:
            timed = time_s is not None and frame.time_s is not None and math.isfinite(time_s)
            if timed and time_s is not None and frame.time_s is not None:
                if math.isnan(self._offset_s):
                    self._offset_s = on_the_logs_clock_s(frame.time_s, time_s)
                if frame.time_s + self._offset_s > time_s + _WITH_FRAME_S:
                    return
            self.next = None
            if frame.image is not None:
                yield frame.image
            self.next = next(self._frames, None)
            if not timed:
                return


def _without_a_log(rooms: Mapping[str, _Images]) -> Iterator[tuple[Any, ...]]:
    for number in count():
        waiting = [room.next for room in rooms.values() if room.next is not None]
        if not waiting:
            return
        yield waiting[0].name, str(number), waiting[0].time_s, None, {}, None


def _of_a_log(tracker: Tracker, blocks: Iterator[Recording]) -> Iterator[tuple[Any, ...]]:
    """Each frame's place in the log, its label, and the arguments of `see`.

    The late rest of a frame that was answered already has no place.
    """
    parts = _whole_frames(blocks) if tracker.has_points else ((rows, False) for rows in blocks)
    for rows, goes_on in parts:
        lines, labels = rows.lines.tolist(), None if rows.frame is None else rows.frame.tolist()
        for first, *arguments in tracker.frames_of(rows):
            where = "" if goes_on and not first else f"line {lines[first]}"
            yield where, labels and labels[first], *arguments


def _in_order(frames: Iterator[tuple[Any, ...]], log: PathLike) -> Iterator[tuple[Any, ...]]:
    """Without any frame that has a stray stamp.

    A frame whose stamp leaps waits for the next, which tells. So does the first frame of a file.
    """
    last_s, step_s = math.nan if is_live(log) else -math.inf, math.inf
    held: tuple[Any, ...] | None = None
    for frame in chain(frames, [None]):
        time_s = math.inf if frame is None else math.nan if frame[2] is None else frame[2]
        if held and is_stray(last_s, held[2], time_s):
            note_stray_stamp(f"{log}, {held[0]}", held[2], "frame")
        elif held:
            last_s = held[2]
            yield held
        gap_s = time_s - last_s
        leaps = gap_s < -OUT_OF_ORDER_S or gap_s > max(OUT_OF_ORDER_S, 10 * step_s)
        held = frame if leaps or gap_s == math.inf else None
        if frame and not held:
            step_s = step_s if math.isnan(gap_s) else gap_s
            last_s = last_s if math.isnan(time_s) else time_s
            yield frame


def _whole_frames(blocks: Iterator[Recording]) -> Iterator[tuple[Recording, bool]]:
    """A board's frame ends where the next begins, or where a pipe falls quiet.

    With its rows comes whether they go on with a frame that had seemed to end.
    """
    held, size, goes_on, last_row = list[Recording](), 0, False, None
    for block in blocks:
        rows = _without_lone_stamps(block, last_row)
        last = frame_starts(rows, True)[-1] if len(rows) > 1 else 0
        begins = (
            not rows or last_row is None or begins_a_frame(rows, slice(1), last_row, slice(1))[0]
        )
        goes_on = goes_on if held else not begins
        if last or (held and begins):
            yield _joined([*held, rows[:last]] if last else held), goes_on
            held, size, goes_on = [], 0, False
        if not rows:
            continue
        held.append(rows[last:] if last else rows)
        last_row = rows[-1:]
        if (size := size + len(held[-1])) > MAX_ROWS:
            raise InputError(
                f"{rows.source}, line {rows.lines[-1]}: a frame is past the limit of "
                f"{MAX_ROWS:,} rows. Give each frame a time_s or a frame of its own."
            )
    if held:
        yield _joined(held), goes_on


def _without_lone_stamps(rows: Recording, last_row: Recording | None) -> Recording:
    """One of a board's rows whose stamp is blank or wrong would cut its frame in three."""
    if (own_s := rows.time_s) is None:
        return rows
    before_s = np.inf if last_row is None or last_row.time_s is None else last_row.time_s
    earlier_s, later_s = np.append(before_s, own_s)[:-1], np.append(own_s, np.inf)[1:]
    is_blank = np.isnan(own_s) & ~np.isnan(earlier_s + later_s)
    lone = is_blank | (np.isfinite(later_s) & (earlier_s == later_s) & (own_s != later_s))
    for line in rows.lines[lone]:
        note(f"{rows.source}, line {line}: the time is not its frame's. The row is set aside.")
    return rows[~lone] if lone.any() else rows


def _joined(parts: list[Recording]) -> Recording:
    """With the last part's stretch of the robot's log, after what only the first one has."""
    lines = np.concatenate([p.lines for p in parts])
    logs = [parts[0].robot_log, parts[-1].robot_log]
    first, log = logs
    if (
        first is not None
        and log is not None
        and first.time_s is not None
        and log.time_s is not None
    ):
        log = Recording.join([first[first.time_s < log.time_s[0]], log])
    return Recording.join(parts).replace(lines=lines, robot_log=log or first)
