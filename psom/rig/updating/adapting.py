"""`adapt`: the calibration of the set-up in which some observations were made."""

import math
from collections.abc import Collection, Mapping
from functools import cache, partial
from typing import TYPE_CHECKING

import numpy as np

from psom.errors import InputError
from psom.files import PathLike
from psom.rig.bundle.conversion import rig_model_of
from psom.rig.bundle.open_directions import OpenDirections
from psom.rig.calibration import Calibration, Displacement, Investment, adaptable
from psom.rig.diagnosis.orientations import refuse_other_orientations
from psom.rig.findings import Code, Finding, lost_cameras, unsettled
from psom.rig.fitting.screening import steadied
from psom.rig.geometry.resection import is_seen
from psom.rig.model.changes import KNOCKED, TARGET_CHANGES, TOUCHED
from psom.rig.model.expected_error import (
    Accuracy,
    AtProbes,
    accuracy_of,
    drift_covariances,
    step_errors_mm,
    useful_mm,
)
from psom.rig.model.measurement import ROBOT_ERROR
from psom.rig.model.next_look import best_look
from psom.rig.model.rig_model import RigModel
from psom.rig.recording import Recording, as_recording
from psom.rig.solver.robust import lengths_of
from psom.rig.thresholds import PROBABLE, SPARE_VALUES, WRONG
from psom.rig.tripods.adapting import adapted
from psom.rig.tripods.messages import moved_by, unmoved
from psom.rig.updating import messages
from psom.rig.updating.explanations import Assumptions
from psom.rig.updating.looks import Looks, lags_ms
from psom.rig.updating.restoring import Account, account_of
from psom.rig.updating.rivals import rival_of
from psom.rig.updating.targets import target_move, with_other_targets

if TYPE_CHECKING:
    from psom.rig.arm.inputs import Images


def adapt(
    model: Investment | Calibration,
    observations: Recording,
    *,
    aimed: bool = False,
    target_untouched: bool = False,
    images: "Images | None" = None,
    robot: PathLike | None = None,
) -> Calibration:
    """The calibration of the set-up in which the observations were made.

    Check its `doubts` before using it. If the model is a calibration, a camera with blank pixels
    stays as it was. A moved target looks like moved cameras, so the result is doubted unless
    something checks the target: a camera that has not moved, or looks at several orientations.

    Args:
        aimed: you vouch that the tripods were kept within the tolerances in `keep`, and that the
            light is where the rows say. Observations that are too few to check the result, such as
            the paper's one, are then no doubt.
        target_untouched: you vouch that the target sits as it did when the model was made.
        images: by fixed camera, photographs of the arm, as for `fit`. They place the camera without
            any target; and if the observations show a target too, they tell whether it moved.
        robot: the arm's URDF, if the model does not know it yet.
    """
    model, observations = adaptable(model), as_recording(observations)
    if images or robot is not None:
        return _with_the_arm(model, observations, images or {}, robot, target_untouched)
    if not (isinstance(model, Calibration) and model.rig_model and model.rig_model.is_oriented):
        refuse_other_orientations(model, observations)
    if isinstance(model, Investment):
        return _by_its_learner(model, None, observations, aimed, target_untouched)
    if model.investment is not None:
        return _by_its_learner(model.investment, model, observations, aimed, target_untouched)
    return _by_looks(model, observations, aimed, target_untouched)


def _with_the_arm(
    model: Investment | Calibration,
    rows: Recording,
    images: "Images",
    robot: PathLike | None,
    untouched: bool,
) -> Calibration:
    from psom.rig.updating import arm  # A look at a board does not pay for this import.

    before = arm.with_robot(model, robot)
    if not images:
        return adapt(before, rows, target_untouched=untouched)
    by_the_arm, placed = arm.adapted(before, rows, images)
    if not _seeing(rows):
        return by_the_arm
    result = _by_looks(by_the_arm, rows, False, untouched, placed)
    was, now = rig_model_of(before), rig_model_of(result)
    moves = {
        name: Displacement.of_camera(was.mount2cam(name), now.mount2cam(name))
        for name in {**by_the_arm.moves, **result.moves}
    }
    notes = [moved_by(n, moves[n]) if n in moves else unmoved(n) for n in placed]
    notes += [note for note in result.notes if not {*note.cameras} & {*placed}]
    return result.amended(moves=moves, notes=notes)


