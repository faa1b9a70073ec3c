"""Is a calibration still right, and which camera moved?"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from psom.arrays import Flags, Floats
from psom.errors import InputError
from psom.files import PathLike
from psom.rig.bundle.conversion import rig_model_of
from psom.rig.calibration import Calibration, as_calibration
from psom.rig.diagnosis.orientations import refuse_other_orientations
from psom.rig.findings import Code, Finding
from psom.rig.geometry.resection import is_seen
from psom.rig.locating import locate, project
from psom.rig.locating.statuses import DOUBTED, OK
from psom.rig.model.changes import STILL, TOUCHED, Change
from psom.rig.model.expected_error import AtPoints, error_per_step
from psom.rig.model.joint_map import TURN_DEG, coordinates_at
from psom.rig.recording import JOINTS, POSITION, Recording, as_recording
from psom.rig.solver.robust import gross, lengths_of, median
from psom.rig.solver.uncertainty import ROUND_ERROR
from psom.rig.thresholds import CERTAIN, HARMFUL_SIGMAS
from psom.rig.updating.evidence import Evidence
from psom.rig.updating.looks import Looks, lags_ms
from psom.rig.updating.targets import ORIENTATIONS_FOR_A_MOUNT, with_other_targets
from psom.wording import length_text, listed

if TYPE_CHECKING:
    from psom.rig.arm.inputs import Images

_ROWS_TO_COMPARE = 3


class CameraCheck(NamedTuple):
    """The median distance between where a camera saw the target and where the model expects it.

    If it moved among the observations, only those since then count. `miss_mm` is the same residual
    as a shift of the target; only it includes a measured depth.
    """

    observations: int
    miss_px: float
    miss_mm: float
    moved: bool


@dataclass(frozen=True, eq=False)
class Check:
    """The outcome of `check`.

    Attributes:
        passed: the mean errors of positions and joints are within the tolerance, no camera has
            moved by more than that, and at least one row fixed a position.
        errors_mm: per observation, from the located to the recorded position. Where the pixels
            fix no position it is the largest camera's miss, a lower bound; NaN if none saw it.
        joints_mm: the mean error of the located joints, as a shift of the light; NaN without any.
        worst_line: the line of the observation with the largest error; 0 for images of the arm.
        cameras: those that saw any observation.
        notes: what could not be checked, and what to do about a failure.
        lag_ms: if the robot was moving, each camera's lag, which was allowed for.
    """

    passed: bool
    tolerance_mm: float
    mean_mm: float
    worst_mm: float
    worst_line: int
    errors_mm: Floats
    joints_mm: float
    cameras: dict[str, CameraCheck]
    notes: tuple[Finding, ...]
    lag_ms: dict[str, float]

    @property
    def moved(self) -> tuple[str, ...]:
        return tuple(name for name, camera in self.cameras.items() if camera.moved)


def check(
    calibration: Calibration,
    observations: Recording,
    tolerance_mm: float,
    *,
    images: "Images | None" = None,
    robot: PathLike | None = None,
) -> Check:
    """Compare the mean error of `locate` on fresh observations with a tolerance.

    The observations must not be those that the calibration was adapted from: these always fit.
    `images` of the arm and `robot` are as for `adapt`. With a target in view too, both must pass.
    """
    calibration, rows = as_calibration(calibration), as_recording(observations)
    if not 0 < tolerance_mm < math.inf:
        raise InputError(f"The tolerance must be a positive number of mm, not {tolerance_mm:g}.")
    if images:
        by_the_arm = _by_the_arm(calibration, rows, tolerance_mm, images, robot)
        if not any(is_seen(read).any() for read in rows.readings.values()):
            return by_the_arm
        return _both(by_the_arm, check(calibration, rows, tolerance_mm))
    if not (model := rig_model_of(calibration)).is_oriented:
        refuse_other_orientations(calibration, rows)
    looks = _with_known_lags(Looks.of(model, rows))
    if with_other_targets(looks, rows)[1]:
        raise InputError(
            f"{rows.source} has the points of another target than the model's. Check with that "
            "one, or first let `psom adapt` learn this one."
        )
    model, frames = looks.model, looks.frames
    residuals = {name: term.residuals(model.values)[..., :3] for name, term in looks.terms.items()}
    errors_mm, used = np.full(len(rows), np.nan), frames.rows >= 0
    at_points = AtPoints(model, frames, residuals)
    errors_mm[frames.rows[used]] = lengths_of(at_points.errors_mm())[used]
    fixed, joints_mm = True, np.nan
    if calibration.hand_eye is None and not looks.lags:
        fixed, joints_mm = _as_located(calibration, rows, errors_mm)
    code = project(calibration, rows).code
    placed = (code == OK) | (code == DOUBTED)
    outside = ~placed & np.isfinite(errors_mm)

    cameras, unsettled, moves = {}, [], _MoveTests(looks)
    for name, own in residuals.items():
        seen, misses_mm = frames.seen(name), lengths_of(at_points.errors_mm([name]))
        harmful_mm = HARMFUL_SIGMAS * _usual_mm(calibration, name)
        inside = seen & placed[frames.rows]
        judged = inside if inside.any() else seen
        since = inside & moves.frames_since(name, median(misses_mm[judged]) > harmful_mm)[:, None]
        if not since.any() and inside.sum() > 1 == inside.shape[1]:
            last = np.flatnonzero(judged)[-1]  # A move's first row is an outlier.
            since[last] = gross(lengths_of(own[last, :, :2]) / calibration.noise_px)
        if since.sum() == 1 < judged.sum():
            if misses_mm[since].item() > tolerance_mm:
                unsettled.append(_last_row(name, rows.lines[frames.rows[since].item()]))
            since[:] = False
        moved = since.any() and median(misses_mm[since]) > harmful_mm
        counted = since if moved else judged
        miss_px = median(lengths_of(own[counted][:, :2])) if name in model.cameras else np.nan
        cameras[name] = CameraCheck(
            int(counted.sum()), miss_px, median(misses_mm[counted]), bool(moved)
        )

    notes = [_unchecked(name) for name in model.sensors if name not in residuals]
    if outside.any():
        text = (
            f"{outside.sum():,} of {len(rows):,} observations lie outside the calibrated "
            f"workspace, first on line {rows.lines[outside][0]}. The model can only "
            "extrapolate there. Are their unit and frame those of the recording?"
        )
        notes.append(Finding(Code.EXTRAPOLATED, text))
    mean_mm, worst = float(np.nanmean(errors_mm)), int(np.nanargmax(errors_mm))
    # Many steady cameras can hide a moved one in the mean.
    largest_mm = max([mean_mm, *(camera.miss_mm for camera in cameras.values() if camera.moved)])
    if largest_mm > tolerance_mm and placed.any():
        notes.append(Finding(Code.ADVICE, advice(calibration, cameras)))
    elif joints_mm > tolerance_mm:
        text = (
            f"The positions pass, but the joints miss by {length_text(joints_mm)}. Record them on "
            "a denser lattice, as with `psom plan --joint-nodes 5`, in the same arm configuration."
        )
        notes.append(Finding(Code.JOINTS, text))
    elif not fixed:
        text = "No observation has enough pixels to fix a position, so it cannot pass."
        notes.append(Finding(Code.UNCHECKED, text))
    elif calibration.observations is not None and len(rows) < _ROWS_TO_COMPARE:
        text = "This proves nothing if the model was adapted from the same observations."
        notes.append(Finding(Code.UNCHECKED, text))
    return Check(
        bool(np.fmax(largest_mm, joints_mm) <= tolerance_mm and fixed and not unsettled),
        tolerance_mm,
        mean_mm,
        float(errors_mm[worst]),
        int(rows.lines[worst]),
        errors_mm,
        joints_mm,
        cameras,
        (*notes, *unsettled),
        lags_ms(model, looks.names if looks.lags else ()),
    )


def _by_the_arm(
    calibration: Calibration,
    rows: Recording,
    tolerance_mm: float,
    images: "Images",
    robot: PathLike | None,
) -> Check:
    """The errors are those that the cameras' measured steps cause over the workspace."""
    from psom.rig.updating import arm  # A look at a board does not pay for this import.

    calibration = arm.with_robot(calibration, robot)
    model, seen = rig_model_of(calibration), arm.sightings(calibration, rows, images)
    notes = [finding for each in seen.values() for finding in (*each.doubts, *each.notes)]
    per_step, probes_mm = error_per_step(model, False), model.coverage[False].probes_mm
    cameras, shifts_mm, unsure_mm2, lag_ms = {}, np.zeros_like(probes_mm), 0.0, dict[str, float]()
    for name, (views, _, measured, *_) in seen.items():
        if measured is None:
            cameras[name] = CameraCheck(views.size, np.nan, np.nan, False)
            continue
        sensor = model.sensors[name]
        was = model.values[sensor.names.pose], model.remeasured.get(name, 0.0)
        change = measured.change_from(*was, odds=1 / (1 - CERTAIN))
        pose, covariance, lag_s, *_ = measured.after(*was, TOUCHED if change is STILL else change)
        own_mm = per_step[name] @ pose.twist_from(was[0])
        now = model.moved({sensor.names.pose: pose}, {})
        apart = now.bare_readings(name, probes_mm) - model.bare_readings(name, probes_mm)
        miss_px, miss_mm = median(lengths_of(apart[:, :2])), median(lengths_of(own_mm))
        moved = change is not STILL and miss_mm > HARMFUL_SIGMAS * calibration.expected_mm
        cameras[name] = CameraCheck(views.size, miss_px, miss_mm, bool(moved))
        shifts_mm += own_mm
        unsure_mm2 += np.vdot(per_step[name] @ covariance, per_step[name]) / len(probes_mm)
        lag_ms |= {} if lag_s is None else {name: 1e3 * lag_s}
    is_doubted = any(each.doubts for each in seen.values())
    is_found = all(each.measured is not None for each in seen.values())
    errors_mm = np.hypot(lengths_of(shifts_mm), calibration.with_unsettled({}).expected_mm)
    errors_mm = errors_mm if is_found else errors_mm * np.nan
    mean_mm, unsure_mm = float(errors_mm.mean()), float(ROUND_ERROR * unsure_mm2) ** 0.5
    if mean_mm > tolerance_mm and any(camera.moved for camera in cameras.values()):
        notes.append(Finding(Code.ADVICE, "Restore it with `psom adapt`, from these images."))
    elif mean_mm > tolerance_mm:
        notes.append(Finding(Code.ADVICE, advice(calibration, cameras)))
    elif unsure_mm > tolerance_mm:
        text = (
            f"These images place the cameras only to {length_text(unsure_mm)}, so they cannot show "
            "that the tolerance is met. Add images at other poses, or check with a board."
        )
        notes.append(Finding(Code.UNCHECKED, text))
    notes += [_unchecked(name) for name in model.sensors if name not in images]
    posed = max((each.rows for each in seen.values()), key=len)
    passed = bool(np.maximum(mean_mm, unsure_mm) <= tolerance_mm) and not is_doubted
    figures = mean_mm, float(errors_mm.max()), 0, np.full(len(posed), mean_mm), np.nan
    return Check(passed, tolerance_mm, *figures, cameras, tuple(notes), lag_ms)


