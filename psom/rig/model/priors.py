"""What is believed of cameras, targets and robots before any data, as unknowns for the solver."""

from collections.abc import Collection, Sequence

import numpy as np

from psom.arrays import Floats, Integers
from psom.rig.geometry.poses import Pose, unit
from psom.rig.geometry.workspace import Span
from psom.rig.model.measurement import POSE_ERROR, ROBOT_ERROR, Sightings
from psom.rig.model.robot_errors import TURN_DEGREE, RobotErrors
from psom.rig.model.sensors import CameraSensor, Sensor
from psom.rig.model.targets import SHAPE_SIZE
from psom.rig.solver.blocks import Block, Scale, Unknowns, Values
from psom.rig.solver.robust import noise_from_median
from psom.rig.thresholds import LEAST_NOISE

# Each kind of error: its usual size, and the spread of that size's log. The data set the real size.
USUAL = {
    # Machine-vision lenses.
    "aspect": (0.003, 2.0),
    "radial": (0.05, 2.0),
    "higher radial": (0.7, 1.0),  # as a share of the first
    "tangential": (5e-4, 1.5),
    # Printed targets.
    "target scale": (3e-3, 2.5),
    "target stretch": (5e-4, 1.5),
    "target bend": (1e-3, 1.5),
    # Industrial arms, in mm or rad.
    "own shift": (0.1, 2.0),
    "own turn": (2e-4, 2.0),
    "view turn": (2e-4, 2.0),
    "linear shift": (0.3, 1.5),
    "curved shift": (0.2, 1.5),
    "smooth turn": (3e-4, 1.5),
    "shift by orientation": (0.5, 1.5),
    "turn by orientation": (1e-3, 1.5),
    "link shift": (0.3, 1.5),
    "link turn": (5e-4, 1.5),
    # An arm in photographs: its joints' zeros in degrees, its meshes in rad and mm, and px.
    "joint zero": (0.1, 1.5),
    "surface turn": (2e-3, 0.7),
    "surface shift": (0.5, 0.7),
    "thickness": (0.5, 0.7),
    "view shift": (0.2, 0.7),
    "run shift": (0.4, 0.3),
    # What moves a light at known positions, in px: the robot for all cameras, and what is in the
    # way of one. Only glass or water skews an image by more.
    "robot skew": (0.4, 2.0),
    "robot curve": (0.4, 2.0),
    "image skew": (0.2, 1.5),
    "image curve": (0.4, 2.0),
    "depth error": (0.4, 2.0),
    # Mounts, over a recording, in rad or mm.
    "drift turn": (2e-4, 2.0),
    "drift slide": (0.1, 0.5),
    # A knock, as a multiple of the usual one.
    "knock turn": (1.0, 1.5),
    "knock slide": (1.0, 1.5),
}
LAG_SD_S = 0.5
# Along each axis, what an arm's contour misses its flange by, however many photographs there are.
ARM_BIAS_MM = 0.7
ARM_LAG_SD_S = 0.1  # A contour is matched only near where the joints put it.
# A fit starts with wide priors: narrowing one is safe, but a narrow one can trap the fit.
WIDE_START = 4.0

# The standard deviations of the optics' offsets. The focal length and the principal point start
# from a rough guess. Ones stand for the parts whose size the data decide.
_UNKNOWN_OPTICS = np.array([0.7, 1, 0.25, 0.25, 1, 1, 1, 1, 0.5, 0.1, 100])
_LENS_PARTS = {"aspect": [1], "radial": [4, 5, 8], "higher radial": [5, 8], "tangential": [6, 7]}
# What a careful calibration with a board leaves uncertain. The data scale it as a whole.
_GIVEN_OPTICS = np.array([3e-3, 5e-4, 3e-3, 3e-3, 5e-3, 0.01, 3e-4, 3e-4, 0.01, 0.1, 100])
_GIVEN = Scale(1.0, 1.0, 1.5)
_HEAD_ON_ZOOM_SD = 0.05
_DECAY = Scale(0.4, 0.3, 1.0, 0.02, 1.0)  # of a Taylor series' terms, from one degree to the next
_ALIKE_NOISE_LOG_SD = 0.3  # of one camera's noise about that of all; it matters for few rows only
ANY_LOG_SD = 30.0
_LEAST_TURN_NOISE = 1e-6  # rad


