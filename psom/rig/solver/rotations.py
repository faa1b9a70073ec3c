"""A search over all rotations, which has no wrong branch and needs no special motion."""

from collections.abc import Callable
from functools import cache

import numpy as np

from psom.arrays import Floats
from psom.rig.geometry.poses import Pose, exp

_COUNT, _SPACING_RAD = 600, 0.45
_ZOOMS, _ZOOM = 9, 0.6
_NEARBY = np.indices((3, 3, 3)).reshape(3, -1).T - 1.0


@cache
def even_rotations(total: int = _COUNT) -> Floats:
    """(n, 3, 3), on a super-Fibonacci spiral (Alexa, 2022)."""
    count = np.arange(total) + 0.5
    inner, outer = np.sqrt(count / total), np.sqrt(1 - count / total)
    a, b = 2 * np.pi * count / np.array([[np.sqrt(2)], [1.533751168755204]])
    xyzw = np.column_stack(
        [inner * np.sin(a), inner * np.cos(a), outer * np.sin(b), outer * np.cos(b)]
    )
    return Pose.from_quaternion(xyzw, xyzw[:, :3]).rotation


def quadratic_forms(forms: Floats) -> Floats:
    """(..., n): r' F r for forms F (..., 9, 9) and the entries r of each of `even_rotations`."""
    return (forms.reshape(-1, 81) @ _products()).reshape(*forms.shape[:-2], -1)


def search(costs: Callable[[Floats], Floats], rough: Floats) -> Floats:
    """Per problem, the best rotation (problems, 3, 3), to about a quarter of a degree.

    Args:
        costs: from the rotations (problems, n, 3, 3) to try for each, to their costs (problems, n).
        rough: (problems, n), the costs of `even_rotations`.
    """
    best, problems = even_rotations()[rough.argmin(axis=1)], np.arange(len(rough))
    for steps in _steps():
        near = (steps @ best).reshape(len(best), -1, 3, 3)
        best = near[problems, costs(near).argmin(axis=1)]
    return best


@cache
def _products() -> Floats:
    flat = even_rotations().reshape(-1, 9)
    return (flat[:, :, None] * flat[:, None]).reshape(-1, 81).T.copy()


@cache
def _steps() -> list[Floats]:
    """Ever smaller turns, stacked as (turns * 3, 3)."""
    sizes = _SPACING_RAD * _ZOOM ** np.arange(1, _ZOOMS + 1)
    return [exp(_NEARBY * size).reshape(-1, 3) for size in sizes]
