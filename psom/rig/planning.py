"""Which poses to record, and where to stand the tripods."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from psom.arrays import Floats
from psom.errors import InputError
from psom.rig.recording import JOINTS, POSITION
from psom.rig.tables.names import SETUP, meaning_of
from psom.rig.tables.writing import joint_columns, pixel_columns, position_columns

MAX_NODES = 12
MAX_TRIPOD_NODES = 5
MAX_CAMERAS = 8
MAX_JOINTS = 32
_LARGEST_MM = 1e7

# The proportions of Walter and Ritter's cell, but for a steeper view: seen from the side, one point
# of a flat box does not tell how far away a camera is.
_DISTANCE_PER_DIAGONAL = 1.95
_AREA_PER_DISTANCE = 0.8
_RISE_PER_DISTANCE = {3: 0.4, 2: 0.7}
_STEREO_BEARING_DEG = 45.0
_WIDEST_BEARING_DEG = 90.0


@dataclass(frozen=True, eq=False)
class Plan:
    """What to record, in the robot's frame, whose z is taken to point up.

    Attributes:
        poses_mm: (poses, 3), where to put the light in every set-up, in an order with short moves.
            For a plane or a single set-up, two early corners come again at the end. A camera
            that moved at any time then shows, as the same place with another pixel.
        joint_poses_mm: (poses, 3), further poses at which only the joints are written down, once.
        places_mm: per camera, (set-ups, 3), roughly where its lens goes.
        landmark_mm: (3,), the point that every camera keeps at one pixel.
        joints: how many joint columns the form has.
        depth: whether the form has a depth column for each camera.
    """

    poses_mm: Floats
    joint_poses_mm: Floats
    places_mm: dict[str, Floats]
    landmark_mm: Floats
    joints: int
    depth: bool

    @property
    def setups(self) -> list[str]:
        count = len(next(iter(self.places_mm.values())))
        return [f"place{number}" for number in range(1, count + 1)]

    def form(self) -> dict[str, Any]:
        """The columns of a recording whose joints and pixels are still blank."""
        poses, extra = len(self.poses_mm), len(self.joint_poses_mm)
        setup = np.repeat(np.arange(len(self.setups)), poses)
        setup = np.append(setup, np.full(extra, setup[-1]))
        position_mm = np.vstack([*[self.poses_mm] * len(self.setups), self.joint_poses_mm])
        blank_pixels = np.full((len(setup), 2 + self.depth), np.nan)
        columns: dict[str, Any] = {SETUP: np.array(self.setups)[setup]}
        columns |= position_columns(position_mm)
        columns |= joint_columns(np.full((len(setup), self.joints), np.nan))
        columns |= pixel_columns(dict.fromkeys(self.places_mm, blank_pixels))
        for camera, places_mm in self.places_mm.items():
            for name, values in position_columns(places_mm[setup]).items():
                columns[f"{camera}_tripod_{name}"] = values
        if extra:
            columns["note"] = [None] * (len(setup) - extra) + ["joints only"] * extra
        return columns


def plan(
    centre_mm: ArrayLike,
    size_mm: ArrayLike,
    cameras: Sequence[str] = ("left", "right"),
    *,
    nodes: int = 3,
    joint_nodes: int | None = None,
    tripod_nodes: int = 3,
    distance_mm: float | None = None,
    joints: int = 6,
    depth: bool = False,
) -> Plan:
    """Plan a recording over a box with edges along the robot's axes. One size of 0 makes a plane.

    The robot is not modelled: whether it reaches the poses and clears the tripods is not checked.

    Args:
        centre_mm, size_mm: the box, as x, y and z.
        cameras: their names, from left to right as seen when facing the robot across the box.
        nodes: poses along each edge of the box.
        joint_nodes: poses along each edge of a denser lattice, for the joints alone.
        tripod_nodes: places along each edge of a camera's square area; 1 if cameras never move.
        distance_mm: from the box's centre to the middle of each area; by default in proportion.
        joints, depth: which further columns the form gets.
    """
    centre, size = np.asarray(centre_mm, dtype=float), np.asarray(size_mm, dtype=float)
    ndim = _dimensions(centre, size)
    _check_cameras(cameras, ndim, depth)
    _check_count("nodes", nodes, 3, MAX_NODES)
    _check_count("joints", joints, 0 if joint_nodes is None else 1, MAX_JOINTS)
    if joint_nodes is not None:
        _check_count("joint nodes", joint_nodes, nodes + 1, MAX_NODES + 1)
    if tripod_nodes != 1:
        _check_count("tripod nodes, unless 1,", tripod_nodes, 3, MAX_TRIPOD_NODES)
    diagonal_mm = float(np.linalg.norm(size))
    if distance_mm is None:
        distance_mm = _DISTANCE_PER_DIAGONAL * diagonal_mm
    elif not diagonal_mm <= distance_mm <= 10 * _LARGEST_MM:
        raise InputError(
            f"The distance must be at least the box's diagonal, {diagonal_mm:.0f} mm, "
            f"or the nearest tripods would stand in the box, and at most "
            f"{10 * _LARGEST_MM:,.0f} mm. It is {distance_mm:g}."
        )
    places_mm = {
        name: (centre + distance_mm * _area(bearing, tripod_nodes, ndim)).round(1)
        for name, bearing in zip(cameras, _bearings(centre, size, len(cameras)), strict=True)
    }
    dense_mm = np.empty((0, 3)) if joint_nodes is None else centre + _snake(size, joint_nodes)
    poses_mm = _snake(size, nodes)
    if ndim == 2 or tripod_nodes == 1:  # Only other set-ups of a volume can tell a move otherwise.
        poses_mm = np.vstack([poses_mm, poses_mm[[nodes - 1, 0]]])
    return Plan(centre + poses_mm, dense_mm, places_mm, centre, joints, depth)


def _dimensions(centre: Floats, size: Floats) -> int:
    if centre.shape != (3,) or size.shape != (3,) or not np.isfinite([centre, size]).all():
        raise InputError("The box's centre and size each take three finite numbers: x, y and z.")
    if np.abs([centre, size]).max() > _LARGEST_MM:
        raise InputError(f"The box's centre and size must be within {_LARGEST_MM:,.0f} mm.")
    if (size < 0).any() or np.count_nonzero(size) < 2:
        raise InputError(
            f"The box's size is {size.tolist()}. Give three positive lengths for a volume, "
            "or two and a 0 for a plane."
        )
    return int(np.count_nonzero(size))


def _check_cameras(cameras: Sequence[str], ndim: int, depth: bool) -> None:
    _check_count("cameras", len(cameras), 1, MAX_CAMERAS)
    if len(cameras) == 1 and ndim == 3 and not depth:
        raise InputError("One camera cannot cover a volume. Add one, add depth, or plan a plane.")
    if len(cameras) > 1 and ndim == 2:
        raise InputError("A plane takes one camera, as in --cameras top. Several need a volume.")
    if len({name.casefold() for name in cameras}) < len(cameras):
        raise InputError(f"Two cameras have the same name: {', '.join(cameras)}.")
    for name in cameras:
        read_back = meaning_of(f"{name}_u")
        if name in (POSITION, JOINTS) or read_back is None or read_back.camera != name:
            raise InputError(f"A camera cannot be called {name!r}. Try one like 'left' or 'cam_1'.")


def _check_count(what: str, count: int, least: int, most: int) -> None:
    if not least <= count <= most:
        raise InputError(f"The number of {what} must be from {least} to {most}, not {count}.")


def _snake(size: Floats, nodes: int) -> Floats:
    """A lattice about the origin, ordered so that each node is a neighbour of the last."""
    path = np.empty((1, 0))
    for length in size:
        levels = np.linspace(-length / 2, length / 2, nodes) if length and nodes > 1 else [0.0]
        path = np.vstack(
            [
                np.column_stack([path[:: -1 if turn % 2 else 1], np.full(len(path), level)])
                for turn, level in enumerate(levels)
            ]
        )
    return path


def _bearings(centre_mm: Floats, size_mm: Floats, count: int) -> Floats:
    """Directions in radians from the box to the cameras, on its far side from the robot's base."""
    half_deg = min(_STEREO_BEARING_DEG * np.sqrt(count - 1), _WIDEST_BEARING_DEG)
    outward = centre_mm[:2]
    if not size_mm[:2].all():  # An upright plane must not be seen edge-on.
        outward = np.where(size_mm[:2] == 0, np.where(outward < 0, -1.0, 1.0), 0.0)
    away = np.arctan2(outward[1], outward[0])
    return away + np.radians(np.linspace(-half_deg, half_deg, count))


def _area(bearing: float, nodes: int, ndim: int) -> Floats:
    """One camera's places (nodes², 3) about the box's centre, in units of the distance."""
    outward, sideways = _snake(np.full(2, _AREA_PER_DISTANCE), nodes).T
    places = (1 + outward + 1j * sideways) * np.exp(1j * bearing)
    return np.column_stack([places.real, places.imag, np.full(nodes**2, _RISE_PER_DISTANCE[ndim])])
