"""Cameras plus as much departure from them as cross-validation supports.

The departures' coefficients get a Gaussian prior, so the fit is a ridge regression, and leaving
a row out has a closed form. The prior's strengths are those under which the left-out rows are
most probable; where several come close, their fits are averaged.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.linalg import cholesky, solve_triangular
from scipy.special import softmax

from psom.arrays import Flags, Floats
from psom.rig.single.departures import DEPTH, LENS, OWN, PINHOLE, ROBOT, Departures
from psom.rig.smooth import chunks

_AMPLITUDES = np.logspace(-1.5, 4, 12)  # in units of the pixel noise
_DECAYS = (0.1, 0.3, 0.6)  # per degree
_START = (4, 3, 3, 3, 1)  # LENS, ROBOT, OWN, DEPTH and the decay
_LEAST_RIDGE = 1e-10  # per row; the pinhole features are free, and one of them is redundant
_JUDGED_VALUES = 800
_SHARED_NOISE_VALUES = 20  # a camera's noise leans on that of all, as if by so many more values
_LEAST_NOISE = 1e-4

_Steps = tuple[int, ...]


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
    steps: _Steps = _START
    for _ in range(2 if observed.shape[1] > 2 else 1):
        ridge = _Ridge(rows, noise / noise[0])
        steps = _climb(ridge.score, steps, set(departures.kinds.tolist()))
        _, lower, values, covariance = ridge.solve(steps)
        noise = rows.noise(ridge.scale, values**2 / np.einsum("nii->ni", covariance))
    noise_px = np.sqrt(np.mean((noise / ridge.scale) ** 2))
    root = solve_triangular(lower, noise_px * np.eye(len(lower)), lower=True).T
    return Correction(departures, ridge.average(), root, noise_px * ridge.scale)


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
        for rows in chunks(self.count):
            features, rest = self._known(position_mm[rows], observed[rows])
            for gram, part in zip(self.grams, features.swapaxes(0, 1), strict=True):
                used = np.flatnonzero(part.any(axis=0))  # other cameras' features are zero
                own = part[:, used]
                gram[np.ix_(used, used)] += own.T @ own
            self.moments += np.einsum("nip,ni->ip", features, rest)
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
        variance[pairs] = (sums[pairs].sum(axis=1, keepdims=True) + shared) / (
            counts[pairs].sum(axis=1, keepdims=True) + _SHARED_NOISE_VALUES
        )
        return np.maximum(np.sqrt(variance), _LEAST_NOISE)


class _Ridge:
    """The regression with each component divided by its `scale`."""

    def __init__(self, rows: _Rows, scale: Floats) -> None:
        self.rows, self.scale = rows, scale
        self.gram = np.tensordot(scale**-2, rows.grams, 1)
        self.moments = scale**-2 @ rows.moments
        self.features, self.rest = rows.features / scale[:, None], rows.rest / scale
        self._tried: dict[_Steps, tuple[float, Floats]] = {}

    def solve(self, steps: _Steps) -> tuple[Floats, Floats, Floats, Floats]:
        """Coefficients, the normal matrix's Cholesky factor, and the judges' misses left out."""
        departures = self.rows.departures
        amplitudes = np.append(_AMPLITUDES[list(steps[:PINHOLE])], np.inf)
        prior = amplitudes[departures.kinds] * _DECAYS[steps[-1]] ** departures.orders
        ridge = prior**-2 + _LEAST_RIDGE * (self.rows.count + np.diag(self.gram))
        lower = cholesky(self.gram + np.diag(ridge), lower=True, check_finite=False)
        flat = self.features.reshape(-1, len(ridge))
        spread = solve_triangular(lower, np.vstack([self.moments, flat]).T, lower=True)
        coefficients = solve_triangular(lower.T, spread[:, 0])
        rest = self.rest - self.features @ coefficients
        left_out = _left_out(rest, spread[:, 1:].T.reshape(self.features.shape), self.rows.known)
        return coefficients, lower, *left_out

    def score(self, steps: _Steps) -> float:
        """The log density of the left-out rows, at the noise level that suits them best."""
        if steps not in self._tried:
            coefficients, _, values, covariance = self.solve(steps)
            squares = np.sum(values * np.linalg.solve(covariance, values[..., None])[..., 0])
            count = self.rows.known.sum()
            spread = np.linalg.slogdet(covariance)[1].sum()
            score = -count * np.log(abs(squares) + count * _LEAST_NOISE**2) - spread
            self._tried[steps] = float(score) / 2, coefficients
        return self._tried[steps][0]

    def average(self) -> Floats:
        """The coefficients of all the strengths scored so far, weighted by their densities."""
        scores, coefficients = zip(*self._tried.values(), strict=True)
        return softmax(scores) @ np.array(coefficients)


def _climb(score: Callable[[_Steps], float], steps: _Steps, kinds: set[int]) -> _Steps:
    """Move one strength at a time, by up to two steps, for as long as the score gains."""
    limits = {kind: len(_AMPLITUDES) for kind in (LENS, ROBOT, OWN, DEPTH) if kind in kinds}
    limits[len(steps) - 1] = len(_DECAYS)
    while True:
        before = steps
        for axis, limit in limits.items():
            near = range(max(steps[axis] - 2, 0), min(steps[axis] + 3, limit))
            options = [(*steps[:axis], step, *steps[axis + 1 :]) for step in near]
            steps = max([steps, *options], key=score)
        if steps == before:
            return steps
