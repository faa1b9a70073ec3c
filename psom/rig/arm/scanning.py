"""All poses on a grid around a rough one, scored by the edges under the arm's contour."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from psom.arrays import Floats, Integers
from psom.core.kernel.jit import entry_point
from psom.core.kernel.patches import SIDE, add_patch
from psom.rig.arm.matching import contours_of, outline_of
from psom.rig.arm.views import ArmViews
from psom.rig.detection.edge_maps import MARGIN, ORIENTATIONS, EdgeMaps
from psom.rig.geometry.arm import Arm
from psom.rig.geometry.camera import Optics
from psom.rig.geometry.poses import Pose, exp, turn_towards, unit

_SHIFTS = SIDE  # cells along each axis of the image
_POINTS = 300
# The steps of a grid, in rad or as a log, times the cells to the arm's radius. Each moves the
# contour by up to two cells.
_TILT, _ROLL, _ZOOM = 3.8, 2.5, 1.9
_COARSEST_LEVEL, _MOST_TILES = 4, 40


class Grid(NamedTuple):
    """About so many cells to the arm's radius, and so many steps to each side."""

    cells: float
    tilts: int
    rolls: int
    zooms: int


@dataclass(frozen=True, eq=False)
class Scanner:
    """Its poses take points from the pivot, in the middle of the arm, to the camera."""

    arm: Arm
    views: ArmViews
    pivot_mm: Floats
    radius_mm: float

    def near(self, pivot2cam: Pose, grid: Grid, count: int) -> tuple[Pose, Floats]:
        """The best few poses that are not neighbours on the grid, and their scores."""
        lens, at_mm = self.views.photographs.lens, pivot2cam.translation_mm
        tilts, rolls, zooms = (np.arange(-each, each + 1) / grid.cells for each in grid[1:])
        axes = np.meshgrid(_TILT * tilts, _TILT * tilts, _ROLL * rolls, indexing="ij")
        steps, facing = np.stack(axes, -1).reshape(-1, 3), turn_towards(unit(at_mm))
        turns = exp(steps * [0, 0, 1]) @ exp(steps * [1, 1, 0]) @ facing.T @ pivot2cam.rotation
        poses = Pose(facing @ turns, np.tile(at_mm, (len(turns), 1)))
        zooms = np.exp(_ZOOM * zooms)
        sums, pixels = self._scanned(pivot2cam, poses, steps[:, 2], zooms, grid.cells)
        # The points of a smaller contour fall on fewer cells, so their sum scatters more.
        scores, best = (sums * zooms**0.5).reshape(*axes[0].shape, len(zooms)), []
        for _ in range(count):
            place = np.unravel_index(scores.argmax(), scores.shape)
            turn, zoom = divmod(int(scores.argmax()), len(zooms))
            ray = lens.rays(pixels[turn, zoom])
            shift_mm = ray * np.linalg.norm(at_mm) / zooms[zoom]
            best.append((Pose(turn_towards(ray) @ turns[turn], shift_mm), scores[place]))
            scores[tuple(slice(max(at - 1, 0), at + 2) for at in place)] = -np.inf
        return Pose.stack([pose for pose, _ in best]), np.array([score for _, score in best])

    def across_the_image(self, pivot2cam: Pose) -> Pose:
        """The camera turned so that scans around these poses put the arm anywhere in its image."""
        images, scale, lens, _ = self.views.photographs
        size_px = scale * np.array(images[0].shape[1::-1])
        step_px = max(self._radius_px(pivot2cam) / 2, (size_px.prod() / _MOST_TILES) ** 0.5)
        counts = np.maximum(np.rint(size_px / step_px).astype(int) - 1, 1)
        pixels = (np.indices(counts).reshape(2, -1).T + 1) * size_px / (counts + 1)
        turns = turn_towards(lens.rays(pixels)) @ turn_towards(unit(pivot2cam.translation_mm)).T
        return Pose(turns, np.zeros((len(turns), 3))) @ pivot2cam

    def _scanned(
        self, middle: Pose, poses: Pose, rolls: Floats, zooms: Floats, cells: float
    ) -> tuple[Floats, Floats]:
        """For each pose and zoom, the best score over all shifts, and the pivot's pixel there."""
        views, maps, (_, scale, lens, _) = self.views, self._maps, self.views.photographs
        radius_px, base2cam = self._radius_px(middle), middle @ Pose.shift(-self.pivot_mm)
        level = int(np.rint(np.log2(radius_px / cells / maps.cell_px(0))).clip(0, _COARSEST_LEVEL))
        count, cell_px, optics = _POINTS // views.size, maps.cell_px(level), Optics(lens)
        contours = contours_of(self.arm.coarse, views, base2cam, count, radius_px / scale / 100)
        outline = outline_of(self.arm, views, contours, base2cam)
        pivot_px = optics.readings(middle[None], np.zeros((1, 3)))[0, 0]
        offsets = (optics.readings(poses, outline.points_mm - self.pivot_mm) - pivot_px) / cell_px
        turned_px = outline.pixels - optics.readings(base2cam[None], outline.points_mm)[0]
        origins = (pivot_px + turned_px) / cell_px + MARGIN + 0.5 - _SHIFTS // 2
        angles = np.arctan2(*outline.normals.T[::-1]) + rolls[:, None]
        planes = np.rint(angles / np.pi * ORIENTATIONS).astype(np.int64) % ORIENTATIONS
        planes += ORIENTATIONS * outline.views
        own, found = maps.at(level), np.empty((len(poses), len(zooms), 2), np.int64)
        planes, origins, offsets = map(np.ascontiguousarray, (planes, origins, offsets))
        (_, rows, columns), sums = own.shape, np.empty(_SHIFTS**2, np.int16)
        _scan(own.ravel(), rows, columns, planes, origins, offsets, zooms, sums, found)
        shifts = np.stack(np.divmod(found[..., 1], _SHIFTS)[::-1], -1) - _SHIFTS // 2
        return found[..., 0] / _POINTS, pivot_px + cell_px * shifts

    def _radius_px(self, pivot2cam: Pose) -> float:
        focal_px = abs(self.views.photographs.lens.fx_px)
        return focal_px * self.radius_mm / float(np.linalg.norm(pivot2cam.translation_mm))

    @cached_property
    def _maps(self) -> EdgeMaps:
        return EdgeMaps(self.views.photographs)


@entry_point
def _scan(
    maps: Any,
    rows: int,
    columns: int,
    planes: Integers,
    origins: Floats,
    offsets: Floats,
    zooms: Floats,
    sums: Any,
    found: Integers,
) -> None:
    """For each pose and zoom, the best sum of the flat maps over all shifts, and that shift."""
    for pose in range(len(offsets)):
        for zoom in range(len(zooms)):
            for shift in range(_SHIFTS**2):
                sums[shift] = 0
            for n in range(len(origins)):
                u = origins[n, 0] + zooms[zoom] * offsets[pose, n, 0]
                v = origins[n, 1] + zooms[zoom] * offsets[pose, n, 1]
                if 0 <= u < columns - _SHIFTS and 0 <= v < rows - _SHIFTS:
                    first = (planes[pose, n] * rows + int(v)) * columns + int(u)
                    add_patch(sums, maps, first, columns)
            best = 0
            for shift in range(_SHIFTS**2):
                best = shift if sums[shift] > sums[best] else best
            found[pose, zoom, 0], found[pose, zoom, 1] = sums[best], best
