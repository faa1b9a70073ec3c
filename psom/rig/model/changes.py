"""What may change between frames, how likely each change is, and when a camera made one.

`find_move` is a generalised likelihood ratio test for a jump (Willsky and Jones, 1976) with a prior
on the jump, so that it gives a probability. For each row that may be the first after a move, the
residuals are fitted by the move together with whatever else is uncertain. The loss is robust, so
rows that agree on a new pose are a move, and rows that do not are outliers.
"""

from typing import NamedTuple

import numpy as np

from psom.arrays import Floats, Integers
from psom.rig.geometry.camera import Optics
from psom.rig.geometry.poses import Pose, transport
from psom.rig.geometry.workspace import evenly
from psom.rig.solver.factors import plus_diagonal, posterior_factor
from psom.rig.solver.hypotheses import log_volumes, probability
from psom.rig.solver.robust import loss
from psom.rig.thresholds import CERTAIN


class Change(NamedTuple):
    """One way in which one thing may have changed since it was last measured.

    Attributes:
        chance: its prior probability, among the changes of that thing.
        turn_rad, shift: standard deviations along each axis.
        axes: 1 for each axis along which it shifts.
    """

    name: str
    chance: float
    turn_rad: float = 0.0
    shift: float = 0.0
    axes: tuple[int, int, int] = (1, 1, 1)

    @property
    def sd(self) -> Floats:
        return np.array([self.turn_rad] * 3 + [self.shift * each for each in self.axes])


# A camera turns about its own centre, and shifts by so many times its distance from the target.
STILL = Change("still", 0.55)
TOUCHED = Change("touched", 0.08, 0.004, 0.0005)
SHIFTED = Change("shifted", 0.05, 0.004, 0.005)
KNOCKED = Change("knocked", 0.08, 0.025, 0.003)
SLID = Change("slid", 0.08, 0.05, 0.04)
CARRIED = Change("carried", 0.08, 0.2, 0.2)
ANYWHERE = Change("anywhere", 0.08, 1.0, 1.0)
CAMERA_CHANGES = STILL, TOUCHED, SHIFTED, KNOCKED, SLID, CARRIED, ANYWHERE
# About the foot of its stand. Without this beside a target's slip, the slip would get the blame.
TIPPED = Change("tipped", 0.06, 0.015, 0.01)
# A target turns about its centre, and shifts by so many mm. People take it off after calibrating.
SLIPPED = Change("slipped", 0.2, 0.001, 3.0)
TARGET_CHANGES = (
    STILL._replace(chance=0.5),
    SLIPPED,
    Change("knocked", 0.08, 0.015, 3.0),
    Change("put back with care", 0.08, 0.05, 8.0),
    Change("put back", 0.08, 0.1, 30.0),
    ANYWHERE._replace(chance=0.06, shift=300.0),
)
# Along the flange's or the room's z alone, as by a spacer. Turns about that axis do not show it.
RAISED = Change("raised", 0.04, 0.0, 10.0, axes=(0, 0, 1))
# A point shows no turn, so to it a slip and a knock are the same.
POINT_CHANGES = STILL._replace(chance=0.7), *TARGET_CHANGES[2:]
# All fixed cameras as one, in mm: a warming arm and its table creep, and a common frame is knocked.
CELL_CHANGES = (
    STILL._replace(chance=0.78),
    Change("crept", 0.2, 0.001, 1.0),
    Change("knocked", 0.01, 0.005, 5.0),
    Change("moved", 0.01, 0.03, 30.0),
)
# A focal length, as a share of itself.
LENS_CHANGES = STILL._replace(chance=0.97), Change("refocused", 0.03, shift=0.004)
# A board's size, likewise: the one that is put back may be another print.
PRINT_CHANGES = STILL._replace(chance=0.92), Change("reprinted", 0.08, shift=0.007)
# One pose of the robot, in mm: the image was taken before the arm had settled, or while it braked.
UNREACHED = Change("unsettled", 0.007, 0.001, 1.0), Change("braking", 0.003, 0.004, 5.0)
# That a camera moves, or that it creeps, during one series of frames.
CHANCE = 0.05
MOVES_SD = np.array([change.sd for change in (TOUCHED, KNOCKED, SLID, CARRIED)])

_CHANGES_SD = np.array([change.sd for change in CAMERA_CHANGES])
_CHANCE_COSTS = -2 * np.log([change.chance for change in CAMERA_CHANGES])
_LATEST, _EARLIER = 24, 100  # rows that are judged: all of the latest, and a sample of the others
_MOST_SPLITS = 28  # among the earlier rows
_REWEIGHTINGS = 6
_POSSIBLE = 10.0  # more cost than the likeliest split's


class Move(NamedTuple):
    """The likeliest move, however unlikely.

    Attributes:
        first: the first row after it.
        possible: the earliest and the latest row that `first` may be.
        log_odds: of a move at any row against none, with CHANCE counted in.
        choice_cost: -2 log of the prior probability of a move at just that row.
        outliers: the rows that do not fit even with the move.
    """

    first: int
    possible: tuple[int, int]
    log_odds: float
    choice_cost: float
    outliers: Integers

    @property
    def probability(self) -> float:
        return probability(self.log_odds)

    @property
    def is_certain(self) -> bool:
        return self.probability > CERTAIN


def per_move(optics: Optics, world2cam: Pose, points_mm: Floats) -> Floats:
    """The Jacobian (points, size, 6) of readings along a move, in the units of MOVES_SD."""
    middle_mm = points_mm.mean(axis=0)
    pivot2cam = world2cam @ Pose.shift(middle_mm)
    return optics.image(pivot2cam[None], points_mm - middle_mm).per_pose[0] @ per_move_of(pivot2cam)


