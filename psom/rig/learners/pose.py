"""Batches of camera poses, and how pixels change with them.

A pose puts a point p at R p + t in the camera's frame, with p measured from the middle of the
workspace. A step (w, d) makes it exp(w) R, t + d. Circling the workspace then changes w alone,
which keeps the valleys of the fit straight.
"""

from typing import NamedTuple

import numpy as np

from psom.arrays import Flags, Floats, Integers
from psom.rig.camera import Lens

_CROSS = np.cross(np.eye(3)[:, None], np.eye(3)).transpose(0, 2, 1).reshape(3, 9)
_EYE = np.eye(3)
_NEAREST_MM = 1.0


class Poses(NamedTuple):
    rotation: Floats  # (poses, 3, 3)
    shift_mm: Floats  # (poses, 3)

    @property
    def centres_mm(self) -> Floats:
        return -(self.shift_mm[:, None] @ self.rotation)[:, 0]

    def pick(self, which: Integers | Flags | list[int]) -> "Poses":
        return Poses(self.rotation[which], self.shift_mm[which])

    def stepped(self, steps: Floats) -> "Poses":
        """After steps (poses, 6). The Cayley map stands for exp: equal to second order."""
        half = steps[:, :3] / 2
        cross = skew(half)
        gain = 2 / (1 + (half * half).sum(axis=1))
        turn = _EYE + gain[:, None, None] * (cross + cross @ cross)
        return Poses(turn @ self.rotation, self.shift_mm + steps[:, 3:])


class Image(NamedTuple):
    """What poses see of points. The last axis of `values` is u, v and perhaps the depth."""

    values: Floats  # (poses, points, size)
    per_local: Floats  # (poses, points, size, 3), per mm in the camera's frame
    per_step: Floats  # (poses, points, size, 6)
    local_mm: Floats


class Optics(NamedTuple):
    """A lens, and for a depth camera the reading gain * z + offset_mm."""

    lens: Lens
    depth: tuple[float, ...] = ()

    def values(self, poses: Poses, points_mm: Floats) -> Floats:
        """(poses, points, size) for points (points, 3) or (poses, points, 3)."""
        return self._values(_in_front(points_mm @ poses.rotation.mT, poses))

    def image(self, poses: Poses, points_mm: Floats) -> Image:
        turned_mm = points_mm @ poses.rotation.mT
        local_mm = _in_front(turned_mm, poses)
        ideal = local_mm[..., :2] / local_mm[..., 2:]
        values = self._values(local_mm)
        per_local = np.zeros((*values.shape, 3))
        lateral = self.lens.jacobian(ideal) / local_mm[..., 2:, None]
        per_local[..., :2, :2] = lateral
        per_local[..., :2, 2:] = -lateral @ ideal[..., None]
        if self.depth:
            per_local[..., 2, 2] = self.depth[0]
        per_step = np.concatenate([-per_local @ skew(turned_mm), per_local], axis=-1)
        return Image(values, per_local, per_step, local_mm)

    def _values(self, local_mm: Floats) -> Floats:
        pixels = self.lens.pixels(local_mm[..., :2] / local_mm[..., 2:])
        if not self.depth:
            return pixels
        return np.concatenate([pixels, self.depth[0] * local_mm[..., 2:] + self.depth[1]], axis=-1)


def skew(vectors: Floats) -> Floats:
    """The matrices (..., 3, 3) that take the cross product with vectors (..., 3) on the left."""
    return (vectors @ _CROSS).reshape(*vectors.shape, 3)


def unit(vectors: Floats) -> Floats:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12)


def nearest_rotation(matrices: Floats) -> Floats:
    """The proper rotations nearest to matrices (..., 3, 3) of rank 2 or more."""
    left, _, right = np.linalg.svd(matrices)
    left[..., 2] *= np.linalg.det(left @ right)[..., None]
    return left @ right


def _in_front(turned_mm: Floats, poses: Poses) -> Floats:
    """A trial pose may put a point behind the camera; its pixel must stay finite and far off."""
    local_mm = turned_mm + poses.shift_mm[:, None]
    np.maximum(local_mm[..., 2], _NEAREST_MM, out=local_mm[..., 2])
    return local_mm
