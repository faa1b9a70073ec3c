"""`adapt` for flange poses: cameras anywhere, restored from one look at the target or from more."""

from collections.abc import Mapping
from functools import cache, partial

import numpy as np

from psom.arrays import Floats
from psom.errors import InputError
from psom.rig import remounts
from psom.rig.calibration import Calibration, Placement
from psom.rig.learners import messages
from psom.rig.learners.mount_prior import unturned
from psom.rig.looks import Evidence, Fitted, Looks, Shift, as_model_saw, lags_ms
from psom.rig.model.next_look import best_look
from psom.rig.model.rig_model import RigModel
from psom.rig.recording import Recording
from psom.rig.solver.starts import FEWEST_POINTS
from psom.wording import length_text, point_text

_CHECKING_FREEDOM = 2  # With one, a second fault can hide the first.
_VAGUE, _FINE = 6.0, 0.005  # times the model's earlier error, and of the workspace's size
_ELSEWHERE = 2.5  # times the expected error, which the recorded poses seldom pass
_LOOK_AGAIN = (
    f"Look at {remounts.LOOKS_AFTER_A_REMOUNT} poses with different orientations, and adapt again "
    "with all of them."
)
_ASSUMED = (
    "Assumed, not checked: the target has not been remounted or moved. "
    f"{remounts.LOOKS_AFTER_A_REMOUNT} looks at different orientations would show that."
)
_MEASURE_AGAIN = "If it was, measure it and fit again: this arm cannot tilt to show where it sits."
_ASSUMED_UNTILTED = (
    "Assumed, not checked: the target has not been remounted or moved. Along an axis that the tool "
    "does not tilt, that would look just like a move of the cameras."
)


def restored_by_looks(before: Calibration, observations: Recording) -> Calibration:
    assert before.hand_eye is not None
    rows = as_model_saw(before.hand_eye, observations)
    seen = Looks.of(before.hand_eye, rows).thinned()
    notes: list[str] = []
    doubts: dict[str, str] = {}
    fit, moved = _explained(seen, rows, before, notes, doubts)
    if fit.misfit and (noisier := seen.with_own_noise(fit.belief.means))[1]:
        seen, doubts = noisier[0], {}
        notes = [
            f"The detections of {name!r} are {ratio:.2g} times as noisy as in the fit."
            for name, ratio in noisier[1].items()
        ]
        fit, moved = _explained(seen, rows, before, notes, doubts)
    for name in moved:
        if fit.misfit:
            cause = (
                "A pose or a detection is wrong, the lens has changed, or the target was remounted."
            )
            doubts.setdefault(
                name, f"No place of {name!r} explains what it saw. {cause} {_LOOK_AGAIN}"
            )
        elif seen.freedom(name) < _CHECKING_FREEDOM:
            doubts.setdefault(
                name, f"Nothing checks {name!r}: what it saw always fits. Add one more pose."
            )
    notes += [messages.unmoved(name) for name in seen.names if name not in moved]
    notes += [
        f"Camera {name!r} saw nothing, so it is left where it was. If it moved, let it look too."
        for name in seen.model.sensors
        if name not in seen.names
    ]

    model = seen.model.believing(fit.belief)
    result = Calibration.of_flange_poses(model)
    size_mm = result.extent_mm.max()
    if moved and not result.expected_mm <= max(_VAGUE * before.expected_mm, _FINE * size_mm):
        doubts.setdefault(moved[0], messages.vague(moved[0], result.expected_mm))
    if model.robot.chain is not None and len(model.wrist) < len(model.sensors):
        miss_mm = float(np.linalg.norm(model.unlocated_mm(seen.frames), axis=1).mean())
        if miss_mm > _ELSEWHERE * result.expected_mm:
            result = result.amended(expected_mm=float(np.hypot(result.expected_mm, miss_mm)))
            notes.append(
                "The arm works in another region or configuration than in the fit. `project` "
                "allows for that by the joints. `locate` cannot, and misses here by "
                f"{length_text(miss_mm)}: for it, record poses here and fit again."
            )
    placements = dict(before.placements)
    for name in seen.names:
        placements[name] = Placement(np.zeros((0, 0, 0)), (doubts[name],) if name in doubts else ())
    earlier = {doubt for placement in before.placements.values() for doubt in placement.doubts}
    own = dict.fromkeys(doubt for placement in placements.values() for doubt in placement.doubts)
    next_pose = cache(partial(best_look, model, moved or seen.names, seen.frames.flange2base))
    purpose = "next" if doubts else "for a better result"
    return result.amended(
        recording=before.recording,
        observations=observations,
        placements=placements,
        next_pose=next_pose,
        next_mm=lambda: next_pose()[:3],
        lag_ms={**before.lag_ms, **lags_ms(model, seen.names if seen.lags else ())},
        doubts=[*(doubt for doubt in before.doubts if doubt not in earlier), *own],
        notes=lambda: [*notes, look_advice(next_pose(), purpose)],
    )


def look_advice(pose: Floats, purpose: str) -> str:
    return (
        f"The best pose to look at {purpose} is {point_text(pose[:3])}, with the quaternion "
        f"{point_text(pose[3:], '', 4)}."
    )


