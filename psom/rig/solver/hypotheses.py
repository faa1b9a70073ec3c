"""Weighing alternative fits by their evidence. Costs are -2 log of a probability."""

from typing import NamedTuple

import numpy as np

from psom.arrays import Flags, Floats
from psom.rig.solver.factors import posterior_factor, posterior_root
from psom.rig.thresholds import RIVAL

_WORTH_A_BREACH = 4.0  # noise variances by which a broken constraint must fit better
_RIVAL_SIGMAS = 4.0


class LinearFits(NamedTuple):
    """Per design: the likeliest coefficients, the factor of their covariance, and two costs.

    Attributes:
        squares: of the residuals and the coefficients.
        costs: -2 log of the evidence.
    """

    values: Floats
    factors: Floats
    squares: Floats
    costs: Floats


def linear_fits(designs: Floats, measured: Floats) -> LinearFits:
    """Measurements (..., rows) of unit noise by each design (..., rows, size), under unit priors.

    This is how every explanation of new readings is weighed against the others.
    """
    factors, measured = posterior_factor(designs), measured[..., None]
    values = factors @ (factors.mT @ (designs.mT @ measured))
    left, values = (measured - designs @ values)[..., 0], values[..., 0]
    squares = np.vecdot(left, left) + np.vecdot(values, values)
    return LinearFits(values, factors, squares, squares - 2 * log_volumes(factors))


def linear_costs(designs: Floats, measured: Floats) -> Floats:
    """The `costs` of `linear_fits` alone, which need no inverse."""
    root = posterior_root(np.concatenate([designs, measured[..., None]], axis=-1))
    return root[..., -1, -1] ** 2 - 1 + 2 * log_volumes(root[..., :-1, :-1])


def log_volumes(factors: Floats) -> Floats:
    """The log determinant of triangular factors (..., n, n)."""
    return np.log(np.diagonal(factors, 0, -2, -1)).sum(axis=-1)


def probability(log_odds: float) -> float:
    return float(np.exp(-np.logaddexp(0, -log_odds)))


def ranked(costs: Floats, penalties: Floats, kept: Flags) -> Floats:
    """The costs of fits plus their penalties; infinite for a needless breach of the constraints.

    What the observations cannot test stays assumed, so more of them never bring more doubt.
    """
    return np.where(kept | (costs < costs[kept].min() - _WORTH_A_BREACH), costs + penalties, np.inf)


def probabilities(costs: Floats) -> Floats:
    odds = np.exp((costs.min() - costs) / 2)
    return odds / odds.sum()


def mixture(shares: Floats, values: Floats, spreads: Floats, noise: Floats) -> tuple[Floats, bool]:
    """The spread about the likeliest of several fits, and whether one of them is a rival.

    Fits have values (fits, sites, size) and spreads (fits, sites, size, k). Their errors are
    averaged, not their squares, because the aim is to predict a mean error.
    """
    best = shares.argmax()
    offsets = (values - values[best])[..., None]
    spreads = np.concatenate([spreads, offsets], axis=-1)
    variances = np.mean((spreads / noise[:, None]) ** 2, axis=(1, 2))
    sizes = np.sqrt(1 + variances.sum(axis=1))
    own = np.sqrt(1 + variances[:, :-1].sum(axis=1))
    rivals = np.sqrt(variances[:, -1]) > _RIVAL_SIGMAS * np.maximum(own, own[best])
    spreads *= np.sqrt(shares * (shares @ sizes) / sizes)[:, None, None, None]
    return np.concatenate(spreads, axis=-1), bool(shares[rivals].sum() > RIVAL)
