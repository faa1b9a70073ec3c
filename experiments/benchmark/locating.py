"""`rig.locate` and `rig.project` as a robot calls them, beside OpenCV with the same cameras."""

from collections.abc import Iterator

import cv2

from psom import rig
from psom.arrays import Floats
from psom.experiments.benchmark.timing import Measurement, speed_up, threads
from psom.sim.settings import load_cell
from psom.sim.simulation import Simulation
from psom.wording import counted

_TARGETS = {1: (0.5, 1.0), 30: (1.5, 2.0), 100_000: (6.0, 10.0)}  # by rows: locate, project


def measure() -> Iterator[Measurement]:
    cell = load_cell().with_overrides({"detection.source": "analytic", "cameras.k1": -0.25})
    simulation = Simulation(cell)
    setup = simulation.home_setup()
    model = rig.fit(simulation.observe(setup, simulation.grid_mm.reshape(-1, 3)).recording).model
    assert isinstance(model, rig.Calibration)
    cv2.setNumThreads(1)
    with threads(1):
        for count in _TARGETS:
            points_mm = simulation.random_points(setup, count)
            yield from _beside_opencv(model, points_mm, rig.project(model, points_mm).pixels)


def _beside_opencv(
    model: rig.Calibration, points_mm: Floats, pixels: dict[str, Floats]
) -> Iterator[Measurement]:
    pixels = {name: seen.copy() for name, seen in pixels.items()}
    lenses = [(camera.lens.matrix, camera.lens.distortion) for camera in model.cameras.values()]
    poses = [camera.pose for camera in model.cameras.values()]
    matrices = [cv2.hconcat([pose.rotation, pose.translation_mm[:, None]]) for pose in poses]
    vectors = [(cv2.Rodrigues(pose.rotation)[0], pose.translation_mm) for pose in poses]
    left, right = (seen[:, None] for seen in pixels.values())

    def locate() -> object:
        found = rig.locate(model, pixels)
        return found.position_mm, found.status

    def triangulate() -> object:
        ideal = cv2.undistortPoints(left, *lenses[0]), cv2.undistortPoints(right, *lenses[1])
        homogeneous = cv2.triangulatePoints(matrices[0], matrices[1], *ideal)
        return (homogeneous[:3] / homogeneous[3]).T

    def project() -> object:
        seen = rig.project(model, points_mm)
        return seen.pixels, seen.status

    def project_points() -> object:
        return [cv2.projectPoints(points_mm, *vectors[i], *lenses[i]) for i in (0, 1)]

    rows, targets = counted(len(points_mm), "row"), _TARGETS[len(points_mm)]
    what = f"rig.locate, {rows}, over cv2 undistort and triangulate"
    yield speed_up(what, locate, triangulate, targets[0])
    what = f"rig.project, {rows}, over cv2.projectPoints"
    yield speed_up(what, project, project_points, targets[1])
