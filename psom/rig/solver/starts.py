"""Poses with no starting guess, by a search over all rotations.

Given the rotation, each of these problems is linear in the rest, so that is eliminated (as in
SQPnP, Terzakis and Lourakis, 2020). A search has no wrong branch and needs no special motion.
"""

from collections.abc import Callable
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np

from psom.arrays import Flags, Floats, Integers
from psom.rig.geometry.camera import Optics
from psom.rig.geometry.poses import Pose, exp, log, nearest_rotation, unit
from psom.rig.geometry.resection import is_seen
from psom.rig.solver.least_squares import solve_each
from psom.rig.solver.measurement import Resection

FEWEST_POINTS = 4  # that fix a pose. Three have up to four solutions.

_ROTATIONS, _SPACING = 600, 0.45  # rad between neighbours
_NEARBY = np.indices((3, 3, 3)).reshape(3, -1).T - 1.0
_ZOOMS = 9
_MOST_POINTS = 16
_ROUGH_PX = 10.0
_STRAY_MEDIANS, _LEAST_STRAY_PX = 2.0, 6.0
_REWEIGHTINGS = 3
_RIVAL_COSTS, _RIVAL_PX = 4.0, 1.0
_FREE = 1e-9  # a ridge for what the motion leaves open


class HandEyeGuess(NamedTuple):
    """`scale` is the target's real size over its stated one; misfits are in rad, or like it."""

    mount2cam: Pose
    target2holder: Pose
    scale: float
    misfits: Floats


@cache
def _rotations() -> Floats:
    """Evenly spread, on a super-Fibonacci spiral (Alexa, 2022)."""
    count = np.arange(_ROTATIONS) + 0.5
    inner, outer = np.sqrt(count / _ROTATIONS), np.sqrt(1 - count / _ROTATIONS)
    a, b = 2 * np.pi * count / np.array([[np.sqrt(2)], [1.533751168755204]])
    xyzw = np.column_stack(
        [inner * np.sin(a), inner * np.cos(a), outer * np.sin(b), outer * np.cos(b)]
    )
    return Pose.from_quaternion(xyzw, xyzw[:, :3]).rotation


@lru_cache(maxsize=16)
def _scattered(count: int) -> Integers:
    return np.random.default_rng(0).permutation(count)


@cache
def _neighbours(zoom: int) -> Floats:
    return exp(_NEARBY * _SPACING * 0.6 ** (zoom + 1))


def _search(cost: Callable[[Floats], Floats], zooms: int = _ZOOMS) -> Floats:
    best = _rotations()[cost(_rotations()).argmin()]
    for zoom in range(zooms):
        near = _neighbours(zoom) @ best
        best = near[cost(near).argmin()]
    return best


