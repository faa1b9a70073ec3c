"""The cell at work: set-ups, points, and the recordings that its cameras make of them."""

import hashlib
from collections.abc import Sequence
from copy import copy
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from psom.arrays import Floats, Integers, frozen
from psom.errors import InputError
from psom.rig.detection.sighting import Sighting
from psom.rig.geometry.camera import Camera
from psom.rig.recording import Recording
from psom.sim.arm import Arm
from psom.sim.observed import DRAWS_PER_DETECTION, Labels, Observed, View, with_faults
from psom.sim.obstacles import obstacles_from
from psom.sim.sections import ObstacleSettings, RobotSettings, TripodErrors
from psom.sim.settings import MAX_ROWS, Cell
from psom.sim.tripods import Setup, Tripod, TripodGrid, unit_nodes
from psom.sim.urdf import Urdf, load_urdf

if TYPE_CHECKING:
    from psom.sim.photo.photographer import Photo, Photographer


class Simulation:
    """A cell and a seed.

    Each kind of random draw has its own stream and is made in unit coordinates. Cells with the
    same seed therefore meet the same draws, and asking for more keeps the earlier ones.
    `processes` render images (None: one per core); no result depends on their number.
    """

    def __init__(self, cell: Cell, seed: int = 0, processes: int | None = 1) -> None:
        self.cell, self.seed, self.processes = cell, seed, processes
        self._centre_mm = np.array(cell.workspace.centre_mm)
        self.workspace_mm = self.from_unit([[-1], [1]])
        self.grid_mm = self.from_unit(unit_nodes(cell.workspace.nodes, cell.learning.skill_spacing))
        box_mm = tuple(self.workspace_mm.flat)
        self.arm = _kept_arm(cell.robot, box_mm, cell.obstacles, load_urdf(cell.robot))
        self.grids = {
            name: TripodGrid(settings, self._centre_mm, cell.learning.meta_spacing)
            for name, settings in cell.camera_settings().items()
        }
        self.camera_names = tuple(self.grids)

    def with_obstacles(self, boxes: Sequence[ObstacleSettings]) -> "Simulation":
        """With these boxes too. The arm keeps the posture that it took without them."""
        other = copy(self)
        other.cell = self.cell.model_copy(update={"obstacles": (*self.cell.obstacles, *boxes)})
        vars(other).pop("photographer", None)
        other.arm = copy(self.arm)
        other.arm.obstacles = obstacles_from(other.cell.obstacles)
        return other

    def from_unit(self, unit: ArrayLike) -> Floats:
        """Positions (..., 3) from coordinates that run from -1 to 1 across the workspace."""
        return self._centre_mm + np.multiply(unit, self.cell.workspace.size_mm) / 2

    def stream(self, *names: object) -> np.random.Generator:
        """The random stream of this seed and these names, from its start."""
        return _stream(self.seed, *names)

    def home_setup(self) -> Setup:
        """Every camera in the middle of its grid, set up without error."""
        return Setup("home", {name: Tripod() for name in self.grids})

    def training_setups(self) -> list[Setup]:
        """Each camera visits its nodes. One with fewer nodes than another starts over."""
        tours = {}
        for name, grid in self.grids.items():
            random = self.stream("training", name)
            errors = self.cell.errors.training
            tours[name] = [_tripod(place, errors, random) for place in grid.node_places()]
        return [
            Setup(
                f"train{stop + 1}", {name: tour[stop % len(tour)] for name, tour in tours.items()}
            )
            for stop in range(max(map(len, tours.values())))
        ]

    def random_setups(self, count: int | None = None) -> list[Setup]:
        """New set-ups, with each camera anywhere in its grid."""
        streams = {name: self.stream("new", name) for name in self.grids}
        return [
            Setup(
                f"new{index + 1}",
                {
                    name: _tripod(random.uniform(-1, 1, 2), self.cell.errors.new, random)
                    for name, random in streams.items()
                },
            )
            for index in range(self.cell.experiment.setups if count is None else count)
        ]

    def knocked(
        self,
        setup: Setup,
        camera: str,
        turn_deg: float,
        shove_mm: float,
        random: np.random.Generator,
    ) -> Setup:
        """With one camera turned and its tripod shoved, each in a random direction."""
        direction_deg, bearing = random.uniform(0, (360, 2 * np.pi))
        setup, grid = setup.bumped(camera, turn_deg, direction_deg), self.grids[camera]
        shift_mm = shove_mm * np.array([np.cos(bearing), np.sin(bearing), 0])
        place = grid.place_of(grid.centre_mm(setup.tripods[camera].place) + shift_mm)
        return setup.changed(camera, place=tuple(place.tolist()))

    def random_points(
        self, setup: Setup, count: int | None = None, purpose: str = "test"
    ) -> Floats:
        """Positions (count, 3), uniform in the workspace."""
        size = (self.cell.experiment.points if count is None else count, 3)
        return self.from_unit(self.stream("points", purpose, setup.label).uniform(-1, 1, size))

    def cameras(self, setup: Setup) -> dict[str, Camera]:
        """The true cameras. They are for scoring and drawing, never for a learner."""
        return {name: grid.camera(setup.tripods[name]) for name, grid in self.grids.items()}

    def investment(self, dense_joints: bool = False) -> Observed:
        """The robot's grid seen from every training set-up, then any `joint_rows`."""
        setups = self.training_setups()
        seen = self.observe(setups, self.grid_mm.reshape(-1, 3), "investment")
        return seen.with_rows(self.joint_rows(setups[0].label)) if dense_joints else seen

    def joint_rows(self, label: str = "") -> Recording:
        """Positions and joints on the denser lattice, with blank pixels: no camera is needed."""
        position_mm = self.from_unit(unit_nodes((self.cell.robot.joint_nodes,) * 3)).reshape(-1, 3)
        blank = {
            name: np.full((len(position_mm), 2 + grid.settings.depth), np.nan)
            for name, grid in self.grids.items()
        }
        return Recording(position_mm, blank, self.arm.joints_deg(position_mm), label)

    def observe(
        self,
        setups: Setup | Sequence[Setup],
        positions_mm: ArrayLike,
        purpose: str = "test",
        faults: bool = True,
    ) -> Observed:
        """Send the light to positions (N, 3), or (set-ups, N, 3), and detect it in each set-up.

        Rows come set-up by set-up. `purpose` names the stream of the detection noise, and
        `faults=False` leaves out outliers and lost detections. Raises UnreachableError.
        """
        setups = [setups] if isinstance(setups, Setup) else setups
        commanded_mm = np.atleast_2d(np.asarray(positions_mm, dtype=float))
        shape = (len(setups), commanded_mm.shape[-2])
        if shape[0] * shape[1] > MAX_ROWS:
            raise InputError(f"{shape[0] * shape[1]:,} poses are past the limit of {MAX_ROWS:,}.")
        joints_deg = self.arm.joints_deg(commanded_mm)
        light_mm = np.broadcast_to(self.arm.light_mm(commanded_mm, joints_deg), (*shape, 3))
        true_pixels, sightings, covers = self.project(setups, light_mm, joints_deg)
        found = true_pixels
        if self.cell.detection.source == "rendered":
            found, sightings = self._render(setups, light_mm, joints_deg, sightings)

        detection = self.cell.detection
        if not faults:
            detection = detection.model_copy(update={"outlier_rate": 0.0, "lost_rate": 0.0})
        pixels, outliers, labels = {}, {}, tuple(setup.label for setup in setups)
        draw = _kept_noise_draws if shape[0] * shape[1] <= _MOST_KEPT_DRAWS else _noise_draws
        for name in self.grids:
            draws = draw(self.seed, purpose, labels, name, shape[1])
            pixels[name], sightings[name], outliers[name] = with_faults(
                found[name], sightings[name], draws, detection
            )
            pixels[name] = self.with_depths(name, pixels[name], setups, light_mm, purpose)
        joints = joints_deg.shape[-1]
        recording = Recording(
            np.broadcast_to(commanded_mm, (*shape, 3)).reshape(-1, 3),
            pixels,
            np.broadcast_to(joints_deg, (*shape, joints)).reshape(-1, joints),
            np.repeat(labels, shape[1]),
            source="the simulated recording",
        )
        return Observed(recording, true_pixels, sightings, outliers, covers)

    def with_depths(
        self, name: str, pixels: Floats, setups: Sequence[Setup], points_mm: Floats, purpose: str
    ) -> Floats:
        """Pixels (rows, 2) of points (set-ups, N, 3), with a third column from a depth camera."""
        if not (grid := self.grids[name]).settings.depth:
            return pixels
        depths_mm = []
        for setup, own_mm in zip(setups, points_mm, strict=True):
            random = self.stream("depth", purpose, setup.label, name)
            gains = random.normal(1, self.cell.detection.depth_noise, len(own_mm))
            depths_mm.append(gains * grid.camera(setup.tripods[name]).to_camera_frame(own_mm)[:, 2])
        return np.column_stack(
            [pixels, np.where(np.isnan(pixels[:, 0]), np.nan, np.ravel(depths_mm))]
        )

    @cached_property
    def photographer(self) -> "Photographer":
        from psom.sim.photo.photographer import Photographer  # It is built on a Simulation.

        return Photographer(self)

    def photograph(self, setup: Setup, name: str, joints_deg: Floats) -> "Photo":
        """What one camera sees when the joints read (J,). Needs PyBullet."""
        grid = self.grids[name]
        return self.photographer.photograph(
            grid.camera(setup.tripods[name]), grid.settings, joints_deg
        )

    def views(self, setups: Sequence[Setup], commanded_mm: Floats) -> list[View]:
        """What there is to render of (N, 3) or (set-ups, N, 3), camera by camera."""
        return self._views(setups, self.arm.joints_deg(commanded_mm))

    def _views(self, setups: Sequence[Setup], joints_deg: Floats) -> list[View]:
        joints_deg, miss_mm = (
            np.broadcast_to(each, (len(setups), *each.shape[-2:]))
            for each in self.arm.as_drawn(joints_deg)
        )
        return [
            View(grid.camera(setup.tripods[name]), grid.settings.image_px, joints, miss)
            for name, grid in self.grids.items()
            for setup, joints, miss in zip(setups, joints_deg, miss_mm, strict=True)
        ]

    def _render(
        self,
        setups: Sequence[Setup],
        light_mm: Floats,
        joints_deg: Floats,
        expected: dict[str, Integers],
    ) -> tuple[dict[str, Floats], dict[str, Integers]]:
        from psom.sim.rendered import detect  # Only this source needs images.

        views = self._views(setups, joints_deg)
        eyes_mm = np.reshape([view.camera.centre_mm for view in views], (-1, len(setups), 1, 3))
        walled_off = np.zeros((len(views), joints_deg.shape[-2]), dtype=bool)
        for obstacle in self.arm.obstacles:
            walled_off |= obstacle.blocks(light_mm, eyes_mm).reshape(walled_off.shape)
        pixels, codes = detect(self.cell, views, self.processes, walled_off)
        codes = codes.reshape(len(self.grids), -1)
        # An empty image does not say why it is empty; the geometry supplies that word.
        causes = np.array(list(expected.values()))
        codes = np.where((codes == Sighting.NO_LIGHT) & (causes != Sighting.SEEN), causes, codes)
        return (
            dict(zip(self.grids, pixels.reshape(len(self.grids), -1, 2), strict=True)),
            dict(zip(self.grids, codes, strict=True)),
        )

    def project(
        self, setups: Sequence[Setup], light_mm: Floats, joints_deg: Floats
    ) -> tuple[dict[str, Floats], dict[str, Integers], dict[str, Labels]]:
        """Per camera: exact pixels (rows, 2) of lights at (set-ups, N, 3), sightings and covers."""
        pixels, in_frame, to_eye_mm = {}, [], []
        for name, grid in self.grids.items():
            cameras = [grid.camera(setup.tripods[name]) for setup in setups]
            to_eye_mm.append(np.array([[camera.centre_mm] for camera in cameras]) - light_mm)
            local_mm = -to_eye_mm[-1] @ np.array([camera.world2cam.T for camera in cameras])
            depth_mm = np.where(local_mm[..., 2:] > 0, local_mm[..., 2:], np.nan)
            pixels[name] = grid.lens.pixels(local_mm[..., :2] / depth_mm).reshape(-1, 2)
            in_frame.append(grid.in_frame(local_mm, self.cell.robot.light_radius_mm))
        covers = np.full(np.shape(in_frame), "", dtype=object)
        codes: Integers = np.full(covers.shape, Sighting.SEEN)
        for cover, hidden in self.arm.covers(joints_deg, light_mm, np.array(to_eye_mm)).items():
            covers[hidden], codes[hidden] = cover, Sighting.HIDDEN
        codes = np.where(in_frame, codes, Sighting.OUT_OF_FRAME).reshape(len(self.grids), -1)
        return (
            pixels,
            dict(zip(self.grids, codes, strict=True)),
            dict(zip(self.grids, covers.reshape(codes.shape), strict=True)),
        )


