"""A camera that moved during a set-up: two groups of rows, each with a camera of its own."""

from typing import NamedTuple

import numpy as np

from psom.arrays import Flags, Floats
from psom.rig.robot_grid import span_of
from psom.rig.screening.ledger import radius

_LEAST_STEP = 0.03  # of the pixels' radius; a smaller step could be the robot's own error
_IN_ORDER_GAIN = 2.0  # how many times better two cameras must fit than one
_ANY_ORDER_GAIN = 5.0  # more, because a free choice of groups also fits noise
_BEYOND_CHANCE = 1.3  # two estimates of one noise differ by up to this factor
_SHORTEST_RUN = 3
_SMALLEST_GROUP = 8
_LEAST_SPARE_VALUES, _AMPLE_SPARE_VALUES = 12, 24
_SPLITS = 32
_TIED_VARIANCES = 20
_POSSIBLE_VARIANCES = 100  # generous, as a wrong split may also absorb the robot's error
_REGROUPINGS = 4
_REGROUPED_ROWS = 1500
_LEAST_NOISE = 0.002  # of the pixels' radius; one pose that fits this well needs no second


class Move(NamedTuple):
    """The smaller group of rows and, if they are in order, the rows at which it may have moved."""

    moved: Flags
    onset: Flags | None


def find_move(position_mm: Floats, pixels: Floats, smooth_miss_px: float) -> Move | None:
    """The split of the rows that two poses of one lens fit clearly better than one, if any.

    `smooth_miss_px` is the held-out RMS of one camera with smooth errors. Two poses also mimic a
    strong lens or a window, but less well than that.
    """
    equations = _Equations(position_mm, pixels[:, :2])
    if equations.spare(2) < _LEAST_SPARE_VALUES:
        return None
    noise = np.sqrt(equations.cost(np.zeros(len(pixels), dtype=bool)) / equations.spare(1))
    luck = max(_AMPLE_SPARE_VALUES / equations.spare(2), 1) ** 0.5  # few rows may fit by chance
    for search, gain, fewest, slack in (
        (equations.best_run, _IN_ORDER_GAIN, _SHORTEST_RUN, _BEYOND_CHANCE),
        (equations.best_group, _ANY_ORDER_GAIN, _SMALLEST_GROUP, 1.0),
    ):
        if noise < gain * _LEAST_NOISE:
            break
        moved, onset = search()
        smaller = min(moved, ~moved, key=np.sum)
        left = np.sqrt(equations.cost(moved) / equations.spare(2))
        mimicked = left > slack * smooth_miss_px / equations.size_px
        if smaller.sum() < fewest or noise < luck * gain * left or mimicked:
            continue
        step = np.median(np.linalg.norm(equations.steps(moved), axis=1))
        if step > _LEAST_STEP:
            return Move(smaller, onset)
    return None


class _Equations:
    """The DLT's linear equations (n, 2, unknowns) in unit-free pixels, with lens terms added."""

    def __init__(self, position_mm: Floats, pixels: Floats) -> None:
        points = span_of(position_mm).coordinates(position_mm)
        self.points = points = points / points.std(axis=0)
        self.size_px = radius(pixels[np.unique(position_mm, axis=0, return_index=True)[1]])
        self.image = (pixels - np.median(pixels, axis=0)) / self.size_px
        u, v = self.image.T[..., None]
        affine = np.column_stack([points, np.ones(len(points))])
        zeros, squared = np.zeros_like(affine), u * u + v * v
        self.pose = np.stack(
            [np.hstack([affine, zeros, -u * points]), np.hstack([zeros, affine, -v * points])], 1
        )
        self.lens = np.stack(
            [
                np.hstack([u * squared, squared + 2 * u * u, 2 * u * v]),
                np.hstack([v * squared, 2 * u * v, squared + 2 * v * v]),
            ],
            axis=1,
        )

    def spare(self, poses: int) -> int:
        return self.image.size - poses * self.pose.shape[-1] - self.lens.shape[-1]

    def misses(self, moved: Flags) -> tuple[Floats, Floats]:
        """Every row's miss (n, 2) under the pose of the other rows, and under that of `moved`."""
        design = np.concatenate([self.lens, self.pose, self.pose * moved[:, None, None]], axis=-1)
        flat = design.reshape(self.image.size, -1)
        normal = flat.T @ flat + 1e-9 * len(flat) * np.eye(flat.shape[1])
        solution = np.linalg.solve(normal, flat.T @ self.image.ravel())
        shared = flat.shape[1] - self.pose.shape[-1]
        before = self.image - design[..., :shared] @ solution[:shared]
        return before, before - self.pose @ solution[shared:]

    def cost(self, moved: Flags) -> float:
        before, after = self.misses(moved)
        return float(np.sum(before[~moved] ** 2) + np.sum(after[moved] ** 2))

    def steps(self, moved: Flags) -> Floats:
        """How far (m, 2) the pixels of the smaller group shift from one pose to the other."""
        return np.subtract(*self.misses(moved))[min(moved, ~moved, key=np.sum)]

    def best_run(self) -> tuple[Flags, Flags]:
        """The rows from the best split on, and those at which it may lie, by a narrowing search."""
        rows = np.arange(len(self.image))
        low, high = _SHORTEST_RUN, len(rows) - _SHORTEST_RUN
        while True:
            stride = (high - low) // _SPLITS + 1
            costs = {split: self.cost(rows >= split) for split in range(low, high + 1, stride)}
            best = min(costs, key=lambda split: costs[split])
            if stride == 1:
                break
            low, high = max(best - stride, low), min(best + stride, high)
        # A DLT fits any plane and two more points, so splits tie.
        tied, possible = (
            [split for split in costs if costs[split] <= (1 + slack / self.spare(2)) * costs[best]]
            for slack in (_TIED_VARIANCES, _POSSIBLE_VARIANCES)
        )
        # A real move shifts pixels alike.
        likeliest = min(tied, key=lambda split: self.steps(rows >= split).var(axis=0).sum())
        return rows >= likeliest, (rows >= min(possible)) & (rows <= max(possible))

    def best_group(self) -> tuple[Flags, None]:
        """Rows sorted again and again by the pose that fits them better, from several starts."""
        count = len(self.image)
        together = self.misses(np.zeros(count, dtype=bool))[0]
        features = np.column_stack([together, self.points])
        random = np.random.default_rng(0)
        groups = []
        for _ in range(max(_REGROUPED_ROWS // count, 2)):
            along = features @ (random.normal(size=features.shape[1]) ** 3 / features.std(axis=0))
            moved = along > np.quantile(along, random.uniform(0.3, 0.7))
            for _ in range(_REGROUPINGS):
                before, after = self.misses(moved)
                moved = np.sum(after**2, axis=1) < np.sum(before**2, axis=1)
            groups.append(moved)
        return min(groups, key=self.cost), None
