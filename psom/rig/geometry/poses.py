"""Rigid transforms in batches, and the small steps by which a solver moves them."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from psom.arrays import Floats
from psom.core.kernel.jit import entry_point, interpretable
from psom.core.kernel.lanes import independent

_CROSS = np.cross(np.eye(3)[:, None], np.eye(3)).transpose(0, 2, 1).reshape(3, 9)
_EYE = np.eye(3)
_TO_SINES, _TO_HALF_TRACE = _CROSS.T / 2, _EYE.reshape(9, 1) / 2  # from a rotation's entries


@dataclass(frozen=True, slots=True, eq=False)
class Pose:
    """p -> rotation @ p + translation_mm, with any batch axes in front.

    Poses are named by direction: `base2cam @ flange2base` is `flange2cam`. A step is a twist
    (w, d) in rad and mm that gives exp(w) R and t + d: a turn about the image of the origin.
    """

    rotation: Floats  # (..., 3, 3)
    translation_mm: Floats  # (..., 3)

    @classmethod
    def shift(cls, translation_mm: Floats) -> "Pose":
        return cls(np.broadcast_to(_EYE, (*translation_mm.shape, 3)), translation_mm)

    @classmethod
    def from_quaternion(cls, xyzw: Floats, translation_mm: Floats) -> "Pose":
        """Quaternions need not have unit length, and a blank one gives a blank rotation."""
        length = np.linalg.norm(xyzw, axis=-1, keepdims=True)
        normed = xyzw / np.where(length > 0, length, np.nan)
        cross = skew(normed[..., :3])
        return cls(_EYE + 2 * (normed[..., 3:, None] * cross + cross @ cross), translation_mm)

    @classmethod
    def stack(cls, poses: "list[Pose]") -> "Pose":
        rotations, translations = zip(*((p.rotation, p.translation_mm) for p in poses), strict=True)
        return cls(np.array(rotations), np.array(translations))

    def __len__(self) -> int:
        return len(self.translation_mm)

    def __iter__(self) -> Iterator["Pose"]:
        return map(Pose, self.rotation, self.translation_mm)

    def __getitem__(self, index: Any) -> "Pose":
        return Pose(self.rotation[index], self.translation_mm[index])

    def __matmul__(self, first: "Pose") -> "Pose":
        return Pose(self.rotation @ first.rotation, self.apply(first.translation_mm))

    def apply(self, point_mm: Floats) -> Floats:
        """One point (..., 3) for each pose; the batches broadcast."""
        if self.rotation.ndim == 2:  # One product serves all points.
            return point_mm @ self.rotation.T + self.translation_mm
        return (self.rotation @ point_mm[..., None])[..., 0] + self.translation_mm

    def inverse(self) -> "Pose":
        return Pose(self.rotation.mT, self.origin_mm)

    @property
    def origin_mm(self) -> Floats:
        """The point that is taken to zero. For `world2cam` it is the camera's centre."""
        return -(self.translation_mm[..., None, :] @ self.rotation)[..., 0, :]

    @property
    def quaternion(self) -> Floats:
        """(..., 4) as x, y, z, w, with w >= 0."""
        return quaternion_of(self.rotation)

    def stepped(self, twist: Floats) -> "Pose":
        return Pose(exp(twist[..., :3]) @ self.rotation, self.translation_mm + twist[..., 3:])

    def stepped_about(self, point_mm: Floats, twist: Floats) -> "Pose":
        """After a step that turns about the image of this point instead."""
        anchored = Pose(self.rotation, self.apply(point_mm)).stepped(twist)
        return Pose(anchored.rotation, anchored.apply(-point_mm))

    def twist_from(self, other: "Pose") -> Floats:
        """The step (..., 6) that takes the other pose to this one."""
        turn = log(self.rotation @ other.rotation.mT)
        return np.concatenate([turn, self.translation_mm - other.translation_mm], axis=-1)


def transport(rotation: Floats, lever_mm: Floats) -> Floats:
    """The adjoint (..., 6, 6): a twist in turned axes, and about a point that lies `lever_mm` on.

    The lever is in the new axes.
    """
    lower = -skew(lever_mm) @ rotation
    adjoint = np.zeros((*lower.shape[:-2], 6, 6))
    adjoint[..., :3, :3] = adjoint[..., 3:, 3:] = rotation
    adjoint[..., 3:, :3] = lower
    return adjoint


