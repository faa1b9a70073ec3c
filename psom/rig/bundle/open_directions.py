"""Where the target sits, in the directions that the robot's poses cannot show.

Sliding the target along an axis about which alone the tool turns, and every camera with it, changes
no reading. A SCARA leaves one such direction open, and a gantry that never turns all three. There
a measurement by the user decides. Without one, whatever rides on the flange is taken to be near it.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from psom.arrays import Floats
from psom.rig.geometry.poses import Pose, nearest_rotation, skew
from psom.rig.model.sensors import Sensor
from psom.rig.model.targets import IN_ITS_PLANE, SHAPE_SIZE, shape_factors
from psom.rig.solver.blocks import Linearisation, Noises, Rows, Term, Values
from psom.rig.solver.hand_eye import HandEye
from psom.rig.solver.least_squares import Posterior

_MEASURED_SD_MM = 0.5  # a careful reading of a ruler
_NEAR_THE_FLANGE_MM = 200.0  # a standard deviation; about a tool's length

# A root mean square, above a controller's jitter. Any real tilt is left to the fit, whose
# covariance then says whether it was enough.
_UNTURNED = np.radians(0.25)
_MEASURES = 0.5  # of a direction: a measured axis must lie this much along it to settle it


def unturned(rotations: Sequence[Floats]) -> Floats:
    """(k, 3): the directions that no rotation (frames, 3, 3) swings within its own set-up."""
    swings = np.concatenate([each - each.mean(axis=0) for each in rotations])
    squares, directions = np.linalg.eigh(np.mean(swings.mT @ swings, axis=0))
    return directions.T[squares < _UNTURNED**2]


class OpenDirections(NamedTuple):
    """What the poses leave open of one target's place, in the frame of its holder.

    The holder is the flange for fixed cameras, and the base for wrist cameras.

    Attributes:
        measured: (k, 3), the open directions that the measurement settles, as orthonormal rows.
        reading: (k, 3), which takes an error of the origin, as it would be measured, to those.
        unknown: (m, 3), the other open directions.
        origin_mm: (3,), as measured, with 0 for what was not.
        holder2mount: (3, 3), its usual rotation.
    """

    measured: Floats
    reading: Floats
    unknown: Floats
    origin_mm: Floats
    holder2mount: Floats

    @classmethod
    def of(cls, holder2mount: Sequence[Floats], target_mm: Floats | None) -> "OpenDirections":
        """From rotations as for `unturned`, and the target's origin with NaN where unmeasured."""
        target_mm = np.full(3, np.nan) if target_mm is None else target_mm
        free = unturned(holder2mount)
        mixes, shares, axes = np.linalg.svd(free * np.isfinite(target_mm), full_matrices=False)
        directions, settled = mixes.T @ free, shares > _MEASURES
        return cls(
            directions[settled],
            axes[settled] / shares[settled, None],
            directions[~settled],
            np.nan_to_num(target_mm),
            nearest_rotation(np.concatenate(holder2mount).sum(axis=0)),
        )

    def slid(self, guess: HandEye, centre_mm: Floats, on_wrist: bool) -> Pose:
        """The guessed pose of a target about this centre, slid to agree with the priors."""
        target = guess.target2holder
        origin_mm = target.apply(-guess.scale * centre_mm)
        off_flange_mm = guess.mount2cam.origin_mm @ self.holder2mount if on_wrist else origin_mm
        slide_mm = self.reading @ (self.origin_mm - origin_mm) @ self.measured
        slide_mm -= self.unknown @ off_flange_mm @ self.unknown
        return Pose(target.rotation, target.translation_mm + slide_mm)

    def priors(self, sensor: Sensor) -> list[Term]:
        """For any one sensor that sees this target."""
        measured = _TargetOrigin(sensor, self.reading / _MEASURED_SD_MM, self.origin_mm)
        both = (self.measured, measured), (self.unknown, self._assumption(sensor))
        return [term for directions, term in both if len(directions)]

    def assumed_spread(self, fit: Posterior, sensor: Sensor) -> Floats:
        """More columns for the fit's factor: how far all would follow if the assumption is off.

        The fit holds it as firmly as a measurement. Under a loose prior, the terms for the robot's
        errors would slide the target by metres to gain a lever.
        """
        if not len(self.unknown):
            return fit.factor[:, :0]
        part = self._assumption(sensor).linearise(fit.values, fit.noises, fit.blocks).parts[0]
        return (
            fit.factor @ fit.prediction_factor(part)[0].T * (_NEAR_THE_FLANGE_MM / _MEASURED_SD_MM)
        )

    def _assumption(self, sensor: Sensor) -> Term:
        whitening = self.unknown / _MEASURED_SD_MM
        if sensor.on_wrist:
            return _CameraCentre(sensor, whitening @ self.holder2mount.T)
        return _TargetOrigin(sensor, whitening, np.zeros(3))


def origin_of(sensor: Sensor, values: Values) -> tuple[Floats, dict[str, Floats]]:
    """The origin of a sensor's target on its holder, and its Jacobians (3, size) by block."""
    target, names = values[sensor.names.target], sensor.names
    shape = values.get(names.shape, np.zeros(SHAPE_SIZE))
    # Its stretch counts. Its bend says nothing of an origin that may lie far outside it.
    per_factor = target.rotation @ sensor.target.shape_basis(np.zeros(3)) * IN_ITS_PLANE
    lever_mm = per_factor @ shape_factors(shape)
    jacobians = {names.target: np.hstack([-skew(lever_mm), np.eye(3)])}
    if names.shape in values:
        jacobians[names.shape] = np.column_stack(
            [lever_mm, sensor.scale(values) * per_factor[:, 1:]]
        )
    return target.translation_mm + lever_mm, jacobians


@dataclass(frozen=True, eq=False)
class _TargetOrigin:
    sensor: Sensor
    whitening: Floats
    mean_mm: Floats

    def linearise(self, values: Values, noises: Noises, free: Collection[str]) -> Linearisation:
        origin_mm, jacobians = origin_of(self.sensor, values)
        residuals = self.whitening @ (self.mean_mm - origin_mm)
        whitened = {n: (self.whitening @ each)[None] for n, each in jacobians.items() if n in free}
        return Linearisation.of(Rows(residuals[None], whitened))


@dataclass(frozen=True, eq=False)
class _CameraCentre:
    """At the flange's origin, in its last set-up."""

    sensor: Sensor
    whitening: Floats

    def linearise(self, values: Values, noises: Noises, free: Collection[str]) -> Linearisation:
        name = self.sensor.names.pose
        several = values[name].rotation.ndim == 3
        poses = values[name][-1:] if several else values[name][None]
        cam2flange, residuals = poses.rotation.mT, -(self.sensor.pivot_mm + poses.origin_mm)
        jacobian = -np.concatenate([cam2flange @ skew(poses.translation_mm), cam2flange], axis=2)
        jacobians = {name: self.whitening @ jacobian} if name in free else {}
        last = {name: np.array([len(values[name]) - 1])} if several else {}
        return Linearisation.of(Rows(residuals @ self.whitening.T, jacobians, block_rows=last))
