"""Where the flange really is at recorded poses: `RigModel.real_flange`, compiled.

The result stays in lanes, (blocks, FLANGE_ROWS, LANES), as the other kernels read it.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from psom.arrays import Floats
from psom.core.kernel.jit import compiled, entry_point, interpretable
from psom.core.kernel.lanes import (
    LANES,
    Lanes,
    Mask,
    Rows,
    after,
    any_lane,
    as_rows,
    load,
    load_column,
    splat,
    store,
    where,
)
from psom.core.kernel.trigonometry import sin_cos
from psom.errors import InputError
from psom.rig.locating.layout import Records, polynomial, powers_at
from psom.rig.locating.vectors import (
    Matrix,
    Vector,
    aligned_rows,
    combination,
    cross,
    dot,
    either,
    is_finite,
    load_columns,
    load_vector,
    matrix,
    minus,
    plus,
    product,
    read_block,
    store_vector,
    times,
    vector,
    zeros,
)
from psom.rig.model.correction import uncorrected_variance
from psom.rig.model.measurement import ROBOT_ERROR
from psom.rig.model.rig_model import RigModel

# After the rotation's nine rows. The variances are those of what is not corrected, per axis.
TRANSLATION, KEPT_SHARE, SHIFT_VARIANCE, TURN_VARIANCE, FLANGE_ROWS = 9, 12, 13, 14, 15

# The polynomials: the twist without joints, and its smooth part alone.
_TURN, _SHIFT, _SMOOTH_TURN, _SMOOTH_SHIFT = range(4)
# A link of the chain, and its learned error as a twist.
_LINK = np.dtype(
    [
        ("rotation", float, (3, 3)),
        ("translation", float, 3),
        ("coupling", float),  # of the joint before it
        ("turn", float, 3),
        ("shift", float, 3),
    ]
)


def flange_function(model: RigModel, mount: Records) -> Callable[[Floats, Floats, Floats], Floats]:
    """The real flanges, from tables of positions, of quaternions and of joints.

    The position is a table's first columns and the quaternion its last, so one table may be both.
    Joints count only if the links' errors were learned.
    """
    robot, coefficients = model.robot, model.values[ROBOT_ERROR]
    twists = robot.power_basis @ np.array([coefficients, robot.without_links(coefficients)]).T
    polynomials = twists.reshape(-1, 2, 3, 2).transpose(3, 1, 0, 2).reshape(4, -1, 3).copy()
    links = np.zeros(robot.link_count, (np.record, _LINK))
    if robot.chain is not None:
        links["rotation"], links["translation"], links["coupling"][1:] = robot.chain
        errors = coefficients[-6 * len(links) :].reshape(-1, 2, 3)
        links["turn"], links["shift"] = errors[:, 0], errors[:, 1]
    scratch = LANES * (polynomials.shape[1] + len(links) + 1)

    def flanges(position_mm: Floats, quaternion: Floats, joints_deg: Floats) -> Floats:
        if len(links) and joints_deg.size and joints_deg.shape[1] != len(links) - 1:
            raise InputError(
                f"The model learned an arm of {len(links) - 1} joints, but the rows have "
                f"{joints_deg.shape[1]}. Give the same joints as in its recording, or none."
            )
        out = np.empty((-(-len(position_mm) // LANES), FLANGE_ROWS, LANES))
        memory = np.empty(scratch)
        _real_flanges(mount, polynomials, links, position_mm, quaternion, joints_deg, out, memory)
        return out

    return flanges


def rotations_of(flanges: Floats, count: int) -> Floats:
    """(count, 3, 3), from what a `flange_function` gave for so many poses."""
    return flanges[:, :TRANSLATION].mT.reshape(-1, 3, 3)[:count]


@compiled
def flange_rows(flanges: Floats, first: int) -> Rows:
    """Those of the block that starts at this row. A lone block serves all."""
    return as_rows(flanges, first * FLANGE_ROWS if len(flanges) > 1 else 0)


@compiled
def flange_pose(rows: Rows) -> tuple[Matrix, Vector]:
    rotation = load_vector(rows), load_vector(after(rows, 3)), load_vector(after(rows, 6))
    return rotation, load_vector(after(rows, TRANSLATION))


@compiled
def _rotation(axis: Vector, w: Lanes) -> Matrix:
    """Of a quaternion of any length."""
    x, y, z = axis
    a, b, c = times(2.0 / (dot(axis, axis) + w * w), axis)
    return (
        (1.0 - b * y - c * z, a * y - c * w, a * z + b * w),
        (a * y + c * w, 1.0 - a * x - c * z, b * z - a * w),
        (a * z - b * w, b * z + a * w, 1.0 - a * x - b * y),
    )


@compiled
def _composed(last: Matrix, first: Matrix) -> Matrix:
    return combination(last[0], first), combination(last[1], first), combination(last[2], first)


@compiled
def _about_z(sin: Lanes, cos: Lanes, a: Vector) -> Vector:
    return cos * a[0] - sin * a[1], sin * a[0] + cos * a[1], a[2]


@compiled
def _links_twist(links: Any, joints_deg: Rows, about: Vector) -> tuple[Vector, Vector]:
    """`Chain.link_twists`, times the learned errors.

    The sum is carried from the last link to the base, which takes no product of matrices.
    """
    turn, shift = zeros(), zeros()
    for index in range(len(links) - 1, -1, -1):
        link = links[index]
        turn = plus(product(matrix(link.rotation), turn), vector(link.turn))
        shift = plus(product(matrix(link.rotation), shift), vector(link.shift))
        shift = plus(shift, cross(vector(link.translation), turn))
        if index:
            own_deg, before_deg = load(joints_deg, index - 1), load(joints_deg, max(index - 2, 0))
            sin, cos = sin_cos((own_deg + link.coupling * before_deg) * (math.pi / 180))
            turn, shift = _about_z(sin, cos, turn), _about_z(sin, cos, shift)
    return turn, plus(shift, cross(turn, about))


@compiled
def _left_variance(sizes: Floats, with_joints: Mask, share: Lanes, beyond_mm2: Lanes) -> Lanes:
    """`sizes` are those of the correction without joints and with them."""
    size = (
        where(with_joints, sizes[1, 0], sizes[0, 0]),
        where(with_joints, sizes[1, 1], sizes[0, 1]),
    )
    return uncorrected_variance(size, share, beyond_mm2)


@entry_point
@interpretable("out", us_per_value=5)
def _real_flanges(
    mounts: Records,
    polynomials: Floats,
    links: Records,
    position_mm: Floats,
    quaternion: Floats,
    joints_deg: Floats,
    out: Floats,
    memory: Floats,
) -> None:
    mount: Any = mounts[0]
    scratch, has_joints = aligned_rows(memory), len(links) == joints_deg.shape[1] + 1
    for first in range(0, len(position_mm), LANES):
        w = quaternion.shape[1] - 1
        axis = load_columns(quaternion, first, w - 3)
        rotation = _rotation(axis, load_column(quaternion, first, w))
        anchor = plus(load_columns(position_mm, first, 0), product(rotation, vector(mount.anchor)))

        share, beyond_mm2 = powers_at(mount, anchor, scratch)
        usual = matrix(mount.usual)
        x = product(usual, rotation[0])
        y = product(usual, rotation[1])
        z = product(usual, rotation[2])
        sines = z[1] - y[2], x[2] - z[0], y[0] - x[1]
        store_vector(after(scratch, polynomials.shape[1] - 3), times(0.5 * share, sines))
        turn, shift, with_joints = zeros(), zeros(), share < 0.0
        if has_joints:
            joints = after(scratch, polynomials.shape[1])
            read_block(joints_deg, first, joints)
            turn, shift = _links_twist(links, joints, anchor)
            with_joints = is_finite(dot(shift, shift))
            turn = plus(turn, polynomial(polynomials, _SMOOTH_TURN, scratch))
            shift = plus(shift, polynomial(polynomials, _SMOOTH_SHIFT, scratch))
        if any_lane(~with_joints):
            turn = either(with_joints, turn, polynomial(polynomials, _TURN, scratch))
            shift = either(with_joints, shift, polynomial(polynomials, _SHIFT, scratch))
        shift_mm2 = _left_variance(mount.shift_size, with_joints, share, beyond_mm2)
        turn_rad2 = _left_variance(mount.turn_size, with_joints, share, beyond_mm2)

        # The quaternion (tan(angle / 2) axis, 1), to the fourth order in the angle.
        half_turn = times(0.5 + dot(turn, turn) * (1 / 24), turn)
        rotation = _composed(_rotation(half_turn, splat(1.0)), rotation)
        rows = as_rows(out, first * FLANGE_ROWS)
        for row in range(3):
            store_vector(after(rows, 3 * row), rotation[row])
        origin = minus(plus(anchor, shift), product(rotation, vector(mount.anchor)))
        store_vector(after(rows, TRANSLATION), origin)
        store(rows, KEPT_SHARE, share)
        store(rows, SHIFT_VARIANCE, shift_mm2)
        store(rows, TURN_VARIANCE, turn_rad2)
