"""Rigs with flange poses, made with SciPy and OpenCV alone: a board, a light or a pose sensor."""

from dataclasses import dataclass, field
from functools import partial

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from psom import rig
from psom.rig import Recording

CENTRE_MM = np.array([600.0, 50.0, 400.0])
MATRIX = np.array([[915.0, 0, 650], [0, 912, 350], [0, 0, 1]])
DISTORTION = np.array([-0.15, 0.05, 5e-4, -3e-4, 0])


def pose(rotation_deg=(0, 0, 0), shift_mm=(0, 0, 0)):
    matrix = np.eye(4)
    matrix[:3, :3] = Rotation.from_rotvec(rotation_deg, degrees=True).as_matrix()
    matrix[:3, 3] = shift_mm
    return matrix


def facing(centre_mm, at_mm, roll_deg=0.0):
    """From a camera at this place to the base."""
    forward = np.subtract(at_mm, centre_mm) / np.linalg.norm(np.subtract(at_mm, centre_mm))
    right = np.cross(forward, [0.01, 0, 1])
    right /= np.linalg.norm(right)
    matrix = pose(shift_mm=centre_mm)
    matrix[:3, :3] = np.column_stack([right, np.cross(forward, right), forward])
    return matrix @ pose((0, 0, roll_deg))


def board_mm(columns=7, rows=5, pitch_mm=35.0):
    return pitch_mm * np.column_stack(
        [*np.indices((columns, rows)).reshape(2, -1), [0] * rows * columns]
    )


def apply(matrices, points_mm):
    return points_mm @ matrices[..., :3, :3].swapaxes(-1, -2) + matrices[..., None, :3, 3]


@dataclass
class Cell:
    """Cameras are given as cam2base, or on the wrist as cam2flange."""

    fixed: dict = field(
        default_factory=lambda: {
            "left": facing((1700, -550, 800), CENTRE_MM),
            "right": facing((1700, 650, 800), CENTRE_MM, 5),
        }
    )
    wrist: dict = field(default_factory=dict)
    points_mm: np.ndarray = field(default_factory=board_mm)
    mount: np.ndarray = field(default_factory=lambda: pose((5, -8, 20), (-90, -60, 120)))
    room: np.ndarray = field(default_factory=lambda: pose((3, 80, 10), (1250, 0, 450)))
    kind: str = "pixels"  # or "depth", "pose" or "fisheye"
    noise_px: float = 0.25
    robot_error_mm: float = 1.0
    printed: float = 1.0
    tilt_deg: tuple = (20, 20, 30)
    seed: int = 0

    def __post_init__(self):
        self.random = np.random.default_rng(self.seed)
        self.waves = self.random.normal(size=(3, 3)) / 350, self.random.uniform(0, 6, 3)

    def poses(self, count):
        """The flange's z runs along +x, give or take. A wrist camera keeps the target in view."""
        turns = self.random.uniform(-1, 1, (count, 3)) * self.tilt_deg
        places = CENTRE_MM + self.random.uniform(-1, 1, (count, 3)) * [150, 200, 150]
        return np.array(
            [
                pose((0, 90, 0), at) @ pose(turn / (1 + bool(self.wrist)))
                for turn, at in zip(turns, places, strict=True)
            ]
        )

    def real(self, flanges):
        reached = flanges.copy()
        reached[:, :3, 3] += self.robot_error_mm * np.sin(
            flanges[:, :3, 3] @ self.waves[0] + self.waves[1]
        )
        return reached

    def record(self, flanges, noisy=True, **columns):
        real, count, read = self.real(flanges), len(self.points_mm), {}
        for name, camera in self.fixed.items():
            read[name] = self._read(np.linalg.inv(camera) @ real @ self.mount, noisy)
        for name, camera in self.wrist.items():
            read[name] = self._read(np.linalg.inv(real @ camera) @ self.room, noisy)
        return Recording(
            flanges[:, :3, 3].repeat(count, axis=0),
            {} if self.kind == "pose" else read,
            orientation=Rotation.from_matrix(flanges[:, :3, :3]).as_quat().repeat(count, axis=0),
            point_mm=np.tile(self.points_mm, (len(flanges), 1)) if count > 1 else None,
            target_poses=read if self.kind == "pose" else None,
            **{"frame": np.arange(len(flanges)).repeat(count)} | columns,
        )

    def _read(self, views, noisy):
        noise = self.noise_px * noisy
        if self.kind == "pose":
            turns = Rotation.from_rotvec(self.random.normal(0, 1e-3 * noise, (len(views), 3)))
            xyzw = (turns * Rotation.from_matrix(views[:, :3, :3])).as_quat()
            return np.hstack([self.random.normal(views[:, :3, 3], noise), xyzw])
        local_mm, zero = apply(views, self.printed * self.points_mm).reshape(-1, 3), np.zeros(3)
        if self.kind == "fisheye":
            matrix = MATRIX * [[0.4, 1, 1], [1, 0.4, 1], [1, 1, 1]]
            pixels = cv2.fisheye.projectPoints(
                local_mm[:, None], zero, zero, matrix, np.array([0.02, -0.01, 0, 0])
            )[0]
        else:
            pixels = cv2.projectPoints(local_mm, zero, zero, MATRIX, DISTORTION)[0]
        read = np.column_stack([pixels[:, 0], 1.01 * local_mm[:, 2] - 4])
        read = self.random.normal(read, noise * np.array([1, 1, 4]))[
            :, : 2 + (self.kind == "depth")
        ]
        return np.where(
            (np.abs(read[:, :2] - [640, 360]) > [640, 360]).any(axis=1)[:, None], np.nan, read
        )

    def anywhere(self):
        """The fixed cameras, set down with no aiming."""
        return {
            name: facing(
                camera[:3, 3] + self.random.uniform(-250, 250, 3),
                CENTRE_MM + self.random.uniform(-100, 100, 3),
                self.random.uniform(-10, 10),
            )
            for name, camera in self.fixed.items()
        }

    def stated_mm(self, flanges):
        """Where the robot was told to put each point of the tool's target."""
        return apply(flanges @ self.mount, self.printed * self.points_mm).reshape(-1, 3)


