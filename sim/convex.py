"""Convex solids, for what hides the light and what the arm hits."""

from collections.abc import Iterator
from functools import cached_property
from itertools import product

import numpy as np
from scipy.spatial import ConvexHull

from psom.arrays import Flags, Floats, Integers, frozen
from psom.rig.geometry.poses import Pose

CUBE_CORNERS = frozen(list(product((-0.5, 0.5), repeat=3)))

_BALL = frozen(
    [np.divide(at, np.linalg.norm(at)) for at in product((-1, 0, 1), repeat=3) if any(at)]
)
_BATCH_ELEMENTS = 500_000  # Bounds the memory, whatever the numbers of poses and faces.


class Convex:
    """The convex hull of points (n, 3), and all within `margin_mm` of it."""

    def __init__(self, points_mm: Floats, margin_mm: float = 0.0) -> None:
        self._points_mm, self._margin_mm = points_mm, margin_mm
        low_mm, high_mm = points_mm.min(axis=0), points_mm.max(axis=0)
        self.bounds_mm = np.array([low_mm - margin_mm, high_mm + margin_mm])

    def grown(self, margin_mm: float) -> "Convex":
        return Convex(self._points_mm, self._margin_mm + margin_mm)

    @cached_property
    def _hull(self) -> ConvexHull:
        points_mm = self._points_mm
        if np.linalg.matrix_rank(points_mm - points_mm[0], tol=1e-3) < 3:
            points_mm = _sums(points_mm, 0.01 * CUBE_CORNERS)  # A flat mesh has no hull.
        hull = ConvexHull(points_mm)
        if not self._margin_mm:
            return hull
        return ConvexHull(_sums(points_mm[hull.vertices], self._margin_mm * _BALL))

    @cached_property
    def vertices_mm(self) -> Floats:
        return self._hull.points[self._hull.vertices]

    @cached_property
    def _planes(self) -> Floats:
        """(faces, 4): inside, n . x + d <= 0."""
        return np.unique(self._hull.equations.round(9), axis=0)

    @cached_property
    def _box_planes(self) -> Floats:
        low_mm, high_mm = self.bounds_mm
        return np.column_stack([np.vstack([np.eye(3), -np.eye(3)]), np.hstack([-high_mm, low_mm])])

    @cached_property
    def _edges_mm(self) -> Floats:
        """(2, edges, 3), their starts and ends."""
        pairs = np.sort(self._hull.simplices[:, [[0, 1], [1, 2], [2, 0]]].reshape(-1, 2))
        return self._hull.points[np.unique(pairs, axis=0).T]

    def is_crossed(self, starts_mm: Floats, ends_mm: Floats) -> Flags:
        """Whether segments (n, 3) touch the solid."""
        crossed = _survives_clipping(self._box_planes, starts_mm, ends_mm)
        if crossed.any():
            for rows in _batches(crossed, len(self._planes)):
                crossed[rows] = _survives_clipping(self._planes, starts_mm[rows], ends_mm[rows])
        return crossed

    def touches(self, other: "Convex", self2other: Pose) -> Flags:
        """Whether the two overlap at n poses. If so, an edge of one meets the other."""
        touching = other._meets_bounds(self, self2other)
        if touching.any():
            touching[touching] = self._meets_bounds(other, self2other[touching].inverse())
            for rows in _batches(touching, len(self.vertices_mm) * len(other._planes)):
                # Most poses are settled by a face with all corners outside, or by a corner inside.
                corners_mm = self2other[rows, None].apply(self.vertices_mm)
                outside = other._planes[:, :3] @ corners_mm.mT > -other._planes[:, 3:]
                touching[rows] = ~np.any(outside.all(axis=2), axis=1)
                rows = rows[touching[rows] & np.all(outside.any(axis=1), axis=1)]
                if len(rows):
                    touching[rows] = other._meets_edges(self, self2other[rows])
                    touching[rows] |= self._meets_edges(other, self2other[rows].inverse())
        return touching

    def _meets_bounds(self, other: "Convex", other2self: Pose) -> Flags:
        middle_mm = other2self.apply(other.bounds_mm.mean(axis=0))
        half_mm = np.abs(other2self.rotation) @ np.ptp(other.bounds_mm, axis=0) / 2
        low_mm, high_mm = self.bounds_mm
        return ((middle_mm + half_mm >= low_mm) & (middle_mm - half_mm <= high_mm)).all(axis=1)

    def _meets_edges(self, other: "Convex", other2self: Pose) -> Flags:
        starts_mm, ends_mm = other2self[:, None].apply(other._edges_mm[:, None]).reshape(2, -1, 3)
        return self.is_crossed(starts_mm, ends_mm).reshape(len(other2self), -1).sum(axis=1) > 0


def _sums(first: Floats, second: Floats) -> Floats:
    return (first[:, None] + second).reshape(-1, 3)


def _survives_clipping(planes: Floats, starts_mm: Floats, ends_mm: Floats) -> Flags:
    """Cyrus-Beck clipping: a part is left if a segment enters every plane before it leaves one."""
    start, end = (planes[:, :3] @ at.T + planes[:, 3:] for at in (starts_mm, ends_mm))
    survives: Flags = np.minimum(start, end).max(axis=0) <= 0
    start, end = start[:, survives], end[:, survives]
    crossing = start / np.where(start == end, 1, start - end)
    enters, leaves = np.where(start > 0, crossing, 0), np.where(end > 0, crossing, 1)
    survives[survives] = enters.max(axis=0) <= leaves.min(axis=0)
    return survives


def _batches(chosen: Flags, elements_per_row: int) -> Iterator[Integers]:
    rows, size = np.flatnonzero(chosen), max(1, _BATCH_ELEMENTS // elements_per_row)
    return (rows[first : first + size] for first in range(0, len(rows), size))
