"""The cameras of one mount as plain arrays, and the compiled steps that every kernel takes on them.

All lengths are in mm, in the frame that those cameras are fixed in.
"""

from functools import cache
from typing import Any, NamedTuple

import numpy as np

from psom.arrays import Floats
from psom.core.kernel.jit import compiled
from psom.core.kernel.lanes import Lanes, Rows, load, splat, store
from psom.rig.geometry.camera import widest_radius
from psom.rig.geometry.lens_models import LENS_SIZE, OPTICS_SIZE
from psom.rig.locating.vectors import (
    Vector,
    dot,
    matrix,
    minus,
    plus,
    plus_times,
    product,
    vector,
    zeros,
)
from psom.rig.model.correction import held, kept_share, saturated, uncorrected_variance
from psom.rig.model.measurement import ROBOT_ERROR
from psom.rig.model.rig_model import RigModel
from psom.rig.model.sensors import CameraSensor

Records = np.typing.NDArray[np.record]

MOUNT = np.dtype(
    [
        # The box of the correction's terms, as in `correction.Box`.
        ("middle", float, 3),
        ("axes", float, (3, 3)),
        ("reach", float, 3),
        ("units_per_mm", float, 3),
        ("fade_mm", float),
        ("degree", int),
        ("saturating", int),
        ("shifts", int),  # 0 where image errors are the only correction
        ("on_wrist", int),
        # The robot, as in `RobotErrors`. Sizes are those of `correction.size_of`.
        ("anchor", float, 3),
        ("usual", float, (3, 3)),
        ("shift_size", float, (2, 2)),  # without joints and with them; the mean over the axes
        ("turn_size", float, (2, 2)),
        ("may_be_mirrored", float),  # 1 or 0; see `Mount`
        ("settled_mm2", float),
        # The projective map that takes the region where the target was seen to the cube from -1 to
        # 1, and a table over that; see `uncertainty.as_seen`.
        ("to_seen", float, (4, 4)),
        ("tabled_readings", float),
        ("tabled_on_plane", int),
        ("cameras_over_noise", float, (3, 3, 3)),
        # What turns variances into a row's expected error and status; see `uncertainty`.
        ("cancelled_share", float),
        ("cancelled_up_to_mm2", float),
        ("shared_mm2", float),
        ("largest_error_mm", float),
        ("largest_noise_mm", float),
        ("usual_over_noise", float),
        ("noise_px", float),
        ("strain_px2", float),
        ("accepted", float),
    ]
)
SENSOR = np.dtype(
    [
        ("rotation", float, (3, 3)),
        ("translation", float, 3),
        ("pivot", float, 3),
        ("has_lens", int),
        ("optics", float, 15),  # `Optics.packed`. A pose sensor has only the gain, of all three.
        ("widest_squared", float),
        ("nearest_mm", float),
        ("weights", float, 3),
        ("noise", float, 3),  # variances
        ("image_error_size", float, (3, 2)),
        # Its part of the covariance: a step of the pose, then the optics or the target's scale.
        ("first_parameter", int),
        ("parameters", int),
    ]
)


class Packed(NamedTuple):
    """The first arguments of the kernels.

    Attributes:
        polynomials: (1 or 1 + sensors, powers, 3), for `Monomials.as_powers`: the robot's shift,
            and then any image error of each sensor.
        half_covariance: the lower triangle H for which H + H' is the covariance of the sensors'
            parameters.
    """

    mount: Records
    sensors: Records
    polynomials: Floats
    half_covariance: Floats


def packed(model: RigModel, on_wrist: bool) -> Packed:
    """Without what depends on the calibration's accuracy: weights, limits and shares."""
    names, robot, sizes = model.names_on(on_wrist), model.robot, model.correction_sizes
    mounts, box = np.zeros(1, (np.record, MOUNT)), robot.terms.box
    mount = mounts[0]
    mount["middle"], mount["axes"], mount["reach"] = box.middle_mm, box.axes, box.reach_mm
    mount["units_per_mm"], mount["fade_mm"] = box.units_per_mm, box.fade_mm
    mount["degree"], mount["saturating"] = robot.degrees[1], robot.terms.saturating
    mount["on_wrist"], mount["anchor"] = on_wrist, robot.anchor_mm
    mount["usual"] = np.eye(3) if robot.usual is None else robot.usual
    per_axis = np.array([sizes.twist, sizes.twist_with_joints]).reshape(2, 2, 2, 3).sum(axis=-1) / 3
    mount["turn_size"], mount["shift_size"] = per_axis[..., 0], per_axis[..., 1]

    as_powers = robot.terms.monomials.as_powers
    polynomials = np.zeros((1 + len(names) * bool(sizes.image), len(as_powers), 3))
    polynomials[0] = robot.power_basis[:-3, 3:] @ model.values[ROBOT_ERROR]
    mount["shifts"] = polynomials[0].any()
    sensors, columns, units = np.zeros(len(names), (np.record, SENSOR)), list[int](), list[float]()
    for index, name in enumerate(names):
        own_columns, own_units = _pack_sensor(model, name, sensors[index])
        sensors[index]["first_parameter"] = len(columns)
        columns += own_columns
        units += own_units
        if name in sizes.image:
            size = sizes.image[name].shape[1]
            error = model.values[model.sensors[name].names.image_error].reshape(size, -1)
            polynomials[1 + index, :, :size] = as_powers @ error.T
            sensors[index]["image_error_size"][:size] = sizes.image[name].T
    covariance = model.belief.covariance.take(columns, 0).take(columns, 1)
    for name, first, count in zip(
        names, sensors["first_parameter"], sensors["parameters"], strict=True
    ):
        if name in model.absorbed:
            own = slice(first, first + count)
            covariance[own, own] += model.absorbed[name][:count, :count]
    half = _lower_half(len(units)) * covariance * np.outer(units, units)
    return Packed(mounts, sensors, polynomials, half)


