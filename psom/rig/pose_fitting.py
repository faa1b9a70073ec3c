"""`fit` for flange poses, and for a light whose rows lag or drift."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from psom.arrays import Integers
from psom.errors import InputError
from psom.rig.calibration import Calibration
from psom.rig.estimation.frames import Frames
from psom.rig.estimation.measurement import POSE_ERROR, ROBOT_ERROR, Sightings
from psom.rig.estimation.residuals import Residuals
from psom.rig.geometry.camera import Lens
from psom.rig.geometry.resection import is_seen
from psom.rig.geometry.workspace import evenly, radius, span_of
from psom.rig.learners import timing
from psom.rig.learners.guessing import Witness, first_witness
from psom.rig.learners.hand_eye_fit import Drift, HandEyeFit
from psom.rig.learners.hand_eye_sampling import (
    best_look,
    calibration_of,
    errors_of,
    point_errors_mm,
    seen_points,
)
from psom.rig.learners.single import useless
from psom.rig.recording import POSITION, Recording
from psom.rig.screening import poses
from psom.rig.screening.ledger import SetAside
from psom.rig.screening.readings import refuse_misread_poses
from psom.wording import length_text

# Frames that are fitted at most; with more, the model's error is far below the noise.
_MOST_VIEWS, _MOST_POINTS = 150, 700
_FEWEST_VIEWS, _FEWEST_POINTS = 4, 8
_THICK = 0.1  # of the length
_FEWEST_MOVING = 60
_FEWEST_FOR_DRIFT = 40  # rows of a light without times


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
        or len(position_mm) < 2 * _FEWEST_POINTS
        or len(set(recording.setup.tolist())) > 1
    ):
        return False
    # A few mistyped heights do not make a plane a volume.
    along = span_of(position_mm).coordinates(position_mm)
    return along.shape[1] == 3 and radius(along[:, 2:]) > _THICK * radius(along[:, :1])


def fit_poses(recording: Recording, wrist: Collection[str], lenses: Mapping[str, Lens]) -> PoseFit:
    oriented = bool(wrist) or needs_orientation(recording)
    if not oriented:
        recording = poses.upright(recording)
    rows, set_aside, notes = poses.without_blanks(recording, [*wrist, *lenses])
    if rows.target_poses and poses.has_a_board(rows):
        raise InputError(
            f"{rows.source} has both a board's points and a pose sensor. Fit each from a file of its own."
        )
    rows = rows if poses.has_a_board(rows) else rows.replace(point_mm=None)
    every_frame = timing.timed_frames(rows)
    fit = _fitted(rows, every_frame, wrist, lenses, oriented)
    unused, mistakes, doubts = poses.unused(rows, fit)
    model, motion = fit.model(), _motion(rows, fit)
    if len(fit.frames) < len(every_frame):
        notes.append(
            f"Fitted {len(fit.frames):,} of {len(every_frame):,} frames, spread evenly; more would gain nothing."
        )
    if len(labels := list(dict.fromkeys(rows.setup[every_frame.rows[:, 0]].tolist()))) > 1:
        notes.append(
            f"The model has each camera where it last stood; the last set-up is {labels[-1]!r}."
        )
    if rows.joints_deg is not None and model.robot.chain is None:
        notes.append(
            "The joints are not used: no chain of revolute joints gives these poses, or the poses are too few to tell."
        )
    on_wrist = len(model.wrist) == len(model.sensors)
    floor_mm = errors_of(model, on_wrist, *seen_points(model, on_wrist)).floor_mm
    about, unknown = poses.about_the_target(rows, model, floor_mm)
    calibration = calibration_of(
        model, recording=rows, next_pose=best_look(model, list(model.sensors)), lag_ms=motion.lag_ms
    )
    diagonal_mm = float(
        np.linalg.norm(np.ptp(calibration.weights[POSITION].reshape(-1, 3), axis=0))
    )
    diagonal_mm = max(
        diagonal_mm,
        *(
            float(np.linalg.norm(model.values[s.names.pose].translation_mm))
            for s in model.sensors.values()
            if s.on_wrist
        ),
        0.0,
    )
    doubts += [*motion.doubts, *(unknown or useless(calibration.expected_mm, diagonal_mm))]
    set_aside = sorted([*set_aside, *unused], key=lambda entry: entry.line)
    notes += [*mistakes, *about, *motion.notes]
    residuals = _residuals(rows, fit, calibration)
    return PoseFit(
        calibration.amended(doubts=doubts), rows, set_aside, residuals, floor_mm, motion, notes
    )


def steadied(recording: Recording, drift: bool = True) -> tuple[Recording, Motion]:
    """A light's rows as they would be with no lag, and with each camera as it stood at the end.

    Rows that are no use for this come back as they are, for screening to say why.
    """
    nothing = recording, Motion({}, {}, [], [])
    if len(recording) < 2 * _FEWEST_POINTS or not recording.pixels:
        return nothing
    seen = np.any([is_seen(pixels) for pixels in recording.pixels.values()], axis=0)
    usable = np.flatnonzero(seen & np.isfinite(recording.position_mm).all(axis=1))
    if len(usable) < 2 * _FEWEST_POINTS or not np.ptp(recording.position_mm[usable], axis=0).any():
        return nothing
    rows = recording[usable].replace(orientation=None, point_mm=None, joints_deg=None)
    if rows.robot_log is not None:
        rows = rows.replace(robot_log=rows.robot_log.replace(orientation=None))
    frames = timing.timed_frames(rows)
    drift = (
        drift
        and len(set(rows.setup.tolist())) == 1
        and (frames.time_s is not None or len(rows) >= _FEWEST_FOR_DRIFT)
    )
    drift = drift and timing.time_is_apart_from_place(frames.flange2base.translation_mm)
    if frames.trajectory is None and not drift:
        return nothing
    with suppress(InputError, np.linalg.LinAlgError):
        fit = _fitted(rows, frames, (), {}, oriented=False, drift=drift)
        if fit.knocks:  # Screening refuses those, with the line.
            fit = _fitted(rows, frames, (), {}, oriented=False, drift=False)
        motion = _motion(rows, fit)
        if not drift:
            motion = motion._replace(drifts={})
        if rows.time_s is None and not any(each.deg for each in motion.drifts.values()):
            return recording, motion
        return _corrected(recording, usable[frames.rows[:, 0]], frames, fit), motion
    return nothing


def _corrected(recording: Recording, rows: Integers, frames: Frames, fit: HandEyeFit) -> Recording:
    """Each row gets the position that its first camera saw, and the others' pixels follow it there."""
    values = {
        name: value
        for name, value in fit.posterior.values.items()
        if name not in (POSE_ERROR, ROBOT_ERROR)
    }
    setups = _setups(recording[rows], replace(frames, rows=np.arange(len(rows))[:, None]))
    terms = {name: fit.extended(name, frames, setups) for name in fit.terms}
    shown = {name: term.flange2base(values)[0].translation_mm for name, term in terms.items()}
    first = np.argmax([frames.seen(name)[:, 0] for name in terms], axis=0)
    position_mm = np.array(recording.position_mm)
    position_mm[rows] = np.array(list(shown.values()))[first, np.arange(len(rows))]
    pixels, still = (
        {name: np.array(seen) for name, seen in recording.pixels.items()},
        Frames.of_light(position_mm[rows], {}),
    )
    for name, term in terms.items():
        at_the_end = Sightings(term.sensor, still, setups=term.setups).predicted(values)
        pixels[name][rows] += (at_the_end - term.predicted(values))[:, 0]
        lag = values.get(term.sensor.names.lag)
        if lag is not None and frames.trajectory is not None:
            pixels[name][rows[~frames.covered(lag)]] = np.nan
    joints_deg, log = recording.joints_deg, recording.robot_log
    if (
        joints_deg is not None and frames.trajectory is not None
    ):  # They belong to the stamped position.
        own = timing.joints_along(log or recording[np.sort(rows)])
        lags = np.array([values.get(term.sensor.names.lag, [0.0])[0] for term in terms.values()])
        joints_deg = np.array(joints_deg)
        joints_deg[rows] = own(frames.time_s - lags[first])
    known = np.any([is_seen(seen) for seen in pixels.values()], axis=0) | ~np.isin(
        np.arange(len(recording)), rows
    )
    return recording.replace(
        position_mm=position_mm, pixels=pixels, joints_deg=joints_deg, robot_log=None
    )[known]


