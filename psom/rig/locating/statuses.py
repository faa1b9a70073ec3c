"""The answers of `locate` and `project`, with a reason for every row that is in doubt."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from psom.arrays import Floats
from psom.core.kernel.jit import compiled
from psom.core.kernel.lanes import larger, sqrt

STATUSES = (
    *("ok", "outside", "cameras_disagree", "ambiguous", "no_solution", "missing"),
    *("uncertain", "doubted"),
)
OK, OUTSIDE, DISAGREE, AMBIGUOUS, NO_SOLUTION, MISSING, UNCERTAIN, DOUBTED = range(len(STATUSES))

made: Any = tuple.__new__  # A named tuple's own constructor takes twice as long.

_WORDS = np.array(STATUSES)
_MANY_ROWS = 1000
_FINEST_PX = 0.05  # Less is no disagreement, even if the recording had no noise at all.
_UNCERTAIN = 2.0  # times the model's expected error; beyond it, a row too often misses by 2.5 times
_ROW_SIGMAS = 4.0
_NOISE_VARIANCES = 2.0  # what the mean squared residual may reach, from noise and from model error
_MODEL_VARIANCES = 4.0
_FEW_ROWS = 2
_FEW_SHARE = 0.25


class Tolerances(NamedTuple):
    """The noise that judges one row's residual, and the mean square that many may reach."""

    noise_px: float
    strain_px2: float

    @classmethod
    def of(cls, noise_px: float, model_px: float) -> "Tolerances":
        """From those of a calibration."""
        noise_px, model_px2 = max(noise_px, _FINEST_PX), model_px**2
        return cls(
            noise_px, _NOISE_VARIANCES * (noise_px**2 - model_px2) + _MODEL_VARIANCES * model_px2
        )


def largest_error_mm(usual_mm: float, worst_mm: float) -> float:
    """Beyond it a row is `uncertain`, given the mean and the worst where the model was fitted."""
    return max(_UNCERTAIN * usual_mm, min(worst_mm, _UNCERTAIN**2 * usual_mm))


@compiled
def largest_residual(noise_px: float, freedom: Any) -> Any:
    """Beyond it the cameras disagree. It takes NumPy arrays too."""
    return noise_px * (_ROW_SIGMAS - 1.0 + sqrt(larger(freedom, 1.0)))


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

    `expected_mm` is the mean error to expect of that row's position. Where objects' poses were
    given, `orientation` (..., 4) has their quaternions in the base frame, as x, y, z, w.
    """

    position_mm: Floats
    joints_deg: Floats | None
    residual_px: Floats
    code: NDArray[np.uint8]
    verdict: Verdict
    expected_mm: Floats
    orientation: Floats | None = None

    @property
    def status(self) -> NDArray[np.str_]:
        return _words(self.code)

    def or_else(self, other: "Located") -> "Located":
        """With the other's answers in the rows that are missing here."""
        missing = self.code == MISSING

        def vectors(own: Floats | None, others: Floats | None) -> Any:
            if own is None and others is None:
                return None
            return np.where(
                missing[..., None], *(np.nan if v is None else v for v in (others, own))
            )

        return Located(
            vectors(self.position_mm, other.position_mm),
            vectors(self.joints_deg, other.joints_deg),
            np.where(missing, other.residual_px, self.residual_px),
            np.where(missing, other.code, self.code),
            self.verdict + other.verdict,
            np.where(missing, other.expected_mm, self.expected_mm),
            vectors(self.orientation, other.orientation),
        )


class Projected(NamedTuple):
    """Pixels (..., 2 or 3) per camera; `code` indexes STATUSES.

    For a flange pose, a pose sensor's reading is (..., 7): a position in mm and a quaternion.
    """

    pixels: dict[str, Floats]
    code: NDArray[np.uint8]

    @property
    def status(self) -> NDArray[np.str_]:
        return _words(self.code)

    def best_code(self, other: "Projected") -> NDArray[np.uint8]:
        """Per row, whichever of the two says that its pixels are of more use."""
        usable = np.isin(self.code, (OK, DOUBTED)) | (other.code == NO_SOLUTION)
        return np.where(usable, self.code, other.code)


def _words(code: NDArray[np.uint8]) -> NDArray[np.str_]:
    if code.size < _MANY_ROWS:
        return _WORDS.take(code)
    # Each row takes the room of the longest word, and filling that costs as much as locating.
    if not code.any():
        return np.full(code.shape, STATUSES[OK])
    present = [word * bool((code == each).any()) for each, word in enumerate(STATUSES)]
    return np.array(present).take(code)
