"""New frames beside a hand-eye model: where each camera seems to stand, and how well that fits.

All that the model has learned is the prior of a Kalman update. What is freed says what is taken to
have changed: a camera's pose, its lag, or the target's mount.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from psom.arrays import Floats, Integers
from psom.errors import InputError, unknown_name
from psom.rig.diagnosis import poses
from psom.rig.geometry.poses import Pose, log
from psom.rig.geometry.resection import is_seen
from psom.rig.geometry.workspace import evenly
from psom.rig.learners import timing
from psom.rig.learners.guessing import LAGS_S, Witness
from psom.rig.learners.hand_eye_priors import LAG_SD_S
from psom.rig.learners.hand_eye_start import placed
from psom.rig.model.rig_model import RigModel
from psom.rig.recording import Recording
from psom.rig.solver.blocks import Block, Gaussian, Scale, Values
from psom.rig.solver.factors import plus_diagonal, posterior_factor
from psom.rig.solver.frames import Frames
from psom.rig.solver.least_squares import solve
from psom.rig.solver.measurement import POSE_ERROR, Sightings
from psom.rig.solver.moves import find_move, per_move_of, pose_rows
from psom.rig.solver.priors import MOVES_SD, noise_priors
from psom.rig.solver.robust import chance_limit, is_outlier, noise_from_median
from psom.rig.solver.starts import FEWEST_POINTS, fixes_a_pose
from psom.rig.solver.validation import without_own_errors

_MOST_FRAMES = 100
_APART_S = 0.4  # Frames of a moving robot that are nearer in time share their errors.
_FEWEST_MOVING = 30
_FREE_SD = np.repeat([0.3, 300.0], 3)  # about the best fit; as good as no prior, without rounding
_MOST_OUTLIERS = 0.2
_SAME_POSE = 16.8  # Chi-squared of six degrees of freedom passes this once in a hundred.
_STAYING_CHANCE = 0.9
_SMALL_MOVES = 2  # of MOVES_SD; of larger ones, the earlier pose tells nothing
_SAME_PLACE_MM = 10
_SMOOTH_TERMS, _NOISIER = 6, 1.2
_SAME_TURN_RAD = np.radians(1)


class Fitted(NamedTuple):
    """A belief after the looks, and the squared residuals that it leaves."""

    belief: Gaussian
    squares: float
    freedom: float

    @property
    def misfit(self) -> bool:
        return not self.squares <= chance_limit(self.freedom)


class Shift(NamedTuple):
    """One camera's step from where it was, by its own views alone.

    Attributes:
        covariance: of that step, with all that the model leaves uncertain.
        moves: (kinds, 6, 6), a covariance factor of the step for each of MOVES_SD.
        misfit: whether no pose at all explains the views.
    """

    twist: Floats
    covariance: Floats
    moves: Floats
    misfit: bool

    def log_densities(self, factors: Floats, twist: Floats | None = None) -> Floats:
        """Of the step, or of another, if the real one has each of these covariance factors."""
        twist, covariances = self.twist if twist is None else twist, factors @ factors.mT
        covariances = covariances + self.covariance
        squares = twist @ np.linalg.inv(covariances) @ twist
        return -(squares + np.linalg.slogdet(covariances).logabsdet) / 2

    @property
    def stays(self) -> bool:
        if self.misfit or self.twist @ np.linalg.solve(self.covariance, self.twist) > _SAME_POSE:
            return False
        still, *moved = self.log_densities(np.vstack([np.zeros((1, 6, 6)), self.moves]))
        return bool(still + np.log(_STAYING_CHANCE / (1 - _STAYING_CHANCE)) > max(moved))

    @property
    def prior(self) -> Floats | None:
        """The covariance of the likeliest kind of move, or None if the camera may be anywhere."""
        kind = int(self.log_densities(self.moves).argmax())
        return self.moves[kind] @ self.moves[kind].T if kind < _SMALL_MOVES else None


@dataclass(frozen=True, eq=False)
class Evidence:
    """Frames linearised at some values. Per camera, rows of [Jacobian, residual] and own errors."""

    model: RigModel
    values: Values
    rows: Mapping[str, tuple[Floats, Floats]]
    counts: Mapping[str, float]
    lags: Collection[str]

    def shift(self, name: str) -> Shift:
        belief, pose = self.model.belief, self.model.sensors[name].names.pose
        jacobian, residuals = belief.innovation(
            self._whitened([name]), {**self.values, pose: belief.means[pose]}
        )
        # Rounding can leave the model's share of the variances below zero.
        variances, axes = np.linalg.eigh(jacobian @ belief.covariance @ jacobian.T)
        whitening = (axes / np.sqrt(1 + np.maximum(variances, 0))).T
        per_pose, residuals = whitening @ jacobian[:, belief.columns[pose]], whitening @ residuals
        factor = 10 * _FREE_SD[:, None] * posterior_factor(10 * _FREE_SD * per_pose)
        fitted = residuals @ (per_pose @ factor)
        step, squares = factor @ fitted, residuals @ residuals - fitted @ fitted
        covariance = plus_diagonal(factor @ factor.T, 0.0)
        twist = self.values[pose].stepped(step).twist_from(belief.means[pose])
        moves = per_move_of(belief.means[pose]) * MOVES_SD[:, None]
        return Shift(twist, covariance, moves, not squares <= chance_limit(self.counts[name] - 6))

    def updated(self, changed: Mapping[str, Floats | None]) -> Fitted:
        """`changed` gives the covariance of each changed pose's step, or None for any step."""
        model, belief = self.model, self.model.belief
        anywhere = {
            name: (self.values[name], _FREE_SD) for name, step in changed.items() if step is None
        }
        prior = belief.forgetting(anywhere)
        for name, step in changed.items():
            if step is not None:
                prior.covariance[prior.columns[name], prior.columns[name]] += step
        # A camera that did not move stays exactly as it was, and so must all that it shares.
        moved = [sensor.names for sensor in model.sensors.values() if sensor.names.pose in changed]
        free = {*changed, *self.lags, *(names.optics for names in moved)} & prior.means.keys()
        free = set(prior.means) if len(moved) == len(model.sensors) else free
        belief, squares = prior.updated(self._whitened(self.rows), sorted(free), self.values)
        return Fitted(belief, squares, sum(self.counts.values()) - 6 * len(anywhere))

    def _whitened(self, names: Collection[str]) -> Floats:
        rows, own = (np.concatenate([self.rows[n][part] for n in names], axis=1) for part in (0, 1))
        return without_own_errors(rows, own).reshape(-1, rows.shape[-1])


