"""When the test for a change is run on the latest frames, and what follows from its verdict.

The filters move cameras only. So they would take a target that slips for a knock of every camera,
and one that creeps for their drift. Therefore a knocked camera is not repaired until the test
agrees, and whatever else takes a camera from its trusted pose is reviewed some seconds later.
"""

import math
from collections import deque
from collections.abc import Collection, Mapping

import numpy as np

from psom.rig.findings import Code, Finding
from psom.rig.geometry.poses import Pose
from psom.rig.model.changes import SLIPPED
from psom.rig.model.rig_model import RigModel
from psom.rig.thresholds import (
    CERTAIN,
    FROZEN_OVER_MM,
    HARMFUL_SIGMAS,
    LEAST_RIVAL_WEIGHT,
    RIVAL,
    VAGUE,
)
from psom.rig.tracking.causes import Cause, Frame, cause_of
from psom.rig.tracking.follower import Follower, Placement
from psom.rig.tracking.statuses import UNSEEN_FRAMES, Judge
from psom.rig.updating import messages
from psom.rig.updating.evidence import moved_cameras
from psom.rig.updating.explanations import Assumptions
from psom.rig.updating.targets import target_move
from psom.wording import length_text

_RECENT_FRAMES = 900
_TEST_AGAIN = 1.3  # A move's cause is weighed again when the frames since grow by this factor,
_MOST_UNTESTED = 45  # or by so many frames if that comes first.
_WANDERINGS = 4  # frames in which every camera saw the target move while the robot's pose did not
# A review tests at least so many seconds and frames. If it rules out a move of the target, the next
# one waits _CLEARED_S.
_REVIEW_S, _REVIEW_FRAMES, _CLEARED_S = 4.0, 8, 20.0
_POLL_S = _REVIEW_S / 10
_AFTER_A_KNOCK_S = 1.5  # A collision may have moved the target too, which the next motion shows.
_USUAL_SLIP_MM = math.sqrt(3) * SLIPPED.shift  # over its three axes
_CHASING = 0.3  # of a camera's steps after a knock count as drift; the rest may follow a target


