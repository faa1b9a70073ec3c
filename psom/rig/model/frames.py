"""A recording frame by frame: each robot pose with all that was seen there, in order of time."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from psom.arrays import Flags, Floats, Integers
from psom.rig.geometry.poses import Pose
from psom.rig.geometry.resection import is_seen
from psom.rig.geometry.trajectory import Trajectory
from psom.rig.recording import Recording
from psom.rig.thresholds import LAG_STEP_S, MOST_VISITS


@dataclass(frozen=True, eq=False)
class Frames:
    """Frames with fewer points than others are padded with blank readings.

    Attributes:
        flange2base: as recorded. Where a recording has no orientation, it is the light's position.
        points_mm: (frames, points, 3) on the target; zero for a light or a pose sensor.
        readings: per camera or pose sensor, (frames, points, size).
        rows: (frames, points), the recording's row for each point, or -1.
        trajectory: the robot's motion, if the frames have times within it.
    """

    flange2base: Pose
    points_mm: Floats
    readings: Mapping[str, Floats]
    rows: Integers
    joints_deg: Floats | None = None
    time_s: Floats | None = None
    trajectory: Trajectory | None = None

    @classmethod
    def at(
        cls,
        flange2base: Pose,
        readings: Mapping[str, Floats] | None = None,
        joints_deg: Floats | None = None,
    ) -> "Frames":
        """Of a single point, with any readings (frames, size)."""
        rows = np.arange(len(flange2base))[:, None]
        own = {name: seen[:, None] for name, seen in (readings or {}).items()}
        return cls(flange2base, np.zeros((len(rows), 1, 3)), own, rows, joints_deg)

    @classmethod
    def of_light(cls, position_mm: Floats, pixels: Mapping[str, Floats]) -> "Frames":
        return cls.at(Pose.shift(position_mm), pixels)

    @classmethod
    def of(cls, recording: Recording, picked: Integers | None = None) -> "Frames":
        """Of all rows, or of the `picked` ones."""
        rows = _rows_by_frame(recording, np.arange(len(recording)) if picked is None else picked)
        first, points_mm = rows[:, 0], recording.point_mm
        readings = {name: seen[rows] for name, seen in recording.readings.items()}
        padded = rows[:, -1].min() < 0
        for seen in readings.values() if padded else ():
            seen[rows < 0] = np.nan
        filled = np.where(rows < 0, first[:, None], rows) if padded else rows
        return cls(
            flange_poses(recording, first),
            np.zeros((*rows.shape, 3)) if points_mm is None else points_mm[filled],
            readings,
            rows,
            None if recording.joints_deg is None else recording.joints_deg[first],
            None if recording.time_s is None else recording.time_s[first],
        )

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, frames: Any) -> "Frames":
        return replace(
            self,
            flange2base=self.flange2base[frames],
            points_mm=self.points_mm[frames],
            readings={name: seen[frames] for name, seen in self.readings.items()},
            rows=self.rows[frames],
            joints_deg=None if self.joints_deg is None else self.joints_deg[frames],
            time_s=None if self.time_s is None else self.time_s[frames],
        )

    def lagged_flange(self, lag_s: float | None, frames: Any = slice(None)) -> Pose:
        """The poses that a camera with this lag shows."""
        if lag_s is None or self.trajectory is None or self.time_s is None:
            return self.flange2base[frames]
        return self.trajectory.at(self.time_s[frames] - lag_s)[0]

    def covered(self, lag_s: Any) -> Flags:
        """Which frames show a moment for which the robot's motion is known."""
        assert self.trajectory is not None and self.time_s is not None
        return self.trajectory.covers(self.time_s - lag_s)

    def covered_around(self, rough_lag_s: float) -> Flags:
        """The frames that the robot's log covers at any lag near this first guess.

        The robot seems to stop where its log ends. A frame there would pin the lag to its first
        guess, even if the motion cannot tell it.
        """
        lags_s = rough_lag_s + LAG_STEP_S * np.array([-1, 0, 1])
        return np.all([self.covered(lag_s) for lag_s in lags_s], axis=0)

    def seen(self, name: str) -> Flags:
        """(frames, points): where a camera has u and v, or a sensor a pose."""
        return is_seen(self.readings[name])

    def showing(self, name: str) -> Flags:
        """(frames,): those in which it saw any point."""
        return np.asarray(self.seen(name).any(axis=1))

    def of_sensors(self, names: Iterable[str]) -> "Frames":
        return replace(self, readings={name: self.readings[name] for name in names})

    def with_readings(self, name: str, readings: Floats) -> "Frames":
        return replace(self, readings={**self.readings, name: readings})

    def distinct_poses(self) -> Integers:
        """For each frame, a number that those at the same pose of the robot share."""
        flange = self.flange2base
        table = np.column_stack([flange.translation_mm, flange.rotation[:, :2].reshape(-1, 6)])
        return distinct_rows(table.round(3) + 0.0)

    @cached_property
    def telling_visits(self) -> Flags:
        """All frames but the later stops at a pose that is often visited; its last one stays."""
        along_mm = np.sort(self.flange2base.translation_mm @ [1.0, np.e, np.pi])
        if (
            self.trajectory is not None
            or (along_mm[MOST_VISITS:] - along_mm[:-MOST_VISITS] > 0.01).all()
        ):
            return np.ones(len(self), bool)
        order = np.argsort(poses := self.distinct_poses(), kind="stable")
        first, end = (np.searchsorted(poses[order], poses[order], s) for s in ("left", "right"))
        stride = np.maximum((end - first - 1) / (MOST_VISITS - 1), 1)
        rank = np.arange(len(self)) - first
        return (np.rint(np.rint(rank / stride) * stride) == rank)[np.argsort(order)]

    def only(self, kept: Mapping[str, Flags]) -> "Frames":
        """With these sensors' readings blank outside their kept frames."""
        blanked = {n: np.where(kept[n][:, None, None], self.readings[n], np.nan) for n in kept}
        return replace(self, readings={**self.readings, **blanked})