def _both(by_the_arm: Check, by_the_target: Check) -> Check:
    """The arm says which cameras moved. If none did and the target misses, the target moved."""
    still = [n for n, each in by_the_arm.cameras.items() if each.miss_mm >= 0 and not each.moved]
    notes = [note for note in by_the_target.notes if not {*note.cameras} & {*by_the_arm.cameras}]
    if blamed := [name for name in by_the_target.moved if name in still]:
        text = (
            f"The arm shows that {listed(map(repr, blamed))} did not move, so the target did. "
            "`psom adapt` fits its new place from the same look and images."
        )
        notes = [Finding(Code.TARGET_MOVED, text), *(n for n in notes if n.code != Code.ADVICE)]
    own = [note for note in by_the_arm.notes if note.code not in (Code.UNSEEN, Code.ADVICE)]
    return replace(
        by_the_target,
        passed=by_the_target.passed and (by_the_arm.passed or not (own or by_the_arm.moved)),
        cameras=by_the_target.cameras | by_the_arm.cameras,
        notes=(*own, *notes),
    )


def _unchecked(name: str) -> Finding:
    text = f"Camera {name!r} saw no observation, so it was not checked."
    return Finding(Code.UNSEEN, text, [name])


def _with_known_lags(looks: Looks) -> Looks:
    """They are fitted with the cameras free, so that a move is not taken for a lag."""
    if not looks.lags:
        return looks
    model, few = looks.model, looks.thinned()
    values = few.solved({few.pose_of(name): few.placed(name)[0] for name in few.names})
    values = {name: values[name] for name in model.values}
    belief = Evidence.of(few, values).updated(dict.fromkeys(map(few.pose_of, few.names))).belief
    lags = {
        lag: (belief.means[lag], belief.marginal([lag]).covariance[0] ** 0.5) for lag in looks.lags
    }
    return Looks(model.believing(model.belief.forgetting(lags)), looks.frames)