def _setups(rows: Recording, frames: Frames) -> Integers:
    """Each frame's set-up, numbered by when it ends."""
    _, lasts, setup = np.unique(
        rows.setup[frames.rows[::-1, 0]], return_index=True, return_inverse=True
    )
    return np.argsort(np.argsort(-lasts))[setup[::-1]]


def _fitted(
    rows: Recording,
    frames: Frames,
    wrist: Collection[str],
    lenses: Mapping[str, Lens],
    oriented: bool,
    drift: bool = True,
    most: int | None = None,
) -> HandEyeFit:
    board, setups = rows.point_mm is not None, _setups(rows, frames)
    every_frame, thin = frames, most is None
    picked = [np.flatnonzero(frames.seen(name).any(axis=1)) for name in frames.readings]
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

    witnesses, lags_s = {}, {}
    for name in frames.readings:
        seen, on_wrist = frames.seen(name).any(axis=1), name in wrist
        counts, own = np.bincount(setups[seen]), (name, on_wrist, oriented, centres_mm[on_wrist])
        fewest = _FEWEST_VIEWS if board or name in rows.target_poses else _FEWEST_POINTS
        largest = setups == counts.argmax() if len(counts) else seen
        places = np.column_stack(
            [frames.flange2base.translation_mm, frames.flange2base.rotation.reshape(-1, 9)]
        )
        if (count := len(np.unique(places[largest & seen].round(3), axis=0))) < fewest:
            raise InputError(
                f"{rows.source}: too few poses: {name!r} saw the target at {count} of the {fewest} different "
                "poses that a fit needs in one set-up. 15 to 40 are usual."
            )
        first = first_witness(frames, largest, lenses, *own)
        if frames.trajectory is not None and frames.time_s is not None:
            lags_s[name] = first.rough_lag_s(frames)
            frames = poses.unseen(frames, name, frames.covered(lags_s[name]))
            first = Witness.of(frames, largest, first.optics, *own)
        if oriented and (
            not witnesses or on_wrist not in {w[0].on_wrist for w in witnesses.values()}
        ):
            refuse_misread_poses(rows, frames, first, centres_mm[on_wrist], lags_s.get(name))
        others = [
            label
            for label in np.flatnonzero(counts >= (1 if fewest == _FEWEST_VIEWS else fewest))
            if label != counts.argmax()
        ]
        witnesses[name] = [
            first,
            *(Witness.of(frames, setups == label, first.optics, *own) for label in others),
        ]
    fit = HandEyeFit.of(frames, setups, witnesses, centres_mm, lenses, lags_s, drift)
    # Frames that share their errors would count many times, and the fit would follow those errors.
    fewer = max(most // fit.frames_alike(), _FEWEST_MOVING) if thin and lags_s else most
    return (
        fit
        if fewer > 0.6 * most
        else _fitted(rows, every_frame, wrist, lenses, oriented, drift, fewer)
    )


def _motion(rows: Recording, fit: HandEyeFit) -> Motion:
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
                f"The robot was moving, and this motion cannot tell the lag of camera {name!r} from "
                "its place. Record motion that changes speed or turns back on itself."
            )
    for name, drift in motion.drifts.items():
        if drift.mm > fit.noise_mm(name):
            knock = (
                ""
                if drift.knock is None
                else f", with a knock at {poses.frame_name(rows, frames, drift.knock)}"
            )
            motion.notes.append(
                f"Camera {name!r} drifted by {drift.deg:.2f}° during the recording{knock}. That shifts "
                f"its view by {length_text(drift.mm)}. The model has it as it stood at the end."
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
    errors_mm = point_errors_mm(model, frames, held_out)[judged]
    order = np.argsort(frames.rows[judged])
    readings = {name: each[judged][order] for name, each in held_out.items()}
    return Residuals(rows[frames.rows[judged][order]], readings, errors_mm[order])
