"""Cross-validation in closed form: what a fit would predict for frames that it had not seen.

The fit is linear about its optimum and its scales are held, so leaving frames out is a downdate of
the normal equations (Allen's PRESS residuals). A frame's own pose error is left out with it, so the
prediction goes through the robot's pose as it was recorded.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from psom.arrays import Floats, Integers
from psom.rig.solver.blocks import Linearisation
from psom.rig.solver.least_squares import Posterior
from psom.rig.solver.measurement import POSE_ERROR, Sightings

_CHUNK_VALUES = 2_000_000


class LeftOut(NamedTuple):
    """For one sensor, (frames, points, size), in the readings' own units. NaN marks a blank."""

    residuals: Floats
    sd: Floats  # what they should be: noise, the model's uncertainty and the pose's own error


def left_out(
    posterior: Posterior, judged: Sequence[Sightings], folds: Integers | None = None
) -> list[LeftOut]:
    """Each frame as predicted without its fold; by default each frame is a fold.

    `judged` have the frames of the fitted Sightings, and may hold readings that were not fitted.
    """
    fitted = [
        part
        for term, part in zip(posterior.terms, posterior.parts, strict=True)
        if isinstance(term, Sightings)
    ]
    spread, residuals = _marginal_rows(posterior, fitted)
    folds = np.arange(len(spread)) if folds is None else folds
    slots = np.argsort(np.argsort(folds, kind="stable")) - np.searchsorted(np.sort(folds), folds)
    shape = folds.max() + 1, slots.max() + 1
    stacked = np.zeros((*shape, spread.shape[1], spread.shape[2] + 1))
    stacked[folds, slots] = np.concatenate([spread, residuals[..., None]], axis=-1)
    stacked = stacked.reshape(shape[0], -1, stacked.shape[-1])
    if stacked.shape[1] > stacked.shape[2]:
        stacked = np.asarray(np.linalg.qr(stacked, mode="r"))
    spread, residuals = stacked[..., :-1], stacked[..., -1:]
    unexplained = (1 + 1e-9) * np.eye(spread.shape[1]) - spread @ spread.mT
    widening = np.linalg.solve(np.linalg.cholesky(unexplained), stacked)
    widening, residuals = widening[folds, :, :-1], widening[folds, :, -1:]
    return [_judged(posterior, term, widening, residuals) for term in judged]


def unseen(posterior: Posterior, term: Sightings) -> LeftOut:
    """The same for frames that took no part in the fit."""
    nothing = np.zeros((len(term.frames), 0, len(posterior.factor) + 1))
    return _judged(posterior, term, nothing[..., 1:], nothing[..., :1])


def chunks(frames: int, values_per_frame: int) -> list[slice]:
    """Slices that keep a Jacobian small, however many frames there are."""
    step = max(_CHUNK_VALUES // values_per_frame, 1)
    return [slice(start, start + step) for start in range(0, frames, step)]


def without_own_errors(rows: Floats, own: Floats) -> Floats:
    """Rows (frames, m, k) whitened again for noise that each frame's rows share, (frames, m, 6).

    That is (I + A A')^-1/2 times the rows, from the singular values of A.
    """
    axes, sizes, _ = np.linalg.svd(own, full_matrices=False)
    return rows - axes * (1 - (1 + sizes[:, None] ** 2) ** -0.5) @ (axes.mT @ rows)


def _marginal_rows(posterior: Posterior, parts: list[Linearisation]) -> tuple[Floats, Floats]:
    """Each frame's spread and residuals, with its own pose error counted as noise."""
    spread = np.concatenate([posterior.spread(part, following=False) for part in parts], axis=1)
    residuals = np.concatenate([part.residuals for part in parts], axis=1)
    if POSE_ERROR not in posterior.blocks:
        return spread, residuals
    own = np.concatenate([part.jacobians[POSE_ERROR] for part in parts], axis=1)
    residuals = residuals[..., None] + own @ posterior.values[POSE_ERROR][..., None]
    both = np.concatenate([spread, residuals], axis=-1)
    both = without_own_errors(both, own * posterior.prior_sd[POSE_ERROR][:, None])
    return both[..., :-1], both[..., -1]


def _judged(posterior: Posterior, term: Sightings, widening: Floats, pull: Floats) -> LeftOut:
    values = {name: value for name, value in posterior.values.items() if name != POSE_ERROR}
    residuals, noise = term.residuals(values), term.sensor.noise(posterior.noises)
    if residuals.shape[1] > 1:
        rows, part = term.factored(values, posterior.blocks)
    else:
        part = term.everywhere(values).linearise(values, posterior.noises, posterior.blocks)
        rows = np.diag(noise)
    spread = posterior.spread(part, following=False)
    lost = spread @ widening.mT
    parts = [spread, lost]
    if POSE_ERROR in part.jacobians:
        parts.append(part.jacobians[POSE_ERROR] * posterior.prior_sd[POSE_ERROR][0])
    variances = np.sum(rows @ sum(each @ each.mT for each in parts) * rows, axis=-1)
    return LeftOut(
        residuals + (rows @ (lost @ pull)).reshape(residuals.shape),
        np.sqrt(variances.reshape(residuals.shape) + noise**2),
    )
