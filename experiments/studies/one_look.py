"""How good one look at a board is, beside all the poses and beside PnP that is told the truth."""

from collections.abc import Iterator, Mapping
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from joblib import Parallel, delayed

from psom.arrays import Floats
from psom.experiments.studies.output import published
from psom.experiments.trials.board_trial import BoardTrial
from psom.experiments.trials.methods import Method
from psom.experiments.trials.scoring import TO_PIXELS, TO_POSITION, Score
from psom.rig.detection.opencv import opencv
from psom.sim.settings import load_cell

SETTING = {
    "detection.source": "analytic",
    "detection.noise_px": 0.25 * 3**0.5,  # Uniform, with a standard deviation of 0.25 px.
    "cameras.focal_px": 915,
    "cameras.image_px": [1280, 960],
    "robot.error_mm": 1.0,
    "experiment.setups": 5,
    "experiment.points": 200,
}
BOARDS = {"140 x 84": "chessboard:6x4:28", "210 x 140": "charuco:8x6:35"}
RIGS = ("fixed", "wrist")
SEEDS = range(100, 112)  # Each has its own robot and mounts.

# What is calibrated how: the looks, the method, and the row that it is measured against.
CASES = {
    "true cameras": ("advised", "noise_floor", ""),
    "30 poses": ("advised", "refit", "true cameras"),
    "one look anywhere, PnP told all": ("random", "one_observation_limit", "30 poses"),
    "one look anywhere": ("random", "hand_eye", "one look anywhere, PnP told all"),
    "one advised look, PnP told all": ("advised", "one_observation_limit", "30 poses"),
    "one advised look": ("advised", "hand_eye", "one advised look, PnP told all"),
    "three advised looks": ("advised", "hand_eye_3", "30 poses"),
}
_HEADER = (
    *("rig", "board_mm", "calibration", "mean_mm", "over_30_poses", "compared_with", "ratio"),
    *("predicted_over_real", "setups", "refused", "doubted", "unseen_points", "unanswered_points"),
)


class Outcome(NamedTuple):
    """One set-up. A wrist camera's error is across its line of sight, at the board."""

    error_mm: float
    expected_mm: float
    score: Score


def run(out: Path) -> str:
    opencv(needed_for="this study's baseline")
    rows: list[Any] = [_HEADER]
    for rig, board in product(RIGS, BOARDS):
        overrides = {"board.rig": rig, "board.pattern": BOARDS[board]}
        results = Parallel(n_jobs=-1)(delayed(outcomes)(overrides, seed) for seed in SEEDS)
        pooled = {case: [each for result in results for each in result[case]] for case in CASES}
        rows += [(rig, board, *row) for row in summary(pooled)]
    return published(rows, out / "one_look.csv")


def outcomes(overrides: Mapping[str, Any], seed: int) -> dict[str, list[Outcome]]:
    cell = load_cell().with_overrides({**SETTING, "robot.error_seed": seed, **overrides})
    trials = {"advised": BoardTrial(cell, seed)}
    trials["random"] = trials["advised"].varied({"board.looks": "random"})
    direction, mm_per_unit = TO_POSITION, 1.0
    if cell.board.rig == "wrist":
        direction, mm_per_unit = TO_PIXELS, cell.board.wrist_distance_mm / cell.cameras.focal_px
    found: dict[str, list[Outcome]] = {case: [] for case in CASES}
    for case, (looks, method, _) in CASES.items():
        for number, skill in enumerate(trials[looks].skills(Method.named(method))):
            score, model = (
                trials[looks].score(skill, number, direction),
                getattr(skill, "calibration", None),
            )
            expected_mm = np.nan if model is None else model.expected_mm
            found[case].append(Outcome(mm_per_unit * score.mean, expected_mm, score))
    return found


def summary(pooled: Mapping[str, list[Outcome]]) -> Iterator[tuple[str, ...]]:
    """Ratios are of means, over the set-ups that both answered."""
    errors_mm = {case: np.array([each.error_mm for each in own]) for case, own in pooled.items()}
    for case, own in pooled.items():
        against, scores = CASES[case][2], [each.score for each in own]
        yield (
            case,
            f"{np.nanmean(errors_mm[case]):.3f}",
            _ratio(errors_mm[case], errors_mm["30 poses"]),
            against,
            _ratio(errors_mm[case], errors_mm[against]) if against else "",
            _ratio(np.array([each.expected_mm for each in own]), errors_mm[case]),
            str(len(own)),
            str(sum(bool(each.refusal) for each in scores)),
            str(sum(each.doubted for each in scores)),
            str(sum((~each.detected).sum() for each in scores)),
            str(sum(each.detected.sum() - len(each.errors) for each in scores)),
        )


def _ratio(first: Floats, second: Floats) -> str:
    both = np.isfinite(first + second)
    return f"{first[both].sum() / second[both].sum():.2f}" if both.any() else ""
