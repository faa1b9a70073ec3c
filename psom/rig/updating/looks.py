"""New frames beside a model: whether they can be used, and where each camera seems to stand."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from psom.arrays import Integers
from psom.errors import InputError, unknown_name
from psom.rig.bundle.starts import LAGS_S
from psom.rig.diagnosis.blanks import blank_what_is_lost, is_placed
from psom.rig.diagnosis.orientations import as_a_light, refuse_unoriented, with_points_of
from psom.rig.diagnosis.repeats import refuse_copied_cameras
from psom.rig.geometry.poses import Pose, log
from psom.rig.geometry.resection import is_seen
from psom.rig.geometry.workspace import evenly, unique_rows
from psom.rig.model import priors, timing
from psom.rig.model.changes import SLID, TOUCHED, find_move, per_move_of, pose_rows
from psom.rig.model.frames import Frames
from psom.rig.model.measurement import POSE_ERROR, Sightings
from psom.rig.model.rig_model import RigModel
from psom.rig.recording import POSE_SIZE, Recording
from psom.rig.solver.blocks import NONE, Block, Scale, Values
from psom.rig.solver.least_squares import solve
from psom.rig.solver.pnp import FEWEST_POINTS, fixes_a_pose
from psom.rig.solver.robust import chance_limit, gross, lengths_of, noise_from_median
from psom.rig.thresholds import (
    ALIKE,
    INDEPENDENT_AFTER_S,
    KNOWN_LAG_S,
    MAX_ROWS,
    MOST_STRAYS,
    SAME_PLACE_MM,
    TURNED_DEG,
)

_MOST_FRAMES, _FEWEST_MOVING = 100, 30
_SMOOTH_TERMS = 6


@dataclass(frozen=True, eq=False)
class Looks:
    """`frames` hold only the sensors that saw anything, each at the size that it had in the fit."""

    model: RigModel
    frames: Frames

    @classmethod
    def of(cls, model: RigModel, observations: Recording) -> "Looks":
        """If the robot was moving, each lag is found afresh."""
        frames, belief = _usable_frames(model, observations), model.belief
        if frames.trajectory is None or frames.time_s is None:
            return cls(model, frames)
        for name in frames.readings:
            lag_s = cls(model, frames)._rough_lag_s(name)
            frames = frames.only({name: frames.covered_around(lag_s)})
            lag = np.array([lag_s]), np.array([priors.LAG_SD_S / 10])
            belief = belief.forgetting({model.sensors[name].names.lag: lag})
        looks = cls(replace(model, belief=belief), frames).picked(slice(None))
        if not looks.names:
            raise InputError(
                f"{observations.source}: the robot's log covers none of the frames. Are both "
                "stamped by one clock?"
            )
        return looks

    @property
    def names(self) -> list[str]:
        return list(self.frames.readings)

    @cached_property
    def terms(self) -> dict[str, Sightings]:
        frames, first = self.frames, self.model.sensors[self.names[0]]
        if frames.trajectory is not None:  # The robot's errors belong to the pose that was seen.
            frames = replace(
                frames, flange2base=Sightings(first, frames).lagged(frames, self.model.values)
            )
        return self.model.sightings(frames, self.names)

    @property
    def lags(self) -> list[str]:
        moving = self.frames.trajectory is not None
        return [self.model.sensors[name].names.lag for name in self.names if moving]

    def pose_of(self, name: str) -> str:
        return self.model.sensors[name].names.pose

    def names_on(self, on_wrist: bool) -> list[str]:
        return [name for name in self.names if self.model.sensors[name].on_wrist == on_wrist]

    def picked(self, some: Any) -> "Looks":
        """Some of the frames, with the sensors that saw anything in those."""
        frames = self.frames[some]
        return Looks(self.model, frames.of_sensors(n for n in self.names if frames.seen(n).any()))

    def thinned(self) -> "Looks":
        """No more frames than tell anything new."""
        most, time_s = _MOST_FRAMES, self.frames.time_s
        if self.frames.trajectory is not None and time_s is not None:
            most = int(np.clip(np.ptp(time_s) / INDEPENDENT_AFTER_S, _FEWEST_MOVING, most))
        if len(self.frames) <= most:
            return self
        seen = [np.flatnonzero(self.frames.showing(name)) for name in self.names]
        latest = [each[-FEWEST_POINTS:] for each in seen if self.frames.trajectory is None]
        return self.picked(
            np.unique(np.concatenate([*(s[evenly(len(s), most)] for s in seen), *latest]))
        )

    def since(self, name: str, first: int) -> "Looks":
        """With one camera's earlier frames blank."""
        return Looks(self.model, self.frames.only({name: np.arange(len(self.frames)) >= first}))

    def alone(self, name: str) -> "Looks":
        return Looks(self.model, self.frames.of_sensors([name]))

    def can_place(self, name: str) -> bool:
        sensor, seen = self.model.sensors[name], self.frames.seen(name)
        if sensor.size == POSE_SIZE:
            return True
        points_mm = self.frames.points_mm
        if len(self.frames) > 1:
            points_mm = self.model.points_on_mount_mm(self.frames, sensor.on_wrist)
        return bool(fixes_a_pose(points_mm.reshape(1, -1, 3), seen.reshape(1, -1))[0])

    def spare_values(self, name: str) -> int:
        """What is left to check a camera's pose. Seeing one place again checks nothing."""
        sensor, seen = self.model.sensors[name], self.frames.seen(name)
        if sensor.target.has_points:
            return 2 * int(seen.sum()) - 6
        places = self.frames.flange2base.translation_mm[seen[:, 0]] // SAME_PLACE_MM
        return (6 if sensor.size == POSE_SIZE else 2) * len(unique_rows(places)) - 6

    def has_orientations(self, count: int) -> bool:
        """Whether the frames have so many. Only different ones test the target's mount."""
        left = self.frames.flange2base.rotation
        for _ in range(count - 1):
            if len(left) < 2:
                return False
            left = left[lengths_of(log(left @ left[0].T)) > np.radians(TURNED_DEG)]
        return len(left) > 0

    def placed(self, name: str, values: Values = NONE) -> Pose:
        """A camera's pose from its views alone, wherever it stands, and a rival: (2,).

        It is the model's if they cannot place it.
        """
        term, values = self.terms[name], {**self.model.values, **values}
        sensor, frames = term.sensor, self.frames
        if not self.can_place(name):
            return Pose.stack([values[sensor.names.pose]] * 2)
        seen = frames.showing(name)
        target2pivot = term.views({**values, sensor.names.pose: Pose.shift(np.zeros(3))})[0]
        points_mm = term.points_mm(values)
        return sensor.placed(
            values, target2pivot[seen], points_mm[seen], frames.readings[name][seen]
        )

    def solved(self, starts: Values, robust: bool = False) -> dict[str, Any]:
        """The model's values with these poses and any lags fitted, and each pose's own error."""
        model, values = self.model, {**self.model.values, **starts}
        blocks = {name: Block(value) for name, value in starts.items()}
        blocks |= {name: Block(values[name], np.array([priors.LAG_SD_S])) for name in self.lags}
        own = np.zeros((len(self.frames), len(model.pose_error_sd)))
        blocks[POSE_ERROR] = Block(own, model.pose_error_sd, local=True)
        terms = [replace(term, robust=robust) for term in self.terms.values()]
        scales = {name: Scale.fixed(sd) for name, sd in model.noises.items()}
        for term in terms if robust else ():  # From wide noises down, so that no good row is lost.
            for name, start in priors.noise_prior(term, values).scales.items():
                least = model.noises[name]
                scales[name] = Scale(max(start.value, least), least, 1.0, least)
        return dict(solve(blocks, terms, scales, values, 15, 1.0 if robust else 30.0).values)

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
            if ALIKE * noises[key] < noise_px < np.nanstd(self.frames.readings[name][..., 0]):
                noises[key], ratios[name] = noise_px, noise_px / noises[key]
        return Looks(replace(self.model, noises=noises), self.frames), ratios

    def without_outliers(self, starts: Values) -> tuple["Looks", dict[str, Integers]]:
        """The same with a few stray detections blank, and per camera their rows."""
        model, frames, strays = self.model, self.frames, {}
        values = self.solved(starts, robust=True)
        own = np.sum((values[POSE_ERROR] / model.pose_error_sd) ** 2, axis=1)
        for name, term in self.terms.items():
            scaled = term.residuals(values) / term.sensor.noise(model.noises)
            seen = frames.seen(name)
            far = [gross(lengths_of(scaled[..., part])) for _, part in term.sensor.parts]
            stray = seen & (np.any(far, axis=0) | (own > 2 * chance_limit(6))[:, None])
            if 0 < stray.sum() <= MOST_STRAYS * seen.sum():
                frames = frames.with_readings(
                    name, np.where(stray[..., None], np.nan, frames.readings[name])
                )
                strays[name] = frames.rows[stray]
        return Looks(model, frames), strays

    def first_since_move(self, name: str, from_the_model: bool = False) -> int | None:
        """The first frame after a camera's move among the frames, if it probably made one.

        Before it, the camera stood where most frames put it, or else where the model has it.
        """
        model, term, pose = self.model, self.terms[name], self.pose_of(name)
        values, seen = model.values, np.flatnonzero(self.frames.showing(name))
        if not from_the_model:
            values = self.alone(name).solved({pose: self.placed(name)[0]}, robust=True)
            del values[POSE_ERROR]
        parts = term.linearise(values, model.noises, [pose, POSE_ERROR]).parts
        per_pose, own, residuals = (
            np.concatenate(each, axis=1)[seen]
            for each in zip(
                *(
                    (part.jacobians[pose], part.jacobians[POSE_ERROR], part.residuals[..., None])
                    for part in parts
                    if pose in part.jacobians
                ),
                strict=True,
            )
        )
        rows = np.concatenate([per_pose @ per_move_of(values[pose]), residuals], axis=-1)
        rows = pose_rows(rows, own * model.pose_error_sd)
        uncertain = rows[..., :6] * (TOUCHED.sd / 10 if from_the_model else SLID.sd)
        move = find_move(rows[..., 6], rows[..., :6], uncertain, earliest=int(not from_the_model))
        return int(seen[move.first]) if move.probability > 0.5 else None

    def _rough_lag_s(self, name: str) -> float:
        lag, values = self.model.sensors[name].names.lag, self.model.values
        usual_s, seen = float(values.get(lag, [0.0])[0]), np.flatnonzero(self.frames.showing(name))
        if len(seen) < 2 * FEWEST_POINTS:
            return usual_s
        few = self.alone(name).picked(seen[evenly(len(seen), _FEWEST_MOVING)])

        def misfit(lag_s: float) -> float:
            lagged = {**values, lag: np.array([lag_s])}
            lagged[few.pose_of(name)] = few.placed(name, lagged)[0]
            return float(np.nanmean(np.sqrt(np.abs(few.terms[name].residuals(lagged)[..., :2]))))

        best_s = float(min(LAGS_S, key=misfit))
        return best_s if ALIKE * misfit(best_s) < misfit(usual_s) else usual_s


