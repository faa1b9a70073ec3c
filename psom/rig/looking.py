"""Cameras anywhere, restored from one look at the target or from more.

All that the investment learned is the prior of a Kalman update. What is free says what is taken to have changed: the cameras that no longer see what they
should, or else the target's mount as well.
"""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from psom.arrays import Floats
from psom.errors import InputError, unknown_name
from psom.rig.calibration import Calibration, Placement
from psom.rig.estimation.blocks import Block, Gaussian, Scale, Values
from psom.rig.estimation.frames import Frames
from psom.rig.estimation.measurement import POSE_ERROR, Sightings
from psom.rig.estimation.moves import find_move
from psom.rig.estimation.priors import MOVES_SD, noise_priors
from psom.rig.estimation.robust import chance_limit, is_outlier
from psom.rig.estimation.solver import solve
from psom.rig.estimation.starts import FEWEST_POINTS, fixes_a_pose
from psom.rig.estimation.validation import without_own_errors
from psom.rig.geometry.poses import Pose
from psom.rig.geometry.workspace import evenly
from psom.rig.hand_eye import HandEye
from psom.rig.learners import messages, timing
from psom.rig.learners.guessing import LAGS_S, Witness
from psom.rig.learners.hand_eye_fit import LAG_SD_S, per_move_of, placed, pose_rows
from psom.rig.learners.hand_eye_sampling import best_look, calibration_of
from psom.rig.recording import Recording
from psom.rig.screening import looks
from psom.wording import length_text, point_text

LOOKS_AFTER_A_REMOUNT = 3

_CHECKING_FREEDOM = 2  # With one, a second fault can hide the first.
_MOST_FRAMES = 300
_FREE_SD = np.repeat([0.3, 300.0], 3)  # about the best fit; as good as no prior, without rounding
_MOST_OUTLIERS = 0.2
# A target that was knocked or taken off and put back, in rad and mm, and the odds of either.
_REMOUNTS_SD = np.repeat([[0.015, 3.0], [0.1, 30.0]], 3, axis=1)
_REMOUNT_CHANCE = 0.05
# A camera that is carried and pointed at the workspace again swings about the target too.
_AIMED_AGAIN_SD = np.array([0.15, 0.15, 0.1, 50, 50, 150])
_SAME_POSE = 16.8  # Chi-squared of six degrees of freedom passes this once in a hundred.
_VAGUE = 5.0  # times the model's earlier error


class Fitted(NamedTuple):
    """A belief after the looks, the squared residuals that it leaves, and their degrees of freedom."""

    belief: Gaussian
    squares: float
    freedom: float

    @property
    def misfit(self) -> bool:
        return not self.squares <= chance_limit(self.freedom)


