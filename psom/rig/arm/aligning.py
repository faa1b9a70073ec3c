"""Many guesses at a camera's pose, each pulled onto the edges of its photographs."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from psom.arrays import Floats
from psom.rig.arm.matching import Matches, contours_of, matches_of, outline_of
from psom.rig.arm.views import ArmViews
from psom.rig.geometry.arm import Arm
from psom.rig.geometry.camera import Optics
from psom.rig.geometry.poses import Pose
from psom.rig.solver.alternatives import solve_each
from psom.rig.solver.blocks import Linearisation, Noises, Rows, Term, Values
from psom.rig.solver.factors import whitening

POSE = "pose"

_STEPS = 3  # at each width


class Stage(NamedTuple):
    """One search for edges, and steps at ever narrower widths. Pixels are the reduced images'."""

    reach_px: int
    widths_px: tuple[float, ...]
    points: int  # in all views


@dataclass(frozen=True, eq=False)
class Near:
    """A prior on poses about a pivot. `whitening` (6, 6) takes a step to units of its spread."""

    pivot2cam: Pose
    whitening: Floats

    @classmethod
    def of(cls, pivot2cam: Pose, covariance: Floats) -> "Near":
        return cls(pivot2cam, whitening(covariance))

    def linearise(self, values: Values, noises: Noises, free: Collection[str]) -> Linearisation:
        residuals = np.atleast_2d(self.pivot2cam.twist_from(values[POSE])) @ self.whitening.T
        per_pose = np.broadcast_to(self.whitening, (len(residuals), 6, 6))
        return Linearisation.of(Rows(residuals, {POSE: per_pose}))


@dataclass(frozen=True, eq=False)
class _OnEdges:
    """Matches (poses, n) for each of several poses, with their points from the pivot."""

    matches: Matches
    optics: Optics
    width_px: float

    def linearise(self, values: Values, noises: Noises, free: Collection[str]) -> Linearisation:
        matches = self.matches
        pixels, jacobian = self.optics.linearised(values[POSE], matches.points_mm, 6)
        residuals, weights, _ = matches.soft(np.vecdot(pixels, matches.normals), self.width_px)
        roots = np.sqrt(weights) / self.width_px
        per_pose = np.einsum("pna,pnak->pnk", matches.normals * roots[..., None], jacobian)
        return Linearisation.of(Rows(residuals * roots, {POSE: per_pose}))


def aligned(
    arm: Arm,
    views: ArmViews,
    pivot2cam: Pose,
    pivot_mm: Floats,
    stage: Stage,
    prior: Sequence[Term] = (),
) -> tuple[Pose, Floats]:
    """The poses (n,) after this stage, and for each the mean log likelihood of a point."""
    each_view, own = stage.points // views.size, []
    for base2cam in pivot2cam @ Pose.shift(-pivot_mm):
        contours = contours_of(arm, views, base2cam, each_view, 1.0)
        matches = matches_of(
            views, outline_of(arm, views, contours, base2cam), base2cam, stage.reach_px
        )
        own.append(matches._replace(points_mm=matches.points_mm - pivot_mm))
    matches = Matches._make(_padded(each, stage.points) for each in zip(*own, strict=True))
    optics, scale = Optics(views.photographs.lens), views.photographs.scale
    for width_px in stage.widths_px:
        terms = [_OnEdges(matches, optics, scale * width_px), *prior]
        pivot2cam = solve_each(POSE, pivot2cam, terms, rivals=1, most_steps=_STEPS).value
    along_px = np.vecdot(optics.readings(pivot2cam, matches.points_mm), matches.normals)
    return pivot2cam, matches.soft(along_px, scale * stage.widths_px[-1])[2].mean(axis=1) / -2


def _padded(parts: Sequence[Floats], count: int) -> Floats:
    padded = np.zeros((len(parts), count, *parts[0].shape[1:]), parts[0].dtype)
    for row, part in zip(padded, parts, strict=True):
        row[: len(part)] = part
    return padded
