"""What the sensors look at. A target rides on the flange, or lies in the room for wrist cameras."""

from dataclasses import dataclass, field
from functools import cached_property
from itertools import product
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from psom.arrays import Floats
from psom.rig.geometry.workspace import unique_rows

# A target's shape: its log scale, its aspect and shear, and three bends in parts of its radius.
SHAPE_SIZE = 6
_JUDGED = 400  # detections, by which a board is recognised
# How each part of the shape moves a point, in x, y, z, x², y² and xy.
_MOVES = np.zeros((6, 3, SHAPE_SIZE))
_MOVES[:3, :, 0] = np.eye(3)
_MOVES[:2, :2, 1] = [[1, 0], [0, -1]]
_MOVES[:2, :2, 2] = [[0, 1], [1, 0]]
_MOVES[3:, 2, 3:] = np.diag([1.0, 1.0, 2.0])
IN_ITS_PLANE = np.arange(SHAPE_SIZE) < 3  # the scale and the stretches, but not the bends


@dataclass(frozen=True, eq=False)
class Target:
    """A rigid thing with points. A new kind overrides what differs from a single light.

    Attributes:
        points_mm: (n, 3), as stated in its own frame.
        centre_mm: amid those. The fitted pose takes points that are measured from here, so that
            turning the target moves its centre nowhere, which keeps a fit's valleys straight.
        is_placed: whether it has a pose on its holder to be fitted.
        free_shape: (SHAPE_SIZE,), 1 for each part of its shape that is fitted.
        shows_its_turn: whether one view tells how it is turned.
    """

    is_placed: ClassVar[bool] = True
    free_shape: ClassVar[Floats] = np.zeros(SHAPE_SIZE)
    shows_its_turn: ClassVar[bool] = False

    points_mm: Floats = field(default_factory=lambda: np.zeros((1, 3)))
    centre_mm: Floats = field(default_factory=lambda: np.zeros(3))

    @property
    def has_points(self) -> bool:
        """Whether a frame has a row for each of several points."""
        return len(self.points_mm) > 1

    def shape_basis(self, points_mm: Floats) -> Floats:
        """(..., 3, SHAPE_SIZE): stated points from the centre, and how each part moves them."""
        return (points_mm - self.centre_mm)[..., None] * np.eye(SHAPE_SIZE)[0]

    def real_points_mm(self, points_mm: Floats, shape: Floats | None) -> Floats:
        """Stated points (..., 3) as they really lie, from the centre."""
        if shape is None:
            return points_mm - self.centre_mm
        return self.shape_basis(points_mm) @ shape_factors(shape)


class Light(Target):
    """One point, at an unknown place on its holder."""


class KnownLight(Target):
    """One point whose own positions were recorded, as if on a flange that never turns."""

    is_placed = False


class Marker(Target):
    """What a pose sensor tracks. Its size may not be the one that the sensor was told."""

    free_shape = np.eye(SHAPE_SIZE)[0]
    shows_its_turn = True


@dataclass(frozen=True, eq=False)
class Board(Target):
    """A printed pattern or a tag, a little stretched and bent.

    Attributes:
        labels: of its points, if the recording had any.
    """

    free_shape: ClassVar[Floats] = np.ones(SHAPE_SIZE)
    shows_its_turn: ClassVar[bool] = True

    radius_mm: float = 1.0
    labels: tuple[str, ...] = ()

    @classmethod
    def of(cls, seen_mm: Floats, labels: NDArray[np.str_] | None = None) -> "Board":
        """From a point (n, 3) for each detection, and its label."""
        firsts = np.sort(unique_rows(seen_mm))
        points_mm, centre_mm = seen_mm[firsts], seen_mm.mean(axis=0)
        radius_mm = float(np.linalg.norm(points_mm - centre_mm, axis=1).max()) or 1.0
        return cls(
            points_mm, centre_mm, radius_mm, () if labels is None else (*labels[firsts].tolist(),)
        )

    def has(self, points_mm: Floats, labels: NDArray[np.str_] | None) -> bool:
        """Whether these detections are of this board. The fit may not have seen all its points.

        A tag's corners can fall on a chessboard's, but their labels then do not.
        """
        places = list(map(self._labels.get, _keys(points_mm[:_JUDGED])))
        found = [(own, index) for index, own in enumerate(places) if own is not None]
        if 2 * len(found) <= len(places):
            return False
        given = None if labels is None else labels[:_JUDGED].tolist()
        renamed = (
            given
            and self.labels
            and any(given[i] != own and given[i] in self.labels for own, i in found)
        )
        return not renamed

    def shape_basis(self, points_mm: Floats) -> Floats:
        x, y, z = (points_mm - self.centre_mm).reshape(-1, 3).T
        terms = np.array([x, y, z, x * x, y * y, x * y]).T
        return (terms @ self._moves).reshape(*points_mm.shape, SHAPE_SIZE)

    @cached_property
    def _labels(self) -> dict[tuple[float, ...], str]:
        return dict(
            zip(_keys(self.points_mm), self.labels or [""] * len(self.points_mm), strict=True)
        )

    @cached_property
    def _moves(self) -> Floats:
        return _MOVES.reshape(6, -1) * np.repeat([1, 1 / self.radius_mm], 3)[:, None]


class Flange(Board):
    """No target at all, as the arm's contour placed the cameras.

    Its points stand for where a tool may be. No recording has them, so any board is a new one.
    """

    def has(self, points_mm: Floats, labels: NDArray[np.str_] | None) -> bool:
        return False


NO_TARGET = Flange(np.array([*product((-80.0, 80.0), repeat=3)]), radius_mm=80 * 3**0.5)


def _keys(points_mm: Floats) -> list[tuple[float, ...]]:
    """Equal for points that agree to a tenth of a mm, as after a table's rounding."""
    return list(map(tuple, np.rint(10 * points_mm + 0.123).tolist()))


def shape_factors(shape: Floats) -> Floats:
    """What multiplies each column of a `shape_basis`."""
    factors = (scale := np.exp(shape[0])) * shape
    factors[0] = scale
    return factors
