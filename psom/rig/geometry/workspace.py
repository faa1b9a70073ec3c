"""Where the robot works: the lattice behind a recording's positions, in any frame and order."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import permutations
from math import prod

import numpy as np
from numpy.typing import ArrayLike

from psom.arrays import Flags, Floats, Integers, frozen
from psom.core.lattice import Lattice
from psom.core.metrics import distances
from psom.errors import InputError
from psom.rig.geometry.grid_levels import (
    find_levels,
    full_levels,
    neighbour_directions,
    node_indices,
)

_FLAT = 0.02  # a cloud thinner than this share of its length has no extent that way
_POINT_MM = 1e-6
_SCATTERED_NODES = 3
_ALIGNING_STEPS = 4
_EVEN_QUADRATURE = np.array([-1, 0, 1]) / np.sqrt(2)  # Chebyshev's: equal weights, exact for cubics
_CANDIDATE_NODES = {True: 5, False: 4}  # at most, along each axis of a grid and of scattered rows
_MOST_JUDGED = 5000
_SAME_POINT = 0.02  # of the workspace's size


@dataclass(frozen=True, eq=False)
class Span:
    """A volume, plane or line: p = origin_mm + coordinates @ axes, with orthonormal axes."""

    origin_mm: Floats
    axes: Floats

    @property
    def ndim(self) -> int:
        return len(self.axes)

    def coordinates(self, position_mm: ArrayLike) -> Floats:
        """(..., ndim) in mm along the axes."""
        return (np.asarray(position_mm, dtype=np.float64) - self.origin_mm) @ self.axes.T

    def positions(self, coordinates: Floats) -> Floats:
        return self.origin_mm + coordinates @ self.axes


def span_of(position_mm: Floats) -> Span:
    """The principal axes along which positions (n, 3) extend, about their mean."""
    origin_mm = position_mm.mean(axis=0)
    offsets = position_mm - origin_mm
    variances, directions = np.linalg.eigh(offsets.T @ offsets / len(offsets))
    extended = variances > max(_FLAT**2 * variances[-1], _POINT_MM**2)
    return Span(origin_mm, directions.T[extended][::-1])


def group_means(groups: Integers, values: Floats, count: int) -> Floats:
    """The mean (count, size) of each group's values (n, size). NaN marks a blank, in and out."""
    known = np.isfinite(values)
    sums, counts = np.zeros((2, count, values.shape[1]))
    np.add.at(sums, groups, np.where(known, values, 0))
    np.add.at(counts, groups, known)
    return sums / np.where(counts, counts, np.nan)


@dataclass(frozen=True, eq=False)
class RobotGrid:
    """A lattice whose nodes are in mm along the span's axes.

    `regular` is False for scattered points, whose lattice merely covers their box.
    """

    span: Span
    lattice: Lattice
    regular: bool

    @classmethod
    def around(cls, position_mm: Floats) -> "RobotGrid":
        """Their box, even if the positions lie on a grid."""
        if not np.ptp(position_mm, axis=0).any():
            position_mm = position_mm[0] + np.eye(3)
        return _smallest_box(span_of(position_mm), position_mm)

    def coordinates(self, position_mm: ArrayLike) -> Floats:
        """Lattice coordinates (..., ndim) of positions (..., 3)."""
        return self.span.coordinates(position_mm)

    def positions_mm(self) -> Floats:
        """The nodes' positions (*shape, 3)."""
        return self._positions_mm

    @cached_property
    def _positions_mm(self) -> Floats:
        return frozen(self.span.positions(self.lattice.grid()))

    def node_of(self, position_mm: Floats) -> Integers:
        """The flat C index of the node at each position (n, 3), or -1 where there is none."""
        if not self.regular:
            return np.full(len(position_mm), -1)
        return node_indices(tuple(self.lattice.nodes), self.coordinates(position_mm))

    def node_means(self, position_mm: Floats, values: Floats) -> Floats:
        """The mean (*shape, size) of the values (n, size) near each node; NaN where none is."""
        return self._means(self.node_of(position_mm), values)

    def exact_means(self, position_mm: Floats, values: Floats) -> Floats:
        """`node_means` if all rows lie exactly on nodes, else NaN throughout."""
        nodes = self.node_of(position_mm)
        offsets_mm = self.positions_mm().reshape(-1, 3)[nodes] - position_mm
        exact = np.abs(offsets_mm).max() <= _POINT_MM
        return self._means(nodes if exact else np.full_like(nodes, -1), values)

    def _means(self, nodes: Integers, values: Floats) -> Floats:
        means = group_means(nodes[nodes >= 0], values[nodes >= 0], prod(self.lattice.shape))
        return means.reshape(*self.lattice.shape, -1)

    def covering(self, position_mm: Floats) -> "RobotGrid":
        """The same grid, with its bounds widened to hold these positions."""
        corners = np.vstack([self.coordinates(position_mm), np.transpose(self.lattice.bounds)])
        bounds = np.column_stack([corners.min(axis=0), corners.max(axis=0)])
        return replace(self, lattice=Lattice(self.lattice.nodes, self.lattice.window, bounds))

    def resampled(self, shape: Sequence[int]) -> "RobotGrid":
        """The same box on Chebyshev-Lobatto nodes, which suit a polynomial of high degree."""
        nodes = [
            low + (high - low) * (1 - np.cos(np.linspace(0, np.pi, count))) / 2
            for (low, high), count in zip(self.lattice.bounds, shape, strict=True)
        ]
        return RobotGrid(self.span, Lattice(nodes), regular=False)


