"""Rigs whose cameras move between set-ups, in ways that the simulated cell does not offer."""

from dataclasses import dataclass, field
from itertools import product

import numpy as np
from made_up_rigs import CENTRE_MM, HALF_MM, Rig, grid_mm
from scipy.spatial.transform import Rotation

from psom.rig.geometry.camera import Camera, Lens
from psom.rig.locating import locate
from psom.rig.recording import Recording
from psom.rig.updating.adapting import adapt


def grid_places(*counts):
    return np.array(list(product(*(np.linspace(-1, 1, n) if n > 1 else [0] for n in counts))))


@dataclass
class Studio:
    """Cameras aimed at a landmark. A place is (outward, sideways), from -1 to 1."""

    bearings_deg: dict = field(default_factory=lambda: {"left": -45, "right": 45})
    lens: Lens = Lens(720.0, 720.0, 511.5, 383.5)  # noqa: RUF009
    distance_mm: float = 1250.0
    half_mm: float = 500.0
    height_mm: float = 200.0
    landmark_mm: tuple = (0, 0, 0)
    roll_deg: float = 0.0
    turned: bool = True  # False: moved without being aimed again
    frame: Rotation = field(default_factory=Rotation.identity)
    shape: tuple = (3, 3, 3)
    sloppy: tuple = (0, 0, 0)  # the spread of aim (deg), height (mm) and twist (deg)
    noise_px: float = 0.46
    robot_error_mm: float = 0.0
    depth: bool = False
    seed: int = 1000

    def __post_init__(self):
        self.random = np.random.default_rng(self.seed)

    def camera(self, name, place, raised_mm=0.0, bump_deg=(0, 0, 0)):
        aim, height, twist = self.sloppy
        turn = Rotation.from_euler("z", self.bearings_deg[name], degrees=True)
        middle = np.array([self.distance_mm, 0, self.height_mm])
        lift = raised_mm + self.random.normal(0, height)
        offset = turn.apply(middle + np.append(self.half_mm * np.array(place), lift))
        forward = self.landmark_mm - (offset if self.turned else turn.apply(middle))
        forward = forward / np.linalg.norm(forward)
        right = np.cross(forward, [0, 0, 1])
        right /= np.linalg.norm(right)
        slip = self.random.normal(0, [aim, aim, twist]) + bump_deg + [0, 0, self.roll_deg]
        world2cam = np.array([right, np.cross(forward, right), forward])
        world2cam = Rotation.from_rotvec(slip, degrees=True).as_matrix() @ world2cam
        return Camera(self.lens, world2cam, CENTRE_MM + offset)

    def anywhere(self):
        return {
            name: self.camera(name, self.random.uniform(-1, 1, 2)) for name in self.bearings_deg
        }

    def record(self, cameras, position_mm, label=""):
        """Positions go in and come out in the robot's frame."""
        rig = Rig(cameras, self.noise_px, self.robot_error_mm, self.depth)
        upright_mm = self.frame.inv().apply(np.array(position_mm, ndmin=2))
        rows = rig.record(upright_mm, self.random.integers(1 << 30))
        return Recording(position_mm, rows.pixels, rows.joints_deg, label)

    def points_mm(self, count=100):
        unit = self.random.uniform(-1, 1, (count, 3)) * (np.array(self.shape) > 1)
        return self.frame.apply(CENTRE_MM + HALF_MM * unit)

    def training(self, places=None, scattered=0):
        """Each camera tours its places in its own order, and the rows are shuffled."""
        places = grid_places(3, 3) if places is None else places
        tours = places if isinstance(places, dict) else dict.fromkeys(self.bearings_deg, places)
        tours = {name: self.random.permutation(tour) for name, tour in tours.items()}
        parts = []
        for stop in range(max(map(len, tours.values()))):
            cameras = {
                name: self.camera(name, tour[stop % len(tour)]) for name, tour in tours.items()
            }
            points = (
                self.points_mm(scattered) if scattered else self.frame.apply(grid_mm(self.shape))
            )
            parts.append(self.record(cameras, points, f"take {self.random.integers(1 << 30):x}"))
        whole = Recording.join(parts)
        return whole[self.random.permutation(len(whole))]

    def error_mm(self, calibration, cameras):
        rows = self.record(cameras, self.points_mm())
        found_mm = locate(calibration, rows.pixels).position_mm
        return np.linalg.norm(found_mm - rows.position_mm, axis=1).mean()

    def trials(self, model, count=12, observations=None, setup=None):
        """The mean error, the mean expected error and the share of doubted set-ups."""
        results = []
        for _ in range(count):
            cameras = (setup or self.anywhere)()
            points_mm = model.points_mm[: observations or model.observations_if_aimed]
            calibration = adapt(model, self.record(cameras, points_mm), aimed=True)
            error_mm = self.error_mm(calibration, cameras)
            results.append((error_mm, calibration.expected_mm, bool(calibration.doubts)))
        return np.mean(results, axis=0)
