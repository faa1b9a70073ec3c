"""Quaternions from each form in which a table gives an orientation."""

import numpy as np

from psom.arrays import Floats
from psom.rig.geometry.poses import from_angles
from psom.rig.io.tables.options import VENDORS
from psom.rig.io.tables.table import Block

NEEDS_CONVENTION = (
    "is one of three angles, which robots define in different ways. Give --rotation with the "
    f"robot's maker ({', '.join(VENDORS)}), rotvec, xyz (roll, pitch and yaw) or another "
    "Euler order"
)

_ROUNDING = 0.02  # What two decimals can do to a unit length.


def quaternions(values: Floats, rotation: str, block: Block, place: int) -> Floats:
    """Unit quaternions from rows of 4, 9 or 3 values; NaN for a blank row.

    `place` is that of the first column, by which a message names a row that is no rotation.
    """
    blank = np.isnan(values)
    given = np.asarray(~blank.all(axis=1))
    block.refuse(given & blank.any(axis=1), place, "starts an orientation that is partly blank")
    if values.shape[1] == 4:
        length = np.linalg.norm(values, axis=1, keepdims=True)
        wrong = np.abs(length[:, 0] - 1) > _ROUNDING
        block.refuse(wrong, place, "starts a quaternion whose length is not 1")
        return np.asarray(values / length)

    from scipy.spatial.transform import Rotation  # Slow to import.

    result = np.full((len(values), 4), np.nan)
    if not given.any():
        return result
    if values.shape[1] == 9:
        matrices = np.where(given[:, None, None], values.reshape(-1, 3, 3), np.eye(3))
        skew = np.abs(matrices @ matrices.transpose(0, 2, 1) - np.eye(3)).max(axis=(1, 2))
        wrong = (skew > _ROUNDING) | (np.linalg.det(matrices) < 0)
        block.refuse(wrong, place, "starts a matrix that is no rotation")
        turns = Rotation.from_matrix(matrices[given])
        result[given] = turns.as_quat()
    else:
        block.refuse(given & (not rotation), place, NEEDS_CONVENTION)
        result[given] = from_angles(values[given], rotation)
    return result
