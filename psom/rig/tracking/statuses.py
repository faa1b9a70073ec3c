"""Whether each camera can be relied on after a frame, and what its pose adds to the error."""

import math
from collections.abc import Collection, Mapping
from typing import NamedTuple

from psom.rig.findings import Code, Finding
from psom.rig.tracking.follower import Follower
from psom.rig.tracking.start import Start

UNSEEN_FRAMES = 10  # These and _UNSEEN_S must both pass before a camera counts as unseen.
_UNSEEN_S = 2.0
# What a camera's pose may add to the error: a share of the model's own, or so many pixels.
_REPAIRED_BELOW, _UNCERTAIN_FROM = (1.25, 0.3), (3.0, 1.0)
_AS_NOISY = 1.25  # times the model's noise, which the estimate from the frames wanders about
_MEAN_OVER_RMS = 0.9  # of a Gaussian error's length


class Tracked(NamedTuple):
    """The calibration after a frame.

    Attributes:
        status: "ok", or why not to rely on it: "moved", "uncertain", "unseen" or "doubted".
        expected_mm: the predicted mean error of `locate`.
        moved: the cameras that have moved and are not yet repaired.
    """

    status: str
    expected_mm: float
    moved: tuple[str, ...] = ()


class Reason(NamedTuple):
    """Why a camera cannot be relied on. Its name goes into `text`."""

    status: str
    code: Code
    text: str

    def doubt(self, name: str) -> Finding:
        return Finding(self.code, self.text.format(name), [name])


STALE = Reason(
    "uncertain",
    Code.FROZEN,
    "The robot's pose has stayed exactly the same while {!r} saw the target move. The robot's "
    "log may be stuck. Tracking goes on when the pose changes.",
)
FROZEN = Reason(
    "uncertain",
    Code.FROZEN,
    "The image of camera {!r} is frozen: its readings have stayed the same while the robot "
    "moved. Restart its driver.",
)
MOVED = Reason(
    "moved",
    Code.MOVED,
    "Camera {!r} has moved, and what it saw since does not fix its pose. Keep "
    "tracking while the robot moves in more than one direction, or observe for `psom adapt`.",
)
UNCERTAIN = Reason(
    "uncertain",
    Code.VAGUE,
    "Camera {!r} cannot be relied on: its last frames do not fit, or the "
    "robot's motion has not shown its pose for too long.",
)
UNSEEN = Reason(
    "unseen",
    Code.UNSEEN,
    "Camera {!r} has lately seen neither the target nor the room, so it may have moved.",
)


def gravest(reasons: Collection[Reason]) -> Reason:
    return next(each for each in (STALE, FROZEN, MOVED, UNCERTAIN, UNSEEN) if each in reasons)


class Judge:
    """Holds each camera's limits, in mm² that its pose adds to the squared error."""

    def __init__(self, followers: Mapping[str, Follower]) -> None:
        self._followers = followers
        self.floor_mm = next(iter(followers.values())).start.floor_mm
        self._at_first = {n: each.start.state["error_mm2"].item() for n, each in followers.items()}
        self._repaired = {
            n: _limit_mm2(each.start, *_REPAIRED_BELOW) for n, each in followers.items()
        }
        self._vague = {n: _limit_mm2(each.start, *_UNCERTAIN_FROM) for n, each in followers.items()}

    def is_placed(self, name: str) -> bool:
        """Whether a camera that has moved is known well enough to count as repaired."""
        follower = self._followers[name]
        limits = self._vague if follower.sees_views else self._repaired
        return _quiet_error_mm2(follower) < limits[name]

    def reasons(self, now_s: float, logged: Collection[str], is_stale: bool) -> dict[str, Reason]:
        """For the cameras that cannot be relied on. One that was never `logged` does not count."""
        reasons = {}
        for name, each in self._followers.items():
            if each.is_frozen:
                reasons[name] = FROZEN
            elif is_stale and each.followed:
                reasons[name] = STALE
            elif each.moved:
                reasons[name] = MOVED
            elif not each.followed:
                reasons |= {name: UNSEEN} if name in logged else {}
            elif not _quiet_error_mm2(each) < self._vague[name] or each.is_in_doubt:
                reasons[name] = UNCERTAIN
            elif now_s - each.seen_s > _UNSEEN_S and (
                each.seen_s == -math.inf or each.unseen_frames >= UNSEEN_FRAMES
            ):
                reasons[name] = UNSEEN
        return reasons

    def added_mm(self, by_the_target_mm: float) -> dict[str, float]:
        """What each measured camera adds to the error, by its pose and by any louder noise.

        Each also adds `by_the_target_mm`, for what is not known of the target's place.
        """
        by_pose_mm2, noisiness2 = {}, 0.0
        for name, each in self._followers.items():
            if each.followed or each.moved:
                by_pose_mm2[name] = max(each.error_mm2.item() - self._at_first[name], 0.0)
                noisiness2 += each.noisiness.item() ** 2
        count = len(by_pose_mm2) or 1
        by_noise_mm2 = self.floor_mm**2 * max(noisiness2 / count / _AS_NOISY**2 - 1, 0) / count
        return {
            name: math.sqrt(_MEAN_OVER_RMS**2 * mm2 + by_noise_mm2 + by_the_target_mm**2)
            for name, mm2 in by_pose_mm2.items()
        }


def _limit_mm2(start: Start, share: float, px: float) -> float:
    return max(share * start.floor_mm, px * start.pixel_mm) ** 2


def _quiet_error_mm2(follower: Follower) -> float:
    """What its pose would add to the error at the model's noise, as the limits grow with that."""
    return follower.error_mm2.item() / max(follower.noisiness.item() / _AS_NOISY, 1) ** 2
