"""Bayesian linear regression of what a Meta-PSOM leaves unexplained, under several priors."""

from typing import NamedTuple

import numpy as np

from psom.arrays import Floats
from psom.rig.learners.estimate import RIGID, ranked

# The constraint that gives way, its prior probability, and then the standard deviations of the
# aim (px), the height (in distances), the twist (deg) and a general projective change (px).
HYPOTHESES = {
    "": (0.87, 0.0, 0.0, 0.0, 0.0),
    "aim": (0.05, 25.0, 0.0, 0.0, 0.0),
    "height": (0.025, 0.0, 0.06, 0.0, 0.0),
    "twist": (0.025, 0.0, 0.0, 3.0, 0.0),
    "whole pose": (0.005, 100.0, 0.3, 15.0, 3.0),
    "slight whole pose": (0.025, 25.0, 0.06, 3.0, 0.5),
}
_CHANCES, _AIMS, _HEIGHTS, _TWISTS, _GENERAL = np.array(list(HYPOTHESES.values())).T
_KEPT = np.arange(len(HYPOTHESES)) == 0


class Tuned(NamedTuple):
    """Per hypothesis, the likeliest changes and the roots of their covariance."""

    best: int
    changes: Floats
    roots: Floats


def priors(
    scatter_px: float, distance_mm: float, place_sd_mm: Floats, model_error: Floats, terms: int
) -> Floats:
    """The standard deviations (hypotheses, changes) of AIM, HEIGHT, TWIST, PLACE, `projective`."""
    aim, place = np.hypot(_AIMS, scatter_px), np.tile(place_sd_mm, (len(_AIMS), 1))
    general = np.hypot(_GENERAL[:, None], model_error / np.sqrt(2))
    general = np.hstack([general.repeat(terms, axis=1), general[:, :1].repeat(terms - 1, axis=1)])
    return RIGID + np.column_stack([aim, aim, _HEIGHTS * distance_mm, _TWISTS, place, general])


def projective(weights: Floats, affine: Floats) -> Floats:
    """The ways (..., nodes, size, k) in which a DLT can change, each by about half a unit.

    `affine` is (nodes, terms): 1, and the nodes' coordinates at unit scale.
    """
    size = weights.shape[-1]
    linear = (np.eye(size)[:, :, None] * affine[:, None, None]).reshape(len(affine), size, -1)
    offsets = (weights - weights.mean(axis=-2, keepdims=True)) * (np.arange(size) < 2)
    offsets /= np.sqrt(np.mean(offsets**2, axis=(-2, -1), keepdims=True)) + RIGID
    linear = np.broadcast_to(linear, (*weights.shape, linear.shape[-1]))
    return np.concatenate([linear, offsets[..., None] * affine[:, None, 1:]], axis=-1) / 2


def tuned(slopes: Floats, misses: Floats, prior_sd: Floats) -> Tuned:
    """For misses (rows,) and their slopes (rows, changes), both in units of the noise."""
    rows = slopes * prior_sd[:, None]
    factor = np.linalg.cholesky(rows.mT @ rows + np.eye(prior_sd.shape[1]))
    roots = np.linalg.inv(factor).mT
    loads = (misses[None] @ rows @ roots).mT
    volumes = np.log(np.diagonal(factor, axis1=1, axis2=2)).sum(axis=1)
    costs = ranked(-np.sum(loads**2, axis=(1, 2)), 2 * (volumes - np.log(_CHANCES)), _KEPT)
    roots = prior_sd[..., None] * roots
    return Tuned(int(costs.argmin()), (roots @ loads)[..., 0], roots)
