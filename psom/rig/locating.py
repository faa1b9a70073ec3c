"""Pixels to positions and back, with a reason for every row that is in doubt."""

import math
from collections.abc import Mapping
from dataclasses import astuple, dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from psom.arrays import Flags, Floats
from psom.core.completion import Completion
from psom.core.lattice import Lattice
from psom.errors import InputError, unknown_name
from psom.rig.calibration import Calibration
from psom.rig.joints import joints_at
from psom.rig.recording import JOINTS, POSITION

STATUSES = ("ok", "outside", "cameras_disagree", "ambiguous", "no_solution", "missing")
OK, OUTSIDE, DISAGREE, AMBIGUOUS, NO_SOLUTION, MISSING = range(len(STATUSES))

_MARGIN = 0.05  # of the workspace's size: noise alone carries points on its faces outside
_FINEST_PX = 0.05  # Less is no disagreement, even if the recording had no noise at all.
_ROW_SIGMAS = 4.0
_NOISE_VARIANCES = 2.0  # what the mean squared residual may reach, from noise and from model error
_MODEL_VARIANCES = 4.0
_FEW_ROWS = 2
_FEW_SHARE = 0.25


@dataclass(frozen=True)
class Verdict:
    """Whether rows as a whole still fit the model. The verdicts of chunks add up with `+`.

    Attributes:
        checked: rows with more pixels than unknowns; only those can show a misfit.
        disagreeing: checked rows whose cameras disagree.
        strain: over the other checked rows, the sum of squared residuals as shares of the limit.
    """

    checked: int = 0
    disagreeing: int = 0
    strain: float = 0.0

    def __add__(self, other: "Verdict") -> "Verdict":
        return Verdict(*(a + b for a, b in zip(astuple(self), astuple(other), strict=True)))

    @property
    def doubt(self) -> str | None:
        """Why the model no longer fits the cameras, or None if nothing shows that."""
        agreeing = self.checked - self.disagreeing
        if self.disagreeing > max(_FEW_ROWS, _FEW_SHARE * self.checked):
            finding = f"The cameras disagree in {self.disagreeing:,} of {self.checked:,} rows"
        elif agreeing > _FEW_ROWS and self.strain > agreeing + 2 * math.sqrt(agreeing):
            finding = f"Over {self.checked:,} rows the cameras disagree by more than noise explains"
        else:
            return None
        return (
            f"{finding}, so the model no longer fits them: a camera has moved or is off its aim. "
            "Observe four or more known points; `psom check` then names the camera, and "
            "`psom adapt` corrects it."
        )


class Located(NamedTuple):
    """Per row. A row without an answer holds NaN; `code` indexes STATUSES."""

    position_mm: Floats
    joints_deg: Floats | None
    residual_px: Floats
    code: NDArray[np.uint8]
    verdict: Verdict

    @property
    def status(self) -> NDArray[np.str_]:
        return np.array(STATUSES)[self.code]


class Projected(NamedTuple):
    """Pixels (..., 2 or 3) per camera; `code` indexes STATUSES."""

    pixels: dict[str, Floats]
    code: NDArray[np.uint8]

    @property
    def status(self) -> NDArray[np.str_]:
        return np.array(STATUSES)[self.code]


def locate(calibration: Calibration, pixels: Mapping[str, ArrayLike]) -> Located:
    """Where the light is, from its pixels (..., 2 or 3) in each camera. NaN marks a blank."""
    for name in set(pixels) - set(calibration.camera_names):
        raise unknown_name("camera", name, calibration.camera_names)
    seen = {name: np.asarray(values, dtype=np.float64) for name, values in pixels.items()}
    if sum(calibration.weights[name].shape[-1] for name in seen) < calibration.lattice.ndim:
        raise InputError(
            f"The pixels of {', '.join(seen) or 'no camera'} cannot fix a position. "
            f"The model's cameras are {', '.join(calibration.camera_names)}."
        )
    own_joints = JOINTS in calibration.weights and calibration.joint_map is None
    want = [POSITION, JOINTS] if own_joints else [POSITION]
    hit = calibration.complete(seen, want, calibration.sigma)
    joints_deg = hit[JOINTS] if own_joints else None
    if calibration.joint_map is not None:
        joints_deg = joints_at(calibration.joint_map, hit[POSITION])

    spare = np.full(np.shape(hit.residual), -calibration.lattice.ndim, dtype=np.int16)
    for values in seen.values():
        for component in np.moveaxis(values, -1, 0):
            spare += np.isfinite(component)
    disagree, verdict = _judged(calibration, hit, spare)
    code = _codes(calibration.lattice, hit, missing=spare < 0, disagree=disagree)
    return Located(hit[POSITION], joints_deg, hit.residual, code, verdict)


def project(calibration: Calibration, position_mm: ArrayLike) -> Projected:
    """The pixels at which each camera sees positions (..., 3)."""
    points_mm = np.asarray(position_mm, dtype=np.float64)
    hit = calibration.complete({POSITION: points_mm}, calibration.camera_names)
    missing = np.asarray(~np.isfinite(points_mm).all(axis=-1))
    code = _codes(calibration.lattice, hit, missing, disagree=np.zeros_like(missing))
    nodes_mm = calibration.weights[POSITION].reshape(-1, 3)
    off_the_plane = hit.residual > _MARGIN / 5 * np.ptp(nodes_mm, axis=0).max()
    code[off_the_plane & (code == OK)] = OUTSIDE
    pixels = dict(hit)
    if missing.any():
        pixels = {name: np.where(missing[..., None], np.nan, hit[name]) for name in hit}
    return Projected(pixels, code)


def _judged(
    calibration: Calibration, hit: Completion, spare: NDArray[np.int16]
) -> tuple[Flags, Verdict]:
    checked = spare > 0
    freedom = np.maximum(spare, 1)
    noise_px = max(calibration.noise_px, _FINEST_PX)
    row_limit_px = noise_px * (_ROW_SIGMAS - 1 + np.sqrt(freedom))
    disagree = checked & ~(hit.residual <= row_limit_px)
    model = calibration.model_px**2
    limit = _NOISE_VARIANCES * (noise_px**2 - model) + _MODEL_VARIANCES * model
    strain = np.sum(hit.residual**2 / freedom, where=checked & ~disagree) / limit
    return disagree, Verdict(int(checked.sum()), int(disagree.sum()), float(strain))


def _codes(lattice: Lattice, hit: Completion, missing: Flags, disagree: Flags) -> NDArray[np.uint8]:
    """The gravest reason that applies to each row."""
    code = np.zeros(np.shape(missing), dtype=np.uint8)
    for along, (low, high) in zip(np.moveaxis(hit.coordinates, -1, 0), lattice.bounds, strict=True):
        margin = _MARGIN * (high - low)
        code[(along < low - margin) | (along > high + margin)] = OUTSIDE
    code[disagree] = DISAGREE
    code[hit.ambiguous] = AMBIGUOUS
    code[~hit.converged] = NO_SOLUTION
    code[missing] = MISSING
    return code
