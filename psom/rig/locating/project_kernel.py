"""Points to readings through a `RigModel`, compiled: points in the room, or on the target."""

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
    get,
    larger,
    splat,
    store,
    where,
)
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
from psom.rig.locating.psom_kernel import Codes
from psom.rig.locating.statuses import MISSING, NO_SOLUTION, UNCERTAIN
from psom.rig.locating.uncertainty import (
    after_correction,
    as_seen,
    cameras_variance,
    flange_variance,
    store_sensitivities,
)
from psom.rig.locating.vectors import (
    Vector,
    aligned_rows,
    combination,
    dot,
    either,
    is_finite,
    load_vector,
    minus,
    plus,
    product,
    read_block,
    store_vector,
    times,
    vector,
)
from psom.rig.model.correction import uncorrected_variance
from psom.rig.model.rig_model import RigModel
from psom.rig.solver.uncertainty import ROUND_ERROR

_SHAPE_TERMS = 7
_ALL_KEPT = 0.99  # A pose that keeps so much of the correction counts as among the recorded ones.


def scratch_size(model: Packed) -> int:
    rows = 3 * len(model.sensors) + max(model.polynomials.shape[1], _SHAPE_TERMS)
    return LANES * (rows + 3 * len(model.half_covariance) + 8)


def packed_target(model: RigModel, on_wrist: bool) -> Floats:
    """(1, 7, 3): `points_on_holder_mm` as a polynomial in 1, x, y, z, x², y² and xy."""
    x, y, z = probes = 100.0 * np.array(
        [[0, 1, 0, 0, -1, 0, 1], [0, 0, 1, 0, 0, -1, 1], np.eye(7)[3]]
    )
    terms = np.column_stack([x**0, x, y, z, x * x, y * y, x * y])
    return np.linalg.solve(terms, model.points_on_holder_mm(probes.T, on_wrist))[None]


@compiled
def _on_holder(target: Floats, point: Vector, powers: Rows) -> Vector:
    x, y, _ = point
    store(powers, 0, splat(1.0))
    store_vector(after(powers, 1), point)
    store_vector(after(powers, 4), (x * x, y * y, x * y))
    return polynomial(target, 0, powers)


@compiled
def _readings(sensor: Any, real: Vector) -> Vector:
    """Blank for a point that lies behind a camera, or where its lens's model has turned back."""
    local, optics = in_camera(sensor, real), sensor.optics
    if not sensor.has_lens:
        return times(splat(optics[13]), local)
    per_z = 1.0 / local[2]
    x, y = local[0] * per_z, local[1] * per_z
    u, v = distort(optics, x, y)[0]
    in_view = (local[2] > 0.0) & (x * x + y * y <= sensor.widest_squared)
    read = u + optics[2], v + optics[3], optics[13] * local[2] + optics[14]
    return either(in_view, read, (splat(np.nan), splat(np.nan), splat(np.nan)))


@compiled
def _in_image(sensor: Any, read: Vector) -> Mask:
    """A model does not know its images' size, but the principal point is near their middle."""
    if not sensor.has_lens:
        return is_finite(read[0])
    u, v = read[0] * (1 / sensor.optics[2]) - 1.0, read[1] * (1 / sensor.optics[3]) - 1.0
    return (u * u <= 1.0) & (v * v <= 1.0)


@compiled
def _variance_mm2(
    sensor: Any, half_covariance: Floats, real: Vector, fading: Any, sensitivities: Rows
) -> tuple[Lanes, Lanes]:
    """From its parameters, and from its faded image error, as shifts of the point that it sees."""
    zero, per_u, per_v, per_depth = splat(0.0), splat(1.0), splat(1.0), splat(1.0)
    if sensor.has_lens:
        depth = in_camera(sensor, real)[2]
        per_u, per_v = depth * (1 / sensor.optics[0]), depth * (1 / sensor.optics[1])
        per_depth = splat(1.0 * (sensor.noise[2] > 0))
    gains, faded_mm2 = ((per_u, zero, zero), (zero, per_v, zero), (zero, zero, per_depth)), zero
    store_sensitivities(sensor, real, gains, sensitivities)
    for axis in range(3):
        faded = uncorrected_variance(sensor.image_error_size[axis], fading[0], fading[1])
        faded_mm2 += faded * dot(gains[axis], gains[axis])
    first, by_axis = sensor.first_parameter, (per_u * per_u, per_v * per_v, per_depth)
    end = first + sensor.parameters
    return cameras_variance(half_covariance, sensitivities, first, end, by_axis), faded_mm2


