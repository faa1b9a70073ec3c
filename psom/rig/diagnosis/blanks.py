"""Size limits, and rows that are blank or repeated."""

import numpy as np

from psom.arrays import Flags, Floats
from psom.errors import InputError
from psom.rig.diagnosis.ledger import Ledger
from psom.rig.findings import Code
from psom.rig.geometry.resection import is_seen
from psom.rig.geometry.workspace import places_of
from psom.rig.model.frames import distinct_rows
from psom.rig.recording import POSE_SIZE, Recording
from psom.rig.thresholds import MAX_CAMERAS, MAX_JOINTS, MAX_ROWS, MAX_SETUPS

LOST_MARKS = (0.0, -1.0)  # what detectors write for both u and v when they find nothing
_JOINT_LATTICE_SHARE = 0.25
_MOST_REVISITS = 3  # in a set-up


def refuse_past_limits(recording: Recording) -> None:
    joints = 0 if recording.joints_deg is None else recording.joints_deg.shape[1]
    for count, limit, things in (
        (len(recording), MAX_ROWS, "rows"),
        (len(recording.cameras), MAX_CAMERAS, "cameras"),
        (joints, MAX_JOINTS, "joints"),
        (len(set(recording.setup[:MAX_ROWS].tolist())), MAX_SETUPS, "set-up labels"),
    ):
        if count > limit:
            raise InputError(
                f"{recording.source} has {count:,} {things}, past a fit's limit of {limit:,}."
            )
    if not any(is_seen(pixels).any() for pixels in recording.readings.values()):
        raise InputError(
            f"{recording.source} holds no pixels. A fit needs each camera's u and v in columns "
            "such as left_u and left_v, or photographs of the arm with --images and --robot."
        )


def blank_what_is_lost(readings: Floats) -> None:
    """In place, for one sensor's (..., size): half a pixel or a pose, a mark, and a depth of 0."""
    if readings.shape[-1] == POSE_SIZE:
        readings[np.isnan(readings.sum(axis=-1))] = np.nan
        return
    u, v = readings[..., 0], readings[..., 1]
    readings[np.isnan(u + v) | ((u == v) & ((u == LOST_MARKS[0]) | (u == LOST_MARKS[1])))] = np.nan
    if readings.shape[-1] == 3:
        readings[~(readings[..., 2] > 0), 2] = np.nan


def is_placed(recording: Recording) -> Flags:
    """The rows whose pose and point are known."""
    parts = recording.position_mm, recording.orientation, recording.point_mm
    return np.isfinite(np.concatenate([part for part in parts if part is not None], 1).sum(axis=1))


def drop_blanks(ledger: Ledger) -> None:
    """Set aside what is missing, marked as lost or written twice.

    A board is often half hidden, so only a lone point's blanks are listed.
    """
    whole, lone = ledger.original, ledger.original.point_mm is None
    listed = ledger.seen | (lone and whole.orientation is None)
    what = "no position" if whole.orientation is None else "no pose or no point"
    unplaced = ~is_placed(whole)
    ledger.drop_rows(unplaced & listed, Code.LEFT_OUT, what)
    ledger.placed &= ~unplaced
    if not ledger.seen.any():
        raise InputError(f"{whole.source} has no row with both a pose and a detection.")
    _drop_repeats(ledger)
    hoped_for = ledger.placed & ~_joint_lattice(ledger) & (lone and whole.time_s is None)
    for camera, readings in list(ledger.readings.items()):
        given = readings.copy()
        blank_what_is_lost(readings)
        if not (seen := is_seen(readings)).any():
            del ledger.readings[camera]
            text = f"Camera {camera!r} is blank in every row and is left out."
            ledger.note(Code.LEFT_OUT, text, camera)
            continue
        ledger.name(hoped_for & ~is_seen(given), camera, Code.LEFT_OUT, "no detection")
        for mark in LOST_MARKS:
            reason = f"no detection, written as ({mark:g}, {mark:g})"
            ledger.name(
                ~seen & (given[:, 0] == mark) & is_seen(given), camera, Code.LEFT_OUT, reason
            )
        if readings.shape[1] == 3 and np.isnan(readings[:, 2]).all():
            ledger.readings[camera] = readings[:, :2].copy()
            text = f"No depth of camera {camera!r} is positive, so none is used."
            ledger.note(Code.LEFT_OUT, text, camera)
        elif readings.shape[1] == 3 and lone:
            no_depth = seen & np.isnan(readings[:, 2])
            ledger.name(no_depth, camera, Code.LEFT_OUT, "no depth; u and v are kept")
    if not ledger.readings:
        raise InputError(f"{whole.source} holds no pixel of any camera.")
    if lone and ledger.jointed.any():
        reason = "blank joints; the pixels are kept"
        ledger.name(ledger.seen & ~ledger.jointed, None, Code.JOINTS, reason)


def _drop_repeats(ledger: Ledger) -> None:
    """Copies would count twice and make held-out errors look small. New measurements stay."""
    whole = ledger.original
    setups = np.unique(whole.setup, return_inverse=True)[1]
    columns = [whole.orientation, whole.point_mm, whole.joints_deg, whole.time_s]
    given = [setups, whole.position_mm, *whole.readings.values(), *columns]
    table = np.column_stack([each for each in given if each is not None])
    kinds = distinct_rows(np.where(np.isnan(table), np.inf, table + 0.0))
    firsts, rows = np.unique(kinds, return_index=True)[1][kinds], np.arange(len(table))
    repeats = ledger.placed & (firsts != rows) & (ledger.seen | (whole.point_mm is None))
    # A second visit may well give the same whole pixels, which show that nothing moved.
    if 0 < repeats.sum() <= _MOST_REVISITS * (setups.max() + 1):
        whole_pixels = all(not np.nan_to_num(at[:, :2] % 1).any() for at in whole.pixels.values())
        repeats &= (firsts == rows - 1) | (not whole_pixels)
    for row in np.flatnonzero(repeats).tolist():
        ledger.drop_rows(row, Code.LEFT_OUT, f"repeats line {whole.lines[firsts[row]]}")


def _joint_lattice(ledger: Ledger) -> Flags:
    """A light's rows without pixels, where there are too many of them to be lost detections."""
    unseen = ledger.jointed & ~ledger.seen & (ledger.original.orientation is None)
    if not unseen.any():
        return unseen
    places, labels = len(places_of(ledger.position_mm[unseen])), ledger.original.setup
    largest = np.unique(labels[ledger.seen], return_counts=True)[1].max()
    if (
        places <= _JOINT_LATTICE_SHARE * largest
        and np.isin(labels[unseen], labels[ledger.seen]).all()
    ):
        return np.zeros(len(unseen), dtype=bool)
    ledger.note(
        Code.JOINTS,
        f"{unseen.sum()} rows have joints but no pixels ({ledger.lines(unseen)}). "
        "They teach the joints only.",
    )
    return unseen
