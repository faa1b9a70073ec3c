"""A serial arm of revolute joints, recovered from its recorded flange poses and joints alone.

    flange2base = L0 Rz(q1) L1 ... Rz(qn) Ln

This is the product of exponentials in local frames (Chen et al., 2001). Unlike Denavit and
Hartenberg's parameters, it has no singularity at parallel axes.
"""

from functools import reduce
from typing import NamedTuple

import numpy as np

from psom.arrays import Floats
from psom.rig.geometry.poses import Pose, exp, log, nearest_rotation, transport
from psom.rig.geometry.workspace import unique_rows

_TOLERANCE = np.repeat([np.radians(0.2), 2.0], 3)  # of the RMS residual, in rad and mm
_SEARCHED_POSES, _POLISHED_POSES = 16, 200
_STARTS, _ROUNDS, _ROUNDS_BEFORE_COUPLING = 8, 12, 3
_MOST_SQUARE_JOINTS = 7  # The candidates grow sixfold with each.
# Turns that take z to each of the six directions along the axes.
_SQUARE = np.array(
    [
        [[1.0, 0, 0], [0, 1, 0], [0, 0, 1]],
        [[1, 0, 0], [0, -1, 0], [0, 0, -1]],
        [[0, 0, 1], [0, 1, 0], [-1, 0, 0]],
        [[0, 0, -1], [0, 1, 0], [1, 0, 0]],
        [[1, 0, 0], [0, 0, 1], [0, -1, 0]],
        [[1, 0, 0], [0, 0, -1], [0, 1, 0]],
    ]
)


class Chain(NamedTuple):
    """Each link's pose from the next joint's frame to its own; the last is from the flange.

    A joint that never moved has an arbitrary axis, so the chain holds for motion like the recorded.
    """

    rotations: Floats  # (joints + 1, 3, 3)
    translations_mm: Floats  # (joints + 1, 3)
    coupling: Floats  # (joints,): each joint also turns by this multiple of the one before it

    @property
    def links(self) -> Pose:
        return Pose(self.rotations, self.translations_mm)

    def flange2base(self, joints_deg: Floats) -> Pose:
        return _frames(self.links, _turns(joints_deg, self.coupling))[:, -1]

    def link_twists(self, joints_deg: Floats, about_mm: Floats) -> Floats:
        """The flange's step about points (n, 3), per step of each link: (n, 6, 6 (joints + 1)).

        A link's step is in axes fixed to it, about a point of the next joint's axis near the arm.
        """
        frames = _frames(self.links, _turns(joints_deg, self.coupling))
        return _jacobian(self.links, frames, about_mm)


def fit_chain(flange2base: Pose, joints_deg: Floats) -> Chain | None:
    """None if no chain gives the poses to 2 mm and 0.2°, or if they are so few that any would."""
    known = np.isfinite(joints_deg.sum(1) + flange2base.apply(np.ones(3)).sum(1))
    rows = np.flatnonzero(known)[unique_rows(joints_deg[known])]
    size = joints_deg.shape[1] + 1
    if len(rows) <= size:
        return None
    random = np.random.default_rng(0)
    rows = random.permutation(rows)
    poses = flange2base[rows]
    few, many = slice(_SEARCHED_POSES), slice(_POLISHED_POSES)
    for attempt, coupling in _attempts(size - 1):
        turns = _turns(joints_deg[rows], coupling)
        # Rotations alone have fewer false minima, but say nothing of a tool held at one angle.
        rotations = nearest_rotation(random.normal(size=(_STARTS, size, 3, 3)))
        if attempt == 0 and 2 < size <= _MOST_SQUARE_JOINTS + 1:
            rotations[0] = _square_arm(poses.rotation[few], turns[few])
        links = Pose(rotations, np.zeros((_STARTS, size, 3)))
        links.translation_mm[:, 0] = poses.translation_mm.mean(axis=0)
        if attempt % 3 < 2:
            links, costs = _descend(links, poses[few], turns[few], 3, 15)
            links = links[np.argsort(costs)[:2]]
        links, costs = _descend(links, poses[few], turns[few], 6, 30)
        if costs.min() < 1:
            best = _compact(links[costs.argmin()])[None]
            best = _descend(best, poses[many], turns[many], 6, 30, polish=True)[0][0]
            best = _compact(_shortest(best, turns[many]))
            residuals = poses.twist_from(_frames(best, turns)[:, -1]) / _TOLERANCE
            if np.mean(residuals**2, axis=0).reshape(2, 3).sum(axis=1).max() < 1:
                return Chain(best.rotation, best.translation_mm, coupling)
    return None


def _attempts(joints: int) -> list[tuple[int, Floats]]:
    """Each with its number among those of its coupling.

    A controller may give a joint's angle from the horizontal, as FANUC's does for the third. Such
    arms are square, so one attempt finds them.
    """
    plain = [(attempt, np.zeros(joints)) for attempt in range(_ROUNDS)]
    third_first = sorted(range(1, joints), key=lambda joint: joint != 2)
    coupled = [(0, sign * np.eye(joints)[joint]) for joint in third_first for sign in (1, -1)]
    return plain[:_ROUNDS_BEFORE_COUPLING] + coupled + plain[_ROUNDS_BEFORE_COUPLING:]