def _explained(
    seen: Looks,
    rows: Recording,
    before: Calibration,
    notes: list[str],
    doubts: dict[str, str],
    again: bool = True,
) -> tuple[Fitted, list[str]]:
    """The simplest change that explains the looks, and the cameras that it concerns."""
    evidence = seen.evidence()
    doubted = {name for name, placement in before.placements.items() if placement.doubts}
    shifts = {name: evidence.shift(name) for name in seen.names}
    moved = [name for name in seen.names if name in doubted or not shifts[name].stays]
    for name in (name for name in moved if not seen.can_place(name)):
        raise InputError(
            f"{rows.source}: camera {name!r} has moved, and it takes {FEWEST_POINTS} points, "
            f"not all on one line, to place it. It saw {seen.frames.seen(name).sum()}. "
            + look_advice(best_look(seen.model, [name], seen.frames.flange2base), "next")
        )
    fit = evidence.updated(
        {seen.pose_of(n): None if n in doubted else shifts[n].prior for n in moved}
    )
    if remounted := _remounted(seen, evidence, shifts, fit, moved, before, notes, doubts):
        return remounted, moved
    if not fit.misfit or not again:
        return fit, moved or (seen.names if fit.misfit else [])
    more_notes: list[str] = []
    fewer = _latest_that_agree(seen, evidence, rows, more_notes, doubts)
    if fewer is not seen:
        better, changed = _explained(fewer, rows, before, more_notes, doubts, again=False)
        if not better.misfit:
            notes += more_notes
            return better, list(dict.fromkeys([*changed, *doubts]))
    return fit, moved or seen.names


def _remounted(
    seen: Looks,
    evidence: Evidence,
    shifts: Mapping[str, Shift],
    held: Fitted,
    moved: list[str],
    before: Calibration,
    notes: list[str],
    doubts: dict[str, str],
) -> Fitted | None:
    """The fit with a target's new place, if the looks show one; a doubt if they only hint at it."""
    groups = remounts.suspects(seen, moved)
    few = not seen.has_orientations(remounts.LOOKS_AFTER_A_REMOUNT)
    untilted = len(unturned([seen.frames.flange2base.rotation])) > 0
    cannot_tilt = untilted and len(unturned([seen.model.looks.flange2base.rotation])) > 0
    if (
        groups
        and len(seen.frames) > 1
        and (found := remounts.refitted(seen, evidence, groups, moved))
    ):
        fit, names = found
        if cannot_tilt:
            doubts |= dict.fromkeys(
                names, f"The target seems to have been remounted. {_MEASURE_AGAIN}"
            )
            return held
        if remounts.could_be_a_bump(seen, evidence, fit):
            cause = "Either a camera moved between the looks, or the target was remounted."
            doubts |= dict.fromkeys(names, f"{cause} {_LOOK_AGAIN}")
            return held
        notes += dict.fromkeys(_remount_text(seen.model, fit, name) for name in names)
        doubts |= dict.fromkeys(names if few else (), f"The target was remounted. {_LOOK_AGAIN}")
        return fit
    for names in () if held.misfit else groups:
        stayed = remounts.witnesses(seen, shifts, names, before.expected_mm)
        if not few:
            choices = [stayed] if stayed else remounts.barely_moved(shifts, names)
            stayed = remounts.could_have_stayed(seen, evidence, moved, choices, held)
        if stayed:
            cause = f"as {messages.listed(list(map(repr, stayed)))} would then not have moved"
            advice = _LOOK_AGAIN if few else "Add looks that are tilted further."
            advice = _MEASURE_AGAIN if cannot_tilt else advice
            doubts |= dict.fromkeys(
                names, f"The target seems to have been remounted, {cause}. {advice}"
            )
        elif few or untilted:
            assumed = _ASSUMED if few and not cannot_tilt else _ASSUMED_UNTILTED
            notes += [assumed] * (assumed not in notes)
    return None


def _latest_that_agree(
    seen: Looks, evidence: Evidence, rows: Recording, notes: list[str], doubts: dict[str, str]
) -> Looks:
    """Without the frames before a camera's last move, and without stray detections."""
    for name in seen.names if len(seen.frames) > 1 else ():
        if not evidence.shift(name).misfit or (first := seen.first_since_move(name)) is None:
            continue
        later, line = seen.since(name, first), rows.lines[seen.frames.rows[first, 0]]
        count = int(later.frames.showing(name).sum())
        if count < 2 or later.freedom(name) < _CHECKING_FREEDOM or not later.can_place(name):
            doubts[name] = messages.too_late(name, np.full(count, line))
        else:
            seen = later
            notes.append(messages.moved_at(name, line))
    fewer, strays = seen.without_outliers()
    notes += [messages.set_aside(name, rows.lines[some]) for name, some in strays.items()]
    return fewer if strays else seen


def _remount_text(model: RigModel, fit: Fitted, camera: str) -> str:
    sensor = model.sensors[camera]
    twist = fit.belief.means[sensor.names.target].twist_from(model.values[sensor.names.target])
    turn_deg, shift_mm = np.degrees(np.linalg.norm(twist[:3])), float(np.linalg.norm(twist[3:]))
    turn = f"{turn_deg:.2g}° and " if model.has_points or not sensor.optics else ""
    return (
        f"The target was {'moved in the room' if sensor.on_wrist else 'remounted'}, "
        f"by {turn}{length_text(shift_mm)}. Its new place was fitted."
    )
