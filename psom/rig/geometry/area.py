"""The region in which a camera stood during training."""

from typing import NamedTuple

import numpy as np

from psom.arrays import Floats
from psom.rig.geometry.poses import Pose, unit

_STILL = 0.015  # of the distance: places that spread less are one place
_THIN = 0.15  # of the widest spread
_TURNS = np.radians(np.arange(0, 90, 0.5))
_CORNERS = np.array([[-1, -1], [-1, 1], [1, -1], [1, 1]])
_MARGIN = 0.08  # of the longest side
_LEAST_MARGIN = 0.02  # of the distance
_OUTSIDE_SIGMAS = 2.0


class Area(NamedTuple):
    """The smallest rectangle around the places, measured from the middle of the workspace.

    Attributes:
        axes: (3, 3) rows: the rectangle's two sides and its normal.
        half_mm: (3,) half the extent along each of them.
        ndim: along how many of the axes the camera really moved.
        distance_mm: the typical distance from the workspace.
        margin_mm: how far past the rectangle still counts as inside.
    """

    middle_mm: Floats
    axes: Floats
    half_mm: Floats
    ndim: int
    distance_mm: float
    margin_mm: float

    @classmethod
    def around(cls, poses: Pose) -> "Area":
        centres_mm = poses.origin_mm
        offsets_mm = centres_mm - centres_mm.mean(axis=0)
        variances, directions = np.linalg.eigh(offsets_mm.T @ offsets_mm / len(offsets_mm))
        spreads_mm, axes = np.sqrt(np.abs(variances[::-1])), directions.T[::-1].copy()
        distance_mm = float(np.linalg.norm(centres_mm, axis=1).mean())
        ndim = int(np.sum(spreads_mm > max(_STILL * distance_mm, _THIN * spreads_mm[0])))
        if ndim >= 2:
            sides = np.stack([np.cos(_TURNS), np.sin(_TURNS), -np.sin(_TURNS), np.cos(_TURNS)], 1)
            turned = sides.reshape(-1, 2, 2) @ axes[:2]
            axes[:2] = turned[np.ptp(turned @ offsets_mm.T, axis=2).prod(axis=1).argmin()]
        else:  # The places define no floor, so take the camera to be about upright.
            right, down, _ = poses.rotation.mean(axis=0)
            axes[0] = axes[0] if ndim else unit(right)
            axes[1] = unit(np.cross(axes[0], down if abs(axes[0] @ down) < 0.9 else right))
            axes[2] = np.cross(axes[0], axes[1])
        return cls(np.zeros(3), axes, np.zeros(3), ndim, distance_mm, 0.0).holding(centres_mm)

    def holding(self, centres_mm: Floats) -> "Area":
        """The same axes, with the rectangle drawn around these places."""
        along_mm = centres_mm @ self.axes.T
        low_mm, high_mm = along_mm.min(axis=0), along_mm.max(axis=0)
        middle_mm, half_mm = (low_mm + high_mm) / 2, (high_mm - low_mm) / 2
        # Scattered places leave corners empty, and their area's edge is just as vague.
        corners_mm = (middle_mm[:2] + _CORNERS * half_mm[:2])[:, None]
        gap_mm = np.linalg.norm(along_mm[:, :2] - corners_mm, axis=-1).min(axis=1).mean()
        margin_mm = max(2 * _MARGIN * half_mm.max(), _LEAST_MARGIN * self.distance_mm, gap_mm)
        return self._replace(middle_mm=middle_mm @ self.axes, half_mm=half_mm, margin_mm=margin_mm)

    def places(self, centres_mm: Floats) -> Floats:
        """Coordinates (..., 3) in mm along the axes."""
        return (centres_mm - self.middle_mm) @ self.axes.T

    def centres_mm(self, places: Floats) -> Floats:
        """The inverse of `places`; coordinates that are left out are zero."""
        return self.middle_mm + places @ self.axes[: places.shape[-1]]

    def beyond_mm(self, places: Floats) -> Floats:
        """How far places (..., k) lie outside, along each of the first k axes."""
        return np.maximum(np.abs(places) - self.half_mm[: places.shape[-1]], 0)

    def outside_mm(self, place: Floats, place_sd_mm: Floats) -> float:
        """How far a place lies outside, or 0 if the margin and its uncertainty explain that."""
        beyond_mm = self.beyond_mm(place)
        certain = (beyond_mm > self.margin_mm + _OUTSIDE_SIGMAS * place_sd_mm).any()
        return float(np.linalg.norm(beyond_mm)) if certain else 0.0

    def cost(self, places: Floats) -> Floats:
        """-2 log of the prior of places (..., k): flat over the area, with a long tail outside."""
        beyond = np.sum(self.beyond_mm(places) ** 2, axis=-1) / (self.margin_mm / 2) ** 2
        return 6 * np.log1p(beyond / 2)

    def cells(self, count: int, ndim: int, reach: float = 1.0) -> Floats:
        """The places (count ** ndim, ndim) at the middles of equal cells, in C order."""
        cells = (np.indices([count] * ndim).reshape(ndim, count**ndim).T + 0.5) / count
        return (2 * cells - 1) * reach * self.half_mm[:ndim]