def _seeing(rows: Recording) -> list[str]:
    return [name for name, read in rows.readings.items() if is_seen(read).any()]


def _by_looks(
    model: Calibration, rows: Recording, aimed: bool, untouched: bool, placed: Collection[str] = ()
) -> Calibration:
    seen = _seeing(rows)
    unseen_mm = {name: mm for name, mm in model.unsettled_mm.items() if name not in seen}
    drifts_mm = {name: mm for name, mm in model.unsettled_mm.items() if name in seen}
    result = _restored(model.with_unsettled({}), rows, drifts_mm, aimed, untouched, placed)
    return result.with_unsettled(unseen_mm)


def _by_its_learner(
    investment: Investment,
    before: Calibration | None,
    rows: Recording,
    aimed: bool,
    untouched: bool,
) -> Calibration:
    rows, found, lag_ms = steadied(rows)
    result = adapted(investment, rows, before, aimed, untouched)
    lag_ms = {**(before.lag_ms if before else {}), **lag_ms}
    if not lag_ms and not found:
        return result
    notes = (*(each for each in found if each.code == Code.LAG), *result.notes)
    doubts = (*result.doubts, *(each for each in found if each.code != Code.LAG))
    return result.amended(lag_ms=lag_ms, notes=notes, doubts=doubts)


def _restored(
    before: Calibration,
    rows: Recording,
    drifts_mm: Mapping[str, float],
    aimed: bool,
    untouched: bool,
    placed: Collection[str],
) -> Calibration:
    """Cameras that were drifting are expected to have gone on, by what costs `drifts_mm`."""
    earlier = rig_model_of(before)
    drifted = earlier.widened(drift_covariances(earlier, drifts_mm))
    looks, renewed = with_other_targets(Looks.of(drifted, rows).thinned(), rows)
    vouched = untouched or (aimed and not earlier.is_oriented)
    known = Assumptions(lost_cameras(before.doubts), renewed, vouched, drifts_mm, placed=placed)
    try:
        with np.errstate(over="raise"):
            account, notes, doubts = _accounted(looks, rows, known)
        is_wild = account.is_wild
    except (FloatingPointError, np.linalg.LinAlgError):  # as with poses a thousand times too far
        is_wild, doubts = True, []
    if is_wild:  # Such a model would spoil each later `adapt` too.
        doubts = [*unsettled(before.doubts, looks.names), *doubts, messages.misfit(looks.names)]
        return before.amended(doubts=tuple(dict.fromkeys(doubts)), notes=())
    looks, model, moved = account.looks, account.model, account.moved
    for name in (name for name in moved if not looks.can_place(name)):
        advised = best_look(looks.model, [name], looks.frames.flange2base)
        raise InputError(messages.too_few_points(rows.source, looks, name, advised))

    accuracies, vague = _accuracies(before, model, moved)
    doubts += _doubts(account, renewed, {w: each.expected_mm for w, each in accuracies.items()})
    doubts += vague
    first, *beside = accuracies.values()
    if (miss_mm := _unlocated_mm(account)) > WRONG * first.expected_mm:
        first = first._replace(expected_mm=float(np.hypot(first.expected_mm, miss_mm)))
        notes.append(messages.works_elsewhere(miss_mm))

    if _untilted(account) and not (vouched or account.best.targets):
        notes.append(messages.UNTILTED)

    moves = {
        name: Displacement.of_camera(earlier.mount2cam(name), model.mount2cam(name))
        for name in dict.fromkeys([*moved, *drifts_mm])
    }
    target_moves = {
        on_wrist: target_move(earlier, on_wrist, model.values)
        for on_wrist in account.best.targets
        if model.is_oriented and on_wrist not in renewed
    }
    next_pose = cache(partial(best_look, model, moved or looks.names, looks.frames.flange2base))

    def all_notes() -> list[Finding]:
        advice = messages.look_advice(
            model, next_pose(), "next" if doubts else "for a better result"
        )
        return [*notes, *messages.changes(account, renewed, moves, target_moves), advice]

    own = list({doubt.cameras: doubt for doubt in reversed(doubts)}.values())[::-1]  # the gravest
    return before.with_model(
        model,
        earlier,
        **first._asdict(),
        wrist_accuracy=next(iter(beside), None),
        observations=rows,
        next_pose=next_pose if before.hand_eye else None,
        next_mm=lambda: next_pose()[:3] if doubts or before.hand_eye else None,
        lag_ms={**before.lag_ms, **lags_ms(model, looks.names if looks.lags else ())},
        doubts=[*unsettled(before.doubts, looks.names), *own],
        notes=all_notes,
        moves=moves,
        target_moves=target_moves,
    )