def _stream(seed: int, *names: object) -> np.random.Generator:
    digest = hashlib.blake2b(repr((int(seed), *names)).encode(), digest_size=16).digest()
    return np.random.default_rng(int.from_bytes(digest))


def _noise_draws(seed: int, purpose: str, labels: tuple[str, ...], name: str, count: int) -> Floats:
    streams = (_stream(seed, "noise", purpose, label, name) for label in labels)
    return frozen(np.vstack([random.random((count, DRAWS_PER_DETECTION)) for random in streams]))


# Each layout of a sweep meets the same draws.
_kept_noise_draws, _MOST_KEPT_DRAWS = lru_cache(maxsize=16)(_noise_draws), 20_000


@lru_cache(maxsize=8)  # Most layouts of a sweep change only the cameras.
def _kept_arm(
    robot: RobotSettings,
    workspace_mm: tuple[float, ...],
    obstacles: tuple[ObstacleSettings, ...],
    _: Urdf,
) -> Arm:
    """The last argument makes a new arm once its file has been edited."""
    return Arm(robot, np.reshape(workspace_mm, (2, 3)), obstacles)


def _tripod(place: Floats, errors: TripodErrors, random: np.random.Generator) -> Tripod:
    height, twist = random.normal(size=2).tolist()
    tripod = Tripod(tuple(place.tolist()), height * errors.height_mm, twist * errors.twist_deg)
    return tripod.bumped(errors.aim_deg, random.uniform(0, 360))
