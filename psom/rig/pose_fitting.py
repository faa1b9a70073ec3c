"""`fit` for flange poses: which frames are fitted, and what the user is told."""

from collections.abc import Collection, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np

from psom.arrays import Floats, Integers
from psom.errors import InputError
from psom.rig.calibration import Calibration
from psom.rig.diagnosis import poses
from psom.rig.diagnosis.drift import with_drift_to_come
from psom.rig.diagnosis.ledger import SetAside
from psom.rig.diagnosis.mounts import about_the_targets
from psom.rig.diagnosis.readings import refuse_misread_poses
from psom.rig.diagnosis.repeats import without_frozen_views
from psom.rig.diagnosis.scatter import inverted_sensors, loose_arm
from psom.rig.diagnosis.units import mixed_depth
from psom.rig.geometry.camera import Lens
from psom.rig.geometry.resection import is_seen
from psom.rig.geometry.workspace import evenly, radius, span_of
from psom.rig.learners import timing
from psom.rig.learners.guessing import Witness, first_witness
from psom.rig.learners.hand_eye_fit import Drift, HandEyeFit
from psom.rig.learners.single import useless
from psom.rig.model import expected_error
from psom.rig.model.next_look import best_look
from psom.rig.recording import Recording
from psom.rig.solver.frames import Frames
from psom.rig.solver.residuals import Residuals
from psom.wording import length_text

# Frames that are fitted at most; with more, the model's error is far below the noise.
_MOST_VIEWS, _MOST_POINTS = 150, 700
_FEWEST_VIEWS, FEWEST_POSITIONS = 4, 8
_THICK = 0.1  # of the length
_FEWEST_MOVING = 60


class Motion(NamedTuple):
    """What time showed: each camera's lag and drift where they can be known, in words too."""

    lag_ms: dict[str, float]
    drifts: dict[str, Drift]
    notes: list[str]
    doubts: list[str]


class PoseFit(NamedTuple):
    model: Calibration
    recording: Recording
    set_aside: list[SetAside]
    residuals: Residuals
    floor_mm: float
    motion: Motion
    notes: list[str]


def needs_orientation(recording: Recording) -> bool:
    """Whether it is more than a light at known positions."""
    return bool(recording.target_poses) or poses.has_a_board(recording) or poses.turns(recording)


def is_a_lone_camera_over_a_volume(recording: Recording) -> bool:
    position_mm = recording.position_mm[np.isfinite(recording.position_mm).all(axis=1)]
    sizes = [seen.shape[1] for seen in recording.pixels.values()]
    if (
        sizes != [2]
        or len(position_mm) < 2 * FEWEST_POSITIONS
        or len(set(recording.setup.tolist())) > 1
    ):
        return False
    # A few mistyped heights do not make a plane a volume.
    along = span_of(position_mm).coordinates(position_mm)
    return along.shape[1] == 3 and radius(along[:, 2:]) > _THICK * radius(along[:, :1])


