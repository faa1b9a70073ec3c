"""Whether each camera's pixels follow the positions, and the cause where they do not."""

import numpy as np

from psom.arrays import Flags
from psom.errors import InputError
from psom.rig.diagnosis.ledger import MOST_OUTLIERS, Ledger, View
from psom.rig.diagnosis.mixups import fits_better_throughout, mixed_up_rows, possible_mixups
from psom.rig.diagnosis.moves import Suspicion, suspected_move
from psom.rig.diagnosis.outliers import Outliers, find_outliers
from psom.rig.geometry.workspace import RobotGrid

_MOST_NOISE = 0.08  # of the pixels' radius
_TELLING_RUN = 4  # outliers at either end of a set-up; so many in a row are no accident
_BEYOND_A_RUN = 2
_HARMFUL_NOISES = 2.0  # A smaller shift at most doubles the error, and counts towards it.
_LEAST_STEP = 0.02  # of the pixels' radius
_PROBABLE, _SURE = 0.15, 0.9
_FEWEST_MOVED = 2  # rows; one alone may as well be an outlier
_MENDED = 0.2  # of the miss
_MOST_MIXED_UP = 0.1


def check_detections(ledger: Ledger, view: View, grid: RobotGrid) -> None:
    """Set aside a few gross outliers, or raise with the cause of a wider misfit."""
    mixups = possible_mixups(ledger, view)
    for mixup in mixups:
        if not mixup.mutual and fits_better_throughout(view, mixup):
            raise ledger.refusal(f"{mixup.cause}.", view.setup)
    outliers = find_outliers(view, grid)
    gross = outliers.gross[:, 0]
    residuals_px = np.linalg.norm((view.pixels - outliers.predicted)[:, :2], axis=1)
    mended = {
        mixup.cause: gross
        & (
            np.linalg.norm(mixup.undone - outliers.predicted[:, :2], axis=1)
            < _MENDED * residuals_px
        )
        for mixup in mixups
    }
    for mixup in (each for each in mixups if each.step):
        # Lost frames put a run of rows out of step, and the last of them may fit by chance.
        elsewhere_px = view.pixels[:, :2] - np.roll(outliers.predicted[:, :2], mixup.step, axis=0)
        hits = gross & (np.linalg.norm(elsewhere_px, axis=1) < _MENDED * residuals_px)
        if (hits[1:] & hits[:-1]).any():
            raise _diagnosis(ledger, view, outliers, None, mixup.cause)
    suspicion = suspected_move(view, outliers, grid)
    move = suspicion if suspicion and _is_a_move(suspicion, view) else None
    if (
        move
        or _runs_to_an_end(gross)
        or outliers.noise_px > _MOST_NOISE * view.spread_px
        or gross.sum() > max(MOST_OUTLIERS * len(gross), 1)
        or max(rows.sum() for rows in mended.values()) > max(_MOST_MIXED_UP * len(gross), 2)
    ):
        raise _diagnosis(ledger, view, outliers, move)
    if len(ledger.setups()) == 1:  # One of several set-ups is not what the model describes.
        _weigh_last_rows(ledger, view, outliers, suspicion)
    size = view.pixels.shape[1]
    ledger.predicted[view.camera][view.rows, :size] = outliers.predicted
    ledger.per_mm[view.camera][view.rows, :size] = outliers.fit.per_mm(view.position_mm)
    for index in np.flatnonzero(gross):
        reason = f"outlier, {residuals_px[index]:.1f} px from where the other rows put it"
        causes = [f"; it fits if {cause}" for cause, rows in mended.items() if rows[index]]
        ledger.drop_detections(view.rows[index], view.camera, reason + "".join(causes[:1]))
    for index in np.flatnonzero(outliers.gross[:, 1] & ~gross):
        miss_mm = abs(view.pixels[index, 2] - outliers.predicted[index, 2])
        ledger.pixels[view.camera][view.rows[index], 2] = np.nan
        reason = f"depth outlier, {miss_mm:.0f} mm off; u and v are kept"
        ledger.name(view.rows[index], view.camera, reason)


def _runs_to_an_end(gross: Flags) -> bool:
    """The one or two rows beyond such a run may fit by chance, or by bending the fit."""
    runs = np.convolve(gross, np.ones(_TELLING_RUN), "valid") == _TELLING_RUN
    return bool(runs[: _BEYOND_A_RUN + 1].any() or runs[-_BEYOND_A_RUN - 1 :].any())


def _is_a_move(suspicion: Suspicion, view: View) -> bool:
    """Beyond doubt, and large enough that it cannot be the robot's own error."""
    sure = suspicion.probability > _SURE and suspicion.moved.sum() >= _FEWEST_MOVED
    return bool(sure and suspicion.step_px > _LEAST_STEP * view.spread_px)


def _weigh_last_rows(
    ledger: Ledger, view: View, outliers: Outliers, suspicion: Suspicion | None
) -> None:
    """The model must describe the camera as it stands now, which only the latest rows show."""
    camera, again = repr(view.camera), "Record the first pose again at the end, and fit again."
    harmful = suspicion is not None and suspicion.shift_px > _HARMFUL_NOISES * outliers.noise_px
    if outliers.gross[-1, 0]:
        ledger.doubts.append(
            f"The last detection of camera {camera}, in {ledger.lines(view.rows[-1:])}, does not "
            f"fit the others. Either it is wrong, or the camera moved just before it. {again}"
        )
    elif suspicion is not None and harmful and suspicion.probability > _PROBABLE:
        where = suspicion.moved if suspicion.onset is None else suspicion.onset
        ledger.doubts.append(
            f"Camera {camera} may have moved by {suspicion.step_px:.1f} px, at "
            f"{ledger.lines(view.rows[where])}. {again}"
        )
    elif suspicion is not None:
        ledger.move_risk_px[view.camera] = suspicion.probability * suspicion.shift_px


def _diagnosis(
    ledger: Ledger, view: View, outliers: Outliers, move: Suspicion | None, cause: str = ""
) -> InputError:
    for mixup in possible_mixups(ledger, view):
        if (wrong := mixed_up_rows(view, mixup)) is not None:
            return ledger.refusal(f"{mixup.cause} in {ledger.lines(view.rows[wrong])}.", view.setup)
    if cause:
        lines = ledger.lines(view.rows[outliers.gross[:, 0]])
        return ledger.refusal(f"{cause} around {lines}. Were images lost?", view.setup)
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
            cause += (
                ". They follow one another, as if the camera moved part-way or images were lost"
            )
            return ledger.refusal(f"{cause}. {relabel}", view.setup)
    if len(np.unique(view.position_mm, axis=0)) <= len(gross) / 2:
        cause += ". The positions repeat, as if the camera moved between visits"
        return ledger.refusal(f"{cause}. {relabel}", view.setup)
    return ledger.refusal(
        f"{cause}. Check that the rows are paired rightly, that the detector found the right "
        "light, and that the camera is fixed in the room and has not moved.",
        view.setup,
    )