def _as_located(calibration: Calibration, rows: Recording, errors_mm: Floats) -> tuple[bool, float]:
    """Set the errors of the rows that `locate` places. Returns if any is, and the joints' error."""
    sizes = rig_model_of(calibration).sizes
    pixels = {name: np.full((len(rows), size), np.nan) for name, size in sizes.items()}
    for name, seen in rows.pixels.items():
        pixels[name][:, : seen.shape[1]] = seen
    located = locate(calibration, pixels)
    own_mm = lengths_of(located.position_mm - rows.position_mm)
    np.copyto(errors_mm, own_mm, where=np.isfinite(own_mm))
    return bool(np.isfinite(own_mm).any()), _joints_mm(calibration, located.joints_deg, rows)


class _MoveTests:
    """Whether each camera has moved among the looks, or before them."""

    def __init__(self, looks: Looks) -> None:
        self._frames, self._few = looks.frames, looks.thinned()

    def frames_since(self, name: str, misses: bool) -> Flags:
        """Those after its move. A move before them all is tested only if most of them miss."""
        frames, few = self._frames, self._few
        if len(few.frames) > 1 and (first := few.first_since_move(name, from_the_model=True)):
            return np.cumsum(frames.rows[:, 0] == few.frames.rows[first, 0]) > 0
        return np.full(len(frames), misses and self._changes[name] is not STILL)

    @cached_property
    def _changes(self) -> dict[str, Change]:
        evidence = Evidence.of(self._few, self._few.model.values)
        return evidence.camera_changes({}, odds=1 / (1 - CERTAIN))