def flange_poses(recording: Recording, rows: Any = slice(None)) -> Pose:
    if recording.orientation is None:
        return Pose.shift(recording.position_mm[rows])
    return Pose.from_quaternion(recording.orientation[rows], recording.position_mm[rows])


def time_order(recording: Recording, rows: Any = slice(None)) -> Integers:
    """These rows from first to last: by `time_s`, else by numbered frames, else as in the file."""
    if recording.time_s is not None and np.isfinite(recording.time_s[rows]).all():
        return np.argsort(recording.time_s[rows], kind="stable")
    if recording.frame is not None:
        labels, label = np.unique(recording.frame[rows], return_inverse=True)
        numbers = [re.findall(r"-?\d+\.?\d*$|\d+", each) for each in labels.tolist()]
        if all(numbers):
            keys = [tuple(map(float, each)) for each in numbers]
            ranks = np.argsort(sorted(range(len(keys)), key=keys.__getitem__))
            _, firsts, setup = np.unique(recording.setup[rows], True, True)
            # Set-ups that number their frames afresh follow each other as in the file.
            afresh = len(np.unique(setup * len(labels) + label)) > len(labels)
            return np.lexsort((ranks[label], firsts[setup] * afresh))
    return np.arange(len(recording.lines[rows]))


def begins_a_frame(rows: Recording, which: Any, earlier: Recording, before: Any) -> Flags:
    """A board's frame ends where the set-up, the label, the time or the robot's pose changes."""
    new = rows.setup[which] != earlier.setup[before]
    for name in ("frame", "time_s", "position_mm", "orientation"):
        if (column := getattr(rows, name)) is not None:
            now, was = column[which], getattr(earlier, name)[before]
            changed = now != was
            if changed.any():
                changed = changed if name == "frame" else changed & ~(np.isnan(now) & np.isnan(was))
                new |= changed.reshape(len(new), -1).any(axis=1)
    return new


def distinct_rows(table: Floats) -> Integers:
    """For each row, a number that equal rows share. They count up from 0 as they first appear."""
    flat = np.ascontiguousarray(table)
    as_bytes = flat.view(f"V{flat.itemsize * flat.shape[1]}")[:, 0]
    _, firsts, kinds = np.unique(as_bytes, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(firsts))[kinds]


def _rows_by_frame(recording: Recording, picked: Integers) -> Integers:
    """(frames, points), padded with -1. A frame's rows need not follow each other in the file."""
    if recording.point_mm is None:
        return picked[time_order(recording, picked), None]
    begins = begins_a_frame(recording, picked[1:], recording, picked[:-1])
    if not begins.any():
        return picked[None]
    heads = picked[np.append(True, begins)]
    labels = [each[heads] for each in (recording.setup, recording.frame) if each is not None]
    keys = [np.unique(each, return_inverse=True)[1] for each in labels]
    columns = recording.position_mm, recording.orientation, recording.time_s
    keys += [each[heads] for each in columns if each is not None]
    order, numbers = time_order(recording, heads), np.empty(len(heads), np.int64)
    numbers[order] = distinct_rows(
        np.nan_to_num(np.vstack([k.T for k in keys], dtype=np.float64).T)[order] + 0.0
    )
    frame = numbers[np.append(0, np.cumsum(begins))]
    picked, frame = picked[np.argsort(frame, kind="stable")], np.sort(frame)
    slot = np.arange(len(frame)) - np.searchsorted(frame, frame)
    rows = np.full((frame[-1] + 1, slot.max() + 1), -1)
    rows[frame, slot] = picked
    return rows