def fit_poses(
    recording: Recording,
    wrist: Collection[str],
    lenses: Mapping[str, Lens],
    target_mm: Floats | None,
) -> PoseFit:
    oriented = bool(wrist) or needs_orientation(recording)
    if not oriented:
        recording = poses.upright(recording)
    rows, set_aside, notes = poses.without_blanks(recording, [*wrist, *lenses])
    if rows.target_poses and poses.has_a_board(rows):
        raise InputError(
            f"{rows.source} has both a board's points and a pose sensor. "
            "Fit each from a file of its own."
        )
    rows = rows if poses.has_a_board(rows) else rows.replace(point_mm=None)
    every_frame, frozen = without_frozen_views(rows, timing.timed_frames(rows))
    fit = fitted_frames(rows, every_frame, wrist, lenses, oriented, target_mm=target_mm)
    unused, mistakes, doubts = poses.unused(rows, fit)
    model, motion = fit.model(), motion_of(rows, fit)
    for name in model.cameras:
        optics = model.optics(name)
        if optics and optics.depth and (cause := mixed_depth(name, optics.depth[0])):
            raise InputError(f"{rows.source}: {cause}")
    if len(fit.frames) < len(every_frame):
        notes.append(
            f"Fitted {len(fit.frames):,} of {len(every_frame):,} frames, spread evenly; "
            "more would gain nothing."
        )
    if len(labels := list(dict.fromkeys(rows.setup[every_frame.rows[:, 0]].tolist()))) > 1:
        notes.append(
            f"The model has each camera where it last stood; the last set-up is {labels[-1]!r}."
        )
    if rows.joints_deg is not None and model.robot.chain is None:
        notes.append(
            "The joints are not used: no chain of revolute joints gives these poses, "
            "or the poses are too few to tell."
        )
    floor_mm = expected_error.floor_mm(model, model.mounts[0])
    about, unknown = about_the_targets(rows, model, fit.open_directions, target_mm, floor_mm)
    next_pose = partial(best_look, model, list(model.sensors))
    calibration = Calibration.of_flange_poses(
        model, recording=rows, next_pose=next_pose, lag_ms=motion.lag_ms
    )
    # A wrist camera's points may all lie near its axis, so its distance counts too.
    sizes_mm = [calibration.extent_mm]
    sizes_mm += [model.values[model.sensors[n].names.pose].translation_mm for n in model.wrist]
    diagonal_mm = float(np.linalg.norm(sizes_mm, axis=1).max())
    loose = loose_arm(model, floor_mm)
    too_large = [] if unknown else useless(calibration.expected_mm, diagonal_mm, loose)
    doubts += [*inverted_sensors(fit), *motion.doubts, *unknown, *too_large]
    notes += [loose] if loose and not too_large else []
    set_aside = sorted([*set_aside, *frozen, *unused], key=lambda entry: entry.line)
    notes += [*mistakes, *about, *motion.notes]
    residuals = _residuals(rows, fit, calibration)
    calibration = with_drift_to_come(calibration.amended(doubts=doubts), motion.drifts)
    return PoseFit(calibration, rows, set_aside, residuals, floor_mm, motion, notes)


def setup_numbers(rows: Recording, frames: Frames) -> Integers:
    """Each frame's set-up, numbered by when it ends."""
    _, lasts, setup = np.unique(
        rows.setup[frames.rows[::-1, 0]], return_index=True, return_inverse=True
    )
    return np.argsort(np.argsort(-lasts))[setup[::-1]]


