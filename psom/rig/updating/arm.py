"""`adapt` and `check` from photographs of the arm, which cannot be remounted as a target can."""

from functools import cache, partial
from typing import NamedTuple

import numpy as np

from psom.errors import InputError
from psom.files import PathLike
from psom.rig.arm import diagnosis
from psom.rig.arm.inputs import Images, arm_rows, fixed_camera, views_of
from psom.rig.arm.kinematics import joints_give_the_flange
from psom.rig.arm.remeasuring import Measured, known_arm, measured
from psom.rig.arm.search import Found, found_near
from psom.rig.arm.views import ArmViews
from psom.rig.calibration import Calibration, Displacement, Investment
from psom.rig.findings import Code, Finding, lost_cameras, unsettled
from psom.rig.fitting.arm import with_the_arm
from psom.rig.io.arm_files import read_arm
from psom.rig.model.changes import ANYWHERE, SLID, STILL, TOUCHED, Change
from psom.rig.model.expected_error import accuracy_of
from psom.rig.model.known_arm import along_the_view_mm, best_pose_to_photograph
from psom.rig.model.rig_model import RigModel
from psom.rig.recording import Recording
from psom.rig.thresholds import COARSE_SHARE, MOST_PHOTOGRAPHS_TO_ADAPT, VAGUE
from psom.rig.tripods.messages import moved_by, unmoved
from psom.rig.updating import messages


class Sighting(NamedTuple):
    """What one camera's photographs show. It has no measurement if the arm was not found."""

    views: ArmViews
    rows: Recording
    measured: Measured | None
    notes: list[Finding]
    doubts: list[Finding]


def with_robot(calibration: Calibration | Investment, robot: PathLike | None) -> Calibration:
    """A model that knows this arm already keeps it, with the errors that it has learned."""
    if not isinstance(calibration, Calibration) or calibration.hand_eye is None:
        raise InputError(
            "Images of the arm need a model that was fitted to flange poses or to the arm itself, "
            "and this one is a light's."
        )
    if robot is None:
        return calibration
    arm = read_arm(robot)
    if calibration.arm is not None and calibration.arm.arm.urdf == arm.urdf:
        return calibration
    if calibration.recording is None:
        raise InputError("The model holds no recording to place the URDF by. Fit it with --robot.")
    return with_the_arm(calibration, calibration.recording, {}, arm)[0]


def sightings(
    calibration: Calibration, recording: Recording, images: Images
) -> dict[str, Sighting]:
    (known, model), result = known_arm(calibration), {}
    arm, rows = known.arm, arm_rows(known.arm, recording)
    are_checked = recording.orientation is not None and joints_give_the_flange(arm, rows)
    for name in images:
        lens = fixed_camera(model, name)[1]
        views, posed = views_of(arm, rows, name, images[name], lens, MOST_PHOTOGRAPHS_TO_ADAPT)
        views = views._replace(joints_are_checked=are_checked)
        was = known.as_seen(name, model.mount2cam(name))
        found = found_near(arm, views, was)
        if found.support.is_found:
            own = measured(known, model, name, views, found)
            notes, doubts = diagnosis.about_the_views(name, views, found, own.room_agrees)
            doubts += _unconfirmed(name, own, found, model)
            result[name] = Sighting(views, posed, own, notes, doubts)
            continue
        diagnosis.refuse_misread(arm, name, views, found, rows.source, was)
        text = (
            f"{diagnosis.not_found(name, views, found.support)} The camera may have moved far, or "
            "the arm is hidden or not where its joints say. Take "
            f"{'three' if views.size < 3 else 'more'} images, at very different poses."
        )
        result[name] = Sighting(views, posed, None, [], [Finding(Code.ARM_NOT_FOUND, text, [name])])
    return result


def adapted(
    before: Calibration, recording: Recording, images: Images
) -> tuple[Calibration, list[str]]:
    """With the cameras that the arm has placed."""
    (known, earlier), seen = known_arm(before), sightings(before, recording, images)
    notes = [note for each in seen.values() for note in each.notes]
    doubts = [doubt for each in seen.values() for doubt in each.doubts]
    found = {name: each.measured for name, each in seen.items() if each.measured is not None}
    poses, covariances = {}, {}
    for name, own in found.items():
        block = earlier.sensors[name].names.pose
        was = earlier.values[block], earlier.remeasured.get(name, 0.0)
        if (change := _change(before, name, own.change_from(*was))) is not STILL:
            poses[block], covariances[name], *_ = own.after(*was, change)
    model = earlier.moved(poses, covariances)
    moves = {
        n: Displacement.of_camera(earlier.mount2cam(n), model.mount2cam(n)) for n in covariances
    }
    accuracy = before.with_unsettled({}).accuracy(False)
    if moves:
        accuracy, along_mm = accuracy_of(model, False), along_the_view_mm(model, covariances)
        accuracy = accuracy._replace(expected_mm=float(np.hypot(accuracy.expected_mm, along_mm)))
        if accuracy.expected_mm > max(
            VAGUE * before.expected_mm, COARSE_SHARE * known.arm.reach_mm
        ):
            doubts.append(messages.vague(list(moves), accuracy.expected_mm))
    notes += [moved_by(n, moves[n]) if n in moves else unmoved(n) for n in found]
    notes += [messages.saw_nothing(name) for name in model.sensors if name not in images]
    worst = doubts[0].cameras[0] if doubts else next(iter(images))
    next_pose = cache(
        partial(best_pose_to_photograph, known, model, worst, seen[worst].views.joints_deg)
    )

    def all_notes() -> list[Finding]:
        if (pose := next_pose()) is None or not (doubts or moves):
            return notes
        return [
            *notes,
            messages.photograph_advice(model, pose, "next" if doubts else "for a better result"),
        ]

    lags_ms = {name: 1e3 * own.lag_s for name, own in found.items() if own.lag_s is not None}
    result = before.with_unsettled({}).with_model(
        model,
        earlier,
        **accuracy._asdict(),
        observations=max((each.rows for each in seen.values()), key=len),
        next_pose=next_pose,
        next_mm=lambda: None if (pose := next_pose()) is None else pose[:3],
        lag_ms={**before.lag_ms, **lags_ms},
        doubts=[*unsettled(before.doubts, found), *doubts],
        notes=all_notes,
        moves=moves,
        target_moves={},
    )
    unseen_mm = {name: mm for name, mm in before.unsettled_mm.items() if name not in found}
    return result.with_unsettled(unseen_mm), [name for name in found if not seen[name].doubts]


def _unconfirmed(name: str, own: Measured, found: Found, model: RigModel) -> list[Finding]:
    """With another moment's joints, one image fits a camera that has circled the base."""
    pose = model.values[model.sensors[name].names.pose]
    change = own.change_from(pose, model.remeasured.get(name, 0.0))
    if len(found.support.fitting_views) > 1 or own.room_agrees or change is STILL:
        return []
    if own.room_agrees is None and change.turn_rad <= SLID.turn_rad:
        return []
    text = (
        f"One image cannot settle where {name!r} stands. Either it has moved far, or the robot's "
        "base has moved, or the joints are not those of this image. Take two more, at other poses."
    )
    return [Finding(Code.UNCHECKED, text, [name])]


def _change(before: Calibration, name: str, likeliest: Change) -> Change:
    """A camera that is known to drift is measured anew, even if it has hardly moved."""
    if name in lost_cameras(before.doubts):
        return ANYWHERE
    is_drifting = any(name in doubt.cameras for doubt in before.doubts)
    return TOUCHED if likeliest is STILL and is_drifting else likeliest
