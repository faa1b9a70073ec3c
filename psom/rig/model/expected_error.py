"""The mean error of `locate` over the recorded points: the one expected error of every model.

To first order a located point is off by G (noise + J dθ) + what the robot adds, where G takes
readings to the point and J takes all fitted values θ to readings.
"""

from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

import numpy as np

from psom.arrays import Flags, Floats
from psom.rig.geometry.poses import skew
from psom.rig.model.changes import TOUCHED, per_move_of
from psom.rig.model.frames import Frames
from psom.rig.model.measurement import ROBOT_ERROR, per_image_error
from psom.rig.model.rig_model import RigModel
from psom.rig.solver.robust import lengths_of
from psom.rig.solver.uncertainty import (
    by_camera,
    expected_error,
    largest_eigenvalue,
    mean_length,
    mm_per_reading,
    weighting,
)
from psom.rig.thresholds import FINE_SHARE, UNLUCKY_SIGMAS, VAGUE


class Accuracy(NamedTuple):
    """Of `locate` with the cameras of one mount. The names are those of `Calibration`."""

    expected_mm: float
    noise_px: float
    model_px: float
    sigma: Mapping[str, Floats]


def accuracy(
    noise: Mapping[str, Floats], per_mm: Floats, covariance: Floats, own: Floats | float = 0.0
) -> Accuracy:
    """From each camera's noise (size,), and what the cameras' readings do at some probes.

    Args:
        per_mm: (probes, readings, ndim), along the directions in which `locate` is free.
        covariance: (probes, readings, readings), of the model's error.
        own: the same of errors that are new at each pose, and shared by the cameras.
    """
    sd = np.concatenate(list(noise.values()))
    variances, gains = np.diagonal(covariance, 0, 1, 2).mean(axis=0), mm_per_reading(per_mm, sd)
    # An error that all cameras share moves the point but leaves no residual, so it sets no weights.
    if (spare := len(sd) - per_mm.shape[-1]) > 0 and variances.any():
        left = (np.eye(len(sd)) - per_mm @ gains) / sd[:, None]
        per_freedom = np.vdot(left @ covariance, left) / (spare * len(per_mm))
        variances = variances * per_freedom / np.mean(variances / sd**2)
    errors = dict(
        zip(noise, by_camera(variances, [len(each) for each in noise.values()]), strict=True)
    )
    expected_mm = mean_length(gains @ (covariance + own + np.diag(sd**2)) @ gains.mT)
    return Accuracy(expected_mm, *weighting({n: each**2 for n, each in noise.items()}, errors))


def accuracy_of(model: RigModel, on_wrist: bool, bias: Floats | None = None) -> Accuracy:
    """`bias` (probes, readings) is by how much whatever answers differs from the model."""
    return AtProbes(model, on_wrist).accuracy(bias)


class AtProbes:
    """How the readings of one mount's cameras depend on all fitted values, at its probes."""

    def __init__(self, model: RigModel, on_wrist: bool) -> None:
        seen, belief, names = model.coverage[on_wrist], model.belief, model.names_on(on_wrist)
        noise, first = {name: model.position_noise(name) for name in names}, 0
        shape = len(seen.probes_mm), sum(map(len, noise.values()))
        per_mm, jacobian = np.empty((*shape, 3)), np.zeros((*shape, len(belief.covariance)))
        for name in names:
            sensor, own = model.sensors[name], slice(first, first := first + len(noise[name]))
            _, per_mm[:, own], per_block = sensor.of_points(model.values, seen.probes_mm)
            if sensor.names.image_error in belief.means:
                terms = model.robot.terms.at(seen.probes_mm)
                per_block[sensor.names.image_error] = per_image_error(terms, sensor.size)
            for block, per_value in per_block.items():
                jacobian[:, own, belief.columns[block]] = per_value
        jacobian[..., belief.columns[ROBOT_ERROR]] = per_mm @ seen.per_robot
        spread = jacobian.reshape(-1, len(belief.covariance)) @ belief.covariance
        self._jacobian, self._spread = jacobian, spread.reshape(jacobian.shape)
        self._noise, self._offset_mm2 = noise, model.offset_mm2
        self._per_mm, self._own = per_mm @ model.free_axes, per_mm @ seen.own_mm2 @ per_mm.mT

    def accuracy(self, bias: Floats | None = None) -> Accuracy:
        covariance = self._spread @ self._jacobian.mT
        if bias is not None:
            covariance += bias[:, None] * bias[..., None]
        result = accuracy(self._noise, self._per_mm, covariance, self._own)
        return result._replace(expected_mm=max(result.expected_mm**2 + self._offset_mm2, 0) ** 0.5)

    def unlucky_mm(self, expected_mm: float) -> float:
        """The mean error if the fit is off by UNLUCKY_SIGMAS in its most harmful direction.

        Noise averages out over the workspace, but a pose that few looks hardly fix in one direction
        is off at all points at once. Such an error exceeds 2.5 times its mean once in twenty.
        """
        gains = mm_per_reading(self._per_mm, np.concatenate(list(self._noise.values())))
        left, right = (np.concatenate(gains @ each) for each in (self._spread, self._jacobian))
        worst_mm2 = largest_eigenvalue(left @ right.T) / len(gains)
        # `expected_mm` already holds that direction's mean length, whose square is 2 / pi of this.
        return float(expected_mm**2 + (UNLUCKY_SIGMAS**2 - 2 / np.pi) * worst_mm2) ** 0.5


