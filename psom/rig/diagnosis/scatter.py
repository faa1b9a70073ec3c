"""What the size and the scatter of a fit's errors say about their cause."""

from collections.abc import Collection, Iterator

import numpy as np

from psom.rig.bundle.adjustment import Adjustment
from psom.rig.diagnosis.mistakes import inverse_pose, the_other_mount
from psom.rig.findings import Code, Finding
from psom.rig.model.rig_model import RigModel
from psom.rig.model.sensors import CameraSensor, PoseSensor
from psom.rig.solver.robust import lengths_of, median
from psom.rig.solver.uncertainty import ROUND_ERROR
from psom.rig.thresholds import (
    CLEARLY_BETTER,
    FEWEST_POSITIONS,
    HARMFUL_SIGMAS,
    LOOSE_MM,
    SIGNIFICANT_SIGMAS,
    STILL_DEG,
    USELESS_SHARE,
)
from psom.wording import length_text, number_text, point_text

_NEARER_PIVOT = 1.3  # times less scatter; none of 180 simulated sensors at rest reached 1.2
_OTHER_LENS = 0.02  # of the focal length; a factory's calibration is within half of this


def loose_arm(model: RigModel, floor_mm: float) -> Finding | None:
    """The finding that the error of each single pose outweighs the detections' noise."""
    on_wrist, (turn_rad, shift_mm) = model.mounts[0], model.pose_error_sd[[0, 3]]
    levers_mm = model.coverage[on_wrist].probes_mm - model.robot.anchor_mm
    lever_mm2 = on_wrist * np.mean(np.sum(levers_mm**2, axis=1))
    miss_mm = np.sqrt(ROUND_ERROR * (3 * shift_mm**2 + 2 * turn_rad**2 * lever_mm2))
    if miss_mm < max(HARMFUL_SIGMAS * floor_mm, LOOSE_MM):
        return None
    return Finding(
        Code.LOOSE_ARM,
        f"The robot's poses are the largest error: each is off in a way of its own, by about "
        f"{number_text(np.degrees(turn_rad), 2)}° about each axis and {length_text(miss_mm)} at "
        "the target. Check that the arm stood still for each frame, and that it and the tool "
        "have no play.",
    )


def useless(expected_mm: float, diagonal_mm: float, cause: Finding | None) -> list[Finding]:
    """The doubt about an error that is large for the workspace, if it is, with any known cause."""
    if expected_mm <= USELESS_SHARE * diagonal_mm:
        return []
    usual = (
        "Either the readings are very noisy, or the cameras cannot see one direction of movement: "
        "they stand too close together, face each other, or see a plane edge-on."
    )
    size = (
        f"The expected error is {length_text(expected_mm)} in a workspace {diagonal_mm:.0f} mm "
        "across."
    )
    return [Finding(cause.code if cause else Code.LARGE_ERROR, f"{size} {cause or usual}")]


def inverted_sensors(fit: Adjustment) -> Iterator[Finding]:
    """Doubts about pose sensors whose readings swing about the sensor and not the target.

    A sensor that gives the inverse pose fits on the other mount, where it takes the target's place.
    Only its noise tells: a target's orientation is less sure than its position.
    """
    for name, sensor in fit.sensors.items():
        used = fit.used[name]
        if not isinstance(sensor, PoseSensor) or used.sum() < FEWEST_POSITIONS[3]:
            continue
        shifts_mm, turns = np.hsplit(fit.held_out()[name].residuals[used, 0], 2)
        at_target_mm, at_sensor_mm = (
            median(lengths_of(each))
            for each in (
                shifts_mm,
                shifts_mm - np.cross(turns, fit.frames.readings[name][used, 0, :3]),
            )
        )
        swings = _NEARER_PIVOT * at_sensor_mm < at_target_mm
        if sensor.on_wrist:  # The arm's own jitter and play swing it too, but also shift it.
            turn_deg = np.degrees(median(lengths_of(turns)))
            swings = CLEARLY_BETTER * at_sensor_mm < at_target_mm and turn_deg > STILL_DEG
        if swings:
            mount, remedy = the_other_mount(sensor)
            yield Finding(
                Code.OTHER_MOUNT,
                f"The readings of {name!r} scatter by {length_text(at_target_mm)} at the target, "
                f"but only by {length_text(at_sensor_mm)} at the sensor. Either its mount "
                f"shakes or has play, or {mount} ({remedy}) and {inverse_pose(name)}.",
            )


def contradicted_lenses(model: RigModel, given: Collection[str]) -> Iterator[Finding]:
    """Notes on given lenses whose focal length or principal point the images overruled."""
    for name, sensor in model.sensors.items():
        if name not in given or not isinstance(sensor, CameraSensor):
            continue
        belief = model.belief.marginal([sensor.names.optics])
        offsets, sd = belief.means[sensor.names.optics][:4], np.sqrt(np.diag(belief.covariance)[:4])
        if (np.abs(offsets) > np.maximum(SIGNIFICANT_SIGMAS * sd, _OTHER_LENS)).any():
            stated, fitted = sensor.nominal.lens[:4], sensor.optics(model.values).lens[:4]
            yield Finding(
                Code.WRONG_LENS,
                f"The images contradict the lens that was given for {name!r}. Its fx, fy, cx and "
                f"cy are {point_text(stated, 'px', 0)}, but the images show "
                f"{point_text(fitted, 'px', 0)}, which the model uses. Is the file of another "
                "camera, or of another image size?",
                [name],
            )


def vague_lenses(model: RigModel) -> Iterator[Finding]:
    """Notes on focal lengths that the views leave open, as those of one plane seen head-on do."""
    for name in model.cameras:
        sd = model.belief.marginal([model.sensors[name].names.optics]).covariance[0, 0] ** 0.5
        if sd > _OTHER_LENS:
            yield Finding(
                Code.ASSUMED,
                f"These views hardly tell the focal length of {name!r} from its distance, so both "
                "may be far off. The model holds where the target was seen. To export it or to "
                "locate elsewhere, give --lens, or record at more distances from it.",
                [name],
            )
