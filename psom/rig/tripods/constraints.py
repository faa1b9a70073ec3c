"""What stays fixed when a tripod moves, as functions of a pose that are zero if it is kept.

With the pose (R, t), the landmark L, the vertical n and the tilt axis a in the camera's frame:

    aim     = image of (R L + t) on the plane z = 1, minus its usual place
    height  = n . centre - usual height
    twist   = a . R n

All of L, n and a are learned, so the robot's frame may lie any way.
"""

from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from psom.arrays import Floats
from psom.rig.geometry.area import Area
from psom.rig.geometry.poses import Pose, skew, unit
from psom.rig.solver.blocks import Linearisation, Noises, Rows, Values

# The learned values. The landmark is distance * l / (1 - |l|^2), which reaches infinity: a camera
# that is moved without being turned keeps a landmark there.
_LANDMARK = slice(0, 3)
_RAY = slice(3, 5)
_LEAN = slice(5, 7)
_HEIGHT = slice(7, 8)
_AXIS = slice(8, 10)
PRIOR_SD = np.array([0.5, 0.5, 0.5, 1, 1, 0.3, 0.3, 1, 0.5, 0.3])
KINDS = ("aim", "aim", "height", "twist")
COUNT = len(KINDS)

_NUDGE = 1e-6


class Constraints(NamedTuple):
    """Aim and twist are in radians, height and place in units of the area's distance.

    Attributes:
        area: the first guess of the vertical, and the axes in which places are measured.
        tilt_frame: (3, 3) rows: the first guess of the tilt axis, and two directions across it.
        values: (10,) the learned offsets from the first guesses.
    """

    area: Area
    tilt_frame: Floats
    values: Floats

    @classmethod
    def guessed(cls, area: Area, poses: Pose) -> "Constraints":
        up = (poses.rotation @ area.axes[2]).mean(axis=0)
        roll = np.arctan2(up[1], up[0])
        cos, sin = np.cos(roll), np.sin(roll)
        values = np.zeros(len(PRIOR_SD))
        values[_RAY] = np.mean(poses.translation_mm[:, :2] / poses.translation_mm[:, 2:], axis=0)
        values[_HEIGHT] = area.axes[2] @ area.middle_mm / area.distance_mm
        return cls(area, np.array([[-sin, cos, 0], [cos, sin, 0], [0, 0, 1]]), values)

    @property
    def landmark_mm(self) -> Floats:
        """From the middle of the workspace."""
        toward = self.values[_LANDMARK]
        return self.area.distance_mm * toward / (1 - toward @ toward)

    @property
    def ray(self) -> Floats:
        """The landmark's usual image on the plane z = 1."""
        return self.values[_RAY]

    def at(self, poses: Pose) -> tuple[Floats, Floats]:
        """(aim, aim, height, twist, place, place) of each pose, and the Jacobian (poses, 6, 6)."""
        values, area, distance_mm = self.values, self.area, self.area.distance_mm
        toward, shift = values[_LANDMARK], poses.translation_mm / distance_mm
        nearness = 1 - toward @ toward
        up = unit(area.axes[2] + values[_LEAN] @ area.axes[:2])
        tilt_axis = unit(self.tilt_frame[0] + values[_AXIS] @ self.tilt_frame[1:])
        turned = np.array([toward, up, area.axes[0], area.axes[1]]) @ poses.rotation.mT
        landmark = turned[:, 0] + nearness * shift
        image = landmark[:, :2] / landmark[:, 2:]
        result, jacobian = np.empty((len(shift), 6)), np.zeros((len(shift), 6, 6))

        result[:, :2] = image - values[_RAY]
        per_local = np.empty((len(shift), 2, 3))
        per_local[:, :, :2], per_local[:, :, 2] = np.eye(2), -image
        per_local /= landmark[:, 2, None, None]
        jacobian[:, :2, :3] = -per_local @ skew(turned[:, 0])
        jacobian[:, :2, 3:] = per_local * (nearness / distance_mm)

        offsets = np.append(values[_HEIGHT], area.axes[:2] @ area.middle_mm / distance_mm)
        result[:, [2, 4, 5]] = -(turned[:, 1:] @ shift[..., None])[..., 0] - offsets
        jacobian[:, [2, 4, 5], :3] = -turned[:, 1:] @ skew(shift)
        jacobian[:, [2, 4, 5], 3:] = -turned[:, 1:] / distance_mm

        result[:, 3] = turned[:, 1] @ tilt_axis
        jacobian[:, 3, :3] = turned[:, 1] @ skew(tilt_axis)
        return result, jacobian

    def per_value(self, poses: Pose) -> Floats:
        """The Jacobian (poses, COUNT, 10) of the constraints along the learned values."""
        here = self.at(poses)[0]
        nudged = [
            self._replace(values=self.values + step).at(poses)[0]
            for step in _NUDGE * np.eye(len(self.values))
        ]
        return (np.stack(nudged, axis=-1) - here[..., None])[:, :COUNT] / _NUDGE


@dataclass(frozen=True, eq=False)
class Kept:
    """In training: each of a camera's poses keeps the constraints, up to a scatter of each kind."""

    camera: str
    pose: str
    constraints: Constraints

    @property
    def block(self) -> str:
        return f"{self.camera}.constraints"

    @property
    def noises(self) -> list[str]:
        return [f"{self.camera}.{kind}" for kind in KINDS]

    def learned(self, values: Values) -> Constraints:
        return self.constraints._replace(values=values[self.block])

    def linearise(self, values: Values, noises: Noises, free: Collection[str]) -> Linearisation:
        constraints, poses = self.learned(values), values[self.pose]
        (breaches, per_pose), parts = constraints.at(poses), []
        per_block = {self.pose: per_pose, self.block: constraints.per_value(poses)} if free else {}
        for noise in dict.fromkeys(self.noises):
            own, sd = np.flatnonzero(np.array(self.noises) == noise), noises[noise]
            jacobians = {name: each[:, own] / sd for name, each in per_block.items()}
            parts.append(Rows(-breaches[:, own] / sd, jacobians, noise, len(own) * len(poses)))
        return Linearisation.of(*parts)


@dataclass(frozen=True, eq=False)
class Expected:
    """In use: for each candidate pose, a Gaussian prior on the constraints and the place.

    `mean` is (poses, 6), and `whitening` (poses, 6, 6) squares to the precision.
    """

    pose: str
    constraints: Constraints
    mean: Floats
    whitening: Floats

    def linearise(self, values: Values, noises: Noises, free: Collection[str]) -> Linearisation:
        at, jacobian = self.constraints.at(values[self.pose])
        residuals = (self.whitening @ (self.mean - at)[..., None])[..., 0]
        return Linearisation.of(Rows(residuals, {self.pose: self.whitening @ jacobian}))
