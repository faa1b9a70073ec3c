"""A camera's pose from few observations, with its constraints as a prior that can give way."""

from typing import NamedTuple

import numpy as np

from psom.arrays import Floats
from psom.rig.learners.constraints import Constraints
from psom.rig.learners.pose import Optics, Poses

_MOST_STEPS = 30
_SETTLED = 0.01  # of the cost, which counts in units of the noise
_HOPELESS = 30.0  # more cost than the best fit's, even after the next step
_LONGEST_TURN = 0.35


class Prior(NamedTuple):
    """Per fit, Gaussian beliefs about (aim, aim, height, twist, place, place)."""

    mean: Floats  # (fits, 6)
    whitening: Floats  # (fits, 6, 6): its square is the inverse of the covariance


class Placed(NamedTuple):
    """Per fit. `roots` (fits, 6, 6) are those of the covariance of a step of the pose."""

    poses: Poses
    values: Floats  # (fits, 6), as in Prior
    roots: Floats
    misses: Floats  # (fits, observations, size), in units of the noise
    spare: Floats
    costs: Floats  # the sum of squared misses, with those of the prior
    occam: Floats  # added to the cost, it gives -2 log of the evidence by Laplace's method
    slopes: Floats  # (fits, 6, 6) of the values along a step


def place(
    optics: Optics,
    constraints: Constraints,
    poses: Poses,
    prior: Prior,
    points_mm: Floats,
    pixels: Floats,
    noise: Floats,
) -> Placed:
    """Refine all the poses at once by Gauss-Newton, each under its own prior."""
    weights, pixels = np.isfinite(pixels) / noise, np.nan_to_num(pixels)
    count, distance_mm = len(prior.mean), constraints.area.distance_mm
    reach, last_costs = np.ones(count), np.full(count, np.inf)
    for steps_left in range(_MOST_STEPS, -1, -1):
        image = optics.image(poses, points_mm)
        values, slopes = constraints.at(poses)
        seen = (image.per_step * weights[..., None]).reshape(count, pixels.size, 6)
        misses = (pixels - image.values) * weights
        rows = np.concatenate([seen, prior.whitening @ slopes], axis=1)
        pulls = prior.whitening @ (prior.mean - values)[..., None]
        all_misses = np.concatenate([misses.reshape(count, -1, 1), pulls], axis=1)
        normal, gradient = rows.mT @ rows, rows.mT @ all_misses
        normal += 1e-12 * normal * np.eye(6)
        steps = np.linalg.solve(normal, gradient)
        costs, gains = (all_misses**2).sum(axis=(1, 2)), (steps * gradient).sum(axis=(1, 2))
        # A fit that keeps overshooting, as near a fold, takes ever shorter steps.
        reach = np.where(costs > last_costs, reach / 2, np.minimum(1.5 * reach, 1))
        done = (gains * reach < _SETTLED) | (costs - gains > costs.min() + _HOPELESS)
        if done.all() or not steps_left:
            break
        steps, last_costs = steps[..., 0], costs
        length = np.maximum(np.abs(steps[:, :3]), np.abs(steps[:, 3:]) / distance_mm).max(axis=1)
        poses = poses.stepped(steps * (reach / np.maximum(length / _LONGEST_TURN, 1))[:, None])

    factor = np.linalg.cholesky(normal)
    roots = np.asarray(np.linalg.inv(factor)).mT
    narrowing = np.log(np.diagonal(factor, axis1=1, axis2=2)).sum(axis=1)
    narrowing -= np.linalg.slogdet(rows[:, -6:]).logabsdet
    spare = np.count_nonzero(weights) - ((seen @ roots) ** 2).sum(axis=(1, 2))
    return Placed(poses, values, roots, misses, spare, costs, 2 * narrowing, slopes)
