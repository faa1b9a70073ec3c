"""What a user must keep when moving a tripod."""

from typing import NamedTuple

import numpy as np

from psom.arrays import Floats
from psom.wording import point_text

_FAR_MM = 50_000.0


class Keep(NamedTuple):
    """One camera's constraints. NaN marks what the learner cannot know.

    Attributes:
        landmark_mm: the point, in the robot's frame, whose image moved least in training.
        landmark_px: where it appeared.
        tolerance_px, tolerance_mm, tolerance_deg: the error of aim, height and twist that adds
            about a quarter to the error of `locate`.
        scatter: (3,) how much the aim, height and twist varied in training, in the same units.
    """

    landmark_mm: Floats
    landmark_px: Floats
    tolerance_px: float
    tolerance_mm: float
    tolerance_deg: float
    scatter: Floats

    def text(self, name: str) -> str:
        landmark = f"the landmark at {point_text(self.landmark_mm, decimals=0)}"
        aim = f"{landmark} on pixel {point_text(self.landmark_px, unit='')}"
        if not np.linalg.norm(self.landmark_mm) < _FAR_MM:
            aim = "its direction of view"
        tolerances = (self.tolerance_px, self.tolerance_mm, self.tolerance_deg)
        parts = [
            f"{what} within {_rounded(tolerance)}{unit}"
            if np.isfinite(tolerance)
            else f"{what} as in training"
            for what, tolerance, unit in zip(
                (aim, "the height", "the twist"), tolerances, (" px", " mm", "°"), strict=True
            )
        ]
        return f"When moving camera {name!r}, keep {', '.join(parts)}, and the lens as it is."

    def unkept(self, usual: Floats) -> list[str]:
        """The constraints that varied in training by more than `usual`, in words."""
        return [
            f"its {what} by {_rounded(scatter)}{unit}"
            for what, scatter, limit, unit in zip(
                ("aim", "height", "twist"), self.scatter, usual, (" px", " mm", "°"), strict=True
            )
            if scatter > limit
        ]


def _rounded(value: float) -> str:
    return np.format_float_positional(value, 2, fractional=False, trim="-")
