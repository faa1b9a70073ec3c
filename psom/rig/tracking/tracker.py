"""`Tracker`: a calibration that keeps up with its cameras."""

import math
import threading
from collections import deque
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from psom.arrays import Floats
from psom.errors import InputError, unknown_name
from psom.rig.bundle.conversion import rig_model_of
from psom.rig.calibration import Calibration, Displacement, as_calibration
from psom.rig.findings import Code, Finding, lost_cameras, unsettled
from psom.rig.geometry.poses import Pose
from psom.rig.locating.mount import LIKE
from psom.rig.model.expected_error import drift_covariances
from psom.rig.model.frames import begins_a_frame
from psom.rig.model.next_look import best_look
from psom.rig.model.rig_model import RigModel
from psom.rig.model.targets import Board
from psom.rig.recording import Recording, as_recording
from psom.rig.thresholds import FROZEN_OVER_MM, HARMFUL_SIGMAS, KNOWN_LAG_S
from psom.rig.tracking.causes import Frame, cause_of
from psom.rig.tracking.follower import Follower, Look
from psom.rig.tracking.kernel import LAG
from psom.rig.tracking.room import Room
from psom.rig.tracking.start import Start, pose_of, starts_of
from psom.rig.tracking.timeline import Timeline, refuse_other_unit
from psom.rig.updating import messages
from psom.rig.updating.evidence import moved_cameras
from psom.rig.updating.explanations import Assumptions
from psom.rig.updating.restoring import Account
from psom.wording import length_text

# What a camera's pose may add to the error: a share of the model's own, or so many pixels.
_REPAIRED, _VAGUE = (1.25, 0.3), (3.0, 1.0)
_UNSEEN_S, _UNSEEN_FRAMES = 2.0, 10  # Both must pass before a camera counts as unseen.
_AS_NOISY = 1.25  # times the model's noise, which the estimate from the frames wanders about
_MEAN_OVER_RMS = 0.9  # of a Gaussian error's length
_AHEAD_S = 0.3  # of the robot's own log, for a camera whose stamps are early
_FOUND_WITHIN_S = 2.0  # of the start, for a move that was made before it
_RECENT_FRAMES, _WANDERINGS = 900, 4
_TEST_AGAIN = 1.3  # times as many frames since a move, at which its cause is weighed again
# A calibration that differs so little from an earlier one shares what `locate` prepared for that.
_LIKE_DEG, _LIKE_SHARE = 0.1, 0.03
_NO_POINTS, _ONE_POINT = np.empty((0, 3)), np.zeros((1, 3))
# Why a camera cannot be relied on, the gravest first: the status, and the doubt.
_REASONS = {
    "stale": (
        "uncertain",
        Code.FROZEN,
        "The robot's pose has stayed exactly the same while {!r} saw the target move. The robot's "
        "log may be stuck. Tracking goes on when the pose changes.",
    ),
    "frozen": (
        "uncertain",
        Code.FROZEN,
        "The image of camera {!r} is frozen: its readings have stayed exactly the same while the "
        "robot moved. Restart its driver.",
    ),
    "moved": (
        "moved",
        Code.MOVED,
        "Camera {!r} has moved, and what it saw since does not fix its pose. Keep "
        "tracking while the robot moves in more than one direction, or observe for `psom adapt`.",
    ),
    "uncertain": (
        "uncertain",
        Code.VAGUE,
        "Camera {!r} cannot be vouched for: its last frames do not fit, or the "
        "robot's motion has not shown its pose for too long.",
    ),
    "unseen": (
        "unseen",
        Code.UNSEEN,
        "Camera {!r} has lately seen neither the target nor the room, so it may have moved.",
    ),
}
_NOTHING_SEEN = Finding(
    Code.UNSEEN, "No camera has seen the target or the room, so nothing was tracked."
)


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