@dataclass(frozen=True, eq=False)
class Looks:
    """Frames beside the model that they are to update."""

    model: HandEye
    frames: Frames

    @classmethod
    def of(cls, model: HandEye, observations: Recording, most: int = _MOST_FRAMES) -> "Looks":
        """With each camera's lag found afresh, if the robot was moving."""
        rows = as_model_saw(model, observations)
        frames = timing.timed_frames(rows, unstamped=False)
        frames = frames[evenly(len(frames), most)]
        belief = model.belief
        for name in frames.readings if frames.trajectory is not None else ():
            sensor = model.sensors[name]
            lag_s = cls(model, frames)._rough_lag_s(name)
            frames = looks.unseen(frames, name, frames.trajectory.covers(frames.time_s - lag_s))  # type: ignore[union-attr,operator]
            belief = belief.forgetting(
                {sensor.names.lag: (np.array([lag_s]), np.array([LAG_SD_S / 10]))}
            )
        return cls(model.believing(belief), frames)

    @cached_property
    def names(self) -> list[str]:
        return [name for name in self.frames.readings if self.frames.seen(name).any()]

    @cached_property
    def terms(self) -> dict[str, Sightings]:
        frames, first = self.frames, self.model.sensors[self.names[0]]
        terms = self.model.sightings(frames, self.names)
        if frames.trajectory is not None:
            flange = Sightings(first, frames).flange2base(self.model.values)[0]
            basis = self.model.robot.basis(flange, frames.joints_deg)
            terms = {name: replace(term, robot_basis=basis) for name, term in terms.items()}
        return terms

    @property
    def lags(self) -> list[str]:
        return [term.sensor.names.lag for term in self.terms.values() if self.frames.trajectory]

    def thinned(self) -> "Looks":
        """No more frames than a fit needs."""
        return Looks(self.model, self.frames[evenly(len(self.frames), _MOST_FRAMES)])

    def only(self, name: str) -> "Looks":
        alone = Looks(self.model, replace(self.frames, readings={name: self.frames.readings[name]}))
        vars(alone)["terms"] = {name: self.terms[name]}
        return alone

    def updated(self, starts: Values) -> Fitted:
        """With these poses free, from these values of them."""
        model, values = self.model, {**self.model.values, **starts}
        if len(self.frames) > 1 and (starts or self.lags):
            values = self._solved(values, starts)
        free = {name: (values[name], _FREE_SD) for name in starts}
        free |= {name: (values[name], np.array([LAG_SD_S / 10])) for name in self.lags}
        prior = model.belief.forgetting(free)
        parts = [
            term.linearise(values, model.noises, {*values, POSE_ERROR})
            for term in self.terms.values()
        ]
        rows = [
            np.concatenate([model.joined(part), part.residuals[..., None]], -1) for part in parts
        ]
        own = np.concatenate([model.own_spread(part) for part in parts], axis=1)
        whitened = without_own_errors(np.concatenate(rows, axis=1), own)
        # A camera that did not move stays exactly as it was, and so must all that it shares.
        sensors = [s.names for s in model.sensors.values() if s.names.pose in starts]
        learning = {*free, *(names.optics for names in sensors)} & prior.means.keys()
        if len(sensors) == len(model.sensors) and len(self.frames) > 1:
            learning = set(prior.means)
        belief, squares = prior.updated(whitened.reshape(-1, whitened.shape[-1]), sorted(learning))
        count = sum(part.counts.sum() for part in parts if part.counts is not None)
        return Fitted(belief, squares, count - 6 * len(starts) - len(self.lags))

    def start(self, name: str, values: Values | None = None) -> Pose:
        """A camera's pose from its views alone, wherever it stands."""
        term, values = self.terms[name], {**self.model.values, **(values or {})}
        sensor, seen = term.sensor, np.flatnonzero(self.frames.seen(name).any(axis=1))
        target2pivot = term.views(values | {sensor.names.pose: Pose.shift(np.zeros(3))})[0]
        optics = sensor.optics and sensor.fitted_optics(values)
        return placed(
            sensor,
            optics,
            self.frames[seen],
            target2pivot[seen],
            self.model.target_scale(sensor.on_wrist),
        )

    def witness(self, name: str) -> Witness:
        sensor = self.model.sensors[name]
        optics, everywhere = (
            sensor.optics and sensor.fitted_optics(self.model.values),
            np.ones(len(self.frames), bool),
        )
        return Witness.of(
            self.frames, everywhere, optics, name, sensor.on_wrist, True, sensor.centre_mm
        )

    def without_outliers(self, starts: Values) -> tuple["Looks", dict[str, Floats]]:
        """The same with a few stray detections blank, and per camera their rows in the recording."""
        values = self._solved({**self.model.values, **starts}, starts, robust=True, keep_own=True)
        readings, strays = dict(self.frames.readings), {}
        for name, term in self.terms.items():
            scaled, seen = (
                term.residuals(values) / term.sensor.noise(self.model.noises),
                self.frames.seen(name),
            )
            stray = np.any(
                [is_outlier(np.sum(scaled[..., part] ** 2, -1)) for _, part in term.sensor.parts],
                axis=0,
            )
            if (
                term.sensor.optics is None or seen.sum(axis=1).max() > 1
            ):  # A whole view may be astray.
                own = np.sum(
                    (values[POSE_ERROR] / np.maximum(self.model.pose_error_sd, 1e-9)) ** 2, axis=1
                )
                stray |= (own > 2 * chance_limit(6))[:, None] & seen
            if 0 < stray.sum() <= _MOST_OUTLIERS * seen.sum():
                readings[name], strays[name] = (
                    np.where(stray[..., None], np.nan, readings[name]),
                    self.frames.rows[stray],
                )
        return Looks(self.model, replace(self.frames, readings=readings)), strays

    def first_since_move(self, name: str, values: Values, earliest: int = 1) -> int | None:
        """The first frame after a camera's move among the frames, judged about these values."""
        term, seen = self.terms[name], np.flatnonzero(self.frames.seen(name).any(axis=1))
        pose = term.sensor.names.pose
        part = term.linearise(values, self.model.noises, [pose, POSE_ERROR])
        residuals, jacobian = pose_rows(
            part.residuals[seen], part.jacobians[pose][seen], self.model.own_spread(part)[seen]
        )
        jacobian = jacobian @ per_move_of(values[pose])
        move = find_move(
            residuals,
            jacobian,
            jacobian * MOVES_SD[2 if earliest else 0] / (1 if earliest else 10),
            earliest,
        )
        return int(seen[move.first]) if move.probability > 0.5 else None

    def _solved(
        self, values: Values, starts: Collection[str], robust: bool = False, keep_own: bool = False
    ) -> dict[str, object]:
        blocks = {name: Block(values[name]) for name in starts}
        blocks |= {name: Block(values[name], np.array([LAG_SD_S])) for name in self.lags}
        blocks[POSE_ERROR] = Block(
            np.zeros((len(self.frames), len(self.model.pose_error_sd))),
            self.model.pose_error_sd,
            local=True,
        )
        terms = [replace(term, robust=robust) for term in self.terms.values()]
        scales = {name: Scale.fixed(sd) for name, sd in self.model.noises.items()}
        for term in terms if robust else ():  # From wide noises down, so that no good row is lost.
            for name, start in noise_priors(term, values).items():
                low = self.model.noises[name]
                scales[name] = Scale(max(start.value, low), low, 1.0, low)
        solved = dict(solve(blocks, terms, scales, values, most_steps=15, settled=1.0).values)
        return solved if keep_own else {name: solved[name] for name in values}

    def _rough_lag_s(self, name: str) -> float:
        sensor, values = self.model.sensors[name], self.model.values

        def misfit(lag_s: float) -> float:
            lagged = {sensor.names.lag: np.array([lag_s])}
            at = values | lagged | {sensor.names.pose: few.start(name, lagged)}  # type: ignore[operator]
            return float(np.nanmean(np.sqrt(np.abs(few.terms[name].residuals(at)[..., :2]))))

        seen = np.flatnonzero(self.frames.seen(name).any(axis=1))
        few = Looks(self.model, self.frames[seen[evenly(len(seen), 40)]])
        usual_s = float(values.get(sensor.names.lag, [0.0])[0])
        if self.frames.seen(name).sum() < 2 * FEWEST_POINTS:
            return usual_s
        best_s = float(min(LAGS_S, key=misfit))
        return best_s if misfit(best_s) < 0.8 * misfit(usual_s) else usual_s


