"""From each sensor's first guess to the blocks and terms of a fit of flange poses."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from psom.arrays import Flags, Floats, Integers
from psom.rig.geometry.camera import Optics
from psom.rig.geometry.poses import Pose, nearest_rotation
from psom.rig.geometry.workspace import span_of
from psom.rig.learners.guessing import Witness, astray
from psom.rig.learners.hand_eye_priors import LAG_SD_S, box_around, shape_prior, sized_by_kind
from psom.rig.learners.mount_prior import OpenDirections
from psom.rig.model.robot_errors import RobotErrors
from psom.rig.solver.blocks import POSE_SD, Block
from psom.rig.solver.frames import Frames
from psom.rig.solver.least_squares import Posterior
from psom.rig.solver.measurement import POSE_ERROR, Sensor, Sightings
from psom.rig.solver.priors import held_if_head_on, noise_priors, optics_prior
from psom.rig.solver.starts import HandEyeGuess, resect_views

_PRINTED = 0.5, 2.0  # A guessed scale within these is less sure than the stated one.


class Start(NamedTuple):
    posterior: Posterior
    terms: dict[str, Sightings]
    used: dict[str, Flags]
    robot: RobotErrors
    open_directions: dict[bool, OpenDirections]


def started(
    frames: Frames,
    setups: Integers,
    witnesses: Mapping[str, list[Witness]],
    centres_mm: Mapping[bool, Floats],
    given: Collection[str],
    lags_s: Mapping[str, float],
    target_mm: Floats | None,
) -> Start:
    """The best witness of each target places it, and the target then places every camera."""
    guesses = {
        name: [(w, w.guess(w.flange_at(frames, lags_s.get(name)))) for w in own]
        for name, own in witnesses.items()
    }
    targets: dict[bool, HandEyeGuess] = {}
    firsts = [own[0] for own in guesses.values()]
    for witness, guess in sorted(firsts, key=lambda p: np.median(p[1].misfits) / len(p[0].used)):
        targets.setdefault(witness.on_wrist, guess)
    oriented, open_directions = firsts[0][0].oriented, {}
    for on_wrist, guess in targets.items() if oriented else ():
        views = (pair for own in guesses.values() for pair in own if pair[0].on_wrist == on_wrist)
        turns = [frames.flange2base.rotation[w.used[~astray(each.misfits)]] for w, each in views]
        open_directions[on_wrist] = own_directions = OpenDirections.of(
            [each.mT if on_wrist else each for each in turns], target_mm
        )
        slid = own_directions.slid(guess, centres_mm[on_wrist], on_wrist)
        targets[on_wrist] = guess._replace(target2holder=slid)
    robot = RobotErrors(
        targets[False].target2holder.translation_mm if False in targets else np.zeros(3),
        box_around(np.eye(3)),
        nearest_rotation(frames.flange2base.rotation.sum(axis=0)),
        room_target_mm=targets[True].target2holder.translation_mm if True in targets else None,
    )
    kinds = ["own turn"] * 3 + ["own shift"] * 3 + ["view turn"] * 3 * (True in targets)
    powers, scales = sized_by_kind(kinds)
    own_sd = np.where(powers["own shift"], 1.0, oriented)
    blocks = {POSE_ERROR: Block(np.zeros((len(frames), len(kinds))), own_sd, powers, local=True)}
    terms, used = {}, {}
    for name, own in guesses.items():
        on_wrist, optics = own[0][0].on_wrist, own[0][0].optics
        _, target, scale, _ = targets[on_wrist]
        sized = optics is None or frames.points_mm.any()
        scale = scale if sized and not _PRINTED[0] < scale < _PRINTED[1] else 1.0
        flange = frames.lagged_flange(lags_s.get(name))
        target2mount = (flange.inverse() if on_wrist else flange) @ target
        pivot_mm = np.median(target2mount.translation_mm[frames.showing(name)], axis=0)
        radius_mm = float(np.linalg.norm(frames.points_mm - centres_mm[on_wrist], axis=-1).max())
        sensor = Sensor(name, optics, pivot_mm, on_wrist, centres_mm[on_wrist], radius_mm or 1.0)
        target2pivot, names = Pose.shift(-pivot_mm) @ target2mount, sensor.names

        poses, used[name] = {}, frames.showing(name)
        for witness, guess in own:
            used[name][witness.used[astray(guess.misfits)]] = False
            good = witness.used[~astray(guess.misfits)]
            poses[setups[good[0]]] = placed(sensor, optics, frames[good], target2pivot[good], scale)
        labels = sorted(poses)
        used[name] &= np.isin(setups, labels)
        rows = np.searchsorted(labels, setups).clip(max=len(labels) - 1) if setups.any() else None
        pose = Pose.stack([poses[label] for label in labels])
        blocks[names.pose] = Block(pose[0] if rows is None else pose)

        if optics is not None:
            lens, lens_scales = optics_prior(sensor, name in given)
            points_mm = target2mount[:, None].apply(frames.points_mm - centres_mm[on_wrist])
            span = span_of(points_mm[frames.seen(name) & used[name][:, None]])
            blocks[names.optics] = held_if_head_on(lens, sensor, span, pose[-1])
            scales |= lens_scales
        blocks[names.target] = Block(target, oriented * POSE_SD)
        if oriented and sized:
            blocks[names.shape], shape_scales = shape_prior(scale, optics is not None)
            scales |= shape_scales
        if name in lags_s:
            blocks[names.lag] = Block(np.array([lags_s[name]]), np.array([LAG_SD_S]))
        terms[name] = Sightings(
            sensor, frames, None, robot.anchor_mm, setups=rows, own_basis=robot.own_basis(flange)
        )
    values = {name: block.value for name, block in blocks.items()}
    for term in terms.values():
        scales |= noise_priors(replace(term, frames=frames.only(used)), values)
    # One pose a frame cannot show the sensor's noise alone. From a narrow start, a loose arm's
    # errors would all pass for that noise.
    for names in (term.sensor.names for term in terms.values() if term.sensor.optics is None):
        for kind, noise in (("own shift", names.noise), ("own turn", names.second_noise)):
            start = max(scales[kind].value, scales[noise].value / 2)
            scales[kind] = scales[kind]._replace(value=start)
    return Start(Posterior(blocks, [], scales, {}), terms, used, robot, open_directions)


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
