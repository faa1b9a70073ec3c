"""`Tracker`: a calibration that keeps up with its cameras."""

import math
import threading
from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from psom.arrays import Floats
from psom.errors import unknown_name
from psom.files import PathLike
from psom.rig.bundle.conversion import rig_model_of
from psom.rig.calibration import Calibration, Displacement, as_calibration
from psom.rig.findings import Code, Finding, lost_cameras, unsettled
from psom.rig.geometry.poses import Pose
from psom.rig.locating.mount import LIKE
from psom.rig.model.expected_error import drift_covariances
from psom.rig.model.next_look import best_look
from psom.rig.model.rig_model import RigModel
from psom.rig.recording import Recording, as_recording
from psom.rig.thresholds import KNOWN_LAG_S
from psom.rig.tracking.causes import Frame
from psom.rig.tracking.follower import Follower, Look
from psom.rig.tracking.inputs import Inputs, frame_starts
from psom.rig.tracking.kernel import LAG
from psom.rig.tracking.repairs import Repairs
from psom.rig.tracking.room import Room
from psom.rig.tracking.start import pose_of, starts_of
from psom.rig.tracking.statuses import MOVED, Judge, Reason, Tracked, gravest
from psom.rig.tracking.timeline import AHEAD_S, JointLog, Timeline, refuse_other_unit
from psom.rig.updating import messages

if TYPE_CHECKING:
    from psom.rig.tracking.arm import ArmWatch

# A calibration that differs so little from an earlier one shares what `locate` prepared for that.
_LIKE_DEG, _LIKE_SHARE = 0.1, 0.03
_NO_POINTS = np.empty((0, 3))
_NOTHING_SEEN = Finding(
    Code.UNSEEN, "No camera has seen the target or the room, so nothing was tracked."
)


