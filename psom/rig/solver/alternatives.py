"""Gauss-Newton on many small problems at once, each with one block and fixed noises."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from psom.arrays import Floats
from psom.rig.geometry.poses import Pose
from psom.rig.solver.blocks import HELD_SD, NONE, Rows, Term, stepped
from psom.rig.solver.factors import JITTER
from psom.rig.thresholds import DECISIVE_COST

_LONGEST_TURN = 0.35  # rad


class Alternatives(NamedTuple):
    """Separate fits of one block, such as from several starts under several hypotheses.

    Attributes:
        precisions: (fits, size, size), of a step.
        parts: those of all terms, in order.
    """

    value: Any
    costs: Floats
    precisions: Floats
    parts: list[Rows]


def solve_each(
    name: str,
    starts: Any,
    terms: Sequence[Term],
    rivals: int | None = None,
    most_steps: int = 30,
    settled: float = 0.01,
    settled_share: float = 0.0,
) -> Alternatives:
    """Fit each row of one block by itself. The terms have a group for each, and fixed noises.

    Args:
        rivals: how many neighbouring rows compete, by default all. Only the best of those matter,
            so hopeless ones are not waited for.
        settled, settled_share: a fit ends when it gains less than this, plus this share of its
            cost.
    """
    value, reach, last_costs = starts, np.ones(len(starts)), np.full(len(starts), np.inf)
    for steps_left in range(most_steps, -1, -1):
        parts = [part for term in terms for part in term.linearise({name: value}, NONE, [name])[1]]
        jacobian = np.concatenate([part.jacobians[name] for part in parts], axis=1)
        residuals = np.concatenate([part.residuals for part in parts], axis=1)
        normal, gradient = jacobian.mT @ jacobian, jacobian.mT @ residuals[..., None]
        diagonal = normal.reshape(len(normal), -1)[:, :: normal.shape[-1] + 1]
        diagonal += 10 * JITTER * diagonal + HELD_SD**2
        steps, costs = np.linalg.solve(normal, gradient)[..., 0], np.vecdot(residuals, residuals)
        gains = np.vecdot(steps, gradient[..., 0])
        # A fit that keeps overshooting, as near a fold, takes ever shorter steps.
        reach = np.where(costs > last_costs, reach / 2, np.minimum(1.5 * reach, 1))
        best = costs.reshape(-1, rivals or len(costs)).min(axis=1).repeat(rivals or len(costs))
        done = (gains * reach < settled + settled_share * costs) | (
            costs - gains > best + DECISIVE_COST
        )
        if not steps_left or done.all():
            break
        last_costs, shortened = costs, reach
        if isinstance(value, Pose):
            sizes, at_mm = np.abs(steps) * reach[:, None], value.translation_mm
            sizes[:, 3:] /= np.sqrt(np.vecdot(at_mm, at_mm))[:, None]
            shortened = reach / np.maximum(sizes.max(axis=1) / _LONGEST_TURN, 1)
        value = stepped(value, steps * shortened[:, None])
    return Alternatives(value, costs, normal, parts)