@dataclass(frozen=True, eq=False)
class Workspace:
    """A box, with probe points to average errors over, and candidates for the next observation.

    Attributes:
        bounds: (ndim, 2), in mm along the span's axes.
        candidates_mm: positions that the robot is known to reach and the cameras to see.
    """

    span: Span
    bounds: Floats
    candidates_mm: Floats

    @classmethod
    def of(cls, grid: RobotGrid, position_mm: Floats, seen: Flags) -> "Workspace":
        """`seen` (rows, cameras) says where each camera found the target."""
        rows = np.lexsort(position_mm.T)[evenly(len(position_mm), _MOST_JUDGED)]
        position_mm, seen, most = position_mm[rows], seen[rows], _CANDIDATE_NODES[grid.regular]
        box = grid if grid.regular else grid.resampled([most] * grid.span.ndim)
        picks = [evenly(count, most) for count in box.lattice.shape]
        wanted_mm = box.positions_mm()[np.ix_(*picks)].reshape(-1, 1, 3)
        nearest = np.unique(distances(position_mm, wanted_mm).argmin(axis=1))
        points_mm = places_of(position_mm[nearest])
        same_mm = _SAME_POINT * np.ptp(grid.lattice.bounds, axis=1).max()
        visits = distances(position_mm, points_mm[:, None]) <= same_mm
        shares = (visits / visits.sum(axis=1, keepdims=True) @ seen).min(axis=1)
        # Points that were always seen or, if those are few, the half that was seen most often.
        least = min(shares.max(), np.median(shares)) - 1e-9
        return cls(grid.span, grid.lattice.bounds, points_mm[shares >= least])

    @classmethod
    def spanned_by(cls, lattice: Lattice, nodes_mm: Floats) -> "Workspace":
        """For a PSOM whose coordinates are mm along a span, which its positions give back."""
        coordinates = lattice.grid().reshape(-1, lattice.ndim)
        design = np.column_stack([np.ones(len(coordinates)), coordinates])
        affine = np.linalg.pinv(design) @ nodes_mm.reshape(-1, 3)
        grid = RobotGrid(Span(affine[0], affine[1:]), lattice, regular=False)
        candidates_mm = grid.resampled([3] * lattice.ndim).positions_mm().reshape(-1, 3)
        return cls(grid.span, lattice.bounds, candidates_mm)

    @cached_property
    def probes(self) -> Floats:
        """Lattice coordinates (probes, ndim)."""
        return probes_in(self.bounds)

    @cached_property
    def probes_mm(self) -> Floats:
        return self.span.positions(self.probes)

    @cached_property
    def sites_mm(self) -> Floats:
        """The probes' positions, followed by the candidates."""
        return np.vstack([self.probes_mm, self.candidates_mm])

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


def probes_in(bounds: Floats) -> Floats:
    """The points (3 ** ndim, ndim) whose mean stands for the mean over a box (ndim, 2)."""
    (low, high), ndim = bounds.T, len(bounds)
    unit = _EVEN_QUADRATURE[np.indices([3] * ndim).reshape(ndim, -1).T]
    return (low + high + (high - low) * unit) / 2


