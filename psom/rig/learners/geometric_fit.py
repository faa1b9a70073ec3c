"""The investment phase of `geometric`: from a bundle adjustment to cameras that can adapt."""

from dataclasses import dataclass, replace

import numpy as np

from psom.arrays import Floats
from psom.core.psom import PSOM
from psom.errors import InputError
from psom.rig.learners.bundle import FEWEST_VIEWS, Bundle
from psom.rig.learners.constraints import COUNT
from psom.rig.learners.geometric import MISS, Geometric
from psom.rig.learners.placing import Prior, place
from psom.rig.learners.pose import Poses
from psom.rig.learners.robot_miss import RobotMiss
from psom.rig.learners.sites import Sites, evenly
from psom.rig.learners.tripod import STARTS_PER_SIDE, STARTS_REACH, Tripod
from psom.rig.learners.tripod_fit import KEPT, TripodFit
from psom.rig.learners.views import Views
from psom.rig.recording import POSITION, Recording
from psom.rig.resection import robust_dlt
from psom.rig.robot_grid import RobotGrid

_MOST_STEPS = 40
_FOLD_STEPS = 3
_MOST_VIEWS = 36  # per camera; with _MOST_POINTS, this bounds the time of a fit
_MOST_POINTS = 3000
_JUDGED = 27
_NODES = range(3, 9)
_FAITHFUL = 0.2  # of the noise: what the T-PSOM may lose against the camera models
_FAITHFUL_PX = 0.02
_SCATTER_DOUBT = 1.2  # a spread estimated from few set-ups may well be larger


