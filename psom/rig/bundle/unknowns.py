"""From each sensor's first guess to the unknowns and terms of the adjustment."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from psom.arrays import Flags, Floats, Integers
from psom.rig.bundle.adjustment import Adjustment
from psom.rig.bundle.open_directions import OpenDirections
from psom.rig.bundle.starts import Start, astray
from psom.rig.geometry.poses import Pose, nearest_rotation
from psom.rig.geometry.workspace import RobotGrid, radius, span_of
from psom.rig.model import priors
from psom.rig.model.frames import Frames
from psom.rig.model.measurement import Sightings
from psom.rig.model.robot_errors import RobotErrors
from psom.rig.model.sensors import CameraSensor, PoseSensor, Sensor
from psom.rig.solver.blocks import Block, Unknowns
from psom.rig.solver.hand_eye import HandEye
from psom.rig.solver.least_squares import Posterior
from psom.rig.solver.robust import median
from psom.rig.thresholds import HARMLESS_PX, HARMLESS_SHARE

_PRINTED = 0.5, 2.0  # A guessed scale within these is less sure than the stated one.


class Guessed(NamedTuple):
    """A start, with its guess for the poses as they were recorded."""

    start: Start
    guess: HandEye

    @property
    def good(self) -> Integers:
        """The frames that it used and that fit."""
        return self.start.used[~astray(self.guess.misfits)]


class Problem(NamedTuple):
    """All that an adjustment is made from.

    Attributes:
        setups: (frames,), numbered from 0 by when they end.
        guesses: per sensor, one for each set-up that it saw, the largest first.
        given: the cameras whose lens was calibrated before.
        lags_s: a rough lag of each sensor, if the robot was moving.
        target_mm: where the target's origin was measured to be; see `OpenDirections`.
    """

    frames: Frames
    setups: Integers
    guesses: Mapping[str, Sequence[Guessed]]
    given: Collection[str]
    lags_s: Mapping[str, float]
    target_mm: Floats | None


def unsolved(problem: Problem, fitted: Integers) -> Adjustment:
    """Plain cameras and targets, for these frames.

    Each target is initialised from the sensor with the lowest misfit, and then places all others.
    """
    frames, firsts = problem.frames[fitted], [own[0] for own in problem.guesses.values()]
    targets: dict[bool, HandEye] = {}
    for start, guess in sorted(firsts, key=lambda g: median(g.guess.misfits) / len(g.start.used)):
        targets.setdefault(start.sensor.on_wrist, guess)
    oriented, open_directions = firsts[0].start.sensor.target.is_placed, {}
    for on_wrist, guess in targets.items() if oriented else ():
        open_directions[on_wrist], slid = _left_open(problem, on_wrist, guess)
        targets[on_wrist] = guess._replace(target2holder=slid)
    robot = RobotErrors(
        targets[False].target2holder.translation_mm if False in targets else np.zeros(3),
        RobotGrid.around(np.eye(3)),
        nearest_rotation(frames.flange2base.rotation.sum(axis=0)) if oriented else None,
        room_target_mm=targets[True].target2holder.translation_mm if True in targets else None,
    )

    unknowns, terms, used = Unknowns(), {}, {}
    for name, own in problem.guesses.items():
        sensor, more, labels = _placed(problem, own, targets[own[0].start.sensor.on_wrist])
        used[name] = _trusted(problem, own, labels)[fitted]
        rows = np.searchsorted(labels, problem.setups[fitted]).clip(max=len(labels) - 1)
        terms[name] = Sightings(
            sensor,
            frames,
            anchor_mm=robot.anchor_mm,
            own_basis=robot.own_basis(frames.lagged_flange(problem.lags_s.get(name))),
            setups=rows if problem.setups.any() else None,
            harmless=_harmless(sensor, frames),
        )
        unknowns |= more
    for term in terms.values():
        unknowns |= priors.noise_prior(replace(term, frames=frames.only(used)), unknowns.values)
    if oriented:
        unknowns |= _own_errors(robot, len(frames), terms.values(), unknowns)
    posterior = Posterior(unknowns.blocks, [], unknowns.scales)
    return Adjustment(
        problem.frames, problem.setups, fitted, posterior, terms, used, robot, open_directions
    )


def _left_open(problem: Problem, on_wrist: bool, guess: HandEye) -> tuple[OpenDirections, Pose]:
    """What the poses leave open of a target's place, and its guessed pose slid to suit."""
    own = [
        g for each in problem.guesses.values() for g in each if g.start.sensor.on_wrist == on_wrist
    ]
    turns = [problem.frames.flange2base.rotation[each.good] for each in own]
    directions = OpenDirections.of(
        [each.mT if on_wrist else each for each in turns], problem.target_mm
    )
    return directions, directions.slid(guess, own[0].start.sensor.target.centre_mm, on_wrist)


