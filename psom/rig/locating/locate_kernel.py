"""Readings to positions through a `RigModel`, compiled: one path for every kind of rig.

Once a pixel is undistorted, each reading is a linear equation in the point: a pixel gives two
planes through its ray, a depth one across it, and a pose sensor three. The point is their
least-squares solution in the readings' own units, on a plane if it is known to lie on one. The
learned corrections and the pixels' scale depend on the point, but only slightly, so a few repeats
settle them.
"""

import math
from typing import Any

import numpy as np

from psom.arrays import Floats, Integers
from psom.core.kernel.jit import compiled, entry_point, interpretable
from psom.core.kernel.lanes import (
    LANES,
    Lanes,
    Mask,
    Rows,
    after,
    any_lane,
    get,
    larger,
    load,
    smaller,
    splat,
    sqrt,
    store,
    where,
)
from psom.core.kernel.trigonometry import sin_cos
from psom.rig.geometry.lens_models import WIDEST_START_RAD
from psom.rig.geometry.projection import distort
from psom.rig.locating.flange_kernel import flange_pose, flange_rows
from psom.rig.locating.layout import (
    Packed,
    Records,
    in_camera,
    polynomial,
    powers_at,
    shift_variance,
)
from psom.rig.locating.psom_kernel import EXPECTED, JOINTS, RESIDUAL, Codes, mapped_inside
from psom.rig.locating.statuses import DISAGREE, MISSING, NO_SOLUTION, UNCERTAIN, largest_residual
from psom.rig.locating.uncertainty import (
    after_correction,
    as_seen,
    cameras_variance,
    flange_variance,
    squared_mean_share,
    store_sensitivities,
)
from psom.rig.locating.vectors import (
    Matrix,
    Vector,
    aligned_rows,
    combination,
    dot,
    either,
    inverse,
    inverse_across,
    is_finite,
    load_vector,
    matrix,
    minus,
    plus,
    plus_square,
    plus_times,
    product,
    read_block,
    store_vector,
    times,
    trace,
    vector,
    write_block,
    zeros,
)
from psom.rig.model.correction import uncorrected_variance
from psom.rig.solver.uncertainty import ROUND_ERROR

# An output of so few columns gets the position alone; or, for `Mount`, the squared mean errors from
# the noise and from the cameras.
POSITION_ONLY, VARIANCES_ONLY = 3, 2

_MOST_STEPS = 20
_UNDISTORTED_PX = 0.05  # Newton's last step starts this close, and leaves about its square.
# A sensor's rows of scratch: its ray, its image error, and for each reading an equation. That is a
# vector, a value and a weight, where the weight is zero for a blank.
_RAY, _IMAGE_ERROR, _EQUATIONS, _VALUE, _WEIGHT, _EQUATION_ROWS, _SENSOR_ROWS = 0, 2, 5, 3, 4, 5, 20


def scratch_size(model: Packed, joints: int, width: int) -> int:
    rows = width + _SENSOR_ROWS * len(model.sensors) + model.polynomials.shape[1]
    return LANES * (rows + 3 * len(model.half_covariance) + joints + 16)


@compiled
def _undistorted(sensor: Any, u: Lanes, v: Lanes, ray: Rows, afresh: bool) -> tuple[Any, Mask]:
    """Newton's method, from the principal point. Returns the lens's slopes, and where it holds."""
    optics = sensor.optics
    x, y = load(ray, 0), load(ray, 1)
    if afresh:
        x, y = u * (1 / optics[0]), v * (1 / optics[1])
        if optics[12] > 0:
            angle = sqrt(x * x + y * y + 1e-24)
            sin, cos = sin_cos(smaller(angle, WIDEST_START_RAD))
            outward = sin / (cos * angle)
        else:  # Undoing the first order of a barrel saves a step, and stays short of any fold.
            outward = 1.0 + max(optics[9] - optics[4], 0.0) * (x * x + y * y)
        x, y = x * outward, y * outward
    steps_left = _MOST_STEPS
    while True:
        centred, slopes, _ = distort(optics, x, y)
        (ux, uy), (vx, vy) = slopes
        du, dv, scale = u - centred[0], v - centred[1], 1.0 / (ux * vy - uy * vx)
        x = x + scale * (vy * du - uy * dv)
        y = y + scale * (ux * dv - vx * du)
        steps_left = steps_left - 1
        far = du * du + dv * dv > _UNDISTORTED_PX**2
        if not steps_left or not any_lane(far):
            break
    holds = ~far & (x * x + y * y <= sensor.widest_squared)
    store(ray, 0, where(holds, x, 0.0))
    store(ray, 1, where(holds, y, 0.0))
    return slopes, holds


