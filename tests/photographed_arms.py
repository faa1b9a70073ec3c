"""A made-up arm of cylinders before a room, drawn with OpenCV and none of psom's geometry."""

from functools import cache

import cv2
import numpy as np
from rendered_rooms import Room
from scipy.spatial.transform import Rotation

from psom import rig

# Each joint's origin in mm and its axis, and its link's cylinders: two ends and a radius.
BASE = [([0, 0, 0], [0, 0, 140], 75)]
LINKS = [
    ([0, 0, 150], [0, 0, 1], [([0, 0, 0], [0, 0, 110], 55), ([0, 0, 60], [0, 70, 60], 50)]),
    ([0, 110, 60], [0, 1, 0], [([0, -40, 0], [0, 55, 0], 52), ([0, 0, 0], [0, 0, 300], 36)]),
    ([0, -90, 300], [0, 1, 0], [([0, -40, 0], [0, 125, 0], 42), ([0, 0, 0], [0, 0, 250], 28)]),
    ([0, 0, 250], [0, 0, 1], [([0, 0, 0], [0, 0, 60], 36), ([0, 0, 40], [0, 70, 40], 30)]),
    ([0, 70, 40], [0, 1, 0], [([0, 0, -30], [0, 0, 70], 28)]),
    ([0, 0, 70], [0, 0, 1], [([0, 0, 0], [0, 0, 25], 32)]),
]
GRIPPER = [([-50, 0, 45], [50, 0, 45], 22), *(([x, 0, 45], [x, 0, 130], 9) for x in (-35, 35))]
WORKSPACE_MM = np.random.default_rng(0).uniform([0, -250, 150], [400, 250, 600], (200, 3))
ROOM = Room(width=800, focal=0.75)
LENS = ROOM.lens
_FINER, _SIDES = 3, 32


def matrix(turn_rad=(0, 0, 0), shift_mm=(0, 0, 0)):
    result = np.eye(4)
    result[:3, :3], result[:3, 3] = Rotation.from_rotvec(turn_rad).as_matrix(), shift_mm
    return result


def moved(pose, points_mm):
    return points_mm @ pose[:3, :3].T + pose[:3, 3]


def urdf(scale=1.0):
    def shapes(cylinders):
        for start, end, radius in cylinders:
            along = np.subtract(end, start)
            rpy = Rotation.align_vectors([along], [[0, 0, 1]])[0].as_euler("xyz").round(9)
            yield (
                f"<visual><origin xyz='{metres(np.add(start, end) / 2)}' "
                f"rpy='{' '.join(map(str, rpy))}'/><geometry><cylinder radius='{radius / 1000}' "
                f"length='{scale * np.linalg.norm(along) / 1000}'/></geometry></visual>"
            )

    def metres(point_mm):
        return " ".join(str(scale * each / 1000) for each in point_mm)

    parts = [f"<link name='l0'>{''.join(shapes(BASE))}</link>"]
    for n, (origin_mm, axis, cylinders) in enumerate(LINKS, 1):
        parts.append(
            f"<link name='l{n}'>{''.join(shapes(cylinders))}</link>"
            f"<joint name='j{n}' type='continuous'><parent link='l{n - 1}'/><child link='l{n}'/>"
            f"<origin xyz='{metres(origin_mm)}'/><axis xyz='{' '.join(map(str, axis))}'/></joint>"
        )
    return f"<robot name='made_up'>{''.join(parts)}</robot>"


def link2base(joints_deg):
    poses = [np.eye(4)]
    for (origin_mm, axis, _), deg in zip(LINKS, joints_deg, strict=True):
        poses.append(poses[-1] @ matrix(np.radians(deg) * np.array(axis), origin_mm))
    return poses


def some_joints(count, seed=0):
    low, high = [-70, -30, 40, -90, -70, -90], [70, 50, 110, 90, 70, 90]
    return np.random.default_rng(seed).uniform(low, high, (count, 6))


def poses(joints_deg, base=None, tool=None, **columns):
    """As a robot records them, whose base and tool need not be the URDF's."""
    ends = [np.eye(4) if each is None else each for each in (base, tool)]
    flanges = np.array([ends[0] @ link2base(each)[-1] @ ends[1] for each in joints_deg])
    xyzw = Rotation.from_matrix(flanges[:, :3, :3]).as_quat()
    return rig.Recording(flanges[:, :3, 3], {}, joints_deg, orientation=xyzw, **columns)


def joints_alone(joints_deg):
    return rig.Recording(np.full((len(joints_deg), 3), np.nan), {}, joints_deg)


