"""Cameras plus as much departure from them as cross-validation supports.

The departures' coefficients get a Gaussian prior, so the fit is a ridge regression, and leaving
a row out has a closed form. The prior's strengths are those under which the left-out rows are
most probable; where several come close, their fits are averaged.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_solve, cholesky, solve_triangular
from scipy.special import softmax

from psom.arrays import Flags, Floats
from psom.rig.single.departures import PINHOLE, Departures
from psom.rig.smooth import chunks

_AMPLITUDES = np.logspace(-1.5, 4, 12)  # in units of the pixel noise
_DECAYS = (0.1, 0.2, 0.4, 0.8)  # from one degree to the next
_START = (4, 3, 3, 3, 3, 2, 1)  # for each kind of feature, the decay to degree 3, and that beyond
_LEAST_RIDGE = 1e-10  # per row; the pinhole features are free, and one of them is redundant
_JUDGED_VALUES = 800
_SHARED_NOISE_VALUES = 20  # a camera's noise leans on that of all, as if by so many more values
_NOISE_ROUNDS = 8
_SETTLED = 0.03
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
    for _ in range(_NOISE_ROUNDS):
        ridge = _Ridge(rows, noise / noise[0])
        steps = _climb(ridge.score, steps, set(departures.kinds.tolist()))
        coefficients, lower, _ = ridge.solve(steps)
        root = solve_triangular(lower, np.eye(len(lower)), lower=True).T
        noise = rows.noise(ridge.scale, ridge.left_out(coefficients, root))
        if np.ptp(np.log(noise / ridge.scale)) < _SETTLED:
            break
    noise_px = np.sqrt(np.mean((noise / ridge.scale) ** 2))
    return Correction(departures, ridge.average(), noise_px * root, noise_px * ridge.scale)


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
        variance[pairs] = (sums[pairs].sum(axis=1, keepdims=True) + shared) / (
            counts[pairs].sum(axis=1, keepdims=True) + _SHARED_NOISE_VALUES
        )
        return np.maximum(np.sqrt(variance), _LEAST_NOISE)


class _Ridge:
    """The regression with each component divided by its `scale`."""

    def __init__(self, rows: _Rows, scale: Floats) -> None:
        self.rows, self.scale = rows, scale
        self.gram = np.tensordot(scale**-2, rows.grams, 1)
        self.moments, self.total = scale**-2 @ rows.moments, scale**-2 @ rows.totals
        self._tried: dict[_Steps, tuple[float, Floats]] = {}

    def solve(self, steps: _Steps) -> tuple[Floats, Floats, Floats]:
        """The coefficients, the normal matrix's Cholesky factor, and the ridge in it."""
        departures = self.rows.departures
        amplitudes = np.append(_AMPLITUDES[list(steps[:PINHOLE])], np.inf)
        first, later = (_DECAYS[step] for step in steps[PINHOLE:])
        decays = np.where(departures.orders, first * later ** (departures.orders - 1), 1)
        prior = amplitudes[departures.kinds] * decays
        ridge = prior**-2 + _LEAST_RIDGE * (self.rows.count + np.diag(self.gram))
        lower = cholesky(self.gram + np.diag(ridge), lower=True, check_finite=False)
        return cho_solve((lower, True), self.moments, check_finite=False), lower, ridge

    def left_out(self, coefficients: Floats, root: Floats) -> Floats:
        """The judges' squared misses (n, components) when left out, each over its variance."""
        features = self.rows.features / self.scale[:, None]
        rest = self.rows.rest / self.scale - features @ coefficients
        values, covariance = _left_out(rest, np.tensordot(features, root, 1), self.rows.known)
        return values**2 / np.einsum("nii->ni", covariance)

    def score(self, steps: _Steps) -> float:
        """The log density of all rows, each given those before it, at the best noise level."""
        if steps not in self._tried:
            coefficients, lower, ridge = self.solve(steps)
            squares = abs(self.total - coefficients @ self.moments) + _LEAST_NOISE**2
            volume = np.log(np.diag(lower) ** 2 / ridge).sum()
            score = -self.rows.spare * np.log(squares) - volume
            self._tried[steps] = float(score) / 2, coefficients
        return self._tried[steps][0]

    def average(self) -> Floats:
        """The coefficients of all the strengths scored so far, weighted by their densities."""
        scores, coefficients = zip(*self._tried.values(), strict=True)
        return softmax(scores) @ np.array(coefficients)


def _climb(score: Callable[[_Steps], float], steps: _Steps, kinds: set[int]) -> _Steps:
    """Move one strength at a time, by up to two steps, for as long as the score gains."""
    limits = {kind: len(_AMPLITUDES) for kind in range(PINHOLE) if kind in kinds}
    limits |= dict.fromkeys(range(PINHOLE, len(steps)), len(_DECAYS))
    while True:
        before = steps
        for axis, limit in limits.items():
            near = range(max(steps[axis] - 2, 0), min(steps[axis] + 3, limit))
            options = [(*steps[:axis], step, *steps[axis + 1 :]) for step in near]
            steps = max([steps, *options], key=score)
        if steps == before:
            return steps