class Tracker:
    """Follows a calibration's cameras through frames in order of time, in flat memory.

    One thread feeds it. Any thread may read `calibration`, `lag_ms`, `drift` and `last`.

    Args:
        target_untouched: you vouch that the target stays where it is. A lone camera is then
            repaired without waiting for motion that rules out a slip of the target.

    Attributes:
        notes: each move of the target that was found, up to the last hundred.
    """

    def __init__(self, model: Calibration, *, target_untouched: bool = False) -> None:
        given = as_calibration(model)
        self._model = model = given.with_unsettled({})  # It follows any drift itself.
        self._rig, self._unsettled_mm = rig_model_of(given), given.unsettled_mm
        self._first_rig, self._sizes, self._lock = self._rig, self._rig.sizes, threading.Lock()
        self._followers = {
            name: Follower(start, model.lag_ms.get(name, 0.0) / 1e3)
            for name, start in starts_of(model).items()
        }
        for name, covariance in drift_covariances(self._rig, given.unsettled_mm).items():
            self._followers[name].widen(covariance)
        self._floor_mm = self._followers[model.camera_names[0]].start.floor_mm
        self._limits_mm2 = {name: _limits_mm2(each.start) for name, each in self._followers.items()}
        self._oriented, self._has_points = self._rig.is_oriented, self._rig.has_points
        self._timeline, self._recent = Timeline(), deque[Frame](maxlen=_RECENT_FRAMES)
        self._points: tuple[bytes, Floats, dict[str, Floats]] = b"", _ONE_POINT, {}
        self._rooms: dict[str, Room] = {}
        self._logged: set[str] = set()
        self._reasons: dict[str, str] = {}
        self._added_mm: dict[str, float] = {}
        self._vouched, self._began_s = target_untouched, math.nan
        self._two_causes: Finding | None = None
        self._untested, self._test_at = 0, 0.0
        self._is_stale, self._stale_mm = False, 0.0
        self._light_offset_mm = np.zeros(3)
        self._calibration: Calibration | None = given
        self._prepared: Calibration | None = None
        self.notes = deque[Finding](maxlen=100)
        self.last = Tracked("unseen", self._floor_mm)

    def see(
        self,
        time_s: float | None,
        flange: ArrayLike | None,
        readings: Mapping[str, ArrayLike | None],
        points_mm: ArrayLike | None = None,
        *,
        joints_deg: ArrayLike | None = None,
        images: Mapping[str, NDArray[Any]] | None = None,
    ) -> Tracked:
        """Take in one frame. This is the quick form, for a control loop.

        Args:
            time_s: the frame's stamp, or None if there is no clock.
            flange: the robot's pose at that stamp: a light's position in mm, or the flange's with
                its quaternion. None if `robot` gets the poses, or if there are only images.
            readings: per camera, its (u, v), or (points, 2) for a board; with depth, 3 values, and
                for a pose sensor 7. One that saw nothing has None or NaN. One that is never named
                does not count.
            points_mm: (points, 3), the places on a board of the points that were read.
            joints_deg: for a model that has learned the errors of the robot's links.
            images: per fixed camera, a view of the room. The first is of when the model was right.
        """
        pose = None if flange is None else self._pose(flange, joints_deg)
        points = self._real_points(points_mm)
        arrays = {
            name: self._readings(name, seen, points_mm)
            for name, seen in readings.items()
            if seen is not None
        }
        with self._lock:
            is_first, path = math.isnan(self._timeline.now_s), self._timeline.advance(time_s, pose)
            now_s = self._timeline.now_s
            if is_first:
                self._begin(now_s)
            self._logged.update(readings)
            for name, image in (images or {}).items():
                self._room(name).see(image, now_s)
            looks = {}
            for name, follower in self._followers.items():
                seen = arrays.get(name, _NO_POINTS) if len(path) else _NO_POINTS
                looks[name] = Look(path, now_s, points.get(name, _ONE_POINT), seen)
                follower.see(looks[name])
            self._repair(Frame(looks, self._points[1]))
            self._calibration, self.last = None, self._judge(now_s)
            return self.last

    def robot(self, time_s: float, flange: ArrayLike, joints_deg: ArrayLike | None = None) -> None:
        """Take in a pose of the robot, if it reports at a rate of its own."""
        if (pose := self._pose(flange, joints_deg)) is not None:
            with self._lock:
                self._timeline.add(float(time_s), pose)

    def update(self, frame: Recording, images: Mapping[str, NDArray[Any]] | None = None) -> Tracked:
        """Take in a Recording of one frame. Of several, all are taken in and the last is judged."""
        for arguments in self.frames_of(as_recording(frame)):
            self.see(*arguments[1:], images=images)
            images = None
        return self.last

    def frames_of(self, rows: Recording) -> Iterator[tuple[Any, ...]]:
        """For each frame in the rows' order, its first row and then the arguments of `see`.

        The robot's own log, if the rows have one, is taken in on the way.
        """
        if not len(rows):
            return
        log, firsts = rows.robot_log, frame_starts(rows, self._has_points)
        if log is None and rows.time_s is not None and not self._timeline.is_stamped:
            refuse_other_unit(rows.time_s[firsts], rows.position_mm[firsts])
        flanges = self._flanges(rows, firsts) if log is None else [None] * len(firsts)
        for flange, first, end in zip(flanges, firsts, [*firsts[1:], len(rows)], strict=True):
            time_s = None if rows.time_s is None else float(rows.time_s[first])
            if log is not None and log.time_s is not None and math.isfinite(time_s or 0.0):
                due = slice(
                    *log.time_s.searchsorted(
                        [self._timeline.last_pose_s, (time_s or 0) + _AHEAD_S], "right"
                    )
                )
                for stamp_s, pose in zip(log.time_s[due], self._flanges(log, due), strict=True):
                    self.robot(stamp_s, pose)
            readings = {name: seen[first:end] for name, seen in rows.readings.items()}
            points_mm = rows.point_mm[first:end] if rows.point_mm is not None else None
            yield first, time_s, flange, readings, points_mm

    def glance(self, name: str, image: NDArray[Any]) -> None:
        """Take in a view of the room from between two frames. The next frame's status counts it."""
        with self._lock:
            self._room(name).see(image, self._timeline.now_s)

    def last_move(self, name: str) -> Displacement:
        """How far a camera is from where it stood before its last knock."""
        with self._lock:
            return _drift(self._followers[name], self._followers[name].before_move)

    @property
    def model(self) -> Calibration:
        """The calibration that tracking began with, and any later place of its target."""
        return self._model

    @property
    def followed(self) -> list[str]:
        """The cameras that have seen anything. The others stay as they were."""
        return [name for name, each in self._followers.items() if each.followed]

    @property
    def has_points(self) -> bool:
        """Whether the target is a board or a tag, so that a frame has several rows."""
        return self._has_points

    @property
    def lag_ms(self) -> dict[str, float]:
        """How far each camera's stamps lag the robot's, where the motion has shown that."""
        with self._lock:
            return self._lags_ms()

    @property
    def drift(self) -> dict[str, Displacement]:
        with self._lock:
            return {name: _drift(each) for name, each in self._followers.items()}

    @property
    def calibration(self) -> Calibration:
        """The calibration after the last frame, which later frames do not change.

        It is made when it is asked for. Unless the status is "ok", it has `doubts`.
        """
        with self._lock:
            if self._calibration is not None:
                return self._calibration
            last, lag_ms, measured, model, rig = (
                self.last,
                self._lags_ms(),
                self._measured(),
                self._model,
                self._rig,
            )
            own, added_mm = self._own_doubts(), self._added_mm
            poses = {name: self._followers[name].pose for name in measured}
            covariances = {
                n: self._followers[n].covariance[:6, :6] for n in measured if n not in self._reasons
            }
        moved, doubts = (
            _moved(rig, poses, covariances, lag_ms),
            [*unsettled(model.doubts, measured), *own],
        )
        changes: dict[str, Any] = {}
        if model.hand_eye is not None:
            changes = {"next_mm": None, "observations": None}
            if own:
                changes["next_pose"] = partial(best_look, moved, list(lost_cameras(own)))
        # What tracking adds to the error lasts only until the cameras are measured again. A doubted
        # model keeps its earlier error, which is what a repair leads back to.
        unseen_mm = {name: mm for name, mm in self._unsettled_mm.items() if name not in measured}
        calibration = model.with_model(
            moved,
            self._first_rig,
            doubts=doubts if measured else [*doubts, _NOTHING_SEEN],
            notes=tuple(self.notes),
            lag_ms=lag_ms,
            expected_mm=self._floor_mm,
            **changes,
        ).with_unsettled(unseen_mm | ({} if own else added_mm))
        if self._prepared is not None and _alike(calibration, self._prepared):
            calibration.prepared[LIKE] = self._prepared
        else:
            self._prepared = calibration
        with self._lock:
            self._calibration = calibration if self.last is last else self._calibration
        return calibration

    def add_doubts(self, doubts: list[str]) -> None:
        """Doubt the calibration for causes that the frames do not show, such as a video's end."""
        with self._lock:
            if doubts:
                added = (Finding(Code.UNSEEN, doubt) for doubt in doubts)
                self._model = self._model.amended(doubts=(*self._model.doubts, *added))
                self._calibration = None

    def _pose(self, flange: ArrayLike, joints_deg: ArrayLike | None) -> list[float] | None:
        pose: list[float] = np.asarray(flange, float).ravel().tolist()
        if len(pose) != 7 and (self._oriented or len(pose) != 3):
            needed = "a position and a quaternion" if self._oriented else "a position"
            raise InputError(f"The robot's pose must be {needed}, not {len(pose)} values.")
        if not self._oriented:
            pose[3:] = 0.0, 0.0, 0.0, 1.0
        elif joints_deg is not None:
            row = Recording([pose[:3]], {}, joints_deg, orientation=[pose[3:]])
            pose = self._flanges(row)[0].tolist()
        return pose if math.isfinite(sum(pose)) and any(pose[3:]) else None

    def _flanges(self, rows: Recording, picked: Any = slice(None)) -> Floats:
        """Poses (n, 7), with the part of the robot's error that only its joints tell."""
        if not self._oriented:
            return rows.position_mm[picked]
        if rows.orientation is None:
            raise InputError(
                f"{rows.source} lacks the flange's orientation: add qx, qy, qz and qw."
            )
        model, parts = self._rig, (rows.position_mm[picked], rows.orientation[picked])
        if model.robot.chain and rows.joints_deg is not None and len(parts[0]):
            flange = Pose.from_quaternion(parts[1], parts[0])
            by_joints = model.real_flange(flange, rows.joints_deg[picked])
            flange = by_joints @ model.real_flange(flange).inverse() @ flange
            parts = flange.translation_mm, flange.quaternion
        return np.concatenate(parts, axis=1)

    def _real_points(self, points_mm: ArrayLike | None) -> dict[str, Floats]:
        if points_mm is None or not self._has_points:
            return {}
        stated_mm, model = np.asarray(points_mm, float), self._rig
        if stated_mm.shape[-1:] != (3,):
            raise InputError(f"The board's points have shape {stated_mm.shape}, not (points, 3).")
        if (key := stated_mm.tobytes()) != self._points[0]:
            flat_mm, sensors = stated_mm.reshape(-1, 3), model.sensors.items()
            self._refuse_another_target(flat_mm[np.isfinite(flat_mm).all(axis=1)])
            real = {
                n: np.array(s.real_points_mm(flat_mm, model.values), order="C") for n, s in sensors
            }
            self._points = key, flat_mm.copy(), real
        return self._points[2]

    def _refuse_another_target(self, points_mm: Floats) -> None:
        target, *others = map(self._rig.target, self._rig.mounts)
        # With a target in the room too, one frame holds the points of both.
        if isinstance(target, Board) and not others and not target.has(points_mm, None):
            raise InputError(
                "These are the points of another target than the model's. Teach it the new one "
                "with `psom adapt` and three looks, then track."
            )

    def _readings(self, name: str, seen: ArrayLike, points_mm: ArrayLike | None) -> Floats:
        if (size := self._sizes.get(name)) is None:
            raise unknown_name("camera", name, self._sizes)
        readings, count = np.array(seen, float, order="C", ndmin=2), 1
        if self._has_points:
            if points_mm is None:
                raise InputError(
                    "The frame lacks the board's points: add the columns point_x_mm, point_y_mm "
                    "and point_z_mm, or in Python `points_mm`."
                )
            count = len(self._points[1])
        if readings.shape == (count, size):
            return readings
        if readings.shape == (count, 2) and size == 3:
            return np.column_stack([readings, np.full(count, np.nan)])
        raise InputError(f"{name!r} has readings of shape {readings.shape}, not ({count}, {size}).")

    def _begin(self, time_s: float) -> None:
        self._began_s = time_s
        for name, follower in self._followers.items():
            follower.begin(time_s)
            follower.state["lag"] *= self._timeline.is_stamped
            if name in lost_cameras(self._model.doubts):
                follower.lose()

    def _room(self, name: str) -> Room:
        if name not in self._rooms:
            if name not in self._followers:
                raise unknown_name("camera", name, self._followers)
            self._rooms[name] = Room(self._followers[name])
        return self._rooms[name]

    def _repair(self, frame: Frame) -> None:
        """Of the cameras that have moved, those that are placed again; or else the target."""
        followers = self._followers
        if self._is_stale or any(each.wanderings >= _WANDERINGS for each in followers.values()):
            self._judge_the_robots_log()
        moved = [name for name, each in followers.items() if each.moved]
        if not moved or self._is_stale:
            self._recent.clear()
            self._two_causes, self._untested, self._test_at = None, 0, 0.0
            return
        if any(followers[name].moved_s == self._timeline.now_s for name in moved):
            self._recent.clear()
            self._untested, self._test_at = 0, 0.0
        self._recent.append(frame)
        self._untested += 1
        ready = [
            name for name in moved if followers[name].may_be_repaired and self._is_placed(name)
        ]
        # No pose of a camera fits a target that has slipped on a turning tool.
        viewing = [
            name
            for name in moved
            if followers[name].sees_views and followers[name].moved_s < self._timeline.now_s
        ]
        if not (ready or viewing) or self._untested < self._test_at:
            return
        self._test_at = min(_TEST_AGAIN * self._untested, self._untested + _RECENT_FRAMES / 10)
        mounts = {self._rig.sensors[name].on_wrist for name in (*ready, *viewing)}
        peers = {
            n: each for n, each in followers.items() if self._rig.sensors[n].on_wrist in mounts
        }
        # Between two runs anything may have happened, also to a camera and the target both.
        at_work = all(
            each.moved_by_the_room or each.moved_s > self._began_s + _FOUND_WITHIN_S
            for each in map(followers.__getitem__, moved)
        )
        known = Assumptions(vouched=self._vouched, at_one_moment=at_work)
        cause = cause_of(self._rig, peers, list(self._recent), known, self._light_offset_mm)
        if cause is None:
            return
        self._two_causes, best = cause.doubt, cause.account.best
        if not best.targets:
            for name in ready if cause.doubt is None else ():
                followers[name].repaired()
        elif cause.doubt is None or not self._oriented:  # A light's slip is a doubt in any case.
            flanges_mm = cause.account.looks.frames.flange2base.translation_mm
            if (
                np.ptp(flanges_mm, axis=0).max() > FROZEN_OVER_MM
            ):  # Else the robot's log may be stuck.
                self._follow_the_target(cause.account)

    def _judge_the_robots_log(self) -> None:
        seeing = [
            each
            for each in self._followers.values()
            if each.misses or each.unseen_frames < _UNSEEN_FRAMES
        ]
        travel_mm = sum(each.state["travel_mm"].item() for each in self._followers.values())
        if all(each.wanderings >= _WANDERINGS for each in seeing) and seeing:
            self._is_stale, self._stale_mm = True, travel_mm
        elif self._is_stale and travel_mm > self._stale_mm + 1:
            self._is_stale = False

    def _follow_the_target(self, account: Account) -> None:
        found, best, old = account.model, account.best, self._rig
        self._light_offset_mm = self._light_offset_mm + best.offset_mm * (not self._oriented)
        for name in account.looks.names:
            follower, names = self._followers[name], old.sensors[name].names
            pose, covariance = follower.before_any_move()
            if name in moved_cameras(best.cameras):
                pose, covariance = (
                    best.values[names.pose],
                    found.belief.marginal([names.pose]).covariance,
                )
            follower.place(pose, covariance)
        for on_wrist in best.targets if self._oriented else ():
            key = old.sensors[old.names_on(on_wrist)[0]].names.target
            self._rig = self._rig.moved({key: found.values[key]}, {})
            move = Displacement.of_target(old.values[key], found.values[key])
            self.notes.append(messages.target_moved(old, on_wrist, move))
        for name, follower in self._followers.items():
            target = self._rig.values.get(old.sensors[name].names.target)
            follower.retarget(target or Pose.shift(self._light_offset_mm))
        if not self._oriented:
            text = f"The light has slipped by {length_text(math.hypot(*best.offset_mm))}."
            self.notes.append(Finding(Code.TARGET_MOVED, text))
        self._two_causes, self._prepared = None, None

    def _is_placed(self, name: str) -> bool:
        follower, (_, repaired_mm2, vague_mm2) = self._followers[name], self._limits_mm2[name]
        return _quiet_error_mm2(follower) < (vague_mm2 if follower.sees_views else repaired_mm2)

    def _reason(self, name: str, now_s: float) -> str | None:
        """One of _REASONS, unless the camera can be relied on."""
        each = self._followers[name]
        if each.is_frozen or (self._is_stale and each.followed):
            return "frozen" if each.is_frozen else "stale"
        if each.moved:
            return "moved"
        if not each.followed:
            return "unseen" if name in self._logged else None
        if not _quiet_error_mm2(each) < self._limits_mm2[name][2] or each.is_in_doubt:
            return "uncertain"
        never = each.seen_s == -math.inf
        late = now_s - each.seen_s > _UNSEEN_S and (never or each.unseen_frames >= _UNSEEN_FRAMES)
        return "unseen" if late else None

    def _judge(self, now_s: float) -> Tracked:
        reasons = {name: why for name in self._followers if (why := self._reason(name, now_s))}
        added_mm2, noisiness = {}, []
        for name, each in self._followers.items():
            if each.followed or each.moved:
                added_mm2[name] = max(each.error_mm2.item() - self._limits_mm2[name][0], 0.0)
                noisiness.append(each.noisiness.item())
        louder = math.hypot(*noisiness) / math.sqrt(len(noisiness) or 1) / _AS_NOISY
        by_noise_mm2 = self._floor_mm**2 * max(louder**2 - 1, 0) / (len(noisiness) or 1)
        self._reasons, self._added_mm = (
            reasons,
            {
                name: math.sqrt(_MEAN_OVER_RMS**2 * mm2 + by_noise_mm2)
                for name, mm2 in added_mm2.items()
                if mm2 or by_noise_mm2
            },
        )
        unseen_mm = [mm for name, mm in self._unsettled_mm.items() if name not in added_mm2]
        expected_mm = math.hypot(self._floor_mm, *self._added_mm.values(), *unseen_mm)
        if reasons:
            status = next(_REASONS[why][0] for why in _REASONS if why in reasons.values())
            return Tracked(status, expected_mm, tuple(n for n in reasons if reasons[n] == "moved"))
        if self._has_slipped or (self._model.doubts and unsettled(self._model.doubts, added_mm2)):
            return Tracked("doubted", expected_mm)
        return Tracked("ok" if noisiness else "unseen", expected_mm)

    @property
    def _has_slipped(self) -> bool:
        """A light at known positions has no place on the tool that a model could follow."""
        return (
            bool(self.notes)
            and math.hypot(*self._light_offset_mm) > HARMFUL_SIGMAS * self._floor_mm
        )

    def _own_doubts(self) -> list[Finding]:
        doubts = [
            self._two_causes
            if why == "moved" and self._two_causes
            else Finding(_REASONS[why][1], _REASONS[why][2].format(name), [name])
            for name, why in self._reasons.items()
        ]
        if self._has_slipped:
            doubts.append(
                messages.misplaced_light(math.hypot(*self._light_offset_mm), self._measured())
            )
        return doubts

    def _measured(self) -> list[str]:
        return [name for name, each in self._followers.items() if each.followed or each.moved]

    def _lags_ms(self) -> dict[str, float]:
        return dict(self._model.lag_ms) | {
            name: 1e3 * each.state["lag"].item()
            for name, each in self._followers.items()
            if self._timeline.is_stamped
            and each.knows_lag
            and each.covariance[LAG, LAG] < KNOWN_LAG_S**2
        }