@compiled
def _store_equation(
    sensor: Any, axis: int, local: Vector, value: Lanes, known: Mask, out: Rows
) -> None:
    """local · (the point in the camera's frame) = value, as an equation in the mount's frame."""
    out, local = after(out, _EQUATIONS + _EQUATION_ROWS * axis), either(known, local, zeros())
    store_vector(out, combination(local, matrix(sensor.rotation)))
    store(out, _VALUE, where(known, value, 0.0) - dot(local, vector(sensor.translation)))
    store(out, _WEIGHT, where(known, sensor.weights[axis], 0.0))


@compiled
def _store_equations(
    sensor: Any, size: int, seen: Rows, near: Vector, afresh: bool, out: Rows
) -> tuple[Lanes, bool]:
    """Returns how many readings were given, and whether any equation depends on the point `near`.

    A pixel's equations still lack the factor 1 / depth.
    """
    zero, optics = splat(0.0), sensor.optics
    read, gain = minus(load_vector(seen), load_vector(after(out, _IMAGE_ERROR))), splat(optics[13])
    if not sensor.has_lens:
        known = is_finite(read[0] + read[1] + read[2])
        axes = (gain, zero, zero), (zero, gain, zero), (zero, zero, gain)
        for axis in range(3):
            _store_equation(sensor, axis, axes[axis], read[axis], known, out)
        return where(known, 3.0, zero), False
    given = is_finite(read[0]), is_finite(read[1])
    count, blank = where(given[0], 1.0, zero) + where(given[1], 1.0, zero), (zero, zero)
    halved = any_lane((count > 0.5) & (count < 1.5))
    if halved:  # The lens mixes u and v, so the blank one is taken from the point so far.
        local = in_camera(sensor, near)
        blank = distort(optics, local[0] / local[2], local[1] / local[2])[0]
    u = where(given[0], read[0] - optics[2], blank[0])
    v = where(given[1], read[1] - optics[3], blank[1])
    slopes, holds = _undistorted(sensor, u, v, after(out, _RAY), afresh)
    for axis in range(2):
        per_x, per_y = slopes[axis]
        per_z = zero - per_x * load(out, _RAY) - per_y * load(out, _RAY + 1)
        _store_equation(sensor, axis, (per_x, per_y, per_z), zero, given[axis] & holds, out)
    if size == 3:
        deep = is_finite(read[2]) & (load(seen, 2) > 0.0)  # Cameras write 0 for no depth.
        _store_equation(sensor, size - 1, (zero, zero, gain), read[2] - optics[14], deep, out)
        count += where(deep, 1.0, zero)
    return count, halved


@compiled
def _equation(sensor: Any, own: Rows, axis: int, per_depth: Lanes) -> tuple[Vector, Lanes, Lanes]:
    """Its vector and its value, weighted and in the reading's units, and its weight."""
    rows = after(own, _EQUATIONS + _EQUATION_ROWS * axis)
    factor = weight = load(rows, _WEIGHT)
    if sensor.has_lens and axis < 2:
        factor = weight * per_depth
    return times(factor, load_vector(rows)), factor * load(rows, _VALUE), weight


@compiled
def _intersection(
    sensors: Any, columns: Integers, state: Rows, near: Vector, plane: Any, on_plane: bool
) -> tuple[Vector, Matrix, Lanes]:
    """The point, its covariance for unit weighted noise, and how much a shared error moves it.

    The last is in axes: 3, or on a plane what the slide along the rays makes of its height.
    """
    normal, pull = (zeros(), zeros(), zeros()), zeros()
    for index in range(len(sensors)):
        sensor, own = sensors[index], after(state, _SENSOR_ROWS * index)
        per_depth = 1.0 / in_camera(sensor, near)[2]
        for axis in range(columns[index, 1]):
            row, value, _ = _equation(sensor, own, axis, per_depth)
            normal, pull = plus_square(normal, row), plus_times(pull, value, row)
    if not on_plane:
        covariance = inverse(normal)
        return product(covariance, pull), covariance, splat(3.0)
    upward, height = plane
    covariance = inverse_across(normal, upward)
    rise = minus(upward, product(covariance, product(normal, upward)))  # per mm of height
    return plus_times(product(covariance, pull), height, rise), covariance, 1.0 + dot(rise, rise)


@compiled
def _gain(
    sensor: Any, own: Rows, axis: int, size: int, per_depth: Lanes, covariance: Matrix
) -> Vector:
    """How one reading moves the point."""
    if axis >= size:
        return zeros()
    row, _, weight = _equation(sensor, own, axis, per_depth)
    return times(weight, product(covariance, row))


