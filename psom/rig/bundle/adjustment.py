"""The state of the bundle adjustment: what is fitted to which views, and what the fit says."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from psom.arrays import Flags, Floats, Integers
from psom.rig.bundle.held_out import HeldOut, MarginalRows, held_out
from psom.rig.bundle.open_directions import OpenDirections
from psom.rig.geometry.camera import Lens
from psom.rig.geometry.polynomials import chunks
from psom.rig.geometry.poses import Pose
from psom.rig.geometry.workspace import evenly, radius
from psom.rig.model.frames import Frames
from psom.rig.model.measurement import POSE_ERROR, ROBOT_ERROR, Sightings
from psom.rig.model.rig_model import NO_POSE_ERROR, RigModel
from psom.rig.model.robot_errors import RobotErrors
from psom.rig.model.sensors import CameraSensor, Sensor
from psom.rig.solver.blocks import Gaussian, Term, Unknowns, Values
from psom.rig.solver.least_squares import Posterior, solve
from psom.rig.solver.robust import gross, lengths_of, median, row_medians
from psom.rig.thresholds import MOST_KEPT_POSES

ROUGH = 8.0  # of the cost: where a stage may stop if another follows
_SETTLED = 0.05, 1.0  # the same for the last; a unit of cost matters more among few values
_TIME_BLOCKS = 10
_VAGUEST = 20.0  # times the usual spread. Far from all other poses, a lens would excuse anything.
_CAMERA_VALUES, _SCANT_VALUES = 11, 7  # With so few values to spare, the noise is itself unsure.


class Knock(NamedTuple):
    """A step of one camera during the recording.

    Attributes:
        first: the first of all frames after it, or None if the frames are not in order of time.
        onset: the frames at which it may have come.
        fewer: the smaller of the two groups of frames.
        size: how far it moves the camera's first readings, in their unit.
        unfollowed: if the fit has no such step, (frames, points, size) by how much it misses the
            fitted frames' readings as the camera would give them at the end.
    """

    probability: float
    first: int | None
    onset: Integers
    fewer: Integers
    size: float
    unfollowed: Floats | None = None


@dataclass(frozen=True, eq=False)
class Adjustment:
    """`terms` hold every reading of the `fitted` frames, and `used` says which views count.

    Attributes:
        every_frame, setups: as in `Problem`. With several set-ups, each camera's pose has a row
            for each in which it saw anything.
        open_directions: by whether the target's cameras are on the wrist.
        plain: the posterior before the robot's errors and image errors were added.
    """

    every_frame: Frames
    setups: Integers
    fitted: Integers
    posterior: Posterior
    terms: Mapping[str, Sightings]
    used: Mapping[str, Flags]
    robot: RobotErrors
    open_directions: Mapping[bool, OpenDirections]
    knocks: Mapping[str, Knock] = field(default_factory=dict)
    plain: Posterior | None = None

    @property
    def frames(self) -> Frames:
        return next(iter(self.terms.values())).frames

    @property
    def sensors(self) -> dict[str, Sensor]:
        return {name: term.sensor for name, term in self.terms.items()}

    @property
    def is_oriented(self) -> bool:
        return self.robot.usual is not None

    @property
    def unknowns(self) -> Unknowns:
        return Unknowns(self.posterior.blocks, self.posterior.scales)

    @property
    def shared_values(self) -> Values:
        """Without each pose's own error, so that they predict from the poses as recorded."""
        return {name: each for name, each in self.posterior.values.items() if name != POSE_ERROR}

    def noise(self, name: str) -> float:
        """Of a sensor's first readings."""
        return self.posterior.noises[self.terms[name].sensor.names.noise]

    def noise_mm(self, name: str) -> float:
        """How far that moves a point across its line of sight."""
        return self.noise(name) * self.terms[name].sensor.mm_per_unit(self.posterior.values)

    def reach_px(self, name: str, lens: Lens) -> float:
        """How far from the principal point a camera's used views go."""
        pixels = self.frames.readings[name][self.frames.seen(name) & self.used[name][:, None], :2]
        return float(lengths_of(pixels - lens[2:4]).max(initial=0))

    def solved(
        self,
        settled: float | None = None,
        unknowns: Unknowns | None = None,
        most_steps: int = 40,
        robust: bool = True,
    ) -> "Adjustment":
        """From its own unknowns, or from these."""
        frames, (blocks, scales) = self.frames.only(self.used), unknowns or self.unknowns
        terms: list[Term] = [replace(t, frames=frames, robust=robust) for t in self.terms.values()]
        for directions, sensor in self._open_by_sensor:
            terms += directions.priors(sensor)
        settled = settled or float(np.clip(self._values / 1000, *_SETTLED))
        return replace(self, posterior=solve(blocks, terms, scales, {}, most_steps, settled))

    def screened(self) -> "Adjustment":
        """With the views that the other frames predict. Itself, if those are the used ones."""
        used = {
            name: self.frames.showing(name) & ~self.gross_views(name, each, self.used[name])
            for name, each in self._each_held_out.items()
        }
        same = all(np.array_equal(used[name], self.used[name]) for name in used)
        return self if same else replace(self, used=used)

    def gross_views(self, name: str, judged: HeldOut, usual: Flags, part: int = 0) -> Flags:
        """Which are outliers in one part of their readings, beside the `usual` ones."""
        term = self.terms[name]
        components = term.sensor.parts[part][1]
        residuals = judged.residuals[..., components]
        sd = judged.sd[..., components]
        scores = row_medians(
            lengths_of(residuals / np.minimum(sd, _VAGUEST * median(sd[usual, 0])))
        )
        spare = max(np.isfinite(residuals[usual]).sum() - _CAMERA_VALUES, 1)
        far = gross(scores / (1 + (_SCANT_VALUES / spare) ** 2), scores[usual])
        return far & (row_medians(lengths_of(residuals)) > term.harmless[part])

    def held_out(self) -> dict[str, HeldOut]:
        """Frames of a moving robot are held out in blocks, as neighbours say much the same."""
        moving = self.frames.trajectory is not None
        return self.held_out_in_time(_TIME_BLOCKS) if moving else self._each_held_out

    def held_out_in_time(self, blocks: int) -> dict[str, HeldOut]:
        return self._held_out(np.arange(len(self.frames)) * blocks // len(self.frames))

    def of_every_frame(self, name: str) -> HeldOut:
        """Held out for the fitted frames. The others are too, and about as well predicted."""
        return self._of_every_frame[name]

    def residuals_at(self, name: str, some: Integers) -> Floats:
        """In some of every frame."""
        terms = (self.term_at(name, some[part]) for part in chunks(len(some)))
        return np.concatenate([term.residuals(self.shared_values) for term in terms])

    def term_at(
        self, name: str, some: Integers, frames: Frames | None = None, errors: bool = True
    ) -> Sightings:
        """A sensor's term for some of every frame, or for other `frames` at their times."""
        term, frames = self.terms[name], frames or self.every_frame[some]
        nearest = np.searchsorted((self.fitted[1:] + self.fitted[:-1]) / 2, some)
        rows_of_pose = None
        if term.setups is not None:
            by_setup = np.zeros(self.setups.max() + 1, dtype=np.int64)
            by_setup[self.setups[self.fitted]] = term.setups
            rows_of_pose = by_setup[self.setups[some]]
        drift = None if term.drift_basis is None else term.drift_basis[nearest]
        bare = Sightings(
            term.sensor, frames, None, term.anchor_mm, drift_basis=drift, setups=rows_of_pose
        )
        return self.with_error_bases(bare) if errors and self.plain else bare

    def with_error_bases(self, term: Sightings) -> Sightings:
        """The robot's errors belong to the poses that were seen, a lag before their stamps."""
        at = self.robot.located(term.lagged(term.frames, self.posterior.values))
        basis = self.robot.basis_at(at, term.frames.joints_deg)
        return replace(term, robot_basis=basis, image_basis=None if self.is_oriented else at.terms)

    def lags_s(self) -> dict[str, tuple[float, float]]:
        """Each lag that was fitted, with its standard deviation."""
        fit, names = self.posterior, {n: t.sensor.names.lag for n, t in self.terms.items()}
        return {
            name: (float(fit.values[lag][0]), float(np.linalg.norm(fit.factor[fit.columns[lag]])))
            for name, lag in names.items()
            if lag in fit.blocks
        }

    def model(self, frames: Frames | None = None) -> RigModel:
        """The cameras as they stood at the end. Errors are averaged over its frames, or these."""
        fit, drifts = self.posterior, {sensor.names.drift for sensor in self.sensors.values()}
        means, columns = {}, []
        for name, span in fit.columns.items():
            if name not in drifts:
                several = isinstance(fit.values[name], Pose) and len(fit.blocks[name].shape) > 1
                means[name] = fit.values[name][-1] if several else fit.values[name]
                columns.append(np.arange(span.stop - 6 if several else span.start, span.stop))
        assumed = [each.assumed_spread(fit, sensor) for each, sensor in self._open_by_sensor]
        factor = np.hstack([fit.factor, *assumed])[np.concatenate(columns)]
        belief = Gaussian(means, factor @ factor.T)
        if ROBOT_ERROR not in means:  # A lone camera's image error holds it.
            nothing = np.zeros(3 * len(self.robot.terms.degrees))
            belief = belief.forgetting({ROBOT_ERROR: (nothing, nothing)})
        views, sensors = self.frames.only(self.used), self.sensors
        for name, sensor in sensors.items():
            if isinstance(sensor, CameraSensor):
                offsets_px = (
                    views.readings[name][views.seen(name), :2] - sensor.optics(means).lens[2:4]
                )
                sensors[name] = replace(sensor, reach_px=np.abs(offsets_px).max(axis=0))
        noises = {key: fit.predictive_noises[key] for s in sensors.values() for key, _ in s.parts}
        shown = np.flatnonzero(np.any(list(self.used.values()), axis=0))
        frames = frames or views[shown[evenly(len(shown), MOST_KEPT_POSES)]]
        own_sd = fit.prior_sd(POSE_ERROR) if POSE_ERROR in fit.blocks else NO_POSE_ERROR
        return RigModel.of(sensors, self.robot, belief, noises, own_sd, frames)

    @cached_property
    def robot_miss_mm(self) -> float:
        """How far the robot's errors, each pose's own too, usually move the target in a view."""
        values, misses_mm = self.posterior.values, []
        exact = {key: each for key, each in self.shared_values.items() if key != ROBOT_ERROR}
        for name, term in self.terms.items():
            shifts_mm = term.views(values)[0].translation_mm - term.views(exact)[0].translation_mm
            misses_mm.append(radius(shifts_mm[self.frames.showing(name)]))
        return max(misses_mm)

    @cached_property
    def marginal_rows(self) -> MarginalRows:
        return MarginalRows(self.posterior)

    @cached_property
    def _each_held_out(self) -> dict[str, HeldOut]:
        """Visits to one position share the robot's error there, so they are left out together."""
        apart = self.frames.trajectory is not None or self.is_oriented or self.setups.any()
        return self._held_out(
            np.arange(len(self.frames)) if apart else self.frames.distinct_poses()
        )

    @cached_property
    def _of_every_frame(self) -> dict[str, HeldOut]:
        count, judged = len(self.every_frame), dict(self._each_held_out)
        others = np.setdiff1d(np.arange(count), self.fitted)
        for name, own in judged.items() if len(others) else ():
            residuals, sd = np.empty((2, count, *own.sd.shape[1:]))
            residuals[self.fitted], sd[self.fitted] = own
            residuals[others] = self.residuals_at(name, others)
            sd[others] = np.median(own.sd, axis=(0, 1))
            judged[name] = HeldOut(residuals, sd)
        return judged

    def _held_out(self, folds: Integers) -> dict[str, HeldOut]:
        judged = held_out(self.marginal_rows, list(self.terms.values()), folds)
        return dict(zip(self.terms, judged, strict=True))

    @property
    def _values(self) -> int:
        return sum(int(np.isfinite(each).sum()) for each in self.frames.readings.values())

    @property
    def _open_by_sensor(self) -> list[tuple[OpenDirections, Sensor]]:
        sensors = {term.sensor.on_wrist: term.sensor for term in self.terms.values()}
        return [(each, sensors[on_wrist]) for on_wrist, each in self.open_directions.items()]
