"""The tracker's clock, and the robot's latest poses on it."""

import math
from collections import deque

import numpy as np
from numpy.typing import ArrayLike

from psom.arrays import Floats
from psom.errors import InputError
from psom.rig.geometry.trajectory import LONGEST_STEP_S
from psom.rig.model.timing import is_path
from psom.rig.thresholds import LEVER_MM, OUT_OF_ORDER_S, ROW_S
from psom.wording import number_text

AHEAD_S = 0.3  # of the robot's own log, for a camera whose stamps are early
_SAME_CLOCK_S = 1e6  # Stamps further apart count from different starts.
_JOINTS_KEPT_S = 3.0

_STOP_MM, _STOP_S = 50.0, 3.0  # Without times, so long a step is a move between stops, and so slow.
_POSES, _FINEST_STEP_S = 1024, 0.004
_SLOWEST_MOTION_S = 4.0  # between the samples of a smooth motion; in ms, that is 250 Hz
_JUDGED_AT = 40, 80, 160  # poses


class Timeline:
    """Frames without a stamp get one.

    Attributes:
        now_s: the last frame's time, or NaN.
        is_stamped: whether any frame had a stamp.
        last_pose_s: the time of the robot's last pose.
    """

    def __init__(self) -> None:
        self.now_s, self.is_stamped, self.last_pose_s = math.nan, False, -math.inf
        self._path, self._poses = np.empty((_POSES, 8)), 0

    def advance(self, time_s: float | None, pose: list[float] | None) -> Floats:
        """To a frame. Returns the path for it, as rows of a time and a pose: one row at a stop."""
        if time_s is not None and math.isfinite(time_s):
            if time_s < self.now_s - OUT_OF_ORDER_S:
                raise InputError(
                    f"The time goes back from {self.now_s:.3f} to {time_s:.3f} s. Put the frames "
                    "in order, or track each run of the clock by itself."
                )
            self.now_s, self.is_stamped = float(time_s), True
        elif math.isnan(self.now_s):
            self.now_s = 0.0
        else:
            self.now_s += ROW_S if self.is_stamped or self._is_near(pose) else _STOP_S
        if pose is None:
            return self._path[: self._poses if self._poses > 1 else 0]
        stopped = self.now_s - self.last_pose_s > LONGEST_STEP_S
        self.add(self.now_s, pose)
        if stopped and self._poses in _JUDGED_AT:
            refuse_other_unit(self._path[: self._poses, 0], self._path[: self._poses, 1:4])
        return self._path[(self._poses - 1) * stopped : self._poses]

    def add(self, time_s: float, pose: list[float]) -> None:
        """Kept frames refer to the path, so a full one is left to them and never overwritten."""
        if not time_s - self.last_pose_s >= _FINEST_STEP_S:
            return
        if self._poses == _POSES:
            self._poses //= 2
            self._path = np.roll(self._path, self._poses, axis=0)
        self._path[self._poses] = time_s, *pose
        self._poses, self.last_pose_s = self._poses + 1, time_s

    def _is_near(self, pose: list[float] | None) -> bool:
        if pose is None or not self._poses:
            return True
        last = self._path[self._poses - 1, 1:].tolist()
        turn = min(math.dist(last[3:], [sign * part for part in pose[3:]]) for sign in (1, -1))
        return math.dist(last[:3], pose[:3]) + 2 * LEVER_MM * turn < _STOP_MM


def refuse_other_unit(time_s: Floats, position_mm: Floats) -> None:
    """Frames that seem to be seconds apart would pass for stops, at which no lag shows."""
    if (
        len(time_s) < _JUDGED_AT[0]
        or not (step_s := np.median(np.diff(time_s))) >= _SLOWEST_MOTION_S
    ):
        return
    if is_path(position_mm[: _JUDGED_AT[-1]]):
        raise InputError(
            "The robot moves smoothly from frame to frame, yet the stamps are "
            f"{number_text(step_s, 4)} s apart, so they are not in seconds. Name the column by "
            "its unit, as in --column time_s=time_ms. If the robot did stop for each frame, drop "
            "the times: --column 'time_s='."
        )


def on_the_logs_clock_s(first_image_s: float, first_row_s: float) -> float:
    """What to add to images' times. Unless both are Unix times, they start with the log."""
    is_shared = first_image_s > _SAME_CLOCK_S > abs(first_row_s - first_image_s)
    return 0.0 if is_shared else first_row_s - first_image_s


class JointLog:
    """The latest stretch of the robot's joints."""

    def __init__(self, count: int) -> None:
        self._count, self._rows = count, deque[tuple[float, Floats]]()

    def __bool__(self) -> bool:
        return bool(self._rows)

    def checked(self, joints_deg: ArrayLike) -> Floats:
        given = np.asarray(joints_deg, float).ravel()
        if len(given) < self._count:
            raise InputError(f"The model's arm has {self._count} joints, not {len(given)}.")
        return given[: self._count]

    def add(self, time_s: float, joints_deg: ArrayLike) -> None:
        rows, joints = self._rows, self.checked(joints_deg)
        if np.isfinite(joints.sum() + time_s) and not (rows and time_s <= rows[-1][0]):
            rows.append((time_s, joints))
            while time_s - rows[0][0] > _JOINTS_KEPT_S:
                rows.popleft()

    def at(self, time_s: float) -> tuple[Floats, Floats | None] | None:
        """The joints, and their rates if the log is of a path. None if it has no row near."""
        near = [row for row in self._rows if abs(row[0] - time_s) < LONGEST_STEP_S]
        if len(near) < 2:
            return (near[0][1], None) if near else None
        times_s, joints = (np.array(each) for each in zip(*near, strict=True))
        wanted_s = (time_s + ROW_S * np.array([-1, 0, 1])).clip(times_s[0], times_s[-1])
        path = np.unwrap(joints, period=360, axis=0).T
        before, now, after = np.array([np.interp(wanted_s, times_s, each) for each in path]).T
        rates = (after - before) / max(wanted_s[2] - wanted_s[0], 1e-9)
        return now + rates * (time_s - wanted_s[1]), rates
