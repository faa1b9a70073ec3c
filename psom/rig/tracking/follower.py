"""One camera through time: when frames stop fitting, was it a knock, the lag, or wrong detections?

The filters take each frame that fits. Frames that miss are held back for the move test. From a move
until its repair, and until the lag is known, the frames are kept and replayed under each
explanation, since a filter alone cannot undo what it took in at a poor linearisation.
"""

import math
from collections import deque
from typing import Any, NamedTuple

import numpy as np

from psom.arrays import Floats
from psom.rig.bundle.starts import LAGS_S
from psom.rig.geometry.poses import Pose
from psom.rig.geometry.resection import is_seen
from psom.rig.geometry.workspace import evenly
from psom.rig.model.changes import CHANCE, MOVES_SD, find_move, per_move_of
from psom.rig.solver.pnp import FEWEST_POINTS, fixes_a_pose, resect_views
from psom.rig.solver.robust import gross, row_medians
from psom.rig.thresholds import (
    DECISIVE_COST,
    FROZEN_OVER_MM,
    LAG_STEP_S,
    LEVER_MM,
    MOST_STRAYS,
    OUTLIER_SIGMAS,
)
from psom.rig.tracking import kernel
from psom.rig.tracking.kernel import BLANK, EARLY, FITS, LAG, MISSES, OFF_PATH, SIZE
from psom.rig.tracking.start import Start, matrix_of, pose_of

_AGREEING = 3  # frames that make a move; two wrong detections may agree by chance
_AGREEING_VIEWS = 2  # the same for whole views at stops
_PROVING = 6  # frames that must fit a lag that was found before a move could be told from it
_LOST = 10  # misses in a row, from which the camera is looked for anywhere
_KEPT_FRAMES, _SEARCHED_FRAMES = 300, 24
_ROUGH_LAG_SD_S = LAG_STEP_S / 2
_NEW_LAG_COST = 80.0  # of a change in a known lag: far above that of a knock, which looks the same
_MOVE_COST, _OTHER_LAG_COST = -2 * np.log(CHANCE), 2 * np.log(len(LAGS_S))
_ANNEALING = 8.0, 3.0, 1.0, 1.0  # times the noise, in the passes of a replay
_FITTING_SHARE = 0.75
_REST_MM, _SAME_POSE_MM = 2.0, 1e-4
_TO_MM = np.array([*[LEVER_MM / 2**0.5] * 3, 1])  # of the difference of two poses
_RATES = slice(kernel.RATE, kernel.ERROR)
_REPLAY_GROWTH, _REPLAY_MM = 1.4, 15.0  # the travel at which frames are replayed again


class Look(NamedTuple):
    """One camera's frame, with the robot's path as it was known by then."""

    path: Floats
    time_s: float
    points_mm: Floats
    readings: Floats


class Placement(NamedTuple):
    """A camera's pose, the covariance (6, 6) of its step, and its noise over the model's."""

    pose: Pose
    covariance: Floats
    noisiness: float


class Shown(NamedTuple):
    """The recorded pose (3, 4) that a frame shows, and how far the stamps' errors may shift it."""

    flange2base: Floats
    timing_mm: float
    readings: Floats  # without any stray points


class _Explanation(NamedTuple):
    cost: float
    state: Any
    outcomes: list[int]
    move_sd: Floats | None

    @property
    def lag_s(self) -> float:
        state = self.state[0]
        return float(state["lag"] + state["means"][state["best"], LAG])


