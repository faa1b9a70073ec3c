"""Whether each camera's pixels follow the positions, and the cause where they do not."""

import numpy as np

from psom.arrays import Flags
from psom.errors import InputError
from psom.rig.robot_grid import RobotGrid
from psom.rig.screening.ledger import Ledger, View
from psom.rig.screening.mixups import fits_better_throughout, mixed_up_rows, possible_mixups
from psom.rig.screening.moves import Move, find_move
from psom.rig.screening.outliers import Outliers, find_outliers

MOST_OUTLIERS = 0.3  # of one camera's detections in one set-up
_MOST_NOISE = 0.08  # of the pixels' radius
_TELLING_RUN = 4  # outliers at either end of a set-up; so many in a row are no accident
_MOSTLY = 0.7
_MENDED = 0.15  # of the miss
_MOST_MIXED_UP = 0.1


def check_detections(ledger: Ledger, view: View, grid: RobotGrid) -> None:
    """Set aside a few gross outliers, or raise with the cause of a wider misfit."""
    mixups = possible_mixups(ledger, view)
    for mixup in mixups:
        if not mixup.mutual and fits_better_throughout(view, mixup):
            raise ledger.refusal(f"{mixup.cause}.", view.setup)
    outliers = find_outliers(view, grid)
    gross = outliers.gross[:, 0]
    misses_px = np.linalg.norm((view.pixels - outliers.predicted)[:, :2], axis=1)
    mended = {
        mixup.cause: gross
        & (np.linalg.norm(mixup.undone - outliers.predicted[:, :2], axis=1) < _MENDED * misses_px)
        for mixup in mixups
    }
    move = _find_move(view, gross, float(np.sqrt(np.mean(misses_px**2) / 2)))
    if (
        move
        or gross[:_TELLING_RUN].all()
        or gross[-_TELLING_RUN:].all()
        or outliers.noise_px > _MOST_NOISE * view.spread_px
        or gross.sum() > max(MOST_OUTLIERS * len(gross), 1)
        or max(rows.sum() for rows in mended.values()) > max(_MOST_MIXED_UP * len(gross), 2)
    ):
        raise _diagnosis(ledger, view, outliers, move)
    size = view.pixels.shape[1]
    ledger.predicted[view.camera][view.rows, :size] = outliers.predicted
    ledger.per_mm[view.camera][view.rows, :size] = outliers.per_mm @ grid.span.axes
    for index in np.flatnonzero(gross):
        reason = f"outlier, {misses_px[index]:.1f} px from where the other rows put it"
        causes = [f"; it fits if {cause}" for cause, rows in mended.items() if rows[index]]
        ledger.drop_detections(view.rows[index], view.camera, reason + "".join(causes[:1]))
    for index in np.flatnonzero(outliers.gross[:, 1] & ~gross):
        miss_mm = abs(view.pixels[index, 2] - outliers.predicted[index, 2])
        ledger.pixels[view.camera][view.rows[index], 2] = np.nan
        reason = f"depth outlier, {miss_mm:.0f} mm off; u and v are kept"
        ledger.name(view.rows[index], view.camera, reason)


def _find_move(view: View, gross: Flags, miss_px: float) -> Move | None:
    """Outliers can hide a move, and the rows after a late move look like outliers."""
    move = find_move(view.position_mm, view.pixels, miss_px)
    # A short run fits a pose of its own whatever it holds, such as a few outliers.
    if move and (not 0 < gross[move.moved].mean() < _MOSTLY or gross.mean() > MOST_OUTLIERS):
        return move
    if gross.any() and (move := find_move(view.position_mm[~gross], view.pixels[~gross], miss_px)):
        nearest = np.maximum(np.cumsum(~gross) - 1, 0)
        onset = None if move.onset is None else move.onset[nearest]
        return Move(move.moved[nearest], onset)
    return None


def _diagnosis(ledger: Ledger, view: View, outliers: Outliers, move: Move | None) -> InputError:
    for mixup in possible_mixups(ledger, view):
        if (wrong := mixed_up_rows(view, mixup)) is not None:
            return ledger.refusal(f"{mixup.cause} in {ledger.lines(view.rows[wrong])}.", view.setup)
    relabel = "Record again, or give the rows of each camera place a label in a `setup` column."
    if move:
        if move.onset is None:
            which = f"in {ledger.lines(view.rows[move.moved])}, its pixels fit another pose"
        else:
            lines = ledger.lines(view.rows[move.onset])
            which = f"its pixels change to another pose, probably at {lines}"
        cause = f"camera {view.camera!r} moved part-way: {which}"
        return ledger.refusal(f"{cause}. {relabel}", view.setup)
    gross = outliers.gross[:, 0]
    if outliers.noise_px > _MOST_NOISE * view.spread_px:
        cause = f"the pixels of camera {view.camera!r} do not follow the positions"
    else:
        cause = (
            f"{gross.sum()} of {len(gross)} detections of camera {view.camera!r} do not fit the "
            f"others ({ledger.lines(view.rows[gross])}), too many for chance"
        )
        if np.ptp(np.flatnonzero(gross)) < gross.sum():
            cause += ". They follow one another, as if the camera moved part-way"
            return ledger.refusal(f"{cause}. {relabel}", view.setup)
    if len(np.unique(view.position_mm, axis=0)) <= len(gross) / 2:
        cause += ". The positions repeat, as if the camera moved between visits"
        return ledger.refusal(f"{cause}. {relabel}", view.setup)
    return ledger.refusal(
        f"{cause}. Check that the rows are paired rightly, that the detector found the right "
        "light, and that the camera is fixed in the room and has not moved.",
        view.setup,
    )
