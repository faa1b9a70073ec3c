"""The robot's pose and velocity at any time, from the stamped poses of its log."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from psom.arrays import Flags, Floats
from psom.rig.geometry.poses import Pose

LONGEST_STEP_S = 0.4  # A slower log lists the robot's stops, and says nothing of the way between.

_GAP_STEPS = 3.5  # times the usual step; across a longer silence the robot's path is unknown


@dataclass(frozen=True, eq=False)
class Trajectory:
    """Cubic Hermite interpolation. Straight lines would cut corners by tenths of a mm at 30 Hz.

    Attributes:
        time_s: (n,), strictly increasing, with n >= 2.
        states: (n, 7 + joints): the position in mm, the quaternion, and the joints in degrees.
    """

    time_s: Floats
    states: Floats

    @classmethod
    def through(cls, time_s: Floats, flange: Pose, joints_deg: Floats | None) -> "Trajectory":
        xyzw = flange.quaternion
        flips = np.where(np.sum(xyzw[1:] * xyzw[:-1], axis=1) < 0, -1, 1)
        parts = [flange.translation_mm, xyzw * np.cumprod([1, *flips])[:, None]]
        if joints_deg is not None:
            parts.append(np.unwrap(joints_deg, period=360, axis=0))
        return cls(time_s, np.hstack(parts))

    def covers(self, time_s: Floats) -> Flags:
        """Which times lie within the log, and in none of its gaps."""
        inside = (time_s >= self.time_s[0]) & (time_s <= self.time_s[-1])
        steps_s = np.diff(self.time_s)
        return inside & (steps_s <= _GAP_STEPS * np.median(steps_s))[self._interval(time_s)]

    def at(self, time_s: Floats) -> tuple[Pose, Floats]:
        """The flange's poses, and its velocities (n, 6) as steps of those poses per second."""
        states, rates = self._states(time_s)
        xyzw, turning = states[:, 3:7], rates[:, 3:7]
        spin = xyzw[:, 3:] * turning[:, :3] - turning[:, 3:] * xyzw[:, :3]
        spin = 2 * (spin + np.cross(xyzw[:, :3], turning[:, :3])) / np.sum(xyzw**2, 1)[:, None]
        return Pose.from_quaternion(xyzw, states[:, :3]), np.hstack([spin, rates[:, :3]])

    def joints_deg(self, time_s: Floats) -> Floats | None:
        return self._states(time_s)[0][:, 7:] if self.states.shape[1] > 7 else None

    @cached_property
    def _rates(self) -> Floats:
        return np.gradient(self.states, self.time_s, axis=0)

    def _interval(self, time_s: Floats) -> np.typing.NDArray[np.intp]:
        return np.clip(np.searchsorted(self.time_s, time_s, "right") - 1, 0, len(self.time_s) - 2)

    def _states(self, time_s: Floats) -> tuple[Floats, Floats]:
        """Before and after the log, the robot stands still."""
        first = self._interval(time_s)
        step_s = (self.time_s[first + 1] - self.time_s[first])[:, None]
        reach = (time_s - self.time_s[first])[:, None] / step_s
        t = np.clip(reach, 0, 1)
        start, rise = self.states[first], self.states[first + 1] - self.states[first]
        early, late = self._rates[first] * step_s, self._rates[first + 1] * step_s
        square, cube = 3 * rise - 2 * early - late, early + late - 2 * rise
        rates = (early + t * (2 * square + 3 * t * cube)) / step_s * (t == reach)
        return start + t * (early + t * (square + t * cube)), rates