def _placed(
    problem: Problem, own: Sequence[Guessed], target: HandEye
) -> tuple[Sensor, Unknowns, list[int]]:
    """One sensor about its pivot, its unknowns, and the set-ups in which it has a pose."""
    frames, sensor = problem.frames, own[0].start.sensor
    name, names, sized = sensor.name, sensor.names, sensor.target.free_shape.any()
    scale = target.scale if sized and not _PRINTED[0] < target.scale < _PRINTED[1] else 1.0
    unknowns = priors.shape_prior(sensor, scale) if sized else Unknowns()
    flange = frames.lagged_flange(problem.lags_s.get(name))
    target2mount = (flange.inverse() if sensor.on_wrist else flange) @ target.target2holder
    pivot_mm = np.median(target2mount.translation_mm[frames.showing(name)], axis=0)
    sensor = replace(sensor, pivot_mm=pivot_mm)
    target2pivot = Pose(target2mount.rotation, target2mount.translation_mm - pivot_mm)
    points_mm, poses = scale * (frames.points_mm - sensor.target.centre_mm), {}
    for good in (each.good for each in own):
        seen = target2pivot[good], points_mm[good], frames.readings[name][good]
        poses[int(problem.setups[good[0]])] = sensor.placed(unknowns.values, *seen)[0]
    labels = sorted(poses)
    pose = Pose.stack([poses[label] for label in labels])
    blocks = {names.pose: Block(pose if problem.setups.any() else pose[0])}
    if sensor.target.is_placed:
        blocks[names.target] = Block(target.target2holder)
    if name in problem.lags_s:
        blocks[names.lag] = Block(np.array([problem.lags_s[name]]), np.array([priors.LAG_SD_S]))
    if isinstance(sensor, CameraSensor):
        good = own[0].good
        span = span_of(target2pivot[good, None].apply(points_mm[good])[frames.seen(name)[good]])
        lens = priors.optics_prior(sensor, name in problem.given)
        unknowns |= priors.held_if_head_on(lens, sensor, span, pose[-1])
    return sensor, unknowns | Unknowns(blocks), labels


def _trusted(problem: Problem, own: Sequence[Guessed], labels: list[int]) -> Flags:
    trusted = problem.frames.showing(own[0].start.sensor.name) & np.isin(problem.setups, labels)
    for start, guess in own:
        trusted[start.used[astray(guess.misfits)]] = False
    return trusted


def _harmless(sensor: Sensor, frames: Frames) -> tuple[float, float]:
    """For a lone point: the residuals, in px and in depth, that may be the model's own error."""
    if sensor.target.shows_its_turn:
        return 0.0, 0.0
    seen = frames[frames.showing(sensor.name)]
    seen = seen[np.unique(seen.distinct_poses(), return_index=True)[1]]
    pixels, position_mm = seen.readings[sensor.name][:, 0, :2], seen.flange2base.translation_mm
    return min(HARMLESS_SHARE * radius(pixels), HARMLESS_PX), HARMLESS_SHARE * radius(position_mm)


def _own_errors(
    robot: RobotErrors, frames: int, terms: Collection[Sightings], noises: Unknowns
) -> Unknowns:
    """One pose a frame cannot show a pose sensor's noise alone.

    From a narrow start, a loose arm's errors would all pass for that noise.
    """
    own = priors.own_error_prior(robot, frames)
    for names in (term.sensor.names for term in terms if isinstance(term.sensor, PoseSensor)):
        for kind, noise in (("own shift", names.noise), ("own turn", names.second_noise)):
            own = priors.started_at(own, [kind], noises.scales[noise].value / 2)
    return own
