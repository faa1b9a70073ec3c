"""Sizes that show a wrong unit, though the rows fit. No unit is ever guessed."""

from collections.abc import Iterator

import numpy as np

from psom.arrays import Floats
from psom.rig.bundle.adjustment import Adjustment
from psom.rig.diagnosis.ledger import Ledger
from psom.rig.findings import Code, Finding
from psom.rig.geometry.workspace import radius
from psom.rig.model.sensors import CameraSensor, Sensor
from psom.rig.solver.robust import median
from psom.rig.thresholds import CLOSE_FIT, FEWEST_POSITIONS, LOOSE_MM, OTHER_UNIT
from psom.wording import length_text, number_text

SMALLER_UNITS = {"metres": 1000.0, "centimetres": 10.0, "inches": 25.4}
_NEAR_A_UNIT = 0.25  # in the log; a first guess of the size is seldom further off
_TINY_WORKSPACE_MM = 2.0
_ARM_MOVES_DEG = 5.0
_MOST_IMAGE_RADIUS = 2.5  # in focal lengths: a pinhole's view of 136°, and more than any fisheye's


def refuse_mixed_setups(ledger: Ledger) -> None:
    """Each set-up of a light is fitted by itself, so its positions could be in any unit."""
    views = [view for view in ledger.views() if len(view.rows) >= FEWEST_POSITIONS[2]]
    smallest, largest = (
        pick(views, key=lambda view: view.spread_mm, default=None) for pick in (min, max)
    )
    if (
        smallest
        and largest
        and smallest.setup != largest.setup
        and 0 < OTHER_UNIT * smallest.spread_mm < largest.spread_mm
    ):
        raise ledger.refusal(
            Code.MIXED_UNITS,
            f"mixed units: the positions of set-up {largest.setup!r} spread "
            f"{largest.spread_mm / smallest.spread_mm:.0f} times as far as those of set-up "
            f"{smallest.setup!r}. Write them all in one unit.",
        )


def check_workspace(ledger: Ledger) -> None:
    """Nothing but the joints tells the unit of a lone point's positions."""
    size_mm = np.ptp(ledger.position_mm[ledger.seen], axis=0).max()
    if not 0 < size_mm < _TINY_WORKSPACE_MM:
        return
    cause = f"the positions span only {length_text(size_mm)}"
    remedy = "If they are in metres, name the columns x_m, y_m and z_m."
    if ledger.joints_deg is not None and ledger.jointed.any():
        turn_deg = np.ptp(ledger.joints_deg[ledger.jointed], axis=0).max()
        if turn_deg > _ARM_MOVES_DEG:
            text = f"mixed units: {cause} while a joint turns {turn_deg:.0f}°. {remedy}"
            raise ledger.refusal(Code.MIXED_UNITS, text)
    text = f"Check the unit: {cause}. {remedy} If the stage is so small, write each µm as a mm."
    ledger.doubts.append(Finding(Code.MIXED_UNITS, text))


def distorted_robot(fit: Adjustment) -> list[Finding]:
    """A note if the robot's errors are large for its motion. They hold where they were learned."""
    miss_mm, motion_mm = fit.robot_miss_mm, radius(fit.frames.flange2base.translation_mm)
    if miss_mm <= max(CLOSE_FIT * motion_mm, LOOSE_MM):
        return []
    text = (
        f"The robot misses its recorded poses by about {length_text(miss_mm)} as it moves "
        f"{length_text(motion_mm)} from their middle. Check the scale of each axis and the "
        "lengths of the links in its controller, and that its tool frame stayed the same."
    )
    return [Finding(Code.MIXED_UNITS, text)]


def impossible_lenses(fit: Adjustment) -> Iterator[Finding]:
    """A camera that looks along an axis takes a wrong unit of it for a shorter focal length."""
    for name, sensor in fit.sensors.items():
        if (optics := sensor.optics(fit.posterior.values)) is None:
            continue
        if (reach_px := fit.reach_px(name, optics.lens)) > _MOST_IMAGE_RADIUS * optics.lens.fx_px:
            yield Finding(
                Code.MIXED_UNITS,
                f"Camera {name!r} fits only with a focal length of {optics.lens.fx_px:.0f} px, "
                f"though it saw points {reach_px:.0f} px from its image's centre. No lens is so "
                "wide. Is the robot's axis along which it looks in centimetres or inches? If not, "
                "give --lens, or record at more distances from it.",
            )


def refuse_wrong_depth(ledger: Ledger, camera: str, z_mm: Floats, read: Floats, setup: str) -> None:
    """A depth changes by 1 mm for each mm of `z_mm` along the optical axis.

    Its slope is no use over a plane that is seen head-on, nor its mean if it counts from elsewhere.
    """
    z_mm, read = z_mm[np.isfinite(read)], read[np.isfinite(read)]
    if not len(read):
        return
    gains = np.abs(
        [median(read) / median(z_mm), radius(read[:, None]) / (radius(z_mm[:, None]) or 1.0)]
    )
    gain = gains[np.abs(np.log(gains + 1e-12)).argmin()]
    if not 1 / OTHER_UNIT < gain < OTHER_UNIT:
        raise ledger.refusal(
            Code.MIXED_UNITS,
            f"mixed units: the depth of camera {camera!r} changes by {number_text(gain, 3)} for "
            "each mm that the robot moves towards it. Check the units of depth and position.",
            setup,
        )


def refuse_wrong_size(ledger: Ledger, sensor: Sensor, scale: float) -> None:
    """`scale` is the target's size by the robot's motion, over its stated one."""
    if 1 / OTHER_UNIT < scale < OTHER_UNIT:
        return
    target, check = "the target's points", "the size in the board's description"
    if not isinstance(sensor, CameraSensor):
        target = f"the positions from {sensor.name!r}"
        check = f"the marker's size that {sensor.name!r} was told"
    small, ratio = (target, scale) if scale > 1 else ("the robot's positions", 1 / scale)
    finding = (
        f"by the robot's motion, the target is about {number_text(scale, 3)} times its stated size"
    )
    for unit, factor in SMALLER_UNITS.items():
        if abs(np.log(ratio / factor)) < _NEAR_A_UNIT:
            raise ledger.refusal(
                Code.MIXED_UNITS,
                f"mixed units: {finding}, as if {small} were in {unit}. Write both in the unit "
                f"that their columns name, and check {check}.",
            )
    raise ledger.refusal(Code.TARGET_SIZE, f"{finding}. Check {check}.")