@entry_point
@interpretable("points_mm", us_per_value=40)
def project_rows(
    mounts: Records,
    sensors: Any,
    polynomials: Floats,
    half_covariance: Floats,
    target: Floats,
    points_mm: Floats,
    flanges: Floats,
    out: Floats,
    codes: Codes,
    memory: Floats,
) -> None:
    """`out` (rows, sensors, 2 or 3) gets the readings. With `flanges`, the points are the target's.

    Outside the region where the target was seen, a row is judged by the least certain camera that
    has it in its image, or if none has, of all.
    """
    mount: Any = mounts[0]
    readings = aligned_rows(memory)
    powers = after(readings, 3 * len(sensors) + 1)
    spare = after(powers, max(polynomials.shape[1], _SHAPE_TERMS))
    for first in range(0, len(points_mm), LANES):
        count = read_block(points_mm, first, powers)
        point, fading = load_vector(powers), (splat(1.0), splat(0.0))
        if len(flanges):
            flange, held = flange_rows(flanges, first), _on_holder(target, point, powers)
            rotation, origin = flange_pose(flange)
            if mount.on_wrist:
                real = on_flange = combination(minus(held, origin), rotation)
            else:
                real, on_flange = plus(product(rotation, held), origin), held
            share, shared_mm2 = flange_variance(flange, minus(on_flange, vector(mount.anchor)))
            recorded = (share > _ALL_KEPT) & as_seen(mount, real)[0]
        else:
            fading = powers_at(mount, point, powers)
            real = plus(point, polynomial(polynomials, 0, powers)) if mount.shifts else point
            share = fading[0]
            shared_mm2 = shift_variance(mount, point, fading)
            recorded = as_seen(mount, point)[0]

        seen = share < 0.0
        for index in range(len(sensors)):
            read = _readings(sensors[index], real)
            if len(polynomials) > 1:
                read = plus(read, polynomial(polynomials, 1 + index, powers))
            store_vector(after(readings, 3 * index), read)
            seen = seen | is_finite(read[0])
        certain = recorded
        if any_lane(seen & ~recorded):
            in_image_mm2, anywhere_mm2 = splat(-1.0), splat(0.0)
            for index in range(len(sensors)):
                sensor, read = sensors[index], load_vector(after(readings, 3 * index))
                cameras_mm2, faded_mm2 = _variance_mm2(sensor, half_covariance, real, fading, spare)
                own_mm2 = faded_mm2 + after_correction(mount, ROUND_ERROR * cameras_mm2, share)
                in_image_mm2 = larger(where(_in_image(sensor, read), own_mm2, -1.0), in_image_mm2)
                anywhere_mm2 = larger(where(is_finite(read[0]), own_mm2, 0.0), anywhere_mm2)
            total_mm2 = where(in_image_mm2 < 0.0, anywhere_mm2, in_image_mm2)
            total_mm2 += 2 * ROUND_ERROR * (mount.shared_mm2 + shared_mm2)
            certain = recorded | (total_mm2 <= mount.largest_error_mm**2)

        code = where(seen, where(certain, mount.accepted, UNCERTAIN), NO_SOLUTION)
        store(powers, 0, where(is_finite(real[0] + real[1] + real[2]), code, MISSING))
        for lane in range(count):
            codes[first + lane] = int(get(powers, 0, lane))
        for index in range(len(sensors)):
            for axis in range(out.shape[2]):
                for lane in range(count):
                    out[first + lane, index, axis] = get(readings, 3 * index + axis, lane)
