"""From looks to the likeliest account of what has changed, and the model after it."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from psom.arrays import Floats
from psom.rig.geometry.poses import Pose
from psom.rig.model.changes import (
    ANYWHERE,
    KNOCKED,
    SHIFTED,
    SLIPPED,
    STILL,
    TOUCHED,
    Change,
    per_move_of,
    step_covariance,
)
from psom.rig.model.measurement import POSE_ERROR
from psom.rig.model.rig_model import RigModel
from psom.rig.solver.blocks import Values
from psom.rig.solver.hypotheses import probabilities
from psom.rig.solver.robust import chance_limit, lengths_of
from psom.rig.thresholds import CERTAIN, MOST_FARTHER, MOST_REFOCUS, SIGNIFICANT_SIGMAS, WILD
from psom.rig.updating.evidence import LINEAR_RAD, Bump, Evidence, Updated, moved_cameras
from psom.rig.updating.explanations import Assumptions, Explanation, explanations
from psom.rig.updating.looks import Looks
from psom.rig.updating.rivals import undecided_covariance
from psom.rig.updating.targets import target_if_still, with_moved_target

_EVERY_SPLIT = 6  # frames, up to which a bump is tried before each
_AGREEING = np.repeat([0.1, 40.0], 3)  # rad and mm between two rough poses of one target
_RELINEARISATIONS = 3


class Account(NamedTuple):
    """The likeliest explanation of some looks, with its update.

    Attributes:
        others: all explanations that were weighed, the best among them.
        unchecked: by mount, where its target would be if the camera that moved least had not.
            One look at cameras that all moved cannot show that it is not there.
        ambiguous: the cameras whose look fits a second pose as well.
    """

    looks: Looks
    best: Explanation
    updated: Updated
    others: list[Explanation]
    unchecked: Mapping[bool, Pose]
    ambiguous: list[str]

    @property
    def moved(self) -> list[str]:
        """A cell that has moved as a whole has moved each fixed camera."""
        together = self.looks.names_on(False) if self.best.cell.name != STILL.name else []
        return list(dict.fromkeys([*moved_cameras(self.best.cameras), *together]))

    @property
    def chance_that_a_target_moved(self) -> float:
        return self._chance_of([bool(each.targets) for each in self.others])

    @property
    def chance_of_a_bump(self) -> float:
        return self._chance_of([each.bump is not None for each in self.others])

    @property
    def model(self) -> RigModel:
        return self.looks.model.believing(self.updated.belief)

    @property
    def is_wild(self) -> bool:
        """Whether no camera could have taken the looks.

        They miss by far, lie far from the workspace, bend its lens, or turn it from the workspace.
        """
        was, now, best = self.looks.model, self.model, self.best
        limit = WILD * chance_limit(self.updated.freedom)
        # A light that is off its place explains the looks, though no update follows it.
        if (was.is_oriented or not best.targets) and not self.updated.squares <= limit:
            return True
        for on_wrist in was.mounts:
            probes_mm, frames = was.coverage[on_wrist].probes_mm, self.looks.frames
            far_mm = np.abs(
                frames.flange2base.translation_mm - was.poses.flange2base.translation_mm[0]
            )
            for name in self.looks.names_on(on_wrist):
                distance_mm = lengths_of(was.mount2cam(name).apply(probes_mm[0]))
                local_mm = now.mount2cam(name).apply(probes_mm)
                is_behind = name in was.cameras and not local_mm[:, 2].min() > 0
                ratio = lengths_of(local_mm[0]) / distance_mm
                if is_behind or not 1 / MOST_FARTHER < ratio < MOST_FARTHER:
                    return True
                if far_mm.min(axis=0).max() > MOST_FARTHER * distance_mm:
                    return True
        return not all(
            abs(now.values[key][0] - was.values[key][0])  # as a share of the focal length
            < MOST_REFOCUS + SIGNIFICANT_SIGMAS * was.belief.marginal([key]).covariance[0, 0] ** 0.5
            for key in (was.sensors[name].names.optics for name in was.cameras)
        )

    def averaged(self, known: Assumptions) -> "Account":
        """If anything checks the targets, what the looks leave undecided counts as error."""
        if not (self.others and self._are_targets_checked(known)):
            return self
        added = undecided_covariance(self.best, self.others)
        belief = self.updated.belief.widened(self.best.values, added)
        return self._replace(updated=self.updated._replace(belief=belief))

    def _chance_of(self, among_others: list[bool]) -> float:
        """Only after a search, which gives the `others`."""
        return float(probabilities(np.array([each.cost for each in self.others])) @ among_others)

    def _are_targets_checked(self, known: Assumptions) -> bool:
        """By still cameras, by the user's word, by images of the arm, or by tilting."""
        looks = self.looks
        by_cameras = all(map(self._is_checked_by_a_still_camera, looks.model.mounts))
        if not looks.model.is_oriented:  # No model can follow a light that is off its place.
            return by_cameras and not self.best.targets
        return by_cameras or known.vouched or bool(known.placed) or looks.has_orientations(2)

    def _is_checked_by_a_still_camera(self, on_wrist: bool) -> bool:
        """Whether an unmoved camera checks that target. It takes two cameras to show a slip."""
        changes = [self.best.cameras[name] for name in self.looks.names_on(on_wrist)]
        most_mm = SLIPPED.shift if len(changes) > 1 else 0.0
        target = self.best.targets.get(on_wrist, STILL)
        return not changes or (STILL in changes and target.shift <= most_mm)


