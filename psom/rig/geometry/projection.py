"""The one projection with its Jacobians, compiled.

With (x, y) on the plane z = 1 and r² = x² + y²,

    u = fx (x g + 2 p1 x y + p2 (r² + 2 x²)) + cx,      v likewise,

where g = (1 + k1 r² + k2 r⁴ + k3 r⁶) / (1 + k4 r² + k5 r⁴ + k6 r⁶) for Brown's model. For a fisheye
(Kannala and Brandt, 2006), g = t (1 + k1 t² + k2 t⁴ + k3 t⁶ + k4 t⁸) / r, with t = atan r.
"""

from typing import Any

import numpy as np

from psom.arrays import Floats
from psom.core.kernel.jit import compiled, interpretable
from psom.core.kernel.lanes import independent, sqrt
from psom.core.kernel.trigonometry import atan
from psom.rig.geometry.lens_models import LENS_SIZE, OPTICS_SIZE


@compiled
def distort(optics: Floats, x: Any, y: Any) -> tuple[Any, Any, Any]:
    """The lens at a point on the plane z = 1, given as numbers or as lanes.

    Returns (u, v) from the principal point, the derivatives ((du/dx, du/dy), (dv/dx, dv/dy)), and
    the factors (base, s) of g = base * polynomial(s), which `per_optics_at` takes.
    """
    fx, fy, k1, k2, p1, p2 = optics[0], optics[1], optics[4], optics[5], optics[6], optics[7]
    k3, k4, k5, k6 = optics[8], optics[9], optics[10], optics[11]
    r2 = x * x + y * y
    # The slope is dg / d(r²).
    if optics[12] > 0:
        r = sqrt(r2 + 1e-12)
        base = atan(r) / r
        s = base * base * r2
        poly = 1.0 + s * (k1 + s * (k2 + s * (k3 + s * k4)))
        along = 1.0 + s * (3 * k1 + s * (5 * k2 + s * (7 * k3 + s * (9 * k4))))
        slope = (along / (1.0 + r * r) - base * poly) / (2.0 * r * r)
    else:
        s, base = r2, 1.0 + r2 * (k4 + r2 * (k5 + r2 * k6))
        poly = 1.0 + s * (k1 + s * (k2 + s * k3))
        slope = k1 + s * (2 * k2 + s * (3 * k3))
        if k4 or k5 or k6:
            base = 1.0 / base
            slope = base * (slope - poly * base * (k4 + s * (2 * k5 + s * (3 * k6))))
    g, xy = base * poly, x * y
    u = fx * (x * g + 2 * p1 * xy + p2 * (r2 + 2.0 * x * x))
    v = fy * (y * g + 2 * p2 * xy + p1 * (r2 + 2.0 * y * y))
    across = 2.0 * (slope * xy + p1 * x + p2 * y)
    of_u = fx * (g + 2.0 * slope * x * x + 2 * p1 * y + 6 * p2 * x), fx * across
    of_v = fy * across, fy * (g + 2.0 * slope * y * y + 2 * p2 * x + 6 * p1 * y)
    return (u, v), (of_u, of_v), (base, s)


@compiled
def per_optics_at(optics: Floats, axis: int, x: Any, y: Any, centred: Any, factors: Any) -> Any:
    """The derivatives of u (axis 0) or v along the first LENS_SIZE offsets, from `distort`."""
    focal, own, zero = optics[axis], y if axis else x, 0.0 * x
    radial, s = focal * own * factors[0] * factors[1], factors[1]
    mixed, square = 2 * focal * x * y, focal * (x * x + y * y + 2.0 * own * own)
    zoom, k2 = centred * (1 / optics[0]), radial * s
    if axis:
        return zoom, centred, zero, zero + 1.0, radial, k2, square, mixed, k2 * s
    return zoom, zero, zero + 1.0, zero, radial, k2, mixed, square, k2 * s


@compiled
@interpretable("readings", us_per_value=0.04, us_per_call=140)
def project_into(
    optics: Floats,
    rotation: Floats,
    shift: Floats,
    points: Floats,
    readings: Floats,
    jacobian: Floats,
) -> None:
    """`Optics.linearised`, for compiled callers."""
    gain, per_optics = optics[13], jacobian.shape[3] >= 6 + OPTICS_SIZE
    for pose in independent(len(readings), 1):
        own = pose if len(points) > 1 else 0
        for n in independent(readings.shape[1]):
            px, py, pz = points[own, n, 0], points[own, n, 1], points[own, n, 2]
            tx = rotation[pose, 0, 0] * px + rotation[pose, 0, 1] * py + rotation[pose, 0, 2] * pz
            ty = rotation[pose, 1, 0] * px + rotation[pose, 1, 1] * py + rotation[pose, 1, 2] * pz
            tz = rotation[pose, 2, 0] * px + rotation[pose, 2, 1] * py + rotation[pose, 2, 2] * pz
            x, y, z = tx + shift[pose, 0], ty + shift[pose, 1], tz + shift[pose, 2]
            # A trial pose may put a point behind the camera. Its pixel must be finite and far off.
            z = np.maximum(z, 1e-3 * (abs(x) + abs(y) + abs(z)) + 1e-12)
            x, y = x / z, y / z
            centred, slopes, factors = distort(optics, x, y)
            for axis in range(readings.shape[2]):
                if axis == 2:
                    readings[pose, n, 2] = gain * z + optics[14]
                    dx, dy, dz = 0.0, 0.0, gain
                    if per_optics:
                        jacobian[pose, n, 2, 15], jacobian[pose, n, 2, 16] = gain * z, 1.0
                else:
                    readings[pose, n, axis] = centred[axis] + optics[2 + axis]
                    dx, dy = slopes[axis][0] / z, slopes[axis][1] / z
                    dz = -dx * x - dy * y
                    if per_optics:
                        along = per_optics_at(optics, axis, x, y, centred[axis], factors)
                        for offset in range(LENS_SIZE):
                            jacobian[pose, n, axis, 6 + offset] = along[offset]
                if jacobian.shape[3]:
                    jacobian[pose, n, axis, 0] = ty * dz - tz * dy
                    jacobian[pose, n, axis, 1] = tz * dx - tx * dz
                    jacobian[pose, n, axis, 2] = tx * dy - ty * dx
                    jacobian[pose, n, axis, 3] = dx
                    jacobian[pose, n, axis, 4] = dy
                    jacobian[pose, n, axis, 5] = dz