@compiled
def _fit_of(
    sensors: Any, columns: Integers, state: Rows, real: Vector
) -> tuple[Lanes, Lanes, Mask]:
    """The squared residual, how many readings were used, and whether a sensor cannot see there."""
    squares, used = splat(0.0), splat(0.0)
    unseen = used > 0.0
    for index in range(len(sensors)):
        sensor, own = sensors[index], after(state, _SENSOR_ROWS * index)
        local = in_camera(sensor, real)
        per_depth, too_near = 1.0 / local[2], dot(local, local) < sensor.nearest_mm**2
        if sensor.has_lens:
            too_near = too_near | (per_depth < 0.0)
        for axis in range(columns[index, 1]):
            row, value, weight = _equation(sensor, own, axis, per_depth)
            squares += (dot(row, real) - value) * (dot(row, real) - value)
            used += where(weight > 0.0, 1.0, 0.0)
            unseen = unseen | ((weight > 0.0) & too_near)
    return squares, used, unseen


@compiled
def _variances(
    sensors: Any,
    columns: Integers,
    state: Rows,
    real: Vector,
    covariance: Matrix,
    fading: tuple[Lanes, Lanes],
    exactly: bool,
    sensitivities: Rows,
) -> tuple[Matrix, Lanes]:
    """The point's covariance from noise, and its variance from image errors that have faded.

    If the cameras' variance is wanted `exactly`, it also stores the sensitivities for that.
    """
    noise, faded_mm2 = (zeros(), zeros(), zeros()), splat(0.0)
    for index in range(len(sensors)):
        sensor, own, size = sensors[index], after(state, _SENSOR_ROWS * index), columns[index, 1]
        per_depth = 1.0 / in_camera(sensor, real)[2]
        gains = (
            _gain(sensor, own, 0, size, per_depth, covariance),
            _gain(sensor, own, 1, size, per_depth, covariance),
            _gain(sensor, own, 2, size, per_depth, covariance),
        )
        if exactly:
            store_sensitivities(sensor, real, gains, sensitivities)
        for axis in range(size):
            gain = gains[axis]
            noise = plus_square(noise, times(splat(math.sqrt(sensor.noise[axis])), gain))
            faded = uncorrected_variance(sensor.image_error_size[axis], fading[0], fading[1])
            faded_mm2 += faded * dot(gain, gain)
    return noise, faded_mm2


