"""The fit of flange poses: one adjustment, in stages that each add what the data support.

The lag comes before any smooth term, which along one path could absorb it.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from psom.arrays import Flags, Floats, Integers
from psom.rig.geometry.camera import Lens, Optics
from psom.rig.geometry.chain import fit_chain
from psom.rig.geometry.poses import Pose, unit
from psom.rig.geometry.workspace import evenly
from psom.rig.learners.guessing import Witness
from psom.rig.learners.hand_eye_priors import box_around, drift_prior, robot_prior, with_links
from psom.rig.learners.hand_eye_start import started
from psom.rig.learners.mount_prior import OpenDirections
from psom.rig.learners.regularised import FISHEYE_MARGIN, mm_per_px
from psom.rig.model.expected_error import move_errors_mm
from psom.rig.model.rig_model import RigModel
from psom.rig.model.robot_errors import RobotErrors
from psom.rig.solver.blocks import NONE, Block, Gaussian, Scale, Term
from psom.rig.solver.frames import Frames
from psom.rig.solver.least_squares import Posterior, solve
from psom.rig.solver.measurement import POSE_ERROR, ROBOT_ERROR, Sensor, Sightings
from psom.rig.solver.moves import find_move, per_move_of, pose_rows
from psom.rig.solver.priors import MOVES_SD, optics_prior
from psom.rig.solver.robust import chance_limit
from psom.rig.solver.validation import LeftOut, left_out

_ROUGH, _SETTLED = 8.0, 1.0
_MOST_LOOKS = 40
_MOST_KNOTS, _FRAMES_PER_KNOT = 10, 3
_DRIFT_MARGIN = 10.0  # of cost: odds of 150 to 1 before the model follows the last frames
_FALLING = 0.7  # of its earlier value: a noise below that has not settled yet
_TIME_BLOCKS, _TIME_PARTS = 10, 3
_ALIKE = 0.2  # the correlation of residuals' signs
_GROSS_MEDIANS, _LEAST_GROSS = 6.0, 3.0  # for a whole view, in what its residuals should be
_FISHEYE_VIEW, _FISHEYE_K1 = 0.55, -0.12  # rad off the axis; nearer, Brown's model does as well


class Drift(NamedTuple):
    """How far a camera moved from the first frame to the last: its view's swing and shift.

    Attributes:
        knock: the frame from which on a step was fitted, if one was.
        error_mm: what as much creep again, without the knock, would add to the error of `locate`.
    """

    deg: float
    mm: float
    knock: int | None
    error_mm: float


@dataclass(frozen=True, eq=False)
class HandEyeFit:
    """`terms` hold every reading, and `used` says which of their frames were fitted.

    With several set-ups, each camera's pose has a row for each in which it saw anything.
    `open_directions` are by whether the target's cameras are on the wrist.
    """

    posterior: Posterior
    terms: Mapping[str, Sightings]
    used: Mapping[str, Flags]
    robot: RobotErrors
    open_directions: Mapping[bool, OpenDirections]
    knocks: Mapping[str, int]

    @classmethod
    def of(
        cls,
        frames: Frames,
        setups: Integers,
        witnesses: Mapping[str, list[Witness]],
        centres_mm: Mapping[bool, Floats],
        given: Mapping[str, Lens],
        lags_s: Mapping[str, float],
        drift: bool = True,
        target_mm: Floats | None = None,
    ) -> "HandEyeFit":
        """Each camera has a witness for each set-up that it saw, the largest first."""
        fit = cls(
            *started(frames, setups, witnesses, centres_mm, given, lags_s, target_mm), knocks={}
        )
        fit = fit._solved(_ROUGH)._with_best_lenses(given)._with_robot_errors()._screened()
        if drift and not setups.any():
            fit = fit._with_drift()
        for _ in range(3):
            if (screened := fit._solved()._screened()).used is fit.used:
                return screened
            fit = screened
        return fit._solved()

    @property
    def frames(self) -> Frames:
        return next(iter(self.terms.values())).frames

    def left_out(self) -> dict[str, LeftOut]:
        """Frames of a moving robot are held out in blocks, as neighbours say much the same."""
        moving = self.frames.trajectory is not None
        judged = self._held_out_in_time(_TIME_BLOCKS) if moving else self._each_left_out
        return dict(zip(self.terms, judged, strict=True))

    @cached_property
    def _each_left_out(self) -> list[LeftOut]:
        return left_out(self.posterior, list(self.terms.values()))

    def frames_alike(self) -> int:
        """How many frames in a row share their errors, as those of a moving robot may."""
        values, longest = {k: v for k, v in self.posterior.values.items() if k != POSE_ERROR}, 1
        for name, term in self.terms.items():
            residuals = np.nan_to_num(term.residuals(values)[self.used[name]][..., :2]).mean(axis=1)
            signs = np.sign(residuals)
            while (
                longest < len(signs) // 4 and np.mean(signs[longest:] * signs[:-longest]) > _ALIKE
            ):
                longest += 1
        return longest

    def noise_mm(self, name: str) -> float:
        """How far a sensor's noise moves a point across its line of sight."""
        sensor, fit = self.terms[name].sensor, self.posterior
        scale = 1.0 if sensor.optics is None else mm_per_px(sensor, fit.values[sensor.names.pose])
        return scale * fit.noises[sensor.names.noise]

    def extended(self, name: str, frames: Frames, setups: Integers) -> Sightings:
        """A sensor's term for other frames of the recording, without the robot's errors."""
        term, rows, drift = self.terms[name], self.frames.rows[:, 0], None
        place = np.argsort(frames.rows[:, 0])[np.searchsorted(np.sort(frames.rows[:, 0]), rows)]
        nearest = np.searchsorted((place[1:] + place[:-1]) / 2, np.arange(len(frames)))
        if term.drift_basis is not None:
            drift = term.drift_basis[nearest]
        rows_of_pose = None
        if term.setups is not None:
            by_setup = np.zeros(setups.max() + 1, dtype=np.int64)
            by_setup[setups[place]] = term.setups
            rows_of_pose = by_setup[setups]
        return Sightings(term.sensor, frames, drift_basis=drift, setups=rows_of_pose)

    def lags_s(self) -> dict[str, tuple[float, float]]:
        """Each lag that was fitted, with its standard deviation."""
        fit, names = self.posterior, {n: t.sensor.names.lag for n, t in self.terms.items()}
        return {
            name: (float(fit.values[lag][0]), float(np.linalg.norm(fit.factor[fit.columns[lag]])))
            for name, lag in names.items()
            if lag in fit.blocks
        }

    def drifts(self) -> dict[str, Drift]:
        result, values = {}, self.posterior.values
        creeps = {name: self._undone(name, with_knock=False) for name in self.terms}
        errors_mm = move_errors_mm(self.model(), creeps) if np.any([*creeps.values()]) else {}
        for name, term in self.terms.items():
            twist = self._undone(name, with_knock=True)
            pose = term.sensor.names.pose
            at_mm = values[pose].translation_mm.reshape(-1, 3)[-1]
            # A turn and a slide look much alike, but how far the view has swung is well known.
            shift_mm, sight = np.cross(twist[:3], at_mm) + twist[3:], unit(at_mm)
            swing = np.linalg.norm(np.cross(sight, shift_mm)) / np.linalg.norm(at_mm)
            angle_deg = float(np.degrees(np.hypot(swing, twist[:3] @ sight)))
            size = angle_deg, float(np.linalg.norm(shift_mm))
            result[name] = Drift(*size, self.knocks.get(name), errors_mm.get(name, 0.0))
        return result

    def _undone(self, name: str, with_knock: bool) -> Floats:
        """The twist that takes a camera from where it ended to where it began."""
        if (basis := self.terms[name].drift_basis) is None:
            return np.zeros(6)
        terms = slice(-6 if name in self.knocks and not with_knock else None)
        drift = self.posterior.values[self.terms[name].sensor.names.drift]
        return basis[self.used[name].argmax(), :, terms] @ drift[terms]

    def model(self) -> RigModel:
        """The cameras as they stood at the end."""
        fit = self.posterior
        drifts = {term.sensor.names.drift for term in self.terms.values()}
        means, columns = {}, []
        for name, span in fit.columns.items():
            if name not in drifts:
                several = isinstance(fit.values[name], Pose) and len(fit.blocks[name].shape) > 1
                means[name] = fit.values[name][-1] if several else fit.values[name]
                columns.append(np.arange(span.stop - 6 if several else span.start, span.stop))
        assumed = [each.assumed_spread(fit, sensor) for each, sensor in self._open_by_sensor]
        factor = np.hstack([fit.factor, *assumed])[np.concatenate(columns)]
        sensors = {name: term.sensor for name, term in self.terms.items()}
        noises = {key: fit.predictive_noises[key] for s in sensors.values() for key, _ in s.parts}
        fitted = np.flatnonzero(np.any(list(self.used.values()), axis=0))
        looks = self.frames.only(self.used)[fitted[evenly(len(fitted), _MOST_LOOKS)]]
        looks = replace(looks, time_s=None, trajectory=None)
        own_sd = fit.prior_sd[POSE_ERROR][0]
        return RigModel(
            sensors, self.robot, Gaussian(means, factor @ factor.T), noises, own_sd, looks
        )

    @property
    def _open_by_sensor(self) -> list[tuple[OpenDirections, Sensor]]:
        sensors = {term.sensor.on_wrist: term.sensor for term in self.terms.values()}
        return [(each, sensors[on_wrist]) for on_wrist, each in self.open_directions.items()]

    def _solved(
        self,
        settled: float = _SETTLED,
        blocks: Mapping[str, Block] = NONE,
        scales: Mapping[str, Scale] = NONE,
        most_steps: int = 40,
    ) -> "HandEyeFit":
        """With more blocks and scales."""
        frames = self.frames.only(self.used)
        terms: list[Term] = [replace(term, frames=frames) for term in self.terms.values()]
        for directions, sensor in self._open_by_sensor:
            terms += directions.priors(sensor)
        blocks = {**self.posterior.blocks, **blocks}
        scales = {**self.posterior.scales, **scales}
        return replace(
            self, posterior=solve(blocks, terms, scales, self.posterior.held, most_steps, settled)
        )

    def _with_best_lenses(self, given: Mapping[str, Lens]) -> "HandEyeFit":
        """Where a view is wide and bent, the kind of lens that the frames prefer."""
        best = self
        for name, term in self.terms.items():
            if term.sensor.optics is None or name in given:
                continue
            lens, depth = term.sensor.fitted_optics(best.posterior.values)
            seen = term.frames.seen(name) & self.used[name][:, None]
            reach_px = np.linalg.norm(
                term.frames.readings[name][seen][:, :2] - lens[2:4], axis=1
            ).max()
            if not lens.fisheye and (
                lens.k1 > _FISHEYE_K1 or reach_px < _FISHEYE_VIEW * lens.fx_px
            ):
                continue
            sensor = replace(
                term.sensor, optics=Optics(Lens(*lens[:4], fisheye=not lens.fisheye), depth)
            )
            block, scales = optics_prior(sensor)
            other = replace(best, terms={**best.terms, name: replace(term, sensor=sensor)})
            noise = best.posterior.scales[sensor.names.noise]
            scales[sensor.names.noise] = noise._replace(value=max(noise.value, 0.02 * reach_px))
            other = other._solved(_SETTLED, {sensor.names.optics: block}, scales)
            best, margin = best._solved(), -FISHEYE_MARGIN if lens.fisheye else FISHEYE_MARGIN
            if other.posterior.surprise + margin < best.posterior.surprise:
                best = other
        return best

    def _with_robot_errors(self) -> "HandEyeFit":
        frames, values = self.frames, self.posterior.values
        first = next(iter(self.terms.values()))
        flange = first.flange2base({k: v for k, v in values.items() if k != POSE_ERROR})[0]
        fitted = np.any(list(self.used.values()), axis=0)
        robot = replace(self.robot, grid=box_around(flange[fitted].apply(self.robot.anchor_mm)))
        oriented = bool(self.posterior.blocks[first.sensor.names.target].sd.any())
        if (joints_deg := frames.joints_deg) is not None and oriented:
            known = fitted & np.isfinite(joints_deg).all(axis=1)
            enough = known.sum() > joints_deg.shape[1] + 1
            if enough and (chain := fit_chain(frames.flange2base[known], joints_deg[known])):
                robot = with_links(replace(robot, chain=chain), frames[known])
        block, scales = robot_prior(robot, oriented)
        basis = robot.basis(flange, joints_deg)
        terms = {name: replace(term, robot_basis=basis) for name, term in self.terms.items()}
        plain = replace(self, terms=terms, robot=robot)
        fit = plain._solved(_ROUGH, {ROBOT_ERROR: block}, scales)
        if frames.trajectory is None:
            return fit
        # Along one path, a sensor's slow error looks like the robot's, but does not carry over.
        plain = plain._solved(_ROUGH, {ROBOT_ERROR: Block.zero(0 * block.sd)})
        return min(fit, plain, key=HandEyeFit._carried_over_mm)

    def _carried_over_mm(self) -> float:
        """How well each large part of a motion is predicted from the rest."""
        misses_mm = []
        for name, each in zip(self.terms, self._held_out_in_time(_TIME_PARTS), strict=True):
            sensor = self.terms[name].sensor
            lengths = np.linalg.norm(
                each.residuals[self.used[name]][..., sensor.parts[0][1]], axis=-1
            )
            mm = self.noise_mm(name) / self.posterior.noises[sensor.names.noise]
            misses_mm.append(mm * np.nanmean(lengths))
        return float(np.mean(misses_mm))

    def _held_out_in_time(self, parts: int) -> list[LeftOut]:
        folds = np.arange(len(self.frames)) * parts // len(self.frames)
        return left_out(self.posterior, list(self.terms.values()), folds)

    def _screened(self) -> "HandEyeFit":
        """Refitted to the views that the other frames predict, unless those are the used ones."""
        judged, used = self._each_left_out, {}
        for name, (residuals, sd) in zip(self.terms, judged, strict=True):
            seen = self.frames.showing(name)
            scores = np.zeros(len(seen))
            scaled = (residuals / sd)[seen][..., self.terms[name].sensor.parts[0][1]]
            scores[seen] = np.nanmedian(np.sqrt(np.mean(scaled**2, axis=2)), axis=1)
            limit = max(_GROSS_MEDIANS * np.median(scores[seen & self.used[name]]), _LEAST_GROSS)
            used[name] = seen & (scores <= max(limit, _GROSS_MEDIANS * (residuals.shape[1] == 1)))
        if all(np.array_equal(used[name], self.used[name]) for name in used):
            return self
        return replace(self, used=used)._solved(_ROUGH)

    def _with_drift(self) -> "HandEyeFit":
        """With each camera's creep and any knock, if the frames show either."""
        frames, terms, blocks, knocks = self.frames, dict(self.terms), {}, {}
        scales: dict[str, Scale] = {}
        clock = np.arange(len(frames), dtype=float) if frames.time_s is None else frames.time_s
        for name, term in self.terms.items():
            times, names = clock[frames.showing(name)], term.sensor.names
            if (count := min(len(times) // _FRAMES_PER_KNOT, _MOST_KNOTS)) < 2:
                continue
            if (knock := self._knock(term)) is not None:
                knocks[name] = knock
            knots = np.linspace(times[0], times[-1], count + 1)
            distance_mm = float(np.linalg.norm(self.posterior.values[names.pose].translation_mm))
            basis, blocks[names.drift], own = drift_prior(name, clock, knots, knock, distance_mm)
            terms[name] = replace(term, drift_basis=basis)
            scales |= own
        if not blocks:
            return self
        drifting = replace(self, terms=terms, knocks=knocks)._solved(
            _ROUGH, blocks, scales, most_steps=3
        )
        # While a noise is still falling, the residuals lag behind it and the evidence looks poor.
        falling = any(drifting.noise_mm(name) < _FALLING * self.noise_mm(name) for name in terms)
        if not falling and drifting.posterior.surprise > self.posterior.surprise + _DRIFT_MARGIN:
            return self
        drifting = drifting._solved(_ROUGH)
        margin = self._solved(most_steps=2).posterior.surprise - drifting.posterior.surprise
        if margin <= _DRIFT_MARGIN:
            return self
        # Without a walk, a creep looked like a step too.
        return replace(drifting, knocks={n: at for n, at in knocks.items() if drifting._steps(n)})

    def _steps(self, name: str) -> bool:
        fit, drift = self.posterior, self.terms[name].sensor.names.drift
        step, factor = fit.values[drift][-6:], fit.factor[fit.columns[drift]][-6:]
        return bool(step @ np.linalg.solve(factor @ factor.T, step) > chance_limit(6))

    def _knock(self, term: Sightings) -> int | None:
        """The first frame after a step in one camera's views, if there is one."""
        fit, rows = self.posterior, np.flatnonzero(self.used[term.sensor.name])
        values = {name: value for name, value in fit.values.items() if name != POSE_ERROR}
        own = replace(term, robust=False).linearise(
            values, fit.noises, [term.sensor.names.pose, POSE_ERROR]
        )
        residuals, jacobian = pose_rows(
            own.residuals[rows],
            own.jacobians[term.sensor.names.pose][rows],
            own.jacobians[POSE_ERROR][rows] * fit.prior_sd[POSE_ERROR][0],
        )
        jacobian = jacobian @ per_move_of(values[term.sensor.names.pose])
        move = find_move(residuals, jacobian, jacobian * MOVES_SD[1], noise_known=False)
        return (
            int(rows[move.first]) if move.probability > 0.5 and move.first < len(rows) - 1 else None
        )
