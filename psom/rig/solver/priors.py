"""What is believed of a camera before any data, as blocks and scales for the solver."""

from collections.abc import Mapping

import numpy as np

from psom.rig.geometry.poses import Pose, unit
from psom.rig.geometry.workspace import Span
from psom.rig.solver.blocks import Block, Scale
from psom.rig.solver.measurement import Sensor, Sightings
from psom.rig.solver.robust import LEAST_NOISE, noise_from_median

# The standard deviations of OPTICS_SIZE offsets. The focal length and the principal point start
# from a rough guess. Ones stand for the parts whose size the data decide, by _LENS_SCALES.
_UNKNOWN_OPTICS = np.array([0.7, 1, 0.25, 0.25, 1, 1, 1, 1, 0.5, 0.1, 100])
# Per part: the offsets that it scales, its size in machine-vision lenses, and the log's spread.
_LENS_SCALES = {
    "aspect": ([1], 0.003, 2.0),
    "radial": ([4, 5, 8], 0.05, 2.0),
    "higher radial": ([5, 8], 0.7, 1.0),
    "tangential": ([6, 7], 5e-4, 1.5),
}
# What a careful calibration with a board leaves uncertain. The data scale it as a whole.
_GIVEN_OPTICS = np.array([3e-3, 5e-4, 3e-3, 3e-3, 5e-3, 0.01, 3e-4, 3e-4, 0.01, 0.1, 100])
_GIVEN_LOG_SD = 1.5
_HEAD_ON_ZOOM_SD = 0.05
# A fit starts with wide priors: narrowing one is safe, but a narrow one can trap the fit.
WIDE_START = 4.0

_ALIKE_NOISE_LOG_SD = 0.3  # of one camera's noise about that of all; it matters for few rows only
_ANY_NOISE_LOG_SD = 30.0
_LEAST_TURN_NOISE = 1e-6  # rad

# The moves that a camera makes about its centre, as standard deviations of the turn in rad and of
# the shift in distances to the target: a touch, a knock, a tripod that slid, and one carried.
MOVES_SD = np.repeat([[0.004, 0.0005], [0.025, 0.003], [0.05, 0.04], [0.2, 0.2]], 3, axis=1)


def optics_prior(sensor: Sensor, given: bool = False) -> tuple[Block, dict[str, Scale]]:
    """For the offsets from the sensor's optics, which are a first guess or a `given` lens."""
    assert sensor.optics is not None
    used = np.ones(len(_UNKNOWN_OPTICS))
    used[6:8], used[9:] = not sensor.optics.lens.fisheye, bool(sensor.optics.depth)
    if given:
        name = f"{sensor.name}.given lens"
        block = Block.zero(used * _GIVEN_OPTICS, {name: np.arange(len(used)) < 9})
        return block, {name: Scale(1.0, 1.0, _GIVEN_LOG_SD)}
    powers, scales = {}, {}
    for part, (offsets, usual, log_sd) in _LENS_SCALES.items():
        powers[name := f"{sensor.name}.{part}"] = np.isin(np.arange(len(used)), offsets)
        scales[name] = Scale(usual * WIDE_START ** (log_sd / 2), usual, log_sd)
    return Block.zero(used * _UNKNOWN_OPTICS, powers), scales


def held_if_head_on(lens: Block, sensor: Sensor, span: Span, pivot2cam: Pose) -> Block:
    """A lens's prior, with less freedom to zoom if the seen points `span` a plane seen head-on.

    Such a plane fits any focal length, and noise would pull that to zero and the camera
    down onto the plane. So it may leave its first guess only as far as the plane is tilted.
    """
    if span.ndim != 2 or sensor.optics is None or sensor.optics.depth:
        return lens
    sine_of_tilt = float(np.linalg.norm(span.axes @ unit(pivot2cam.origin_mm)))
    zoom_sd = min(lens.sd[0], max(sine_of_tilt, _HEAD_ON_ZOOM_SD))
    return lens._replace(sd=np.append(zoom_sd, lens.sd[1:]))


def noise_priors(term: Sightings, values: Mapping[str, object]) -> dict[str, Scale]:
    """A sensor's noises, which start as large as its residuals at these values."""
    sensor, residuals, scales = term.sensor, term.residuals(values), {}
    for name, part in sensor.parts:
        in_pixels = sensor.optics is not None and name == sensor.names.noise
        turn = sensor.optics is None and name == sensor.names.second_noise
        least = _LEAST_TURN_NOISE if turn else LEAST_NOISE
        start = max(noise_from_median(residuals[..., part]), least)
        log_sd, pool = (_ALIKE_NOISE_LOG_SD, "pixels") if in_pixels else (_ANY_NOISE_LOG_SD, "")
        scales[name] = Scale(start, start, log_sd, least, pool=pool)
    return scales


def decaying(name: str, degrees: np.ndarray) -> tuple[dict[str, np.ndarray], dict[str, Scale]]:
    """Powers and scales by which the terms of a Taylor series fade beyond degree 2."""
    powers = {f"{name} cubic": degrees > 2, f"{name} decay": np.maximum(degrees - 3, 0)}
    return powers, dict.fromkeys(powers, Scale(0.4, 0.3, 1.0, 0.02, 1.0))
