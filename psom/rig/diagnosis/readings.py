"""The classic mistakes with flange poses. One that fits is named, and never adopted."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, product

import numpy as np

from psom.arrays import Floats
from psom.errors import InputError
from psom.rig.diagnosis.units import SMALLER_UNITS
from psom.rig.geometry.poses import Pose, from_angles
from psom.rig.learners.guessing import Witness, first_witness
from psom.rig.recording import Recording
from psom.rig.solver.frames import Frames

_CLEARLY_BETTER = 2.5  # times less misfit
_ALIKE = 1.2  # times the least misfit: causes within it fit equally well
_FITS = 0.2  # in rad or as a share of the motion, by a first guess with a rough lens
_LIGHT_FITS = 0.02  # Trying a light's rays takes long, so rays that fit this well are left alone.
_CONVENTIONS = "rotvec", "xyz", "xzy", "yxz", "yzx", "zxy", "zyx", "ZYZ", "ZXZ"
_FROM_THE_LAST = {
    "ZYZ": "read with --rotation ZYZ, as Doosan's A, B, C are",
    "xyz": "in reverse order: give --rotation mitsubishi for columns A, B, C and --rotation kuka "
    "for a list without a header, or else swap the names of the first and the last",
    "rotvec": "in reverse order, the turn about z first, with --rotation rotvec",
}
_OTHER_UNITS = 4.0  # A printed size is never off by so much.
_NEAR_A_UNIT = 0.25  # in the log; a first guess of the size is seldom further off
_MIRRORED = (
    "its image is mirrored: u and v are swapped, or one of them runs backwards. Give u to the "
    "right and v downwards."
)


def refuse_misread_poses(
    recording: Recording,
    frames: Frames,
    witness: Witness,
    centre_mm: Floats,
    lag_s: float | None,
    poses_confirmed: bool,
) -> None:
    """Raise if another reading of the rows clearly fits this witness better, or if none does.

    With `poses_confirmed` by another camera, only its own image is in question.
    """
    guess = witness.guess(witness.flange_at(frames, lag_s))
    as_given = float(np.median(guess.misfits))
    light = witness.views is None
    suspect = as_given > (_LIGHT_FITS if light else _FITS)  # Clean rows skip the rarer mistakes.
    witnesses = [witness] if (suspect or not light) and not poses_confirmed else []
    if witnesses and as_given > (2 * _LIGHT_FITS if light else _FITS):
        witnesses += witness.with_other_lenses(frames, centre_mm)
    tried = [
        (each.misfit(poses), cause)
        for each in witnesses
        for cause, poses in chain(
            _readings(recording, frames, each),
            _other_axes(frames.flange2base[each.used]) if suspect else (),
        )
    ]
    if suspect and witness.optics is not None:
        tried += _if_mirrored(frames, witness, centre_mm, lag_s)
    # The usual mistakes come first, and on an arm that hardly turns several fit alike.
    least = min(tried, default=(np.inf, ""))
    misfit, cause = next((each for each in tried if each[0] <= _ALIKE * least[0]), least)
    if misfit < min(as_given / _CLEARLY_BETTER, _FITS):
        raise InputError(
            f"{recording.source}: the poses do not fit what {witness.name!r} saw, but they do if "
            f"{cause}"
        )
    if poses_confirmed:
        return
    if as_given > 2 * _FITS:
        raise InputError(
            f"{recording.source}: what {witness.name!r} saw does not follow the robot's poses, in "
            "any usual reading of them. Check that the frames are paired rightly, that the "
            "target is rigidly mounted, and that the camera did not move."
        )
    if not 1 / _OTHER_UNITS < guess.scale < _OTHER_UNITS:
        raise InputError(f"{recording.source}: {_size_mistake(guess.scale, witness)}")


def inverse_pose(sensor: str) -> str:
    """A cause that gives the same readings as the other mount does."""
    return (
        f"the columns of {sensor!r} hold its own pose in the target's frame: give the target's "
        "pose in the sensor's frame."
    )


def _readings(recording: Recording, frames: Frames, witness: Witness) -> Iterator[tuple[str, Pose]]:
    assert recording.orientation is not None
    rows, poses = frames.rows[witness.used, 0], frames.flange2base[witness.used]
    name, position_mm = witness.name, poses.translation_mm
    other = (
        f"{name!r} is fixed in the room: leave out --wrist {name}."
        if witness.on_wrist
        else f"{name!r} is on the wrist: give --wrist {name}."
    )
    inverted = (
        "If it is not, the poses are inverted: give the flange's pose in the base, "
        "not the base's in the flange."
    )
    if witness.optics is None:
        inverted += f" Or {inverse_pose(name)}"
    yield f"{other} {inverted}", poses.inverse()
    yield (
        "each rotation is inverted, as when a matrix is transposed. "
        "Give the flange's rotation in the base.",
        Pose(poses.rotation.mT, position_mm),
    )

    angles_deg = None if recording.angles_deg is None else recording.angles_deg[rows]
    if angles_deg is None:
        for shift, first, columns in ((-1, "w", "qw,qx,qy,qz"), (1, "y", "qy,qz,qw,qx")):
            turned = Pose.from_quaternion(
                np.roll(recording.orientation[rows], shift, axis=1), position_mm
            )
            cause = (
                f"the quaternion has {first} first: "
                f"name the columns that are now qx,qy,qz,qw {columns}."
            )
            yield cause, turned
            yield f"{cause} Also, it seems that {other}", turned.inverse()
    else:
        # Tables list A, B, C from C on, as KUKA's A is about z. Other makers start at A.
        for convention, advice in _FROM_THE_LAST.items():
            turned = Pose.from_quaternion(from_angles(angles_deg[:, ::-1], convention), position_mm)
            yield f"the angles are {advice}.", turned
        for convention in _CONVENTIONS:
            also = (
                f" ({convention[::-1].upper()} is the same)"
                if convention.islower() and len(convention) == 3
                else ""
            )
            cause = f"the angles are read with --rotation {convention}{also}."
            yield cause, Pose.from_quaternion(from_angles(angles_deg, convention), position_mm)
        for convention in _CONVENTIONS[:2]:
            xyzw = from_angles(np.degrees(angles_deg), convention)
            cause = "the angles are in radians, and named rx_rad, ry_rad, rz_rad, with --rotation"
            yield f"{cause} {convention}.", Pose.from_quaternion(xyzw, position_mm)
    for step in (1, -1, 2, -2) if frames.trajectory is None else ():
        side = f"{abs(step)} {'later' if step > 0 else 'earlier'}"
        shifted = frames.flange2base[(witness.used + step) % len(frames)]
        yield (
            f"the frames are out of step: each image belongs to the pose {side}. Pair them again.",
            shifted,
        )


def _other_axes(poses: Pose) -> Iterator[tuple[str, Pose]]:
    mistakes = {f"in {unit}": factor for unit, factor in SMALLER_UNITS.items()}
    for axis, (mistake, factor) in product(range(3), (mistakes | {"reversed": -1.0}).items()):
        position_mm = poses.translation_mm * np.where(np.arange(3) == axis, factor, 1)
        yield (
            f"the robot's {'xyz'[axis]} is {mistake}. Write x, y and z in one unit, along the axes "
            "of the right-handed frame that the orientation is in.",
            Pose(poses.rotation, position_mm),
        )


def _if_mirrored(
    frames: Frames, witness: Witness, centre_mm: Floats, lag_s: float | None
) -> list[tuple[float, str]]:
    """Each way round gets its best lens, or a wrong given lens could pass for a mirror."""
    name, among = witness.name, np.isin(np.arange(len(frames)), witness.used)

    def misfit(columns: list[int]) -> float:
        own = replace(frames, readings={name: frames.readings[name][..., columns]})
        best = first_witness(own, among, {}, name, witness.on_wrist, True, centre_mm)
        return best.misfit(best.flange_at(own, lag_s))

    mirrored = misfit([1, 0])
    return [(mirrored, _MIRRORED)] if _CLEARLY_BETTER * mirrored < misfit([0, 1]) else []


def _size_mistake(scale: float, witness: Witness) -> str:
    target = "the target's points" if witness.optics else f"the positions from {witness.name!r}"
    small, ratio = (target, scale) if scale > 1 else ("the robot's positions", 1 / scale)
    finding = f"by the robot's motion, the target is about {scale:.3g} times its stated size"
    check = (
        "the size in the board's description"
        if witness.optics
        else f"the marker's size that {witness.name!r} was told"
    )
    for unit, factor in SMALLER_UNITS.items():
        if abs(np.log(ratio / factor)) < _NEAR_A_UNIT:
            return (
                f"mixed units: {finding}, as if {small} were in {unit}. Write both in the unit "
                f"that their columns name, and check {check}."
            )
    return f"{finding}. Check {check}."