def optics_prior(sensor: CameraSensor, given: bool = False) -> Unknowns:
    """For the offsets from the sensor's nominal optics, which are a guess or a `given` lens."""
    used = np.append(sensor.nominal.lens.model.fitted, [bool(sensor.nominal.depth)] * 2)
    offsets = np.arange(len(used))
    if given:
        name = f"{sensor.name}.given lens"
        block = Block.zero(used * _GIVEN_OPTICS, {name: offsets < 9})
        return Unknowns({sensor.names.optics: block}, {name: _GIVEN})
    powers, scales = {}, {}
    for part, own in _LENS_PARTS.items():
        (usual, log_sd), name = USUAL[part], f"{sensor.name}.{part}"
        powers[name] = (offsets[:, None] == own).any(axis=1)
        scales[name] = Scale(usual * WIDE_START ** (log_sd / 2), usual, log_sd)
    return Unknowns({sensor.names.optics: Block.zero(used * _UNKNOWN_OPTICS, powers)}, scales)


def usual_optics_sd(sensor: CameraSensor) -> Floats:
    """That prior's standard deviations for a lens whose every part has its usual size."""
    return usual_sd(optics_prior(sensor), sensor.names.optics)


def given_optics_sd(sensor: CameraSensor) -> Floats:
    return usual_sd(optics_prior(sensor, given=True), sensor.names.optics)


def usual_sd(unknowns: Unknowns, name: str) -> Floats:
    """Of a block's prior, if all its scales have their usual sizes."""
    block, scales = unknowns.blocks[name], unknowns.scales
    return block.sd * np.prod([scales[n].usual ** p for n, p in block.powers.items()], axis=0)


def held_if_head_on(lens: Unknowns, sensor: CameraSensor, span: Span, pivot2cam: Pose) -> Unknowns:
    """A lens's prior, with less freedom to zoom if the seen points `span` a plane seen head-on.

    Such a plane fits any focal length, and noise would pull that to zero and the camera
    down onto the plane. So it may leave its first guess only as far as the plane is tilted.
    """
    if span.ndim != 2 or sensor.nominal.depth:
        return lens
    block = lens.blocks[sensor.names.optics]
    sine_of_tilt = float(np.linalg.norm(span.axes @ unit(pivot2cam.origin_mm)))
    sd = np.append(min(block.sd[0], max(sine_of_tilt, _HEAD_ON_ZOOM_SD)), block.sd[1:])
    return lens._replace(blocks={sensor.names.optics: block._replace(sd=sd)})


def noise_prior(term: Sightings, values: Values) -> Unknowns:
    """A sensor's noises, which start as large as its residuals at these values."""
    sensor, residuals, scales = term.sensor, term.residuals(values), {}
    for name, part in sensor.parts:
        in_pixels, is_a_turn = part == slice(0, 2), part.start == 3
        least = _LEAST_TURN_NOISE if is_a_turn else LEAST_NOISE
        start = max(noise_from_median(residuals[..., part]), least)
        log_sd, pool = (_ALIKE_NOISE_LOG_SD, "pixels") if in_pixels else (ANY_LOG_SD, "")
        scales[name] = Scale(start, start, log_sd, least, pool=pool)
    return Unknowns(scales=scales)


def shape_prior(sensor: Sensor, scale: float) -> Unknowns:
    """For a target of about this scale."""
    kinds = ["target scale", *["target stretch"] * 2, *["target bend"] * 3]
    powers, scales = sized_by_kind(kinds)
    scales["target scale"] = scales["target scale"]._replace(value=0.1)
    block = Block(np.eye(SHAPE_SIZE)[0] * np.log(scale), sensor.target.free_shape, powers)
    return Unknowns({sensor.names.shape: block}, scales)


