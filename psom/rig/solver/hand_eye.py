"""Hand-eye calibration with no starting guess: view = mount2cam @ holder2mount @ target2holder.

This is the problem AX = ZB. Given the camera's rotation it is linear in the rest, so that is
eliminated and all rotations are searched. Several problems of one size are solved at once.
"""

from typing import NamedTuple

import numpy as np

from psom.arrays import Floats
from psom.rig.geometry.poses import Pose, log, nearest_rotation, unit
from psom.rig.solver.factors import RIDGE
from psom.rig.solver.robust import lengths_of, row_medians
from psom.rig.solver.rotations import even_rotations, quadratic_forms, search

_REWEIGHTINGS = 3
_BY_POSITIONS = 0.02  # the weight of rotations that may be flipped
_EYE = np.eye(3)


class HandEye(NamedTuple):
    """`scale` is the target's real size over its stated one.

    `misfits` (frames,) are in rad, or are shares of the motion.
    """

    mount2cam: Pose
    target2holder: Pose
    scale: float
    misfits: Floats


def from_views(holder2mount: Pose, views: Pose) -> list[HandEye]:
    """For poses (problems, frames), and views (problems, frames, 2) as from `resect_views`.

    Where a view has a rival, the positions alone say which of the two is right.
    """
    solved = _solved(holder2mount, views[:, :, 0], 1.0)
    unsure = np.flatnonzero((views.rotation[:, :, 0] != views.rotation[:, :, 1]).any((1, 2, 3)))
    if not len(unsure):
        return solved
    holder2mount, views = holder2mount[unsure], views[unsure]
    rough = _solved(holder2mount, views[:, :, 0], _BY_POSITIONS)
    holder2cam = (
        np.array([each.mount2cam.rotation for each in rough])[:, None] @ holder2mount.rotation
    )
    mounts = (holder2cam.mT[:, :, None] @ views.rotation).reshape(len(unsure), -1, 9)
    angles = np.sqrt(np.abs(3 - mounts @ mounts.mT)).reshape(*mounts.shape[:2], -1, 2)
    central = np.sqrt(np.minimum(angles[..., 0], angles[..., 1])).sum(axis=2).argmin(axis=1)
    chosen = angles[np.arange(len(unsure)), central].argmin(axis=2)
    if len(again := np.flatnonzero(chosen.any(axis=1))):
        picked = again[:, None], np.arange(chosen.shape[1]), chosen[again]
        others = _solved(holder2mount[again], views[picked], 1.0)
        for index, other in zip(unsure[again], others, strict=True):
            solved[index] = min(solved[index], other, key=lambda each: np.sqrt(each.misfits).sum())
    return solved


def _solved(holder2mount: Pose, views: Pose, trust: float) -> list[HandEye]:
    """`trust` is the weight of the views' rotations."""
    turns, moves_mm = holder2mount.rotation, holder2mount.translation_mm
    problems, frames = moves_mm.shape[:2]
    # How far a turn of 1 rad counts as a shift.
    lever_mm = np.maximum(lengths_of(moves_mm.std(axis=1)), 1.0)[:, None]
    # Per frame: turn @ offset - centre - scale * cam2mount @ seen + move = 0.
    rows: Floats = np.empty((problems, frames, 3, 16))
    rows[..., :3], rows[..., 3:6], rows[..., 15] = turns, -_EYE, moves_mm
    seen_mm = _EYE[:, :, None] * views.translation_mm[:, :, None, None]
    rows[..., 6:15] = seen_mm.reshape(problems, frames, 3, 9)
    rows, weights = rows.reshape(problems, -1, 16), np.ones((problems, frames))
    for round_ in range(_REWEIGHTINGS):
        gram = rows.mT * weights.repeat(3, axis=1)[:, None] @ rows
        linear = np.linalg.solve(gram[:, :6, :6] + RIDGE * frames * np.eye(6), gram[:, :6, 6:])
        left = gram[:, 6:, 6:] - gram[:, 6:, :6] @ linear
        # From the entries of cam2mount to the mean of the target's rotations on its holder.
        mount = (turns.reshape(problems, -1, 9).mT * weights[:, None]) @ views.rotation.reshape(
            problems, -1, 9
        )
        mount = mount.reshape(-1, 3, 3, 3, 3).transpose(0, 2, 4, 1, 3).reshape(-1, 9, 9)
        agreement = (
            mount.mT @ mount * ((trust * lever_mm) ** 2 / 2 / weights.sum(1)[:, None])[:, None]
        )
        cam2mount, scale = _best_rotation(left[:, :9, :9], left[:, :9, 9], agreement)
        entries = cam2mount.reshape(-1, 9, 1)
        unknowns = (linear[..., :9] @ entries)[..., 0] * scale - linear[..., 9]
        mount2cam = Pose(cam2mount, unknowns[:, 3:]).inverse()
        target = Pose(nearest_rotation((mount @ entries).reshape(-1, 3, 3)), unknowns[:, :3])
        predicted = mount2cam[:, None] @ holder2mount @ target[:, None]
        angles = lengths_of(log(predicted.rotation @ views.rotation.mT))
        shifts_mm = lengths_of(predicted.translation_mm - scale[..., None] * views.translation_mm)
        misfits = np.hypot(trust * angles, shifts_mm / lever_mm)
        weights = 1 / (1 + (misfits / (3 * row_medians(misfits)[:, None] + RIDGE)) ** 2)
        if weights.min() > 0.4 and not round_:
            break
    return [HandEye(mount2cam[k], target[k], scale.item(k), misfits[k]) for k in range(problems)]


