"""The fit of flange poses: one adjustment of everything, in stages that each add what the data support.

The lag comes before any smooth term, which along one path could absorb it.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from psom.arrays import Flags, Floats, Integers
from psom.rig.estimation.blocks import POSE_SD, Block, Gaussian, Scale
from psom.rig.estimation.frames import Frames
from psom.rig.estimation.measurement import POSE_ERROR, ROBOT_ERROR, SHAPE_SIZE, Sensor, Sightings
from psom.rig.estimation.moves import find_move
from psom.rig.estimation.priors import MOVES_SD, WIDE_START, decaying, noise_priors, optics_prior
from psom.rig.estimation.robust import chance_limit
from psom.rig.estimation.solver import Posterior, solve
from psom.rig.estimation.starts import HandEyeGuess, resect_views
from psom.rig.estimation.validation import LeftOut, left_out
from psom.rig.geometry.camera import Lens, Optics
from psom.rig.geometry.chain import fit_chain
from psom.rig.geometry.poses import Pose, nearest_rotation, transport, unit
from psom.rig.geometry.workspace import RobotGrid, evenly, find_grid
from psom.rig.hand_eye import TURN_DEGREE, HandEye, RobotErrors
from psom.rig.learners.guessing import Witness, astray
from psom.rig.learners.regularised import FISHEYE_MARGIN, mm_per_px

LAG_SD_S = 0.5

# What industrial arms usually have: the size in mm or rad, and the spread of its log.
_USUAL = {
    "own shift": (0.1, 2.0),
    "own turn": (2e-4, 2.0),
    "view turn": (2e-4, 2.0),
    "linear shift": (0.3, 1.5),
    "curved shift": (0.2, 1.5),
    "smooth turn": (3e-4, 1.5),
    "shift by orientation": (0.5, 1.5),
    "turn by orientation": (1e-3, 1.5),
    "link shift": (0.3, 1.5),
    "link turn": (5e-4, 1.5),
    "target scale": (3e-3, 2.5),
    "target stretch": (5e-4, 1.5),
    "target bend": (1e-3, 1.5),
    "drift turn": (2e-4, 2.0),
    "drift slide": (0.1, 0.5),
}
_ROUGH, _SETTLED = 8.0, 1.0
_MOST_LOOKS = 40
_MOST_KNOTS, _FRAMES_PER_KNOT = 10, 3
_DRIFT_MARGIN = 10.0  # of cost: odds of 150 to 1 before the model follows the last frames
_TIME_BLOCKS = 10
_ALIKE = 0.2  # the correlation of residuals' signs
_GROSS_MEDIANS, _LEAST_GROSS = 6.0, 3.0  # for a whole view, in what its residuals should be
_FISHEYE_VIEW, _FISHEYE_K1 = 0.55, -0.12  # rad off the axis; nearer, Brown's model does as well
_LINK_RIDGE = 0.1


class Drift(NamedTuple):
    """How far a camera moved from the first frame to the last: its view's swing and shift."""

    deg: float
    mm: float
    knock: int | None  # the frame from which on a step was fitted, if one was


