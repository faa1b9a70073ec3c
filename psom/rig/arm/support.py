"""How much of an arm's contour lies on the edges of its photographs, beyond what chance gives."""

from typing import NamedTuple

import numpy as np

from psom.arrays import Flags, Floats, Integers
from psom.rig.arm.matching import contours_of, matches_of, outline_of
from psom.rig.arm.views import ArmViews
from psom.rig.geometry.arm import Arm
from psom.rig.geometry.poses import Pose
from psom.rig.thresholds import EDGE_REACH_PX, SUPPORTED, VIEW_SUPPORTED

WRIST_LINKS = 3

_POINTS = 400
_ON_AN_EDGE_PX, _VISIBLE = 1.0, 0.15  # how near an edge must be, and how strong
_ASIDE_PX = -4.5, -2.5, 2.5, 4.5  # where an edge lies by chance
_LEAST_IN_VIEW = 0.15  # of a whole contour; a view with less counts the rest as missed
_MOST_HIDDEN = 0.5  # of the judged contour: a tool may hide the last links, which then do not count
_SMALLEST_PX = 25.0  # of the contour's spread. A speck fits anywhere.
_NOTABLE = 0.05  # of the contour, for a link


class Support(NamedTuple):
    """Shares from 0, which is no better than chance, to 1.

    Attributes:
        share: the mean of `by_view`.
        by_view: of the links after the first. That and the base look much the same from all sides
            and at all joints, so they would support a wrong pose too.
        by_link: NaN for a link that has little contour in view.
        whole: of all the links after the first, hidden or not.
    """

    share: float
    by_view: Floats
    by_link: Floats
    whole: float

    @classmethod
    def of(cls, arm: Arm, views: ArmViews, base2cam: Pose) -> "Support":
        outline = outline_of(arm, views, contours_of(arm, views, base2cam, _POINTS, 1.0), base2cam)
        matches, scale = (
            matches_of(views, outline, base2cam, EDGE_REACH_PX),
            views.photographs.scale,
        )
        distances = (matches.edges_px - matches.along_px[:, None]) / scale
        distances[matches.strengths < _VISIBLE] = np.inf
        hits = [(np.abs(distances - at) < _ON_AN_EDGE_PX).any(axis=1) for at in (0, *_ASIDE_PX)]
        chance, links = np.mean(hits[1:], axis=0), outline.links
        is_large = len(chance) and outline.pixels.std(axis=0).max() > _SMALLEST_PX * scale

        def by(groups: Integers, count: int, fewest: float, judged: Flags | bool = True) -> Floats:
            gained, possible = (
                np.bincount(groups, judged * each, count) for each in (hits[0] - chance, 1 - chance)
            )
            return is_large * gained / np.maximum(possible, fewest)

        counts, first = np.bincount(links, minlength=arm.joint_count + 1), min(arm.joint_count, 2)
        by_link = np.where(counts > _NOTABLE * len(links), by(links, len(counts), 1.0), np.nan)
        so_far = np.cumsum(counts[first:])
        by_view = np.max(
            [
                by(
                    outline.views,
                    views.size,
                    _LEAST_IN_VIEW * _POINTS,
                    (links >= first) & (links <= last),
                )
                for last in first + np.flatnonzero(so_far >= (1 - _MOST_HIDDEN) * so_far[-1])
            ],
            axis=0,
        )
        whole = float(by(0 * links, 1, 1.0, links >= first)[0])
        return cls(float(by_view.mean()), by_view, by_link, whole)

    @property
    def fitting_views(self) -> list[int]:
        return np.flatnonzero(self.by_view > max(VIEW_SUPPORTED, self.by_view.max() / 3)).tolist()

    @property
    def hidden_links(self) -> Flags:
        best = np.fmax.reduce(self.by_link, initial=0)
        return np.asarray(self.by_link < max(VIEW_SUPPORTED, best / 3))

    @property
    def stray_end(self) -> list[int]:
        """The arm's last links, if more of them do not fit than a tool would hide."""
        fitting = np.flatnonzero(np.isfinite(self.by_link) & ~self.hidden_links)
        strays = np.flatnonzero(self.hidden_links)
        strays = strays[strays > fitting.max(initial=0)]
        return strays.tolist() if (strays < len(self.by_link) - WRIST_LINKS).any() else []

    @property
    def is_found(self) -> bool:
        """One view can be fitted by a wrong pose, so most must agree."""
        fitting = self.by_view[self.fitting_views]
        enough = len(fitting) > len(self.by_view) / 2
        return enough and bool(fitting.mean() > SUPPORTED)

    @property
    def is_flawless(self) -> bool:
        is_whole = len(self.fitting_views) == len(self.by_view) and not self.hidden_links.any()
        return is_whole and self.is_found
