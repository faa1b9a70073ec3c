"""Screening of flange poses: what is blank, what is too little, and what does not fit."""

from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np

from psom.arrays import Floats
from psom.errors import InputError, unknown_name
from psom.rig.calibration import Calibration, Investment
from psom.rig.diagnosis.blanks import LOST_MARKS
from psom.rig.diagnosis.ledger import MOST_OUTLIERS, SetAside, line_ranges
from psom.rig.diagnosis.repeats import refuse_copied_cameras
from psom.rig.geometry.resection import is_seen
from psom.rig.learners.hand_eye_fit import HandEyeFit
from psom.rig.recording import Recording
from psom.rig.solver.frames import Frames
from psom.rig.solver.measurement import POSE_ERROR, Sightings
from psom.rig.solver.robust import is_outlier

_STILL_DEG = 0.1  # A controller's jitter; a third of a mm at the end of a 200 mm tool.
_EXPLAINED = 0.15  # of a view's residual
_MOST_EXPLAINED = 40


def turns(recording: Recording) -> bool:
    """Whether the tool's orientation changes from row to row."""
    if recording.orientation is None:
        return False
    xyzw = recording.orientation[np.isfinite(recording.orientation).all(axis=1)]
    xyzw = xyzw / np.linalg.norm(xyzw, axis=1, keepdims=True)
    return bool(len(xyzw) and np.abs(xyzw @ xyzw[0]).min() < np.cos(np.radians(_STILL_DEG) / 2))


def refuse_other_orientations(model: Calibration | Investment, rows: Recording) -> None:
    """A model of a light at known positions holds only at the orientation of its recording."""
    origin = model.investment or model if isinstance(model, Calibration) else model
    fitted = None if origin.recording is None else origin.recording.orientation
    if isinstance(model, Calibration) and model.hand_eye is not None:
        fitted = None
    if rows.orientation is not None and fitted is not None:
        both = np.vstack([fitted[np.isfinite(fitted).all(axis=1)][:1], rows.orientation])
        rows = Recording(np.zeros((len(both), 3)), {}, source=rows.source, orientation=both)
    if turns(rows) or has_a_board(rows):
        raise InputError(
            f"{rows.source} has a board or turns the tool, but the model was fitted to a light at "
            "one orientation, and does not know where it sits on the tool. Keep that orientation, "
            "or fit flange poses. If the positions are the light's own, drop the orientation: "
            "--column 'qx=' and so on."
        )


def has_a_board(recording: Recording) -> bool:
    return (
        recording.point_mm is not None
        and len(np.unique(np.nan_to_num(recording.point_mm), axis=0)) > 1
    )


def without_blanks(
    recording: Recording, named: Collection[str] = ()
) -> tuple[Recording, list[SetAside], list[str]]:
    """The rows that have a pose and a reading, what else was set aside, and notes."""
    for name in set(named) - set(recording.cameras):
        raise unknown_name("camera", name, recording.cameras)
    if recording.orientation is None:
        raise InputError(
            f"{recording.source} has no orientation. A board, a wrist camera and a pose sensor "
            "each need the flange's whole pose: add the columns qx, qy, qz and qw."
        )
    set_aside, notes, readings = [], [], {}
    for name, seen in recording.readings.items():
        seen = np.array(seen)
        if seen.shape[1] == 7:
            seen[np.isnan(seen).any(axis=1)] = np.nan
        else:
            for mark in LOST_MARKS:
                lost = (seen[:, :2] == mark).all(axis=1)
                reason = f"no detection, written as ({mark:g}, {mark:g})"
                set_aside += [
                    SetAside(line, name, reason) for line in recording.lines[lost].tolist()
                ]
                seen[lost] = np.nan
            seen[~is_seen(seen)] = np.nan
            seen[:, 2:][~(seen[:, 2:] > 0)] = np.nan
        if is_seen(seen).any():
            readings[name] = seen[:, :2] if np.isnan(seen[:, 2:]).all() else seen
        else:
            notes.append(f"Camera {name!r} is blank in every row and is left out.")
    if not readings:
        raise InputError(f"{recording.source} holds no pixel of any camera.")
    refuse_copied_cameras(recording.source, readings)
    parts = (recording.position_mm, recording.orientation, recording.point_mm)
    placed = np.isfinite(np.hstack([part for part in parts if part is not None])).all(axis=1)
    seen = np.any([is_seen(each) for each in readings.values()], axis=0)
    set_aside += [
        SetAside(line, None, "no pose or no point")
        for line in recording.lines[seen & ~placed].tolist()
    ]
    if not (seen & placed).any():
        raise InputError(f"{recording.source} has no row with both a pose and a detection.")
    return with_readings(recording, readings)[seen & placed], set_aside, notes


def upright(recording: Recording) -> Recording:
    """A light at known positions, as flange poses that never turn."""
    return recording.replace(orientation=np.tile([0, 0, 0, 1], (len(recording), 1)))