def _accuracies(
    before: Calibration, model: RigModel, moved: Collection[str]
) -> tuple[dict[bool, Accuracy], list[Finding]]:
    """Of each mount of the restored model, with a doubt where that is too vague to be of use."""
    accuracies, vague = {}, []
    earlier_mm = max(before.accuracy(on_wrist).expected_mm for on_wrist in model.mounts)
    for on_wrist in model.mounts:
        usual = (probed := AtProbes(model, on_wrist)).accuracy()
        expected_mm = max(usual.expected_mm, probed.unlucky_mm(usual.expected_mm) / WRONG)
        accuracies[on_wrist] = usual._replace(expected_mm=expected_mm)
        names = [name for name in moved if name in model.names_on(on_wrist)]
        if names and not usual.expected_mm <= useful_mm(model, earlier_mm):
            vague.append(messages.vague(names, expected_mm, tilts_help=model.is_oriented))
    return accuracies, vague


def _accounted(
    looks: Looks, rows: Recording, known: Assumptions
) -> tuple[Account, list[Finding], list[Finding]]:
    """The account of the frames that still hold, with notes and doubts on those that do not."""
    account, notes, doubts = account_of(looks, known), list[Finding](), list[Finding]()
    if account.updated.misfit and not account.best.bump:
        noisier, ratios = looks.with_own_noise(account.updated.belief.means)
        if ratios:
            account = account_of(noisier, known)
            notes += [messages.noisier(name, ratio) for name, ratio in ratios.items()]
    if account.updated.misfit:
        fewer, strays = account.looks.without_outliers(account.best.values)
        # Strays from a bump on are no outliers, but the first views from the new pose.
        bump = account.best.bump
        late = bump and np.isin(fewer.frames.rows[bump.first :], strays.get(bump.camera, ())).any()
        if (
            strays
            and not late
            and ((better := account_of(fewer, known)).best.bump or not better.updated.misfit)
        ):
            account = better
            notes += [messages.set_aside(name, rows.lines[some]) for name, some in strays.items()]
    if account.best.bump and {*account.best.targets.values()} & {*TARGET_CHANGES[-2:]}:
        # A target that has gone far is linearised badly, and a bump can make up for that.
        steady = account_of(account.looks, known._replace(steady=True))
        account = account if steady.updated.misfit else steady
    knocks = 0
    for _ in looks.names:
        if (bump := account.best.bump) is None:
            break
        name, later = bump.camera, account.looks.since(*bump)
        line = rows.lines[later.frames.rows[bump.first, 0]]
        count = int(later.frames.showing(name).sum())
        placed = later.spare_values(name) >= SPARE_VALUES and later.can_place(name)
        since = account_of(later, known) if placed else None
        if since is None and account.chance_of_a_bump < PROBABLE:
            # It can be neither followed nor relied on, so it counts as any rival does.
            steady = account_of(account.looks, known._replace(steady=True))
            account = steady._replace(others=account.others)
            break
        # One last look may be a wrong one, unless the camera is known to be loose.
        if since is None or (count < 2 and name not in known.drifting and _differ(account, since)):
            doubts.append(messages.too_late(name, line, count))
            break
        drift = KNOCKED if name in known.drifting else TOUCHED
        knocks += account.best.bump_size.turn_rad > drift.turn_rad
        account = since
        notes.append(messages.moved_at(name, line))
    # Poses that are paired with the wrong images fit too, if enough is said to have changed.
    best = account.best
    if knocks and (knocks > 1 or best.lenses or {*best.targets} - {*known.renewed}):
        doubts.append(messages.misfit(looks.names))
    if best.unreached is not None:
        notes.append(messages.unreached(rows.lines[account.looks.frames.rows[best.unreached, 0]]))
    return account.averaged(known), notes, doubts


