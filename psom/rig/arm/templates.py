"""Rough poses of a camera, from what changed between its photographs and no first guess.

The arm's silhouettes from all directions are correlated with the changes, at all places and sizes.
Both sides lose their mean over a few widths of a link. So a large tool that the URDF lacks counts
by its rim, and not by its area.
"""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from psom.arrays import Floats
from psom.core.kernel.jit import entry_point
from psom.rig.detection.photographs import Changes
from psom.rig.geometry.arm import Arm
from psom.rig.geometry.poses import Pose, turn_towards, unit
from psom.rig.solver.robust import lengths_of
from psom.rig.solver.rotations import even_rotations

Maps = NDArray[Any]  # of float32, which halves the time of their products

_POINTS, _ROTATIONS, _PLACES = 400, 2500, 250  # the last at each size
_SIZES = np.geomspace(0.06, 0.9, 17)  # of the arm's radius, as shares of the image's width
_SAME_TURN = 1 + 2 * np.cos(0.4)  # the trace of a rotation between two that count as one
_CELLS = 8  # to the arm's radius
_DISTANCE = 4.0  # of the camera that sees the templates, in that radius
_CENTRE, _SURROUND = 0.5, 1.5  # standard deviations, in cells
_PERSISTENT = 0.4  # of a cell's mean over time is discounted, as the arm there differs from itself
_LOUDNESS = 0.75  # the power of a patch's norm by which its score is divided; 1 would favour specks


class Silhouettes(NamedTuple):
    """Points (views, n, 3) on an arm's surface, from the middle of what moves and in its radius.

    `area` is that of the surface, in the same unit.
    """

    points: Floats
    area: float
    pivot_mm: Floats
    radius_mm: float

    @classmethod
    def of(cls, arm: Arm, link2base: Pose) -> "Silhouettes":
        points_mm, links, area_mm2 = arm.surface_points(_POINTS)
        points_mm = link2base[:, links].apply(points_mm)
        travel_mm = np.minimum(lengths_of(points_mm.std(axis=0)), 0.1 * area_mm2**0.5)
        moving_mm = points_mm[:, travel_mm >= travel_mm.max() / 3].reshape(-1, 3)
        pivot_mm = moving_mm.mean(axis=0)
        radius_mm = float(np.quantile(lengths_of(moving_mm - pivot_mm), 0.95))
        return cls((points_mm - pivot_mm) / radius_mm, area_mm2 / radius_mm**2, pivot_mm, radius_mm)

    def templates(self, rotations: Floats) -> Maps:
        """(rotations, views * width²), each of unit length."""
        width, points = 2 * _CELLS + 1, np.ascontiguousarray(self.points)
        maps: Maps = np.zeros((len(rotations), len(points), width, width), np.float32)
        # A closed surface is about 2.5 times its silhouette, where links do not hide each other.
        _draw(rotations, points, self.area / _POINTS / 2.5, maps)
        maps = _contrast(np.minimum(maps, 1, out=maps)).reshape(len(rotations), -1)
        return maps / (lengths_of(maps)[:, None] + 1e-9)


def rough_poses(silhouettes: Silhouettes, changes: Changes, count: int) -> Pose:
    """The likeliest, from the pivot to the camera."""
    rotations, width = even_rotations(_ROTATIONS), 2 * _CELLS + 1
    templates = silhouettes.templates(rotations)
    scores, shifts_mm = np.empty((len(_SIZES), _ROTATIONS)), np.empty((len(_SIZES), _ROTATIONS, 3))
    for level, size in enumerate(_SIZES):
        own = changes.resampled(size * max(changes.shares.shape) / _CELLS)
        maps: Maps = _contrast(own.shares)
        energy = _blurred((maps**2).sum(axis=0), _CELLS / 2)
        rows, columns = np.unravel_index(np.argsort(-energy, axis=None)[:_PLACES], energy.shape)
        maps = np.pad(maps, [(0, 0), (_CELLS, _CELLS), (_CELLS, _CELLS)])
        patches: Maps = sliding_window_view(maps, (width, width), (1, 2))[:, rows, columns]
        patches = patches.swapaxes(0, 1).reshape(len(rows), -1)
        products = templates @ patches.T / (lengths_of(patches) + 1e-6) ** _LOUDNESS
        rays = own.rays(np.column_stack([columns, rows])[products.argmax(axis=1)])
        scores[level] = products.max(axis=1)
        shifts_mm[level] = rays * silhouettes.radius_mm / _CELLS * own.per_rad_at(rays)[:, None]
    poses = []
    for _ in range(count):
        level, turn = divmod(int(scores.argmax()), _ROTATIONS)
        shift_mm = shifts_mm[level, turn]
        poses.append(Pose(turn_towards(unit(shift_mm)) @ rotations[turn], shift_mm))
        alike = rotations.reshape(-1, 9) @ rotations[turn].ravel() > _SAME_TURN
        scores[max(level - 2, 0) : level + 3, alike] = -np.inf
    return Pose.stack(poses)


def _contrast(maps: Maps) -> Maps:
    """Of maps (..., views, rows, columns)."""
    maps = maps - np.float32(_PERSISTENT) * maps.mean(axis=-3, keepdims=True)
    return _blurred(maps, _CENTRE) - _blurred(maps, _SURROUND)


def _blurred(maps: Maps, sd: float) -> Maps:
    rows, columns = maps.shape[-2:]
    across = maps.reshape(-1, columns) @ _blurring(columns, sd)
    return _blurring(rows, sd) @ across.reshape(maps.shape)


@lru_cache(maxsize=256)
def _blurring(size: int, sd: float) -> Maps:
    """A matrix product blurs many small maps faster than a convolution does."""
    weights = np.exp(-0.5 * (np.arange(-size, size + 1) / sd) ** 2)
    weights = np.where(weights > 1e-6, weights / weights.sum(), 0)
    return weights[size + np.subtract.outer(*[np.arange(size)] * 2)].astype(np.float32)


@entry_point
def _draw(rotations: Floats, points: Floats, cover: float, out: Maps) -> None:
    """Each of the points (views, n, 3) adds the area `cover` to the four cells around its image."""
    for pose in range(len(rotations)):
        for view in range(len(points)):
            for n in range(points.shape[1]):
                x, y, z = 0.0, 0.0, _DISTANCE
                for axis in range(3):
                    x += rotations[pose, 0, axis] * points[view, n, axis]
                    y += rotations[pose, 1, axis] * points[view, n, axis]
                    z += rotations[pose, 2, axis] * points[view, n, axis]
                zoom = _CELLS * _DISTANCE / z
                x, y = zoom * x + _CELLS, zoom * y + _CELLS
                if zoom > 0 and 0 <= x < 2 * _CELLS and 0 <= y < 2 * _CELLS:
                    column, row = int(x), int(y)
                    right, down, own = x - column, y - row, cover * zoom * zoom
                    out[pose, view, row, column] += own * (1 - right) * (1 - down)
                    out[pose, view, row, column + 1] += own * right * (1 - down)
                    out[pose, view, row + 1, column] += own * (1 - right) * down
                    out[pose, view, row + 1, column + 1] += own * right * down
