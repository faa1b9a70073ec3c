"""What the learners are compared with: two bounds that know the truth, DLT, and OpenCV's PnP."""

from collections.abc import Mapping
from importlib.util import find_spec

import numpy as np

from psom.arrays import Floats
from psom.core.psom import PSOM
from psom.errors import InputError
from psom.experiments.trials.skills import ModelSkill, Pixels, Skill, intersect
from psom.rig.geometry.camera import Camera, Lens
from psom.rig.geometry.resection import is_seen, robust_dlt, triangulate
from psom.rig.recording import Recording
from psom.sim.simulation import Simulation
from psom.sim.tripods import Setup, Tripod, TripodGrid

PNP_POINTS = 4

_ROBOT_ERROR_STEPS = 6
_PLACE_STEPS = 8
_PLACE_NUDGE = 1e-6
_LONGEST_PLACE_STEP = 0.5


def has_opencv() -> bool:
    return find_spec("cv2") is not None


def noise_floor(simulation: Simulation, setup: Setup) -> Skill:
    """Told the true cameras and the true robot. Only the test point's own noise is left."""
    return with_true_robot(simulation.cameras(setup), simulation)


def one_observation_limit(simulation: Simulation, setup: Setup, observations: Recording) -> Skill:
    """Told the true lenses, constraints and robot; finds each tripod's place by observing.

    The search starts at the true place, so it never takes the wrong one of two solutions.
    """
    light_mm = simulation.arm.light_mm(observations.position_mm)
    cameras = {}
    for name, pixels in observations.pixels.items():
        seen = is_seen(pixels)
        if not seen.any():
            raise InputError(f"Camera {name} did not see the reference point.")
        start = np.array(setup.tripods[name].place)
        cameras[name] = _placed(simulation.grids[name], start, light_mm[seen], pixels[seen, :2])
    return with_true_robot(cameras, simulation)


def dlt(observations: Recording, joint_map: PSOM | None = None) -> Skill:
    """Told nothing. A linear camera of 11 parameters each, fitted without gross outliers."""
    dlts = {
        name: robust_dlt(observations.position_mm, pixels)
        for name, pixels in observations.pixels.items()
    }
    return ModelSkill(
        lambda pixels: triangulate(list(dlts.values()), [pixels[name] for name in dlts]),
        lambda position_mm: {name: each.project(position_mm) for name, each in dlts.items()},
        joint_map,
    )


def pnp(simulation: Simulation, observations: Recording, joint_map: PSOM | None = None) -> Skill:
    """Told the true lenses. OpenCV finds each camera's pose from four points or more."""
    cameras = {}
    for name, pixels in observations.pixels.items():
        seen = is_seen(pixels)
        if seen.sum() < PNP_POINTS:
            raise InputError(f"PnP needs {PNP_POINTS} points, and camera {name} saw {seen.sum()}.")
        lens = simulation.grids[name].lens
        cameras[name] = solve_pnp(lens, observations.position_mm[seen], pixels[seen, :2])
    return ModelSkill(
        lambda pixels: intersect(cameras, pixels, simulation.cell.detection.depth_weight),
        lambda position_mm: _project(cameras, position_mm),
        joint_map,
    )


def _project(cameras: Mapping[str, Camera], light_mm: Floats) -> Pixels:
    return {name: camera.project(light_mm) for name, camera in cameras.items()}


def with_true_robot(cameras: Mapping[str, Camera], simulation: Simulation) -> Skill:
    arm, depth_weight = simulation.arm, simulation.cell.detection.depth_weight

    def locate(pixels: Pixels) -> Floats:
        commanded_mm = light_mm = intersect(cameras, pixels, depth_weight)
        for _ in range(_ROBOT_ERROR_STEPS):
            commanded_mm = commanded_mm + light_mm - arm.light_mm(commanded_mm)
        return commanded_mm

    return ModelSkill(locate, lambda at_mm: _project(cameras, arm.light_mm(at_mm)), None)


def _placed(grid: TripodGrid, place: Floats, light_mm: Floats, pixels: Floats) -> Camera:
    """The camera at the place that explains the pixels best, by Gauss-Newton steps."""

    def camera(at: Floats) -> Camera:
        return grid.camera(Tripod((at[0], at[1])))

    for _ in range(_PLACE_STEPS):
        nudged = place + _PLACE_NUDGE * np.array([[0, 0], [1, 0], [0, 1]])
        here, *beside = (camera(at).project(light_mm).ravel() for at in nudged)
        slopes = (np.array(beside) - here).T / _PLACE_NUDGE
        step = np.linalg.lstsq(slopes, pixels.ravel() - here)[0]
        length = float(np.linalg.norm(step))
        place = place + step * _LONGEST_PLACE_STEP / max(length, _LONGEST_PLACE_STEP)
        if length < _PLACE_NUDGE:
            break
    return camera(place)


def solve_pnp(lens: Lens, position_mm: Floats, pixels: Floats) -> Camera:
    """SQPnP now and then returns a wrong pose, so AP3P is tried too. Both are then refined."""
    import cv2

    pixels = np.ascontiguousarray(pixels)
    intrinsics = (lens.matrix, lens.distortion)
    cameras = []
    for solver, count in ((cv2.SOLVEPNP_SQPNP, None), (cv2.SOLVEPNP_AP3P, PNP_POINTS)):
        try:
            found, *pose = cv2.solvePnP(
                position_mm[:count], pixels[:count], *intrinsics, flags=solver
            )
        except cv2.error:  # as for points that coincide
            continue
        if found and np.isfinite(pose).all():
            turn, shift_mm = cv2.solvePnPRefineLM(position_mm, pixels, *intrinsics, *pose)
            world2cam = cv2.Rodrigues(turn)[0]
            cameras.append(Camera(lens, world2cam, -world2cam.T @ shift_mm.ravel()))
    if not cameras:
        raise InputError("OpenCV found no pose.")
    return min(cameras, key=lambda camera: np.square(camera.project(position_mm) - pixels).sum())