@dataclass(frozen=True, eq=False)
class Looks:
    model: RigModel
    frames: Frames

    @classmethod
    def of(cls, model: RigModel, rows: Recording) -> "Looks":
        """For rows from `as_model_saw`. If the robot was moving, each lag is found afresh."""
        frames, belief = timing.timed_frames(rows, unstamped=False), model.belief
        if frames.trajectory is None or frames.time_s is None:
            return cls(model, frames)
        for name in frames.readings:
            lag_s = cls(model, frames)._rough_lag_s(name)
            frames = frames.only({name: frames.covered(lag_s)})
            lag = np.array([lag_s]), np.array([LAG_SD_S / 10])
            belief = belief.forgetting({model.sensors[name].names.lag: lag})
        looks = cls(model.believing(belief), frames)
        if not looks.names:
            raise InputError(f"{rows.source}: the robot's log covers none of the frames.")
        return looks

    @cached_property
    def names(self) -> list[str]:
        return [name for name in self.frames.readings if self.frames.seen(name).any()]

    @cached_property
    def terms(self) -> dict[str, Sightings]:
        frames, first = self.frames, self.model.sensors[self.names[0]]
        if frames.trajectory is not None:  # The robot's errors belong to the pose that was seen.
            frames = replace(
                frames, flange2base=Sightings(first, frames).flange2base(self.model.values)[0]
            )
        return self.model.sightings(frames, self.names)

    @property
    def lags(self) -> list[str]:
        return [term.sensor.names.lag for term in self.terms.values() if self.frames.trajectory]

    def pose_of(self, name: str) -> str:
        return self.model.sensors[name].names.pose

    def thinned(self) -> "Looks":
        """No more frames than tell anything new."""
        most, time_s = _MOST_FRAMES, self.frames.time_s
        if self.frames.trajectory is not None and time_s is not None:
            most = int(np.clip(np.ptp(time_s) / _APART_S, _FEWEST_MOVING, most))
        if len(self.frames) <= most:
            return self
        seen = [np.flatnonzero(self.frames.showing(name)) for name in self.names]
        picked = np.concatenate([frames[evenly(len(frames), most)] for frames in seen])
        return Looks(self.model, self.frames[np.unique(picked)])

    def evidence(self, starts: Values | None = None) -> Evidence:
        """Linearised where the frames fit best, from these starts; by default from each `start`."""
        model = self.model
        starts = {self.pose_of(n): self.start(n) for n in self.names} if starts is None else starts
        values = {**model.values, **starts}
        if len(self.frames) > 1 and (starts or self.lags):
            values |= {n: v for n, v in self._solved(values, starts).items() if n != POSE_ERROR}
        rows, counts = {}, {}
        for name, term in self.terms.items():
            part = term.linearise(values, model.noises, {*values, POSE_ERROR})
            joined = np.concatenate([model.joined(part), part.residuals[..., None]], axis=-1)
            rows[name] = joined, model.own_spread(part)
            counts[name] = float(np.asarray(part.counts).sum())
        return Evidence(model, values, rows, counts, self.lags)

    def can_place(self, name: str) -> bool:
        sensor, seen = self.model.sensors[name], self.frames.seen(name)
        if sensor.optics is None:
            return True
        points_mm = (
            self.frames.points_mm
            if len(self.frames) == 1
            else self.model.points_on_mount_mm(self.frames, sensor.on_wrist)
        )
        return bool(fixes_a_pose(points_mm.reshape(1, -1, 3), seen.reshape(1, -1))[0])

    def freedom(self, name: str) -> float:
        """What is left to check a camera's pose. Seeing one place again checks nothing."""
        seen = self.frames.seen(name)
        if self.frames.points_mm.any():
            return 2 * seen.sum() - 6
        places = self.frames.flange2base.translation_mm[seen[:, 0]] // _SAME_PLACE_MM
        return (2 if self.model.sensors[name].optics else 6) * len(np.unique(places, axis=0)) - 6

    def has_orientations(self, count: int) -> bool:
        """Whether the frames have so many. Only different ones test the target's mount."""
        left = self.frames.flange2base.rotation
        for _ in range(count - 1):
            if len(left) < 2:
                return False
            left = left[np.linalg.norm(log(left @ left[0].T), axis=1) > _SAME_TURN_RAD]
        return len(left) > 0

    def start(self, name: str, values: Values | None = None) -> Pose:
        """A camera's pose from its views alone, wherever it stands."""
        term, values = self.terms[name], {**self.model.values, **(values or {})}
        sensor, seen = term.sensor, self.frames.showing(name)
        if not self.can_place(name):
            return values[sensor.names.pose]
        target2pivot = term.views({**values, sensor.names.pose: Pose.shift(np.zeros(3))})[0]
        optics = sensor.optics and sensor.fitted_optics(values)
        return placed(sensor, optics, self.frames[seen], target2pivot[seen], sensor.scale(values))

    def witness(self, name: str) -> Witness:
        sensor, everywhere = self.model.sensors[name], np.ones(len(self.frames), dtype=bool)
        optics = sensor.optics and sensor.fitted_optics(self.model.values)
        return Witness.of(
            self.frames, everywhere, optics, name, sensor.on_wrist, True, sensor.centre_mm
        )

    def since(self, name: str, first: int) -> "Looks":
        """With one camera's earlier frames blank."""
        return Looks(self.model, self.frames.only({name: np.arange(len(self.frames)) >= first}))

    def with_own_noise(self, values: Values) -> tuple["Looks", dict[str, float]]:
        """With the noise of these views where it exceeds the fit's, and by how many times it does.

        A wrong pose or lens leaves residuals that are smooth over the board, and noise does not.
        """
        noises, ratios = dict(self.model.noises), {}
        for name, term in self.terms.items():
            rough, key = [], term.sensor.names.noise
            views = zip(self.frames.readings[name], term.residuals(values), strict=True)
            for pixels, residuals in views:
                seen = is_seen(pixels)
                if seen.sum() >= 2 * _SMOOTH_TERMS:
                    u, v = (pixels[seen, :2] - pixels[seen, :2].mean(axis=0)).T
                    smooth = np.linalg.qr(np.column_stack([u**0, u, v, u * u, u * v, v * v]))[0]
                    left = residuals[seen, :2] - smooth @ (smooth.T @ residuals[seen, :2])
                    rough.append(left / np.sqrt(1 - _SMOOTH_TERMS / seen.sum()))
            noise_px = noise_from_median(np.vstack(rough)) if rough else 0.0
            # More than the pixels' own spread is no noise: it comes of a camera put into the board.
            if _NOISIER * noises[key] < noise_px < np.nanstd(self.frames.readings[name][..., 0]):
                noises[key], ratios[name] = noise_px, noise_px / noises[key]
        return Looks(replace(self.model, noises=noises), self.frames), ratios

    def without_outliers(self) -> tuple["Looks", dict[str, Integers]]:
        """The same with a few stray detections blank, and per camera their rows."""
        model, readings, strays = self.model, dict(self.frames.readings), {}
        starts = {self.pose_of(name): self.start(name) for name in self.names}
        values = self._solved({**model.values, **starts}, starts, robust=True)
        own = np.sum((values[POSE_ERROR] / model.pose_error_sd) ** 2, axis=1)
        for name, term in self.terms.items():
            scaled, seen = (
                term.residuals(values) / term.sensor.noise(model.noises),
                self.frames.seen(name),
            )
            squares = [np.sum(scaled[..., part] ** 2, axis=-1) for _, part in term.sensor.parts]
            stray = seen & (
                np.any(is_outlier(np.array(squares)), axis=0) | (own > 2 * chance_limit(6))[:, None]
            )
            if 0 < stray.sum() <= _MOST_OUTLIERS * seen.sum():
                readings[name] = np.where(stray[..., None], np.nan, readings[name])
                strays[name] = self.frames.rows[stray]
        return Looks(model, replace(self.frames, readings=readings)), strays

    def first_since_move(self, name: str, from_the_model: bool = False) -> int | None:
        """The first frame after a camera's move among the frames, if it probably made one.

        Before it, the camera stood where most frames put it, or else where the model has it.
        """
        model, term, pose = self.model, self.terms[name], self.pose_of(name)
        values, seen = model.values, np.flatnonzero(self.frames.showing(name))
        if not from_the_model:
            alone = Looks(model, replace(self.frames, readings={name: self.frames.readings[name]}))
            values = alone._solved({**values, pose: self.start(name)}, [pose], robust=True)
            del values[POSE_ERROR]
        part = term.linearise(values, model.noises, [pose, POSE_ERROR])
        residuals, jacobian = pose_rows(
            part.residuals[seen], part.jacobians[pose][seen], model.own_spread(part)[seen]
        )
        jacobian = jacobian @ per_move_of(values[pose])
        uncertain = jacobian * (MOVES_SD[0] / 10 if from_the_model else MOVES_SD[2])
        move = find_move(residuals, jacobian, uncertain, earliest=int(not from_the_model))
        return int(seen[move.first]) if move.probability > 0.5 else None

    def _solved(
        self, values: Values, free: Collection[str], robust: bool = False
    ) -> dict[str, Any]:
        model = self.model
        blocks = {name: Block(values[name]) for name in free}
        blocks |= {name: Block(values[name], np.array([LAG_SD_S])) for name in self.lags}
        own = np.zeros((len(self.frames), len(model.pose_error_sd)))
        blocks[POSE_ERROR] = Block(own, model.pose_error_sd, local=True)
        terms = [replace(term, robust=robust) for term in self.terms.values()]
        scales = {name: Scale.fixed(sd) for name, sd in model.noises.items()}
        for term in terms if robust else ():  # From wide noises down, so that no good row is lost.
            for name, start in noise_priors(term, values).items():
                scales[name] = Scale(
                    max(start.value, model.noises[name]),
                    model.noises[name],
                    1.0,
                    model.noises[name],
                )
        # The update that follows takes the last step.
        return dict(solve(blocks, terms, scales, values, 15, 1.0 if robust else 300.0).values)

    def _rough_lag_s(self, name: str) -> float:
        lag, values = self.model.sensors[name].names.lag, self.model.values
        usual_s, seen = (
            float(values.get(lag, [0.0])[0]),
            np.flatnonzero(self.frames.showing(name)),
        )
        if len(seen) < 2 * FEWEST_POINTS:
            return usual_s
        few = Looks(self.model, self.frames[seen[evenly(len(seen), _FEWEST_MOVING)]])

        def misfit(lag_s: float) -> float:
            lagged = {**values, lag: np.array([lag_s])}
            residuals = few.terms[name].residuals(
                {**lagged, few.pose_of(name): few.start(name, lagged)}
            )
            return float(np.nanmean(np.sqrt(np.abs(residuals[..., :2]))))

        best_s = float(min(LAGS_S, key=misfit))
        return best_s if misfit(best_s) < 0.8 * misfit(usual_s) else usual_s


