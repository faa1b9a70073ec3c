"""Before a camera counts as repaired: was it the camera that moved, or the target?

The frames since the move go through the test that `adapt` uses, each at its own camera's lag.
"""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from psom.arrays import Floats
from psom.rig.findings import Code, Finding
from psom.rig.geometry.poses import Pose
from psom.rig.geometry.workspace import evenly
from psom.rig.model.changes import SLIPPED
from psom.rig.model.expected_error import accuracy_of, useful_mm
from psom.rig.model.frames import Frames
from psom.rig.model.rig_model import RigModel
from psom.rig.thresholds import LEVER_MM, SLOWEST_SHARE
from psom.rig.tracking.follower import Follower, Look, Placement, Shown
from psom.rig.updating import messages
from psom.rig.updating.explanations import Assumptions
from psom.rig.updating.looks import Looks
from psom.rig.updating.restoring import Account, account_of
from psom.rig.updating.rivals import rival_of
from psom.rig.updating.targets import target_move

_VIEWS_WEIGHED, _POINTS_WEIGHED, _FRAMES_TRIED = 8, 20, 60  # of each camera
_FRAMES_FOR_MORE = 150  # as many views again, so that a test that stays open gains evidence
# A follower takes its target as exact. So both are placed first, to this many times the error
# at the noise that there was before.
_SEPARATED = 1.5


class Frame(NamedTuple):
    """Each camera's look, with the target's points as they were stated."""

    looks: Mapping[str, Look]
    stated_mm: Floats
    time_s: float

    @property
    def is_a_stop(self) -> bool:
        """Whether the robot was taken to rest, as no pose came shortly before this one."""
        return any(len(look.path) == 1 for look in self.looks.values())


class Cause(NamedTuple):
    """`doubt` is None if no other account would make this one's result wrong.

    `loss` is the account's expected error over the earlier model's, and `is_vague` says whether
    that is too large to be of use. `harm_mm` is the error that would remain if the doubt's rival
    explanation were the true one.
    """

    account: Account
    loss: float
    is_vague: bool
    doubt: Finding | None
    harm_mm: float = 0.0

    @property
    def target_was_hit(self) -> bool:
        """Whether the likeliest explanation turns a target, which a mere slip does not."""
        changes = self.account.best.targets.values()
        return any(each.turn_rad > SLIPPED.turn_rad for each in changes)

    @property
    def slip_mm(self) -> float:
        """How far the likeliest explanation moves a target."""
        model, best = self.account.looks.model, self.account.best
        if not model.is_oriented:
            return math.hypot(*best.offset_mm)
        return max((target_move(model, each, best.values).mm for each in best.targets), default=0.0)


def cause_of(
    model: RigModel,
    followers: Mapping[str, Follower],
    before: Mapping[str, Placement],
    frames: Sequence[Frame],
    known: Assumptions,
    offset_mm: Floats,
    drift_mm: float,
) -> Cause | None:
    """None while the frames that fit tell too little, or if no camera could have taken them.

    Args:
        offset_mm: by which a light is taken to be off its positions.
        drift_mm: how far the cameras went during the frames. The test takes them to be still.
    """
    flanges, rows, timing_mm = [], list[tuple[str, Floats, Floats]](), [0.0]
    for name, follower in followers.items():
        for frame, each in _frames_to_weigh(name, follower, frames):
            flanges.append(each.flange2base)
            timing_mm.append(each.timing_mm)
            rows.append((name, frame.stated_mm, each.readings))
    counts = Counter(name for name, *_ in rows)
    if len(rows) < 2 or any(counts[name] < 2 for name, each in followers.items() if each.moved):
        return None
    matrices, own_mm = np.array(flanges), math.sqrt(np.mean(np.square(timing_mm)) + drift_mm**2)
    views = _stacked(Pose(matrices[..., :3], matrices[..., 3] + offset_mm), rows)
    moved_by_the_room = [name for name, follower in followers.items() if follower.moved_by_the_room]
    # A filter that chases a moved target takes its misses for noise, so that counts only if needed.
    louder = {n: before[n]._replace(noisiness=f.noisiness.item()) for n, f in followers.items()}
    for placements in before, louder:
        looks = Looks(_before_the_move(model, placements, own_mm), views)
        account = account_of(looks, known._replace(lost=moved_by_the_room, steady=True))
        if not account.updated.misfit:
            break
    if account.is_wild:
        return None
    expected_mm = {each: accuracy_of(account.model, each).expected_mm for each in model.mounts}
    earlier_mm = {each: accuracy_of(model, each).expected_mm for each in model.mounts}
    loss = max(mm / earlier_mm[each] for each, mm in expected_mm.items())
    is_vague = not all(mm <= useful_mm(model, earlier_mm[each]) for each, mm in expected_mm.items())
    if is_vague and not (account.best.targets or known.vouched):
        return None  # So vague a fit cannot clear the target.
    both_moved = account.best.targets and account.moved
    noisiness = max(1.0, *(each.noisiness for each in before.values()))
    if rival := rival_of(account.best, account.others, account.model, expected_mm):
        either = messages.either(looks, account.best, rival, ())
    elif both_moved and model.is_oriented and loss > _SEPARATED * noisiness:
        either = "The target and a camera have both moved, and neither is placed well yet."
    else:
        return Cause(account, loss, is_vague, None)
    advice = (
        "tilts the tool about two axes" if model.is_oriented else "covers more of the workspace"
    )
    text = f"{either} Keep tracking while the robot {advice}. {messages.VOUCH}"
    harm_mm = rival.harm_mm if rival else 0.0
    return Cause(account, loss, is_vague, Finding(Code.UNCHECKED, text, looks.names), harm_mm)