def as_model_saw(model: HandEye, observations: Recording) -> Recording:
    """The usable rows, with each camera's readings at the size that it had in the fit."""
    source, sizes = (
        observations.source,
        {n: s.optics.size if s.optics else 7 for n, s in model.sensors.items()},
    )
    for name in set(observations.cameras) - set(sizes):
        raise unknown_name("camera", name, sizes)
    if not model.is_oriented:
        observations = observations.replace(
            orientation=np.tile([0, 0, 0, 1], (len(observations), 1))
        )
    rows = looks.without_blanks(observations)[0]
    if model.looks.points_mm.any() and rows.point_mm is None:
        raise InputError(
            f"{source} lacks the board's points: add the columns point_x_mm, point_y_mm and point_z_mm."
        )
    if len(labels := set(rows.setup.tolist())) > 1:
        raise InputError(
            f"{source} holds {len(labels)} set-ups. Give the observations of one set-up only."
        )
    readings = {}
    for name, seen in rows.readings.items():
        if seen.shape[1] > sizes[name] or (seen.shape[1] == 7) != (sizes[name] == 7):
            raise InputError(
                f"{source}: {name!r} has {seen.shape[1]} values a row, but had {sizes[name]} in the fit."
            )
        readings[name] = np.pad(
            seen, [(0, 0), (0, sizes[name] - seen.shape[1])], constant_values=np.nan
        )
    rows = looks.with_readings(rows, readings)
    return rows if model.looks.points_mm.any() else rows.replace(point_mm=None)


