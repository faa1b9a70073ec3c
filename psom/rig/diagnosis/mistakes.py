"""The table of mistakes: each way to misread a recording, how to undo it, and what to say.

It serves every rig. `misreadings` tries its entries; one that fits is named, and never adopted.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from enum import Flag, auto
from functools import cached_property
from itertools import product
from typing import NamedTuple

import numpy as np

from psom.arrays import Floats, Integers
from psom.rig.bundle.open_directions import unturned
from psom.rig.bundle.starts import Predictor
from psom.rig.diagnosis.ledger import Ledger
from psom.rig.diagnosis.units import SMALLER_UNITS
from psom.rig.findings import Code
from psom.rig.geometry.poses import Pose, from_angles
from psom.rig.model.frames import Frames
from psom.rig.model.sensors import CameraSensor, Sensor
from psom.rig.solver.robust import lengths_of, row_medians

_CONVENTIONS = "rotvec", "xyz", "xzy", "yxz", "yzx", "zxy", "zyx", "ZYZ", "ZXZ"
# Tables list A, B, C from C on, as KUKA's A is about z. Other makers start at A.
_FROM_THE_LAST = {
    "ZYZ": ("follow another convention", "Read them with --rotation ZYZ, as Doosan's A, B, C are."),
    "xyz": (
        "are in reverse order",
        "Give --rotation mitsubishi for columns A, B, C and --rotation kuka for a list without a "
        "header, or else swap the names of the first and the last.",
    ),
    "rotvec": (
        "are in reverse order, the turn about z first",
        "Swap the names of the first and the last, and read them with --rotation rotvec.",
    ),
}
_STEPS = {1: "one", 2: "two", 3: "three"}


class Mistake(NamedTuple):
    """`undone` are the frames in question as they would be without it.

    Attributes:
        cause: a statement that can be followed by where it holds.
        mutual: whether undoing it twice changes nothing, so that only a minority can be wrong.
    """

    code: Code
    cause: str
    undone: Frames
    advice: str = ""
    mutual: bool = False


@dataclass(frozen=True, eq=False)
class Case:
    """Some of one sensor's frames, which may hold a mistake.

    Attributes:
        every_frame, some: all frames in order of time, and the numbers of those in question.
        predict: for frames at their times, if a fit says how the sensor stood.
    """

    ledger: Ledger
    every_frame: Frames
    some: Integers
    sensor: Sensor
    predict: Predictor | None = None

    @cached_property
    def frames(self) -> Frames:
        return replace(self.every_frame[self.some], trajectory=None)

    @cached_property
    def never_turns(self) -> bool:
        return len(unturned([self.frames.flange2base.rotation])) == 3

    def at(self, rotation: Floats | None = None, position_mm: Floats | None = None) -> Frames:
        """With the flange elsewhere."""
        flange = self.frames.flange2base
        rotation = flange.rotation if rotation is None else rotation
        position_mm = flange.translation_mm if position_mm is None else position_mm
        return replace(self.frames, flange2base=Pose(rotation, position_mm))

    def at_poses(self, flange2base: Pose) -> Frames:
        return replace(self.frames, flange2base=flange2base)

    def misses(self, frames: Frames, predict: Predictor) -> Floats:
        """(frames,): by how much the prediction misses each view; infinite for a blank."""
        first = self.sensor.parts[0][1]
        residuals = frames.readings[self.sensor.name][..., first] - predict(frames)[..., first]
        return np.fmin(row_medians(lengths_of(residuals)), np.inf)


class Scope(Flag):
    """Where a kind of mistake is looked for."""

    THROUGHOUT = auto()  # in all frames alike
    IF_SUSPECT = auto()  # the same, but it is rare and never fits by half, so clean rows skip it
    SOME_FRAMES = auto()
    TURNING = auto()  # only with flange poses that have an orientation


def mistakes(case: Case, scope: Scope) -> Iterator[Mistake]:
    """The usual ones first."""
    for kind, own in _TABLE:
        if own & scope and (Scope.TURNING not in own or case.sensor.target.is_placed):
            yield from kind(case)


def inverse_pose(sensor: str) -> str:
    """A cause that gives the same readings as the other mount does."""
    return (
        f"the columns of {sensor!r} hold its own pose in the target's frame, where they should "
        "hold the target's pose in the sensor's frame"
    )


def the_other_mount(sensor: Sensor) -> tuple[str, str]:
    """The statement that it is on that mount, and how to tell `fit`."""
    if sensor.on_wrist:
        return f"{sensor.name!r} is fixed in the room", f"leave out --wrist {sensor.name}"
    return f"{sensor.name!r} is on the wrist", f"give --wrist {sensor.name}"


def _other_mount(case: Case) -> Iterator[Mistake]:
    mount, remedy = the_other_mount(case.sensor)
    advice = (
        f"For the first, {remedy}. For the second, give the flange's pose in the base, and not the "
        "base's in the flange."
    )
    undone = case.at_poses(case.frames.flange2base.inverse())
    yield Mistake(Code.OTHER_MOUNT, f"either {mount}, or the poses are inverted", undone, advice)
    if not isinstance(case.sensor, CameraSensor):
        yield Mistake(Code.INVERSE_POSE, inverse_pose(case.sensor.name), undone)


def _inverted_rotation(case: Case) -> Iterator[Mistake]:
    yield Mistake(
        Code.INVERTED_ROTATION,
        "each rotation is inverted, as when a matrix is transposed",
        case.at(rotation=case.frames.flange2base.rotation.mT),
        "Give the flange's rotation in the base.",
    )


def _angles_deg(case: Case) -> Floats | None:
    """Those that the orientations were read from, if they were."""
    recording = case.ledger.original
    return None if recording.angles_deg is None else recording.angles_deg[case.frames.rows[:, 0]]


def _quaternion_order(case: Case) -> Iterator[Mistake]:
    xyzw, position_mm = case.ledger.original.orientation, case.frames.flange2base.translation_mm
    if xyzw is None or _angles_deg(case) is not None or case.never_turns:
        return
    mount, remedy = the_other_mount(case.sensor)
    for order, first, columns in (
        ([1, 2, 3, 0], "w", "qw,qx,qy,qz"),
        ([3, 0, 1, 2], "y", "qy,qz,qw,qx"),
    ):
        turned = Pose.from_quaternion(xyzw[case.frames.rows[:, 0]][:, order], position_mm)
        cause = f"the quaternion has {first} first"
        advice = f"Rename the columns qx,qy,qz,qw to {columns}"
        yield Mistake(Code.QUATERNION_ORDER, cause, case.at_poses(turned), f"{advice}.")
        both = f"{cause}, and {mount}", case.at_poses(turned.inverse()), f"{advice}, and {remedy}."
        yield Mistake(Code.QUATERNION_ORDER, *both)


def _angle_convention(case: Case) -> Iterator[Mistake]:
    if (angles_deg := _angles_deg(case)) is None:
        return

    def read(meant_deg: Floats, convention: str, cause: str, advice: str) -> Mistake:
        turned = Pose.from_quaternion(from_angles(meant_deg, convention), angles_deg).rotation
        return Mistake(
            Code.ANGLE_CONVENTION, f"the angles {cause}", case.at(rotation=turned), advice
        )

    for convention, (cause, advice) in _FROM_THE_LAST.items():
        yield read(angles_deg[:, ::-1], convention, cause, advice)
    for convention in _CONVENTIONS:
        same = f" ({convention[::-1].upper()} is the same)" * (
            len(convention) == 3 and convention.islower()
        )
        yield read(
            angles_deg,
            convention,
            "follow another convention",
            f"Read them with --rotation {convention}{same}.",
        )
    for convention in _CONVENTIONS[:2]:
        advice = f"Name them rx_rad, ry_rad and rz_rad, and read them with --rotation {convention}."
        yield read(np.degrees(angles_deg), convention, "are in radians", advice)


def _paired_wrongly(case: Case) -> Iterator[Mistake]:
    """Only of a board: among many frames of one point, some pose fits any pixel by chance."""
    every = case.every_frame
    if (
        case.predict is None
        or not case.sensor.target.shows_its_turn
        or every.trajectory is not None
    ):
        return
    if len(case.some) == 1:
        everywhere = replace(case.frames[np.zeros(len(every), int)], flange2base=every.flange2base)
        other = int(case.misses(everywhere, case.predict).argmin())
        pose = case.ledger.frame_names(every, other)
        cause = f"what was seen fits the pose of {pose}, as if they were paired wrongly"
        yield Mistake(Code.PAIRED_WRONGLY, cause, case.at_poses(every.flange2base[[other]]))


def _out_of_step(case: Case) -> Iterator[Mistake]:
    """Along a path with stamps, that is a lag, and is fitted."""
    every = case.every_frame
    row = "frame" if case.sensor.target.has_points else "row"
    for step in (1, -1, 2, -2, 3, -3) if every.trajectory is None else ():
        rows = f"{_STEPS[abs(step)]} {row}{'s' * (abs(step) > 1)}"
        side = "before" if step > 0 else "after"
        cause = (
            f"the readings of {case.sensor.name!r} are {rows} out of step with the poses (each "
            f"belongs {f'to the {row}' if abs(step) == 1 else rows} {side})"
        )
        undone = case.at_poses(every.flange2base[(case.some - step) % len(every)])
        yield Mistake(Code.OUT_OF_STEP, cause, undone, "Were images lost? Pair them again.")


def _axis_unit(case: Case) -> Iterator[Mistake]:
    position_mm = case.frames.flange2base.translation_mm
    for axes, (unit, factor) in product(("x", "y", "z", "xy", "xz", "yz"), SMALLER_UNITS.items()):
        scales = [factor if axis in axes else 1 for axis in "xyz"]
        names, verb = " and ".join(axes), "is" if len(axes) == 1 else "are"
        cause = (
            f"mixed units: the values of {names} are {factor:g} times too small, as if {names} "
            f"{verb} in {unit}"
        )
        advice = "Write x, y and z in one unit."
        yield Mistake(Code.MIXED_UNITS, cause, case.at(position_mm=position_mm * scales), advice)


def _reflected_axes(case: Case) -> Iterator[Mistake]:
    position_mm = case.frames.flange2base.translation_mm
    reflections = {
        "x is reversed": np.diag([-1.0, 1, 1]),
        "y is reversed": np.diag([1.0, -1, 1]),
        "z is reversed": np.diag([1.0, 1, -1]),
        "x and y are swapped": np.eye(3)[[1, 0, 2]],
        "x and z are swapped": np.eye(3)[[2, 1, 0]],
        "y and z are swapped": np.eye(3)[[0, 2, 1]],
    }
    if case.never_turns:  # Any two of them then differ only by the camera's unknown rotation.
        reflections = {"x, y or z is reversed, or two are swapped": reflections["x is reversed"]}
    for cause, reflection in reflections.items():
        yield Mistake(
            Code.REVERSED_AXIS,
            f"the robot's {cause}",
            case.at(position_mm=position_mm @ reflection),
            "Write the positions in the right-handed frame that the orientation is in.",
        )


def _position_unit(case: Case) -> Iterator[Mistake]:
    position_mm = case.frames.flange2base.translation_mm
    for (unit, factor), (power, size) in product(
        SMALLER_UNITS.items(), ((1, "smaller"), (-1, "larger"))
    ):
        which = "they" if power > 0 else "the others"
        cause = (
            f"mixed units: as if {which} were in {unit}, the positions are {factor:g} times {size} "
            "than the others"
        )
        undone = case.at(position_mm=position_mm * factor**power)
        yield Mistake(Code.MIXED_UNITS, cause, undone, "Write them all in one unit.")


def _mirrored(case: Case) -> Iterator[Mistake]:
    """A light at known positions fits a mirrored image too."""
    name, read = case.sensor.name, case.frames.readings[case.sensor.name]
    if isinstance(case.sensor, CameraSensor):
        yield Mistake(
            Code.MIRRORED,
            f"u and v of camera {name!r} are swapped",
            case.frames.with_readings(name, read[..., [1, 0, 2][: read.shape[-1]]]),
            "Its image is mirrored, as it also is if u or v runs backwards. Give u to the right "
            "and v downwards.",
            mutual=not case.sensor.target.is_placed,
        )


def _swapped_cameras(case: Case) -> Iterator[Mistake]:
    name, readings = case.sensor.name, case.frames.readings
    for other in (each for each in readings if each != name):
        if (readings[other].shape[-1] > 3) == (readings[name].shape[-1] > 3):
            read, size = readings[name] * np.nan, min(readings[other].shape[-1], case.sensor.size)
            read[..., :size] = readings[other][..., :size]
            first, second = (each for each in readings if each in (name, other))
            cause = f"cameras {first!r} and {second!r} are swapped"
            yield Mistake(
                Code.SWAPPED_CAMERAS, cause, case.frames.with_readings(name, read), mutual=True
            )


def _upside_down(case: Case) -> Iterator[Mistake]:
    if case.sensor.target.has_points:
        points_mm = case.sensor.target.points_mm
        ends_mm = (points_mm.min(axis=0) + points_mm.max(axis=0)) * [1, 1, 0]
        yield Mistake(
            Code.UPSIDE_DOWN,
            f"the points of {case.sensor.name!r} are in reverse order, as those of a symmetric "
            "board upside down are",
            replace(case.frames, points_mm=case.frames.points_mm * [-1, -1, 1] + ends_mm),
            "Use a board that looks different upside down.",
            mutual=True,
        )


_TABLE: tuple[tuple[Callable[[Case], Iterator[Mistake]], Scope], ...] = (
    (_other_mount, Scope.THROUGHOUT | Scope.TURNING),
    (_inverted_rotation, Scope.THROUGHOUT | Scope.TURNING),
    (_quaternion_order, Scope.THROUGHOUT | Scope.TURNING),
    (_angle_convention, Scope.THROUGHOUT | Scope.TURNING),
    (_mirrored, Scope.IF_SUSPECT | Scope.SOME_FRAMES),
    (_swapped_cameras, Scope.SOME_FRAMES),
    (_paired_wrongly, Scope.SOME_FRAMES),
    (_out_of_step, Scope.THROUGHOUT | Scope.SOME_FRAMES),
    (_upside_down, Scope.SOME_FRAMES),
    (_axis_unit, Scope.IF_SUSPECT),
    (_reflected_axes, Scope.IF_SUSPECT | Scope.TURNING),
    (_position_unit, Scope.SOME_FRAMES),
)