def evenly(count: int, most: int) -> Integers:
    """At most so many indices, spread evenly from the first to the last."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(np.int64)


def unique_rows(table: Floats) -> Integers:
    """The index of each distinct row's first copy, ordered as by `np.unique`, which is slower."""
    order = np.lexsort(table.T[::-1])
    return order[np.diff(table[order], axis=0, prepend=np.inf).any(axis=1)]


def places_of(position_mm: Floats) -> Floats:
    """Each of the positions (n, 3) once."""
    return position_mm[unique_rows(position_mm)]


def bounds_of(position_mm: Floats) -> Floats:
    """(2, 3): the lowest and the highest coordinates among positions (..., 3)."""
    flat_mm = position_mm.reshape(-1, 3)
    return np.array([flat_mm.min(axis=0), flat_mm.max(axis=0)])


def radius(points: Floats) -> float:
    """The median distance of points (n, size) from their middle, which outliers do not move."""
    return float(np.median(np.linalg.norm(points - np.median(points, axis=0), axis=1)))


def find_grid(position_mm: Floats, window: int | None = None) -> RobotGrid:
    """The grid of positions (n, 3), which may repeat, skip nodes and lie a little off them.

    `window` makes the lattice that of a Local PSOM.
    """
    return _found_grid(np.asarray(position_mm, np.float64).tobytes(), window)


@lru_cache(maxsize=2)  # One fit asks several times.
def _found_grid(positions: bytes, window: int | None) -> RobotGrid:
    position_mm = np.frombuffer(positions).reshape(-1, 3)
    span = span_of(position_mm)
    if span.ndim == 0:
        raise InputError("All rows hold the same position. Move the robot over its workspace.")
    if span.ndim == 3 and (levels := full_levels(position_mm - span.origin_mm)):
        return RobotGrid(Span(span.origin_mm, np.eye(3)), Lattice(levels, window), regular=True)
    position_mm = places_of(position_mm)  # a home pose visited often is one node
    if (found := _aligned(_upright(span), position_mm)) is None:
        directions = neighbour_directions(span.coordinates(position_mm))
        found = _aligned(_in_robot_order(span, directions @ span.axes), position_mm)
    if found is not None:
        return RobotGrid(found[0], Lattice(found[1], window), regular=True)
    return _smallest_box(span, position_mm)


def _upright(span: Span) -> Span:
    """The span with its axes as near as can be to the robot's axes that lie most within it."""
    kept = np.sort(np.argsort(-np.linalg.norm(span.axes, axis=0), kind="stable")[: span.ndim])
    return Span(span.origin_mm, _nearest_orthogonal(span.axes.T[kept]) @ span.axes)


def _nearest_orthogonal(matrix: Floats) -> Floats:
    """It may mirror, since a span's axes have no handedness."""
    left, _, right = np.linalg.svd(matrix)
    return left @ right


def _in_robot_order(span: Span, axes: Floats) -> Span:
    """Axes ordered and signed like the robot's own, so that the rows' order does not show."""
    rows = np.arange(len(axes))
    columns = max(permutations(range(3), len(axes)), key=lambda c: np.abs(axes[rows, c]).sum())
    signed = axes * np.where(axes[rows, columns] < 0, -1, 1)[:, None]
    return Span(span.origin_mm, signed[np.argsort(columns)])


def _aligned(span: Span, position_mm: Floats) -> tuple[Span, tuple[Floats, ...]] | None:
    """The span turned so that the points lie nearest to a grid, and that grid's levels."""
    steps_left = _ALIGNING_STEPS
    while True:
        coordinates = span.coordinates(position_mm)
        if (levels := find_levels(coordinates)) is None:
            return None
        nodes = node_indices(levels, coordinates)
        nominal = Lattice(levels).grid().reshape(-1, span.ndim)[nodes[nodes >= 0]]
        actual = coordinates[nodes >= 0]
        if not steps_left or np.abs(actual - nominal).max() < _POINT_MM:
            return span, levels
        turn = _nearest_orthogonal((nominal - nominal.mean(axis=0)).T @ actual)
        span = Span(span.origin_mm, turn @ span.axes)
        steps_left -= 1


def _smallest_box(span: Span, position_mm: Floats) -> RobotGrid:
    """Along the robot's axes or the points' own."""
    span = min(
        _upright(span), span, key=lambda s: np.ptp(s.coordinates(position_mm), axis=0).prod()
    )
    along = span.coordinates(position_mm).T
    nodes = [np.linspace(values.min(), values.max(), _SCATTERED_NODES) for values in along]
    return RobotGrid(span, Lattice(nodes), regular=False)
