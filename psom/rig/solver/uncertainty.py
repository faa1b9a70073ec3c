"""From uncertain readings to the error in mm that `locate` will have.

`locate` minimises weighted residuals, so to first order its error is a linear map of the readings'
errors: the noise, and what the fit's posterior leaves open. Nothing here is tuned to an outcome.
"""

import math
from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from psom.arrays import Floats
from psom.rig.solver.factors import posterior_factor

# The squared mean length of a Gaussian error over its mean square, if no direction stands out.
ROUND_ERROR = 0.849

_TIMES = np.exp(np.arange(-14, 15, 2.0))
_TIME_WEIGHTS = (np.pi * _TIMES) ** -0.5
# Noises within this factor get no weights, so that `locate` and `complete` agree.
_EQUAL_NOISE_RATIO = 1.35
_POWER_STEPS = 4


class Weighting(NamedTuple):
    """How `locate` weighs readings, as in Calibration."""

    noise_px: float
    model_px: float
    sigma: dict[str, Floats]


def weighting(
    noise: Mapping[str, Floats],
    model: Mapping[str, Floats],
    weighed: Mapping[str, Floats] | None = None,
) -> Weighting:
    """From each camera's variances (size,) of noise and of model error.

    Readings are weighted by their sum, unless `weighed` gives other variances for that.
    """
    noise_px2, model_px2 = (np.mean([v[:2] for v in each.values()]) for each in (noise, model))
    weighed = weighed or {name: noise[name] + model[name] for name in noise}
    usual = np.mean([variances[:2] for variances in weighed.values()])
    sigma = {}
    for name, variances in weighed.items():
        sigma[name] = np.sqrt(np.append([variances[:2].mean()] * 2, variances[2:]) / usual)
    if all(1 / _EQUAL_NOISE_RATIO < each[0] < _EQUAL_NOISE_RATIO for each in sigma.values()):
        sigma = {name: np.append([1, 1], each[2:]) for name, each in sigma.items() if len(each) > 2}
    return Weighting(float(np.sqrt(noise_px2 + model_px2)), float(np.sqrt(model_px2)), sigma)


def mm_per_reading(jacobian: Floats, sd: Floats | float = 1.0) -> Floats:
    """How readings move the located point, (..., ndim, size), from a Jacobian (..., size, ndim).

    Where they are too few to fix it, they move it the least way: across the line of sight.
    """
    weighted = jacobian.mT / np.atleast_1d(sd * sd)[..., None, :]
    normal = weighted @ jacobian
    diagonal = np.einsum("...ii->...i", normal)
    # Cameras in line see no depth.
    diagonal += 1e-12 * diagonal.sum(axis=-1, keepdims=True) + 1e-300
    return np.linalg.solve(normal, weighted)


def by_camera(joined: Floats, sizes: Sequence[int]) -> list[Floats]:
    """The inverse of joining the cameras' components along the last axis."""
    return [
        joined[..., end - size : end] for size, end in zip(sizes, accumulate(sizes), strict=True)
    ]


def expected_error(gains: Floats, noise: Floats, spread: Floats | None = None) -> float:
    """The mean error in mm over probes.

    Args:
        gains: (probes, ndim, size), from `mm_per_reading`.
        noise: (size,), the standard deviation of each reading.
        spread: (probes, size, k); times its transpose, the covariance of the model's error.
    """
    errors = gains * noise
    if spread is not None:
        errors = np.concatenate([errors, gains @ spread], axis=-1)
    return mean_length(errors @ errors.mT)


def mean_length(covariance: Floats) -> float:
    """The mean length of Gaussian vectors with covariances (..., n, n), averaged over them.

    E|x| = integral of (1 - det(I + 2 t C)^-1/2) t^-3/2 dt / (2 sqrt(pi)), summed over log t.
    """
    if not np.isfinite(covariance).all():
        return np.inf
    variances = np.abs(np.linalg.eigvalsh(covariance)) + 1e-300
    total = variances.sum(axis=-1, keepdims=True)
    determinants = np.prod(1 + 2 * _TIMES[:, None] * (variances / total)[..., None, :], axis=-1)
    return float(np.mean(np.sqrt(total[..., 0]) * ((1 - determinants**-0.5) @ _TIME_WEIGHTS)))


def largest_eigenvalue(covariance: Floats) -> float:
    """By the power method. It is close where one stands out, and else somewhat too small."""
    vector = covariance[covariance.diagonal().argmax()]
    for _ in range(_POWER_STEPS):
        vector = covariance @ (vector / (math.sqrt(vector @ vector) or 1.0))
    return math.sqrt(vector @ vector)


def information_gain(metric: Floats, seen: Floats) -> Floats:
    """The Kalman update's drop in trace(metric C) from rows `seen`, in units in which C is I.

    Choosing the observation with the largest drop is A-optimal design.
    """
    revealed = posterior_factor(seen.mT).mT @ seen
    return np.sum(revealed @ metric * revealed, axis=(-2, -1))
