"""A recording frame by frame: each robot pose with all that was seen there, in order of time."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from psom.arrays import Flags, Floats, Integers
from psom.rig.geometry.poses import Pose
from psom.rig.geometry.resection import is_seen
from psom.rig.geometry.trajectory import Trajectory
from psom.rig.recording import Recording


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
    def of_light(cls, position_mm: Floats, pixels: Mapping[str, Floats]) -> "Frames":
        readings = {name: seen[:, None] for name, seen in pixels.items()}
        rows = np.arange(len(position_mm))[:, None]
        return cls(Pose.shift(position_mm), np.zeros((len(rows), 1, 3)), readings, rows)

    @classmethod
    def of(cls, recording: Recording) -> "Frames":
        order = time_order(recording)
        frame = _frame_numbers(recording, order)
        order, frame = order[np.argsort(frame, kind="stable")], np.sort(frame)
        slot = np.arange(len(frame)) - np.searchsorted(frame, frame)
        rows = np.full((frame[-1] + 1, slot.max() + 1), -1)
        rows[frame, slot] = order
        first, padding = rows[:, 0], (rows < 0)[..., None]
        points_mm = recording.point_mm
        return cls(
            flange_poses(recording)[first],
            np.zeros((*rows.shape, 3)) if points_mm is None else points_mm[np.maximum(rows, 0)],
            {n: np.where(padding, np.nan, seen[rows]) for n, seen in recording.readings.items()},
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

    def lagged_flange(self, lag_s: float | None) -> Pose:
        """The poses that a camera with this lag shows."""
        if lag_s is None or self.trajectory is None or self.time_s is None:
            return self.flange2base
        return self.trajectory.at(self.time_s - lag_s)[0]

    def covered(self, lag_s: Any) -> Flags:
        """Which frames show a moment for which the robot's motion is known."""
        assert self.trajectory is not None and self.time_s is not None
        return self.trajectory.covers(self.time_s - lag_s)

    def seen(self, name: str) -> Flags:
        """(frames, points): where a camera has u and v, or a sensor a pose."""
        return is_seen(self.readings[name])

    def showing(self, name: str) -> Flags:
        """(frames,): those in which it saw any point."""
        return np.asarray(self.seen(name).any(axis=1))

    def only(self, kept: Mapping[str, Flags]) -> "Frames":
        """With these sensors' readings blank outside their kept frames."""
        blanked = {n: np.where(kept[n][:, None, None], self.readings[n], np.nan) for n in kept}
        return replace(self, readings={**self.readings, **blanked})


def flange_poses(recording: Recording) -> Pose:
    if recording.orientation is None:
        return Pose.shift(recording.position_mm)
    return Pose.from_quaternion(recording.orientation, recording.position_mm)


def time_order(recording: Recording) -> Integers:
    """The rows from first to last: by `time_s`, else by numbered frames, else as in the file."""
    if recording.time_s is not None and np.isfinite(recording.time_s).all():
        return np.argsort(recording.time_s, kind="stable")
    if recording.frame is not None:
        labels, label = np.unique(recording.frame, return_inverse=True)
        numbers = [re.findall(r"-?\d+\.?\d*$|\d+", each) for each in labels.tolist()]
        if all(numbers):
            keys = [tuple(map(float, each)) for each in numbers]
            ranks = np.argsort(sorted(range(len(keys)), key=keys.__getitem__))
            _, firsts, setup = np.unique(recording.setup, return_index=True, return_inverse=True)
            # Set-ups that number their frames afresh follow each other as in the file.
            afresh = len(np.unique(setup * len(labels) + label)) > len(labels)
            return np.lexsort((ranks[label], firsts[setup] * afresh))
    return np.arange(len(recording))


def _frame_numbers(recording: Recording, order: Integers) -> Integers:
    """For the rows in this order. A frame has one set-up, one label and one pose of the robot."""
    if recording.point_mm is None:
        return np.arange(len(order))
    labels = [each for each in (recording.setup, recording.frame) if each is not None]
    keys = [np.unique(each, return_inverse=True)[1] for each in labels]
    keys += [recording.position_mm, recording.orientation, recording.time_s]  # type: ignore[list-item]
    table = np.nan_to_num(np.column_stack([each for each in keys if each is not None]))[order]
    _, firsts, frame = np.unique(table, axis=0, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(firsts))[frame]
