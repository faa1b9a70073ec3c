"""An arm's contour against the edges of photographs, as a term for the solver.

Each point of the contour is matched softly to all the edges that cross its normal nearby, as in
RAPiD (Harris, 1993) with several hypotheses (Vacchetti, Lepetit and Fua, 2004). Its cost is

    -2 log(UNMATCHED + sum of strength * exp(-distance² / 2 width²)).
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from psom.arrays import Flags, Floats, Integers
from psom.rig.arm.views import ArmViews
from psom.rig.detection.edges import edges_across, is_inside
from psom.rig.geometry.arm import Arm
from psom.rig.geometry.camera import Optics, widest_radius
from psom.rig.geometry.contour import Contour, contour_of
from psom.rig.geometry.poses import Pose, unit
from psom.rig.solver.robust import lengths_of

_UNMATCHED = 0.1  # An edge of this strength is as likely as none.


class Outline(NamedTuple):
    """The points (n,) of the contour that lie in each view, with its pixels as they were taken.

    Attributes:
        points_mm: (n, 3), in the base frame.
        normals: (n, 2), outwards.
        px_per_mm: along the normal.
    """

    views: Integers
    links: Integers
    points_mm: Floats
    pixels: Floats
    normals: Floats
    px_per_mm: Floats


class Matches(NamedTuple):
    """An outline's points (..., n), with the edges (..., n, k) across it.

    A place across the outline is a pixel times the normal. That pixel is the mesh's own, in the
    camera as it stood at the last view, without each view's turn and each link's thickness.
    """

    points_mm: Floats
    normals: Floats
    along_px: Floats
    edges_px: Floats
    strengths: Floats

    def picked(self, some: Integers | Flags) -> "Matches":
        return Matches._make(each[some] for each in self)

    def soft(self, along_px: Floats, width_px: float) -> tuple[Floats, Floats, Floats]:
        """For a contour at these places: each point's residual in px, its weight, and its cost."""
        distances = self.edges_px - along_px[..., None]
        shares = self.strengths * np.exp(distances * distances * (-0.5 / width_px**2))
        total = shares @ np.ones(shares.shape[-1])
        residuals = np.vecdot(shares, distances) / (total + 1e-300)
        return residuals, total / (total + _UNMATCHED), -2 * np.log1p(total / _UNMATCHED)


def contours_of(
    arm: Arm, views: ArmViews, base2cam: Pose, count: int, cell_px: float
) -> list[Contour]:
    """For each view. `cell_px` is in the pixels of the reduced images."""
    _, scale, lens, turns = views.photographs
    link2cam = Pose(turns[:, None], np.zeros(3)) @ base2cam @ views.link2base(arm)
    cell_rad, known = cell_px * scale / abs(lens.fx_px), views.known_part(arm)
    return [contour_of(known, link2cam[view], cell_rad, count) for view in range(views.size)]


def outline_of(arm: Arm, views: ArmViews, contours: Sequence[Contour], base2cam: Pose) -> Outline:
    images, scale, lens, turns = views.photographs
    links, points_mm, tangents = map(np.concatenate, zip(*contours, strict=True))
    of_view = np.repeat(np.arange(views.size), [len(each.links) for each in contours])
    link2base = views.link2base(arm)[of_view, links]
    points_mm = link2base.apply(points_mm)
    local_mm = (turns[of_view] @ base2cam.apply(points_mm)[..., None])[..., 0]
    pixels, per_pose, _ = Optics(lens).image(Pose.shift(np.zeros((1, 3))), local_mm)
    per_local = per_pose[0, ..., 3:]
    along = per_local @ base2cam.rotation @ (link2base.rotation @ tangents[..., None])
    normals = unit(along[:, ::-1, 0] * [-1, 1]) * np.sign(lens.fx_px * lens.fy_px)
    px_per_mm = lengths_of((normals[:, None] @ per_local)[:, 0])
    pixels = pixels[0] + normals * (arm.thickness_mm[links] * px_per_mm)[:, None]
    is_seen = lengths_of(local_mm[:, :2]) < widest_radius(lens) * local_mm[:, 2]
    is_seen &= is_inside(images[0], pixels / scale, 2)
    return Outline._make(
        each[is_seen] for each in (of_view, links, points_mm, pixels, normals, px_per_mm)
    )


def matches_of(views: ArmViews, outline: Outline, base2cam: Pose, reach_px: int) -> Matches:
    """With the edges within reach, in the pixels of the reduced images."""
    images, scale, lens, _ = views.photographs
    ends = outline.views.searchsorted(np.arange(1, views.size))
    lines = zip(
        images,
        *(np.split(each, ends) for each in (outline.pixels / scale, outline.normals)),
        strict=True,
    )
    found = [edges_across(image, at, normals, reach_px) for image, at, normals in lines]
    offsets_px, strengths = map(np.concatenate, zip(*found, strict=True))
    pixels = Optics(lens).readings(base2cam[None], outline.points_mm)[0]
    along_px = np.vecdot(pixels, outline.normals)
    edges_px = along_px[:, None] + scale * offsets_px
    return Matches(outline.points_mm, outline.normals, along_px, edges_px, strengths)
