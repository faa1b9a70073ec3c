"""Cameras that creep or are knocked during a recording.

A smooth error of the robot can mimic a move, and the frames after a late one look like outliers.
So quick linear tests only propose a motion. The evidence of two whole fits, with that motion and
without it, then decides.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import permutations
from typing import NamedTuple

import numpy as np

from psom.arrays import Flags, Floats, Integers
from psom.rig.bundle.adjustment import ROUGH, Adjustment, Knock
from psom.rig.geometry.poses import transport, unit
from psom.rig.geometry.workspace import evenly
from psom.rig.model import priors
from psom.rig.model.changes import CHANCE, KNOCKED, Move, find_move, per_move_of, pose_rows
from psom.rig.model.expected_error import step_errors_mm
from psom.rig.model.measurement import POSE_ERROR
from psom.rig.model.rig_model import RigModel
from psom.rig.model.sensors import CameraSensor
from psom.rig.solver.blocks import Block, Unknowns
from psom.rig.solver.hypotheses import probability
from psom.rig.solver.robust import chance_limit, lengths_of
from psom.rig.thresholds import PROBABLE, RIVAL

_MOST_KNOTS, _FRAMES_PER_KNOT = 10, 3
_CREEP_SIZES = np.array([1.0, 4, 16, 64])  # times the usual
_CREEP_HINT = 3.0  # of cost, by the linear test, which the robot's fitted errors blunt
_OUTLIER_COST = 2 * np.log(np.log(100) / 0.01)  # One in a hundred, at 1 to 100 times the noise.
_MOST_REORDERED = 150
_SCAN_COST = 8.0  # of the guess that shuffled rows were recorded in one of the six scans of a grid
_USUAL_NOISE_PX = 1.3  # at most, of a detector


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


class _Proposal(NamedTuple):
    """A move among a camera's fitted frames, taken in this `order`."""

    move: Move
    order: Integers
    in_time: bool = True

    @property
    def fewer(self) -> Integers:
        return min(self.order[: self.move.first], self.order[self.move.first :], key=len)


def with_camera_motion(still: Adjustment, may_creep: bool) -> Adjustment:
    """With each camera's creep and knock, if the frames show either; else with any suspicion.

    A light at known positions is fitted with a knock only beside a creep. A knock alone is left
    for its owner to hear of, as the learners that it goes on to know nothing of one.
    """
    proposals = {name: _proposed(still, name) for name in still.terms}
    walks = _walks(still) if may_creep else {}
    if still.is_oriented or walks:  # One frame alone may as well be an outlier.
        proposals = {name: each for name, each in proposals.items() if len(each.fewer) > 1}
    knocks = {name: each for name, each in proposals.items() if each.move.probability > 0.5}
    creeping = bool(walks) and (bool(knocks) or _creep_gain(still, walks) > _CREEP_HINT)
    if not knocks and not creeping:
        likeliest = sorted(proposals.items(), key=lambda pair: pair[1].move.log_odds)[-1:]
        if not (knocks := {n: each for n, each in likeliest if each.move.probability > RIVAL}):
            return still

    moving = _fitted(still, walks if creeping else {}, knocks)
    gain = _cost(still) - _cost(moving)
    # Without a walk, a creep looked like a step too.
    found = {n: p for n, p in knocks.items() if len(knocks) + creeping == 1 or _steps(moving, n)}
    choices = sum(
        p.move.choice_cost - 2 * np.log(np.ptp(p.move.possible) + 1) for p in found.values()
    )
    chance = probability((gain - choices) / 2)
    likely = probability(gain / 2 + np.log(CHANCE)) if creeping else chance * still.is_oriented
    if likely > PROBABLE:
        return replace(moving, knocks={n: _knock(moving, n, p, chance) for n, p in found.items()})
    return replace(still, knocks={n: _knock(moving, n, p, chance, still) for n, p in found.items()})


