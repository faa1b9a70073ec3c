"""The error to expect at one point, compiled.

To first order a located point is off by G (noise + J dθ) + robot's error, where G takes readings to
the point and J takes the cameras' parameters θ to readings. So its variance has three parts:

- The detections' noise, through this row's own G.
- The cameras': the trace of G J C J' G', with C their covariance from the fit. It grows beyond the
  distances and the parts of the image that the fit saw. Within those, the learned correction makes
  up for a share of it, since the two were fitted together.
- What all cameras share: the robot's repeatability, the tool's lever, and whatever correction has
  faded at this point.

The cameras' part costs more than all the rest of `locate`. So where the target was seen,
it is interpolated between its exact values at 3 x 3 x 3 nodes, if that is faithful.

`Mount` sets that share and the shared part so that the rows' mean over the recorded points is the
calibration's `expected_mm`, which comes from the whole covariance.
"""

from typing import Any

from psom.arrays import Floats
from psom.core.kernel.jit import compiled
from psom.core.kernel.lanes import (
    Lanes,
    Mask,
    Rows,
    after,
    any_lane,
    as_rows,
    get,
    load,
    smaller,
    splat,
)
from psom.rig.geometry.lens_models import LENS_SIZE
from psom.rig.geometry.projection import distort, per_optics_at
from psom.rig.locating.flange_kernel import KEPT_SHARE, SHIFT_VARIANCE, TURN_VARIANCE
from psom.rig.locating.layout import in_camera
from psom.rig.locating.vectors import (
    Matrix,
    Vector,
    combination,
    dot,
    load_vector,
    matrix,
    minus,
    plus,
    plus_times,
    product,
    store_vector,
    times,
    trace,
    vector,
    zeros,
)

_NO_VARIANCE = 1e-20  # of the total: only rounding


@compiled
def squared_mean_share(covariance: Matrix) -> Lanes:
    """As ROUND_ERROR, for any covariance. It is exact to 0.1% for a line, a disc and a ball."""
    x, y, z = covariance
    peaked = (dot(x, x) + dot(y, y) + dot(z, z)) / (trace(covariance) * trace(covariance))
    return 1.0 - peaked * (0.498 - 0.135 * peaked)


@compiled
def store_sensitivities(sensor: Any, point: Vector, gains: Matrix, out: Rows) -> None:
    """G J: how each of a sensor's parameters moves a point, if its readings do so by `gains`."""
    local, optics = in_camera(sensor, point), sensor.optics
    out, gain = after(out, 3 * sensor.first_parameter), splat(optics[13])
    if sensor.has_lens:
        per_z = 1.0 / local[2]
        x, y = local[0] * per_z, local[1] * per_z
        centred, (of_u, of_v), factors = distort(optics, x, y)
        along_x = times(per_z, plus_times(times(of_u[0], gains[0]), of_v[0], gains[1]))
        along_y = times(per_z, plus_times(times(of_u[1], gains[0]), of_v[1], gains[1]))
        along_z = minus(times(gain, gains[2]), plus_times(times(x, along_x), y, along_y))
        u = per_optics_at(optics, 0, x, y, centred[0], factors)
        v = per_optics_at(optics, 1, x, y, centred[1], factors)
        for offset in range(LENS_SIZE):
            moved = plus_times(times(u[offset], gains[0]), v[offset], gains[1])
            store_vector(after(out, 3 * (6 + offset)), moved)
        if sensor.parameters > 6 + LENS_SIZE:
            store_vector(after(out, 3 * (6 + LENS_SIZE)), times(gain * local[2], gains[2]))
            store_vector(after(out, 3 * (7 + LENS_SIZE)), gains[2])
        else:  # Any depth is that of an object's pose, which was found through this very lens.
            zoom, aspect = after(out, 3 * 6), after(out, 3 * 7)
            store_vector(zoom, plus_times(load_vector(zoom), local[2] * (-1 / optics[0]), gains[2]))
            store_vector(aspect, plus_times(load_vector(aspect), local[2] * -0.5, gains[2]))
    else:
        along_x = times(gain, gains[0])
        along_y = times(gain, gains[1])
        along_z = times(gain, gains[2])
        store_vector(
            after(out, 18), combination(minus(zeros(), local), (along_x, along_y, along_z))
        )
    lever = product(matrix(sensor.rotation), minus(point, vector(sensor.pivot)))
    store_vector(out, minus(times(lever[1], along_z), times(lever[2], along_y)))
    store_vector(after(out, 3), minus(times(lever[2], along_x), times(lever[0], along_z)))
    store_vector(after(out, 6), minus(times(lever[0], along_y), times(lever[1], along_x)))
    store_vector(after(out, 9), along_x)
    store_vector(after(out, 12), along_y)
    store_vector(after(out, 15), along_z)


