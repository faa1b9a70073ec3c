"""The places in the workspace at which a learner's uncertainty is worked out."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from psom.arrays import Flags, Floats, Integers
from psom.core.lattice import Lattice
from psom.core.metrics import distances
from psom.rig.recording import Recording
from psom.rig.resection import is_seen
from psom.rig.robot_grid import RobotGrid, Span

_EVEN_QUADRATURE = np.array([-1, 0, 1]) / np.sqrt(2)  # equal weights, exact for cubics
_MOST_NODES = 5
_SCATTERED_NODES = 4
_MOST_JUDGED = 5000
_SAME_POINT = 0.02  # of the workspace's size
_MOSTLY_SEEN = 0.75


@dataclass(frozen=True, eq=False)
class Sites:
    """Probes, over which errors are averaged, followed by candidates for the next observation.

    Attributes:
        bounds: (ndim, 2), the workspace in mm along the span's axes.
        candidates_mm: positions that the robot is known to reach and the cameras to see.
    """

    span: Span
    bounds: Floats
    candidates_mm: Floats

    @classmethod
    def of(cls, grid: RobotGrid, recording: Recording) -> "Sites":
        rows = recording[np.lexsort(recording.position_mm.T)[evenly(len(recording), _MOST_JUDGED)]]
        seen = np.column_stack([is_seen(pixels) for pixels in rows.pixels.values()])
        box = grid if grid.regular else grid.resampled([_SCATTERED_NODES] * grid.span.ndim)
        picks = [evenly(count, _MOST_NODES) for count in box.lattice.shape]
        wanted_mm = box.positions_mm()[np.ix_(*picks)].reshape(-1, 1, 3)
        nearest = np.unique(distances(rows.position_mm, wanted_mm).argmin(axis=1))
        points_mm = np.unique(rows.position_mm[nearest], axis=0)
        same_mm = _SAME_POINT * np.ptp(grid.lattice.bounds, axis=1).max()
        visits = distances(rows.position_mm, points_mm[:, None]) <= same_mm
        shares = (visits / visits.sum(axis=1, keepdims=True) @ seen).min(axis=1)
        return cls(grid.span, grid.lattice.bounds, points_mm[shares >= _MOSTLY_SEEN * shares.max()])

    @cached_property
    def probes(self) -> Floats:
        """Lattice coordinates (probes, ndim)."""
        nodes = [(low + high + (high - low) * _EVEN_QUADRATURE) / 2 for low, high in self.bounds]
        return Lattice(nodes).grid().reshape(-1, len(nodes))

    @cached_property
    def positions_mm(self) -> Floats:
        return np.vstack([self.span.positions(self.probes), self.candidates_mm])

    @cached_property
    def coordinates(self) -> Floats:
        return self.span.coordinates(self.positions_mm)

    @cached_property
    def size_mm(self) -> float:
        return float(np.ptp(self.bounds, axis=1).max())

    def nearest(self, position_mm: Floats) -> Floats:
        """The lattice coordinates of the nearest point in the workspace."""
        return np.clip(self.span.coordinates(position_mm), *self.bounds.T)

    def visited(self, position_mm: Floats) -> Flags:
        """Which positions (n, 3) are candidates, where training left no doubt about the robot."""
        apart_mm = distances(position_mm[:, None], self.candidates_mm)
        return apart_mm.min(axis=1) <= _SAME_POINT * self.size_mm

    def state(self) -> dict[str, Any]:
        return {"span": vars(self.span), "bounds": self.bounds, "candidates_mm": self.candidates_mm}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "Sites":
        return cls(Span(**state["span"]), state["bounds"], state["candidates_mm"])


def evenly(count: int, most: int) -> Integers:
    """At most so many indices, spread evenly from the first to the last."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(np.int64)
