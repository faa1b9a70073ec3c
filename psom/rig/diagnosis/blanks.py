"""Size limits, and rows that are blank or repeated."""

import numpy as np

from psom.arrays import Flags
from psom.errors import InputError
from psom.rig.diagnosis.ledger import Ledger
from psom.rig.geometry.resection import is_seen
from psom.rig.recording import Recording

MAX_ROWS = 100_000
MAX_CAMERAS = 16
MAX_SETUPS = 200
MAX_JOINTS = 32
LOST_MARKS = (0.0, -1.0)  # what detectors write for both u and v when they find nothing
_JOINT_LATTICE_SHARE = 0.25
_MOST_REVISITS = 3  # in a set-up


def refuse_past_limits(recording: Recording) -> None:
    joints = 0 if recording.joints_deg is None else recording.joints_deg.shape[1]
    for count, limit, things in (
        (len(recording), MAX_ROWS, "rows"),
        (len(recording.cameras), MAX_CAMERAS, "cameras"),
        (joints, MAX_JOINTS, "joints"),
        (len(np.unique(recording.setup[:MAX_ROWS])), MAX_SETUPS, "set-up labels"),
    ):
        if count > limit:
            raise InputError(
                f"{recording.source} has {count:,} {things}, past a fit's limit of {limit:,}."
            )
    if not any(is_seen(pixels).any() for pixels in recording.readings.values()):
        raise InputError(
            f"{recording.source} holds no pixels. A fit needs each camera's u and v in columns "
            "such as left_u and left_v."
        )


def drop_blanks(ledger: Ledger) -> None:
    """Set aside what is missing, marked as lost or written twice."""
    _drop_empty_columns(ledger)
    placed = np.isfinite(ledger.position_mm.sum(axis=1))
    ledger.drop_rows(~placed, "no position")
    kept = placed & ~_drop_repeats(ledger, placed)
    for_joints = _joint_lattice(ledger)
    for camera, pixels in ledger.pixels.items():
        ledger.drop_detections(kept & ~for_joints & ~is_seen(pixels), camera, "no detection")
        for mark in LOST_MARKS:
            lost = (pixels[:, :2] == mark).all(axis=1)
            ledger.drop_detections(lost, camera, f"no detection, written as ({mark:g}, {mark:g})")
        if pixels.shape[1] == 3:
            no_depth = is_seen(pixels) & ~(pixels[:, 2] > 0)
            pixels[no_depth, 2] = np.nan
            ledger.name(no_depth, camera, "no depth; u and v are kept")
    if ledger.jointed.any():
        ledger.name(ledger.seen & ~ledger.jointed, None, "blank joints; the pixels are kept")


def _drop_empty_columns(ledger: Ledger) -> None:
    for camera, pixels in list(ledger.pixels.items()):
        if not is_seen(pixels).any():
            del ledger.pixels[camera]
            ledger.notes.append(f"Camera {camera!r} is blank in every row and is left out.")
        elif pixels.shape[1] == 3 and not (pixels[:, 2] > 0).any():
            ledger.pixels[camera] = pixels[:, :2]
            ledger.notes.append(f"No depth of camera {camera!r} is positive, so none is used.")


def _drop_repeats(ledger: Ledger, placed: Flags) -> Flags:
    """Copies would count twice and make held-out errors look small. New measurements stay."""
    whole = ledger.original
    setups = np.unique(whole.setup, return_inverse=True)[1]
    columns = [setups, whole.position_mm, *whole.pixels.values()]
    if whole.joints_deg is not None:
        columns.append(whole.joints_deg)
    table = np.nan_to_num(np.column_stack(columns), nan=np.inf)
    _, firsts, kinds = np.unique(table, axis=0, return_index=True, return_inverse=True)
    repeats = placed & (firsts[kinds] != np.arange(len(table)))
    # A second visit may well give the same whole pixels, which show that nothing moved.
    whole_pixels = all(not np.nan_to_num(at[:, :2] % 1).any() for at in whole.pixels.values())
    if whole_pixels and repeats.sum() <= _MOST_REVISITS * len(set(setups)):
        repeats &= firsts[kinds] == np.arange(len(table)) - 1
    for row in np.flatnonzero(repeats).tolist():
        ledger.drop_rows(row, f"repeats line {whole.lines[firsts[kinds[row]]]}")
    return repeats


def _joint_lattice(ledger: Ledger) -> Flags:
    """Rows without pixels, where there are too many of them to be lost detections."""
    unseen = ledger.jointed & ~ledger.seen
    places = len(np.unique(ledger.position_mm[unseen], axis=0))
    largest = max(map(len, ledger.setups().values()), default=0)
    lost_too = np.isin(ledger.original.setup, ledger.original.setup[ledger.seen]) & unseen
    if places <= _JOINT_LATTICE_SHARE * largest and lost_too.sum() == unseen.sum():
        return np.zeros(len(unseen), dtype=bool)
    ledger.notes.append(
        f"{unseen.sum()} rows have joints but no pixels ({ledger.lines(unseen)}). "
        "They teach the joints only."
    )
    return unseen
