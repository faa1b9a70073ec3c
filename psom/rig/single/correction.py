"""Cameras plus as much departure from them as cross-validation supports.

The departures' coefficients get a Gaussian prior, so the fit is a ridge regression, and leaving
a row out has a closed form. The left-out rows give each camera's noise.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from psom.arrays import Flags, Floats
from psom.rig.single.departures import PINHOLE, Departures
from psom.rig.single.evidence import STARTS, Ridge
from psom.rig.smooth import chunks

_JUDGED_VALUES = 800
_SHARED_NOISE_VALUES = 20  # a camera's noise leans on that of all, as if by so many more values
_NOISE_ROUNDS = 8
_SETTLED = 0.03
_LEAST_NOISE = 1e-4


class Misses(NamedTuple):
    """Observed minus predicted (n, components), each row predicted from the other rows alone."""

    values: Floats
    covariance: Floats
    per_mm: Floats


@dataclass(frozen=True, eq=False)
class Correction:
    """The fitted departures.

    Attributes:
        root: the coefficients' covariance is root @ root.T.
        noise: the standard deviation of each component, in px or mm.
    """

    departures: Departures
    coefficients: Floats
    root: Floats
    noise: Floats

    def values(self, position_mm: Floats) -> Floats:
        """The predicted components (n, components) at positions (n, 3)."""
        parts = (self.departures.at(position_mm[rows]) for rows in chunks(len(position_mm)))
        return np.concatenate([at.nominal + at.features @ self.coefficients for at in parts])

    def draws(self, position_mm: Floats, random: np.random.Generator) -> Floats:
        """What the true components may be, without noise: an independent draw at each position."""
        at = self.departures.at(position_mm)
        offsets = random.normal(size=(len(position_mm), len(self.root))) @ self.root.T
        return at.nominal + np.einsum("nip,np->ni", at.features, self.coefficients + offsets)

    def misses(self, position_mm: Floats, observed: Floats, fitted: Flags) -> Misses:
        """`fitted` (n, components) marks the values that took part in the fit."""
        parts = []
        for rows in chunks(len(position_mm)):
            at = self.departures.at(position_mm[rows])
            rest = (observed[rows] - at.nominal - at.features @ self.coefficients) / self.noise
            spread = np.tensordot(at.features / self.noise[:, None], self.root, 1)
            values, covariance = _left_out(np.nan_to_num(rest), spread, fitted[rows])
            values = np.where(np.isnan(rest), np.nan, values * self.noise)
            parts.append((values, covariance * np.outer(self.noise, self.noise), at.per_mm))
        return Misses(*map(np.concatenate, zip(*parts, strict=True)))


def fit_correction(departures: Departures, position_mm: Floats, observed: Floats) -> Correction:
    """Fit observed values (n, components), in which NaN marks a blank."""
    rows = _Rows(departures, position_mm, observed)
    noise = rows.noise(np.ones(observed.shape[1]), rows.rest**2)
    starts: tuple[Floats, ...] = STARTS
    for _ in range(_NOISE_ROUNDS):
        scale = noise / noise[0]
        ridge = rows.ridge(scale)
        starts = (ridge.best_strengths(starts),)
        coefficients, root = ridge.solve(*starts)
        noise = rows.noise(scale, rows.left_out(scale, coefficients, root))
        if np.ptp(np.log(noise / scale)) < _SETTLED:
            break
    noise_px = np.sqrt(np.mean((noise / scale) ** 2))
    return Correction(departures, coefficients, noise_px * root, noise_px * scale)


def _left_out(rest: Floats, spread: Floats, fitted: Flags) -> tuple[Floats, Floats]:
    """Each row's miss and its covariance had it been left out, for noise of unit variance."""
    identity = np.eye(rest.shape[1])
    leverage = spread @ spread.mT
    inflation = np.linalg.inv(identity - leverage * fitted[:, None])
    return (inflation @ rest[..., None])[..., 0], identity + inflation @ leverage


class _Rows:
    """The normal equations of all rows, per component, and a sample of rows to leave out."""

    def __init__(self, departures: Departures, position_mm: Floats, observed: Floats) -> None:
        self.departures, self.count = departures, len(observed)
        size, terms = observed.shape[1], len(departures.kinds)
        self.grams, self.moments = np.zeros((size, terms, terms)), np.zeros((size, terms))
        self.totals = np.zeros(size)
        # A free camera uses up all its features but one, which only scales its frame.
        free = np.sum(departures.kinds == PINHOLE) - len(departures.columns)
        self.spare = max(np.isfinite(observed).sum() - free, 1)
        for rows in chunks(self.count):
            features, rest = self._known(position_mm[rows], observed[rows])
            for gram, part in zip(self.grams, features.swapaxes(0, 1), strict=True):
                used = np.flatnonzero(part.any(axis=0))  # other cameras' features are zero
                own = part[:, used]
                gram[np.ix_(used, used)] += own.T @ own
            self.moments += np.einsum("nip,ni->ip", features, rest)
            self.totals += np.sum(rest**2, axis=0)
        seen = np.flatnonzero(np.isfinite(observed).any(axis=1))
        judges = np.sort(np.random.default_rng(0).permutation(seen)[: _JUDGED_VALUES // size])
        self.features, self.rest = self._known(position_mm[judges], observed[judges])
        self.known = np.isfinite(observed[judges])

    def _known(self, position_mm: Floats, observed: Floats) -> tuple[Floats, Floats]:
        at = self.departures.at(position_mm)
        return at.features * np.isfinite(observed)[..., None], np.nan_to_num(observed - at.nominal)

    def noise(self, scale: Floats, squares: Floats) -> Floats:
        """One noise for each camera's u and v and one for each depth, from squares / scale²."""
        sums, counts = squares.sum(axis=0) * scale**2, self.known.sum(axis=0)
        pairs = [[c.start, c.start + 1] for c in self.departures.columns.values()]
        variance = sums / np.maximum(counts, 1)
        shared = _SHARED_NOISE_VALUES * sums[pairs].sum() / counts[pairs].sum()
        own = (sums[pairs].sum(axis=1) + shared) / (
            counts[pairs].sum(axis=1) + _SHARED_NOISE_VALUES
        )
        variance[pairs] = own[:, None]
        return np.maximum(np.sqrt(variance), _LEAST_NOISE)

    def ridge(self, scale: Floats) -> Ridge:
        """The regression with each component divided by its `scale`."""
        weights = scale**-2
        return Ridge(
            np.tensordot(weights, self.grams, 1),
            weights @ self.moments,
            float(weights @ self.totals),
            self.spare,
            self.departures.kinds,
            self.departures.orders,
        )

    def left_out(self, scale: Floats, coefficients: Floats, root: Floats) -> Floats:
        """The judges' squared misses (n, components) when left out, each over its variance."""
        features = self.features / scale[:, None]
        rest = self.rest / scale - features @ coefficients
        values, covariance = _left_out(rest, np.tensordot(features, root, 1), self.known)
        return values**2 / np.einsum("nii->ni", covariance)
