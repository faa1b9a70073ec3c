"""The one robust loss, the one outlier rule, and the test of a sum of squares against chance.

All residuals here are in units of the noise.
"""

import numpy as np
from numpy.typing import ArrayLike

from psom.arrays import Flags, Floats
from psom.core.kernel.jit import compiled
from psom.rig.thresholds import CHANCE_SIGMAS, NOISE_DOUBT, OUTLIER_SIGMAS

MEDIAN_LENGTH = {1: 0.674, 2: 1.177, 3: 1.538}  # of a unit Gaussian, by its dimension


@compiled
def loss(squares: Floats, sigmas: float = OUTLIER_SIGMAS) -> tuple[Floats, Floats]:
    """The arctangent loss of squared lengths, and its slope: the weight for reweighted steps.

    A length of `sigmas` has half the weight.
    """
    ratio = squares * (1 / sigmas**2)
    return sigmas**2 * np.arctan(ratio), 1 / (1 + ratio * ratio)


def gross(lengths: Floats, usual: Floats | None = None) -> Flags:
    """Which lengths are outliers; never a NaN. The `usual` ones may show more noise than 1."""
    known = np.empty(0) if usual is None else usual[np.isfinite(usual)]
    return lengths > OUTLIER_SIGMAS * max(median(known) if len(known) else 1.0, 1.0)


def chance_limit(freedom: ArrayLike) -> Floats:
    """The sum of squares that so many degrees of freedom pass less than once in a thousand."""
    return (np.sqrt(NOISE_DOUBT * np.maximum(freedom, 0.5)) + CHANCE_SIGMAS) ** 2


def noise_from_median(residuals: Floats) -> float:
    """The standard deviation of a component of residuals (..., size), whatever their outliers."""
    lengths = lengths_of(residuals)
    lengths = lengths[np.isfinite(lengths)]
    return (median(lengths) if len(lengths) else 1.0) / MEDIAN_LENGTH[residuals.shape[-1]]


def lengths_of(residuals: Floats) -> Floats:
    """Along the last axis."""
    return np.sqrt(np.vecdot(residuals, residuals))


def median(values: Floats) -> float:
    """Of all values; `np.median` takes five times as long for a few."""
    ordered = np.sort(values, axis=None)
    return float(ordered[len(ordered) // 2] + ordered[(len(ordered) - 1) // 2]) / 2


def row_medians(values: Floats) -> Floats:
    """Of each row's values (rows, n) other than NaN; NaN for a row that has none."""
    ordered, counts = np.sort(values, axis=1), np.sum(~np.isnan(values), axis=1)
    rows = np.arange(len(values))
    return (ordered[rows, counts // 2] + ordered[rows, (counts - 1) // 2]) / 2
