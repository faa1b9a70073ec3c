"""One set-up's calibration: the better of two fits, with the error to expect of it."""

from dataclasses import dataclass, replace

import numpy as np

from psom.arrays import Floats
from psom.core.lattice import Lattice
from psom.rig.calibration import Calibration
from psom.rig.direct import seen_rows
from psom.rig.joints import joint_map, joints_at
from psom.rig.recording import JOINTS, POSITION, Recording
from psom.rig.residuals import Residuals, by_camera, noise_of, stacked
from psom.rig.robot_grid import RobotGrid, find_grid
from psom.rig.single.cameras import fit_camera
from psom.rig.single.candidates import LEAST_RESAMPLING, Candidate, interpolated, regularised
from psom.rig.smooth import MAX_NODES

REGULARISED, DIRECT = METHODS = ("regularised", "direct")

_LOCAL_WINDOW = 4
# Leaving a node out hides the direct PSOM's error between nodes, so it must win clearly.
_CLEAR_WIN = 0.5
_ALIKE_NOISE = 1.4  # estimates of one and the same noise differ by up to this factor
# Few rows can hide noise in the model. No error is predicted below this share of their misses.
_TRUSTED_MISS = 0.9
_PROBES = 1000
_USELESS_SHARE = 0.03  # of the workspace's diagonal


@dataclass(frozen=True, eq=False)
class Calibrated:
    """The fit of one set-up.

    Attributes:
        scores: the mean held-out error in mm of each method that was tried.
        floor_mm: the mean error that the detections' noise would leave to a perfect model.
    """

    model: Calibration
    residuals: Residuals
    scores: dict[str, float]
    floor_mm: float


def calibrate(recording: Recording, method: str | None = None) -> Calibrated:
    """Fit one screened set-up by one of METHODS; by default the better on held-out rows."""
    rows, random = seen_rows(recording), np.random.default_rng(0)
    grid = _grid(rows.position_mm)
    probes_mm = _probes_mm(grid, rows.position_mm, random)
    smooth, correction, noise = regularised(rows, grid, probes_mm)
    candidates = {REGULARISED: smooth}
    if method != REGULARISED:
        candidates[DIRECT] = interpolated(rows, grid)
    scores = {name: candidate.residuals.mean_mm for name, candidate in candidates.items()}
    camera_like = DIRECT not in candidates or not _clearly_better(candidates[DIRECT], smooth)
    method = method or (REGULARISED if camera_like else DIRECT)
    chosen = candidates[method]

    # Simulate detections across the workspace: what the truth may be, plus noise.
    modelled = chosen.pixels_at(probes_mm)
    trusted = smooth if camera_like else chosen
    least = _TRUSTED_MISS * noise_of(rows, stacked(trusted.residuals.misses))
    if trusted is not smooth:
        true, noise = modelled, least
    else:
        true = correction.draws(probes_mm, random)
    lacking = np.maximum(least**2 - noise**2 - noise_of(rows, true - modelled) ** 2, 0)
    true = true + np.sqrt(lacking) * random.normal(size=true.shape)
    jitter = noise * random.normal(size=true.shape)
    spread = noise_of(rows, true + jitter - modelled)
    noise_px, model_px = (_rms_px(rows, part) for part in (spread, true - modelled))
    sigma = by_camera(rows, spread / noise_px)
    for ratios in sigma.values():
        if 1 / _ALIKE_NOISE < ratios[0] < _ALIKE_NOISE:
            ratios[:2] = 1

    def mean_error_mm(pixels: Floats) -> float:
        found = chosen.skill.complete(by_camera(rows, pixels), [POSITION], sigma)[POSITION]
        errors_mm = np.linalg.norm(found - probes_mm, axis=1)
        return float(np.nan_to_num(errors_mm, nan=_diagonal_mm(grid)).mean())

    expected_mm, joints = mean_error_mm(true + jitter), joint_map(recording)
    weights = dict(chosen.skill.weights)
    if joints is not None:
        nodes_mm = weights.pop(POSITION)
        weights = {POSITION: nodes_mm, JOINTS: joints_at(joints, nodes_mm), **weights}
    model = Calibration(
        chosen.skill.lattice,
        weights,
        method=method,
        expected_mm=expected_mm,
        noise_px=noise_px,
        model_px=model_px,
        sigma=sigma,
        joint_map=joints,
        cameras={name: fit_camera(rows.position_mm, seen) for name, seen in rows.pixels.items()},
        doubts=_doubts(chosen, expected_mm),
    )
    return Calibrated(model, chosen.residuals, scores, mean_error_mm(modelled + jitter))


def _clearly_better(one: Candidate, other: Candidate) -> bool:
    """In the images too, as a point that the cameras see badly can rule the mean in space."""
    these, those = (
        np.array([each.mean_mm, np.nanmean(np.abs(stacked(each.misses)))])
        for each in (one.residuals, other.residuals)
    )
    # Rows without noise: a miss that is only the lattice's own leaves nothing to win.
    exact = those[1] < LEAST_RESAMPLING * np.nanstd(stacked(other.residuals.rows.pixels), 0).max()
    better = not exact and (these < _CLEAR_WIN * those).all()
    return min(one.grid.lattice.shape) > 2 and bool(better)


def _grid(position_mm: Floats) -> RobotGrid:
    """One polynomial through many nodes would swing between them, so those get a window."""
    grid = find_grid(position_mm)
    windows = [count if count <= MAX_NODES else _LOCAL_WINDOW for count in grid.lattice.shape]
    return replace(grid, lattice=Lattice(grid.lattice.nodes, windows))


def _probes_mm(grid: RobotGrid, position_mm: Floats, random: np.random.Generator) -> Floats:
    """Points across the workspace. Scattered rows need not fill their box."""
    if grid.regular:
        low, high = grid.lattice.bounds.T
        return grid.span.positions(random.uniform(low, high, (_PROBES, len(low))))
    first, second = random.choice(np.unique(position_mm, axis=0), (2, _PROBES))
    return first + random.beta(0.5, 0.5, (_PROBES, 1)) * (second - first)


def _rms_px(rows: Recording, components: Floats) -> float:
    pixels = [part[..., :2] for part in by_camera(rows, components).values()]
    return float(np.sqrt(np.mean(np.square(pixels))))


def _diagonal_mm(grid: RobotGrid) -> float:
    return float(np.linalg.norm(np.diff(grid.lattice.bounds)))


def _doubts(chosen: Candidate, expected_mm: float) -> list[str]:
    size_mm = _diagonal_mm(chosen.grid)
    if expected_mm <= _USELESS_SHARE * size_mm:
        return []
    return [
        f"The expected error is {expected_mm:.3g} mm in a workspace {size_mm:.0f} mm across. "
        "Either the pixels are very noisy, or the cameras cannot see one direction of movement: "
        "they stand too close together, face each other, or see a plane edge-on."
    ]