def restored_by_looks(before: Calibration, observations: Recording) -> Calibration:
    assert before.hand_eye is not None
    seen = Looks.of(before.hand_eye, observations)
    model, notes, doubts = seen.model, [], dict.fromkeys(seen.names, "")
    for name in seen.names:
        _refuse_too_little(seen, name, observations.source)
    placements = dict(before.placements)
    doubted = {name for name, placement in placements.items() if placement.doubts}
    moved = [name for name in seen.names if name in doubted or not stays(seen.only(name))]
    starts = {model.sensors[name].names.pose: seen.start(name) for name in moved}
    fit, remount = seen.updated(starts), None
    unmoved = [name for name in seen.names if name not in moved]
    if moved and len(seen.frames) > 1 and model.is_oriented:
        remount = _remounted(seen, fit, starts, unmoved)
    if remount is None and fit.misfit:
        seen, fit = _latest_that_agree(seen, moved, observations, notes, doubts)
    if remount is not None:
        fit, on_wrist = remount
        notes.append(_remount_text(model, fit.belief, on_wrist))
        if len(seen.frames) < LOOKS_AFTER_A_REMOUNT:
            doubts = dict.fromkeys(moved, _look_again("The target was remounted"))
    elif (
        moved
        and model.is_oriented
        and len(seen.frames) < LOOKS_AFTER_A_REMOUNT
        and not fit.misfit
        and (witnesses := _unmoved_if_remounted(seen, fit, moved, unmoved))
    ):
        cause = f"The target seems to have been remounted, as {messages.listed(list(map(repr, witnesses)))} then stayed in place"
        doubts = dict.fromkeys(moved, _look_again(cause))
    elif moved and len(seen.frames) < LOOKS_AFTER_A_REMOUNT and not unmoved:
        notes.append(
            "Assumed, not checked: the target has not been remounted or moved. "
            f"{LOOKS_AFTER_A_REMOUNT} looks at different orientations would show that."
        )
    for name in moved:
        if fit.misfit and not doubts.get(name):
            doubts[name] = (
                f"No place of {name!r} explains what it saw. A pose or a detection is wrong, the lens "
                "has changed, or the target was remounted. Look at three poses with different orientations."
            )
        elif _freedom(seen, name) < _CHECKING_FREEDOM and not doubts.get(name):
            doubts[name] = f"Nothing checks {name!r}: what it saw always fits. Add one more pose."
    notes += [messages.unmoved(name) for name in unmoved]

    placements |= {
        name: Placement(np.zeros((0, 0, 0)), tuple(filter(None, [doubts.get(name)])))
        for name in seen.names
    }
    of_cameras = {doubt for placement in before.placements.values() for doubt in placement.doubts}
    all_doubts = [doubt for doubt in before.doubts if doubt not in of_cameras]
    all_doubts += dict.fromkeys(
        doubt for placement in placements.values() for doubt in placement.doubts
    )
    adapted = model.believing(fit.belief)
    next_pose = best_look(
        adapted, moved or seen.names, seen.frames.flange2base if all_doubts else None
    )
    result = calibration_of(
        adapted,
        before,
        recording=before.recording,
        observations=observations,
        placements=placements,
        next_pose=next_pose,
        next_mm=next_pose[:3],
        lag_ms=dict(before.lag_ms) | lags_ms(adapted, seen.names if seen.lags else ()),
        doubts=all_doubts,
        notes=[*notes, look_advice(next_pose, "next" if all_doubts else "for a better result")],
    )
    if all_doubts or not moved or result.expected_mm <= _VAGUE * before.expected_mm:
        return result
    vague = messages.vague(moved[0], result.expected_mm)
    return result.amended(
        doubts=[vague], placements=placements | {moved[0]: Placement(np.zeros((0, 0, 0)), (vague,))}
    )


def look_advice(pose: Floats, purpose: str) -> str:
    return f"The best pose to look at {purpose} is {point_text(pose[:3])}, with the quaternion {point_text(pose[3:], '', 4)}."


def lags_ms(model: HandEye, names: Collection[str]) -> dict[str, float]:
    """Those that are known."""
    lags = {name: model.belief.marginal([model.sensors[name].names.lag]) for name in names}
    return {
        name: 1e3 * float(next(iter(lag.means.values()))[0])
        for name, lag in lags.items()
        if lag.means and lag.covariance.item() < timing.KNOWN_LAG_S**2
    }


