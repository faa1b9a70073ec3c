"""Weighing alternative fits by their evidence. Costs are -2 log of a probability."""

import numpy as np

from psom.arrays import Flags, Floats
from psom.rig.solver.blocks import Linear
from psom.rig.solver.least_squares import Alternatives, solve_each

_WORTH_A_BREACH = 4.0  # noise variances by which a broken constraint must fit better
_RIVAL_SHARE = 0.02
_RIVAL_SIGMAS = 4.0


def linear_fits(designs: Floats, measured: Floats) -> Alternatives:
    """Measurements (rows,) of unit noise by each design (fits, rows, size), under unit priors."""
    count, _, size = designs.shape
    terms = [Linear("", measured, designs), Linear("", np.zeros(size), np.eye(size))]
    return solve_each("", np.zeros((count, size)), terms, racing=False, settled=0, most_steps=1)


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
    return np.concatenate(spreads, axis=-1), bool(shares[rivals].sum() > _RIVAL_SHARE)