@compiled
def cameras_variance(
    half: Floats, sensitivities: Rows, first: int, end: int, noise: Vector
) -> Lanes:
    """The trace of G J C J' G', over a range of the parameters, from `Packed.half_covariance`.

    `noise` is the point's variance along each axis. An axis without any, as across a level, has no
    gains and is skipped. It takes four rows of C at a time, as loading costs more than multiplying.
    """
    total, size, least = splat(0.0), len(half), _NO_VARIANCE * (noise[0] + noise[1] + noise[2])
    for axis in range(3):
        if not any_lane(noise[axis] > least):
            continue
        along = after(sensitivities, axis)
        for last in range(end - 1, first - 1, -4):
            of_a, of_b = as_rows(half, size * last), as_rows(half, size * max(last - 1, first))
            of_c = as_rows(half, size * max(last - 2, first))
            of_d = as_rows(half, size * max(last - 3, first))
            a, b, c, d = splat(0.0), splat(0.0), splat(0.0), splat(0.0)
            for column in range(first, last + 1):
                each = load(along, 3 * column)
                a, b = a + get(of_a, 0, column) * each, b + get(of_b, 0, column) * each
                c, d = c + get(of_c, 0, column) * each, d + get(of_d, 0, column) * each
            total += a * load(along, 3 * last)
            if last - 1 >= first:
                total += b * load(along, 3 * (last - 1))
            if last - 2 >= first:
                total += c * load(along, 3 * (last - 2))
            if last - 3 >= first:
                total += d * load(along, 3 * (last - 3))
    return 2.0 * total


@compiled
def as_seen(mount: Any, point: Vector) -> tuple[Mask, Lanes]:
    """Whether a point is in the seen region, and there the cameras' variance over the noise's."""
    to_seen, terms, ratio = mount.to_seen, mount.cameras_over_noise, splat(0.0)
    scale = 1.0 / (dot(vector(to_seen[3]), point) + to_seen[3, 3])
    x, y, z = times(scale, plus(product(matrix(to_seen), point), vector(to_seen[:, 3])))
    for i in range(3):
        plane = splat(0.0)
        for j in range(3):
            plane = plane * y + ((terms[i, j, 0] * z + terms[i, j, 1]) * z + terms[i, j, 2])
        ratio = ratio * x + plane
    return (x * x <= 1.0) & (y * y <= 1.0) & (z * z <= 1.0), ratio * ratio


@compiled
def after_correction(mount: Any, cameras_mm2: Lanes, kept_share: Lanes) -> Lanes:
    """The cameras' variance, less what the part of the correction that is kept makes up for."""
    covered_mm2 = smaller(cameras_mm2, kept_share * kept_share * mount.cancelled_up_to_mm2)
    return cameras_mm2 - mount.cancelled_share * covered_mm2


@compiled
def flange_variance(flange: Rows, lever: Vector) -> tuple[Lanes, Lanes]:
    """The kept share of the flange's correction, and per axis the variance left at a lever."""
    turned_mm2 = load(flange, TURN_VARIANCE) * dot(lever, lever) * (2 / 3)
    return load(flange, KEPT_SHARE), load(flange, SHIFT_VARIANCE) + turned_mm2