def _differ(one: Account, other: Account) -> bool:
    """Whether either would make the other's result wrong."""
    model, poses = other.model, {n: s.names.pose for n, s in other.model.sensors.items()}
    steps = {
        name: one.model.values[key].twist_from(model.values[key]) for name, key in poses.items()
    }
    expected_mm = min(accuracy_of(model, on_wrist).expected_mm for on_wrist in model.mounts)
    return math.hypot(expected_mm, *step_errors_mm(model, steps).values()) > WRONG * expected_mm


def _doubts(account: Account, renewed: list[bool], expected_mm: dict[bool, float]) -> list[Finding]:
    """The gravest first."""
    looks, best, doubts = account.looks, account.best, []
    if best.targets and not looks.model.is_oriented:
        return [messages.misplaced_light(float(lengths_of(best.offset_mm)), looks.names)]
    if account.updated.misfit and not best.bump:
        doubts.append(messages.misfit(account.moved or looks.names))
    doubts += [messages.ambiguous(name) for name in account.ambiguous]
    few = [name for name in account.moved if looks.spare_values(name) < SPARE_VALUES]
    doubts += [messages.always_fits(name) for name in few]
    doubts += [
        messages.unchecked(looks, on_wrist, pose) for on_wrist, pose in account.unchecked.items()
    ]
    doubts += [
        messages.measure_again(looks, on_wrist)
        for on_wrist in _untilted(account)
        if on_wrist in best.targets
    ]
    if renewed and len(looks.frames) == 1:  # One look may teach a target, but cost no accuracy.
        expected_mm = {each: accuracy_of(looks.model, each).expected_mm for each in expected_mm}
    if account.others and (rival := rival_of(best, account.others, account.model, expected_mm)):
        doubts.append(messages.two_causes(looks, best, rival, renewed))
    return doubts


def _untilted(account: Account) -> list[bool]:
    """The mounts whose cameras all moved, if the arm cannot tilt to show the target's place."""
    looks = account.looks
    mounts = [
        w for w in looks.model.mounts if (own := looks.names_on(w)) and {*own} <= {*account.moved}
    ]
    if not (mounts and looks.model.is_oriented and account.others):
        return []
    turns = np.vstack([looks.model.poses.flange2base.rotation, looks.frames.flange2base.rotation])
    return mounts if len(OpenDirections.of([turns], None).unknown) else []


def _unlocated_mm(account: Account) -> float:
    """By how much the arm misses where it now works, beyond what `locate` knows of."""
    looks, model = account.looks, account.looks.model
    if model.robot.chain is None or not looks.names_on(False):
        return 0.0
    basis, coefficients = looks.terms[looks.names[0]].robot_basis, model.values[ROBOT_ERROR]
    assert basis is not None
    known_mm = model.shift_mm(looks.frames.flange2base.apply(model.robot.anchor_mm))
    return float(lengths_of(basis[:, 3:] @ coefficients - known_mm).mean())
