"""A ridge regression whose strengths are chosen by how well rows predict one another.

The score is the log density of each row given the rows before it, summed. That is the marginal
likelihood, so the order of the rows does not matter. Leaving out one row at a time would hardly
tell a wide prior from a fitting one.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import cholesky
from scipy.linalg.lapack import dtrtri
from scipy.optimize import minimize

from psom.arrays import Floats, Integers
from psom.rig.single.departures import PINHOLE

# The logs of: an amplitude for each kind of feature, in units of the noise; the decay from degree
# 2 to 3; and the decay per degree beyond. A weak prior holds those that the rows leave open.
_USUAL = np.log([1.0] * PINHOLE + [0.3, 0.3])
_SPREADS = np.array([2.5] * PINHOLE + [1.0, 1.0])
_BOUNDS = np.log([(1e-2, 1e4)] * PINHOLE + [(0.02, 1.0)] * 2)
# Small departures with much noise and large ones with little can both be local optima.
STARTS = (_USUAL, np.log([10.0] * PINHOLE + [0.7, 0.3]))

_LEAST_RIDGE = 1e-10  # per value; the pinhole features are free, and one of them is redundant
_LEAST_SQUARES = 1e-8
_GOOD_ENOUGH = 0.1  # of the score per unit of a log


@dataclass(frozen=True, eq=False)
class Ridge:
    """The normal equations for values of equal noise.

    Attributes:
        total: the values' sum of squares.
        spare: their number, less the parameters that have no prior.
        kinds, orders: of each feature, as in `Departures`.
    """

    gram: Floats
    moments: Floats
    total: float
    spare: int
    kinds: Integers
    orders: Floats

    def best_strengths(self, starts: tuple[Floats, ...]) -> Floats:
        options = {"gtol": _GOOD_ENOUGH, "maxfun": 60}
        tries = (
            minimize(self.cost, start, jac=True, bounds=_BOUNDS, options=options)
            for start in starts
        )
        return min(tries, key=lambda found: found.fun).x

    def solve(self, strengths: Floats) -> tuple[Floats, Floats]:
        """The coefficients, and a root of their covariance for noise of unit variance."""
        root = self._root(self._precisions(strengths))
        return root @ (root.T @ self.moments), root

    def cost(self, strengths: Floats) -> tuple[float, Floats]:
        """Minus the score, at the noise level that suits the rows best, and its gradient."""
        precisions = self._precisions(strengths)
        coefficients, root = self.solve(strengths)
        squares = abs(self.total - coefficients @ self.moments) + _LEAST_SQUARES
        offsets = (strengths - _USUAL) / _SPREADS
        cost = (
            self.spare * np.log(squares) / 2
            - np.log(np.diag(root)).sum()
            + np.sum(self._exponents() @ strengths)
            + offsets @ offsets / 2
        )
        used = precisions * (coefficients**2 * self.spare / squares + np.sum(root**2, axis=1))
        return float(cost), (1 - used) @ self._exponents() + offsets / _SPREADS

    def _exponents(self) -> Floats:
        """The log of each feature's prior spread is this matrix times the strengths."""
        kinds = self.kinds[:, None] == np.arange(PINHOLE)
        return np.column_stack([kinds, self.orders > 0, np.maximum(self.orders - 1, 0)])

    def _precisions(self, strengths: Floats) -> Floats:
        return np.exp(-2 * self._exponents() @ strengths) * (self.kinds != PINHOLE)

    def _root(self, precisions: Floats) -> Floats:
        ridge = precisions + _LEAST_RIDGE * (self.spare + np.diag(self.gram))
        return dtrtri(cholesky(self.gram + np.diag(ridge), check_finite=False))[0]