@entry_point
@interpretable("readings", us_per_value=80)
def locate_rows(
    mounts: Records,
    sensors: Records,
    polynomials: Floats,
    half_covariance: Floats,
    joint_map: Floats,
    columns: Integers,
    readings: Floats,
    planes: Floats,
    flanges: Floats,
    out: Floats,
    codes: Codes,
    memory: Floats,
) -> tuple[int, int, float]:
    """Returns the first three values of the rows' `Verdict`.

    Args:
        columns: (sensors, 2), the first of each sensor's columns of `readings`, and their number.
        planes: none, one for all rows, or one each; a unit normal in the base, and a height.
        flanges: for wrist cameras, from a `flange_function`.
    """
    mount: Any = mounts[0]
    results = aligned_rows(memory)
    seen = after(results, max(out.shape[1], JOINTS))
    state = after(seen, readings.shape[1] + 1)
    powers = after(state, _SENSOR_ROWS * len(sensors))
    spare = after(powers, polynomials.shape[1])
    checked, disagreeing, strain, on_plane = 0, 0, 0.0, len(planes) > 0
    as_tabled = on_plane == mount.tabled_on_plane and columns[:, 1].sum() == mount.tabled_readings
    for first in range(0, len(readings), LANES):
        count, flange = read_block(readings, first, seen), flange_rows(flanges, first)
        upward, height, given = zeros(), splat(0.0), splat(0.0)
        if on_plane:
            read_block(planes, first if len(planes) > 1 else 0, spare)
            upward, height = load_vector(spare), load(spare, 3)
            if mount.on_wrist:
                rotation, origin = flange_pose(flange)
                upward, height = combination(upward, rotation), height - dot(upward, origin)

        # `position` is in the robot's own terms. Sent there, the target is at `real`.
        at, shift, fading = vector(sensors[0].pivot), zeros(), (splat(1.0), splat(0.0))
        for index in range(len(sensors)):
            store_vector(after(state, _SENSOR_ROWS * index + _IMAGE_ERROR), zeros())
        step, unsettled_equations = 0, True
        while True:
            near = plus(at, shift)
            if unsettled_equations:
                given, unsettled_equations = splat(1.0 * on_plane), len(polynomials) > 1
                for index in range(len(sensors)):
                    own, size = after(state, _SENSOR_ROWS * index), columns[index, 1]
                    if size:
                        read = after(seen, columns[index, 0])
                        more, depend = _store_equations(
                            sensors[index], size, read, near, step == 0, own
                        )
                        given, unsettled_equations = given + more, unsettled_equations or depend
            plane = upward, height + dot(upward, shift)
            real, covariance, shared_axes = _intersection(
                sensors, columns, state, near, plane, on_plane
            )
            position = minus(real, shift)
            change_mm2 = dot(minus(position, at), minus(position, at))
            # A row that has settled stays as it is, so its answer does not depend on the others.
            moving = is_finite(change_mm2) & (change_mm2 > (mount.settled_mm2 if step else -1.0))
            step += 1
            if step == _MOST_STEPS or not any_lane(moving):
                break
            at = either(moving, position, at)
            if not mount.on_wrist:
                fading = powers_at(mount, at, powers)
                shift = polynomial(polynomials, 0, powers) if mount.shifts else shift
                for index in range(len(polynomials) - 1):
                    error = polynomial(polynomials, 1 + index, powers)
                    store_vector(after(state, _SENSOR_ROWS * index + _IMAGE_ERROR), error)

        share = fading[0]
        shared_mm2 = shift_variance(mount, position, fading)
        if mount.on_wrist:
            rotation, origin = flange_pose(flange)
            position = plus(product(rotation, real), origin)
            given = where(is_finite(origin[0] + origin[1] + origin[2]), given, 0.0)
            share, shared_mm2 = flange_variance(flange, minus(real, vector(mount.anchor)))
        squares, used, unseen = _fit_of(sensors, columns, state, real)
        freedom = used + (1.0 * on_plane - 3.0)
        solved = (freedom >= 0.0) & is_finite(dot(position, position)) & ~(unseen | moving)
        position = either(solved, position, (splat(np.nan), splat(np.nan), splat(np.nan)))
        store_vector(results, position)
        if out.shape[1] == POSITION_ONLY:
            write_block(results, first, out)
            continue

        tabled, over_noise = as_seen(mount, real)
        tabled = tabled & (used >= (mount.tabled_readings if as_tabled else np.inf))
        exactly = any_lane(solved & ~tabled)
        noise, faded_mm2 = _variances(
            sensors, columns, state, real, covariance, fading, exactly, spare
        )
        to_mean = squared_mean_share(noise)
        noise_mm2 = to_mean * trace(noise)
        cameras_mm2 = over_noise * noise_mm2
        if exactly:
            by_axis = noise[0][0], noise[1][1], noise[2][2]
            exact = cameras_variance(half_covariance, spare, 0, len(half_covariance), by_axis)
            cameras_mm2 = where(tabled, cameras_mm2, to_mean * exact)
        if out.shape[1] == VARIANCES_ONLY:
            store(results, 0, where(solved, noise_mm2, np.nan))
            store(results, 1, cameras_mm2)
            write_block(results, first, out)
            continue

        own_mm2 = noise_mm2 + to_mean * faded_mm2
        own_mm2 += after_correction(mount, cameras_mm2, share)
        total_mm2 = own_mm2 + ROUND_ERROR * shared_axes * (mount.shared_mm2 + shared_mm2)
        expected_mm = sqrt(total_mm2)
        # Where the model is less sure, the cameras may disagree by as much more. An error that they
        # share shows only against a plane.
        unsure = (total_mm2 if on_plane else own_mm2) / (noise_mm2 * mount.usual_over_noise)
        judged = where(solved, squares / larger(unsure, 1.0), np.inf)
        largest_px = largest_residual(mount.noise_px, freedom)
        agree = (freedom < 0.5) | (judged <= largest_px * largest_px)

        certain = expected_mm <= mount.largest_error_mm
        if not on_plane:
            certain = certain & (noise_mm2 <= mount.largest_noise_mm**2)
        code = where(certain, mount.accepted, UNCERTAIN)
        code = where(solved, where(agree, code, DISAGREE), NO_SOLUTION)
        store(results, RESIDUAL, where(solved, sqrt(squares), np.nan))
        store(results, EXPECTED, where(solved, expected_mm, np.nan))
        store(state, 0, where(given < 3.0, MISSING, code))
        for lane in range(count):
            codes[first + lane] = int(get(state, 0, lane))
        if len(joint_map):
            joints = after(results, JOINTS)
            inside = mapped_inside(joint_map, results, state, joints)
            for joint in range(out.shape[1] - JOINTS):
                store(joints, joint, where(inside, load(joints, joint), np.nan))
        write_block(results, first, out)

        is_checked = (freedom > 0.5) & (given >= 3.0)
        if any_lane(is_checked):
            strained = where(agree, judged / (freedom * mount.strain_px2), -1.0)
            store(state, 0, where(is_checked, strained, np.nan))
            for lane in range(count):
                added = get(state, 0, lane)
                checked, disagreeing = checked + (not math.isnan(added)), disagreeing + (added < 0)
                strain += added if added > 0 else 0.0
    return checked, disagreeing, strain