def fitted_frames(
    rows: Recording,
    frames: Frames,
    wrist: Collection[str],
    lenses: Mapping[str, Lens],
    oriented: bool,
    drift: bool = True,
    most: int | None = None,
    target_mm: Floats | None = None,
) -> HandEyeFit:
    board, setups = rows.point_mm is not None, setup_numbers(rows, frames)
    every_frame, thin = frames, most is None
    picked = [np.flatnonzero(frames.showing(name)) for name in frames.readings]
    together = np.unique(np.concatenate(picked))
    if sum(map(len, picked)) > 1.5 * len(together):  # The cameras share their frames.
        picked = [together]
    most = most or min(
        (_MOST_VIEWS if board else _MOST_POINTS) // len(picked), max(map(len, picked))
    )
    kept = np.unique(np.concatenate([each[evenly(len(each), most)] for each in picked]))
    frames, setups = frames[kept], setups[kept]
    centres_mm = {}
    for on_wrist in {name in wrist for name in frames.readings}:
        seen = np.any([frames.seen(n) for n in frames.readings if (n in wrist) == on_wrist], axis=0)
        centres_mm[on_wrist] = frames.points_mm[seen].mean(axis=0)

    witnesses: dict[str, list[Witness]] = {}
    lags_s = {}
    for name in frames.readings:
        seen, on_wrist = frames.showing(name), name in wrist
        counts, own = np.bincount(setups[seen]), (name, on_wrist, oriented, centres_mm[on_wrist])
        fewest = _FEWEST_VIEWS if board or name in rows.target_poses else FEWEST_POSITIONS
        largest = setups == counts.argmax() if len(counts) else seen
        places = np.column_stack(
            [frames.flange2base.translation_mm, frames.flange2base.rotation.reshape(-1, 9)]
        )
        if (count := len(np.unique(places[largest & seen].round(3), axis=0))) < fewest:
            raise InputError(
                f"{rows.source}: too few poses: {name!r} saw the target at {count} of the "
                f"{fewest} different poses that a fit needs in one set-up. 15 to 40 are usual."
            )
        first = first_witness(frames, largest, lenses, *own)
        if frames.trajectory is not None and frames.time_s is not None:
            lags_s[name] = first.rough_lag_s(frames)
            frames = frames.only({name: frames.covered(lags_s[name])})
            first = Witness.of(frames, largest, first.optics, *own)
        if oriented:
            confirmed = on_wrist in {each[0].on_wrist for each in witnesses.values()}
            lag_s = lags_s.get(name)
            refuse_misread_poses(rows, frames, first, centres_mm[on_wrist], lag_s, confirmed)
        others = [
            label
            for label in np.flatnonzero(counts >= (1 if fewest == _FEWEST_VIEWS else fewest))
            if label != counts.argmax()
        ]
        witnesses[name] = [
            first,
            *(Witness.of(frames, setups == label, first.optics, *own) for label in others),
        ]
    fit = HandEyeFit.of(frames, setups, witnesses, centres_mm, lenses, lags_s, drift, target_mm)
    # Frames that share their errors would count many times, and the fit would follow those errors.
    fewer = max(most // fit.frames_alike(), _FEWEST_MOVING) if thin and lags_s else most
    if fewer > 0.6 * most:
        return fit
    return fitted_frames(rows, every_frame, wrist, lenses, oriented, drift, fewer, target_mm)


def motion_of(rows: Recording, fit: HandEyeFit) -> Motion:
    motion, frames = Motion({}, fit.drifts(), [], []), fit.frames
    for name, (lag_s, sd_s) in fit.lags_s().items():
        if rows.time_s is None:
            motion.doubts.extend(
                timing.unstamped_doubt(name, lag_s, sd_s, frames, fit.noise_mm(name))
            )
        elif sd_s < timing.KNOWN_LAG_S:
            motion.lag_ms[name] = 1e3 * lag_s
            motion.notes.append(
                f"Camera {name!r} lags the robot by {1e3 * lag_s:.1f} ± {1e3 * sd_s:.1f} ms."
            )
        if rows.time_s is not None and sd_s * timing.speed_mm_s(frames) > 2 * fit.noise_mm(name):
            motion.doubts.append(
                f"The robot was moving, and this motion cannot tell the lag of camera {name!r} "
                "from its place. Record motion that changes speed or turns back on itself."
            )
    for name, drift in motion.drifts.items():
        if drift.mm > fit.noise_mm(name):
            knock = (
                ""
                if drift.knock is None
                else f", with a knock at {poses.frame_name(rows, frames, drift.knock)}"
            )
            motion.notes.append(
                f"Camera {name!r} drifted by {drift.deg:.2f}° during the recording{knock}. "
                f"That shifts its view by {length_text(drift.mm)}. "
                "The model has it as it stood at the end."
            )
    return motion


def _residuals(rows: Recording, fit: HandEyeFit, calibration: Calibration) -> Residuals:
    frames, model = fit.frames, calibration.hand_eye
    assert model is not None
    held_out = {
        name: np.where(fit.used[name][:, None, None], each.residuals, np.nan)[..., :3]
        for name, each in fit.left_out().items()
    }
    judged = np.any([is_seen(each) for each in held_out.values()], axis=0)
    errors_mm = expected_error.point_errors_mm(model, frames, held_out)[judged]
    order = np.argsort(frames.rows[judged])
    readings = {name: each[judged][order] for name, each in held_out.items()}
    return Residuals(rows[frames.rows[judged][order]], readings, errors_mm[order])