def _freedom(seen: Looks, name: str) -> float:
    """Repeating one pose, or one point of a light, checks nothing."""
    frames, visible = seen.frames, seen.frames.seen(name)
    if seen.model.sensors[name].optics is None:
        return 6 * (
            len(np.unique(frames.flange2base.translation_mm[visible[:, 0]].round(-1), axis=0)) - 1
        )
    if frames.points_mm.any():
        return 2 * visible.sum() - 6
    return (
        2 * len(np.unique(frames.flange2base.translation_mm[visible[:, 0]].round(-1), axis=0)) - 6
    )


def _refuse_too_little(seen: Looks, name: str, source: str) -> None:
    sensor, frames = seen.model.sensors[name], seen.frames
    if sensor.optics is None:
        return
    points_mm, visible = seen.model.points_on_mount_mm(frames, sensor.on_wrist), frames.seen(name)
    if not fixes_a_pose(points_mm.reshape(1, -1, 3), visible.reshape(1, -1))[0]:
        pose = best_look(seen.model, [name], frames.flange2base)
        raise InputError(
            f"{source}: camera {name!r} saw {visible.sum()} of the {FEWEST_POINTS} points, not all on one line, that it takes to "
            f"place it. Blank its pixels to leave it as it was. {look_advice(pose, 'next')}"
        )


def stays(alone: Looks) -> bool:
    """Whether a camera sees what it should, as far as its pose can tell."""
    (name,), model = alone.names, alone.model
    pose = model.sensors[name].names.pose
    held = alone.updated({})
    return (
        not held.misfit
        and held.squares - alone.updated({pose: model.values[pose]}).squares < _SAME_POSE
    )


def _remounted(
    seen: Looks, fit: Fitted, starts: Values, unmoved: list[str]
) -> tuple[Fitted, bool] | None:
    """The fit with a target's mount free too, if that clearly explains more; and which target."""
    model = seen.model
    for on_wrist in {model.sensors[name].on_wrist for name in seen.names} - {
        model.sensors[name].on_wrist for name in unmoved
    }:
        names = [name for name in seen.names if model.sensors[name].on_wrist == on_wrist]
        target = model.sensors[names[0]].names.target
        tries = [{**starts, target: model.values[target]}]
        if fit.misfit and len((witness := seen.witness(names[0])).used) >= (
            LOOKS_AFTER_A_REMOUNT if witness.views else 8
        ):
            guess = {target: witness.guess(witness.flange_at(seen.frames, None)).target2holder}
            tries.append(
                {
                    **starts,
                    **guess,
                    **{model.sensors[n].names.pose: seen.start(n, guess) for n in names},
                }
            )
        best = min((seen.updated(each) for each in tries), key=lambda each: each.squares)
        if (
            not best.misfit
            and best.freedom >= _CHECKING_FREEDOM
            and fit.squares - best.squares > chance_limit(4)
        ):
            # Cameras that stayed where they were then tell the mount far better.
            for kept in (names, *([name] for name in names)):
                poses = [model.sensors[name].names.pose for name in kept]
                fewer = seen.updated({k: best.belief.means[k] for k in tries[0] if k not in poses})
                if fewer.squares - best.squares < chance_limit(3 * len(kept)):
                    return fewer, on_wrist
            return best, on_wrist
    return None


