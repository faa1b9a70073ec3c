"""What a fit of flange poses has to say about each target's place and size."""

from collections.abc import Mapping

import numpy as np

from psom.arrays import Floats
from psom.rig.bundle.open_directions import OpenDirections, origin_of
from psom.rig.findings import Code, Finding
from psom.rig.geometry.poses import log, nearest_rotation
from psom.rig.geometry.workspace import span_of
from psom.rig.model.frames import flange_poses
from psom.rig.model.rig_model import RigModel
from psom.rig.model.sensors import CameraSensor, Sensor
from psom.rig.recording import Recording
from psom.rig.thresholds import SIGNIFICANT_SIGMAS, TURNED_DEG, USELESS_SHARE, WELL_TURNED_DEG
from psom.wording import length_text, number_text, point_text

_POORLY_KNOWN = 3.0  # times the error that noise alone leaves
_LEAST_SCALE_ERROR = 0.002  # A printer's is seldom less.
_ROUGH_MEASUREMENT_MM = 2.0  # An origin in mid-air beside a flange is hard to measure better.
_WORTH_TELLING_MM = 0.25  # Few arms are accurate to less.
_ALONG_AN_AXIS = 0.9  # a cosine

_WHAT = "the target on the tool", "the target in the room"
_HOLDER = "the flange's frame", "the base frame"


def about_the_targets(
    recording: Recording,
    model: RigModel,
    open_directions: Mapping[bool, OpenDirections],
    target_mm: Floats | None,
    floor_mm: float,
) -> tuple[list[Finding], list[Finding]]:
    """Notes and doubts."""
    notes: list[Finding] = []
    doubts: list[Finding] = []
    for on_wrist, directions in open_directions.items():
        sensor = model.sensors[model.names_on(on_wrist)[0]]
        covariance = model.belief.marginal([sensor.names.target]).covariance[3:, 3:]
        shown = np.eye(3) - directions.measured.T @ directions.measured
        sd_mm = float(np.sqrt(np.linalg.eigvalsh(shown @ covariance @ shown)[-1]))
        if len(directions.unknown):
            doubts.append(
                Finding(
                    Code.NEEDS_A_MEASUREMENT, _needs_a_measurement(directions, target_mm, on_wrist)
                )
            )
        elif sd_mm > max(_POORLY_KNOWN * floor_mm, _WORTH_TELLING_MM):
            distance_mm = np.linalg.norm(model.values[sensor.names.pose].translation_mm)
            one_axis = _turn_ranges_deg(recording)[0][1] < TURNED_DEG
            unknown = bool(sd_mm > USELESS_SHARE * distance_mm) or (
                one_axis and not len(directions.measured)
            )
            text = _too_little_rotation(recording, on_wrist, sd_mm, unknown, directions)
            (doubts if unknown else notes).append(Finding(Code.TOO_LITTLE_ROTATION, text))
        if target_mm is not None:
            doubts += _contradicted(model, sensor, target_mm)
        if len(directions.measured) + len(directions.unknown) == 3:
            notes += _about_the_mount(recording, on_wrist)
        notes += _about_the_size(model, sensor)
    return notes, doubts


def _needs_a_measurement(
    directions: OpenDirections, target_mm: Floats | None, on_wrist: bool
) -> str:
    unknown, holder = directions.unknown, _HOLDER[on_wrist]
    lengths = np.linalg.norm(unknown, axis=0)
    needed = lengths >= min(_ALONG_AN_AXIS, lengths.max())
    given = np.full(3, np.nan) if target_mm is None else target_mm
    axes = [axis for axis, wanted in zip("xyz", needed, strict=True) if wanted]
    words = [
        a.upper() if wanted else f"{mm:g}"
        for a, wanted, mm in zip("xyz", needed, given, strict=True)
    ]
    motion, where = "The tool does not turn", ""
    if len(unknown) + len(directions.measured) == 1:
        axis = point_text(unknown[0] * np.sign(unknown[0, lengths.argmax()]), "", 2)
        motion = f"The tool turns about one axis only, {axis} in {holder}"
        where = " along that axis"
    carried = "the camera" if on_wrist else "the target"
    return (
        f"{motion}, so the poses cannot show where {_WHAT[on_wrist]} sits{where}, nor where the "
        f"cameras stand. For now {carried} is taken to be level with the flange. Measure the "
        f"{', '.join(axes)} of the target's origin in {holder}, and fit again with --target-mm "
        f"{' '.join(words)}. An arm that can tilt may add poses tilted by 20° or more instead."
    )