class Tripod:
    """A camera that looks at the arm from a bearing, and may since have been knocked."""

    def __init__(self, bearing_deg=-70, turn_deg=(0, 0, 0), shift_mm=(0, 0, 0)):
        bearing = np.radians(bearing_deg)
        ahead = -np.array([np.cos(bearing), np.sin(bearing), 0.25]) / np.hypot(1, 0.25)
        right = np.cross(ahead, [0, 0, 1]) / np.hypot(*ahead[:2])
        first = np.eye(4)
        first[:3, :3] = right, np.cross(ahead, right), ahead
        first[:3, 3] = [0, 0, 1450] - first[:3, :3] @ [130, 0, 380]
        self.base2cam = (
            matrix(np.radians(turn_deg)) @ matrix(shift_mm=np.negative(shift_mm)) @ first
        )
        self._room = _room(tuple(turn_deg), tuple(shift_mm))

    def pixels(self, points_mm):
        local_mm = moved(self.base2cam, points_mm.reshape(-1, 3))
        pixels = cv2.projectPoints(local_mm, np.zeros(3), np.zeros(3), LENS.matrix, LENS.distortion)
        return pixels[0].reshape(*points_mm.shape[:-1], 2)

    def miss_px(self, calibration, name="cam", base=None):
        sent_mm = WORKSPACE_MM if base is None else moved(base, WORKSPACE_MM)
        predicted = rig.project(calibration, sent_mm).pixels[name]
        return np.linalg.norm(predicted - self.pixels(WORKSPACE_MM), axis=1).mean()

    def photograph(self, joints_deg, exposure=1.0):
        """In grey, with a gripper that the URDF lacks."""
        links = [BASE, *(cylinders for *_, cylinders in LINKS)]
        links[-1] = [*links[-1], *GRIPPER]
        faces, greys = [], []
        for link, (pose, cylinders) in enumerate(zip(link2base(joints_deg), links, strict=True)):
            for own, normals in (_cylinder(*map(tuple, each[:2]), each[2]) for each in cylinders):
                faces.append(moved(pose, own))
                lit = normals @ pose[:3, :3].T @ [0.3, -0.5, 0.8]
                greys.append((205, 45)[link % 2] + 25 * lit)
        faces, greys = np.vstack(faces), np.hstack(greys)
        corners = np.rint(16 * ((self.pixels(faces) + 0.5) * _FINER - 0.5)).astype(np.int32)
        layers = np.zeros((*np.multiply(self._room.shape, _FINER), 2), np.uint8)
        for face in np.argsort(-moved(self.base2cam, faces.mean(axis=1))[:, 2]):
            cv2.fillConvexPoly(layers, corners[face], (int(greys[face]), 255), shift=4)
        small = cv2.resize(layers, self._room.shape[::-1], interpolation=cv2.INTER_AREA)
        image = small[..., 0] + self._room * (1 - small[..., 1] / 255)
        return ROOM.photo(exposure * image.astype(np.float32))

    def photographs(self, joints_deg):
        return [self.photograph(q, (1.0, 0.8, 1.1)[n % 3]) for n, q in enumerate(joints_deg)]


@cache
def _room(turn_deg, shift_mm):
    return 60 + ROOM.render(turn_deg, shift_mm) / 2


@cache
def _cylinder(start, end, radius):
    """Quadrilaterals (n, 4, 3) and their normals, short enough to be sorted by depth."""
    along = np.subtract(end, start, dtype=float)
    axes = Rotation.align_vectors([along], [[0, 0, 1]])[0].as_matrix()
    angles = np.linspace(0, 2 * np.pi, _SIDES + 1)
    ring = np.column_stack([np.cos(angles), np.sin(angles)]) @ axes[:, :2].T
    shares = np.linspace(0, 1, int(np.linalg.norm(along) / 40) + 2)
    rims = start + shares[:, None, None] * along + radius * ring
    rims = np.concatenate([0 * rims[:1] + start, rims, 0 * rims[:1] + end])
    faces = np.stack([rims[:-1, :-1], rims[:-1, 1:], rims[1:, 1:], rims[1:, :-1]], axis=2)
    normals = np.tile(ring[:-1], (len(faces), 1, 1))
    normals[0], normals[-1] = -axes[:, 2], axes[:, 2]
    return faces.reshape(-1, 4, 3), normals.reshape(-1, 3)


def board_rows(tripods, joints_deg, mount=None, seed=0):
    """The points of a board on the flange, which is not drawn."""
    points_mm = 30.0 * np.array([[x, y, 0] for x in range(5) for y in range(4)])
    mount = matrix([1.2, 0, 0], [-60, 0, 80]) if mount is None else mount
    frames = np.repeat(np.arange(len(joints_deg)), len(points_mm))
    real_mm = np.vstack([moved(link2base(q)[-1] @ mount, points_mm) for q in joints_deg])
    noise = np.random.default_rng(seed).normal
    return poses(joints_deg)[frames].replace(
        pixels={
            n: each.pixels(real_mm) + noise(0, 0.15, (len(frames), 2))
            for n, each in tripods.items()
        },
        point=np.tile(np.arange(len(points_mm)), len(joints_deg)),
        point_mm=np.tile(points_mm, (len(joints_deg), 1)),
        frame=frames,
        lines=None,
    )
