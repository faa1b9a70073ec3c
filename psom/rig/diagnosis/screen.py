"""From a recording as it came to one that can be fitted, or to the reason why it cannot."""

from dataclasses import dataclass

import numpy as np

from psom.arrays import Flags
from psom.rig.diagnosis.blanks import drop_blanks, refuse_past_limits
from psom.rig.diagnosis.branches import check_joints
from psom.rig.diagnosis.detections import check_detections
from psom.rig.diagnosis.geometry import check_geometry, drop_sparse_joints
from psom.rig.diagnosis.labelling import mirrored_cameras, refuse_swapped_cameras
from psom.rig.diagnosis.ledger import Ledger, SetAside
from psom.rig.diagnosis.units import refuse_mixed_angles, refuse_mixed_depth, refuse_mixed_lengths
from psom.rig.geometry.workspace import find_grid
from psom.rig.recording import Recording, as_recording
from psom.rig.solver.residuals import Residuals, residuals_of


@dataclass(frozen=True, eq=False)
class Screened:
    """A recording that can be fitted.

    Attributes:
        recording: the usable rows, with outliers blank and joints unwrapped.
        set_aside: every row, detection or set of joints that is not used, in the file's order.
        notes: what else the user should know.
        doubts: why a fit of it must not be trusted.
        move_risk_px: per camera, how far a move that cannot be ruled out shifts it on average.
        mirrored: the cameras whose image is mirrored in every set-up.
        residuals: of the rows with pixels, each camera and set-up judged by itself.
    """

    recording: Recording
    set_aside: tuple[SetAside, ...]
    notes: tuple[str, ...]
    doubts: tuple[str, ...]
    move_risk_px: dict[str, float]
    mirrored: tuple[str, ...]
    residuals: Residuals


def screen(recording: Recording) -> Screened:
    """Check a recording of one set-up or many.

    Raises:
        InputError: with the cause, if no fit of it could work.
    """
    refuse_past_limits(as_recording(recording))
    ledger = Ledger(recording)
    drop_blanks(ledger)
    refuse_mixed_lengths(ledger)
    refuse_mixed_angles(ledger)
    check_geometry(ledger)
    seen = ledger.seen
    grid = find_grid(ledger.position_mm[seen])
    for view in ledger.views():
        refuse_mixed_depth(ledger, view)
        check_detections(ledger, view, grid)
    _drop_joints_of_wrong_positions(ledger, seen & ~ledger.seen)
    mirrored = mirrored_cameras(ledger, grid.span)
    refuse_swapped_cameras(ledger)
    drop_sparse_joints(ledger)
    check_joints(ledger)
    set_aside = sorted(ledger.set_aside, key=lambda entry: entry.line)
    return Screened(
        ledger.edited(ledger.seen | ledger.jointed),
        tuple(set_aside),
        tuple(ledger.notes),
        tuple(ledger.doubts),
        ledger.move_risk_px,
        tuple(mirrored),
        _residuals(ledger),
    )


def _residuals(ledger: Ledger) -> Residuals:
    rows = ledger.seen
    sizes = {camera: pixels.shape[1] for camera, pixels in ledger.pixels.items()}
    predicted, per_mm = (
        np.hstack([table[camera][rows, :size] for camera, size in sizes.items()])
        for table in (ledger.predicted, ledger.per_mm)
    )
    return residuals_of(ledger.edited(rows), predicted, per_mm)


def _drop_joints_of_wrong_positions(ledger: Ledger, rejected: Flags) -> None:
    """Where every camera disagrees with a row, its position is the likelier mistake."""
    if (rejected & ledger.jointed).any():
        ledger.drop_rows(
            rejected & ledger.jointed, "no camera confirms the position; joints unused"
        )
