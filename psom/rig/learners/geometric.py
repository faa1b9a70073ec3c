"""The geometric learner after training: camera models whose constraints are a prior on the pose."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from psom.arrays import Floats
from psom.core.psom import PSOM
from psom.rig.camera import Camera
from psom.rig.learners.area import Area
from psom.rig.learners.estimate import (
    SELF_SUFFICIENT,
    Estimate,
    Outlook,
    mixed,
    outside_mm,
    shares_of,
)
from psom.rig.learners.placing import Placed
from psom.rig.learners.sites import Sites
from psom.rig.learners.tripod import HYPOTHESES, Tripod
from psom.rig.recording import POSITION

MISS = "miss"

_NEGLIGIBLE = 1e-4


@dataclass(frozen=True, eq=False)
class Geometric:
    """`base` is the T-PSOM with each camera in the middle of its area, and `robot` holds the
    robot's miss on the same lattice."""

    base: PSOM
    robot: PSOM
    sites: Sites
    eyes: Mapping[str, Tripod]

    def estimate(self, name: str, position_mm: Floats, pixels: Floats) -> Estimate:
        tripod = self.eyes[name]
        points_mm, visited = self._reached_mm(position_mm), self.sites.visited(position_mm)
        placed, hypotheses, costs = tripod.candidates(points_mm, pixels, visited)
        # One observation cannot test a constraint, so only the loosest fit is kept, as `loose`.
        shares = shares_of(np.where((hypotheses == 0) | (len(pixels) > 1), costs, np.inf))
        best, likely = int(shares.argmax()), np.flatnonzero(shares > _NEGLIGIBLE)
        shown = np.append(likely, len(shares) - 1)
        image = tripod.optics.image(placed.poses.pick(shown), self._sites_mm)
        spreads = image.per_step @ placed.roots[shown, None]
        spread, ambiguous = mixed(
            shares[likely], image.values[:-1], spreads[:-1], tripod.total_noise
        )
        verified = tripod.verified(placed, hypotheses, best)
        pose = placed.poses.pick([best])
        weights = tripod.optics.values(pose, self._nodes_mm)
        centre_mm = pose.centres_mm[0] + self.sites.span.origin_mm
        return Estimate(
            weights.reshape(*self.base.lattice.shape, -1),
            spread,
            spreads[-1],
            placed.misses[best],
            float(placed.spare[best]),
            verified,
            ambiguous,
            _outside_mm(tripod, placed, best),
            list(HYPOTHESES)[hypotheses[best]].removeprefix("slight "),
            Camera(tripod.optics.lens, pose.rotation[0], centre_mm),
            needs_no_area=verified and len(pixels) >= SELF_SUFFICIENT,
        )

    def area(self, name: str) -> Area:
        return self.eyes[name].area

    def between_nodes_px(self, name: str) -> float:
        return 0.0  # Its lattice is made dense enough.

    def outlook(self, name: str) -> Outlook:
        tripod = self.eyes[name]
        poses = tripod.typical
        image = tripod.optics.image(poses, self._sites_mm)
        per_mm = image.per_local @ (poses.rotation @ self.sites.span.axes.T)[:, None]
        slopes = tripod.constraints.at(poses)[1] * tripod.units[:, None]
        per_change = image.per_step @ np.linalg.pinv(slopes, 1e-12)[:, None]
        kept, loose = tripod.usual_sd * tripod.units
        return Outlook(per_mm[:, : len(self.sites.probes)], per_change, 2, kept, loose)

    def landmark(self, name: str) -> tuple[Floats, Floats, Floats]:
        tripod = self.eyes[name]
        return (
            tripod.constraints.landmark_mm + self.sites.span.origin_mm,
            tripod.optics.lens.pixels(tripod.constraints.ray),
            (tripod.scatter * tripod.units[:4])[1:] if tripod.tested else np.full(3, np.nan),
        )

    def _reached_mm(self, position_mm: Floats) -> Floats:
        """Where the light really was, from the middle of the workspace."""
        miss_mm = self.robot.evaluate(self.sites.nearest(position_mm))[MISS]
        return position_mm + miss_mm - self.sites.span.origin_mm

    @cached_property
    def _sites_mm(self) -> Floats:
        return self._reached_mm(self.sites.positions_mm)

    @cached_property
    def _nodes_mm(self) -> Floats:
        reached_mm = self.base.weights[POSITION] + self.robot.weights[MISS]
        return reached_mm.reshape(-1, 3) - self.sites.span.origin_mm

    def state(self) -> dict[str, Any]:
        parts = {name: getattr(self, name).state() for name in ("base", "robot", "sites")}
        return parts | {"eyes": {name: eye.state() for name, eye in self.eyes.items()}}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "Geometric":
        return cls(
            PSOM.from_state(state["base"]),
            PSOM.from_state(state["robot"]),
            Sites.from_state(state["sites"]),
            {name: Tripod.from_state(eye) for name, eye in state["eyes"].items()},
        )


def _outside_mm(tripod: Tripod, placed: Placed, fit: int) -> float:
    distance_mm = tripod.area.distance_mm
    sd = np.linalg.norm(placed.slopes[fit, 4:] @ placed.roots[fit], axis=1)
    return outside_mm(tripod.area, placed.values[fit, 4:] * distance_mm, sd * distance_mm)