def _frames_to_weigh(
    name: str, follower: Follower, frames: Sequence[Frame]
) -> list[tuple[Frame, Shown]]:
    """Some that lie far apart, among those that fit and that the stamps' errors shift least."""
    tried = [frames[index] for index in evenly(len(frames), _FRAMES_TRIED)]
    fitting = [(each, shown) for each in tried if (shown := follower.shown(each.looks[name]))]
    timings_mm = [shown.timing_mm for _, shown in fitting]
    most_mm = max(np.quantile(timings_mm or 0.0, SLOWEST_SHARE), follower.start.floor_mm)
    slow = [(frame, shown) for frame, shown in fitting if shown.timing_mm <= most_mm]
    poses = np.array([shown.flange2base for _, shown in slow]).reshape(-1, 3, 4)
    views = _VIEWS_WEIGHED * (1 + len(frames) // _FRAMES_FOR_MORE)
    return [slow[i] for i in _far_apart(poses, views if follower.sees_views else _POINTS_WEIGHED)]


def _far_apart(flanges: Floats, most: int) -> list[int]:
    """So many of the poses (n, 3, 4), from the last on, each the farthest from those before."""
    places = (flanges * [LEVER_MM, LEVER_MM, LEVER_MM, 1]).reshape(-1, 12)
    picked, apart = list[int](), np.arange(len(places)) + 1e12
    for _ in range(min(most, len(places))):
        picked.append(int(apart.argmax()))
        apart = np.minimum(apart, np.sum((places - places[picked[-1]]) ** 2, axis=1))
        apart[picked] = -1
    return picked


def _before_the_move(model: RigModel, before: Mapping[str, Placement], own_mm: float) -> RigModel:
    """With a further error of each pose, which stands for jitter and drift."""
    poses, covariances, noises = {}, {}, dict(model.noises)
    for name, (pose, covariance, noisiness) in before.items():
        sensor = model.sensors[name]
        poses[sensor.names.pose], covariances[name] = pose, covariance
        noises |= {key: noises[key] * noisiness for key, _ in sensor.parts}
    own_sd = model.pose_error_sd.copy()
    own_sd[3:6] = np.hypot(own_sd[3:6], own_mm)
    own_sd[:3] = np.hypot(own_sd[:3], model.is_oriented * own_mm / LEVER_MM / 3)
    return replace(model.moved(poses, covariances), noises=noises, pose_error_sd=own_sd)


def _stacked(flange2base: Pose, rows: Sequence[tuple[str, Floats, Floats]]) -> Frames:
    """A frame for each row, which one camera saw."""
    shape = len(rows), max(len(read) for *_, read in rows)
    points_mm, readings = np.zeros((*shape, 3)), dict[str, Floats]()
    for index, (name, stated_mm, read) in enumerate(rows):
        points_mm[index, : len(read)] = np.nan_to_num(stated_mm)
        own = readings.setdefault(name, np.full((*shape, read.shape[1]), np.nan))
        own[index, : len(read)] = np.where(np.isfinite(stated_mm[:, :1]), read, np.nan)
    return Frames(flange2base, points_mm, readings, np.arange(np.prod(shape)).reshape(shape))
