"""What the robot knows in the story. It is given recordings and pixels, and nothing else."""

from collections.abc import Mapping

import numpy as np

from psom.arrays import Floats
from psom.rig.calibration import Calibration
from psom.rig.investment import Investment, Lattices, adapt, invest
from psom.rig.locating import Located, locate, project
from psom.rig.recording import POSITION, Recording
from psom.rig.screening.screen import screen

_LINE_POINTS = 121
_LINE_REACH = 1.0  # How far a line of matches is followed from the middle, in workspace sizes.
_LINE_MISS_PX = 0.5


class Learner:
    """An investment, and the calibration that the latest observations make of it."""

    def __init__(
        self, recording: Recording, lattices: Lattices, first_mm: Floats | None = None
    ) -> None:
        """`first_mm` is the point to observe first; by default the investment chooses it."""
        self._recording = screen(recording).recording
        self._lattices, self._first_mm = lattices, first_mm
        self._investments: dict[str, Investment] = {}
        self.observations: list[Recording] = []
        self.calibration: Calibration | None = None
        self.use("meta")

    def use(self, method: str) -> None:
        """Learn the same recording and observations by this method."""
        if method not in self._investments:
            self._investments[method] = invest(
                self._recording, method, lattices=self._lattices, held_out=False
            )
        self.investment = self._investments[method]
        if self.observations:
            self.calibration = adapt(self.investment, Recording.join(self.observations))

    def point_to_observe_mm(self, afresh: bool) -> Floats:
        if afresh or self.calibration is None:
            return self.investment.reference_mm if self._first_mm is None else self._first_mm
        if self.calibration.next_mm is not None:
            return self.calibration.next_mm
        points_mm = self.investment.points_mm
        return points_mm[len(self.observations) % len(points_mm)]

    def observe(self, row: Recording, afresh: bool) -> None:
        """Adapt to one more observation, or with `afresh` to this one alone."""
        observations = [row] if afresh else [*self.observations, row]
        self.calibration = adapt(self.investment, Recording.join(observations))
        self.observations = observations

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
