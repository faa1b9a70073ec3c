"""How far each row lies from what a fit without it predicts, in the images and in space."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from psom.arrays import Floats
from psom.rig.recording import Recording
from psom.rig.robot_grid import span_of

_WORST_ROWS = 5
_LEAST_NOISE = 1e-4


class WorstRow(NamedTuple):
    """A row, its position error (NaN if too few cameras saw it), and its largest pixel miss."""

    line: int
    setup: str
    error_mm: float
    camera: str
    miss_px: float

    def __str__(self) -> str:
        setup = f" (set-up {self.setup})" if self.setup else ""
        error = f"{self.error_mm:.2f} mm, " if np.isfinite(self.error_mm) else ""
        return f"line {self.line}{setup}: {error}{self.miss_px:.2f} px in {self.camera}"


@dataclass(frozen=True, eq=False)
class Residuals:
    """Held-out residuals. NaN marks a blank, and a row that too few cameras saw to locate it.

    Attributes:
        rows: the rows that were judged.
        misses: per camera, observed minus predicted, (rows, 2) in px or (rows, 3) with depth in mm.
        error_mm: (rows, 3), the located minus the recorded position.
    """

    rows: Recording
    misses: Mapping[str, Floats]
    error_mm: Floats

    @property
    def distance_mm(self) -> Floats:
        return np.linalg.norm(self.error_mm, axis=1)

    @property
    def mean_mm(self) -> float:
        located = self.distance_mm[np.isfinite(self.distance_mm)]
        return float(located.mean()) if len(located) else float("nan")

    def worst(self, count: int = _WORST_ROWS) -> tuple[WorstRow, ...]:
        """The rows with the largest position error, the largest first."""
        lengths_px = [np.linalg.norm(miss[:, :2], axis=1) for miss in self.misses.values()]
        misses_px, distance_mm = np.nan_to_num(lengths_px).T, self.distance_mm
        ranked = np.lexsort([misses_px.max(axis=1), np.nan_to_num(distance_mm)])[::-1]
        return tuple(
            WorstRow(
                int(self.rows.lines[row]),
                str(self.rows.setup[row]),
                float(distance_mm[row]),
                self.rows.cameras[misses_px[row].argmax()],
                float(misses_px[row].max()),
            )
            for row in ranked[:count]
        )


def stacked(per_camera: Mapping[str, Floats]) -> Floats:
    """All cameras' components side by side, (..., components)."""
    return np.concatenate(list(per_camera.values()), axis=-1)


def by_camera(rows: Recording, components: Floats) -> dict[str, Floats]:
    """The inverse of `stacked`, for this recording's cameras."""
    ends = np.cumsum([pixels.shape[1] for pixels in rows.pixels.values()])
    return dict(zip(rows.cameras, np.split(components, ends[:-1], axis=-1), strict=True))


def noise_of(rows: Recording, misses: Floats) -> Floats:
    """The RMS (components,) of misses (n, components). A camera's u and v share theirs."""
    squares = np.nansum(misses**2, axis=0) / np.maximum(np.isfinite(misses).sum(axis=0), 1)
    for camera in by_camera(rows, squares).values():
        camera[:2] = camera[:2].mean()
    return np.maximum(np.sqrt(squares), _LEAST_NOISE)


def residuals_of(
    rows: Recording, predicted: Floats, per_mm: Floats, noise: Floats | None = None
) -> Residuals:
    """From held-out predictions (n, components) and their derivatives (n, components, 3).

    `noise` (components,) weighs the components as `locate` does; by default it is their RMS miss.
    """
    misses = stacked(rows.pixels) - predicted
    weights = np.isfinite(misses) / (noise_of(rows, misses) if noise is None else noise)
    axes = span_of(rows.position_mm).axes
    inverse = np.linalg.pinv(weights[..., None] * per_mm @ axes.T)
    error_mm = (inverse @ (weights * np.nan_to_num(misses))[..., None])[..., 0] @ axes
    error_mm[np.isfinite(misses).sum(axis=1) < len(axes)] = np.nan
    return Residuals(rows, by_camera(rows, misses), error_mm)