def exp(rotation_vector: Floats) -> Floats:
    """Rodrigues' formula. SciPy's `Rotation` would take longer to import than `adapt` to run."""
    vectors = np.ascontiguousarray(rotation_vector, dtype=np.float64)
    rotation = np.empty((*vectors.shape, 3))
    _exp(vectors.reshape(-1, 3), rotation.reshape(-1, 3, 3))
    return rotation


@entry_point
@interpretable("vectors", us_per_value=0.05, us_per_call=40)
def _exp(vectors: Floats, rotations: Floats) -> None:
    for n in independent(len(vectors)):
        half = np.sqrt(vectors[n, 0] ** 2 + vectors[n, 1] ** 2 + vectors[n, 2] ** 2 + 1e-300) / 2
        ratio = np.sin(half) / half
        sine, versine = ratio * np.cos(half), ratio * ratio / 2
        for i in range(3):
            j, k = (i + 1) % 3, (i + 2) % 3
            a, b, c = vectors[n, i], vectors[n, j], vectors[n, k]
            rotations[n, i, i] = 1 - versine * (b * b + c * c)
            rotations[n, i, j], rotations[n, j, i] = (
                versine * a * b - sine * c,
                versine * a * b + sine * c,
            )


def log(rotation: Floats) -> Floats:
    """The rotation vector (..., 3), of length up to pi."""
    entries = rotation.reshape(*rotation.shape[:-2], 9)
    vector, cosine = entries @ _TO_SINES, entries @ _TO_HALF_TRACE - 0.5
    if halved := bool((cosine < -0.9).any()):  # Near half a turn, the sine loses the axis.
        vector, cosine = np.split(quaternion_of(rotation), [3], axis=-1)
    sine = np.sqrt(np.vecdot(vector, vector)[..., None] + 1e-300)
    return vector * ((1 + halved) * np.arctan2(sine, cosine) / sine)


def quaternion_of(rotation: Floats) -> Floats:
    """Shepperd's method: 4 q q' is linear in the matrix, and its largest row is the best."""
    trace = np.trace(rotation, axis1=-2, axis2=-1)[..., None, None]
    outer = np.empty((*rotation.shape[:-2], 4, 4))
    outer[..., :3, :3] = rotation + rotation.mT + (1 - trace) * _EYE
    outer[..., 3, :3] = outer[..., :3, 3] = (rotation - rotation.mT)[..., [2, 0, 1], [1, 2, 0]]
    outer[..., 3:, 3:] = 1 + trace
    largest = np.diagonal(outer, axis1=-2, axis2=-1).argmax(axis=-1)
    xyzw = unit(np.take_along_axis(outer, largest[..., None, None], axis=-2)[..., 0, :])
    return xyzw * np.where(xyzw[..., 3:] < 0, -1, 1)


def skew(vectors: Floats) -> Floats:
    """The matrices (..., 3, 3) that take the cross product with vectors (..., 3) on the left."""
    return (vectors @ _CROSS).reshape(*vectors.shape, 3)


def unit(vectors: Floats) -> Floats:
    return vectors / np.maximum(np.sqrt(np.einsum("...i,...i", vectors, vectors)), 1e-12)[..., None]


def nearest_rotation(matrices: Floats) -> Floats:
    """The proper rotations nearest to matrices (..., 3, 3) of rank 2 or more."""
    left, _, right = np.linalg.svd(matrices)
    left[..., 2] *= np.linalg.det(left @ right)[..., None]
    return left @ right


def from_angles(angles_deg: Floats, convention: str) -> Floats:
    """Quaternions from (n, 3) angles about x, y and z: "rotvec", or an Euler order as in SciPy."""
    from scipy.spatial.transform import Rotation  # Slow to import.

    if convention == "rotvec":
        return Rotation.from_rotvec(np.array(angles_deg), degrees=True).as_quat()
    axes = ["xyz".index(axis) for axis in convention.lower()]
    # Where an axis comes twice, as in ZYZ, the columns can only be the turns in their order.
    ordered_deg = angles_deg[:, axes if len(set(axes)) == 3 else [0, 1, 2]]
    return Rotation.from_euler(convention, ordered_deg, degrees=True).as_quat()


def turn_towards(direction: Floats) -> Floats:
    """The least rotations (..., 3, 3) that take the z axis to unit vectors (..., 3)."""
    cross = skew(np.cross(_EYE[2], direction))
    return _EYE + cross + cross @ cross / np.maximum(1 + direction[..., 2, None, None], 1e-12)
