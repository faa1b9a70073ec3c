"""Recordings of rigs that are not the simulator's: any frame, lens, grid and cameras."""

from dataclasses import dataclass, field

import numpy as np
from scipy.spatial.transform import Rotation

from psom.rig.geometry.camera import Camera, Lens
from psom.rig.recording import Recording

CENTRE_MM = np.array([700.0, 50.0, 400.0])
HALF_MM = np.array([150.0, 200.0, 200.0])


def grid_mm(shape=(3, 3, 3)):
    axes = [np.linspace(-1, 1, count) if count > 1 else [0.0] for count in shape]
    return CENTRE_MM + HALF_MM * np.stack(np.meshgrid(*axes, indexing="ij"), -1).reshape(-1, 3)


def scattered_mm(count, seed=0):
    return CENTRE_MM + HALF_MM * np.random.default_rng(seed).uniform(-1, 1, (count, 3))


def camera_at(bearing_deg, distance_mm=1250.0, sideways_mm=0.0, height_mm=250.0, k1=0.0):
    """Aimed at the centre of the workspace, level."""
    turn = Rotation.from_euler("z", bearing_deg, degrees=True)
    offset = turn.apply([distance_mm, sideways_mm, height_mm])
    forward = -offset / np.linalg.norm(offset)
    right = np.cross(forward, [0, 0, 1])
    right /= np.linalg.norm(right)
    world2cam = np.array([right, np.cross(forward, right), forward])
    return Camera(Lens(720.0, 720.0, 511.5, 383.5, k1), world2cam, CENTRE_MM + offset)


def joints_of(position_mm, elbow=1):
    """A base, a shoulder and an elbow with two links of 600 mm, and a wrist that stays level."""
    x, y, z = position_mm.T
    reach = np.hypot(x, y)
    bend = elbow * np.arccos(np.hypot(reach, z) / 1200)
    lift = np.arctan2(z, reach)
    return np.degrees(np.column_stack([np.arctan2(y, x), lift + bend, -2 * bend, bend - lift]))


@dataclass
class Rig:
    cameras: dict = field(default_factory=lambda: {"left": camera_at(-45), "right": camera_at(45)})
    noise_px: float = 0.46
    robot_error_mm: float = 0.0
    depth: bool = False
    rounded: bool = False

    def record(self, position_mm, seed=0, setup=""):
        random = np.random.default_rng(seed)
        unit = (position_mm - CENTRE_MM) / HALF_MM
        true_mm = position_mm + self.robot_error_mm * np.sin(1.3 * unit[:, [1, 2, 0]] + unit + 0.7)
        pixels = {}
        for name, camera in self.cameras.items():
            seen = camera.project(true_mm)
            if self.depth:
                seen = np.column_stack([seen, camera.to_camera_frame(true_mm)[:, 2]])
            seen = seen + random.normal(0, self.noise_px, seen.shape)
            pixels[name] = np.round(seen) if self.rounded else seen
        return Recording(position_mm, pixels, joints_of(position_mm), setup)


def moved_rig(left_mm, right_mm, k1=0.0, **settings):
    """Each tripod moved (away, sideways) from its usual place."""
    places = {"left": (-45, left_mm), "right": (45, right_mm)}
    cameras = {
        name: camera_at(bearing, 1250 + away, sideways, k1=k1)
        for name, (bearing, (away, sideways)) in places.items()
    }
    return Rig(cameras, **settings)


def nine_setups(seed=0, **settings):
    places = [(away, sideways) for away in (-450, 0, 450) for sideways in (-450, 0, 450)]
    return Recording.join(
        [
            moved_rig(place, place, **settings).record(grid_mm(), 10 * seed + index, f"s{index}")
            for index, place in enumerate(places)
        ]
    )


def changed(recording, **columns):
    """The recording with some of its position_mm, joints_deg, setup or cameras replaced."""
    return Recording(
        columns.pop("position_mm", recording.position_mm),
        joints_deg=columns.pop("joints_deg", recording.joints_deg),
        setup=columns.pop("setup", recording.setup),
        pixels={**recording.pixels, **columns},
        lines=recording.lines,
    )
