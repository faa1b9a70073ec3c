"""What the explanations beside the likeliest mean for it: a doubt, or a larger expected error."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from psom.arrays import Flags, Floats
from psom.rig.geometry.poses import Pose
from psom.rig.model.changes import SLIPPED, STILL
from psom.rig.model.expected_error import error_per_step
from psom.rig.model.rig_model import RigModel
from psom.rig.solver.factors import plus_diagonal
from psom.rig.solver.hypotheses import probabilities
from psom.rig.solver.uncertainty import ROUND_ERROR
from psom.rig.thresholds import LEAST_RIVAL_WEIGHT, RIVAL, WRONG
from psom.rig.updating.explanations import Explanation

_NO_STILL_CAMERA = 2.0  # times a rival's least weight, as then the tilts alone bound a slip


class Rival(NamedTuple):
    """The likeliest of the explanations that would make the result wrong, and by how much."""

    explanation: Explanation
    harm_mm: float


def rival_of(
    best: Explanation,
    others: Sequence[Explanation],
    model: RigModel,
    expected_mm: Mapping[bool, float],
) -> Rival | None:
    """If those that would make `model`, the outcome of the best, wrong are likely enough."""
    names, harmful = list(best.cameras), list[tuple[float, Rival]]()
    per_step = {}
    for on_wrist in model.mounts:
        own = error_per_step(model, on_wrist)
        nothing = np.zeros_like(next(iter(own.values())))
        per_step[on_wrist] = np.concatenate([own.get(name, nothing) for name in names], axis=-1)

    def spread_mm2(explanation: Explanation, on_wrist: bool) -> float:
        errors_mm = per_step[on_wrist] @ explanation.spread[: 6 * len(names)]
        return ROUND_ERROR * float(np.vdot(errors_mm, errors_mm)) / len(errors_mm)

    blocks = [model.sensors[name].names.pose for name in names]
    chosen = Pose.stack([best.values[block] for block in blocks])
    for share, other in zip(
        probabilities(np.array([each.cost for each in others])), others, strict=True
    ):
        if other.account == best.account:
            continue
        steps = Pose.stack([other.values[block] for block in blocks]).twist_from(chosen).ravel()
        for on_wrist, jacobian in per_step.items():
            apart_mm2 = np.sum((jacobian @ steps) ** 2) / len(jacobian)
            harm_mm2 = apart_mm2 + max(spread_mm2(other, on_wrist) - spread_mm2(best, on_wrist), 0)
            if harm_mm2 > (WRONG**2 - 1) * expected_mm[on_wrist] ** 2:
                harmful.append((share, Rival(other, float(np.sqrt(harm_mm2)))))
                break
    if sum(share for share, _ in harmful) <= RIVAL:
        return None
    return max(harmful, key=lambda each: each[0])[1]


def undecided_covariance(best: Explanation, others: Sequence[Explanation]) -> Floats:
    """What the explanations close to the best add to the covariance of its poses.

    Looks at a few orientations bound a slip of the target without ruling it out. Averaging over
    the explanations counts that in the expected error. Larger changes are left to `rival_of`.
    """
    chosen, added = Pose.stack(list(best.values.values())), np.zeros((len(best.spread),) * 2)
    shares = probabilities(np.array([each.cost for each in others]))
    for index, other in enumerate(others):
        sizes = [each.shift for mount, each in other.targets.items() if mount not in best.targets]
        alike = other.bump == best.bump and other.lenses.keys() == best.lenses.keys()
        shares[index] *= alike and max(sizes, default=0) <= SLIPPED.shift
    weights = shares.copy()
    weight = LEAST_RIVAL_WEIGHT * (1 if STILL in best.cameras.values() else _NO_STILL_CAMERA)
    for rivals in _rivals_by_dispute(best, others):
        # From half of what makes a doubt, as larger changes and the other mount add to that.
        if RIVAL / 2 < (together := shares[rivals].sum()) < weight:
            weights = np.maximum(weights, rivals * shares * weight / together)
    for share, other in zip(weights, others, strict=True):
        steps = Pose.stack([other.values[key] for key in best.values]).twist_from(chosen)
        spread = np.column_stack([other.spread, steps.ravel()])
        added += share * (spread @ spread.T - best.spread @ best.spread.T)
    # Only its positive part, judged against how well each direction is known already.
    least = np.resize(SLIPPED.sd / 100, len(added)) ** 2
    units = np.linalg.cholesky(plus_diagonal(best.spread @ best.spread.T, least))
    variances, axes = np.linalg.eigh(np.linalg.solve(units, np.linalg.solve(units, added).T))
    factor = units @ axes * np.sqrt(variances.clip(0))
    return factor @ factor.T


def _rivals_by_dispute(best: Explanation, others: Sequence[Explanation]) -> Iterator[Flags]:
    """Each kind is weighed by itself, or a likely and harmless one would hide the others."""
    differs = np.array([other.account != best.account for other in others])
    disputed_mounts = [other.targets.keys() ^ best.targets.keys() for other in others]
    for on_wrist in False, True:  # Each mount has an expected error of its own.
        yield differs & [mounts != {not on_wrist} for mounts in disputed_mounts]
        yield np.array([on_wrist in mounts for mounts in disputed_mounts])
        yield np.array([on_wrist in other.prints.keys() - best.prints.keys() for other in others])
