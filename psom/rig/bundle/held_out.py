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


class MarginalRows:
    """A fit's rows of [prediction factor, residual], with each frame's own pose error as noise.

    Attributes:
        of_poses: (frames, rows, k), of each sensor's `parts` that depend on its pose.
        every: the same, followed by those that depend only on a lens or the target's shape.
    """

    def __init__(self, posterior: Posterior) -> None:
        self.posterior, self.parts, others = posterior, dict[str, list[Rows]](), list[Rows]()
        for term, each in zip(posterior.terms, posterior.linearisations, strict=True):
            if isinstance(term, Sightings):
                pose = term.sensor.names.pose
                self.parts[term.sensor.name] = [p for p in each.parts if pose in p.jacobians]
                others += [p for p in each.parts if pose not in p.jacobians]
        parts = [part for some in self.parts.values() for part in some]
        ends = np.cumsum([0, *(part.residuals.shape[1] for part in parts + others)])
        self.every = np.empty((len(parts[0].residuals), ends[-1], len(posterior.factor) + 1))
        for part, first, last in zip(parts + others, ends, ends[1:], strict=False):
            self.every[:, first:last, :-1] = posterior.prediction_factor(part, following=False)
            self.every[:, first:last, -1] = part.residuals
        self.of_poses, self._own = self.every[:, : ends[len(parts)]], None
        if POSE_ERROR in posterior.blocks:
            own = np.concatenate([part.jacobians[POSE_ERROR] for part in parts], axis=1)
            self.of_poses[..., -1:] += own @ posterior.values[POSE_ERROR][..., None]
            self._own = own * posterior.prior_sd(POSE_ERROR)
            self.of_poses[:] = self.whitened(self.of_poses)

    def whitened(self, columns: Floats) -> Floats:
        """More columns beside `of_poses`, with the same noise."""
        return columns if self._own is None else without_own_errors(columns, self._own)


def held_out(fitted: MarginalRows, judged: Sequence[Sightings], folds: Integers) -> list[HeldOut]:
    """Each frame as predicted without its fold.

    `judged` have the frames of the fitted Sightings, and may hold readings that were not fitted.
    """
    posterior, by_fold = fitted.posterior, _Folds(folds)
    rows = by_fold.joined(fitted.every)
    if rows.shape[1] > rows.shape[2]:
        rows = np.asarray(np.linalg.qr(rows, mode="r"))
    factors = rows[..., :-1]
    unexplained = (1 + 1e-9) * np.eye(rows.shape[1]) - factors @ factors.mT
    # Without a fold, the fit is less sure by what that fold told it, and loses its residuals' pull.
    widening = whitening(unexplained)
    pull = (widening @ rows[..., -1:])[folds]

    values, result = {k: v for k, v in posterior.values.items() if k != POSE_ERROR}, []
    for term in judged:
        per_row, parts = term.sensitivity(values, posterior.blocks)
        factor = np.concatenate([posterior.prediction_factor(p, False) for p in parts], axis=1)
        lost = by_fold.parted(by_fold.joined(factor) @ factors.mT @ widening.mT)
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
