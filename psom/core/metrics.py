"""The error measures of the tables."""

import numpy as np
from numpy.typing import ArrayLike

from psom.arrays import Floats


def distances(estimate: ArrayLike, truth: ArrayLike) -> Floats:
    """Euclidean errors (...) between points (..., size)."""
    return np.linalg.norm(np.subtract(estimate, truth, dtype=np.float64), axis=-1)


def nrms(estimate: ArrayLike, truth: ArrayLike) -> float:
    """The RMS error over the RMS distance of the true points from their mean."""
    points = np.asarray(truth, dtype=np.float64)
    spread = points.reshape(-1, points.shape[-1]).var(axis=0).sum()
    return float(np.sqrt(np.mean(distances(estimate, points) ** 2) / spread))


def confidence_interval(group_means: ArrayLike, level: float = 0.95) -> tuple[float, float]:
    """Student's interval for the mean of independent groups; NaN for fewer than two."""
    from scipy.special import stdtrit  # Slow to import, and not needed to use a model.

    means = np.asarray(group_means, dtype=np.float64)
    if len(means) < 2:
        return np.nan, np.nan
    half_width = stdtrit(len(means) - 1, (1 + level) / 2) * means.std(ddof=1) / np.sqrt(len(means))
    return float(means.mean() - half_width), float(means.mean() + half_width)
