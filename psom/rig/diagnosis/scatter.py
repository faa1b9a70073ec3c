"""What the scatter of a fit of flange poses says about its cause."""

import numpy as np

from psom.rig.diagnosis.readings import inverse_pose
from psom.rig.learners.hand_eye_fit import HandEyeFit
from psom.rig.model.rig_model import RigModel
from psom.rig.solver.uncertainty import ROUND_ERROR
from psom.wording import length_text

_OVER_THE_NOISE = 2.0  # times the error that the detections' noise leaves
_LOOSE_MM = 2.0  # An industrial arm repeats to a twentieth of this.
_NEARER_PIVOT = 1.3  # times less scatter; none of 180 simulated sensors at rest reached 1.2
_FEWEST_FRAMES = 8


def loose_arm(model: RigModel, floor_mm: float) -> str | None:
    """The finding that the error of each single pose outweighs the detections' noise."""
    on_wrist, (turn_rad, shift_mm) = model.mounts[0], model.pose_error_sd[[0, 3]]
    levers_mm = model.seen_points[on_wrist].probes_mm - model.robot.anchor_mm
    lever_mm2 = on_wrist * np.mean(np.sum(levers_mm**2, axis=1))
    miss_mm = np.sqrt(ROUND_ERROR * (3 * shift_mm**2 + 2 * turn_rad**2 * lever_mm2))
    if miss_mm < max(_OVER_THE_NOISE * floor_mm, _LOOSE_MM):
        return None
    return (
        f"The robot's poses are the largest error: each is off in a way of its own, by about "
        f"{np.degrees(turn_rad):.2g}° about each axis and {length_text(miss_mm)} at the target. "
        "Check that the arm stood still for each frame, and that it and the tool have no play."
    )


def inverted_sensors(fit: HandEyeFit) -> list[str]:
    """Doubts about fixed pose sensors whose readings swing about the sensor and not the target.

    A wrist sensor that gives the inverse pose fits as a fixed one, which then stands where the
    target lies. Only its noise tells: a target's orientation is less sure than its position.
    """
    doubts = []
    for name, term in fit.terms.items():
        if term.sensor.optics or term.sensor.on_wrist or fit.used[name].sum() < _FEWEST_FRAMES:
            continue
        shifts_mm, turns = np.hsplit(fit.left_out()[name].residuals[fit.used[name], 0], 2)
        position_mm = fit.frames.readings[name][fit.used[name], 0, :3]
        at_target_mm, at_sensor_mm = (
            np.median(np.linalg.norm(each, axis=1))
            for each in (shifts_mm, shifts_mm - np.cross(turns, position_mm))
        )
        if _NEARER_PIVOT * at_sensor_mm < at_target_mm:
            doubts.append(
                f"The readings of {name!r} scatter by {length_text(at_target_mm)} at the target, "
                f"but only by {length_text(at_sensor_mm)} at the sensor. Either it shakes, or it "
                f"is on the wrist (--wrist {name}) and {inverse_pose(name)}"
            )
    return doubts