def as_model_saw(model: RigModel, observations: Recording) -> Recording:
    """The usable rows, with each camera's readings at the size that it had in the fit."""
    source, sizes = observations.source, model.sizes
    for name in set(observations.cameras) - set(sizes):
        raise unknown_name("camera", name, sizes)
    if not model.is_oriented:
        observations = poses.upright(observations)
    rows, readings = poses.without_blanks(observations)[0], {}
    if len(labels := set(rows.setup.tolist())) > 1:
        raise InputError(
            f"{source} holds {len(labels)} set-ups. Give the observations of one set-up only."
        )
    for name, seen in rows.readings.items():
        if seen.shape[1] > sizes[name] or (seen.shape[1] == 7) != (sizes[name] == 7):
            raise InputError(
                f"{source}: {name!r} has {seen.shape[1]} values a row, "
                f"but had {sizes[name]} in the fit."
            )
        if seen.shape[1] < sizes[name]:
            readings[name] = np.column_stack([seen, np.full(len(seen), np.nan)])
    rows = poses.with_readings(rows, rows.readings | readings) if readings else rows
    return with_points_of(model, rows)


def with_points_of(model: RigModel, rows: Recording) -> Recording:
    """Rows that have points if the model's target has several, and else none."""
    if not model.has_points:
        return rows if rows.point_mm is None else rows.replace(point_mm=None)
    if rows.point_mm is None:
        raise InputError(
            f"{rows.source} lacks the board's points: "
            "add the columns point_x_mm, point_y_mm and point_z_mm."
        )
    return rows


def lags_ms(model: RigModel, names: Collection[str]) -> dict[str, float]:
    """Those that are known."""
    lags = {name: model.belief.marginal([model.sensors[name].names.lag]) for name in names}
    return {
        name: 1e3 * float(next(iter(lag.means.values()))[0])
        for name, lag in lags.items()
        if lag.means and lag.covariance.item() < timing.KNOWN_LAG_S**2
    }
