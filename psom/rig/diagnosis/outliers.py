"""Detections that lie far from where the camera's other detections put them."""

from typing import NamedTuple

import numpy as np

from psom.arrays import Flags, Floats
from psom.rig.diagnosis.geometry import POSITIONS_NEEDED
from psom.rig.diagnosis.ledger import View
from psom.rig.geometry.resection import robust_dlt
from psom.rig.geometry.workspace import RobotGrid
from psom.rig.learners.regularised import DEGREE, Regularised

_SUSPECT_MEDIANS = 4.0
_GROSS_MEDIANS = 6.0  # 7 standard deviations of a 2-D miss
_GROSS_DEPTH_MEDIANS = 10.0  # the same for a 1-D miss
_LEAST_GROSS_PX = 5.0
_LEAST_GROSS_SHARE = 0.02  # of the pixels' or the positions' radius
_ABSURD_MEDIANS, _ABSURD_SHARE = 20.0, 0.5
_SCANT_VALUES = 7  # with so few to spare beyond the camera's, the noise itself is uncertain
_FEW = 2
_ROUNDS = 6
SETTLED = 0.5  # of the cost. Screening needs no precise fit.


class Outliers(NamedTuple):
    """Per row of a view: whether its (pixel, depth) is gross, and what the other rows predict."""

    gross: Flags
    predicted: Floats
    fit: Regularised

    @property
    def noise_px(self) -> float:
        return float(self.fit.noise[0])

    def trusted(self, view: View) -> dict[str, Floats]:
        return _trusted(view, self.gross)


def find_outliers(view: View, grid: RobotGrid) -> Outliers:
    """Judge each row by a camera with distortion and smooth errors, fitted to the others.

    A miss counts in units of the prediction's own uncertainty, so a corner of the grid, which
    the other rows predict poorly, is not blamed for that.
    """
    least = np.array([_LEAST_GROSS_SHARE * view.spread_px, _LEAST_GROSS_SHARE * view.spread_mm])
    least[0] = min(least[0], _LEAST_GROSS_PX)
    rough = _lengths(
        view.pixels - robust_dlt(view.position_mm, view.pixels).project(view.position_mm)
    )
    gross = (rough > _SUSPECT_MEDIANS * _median(rough)) & (rough > least)
    # A mistyped position may lie where every prediction is uncertain.
    absurd = (rough > _ABSURD_MEDIANS * _median(rough)) & (
        rough > [_ABSURD_SHARE * view.spread_px, np.inf]
    )
    if np.sum(~gross[:, 0]) < POSITIONS_NEEDED[grid.span.ndim]:
        gross[:] = absurd[:] = False
    fit = Regularised.of(view.position_mm, _trusted(view, gross), grid, DEGREE, SETTLED)
    everything, before = {view.camera: view.pixels}, ~gross
    for rounds_left in range(_ROUNDS, -1, -1):
        residuals, sd = fit.left_out(view.position_mm, everything)
        scores = _lengths(residuals / sd)
        limits = _median(np.where(gross, 0, scores)) * [_GROSS_MEDIANS, _GROSS_DEPTH_MEDIANS]
        freedom = max(2 * int(np.sum(~gross[:, 0])) - 3 * grid.span.ndim - 2, 1)
        caution = 1 + (_SCANT_VALUES / freedom) ** 2
        far = (scores > caution * np.maximum(limits, _GROSS_MEDIANS)) & (
            _lengths(residuals) > least
        )
        # An outlier in the fit drags its neighbours' scores up: take only the worst at a time.
        worst = scores >= 0.8 * np.where(gross, 0, scores).max(axis=0)
        absurd &= _lengths(residuals) > _ABSURD_SHARE * view.spread_px
        earlier, before, gross = before, gross, absurd | far & (gross | worst)
        if np.array_equal(
            gross, earlier
        ):  # A fit without such a row knows better than one with it.
            gross &= before
        if np.array_equal(before, gross) or not rounds_left:
            break
        # Afresh, as rows that come back may call for another kind of lens.
        fit = Regularised.of(view.position_mm, _trusted(view, gross), grid, DEGREE, SETTLED)
    if gross[:, 0].sum() > _FEW:
        # Rows that predict one another are no outliers, however far a camera model misses them.
        whole = Regularised.of(view.position_mm, everything, grid, DEGREE, SETTLED)
        together = whole.left_out(view.position_mm, everything).residuals
        if _lengths(together)[:, 0].max() < _lengths(residuals)[gross[:, 0], 0].min() / 2:
            gross[:, 0], fit, residuals = False, whole, together
    return Outliers(gross, view.pixels - residuals, fit)


def _trusted(view: View, gross: Flags) -> dict[str, Floats]:
    size = view.pixels.shape[1]
    return {view.camera: np.where(gross[:, [0, 0, 1][:size]] | gross[:, :1], np.nan, view.pixels)}


def _lengths(residuals: Floats) -> Floats:
    """(n, 2): the lengths of the pixel's miss and of the depth's, with 0 for a blank."""
    squares = np.nan_to_num(residuals) ** 2
    return np.sqrt(np.column_stack([squares[:, :2].sum(axis=1), squares[:, 2:].sum(axis=1)]))


def _median(lengths: Floats) -> Floats:
    return np.array([np.median(part[part > 0]) if part.any() else 0.0 for part in lengths.T])