def per_move_of(pivot2cam: Pose) -> Floats:
    """The step (..., 6, 6) of a camera's pose for a move about its centre, as in MOVES_SD."""
    at_mm = pivot2cam.translation_mm
    step = transport(np.eye(3), at_mm)
    step[..., 3:] *= np.sqrt(np.vecdot(at_mm, at_mm))[..., None, None]
    return step


def step_covariance(pivot2cam: Pose, change: Change) -> Floats | None:
    """Of a camera's pose. After a move larger than a knock, the earlier pose tells nothing."""
    if change.shift > SHIFTED.shift:
        return None
    if change is SHIFTED:  # Few looks tell it from a knock, which its narrow turn would bias.
        change = KNOCKED
    moves = per_move_of(pivot2cam) * change.sd
    return moves @ moves.T


def likeliest_changes(was: Pose, twists: Floats, covariances: Floats, odds: float) -> list[Change]:
    """Of cameras (n,) that were measured to have made steps (n, 6) with covariances (n, 6, 6).

    Any change must be likelier than none by these `odds`.
    """
    twists = twists[:, None].repeat(len(CAMERA_CHANGES), axis=1)
    twists[:, CAMERA_CHANGES.index(ANYWHERE)] = 0
    moves = per_move_of(was)[:, None] * _CHANGES_SD[:, None]
    covariances = plus_diagonal(moves @ moves.mT + covariances[:, None], 0.0)
    squares = np.vecdot(twists, np.linalg.solve(covariances, twists[..., None])[..., 0])
    costs = squares + np.linalg.slogdet(covariances).logabsdet + _CHANCE_COSTS
    costs[:, CAMERA_CHANGES.index(STILL)] -= 2 * np.log(odds)
    return [CAMERA_CHANGES[kind] for kind in costs.argmin(axis=1).tolist()]


def pose_rows(rows: Floats, own_spread: Floats | None) -> Floats:
    """Each view's rows (views, m, k), whose first six columns are along its pose, as six or fewer.

    They tell the same of the pose, with the pose's own error (views, m, j) counted as noise.
    """
    axes = np.linalg.qr(rows[..., :6])[0] if rows.shape[1] > 6 else np.eye(rows.shape[1])
    rows = axes.mT @ rows
    return rows if own_spread is None else posterior_factor(own_spread.mT @ axes).mT @ rows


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
        return Move(0, (0, 0), -np.inf, np.inf, rows[:0])

    known = np.isfinite(residuals[rows])
    columns = np.concatenate([jacobian[rows], uncertain[rows], residuals[rows, :, None]], axis=-1)
    after = np.arange(len(rows)) >= np.append(splits.repeat(len(MOVES_SD)), len(rows))[:, None]
    costs, weights = _fitted(
        np.where(known[..., None], columns, 0), after, known.sum(), noise_known
    )

    choice_cost = -2 * np.log(CHANCE / (len(costs) - 1))
    gains, best = (costs[-1] - costs[:-1] - choice_cost) / 2, int(costs[:-1].argmin())
    close = splits[np.flatnonzero(costs[:-1] < costs[best] + _POSSIBLE) // len(MOVES_SD)]
    return Move(
        int(rows[splits[best // len(MOVES_SD)]]),
        (_after(rows, splits, close.min()), int(rows[close.max()])),
        float(np.logaddexp.reduce(gains)),
        float(choice_cost),
        rows[weights[best] <= 0.5],
    )


def _after(rows: Integers, splits: Integers, split: int) -> int:
    """The first row after the split before this one, as those between were not tried."""
    before = splits[splits < split]
    return int(rows[before[-1]] + 1 if len(before) else rows[split])


def _fitted(
    columns: Floats, after: np.ndarray, count: int, noise_known: bool
) -> tuple[Floats, Floats]:
    """Per fit, -2 log of its evidence and its rows' weights.

    `columns` (rows, size, k) are [move, others, residual], and the move counts `after` (fits,
    rows).
    """
    (fits, rows), width = after.shape, columns.shape[-1]
    products, flat = (columns.mT @ columns).reshape(rows, -1), columns.reshape(-1, width)
    sd = np.ones((fits, width))
    sd[:, :6] = np.resize(MOVES_SD, (fits, 6))
    weights, variance = np.ones((fits, rows)), np.ones((fits, 1))
    for _ in range(_REWEIGHTINGS):
        used = weights / variance
        normal = (used @ products).reshape(fits, width, width)
        moved = (used * after @ products[:, : 6 * width]).reshape(fits, 6, width)
        normal[:, :6], normal[:, :, :6] = moved, moved.mT
        normal *= sd[:, None] * sd[..., None]
        precision = plus_diagonal(normal[:, :-1, :-1], 1.0)
        values = np.linalg.solve(precision, normal[:, :-1, -1:])[..., 0]
        steps = values * sd[:, :-1]
        left = (flat[:, -1] - steps[:, 6:] @ flat[:, 6:-1].T).reshape(fits, rows, -1)
        left -= (steps[:, :6] @ flat[:, :6].T).reshape(fits, rows, -1) * after[..., None]
        squares = np.einsum("frs,frs->fr", left, left)
        priors = np.vecdot(values, values)
        volumes = log_volumes(np.asarray(np.linalg.cholesky(precision)))
        if not noise_known:  # Each direction that the rows narrow tenfold takes about one value.
            freedom = np.maximum(count - np.minimum(volumes / np.log(10), width - 1), 1)
            variance = (np.vecdot(weights, squares) / freedom)[:, None] + 1e-6
        costs, weights = loss(squares / variance)
        if np.abs(weights / variance / used - 1).max(where=weights > 0.01, initial=0) < 0.25:
            break
    return costs.sum(axis=1) + priors + 2 * volumes + count * np.log(variance[:, 0]), weights