def _turn_ranges_deg(recording: Recording) -> tuple[Floats, Floats]:
    """How far the tool turns about its two main axes, and those axes in the base."""
    rotations = flange_poses(recording).rotation
    turns_deg = np.degrees(log(rotations @ nearest_rotation(rotations.sum(axis=0)).T))
    axes = np.linalg.eigh(turns_deg.T @ turns_deg)[1].T[::-1]
    axes *= np.sign(axes[np.arange(3), np.abs(axes).argmax(axis=1)])[:, None]
    return np.ptp(turns_deg @ axes[:2].T, axis=0), axes[:2]


def _too_little_rotation(
    recording: Recording, on_wrist: bool, sd_mm: float, unknown: bool, directions: OpenDirections
) -> str:
    (first_deg, second_deg), axes = _turn_ranges_deg(recording)
    main, other = (point_text(axis, "", 2) for axis in axes)
    known = "is not known, and nor" if unknown else f"is uncertain by {length_text(sd_mm)}, and so"
    state = f"the place of {_WHAT[on_wrist]} {known} are the cameras'"
    if len(directions.measured):
        return f"The tool turns by {first_deg:.1f}°, and {state}. Turn it further, or add poses."
    if second_deg > WELL_TURNED_DEG:
        return f"From these poses, {state}. More of them, tilted in other ways, would help."
    if first_deg < max(4 * second_deg, TURNED_DEG):
        return (
            f"The tool turns by only {first_deg:.1f}°, so {state}. Add poses that are tilted by "
            "20° or more, about two different axes."
        )
    return (
        f"The tool turns mostly about one axis, {main} in the base, so along that axis {state}. "
        f"Add a pose that is tilted by 20° or more about {other}."
    )


def _contradicted(model: RigModel, sensor: Sensor, target_mm: Floats) -> list[Finding]:
    fitted_mm, jacobians = origin_of(sensor, model.values)
    belief = model.belief.marginal(jacobians)
    jacobian = np.hstack([jacobians[name] for name in belief.means])
    variances = np.diag(jacobian @ belief.covariance @ jacobian.T) + _ROUGH_MEASUREMENT_MM**2
    if not ((fitted_mm - target_mm) ** 2 > SIGNIFICANT_SIGMAS**2 * variances).any():
        return []
    text = (
        f"--target-mm gives {point_text(target_mm)}, but the robot's motion puts the target's "
        f"origin at {point_text(fitted_mm)} in {_HOLDER[sensor.on_wrist]}. The origin is where the "
        "points' x, y and z are 0. Check that you measured to it, along the axes of that frame."
    )
    return [Finding(Code.CONTRADICTED_MEASUREMENT, text)]


def _about_the_mount(recording: Recording, on_wrist: bool) -> list[Finding]:
    if span_of(recording.position_mm).ndim == 3:
        return []
    taken = "on the wrist" if on_wrist else "fixed in the room, as --wrist was not given"
    text = (
        f"Assumed, not checked: the camera is {taken}. If the tool moves in one plane and never "
        "turns, both give the same images. Poses at a second height would tell."
    )
    return [Finding(Code.ASSUMED, text)]


def _about_the_size(model: RigModel, sensor: Sensor) -> list[Finding]:
    if sensor.names.shape not in model.values:
        return []
    scale = sensor.scale(model.values)
    sd = np.sqrt(model.belief.marginal([sensor.names.shape]).covariance[0, 0])
    if abs(np.log(scale)) <= max(SIGNIFICANT_SIGMAS * sd, _LEAST_SCALE_ERROR):
        return []
    stated = (
        "its stated size"
        if isinstance(sensor, CameraSensor)
        else f"the size that {sensor.name!r} was told"
    )
    text = (
        f"By the robot's motion, {_WHAT[sensor.on_wrist]} is {number_text(scale, 4)} times "
        f"{stated} (± {number_text(sd * scale, 1)}). The model uses that size."
    )
    return [Finding(Code.TARGET_SIZE, text)]