def floor_mm(model: RigModel, on_wrist: bool) -> float:
    """The mean error that the detections' noise would leave to a perfect model."""
    per_mm = _per_mm_at_probes(model, on_wrist)
    return expected_error(_gains(model, per_mm), _noise(model, per_mm))


def useful_mm(model: RigModel, earlier_mm: float) -> float:
    """The largest expected error at which a restored model is of use, given the one it had."""
    extent_mm = np.ptp(model.region_mm(model.mounts[0]), axis=0).max()
    return float(np.fmax(VAGUE * earlier_mm, FINE_SHARE * extent_mm))


def error_per_step(model: RigModel, on_wrist: bool) -> dict[str, Floats]:
    """Per camera, how far an unnoticed step of its pose moves located probes, (probes, 3, 6)."""
    per_mm, probes_mm = _per_mm_at_probes(model, on_wrist), model.coverage[on_wrist].probes_mm
    gains = by_camera(_gains(model, per_mm), [each.shape[1] for each in per_mm.values()])
    result = {}
    for (name, jacobian), gain in zip(per_mm.items(), gains, strict=True):
        sensor = model.sensors[name]
        rotation = model.values[sensor.names.pose].rotation
        per_local = gain @ jacobian @ rotation.T
        levers_mm = (probes_mm - sensor.pivot_mm) @ rotation.T
        result[name] = np.concatenate([-per_local @ skew(levers_mm), per_local], axis=-1)
    return result


def step_errors_mm(model: RigModel, steps: Mapping[str, Floats]) -> dict[str, float]:
    """What each camera's unnoticed step (6,) adds to the error of `locate`.

    They add up as squares. Where the steps push a point the same way, each is raised to match.
    """
    errors_mm: dict[str, float] = {}
    for on_wrist in model.mounts:
        shifts_mm = {n: each @ steps[n] for n, each in error_per_step(model, on_wrist).items()}
        own_mm = lengths_of(np.array(list(shifts_mm.values()))).mean(axis=1)
        together_mm = lengths_of(np.sum(list(shifts_mm.values()), axis=0)).mean()
        own_mm *= max(together_mm / (np.linalg.norm(own_mm) or 1.0), 1.0)
        errors_mm |= dict(zip(shifts_mm, own_mm.tolist(), strict=True))
    return errors_mm


def drift_covariances(model: RigModel, errors_mm: Mapping[str, float]) -> dict[str, Floats]:
    """The inverse: for each of these cameras, the covariance (6, 6) of a step that adds so much."""
    covariances = {}
    for on_wrist in model.mounts if errors_mm else ():
        for name, per_step in error_per_step(model, on_wrist).items():
            if name in errors_mm:
                moves = per_move_of(model.values[model.sensors[name].names.pose]) * TOUCHED.sd
                usual_mm2 = np.sum((per_step @ moves) ** 2) / len(per_step)
                covariances[name] = moves @ moves.T * errors_mm[name] ** 2 / usual_mm2
    return covariances


class AtPoints:
    """How these cameras' residuals (frames, points, size) move each point, in the base's axes."""

    def __init__(self, model: RigModel, frames: Frames, residuals: Mapping[str, Floats]) -> None:
        self._model, self._frames, self._residuals, self._per_mm = model, frames, residuals, {}
        for on_wrist in model.mounts:
            points_mm = model.points_on_mount_mm(frames, on_wrist).reshape(-1, 3)
            for name in residuals.keys() & model.names_on(on_wrist):
                self._per_mm[name] = model.per_mm(name, points_mm)

    def errors_mm(self, names: Collection[str] = ()) -> Floats:
        """By some of the cameras, or by all.

        The fixed ones speak for a point if they saw it, and else those on the wrist. The error of a
        lone camera lies across its line of sight.
        """
        model, frames = self._model, self._frames
        errors_mm = np.full(frames.points_mm.shape, np.nan)
        for on_wrist in model.mounts[::-1]:
            if not (own := [n for n in model.names_on(on_wrist) if n in (names or self._per_mm)]):
                continue
            joined = np.concatenate([self._residuals[name][..., :3] for name in own], axis=-1)
            seen = np.isfinite(joined).any(axis=-1)
            joined, per_mm = joined[seen], {name: self._per_mm[name][seen.ravel()] for name in own}
            known = np.isfinite(joined)
            shifts_mm = _gains(model, per_mm, known) @ np.where(known, joined, 0)[..., None]
            if on_wrist:
                shifts_mm = frames.flange2base.rotation[np.nonzero(seen)[0]] @ shifts_mm
            errors_mm[seen] = shifts_mm[..., 0]
        return errors_mm


def _per_mm_at_probes(model: RigModel, on_wrist: bool) -> dict[str, Floats]:
    probes_mm = model.coverage[on_wrist].probes_mm
    return {name: model.per_mm(name, probes_mm) for name in model.names_on(on_wrist)}


def _noise(model: RigModel, names: Iterable[str]) -> Floats:
    return np.concatenate([model.position_noise(name) for name in names])


def _gains(model: RigModel, per_mm: Mapping[str, Floats], known: Flags | bool = True) -> Floats:
    """How these cameras' known readings move the points of their `per_mm`, (n, 3, readings)."""
    axes, sd = model.free_axes, np.where(known, _noise(model, per_mm), np.inf)
    return axes @ mm_per_reading(np.concatenate(list(per_mm.values()), axis=1) @ axes, sd)
