"""A camera that moved during a set-up.

A smooth model error can mimic a move, and the rows after a late move look like outliers. So the
test for a move only proposes a row, judging by a plain camera. The evidence of two full fits, with
that move and without it, then decides.
"""

from dataclasses import replace
from itertools import permutations
from typing import NamedTuple

import numpy as np

from psom.arrays import Flags, Floats, Integers
from psom.rig.diagnosis.ledger import View
from psom.rig.diagnosis.outliers import SETTLED, Outliers
from psom.rig.geometry.workspace import RobotGrid
from psom.rig.learners.regularised import Regularised
from psom.rig.solver.moves import Move, find_move, per_move, probability

_WORTH_A_FIT = -4.0  # log odds
_LEAST_NOISE = 1e-3  # of the pixels' radius. On exact rows, any further freedom would win.
_TRAPPED = 2.0  # times the noise of the fit that knows no move
_OUTLIER_CHANCE, _OUTLIER_LOG_RANGE = 0.01, np.log(100)
_MOST_REORDERED = 150
_SCAN_COST = 8.0  # of the guess that shuffled rows were recorded in one of the six scans of a grid
_USUAL_OPTICS = np.array([0.3, 0.01, 0.2, 0.2, 0.1, 0.05, 1e-3, 1e-3, 0.02, 0.05, 50])


class Suspicion(NamedTuple):
    """The likeliest move of a view's camera.

    Attributes:
        moved: the smaller of the two groups of rows.
        onset: the rows at which it may have moved, or None if the groups are not in order.
        step_px: how far the pixels jumped.
        shift_px: how far the camera as it stands at the end is from the fit that knows no move.
    """

    probability: float
    moved: Flags
    onset: Flags | None
    step_px: float
    shift_px: float


def suspected_move(view: View, outliers: Outliers, grid: RobotGrid) -> Suspicion | None:
    values, sensor = outliers.fit.posterior.values, outliers.fit.sensors[0]
    optics, pose = sensor.fitted_optics(values), sensor.mount2cam(values)
    image = optics.image(pose[None], view.position_mm, per_optics=True)
    residuals, noise = view.pixels - image.readings[0], outliers.fit.noise
    jacobian = per_move(optics, pose, view.position_mm)
    lens = optics.per_offset(image.per_optics[0]) * _USUAL_OPTICS
    jacobian, uncertain = (x / noise[:, None] for x in (jacobian, np.dstack([jacobian, lens])))

    def proposed(order: Integers, cost: float) -> tuple[Move, Integers]:
        move = find_move(residuals[order] / noise, jacobian[order], uncertain[order], 1, False)
        return move._replace(
            log_odds=move.log_odds - cost / 2, choice_cost=move.choice_cost + cost
        ), order

    in_time = np.arange(len(view.rows))
    proposals = [proposed(in_time, 0.0)]
    nodes = grid.coordinates(view.position_mm).round().T
    scanned = any(np.array_equal(np.lexsort(scan), in_time) for scan in permutations(nodes))
    if not scanned and not proposals[0][0].is_certain and _misfits(residuals, outliers):
        # Shuffled rows show a move too, as two groups. Choosing those freely also fits noise.
        some = in_time[:: len(in_time) // _MOST_REORDERED + 1]
        axis = np.linalg.svd(np.nan_to_num(residuals[some, :2]), full_matrices=False)[2][0]
        proposals.append(
            proposed(some[np.argsort(residuals[some, :2] @ axis)], np.log(4) * len(some))
        )
        for scan in permutations(nodes[:, some]):
            proposals.append(proposed(some[np.lexsort(scan)], _SCAN_COST))
    move, order = max(proposals, key=lambda proposal: proposal[0].log_odds)
    if move.log_odds < _WORTH_A_FIT:
        return None
    log_odds, step_px, shift_px = _judged(view, outliers, move, order)
    moved, onset = np.zeros((2, len(in_time)), dtype=bool)
    moved[min(order[: move.first], order[move.first :], key=len)] = True
    onset[move.possible[0] : move.possible[1] + 1] = True
    return Suspicion(
        probability(log_odds), moved, onset if order is in_time else None, step_px, shift_px
    )


def _misfits(residuals: Floats, outliers: Outliers) -> bool:
    """Whether a plain camera misses by far more than a usual detector's noise, or has outliers."""
    return bool(outliers.gross.any() or np.median(np.linalg.norm(residuals[:, :2], axis=1)) > 1.5)


def _outlier_costs(residuals: Floats, noise: Floats) -> Floats:
    """-2 log of the density of outliers (n, size), whose length is even on a log scale."""
    lengths_px = np.maximum(np.linalg.norm(residuals[:, :2], axis=1), noise[0])
    return 4 * np.log(lengths_px) + 2 * np.log(_OUTLIER_LOG_RANGE / _OUTLIER_CHANCE)


def _judged(view: View, outliers: Outliers, move: Move, order: Integers) -> tuple[float, ...]:
    """The log odds of the move, and `step_px` and `shift_px` as in Suspicion."""
    rows, first = order[move.agreeing], int(np.sum(move.agreeing < move.first))
    position_mm, pixels = view.position_mm[rows], {view.camera: view.pixels[rows]}
    trusted = {view.camera: outliers.trusted(view)[view.camera][rows]}
    least_px = _LEAST_NOISE * view.spread_px
    still = outliers.fit.refitted(position_mm, trusted, SETTLED / 2, least_px=least_px)
    # Model errors start small if they can, or they would take up the move before it is fitted.
    for wide in (False, True):
        fresh = Regularised.started(still.starts, position_mm, pixels, still.terms, wide)
        moving = fresh.refitted(position_mm, pixels, SETTLED / 2, first, least_px)
        if moving.noise[0] < _TRAPPED * still.noise[0]:
            break
    gross = rows[outliers.gross[rows].any(axis=1)]
    gain = still.posterior.surprise - moving.posterior.surprise
    gain += _outlier_costs(view.pixels[gross] - outliers.predicted[gross], still.noise).sum()
    now, (term,) = moving.readings(position_mm), moving.sightings(position_mm)
    early = replace(term, drift_basis=np.eye(6)[None]).predicted(moving.posterior.values)
    apart = np.array([early[:, 0], still.readings(position_mm)]) - now
    steps_px, shifts_px = np.linalg.norm(apart[..., :2], axis=-1)
    ties = np.log(move.possible[1] - move.possible[0] + 1)
    return (
        (gain - move.choice_cost) / 2 + ties,
        float(steps_px[first:].mean()),
        float(shifts_px.mean()),
    )