def drifts(fit: Adjustment, model: RigModel) -> dict[str, Drift]:
    result, creeps = {}, {}
    for name, sensor in model.sensors.items():
        at_mm, twist = model.values[sensor.names.pose].translation_mm, _undone(fit, name, True)
        creeps[name] = transport(np.eye(3), at_mm) @ _undone(fit, name, False)
        # A turn and a slide look much alike, but how far the view has swung is well known.
        shift_mm, sight = np.cross(twist[:3], at_mm) + twist[3:], unit(at_mm)
        swing = np.linalg.norm(np.cross(sight, shift_mm)) / np.linalg.norm(at_mm)
        knock = fit.knocks.get(name)
        result[name] = Drift(
            float(np.degrees(np.hypot(swing, twist[:3] @ sight))),
            float(np.linalg.norm(shift_mm)),
            knock.first if knock and knock.unfollowed is None else None,
            0.0,
        )
    errors_mm = step_errors_mm(model, creeps) if np.any(list(creeps.values())) else {}
    return {name: each._replace(error_mm=errors_mm.get(name, 0.0)) for name, each in result.items()}


def _undone(fit: Adjustment, name: str, with_knock: bool) -> Floats:
    """The twist that takes a camera from where it ended to where it began."""
    if (basis := fit.terms[name].drift_basis) is None:
        return np.zeros(6)
    terms = slice(-6 if name in fit.knocks and not with_knock else None)
    drift = fit.posterior.values[fit.terms[name].sensor.names.drift]
    return basis[fit.used[name].argmax(), :, terms] @ drift[terms]


def _proposed(fit: Adjustment, name: str) -> _Proposal:
    """A lone point is judged by its plain camera, as its errors may have taken up the move."""
    term, names, frames = fit.terms[name], fit.terms[name].sensor.names, fit.frames
    lone = not term.sensor.target.shows_its_turn
    posterior = fit.plain if lone and fit.plain else fit.posterior
    values = {key: value for key, value in posterior.values.items() if key != POSE_ERROR}
    free = {names.pose, POSE_ERROR, *[names.optics] * lone} & posterior.blocks.keys()
    parts = replace(term, robust=False).linearise(values, posterior.noises, free).parts
    parts = [p for p in parts if names.pose in p.jacobians]
    in_time = np.flatnonzero(frames.showing(name))

    def joined(block: str) -> Floats:
        return np.concatenate([part.jacobians[block] for part in parts], axis=1)[in_time]

    residuals = np.concatenate([part.residuals for part in parts], axis=1)[in_time]
    columns = [joined(names.pose) @ per_move_of(values[names.pose])]
    if isinstance(term.sensor, CameraSensor) and lone:
        per_optics = joined(names.optics)
        columns.append(per_optics * priors.usual_optics_sd(term.sensor))
        # That fit may have taken up a move by making its pixels oblong.
        residuals = residuals + per_optics[..., 1] * values[names.optics][1]
    columns.append(residuals[..., None])
    own = joined(POSE_ERROR) * posterior.prior_sd(POSE_ERROR) if POSE_ERROR in free else None
    rows = pose_rows(np.concatenate(columns, axis=-1), own)
    uncertain = rows[..., :-1] * np.append(
        KNOCKED.sd if not lone else np.ones(6), [1] * (rows.shape[-1] - 7)
    )

    def proposal(order: Integers, cost: float) -> _Proposal:
        move = find_move(rows[order, :, -1], rows[order, :, :6], uncertain[order], 1, False)
        move = move._replace(log_odds=move.log_odds - cost / 2, choice_cost=move.choice_cost + cost)
        return _Proposal(move, in_time[order], not cost)

    best = proposal(np.arange(len(in_time)), 0.0)
    misfits = posterior.noises[names.noise] > _USUAL_NOISE_PX or not fit.used[name][in_time].all()
    if fit.is_oriented or frames.time_s is not None or best.move.is_certain or not misfits:
        return best
    others = (proposal(*each) for each in _other_orders(fit, in_time, rows[:, :2, -1]))
    return max([best, *others], key=lambda each: each.move.log_odds)


