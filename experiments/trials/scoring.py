"""Errors of a skill on test points, and their summary over set-ups. Only this sees the truth."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from psom.arrays import Flags, Floats
from psom.core.metrics import confidence_interval, nrms
from psom.core.psom import PSOM
from psom.experiments.trials.placed_cameras import VIEWS_TO_LOCATE
from psom.experiments.trials.skills import Pixels, PsomSkill, Skill
from psom.rig.recording import Recording
from psom.sim.arm import Arm

TO_POSITION = "pixels_to_position"
TO_PIXELS = "position_to_pixels"
TO_JOINTS = "pixels_to_joints"
UNITS = {TO_POSITION: "mm", TO_PIXELS: "px", TO_JOINTS: "mm"}
FUNCTIONS = {TO_POSITION: "locate", TO_PIXELS: "project", TO_JOINTS: "joints"}  # of a Skill
LEFT_OUT = "its skill has no function for this direction"  # in place of a refusal


@dataclass(frozen=True, eq=False)
class Score:
    """One method in one set-up and direction.

    Attributes:
        truth, miss: (N, size); a dropped point has NaN in `miss`.
        detected: (N,) whether the cameras saw enough of the point to ask for it.
        refusal: why the method gave no skill, or "".
        doubted: whether the method warned against its own result.
        picked: the share of parts that were picked, if any was tried.
    """

    truth: Floats
    miss: Floats
    detected: Flags
    refusal: str = ""
    doubted: bool = False
    picked: float | None = None

    @cached_property
    def errors(self) -> Floats:
        """The Euclidean errors of the points that were not dropped."""
        errors = np.linalg.norm(self.miss, axis=1)
        return errors[np.isfinite(errors)]

    @property
    def mean(self) -> float:
        errors = self.errors
        return float(errors.mean()) if len(errors) else np.nan


def score(
    model: Skill | PSOM | str, test: Recording, arm: Arm, direction: str = TO_POSITION
) -> Score:
    """Score a model on one set-up's test points. A text is a refusal, which drops them all.

    Positions are compared with the commanded ones and pixels with the detected ones, as on a real
    robot. Joints are judged by where they really put the light.
    """
    if direction == TO_PIXELS:
        truth = image_coordinates(test.pixels, test.cameras)
        detected = np.isfinite(truth.sum(axis=1))
    else:
        # A depth is as good as a second view.
        views = sum(np.isfinite(pixels[:, 1:]).sum(axis=1) for pixels in test.pixels.values())
        detected = np.greater_equal(views, VIEWS_TO_LOCATE)
        truth = arm.light_mm(test.position_mm) if direction == TO_JOINTS else test.position_mm
    if isinstance(model, str):
        return Score(truth, np.full_like(truth, np.nan), detected, refusal=model)
    skill = PsomSkill(model) if isinstance(model, PSOM) else model
    doubted = bool(getattr(skill, "doubts", ()))
    return Score(truth, _estimate(skill, test, arm, direction) - truth, detected, doubted=doubted)


def image_coordinates(pixels: Pixels, cameras: Sequence[str]) -> Floats:
    """(N, 2 * cameras), without any depths."""
    return np.hstack([pixels[name][:, :2] for name in cameras])


def _estimate(skill: Skill, test: Recording, arm: Arm, direction: str) -> Floats:
    if direction == TO_POSITION:
        return skill.locate(test.pixels)
    if direction == TO_PIXELS:
        return image_coordinates(skill.project(test.position_mm), test.cameras)
    joints_deg = skill.joints(test.pixels)
    if joints_deg is None:
        return arm.light_mm(skill.locate(test.pixels))
    return arm.reached_mm(joints_deg)


@dataclass(frozen=True)
class Summary:
    """Scores pooled over set-ups. Figures are NaN where nothing was answered.

    Attributes:
        p95: the error that 95% of the scored points stay within.
        coverage: the share of the test points that enough cameras saw.
        ci_low, ci_high: the 95% interval of the mean, over set-ups.
        points, dropped: how many test points were scored, and how many were not.
        unanswered: the dropped points that the cameras did see, so that the method is to blame.
        axes: the mean absolute error of each component.
        refused, doubted: numbers of set-ups.
        picked: the share of parts that were picked, if any was tried.
        setup_means to setup_picked: the same figures for each set-up.
    """

    mean: float
    p95: float
    coverage: float
    nrms: float
    ci_low: float
    ci_high: float
    points: int
    dropped: int
    unanswered: int
    axes: tuple[float, ...]
    refused: int
    doubted: int
    first_refusal: str
    picked: float | None
    setup_means: tuple[float, ...]
    setup_p95s: tuple[float, ...]
    setup_coverages: tuple[float, ...]
    setup_points: tuple[int, ...]
    setup_picked: tuple[float | None, ...]

    @property
    def dropped_share(self) -> float:
        return self.dropped / (self.points + self.dropped)

    @property
    def is_left_out(self) -> bool:
        return self.first_refusal == LEFT_OUT


def summarise(scores: Sequence[Score]) -> Summary:
    """Pool the scores of one method and direction. Every set-up weighs the same in the mean."""
    miss = np.concatenate([each.miss for each in scores])
    kept = np.isfinite(miss).all(axis=1)
    truth = np.concatenate([each.truth for each in scores])[kept]
    detected = np.concatenate([each.detected for each in scores])
    setup_means = np.array([each.mean for each in scores])
    answered = setup_means[np.isfinite(setup_means)]
    refusals = [each.refusal for each in scores if each.refusal]
    picked = [each.picked for each in scores if each.picked is not None]
    low, high = confidence_interval(answered)
    return Summary(
        mean=float(answered.mean()) if kept.any() else np.nan,
        p95=_p95(np.concatenate([each.errors for each in scores])),
        coverage=float(detected.mean()),
        nrms=nrms(truth + miss[kept], truth) if kept.sum() > 1 else np.nan,
        ci_low=float(np.maximum(low, 0)),
        ci_high=high,
        points=int(kept.sum()),
        dropped=int((~kept).sum()),
        unanswered=int((detected & ~kept).sum()),
        axes=tuple(np.abs(miss[kept]).mean(axis=0).tolist()) if kept.any() else (),
        refused=len(refusals),
        doubted=sum(each.doubted for each in scores),
        first_refusal=refusals[0] if refusals else "",
        picked=float(np.mean(picked)) if picked else None,
        setup_means=tuple(setup_means.tolist()),
        setup_p95s=tuple(_p95(each.errors) for each in scores),
        setup_coverages=tuple(float(each.detected.mean()) for each in scores),
        setup_points=tuple(len(each.errors) for each in scores),
        setup_picked=tuple(each.picked for each in scores),
    )


def _p95(errors: Floats) -> float:
    """As `np.percentile`, which takes ten times as long."""
    count = len(errors)
    return float(np.interp(0.95 * (count - 1), range(count), np.sort(errors))) if count else np.nan
