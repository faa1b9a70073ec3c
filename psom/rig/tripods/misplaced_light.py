"""Did the cameras change, or was the light not where the rows say?

A light that is off its stated place looks like cameras that all shifted the other way, and fits
as well. But one offset that lets every camera keep its constraints explains the rows more simply
than a change of each. The evidence weighs the two, linearised about the cameras' fits.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from psom.arrays import Floats, Integers
from psom.rig.geometry.workspace import evenly
from psom.rig.learner import Changes
from psom.rig.solver.hypotheses import linear_fits, probabilities

_CHANCE_OFF = 0.01  # that all rows are off, and again that one of them is
_OFFSET_SD = np.array([0.02, 0.15])  # of the workspace's size: a bent tool, and another tool
_MOST_ROWS = 12  # More outvote a single wrong one.


class Evidence(NamedTuple):
    """One camera's rows, and their Jacobian (rows, size, ndim) in units of the noise per mm."""

    lines: Integers
    changes: Changes
    per_mm: Floats


class Offset(NamedTuple):
    """The likeliest offset of the light. `line` is None if it is in every row."""

    probability: float
    length_mm: float
    line: int | None


def light_offset(cameras: Sequence[Evidence], size_mm: float) -> Offset:
    every = np.unique(np.concatenate([camera.lines for camera in cameras]))
    lines = [None, *every.tolist()] if len(every) <= _MOST_ROWS else [None]
    changed, kept, residuals, offsets = 0.0, [], [], []
    for own, changes, per_mm in cameras:
        rows = evenly(len(own), _MOST_ROWS)
        jacobian = changes.jacobian[rows].reshape(-1, len(changes.fitted))
        residuals.append(changes.residuals[rows].ravel() + jacobian @ changes.fitted)
        fits = linear_fits(jacobian * changes.prior_sd[:, None], residuals[-1])
        changed += np.logaddexp.reduce(np.log(changes.chances) - fits.costs / 2)
        changed -= np.log(changes.chances[0])
        kept.append(jacobian * changes.prior_sd[0])
        off = np.array([(own[rows] == line) | (line is None) for line in lines])
        offsets.append((off[..., None, None] * per_mm[rows]).reshape(len(off), len(jacobian), -1))

    sd_mm = np.tile(_OFFSET_SD * size_mm, len(lines))
    offset = np.hstack(offsets).repeat(len(_OFFSET_SD), axis=0) * sd_mm[:, None, None]
    apart = np.block(
        [[a if a is b else np.zeros((len(a), b.shape[1])) for b in kept] for a in kept]
    )
    others = np.tile(apart, (len(offset), 1, 1))
    fits = linear_fits(np.dstack([offset, others]), np.concatenate(residuals))
    shares = np.repeat([1 if line is None else len(every) for line in lines], len(_OFFSET_SD))
    chances = _CHANCE_OFF / shares / len(_OFFSET_SD)
    costs = fits.costs - 2 * np.log(chances)
    best = int(costs.argmin())
    return Offset(
        float(probabilities(np.append(costs, -2 * changed))[:-1].sum()),
        float(sd_mm[best] * np.linalg.norm(fits.values[best, : offset.shape[-1]])),
        lines[best // len(_OFFSET_SD)],
    )
