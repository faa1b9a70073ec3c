"""Joint angles as a smooth function of position."""

from functools import lru_cache

import numpy as np

from psom.arrays import Floats
from psom.core.metrics import distances
from psom.core.psom import PSOM
from psom.rig.geometry.polynomials import MAX_NODES, fit_smooth
from psom.rig.geometry.workspace import RobotGrid, find_grid, places_of, unique_rows
from psom.rig.model.sampling import probes_mm
from psom.rig.recording import JOINTS, POSITION, Recording

TURN_DEG = 360.0

_BEND = 0.5  # the prior weight of each joint's sine and cosine; 0.03 to 1 give much the same
_MOST_POSES = 350
_EXACT = 1e-9
_RIDGES = 10.0 ** np.arange(-13, -3)


def unwrap(position_mm: Floats, joints_deg: Floats) -> Floats:
    """Joints (n, J) without jumps of a whole turn, on the turn that most rows were given in."""
    result = joints_deg.copy()
    for angles in result.T:
        known = np.isfinite(angles)
        if known.any() and np.ptp(angles[known]) > TURN_DEG / 2:
            angles[known] = _unwrapped(position_mm[known], angles[known])
    return result


def _unwrapped(position_mm: Floats, angles: Floats) -> Floats:
    """Cut the circle where no angle lies, if that leaves them nearer to a linear trend."""
    around = np.sort(angles % TURN_DEG)
    gaps = np.diff(around, append=around[0] + TURN_DEG)
    turns = np.floor((angles - around[gaps.argmax()] - gaps.max() / 2) / TURN_DEG)
    values, counts = np.unique(turns, return_counts=True)
    choices = np.column_stack([angles, angles - TURN_DEG * (turns - values[counts.argmax()])])
    design = np.column_stack([position_mm - position_mm.mean(axis=0), np.ones(len(angles))])
    misses = choices - design @ np.linalg.lstsq(design, choices)[0]
    return choices[:, np.square(misses).sum(axis=0).argmin()]


def joint_map(recording: Recording) -> PSOM | None:
    """Position to joints on the densest lattice that the rows allow, seen by a camera or not."""
    if recording.joints_deg is None:
        return None
    known = np.isfinite(recording.joints_deg).all(axis=1)
    if not known.any():
        return None
    position_mm = recording.position_mm[known]
    joints_deg = unwrap(position_mm, recording.joints_deg[known])
    grid = find_grid(position_mm)
    weights = grid.exact_means(position_mm, joints_deg)
    if max(grid.lattice.shape) > MAX_NODES or np.isnan(weights).any():
        grid = grid.covering(position_mm).resampled(_richest_shape(grid, position_mm))
        smooth = fit_smooth(grid.lattice, grid.coordinates(position_mm), joints_deg)
        weights = smooth.at(grid.lattice.grid())
    return PSOM(grid.lattice, {POSITION: grid.positions_mm(), JOINTS: weights})


def _richest_shape(grid: RobotGrid, position_mm: Floats) -> list[int]:
    """Enough nodes to use every distinct position."""
    count = np.ceil(len(places_of(position_mm)) ** (1 / grid.span.ndim) - 1e-9)
    return [int(min(max(nodes, count), MAX_NODES)) for nodes in grid.lattice.shape]


def joints_at(joints: PSOM, position_mm: Floats) -> Floats:
    """Joint angles (..., J) in degrees at positions (..., 3), from a `joint_map`."""
    return joints.evaluate(coordinates_at(joints, position_mm), [JOINTS])[JOINTS]


def coordinates_at(skill: PSOM, position_mm: Floats) -> Floats:
    """Those of the best match. Where the nodes fill a box, that takes no search."""
    if (affine := unit_coordinates(skill)) is None:
        return skill.complete({POSITION: position_mm}, want=()).coordinates
    unit, (low, high) = position_mm @ affine[:, :3].T + affine[:, 3], skill.lattice.bounds.T
    return (low + high + (high - low) * unit) / 2


@lru_cache(maxsize=8)
def unit_coordinates(skill: PSOM) -> Floats | None:
    """The affine map (ndim, 4) from positions to coordinates in -1 to 1, if there is one."""
    lattice, nodes_mm = skill.lattice, skill.weights[POSITION].reshape(-1, 3)
    unit = (2 * lattice.grid() - lattice.bounds.sum(axis=1)) / np.ptp(lattice.bounds, axis=1)
    design = np.column_stack([unit.reshape(len(nodes_mm), -1), np.ones(len(nodes_mm))])
    affine = np.linalg.lstsq(design, nodes_mm)[0]
    exact = np.abs(design @ affine - nodes_mm).max() <= _EXACT * np.abs(nodes_mm).max()
    if not exact or np.linalg.matrix_rank(affine[:-1]) < lattice.ndim:
        return None
    inverse = np.linalg.pinv(affine[:-1]).T
    return np.column_stack([inverse, -inverse @ affine[-1]])


def joint_error_mm(recording: Recording, joints: PSOM | None) -> float:
    """The mean distance by which the arm misses because its joints are interpolated.

    Between nodes the rows cannot show this, but the arm's geometry can. The position of any chain
    of revolute joints is linear in the sine and cosine of each, so a Gaussian process with that
    kernel learns the forward kinematics far better than a polynomial learns their inverse.
    """
    if joints is None or recording.joints_deg is None:
        return np.nan
    known = np.isfinite(recording.joints_deg).all(axis=1)
    rows = unique_rows(recording.position_mm[known])
    position_mm = recording.position_mm[known][rows]
    picked = np.random.default_rng(0).permutation(len(rows))[:_MOST_POSES]
    angles = np.radians(recording.joints_deg[known][rows[picked]])

    def kernel(others: Floats) -> Floats:
        left, right = (
            np.stack([np.cos(each.T), np.sin(each.T)], axis=-1) for each in (others, angles)
        )
        return np.prod((1 + _BEND * left @ right.mT) / (1 + _BEND), axis=0)

    variances, modes = np.linalg.eigh(kernel(angles))
    middle_mm = position_mm.mean(axis=0)
    loads = modes.T @ (position_mm[picked] - middle_mm)
    damped = np.abs(variances) + _RIDGES[:, None]
    # Rounded or noisy joints need a ridge; the evidence picks it.
    costs = len(loads) * np.log((1 / damped) @ np.sum(loads**2, axis=1)) + np.log(damped).sum(
        axis=1
    )
    weights = modes @ (loads / damped[costs.argmin(), :, None])
    at_mm = probes_mm(find_grid(recording.position_mm[known]), position_mm)
    reached_mm = middle_mm + kernel(np.radians(joints_at(joints, at_mm))) @ weights
    return float(distances(reached_mm, at_mm).mean())