class Tracker:
    """Follows a calibration's cameras through frames in order of time, in flat memory.

    One thread feeds it. Any thread may read `calibration`, `lag_ms`, `drift` and `last`.

    Args:
        target_untouched: you vouch that the target stays where it is. A lone camera is then
            repaired without waiting for motion that rules out a slip of the target.
        robot: the arm's URDF, if the model does not know it yet.

    Attributes:
        notes: each move of the target that was found, up to the last hundred.
    """

    def __init__(
        self, model: Calibration, *, target_untouched: bool = False, robot: PathLike | None = None
    ) -> None:
        given = as_calibration(model)
        if robot is not None:
            from psom.rig.updating.arm import with_robot

            given = with_robot(given, robot)
        self._model = model = given.with_unsettled({})  # It follows any drift itself.
        self._first_rig = rig = rig_model_of(given)
        self._unsettled_mm, self._lock = given.unsettled_mm, threading.Lock()
        self._followers = {
            name: Follower(start, model.lag_ms.get(name, 0.0) / 1e3)
            for name, start in starts_of(model).items()
        }
        for name, covariance in drift_covariances(rig, given.unsettled_mm).items():
            self._followers[name].widen(covariance)
        self._inputs, self._timeline, self._judge = Inputs(rig), Timeline(), Judge(self._followers)
        self._repairs = Repairs(rig, self._followers, self._judge, target_untouched)
        self._rooms: dict[str, Room] = {}
        self._arms: dict[str, ArmWatch] = {}
        self._joints = JointLog(given.arm.arm.joint_count) if given.arm else None
        self._logged: set[str] = set()
        self._reasons: dict[str, Reason] = {}
        self._added_mm: dict[str, float] = {}
        self._calibration: Calibration | None = given
        self._prepared: tuple[Calibration, RigModel] | None = None
        self.notes: deque[Finding] = self._repairs.notes
        self.last = Tracked("unseen", self._judge.floor_mm)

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
            joints_deg: for a model that has learned the errors of the robot's links, or its arm.
            images: per fixed camera, a view of the room. The first is of when the model was right,
                unless the model knows the arm, the joints are given, and the camera has no
                readings: then the arm in the image is its target.
        """
        inputs = self._inputs
        pose = None if flange is None else inputs.pose(flange, joints_deg)
        if points_mm is not None:
            inputs.take_points(points_mm)
        arrays = {
            name: inputs.readings(name, seen, points_mm is not None)
            for name, seen in readings.items()
            if seen is not None
        }
        with self._lock:
            is_first, path = math.isnan(self._timeline.now_s), self._timeline.advance(time_s, pose)
            now_s = self._timeline.now_s
            if is_first:
                self._begin(now_s)
            self._logged.update(readings)
            if self._joints is not None and joints_deg is not None and time_s is not None:
                self._joints.add(now_s, joints_deg)
            for name, image in (images or {}).items():
                self._see_image(name, image, now_s, joints_deg if time_s is None else None)
            looks = {}
            for name, follower in self._followers.items():
                seen = arrays.get(name, _NO_POINTS) if len(path) else _NO_POINTS
                looks[name] = Look(path, now_s, inputs.real_mm[name], seen)
                follower.see(looks[name])
            self._repairs.see(Frame(looks, inputs.stated_mm, now_s), now_s)
            self._calibration, self.last = None, self._judged(now_s)
            return self.last

    def robot(
        self, time_s: float, flange: ArrayLike | None, joints_deg: ArrayLike | None = None
    ) -> None:
        """Take in a pose of the robot, if it reports at a rate of its own.

        Images of the arm need only the joints.
        """
        pose = None if flange is None else self._inputs.pose(flange, joints_deg)
        with self._lock:
            if pose is not None:
                self._timeline.add(float(time_s), pose)
            if self._joints is not None and joints_deg is not None:
                self._joints.add(float(time_s), joints_deg)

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
        log, firsts = rows.robot_log, frame_starts(rows, self.has_points)
        if log is None and rows.time_s is not None and not self._timeline.is_stamped:
            refuse_other_unit(rows.time_s[firsts], rows.position_mm[firsts])
        flanges = self._inputs.flanges(rows, firsts) if log is None else [None] * len(firsts)
        for flange, first, end in zip(flanges, firsts, [*firsts[1:], len(rows)], strict=True):
            time_s = None if rows.time_s is None else float(rows.time_s[first])
            if log is not None and log.time_s is not None and math.isfinite(time_s or 0.0):
                span_s = self._timeline.last_pose_s, (time_s or 0) + AHEAD_S
                due = slice(*log.time_s.searchsorted(span_s, "right"))
                poses = self._inputs.flanges(log, due)
                for stamp_s, pose in zip(log.time_s[due], poses, strict=True):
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
        """The calibration that tracking began with."""
        return self._model

    @property
    def followed(self) -> list[str]:
        """The cameras that have seen anything. The others stay as they were."""
        return [name for name, each in self._followers.items() if each.followed]

    @property
    def has_points(self) -> bool:
        """Whether the target is a board or a tag, so that a frame has several rows."""
        return self._first_rig.has_points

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
            last, lag_ms, added_mm = self.last, self._lags_ms(), self._added_mm
            model, rig, own = self._model, self._repairs.model, self._own_doubts()
            measured = {name: self._followers[name] for name in added_mm}
            poses = {name: each.pose for name, each in measured.items()}
            covariances = {
                n: each.covariance[:6, :6] for n, each in measured.items() if n not in self._reasons
            }
            trusted = self._repairs.trusted_poses(measured)
        moved = replace(_moved(rig, poses, covariances, lag_ms), trusted=trusted)
        doubts = [*unsettled(model.doubts, measured), *own]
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
            expected_mm=self._judge.floor_mm,
            **changes,
        ).with_unsettled(unseen_mm | {n: mm for n, mm in added_mm.items() if mm and not own})
        earlier, earlier_rig = self._prepared or (calibration, None)
        if earlier_rig is rig and _alike(calibration, earlier):
            calibration.prepared[LIKE] = earlier
        else:
            self._prepared = calibration, rig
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

    def _begin(self, time_s: float) -> None:
        for name, follower in self._followers.items():
            follower.begin(time_s)
            follower.state["lag"] *= self._timeline.is_stamped
            if name in lost_cameras(self._model.doubts):
                follower.lose()

    def _see_image(
        self, name: str, image: NDArray[Any], now_s: float, at_rest_deg: ArrayLike | None
    ) -> None:
        known, log = self._model.arm, self._joints
        if name not in self._followers:
            raise unknown_name("camera", name, self._followers)
        has_joints = name in self._arms or bool(log) or at_rest_deg is not None
        has_others = name in self._logged or name in self._rooms
        if known is None or log is None or has_others or not has_joints:
            return self._room(name).see(image, now_s)
        if name not in self._arms:
            from psom.rig.tracking.arm import ArmWatch  # A board does not pay for this import.

            lag_s = self._model.lag_ms.get(name, 0.0) / 1e3
            self._arms[name] = ArmWatch(self._followers[name], known, self._first_rig, lag_s)
        watch = self._arms[name]
        joints = (
            log.at(now_s - watch.lag_s) if at_rest_deg is None else (log.checked(at_rest_deg), None)
        )
        return watch.see(image, now_s, joints)

    def _room(self, name: str) -> Room:
        if name not in self._rooms:
            if name not in self._followers:
                raise unknown_name("camera", name, self._followers)
            self._rooms[name] = Room(self._followers[name])
        return self._rooms[name]

    def _judged(self, now_s: float) -> Tracked:
        judge, repairs = self._judge, self._repairs
        self._reasons = reasons = judge.reasons(now_s, self._logged, repairs.is_stale)
        self._added_mm = added_mm = judge.added_mm(repairs.by_the_target_mm)
        expected_mm = math.hypot(judge.floor_mm, *{**self._unsettled_mm, **added_mm}.values())
        if reasons:
            moved = tuple(name for name, reason in reasons.items() if reason is MOVED)
            return Tracked(gravest(reasons.values()).status, expected_mm, moved)
        if repairs.two_causes:
            return Tracked("uncertain", expected_mm)
        doubts = self._model.doubts
        if repairs.light_slip_mm or (doubts and unsettled(doubts, added_mm)):
            return Tracked("doubted", expected_mm)
        return Tracked("ok" if added_mm else "unseen", expected_mm)

    def _own_doubts(self) -> list[Finding]:
        two_causes, slip_mm = self._repairs.two_causes, self._repairs.light_slip_mm
        doubts = [
            reason.doubt(name)
            for name, reason in self._reasons.items()
            if not (reason is MOVED and two_causes)
        ]
        doubts += [two_causes] if two_causes else []
        doubts += [messages.misplaced_light(slip_mm, list(self._added_mm))] if slip_mm else []
        return doubts

    def _lags_ms(self) -> dict[str, float]:
        by_arms = {n: 1e3 * a.lag_s for n, a in self._arms.items() if a.lag_sd_s < KNOWN_LAG_S}
        return {**self._model.lag_ms, **by_arms} | {
            name: 1e3 * each.state["lag"].item()
            for name, each in self._followers.items()
            if self._timeline.is_stamped
            and each.knows_lag
            and each.covariance[LAG, LAG] < KNOWN_LAG_S**2
        }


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


def _drift(follower: Follower, since: Pose | None = None) -> Displacement:
    return Displacement.of_camera(since or pose_of(follower.start.state["pose"][0]), follower.pose)