@cache
def _lower_half(size: int) -> Floats:
    return np.tri(size) - np.eye(size) / 2


def _pack_sensor(model: RigModel, name: str, record: Any) -> tuple[list[int], list[float]]:
    """Returns its columns of the belief, and the factors that take those to the kernel's units."""
    sensor, mount2cam, optics = model.sensors[name], model.mount2cam(name), model.optics(name)
    record["rotation"], record["translation"] = mount2cam.rotation, mount2cam.translation_mm
    record["pivot"] = sensor.pivot_mm
    noise = model.position_noise(name)
    record["noise"][: len(noise)] = noise**2
    if optics is None or not isinstance(sensor, CameraSensor):
        record["optics"][13] = 1 / sensor.scale(model.values)
        block, units = sensor.names.shape, [1.0]
    else:
        record["has_lens"], record["optics"] = True, optics.packed
        record["widest_squared"] = widest_radius(optics.lens) ** 2
        block, count = sensor.names.optics, OPTICS_SIZE if optics.depth else LENS_SIZE
        units = sensor.nominal.offset_units[:count].tolist()
    record["parameters"] = 6 + len(units)
    pose, other = (model.belief.columns[key].start for key in (sensor.names.pose, block))
    return [*range(pose, pose + 6), *range(other, other + len(units))], [1.0] * 6 + units


@compiled
def in_camera(sensor: Any, point: Vector) -> Vector:
    return plus(product(matrix(sensor.rotation), point), vector(sensor.translation))


@compiled
def powers_at(mount: Any, position: Vector, out: Rows) -> tuple[Lanes, Lanes]:
    """The faded powers of a position, as `CorrectionTerms` has them. Returns its `fading`."""
    along = product(matrix(mount.axes), minus(position, vector(mount.middle)))
    reach, per_mm = mount.reach, mount.units_per_mm
    near = held(along[0], reach[0]), held(along[1], reach[1]), held(along[2], reach[2])
    beyond_mm2 = dot(minus(along, near), minus(along, near))
    x, y, z = near[0] * per_mm[0], near[1] * per_mm[1], near[2] * per_mm[2]
    if mount.saturating:
        x, y, z = saturated(x), saturated(y), saturated(z)
    share, row = kept_share(beyond_mm2, mount.fade_mm), 0
    of_x = share
    for i in range(mount.degree + 1):
        of_xy = of_x
        for j in range(mount.degree + 1 - i):
            power = of_xy
            for _ in range(mount.degree + 1 - i - j if per_mm[2] else 1):
                store(out, row, power)
                power, row = power * z, row + 1
            of_xy = of_xy * y
        of_x = of_x * x
    return share, beyond_mm2


@compiled
def shift_variance(mount: Any, position: Vector, fading: tuple[Lanes, Lanes]) -> Lanes:
    """Per axis, of what all fixed cameras miss at a position beyond the recorded box."""
    off_plane = dot(vector(mount.axes[2]), minus(position, vector(mount.middle)))
    faded_mm2 = uncorrected_variance(mount.shift_size[0], fading[0], fading[1])
    return faded_mm2 + mount.may_be_mirrored * (2.0 * off_plane) * (2.0 * off_plane)


@compiled
def polynomial(polynomials: Floats, index: int, powers: Rows) -> Vector:
    """One of several (polynomials, powers, 3)."""
    total = zeros()
    for row in range(polynomials.shape[1]):
        factors = (
            splat(polynomials[index, row, 0]),
            splat(polynomials[index, row, 1]),
            splat(polynomials[index, row, 2]),
        )
        total = plus_times(total, load(powers, row), factors)
    return total
