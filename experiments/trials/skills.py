"""The three mappings of Table 1, as a PSOM or a set of camera models gives them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from psom.arrays import Floats
from psom.core.psom import PSOM
from psom.rig.calibration import Calibration
from psom.rig.geometry.camera import Camera
from psom.rig.model.joint_map import joints_at
from psom.rig.recording import JOINTS, POSITION, Recording

Pixels = Mapping[str, Floats]

_TRIANGULATION_STEPS = 3


class Skill(Protocol):
    """What is scored. NaN stands for a query that has no answer.

    A skill may lack `project` or `joints`, and may list `doubts` about itself.
    """

    def locate(self, pixels: Pixels) -> Floats:
        """Positions (N, 3)."""

    def project(self, position_mm: Floats) -> Pixels:
        """Pixels (N, 2) per camera."""

    def joints(self, pixels: Pixels) -> Floats | None:
        """Joints in degrees, or None for the exact inverse kinematics of the located position."""


class Learner(Protocol):
    """A method that has been given the training recording, which is all that its class takes.

    It may name the points that it wants observed first, as `advised_mm` (N, 3). It refuses a
    recording or a set-up by raising InputError.
    """

    def adapt(self, observations: Recording) -> Skill:
        """The skill in a new set-up. It is scored before the next call, so it may be `self`."""


@dataclass(frozen=True, eq=False)
class PsomSkill:
    """A T-PSOM. With a `joint_map`, joints come from that and not from its own lattice."""

    model: PSOM
    joint_map: PSOM | None = None

    @property
    def doubts(self) -> tuple[str, ...]:
        return self.model.doubts if isinstance(self.model, Calibration) else ()

    def locate(self, pixels: Pixels) -> Floats:
        return self._from_pixels(pixels, POSITION)

    def project(self, position_mm: Floats) -> Pixels:
        return self.model.complete({POSITION: position_mm})

    def joints(self, pixels: Pixels) -> Floats:
        if self.joint_map is not None:
            return joints_at(self.joint_map, self.locate(pixels))
        return self._from_pixels(pixels, JOINTS)

    def _from_pixels(self, pixels: Pixels, variable: str) -> Floats:
        sigma = self.model.sigma if isinstance(self.model, Calibration) else None
        return self.model.complete(pixels, variable, sigma)[variable]


@dataclass(frozen=True, eq=False)
class ModelSkill:
    """A baseline's own two functions, and a `joint_map` unless it is told the kinematics."""

    locator: Callable[[Pixels], Floats]
    projector: Callable[[Floats], Pixels]
    joint_map: PSOM | None

    def locate(self, pixels: Pixels) -> Floats:
        return self.locator(pixels)

    def project(self, position_mm: Floats) -> Pixels:
        return self.projector(position_mm)

    def joints(self, pixels: Pixels) -> Floats | None:
        return None if self.joint_map is None else joints_at(self.joint_map, self.locate(pixels))


def intersect(cameras: Mapping[str, Camera], pixels: Pixels, depth_weight: float = 0.0) -> Floats:
    """The positions (N, 3) with the least error in the images. NaN if too few cameras fix one.

    Each pixel coordinate is a plane through the point. Dividing its equation by the point's depth
    and scaling it by the lens turns the distance from that plane into pixels. A depth is one more
    plane, whose relative error counts as `depth_weight` times as many pixels.
    """
    views, depths_mm = [], []
    for name, camera in cameras.items():
        ideal = camera.lens.ideal(pixels[name][:, :2])
        normals = camera.world2cam[:2] - ideal[..., None] * camera.world2cam[2]
        measured_mm = pixels[name][:, 2] if pixels[name].shape[1] > 2 else ideal[:, 0] * np.nan
        along = depth_weight * np.isfinite(measured_mm)[:, None, None] * camera.world2cam[2]
        views.append(np.hstack([np.nan_to_num(camera.lens.jacobian(ideal) @ normals), along]))
        depths_mm.append(np.nan_to_num(measured_mm))
    planes = np.stack(views, axis=1)
    centres_mm = np.array([camera.centre_mm for camera in cameras.values()])
    forward = np.array([camera.world2cam[2] for camera in cameras.values()])
    solvable = planes.any(axis=3).sum(axis=(1, 2)) >= 3
    squares = planes[solvable].mT @ planes[solvable]
    pulls = squares @ centres_mm[..., None]
    pulls[..., 0] += depth_weight**2 * np.transpose(depths_mm)[solvable, :, None] * forward
    depth_mm = np.ones(squares.shape[:2])
    position_mm = np.full((len(planes), 3), np.nan)
    for _ in range(_TRIANGULATION_STEPS):
        normal, pull = (
            (each / depth_mm[..., None, None] ** 2).sum(axis=1) for each in (squares, pulls)
        )
        position_mm[solvable] = np.linalg.solve(normal, pull)[..., 0]
        depth_mm = ((position_mm[solvable, None] - centres_mm) * forward).sum(axis=-1)
    return position_mm
