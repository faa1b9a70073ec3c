"""The answers of `locate` and `project`, with a reason for every row that is in doubt."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from psom.arrays import Floats

STATUSES = (
    *("ok", "outside", "cameras_disagree", "ambiguous", "no_solution", "missing"),
    *("uncertain", "doubted"),
)
OK, OUTSIDE, DISAGREE, AMBIGUOUS, NO_SOLUTION, MISSING, UNCERTAIN, DOUBTED = range(len(STATUSES))

_WORDS = np.array(STATUSES)
_FEW_ROWS = 2
_FEW_SHARE = 0.25


class Verdict(NamedTuple):
    """Whether rows as a whole can be trusted. The verdicts of chunks add up with `+`.

    Attributes:
        checked: rows with more pixels than unknowns; only those can show a misfit.
        disagreeing: checked rows whose cameras disagree.
        strain: over the other checked rows, the sum of squared residuals as shares of the limit.
        model_doubts: those of the calibration itself.
    """

    checked: int = 0
    disagreeing: int = 0
    strain: float = 0.0
    model_doubts: tuple[str, ...] = ()

    def __add__(self, other: "Verdict") -> "Verdict":  # type: ignore[override]
        return Verdict(
            self.checked + other.checked,
            self.disagreeing + other.disagreeing,
            self.strain + other.strain,
            self.model_doubts or other.model_doubts,
        )

    @property
    def doubts(self) -> tuple[str, ...]:
        agreeing = self.checked - self.disagreeing
        if self.disagreeing > max(_FEW_ROWS, _FEW_SHARE * self.checked):
            finding = f"The cameras disagree in {self.disagreeing:,} of {self.checked:,} rows"
        elif agreeing > _FEW_ROWS and self.strain > agreeing + 2 * math.sqrt(agreeing):
            finding = f"Over {self.checked:,} rows the cameras disagree by more than noise explains"
        else:
            return self.model_doubts
        return (
            *self.model_doubts,
            f"{finding}, so the model no longer fits them: a camera has moved or is off its aim. "
            "Observe four or more known points; `psom check` then names the camera, and "
            "`psom adapt` corrects it.",
        )

    @property
    def doubt(self) -> str | None:
        """Why the rows must not be trusted, or None if nothing shows that."""
        return next(iter(self.doubts), None)


class Located(NamedTuple):
    """Per row. A row without an answer holds NaN; `code` indexes STATUSES.

    `expected_mm` is the mean error to expect of that row's position.
    """

    position_mm: Floats
    joints_deg: Floats | None
    residual_px: Floats
    code: NDArray[np.uint8]
    verdict: Verdict
    expected_mm: Floats

    @property
    def status(self) -> NDArray[np.str_]:
        return _WORDS.take(self.code)


class Projected(NamedTuple):
    """Pixels (..., 2 or 3) per camera; `code` indexes STATUSES.

    For a flange pose, a pose sensor's reading is (..., 7): a position in mm and a quaternion.
    """

    pixels: dict[str, Floats]
    code: NDArray[np.uint8]

    @property
    def status(self) -> NDArray[np.str_]:
        return _WORDS.take(self.code)