def _other_orders(
    fit: Adjustment, frames: Integers, residuals: Floats
) -> Iterator[tuple[Integers, float]]:
    """Shuffled rows show a move too, as two groups. Guessing each order has its cost."""
    nodes = fit.robot.grid.coordinates(fit.frames.flange2base.translation_mm[frames]).round().T
    if any(np.all(np.diff(np.lexsort(scan)) > 0) for scan in permutations(nodes)):
        return
    some = evenly(len(frames), _MOST_REORDERED)
    axis = np.linalg.svd(residuals[some], full_matrices=False)[2][0]
    yield some[np.argsort(residuals[some] @ axis)], np.log(4) * len(some)  # That also fits noise.
    for scan in permutations(nodes[:, some]):
        yield some[np.lexsort(scan)], _SCAN_COST


def _walks(fit: Adjustment) -> dict[str, tuple[Floats, list[str]]]:
    """Per camera, a turn that walks at random and a steady slide: (frames, 6, terms), and kinds.

    Each is undone going back in time, so that at the end the camera has its pose.
    """
    frames, walks = fit.frames, {}
    clock = fit.fitted.astype(float) if frames.time_s is None else frames.time_s
    for name in fit.terms:
        times = clock[frames.showing(name)]
        if (count := min(len(times) // _FRAMES_PER_KNOT, _MOST_KNOTS)) < 2 or not np.ptp(times):
            continue
        knots = np.linspace(times[0], times[-1], count + 1)
        steps = np.clip((knots[1:] - clock[:, None]) / np.diff(knots), 0, 1) / np.sqrt(count)
        turns = (np.eye(6)[:, :3, None] * steps[:, None, None]).reshape(len(steps), 6, -1)
        slides = np.eye(6)[:, 3:] * steps.sum(axis=1)[:, None, None] / np.sqrt(count)
        kinds = ["drift turn"] * 3 * count + ["drift slide"] * 3
        walks[name] = np.concatenate([turns, slides], axis=2), kinds
    return walks


def _creep_gain(fit: Adjustment, walks: Mapping[str, tuple[Floats, list[str]]]) -> float:
    """What the walks of one camera, or of all, would gain if all else stayed as it is."""
    fitted, designs = fit.marginal_rows, []
    ends = np.cumsum([0, *(len(kinds) for _, kinds in walks.values())])
    spans = {name: slice(*ends[index : index + 2]) for index, name in enumerate(walks)}
    for name, parts in fitted.parts.items():
        pose = fit.terms[name].sensor.names.pose
        per_pose = np.concatenate([part.jacobians[pose] for part in parts], axis=1)
        designs.append(np.zeros((*per_pose.shape[:2], ends[-1])))
        if name in walks:
            per_turn = per_pose @ transport(np.eye(3), fit.posterior.values[pose].translation_mm)
            usual = [priors.USUAL[kind][0] for kind in walks[name][1]]
            designs[-1][..., spans[name]] = per_turn @ walks[name][0] * usual
    design = fitted.whitened(np.concatenate(designs, axis=1)).reshape(-1, ends[-1])
    products = design.T @ fitted.of_poses.reshape(len(design), -1)
    mimicked, pull = products[:, :-1], products[:, -1]
    information = design.T @ design - mimicked @ mimicked.T
    gains = []
    for span in [slice(None)] * (len(spans) > 1) + list(spans.values()):
        strengths, modes = np.linalg.eigh(information[span, span])
        shrunk = np.maximum(strengths, 0) * _CREEP_SIZES[:, None] ** 2
        explained = (pull[span] @ modes * _CREEP_SIZES[:, None]) ** 2 / (1 + shrunk)
        gains.append(np.sum(explained - np.log1p(shrunk), axis=1).max())
    return float(max(gains))


def _fitted(
    still: Adjustment,
    walks: Mapping[str, tuple[Floats, list[str]]],
    knocks: Mapping[str, _Proposal],
) -> Adjustment:
    """With these motions, and with the frames that only a knock explains."""
    terms, used, motion = dict(still.terms), dict(still.used), Unknowns()
    for name in (name for name in still.terms if name in walks or name in knocks):
        term, names = terms[name], terms[name].sensor.names
        basis, kinds = walks.get(name, (np.zeros((len(term.frames), 6, 0)), []))
        sd = np.ones(len(kinds))
        if name in knocks:
            (move, order, _), before = knocks[name], np.zeros(len(term.frames))
            before[order[: move.first]] = 1
            basis = np.concatenate([basis, np.eye(6) * before[:, None, None]], axis=2)
            distance_mm = np.linalg.norm(still.posterior.values[names.pose].translation_mm)
            sd = np.append(sd, KNOCKED.sd * np.repeat([1, distance_mm], 3))
            kinds = [*kinds, *["knock turn"] * 3, *["knock slide"] * 3]
            used[name] = _explained(used[name], knocks[name])
        powers, scales = priors.sized_by_kind(kinds, f"{name}.")
        motion |= Unknowns({names.drift: Block.zero(sd, powers)}, scales)
        terms[name] = replace(term, drift_basis=basis)
    moving = replace(still, terms=terms, used=used)
    if not any(_needs_a_new_start(still, moving, name) for name in knocks):
        return moving.solved(ROUGH, still.unknowns | motion).solved(most_steps=2)
    # The errors start small if they can, or they would take up the move before it is fitted.
    assert still.plain is not None
    plain = Unknowns(still.plain.blocks, still.plain.scales)
    stepped = moving.solved(ROUGH, plain | motion, most_steps=6, robust=False).unknowns
    blocks = {
        n: b._replace(value=0 * b.value)
        for n, b in still.posterior.blocks.items()
        if n not in plain.blocks
    }
    scales = {n: s._replace(value=s.usual, pace=0.0) for n, s in still.posterior.scales.items()}
    return moving.solved(None, Unknowns(blocks, scales) | stepped)


def _explained(used: Flags, knock: _Proposal) -> Flags:
    if not knock.in_time:  # Only some of the frames may have been put in order.
        used = used & np.isin(np.arange(len(used)), knock.order)
    used = used.copy()
    used[np.setdiff1d(knock.fewer, knock.order[knock.move.outliers])] = True
    return used


def _needs_a_new_start(still: Adjustment, moving: Adjustment, name: str) -> bool:
    lone = not still.terms[name].sensor.target.shows_its_turn
    return lone or not np.array_equal(still.used[name], moving.used[name])


def _cost(fit: Adjustment) -> float:
    """-2 log of the evidence for every view, with those that it does not use as outliers."""
    cost = fit.posterior.neg2_log_evidence
    for name, term in fit.terms.items():
        if not (unused := fit.frames.showing(name) & ~fit.used[name]).any():
            continue
        residuals, noise = term.residuals(fit.shared_values)[unused], fit.noise(name)
        misses = np.nanmean(lengths_of(residuals[..., term.sensor.parts[0][1]]), axis=1)
        cost += np.sum(4 * np.log(np.maximum(misses / noise, 1)) + _OUTLIER_COST - 2)
        cost += np.sum(
            np.isfinite(residuals) * (1 + 2 * np.log(term.sensor.noise(fit.posterior.noises)))
        )
    return float(cost)


def _steps(fit: Adjustment, name: str) -> bool:
    posterior, drift = fit.posterior, fit.terms[name].sensor.names.drift
    step, factor = posterior.values[drift][-6:], posterior.factor[posterior.columns[drift]][-6:]
    return bool(step @ np.linalg.solve(factor @ factor.T, step) > chance_limit(6))


def _knock(
    moving: Adjustment,
    name: str,
    proposal: _Proposal,
    chance: float,
    still: Adjustment | None = None,
) -> Knock:
    """With `still`, the fit that is kept although it knows of no such knock."""
    (move, order, in_time), term, values = proposal, moving.terms[name], moving.shared_values
    assert term.drift_basis is not None

    def predicted(drift_basis: Floats | None) -> Floats:
        return replace(term, drift_basis=drift_basis).predicted(values)[..., :3]

    step = np.zeros_like(term.drift_basis[:1])
    step[..., -6:] = np.eye(6)
    at_the_end, first = predicted(None), term.sensor.parts[0][1]
    size = lengths_of((predicted(step) - at_the_end)[order[move.first :], :, first]).mean()
    followed = None if still is None else still.terms[name]
    return Knock(
        chance,
        int(moving.fitted[order[move.first]]) if in_time else None,
        moving.fitted[order[move.possible[0] : move.possible[1] + 1]],
        moving.fitted[proposal.fewer],
        float(size),
        at_the_end - followed.predicted(still.shared_values)[..., :3]
        if still and followed
        else None,
    )