class Repairs:
    """Sees each frame after the filters have.

    Attributes:
        model: the one that tracking began with, and any later place of its target.
        notes: each move of the target that was found, up to the last hundred.
        two_causes: while the frames fit a move of the target and one of the cameras alike.
        is_stale: whether the robot's log is stuck.
    """

    def __init__(
        self, model: RigModel, followers: Mapping[str, Follower], judge: Judge, vouched: bool
    ) -> None:
        self.model, self._followers, self._judge, self._vouched = model, followers, judge, vouched
        self.notes, self._recent = deque[Finding](maxlen=100), deque[Frame](maxlen=_RECENT_FRAMES)
        self.two_causes: Finding | None = None
        self.is_stale, self._stale_mm = False, 0.0
        self._light_offset_mm, self._untested, self._test_at = np.zeros(3), 0, 0.0
        for name, pose in () if vouched else model.trusted.items():
            followers[name].trusted = followers[name].trusted._replace(pose=pose)
        self._reviewed = {name: each.trusted.pose for name, each in followers.items()}
        self._review_s, self._was_moved, self._after_a_knock = -math.inf, False, False
        self._unchecked_mm, self._harm_mm, self._counted_s = 0.0, 0.0, -math.inf
        self._checked, self._remount_mm = dict(model.trusted), 0.0
        self._is_provisional = False  # The filters go by a place of the target that is in doubt.

    @property
    def light_slip_mm(self) -> float:
        """If it does harm. A light at known positions has no place on the tool to follow."""
        slip_mm = math.hypot(*self._light_offset_mm) if self.notes else 0.0
        return slip_mm if slip_mm > HARMFUL_SIGMAS * self._judge.floor_mm else 0.0

    @property
    def by_the_target_mm(self) -> float:
        """What each camera adds to the expected error, since the filters take the target as exact.

        One part lasts until a review rules out that the camera's latest steps followed the target.
        The other stays, once a camera and the target were both placed anew.
        """
        return math.hypot(self._unchecked_mm, self._remount_mm)

    def trusted_poses(self, names: Collection[str]) -> dict[str, Pose]:
        """For the next run's `RigModel.trusted`. None are kept if the user vouched."""
        return {} if self._vouched else {n: self._followers[n].trusted.pose for n in names}

    def see(self, frame: Frame, now_s: float) -> None:
        followers = self._followers
        if self.is_stale or any(each.wanderings >= _WANDERINGS for each in followers.values()):
            self._judge_the_robots_log()
        if not self.is_stale:
            self._suspect_a_turned_target()
        moved = [name for name, each in followers.items() if each.moved]
        is_new = any(followers[name].moved_s == now_s for name in moved)
        if self.is_stale or (
            not self._is_provisional and (is_new or self._was_moved != bool(moved))
        ):
            self._start_afresh()
        if moved and not self._was_moved:
            for each in followers.values():
                each.keep_state_before_move()
        self._was_moved = bool(moved)
        if self.is_stale:
            return
        self._update_unchecked_mm(now_s)
        if not (moved or self._recent or self._is_provisional or self._needs_a_review(now_s)):
            return
        if self._recent and self._recent[-1].is_a_stop and not frame.is_a_stop:
            self._recent.pop()  # It was the start of a stream, whose lag it did not count.
        self._recent.append(frame)
        self._untested += 1
        if self._untested < self._test_at:
            return
        if moved and not self._is_provisional:
            self._repair(moved, now_s)
        elif self._is_long(now_s):
            self._review(now_s)

    @property
    def _is_unconfirmed(self) -> bool:
        """Whether a knock was repaired that the tool's next turns may yet show to be a slip."""
        return self._after_a_knock and self.model.is_oriented

    def _update_unchecked_mm(self, now_s: float) -> None:
        """The error that would remain if the target had moved, and not the cameras.

        That is how far the cameras have gone since this was last ruled out, or else the harm of a
        rival explanation that the last review left open.
        """
        if self._vouched or now_s < max(self._counted_s + _POLL_S, self._review_s - _POLL_S):
            return
        steps_mm = [
            each.step_mm(self._checked.setdefault(name, each.pose))
            for name, each in self._followers.items()
            if each.sees_the_target and not each.moved
        ]
        total_mm = max(math.hypot(*steps_mm), self._harm_mm)
        beyond_mm2 = (
            LEAST_RIVAL_WEIGHT * total_mm**2 - (1 - LEAST_RIVAL_WEIGHT) * self._judge.floor_mm**2
        )
        self._unchecked_mm = math.sqrt(max(beyond_mm2, 0) / (len(steps_mm) or 1))
        self._counted_s = now_s

    def _reset_unchecked_mm(self) -> None:
        self._unchecked_mm, self._harm_mm = 0.0, 0.0
        self._checked.clear()

    def _start_afresh(self) -> None:
        self._recent.clear()
        self._untested, self._test_at = 0, 0.0
        self.two_causes = self.two_causes if self._is_provisional else None

    def _judge_the_robots_log(self) -> None:
        followers = self._followers.values()
        seeing = [each for each in followers if each.misses or each.unseen_frames < UNSEEN_FRAMES]
        travel_mm = sum(each.state["travel_mm"].item() for each in followers)
        if seeing and all(each.wanderings >= _WANDERINGS for each in seeing):
            self.is_stale, self._stale_mm = True, travel_mm
        elif self.is_stale and travel_mm > self._stale_mm + 1:
            self.is_stale = False

    def _suspect_a_turned_target(self) -> None:
        """No pose of a camera fits one that has turned far, so no filter would report a move."""
        for name, follower in self._followers.items():
            if follower.is_lost and all(
                each.misses or each.moved for each in self._peers([name]).values() if each.followed
            ):
                follower.lose()

    def _repair(self, moved: list[str], now_s: float) -> None:
        """Of the cameras that have moved, those that are placed again; or else the target."""
        followers = self._followers
        ready = [n for n in moved if followers[n].may_be_repaired and self._judge.is_placed(n)]
        # No pose of a camera fits a target that has slipped on a turning tool.
        viewing = [n for n in moved if followers[n].sees_views and followers[n].moved_s < now_s]
        if not (ready or viewing):
            return
        peers = self._peers([*ready, *viewing])
        # Between two runs anything may have happened, also to a camera and the target both. The
        # same holds since a repair that is unconfirmed, as this move may show that it was wrong.
        at_work = all(followers[name].moved_at_work for name in moved) and not self._is_unconfirmed
        span_s = now_s - self._recent[0].time_s
        before = {
            name: each.placement_before_move(span_s) if at_work else each.trusted
            for name, each in peers.items()
        }
        # A move of the target shows in all cameras at once, so moves in turn vouch for it.
        in_turn = at_work and np.ptp([followers[name].moved_s for name in moved]) > _POLL_S
        known = Assumptions(vouched=self._vouched or bool(in_turn), at_one_moment=at_work)
        cause = self._weighed(peers, before, known)
        if cause and at_work and len(peers) == 1 and cause.target_was_hit:
            # Such a blow may have moved the camera too, and no other one would show that.
            cause = self._weighed(peers, before, known._replace(at_one_moment=False))
        if cause is None:
            return
        self.two_causes = cause.doubt
        if cause.account.best.targets:
            self._adopt(cause, before)
        elif cause.doubt is None:
            for name in ready:
                if followers[name].moved_by_the_room:
                    followers[name].trust()
                followers[name].repaired()
            self._review_s, self._after_a_knock = now_s, True
            self._reset_unchecked_mm()
            if not known.vouched and peers.keys() <= {*moved}:  # No still camera checks the target.
                self._harm_mm, self._counted_s = _USUAL_SLIP_MM, -math.inf
                self._update_unchecked_mm(now_s)

    def _needs_a_review(self, now_s: float) -> bool:
        """Whether an open rival's harm, or a camera's step since the last review, is notable."""
        if self._vouched or now_s < self._review_s:
            return False
        self._review_s = now_s + _POLL_S
        seeing = {name: each for name, each in self._followers.items() if each.sees_the_target}
        steps_mm = [each.step_mm(self._reviewed[name]) for name, each in seeing.items()]
        if not steps_mm or max(*steps_mm, self._harm_mm) <= self._judge.floor_mm:
            return False
        self._reviewed |= {name: each.pose for name, each in seeing.items()}
        return True

    def _is_long(self, now_s: float) -> bool:
        span_s = _AFTER_A_KNOCK_S if self._is_unconfirmed else _REVIEW_S
        return self._untested >= _REVIEW_FRAMES and now_s - self._recent[0].time_s >= span_s

    def _review(self, now_s: float) -> None:
        peers = self._peers([name for name, each in self._followers.items() if each.followed])
        before = {name: each.trusted for name, each in peers.items()}
        drift_mm = max(each.step_mm(self._reviewed[name]) for name, each in peers.items())
        if (
            self._is_provisional and drift_mm > VAGUE * self._judge.floor_mm
        ):  # They are not settled.
            self._reviewed |= {name: each.pose for name, each in peers.items()}
            self._start_afresh()
            return
        sudden = self._after_a_knock and (self.model.is_oriented or drift_mm < self._judge.floor_mm)
        gradual, self._after_a_knock = not (sudden or self._is_provisional), False
        drift_mm *= 1 if gradual else _CHASING
        known = Assumptions(vouched=self._vouched, drifting=list(peers) if gradual else ())
        if (cause := self._weighed(peers, before, known, drift_mm)) is None:
            self._start_afresh()
            return
        # Drift is the ordinary cause of a gradual change. So the target is blamed only if that is
        # plain, or if it can be followed without a doubt.
        best, harmless = cause.account.best, self.model.is_oriented and cause.doubt is None
        blamed = best.targets and (
            not gradual or harmless or cause.account.chance_that_a_target_moved > CERTAIN
        )
        if blamed or self._is_provisional:
            self._adopt(cause, before)
            return
        if sudden and self._harm_mm and (span_s := now_s - self._recent[0].time_s) < _REVIEW_S:
            # So short a motion may show a slip, but has too few orientations to rule one out.
            self._after_a_knock, self._test_at = True, self._untested * _REVIEW_S / span_s
            return
        rival_mm = min(self._harm_mm, cause.harm_mm) if gradual else cause.harm_mm
        self._harm_mm = max(rival_mm, cause.slip_mm)  # The slip is likely, but not yet adopted.
        if is_cleared := cause.account.chance_that_a_target_moved < RIVAL:
            self._reset_unchecked_mm()
        # Unless single cameras explain it, the next review starts from the same trusted poses.
        for name in () if cause.doubt or best.targets else moved_cameras(best.cameras):
            peers[name].trust()
            self._review_s = now_s + _CLEARED_S if is_cleared else now_s
        self._start_afresh()

    def _peers(self, names: Collection[str]) -> dict[str, Follower]:
        """All cameras that see the same targets as these."""
        sensors = self.model.sensors
        mounts = {sensors[name].on_wrist for name in names}
        return {n: each for n, each in self._followers.items() if sensors[n].on_wrist in mounts}

    def _weighed(
        self,
        peers: Mapping[str, Follower],
        before: Mapping[str, Placement],
        known: Assumptions,
        drift_mm: float = 0.0,
    ) -> Cause | None:
        self._test_at = min(_TEST_AGAIN * self._untested, self._untested + _MOST_UNTESTED)
        frames, offset_mm = list(self._recent), self._light_offset_mm
        return cause_of(self.model, peers, before, frames, known, offset_mm, drift_mm)

    def _adopt(self, cause: Cause, before: Mapping[str, Placement]) -> None:
        """Give the filters the verdict's poses of the target and the cameras.

        While it is in doubt, that is provisional: the test goes on from the trusted poses, with
        filters that no longer chase the target. A light's slip is a doubt in any case.
        """
        account, old = cause.account, self.model
        found, best, self.two_causes = account.model, account.best, cause.doubt
        travel_mm = np.ptp(account.looks.frames.flange2base.translation_mm, axis=0).max()
        # If the robot has not travelled, its log may be stuck.
        if travel_mm <= FROZEN_OVER_MM or (old.is_oriented and cause.is_vague):
            return
        self._is_provisional = cause.doubt is not None and old.is_oriented
        offset_mm = self._light_offset_mm + best.offset_mm * (not old.is_oriented)
        for name in account.looks.names:
            follower = self._followers[name]
            names = old.sensors[name].names
            placement = before[name]
            pose, covariance = placement.pose, placement.covariance
            if name in account.moved:
                pose = best.values[names.pose]
                covariance = found.belief.marginal([names.pose]).covariance
            follower.place(pose, covariance)
            follower.retarget(found.values.get(names.target) or Pose.shift(offset_mm))
            follower.state["noisiness"], self._reviewed[name] = placement.noisiness, pose
            if self._is_provisional:
                follower.trusted = placement
            else:
                follower.trust()
        if self._is_provisional:
            return
        for on_wrist in best.targets if old.is_oriented else ():
            key = old.target_block(on_wrist)
            self.model = self.model.moved({key: found.values[key]}, {})
            move = target_move(old, on_wrist, found.values)
            self.notes.append(messages.target_moved(account, on_wrist, move))
        if old.is_oriented and best.targets and account.moved:
            share = max(cause.loss**2 - 1, 0) / len(self._followers)
            self._remount_mm = self._judge.floor_mm * math.sqrt(share)
        if not old.is_oriented:
            text = f"The light has slipped by {length_text(math.hypot(*best.offset_mm))}."
            self._light_offset_mm = offset_mm
            self.notes.append(Finding(Code.TARGET_MOVED, text))
        self._reset_unchecked_mm()
        self._start_afresh()
