"""Scoring a learner on set-ups that it did not learn from."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from psom.core.metrics import distances
from psom.errors import InputError
from psom.rig.calibration import Investment
from psom.rig.findings import Code, Finding
from psom.rig.geometry.resection import is_seen
from psom.rig.geometry.workspace import evenly
from psom.rig.learner import Learner
from psom.rig.recording import POSITION, Recording
from psom.rig.tripods.adapting import adapted
from psom.wording import length_text

Without = Callable[[str], Learner]

_MOST_FOLDS, _FEWEST_FOLDS = 9, 4
_FOLD_PIXELS = 20_000  # Large recordings get fewer folds, and lose little by it.
_WORST_MEDIANS = 8.0  # An outlier among the held-out rows is not the learner's error.
_NEAR_ENOUGH = 1 / 3  # of the workspace's size: how far from an advised point a row may be
# Held-out set-ups and points lie on the edges of both grids, where errors are a third larger, and
# nine of them scatter. Only a larger ratio to the predicted error shows that a part is lacking.
_UNEXPLAINED = 1.8
_USELESS = 0.05  # of the workspace's size


def scored(investment: Investment, rows: Recording, without: Without) -> Investment:
    """With its held-out error, and with the model error that this reveals, if any."""
    folds = list(_folds(investment, rows, without))
    if not folds:
        return investment
    measured_mm, expected_mm, mm_per_px = np.mean(folds, axis=0).tolist()
    learner, notes, doubts = investment.learner, [], []
    between_px = np.mean([learner.between_nodes_px(name) for name in learner.cameras])
    error_mm = float(np.hypot(measured_mm, mm_per_px * between_px))
    if measured_mm > _UNEXPLAINED * expected_mm:
        learner = learner.with_errors(measured_mm / expected_mm)
        text = (
            f"Held-out set-ups miss by {measured_mm / expected_mm:.1f} times what the model "
            "expects, so something that it takes as fixed was not. That counts as model error."
        )
        notes.append(Finding(Code.NOISIER, text))
    if error_mm > _USELESS * learner.workspace.size_mm:
        text = (
            f"Held-out set-ups miss by {length_text(error_mm)}. Record more set-ups, and keep "
            "each camera's lens, aim, height and twist the same in all of them."
        )
        doubts.append(Finding(Code.LARGE_ERROR, text))
    return replace(
        investment,
        learner=learner,
        scores={investment.method: error_mm},
        notes=(*investment.notes, *notes),
        doubts=tuple(doubts),
    )


def _folds(
    investment: Investment, rows: Recording, without: Without
) -> Iterator[tuple[float, float, float]]:
    """Learn without a set-up, adapt to the advised points, and locate its other points."""
    labels, size_mm = np.unique(rows.setup), investment.learner.workspace.size_mm
    count = np.clip(_FOLD_PIXELS // (len(rows) * len(rows.cameras)), _FEWEST_FOLDS, _MOST_FOLDS)
    advised_mm = investment.points_mm[: investment.observations_needed, None]
    for label in labels[evenly(len(labels), count)]:
        setup = rows[rows.setup == label]
        seen = np.all([is_seen(pixels) for pixels in setup.pixels.values()], axis=0)
        apart_mm = np.where(seen, distances(setup.position_mm, advised_mm), np.inf)
        observed = np.isin(np.arange(len(setup)), apart_mm.argmin(axis=1))
        if apart_mm.min(axis=1).max() > _NEAR_ENOUGH * size_mm or not (seen & ~observed).any():
            continue
        try:
            learner = without(str(label))
        except InputError:  # Too few set-ups are left to learn from.
            continue
        calibration = adapted(
            replace(investment, learner=learner), setup[observed], None, False, True
        )
        tests = setup[seen & ~observed]
        found_mm = calibration.complete(tests.pixels, POSITION, calibration.sigma)[POSITION]
        errors_mm = np.nan_to_num(distances(found_mm, tests.position_mm), nan=size_mm)
        error_mm = np.minimum(errors_mm, _WORST_MEDIANS * np.median(errors_mm)).mean()
        expected_mm = calibration.expected_mm
        yield float(error_mm), expected_mm, expected_mm / calibration.noise_px
