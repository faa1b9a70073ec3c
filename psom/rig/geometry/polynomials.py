"""Smooth functions of position: the terms of a model error, and regression on scattered samples."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from math import factorial, prod

import numpy as np
from numpy.polynomial.legendre import legvander
from numpy.polynomial.polynomial import polydiv, polyfromroots

from psom.arrays import Floats, Integers
from psom.core.lattice import Lattice
from psom.rig.geometry.workspace import RobotGrid

MAX_NODES = 7  # per axis; a higher degree only follows noise
_DECAYS = (0.15, 0.4)
_NOISE_SHARES = np.logspace(-12, 2, 15)
_CHUNK_ROWS = 512


@dataclass(frozen=True, eq=False)
class Monomials:
    """The terms of a Taylor series over a grid's box, from degree `lowest` to `highest`.

    They are weighted so that equal priors on the terms of one degree favour no direction.
    """

    grid: RobotGrid
    lowest: int
    highest: int

    @cached_property
    def degrees(self) -> Integers:
        return self._powers.sum(axis=0)

    def at(self, position_mm: Floats) -> Floats:
        """The value (n, terms) of each term at positions (n, 3)."""
        low, high = self.grid.lattice.bounds.T
        return self.at_unit((2 * self.grid.coordinates(position_mm) - low - high) / (high - low))

    def at_unit(self, unit: Floats) -> Floats:
        """The same at coordinates (n, ndim) that run from -1 to 1 across the box."""
        powers = np.ones((unit.shape[1], self.highest + 1, len(unit)))
        for power in range(self.highest):
            powers[:, power + 1] = powers[:, power] * unit.T
        values = self._bases.mT @ powers if self.grid.regular else powers
        return values[np.arange(len(powers))[:, None], self._powers].prod(axis=0).T * self._weights

    @cached_property
    def as_powers(self) -> Floats:
        """(powers, terms): each term as a sum over x^i y^j z^k, in the order of nested loops.

        Over a plane or a line, k is only 0.
        """
        count, ndim = self.highest + 1, self.grid.span.ndim
        powers = np.indices([count, count, count if ndim == 3 else 1])
        powers = powers[:, powers.sum(axis=0) <= self.highest]
        along = zip(self._bases, powers, self._powers, strict=False)
        factors = np.prod([basis[np.ix_(plain, own)] for basis, plain, own in along], axis=0)
        return factors * self._weights * (powers[ndim:].sum(axis=0) == 0)[:, None]

    @cached_property
    def _powers(self) -> Integers:
        powers = np.indices([self.highest + 1] * self.grid.span.ndim)
        degrees = powers.sum(axis=0)
        return powers[:, (degrees >= self.lowest) & (degrees <= self.highest)]

    @cached_property
    def _weights(self) -> Floats:
        ways = [factorial(sum(each)) / prod(map(factorial, each)) for each in self._powers.T]
        return np.sqrt(ways)

    @cached_property
    def _bases(self) -> Floats:
        """Per axis, each power less the part that lower powers mimic on the grid's nodes.

        On three levels z³ equals z. Left in, it would explain the rows and swing between them.
        """
        bases = [np.eye(self.highest + 1) for _ in self.grid.lattice.nodes]
        for axis, basis in enumerate(bases if self.grid.regular else []):
            nodes = self._unit(axis, self.grid.lattice.nodes[axis][: self.highest + 1])
            for power in basis[len(nodes) :]:
                mimicked = polydiv(power, polyfromroots(nodes))[1]
                power[: len(mimicked)] -= mimicked
        return np.array(bases).mT

    def _unit(self, axis: int, along_mm: Floats) -> Floats:
        low, high = self.grid.lattice.bounds[axis]
        return (2 * along_mm - low - high) / (high - low)


@dataclass(frozen=True, eq=False)
class Polynomials:
    """Products of Legendre polynomials over a box (ndim, 2), `shape[i]` of them along axis i."""

    bounds: Floats
    shape: Sequence[int]

    @cached_property
    def degrees(self) -> Integers:
        return np.indices(self.shape).sum(axis=0).ravel()

    def at(self, coordinates: Floats) -> Floats:
        """The value (n, terms) of each term at coordinates (n, ndim)."""
        low, high = np.transpose(self.bounds)
        unit = 2 * (coordinates - low) / (high - low) - 1
        along = legvander(unit.T, max(self.shape) - 1)
        factors = [each[:, :count] for each, count in zip(along, self.shape, strict=True)]
        return reduce(lambda a, b: (a[:, :, None] * b[:, None]).reshape(len(a), -1), factors)


@dataclass(frozen=True, eq=False)
class Smooth:
    """A polynomial with coefficients (terms, size)."""

    terms: Polynomials
    coefficients: Floats

    def at(self, coordinates: Floats) -> Floats:
        """Values (..., size) at coordinates (..., ndim)."""
        flat = coordinates.reshape(-1, coordinates.shape[-1])
        values = [self.terms.at(flat[rows]) @ self.coefficients for rows in chunks(len(flat))]
        return np.concatenate(values).reshape(*coordinates.shape[:-1], -1)


def fit_smooth(lattice: Lattice, coordinates: Floats, samples: Floats) -> Smooth:
    """The most probable polynomial behind samples (n, size), of the lattice's degree at most.

    A term of total degree d has the prior spread decay^d, so terms that the samples leave open
    stay small. The decay and the noise are those with the largest marginal likelihood. Rows with
    a NaN are skipped.
    """
    known = np.isfinite(samples).all(axis=1)
    coordinates, mean = coordinates[known], samples[known].mean(axis=0)
    centred = samples[known] - mean
    terms = Polynomials(lattice.bounds, np.minimum(lattice.shape, MAX_NODES).tolist())
    count = len(terms.degrees)
    gram, moments = np.zeros((count, count)), np.zeros((count, centred.shape[1]))
    for rows in chunks(len(centred)):
        design = terms.at(coordinates[rows])
        gram += design.T @ design
        moments += design.T @ centred[rows]
    fits = [
        _ridge(gram, moments, centred, decay ** terms.degrees.astype(float)) for decay in _DECAYS
    ]
    coefficients = min(fits, key=lambda fit: fit[0])[1]
    coefficients[0] += mean
    return Smooth(terms, coefficients)


def chunks(rows: int) -> list[slice]:
    """Slices that keep a design matrix small, however many rows there are."""
    return [slice(start, start + _CHUNK_ROWS) for start in range(0, rows, _CHUNK_ROWS)]


def _ridge(gram: Floats, moments: Floats, samples: Floats, prior: Floats) -> tuple[float, Floats]:
    """The cost (-2 log marginal likelihood) and the coefficients at the best noise level."""
    rows = len(samples)
    strengths, modes = np.linalg.eigh(gram * np.outer(prior, prior))
    loads = modes.T @ (prior[:, None] * moments)
    ridges = rows * _NOISE_SHARES[:, None]
    damped = np.maximum(strengths, 0) + ridges
    total = np.sum(samples**2)
    unexplained = np.maximum(total - (1 / damped) @ np.sum(loads**2, axis=1), 1e-15 * total + 1e-30)
    costs = rows * np.log(unexplained) + np.log(damped / ridges).sum(axis=1)
    best = costs.argmin()
    return float(costs[best]), prior[:, None] * (modes @ (loads / damped[best][:, None]))