@dataclass(frozen=True, eq=False)
class HandEyeFit:
    """`terms` hold every reading, and `used` says which of their frames were fitted.

    With several set-ups, each camera's pose has a row for each in which it saw anything.
    """

    posterior: Posterior
    terms: Mapping[str, Sightings]
    used: Mapping[str, Flags]
    robot: RobotErrors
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
    ) -> "HandEyeFit":
        """Each camera has a witness for each set-up that it saw, the largest first."""
        fit = _started(frames, setups, witnesses, centres_mm, given, lags_s)._solved(_ROUGH)
        fit = fit._with_best_lenses(given)._with_robot_errors()
        fit = fit._screened()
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
        frames, judged = self.frames, self._each_left_out
        if frames.trajectory is not None:
            folds = np.arange(len(frames)) * _TIME_BLOCKS // len(frames)
            judged = left_out(self.posterior, list(self.terms.values()), folds)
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
        rows_of_pose = (
            None
            if term.setups is None
            else np.array(
                [
                    term.setups[setups[place] == s][0] if (setups[place] == s).any() else 0
                    for s in range(setups.max() + 1)
                ]
            )[setups]
        )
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
        for name, term in self.terms.items():
            twist, first = np.zeros(6), self.used[name].argmax()
            if term.drift_basis is not None:
                twist = term.drift_basis[first] @ values[term.sensor.names.drift]
            pose = term.sensor.names.pose
            at_mm = values[pose].translation_mm.reshape(-1, 3)[-1]
            # A turn and a slide look much alike, but how far the view has swung is well known.
            shift_mm, sight = np.cross(twist[:3], at_mm) + twist[3:], unit(at_mm)
            swing = np.linalg.norm(np.cross(sight, shift_mm)) / np.linalg.norm(at_mm)
            angle_deg = float(np.degrees(np.hypot(swing, twist[:3] @ sight)))
            result[name] = Drift(angle_deg, float(np.linalg.norm(shift_mm)), self.knocks.get(name))
        return result

    def model(self) -> HandEye:
        """The cameras as they stood at the end."""
        fit = self.posterior
        drifts = {term.sensor.names.drift for term in self.terms.values()}
        means, columns = {}, []
        for name, span in fit.columns.items():
            if name not in drifts:
                several = isinstance(fit.values[name], Pose) and len(fit.blocks[name].shape) > 1
                means[name] = fit.values[name][-1] if several else fit.values[name]
                columns.append(np.arange(span.stop - 6 if several else span.start, span.stop))
        factor = fit.factor[np.concatenate(columns)]
        sensors = {name: term.sensor for name, term in self.terms.items()}
        noises = {key: fit.predictive_noises[key] for s in sensors.values() for key, _ in s.parts}
        fitted = np.flatnonzero(np.any(list(self.used.values()), axis=0))
        looks = _masked(self.frames, self.used)[fitted[evenly(len(fitted), _MOST_LOOKS)]]
        looks = replace(looks, time_s=None, trajectory=None)
        own_sd = fit.prior_sd[POSE_ERROR][0]
        return HandEye(
            sensors, self.robot, Gaussian(means, factor @ factor.T), noises, own_sd, looks
        )

    def _solved(
        self,
        settled: float = _SETTLED,
        blocks: Mapping[str, Block] | None = None,
        scales: Mapping[str, Scale] | None = None,
        most_steps: int = 40,
    ) -> "HandEyeFit":
        """With more blocks and scales."""
        frames = _masked(self.frames, self.used)
        terms = [replace(term, frames=frames) for term in self.terms.values()]
        blocks, scales = (
            {**self.posterior.blocks, **(blocks or {})},
            {**self.posterior.scales, **(scales or {})},
        )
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
            other, best = (
                other._solved(_SETTLED, {sensor.names.optics: block}, scales),
                best._solved(),
            )
            if (
                other.posterior.surprise + FISHEYE_MARGIN * (-1) ** lens.fisheye
                < best.posterior.surprise
            ):
                best = other
        return best

    def _with_robot_errors(self) -> "HandEyeFit":
        frames, values = self.frames, self.posterior.values
        first = next(iter(self.terms.values()))
        flange = first.flange2base({k: v for k, v in values.items() if k != POSE_ERROR})[0]
        fitted = np.any(list(self.used.values()), axis=0)
        robot = replace(self.robot, grid=_box(flange[fitted].apply(self.robot.anchor_mm)))
        oriented, joints_deg = (
            self.posterior.blocks[first.sensor.names.target].sd.any(),
            frames.joints_deg,
        )
        if oriented and joints_deg is not None:
            known = fitted & np.isfinite(joints_deg).all(axis=1)
            if known.sum() > joints_deg.shape[1] + 1:
                chain = fit_chain(frames.flange2base[known], joints_deg[known])
                robot = (
                    robot
                    if chain is None
                    else _with_links(replace(robot, chain=chain), frames[known])
                )
        block, scales = _robot_prior(robot, oriented)
        basis = robot.basis(flange, joints_deg)
        terms = {name: replace(term, robot_basis=basis) for name, term in self.terms.items()}
        return replace(self, terms=terms, robot=robot)._solved(_ROUGH, {ROBOT_ERROR: block}, scales)

    def _screened(self) -> "HandEyeFit":
        """Refitted to the views that the other frames predict, unless those are the used ones."""
        judged, used = self._each_left_out, {}
        for name, (residuals, sd) in zip(self.terms, judged, strict=True):
            seen = self.frames.seen(name).any(axis=1)
            scores = np.zeros(len(seen))
            scores[seen] = np.nanmedian(
                np.sqrt(
                    np.mean(
                        (residuals / sd)[seen][..., self.terms[name].sensor.parts[0][1]] ** 2,
                        axis=2,
                    )
                ),
                axis=1,
            )
            limit = max(_GROSS_MEDIANS * np.median(scores[seen & self.used[name]]), _LEAST_GROSS)
            used[name] = seen & (scores <= max(limit, _GROSS_MEDIANS * (residuals.shape[1] == 1)))
        if all(np.array_equal(used[name], self.used[name]) for name in used):
            return self
        return replace(self, used=used)._solved(_ROUGH)

    def _with_drift(self) -> "HandEyeFit":
        """A random walk of each camera, and a step where one was knocked, if the frames show any."""
        frames, blocks, scales, terms, knocks = self.frames, {}, {}, dict(self.terms), {}
        clock = np.arange(len(frames), dtype=float) if frames.time_s is None else frames.time_s
        for name, term in self.terms.items():
            count = min(self.used[name].sum() // _FRAMES_PER_KNOT, _MOST_KNOTS)
            if count < 2:
                continue
            knots = np.linspace(*clock[self.used[name]][[0, -1]], count + 1)
            # Each step of the walk is undone going back in time, so that the end is the pose itself.
            steps = np.clip((knots[1:] - clock[:, None]) / np.diff(knots), 0, 1) / np.sqrt(count)
            turns = (np.eye(6)[:, :3, None] * steps[:, None, None]).reshape(len(steps), 6, -1)
            parts = [turns, np.eye(6)[:, 3:] * steps.sum(axis=1)[:, None, None] / np.sqrt(count)]
            sd, kinds = np.ones(3 * count + 3), np.repeat([0, 1], [3 * count, 3])
            if (knock := self._knock(term)) is not None:
                knocks[name] = knock
                parts.append(np.eye(6) * (np.arange(len(frames)) < knock)[:, None, None])
                distance_mm = np.linalg.norm(
                    self.posterior.values[term.sensor.names.pose].translation_mm
                )
                sd, kinds = (
                    np.append(sd, MOVES_SD[1] * np.repeat([1, distance_mm], 3)),
                    np.append(kinds, [2] * 6),
                )
            powers = {f"{name}.drift turn": kinds == 0, f"{name}.drift slide": kinds == 1}
            blocks[term.sensor.names.drift] = Block.zero(sd, powers)
            scales |= {key: _scale(key.removeprefix(f"{name}.")) for key in powers}
            terms[name] = replace(term, drift_basis=np.concatenate(parts, axis=2))
        if not blocks:
            return self
        drifting = replace(self, terms=terms, knocks=knocks)._solved(
            _ROUGH, blocks, scales, most_steps=3
        )
        if drifting.posterior.surprise > self.posterior.surprise + _DRIFT_MARGIN:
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


def pose_rows(residuals: Floats, per_pose: Floats, own_spread: Floats) -> tuple[Floats, Floats]:
    """Each view as the six rows or fewer that tell its pose, with the pose's own error as noise."""
    axes, per_pose = np.linalg.qr(per_pose)
    own = axes.mT @ own_spread
    whitening = np.linalg.inv(np.linalg.cholesky(own @ own.mT + np.eye(own.shape[1])))
    return (whitening @ axes.mT @ residuals[..., None])[..., 0], whitening @ per_pose


def per_move_of(pivot2cam: Pose) -> Floats:
    """The step (6, 6) of a camera's pose for a move about its centre, in the units of MOVES_SD."""
    distance_mm = np.linalg.norm(pivot2cam.translation_mm)
    return transport(np.eye(3), pivot2cam.translation_mm) * np.repeat([1, distance_mm], 3)


def placed(
    sensor: Sensor, optics: Optics | None, frames: Frames, target2pivot: Pose, scale: float
) -> Pose:
    """A sensor's pose from frames in which the target's pose (frames,) about its pivot is known."""
    readings = frames.readings[sensor.name]
    if optics is None:
        views = Pose.from_quaternion(readings[:, 0, 3:], scale * readings[:, 0, :3])
        rotation = nearest_rotation((views.rotation @ target2pivot.rotation.mT).sum(axis=0))
        return Pose(
            rotation,
            np.median(views.translation_mm - target2pivot.translation_mm @ rotation.T, axis=0),
        )
    seen = frames.seen(sensor.name)
    points_mm = target2pivot[:, None].apply(scale * (frames.points_mm - sensor.centre_mm))[seen]
    middle_mm = points_mm.mean(axis=0)
    return resect_views(optics, (points_mm - middle_mm)[None], readings[seen][None])[
        0, 0
    ] @ Pose.shift(-middle_mm)


def _scale(kind: str) -> Scale:
    usual, log_sd = _USUAL[kind]
    return Scale(WIDE_START ** min(log_sd, 1) * usual, usual, log_sd)


def _masked(frames: Frames, used: Mapping[str, Flags]) -> Frames:
    readings = {
        n: np.where(used[n][:, None, None], seen, np.nan) for n, seen in frames.readings.items()
    }
    return replace(frames, readings=readings)


def _box(position_mm: Floats) -> RobotGrid:
    """Not a regular grid, even if the positions lie on one: the target is held at many angles."""
    if not np.ptp(position_mm, axis=0).any():
        position_mm = position_mm[0] + np.eye(3)
    return replace(find_grid(position_mm).covering(position_mm), regular=False)


def _with_links(robot: RobotErrors, frames: Frames) -> RobotErrors:
    basis = robot.basis(frames.flange2base, frames.joints_deg)
    assert frames.joints_deg is not None
    smooth, links = np.split(basis, [-6 * (frames.joints_deg.shape[1] + 1)], axis=2)
    rows = np.concatenate([np.broadcast_to(np.eye(6), (len(frames), 6, 6)), smooth], axis=2)
    rows, links = rows.reshape(6 * len(frames), -1), links.reshape(6 * len(frames), -1)
    ridge = np.diag(np.where(np.arange(rows.shape[1]) < 6, 0, _LINK_RIDGE))
    return replace(
        robot, links_without_joints=np.linalg.solve(rows.T @ rows + ridge, rows.T @ links)
    )


def _robot_prior(robot: RobotErrors, oriented: bool) -> tuple[Block, dict[str, Scale]]:
    degrees = robot.terms.degrees
    shifts, turns = np.tile(degrees, 3), np.tile(degrees[degrees <= TURN_DEGREE], 3)
    links = 0 if robot.links_without_joints is None else robot.links_without_joints.shape[1] // 6
    kinds = np.array(
        [
            *np.where(shifts == 1, "linear shift", "curved shift"),
            *["smooth turn"] * len(turns),
            *["shift by orientation"] * 9,
            *["turn by orientation"] * 9,
            *(["link turn"] * 3 + ["link shift"] * 3) * links,
        ]
    )
    powers, scales = decaying("shift", np.pad(shifts, (0, len(kinds) - len(shifts))))
    sd = np.ones(len(kinds)) if oriented else np.where(np.arange(len(kinds)) < len(shifts), 1.0, 0)
    sd[len(shifts) : len(shifts) + len(turns)] /= turns
    if links:  # The first and the last are the poses of the camera and the target.
        sd[-6 * links :][:6] = sd[-6:] = 0
        sd[[-10, -7]] = 0  # So is whatever the last joint's turn does not change.
    powers |= {kind: kinds == kind for kind in dict.fromkeys(kinds.tolist())}
    return Block.zero(sd, powers), scales | {
        kind: _scale(kind) for kind in dict.fromkeys(kinds.tolist())
    }


def _started(
    frames: Frames,
    setups: Integers,
    witnesses: Mapping[str, list[Witness]],
    centres_mm: Mapping[bool, Floats],
    given: Mapping[str, Lens],
    lags_s: Mapping[str, float],
) -> HandEyeFit:
    """The most trustworthy witness of each target places it, and the target then places every camera."""
    guesses = {
        name: [w.guess(w.flange_at(frames, lags_s.get(name))) for w in own]
        for name, own in witnesses.items()
    }
    targets: dict[bool, HandEyeGuess] = {}
    for name in sorted(
        witnesses, key=lambda n: np.median(guesses[n][0].misfits) / len(witnesses[n][0].used)
    ):
        targets.setdefault(witnesses[name][0].on_wrist, guesses[name][0])
    oriented = next(iter(witnesses.values()))[0].oriented
    anchor_mm = targets[False].target2holder.translation_mm if False in targets else np.zeros(3)
    robot = RobotErrors(
        anchor_mm, _box(np.eye(3)), nearest_rotation(frames.flange2base.rotation.sum(axis=0))
    )
    kinds = np.repeat(["own turn", "own shift", "view turn"][: 2 + (True in targets)], 3)
    if True in targets:
        robot = replace(robot, room_target_mm=targets[True].target2holder.translation_mm)
    own_sd, own_powers = (
        np.where(kinds == "own shift", 1.0, oriented),
        {k: kinds == k for k in kinds.tolist()},
    )
    blocks = {
        POSE_ERROR: Block(np.zeros((len(frames), len(kinds))), own_sd, own_powers, local=True)
    }
    scales, terms, used = {kind: _scale(kind) for kind in own_powers}, {}, {}
    for name, own in witnesses.items():
        on_wrist, optics = own[0].on_wrist, own[0].optics
        _, target, scale, _ = targets[on_wrist]
        sized = optics is None or frames.points_mm.any()
        scale = scale if sized and not 0.5 < scale < 2 else 1.0
        flange = frames.flange2base
        if name in lags_s and frames.trajectory is not None and frames.time_s is not None:
            flange = frames.trajectory.at(frames.time_s - lags_s[name])[0]
        target2mount = (flange.inverse() if on_wrist else flange) @ target
        used[name] = frames.seen(name).any(axis=1)
        pivot_mm = np.median(target2mount.translation_mm[used[name]], axis=0)
        radius_mm = (
            float(np.linalg.norm(frames.points_mm - centres_mm[on_wrist], axis=-1).max()) or 1.0
        )
        sensor = Sensor(name, optics, pivot_mm, on_wrist, centres_mm[on_wrist], radius_mm)
        names, poses, labels = sensor.names, [], sorted(int(setups[w.used[0]]) for w in own)
        for witness, guess in sorted(
            zip(own, guesses[name], strict=True), key=lambda p: setups[p[0].used[0]]
        ):
            used[name][witness.used[astray(guess.misfits)]] = False
            good = witness.used[~astray(guess.misfits)]
            poses.append(
                placed(
                    sensor, optics, frames[good], Pose.shift(-pivot_mm) @ target2mount[good], scale
                )
            )
        used[name] &= np.isin(setups, labels)
        rows = np.searchsorted(labels, setups).clip(max=len(labels) - 1) if setups.any() else None
        blocks[names.pose] = Block(poses[0] if rows is None else Pose.stack(poses))
        if optics is not None:
            blocks[names.optics], lens_scales = optics_prior(sensor, name in given)
            scales |= lens_scales
        blocks[names.target] = Block(target, oriented * POSE_SD)
        if oriented and sized:
            kinds = np.array(["target scale", *["target stretch"] * 2, *["target bend"] * 3])
            shape, sd = (
                np.eye(SHAPE_SIZE)[0] * np.log(scale),
                np.eye(SHAPE_SIZE)[0] + (optics is not None) * (kinds != kinds[0]),
            )
            blocks[names.shape] = Block(shape, sd, {kind: kinds == kind for kind in kinds.tolist()})
            scales |= {kind: _scale(kind) for kind in kinds.tolist()}
            scales["target scale"] = scales["target scale"]._replace(value=0.1)
        if name in lags_s:
            blocks[names.lag] = Block(np.array([lags_s[name]]), np.array([LAG_SD_S]))
        terms[name] = Sightings(
            sensor, frames, anchor_mm=anchor_mm, setups=rows, own_basis=robot.own_basis(flange)
        )
    values = {name: block.value for name, block in blocks.items()}
    for term in terms.values():
        scales |= noise_priors(replace(term, frames=_masked(frames, used)), values)
    return HandEyeFit(Posterior(blocks, [], scales, {}), terms, used, robot, {})