def frame_starts(rows: Recording, has_points: bool) -> list[int]:
    """The first row of each frame."""
    if not has_points:
        return list(range(len(rows)))
    return [
        0,
        *(np.flatnonzero(begins_a_frame(rows, slice(1, None), rows, slice(-1))) + 1).tolist(),
    ]


def _moved(
    model: RigModel,
    poses: Mapping[str, Pose],
    covariances: Mapping[str, Floats],
    lag_ms: Mapping[str, float],
) -> RigModel:
    values: dict[str, Any] = {}
    for name, pose in poses.items():
        names = model.sensors[name].names
        values[names.pose] = pose
        if name in lag_ms and names.lag in model.values:
            values[names.lag] = np.array([lag_ms[name] / 1e3])
    return model.moved(values, covariances)


def _alike(one: Calibration, other: Calibration) -> bool:
    if bool(one.doubts) != bool(other.doubts) or one.rig_model is None or other.rig_model is None:
        return False
    views = (
        (one.rig_model.mount2cam(n), other.rig_model.mount2cam(n)) for n in one.rig_model.sensors
    )
    turn = max(math.dist(a.rotation.flat, b.rotation.flat) for a, b in views)
    return (
        turn < math.radians(_LIKE_DEG)
        and abs(one.expected_mm / other.expected_mm - 1) < _LIKE_SHARE
    )


def _quiet_error_mm2(follower: Follower) -> float:
    """What its pose would add to the error at the model's noise, as the limits grow with that."""
    return follower.error_mm2.item() / max(follower.noisiness.item() / _AS_NOISY, 1) ** 2


def _limits_mm2(start: Start) -> list[float]:
    """What a pose adds to the squared error: at first, and at most if repaired or not vague."""
    limits = (max(share * start.floor_mm, px * start.pixel_mm) for share, px in (_REPAIRED, _VAGUE))
    return [start.state["error_mm2"].item(), *(limit_mm**2 for limit_mm in limits)]


def _drift(follower: Follower, since: Pose | None = None) -> Displacement:
    return Displacement.of_camera(since or pose_of(follower.start.state["pose"][0]), follower.pose)
