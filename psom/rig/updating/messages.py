"""What `adapt` says of its looks."""

from collections.abc import Collection, Iterator, Mapping, Sequence

from psom.arrays import Floats
from psom.rig.calibration import Displacement
from psom.rig.findings import Code, Finding
from psom.rig.geometry.poses import Pose
from psom.rig.model.changes import STILL
from psom.rig.model.rig_model import RigModel
from psom.rig.solver.pnp import FEWEST_POINTS
from psom.rig.solver.robust import lengths_of
from psom.rig.thresholds import CERTAIN
from psom.rig.tripods.messages import misplaced_light as _misplaced_light
from psom.rig.tripods.messages import moved_at as moved_at
from psom.rig.tripods.messages import moved_by, unmoved
from psom.rig.tripods.messages import set_aside as set_aside
from psom.rig.tripods.messages import too_late as too_late
from psom.rig.updating.evidence import moved_cameras
from psom.rig.updating.explanations import Explanation
from psom.rig.updating.looks import Looks
from psom.rig.updating.restoring import Account
from psom.rig.updating.rivals import Rival
from psom.rig.updating.targets import ORIENTATIONS_FOR_A_MOUNT, target_move
from psom.wording import length_text, listed, number_text, point_text

_WHERE = "on the tool", "in the room"
_LOOK_AGAIN = (
    f"look at {ORIENTATIONS_FOR_A_MOUNT} poses that are tilted 20° apart about two axes, and adapt "
    "again from the earlier model with all of them"
)
_FIXED_MARK = "locate a fixed mark whose position you know"
VOUCH = "If you know that the target was not touched, give --target-untouched."
UNTILTED = Finding(
    Code.ASSUMED,
    "Assumed, not checked: the target has not slid along an axis that the tool does not tilt. That "
    "would look just like a move of the cameras.",
)


def look_advice(model: RigModel, pose: Floats, purpose: str) -> Finding:
    if not model.is_oriented:
        return Finding(
            Code.ADVICE, f"The best point to observe {purpose} is {point_text(pose[:3])}."
        )
    return Finding(
        Code.ADVICE,
        f"The best pose to look at {purpose} is {point_text(pose[:3])}, with the quaternion "
        f"{point_text(pose[3:], '', 4)}.",
    )


def photograph_advice(model: RigModel, pose: Floats, purpose: str) -> Finding:
    """For one of the model's poses, which have joints."""
    assert model.poses.joints_deg is not None
    nearest = lengths_of(model.poses.flange2base.translation_mm - pose[:3]).argmin()
    return Finding(
        Code.ADVICE,
        f"The best pose to photograph {purpose} has the joints "
        f"{point_text(model.poses.joints_deg[nearest], 'deg')}, and the flange at "
        f"{point_text(pose[:3])}.",
    )


def too_few_points(source: str, looks: Looks, name: str, advised: Floats) -> str:
    fewer = " To adapt from fewer, record a board, or the several set-ups that `psom plan` lists."
    count = looks.frames.seen(name).sum()
    saw = f"{count}, nearly on one line" if count >= FEWEST_POINTS else f"{count}"
    return (
        f"{source}: camera {name!r} has moved, and it takes {FEWEST_POINTS} points, not all on one "
        f"line, to place it. It saw {saw}. "
        f"{look_advice(looks.model, advised, 'next')}{fewer * (not looks.model.is_oriented)}"
    )


def changes(
    account: Account,
    renewed: Collection[bool],
    moves: Mapping[str, Displacement],
    target_moves: Mapping[bool, Displacement],
) -> Iterator[Finding]:
    """How far each thing has moved, and what has not."""
    looks, model = account.looks, account.looks.model
    for name in model.sensors:
        if name in moves:
            yield moved_by(name, moves[name])
        elif name in looks.names:
            yield unmoved(name)
        else:
            yield saw_nothing(name)
    for name in account.best.lenses:
        was, now = (each.cameras[name].lens.fx_px for each in (model, account.model))
        text = (
            f"The focal length of {name!r} has changed by {now / was - 1:+.2%}, and was refitted."
        )
        yield Finding(Code.LENS_CHANGED, text, [name])
    for on_wrist in account.best.prints:
        was, now = (each.target_scale(on_wrist) for each in (model, account.model))
        text = f"The target's size has changed by {now / was - 1:+.2%}, and was refitted."
        yield Finding(Code.OTHER_TARGET, text)
    for on_wrist, move in target_moves.items():
        yield target_moved(account, on_wrist, move)
    for on_wrist in renewed:
        yield Finding(
            Code.OTHER_TARGET,
            f"These are the points of another target, {_WHERE[on_wrist]}. Its place was fitted, "
            "and the new model expects it in place of the earlier one.",
        )


def saw_nothing(name: str) -> Finding:
    text = f"Camera {name!r} saw nothing, so it is left where it was. If it moved, let it look too."
    return Finding(Code.UNSEEN, text, [name])


def noisier(name: str, ratio: float) -> Finding:
    text = f"The detections of {name!r} are {number_text(ratio, 2)} times as noisy as in the fit."
    return Finding(Code.NOISIER, text, [name])


def unreached(line: int) -> Finding:
    text = (
        f"In the look from line {line}, the arm seems not to have been at its recorded pose, so "
        "that look counts less. Let the arm settle before each image."
    )
    return Finding(Code.OUTLIERS, text, lines=[line])


def works_elsewhere(miss_mm: float) -> Finding:
    return Finding(
        Code.EXTRAPOLATED,
        "The arm works in another region or configuration than in the fit. `project` allows for "
        f"that by the joints. `locate` cannot, and misses here by {length_text(miss_mm)}: for it, "
        "record poses here and fit again.",
    )


