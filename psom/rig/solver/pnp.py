"""Perspective-n-point: a camera's pose from points of known place, with no starting guess.

Given the rotation, the translation is linear, so it is eliminated (as in SQPnP, Terzakis and
Lourakis, 2020) and all rotations are searched.
"""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from psom.arrays import Flags, Floats, Integers
from psom.rig.geometry.camera import Optics
from psom.rig.geometry.poses import Pose, exp, unit
from psom.rig.geometry.resection import is_seen
from psom.rig.solver.alternatives import solve_each
from psom.rig.solver.blocks import Linearisation, Noises, Rows, Values
from psom.rig.solver.factors import RIDGE
from psom.rig.solver.robust import lengths_of
from psom.rig.solver.rotations import even_rotations, quadratic_forms

FEWEST_POINTS = 4  # that fix a pose. Three have up to four solutions.
_POINTS_FOR_A_START = 16
_ROUGH_PX = 10.0
_STRAY_MEDIANS, _LEAST_STRAY_PX = 2.0, 6.0
_RIVAL_COSTS, _RIVAL_PX = 4.0, 1.0
_EYE = np.eye(3)


@dataclass(frozen=True, eq=False)
class Resection:
    """A term for the pose of a known camera, at many candidate poses at once.

    Attributes:
        points_mm: (n, 3) or (poses, n, 3), in the frame that the poses take to the camera.
        readings: (n, size) or (poses, n, size); NaN marks a blank.
        sd: broadcasts against the readings.
    """

    name: str
    optics: Optics
    points_mm: Floats
    readings: Floats
    sd: Floats | float = 1.0

    @cached_property
    def _weighted(self) -> tuple[Floats, Floats]:
        known = np.isfinite(self.readings)
        return np.where(known, self.readings, 0), known / self.sd

    def linearise(self, values: Values, noises: Noises, free: Collection[str]) -> Linearisation:
        poses, (readings, weights) = values[self.name], self._weighted
        predicted, jacobian = self.optics.linearised(poses, self.points_mm, 6)
        residuals = ((readings - predicted) * weights).reshape(len(poses), -1)
        jacobian = (jacobian * weights[..., None]).reshape(*residuals.shape, 6)
        return Linearisation.of(Rows(residuals, {self.name: jacobian}))


def resect_views(optics: Optics, points_mm: Floats, pixels: Floats) -> Pose:
    """For each view its best pose and a rival, (views, 2).

    The rival is the best again, unless another pose fits nearly as well.
    Points are (views, n, 3), near the origin, and each view has FEWEST_POINTS pixels or more.
    """
    views, scattered, optics = len(pixels), _scattered(pixels.shape[1]), Optics(optics.lens)
    order = scattered[np.argsort(~is_seen(pixels)[:, scattered], axis=1, kind="stable")]
    every = np.arange(views)
    picked = every[:, None], order[:, :_POINTS_FOR_A_START]
    points_mm, pixels = points_mm[picked], pixels[picked][..., :2]
    counts = np.sum(is_seen(pixels), axis=1)

    starts = _starts(optics, points_mm, pixels)
    term = Resection("", optics, points_mm.repeat(3, 0), pixels.repeat(3, 0))
    fits = solve_each("", starts, [term], rivals=3, most_steps=12, settled=0.05, settled_share=0.02)
    costs = np.where(np.isnan(fits.costs), np.inf, fits.costs).reshape(views, 3)
    best, rotations = costs.argmin(axis=1), fits.value.rotation.reshape(views, 3, 9)
    apart = np.vecdot(rotations, rotations[every, best, None]) < 2.99  # by 6°
    close = costs < (_RIVAL_COSTS * costs[every, best] + counts * _RIVAL_PX**2)[:, None]
    second = np.where(close & apart, costs, np.inf)
    second = np.where(np.isfinite(second).any(axis=1), second.argmin(axis=1), best)
    poses = fits.value[3 * every[:, None] + np.column_stack([best, second])]

    # One stray point can flip a small target's tilt, so such a view is placed again without it.
    misses_px = lengths_of(fits.parts[0].residuals[3 * every + best].reshape(views, -1, 2))
    ordered_px = np.sort(misses_px)
    limits_px = np.maximum(
        _STRAY_MEDIANS * ordered_px[every, -((counts + 1) // 2)], _LEAST_STRAY_PX
    )
    if (again := (ordered_px[:, -1] > limits_px) & (counts > 2 * FEWEST_POINTS)).any():
        pixels[every, misses_px.argmax(axis=1)] = np.nan
        better = resect_views(optics, points_mm[again], pixels[again])
        poses.rotation[again], poses.translation_mm[again] = better.rotation, better.translation_mm
    return poses


def fixes_a_pose(points_mm: Floats, seen: Flags) -> Flags:
    """Which views (views, n) have enough points, and not all on one line."""
    variances = np.linalg.eigvalsh(_scatter(points_mm, seen))
    return (seen.sum(axis=1) >= FEWEST_POINTS) & (variances[:, 1] > 1e-3 * variances[:, 2])


def _starts(optics: Optics, points_mm: Floats, pixels: Floats) -> Pose:
    """Three for each view, in a row: the best of the search, and two that may be better."""
    views, seen = len(pixels), is_seen(pixels)
    rays = optics.lens.rays(np.where(seen[..., None], pixels, optics.lens[2:4]), _ROUGH_PX)
    across = (_EYE - rays[..., None] * rays[..., None, :]) * seen[..., None, None]
    turned = (across[..., None] * points_mm[:, :, None, None]).reshape(views, -1, 3, 9)
    shift = -np.linalg.solve(across.sum(axis=1) + RIDGE * _EYE, turned.sum(axis=1))
    rows = turned.reshape(views, -1, 9) + across.reshape(views, -1, 3) @ shift
    flat, sight = even_rotations().reshape(-1, 9), unit((seen[:, None] @ rays)[:, 0])
    distances_mm = (sight[:, None] @ shift)[:, 0] @ flat.T
    costs = quadratic_forms(rows.mT @ rows) / np.maximum(distances_mm, RIDGE) ** 2
    best = even_rotations()[costs.argmin(axis=1)]
    # A flat target tilted the other way looks much the same, and few points may have a far rival.
    normal = np.linalg.eigh(_scatter(points_mm, seen))[1][..., 0]
    far = best.reshape(views, 9) @ flat.T < 2
    rival = even_rotations()[np.where(far, costs, np.inf).argmin(axis=1)]
    turns = np.stack([best, exp(np.pi * sight) @ best @ exp(np.pi * normal), rival], axis=1)
    shifts = turns.reshape(views, 3, 9) @ shift.mT
    shifts *= np.sign(shifts @ sight[..., None])
    return Pose(turns.reshape(-1, 3, 3), shifts.reshape(-1, 3))


@lru_cache(maxsize=16)
def _scattered(count: int) -> Integers:
    return np.random.default_rng(0).permutation(count)


def _scatter(points_mm: Floats, seen: Flags) -> Floats:
    """Of each view's seen points about their mean, (views, 3, 3)."""
    middle_mm = seen[:, None] @ points_mm / np.maximum(seen.sum(axis=1), 1)[:, None, None]
    offsets_mm = (points_mm - middle_mm) * seen[..., None]
    return offsets_mm.mT @ offsets_mm
