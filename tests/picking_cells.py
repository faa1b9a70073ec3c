"""An arm that is calibrated with a board and then picks parts from a table below it.

Made with SciPy and OpenCV alone. The arm has a UR5e's proportions, and its controller knows its
link lengths and joint zeros only to `link_error_mm`.
"""

from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np
from board_rigs import DISTORTION, MATRIX, apply, board_mm, facing, pose, seven
from scipy.spatial.transform import Rotation

from psom import rig

FACTORY_CALIBRATED_MM, STOCK_URDF_MM = 0.15, 0.8
LENS = rig.Lens(*MATRIX[[0, 1, 0, 1], [0, 1, 2, 2]].tolist(), *DISTORTION.tolist())
DOWN = pose((180, 0, 0))

# Denavit and Hartenberg's offset along z, length along x, twist and joint zero, in mm and rad.
_NOMINAL = np.column_stack(
    [
        [162.5, 0, 0, 133.3, 99.7, 99.6],
        [0, -425, -392.2, 0, 0, 0],
        np.radians([90, 0, 0, 90, -90, 0]),
        np.zeros(6),
    ]
)
_RAD_PER_MM = 1e-3
_HOME_RAD = np.radians([160, -100, 105, -95, -90, 250])
_BOARD_MM = board_mm(6, 4, 30.0)
_FIXED = {
    "depth": {"cam": (600, 0, 1150)},
    "level": {"cam": (600, 0, 1150)},
    "stereo": {"left": (750, -350, 1150), "right": (750, 350, 1150)},
    "four": {f"cam{n}": (520 + 350 * (-1) ** n, 350 * (-1) ** (n // 2), 1150) for n in range(4)},
}
KINDS = (*_FIXED, "wrist depth", "wrist level")


def forward(links, joints_rad):
    flanges = np.tile(np.eye(4), (len(joints_rad), 1, 1))
    for (offset, length, twist, zero), angles in zip(links, joints_rad.T, strict=True):
        turn = np.tile(np.eye(4), (len(angles), 1, 1))
        turn[:, :3, :3] = Rotation.from_rotvec(np.outer(angles + zero, [0, 0, 1])).as_matrix()
        flanges = flanges @ turn @ pose((np.degrees(twist), 0, 0), (length, 0, offset))
    return flanges


def inverse(flanges):
    """The controller's joints for these poses, by Newton's method from the home pose."""

    def miss(joints_rad):
        reached = forward(_NOMINAL, joints_rad)
        turn = Rotation.from_matrix(flanges[:, :3, :3] @ reached[:, :3, :3].mT).as_rotvec()
        return np.hstack([turn, flanges[:, :3, 3] - reached[:, :3, 3]])

    joints_rad = np.tile(_HOME_RAD, (len(flanges), 1))
    for _ in range(50):
        if np.abs(now := miss(joints_rad)).max() < 1e-6:
            return joints_rad
        slopes = np.stack([now - miss(joints_rad + 1e-6 * axis) for axis in np.eye(6)], -1) / 1e-6
        steps = np.linalg.solve(slopes, now[..., None])[..., 0]
        joints_rad += steps / np.maximum(np.abs(steps).max(axis=1, keepdims=True) / 0.5, 1)
    raise AssertionError("A pose is out of reach.")


class Parts(NamedTuple):
    """`seen` holds the arguments of `locate`. Sent to `goal_mm`, the tool arrives at `true_mm`."""

    pixels: dict
    seen: dict
    goal_mm: np.ndarray
    true_mm: np.ndarray


@dataclass
class PickingCell:
    kind: str = "depth"
    link_error_mm: float = FACTORY_CALIBRATED_MM
    seed: int = 0
    tool_mm: tuple = (0, 0, 150)
    noise_px: float = 0.15

    def __post_init__(self):
        self.random = np.random.default_rng(self.seed)
        sd = self.link_error_mm * np.array([1, 1, _RAD_PER_MM, _RAD_PER_MM])
        self.links = self.random.normal(_NOMINAL, sd)
        self.wrist = ["hand"] * self.kind.startswith("wrist")
        self.cameras = {
            name: facing(place_mm, (520, 0, 200))
            for name, place_mm in _FIXED.get(self.kind, {}).items()
        } or {"hand": pose((3, -2, 90), (65, 20, 40))}
        # The board sticks out beside the flange, or for a wrist camera lies on a box.
        self.mount = pose((2, -3, 4), (90, -45, 15))
        self.room = pose((0, 0, 10), (440, -40, 250))

    def poses(self, count):
        """The flange's, as people aim them: above the table, and tilted by up to 20°."""
        turns_deg = self.random.uniform(-1, 1, (count, 3)) * [20, 20, 30]
        offsets = self.random.uniform(-1, 1, (count, 3))
        if self.wrist:
            middle = pose(shift_mm=(500, 0, 250)) @ DOWN
            return np.array(
                [
                    middle @ pose(turn) @ pose(shift_mm=offset * [50, 50, 60] - [65, 20, 320])
                    for turn, offset in zip(turns_deg, offsets, strict=True)
                ]
            )
        places_mm = [370, 0, 430] + offsets * [110, 150, 90]
        return np.array(
            [
                pose(shift_mm=place) @ DOWN @ pose(turn)
                for turn, place in zip(turns_deg, places_mm, strict=True)
            ]
        )

    def record(self, count=20, joints=True):
        flanges = self.poses(count)
        joints_rad = inverse(flanges)
        real = forward(self.links, joints_rad)
        points_mm = apply(self.room[None] if self.wrist else real @ self.mount, _BOARD_MM)
        frame, point = np.divmod(np.arange(count * len(_BOARD_MM)), len(_BOARD_MM))
        return rig.Recording(
            flanges[frame, :3, 3],
            self._read(points_mm, real),
            np.degrees(joints_rad[frame]) if joints else None,
            orientation=seven(flanges)[frame, 3:],
            point_mm=_BOARD_MM[point],
            frame=frame,
        )

    def fit(self, count=20, joints=True, given_lens=True):
        lenses = dict.fromkeys(self.cameras, LENS) if given_lens else {}
        return rig.fit(self.record(count, joints), wrist=self.wrist, lenses=lenses).model

    def parts(self, count=60, height_mm=30.0):
        """By default on the table, 300 mm below the lowest place of the board."""
        half_mm = [90, 90, 0] if self.wrist else [170, 220, 0]
        goal_mm = [520, 0, height_mm] + self.random.uniform(-1, 1, (count, 3)) * half_mm
        tool = pose(shift_mm=self.tool_mm)
        sent = np.array([pose(shift_mm=goal) @ DOWN @ np.linalg.inv(tool) for goal in goal_mm])
        true_mm = (forward(self.links, inverse(sent)) @ tool)[:, :3, 3]
        seen, real = {}, None
        if self.wrist:
            above_mm = np.array([450, 20, height_mm + 380])
            hovering_mm = above_mm + self.random.uniform(-40, 40, (count, 3))
            flanges = np.array([pose(shift_mm=place) @ DOWN for place in hovering_mm])
            joints_rad = inverse(flanges)
            seen = {"flange": seven(flanges), "joints_deg": np.degrees(joints_rad)}
            real = forward(self.links, joints_rad)
        if self.kind.endswith("level"):
            seen["z_mm"] = height_mm
        return Parts(self._read(true_mm[:, None], real), seen, goal_mm, true_mm)

    def _read(self, points_mm, real_flanges):
        pixels, zero = {}, np.zeros(3)
        for name, camera in self.cameras.items():
            cam2base = real_flanges @ camera if self.wrist else camera
            local_mm = apply(np.linalg.inv(cam2base), points_mm).reshape(-1, 3)
            exact = cv2.projectPoints(local_mm, zero, zero, MATRIX, DISTORTION)[0][:, 0]
            read = self.random.normal(
                np.column_stack([exact, 1.004 * local_mm[:, 2] - 1]),
                self.noise_px * np.array([1, 1, 3]),
            )
            read[(np.abs(exact - [640, 360]) > [640, 360]).any(axis=1)] = np.nan
            pixels[name] = read[:, : 2 + self.kind.endswith("depth")]
        return pixels
