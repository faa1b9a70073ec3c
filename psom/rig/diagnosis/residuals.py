"""How far each row lies from what a fit without it predicts, in the images and in space."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from psom.arrays import Floats, Integers
from psom.rig.bundle.adjustment import Adjustment
from psom.rig.geometry.workspace import span_of
from psom.rig.model.expected_error import AtPoints
from psom.rig.model.rig_model import RigModel
from psom.rig.recording import Recording
from psom.rig.solver.uncertainty import by_camera, mm_per_reading
from psom.rig.thresholds import LEAST_NOISE

_WORST_ROWS = 5


class WorstRow(NamedTuple):
    """A row, its position error (NaN if too few cameras saw it), and any largest pixel miss."""

    line: int
    setup: str
    error_mm: float
    camera: str
    miss_px: float

    def __str__(self) -> str:
        setup = f" (set-up {self.setup})" if self.setup else ""
        error = f"{self.error_mm:.2f} mm, " if np.isfinite(self.error_mm) else ""
        miss = f"{self.miss_px:.2f} px in" if np.isfinite(self.miss_px) else "by"
        return f"line {self.line}{setup}: {error}{miss} {self.camera}"


class Judged(NamedTuple):
    """The held-out residuals of one adjustment, for these rows of the recording."""

    rows: Integers
    readings: dict[str, Floats]
    errors_mm: Floats

    @classmethod
    def of(cls, fit: Adjustment, model: RigModel, kept: Mapping[str, Floats]) -> "Judged":
        """`kept` are the recording's readings, blank where they were set aside."""
        # A frame between fitted ones on a path is hardly held out, and a board has enough.
        every = not model.is_oriented and fit.frames.trajectory is None
        frames, residuals = fit.every_frame if every else fit.frames, {}
        for name, own in fit.held_out().items():
            own = fit.of_every_frame(name) if every else own
            residuals[name] = own.residuals[..., :3] + 0 * kept[name][frames.rows, :3]
        known = np.isfinite(stacked(residuals)).sum(axis=-1)
        errors_mm = AtPoints(model, frames, residuals).errors_mm()
        if not model.is_oriented:
            errors_mm[known < min(model.robot.grid.span.ndim, sum(model.sizes.values()))] = np.nan
        readings = {name: each[known > 0] for name, each in residuals.items()}
        return cls(frames.rows[known > 0], readings, errors_mm[known > 0])


@dataclass(frozen=True, eq=False)
class Residuals:
    """Held-out residuals. NaN marks a blank, and a row that too few cameras saw to locate it.

    Attributes:
        rows: the rows that were judged.
        readings: per camera, observed minus predicted, in px and for a depth in mm.
        error_mm: (rows, 3), the located minus the recorded position.
    """

    rows: Recording
    readings: Mapping[str, Floats]
    error_mm: Floats

    @classmethod
    def joined(cls, recording: Recording, parts: Sequence["Judged"]) -> "Residuals":
        """Of some of a recording's rows, in its order."""
        rows = np.concatenate([part.rows for part in parts])
        order, readings = np.argsort(rows), {}
        for name, seen in recording.readings.items():
            size = min(seen.shape[1], 3)
            own = [p.readings.get(name, np.full((len(p.rows), size), np.nan)) for p in parts]
            readings[name] = np.concatenate(own)[order]
        errors_mm = np.concatenate([part.errors_mm for part in parts])
        return cls(recording[rows[order]], readings, errors_mm[order])

    @property
    def distance_mm(self) -> Floats:
        return np.linalg.norm(self.error_mm, axis=1)

    @property
    def mean_mm(self) -> float:
        located = self.distance_mm[np.isfinite(self.distance_mm)]
        return float(located.mean()) if len(located) else float("nan")

    def worst(self, count: int = _WORST_ROWS) -> tuple[WorstRow, ...]:
        """The rows with the largest position error, the largest first."""
        lengths_px = [np.linalg.norm(miss[:, :2], axis=1) for miss in self.readings.values()]
        misses_px, distance_mm = np.nan_to_num(lengths_px).T, self.distance_mm
        ranked = np.lexsort([misses_px.max(axis=1), np.nan_to_num(distance_mm)])[::-1]
        return tuple(
            WorstRow(
                int(self.rows.lines[row]),
                str(self.rows.setup[row]),
                float(distance_mm[row]),
                camera := self.rows.cameras[misses_px[row].argmax()],
                float(misses_px[row].max()) if camera in self.rows.pixels else np.nan,
            )
            for row in ranked[:count]
        )


def stacked(per_camera: Mapping[str, Floats]) -> Floats:
    """All cameras' components side by side, (..., components)."""
    return np.concatenate(list(per_camera.values()), axis=-1)


def split(rows: Recording, components: Floats) -> dict[str, Floats]:
    """The inverse of `stacked`, for this recording's cameras."""
    sizes = [pixels.shape[1] for pixels in rows.pixels.values()]
    return dict(zip(rows.pixels, by_camera(components, sizes), strict=True))


def rms_of(rows: Recording, residuals: Floats) -> Floats:
    """The RMS (components,) of residuals (n, components). A camera's u and v share theirs."""
    squares = np.nansum(residuals**2, axis=0) / np.maximum(np.isfinite(residuals).sum(axis=0), 1)
    for camera in split(rows, squares).values():
        camera[:2] = camera[:2].mean()
    return np.maximum(np.sqrt(squares), LEAST_NOISE)


def residuals_of(rows: Recording, predicted: Floats, per_mm: Floats) -> Residuals:
    """For a PSOM, from held-out predictions (n, components) and their Jacobian along position."""
    residuals = stacked(rows.pixels) - predicted
    known, axes = np.isfinite(residuals), span_of(rows.position_mm).axes
    sd = np.where(known, rms_of(rows, residuals), np.inf)
    gains = mm_per_reading(per_mm @ axes.T, sd)
    error_mm = (gains @ np.nan_to_num(residuals)[..., None])[..., 0] @ axes
    error_mm[known.sum(axis=1) < len(axes)] = np.nan
    return Residuals(rows, split(rows, residuals), error_mm)
