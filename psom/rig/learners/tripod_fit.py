"""One camera's share of the bundle adjustment: its lens, its constraints and its poses."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from psom.arrays import Flags, Floats
from psom.rig.camera import Lens
from psom.rig.learners.constraints import COUNT, PRIOR_SD, Constraints
from psom.rig.learners.pose import Image, Optics, Poses
from psom.rig.learners.sites import evenly
from psom.rig.learners.views import Views

# The lens values are log focal length, log aspect, principal point (in focal lengths from the first
# guess), k1, k2, p1, p2, and the depth's log gain and offset (m). Those that share a number in
# LENS_GROUPS have a spread that the data decide.
LENS_SD = np.array([0.5, 0.02, 0.2, 0.2, 0.3, 0.1, 0.003, 0.003, 0.1, 0.1])
LENS_GROUPS = np.array([-1, 0, -1, -1, 1, 2, 3, 3, -1, -1])
LENS, KEPT = slice(0, len(LENS_SD)), slice(len(LENS_SD), len(LENS_SD) + len(PRIOR_SD))
OWN = KEPT.stop

WIDE = np.array([0.1, 0.1, 0.2, 0.2])  # the spread of constraints that are not kept at all
_FEWEST_POINTS = 24


class Rows(NamedTuple):
    """Misses (views, rows) and their slopes, in units of each row's noise.

    The rows of a view are its pixels, and then its constraints. The shared values are this
    camera's OWN, and then the coefficients of the robot's miss.
    """

    misses: Floats
    per_step: Floats
    per_shared: Floats


@dataclass(frozen=True, eq=False)
class TripodFit:
    """Observations are (views, points, ...), padded with NaN pixels.

    Attributes:
        points_mm: commanded positions, from the middle of the workspace.
        trust: each detection's weight; outliers get next to none.
        noise: (size,) the standard deviation of a detection.
        scatter: (COUNT,) that of the constraints.
    """

    labels: list[str]
    points_mm: Floats
    pixels: Floats
    first_lens: Lens
    poses: Poses
    lens_values: Floats
    constraints: Constraints
    trust: Floats
    noise: Floats
    scatter: Floats
    lens_sd: Floats

    @classmethod
    def guessed(cls, views: Views, most_views: int, most_points: int) -> "TripodFit":
        picked = evenly(len(views.rows), most_views)
        rows = [views.rows[index] for index in picked]
        count = min(max(map(len, rows)), max(most_points // len(rows), _FEWEST_POINTS))
        size = rows[0].pixels[views.name].shape[1]
        points_mm = np.zeros((len(rows), count, 3))
        pixels = np.full((len(rows), count, size), np.nan)
        for index, view in enumerate(rows):
            ordered = np.lexsort(view.position_mm.T)  # so that the order of the rows does not show
            some = view[np.random.default_rng(index).permutation(ordered)[:count]]
            points_mm[index, : len(some)] = some.position_mm - views.span.origin_mm
            pixels[index, : len(some)] = some.pixels[views.name]
        return cls(
            [str(view.setup[0]) for view in rows],
            points_mm,
            pixels,
            views.optics.lens,
            views.poses.pick(picked),
            np.zeros(len(LENS_SD)),
            Constraints.guessed(views.area, views.poses),
            np.ones(pixels.shape[:2]),
            np.ones(size),
            WIDE,
            LENS_SD,
        )

    @property
    def optics(self) -> Optics:
        zoom, aspect, right, down, *distortion, gain, offset_m = self.lens_values.tolist()
        fx, fy, cx, cy = self.first_lens[:4]
        focal = float(fx * np.exp(zoom)), float(fy * np.exp(zoom + aspect))
        lens = Lens(*focal, cx + fx * right, cy + fx * down, *distortion)
        return Optics(lens, (float(np.exp(gain)), 1e3 * offset_m) if len(self.noise) == 3 else ())

    @property
    def values(self) -> Floats:
        return np.append(self.lens_values, self.constraints.values)

    @property
    def prior_sd(self) -> Floats:
        return np.append(self.lens_sd, PRIOR_SD)

    @property
    def weights(self) -> Floats:
        """(views, points, size): what turns a miss into units of its noise."""
        return np.isfinite(self.pixels) * np.sqrt(self.trust)[..., None] / self.noise

    def without(self, label: str) -> "TripodFit":
        kept: Flags = np.array(self.labels) != label
        return replace(
            self,
            labels=[each for each in self.labels if each != label],
            points_mm=self.points_mm[kept],
            pixels=self.pixels[kept],
            poses=self.poses.pick(kept),
            trust=self.trust[kept],
        )

    def stepped(self, pose_steps: Floats, own_step: Floats) -> "TripodFit":
        values = self.constraints.values + own_step[KEPT]
        return replace(
            self,
            poses=self.poses.stepped(pose_steps),
            lens_values=self.lens_values + own_step[LENS],
            constraints=self.constraints._replace(values=values),
        )

    def pixel_misses(self, miss_mm: Floats) -> Floats:
        """Seen minus predicted, if the robot misses its points by `miss_mm`; 0 where unseen."""
        return np.nan_to_num(self.pixels - self.optics.values(self.poses, self.points_mm + miss_mm))

    def misses(self, miss_mm: Floats) -> Floats:
        pixels = (self.pixel_misses(miss_mm) * self.weights).reshape(len(self.labels), -1)
        return np.hstack([pixels, -self.constraints.at(self.poses)[0][:, :COUNT] / self.scatter])

    def rows(self, terms: Floats, miss_mm: Floats) -> Rows:
        """`terms` (views, points, k) are the polynomials of the robot's miss at the points."""
        views, weights = len(self.labels), self.weights[..., None]
        image = self.optics.image(self.poses, self.points_mm + miss_mm)
        per_shared = self.per_shared(image, terms) * weights
        kept = np.zeros((views, COUNT, per_shared.shape[-1]))
        kept[..., KEPT] = self.constraints.per_value(self.poses)
        kept_per_step = self.constraints.at(self.poses)[1][:, :COUNT]
        scatter = self.scatter[:, None]
        return Rows(
            self.misses(miss_mm),
            np.hstack([(image.per_step * weights).reshape(views, -1, 6), kept_per_step / scatter]),
            np.hstack([per_shared.reshape(views, -1, kept.shape[-1]), kept / scatter]),
        )

    def per_shared(self, image: Image, terms: Floats) -> Floats:
        """The slopes (views, points, size, shared) of an image of all poses."""
        lens, depth = self.optics
        slopes = np.zeros((*image.values.shape, OWN + 3 * terms.shape[-1]))
        ideal = image.local_mm[..., :2] / image.local_mm[..., 2:]
        x, y = ideal[..., 0], ideal[..., 1]
        r2, focal = x * x + y * y, np.array(lens[:2])
        pixel = slopes[..., :2, :]
        pixel[..., 0] = image.values[..., :2] - lens[2:4]
        pixel[..., 1, 1] = pixel[..., 1, 0]
        pixel[..., 2:4] = self.first_lens.fx_px * np.eye(2)
        pixel[..., 4] = focal * ideal * r2[..., None]
        pixel[..., 5] = pixel[..., 4] * r2[..., None]
        pixel[..., 6] = focal * np.stack([2 * x * y, r2 + 2 * y * y], axis=-1)
        pixel[..., 7] = focal * np.stack([r2 + 2 * x * x, 2 * x * y], axis=-1)
        if depth:
            slopes[..., 2, 8], slopes[..., 2, 9] = depth[0] * image.local_mm[..., 2], 1e3
        per_mm = image.per_local @ self.poses.rotation[:, None]
        robot = terms[..., None, :, None] * per_mm[..., None, :]
        slopes[..., OWN:] = robot.reshape(*image.values.shape, -1)
        return slopes
