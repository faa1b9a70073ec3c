"""Which poses to record, and where to stand the tripods."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from psom.arrays import Floats
from psom.errors import InputError
from psom.rig.geometry.poses import Pose, exp, log, unit
from psom.rig.geometry.targets import Board, as_board
from psom.rig.io.tables.names import SETUP, meaning_of
from psom.rig.io.tables.options import ROTATION_VECTOR, TableOptions
from psom.rig.io.tables.writing import (
    joint_columns,
    orientation_columns,
    pixel_columns,
    position_columns,
)
from psom.rig.recording import JOINTS, POSITION, Recording
from psom.rig.thresholds import MAX_CAMERAS, MAX_JOINTS

MAX_NODES = 12
MAX_TRIPOD_NODES = 5
FLANGE_POSES = (15, 100)
PAPER_SIZE_MM = (300.0, 400.0, 400.0)
_LARGEST_MM = 1e7

# The proportions of Walter and Ritter's cell, but for a steeper view: seen from the side, one point
# of a flat box does not tell how far away a camera is.
_DISTANCE_PER_DIAGONAL = 1.95
_AREA_PER_DISTANCE = 0.8
_RISE_PER_DISTANCE = {3: 0.4, 2: 0.7}
_STEREO_BEARING_DEG = 45.0
_WIDEST_BEARING_DEG = 90.0

_USUAL_TILT_DEG = 25.0
_ROLL_PER_TILT = 1.6  # A turn about the line of sight hides nothing, so it can be larger.
_WRIST_DISTANCE_PER_DIAGONAL = 1.6  # The board then spans 35°, half of a usual view.
_WRIST_DISTANCE_MM = 400.0
_WRIST_BOX = np.array([0.3, 0.2, 0.4])  # Of the distance, along the flange's axes.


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


@dataclass(frozen=True, eq=False)
class PosePlan:
    """Flange poses for one set-up.

    Attributes:
        flange2base: the poses, in an order with short moves. The last is the first again, so that
            a camera that moved at any time shows.
        target_mm: (3,), the middle of where the target is.
        facing: (3,), the direction from there to the cameras.
        cameras, joints: the blank columns of the form. A board needs none for pixels.
    """

    flange2base: Pose
    target_mm: Floats
    facing: Floats
    cameras: Sequence[str]
    joints: int

    def form(self, rotation: str | None = None) -> dict[str, Any]:
        """The columns of a table of poses: quaternions, or angles as `TableOptions` names them."""
        poses, rotation = self.flange2base, TableOptions(rotation=rotation).convention
        columns = position_columns(poses.translation_mm)
        if rotation == ROTATION_VECTOR:
            columns |= dict(zip(("rx_rad", "ry_rad", "rz_rad"), log(poses.rotation).T, strict=True))
        elif rotation:
            from scipy.spatial.transform import Rotation  # Slow to import.

            with warnings.catch_warnings(action="ignore"):  # In gimbal lock they are still right.
                angles_deg = Rotation.from_matrix(poses.rotation).as_euler(rotation, True).T
            axes = rotation.lower() if len(set(rotation)) == 3 else "xyz"
            columns |= {f"r{axis}_deg": angles_deg[axes.index(axis)] for axis in "xyz"}
        else:
            columns |= orientation_columns(poses.quaternion)
        columns |= joint_columns(np.full((len(poses), self.joints), np.nan))
        return columns | pixel_columns(
            dict.fromkeys(self.cameras, np.full((len(poses), 2), np.nan))
        )


def plan_poses(
    around: ArrayLike | Recording,
    size_mm: ArrayLike | None = None,
    cameras: Sequence[str] = ("left", "right"),
    *,
    board: Board | str | None = None,
    wrist: Sequence[str] = (),
    count: int = 30,
    tilt_deg: float = _USUAL_TILT_DEG,
    tool_mm: ArrayLike = (0, 0, 0),
    distance_mm: float | None = None,
    joints: int = 6,
) -> PosePlan:
    """Plan flange poses that turn about all three axes while the target stays in view.

    The target faces, or a wrist camera looks, along the flange's z axis. The robot is not modelled.

    Args:
        around: the middle of where the target is, as x, y and z in mm; the flange then points away
            from the base, or down with a wrist camera. Or a recording whose first flange pose
            gives a good view.
        size_mm: the box over which the target moves; for a wrist camera, its view of the target,
            along the flange's axes.
        cameras, joints: which blank columns the form gets.
        board: its description, or None for a light.
        wrist: the cameras on the flange, if any. The target is then fixed in the room.
        count: how many poses, with the first and its repetition.
        tilt_deg: the largest tilt. Turns about the flange's z axis reach 1.6 times this. 0 is
            for a SCARA, whose flange points down and turns by up to 40°.
        tool_mm: roughly where the target, or the wrist camera, sits in the flange's frame.
        distance_mm: from a wrist camera to the target; by default 1.6 of the board's diagonals.
    """
    _check_count("poses", count, *FLANGE_POSES)
    _check_count("joints", joints, 0, MAX_JOINTS)
    _check_names(cameras := [*cameras, *(name for name in wrist if name not in cameras)])
    if tilt_deg and not 10 <= tilt_deg <= 60:
        raise InputError(f"The tilt must be from 10° to 60°, or 0 for a SCARA, not {tilt_deg:g}°.")
    if distance_mm is not None and not (wrist and 0 < distance_mm <= _LARGEST_MM):
        raise InputError(
            "With flange poses, --distance-mm is from a wrist camera to the target. It needs "
            "--wrist, and must be positive."
        )
    pivot_mm, usual_mm = np.array(tool_mm, dtype=float), _WRIST_DISTANCE_MM
    if pivot_mm.shape != (3,) or not (abs(pivot_mm) <= _LARGEST_MM).all():
        raise InputError("The tool's place takes three finite numbers: x, y and z.")
    if board is not None:
        usual_mm = _WRIST_DISTANCE_PER_DIAGONAL * float(np.hypot(*as_board(board).size_mm))
    if wrist:
        pivot_mm[2] += (distance_mm := distance_mm or usual_mm)
    if size_mm is None:
        size_mm = distance_mm * _WRIST_BOX if distance_mm else PAPER_SIZE_MM
    size = np.asarray(size_mm, dtype=float)
    rotation, centre_mm = _home(around, size, pivot_mm, bool(wrist) or not tilt_deg)

    # An additive recurrence spreads any count evenly; the sine then favours the extremes.
    evenly = np.outer(np.arange(1, count - 1), np.sqrt([2, 3, 5, 7, 11, 17])) % 1
    spread = np.sin(np.pi * (evenly - 0.5))
    tilts = (0.7 + 0.3 * spread[:, 3]) * np.exp(2j * np.pi * evenly[:, 4])
    steps = np.column_stack([spread[:, :3] / 2, tilts.real, tilts.imag, spread[:, 5]])
    steps = _tour(np.vstack([np.zeros(6), steps]))
    turns = np.radians([tilt_deg, tilt_deg, tilt_deg or _USUAL_TILT_DEG]) * steps[:, 3:]
    rotations = rotation @ exp(turns * (1, 1, 0)) @ exp(turns * (0, 0, _ROLL_PER_TILT))
    offsets_mm = steps[:, :3] * size
    if wrist:
        offsets_mm = Pose(rotations, np.zeros(3)).apply(offsets_mm)
    poses = Pose(rotations, (centre_mm + offsets_mm - rotations @ pivot_mm).round(1))
    facing = -rotation[:, 2] if wrist or not tilt_deg else rotation[:, 2]
    return PosePlan(poses, centre_mm, facing, () if board else cameras, joints)


def _home(
    around: ArrayLike | Recording, size: Floats, pivot_mm: Floats, pointing_down: bool
) -> tuple[Floats, Floats]:
    """The flange's rotation in the first pose, and where the target then is."""
    if isinstance(around, Recording):
        if around.orientation is None or np.isnan(around.orientation[0]).any():
            raise InputError(
                f"{around.source} must start with a flange pose, with its orientation."
            )
        home = Pose.from_quaternion(around.orientation[0], around.position_mm[0])
        _dimensions(home.translation_mm, size)
        return home.rotation, home.apply(pivot_mm)
    _dimensions(centre_mm := np.asarray(around, dtype=float), size)
    outward = unit(centre_mm * (1, 1, 0)) if centre_mm[:2].any() else np.array([1.0, 0, 0])
    down = np.array([0, 0, -1.0])
    x_axis, z_axis = (-outward, down) if pointing_down else (down, outward)
    return np.column_stack([x_axis, np.cross(z_axis, x_axis), z_axis]), centre_mm


def _tour(points: Floats) -> Floats:
    """From the first point to the nearest that is left, and so on, and back to the first."""
    order, left = [0], list(range(1, len(points)))
    while left:
        order.append(left.pop(np.linalg.norm(points[left] - points[order[-1]], axis=1).argmin()))
    return points[[*order, 0]]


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
    if len(cameras) == 1 and ndim == 3 and not depth:
        raise InputError("One camera cannot cover a volume. Add one, add depth, or plan a plane.")
    if len(cameras) > 1 and ndim == 2:
        raise InputError("A plane takes one camera, as in --cameras top. Several need a volume.")
    _check_names(cameras)


def _check_names(cameras: Sequence[str]) -> None:
    _check_count("cameras", len(cameras), 1, MAX_CAMERAS)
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
