"""The one robust loss, and the tests by which residuals are too large for chance.

All residuals here are in units of the noise.
"""

import numpy as np
from numpy.typing import ArrayLike

from psom.arrays import Floats

# A detection this far off counts half. Gaussian noise then loses under 1% of its weight.
_HALF_WEIGHT_SIGMAS = 6.0
MEDIAN_LENGTH = {1: 0.674, 2: 1.177, 3: 1.538}  # of a unit Gaussian, by its dimension
LEAST_NOISE = 1e-3  # px or mm; keeps the weights finite on exact data

_CHANCE_SIGMAS = 3.3
_NOISE_DOUBT = 1.5  # of a variance: the noise is itself an estimate, and rarely quite Gaussian


def loss(squares: Floats) -> tuple[Floats, Floats]:
    """The arctangent loss of squared lengths, and its slope: the weight for reweighted steps."""
    ratio = squares / _HALF_WEIGHT_SIGMAS**2
    return _HALF_WEIGHT_SIGMAS**2 * np.arctan(ratio), 1 / (1 + ratio * ratio)


def is_outlier(squares: Floats) -> np.typing.NDArray[np.bool_]:
    """Whether the loss gives a detection less than half its weight."""
    return squares > _HALF_WEIGHT_SIGMAS**2


def chance_limit(freedom: ArrayLike) -> Floats:
    """The sum of squares that so many degrees of freedom pass less than once in a thousand."""
    return (np.sqrt(_NOISE_DOUBT * np.maximum(freedom, 0.5)) + _CHANCE_SIGMAS) ** 2


def noise_from_median(residuals: Floats) -> float:
    """The standard deviation of a component of residuals (..., size), whatever their outliers."""
    lengths = np.linalg.norm(residuals, axis=-1)
    lengths = lengths[np.isfinite(lengths)]
    typical = np.median(lengths) if len(lengths) else 1.0
    return float(typical) / MEDIAN_LENGTH[residuals.shape[-1]]
