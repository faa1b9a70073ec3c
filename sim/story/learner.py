"""What the robot knows in the story. It is given recordings and pixels, and nothing else."""

from abc import ABC, abstractmethod
from collections.abc import Mapping

import numpy as np

from psom.arrays import Floats
from psom.rig.calibration import Calibration
from psom.rig.locating import locate, project
from psom.rig.locating.statuses import Located
from psom.rig.recording import POSITION

_LINE_POINTS = 121
_LINE_REACH = 1.0  # How far a line of matches is followed from the middle, in workspace sizes.
_LINE_MISS_PX = 0.5


class Learner(ABC):
    """A calibration in use. A story's own learner says how it comes about."""

    COUNTED = "points"  # What `counts` counts.

    calibration: Calibration | None = None

    @abstractmethod
    def counts(self) -> dict[str, int]:
        """Per camera, on how many observations the calibration rests."""

    def locate(self, pixels: Mapping[str, Floats]) -> Located:
        assert self.calibration is not None
        return locate(self.calibration, pixels)

    def pixels(self, camera: str, position_mm: Floats) -> Floats:
        assert self.calibration is not None
        return project(self.calibration, position_mm).pixels[camera]

    def line_of_sight_mm(self, camera: str, pixel: Floats) -> Floats:
        """Positions (N, 3) that this camera would see at one pixel, by associative completion."""
        assert self.calibration is not None
        nodes_mm = self.calibration.weights[POSITION].reshape(-1, 3)
        middle_mm, size_mm = nodes_mm.mean(axis=0), np.ptp(nodes_mm, axis=0)
        # The third input is the coordinate that changes most along the line.
        slopes = self.pixels(camera, middle_mm + np.diag(size_mm) / 4)
        slopes = slopes - self.pixels(camera, middle_mm)
        axis = np.abs(np.cross(*slopes.T)).argmax()
        known_mm = np.full((_LINE_POINTS, 3), np.nan)
        steps = np.linspace(-_LINE_REACH, _LINE_REACH, _LINE_POINTS)
        known_mm[:, axis] = middle_mm[axis] + steps * size_mm[axis]
        inputs = {camera: np.tile(pixel, (_LINE_POINTS, 1)), POSITION: known_mm}
        hit = self.calibration.complete(inputs, [POSITION])
        near = (np.abs(hit[POSITION] - middle_mm) <= 1.01 * _LINE_REACH * size_mm).all(axis=1)
        return hit[POSITION][near & hit.converged & (hit.residual < _LINE_MISS_PX)]
