"""`Tracker`: a calibration that keeps up with its cameras."""

import math
import threading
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
from psom.rig.geometry.trajectory import LONGEST_STEP_S
from psom.rig.model.expected_error import drift_covariances
from psom.rig.model.frames import begins_a_frame
from psom.rig.model.next_look import best_look
from psom.rig.model.rig_model import RigModel
from psom.rig.recording import Recording, as_recording
from psom.rig.thresholds import KNOWN_LAG_S, ROW_S
from psom.rig.tracking.follower import Follower, Look
from psom.rig.tracking.kernel import LAG, LEVER_MM
from psom.rig.tracking.room import Room
from psom.rig.tracking.start import Start, pose_of, starts_of

# What a camera's pose may add to the error: a share of the model's own, or so many pixels.
_REPAIRED, _VAGUE = (1.25, 0.3), (3.0, 1.0)
_UNSEEN_S, _UNSEEN_FRAMES = 2.0, 10  # Both must pass before a camera counts as unseen.
_AS_NOISY = 1.25  # times the model's noise, which the estimate from the frames wanders about
_MEAN_OVER_RMS = 0.9  # of a Gaussian error's length
_STOP_MM, _STOP_S = 50.0, 3.0  # Without times, so long a step is a move between stops, and so slow.
_PATH_POSES, _FINEST_STEP_S = 1024, 0.004
_AHEAD_S = 0.3  # of the robot's own log, for a camera whose stamps are early
_CLOCK_BACK_S = 1.0
_NO_POINTS, _ONE_POINT = np.empty((0, 3)), np.zeros((1, 3))
_DOUBTS = {
    "moved": "Camera {!r} has moved, and what it saw since does not fix its pose. Keep "
    "tracking while the robot moves in more than one direction, or observe for `psom adapt`.",
    "uncertain": "Camera {!r} cannot be vouched for: its last frames do not fit, or the "
    "robot's motion has not shown its pose for too long.",
    "unseen": "Camera {!r} has lately seen neither the target nor the room, so it may have moved.",
}
_CODES = {"moved": Code.MOVED, "uncertain": Code.VAGUE, "unseen": Code.UNSEEN}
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
    """

    def __init__(self, model: Calibration) -> None:
        given = as_calibration(model)
        self._model = model = given.with_unsettled({})  # It follows any drift itself.
        self._rig, self._unsettled_mm = rig_model_of(given), given.unsettled_mm
        self._sizes, self._lock = self._rig.sizes, threading.Lock()
        self._followers = {
            name: Follower(start, model.lag_ms.get(name, 0.0) / 1e3)
            for name, start in starts_of(model).items()
        }
        for name, covariance in drift_covariances(self._rig, given.unsettled_mm).items():
            self._followers[name].widen(covariance)
        self._floor_mm = self._followers[model.camera_names[0]].start.floor_mm
        self._followed_mm = self._floor_mm  # the last expected error, without any creep
        self._limits_mm2 = {name: _limits_mm2(each.start) for name, each in self._followers.items()}
        self._oriented, self._has_points = self._rig.is_oriented, self._rig.has_points
        self._path, self._poses, self._path_s = np.empty((_PATH_POSES, 8)), 0, -math.inf
        self._time_s, self._timed = math.nan, False
        self._points: tuple[bytes, dict[str, Floats]] = b"", {}
        self._rooms: dict[str, Room] = {}
        self._reasons: dict[str, str] = {}
        self._calibration: Calibration | None = given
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
                for a pose sensor 7. A camera that saw nothing is left out, None or NaN.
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
            now_s = self._clock(time_s, pose)
            stopped = now_s - self._path_s > LONGEST_STEP_S
            if pose is not None:
                self._extend(now_s, pose)
            path = self._path[: self._poses]
            if pose is not None and stopped:
                path = path[-1:]
            elif len(path) < 2 and (pose is None or not len(path)):
                arrays = {}
            for name, image in (images or {}).items():
                self._room(name).see(image, now_s)
            for name, follower in self._followers.items():
                seen = arrays.get(name, _NO_POINTS)
                follower.see(Look(path, now_s, points.get(name, _ONE_POINT), seen))
            self._calibration, self.last = None, self._judge(now_s)
            return self.last

    def robot(self, time_s: float, flange: ArrayLike, joints_deg: ArrayLike | None = None) -> None:
        """Take in a pose of the robot, if it reports at a rate of its own."""
        if (pose := self._pose(flange, joints_deg)) is not None:
            with self._lock:
                self._extend(float(time_s), pose)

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
        flanges = self._flanges(rows, firsts) if log is None else [None] * len(firsts)
        for flange, first, end in zip(flanges, firsts, [*firsts[1:], len(rows)], strict=True):
            time_s = None if rows.time_s is None else float(rows.time_s[first])
            if log is not None and log.time_s is not None and math.isfinite(time_s or 0.0):
                due = slice(
                    *log.time_s.searchsorted([self._path_s, (time_s or 0) + _AHEAD_S], "right")
                )
                for stamp_s, pose in zip(log.time_s[due], self._flanges(log, due), strict=True):
                    self.robot(stamp_s, pose)
            readings = {name: seen[first:end] for name, seen in rows.readings.items()}
            points_mm = rows.point_mm[first:end] if rows.point_mm is not None else None
            yield first, time_s, flange, readings, points_mm

    def glance(self, name: str, image: NDArray[Any]) -> None:
        """Take in a view of the room from between two frames. The next frame's status counts it."""
        with self._lock:
            self._room(name).see(image, self._time_s)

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
            last, lag_ms, measured = self.last, self._lags_ms(), self._measured()
            own = [
                Finding(_CODES[why], _DOUBTS[why].format(n), [n])
                for n, why in self._reasons.items()
            ]
            poses = {name: self._followers[name].pose for name in measured}
            covariances = {
                n: self._followers[n].covariance[:6, :6] for n in measured if n not in self._reasons
            }
            # A doubted model keeps its earlier error, which is what a repair leads back to.
            expected_mm = self._model.expected_mm if own else self._followed_mm
        moved, doubts = (
            _moved(self._rig, poses, covariances, lag_ms),
            unsettled(self._model.doubts, measured),
        )
        changes: dict[str, Any] = {}
        if self._model.hand_eye is not None:
            changes = {"next_mm": None, "observations": None}
            if own:
                changes["next_pose"] = partial(
                    best_look, moved, [doubt.cameras[0] for doubt in own]
                )
        calibration = self._model.with_model(
            moved,
            self._rig,
            doubts=[*doubts, *own] if measured else [*doubts, _NOTHING_SEEN],
            notes=(),
            lag_ms=lag_ms,
            expected_mm=expected_mm,
            **changes,
        ).with_unsettled({n: mm for n, mm in self._unsettled_mm.items() if n not in measured})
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
            real = {
                n: np.array(s.real_points_mm(flat_mm, model.values), order="C") for n, s in sensors
            }
            self._points = key, real
        return self._points[1]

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
            count = len(self._points[1][name])
        if readings.shape == (count, size):
            return readings
        if readings.shape == (count, 2) and size == 3:
            return np.column_stack([readings, np.full(count, np.nan)])
        raise InputError(f"{name!r} has readings of shape {readings.shape}, not ({count}, {size}).")

    def _clock(self, time_s: float | None, pose: list[float] | None) -> float:
        first = math.isnan(self._time_s)
        if time_s is not None and math.isfinite(time_s):
            if time_s < self._time_s - _CLOCK_BACK_S:
                raise InputError(
                    f"The time goes back from {self._time_s:.3f} to {time_s:.3f} s. Put the frames "
                    "in order, or track each run of the clock by itself."
                )
            self._time_s, self._timed = float(time_s), True
        elif first:
            self._time_s = 0.0
            for follower in self._followers.values():
                follower.state["lag"] = 0
        else:
            self._time_s += ROW_S if self._timed or self._is_near(pose) else _STOP_S
        for name, follower in self._followers.items() if first else ():
            follower.begin(self._time_s)
            if name in lost_cameras(self._model.doubts):
                follower.lose()
        return self._time_s

    def _is_near(self, pose: list[float] | None) -> bool:
        if pose is None or not self._poses:
            return True
        last = self._path[self._poses - 1, 1:].tolist()
        turn = min(math.dist(last[3:], [sign * part for part in pose[3:]]) for sign in (1, -1))
        return math.dist(last[:3], pose[:3]) + 2 * LEVER_MM * turn < _STOP_MM

    def _extend(self, time_s: float, pose: list[float]) -> None:
        """Kept frames refer to the path, so a full one is left to them and never overwritten."""
        if not time_s - self._path_s >= _FINEST_STEP_S:
            return
        if self._poses == _PATH_POSES:
            self._poses //= 2
            self._path = np.roll(self._path, self._poses, axis=0)
        self._path[self._poses] = time_s, *pose
        self._poses, self._path_s = self._poses + 1, time_s

    def _room(self, name: str) -> Room:
        if name not in self._rooms:
            if name not in self._followers:
                raise unknown_name("camera", name, self._followers)
            self._rooms[name] = Room(self._followers[name])
        return self._rooms[name]

    def _judge(self, now_s: float) -> Tracked:
        reasons, added_mm2, noisiness = {}, 0.0, []
        for name, each in self._followers.items():
            if not (each.followed or each.moved):
                continue
            error_mm2, (first_mm2, repaired_mm2, vague_mm2) = (
                each.error_mm2.item(),
                self._limits_mm2[name],
            )
            added_mm2 += error_mm2 - first_mm2
            noisiness.append(each.noisiness.item())
            error_mm2 /= max(noisiness[-1] / _AS_NOISY, 1) ** 2  # The limits grow with the noise.
            if each.moved and error_mm2 < (vague_mm2 if each.sees_views else repaired_mm2):
                each.repaired()
            if each.moved:
                reasons[name] = "moved"
            elif not error_mm2 < vague_mm2 or each.is_in_doubt:
                reasons[name] = "uncertain"
            elif now_s - each.seen_s > _UNSEEN_S and (
                each.unseen_frames >= _UNSEEN_FRAMES or each.seen_s == -math.inf
            ):
                reasons[name] = "unseen"
        louder = math.hypot(*noisiness) / math.sqrt(len(noisiness) or 1) / _AS_NOISY
        pose_mm = _MEAN_OVER_RMS * math.sqrt(max(added_mm2, 0))
        expected_mm, self._reasons = math.hypot(self._floor_mm * max(louder, 1), pose_mm), reasons
        self._followed_mm, doubted = expected_mm, False
        if self._model.doubts or self._unsettled_mm:  # The drift of unseen cameras still counts.
            measured = self._measured()
            unseen_mm = [mm for name, mm in self._unsettled_mm.items() if name not in measured]
            expected_mm, doubted = (
                math.hypot(expected_mm, *unseen_mm),
                bool(unsettled(self._model.doubts, measured)),
            )
        if not reasons:
            return Tracked("doubted" if doubted else "ok" if noisiness else "unseen", expected_mm)
        status = next(status for status in _DOUBTS if status in reasons.values())
        return Tracked(status, expected_mm, tuple(n for n in reasons if reasons[n] == "moved"))

    def _measured(self) -> list[str]:
        return [name for name, each in self._followers.items() if each.followed or each.moved]

    def _lags_ms(self) -> dict[str, float]:
        return dict(self._model.lag_ms) | {
            name: 1e3 * each.state["lag"].item()
            for name, each in self._followers.items()
            if self._timed and each.knows_lag and each.covariance[LAG, LAG] < KNOWN_LAG_S**2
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


def _limits_mm2(start: Start) -> list[float]:
    """What a pose adds to the squared error: at first, and at most if repaired or not vague."""
    limits = (max(share * start.floor_mm, px * start.pixel_mm) for share, px in (_REPAIRED, _VAGUE))
    return [start.state["error_mm2"].item(), *(limit_mm**2 for limit_mm in limits)]


def _drift(follower: Follower, since: Pose | None = None) -> Displacement:
    return Displacement.of_camera(since or pose_of(follower.start.state["pose"][0]), follower.pose)
