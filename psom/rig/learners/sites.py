"""The places in the workspace at which a learner's uncertainty is worked out."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from psom.arrays import Floats
from psom.core.lattice import Lattice
from psom.rig.recording import Recording
from psom.rig.resection import is_seen
from psom.rig.robot_grid import RobotGrid, Span

_EVEN_QUADRATURE = np.array([-1, 0, 1]) / np.sqrt(2)  # equal weights, exact for cubics
_CANDIDATES = 27
_MOST_JUDGED = 2000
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
        rows = recording[:: 1 + len(recording) // _MOST_JUDGED]
        seen = np.column_stack([is_seen(pixels) for pixels in rows.pixels.values()])
        bounds = grid.lattice.bounds
        distances = np.linalg.norm(rows.position_mm - grid.span.origin_mm, axis=1)
        same_mm = _SAME_POINT * np.ptp(bounds, axis=1).max()
        points, shares = [], []
        while len(points) < _CANDIDATES and distances.max() > (same_mm if points else 0):
            points.append(rows.position_mm[distances.argmax()])
            apart = np.linalg.norm(rows.position_mm - points[-1], axis=1)
            shares.append(seen[apart <= same_mm].mean(axis=0).min())
            distances = np.minimum(distances, apart) if len(points) > 1 else apart
        visible = np.array(points)[np.array(shares) >= _MOSTLY_SEEN * max(shares)]
        return cls(grid.span, bounds, visible[np.lexsort(visible.T.round(3))])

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

    def state(self) -> dict[str, Any]:
        return {"span": vars(self.span), "bounds": self.bounds, "candidates_mm": self.candidates_mm}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "Sites":
        return cls(Span(**state["span"]), state["bounds"], state["candidates_mm"])