def _square_arm(flange2base: Floats, turns: Floats) -> Floats:
    """The links' rotations of the best arm whose axes at zero are parallel or at right angles.

    Most arms are so, and random starts seldom find them from a few poses that lie far apart. The
    angle between two poses depends on neither the base nor the flange, which Shah (2013) gives.
    """
    spins = _SQUARE[:, None] @ turns.swapaxes(0, 1)[1:, None] @ _SQUARE[:, None].mT
    choices = [spins[0, :1], spins[1, :3], *spins[2:]]  # The rest are these in other axes.
    between = np.eye(3)[None, None]
    for spin in choices[:-1]:
        between = (spin[:, :1].mT @ between[:, None] @ spin[:, 1:4]).reshape(-1, 3, 3, 3)
    last = choices[-1][:, :1] @ choices[-1][:, 1:4].mT  # Only the product's trace is needed.
    traces = np.einsum("knij,lnij->kln", between, last).reshape(-1, 3)
    cosines = traces - np.sum(flange2base[0] * flange2base[1:4], (1, 2))
    axes = np.array(np.unravel_index(np.abs(cosines).sum(1).argmin(), [len(c) for c in choices]))
    arm = reduce(np.matmul, spins[np.arange(len(axes)), axes])
    left, _, right = np.linalg.svd(np.einsum("nij,nkl->ikjl", flange2base, arm).reshape(9, 9))
    ends = np.stack([left[:, 0], right[0]]).reshape(2, 3, 3)
    base, flange = nearest_rotation(ends * np.sign(np.linalg.det(ends[0])))
    frames = np.stack([base.T, *_SQUARE[axes], flange.T])
    return frames[:-1].mT @ frames[1:]


def _descend(
    links: Pose, poses: Pose, turns: Floats, width: int, steps: int, polish: bool = False
) -> tuple[Pose, Floats]:
    """Damped Gauss-Newton from several starts, on rotations (`width` 3) or whole poses (6).

    The damping falls with the mean square residual (Yamashita and Fukushima, 2001). No step is
    refused, which lets a start leave a shallow false minimum.
    """
    scale = np.tile(_TOLERANCE[:width], links.rotation.shape[1])
    last, twists = np.inf, np.zeros((*links.rotation.shape[:2], 6))
    for steps_left in range(steps, -1, -1):
        frames = _frames(links[:, None], turns)
        flange = frames[:, :, -1]
        if width == 3:
            residuals = log(poses.rotation @ flange.rotation.mT)
            jacobian = (frames.rotation @ links.rotation[:, None].mT).swapaxes(2, 3)
        else:
            residuals = poses.twist_from(flange)
            jacobian = _jacobian(links[:, None], frames, flange.translation_mm)
        residuals = residuals / _TOLERANCE[:width]
        costs = np.sum(residuals**2, axis=(1, 2)) / len(poses)
        if not steps_left or (costs[0] > 0.99 * last - 1e-9 if polish else costs.min() < 0.1):
            break
        last = costs[0]
        jacobian = jacobian.reshape(*residuals.shape, -1) * (scale / _TOLERANCE[:width, None])
        jacobian = jacobian.reshape(len(links), -1, len(scale))
        damping = (1e-6 * costs + 1e-9)[:, None, None] * len(poses) / 10 * np.eye(len(scale))
        gradient = jacobian.mT @ residuals.reshape(len(links), -1, 1)
        step = np.linalg.solve(jacobian.mT @ jacobian + damping, gradient)[..., 0] * scale
        twists[..., :width] = step.reshape(len(links), -1, width)
        links = links.stepped(twists)
    return links, costs


def _shortest(links: Pose, turns: Floats) -> Pose:
    """With the least of what the poses leave open, as a tool held at one angle does."""
    axes = _frames(links, turns).rotation @ links.rotation.mT
    design = axes.swapaxes(1, 2).reshape(3 * len(turns), -1)
    _, sizes, directions = np.linalg.svd(np.linalg.qr(design, mode="r"))
    free, shifts_mm = directions[sizes < 1e-6 * sizes[0]].T, links.translation_mm.ravel()
    undone = np.linalg.lstsq(free[3:], shifts_mm[3:])[0]  # The base may be anywhere.
    return Pose(links.rotation, (shifts_mm - free @ undone).reshape(-1, 3))


def _compact(links: Pose) -> Pose:
    """The same chain, with each joint's origin slid along its axis to be nearest to the next."""
    shifts_mm = links.translation_mm.copy()
    for link in range(len(links) - 1, 0, -1):
        shifts_mm[link - 1] += links.rotation[link - 1, :, 2] * shifts_mm[link, 2]
        shifts_mm[link, 2] = 0
    return Pose(links.rotation, shifts_mm)


def _turns(joints_deg: Floats, coupling: Floats) -> Floats:
    """(n, joints + 1, 3, 3): the turn before each link, which is none for the base."""
    angles = np.zeros((len(joints_deg), joints_deg.shape[1] + 1))
    angles[:, 1:] = np.radians(joints_deg)
    angles[:, 1:] += coupling * angles[:, :-1]
    return exp(angles[..., None] * np.eye(3)[2])


def _frames(links: Pose, turns: Floats) -> Pose:
    """(..., n, joints + 1): from the far end of each link to the base."""
    rotation, shift_mm = turns @ links.rotation, turns @ links.translation_mm[..., None]
    for link in range(1, turns.shape[1]):
        before = rotation[..., link - 1, :, :]
        shift_mm[..., link, :, :] = before @ shift_mm[..., link, :, :]
        rotation[..., link, :, :] = before @ rotation[..., link, :, :]
    return Pose(rotation, shift_mm[..., 0].cumsum(axis=-2))


def _jacobian(links: Pose, frames: Pose, about_mm: Floats) -> Floats:
    lever_mm = about_mm[..., None, :] - frames.translation_mm
    adjoints = transport(frames.rotation @ links.rotation.mT, lever_mm).swapaxes(-2, -3)
    return adjoints.reshape(*adjoints.shape[:-2], -1)