def on_the_wrist(**settings):
    return Cell(fixed={}, wrist={"hand": pose((4, -3, 90), (40, -30, 60))}, **settings)


def flange_of(seven):
    matrix = pose(shift_mm=seven[:3])
    matrix[:3, :3] = Rotation.from_quat(seven[3:]).as_matrix()
    return matrix[None]


def seven(flanges):
    return np.hstack([flanges[:, :3, 3], Rotation.from_matrix(flanges[:, :3, :3]).as_quat()])


def miss_mm(model, cell, count=15):
    """The mean error at fresh poses: of located points, or else across a camera's view."""
    flanges = cell.poses(count)
    rows = cell.record(flanges)
    if len(cell.fixed) > 1 or (cell.fixed and cell.kind in ("depth", "pose")):
        found = rig.locate(model, {name: rows.readings[name] for name in cell.fixed})
        return np.nanmean(np.linalg.norm(found.position_mm - cell.stated_mm(flanges), axis=1))
    ((name, read),) = rows.readings.items()
    errors = rig.project(model, rows).pixels[name] - read
    if cell.kind == "pose":
        return np.linalg.norm(errors[:, :3], axis=1).mean()
    mm_per_px = {"hand": 650, "cam": 1150}[name] / MATRIX[0, 0]
    return mm_per_px * np.nanmean(np.linalg.norm(errors, axis=1))


def _lone(**settings):
    return Cell(fixed={"cam": facing((1700, -300, 700), CENTRE_MM)}, **settings)


def _mixed(**settings):
    return Cell(wrist=on_the_wrist().wrist, **settings)


RIGS = {
    "stereo": Cell,
    "lone": _lone,
    "depth": partial(_lone, kind="depth"),
    "pose": partial(_lone, kind="pose", points_mm=np.zeros((1, 3))),
    "light": partial(Cell, points_mm=np.zeros((1, 3))),
    "tag": partial(Cell, points_mm=board_mm(2, 2, 60)),
    "wrist": on_the_wrist,
    "wrist light": partial(on_the_wrist, points_mm=np.zeros((1, 3))),
    "wrist pose": partial(on_the_wrist, points_mm=np.zeros((1, 3)), kind="pose"),
    "mixed": _mixed,
}