def lags_ms(model: RigModel, names: Collection[str]) -> dict[str, float]:
    """Those that are known."""
    lags = {name: model.belief.marginal([model.sensors[name].names.lag]) for name in names}
    return {
        name: 1e3 * float(next(iter(lag.means.values()))[0])
        for name, lag in lags.items()
        if lag.means and lag.covariance.item() < KNOWN_LAG_S**2
    }


def _usable_frames(model: RigModel, rows: Recording) -> Frames:
    source, sizes = rows.source, model.sizes
    if len(rows) > MAX_ROWS:
        raise InputError(f"{source} is past the limit of {MAX_ROWS:,} observations.")
    if model.is_oriented:
        refuse_unoriented(rows)
    rows = with_points_of(model, rows) if model.is_oriented else as_a_light(rows)
    if not len(placed := np.flatnonzero(is_placed(rows))):
        raise InputError(f"{source} has no row with both a pose and a detection.")
    frames, readings = timing.timed_frames(rows, placed, unstamped=False), {}
    showing = np.zeros(len(frames), bool)
    for name, read in frames.readings.items():
        if name not in sizes:
            raise unknown_name("camera", name, sizes)
        if read.shape[-1] > sizes[name] or (read.shape[-1] == POSE_SIZE) != (
            sizes[name] == POSE_SIZE
        ):
            raise InputError(
                f"{source}: {name!r} has {read.shape[-1]} values a row, but had {sizes[name]} in "
                "the fit. Give it the columns that it had then, or fit again."
            )
        if read.shape[-1] < sizes[name]:
            read = np.concatenate([read, np.nan * read[..., :1]], axis=-1)
        blank_what_is_lost(read)
        if (own := is_seen(read).any(axis=1)).any():
            readings[name], showing = read, showing | own
    if not readings:
        raise InputError(f"{source} holds no pixels of any camera, so there is nothing to go by.")
    refuse_copied_cameras(source, readings)
    frames = replace(frames, readings=readings)
    frames = frames if showing.all() else frames[showing]
    if len(frames) > 1 and len(labels := set(rows.setup[frames.rows[:, 0]].tolist())) > 1:
        raise InputError(
            f"{source} holds {len(labels)} set-ups. Give the observations of one set-up only."
        )
    return frames
