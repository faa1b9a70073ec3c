"""The terms of a learned correction: a polynomial where there were data, and nothing far from them.

A polynomial that is small across the recorded box can reach centimetres just beyond it. So a little
outside the box each term is held at its last value, and from there it fades to zero, its prior.
What is then left uncorrected counts towards the expected error.

The compiled functions here take NumPy arrays, and lanes in `locate` and `project`.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from psom.arrays import Floats, Integers
from psom.core.kernel.jit import compiled
from psom.core.kernel.lanes import larger, smaller
from psom.rig.geometry.polynomials import Monomials
from psom.rig.geometry.workspace import RobotGrid
from psom.rig.solver.blocks import Gaussian

_REACH = 1.2  # half widths of the box, up to which the polynomial is taken as it is
# Half of a correction is left at this distance, or at half the box's diagonal if that is less.
# An arm's errors change over about the length of its wrist.
_FADE_MM = 140.0


@compiled
def held(along_mm: Any, reach_mm: Any) -> Any:
    return smaller(larger(along_mm, -reach_mm), reach_mm)


@compiled
def kept_share(beyond_mm2: Any, fade_mm: float) -> Any:
    """How much of a correction is left at this squared distance beyond the polynomial's reach."""
    ratio = beyond_mm2 * (1 / fade_mm**2)
    return 1.0 / (1.0 + ratio * ratio)


@compiled
def saturated(unit: Any) -> Any:
    """2 tanh(x / 2) by Padé's approximant, which within the reach is right to 1e-9."""
    square = 0.25 * unit * unit
    return unit * (945.0 + square * (105.0 + square)) / (945.0 + square * (420.0 + 15.0 * square))


@compiled
def uncorrected_variance(size: Any, share: Any, beyond_mm2: Any) -> Any:
    """Of an error whose correction has faded to this share; `size` is from `size_of`.

    One part is what has faded. The other is how the error has changed on the way from the box.
    """
    return size[0] * (1.0 - share) * (1.0 - share) + size[1] * beyond_mm2


def size_of(basis: Floats, belief: Gaussian, at_mm: Floats) -> Floats:
    """(2, components): a correction's mean square, and its mean squared slope per mm.

    `basis` (n, components, coefficients) is at the recorded positions (n, 3), and `belief` is about
    the coefficients alone.
    """
    (mean,), varying = belief.means.values(), basis - basis.mean(axis=0)
    spread = np.tensordot(varying, belief.covariance, 1)
    variance = (varying @ mean) ** 2 + np.vecdot(spread, varying)
    spread_mm2 = at_mm.var(axis=0).sum() or np.inf
    return np.array([np.mean((basis @ mean) ** 2, axis=0), variance.mean(axis=0) / spread_mm2])


@dataclass(frozen=True, eq=False)
class Box:
    """The recorded box along three axes. A plane has no width along its last."""

    middle_mm: Floats
    axes: Floats
    half_mm: Floats

    def positions(self, unit: Floats) -> Floats:
        """At coordinates (n, 3) that run from -1 to 1."""
        return self.middle_mm + unit * self.half_mm @ self.axes

    @property
    def corners_mm(self) -> Floats:
        return self.positions(np.indices((2, 2, 2)).reshape(3, -1).T * 2.0 - 1)

    @cached_property
    def reach_mm(self) -> Floats:
        return _REACH * self.half_mm

    @cached_property
    def units_per_mm(self) -> Floats:
        return 1 / np.where(self.half_mm > 0, self.half_mm, np.inf)

    @cached_property
    def fade_mm(self) -> float:
        return min(float(np.linalg.norm(self.half_mm)), _FADE_MM)


@dataclass(frozen=True, eq=False)
class CorrectionTerms:
    """`saturating` terms take tanh of the position, and so flatten towards the box's faces."""

    monomials: Monomials
    saturating: bool = False

    @property
    def grid(self) -> RobotGrid:
        return self.monomials.grid

    @property
    def degrees(self) -> Integers:
        return self.monomials.degrees

    @cached_property
    def box(self) -> Box:
        span, bounds = self.grid.span, self.grid.lattice.bounds
        axes = np.vstack([span.axes, np.linalg.svd(span.axes).Vh[span.ndim :]])
        half_mm = np.pad(np.ptp(bounds, axis=1) / 2, (0, 3 - span.ndim))
        return Box(span.positions(bounds.mean(axis=1)), axes, half_mm)

    def at(self, position_mm: Floats) -> Floats:
        """The value (n, terms) of each term at positions (n, 3)."""
        return self.faded(position_mm)[0]

    def faded(self, position_mm: Floats) -> tuple[Floats, Floats, Floats]:
        """The same, the share (n,) of a correction that is kept, and the distance² in mm²."""
        box = self.box
        along_mm = (position_mm - box.middle_mm) @ box.axes.T
        held_mm = held(along_mm, box.reach_mm)
        unit, beyond_mm = held_mm * box.units_per_mm, along_mm - held_mm
        unit = saturated(unit) if self.saturating else unit
        beyond_mm2 = np.vecdot(beyond_mm, beyond_mm)
        share = kept_share(beyond_mm2, box.fade_mm)
        values = self.monomials.at_unit(unit[:, : self.grid.span.ndim])
        return values * share[:, None], share, beyond_mm2