def own_error_prior(robot: RobotErrors, frames: int) -> Unknowns:
    """For each pose's own twist; see `RobotErrors.own_basis`."""
    kinds = ["own turn"] * 3 + ["own shift"] * 3
    kinds += ["view turn"] * 3 * (robot.room_target_mm is not None)
    powers, scales = sized_by_kind(kinds)
    block = Block(np.zeros((frames, len(kinds))), np.ones(len(kinds)), powers, local=True)
    return Unknowns({POSE_ERROR: block}, scales)


def arm_prior(robot: RobotErrors) -> Unknowns:
    """For the errors of a flange that turns, in the order of `RobotErrors.basis`."""
    degrees, links = robot.terms.degrees, robot.link_count
    shifts, turns = np.tile(degrees, 3), np.tile(degrees[degrees <= TURN_DEGREE], 3)
    kinds = [
        *np.where(shifts == 1, "linear shift", "curved shift").tolist(),
        *["smooth turn"] * len(turns),
        *["shift by orientation"] * 9,
        *["turn by orientation"] * 9,
        *(["link turn"] * 3 + ["link shift"] * 3) * links,
    ]
    sd = np.ones(len(kinds))
    sd[len(shifts) : len(shifts) + len(turns)] /= turns
    if links:  # The first and the last are the poses of the camera and the target.
        sd[-6 * links :][:6] = sd[-6:] = 0
        sd[[-10, -7]] = 0  # So is whatever the last joint's turn does not change.
    return _series(ROBOT_ERROR, sd, kinds, np.pad(shifts, (0, len(kinds) - len(shifts))))


def light_shift_prior(degrees: Integers, mm_per_px: float) -> Unknowns:
    """For the robot's error at a light, along three axes. Linear terms are axes out of square."""
    degrees = np.tile(degrees, 3)
    kinds = np.where(degrees == 1, "robot skew", "robot curve").tolist()
    return _series(ROBOT_ERROR, np.full(len(degrees), mm_per_px), kinds, degrees)


def image_error_prior(sensor: Sensor, degrees: Integers) -> Unknowns:
    """For glass, water and whatever else no lens model has, as a function of a light's position."""
    kinds = np.where(degrees == 1, "image skew", "image curve").tolist() * 2
    kinds += ["depth error"] * len(degrees) * (sensor.size - 2)
    degrees = np.tile(degrees, sensor.size)
    return _series(sensor.names.image_error, np.ones(len(degrees)), kinds, degrees)


def without_rough_errors(errors: Unknowns) -> Unknowns:
    """For so few positions that rough terms would take all the noise for an error."""
    smooth = _DECAY._replace(value=_DECAY.usual, high=_DECAY.usual)
    return errors | Unknowns(scales=dict.fromkeys(("cubic", "decay"), smooth))


def started_at(unknowns: Unknowns, kinds: Collection[str], value: float) -> Unknowns:
    """With the scales of these kinds starting no lower than this."""
    scales = {name: scale for name, scale in unknowns.scales.items() if name in kinds}
    raised = {name: s._replace(value=max(s.value, value)) for name, s in scales.items()}
    return unknowns | Unknowns(scales=raised)


def sized_by_kind(
    kinds: Sequence[str], owner: str = ""
) -> tuple[dict[str, np.ndarray], dict[str, Scale]]:
    """For values of these kinds, the powers and the scales by which the data size each kind."""
    powers, scales, every = {}, {}, np.array(kinds)
    for kind in dict.fromkeys(kinds):
        usual, log_sd = USUAL[kind]
        powers[owner + kind] = every == kind
        scales[owner + kind] = Scale(WIDE_START ** min(log_sd, 1) * usual, usual, log_sd)
    return powers, scales


def _series(name: str, sd: Floats, kinds: Sequence[str], degrees: Integers) -> Unknowns:
    """Coefficients of these kinds, whose terms fade beyond degree 2."""
    powers, scales = sized_by_kind(kinds)
    fading = {"cubic": degrees > 2, "decay": np.maximum(degrees - 3, 0)}
    return Unknowns({name: Block.zero(sd, powers | fading)}, scales | dict.fromkeys(fading, _DECAY))