def resect_views(optics: Optics, points_mm: Floats, pixels: Floats) -> Pose:
    """Perspective-n-point: for each view its best pose and a rival, (views, 2).

    The rival is the best again, unless another pose fits nearly as well.

    Points are (views, n, 3), near the origin, and each view has FEWEST_POINTS pixels or more.
    """
    views, scattered = len(pixels), _scattered(pixels.shape[1])
    order = scattered[np.argsort(~is_seen(pixels)[:, scattered], axis=1, kind="stable")]
    picked = np.arange(views)[:, None], order[:, :_MOST_POINTS]
    points_mm, pixels = points_mm[picked], pixels[picked][..., :2]
    seen = is_seen(pixels)
    rays = rays_of(optics, np.where(seen[..., None], pixels, optics.lens[2:4]), _ROUGH_PX)
    across = (np.eye(3) - rays[..., None] * rays[..., None, :]) * seen[..., None, None]
    turned = (np.eye(3)[:, :, None] * points_mm[:, :, None, None]).reshape(views, -1, 3, 9)
    shift = -np.linalg.solve(across.sum(axis=1) + _FREE * np.eye(3), (across @ turned).sum(axis=1))
    rows = (across @ (turned + shift[:, None])).reshape(views, -1, 9)

    flat, sight = _rotations().reshape(-1, 9), unit(np.sum(rays * seen[..., None], axis=1))
    distances_mm = (sight[:, None] @ shift)[:, 0] @ flat.T
    costs = np.sum(flat @ (rows.mT @ rows) * flat, axis=-1) / np.maximum(distances_mm, _FREE) ** 2
    best = _rotations()[costs.argmin(axis=1)]
    # A flat target tilted the other way looks much the same, and few points may have a far rival.
    normal = np.linalg.eigh(_scatter(points_mm, seen))[1][..., 0]
    far = best.reshape(views, 9) @ flat.T < 2
    rival = _rotations()[np.where(far, costs, np.inf).argmin(axis=1)]
    turns = np.stack([best, exp(np.pi * sight) @ best @ exp(np.pi * normal), rival], axis=1)
    shifts = (shift[:, None] @ turns.reshape(views, 3, 9, 1))[..., 0]
    shifts *= np.sign(np.sum(shifts * sight[:, None], axis=-1, keepdims=True))
    term = Resection(
        "", Optics(optics.lens), points_mm.repeat(3, 0), pixels.repeat(3, 0), np.ones(1)
    )
    starts = Pose(turns.reshape(-1, 3, 3), shifts.reshape(-1, 3))
    fits = solve_each("", starts, [term], racing=views == 1, most_steps=12, settled=0.05)
    costs = np.nan_to_num(fits.costs, nan=np.inf).reshape(views, 3)
    every, best = np.arange(views), costs.argmin(axis=1)
    poses = fits.value[np.arange(3 * views).reshape(views, 3)]
    apart = 3 - np.sum(poses.rotation * poses.rotation[every, best, None], axis=(2, 3))
    close = (
        costs < _RIVAL_COSTS * costs[every, best, None] + seen.sum(axis=1)[:, None] * _RIVAL_PX**2
    )
    second = np.where(close & (apart > 0.01), costs, np.inf)
    second = np.where(np.isfinite(second).any(axis=1), second.argmin(axis=1), best)
    poses = poses[every[:, None], np.column_stack([best, second])]
    # One stray point can flip a small target's tilt, so such a view is placed again without it.
    misses_px = np.linalg.norm(optics.readings(poses[:, 0], points_mm)[..., :2] - pixels, axis=-1)
    ordered_px, counts = np.sort(misses_px), seen.sum(axis=1)
    limits_px = np.maximum(_STRAY_MEDIANS * ordered_px[every, counts // 2], _LEAST_STRAY_PX)
    if (again := (ordered_px[every, counts - 1] > limits_px) & (counts > 2 * FEWEST_POINTS)).any():
        pixels[every, np.nanargmax(misses_px, axis=1)] = np.nan
        better = resect_views(optics, points_mm[again], pixels[again])
        poses.rotation[again], poses.translation_mm[again] = better.rotation, better.translation_mm
    return poses


def rays_of(optics: Optics, pixels: Floats, within_px: float = 1e-4) -> Floats:
    """Unit vectors (..., 3) in the camera's frame."""
    ideal = optics.lens.ideal(pixels[..., :2], within_px)
    return unit(np.concatenate([ideal, np.ones((*ideal.shape[:-1], 1))], axis=-1))


def fixes_a_pose(points_mm: Floats, seen: Flags) -> Flags:
    """Which views (views, n) have enough points, and not all on one line."""
    variances = np.linalg.eigvalsh(_scatter(points_mm, seen))
    return (seen.sum(axis=1) >= FEWEST_POINTS) & (variances[:, 1] > 1e-3 * variances[:, 2])


def _scatter(points_mm: Floats, seen: Flags) -> Floats:
    """Of each view's seen points about their mean, (views, 3, 3)."""
    middle_mm = seen[:, None] @ points_mm / np.maximum(seen.sum(axis=1), 1)[:, None, None]
    offsets_mm = (points_mm - middle_mm) * seen[..., None]
    return offsets_mm.mT @ offsets_mm


def hand_eye_from_views(holder2mount: Pose, views: Pose) -> HandEyeGuess:
    """Solve view = mount2cam @ holder2mount @ target2holder, the problem AX = ZB.

    Views are (frames, 2), as from `resect_views`. Positions alone then say which of two is right.
    """
    guess = _hand_eye(holder2mount, views[:, 0], 1.0)
    if np.array_equal(views.rotation[:, 0], views.rotation[:, 1]):
        return guess
    cam2holder = (_hand_eye(holder2mount, views[:, 0], 0.02).mount2cam @ holder2mount).inverse()
    mounts = (cam2holder.rotation[:, None] @ views.rotation).reshape(-1, 9)
    angles = np.sqrt(np.abs(3 - mounts @ mounts.T)).reshape(len(mounts), -1, 2)
    chosen = angles[np.sqrt(angles.min(axis=2)).sum(axis=1).argmin()].argmin(axis=1)
    if not chosen.any():
        return guess
    other = _hand_eye(holder2mount, views[np.arange(len(views)), chosen], 1.0)
    return min(guess, other, key=lambda each: float(np.sqrt(each.misfits).sum()))


def _hand_eye(holder2mount: Pose, views: Pose, trust: float) -> HandEyeGuess:
    """`trust` is the weight of the views' rotations."""
    frames, turns, moves_mm = len(views), holder2mount.rotation, holder2mount.translation_mm
    # How far a turn of 1 rad counts as a shift.
    lever_mm = max(float(np.linalg.norm(moves_mm.std(axis=0))), 1.0)
    design = np.concatenate([turns, np.broadcast_to(-np.eye(3), turns.shape)], axis=2)
    seen = (np.eye(3)[:, :, None] * views.translation_mm[:, None, None]).reshape(frames, 3, 9)
    mounts = np.einsum("fia,fjb->fabij", turns, views.rotation).reshape(frames, 9, 9)
    weights = np.ones(frames)
    for round_ in range(_REWEIGHTINGS):
        both = np.concatenate([seen, moves_mm[..., None]], axis=2)
        rows, both = (
            np.reshape(x * np.sqrt(weights)[:, None, None], (3 * frames, -1))
            for x in (design, both)
        )
        solved = np.linalg.solve(rows.T @ rows + _FREE * frames * np.eye(6), rows.T @ both)
        left = both - rows @ solved
        gram, mount = left.T @ left, np.tensordot(weights, mounts, 1) / weights.sum()

        def scales(flat: Floats, gram: Floats = gram) -> tuple[Floats, Floats]:
            square, cross = np.sum(flat @ gram[:9, :9] * flat, axis=1), flat @ gram[:9, 9]
            return np.maximum(cross, 0) / (square + _FREE), cross

        def cost(rotations: Floats, mount: Floats = mount, count: float = weights.sum()) -> Floats:
            flat = rotations.reshape(-1, 9)
            return (
                -np.prod(scales(flat), axis=0)
                - count * (trust * lever_mm) ** 2 * np.sum((flat @ mount.T) ** 2, 1) / 2
            )

        cam2mount = _search(cost)
        scale = float(scales(cam2mount.reshape(1, 9))[0][0]) or 1.0
        offset_mm, centre_mm = np.split(solved @ np.append(scale * cam2mount.ravel(), -1), 2)
        mount2cam = Pose(cam2mount, centre_mm).inverse()
        target = Pose(nearest_rotation((mount @ cam2mount.ravel()).reshape(3, 3)), offset_mm)
        predicted = mount2cam @ holder2mount @ target
        angles = np.linalg.norm(log(predicted.rotation @ views.rotation.mT), axis=1)
        shifts_mm = np.linalg.norm(predicted.translation_mm - scale * views.translation_mm, axis=1)
        misfits = np.hypot(trust * angles, shifts_mm / lever_mm)
        weights = 1 / (1 + (misfits / (3 * np.median(misfits) + _FREE)) ** 2)
        if weights.min() > 0.4 and not round_:
            break
    return HandEyeGuess(mount2cam, target, scale, misfits)


def hand_eye_from_rays(holder2mount: Pose, rays: Floats) -> HandEyeGuess:
    """The same for a single point, of which only the direction (frames, 3) is seen."""
    frames, motion = (
        len(rays),
        np.concatenate([holder2mount.rotation, holder2mount.translation_mm[..., None]], 2),
    )
    across = np.eye(3) - rays[:, :, None] * rays[:, None]

    def solved(rotations: Floats) -> tuple[Floats, Floats]:
        """Per rotation, the point and the camera's shift; and each frame's misfit."""
        turned = rotations[:, None] @ motion
        local = np.concatenate(
            [np.broadcast_to(np.eye(3), (*turned.shape[:2], 3, 3)), turned], axis=3
        )
        rows = (across @ local).reshape(len(rotations), 3 * frames, 7)
        gram = rows.mT @ rows
        unknown = np.linalg.solve(gram[:, :6, :6] + _FREE * frames * np.eye(6), -gram[:, :6, 6:])
        seen = unit((local[..., :6] @ unknown[:, None])[..., 0] + local[..., 6])
        return unknown[..., 0], np.linalg.norm(seen - rays, axis=-1)

    rotation = _search(lambda rotations: np.sqrt(solved(rotations)[1]).sum(axis=1))
    (unknown,), (misfits,) = solved(rotation[None])
    return HandEyeGuess(Pose(rotation, unknown[:3]), Pose.shift(unknown[3:]), 1.0, misfits)