def _best_rotation(square: Floats, cross: Floats, agreement: Floats) -> tuple[Floats, Floats]:
    """The entries r and the scale s >= 0 that minimise s² r'Qr - 2 s r'c - r'Ar, per problem."""

    def costs(squares: Floats, crosses: Floats, agreements: Floats) -> Floats:
        return -(np.maximum(crosses, 0) ** 2) / (np.abs(squares) + RIDGE) - agreements

    def terms(rotations: Floats) -> tuple[Floats, Floats, Floats]:
        flat = rotations.reshape(len(square), -1, 9)
        crosses = (flat @ cross[..., None])[..., 0]
        return np.vecdot(flat @ square, flat), crosses, np.vecdot(flat @ agreement, flat)

    crosses = cross @ even_rotations().reshape(-1, 9).T
    rough = costs(quadratic_forms(square), crosses, quadratic_forms(agreement))
    best = search(lambda rotations: costs(*terms(rotations)), rough)
    squares, crosses, _ = terms(best)
    return best, np.where(crosses > 0, crosses / (np.abs(squares) + RIDGE), 1.0)


def from_rays(holder2mount: Pose, rays: Floats) -> HandEye:
    """One problem, for a single point of which only the direction (frames, 3) is seen."""
    motion = np.concatenate([holder2mount.rotation, holder2mount.translation_mm[..., None]], 2)
    # With L = [I, rotation @ motion], a frame's rows are L less its part along the ray.
    frames, summed = len(rays), motion.sum(axis=0)
    per_entry = np.einsum("ni,njk->ijnk", rays, motion).reshape(9, -1)
    fixed = np.diag(np.repeat([frames * (1 + RIDGE), frames * RIDGE, 0], [3, 3, 1]))
    fixed[3:, 3:] += np.einsum("nij,nik->jk", motion, motion)

    def solved(rotations: Floats) -> tuple[Floats, Floats]:
        """Per rotation, the camera's shift and the point; and each frame's misfit."""
        along = np.empty((len(rotations), frames, 7))
        along[..., :3] = rays
        along[..., 3:] = (rotations.reshape(-1, 9) @ per_entry).reshape(-1, frames, 4)
        gram, mixed = fixed - along.mT @ along, rotations @ summed
        gram[:, :3, 3:] += mixed
        gram[:, 3:, :3] += mixed.mT
        unknown = np.asarray(np.linalg.solve(gram[:, :6, :6], -gram[:, :6, 6:]))[..., 0]
        on_mount_mm = np.tensordot(unknown[:, 3:], motion[..., :3], (1, 2)) + motion[..., 3]
        seen = unit(on_mount_mm @ rotations.mT + unknown[:, None, :3])
        return unknown, lengths_of(seen - rays)

    def costs(rotations: Floats) -> Floats:
        return np.sqrt(solved(rotations[0])[1]).sum(axis=1)[None]

    best = search(costs, costs(even_rotations()[None]))
    (unknown,), (misfits,) = solved(best)
    return HandEye(Pose(best[0], unknown[:3]), Pose.shift(unknown[3:]), 1.0, misfits)