class Follower:
    """`state` is the kernel's record. It is changed in place, and `anchor` is a copy from before.

    Attributes:
        moved: from a move until `repaired` is called.
        misses: frames in a row that did not fit.
        seen_s, moved_s: when a frame last fitted, and when its last move was noticed.
        moved_at_work: whether that move came after frames that fitted, and not before the run.
        trusted: where it last stood for reasons other than a possible move of the target.
        is_frozen: whether its readings have stayed the same while the robot moved.
        wanderings: misses in a row that each differed, although the robot's pose did not.
    """

    def __init__(self, start: Start, lag_s: float) -> None:
        self.start, self.state, self._table = start, start.state.copy(), start.table
        _with_lag(self.state[0], lag_s)
        self.error_mm2, self.noisiness = self.state["error_mm2"], self.state["noisiness"]
        self.moved = self.moved_by_the_room = self.knows_lag = self.followed = False
        self._is_weighty, self._unproven = False, 0
        self.misses, self.unseen_frames, self.seen_s = 0, 0, -np.inf
        self._work, self.moved_s = np.empty((6, 8)), -np.inf
        self.is_frozen, self.wanderings, self._repeats = False, 0, 0
        # The readings when they last changed, and the flange's pose then.
        self._read, self._held, self._held_at = b"", np.empty(0), self.state["last"][0].copy()
        self._unexplained_at: Floats | None = None
        self._anchor: Any = None
        self._before_stop: Any = None
        self.before_move, self.moved_at_work = self.pose, False
        self.trust()
        self.keep_state_before_move()
        self._kept: deque[tuple[Look, float]] = deque(maxlen=_KEPT_FRAMES)  # with the travel so far
        self._missed: deque[tuple[Look, Floats, Pose]] = deque(maxlen=_SEARCHED_FRAMES)
        self._flange, self._readings = self.state["last"][0], np.empty(0)
        self._travel_mm, self._since_mm, self._replayed_mm = self.state["travel_mm"], 0.0, 0.0

    @property
    def pose(self) -> Pose:
        """From the sensor's pivot to the camera."""
        return pose_of(self.state["pose"][0])

    @property
    def covariance(self) -> Floats:
        """Of the pose's step and the lag."""
        return self.state["covariances"][0, self.state["best"][0], : LAG + 1, : LAG + 1].copy()

    @property
    def is_in_doubt(self) -> bool:
        """Whether the frames that missed are more than one wrong detection in a stream.

        Early in a log, a lag that explains them may still turn out to be a move.
        """
        weighty = self._is_weighty or self.seen_s == -np.inf
        return self._unproven > 0 or self.misses > 1 or (weighty and self.misses > 0)

    @property
    def is_lost(self) -> bool:
        """Whether clean views have long missed, with no move or lag that explains them."""
        if self.misses <= _LOST or self.moved or self.is_frozen or not self.knows_lag:
            return False
        return self.sees_views and self.shown(self._missed[-1][0]) is not None

    @property
    def sees_views(self) -> bool:
        """Whether its last frame alone tells the target's pose."""
        return bool(self.state["rank"][0] > 3)

    @property
    def sees_the_target(self) -> bool:
        return bool(self._read)

    def step_mm(self, since: Pose) -> float:
        """What its step from that pose would add to the error, had it gone unnoticed."""
        step = self.pose.twist_from(since)
        return math.sqrt(step @ self.state["metric"][0] @ step)

    def trust(self) -> None:
        self.trusted = Placement(self.pose, self.covariance[:6, :6], self.noisiness.item())

    def begin(self, time_s: float) -> None:
        self.state["time"] = time_s

    def widen(self, covariance: Floats) -> None:
        """The camera may have made a step of this covariance."""
        self.state["covariances"][0, :, :6, :6] += covariance
        self.trust()

    def see(self, look: Look) -> None:
        path, time_s, points_mm, readings = look
        if 3 * len(readings) > len(self._work):
            self._work = np.empty((3 * len(readings), 8))
        is_copy, travel_mm = (read := readings.tobytes()) == self._read, self._travel_mm.item()
        # A frozen image that is compressed or detected anew differs by its noise.
        is_suspect = self.misses or self.moved or self.is_frozen
        is_repeat = is_copy or (is_suspect and self._change(readings, self._held) < OUTLIER_SIGMAS)
        if is_repeat and self.is_frozen:
            readings = readings[:0]
        if len(path) == 1:
            self._before_stop = self.state.copy()
        elif self._before_stop is not None:  # It was no stop, so its frame may have lagged.
            if not self.moved and len(path):
                self.state[:], self.misses = self._before_stop, 0
            self._before_stop = None
        if self._anchor is None and not self.knows_lag and len(readings) and len(path) > 1:
            self._restart([])
        outcome = kernel.update(
            self.state, self._table, path, self._work, False, time_s, points_mm, readings
        )
        self.unseen_frames += 1
        if outcome == BLANK:
            return
        self.followed, self._read = True, read
        if not is_repeat:
            self.is_frozen, self._repeats, self._held = False, 0, readings
            self._held_at[:] = self._flange
        elif outcome == MISSES and (since_mm := self._mm_from(self._held_at)) > _REST_MM / 2:
            self._repeats += 1
            self.is_frozen = since_mm > FROZEN_OVER_MM and self._repeats >= _AGREEING
            if is_copy or self.is_frozen:  # An old image says nothing of where the camera is.
                return
        rests = outcome == MISSES and self._travel_mm.item() - travel_mm < _SAME_POSE_MM
        wanders = rests and self._change(readings, self._readings) > OUTLIER_SIGMAS
        self.wanderings = self.wanderings + 1 if wanders else 0
        self._readings = readings
        if self._anchor is not None:
            self._kept.append((look, self._travel_mm.item()))
        if outcome == FITS:
            self.mark_as_fitting(time_s)
            self._unproven = max(self._unproven - 1, 0)
        elif outcome == MISSES or (outcome == EARLY and not self.knows_lag):
            self._miss(look)
        if self._anchor is not None and not self.misses:
            self._replay_when_due(len(path) == 1)

    def mark_as_fitting(self, time_s: float) -> None:
        self.misses, self.unseen_frames, self.seen_s = 0, 0, time_s
        self._unexplained_at = self._unexplained_at if self.moved else None

    def lose(self, by_the_room: bool = False) -> None:
        """The camera may have moved, and nothing says where to. The room knows that it has."""
        self.moved_by_the_room = by_the_room
        if not self.moved:
            self._restart([])
            self._continue_from(self._prior(self._anchor, MOVES_SD[2], None), True)

    def place(self, pose: Pose, covariance: Floats) -> None:
        """Take a pose from elsewhere."""
        state = self.state[0]
        self.repaired()
        state["pose"], state["means"][:, :6] = matrix_of(pose), 0
        state["covariances"][:, :6] = state["covariances"][:, :, :6] = 0
        state["covariances"][:, :6, :6] = covariance
        state["error_mm2"] = np.sum(state["metric"] * covariance)
        self.trusted = Placement(pose, covariance, self.noisiness.item())

    @property
    def may_be_repaired(self) -> bool:
        """It takes a frame that fits after the one that showed the move.

        Frames that long agreed on no pose, and then do at rest, may be those of a stuck stream.
        """
        stuck = (
            self._unexplained_at is not None
            and self._mm_from(self._unexplained_at) < FROZEN_OVER_MM
        )
        return self.seen_s > self.moved_s and not (self.misses or stuck or self.is_frozen)

    def repaired(self) -> None:
        self.moved, self._anchor, self._unexplained_at = False, None, None
        self.moved_by_the_room = False

    def keep_state_before_move(self) -> None:
        """For when any camera first seems moved: if the target did, this filter will follow it."""
        self._state_before_move = (self._anchor if self.moved else self.state).copy()

    def placement_before_move(self, span_s: float) -> Placement:
        """The kept state's pose, with the uncertainty that drift adds in `span_s`."""
        state = self._state_before_move[0]
        mean, covariance = state["means"][state["best"]], state["covariances"][state["best"]]
        creep = np.outer(mean[_RATES], mean[_RATES]) + covariance[_RATES, _RATES]
        walk = kernel.DRIFTS[state["best"], 0] ** 2 * state["drift"]
        drifted = covariance[:6, :6] + span_s**2 * creep + span_s * walk
        return Placement(pose_of(state["pose"]), drifted, state["noisiness"])

    def retarget(self, target2holder: Pose) -> None:
        """The drift that it seemed to have was the target's doing, and is forgotten."""
        state, first = self.state[0], self.start.state[0]
        state["target"], self.misses, self._anchor = matrix_of(target2holder), 0, None
        state["covariances"] = state["covariances"][state["best"]].copy()
        state["covariances"][:, _RATES] = first["covariances"][:, _RATES]
        state["covariances"][:, :, _RATES] = first["covariances"][:, :, _RATES]
        state["means"][:, kernel.RATE : kernel.SHUTTER] = 0
        state["costs"], state["best"] = first["costs"], 0

    def shown(self, look: Look) -> Shown | None:
        """None for a frame that may be wrong: a point that does not fit, or a ragged view."""
        copy = self.state.copy()
        state = copy[0]
        state["covariances"][:, kernel.ERROR : kernel.SHUTTER, kernel.ERROR : kernel.SHUTTER] += (
            np.eye(6)
        )
        outcome = kernel.update(copy, self._table, look.path, self._work, True, *look[1:])
        readings = look.readings.copy()
        if outcome != FITS and not (outcome == MISSES and state["rank"] > 3):
            return None
        seen = np.flatnonzero(
            np.isfinite(readings[:, 0] + readings[:, 1] + look.points_mm.sum(axis=1))
        )
        if len(seen) >= FEWEST_POINTS:
            lengths = np.sqrt(self._work[:: state["size"], 7][: len(seen)]) / state["noisiness"]
            if (strays := gross(lengths)).mean() > MOST_STRAYS:
                return None
            readings[seen[strays]] = np.nan
        shutter_s = (
            state["means"][state["best"], kernel.SHUTTER]
            * state["view"][1, 3]
            / state["view"][2, 3]
        )
        off_s = math.hypot(state["jitter"], shutter_s, self.covariance[LAG, LAG] ** 0.5)
        return Shown(state["last"].copy(), off_s * math.hypot(*state["per_lag"][3:6]), readings)

    def _mm_from(self, flange2base: Floats) -> float:
        """How far the flange in the last frame is from that pose."""
        return float(np.linalg.norm((self._flange - flange2base) * _TO_MM))

    def _change(self, readings: Floats, earlier: Floats) -> float:
        """The median change of the points, in units of the noise. NaN if they are other points."""
        if readings.shape != earlier.shape:
            return math.nan
        changes = np.abs(readings - earlier)[:, :2].max(axis=1)
        noise = self.state["noise"][0, 0 if self.start.optics else 3] * self.noisiness.item()
        return float(row_medians(changes[None])[0] / noise)

    def _miss(self, look: Look) -> None:
        if not self.misses:
            self._missed.clear()
        self.misses += 1
        if self.misses > _AGREEING:
            self._unexplained_at = self._flange.copy()
        self._missed.append((look, self._innovation(), pose_of(self.state["view"][0])))
        self._is_weighty, whole = len(look.path) == 1, self.sees_views
        needed = _AGREEING_VIEWS if whole and self._is_weighty else _AGREEING
        if self.misses < needed or (
            self.misses > _LOST and self.misses % (self.misses // _LOST + 2)
        ):
            return
        if self._anchor is not None and self._adopt_likeliest([each for each, _ in self._kept]):
            return
        if not self._may_have_moved(look):
            return
        looks, rows, _ = zip(*self._missed, strict=True)
        latest = np.array(rows[-needed:])
        jacobian = np.nan_to_num(latest[..., :6]) @ per_move_of(self.pose)
        move = find_move(latest[..., 6], jacobian, jacobian[..., :0], earliest=0)
        agreed = move.is_certain and move.first == 0 and not len(move.outliers)
        if agreed and self._adopt_likeliest(list(looks[-needed:]), anew=True):
            return
        if self.misses >= _LOST or whole:
            count = (
                len(looks)
                if (self.misses >= _LOST and not self._is_weighty) or not whole
                else needed
            )
            self._adopt_likeliest(list(looks[-count:]), anew=True, anywhere=self._resected(count))

    def _innovation(self) -> Floats:
        """The last frame as (6, 7) whitened rows of [Jacobian along the pose, residual]."""
        state, whitened = self.state[0], np.full((6, 7), np.nan)
        rows, best = state["rows"][: state["rank"]], state["best"]
        jacobian = rows[:, :SIZE]
        variances, axes = np.linalg.eigh(jacobian @ state["covariances"][best] @ jacobian.T)
        own = np.column_stack([rows[:, :6], rows[:, SIZE] - jacobian @ state["means"][best]])
        whitened[: len(rows)] = (axes / np.sqrt(1 + np.abs(variances))).T @ own
        return whitened

    def _resected(self, count: int) -> Pose | None:
        """The pose from the latest frames that missed, wherever the camera now stands."""
        missed = list(self._missed)[-count:]
        optics, cam2pivot = self.start.optics, self.pose.inverse()
        if optics is None:
            read, view = missed[-1][0].readings[0], missed[-1][2]
            return Pose.from_quaternion(read[3:], read[:3]) @ (cam2pivot @ view).inverse()
        points_mm = np.vstack(
            [(cam2pivot @ view).apply(look.points_mm) for look, _, view in missed]
        )
        readings = np.vstack([look.readings for look, _, _ in missed])
        seen = is_seen(readings) & np.isfinite(points_mm).all(axis=1)
        if not fixes_a_pose(points_mm[None, seen], seen[None, seen])[0]:
            return None
        return resect_views(optics, points_mm[None, seen], readings[None, seen])[0, 0]

    def _replay_when_due(self, at_a_stop: bool) -> None:
        """Replay as the robot's travel grows, unless the frames that told most are gone."""
        travel_mm = self._travel_mm.item() - self._since_mm
        if travel_mm > _REPLAY_GROWTH * self._replayed_mm + _REPLAY_MM and self._kept:
            self._replayed_mm = travel_mm
            if self._travel_mm.item() - self._kept[0][1] > travel_mm / 2:
                self._adopt_likeliest([look for look, _ in self._kept])
        if not self.moved and (self.knows_lag or at_a_stop or len(self._kept) == _KEPT_FRAMES):
            self._anchor = None

    def _restart(self, looks: list[Look]) -> None:
        """A camera under repair keeps its anchor, as it may turn out never to have moved."""
        if not self.moved:
            self._anchor = self.state.copy()
        self._since_mm, self._replayed_mm = self._travel_mm.item(), 0.0
        self._kept.clear()
        self._kept.extend((look, self._since_mm) for look in looks)

    def _adopt_likeliest(
        self, looks: list[Look], anew: bool = False, anywhere: Pose | None = None
    ) -> bool:
        """Adopt the likeliest account of these frames, if it fits them."""
        anchor = self._anchor if self.moved or not anew else self.state.copy()
        few = [looks[index] for index in evenly(len(looks), _SEARCHED_FRAMES)]
        moves: list[tuple[Floats | None, Pose | None]] = [(None, None)]
        if self._may_have_moved(looks[-1]):
            # A light at rest would pass for repaired if its move were taken to be small.
            moves += [(sd, None) for sd in MOVES_SD[2::-1][: 3 if self.sees_views else 1]]
            if anywhere is not None or self.moved:
                moves.append((MOVES_SD[3], anywhere or self.pose))
        move_cost = _MOVE_COST if anew or self.moved or self.misses else DECISIVE_COST
        tries = [(sd, pose, None, move_cost * (sd is not None)) for sd, pose in moves]
        best, knows_lag = self._likeliest(anchor, looks, tries), self.knows_lag
        lags_s = LAGS_S[looks[-1].time_s - LAGS_S < looks[-1].path[-1, 0] + _ROUGH_LAG_SD_S]
        if len(looks[-1].path) > 1 and len(lags_s) and not (knows_lag and self._fits(best)):
            # The kept frames had their chance to show another lag, before these were taken alone.
            shown = anew and self.covariance[LAG, LAG] < (_ROUGH_LAG_SD_S / 10) ** 2
            cost = _NEW_LAG_COST if knows_lag or shown else _OTHER_LAG_COST
            # A known lag never changes just as the camera moves; both would fit a stuck image.
            accounts = tries[: 1 if knows_lag else 2]
            others = [(*each[:2], lag_s, each[3] + cost) for each in accounts for lag_s in lags_s]
            rough = [self._replayed(anchor, few, *each, _ANNEALING[:1]) for each in others]
            costs = np.array([each.cost for each in rough])
            # At so wide a noise a fit costs nothing, and neither must a frame before the log.
            rows = min(self.state["size"][0] * len(looks[-1].readings), 6)
            unseen = np.array([each.outcomes.count(OFF_PATH) for each in rough])
            order = (costs - kernel.OFF_PATH_COST * rows * unseen).argsort()
            likely = np.unique([*order[:3], *costs.argsort()[:2]])
            rival = self._likeliest(anchor, looks, [others[index] for index in likely])
            # Nor does it change just to put frames that miss into a gap of the robot's log.
            if not (knows_lag and OFF_PATH in rival.outcomes):
                best = min(best, rival, key=lambda each: each.cost)
            far = np.abs(np.resize(lags_s, len(costs)) - best.lag_s) > 4 * _ROUGH_LAG_SD_S
            other = [others[index] for index in order[far[order]][:1]]
            decided = len(tries) > 1 and all(
                each.cost > best.cost + DECISIVE_COST
                or abs(each.lag_s - best.lag_s) < _ROUGH_LAG_SD_S / 5
                for each in (self._replayed(anchor, looks, *each) for each in other)
            )
            knows_lag = bool(decided) or (knows_lag and best is not rival)
        if not self._fits(best):
            return False
        if anew:
            self._restart(looks)
            self._anchor = anchor
        if knows_lag and not self.knows_lag and best.move_sd is not None:
            self._anchor = anchor.copy()
            _with_lag(self._anchor[0], best.lag_s)
        self.knows_lag = knows_lag
        self._unproven = _PROVING if len(tries) == 1 and self.misses else self._unproven
        self._continue_from(best.state, best.move_sd is not None)
        if best.outcomes[-1] == FITS:
            self.mark_as_fitting(looks[-1].time_s)
        return True

    def _may_have_moved(self, look: Look) -> bool:
        """Not while a lag could put the frames before the start of the robot's log."""
        if len(look.path) == 1 or look.time_s - look.path[0, 0] > LAGS_S[-1] + 0.2:
            return True
        # A robot that rests may have stopped just before its log began, and still be seen to move.
        settled = self.seen_s > -np.inf
        return self.moved or bool(settled and np.ptp(look.path[:, 1:4], axis=0).max() < _REST_MM)

    def _fits(self, explanation: _Explanation) -> bool:
        outcomes = [
            MISSES if each == EARLY and not self.knows_lag else each
            for each in explanation.outcomes
        ]
        latest = outcomes[-_AGREEING:].count(MISSES) <= (len(outcomes) > _LOST)
        return latest and outcomes.count(MISSES) <= (1 - _FITTING_SHARE) * len(outcomes)

    def _likeliest(self, anchor: Any, looks: list[Look], tries: list[Any]) -> _Explanation:
        return min((self._replayed(anchor, looks, *each) for each in tries), key=lambda e: e.cost)

    def _prior(self, anchor: Any, move_sd: Floats | None, lag_s: float | None) -> Any:
        prior = anchor.copy()
        state = prior[0]
        state["best"], state["noisiness"] = self.state["best"][0], self.state["noisiness"][0]
        for learned in ("costs", "jitter", "jitter_frames"):
            state[learned] = self.state[learned][0]
        covariance = state["covariances"][state["best"]]
        if move_sd is not None:
            moves = per_move_of(pose_of(state["pose"])) * move_sd
            covariance[:6, :6] += moves @ moves.T
        if lag_s is not None:
            _with_lag(state, lag_s)
        return prior

    def _replayed(
        self,
        anchor: Any,
        looks: list[Look],
        move_sd: Floats | None,
        pose: Pose | None,
        lag_s: float | None,
        cost: float,
        passes: tuple[float, ...] = _ANNEALING,
    ) -> _Explanation:
        """Each pass is linearised where the last one ended, which is Gauss and Newton's method."""
        prior = self._prior(anchor, move_sd, lag_s)
        prior["pose"] = prior["pose"] if pose is None else matrix_of(pose)
        prior["cost"], prior["missed"], best = cost, 0, prior["best"][0]
        mean, replay = pose_of(prior["pose"][0]), prior
        for index, widening in enumerate(passes):
            steps, earlier, replay = replay["means"][0, best], replay[0], prior.copy()
            if index:
                at = pose_of(earlier["pose"]).stepped(steps[:6])
                replay["pose"], replay["lag"] = matrix_of(at), earlier["lag"] + steps[LAG]
                replay["means"][0, best, :6] = mean.twist_from(at)
                replay["means"][0, best, LAG] = prior["lag"][0] - replay["lag"][0]
            replay["noisiness"] *= widening
            outcomes = [
                kernel.update(replay, self._table, look.path, self._work, True, *look[1:])
                for look in (looks if widening == 1 else looks[:: 1 + len(looks) // 60])
            ]
        return _Explanation(np.nan_to_num(replay["cost"][0], nan=np.inf), replay, outcomes, move_sd)

    def _continue_from(self, replay: Any, moved: bool) -> None:
        """All filters go on from the one that was replayed."""
        state, travel_mm = replay[0], self._travel_mm.item()
        steps = state["means"][state["best"]].copy()
        state["pose"] = matrix_of(pose_of(state["pose"]).stepped(steps[:6]))
        state["lag"] += steps[LAG]
        steps[: LAG + 1], state["travel_mm"] = 0, travel_mm
        state["means"], covariance = steps, state["covariances"][state["best"]].copy()
        state["covariances"] = covariance
        state["error_mm2"] = np.sum(state["metric"] * covariance[:6, :6])
        for k in range(state["best"] + 1, len(kernel.DRIFTS)):
            state["covariances"][k, _RATES, _RATES] += kernel.DRIFTS[k, 1] ** 2 * state["drift"]
        if moved and not self.moved:
            self.moved_s, self.before_move = state["time"], pose_of(self._anchor["pose"][0])
            self.moved_at_work = self.moved_by_the_room or self.seen_s > -np.inf
        self.state[:], self.moved = replay, moved


def _with_lag(state: Any, lag_s: float) -> None:
    """Forget the lag, but for this rough value."""
    covariances = state["covariances"]
    covariances[:, LAG] = covariances[:, :, LAG] = state["means"][:, LAG] = 0
    state["lag"], covariances[:, LAG, LAG] = lag_s, _ROUGH_LAG_SD_S**2