def with_readings(recording: Recording, readings: Mapping[str, Floats]) -> Recording:
    return recording.replace(
        pixels={name: seen for name, seen in readings.items() if seen.shape[1] < 7},
        target_poses={name: seen for name, seen in readings.items() if seen.shape[1] == 7},
    )


def frame_name(recording: Recording, frames: Frames, frame: int) -> str:
    rows = frames.rows[frame][frames.rows[frame] >= 0]
    if recording.frame is not None and recording.frame[rows[0]]:
        return f"frame {recording.frame[rows[0]]}"
    return line_ranges(recording.lines[rows], 2)


def unused(recording: Recording, fit: HandEyeFit) -> tuple[list[SetAside], list[str], list[str]]:
    """What the fit left out and why; notes that name the mistakes; and doubts.

    Raises:
        InputError: if a camera has too many views that do not fit.
    """
    frames, values = fit.frames, fit.posterior.values
    set_aside, doubts = [], []
    notes: dict[tuple[str, str], list[str]] = {}
    for name, term in fit.terms.items():
        seen = frames.seen(name)
        left_out = np.flatnonzero(seen.any(axis=1) & ~fit.used[name])
        causes = {int(f): _cause(recording, fit, term, int(f)) for f in left_out[:_MOST_EXPLAINED]}
        for frame in left_out.tolist():
            reason = "the view does not fit the others" + (
                f"; {causes[frame]}" if causes.get(frame) else ""
            )
            lines = recording.lines[frames.rows[frame][seen[frame]]]
            set_aside += [SetAside(line, name, reason) for line in lines.tolist()]
            if causes.get(frame):
                notes.setdefault((frame_name(recording, frames, frame), causes[frame]), []).append(
                    name
                )
        named = ", ".join(frame_name(recording, frames, frame) for frame in left_out[:8])
        last = np.flatnonzero(seen.any(axis=1))[-1]
        if len(left_out) > MOST_OUTLIERS * seen.any(axis=1).sum():
            known = next((cause for cause in causes.values() if cause), None)
            advice = (
                f"For one of them, {known}."
                if known
                else "If it moved part-way, give the frames of each place a label in a "
                "`setup` column."
            )
            raise InputError(
                f"{recording.source}: {len(left_out)} of {seen.any(axis=1).sum()} views of "
                f"{name!r} do not fit the others ({named}), too many for chance. {advice}"
            )
        if last in left_out and not causes.get(int(last)):
            doubts.append(
                f"The last view of {name!r}, {frame_name(recording, frames, last)}, does not fit "
                "the others. Either it is wrong, or the camera moved just before. Record an "
                "earlier pose again at the end, and fit again."
            )
        scaled = term.residuals(values) / term.sensor.noise(fit.posterior.noises)
        strays = (
            is_outlier(np.sum(scaled[..., term.sensor.parts[0][1]] ** 2, axis=-1))
            & fit.used[name][:, None]
        )
        set_aside += [
            SetAside(line, name, "outlier")
            for line in recording.lines[frames.rows[strays]].tolist()
        ]
    named_notes = [
        f"Set aside {frame} of {', '.join(cameras)}: {cause}."
        for (frame, cause), cameras in notes.items()
    ]
    return set_aside, named_notes, doubts


def _cause(recording: Recording, fit: HandEyeFit, term: Sightings, frame: int) -> str:
    """The mistake that would explain a view, if a usual one does."""
    frames, name = fit.frames, term.sensor.name
    values = {key: value for key, value in fit.posterior.values.items() if key != POSE_ERROR}
    points_mm, read = frames.points_mm[frame], frames.readings[name][frame]

    def residuals(other: Sightings, points: Floats) -> Floats:
        """Of this view, against what that sensor would see from each frame's pose."""
        everywhere = replace(frames, points_mm=np.broadcast_to(points, frames.points_mm.shape))
        predicted = replace(other, frames=everywhere).predicted(values)
        size = 2 if term.sensor.optics else 3
        return np.nanmedian(np.linalg.norm(predicted[..., :size] - read[:, :size], axis=-1), axis=1)

    own = residuals(term, points_mm)
    best, tried = int(own.argmin()), {"": np.inf}
    # Among many frames of one point, some pose fits any pixel by chance.
    if frames.trajectory is None and (frames.points_mm.any() or abs(best - frame) <= 2):
        other = frame_name(recording, frames, best)
        tried[f"it fits the pose of {other}, as if they were paired wrongly"] = own[best]
    if frames.points_mm.any():
        ends_mm = frames.points_mm.min(axis=(0, 1)) + frames.points_mm.max(axis=(0, 1))
        upside_down = (
            "its points fit in reverse order, as those of a symmetric board upside down do"
        )
        tried[upside_down] = residuals(term, points_mm * [-1, -1, 1] + ends_mm * [1, 1, 0])[frame]
    for other, theirs in fit.terms.items():
        if other != name and (theirs.sensor.optics is None) == (term.sensor.optics is None):
            tried[f"it shows the view of {other!r}"] = residuals(theirs, points_mm)[frame]
    cause = min(tried, key=tried.__getitem__)
    return cause if tried[cause] < _EXPLAINED * own[frame] else ""
