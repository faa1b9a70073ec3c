"""Six-joint inverse kinematics of our Puma: a 3^6 Chebyshev PSOM, PyBullet and the closed form."""

from collections.abc import Callable, Iterator

import numpy as np
from scipy.spatial.transform import Rotation

from psom.arrays import Floats, frozen
from psom.core.lattice import Lattice
from psom.core.metrics import distances
from psom.experiments.benchmark.peers import least_squares_match, spline_through
from psom.experiments.benchmark.timing import Measurement, best_seconds, duration_text, threads
from psom.experiments.further.kinematics import learn_kinematics, pose_variables, random_joints_deg
from psom.sim.bullet import METRES_PER_MM
from psom.sim.kinematics import PUMA, puma_joints_deg
from psom.sim.scene import Scene
from psom.sim.settings import load_cell

# As wide as the ranges of Table 8.2, with the wrist's singularity on a border as there.
_RANGES_DEG = frozen([[-45, 45], [5, 85], [-220, -130], [-45, 45], [0, 90], [-45, 45]])
_TOOL_MM = 150.0
_POSES = 500


def measure() -> Iterator[Measurement]:
    poses = PUMA.pose(random_joints_deg(_RANGES_DEG, _POSES, seed=0), _TOOL_MM)
    asked, middle_deg = pose_variables(poses), _RANGES_DEG.mean(axis=1)
    lattice = Lattice.chebyshev((3,) * 6).scaled(*_RANGES_DEG.T)
    skill, sigma = learn_kinematics(PUMA, lattice, _TOOL_MM)
    scene = Scene(load_cell().with_overrides({"robot.tool_mm": _TOOL_MM}).robot)
    scene.pose(middle_deg)
    turns = Rotation.from_matrix(poses[:, :3, :3]).as_quat().tolist()
    targets = list(zip((asked["position"] * METRES_PER_MM).tolist(), turns, strict=True))

    def pybullet(**options: float) -> Floats:
        solve = scene.client.calculateInverseKinematics
        return np.degrees(
            [solve(scene.robot, scene.light_link, *each, **options) for each in targets]
        )

    weights = np.concatenate([skill.weights[name] / sigma[name] for name in asked], axis=-1)
    queries = np.hstack([asked[name] / sigma[name] for name in asked])
    spline = spline_through(lattice, weights)
    solvers: dict[str, Callable[[], Floats]] = {
        "PSOM": lambda: skill.complete(asked, (), sigma).coordinates,
        "PSOM from the middle": lambda: (
            skill.complete(asked, (), sigma, None, middle_deg).coordinates
        ),
        "least_squares on the same polynomial": lambda: np.array(
            [least_squares_match(spline, lattice, weights, query) for query in queries]
        ),
        "PyBullet, defaults": pybullet,
        "PyBullet, 500 steps": lambda: pybullet(maxNumIterations=500, residualThreshold=1e-5),
        "closed form": lambda: puma_joints_deg(asked["position"], poses[:, :3, :3], _TOOL_MM),
    }
    with threads(1):
        times_s = best_seconds(*solvers.values(), rounds=3)
    for (name, solver), seconds in zip(solvers.items(), times_s, strict=True):
        miss_mm = distances(PUMA.pose(solver(), _TOOL_MM)[:, :3, 3], asked["position"]).mean()
        detail, limit_mm = (
            f"{duration_text(seconds / _POSES)} a pose",
            14 if "PSOM" in name else None,
        )
        yield Measurement(f"mean miss, {name}", miss_mm, "mm", detail, at_most=limit_mm)
