"""Triangles for the things in the room, and bodies made of them. Lengths are in mm."""

from collections.abc import Iterable
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial import ConvexHull
from scipy.spatial.transform import Rotation

from psom.arrays import Floats
from psom.rig.geometry.poses import Pose
from psom.sim.bullet import METRES_PER_MM, Client
from psom.sim.imaging import Colour

_PEDESTAL_MM = 110.0
_AWAY_MM = (0.0, 0.0, -1e6)


def hull(points_mm: Floats) -> Floats:
    """The convex hull's triangles (N, 3, 3), anticlockwise seen from outside."""
    solid = ConvexHull(points_mm)
    triangles = points_mm[solid.simplices]
    inward = (_normals(triangles) * solid.equations[:, :3]).sum(axis=1) < 0
    return np.where(inward[:, None, None], triangles[:, ::-1], triangles)


def circle(radius_mm: float, corners: int) -> Floats:
    """Points (corners, 3) around the z axis."""
    angles = np.linspace(0, 2 * np.pi, corners, endpoint=False)
    return radius_mm * np.column_stack([np.cos(angles), np.sin(angles), 0 * angles])


def polygon(corners_mm: Floats) -> Floats:
    """A convex outline's triangles. They face the side from which it runs anticlockwise."""
    return np.array([(corners_mm[0], *edge) for edge in pairwise(corners_mm[1:])], dtype=float)


def rod(start_mm: ArrayLike, end_mm: ArrayLike, radius_mm: float, sides: int = 4) -> Floats:
    ends_mm = np.array([start_mm, end_mm], dtype=float)
    axes = np.linalg.svd(np.diff(ends_mm, axis=0))[2][::-1]
    return hull((ends_mm[:, None] + circle(radius_mm, sides) @ axes).reshape(-1, 3))


def loop(points_mm: Floats, radius_mm: float) -> Floats:
    """Rods from each point to the next, and back to the first."""
    return np.vstack([rod(*ends, radius_mm) for ends in pairwise([*points_mm, points_mm[0]])])


def block(low_mm: ArrayLike, high_mm: ArrayLike) -> Floats:
    return hull(np.where(np.array(list(np.ndindex(2, 2, 2))), high_mm, low_mm).astype(float))


def ball(radius_mm: float, points: int = 40) -> Floats:
    """The hull of points on a spiral."""
    height, angle = np.linspace(-1, 1, points), np.pi * (3 - 5**0.5) * np.arange(points)
    width = np.sqrt(1 - height**2)
    return hull(radius_mm * np.column_stack([width * np.cos(angle), width * np.sin(angle), height]))


def pedestal(base_mm: tuple[float, float, float], scale: float) -> list[Floats]:
    """What a base above the floor stands on."""
    return [rod((*base_mm[:2], 0), base_mm, _PEDESTAL_MM * scale, 16)] if base_mm[2] > 0 else []


class Prop:
    """A body that is only to be looked at."""

    def __init__(self, client: Client, parts: Iterable[Floats], colour: Colour) -> None:
        triangles = np.vstack(list(parts))
        shape = client.createVisualShape(
            client.GEOM_MESH,
            vertices=(triangles.reshape(-1, 3) * METRES_PER_MM).tolist(),
            normals=np.repeat(_normals(triangles), 3, axis=0).tolist(),
            indices=list(range(3 * len(triangles))),
            rgbaColor=[*np.divide(colour, 255), 1],
            specularColor=[0, 0, 0],
        )
        self._client, self.body = client, client.createMultiBody(baseVisualShapeIndex=shape)
        self._pose: tuple[list[float], list[float]] | None = None

    def pose(self, prop2world: Pose | None) -> None:
        """As `put`."""
        if prop2world is None:
            self.put(None)
        else:
            self.put(prop2world.translation_mm, prop2world.rotation)

    def put(self, position_mm: ArrayLike | None, prop2world: Floats | None = None) -> None:
        """Move it, or with None put it out of sight."""
        position = np.multiply(_AWAY_MM if position_mm is None else position_mm, METRES_PER_MM)
        turn = (0, 0, 0, 1) if prop2world is None else Rotation.from_matrix(prop2world).as_quat()
        # Each call to PyBullet's window waits for another thread, so none is spent on no change.
        if (pose := (position.tolist(), list(turn))) != self._pose:
            self._client.resetBasePositionAndOrientation(self.body, *pose)
            self._pose = pose


def _normals(triangles: Floats) -> Floats:
    normals = np.cross(triangles[:, 1] - triangles[:, 0], triangles[:, 2] - triangles[:, 0])
    return normals / np.linalg.norm(normals, axis=1, keepdims=True)
