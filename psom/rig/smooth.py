"""Smooth functions of position from samples that are scattered, incomplete or noisy."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np
from numpy.polynomial.legendre import legvander

from psom.arrays import Floats, Integers
from psom.core.lattice import Lattice

MAX_NODES = 7  # per axis; a higher degree only follows noise
_DECAYS = (0.15, 0.4)
_NOISE_SHARES = np.logspace(-12, 2, 15)
_CHUNK_ROWS = 512


@dataclass(frozen=True, eq=False)
class Polynomials:
    """Products of Legendre polynomials over a box (ndim, 2), `shape[i]` of them along axis i."""

    bounds: Floats
    shape: Sequence[int]

    @property
    def degrees(self) -> Integers:
        return np.indices(self.shape).sum(axis=0).ravel()

    def at(self, coordinates: Floats) -> Floats:
        """The value (n, terms) of each term at coordinates (n, ndim)."""
        low, high = np.transpose(self.bounds)
        unit = 2 * (coordinates - low) / (high - low) - 1
        factors = [legvander(x, count - 1) for x, count in zip(unit.T, self.shape, strict=True)]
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