def _usual_mm(calibration: Calibration, name: str) -> float:
    """By how much a camera that has not moved misses a point."""
    if (model := rig_model_of(calibration)).is_oriented:
        return calibration.expected_mm
    return calibration.noise_px * model.sensors[name].mm_per_unit(model.values)


def _last_row(name: str, line: int) -> Finding:
    text = (
        f"Line {line}, the last, is far off for camera {name!r}. Either it is wrong, or the camera "
        "just moved: observe two more."
    )
    return Finding(Code.MOVED_LATE, text, [name], [line])


def _joints_mm(
    calibration: Calibration, found_deg: Floats | None, observations: Recording
) -> float:
    recorded_deg = observations.joints_deg
    if found_deg is None or recorded_deg is None or recorded_deg.shape != found_deg.shape:
        return np.nan
    errors_deg = (found_deg - recorded_deg + TURN_DEG / 2) % TURN_DEG - TURN_DEG / 2
    if not (known := np.isfinite(errors_deg).all(axis=1)).any():
        return np.nan
    joints = calibration.joint_map or calibration
    at = coordinates_at(joints, observations.position_mm[known])
    jacobians = joints.jacobian(np.clip(np.nan_to_num(at), *joints.lattice.bounds.T))
    shift_mm = jacobians[POSITION] @ np.linalg.pinv(jacobians[JOINTS]) @ errors_deg[known, :, None]
    return float(np.linalg.norm(shift_mm, axis=(1, 2)).mean())


def advice(calibration: Calibration, cameras: dict[str, CameraCheck]) -> str:
    moved = [camera.moved for camera in cameras.values()]
    if not any(moved):
        expected_mm = calibration.expected_mm
        own = f", whose expected error is {length_text(expected_mm)}" if expected_mm > 0 else ""
        return (
            "No camera misses by more than its noise. Look at the worst row; otherwise the "
            f"tolerance is too tight for this model{own}."
        )
    causes = (
        "If no camera was touched, the robot's base, its tool or the target has moved, or the "
        "pixel columns are mixed up."
    )
    if not (calibration.investment or calibration.cameras or calibration.hand_eye):
        return "Record and fit again." + f" {causes}" * all(moved)
    model = rig_model_of(calibration)
    few = (
        "one look at the target"
        if model.has_points
        else "four or more points spread over the workspace"
    )
    if not all(moved):
        return (
            f"Restore it with `psom adapt`, from {few}. The camera that has not moved checks the "
            "target."
        )
    if not model.is_oriented:
        return (
            f"{causes} Check the light's place on the tool. Then restore it with `psom adapt`, "
            f"from {few}."
        )
    return (
        f"{causes} `psom adapt` tells a moved camera from a moved target by "
        f"{ORIENTATIONS_FOR_A_MOUNT} looks that are tilted 20° apart about two axes. Only if you "
        f"know that the target was not touched, {few} with --target-untouched will do."
    )
