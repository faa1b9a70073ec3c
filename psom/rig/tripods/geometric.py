"""The geometric learner in use: camera models whose tripod constraints are a prior on the pose."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from psom.arrays import Flags, Floats, Integers
from psom.core.psom import PSOM
from psom.rig.geometry.area import Area
from psom.rig.geometry.camera import Camera, Optics
from psom.rig.geometry.poses import Pose
from psom.rig.geometry.workspace import RobotGrid, Workspace
from psom.rig.learner import (
    AIM,
    SELF_SUFFICIENT,
    VERIFIED,
    Changes,
    Estimate,
    Sensitivities,
    leverages_of,
    total_error,
    widened,
)
from psom.rig.model.lights import KnownCamera, dense_grid, model_of_cameras, polynomial_through
from psom.rig.model.rig_model import RigModel
from psom.rig.recording import POSITION
from psom.rig.solver.alternatives import Alternatives, solve_each
from psom.rig.solver.factors import covariance_factor, whitening
from psom.rig.solver.hypotheses import log_volumes, mixture, probabilities, ranked
from psom.rig.solver.pnp import Resection
from psom.rig.thresholds import NEGLIGIBLE
from psom.rig.tripods.constraints import COUNT, Constraints, Expected

ERROR = "error"  # the variable that holds the robot's error
POSE = "pose"
STARTS_PER_SIDE = 15
STARTS_REACH = 1.5

# The constraint that gives way, its prior probability, and then the standard deviations that are
# added to the aim (deg), the height (in distances) and the twist (deg).
_HYPOTHESES = {
    "": (0.78, 0.0, 0.0, 0.0),
    "slight aim": (0.06, 0.2, 0.0, 0.0),
    "aim": (0.06, 2.0, 0.0, 0.0),
    "height": (0.03, 0.0, 0.06, 0.0),
    "twist": (0.03, 0.0, 0.0, 3.0),
    "whole pose": (0.01, 10.0, 0.4, 30.0),
    "slight whole pose": (0.03, 2.0, 0.06, 3.0),
}
_TABLE = np.array(list(_HYPOTHESES.values()))
_CHANCE_COSTS = -2 * np.log(_TABLE[:, 0])
_ADDED = _TABLE[:, [1, 1, 2, 3]] * [np.pi / 180, np.pi / 180, 1, np.pi / 180]
_FREE_AIM = list(_HYPOTHESES).index("aim")
_MOST_STARTS = 3
_EXTRA_STARTS = 6
_STARTING_POINTS = 12
_SHIFT_LOSS = 1e-5  # of the workspace's size: what a polynomial for the robot's error may lose
_SAME_FIT = 3.0  # standard deviations


class _Candidates(NamedTuple):
    """Per fit: its covariance factor, hypothesis and cost, and what `Constraints.at` gives."""

    fits: Alternatives
    factors: Floats
    hypotheses: Integers
    costs: Floats
    values: Floats
    per_pose: Floats
    sd: Floats


@dataclass(frozen=True, eq=False)
class Tripod:
    """One trained camera: its lens and its constraints.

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
    starts: Pose
    start_covariance: Floats
    typical: Pose
    tested: bool

    @property
    def area(self) -> Area:
        return self.constraints.area

    @cached_property
    def units(self) -> Floats:
        """From the constraints' units to px, px, mm, deg, mm and mm."""
        focal_px, distance_mm = self.optics.lens.fx_px, self.area.distance_mm
        return np.array([focal_px, focal_px, distance_mm, 180 / np.pi, distance_mm, distance_mm])

    @cached_property
    def prior_sd(self) -> Floats:
        """(hypotheses, 6), of the constraints and the place."""
        kept = np.median(np.diagonal(self.start_covariance, axis1=1, axis2=2), axis=0)
        return np.hstack([np.sqrt(kept + _ADDED**2), self._place_sd])

    def candidates(self, points_mm: Floats, pixels: Floats, visited: Flags) -> _Candidates:
        """Fits from each likely place under each hypothesis. The last takes nothing on trust."""
        nearest = self._nearest_starts(points_mm, pixels)
        if len(pixels) == 1:
            starts = np.append(nearest, nearest[0])
            hypotheses = np.append(np.zeros_like(nearest), len(_HYPOTHESES) - 1)
        else:
            starts = nearest[::-1].repeat(len(_HYPOTHESES))
            hypotheses = np.resize(np.arange(len(_HYPOTHESES)), len(starts))
        covariance = np.zeros((len(starts), 6, 6))
        covariance[:, :COUNT, :COUNT] = self.start_covariance[starts]
        covariance += (np.hstack([_ADDED, self._place_sd])[hypotheses] ** 2)[..., None] * np.eye(6)
        # Centred on the start, the place's prior only keeps a blind fit from drifting.
        mean = np.zeros((len(starts), 6))
        mean[:, COUNT:] = self._start_places[starts] / self.area.distance_mm
        model_error = np.where(visited[:, None], self.visited_error, self.model_error)
        seen = Resection(POSE, self.optics, points_mm, pixels, np.hypot(self.noise, model_error))
        prior = Expected(POSE, self.constraints, mean, whitening(covariance))
        fits = solve_each(POSE, self.starts[starts], [seen, prior])

        values, jacobian = self.constraints.at(fits.value)
        factors = covariance_factor(fits.precisions)
        sd = np.linalg.norm(jacobian @ factors, axis=-1)
        narrowing = (
            -log_volumes(factors) - np.linalg.slogdet(fits.parts[1].jacobians[POSE]).logabsdet
        )
        costs = fits.costs + self.area.cost(values[:, COUNT:] * self.area.distance_mm)
        costs = ranked(costs, 2 * narrowing + _CHANCE_COSTS[hypotheses], hypotheses == 0)
        # A fit that ended where a better one of the same hypothesis did counts only once.
        apart = np.abs(values[:, None, COUNT:] - values[:, COUNT:])
        same = (apart <= _SAME_FIT * sd[:, COUNT:]).all(axis=-1) & (
            hypotheses[:, None] == hypotheses
        )
        rank = np.argsort(np.argsort(costs))
        costs[(same & (rank[:, None] > rank)).any(axis=1)] = np.inf
        return _Candidates(fits, factors, hypotheses, costs, values, jacobian, sd)

    def _nearest_starts(self, points_mm: Floats, pixels: Floats) -> Integers:
        """The local minima of the pixel distance over the grid of places, best first.

        Two solutions close together share one of those, so the best places in the area follow.
        """
        some = slice(None, None, 1 + len(pixels) // _STARTING_POINTS)
        residuals = self.optics.readings(self.starts, points_mm[some])[..., :2] - pixels[some, :2]
        costs = np.linalg.norm(residuals, axis=-1).sum(axis=1).reshape(STARTS_PER_SIDE, -1)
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
        return self.area.places(self.starts.origin_mm)[:, :2]

    @cached_property
    def _place_sd(self) -> Floats:
        """(hypotheses, 2). A camera that never moved may still have been moved carelessly."""
        trained = 2 * self.area.half_mm[:2] / self.area.distance_mm + self.scatter[0]
        return np.hypot(trained, _TABLE[:, 2:3] * (_TABLE[:, 1:2] > 0))


@dataclass(frozen=True, eq=False)
class Geometric:
    """Poses take points that are measured from the middle of the workspace.

    `base` is the T-PSOM with each camera in the middle of its area, and `robot` holds the robot's
    error on the same lattice.
    """

    base: PSOM
    robot: PSOM
    workspace: Workspace
    cameras: Mapping[str, Tripod]

    def estimate(self, name: str, position_mm: Floats, pixels: Floats) -> Estimate:
        tripod, visited = self.cameras[name], self.workspace.visited(position_mm)
        fits, factors, hypotheses, costs, values, per_pose, sd = tripod.candidates(
            self._reached_mm(position_mm), pixels, visited
        )
        # One observation cannot test a constraint, so only the loosest fit is kept, as `loose`.
        shares = probabilities(np.where((hypotheses == 0) | (len(pixels) > 1), costs, np.inf))
        best, likely = int(shares.argmax()), np.flatnonzero(shares > NEGLIGIBLE)
        shown = np.append(likely, len(shares) - 1)
        image = tripod.optics.image(fits.value[shown], self._sites_mm)
        spreads = image.per_pose @ factors[shown, None]
        spread, ambiguous = mixture(
            shares[likely], image.readings[:-1], spreads[:-1], total_error(tripod)
        )
        free, verified = np.flatnonzero(hypotheses == _FREE_AIM), False
        if len(free):  # The aim is verified if it is known even where it is left free.
            alike = free[np.abs(values[free] - values[best]).sum(axis=1).argmin()]
            verified = bool(sd[alike, AIM].max() < VERIFIED * _ADDED[_FREE_AIM, 0])
        pose, seen, distance_mm = fits.value[[best]], fits.parts[0], tripod.area.distance_mm
        jacobian = seen.jacobians[POSE][best]
        changes = Changes(
            seen.residuals[best].reshape(pixels.shape),
            (jacobian @ np.linalg.pinv(per_pose[best], 1e-12)).reshape(*pixels.shape, -1),
            np.append(values[best, :COUNT], [0, 0]),
            tripod.prior_sd,
            _TABLE[:, 0],
        )
        return Estimate(
            tripod.optics.readings(pose, self._nodes_mm).reshape(*self.base.lattice.shape, -1),
            spread,
            spreads[-1],
            changes,
            leverages_of(jacobian @ factors[best]),
            int(np.isfinite(pixels).sum()),
            verified,
            ambiguous,
            tripod.area.outside_mm(values[best, 4:] * distance_mm, sd[best, 4:] * distance_mm),
            list(_HYPOTHESES)[hypotheses[best]].removeprefix("slight "),
            Camera.at(tripod.optics.lens, pose[0] @ Pose.shift(-self.workspace.span.origin_mm)),
            needs_no_area=verified and len(pixels) >= SELF_SUFFICIENT,
        )

    @cached_property
    def rig_model(self) -> RigModel:
        """With each camera in the middle of its area, as in `base`."""
        span = self.workspace.span
        grid = dense_grid(RobotGrid(span, self.robot.lattice, regular=False))
        errors_mm = self.robot.evaluate(grid.lattice.grid())[ERROR].reshape(-1, 3)
        terms, shift = polynomial_through(grid, errors_mm, _SHIFT_LOSS * self.workspace.size_mm)
        cameras = {}
        for name, tripod in self.cameras.items():
            base2cam = tripod.starts[len(tripod.starts) // 2] @ Pose.shift(-span.origin_mm)
            cameras[name] = KnownCamera(tripod.optics, base2cam, tripod.noise, tripod.model_error)
        return model_of_cameras(cameras, terms, shift, {}, {})

    def area(self, name: str) -> Area:
        return self.cameras[name].area

    def between_nodes_px(self, name: str) -> float:
        return 0.0  # Its lattice is made dense enough.

    def sensitivities(self, name: str) -> Sensitivities:
        tripod = self.cameras[name]
        poses = tripod.typical
        image = tripod.optics.image(poses, self._sites_mm)
        per_mm = image.per_local @ (poses.rotation @ self.workspace.span.axes.T)[:, None]
        jacobian = tripod.constraints.at(poses)[1] * tripod.units[:, None]
        per_change = image.per_pose @ np.linalg.pinv(jacobian, 1e-12)[:, None]
        kept, loose = tripod.prior_sd[[0, -1]] * tripod.units
        return Sensitivities(per_mm[:, : len(self.workspace.probes)], per_change, 2, kept, loose)

    def landmark(self, name: str) -> tuple[Floats, Floats, Floats]:
        tripod = self.cameras[name]
        return (
            tripod.constraints.landmark_mm + self.workspace.span.origin_mm,
            tripod.optics.lens.pixels(tripod.constraints.ray),
            (tripod.scatter * tripod.units[:4])[1:] if tripod.tested else np.full(3, np.nan),
        )

    def with_errors(self, ratio: float) -> "Geometric":
        cameras = {
            name: replace(
                tripod,
                model_error=widened(tripod, tripod.model_error, ratio),
                visited_error=widened(tripod, tripod.visited_error, ratio),
            )
            for name, tripod in self.cameras.items()
        }
        return replace(self, cameras=cameras)

    def _reached_mm(self, position_mm: Floats) -> Floats:
        """Where the light really was, from the middle of the workspace."""
        error_mm = self.robot.evaluate(self.workspace.nearest(position_mm))[ERROR]
        return position_mm + error_mm - self.workspace.span.origin_mm

    @cached_property
    def _sites_mm(self) -> Floats:
        return self._reached_mm(self.workspace.sites_mm)

    @cached_property
    def _nodes_mm(self) -> Floats:
        reached_mm = self.base.weights[POSITION] + self.robot.weights[ERROR]
        return reached_mm.reshape(-1, 3) - self.workspace.span.origin_mm
