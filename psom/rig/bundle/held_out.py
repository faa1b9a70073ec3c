"""Cross-validation in closed form: what a fit would predict for frames that it had not seen.

The fit is linear about its optimum and its scales are held, so leaving frames out is a downdate of
the normal equations (Allen's PRESS residuals). A frame's own pose error is left out with it, so the
prediction goes through the robot's pose as it was recorded.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from psom.arrays import Floats, Integers
from psom.rig.model.measurement import POSE_ERROR, Sightings
from psom.rig.solver.blocks import Rows
from psom.rig.solver.factors import whitening, without_own_errors
from psom.rig.solver.least_squares import Posterior


class HeldOut(NamedTuple):
    """For one sensor, (frames, points, size), in the readings' own units. NaN marks a blank."""

    residuals: Floats
    sd: Floats  # what they should be: noise, the model's uncertainty and the pose's own error


def marginal_rows(
    posterior: Posterior, parts: Sequence[Rows], more: Floats | None = None
) -> Floats:
    """Each frame's rows of [prediction factor, more columns, residual], (frames, rows, k).

    The frame's own pose error is counted as noise.
    """
    factors = [posterior.prediction_factor(part, following=False) for part in parts]
    residuals = np.concatenate([part.residuals for part in parts], axis=1)[..., None]
    columns = [np.concatenate(factors, axis=1), *([] if more is None else [more]), residuals]
    if POSE_ERROR not in parts[0].jacobians:
        return np.concatenate(columns, axis=-1)
    own = np.concatenate([part.jacobians[POSE_ERROR] for part in parts], axis=1)
    columns[-1] = residuals + own @ posterior.values[POSE_ERROR][..., None]
    return without_own_errors(
        np.concatenate(columns, axis=-1), own * posterior.prior_sd(POSE_ERROR)
    )


def held_out(posterior: Posterior, judged: Sequence[Sightings], folds: Integers) -> list[HeldOut]:
    """Each frame as predicted without its fold.

    `judged` have the frames of the fitted Sightings, and may hold readings that were not fitted.
    """
    fitted = zip(posterior.terms, posterior.linearisations, strict=True)
    parts = [part for term, each in fitted if isinstance(term, Sightings) for part in each.parts]
    kinds = ([part for part in parts if (POSE_ERROR in part.jacobians) == own] for own in (1, 0))
    rows = np.concatenate([marginal_rows(posterior, some) for some in kinds if some], axis=1)
    by_fold = _Folds(folds)
    rows = by_fold.joined(rows)
    if rows.shape[1] > rows.shape[2]:
        rows = np.asarray(np.linalg.qr(rows, mode="r"))
    factors = rows[..., :-1]
    unexplained = (1 + 1e-9) * np.eye(rows.shape[1]) - factors @ factors.mT
    # Without a fold, the fit is less sure by what that fold told it, and loses its residuals' pull.
    whitened = whitening(unexplained) @ rows
    lost_factors, pull = whitened[..., :-1], whitened[folds, :, -1:]

    values, result = {k: v for k, v in posterior.values.items() if k != POSE_ERROR}, []
    for term in judged:
        per_row, parts = term.sensitivity(values, posterior.blocks)
        factor = np.concatenate([posterior.prediction_factor(p, False) for p in parts], axis=1)
        lost = by_fold.parted(by_fold.joined(factor) @ lost_factors.mT)
        covariance = factor @ factor.mT + lost @ lost.mT
        if (own := parts[0].jacobians.get(POSE_ERROR)) is not None:
            own = own * posterior.prior_sd(POSE_ERROR)
            covariance[:, : own.shape[1], : own.shape[1]] += own @ own.mT
        residuals, noise = term.residuals(values), term.sensor.noise(posterior.noises)
        variances = np.vecdot(per_row @ covariance, per_row).reshape(residuals.shape) + noise**2
        shifts = (per_row @ (lost @ pull)).reshape(residuals.shape)
        result.append(HeldOut(residuals + shifts, np.sqrt(variances)))
    return result


class _Folds:
    """Joins the rows (frames, m, k) of each fold's frames, padded with zeros, and parts them."""

    def __init__(self, folds: Integers) -> None:
        ranks = np.argsort(np.argsort(folds, kind="stable"))
        self._at = folds, ranks - np.searchsorted(np.sort(folds), folds)
        self._shape = folds.max() + 1, self._at[1].max() + 1
        self._one_frame_each = np.array_equal(folds, np.arange(len(folds)))

    def joined(self, rows: Floats) -> Floats:
        if self._one_frame_each:
            return rows
        padded = np.zeros((*self._shape, *rows.shape[1:]))
        padded[self._at] = rows
        return padded.reshape(len(padded), -1, rows.shape[-1])

    def parted(self, rows: Floats) -> Floats:
        if self._one_frame_each:
            return rows
        return rows.reshape(*self._shape, -1, rows.shape[-1])[self._at]
