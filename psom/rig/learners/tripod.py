"""One trained camera of the geometric learner, and the poses that may explain new pixels."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from psom.arrays import Flags, Floats, Integers
from psom.rig.camera import Lens
from psom.rig.learners.area import Area
from psom.rig.learners.constraints import COUNT, Constraints
from psom.rig.learners.estimate import AIM, VERIFIED, outside_cost, ranked
from psom.rig.learners.placing import Placed, Prior, place
from psom.rig.learners.pose import Optics, Poses

STARTS_PER_SIDE = 15
STARTS_REACH = 1.5

# The constraint that gives way, its prior probability, and then the standard deviations that are
# added to the aim (deg), the height (in distances) and the twist (deg).
HYPOTHESES = {
    "": (0.78, 0.0, 0.0, 0.0),
    "slight aim": (0.06, 0.2, 0.0, 0.0),
    "aim": (0.06, 2.0, 0.0, 0.0),
    "height": (0.03, 0.0, 0.06, 0.0),
    "twist": (0.03, 0.0, 0.0, 3.0),
    "whole pose": (0.01, 10.0, 0.4, 30.0),
    "slight whole pose": (0.03, 2.0, 0.06, 3.0),
}
_TABLE = np.array(list(HYPOTHESES.values()))
_CHANCE_COSTS = -2 * np.log(_TABLE[:, 0])
_ADDED = _TABLE[:, [1, 1, 2, 3]] * [np.pi / 180, np.pi / 180, 1, np.pi / 180]
_AIM = list(HYPOTHESES).index("aim")
_MOST_STARTS = 3
_EXTRA_STARTS = 6
_STARTING_POINTS = 12
_SAME_FIT = 3.0  # standard deviations


@dataclass(frozen=True, eq=False)
class Tripod:
    """A lens and its constraints.

    Attributes:
        visited_error: the model error at the positions that the robot visited in training.
        scatter: (COUNT,) how well the constraints were kept in training.
        starts: poses that keep them, on a square grid of places that overlaps the area.
        start_covariance: (starts, COUNT, COUNT) of the constraints there, with what is not known.
        typical: such poses within the area.
        tested: whether there were enough set-ups to show that any constraint was kept.
    """

    optics: Optics
    constraints: Constraints
    noise: Floats
    model_error: Floats
    visited_error: Floats
    scatter: Floats
    starts: Poses
    start_covariance: Floats
    typical: Poses
    tested: bool

    @property
    def area(self) -> Area:
        return self.constraints.area

    @cached_property
    def total_noise(self) -> Floats:
        return np.hypot(self.noise, self.model_error)

    @cached_property
    def units(self) -> Floats:
        """From the constraints' units to px, px, mm, deg, mm and mm."""
        focal_px, distance_mm = self.optics.lens.fx_px, self.area.distance_mm
        return np.array([focal_px, focal_px, distance_mm, 180 / np.pi, distance_mm, distance_mm])

    @cached_property
    def usual_sd(self) -> Floats:
        """(2, 6): of the constraints and the place, as in training and after a careless move."""
        kept = np.median(np.diagonal(self.start_covariance, axis1=1, axis2=2), axis=0)
        return np.hstack([np.sqrt(kept + _ADDED[[0, -1]] ** 2), self._place_sd[[0, -1]]])

    def candidates(
        self, points_mm: Floats, pixels: Floats, visited: Flags
    ) -> tuple[Placed, Integers, Floats]:
        """Fits from each likely place under each hypothesis, with the costs that rank them.

        The last fit takes no constraint on trust.
        """
        nearest = self._nearest_starts(points_mm, pixels)
        if len(pixels) == 1:
            starts = np.append(nearest, nearest[0])
            hypotheses = np.append(np.zeros_like(nearest), len(HYPOTHESES) - 1)
        else:
            starts = nearest[::-1].repeat(len(HYPOTHESES))
            hypotheses = np.resize(np.arange(len(HYPOTHESES)), len(starts))
        covariance = np.zeros((len(starts), 6, 6))
        covariance[:, :COUNT, :COUNT] = self.start_covariance[starts]
        added = np.hstack([_ADDED, self._place_sd])[hypotheses] ** 2
        covariance += added[..., None] * np.eye(6)
        # Centred on the start, the place's prior only keeps a blind fit from drifting.
        mean = np.zeros((len(starts), 6))
        mean[:, COUNT:] = self._start_places[starts] / self.area.distance_mm
        prior = Prior(mean, np.linalg.inv(np.linalg.cholesky(covariance)))
        poses = self.starts.pick(starts)
        noise = np.hypot(
            self.noise, np.where(visited[:, None], self.visited_error, self.model_error)
        )
        placed = place(self.optics, self.constraints, poses, prior, points_mm, pixels, noise)
        places = placed.values[:, COUNT:] * self.area.distance_mm
        costs = placed.costs + outside_cost(self.area, places)
        costs = ranked(costs, placed.occam + _CHANCE_COSTS[hypotheses], hypotheses == 0)
        costs[_repeats(placed, hypotheses, costs)] = np.inf
        return placed, hypotheses, costs

    @staticmethod
    def verified(placed: Placed, hypotheses: Integers, best: int) -> bool:
        """Whether the aim is known even where it is left free."""
        free = np.flatnonzero(hypotheses == _AIM)
        if not len(free):
            return False
        fit = free[np.abs(placed.values[free] - placed.values[best]).sum(axis=1).argmin()]
        sd = np.linalg.norm(placed.slopes[fit, AIM] @ placed.roots[fit], axis=1)
        return bool(sd.max() < VERIFIED * _ADDED[_AIM, 0])

    def _nearest_starts(self, points_mm: Floats, pixels: Floats) -> Integers:
        """The local minima of the pixel distance over the grid of places, best first.

        Two solutions close together share one of those, so the best places in the area follow.
        """
        some = slice(None, None, 1 + len(pixels) // _STARTING_POINTS)
        misses = self.optics.values(self.starts, points_mm[some])[..., :2] - pixels[some, :2]
        costs = np.linalg.norm(misses, axis=-1).sum(axis=1).reshape(STARTS_PER_SIDE, -1)
        around = np.full(np.add(costs.shape, 2), np.inf)
        around[1:-1, 1:-1] = costs
        around = np.minimum(np.minimum(around[:-2], around[2:]), around[1:-1])
        around = np.minimum(np.minimum(around[:, :-2], around[:, 2:]), around[:, 1:-1])
        minima = np.flatnonzero(costs <= around)
        minima = minima[np.argsort(costs.flat[minima])[:_MOST_STARTS]]
        inside = self._inside[np.argsort(costs.flat[self._inside])]
        extra = inside[: _EXTRA_STARTS if len(pixels) == 1 else 1]
        return np.array(list(dict.fromkeys([*minima.tolist(), *extra.tolist()])))

    @cached_property
    def _inside(self) -> Integers:
        beyond_mm = self.area.beyond_mm(self._start_places).max(axis=1)
        return np.flatnonzero(beyond_mm <= beyond_mm.min() + self.area.margin_mm / 4)

    @cached_property
    def _start_places(self) -> Floats:
        return self.area.places(self.starts.centres_mm)[:, :2]

    @cached_property
    def _place_sd(self) -> Floats:
        """(hypotheses, 2). A camera that never moved may still have been moved carelessly."""
        trained = 2 * self.area.half_mm[:2] / self.area.distance_mm + self.scatter[0]
        return np.hypot(trained, _TABLE[:, 2:3] * (_TABLE[:, 1:2] > 0))

    def state(self) -> dict[str, Any]:
        arrays = ("noise", "model_error", "visited_error", "scatter", "start_covariance")
        return {name: getattr(self, name) for name in arrays} | {
            "tested": self.tested,
            "lens": list(self.optics.lens),
            "depth": list(self.optics.depth),
            "constraints": self.constraints._asdict() | {"area": self.area._asdict()},
            "starts": self.starts._asdict(),
            "typical": self.typical._asdict(),
        }

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "Tripod":
        constraints = state["constraints"]
        return cls(
            Optics(Lens(*state["lens"]), tuple(state["depth"])),
            Constraints(**constraints | {"area": Area(**constraints["area"])}),
            state["noise"],
            state["model_error"],
            state["visited_error"],
            state["scatter"],
            Poses(**state["starts"]),
            state["start_covariance"],
            Poses(**state["typical"]),
            state["tested"],
        )


def _repeats(placed: Placed, hypotheses: Integers, costs: Floats) -> Integers:
    """The fits that ended where a better fit of the same hypothesis did."""
    places = placed.values[:, COUNT:]
    sd = np.linalg.norm(placed.slopes[:, COUNT:] @ placed.roots, axis=-1)
    same = (np.abs(places[:, None] - places) <= _SAME_FIT * sd).all(axis=-1)
    rank = np.argsort(np.argsort(costs))
    better = (hypotheses[:, None] == hypotheses) & (rank[:, None] > rank)
    return np.flatnonzero((same & better).any(axis=1))
