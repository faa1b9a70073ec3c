"""Tables 8.2 and 8.3: a Puma's inverse kinematics, learned from its forward kinematics."""

from collections.abc import Iterator

import numpy as np

from psom.arrays import Floats, frozen
from psom.core.lattice import Lattice
from psom.core.metrics import confidence_interval, distances
from psom.core.psom import PSOM
from psom.experiments.further.row import Row
from psom.sim.kinematics import Chain

# Both are assumed: the book's page that gives them was not available.
BOOK_PUMA = Chain(
    d_mm=(0.0, 149.09, 0.0, 433.07, 0.0, 56.25),
    a_mm=(0.0, 431.8, -20.32, 0.0, 0.0, 0.0),
    alpha_deg=(-90.0, 0.0, 90.0, -90.0, 90.0, 0.0),
)
BOOK_RANGES_DEG = frozen([[-135, -45], [-180, -100], [-35, 55], [-45, 45], [-90, 0], [45, 135]])

_POINTS = 2000
_SPACINGS = {"even": Lattice.regular, "chebyshev": Lattice.chebyshev}
_PUBLISHED_8_2_MM = {
    ("even", 0): 19,
    ("even", 200): 23,
    ("chebyshev", 0): 12,
    ("chebyshev", 200): 14,
}
_PUBLISHED_8_3_MM = {
    "even": {3: 17, 4: 2.4, 5: 0.11},
    "chebyshev": {3: 11, 4: 1.7, 5: 0.091},
    "local": {4: 6.7, 5: 2.4, 7: 1.3},
}


def pose_variables(tool2world: Floats) -> dict[str, Floats]:
    """The tool's position in mm, and the unit vectors along it and across it."""
    columns = {"position": 3, "approach": 2, "normal": 0}
    return {name: tool2world[..., :3, column] for name, column in columns.items()}


def learn_kinematics(
    chain: Chain, lattice: Lattice, tool_mm: float
) -> tuple[PSOM, dict[str, Floats]]:
    """The PSOM of joints and poses on a lattice in degrees, and as sigma each component's range."""
    poses = pose_variables(chain.pose(lattice.grid(), tool_mm))
    sigma = {name: np.ptp(values.reshape(-1, 3), axis=0) for name, values in poses.items()}
    return PSOM(lattice, {"joints": lattice.grid(), **poses}), sigma


def random_joints_deg(ranges_deg: Floats, count: int, seed: int) -> Floats:
    low, high = ranges_deg.T
    return np.random.default_rng(seed).uniform(low, high, (count, len(ranges_deg)))


def six_joints(seed: int) -> Iterator[Row]:
    joints_deg = random_joints_deg(BOOK_RANGES_DEG, _POINTS, seed)
    for (spacing, tool_mm), published_mm in _PUBLISHED_8_2_MM.items():
        lattice = _SPACINGS[spacing]((3,) * 6).scaled(*BOOK_RANGES_DEG.T)
        skill, sigma = learn_kinematics(BOOK_PUMA, lattice, tool_mm)
        asked = pose_variables(BOOK_PUMA.pose(joints_deg, tool_mm))
        found_deg = skill.complete(asked, want="joints", sigma=sigma)["joints"]
        misses_mm = distances(BOOK_PUMA.pose(found_deg, tool_mm)[:, :3, 3], asked["position"])
        yield _row(spacing, f"tool {tool_mm} mm", published_mm, misses_mm)


def node_counts(seed: int) -> Iterator[Row]:
    ranges_deg = BOOK_RANGES_DEG[:3]
    asked_mm = _fixed_wrist_mm(random_joints_deg(ranges_deg, _POINTS, seed))
    for method, published_mm in _PUBLISHED_8_3_MM.items():
        for nodes in published_mm:
            shape = (nodes,) * 3
            unit = (
                Lattice.regular(shape, window=3) if method == "local" else _SPACINGS[method](shape)
            )
            lattice = unit.scaled(*ranges_deg.T)
            skill = PSOM(lattice, {"position": _fixed_wrist_mm(lattice.grid())})
            found_deg = skill.complete({"position": asked_mm}, want=()).coordinates
            misses_mm = distances(_fixed_wrist_mm(found_deg), asked_mm)
            yield _row(method, "x".join(map(str, shape)), published_mm[nodes], misses_mm)


def _fixed_wrist_mm(arm_deg: Floats) -> Floats:
    wrist_deg = np.broadcast_to(BOOK_RANGES_DEG[3:].mean(axis=1), arm_deg.shape)
    return BOOK_PUMA.pose(np.concatenate([arm_deg, wrist_deg], axis=-1))[..., :3, 3]


def _row(method: str, case: str, published_mm: float, misses_mm: Floats) -> Row:
    kept = misses_mm[np.isfinite(misses_mm)]
    low, high = confidence_interval(kept)
    dropped = len(misses_mm) - len(kept)
    return Row(method, case, published_mm, float(kept.mean()), "mm", low, high, len(kept), dropped)