def misfit(names: Sequence[str]) -> Finding:
    return Finding(
        Code.MISFIT,
        f"No place of {_named(names)} explains what was seen. A pose or a detection is wrong, "
        "poses are paired with the wrong images, the cameras are swapped, or a lens has changed. "
        "Check those, and observe again.",
        names,
    )


def ambiguous(name: str) -> Finding:
    return Finding(
        Code.AMBIGUOUS,
        f"Camera {name!r} has two solutions: so small and flat a target looks the same when it is "
        "tilted the other way. Add a look at another pose.",
        [name],
    )


def always_fits(name: str) -> Finding:
    text = f"Nothing checks {name!r}: what it saw always fits. Add one more pose."
    return Finding(Code.UNCHECKED, text, [name])


def vague(names: Sequence[str], expected_mm: float, tilts_help: bool = False) -> Finding:
    advice = _LOOK_AGAIN.capitalize() if tilts_help else "Add observations that lie far apart"
    return Finding(
        Code.VAGUE,
        f"What was observed places {_named(names)} too poorly: expect errors of "
        f"{length_text(expected_mm)}. {advice}.",
        names,
    )


def misplaced_light(length_mm: float, names: Sequence[str]) -> Finding:
    doubt = _misplaced_light(length_mm, None, names)
    return Finding(doubt.code, f"{doubt} {VOUCH}", names)


def unchecked(looks: Looks, on_wrist: bool, target: Pose) -> Finding:
    """`target` is where it would be if a camera had not moved."""
    model, names = looks.model, looks.names_on(on_wrist)
    move = Displacement.of_target(model.values[model.target_block(on_wrist)], target)
    return Finding(
        Code.UNCHECKED,
        f"Nothing checks that the target is where it was. Either {_named(names)} moved, or the "
        f"target was remounted or moved {_WHERE[on_wrist]}, by as much as {move}. To tell which, "
        f"{_LOOK_AGAIN}. {VOUCH}",
        names,
    )


def measure_again(looks: Looks, on_wrist: bool) -> Finding:
    return Finding(
        Code.NEEDS_A_MEASUREMENT,
        f"The target {_WHERE[on_wrist]} and the cameras have all moved, and this arm cannot tilt "
        "to show where the target now sits: measure it and fit again.",
        looks.names_on(on_wrist),
    )


def two_causes(looks: Looks, best: Explanation, rival: Rival, renewed: Collection[bool]) -> Finding:
    other, model = rival.explanation, looks.model
    mounts = [
        each for each in model.mounts if each in {*best.targets, *other.targets}
    ] or model.mounts
    names = [name for on_wrist in mounts for name in looks.names_on(on_wrist)]
    advice = f"To tell which, {_LOOK_AGAIN if model.is_oriented else _FIXED_MARK}."
    if best.bump or other.bump:
        advice = "To tell which, observe again while nothing is touched."
    elif best.unreached != other.unreached:
        advice = f"To tell which, {_LOOK_AGAIN}. Let the arm settle before each image."
    elif not renewed:
        advice += f" {VOUCH}"
    first = "These are the points of another target. " * bool(renewed)
    code = Code.OTHER_TARGET if renewed else Code.TARGET_MOVED if best.targets else Code.UNCHECKED
    return Finding(code, f"{first}{either(looks, best, rival, renewed)} {advice}", names)


def either(looks: Looks, best: Explanation, rival: Rival, renewed: Collection[bool]) -> str:
    return (
        f"Either {_cause(looks, best, renewed)}, or {_cause(looks, rival.explanation, renewed)}. "
        "The observations fit both, and the second would put positions about "
        f"{length_text(rival.harm_mm)} off."
    )


def target_moved(account: Account, on_wrist: bool, move: Displacement) -> Finding:
    how = "moved in the room" if on_wrist else "remounted"
    size = move if account.looks.model.target(on_wrist).shows_its_turn else length_text(move.mm)
    text = f"The target was {how}, by {size}. Its new place was fitted."
    if (chance := account.chance_that_a_target_moved) <= CERTAIN:
        text = (
            f"The target may have moved by {size}, with a probability of {chance:.0%}. Its place "
            "was fitted again."
        )
    return Finding(Code.TARGET_MOVED, text)


def _cause(looks: Looks, explanation: Explanation, renewed: Collection[bool]) -> str:
    model, causes = looks.model, []
    for on_wrist in (each for each in explanation.targets if each not in renewed):
        if not model.is_oriented:
            shown = length_text(float(lengths_of(explanation.offset_mm)))
            known = not moved_cameras(explanation.cameras)
            causes.append(f"the light is {f'{shown} ' * known}off its stated place")
            continue
        move = target_move(model, on_wrist, explanation.values)
        known = STILL in [explanation.cameras[name] for name in looks.names_on(on_wrist)]
        causes.append(
            f"the target was remounted or moved {_WHERE[on_wrist]}{f' by {move}' * known}"
        )
    causes += ["the target is a print of another size"] * bool(explanation.prints)
    if moved := moved_cameras(explanation.cameras):
        causes.append(f"{_named(moved)} moved")
    if explanation.cell.name != STILL.name:
        causes.append("the robot's base or all fixed cameras moved as one")
    if explanation.bump:
        again = " again" * (explanation.bump.camera in moved)
        causes.append(f"{explanation.bump.camera!r} moved{again} between the looks")
    if explanation.unreached is not None:
        number, count = explanation.unreached + 1, len(looks.frames)
        causes.append(f"the arm was not at its recorded pose in look {number} of {count}")
    return listed(causes) if causes else "no camera moved"


def _named(names: Sequence[str]) -> str:
    return f"camera{'s' * (len(names) > 1)} {listed(map(repr, names))}"
