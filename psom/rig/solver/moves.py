"""Has a camera moved, and when? The one test that fitting, adapting and checking use.

It is a generalised likelihood ratio test for a jump (Willsky and Jones, 1976) with a prior on the
jump, so that it gives a probability. For each row that may be the first after a move, the residuals
are fitted by the move together with whatever else is uncertain. The loss is robust, so rows that
agree on a new pose are a move, and rows that do not are outliers.
"""

from typing import NamedTuple

import numpy as np

from psom.arrays import Floats, Integers
from psom.rig.geometry.camera import Optics
from psom.rig.geometry.poses import Pose, transport
from psom.rig.geometry.workspace import evenly
from psom.rig.solver.factors import posterior_factor
from psom.rig.solver.priors import MOVES_SD
from psom.rig.solver.robust import loss

CHANCE = 0.05  # that a camera moves during one series of observations
CERTAIN = 0.99

_LATEST, _EARLIER = 24, 100  # rows that are judged: all of the latest, and a sample of the others
_MOST_SPLITS = 28  # among the earlier rows
_REWEIGHTINGS = 4
_POSSIBLE = 10.0  # more cost than the likeliest split's


class Move(NamedTuple):
    """The likeliest move, however unlikely.

    Attributes:
        first: the first row after it.
        possible: the earliest and the latest row that `first` may be.
        log_odds: of a move at any row against none, with CHANCE counted in.
        shift: how far it shifts the later rows on average, in units of the noise.
        choice_cost: -2 log of the prior probability of a move at just that row.
        agreeing: the rows that were judged, less those that are outliers even with the move.
    """

    first: int
    possible: tuple[int, int]
    log_odds: float
    shift: float
    choice_cost: float
    agreeing: Integers

    @property
    def probability(self) -> float:
        return probability(self.log_odds)

    @property
    def is_certain(self) -> bool:
        return self.probability > CERTAIN


def probability(log_odds: float) -> float:
    return float(np.exp(-np.logaddexp(0, -log_odds)))


def per_move(optics: Optics, world2cam: Pose, points_mm: Floats) -> Floats:
    """The Jacobian (points, size, 6) of readings along a move, in the units of MOVES_SD."""
    jacobian = optics.image(world2cam[None], points_mm).per_pose[0]
    jacobian = jacobian @ transport(np.eye(3), world2cam.translation_mm)
    distance_mm = np.linalg.norm(world2cam.apply(points_mm.mean(axis=0)))
    return jacobian * np.repeat([1, distance_mm], 3)


def find_move(
    residuals: Floats,
    jacobian: Floats,
    uncertain: Floats,
    earliest: int = 1,
    noise_known: bool = True,
) -> Move:
    """Rows are in order of time and in units of the noise, with NaN for a blank.

    Args:
        residuals: (rows, size), about a model that knows of no move.
        jacobian: (rows, size, 6), as from `per_move`.
        uncertain: (rows, size, k), how far the model may be off in k independent ways.
        earliest: 0 if the camera may have moved before the first row.
        noise_known: False lets each explanation have the noise that suits it.
    """
    earlier = max(len(residuals) - _LATEST, 0)
    rows = np.append(evenly(earlier, _EARLIER), np.arange(earlier, len(residuals)))
    sampled = min(earlier, _EARLIER)
    splits = np.append(evenly(sampled, _MOST_SPLITS), np.arange(sampled, len(rows)))
    splits = splits[splits >= earliest]
    if not len(splits):
        return Move(0, (0, 0), -np.inf, 0.0, np.inf, rows)
    known = np.isfinite(residuals[rows])
    after = np.arange(len(rows)) >= np.append(splits.repeat(len(MOVES_SD)), len(rows))[:, None]
    moves = jacobian[rows] * np.resize(MOVES_SD, (len(after), 1, 1, 6)) * after[..., None, None]
    others = np.broadcast_to(uncertain[rows], (len(after), *uncertain[rows].shape))
    design = np.concatenate([moves, others], axis=-1) * known[..., None]
    costs, fits, weights = _fitted(design, np.nan_to_num(residuals[rows]), known.sum(), noise_known)

    choice_cost = -2 * np.log(CHANCE / (len(costs) - 1))
    gains, best = (costs[-1] - costs[:-1] - choice_cost) / 2, int(costs[:-1].argmin())
    close = splits[np.flatnonzero(costs[:-1] < costs[best] + _POSSIBLE) // len(MOVES_SD)]
    shifts = np.linalg.norm(design[best, after[best], :, :6] @ fits[best, :6], axis=-1)
    return Move(
        int(rows[splits[best // len(MOVES_SD)]]),
        (_after(rows, splits, close.min()), int(rows[close.max()])),
        float(np.logaddexp.reduce(gains)),
        float(shifts.mean()),
        float(choice_cost),
        rows[weights[best] > 0.5],
    )


def _after(rows: Integers, splits: Integers, split: int) -> int:
    """The first row after the split before this one, as those between were not tried."""
    before = splits[splits < split]
    return int(rows[before[-1]] + 1 if len(before) else rows[split])


def _fitted(
    design: Floats, residuals: Floats, count: int, noise_known: bool
) -> tuple[Floats, Floats, Floats]:
    """-2 log of each design's evidence under unit priors, its coefficients and its weights."""
    fits, size = len(design), design.shape[-1]
    weights, variance = np.ones(design.shape[:2]), np.ones((fits, 1))
    for _ in range(_REWEIGHTINGS + 2 * (not noise_known)):
        roots = np.sqrt(weights / variance)[..., None]
        rows = (design * roots[..., None]).reshape(fits, -1, size)
        factor = posterior_factor(rows)
        coefficients = factor @ (factor.mT @ (rows.mT @ (residuals * roots).reshape(fits, -1, 1)))
        squares = np.sum((residuals - (design @ coefficients[:, None])[..., 0]) ** 2, axis=-1)
        if not noise_known:
            freedom = count - size + np.sum(factor**2, axis=(1, 2))
            variance = (np.sum(weights * squares, axis=1) / np.maximum(freedom, 1))[:, None] + 1e-6
        costs, weights = loss(squares / variance)
    log_volumes = np.log(np.diagonal(factor, 0, 1, 2)).sum(axis=1)
    priors = np.sum(coefficients**2, axis=(1, 2)) - 2 * log_volumes
    return (
        costs.sum(axis=1) + priors + count * np.log(variance[:, 0]),
        coefficients[..., 0],
        weights,
    )


def pose_rows(residuals: Floats, per_pose: Floats, own_spread: Floats) -> tuple[Floats, Floats]:
    """Each view as the six rows or fewer that tell its pose, with the pose's own error as noise."""
    axes, per_pose = np.linalg.qr(per_pose)
    whitening = posterior_factor(own_spread.mT @ axes).mT
    return (whitening @ axes.mT @ residuals[..., None])[..., 0], whitening @ per_pose


def per_move_of(pivot2cam: Pose) -> Floats:
    """The step (6, 6) of a camera's pose for a move about its centre, in the units of MOVES_SD."""
    distance_mm = np.linalg.norm(pivot2cam.translation_mm)
    return transport(np.eye(3), pivot2cam.translation_mm) * np.repeat([1, distance_mm], 3)
