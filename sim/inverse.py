"""Inverse kinematics of any chain, on one branch.

Every solution is tracked along a straight line from one home posture, so it is a smooth function
of the pose alone. The home is the posture from which the whole workspace is reached best.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from psom.arrays import Flags, Floats
from psom.rig.geometry.poses import Pose, log
from psom.sim.bullet import METRES_PER_MM
from psom.sim.chain import SerialChain, broadcast, flattened
from psom.sim.kinematics import TOOL_FORWARD, past_limits
from psom.sim.tripods import unit_nodes

_SHARES = (1 / 6, 1 / 5, 1 / 4, 1 / 3, 1 / 2, 1, 1, 1)  # Six even steps, and two to settle.
_NEWTON_STEPS = 12
_TOLERANCE = 1e-9  # Metres and radians.
_LONGEST_STEP = 0.5  # Radians. A longer one could leap over a singularity to another branch.
_DAMPING = 0.01  # Times the squared residual, so that it vanishes at a solution.
_MARGIN_SHARE, _LIMIT_STIFFNESS = 0.08, 20.0  # Where a joint starts to resist its limit; how hard.
_PULL = 0.5  # Under 1, as the step ignores the curvature of the arm's self-motion.
_STARTS, _START_STEPS, _CANDIDATES = 256, 30, 64
_ROLLS_DEG = (0, 90, 180, 270)
_ROUNDS = ((3, 6), (7, 1))  # Nodes an axis on which the homes are compared, and how many stay.
_JUMP_SHARE = 0.25  # On one branch, this share is about an eighth of the joints' step in radians.


class Branch(NamedTuple):
    """A chain with a tool, and the posture from which its solutions are tracked."""

    chain: SerialChain
    tool_mm: float
    home_deg: Floats
    home_rotation: Floats

    def solution_deg(self, tip_mm: Floats, rotation: Floats) -> Floats:
        """Joints (..., J) that forward kinematics confirm, else NaN. They may pass the limits."""
        goals = broadcast(Pose(rotation, tip_mm))
        joints_deg = _tracked(self.chain, self.tool_mm, self.home_deg, flattened(goals))
        return joints_deg.reshape(*goals.rotation.shape[:-2], len(self.home_deg))


def best_branch(
    chain: SerialChain, tool_mm: float, box_mm: Floats, collides: Callable[[Pose], Flags]
) -> tuple[Branch, Floats]:
    """The branch for a box (low, high) with the tool along +x, and where (n, 3) even it jumps.

    The tool's roll is free. Best is the branch that fails at the fewest nodes, then the one that
    stays above the floor, and then the one that is nearly linear and far from its limits.
    """
    homes_deg, rotations = _postures(chain, tool_mm, box_mm.mean(axis=0))
    for nodes, kept in _ROUNDS:
        lattice_mm = box_mm[0] + (unit_nodes((nodes,) * 3) + 1) / 2 * (box_mm[1] - box_mm[0])
        goals = broadcast(Pose(rotations[:, None, None, None], lattice_mm))
        starts_deg = np.repeat(homes_deg, nodes**3, axis=0)
        joints_deg = _tracked(chain, tool_mm, starts_deg, flattened(goals))
        joints_deg = joints_deg.reshape(*goals.rotation.shape[:-2], -1)
        detours, frames = _detours(chain, tool_mm, joints_deg, lattice_mm), chain.frames(joints_deg)
        limited = past_limits(joints_deg, chain.limits_deg).any(axis=-1)
        failures = np.isnan(joints_deg[..., 0]) | limited
        failures[~failures] = collides(frames[:, ~failures])
        strain = detours + 0.05 * _extremity(chain, joints_deg)
        jumps = detours > _JUMP_SHARE
        keys = np.nansum([strain, under_floor(frames), jumps, failures], axis=(2, 3, 4))
        # Rounded, so that of two mirror images every machine takes the same.
        best = np.lexsort(keys.round(5))[:kept]
        homes_deg, rotations = homes_deg[best], rotations[best]
    return Branch(chain, tool_mm, homes_deg[0], rotations[0]), lattice_mm[jumps[best[0]]]


def under_floor(frames: Pose) -> Flags:
    """At which poses a joint of these frames (J + 1, ...) is under the floor."""
    return frames.translation_mm[..., 2].min(axis=0) < -1


def _postures(chain: SerialChain, tool_mm: float, tip_mm: Floats) -> tuple[Floats, Floats]:
    """Distinct joints (n, J) that put the tool at one point, each with its rotation (n, 3, 3)."""
    low, high = chain.limits_deg.T
    middle_deg = (low + high) / 2
    rolls = Rotation.from_euler("z", np.resize(_ROLLS_DEG, (_STARTS, 1)), degrees=True)
    rotations = TOOL_FORWARD @ rolls.as_matrix()
    goals = broadcast(Pose(rotations, tip_mm))
    joints_deg = np.random.default_rng(0).uniform(low, high, (_STARTS, len(low)))
    for _ in range(_START_STEPS):
        joints_deg = _newton_step(chain, tool_mm, joints_deg, goals, joints_deg)[0]
        turned_deg = (joints_deg - middle_deg + 180) % 360 - 180 + middle_deg
        joints_deg = np.where(chain.slides, joints_deg, turned_deg)
    solved_deg = _converged(chain, tool_mm, joints_deg, goals)
    solved = np.flatnonzero(np.isfinite(solved_deg[:, 0]))
    if not len(solved):  # Then the workspace's centre is refused like any pose out of reach.
        return middle_deg[None], rotations[:1]
    solved = solved[np.argsort(_extremity(chain, solved_deg[solved]).round(5), kind="stable")]
    # The last joint mostly follows the roll, so postures that differ only there are alike.
    distinct = np.unique((solved_deg[solved, :-1] / 15).round(), axis=0, return_index=True)[1]
    chosen = solved[np.sort(distinct)[:_CANDIDATES]]
    return solved_deg[chosen], rotations[chosen]


def _tracked(chain: SerialChain, tool_mm: float, homes_deg: Floats, goals: Pose) -> Floats:
    solved_deg = np.full((len(goals), len(chain.axes)), np.nan)
    known = np.isfinite(goals.translation_mm + goals.rotation.sum(axis=2)).all(axis=1)
    if known.any():
        joints_deg = homes_deg = np.broadcast_to(homes_deg, solved_deg.shape)[known]
        for share in _SHARES:
            joints_deg = _newton_step(chain, tool_mm, joints_deg, goals[known], homes_deg, share)[0]
        solved_deg[known] = _converged(chain, tool_mm, joints_deg, goals[known])
    return solved_deg


def _converged(chain: SerialChain, tool_mm: float, joints_deg: Floats, goals: Pose) -> Floats:
    solved_deg, rows = np.full_like(joints_deg, np.nan), np.arange(len(goals))
    for _ in range(_NEWTON_STEPS):
        next_deg, residual = _newton_step(chain, tool_mm, joints_deg, goals[rows])
        arrived = residual < _TOLERANCE
        solved_deg[rows[arrived]] = joints_deg[arrived]
        rows, joints_deg = rows[~arrived], next_deg[~arrived]
        if not len(rows):
            break
    return solved_deg


def _newton_step(
    chain: SerialChain,
    tool_mm: float,
    joints_deg: Floats,
    goals: Pose,
    rest_deg: Floats | None = None,
    share: float = 1.0,
) -> tuple[Floats, Floats]:
    """Joints a `share` of the way nearer to the goals, and the residual e before the step.

    Weighted, damped least squares: dq = p + W J' (J W J' + damping)^-1 (e - J p). With `rest_deg`,
    p is a Newton step of a cost that draws spare joints there and pushes them off their limits.
    W is the inverse of that cost's curvature.
    """
    frames = chain.frames(joints_deg)
    tool2base = chain.tool2base(frames, tool_mm)
    turn = log(goals.rotation @ tool2base.rotation.mT)
    error = np.hstack([(goals.translation_mm - tool2base.translation_mm) * METRES_PER_MM, turn])
    jacobian = chain.jacobian(frames, tool2base.translation_mm)
    if chain.has_free_yaw:
        error[:, 5] = jacobian[..., 5] = 0
    residual = np.linalg.norm(error, axis=1)
    low, high = chain.limits_deg.T
    margin_deg = _MARGIN_SHARE * (high - low)
    depth = (joints_deg - joints_deg.clip(low + margin_deg, high - margin_deg)) / margin_deg
    weights = 1 / (1 + 2 * _LIMIT_STIFFNESS * np.abs(depth))
    weighted = jacobian * weights[..., None]
    pull = np.zeros((*joints_deg.shape, 1))
    if rest_deg is not None:
        slope_deg = joints_deg - rest_deg + _LIMIT_STIFFNESS * margin_deg * depth * np.abs(depth)
        pull[..., 0] = -_PULL * weights * slope_deg * chain.si_per_unit
    damping = _DAMPING * np.square(share * residual) + 1e-12
    normal = jacobian.mT @ weighted + damping[:, None, None] * np.eye(6)
    wanted = share * error[..., None] - jacobian.mT @ pull
    step = (pull + weighted @ np.linalg.solve(normal, wanted))[..., 0]
    step /= np.maximum(np.abs(step).max(axis=1, keepdims=True) / _LONGEST_STEP, 1)
    return joints_deg + step / chain.si_per_unit, residual


def _extremity(chain: SerialChain, joints_deg: Floats) -> Floats:
    """0 with every joint in the middle of its range, and 1 with one at its limit."""
    low, high = chain.limits_deg.T
    return np.square((2 * joints_deg - low - high) / (high - low)).max(axis=-1)


def _detours(chain: SerialChain, tool_mm: float, joints_deg: Floats, lattice_mm: Floats) -> Floats:
    """Per node, how far the tool strays on a joint move to the next, over their distance."""
    detours = np.zeros(joints_deg.shape[:-1])
    for axis in (-4, -3, -2):
        joints, nodes_mm = np.moveaxis(joints_deg, axis, -2), np.moveaxis(lattice_mm, axis, -2)
        halfway = chain.frames((joints[..., 1:, :] + joints[..., :-1, :]) / 2)
        steps_mm = np.diff(nodes_mm, axis=-2)
        strays_mm = chain.tool2base(halfway, tool_mm).translation_mm - nodes_mm[..., 1:, :]
        shares = np.linalg.norm(strays_mm + steps_mm / 2, axis=-1) / np.linalg.norm(
            steps_mm, axis=-1
        )
        nodes = np.moveaxis(detours, axis + 1, -1)[..., 1:]
        np.fmax(nodes, shares, out=nodes)
    return detours