def account_of(looks: Looks, known: Assumptions) -> Account:
    """One look needs no search if it shows no change, or can settle nothing."""
    model, placed, ambiguous = looks.model, {}, []
    for name in looks.names:
        placed[looks.pose_of(name)], unsure = _likelier(looks, name, looks.placed(name))
        ambiguous += [name] * unsure
    several = len(looks.frames) > 1
    values, bumps, unreached = {**model.values, **placed}, [], []
    if several:
        values = looks.solved(placed)
        own_errors = values.pop(POSE_ERROR)
        looks = _with_lags(looks, values)
        bumps = [] if known.steady else _bumps(looks)
        unreached = [] if known.steady else _maybe_unreached(looks, own_errors)
    evidence = Evidence.of(looks, values, bumps, unreached)
    best = Explanation(evidence.camera_changes(known.camera_changes), values=placed)
    others, unchecked = [], None
    if not (several or known.renewed or known.placed):
        unchecked = _unchecked_by_one_look(looks, best, known.vouched)
    if unchecked is None:
        others, unchecked = _searched(evidence, known, {key: values[key] for key in placed}), {}
        best = min(others, key=lambda each: each.cost)
    followed = best
    if best.targets and not model.is_oriented:  # No model can follow a light that is off its place.
        followed = best._replace(targets={})
    account = Account(looks, best, _updated(evidence, followed, known), others, unchecked, [])
    return account._replace(ambiguous=[name for name in ambiguous if name in account.moved])


def _unchecked_by_one_look(
    looks: Looks, moves: Explanation, vouched: bool
) -> dict[bool, Pose] | None:
    """`Account.unchecked` if the cameras' own `moves` will do, and None if it takes the search."""
    unchecked = {}
    for on_wrist in looks.model.mounts:
        changes = {moves.cameras[name] for name in looks.names_on(on_wrist)}
        # A small move is fitted under the prior for its size, so larger ones must be weighed too.
        if vouched and {TOUCHED, SHIFTED, KNOCKED} & changes:
            return None
        if vouched or changes <= {STILL}:
            continue
        # In one view, a slip along one camera's line of sight looks like a small move of another.
        if not looks.model.is_oriented or {STILL, TOUCHED, SHIFTED} & changes:
            return None
        if (target := _lone_target(looks, on_wrist, moves.values)) is None:
            return None
        unchecked[on_wrist] = target
    return unchecked


def _likelier(looks: Looks, name: str, poses: Pose) -> tuple[Pose, bool]:
    """A small flat target has two poses that fit. Returns the likelier, and whether that is unsure.

    The one that is near the camera's earlier pose is far likelier beforehand.
    """
    if poses.rotation[0, 0, 0] == poses.rotation[1, 0, 0]:
        return poses[0], False
    term, model, block = looks.terms[name], looks.model, looks.pose_of(name)
    costs = [
        term.linearise({**model.values, block: poses[k]}, model.noises, ()).costs.sum()
        for k in (0, 1)
    ]
    turns = lengths_of(poses.twist_from(model.values[block])[:, :3])
    costs = np.array(costs) / max(min(costs) / (2 * looks.frames.seen(name).sum()), 1)
    costs += 6 * np.log(np.maximum(turns, 2 * KNOCKED.turn_rad))
    return poses[int(costs.argmin())], bool(np.ptp(costs) < -2 * np.log(1 - CERTAIN))


def _with_lags(looks: Looks, values: Values) -> Looks:
    """With each lag's wide prior centred on its fit."""
    if not looks.lags:
        return looks
    belief = replace(
        looks.model.belief, means={**looks.model.values, **{lag: values[lag] for lag in looks.lags}}
    )
    return Looks(replace(looks.model, belief=belief), looks.frames)


def _bumps(looks: Looks) -> list[Bump]:
    bumps = []
    for name in looks.names:
        shown = np.flatnonzero(looks.frames.showing(name)).tolist()
        if len(shown) <= _EVERY_SPLIT:
            bumps += [Bump(name, first) for first in shown[1:]]
        elif looks.can_place(name) and (first := looks.first_since_move(name)) is not None:
            bumps.append(Bump(name, first))
    return bumps