@dataclass(frozen=True, eq=False)
class GeometricFit:
    """`robot` is the T-PSOM without cameras."""

    bundle: Bundle
    views: dict[str, Views]
    grid: RobotGrid
    robot: PSOM

    @classmethod
    def of(cls, recording: Recording, grid: RobotGrid, robot: PSOM, sites: Sites) -> "GeometricFit":
        names = recording.cameras
        views = {name: Views.of(recording, name, grid.span, robust_dlt) for name in names}
        tripods = {
            name: TripodFit.guessed(views[name], _MOST_VIEWS, _MOST_POINTS // len(names))
            for name in names
        }
        return cls(Bundle(tripods, RobotMiss.none(sites)).fitted(_MOST_STEPS), views, grid, robot)

    def without(self, label: str) -> "GeometricFit":
        bundle = self.bundle.without(label)
        if min(len(fit.labels) for fit in bundle.tripods.values()) < 2:
            raise InputError(f"Without set-up {label!r}, a camera has only one left.")
        return GeometricFit(bundle.refined(_FOLD_STEPS), self.views, self.grid, self.robot)

    def learner(self) -> Geometric:
        tripods = {name: self._tripod(name) for name in self.views}
        grid = self._faithful_grid(tripods)
        nodes_mm, shape = self._reached_mm(grid.positions_mm()), grid.lattice.shape
        weights = self.robot.evaluate(grid.lattice.grid()) | {POSITION: grid.positions_mm()}
        for name, tripod in tripods.items():
            middle = tripod.starts.pick([len(tripod.starts.shift_mm) // 2])
            weights[name] = tripod.optics.values(middle, nodes_mm).reshape(*shape, -1)
        miss_mm = self.bundle.robot.at(grid.positions_mm() - grid.span.origin_mm)
        robot = PSOM(grid.lattice, {MISS: miss_mm})
        return Geometric(PSOM(grid.lattice, weights), robot, self.bundle.robot.sites, tripods)

    def _reached_mm(self, position_mm: Floats) -> Floats:
        points_mm = position_mm.reshape(-1, 3) - self.grid.span.origin_mm
        return points_mm + self.bundle.robot.at(points_mm)

    def _tripod(self, name: str) -> Tripod:
        fit, columns = self.bundle.tripods[name], self.bundle.reduced[name].columns[KEPT]
        area = fit.constraints.area
        if len(self.views[name].rows) <= _MOST_VIEWS:
            area = area.holding(fit.poses.centres_mm)
            fit = replace(fit, constraints=fit.constraints._replace(area=area))
        starts = self._keeping(fit, name, area.spread_over(STARTS_PER_SIDE, 2, STARTS_REACH))
        # Given the lens: an error in it moves poses and constraints alike, and so cancels.
        unknown = np.linalg.inv(self.bundle.precision[np.ix_(columns, columns)])
        slopes = fit.constraints.per_value(starts)
        covariance = slopes @ unknown @ slopes.mT + np.diag((_SCATTER_DOUBT * fit.scatter) ** 2)
        typical = self._keeping(fit, name, area.spread_over(4, 2, 4 / 3))
        sites = self.bundle.robot.sites
        model_error = self._model_error(name, sites.positions_mm[: len(sites.probes)])
        return Tripod(
            fit.optics,
            fit.constraints,
            fit.noise,
            model_error,
            np.minimum(model_error, self._model_error(name, sites.candidates_mm)),
            fit.scatter,
            starts,
            covariance,
            typical,
            len(fit.labels) >= FEWEST_VIEWS,
        )

    def _keeping(self, fit: TripodFit, name: str, places: Floats) -> Poses:
        """The poses that keep the constraints at these places."""
        views = self.views[name]
        area = fit.constraints.area
        mean = np.pad(places / area.distance_mm, [(0, 0), (COUNT, 0)])
        prior = Prior(mean, np.broadcast_to(1e3 * np.eye(6), (len(places), 6, 6)))
        poses, size = views.stand_ins(area.centres_mm(places), np.zeros(3)), len(fit.noise)
        nothing = np.empty((0, 3)), np.empty((0, size))
        return place(fit.optics, fit.constraints, poses, prior, *nothing, fit.noise).poses

    def _model_error(self, name: str, position_mm: Floats) -> Floats:
        """What the uncertain lens and robot leave in the pixels, once a pose has been fitted."""
        fit, part, robot = self.bundle.tripods[name], self.bundle.reduced[name], self.bundle.robot
        points_mm = position_mm[evenly(len(position_mm), _JUDGED)] - self.grid.span.origin_mm
        image = fit.optics.image(fit.poses, points_mm + robot.at(points_mm))
        slopes = (
            fit.per_shared(image, robot.terms(points_mm)) - image.per_step @ part.follows[:, None]
        )
        covariance = self.bundle.covariance[np.ix_(part.columns, part.columns)]
        flat = slopes.reshape(-1, len(covariance))
        variance = np.sum(flat @ covariance * flat, axis=1).reshape(-1, len(fit.noise)).mean(axis=0)
        variance[:2] = variance[:2].mean()
        return np.sqrt(variance)

    def _faithful_grid(self, tripods: dict[str, Tripod]) -> RobotGrid:
        """The smallest lattice on which the T-PSOM is as good as the camera models."""
        ndim = self.grid.span.ndim
        low, high = self.grid.lattice.bounds.T
        tests = np.random.default_rng(0).uniform(low, high, (100, ndim))
        tests_mm = self._reached_mm(self.grid.span.positions(tests))
        for count in _NODES:
            shape = np.maximum(np.minimum(self.grid.lattice.shape, _NODES[-1]), count)
            grid = self.grid.resampled(shape.tolist())
            basis, nodes_mm = grid.lattice.basis(tests), self._reached_mm(grid.positions_mm())
            losses = []
            for tripod in tripods.values():
                exact = tripod.optics.values(tripod.typical, tests_mm)
                lost = basis @ tripod.optics.values(tripod.typical, nodes_mm) - exact
                allowed = np.maximum(_FAITHFUL * tripod.noise, _FAITHFUL_PX)
                losses.append(np.sqrt(np.mean((lost / allowed) ** 2, axis=(1, 2))).mean())
            if max(losses) <= 1:
                break
        return grid
