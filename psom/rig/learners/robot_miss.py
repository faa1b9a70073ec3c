"""The smooth miss between where the robot is told to go and where it goes."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from psom.arrays import Floats, Integers
from psom.rig.learners.sites import Sites
from psom.rig.smooth import Polynomials

_TERMS_PER_AXIS = 4
_HIGHEST_DEGREE = 5
_FIRST_SD = 0.005  # of the workspace's size, for the linear terms
_FIRST_DECAY = 0.4
_STEEPEST_DECAY = 0.05
_FASTEST_SHRINK = 0.3


@dataclass(frozen=True, eq=False)
class RobotMiss:
    """A polynomial of position, shared by all cameras and set-ups. Its mean cannot be seen.

    Attributes:
        values: (terms, 3) coefficients in mm.
        sd_mm: their prior spread, for each degree from 1 up.
    """

    sites: Sites
    values: Floats
    sd_mm: Floats

    @classmethod
    def none(cls, sites: Sites) -> "RobotMiss":
        sd_mm = _FIRST_SD * sites.size_mm * _FIRST_DECAY ** np.arange(_HIGHEST_DEGREE)
        count = len(cls(sites, np.empty(0), sd_mm).prior_sd)
        return cls(sites, np.zeros((count, 3)), sd_mm)

    @property
    def prior_sd(self) -> Floats:
        return self.sd_mm[self._degrees[self._used] - 1]

    def terms(self, points_mm: Floats) -> Floats:
        """(..., terms) at points (..., 3), measured from the middle of the workspace."""
        along = points_mm.reshape(-1, 3) @ self.sites.span.axes.T
        return self._polynomials.at(along)[:, self._used].reshape(*points_mm.shape[:-1], -1)

    def at(self, points_mm: Floats) -> Floats:
        return self.terms(points_mm) @ self.values

    def stepped(self, step: Floats) -> "RobotMiss":
        return replace(self, values=self.values + step.reshape(-1, 3))

    def with_spread(self, determined: Floats) -> "RobotMiss":
        """`determined` says for each coefficient how far the data, not the prior, fix it."""
        groups = self._degrees[self._used].repeat(3) - 1
        squares, counts = (
            np.bincount(groups, each) for each in (self.values.ravel() ** 2, determined)
        )
        sd_mm = np.sqrt(squares / np.maximum(counts, 1e-12))
        sd_mm = np.maximum(sd_mm, np.maximum(_FASTEST_SHRINK * self.sd_mm, 1e-5))
        for degree in range(2, len(sd_mm)):  # Smooth: higher degrees fade, but not at once.
            below_mm = sd_mm[degree - 1]
            sd_mm[degree] = np.clip(sd_mm[degree], _STEEPEST_DECAY * below_mm, below_mm)
        return replace(self, sd_mm=sd_mm)

    @cached_property
    def _polynomials(self) -> Polynomials:
        return Polynomials(self.sites.bounds, [_TERMS_PER_AXIS] * self.sites.span.ndim)

    @cached_property
    def _degrees(self) -> Integers:
        return self._polynomials.degrees

    @cached_property
    def _used(self) -> Integers:
        return np.flatnonzero((self._degrees > 0) & (self._degrees <= _HIGHEST_DEGREE))