def _maybe_unreached(looks: Looks, own_errors: Floats) -> list[int]:
    """Each of a few frames, or else the one that is furthest off.

    One such frame could pass for a remounted target. A light's mount is never fitted anew.
    """
    if not looks.model.is_oriented or looks.lags:
        return []
    if len(looks.frames) <= _EVERY_SPLIT:
        return list(range(len(looks.frames)))
    return [int(lengths_of(own_errors / looks.model.pose_error_sd).argmax())]


def _lone_target(looks: Looks, on_wrist: bool, placed: Values) -> Pose | None:
    """The nearest of the poses that the cameras give a moved target; None if two of them agree."""
    names = looks.names_on(on_wrist)
    poses = Pose.stack(
        [target_if_still(looks, name, placed[looks.pose_of(name)]) for name in names]
    )
    if (np.abs(poses[:, None].twist_from(poses)) < _AGREEING).all(axis=-1).sum() > len(names):
        return None
    was = looks.model.values[looks.model.target_block(on_wrist)]
    return poses[int(lengths_of(poses.translation_mm - was.translation_mm).argmin())]


def _searched(evidence: Evidence, known: Assumptions, placed: Values) -> list[Explanation]:
    """At the poses that hold the targets, and at others if a target may have gone far."""
    looks, found = evidence.looks, explanations(evidence, known)
    best = min(found, key=lambda each: each.cost)
    far = not best.targets and _updated_once(evidence, best, known).misfit
    for on_wrist in looks.model.mounts if looks.model.is_oriented else ():
        if looks.names_on(on_wrist) and (far or on_wrist in best.targets or len(looks.frames) == 1):
            points = list(with_moved_target(looks, on_wrist, placed))
            for values in points:
                found += explanations(evidence.at(values), known)
            best = min(found, key=lambda each: each.cost)
            placed = best.values
    # Each explanation counts once, at the linearisation that suits it best.
    by_choice = {each.choice: each for each in sorted(found, key=lambda each: -each.cost)}
    return list(by_choice.values())


def _updated(evidence: Evidence, best: Explanation, known: Assumptions) -> Updated:
    """Linearised again for as long as the update turns anything far."""
    poses = best.values
    for steps_left in range(_RELINEARISATIONS, -1, -1):
        turns = [
            np.abs(pose.rotation - evidence.values[key].rotation).max()
            for key, pose in poses.items()
        ]
        if max(turns) > LINEAR_RAD:
            evidence = evidence.at(poses)
        elif steps_left < _RELINEARISATIONS:
            break
        updated = _updated_once(evidence, best, known)
        poses = {key: updated.belief.means[key] for key in poses}
    return updated


def _updated_once(evidence: Evidence, best: Explanation, known: Assumptions) -> Updated:
    if best.unreached is not None:
        evidence = evidence.allowing(best.unreached, best.miss_size)
    return evidence.updated(_widened(evidence.looks.model, best, known))


def _widened(model: RigModel, best: Explanation, known: Assumptions) -> dict[str, Floats | None]:
    """For `Evidence.updated`: how much less is known of each block that has changed."""
    widened: dict[str, Floats | None] = {}
    for name, change in best.cameras.items():
        sensor = model.sensors[name]
        pose, optics = sensor.names.pose, sensor.names.optics
        if best.bump and best.bump.camera == name:
            change = ANYWHERE
        if (
            change is not STILL
            or name in known.drifting
            or name in {*known.placed} & {*model.remeasured}
        ):
            widened[pose] = step_covariance(model.values[pose], change)
        if (
            best.cell.name != STILL.name
            and not sensor.on_wrist
            and (own := widened.get(pose, 0.0)) is not None
        ):
            widened[pose] = own + np.diag(best.cell.sd**2)
        lens = []
        if name in best.lenses:
            lens.append(_rescaled(model.values[optics], best.lenses[name]))
        if name in model.absorbed and pose in widened and widened[pose] is None:
            # From elsewhere, its corrections no longer make up for what its lens took up.
            lens.append(_carried(model, name, best))
        if lens:
            widened[optics] = np.sum(lens, axis=0)
    for on_wrist, change in best.targets.items():
        names = model.sensors[model.names_on(on_wrist)[0]].names
        widened[names.target] = None if change.name == ANYWHERE.name else np.diag(change.sd**2)
        if on_wrist in known.renewed:
            widened[names.shape] = np.zeros((len(model.values[names.shape]),) * 2)
    for on_wrist, change in best.prints.items():
        shape = model.shape_block(on_wrist)
        widened[shape] = _rescaled(model.values[shape], change)
    return widened


def _rescaled(block: Floats, change: Change) -> Floats:
    """The covariance of a change in a block's first value: a focal length, or a board's size."""
    return np.diag(np.eye(len(block))[0] * change.shift**2)


def _carried(model: RigModel, name: str, best: Explanation) -> Floats:
    """The more of it, the further the camera has gone."""
    block = model.sensors[name].names.pose
    was = model.values[block]
    move = np.linalg.solve(per_move_of(was), best.values[block].twist_from(was))
    return model.absorbed[name][6:, 6:] * min(float(move[3:] @ move[3:]), 1.0)
