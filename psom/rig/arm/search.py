"""Where a camera stands, from its photographs of an arm: near an earlier pose, or anywhere."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from psom.arrays import Floats
from psom.rig.arm.aligning import Near, Stage, aligned
from psom.rig.arm.scanning import Grid, Scanner
from psom.rig.arm.support import Support
from psom.rig.arm.templates import Silhouettes, rough_poses
from psom.rig.arm.views import ArmViews
from psom.rig.detection.photographs import Changes
from psom.rig.geometry.arm import Arm
from psom.rig.geometry.poses import Pose, exp
from psom.rig.model.changes import SLID, per_move_of
from psom.rig.solver.blocks import Term
from psom.rig.solver.robust import lengths_of

_SEARCHED_VIEWS = 5
_QUICK, _FIRST, _ALL = 4, 12, 48  # rough poses: for a quick search, at the first try, and in all
# Each grid, how many poses it gives for one, and how many of them all are kept.
_Scans = tuple[tuple[Grid, int, int], ...]
_WIDE: _Scans = (Grid(24, 2, 3, 3), 2, 6), (Grid(48, 2, 2, 2), 1, 4)
_KNOCK: _Scans = (Grid(24, 0, 1, 1), 1, 3), (Grid(48, 0, 1, 1), 1, 2)
# An outline's points are far from independent, so a prior must be narrower than it is to count.
_PRIOR_SHARE = 0.2
_HALVED, _WHOLE = Stage(5, (2.0, 1.2), 800), Stage(5, (2.0, 1.0), 800)
_SWINGS = 0.04 * np.array([[0, 0, 0], [1, 1, 0], [1, -1, 0], [-1, 1, 0], [-1, -1, 0]])  # rad
_CIRCLINGS = 0.025 * np.vstack([np.zeros(6), np.eye(2, 6), -np.eye(2, 6)])
_APART = 0.1  # of the arm's radius, from which another pose is a rival


class Found(NamedTuple):
    """A camera's pose, and the support of the next best one that is clearly another."""

    base2cam: Pose
    support: Support
    rival: float


def found_anywhere(arm: Arm, views: ArmViews, thorough: bool = True) -> Found:
    """It takes two views or more, between which the arm has moved."""
    few = views.most_different(arm, _SEARCHED_VIEWS)
    silhouettes = Silhouettes.of(few.known_part(arm), few.link2base(arm))
    scanner = Scanner(arm, few, silhouettes.pivot_mm, silhouettes.radius_mm)
    rough = rough_poses(silhouettes, Changes.of(few.photographs), _ALL if thorough else _QUICK)
    found = _best(scanner, views, rough[:_FIRST], _WIDE)
    if thorough and not found.support.is_found:
        found = _better(found, _best(scanner, views, rough[_FIRST:], _WIDE))
    return found


def found_near(arm: Arm, views: ArmViews, base2cam: Pose, far: bool = True) -> Found:
    """After a knock; and failing that, with `far`, after any move that the views can show."""
    few = views.most_different(arm, _SEARCHED_VIEWS)
    silhouettes = Silhouettes.of(few.known_part(arm), few.link2base(arm))
    scanner = Scanner(arm, few, silhouettes.pivot_mm, silhouettes.radius_mm)
    was = (base2cam @ Pose.shift(scanner.pivot_mm))[None]
    moves = per_move_of(was[0]) * SLID.sd * _PRIOR_SHARE
    found = _best(
        scanner,
        views,
        Pose(exp(_SWINGS), np.zeros((5, 3))) @ was[0],
        _KNOCK,
        [Near.of(was[0], moves @ moves.T)],
    )
    if far and not found.support.is_found and views.size > 1:
        found = _better(found, found_anywhere(arm, views))
    if far and not found.support.is_found:
        found = _better(found, _best(scanner, views, scanner.across_the_image(was[0]), _WIDE))
    return found


def _best(
    scanner: Scanner, views: ArmViews, poses: Pose, scans: _Scans, prior: Sequence[Term] = ()
) -> Found:
    arm, few, pivot_mm = scanner.arm, scanner.views, scanner.pivot_mm
    for grid, each, kept in scans:
        near = [scanner.near(pose, grid, each) for pose in poses]
        poses = Pose.stack([pose for own, _ in near for pose in own])
        poses = poses[np.argsort(-np.hstack([scores for _, scores in near]))[:kept]]
    halved = few._replace(photographs=few.photographs.halved())
    poses, scores = aligned(arm, halved, poses, pivot_mm, _HALVED, prior)
    poses = poses[np.argsort(-scores)]
    corners_mm = scanner.radius_mm * np.eye(3)
    apart = lengths_of(poses[:, None].apply(corners_mm) - poses[0].apply(corners_mm)).mean(axis=1)
    rivals = np.flatnonzero(apart > _APART * scanner.radius_mm)[:1].tolist()
    # Circling the arm hardly changes one view of it, so that valley has several minima.
    starts = poses[0].stepped(_CIRCLINGS[: None if few.size == 1 else 1])
    poses, scores = aligned(
        arm, few, Pose.stack([*starts, *poses[rivals]]), pivot_mm, _WHOLE, prior
    )
    poses = poses[[scores[: len(starts)].argmax(), *range(len(starts), len(poses))]]
    found = [
        Found(each, Support.of(arm, views, each), 0.0) for each in poses @ Pose.shift(-pivot_mm)
    ]
    return _better(found[0], found[-1], corners_mm + pivot_mm, _APART * scanner.radius_mm)


def _better(one: Found, other: Found, at_mm: Floats | None = None, apart_mm: float = 0.0) -> Found:
    best, worse = sorted((one, other), key=lambda each: -each.support.share)
    if (
        at_mm is None
        or lengths_of(best.base2cam.apply(at_mm) - worse.base2cam.apply(at_mm)).mean() < apart_mm
    ):
        return best
    return best._replace(rival=max(best.rival, worse.support.share))
