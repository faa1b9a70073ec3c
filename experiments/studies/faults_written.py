"""Mistakes on a recording's way to its file. The fault study tries each on every rig.

A light at known positions holds under a mirror that is the same in every row and every later use.
So a reversed axis needs flange poses, and swapped u and v need those or a second camera.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from scipy.spatial.transform import Rotation

from psom.arrays import Floats
from psom.rig import Recording
from psom.rig.geometry.poses import Pose


class Written(NamedTuple):
    """`spoil` also takes the number of rows in a frame.

    `needs` is what a rig must have: "poses", "board", "pixels", "two cameras" or "handedness".
    """

    spoil: Callable[[Recording, int, Generator], Recording]
    needs: tuple[str, ...] = ()


def with_readings(rows: Recording, readings: dict[str, Floats]) -> Recording:
    return rows.replace(**{"pixels" if rows.pixels else "target_poses": rows.readings | readings})


def _lost_frames(rows: Recording, points: int, random: Generator) -> Recording:
    """One camera loses one or two images, so it runs ahead for three to six poses."""
    name = str(random.choice(rows.cameras))
    lost, length = points * random.integers(1, 3), points * random.integers(3, 7)
    start = points * random.integers((len(rows) - lost - length) // points + 1)
    seen = rows.readings[name].copy()
    seen[start : start + length] = seen[start + lost : start + lost + length]
    return with_readings(rows, {name: seen})


def _paired_wrongly(rows: Recording, points: int, random: Generator) -> Recording:
    """Every image belongs to the pose before."""
    return with_readings(rows, {n: np.roll(seen, points, 0) for n, seen in rows.readings.items()})


def _frozen(rows: Recording, points: int, random: Generator) -> Recording:
    """From some pose in the second half on, one camera repeats its last image."""
    name, frames = str(random.choice(rows.cameras)), len(rows) // points
    shown = np.minimum(np.arange(frames), random.integers(frames // 2, frames - 2))
    seen = rows.readings[name]
    return with_readings(rows, {name: seen.reshape(frames, points, -1)[shown].reshape(seen.shape)})


def _u_and_v(rows: Recording, points: int, random: Generator) -> Recording:
    seen = rows.pixels[name := str(random.choice(rows.cameras))]
    return with_readings(rows, {name: seen[:, [1, 0, 2][: seen.shape[1]]]})


def _copied_columns(rows: Recording, points: int, random: Generator) -> Recording:
    return with_readings(rows, {rows.cameras[1]: rows.readings[rows.cameras[0]]})


def _cameras_swapped(rows: Recording, points: int, random: Generator) -> Recording:
    """In the last third, as when the drivers come up in another order after a break."""
    (first, one), (second, other), *_ = rows.readings.items()
    late = (np.arange(len(rows)) // points >= 2 * len(rows) // points // 3)[:, None]
    return with_readings(
        rows, {first: np.where(late, other, one), second: np.where(late, one, other)}
    )


def _scaled(*factors: float) -> Callable[[Recording, int, Generator], Recording]:
    return lambda rows, points, random: rows.replace(position_mm=rows.position_mm * factors)


def _some_in_metres(rows: Recording, points: int, random: Generator) -> Recording:
    late = np.arange(len(rows)) >= len(rows) - 3 * points
    return rows.replace(position_mm=rows.position_mm / np.where(late, 1000, 1)[:, None])


def _w_first(rows: Recording, points: int, random: Generator) -> Recording:
    assert rows.orientation is not None
    return rows.replace(orientation=np.roll(rows.orientation, 1, axis=1))


def _euler_order(rows: Recording, points: int, random: Generator) -> Recording:
    """Angles about fixed axes are read as angles about moving ones."""
    assert rows.orientation is not None
    angles_deg = Rotation.from_quat(np.array(rows.orientation)).as_euler(
        "xyz", degrees=True, suppress_warnings=True
    )
    misread = Rotation.from_euler("XYZ", angles_deg, degrees=True)
    return rows.replace(orientation=misread.as_quat(), angles_deg=angles_deg)


def _inverted(rows: Recording, points: int, random: Generator) -> Recording:
    assert rows.orientation is not None
    base2flange = Pose.from_quaternion(rows.orientation, rows.position_mm).inverse()
    return rows.replace(position_mm=base2flange.translation_mm, orientation=base2flange.quaternion)


def _other_units(rows: Recording, points: int, random: Generator) -> Recording:
    assert rows.point_mm is not None
    return rows.replace(point_mm=rows.point_mm / random.choice([10, 25.4, 1000]))


WRITTEN = {
    "lost frames": Written(_lost_frames),
    "paired wrongly": Written(_paired_wrongly),
    "frozen image": Written(_frozen),
    "u and v swapped": Written(_u_and_v, ("pixels", "handedness")),
    "copied columns": Written(_copied_columns, ("two cameras",)),
    "cameras swapped part-way": Written(_cameras_swapped, ("two cameras",)),
    "y in centimetres": Written(_scaled(1, 0.1, 1)),
    "some rows in metres": Written(_some_in_metres),
    "y reversed": Written(_scaled(1, -1, 1), ("poses",)),
    "w first": Written(_w_first, ("poses",)),
    "Euler order": Written(_euler_order, ("poses",)),
    "inverted poses": Written(_inverted, ("poses",)),
    "board in other units": Written(_other_units, ("board",)),
}