def _unmoved_if_remounted(
    seen: Looks, fit: Fitted, moved: list[str], unmoved: list[str]
) -> list[str]:
    """The cameras that would not have moved at all, if a remount is the likelier explanation.

    A camera that moves turns about its own centre. A remount makes it seem to swing about the target.
    """
    model, after = seen.model, fit.belief
    for on_wrist in {model.sensors[name].on_wrist for name in moved} - {
        model.sensors[name].on_wrist for name in unmoved
    }:
        names = [name for name in moved if model.sensors[name].on_wrist == on_wrist]
        poses = {name: model.sensors[name].names.pose for name in names}
        old, new = (
            {name: each.means[pose] for name, pose in poses.items()}
            for each in (model.belief, after)
        )
        if (
            min(np.abs(new[name].twist_from(old[name])[:3]).max() for name in names)
            > 5 * _REMOUNTS_SD[-1, 0]
        ):
            continue
        errors = {
            n: after.marginal([p]).covariance + model.belief.marginal([p]).covariance
            for n, p in poses.items()
        }

        def log_density(name: str, pose: Pose, steps: Floats, more: float = 1.0) -> float:
            """Of a step from the old pose, under each of several covariance factors."""
            covariances = steps @ steps.mT + more * errors[name]  # noqa: B023
            twist = pose.twist_from(old[name])  # noqa: B023
            costs = (
                twist @ np.linalg.inv(covariances) @ twist
                + np.linalg.slogdet(covariances).logabsdet
            )
            return float(np.logaddexp.reduce(-costs / 2) - np.log(len(steps)))

        carried = np.diag(_AIMED_AGAIN_SD)[None]
        moves = {n: np.vstack([per_move_of(old[n]) * MOVES_SD[:, None], carried]) for n in names}
        as_moved = sum(log_density(name, new[name], moves[name]) for name in names)
        best: tuple[float, list[str]] = (as_moved, [])
        for witness in names:
            term, pose = seen.terms[witness], poses[witness]
            twists = term.views(model.values, [pose, term.sensor.names.target])[1]
            as_step = np.linalg.solve(twists[pose][-1], twists[term.sensor.names.target][-1])
            total, stayed = (
                log_density(witness, new[witness], as_step * _REMOUNTS_SD[:, None]),
                [witness],
            )
            for other in (name for name in names if name != witness):
                pivots = [Pose.shift(model.sensors[name].pivot_mm) for name in (witness, other)]
                undone = (
                    pivots[1].inverse()
                    @ pivots[0]
                    @ new[witness].inverse()
                    @ old[witness]
                    @ pivots[0].inverse()
                    @ pivots[1]
                )
                densities = [
                    log_density(other, new[other] @ undone, steps, 3.0)
                    for steps in (np.zeros((1, 6, 6)), moves[other])
                ]
                total += float(np.logaddexp(*densities) - np.log(2))
                stayed += [other] if densities[0] > densities[1] else []
            best = max(best, (total + np.log(_REMOUNT_CHANCE / len(names)), stayed))
        if best[1]:
            return best[1]
    return []


def _latest_that_agree(
    seen: Looks, moved: list[str], observations: Recording, notes: list[str], doubts: dict[str, str]
) -> tuple[Looks, Fitted]:
    """Without the frames before a camera's last move, and without stray detections."""
    model, lines = seen.model, as_model_saw(seen.model, observations).lines

    def starts() -> dict[str, Pose]:
        return {model.sensors[name].names.pose: seen.start(name) for name in moved}

    for name in moved if len(seen.frames) > 1 else ():
        pose = model.sensors[name].names.pose
        values = seen.only(name)._solved(
            {**model.values, pose: seen.start(name)}, [pose], robust=True
        )
        if (first := seen.first_since_move(name, values)) is None:
            continue
        later = Looks(model, looks.unseen(seen.frames, name, np.arange(len(seen.frames)) >= first))
        count, line = later.frames.seen(name).any(axis=1).sum(), lines[seen.frames.rows[first, 0]]
        if count < 2 or _freedom(later, name) < _CHECKING_FREEDOM:
            doubts[name] = messages.too_late(name, np.full(count, line))
        elif not later.only(name).updated({pose: later.start(name)}).misfit:
            seen = later
            notes.append(messages.moved_at(name, line))
    if (fit := seen.updated(starts())).misfit:
        fewer, strays = seen.without_outliers(starts())
        if (
            strays
            and not (
                better := fewer.updated(
                    {model.sensors[n].names.pose: fewer.start(n) for n in moved}
                )
            ).misfit
        ):
            notes += [messages.set_aside(name, lines[rows]) for name, rows in strays.items()]
            return fewer, better
    return seen, fit


def _remount_text(model: HandEye, after: Gaussian, on_wrist: bool) -> str:
    target = next(s.names.target for s in model.sensors.values() if s.on_wrist == on_wrist)
    twist = after.means[target].twist_from(model.values[target])
    return (
        f"The target was {'moved in the room' if on_wrist else 'remounted'}, by {np.degrees(np.linalg.norm(twist[:3])):.2g}° "
        f"and {length_text(float(np.linalg.norm(twist[3:])))}. Its new place was fitted."
    )


def _look_again(cause: str) -> str:
    return f"{cause}. Look at {LOOKS_AFTER_A_REMOUNT} poses with different orientations, and adapt again with all of them."
