"""The investment of `geometric`: one bundle adjustment of lenses, tripods and the robot's error."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from psom.arrays import Floats
from psom.core.psom import PSOM
from psom.errors import InputError
from psom.rig.bundle.stages import LIGHT_DEGREE, fisheye_of
from psom.rig.geometry.polynomials import Monomials
from psom.rig.geometry.poses import Pose
from psom.rig.geometry.resection import poses_under, robust_dlt
from psom.rig.geometry.workspace import RobotGrid, Workspace, evenly
from psom.rig.model import priors
from psom.rig.model.frames import Frames
from psom.rig.model.measurement import ROBOT_ERROR, Sightings, per_image_error
from psom.rig.model.sampling import faithful_grid, probes_mm
from psom.rig.model.sensors import CameraSensor
from psom.rig.recording import POSITION, Recording
from psom.rig.solver.alternatives import solve_each
from psom.rig.solver.blocks import Block, Scale, Unknowns
from psom.rig.solver.least_squares import Posterior, solve
from psom.rig.thresholds import FEWEST_SETUPS
from psom.rig.tripods.constraints import COUNT, PRIOR_SD, Constraints, Expected, Kept
from psom.rig.tripods.geometric import (
    ERROR,
    POSE,
    STARTS_PER_SIDE,
    STARTS_REACH,
    Geometric,
    Tripod,
)
from psom.rig.tripods.nominal import Nominal

_SETTLED = 0.3
_FOLD_STEPS = 2
# These bound the time of a fit: set-ups per camera, and detections in all and per set-up.
_MOST_SETUPS, _MOST_FITTED_ROWS, _FEWEST_PER_SETUP = 36, 3000, 24
_JUDGED = 27
_LEAST_DEPTH_SHARE = 0.5  # of the least depth in training
_UNKEPT = np.array([0.1, 0.1, 0.2, 0.2])  # the scatter of constraints that are not kept at all
_LEAST_SCATTER = np.array([0.05, 0.05, 0.2, 0.2])  # in units of the angle that the noise spans


class _Camera(NamedTuple):
    """One camera's share of the problem. `labels` name its set-ups."""

    nominal: Nominal
    labels: list[str]
    sensor: CameraSensor
    seen: Sightings
    kept: Kept


@dataclass(frozen=True, eq=False)
class Bundle:
    """`robot` is the T-PSOM without cameras."""

    posterior: Posterior
    cameras: Mapping[str, _Camera]
    terms: Monomials
    robot: PSOM
    workspace: Workspace
    probes_mm: Floats

    @classmethod
    def of(cls, rows: Recording, grid: RobotGrid, robot: PSOM, workspace: Workspace) -> "Bundle":
        terms, unknowns, cameras = Monomials(grid, 1, LIGHT_DEGREE), Unknowns(), {}
        for name in rows.cameras:
            nominal = Nominal.of(rows, name, grid.span, robust_dlt)
            camera, poses = _started(nominal, terms, _MOST_FITTED_ROWS // len(rows.cameras))
            cameras[name], kept, scatters = camera, camera.kept, {}
            for noise, wide in zip(kept.noises, _UNKEPT, strict=True):
                learned = Scale(wide, wide, priors.ANY_LOG_SD, high=5 * wide)
                scatters[noise] = learned if len(poses) >= FEWEST_SETUPS else Scale.fixed(wide)
            blocks = {
                kept.pose: Block(poses, local=True),
                kept.block: Block(kept.constraints.values, PRIOR_SD),
            }
            unknowns |= Unknowns(blocks, scatters) | priors.optics_prior(camera.sensor)
            unknowns |= priors.noise_prior(camera.seen, unknowns.values)
        sensors = [camera.sensor for camera in cameras.values()]
        mm_per_px = float(np.mean([sensor.mm_per_unit(unknowns.values) for sensor in sensors]))
        unknowns |= priors.light_shift_prior(terms.degrees, mm_per_px)
        posterior = solve(unknowns.blocks, _terms(cameras), unknowns.scales, most_steps=4)
        scales = dict(posterior.scales)
        for sensor, camera in zip(sensors, cameras.values(), strict=True):
            angle = posterior.noises[sensor.names.noise] / camera.nominal.optics.lens.fx_px
            for noise, least in zip(camera.kept.noises, _LEAST_SCATTER * angle, strict=True):
                scales[noise] = scales[noise]._replace(low=max(least, scales[noise].low))
        posterior = solve(posterior.blocks, posterior.terms, scales, settled=_SETTLED)
        return cls(posterior, cameras, terms, robot, workspace, probes_mm(grid, rows.position_mm))

    def without(self, label: str) -> "Bundle":
        cameras, blocks = {}, dict(self.posterior.blocks)
        for name, camera in self.cameras.items():
            seen, others = camera.seen, np.array(camera.labels) != label
            if others.sum() < 2:
                raise InputError(f"Without set-up {label!r}, a camera has only one left.")
            assert seen.setups is not None and seen.robot_basis is not None
            rows, pose = others[seen.setups], seen.sensor.names.pose
            setups = (np.cumsum(others) - 1)[seen.setups[rows]]
            seen = replace(
                seen, frames=seen.frames[rows], robot_basis=seen.robot_basis[rows], setups=setups
            )
            cameras[name] = camera._replace(seen=seen)
            blocks[pose] = blocks[pose]._replace(value=blocks[pose].value[others])
        posterior = solve(blocks, _terms(cameras), self.posterior.scales, most_steps=_FOLD_STEPS)
        return replace(self, posterior=posterior, cameras=cameras)

    def learner(self) -> Geometric:
        tripods = {name: self._tripod(camera) for name, camera in self.cameras.items()}

        def readings(position_mm: Floats) -> Floats:
            reached_mm = self._reached_mm(position_mm)
            seen = [each.optics.readings(each.typical, reached_mm) for each in tripods.values()]
            return np.concatenate(seen, axis=-1).swapaxes(0, 1).reshape(len(position_mm), -1)

        noise = np.concatenate([tripod.noise for tripod in tripods.values()])
        noise = np.tile(noise, len(next(iter(tripods.values())).typical))
        # Not coarser than the recording's lattice, whose joints it must hold.
        least = np.minimum(self.robot.lattice.shape, 8)
        grid = faithful_grid(self.terms.grid, readings, noise, self.probes_mm[:100])
        grid = grid.resampled(np.maximum(least, grid.lattice.shape).tolist())
        position_mm, shape = grid.positions_mm(), grid.lattice.shape
        nodes_mm = self._reached_mm(position_mm.reshape(-1, 3))
        weights = self.robot.evaluate(grid.lattice.grid()) | {POSITION: position_mm}
        for name, tripod in tripods.items():
            middle = tripod.starts[[len(tripod.starts) // 2]]
            weights[name] = tripod.optics.readings(middle, nodes_mm).reshape(*shape, -1)
        error_mm = nodes_mm.reshape(*shape, 3) + grid.span.origin_mm - position_mm
        robot = PSOM(grid.lattice, {ERROR: error_mm})
        return Geometric(PSOM(grid.lattice, weights), robot, self.workspace, tripods)

    def _reached_mm(self, position_mm: Floats) -> Floats:
        """Where the light really is, from the middle of the workspace."""
        coefficients = self.posterior.values[ROBOT_ERROR].reshape(3, -1)
        error_mm = self.terms.at(position_mm) @ coefficients.T
        return position_mm + error_mm - self.terms.grid.span.origin_mm

    def _tripod(self, camera: _Camera) -> Tripod:
        fit, sensor = self.posterior, camera.sensor
        constraints, poses = camera.kept.learned(fit.values), fit.values[sensor.names.pose]
        if len(camera.nominal.rows) <= _MOST_SETUPS:
            constraints = constraints._replace(area=constraints.area.holding(poses.origin_mm))
        area = constraints.area
        places = np.vstack([area.cells(STARTS_PER_SIDE, 2, STARTS_REACH), area.cells(4, 2, 4 / 3)])
        mean = np.pad(places / area.distance_mm, [(0, 0), (COUNT, 0)])
        exactly = Expected(POSE, constraints, mean, 1e3 * np.eye(6))
        guesses = camera.nominal.standing_at(area.centres_mm(places), np.zeros(3))
        keeping = solve_each(POSE, guesses, [exactly]).value
        starts, typical = keeping[: STARTS_PER_SIDE**2], keeping[STARTS_PER_SIDE**2 :]
        typical = self._clear_of_workspace(typical, poses)

        # Given the lens: an error in it moves poses and constraints alike, and so cancels.
        whitening = np.linalg.inv(fit.factor)[:, fit.columns[camera.kept.block]]
        jacobian = constraints.per_value(starts)
        covariance = jacobian @ np.linalg.inv(whitening.T @ whitening) @ jacobian.mT
        covariance += np.diag([fit.predictive_noises[name] ** 2 for name in camera.kept.noises])
        model_error = self._model_error(camera, self.workspace.probes_mm)
        return Tripod(
            sensor.optics(fit.values),
            constraints,
            sensor.noise(fit.predictive_noises),
            model_error,
            np.minimum(model_error, self._model_error(camera, self.workspace.candidates_mm)),
            np.array([fit.noises[name] for name in camera.kept.noises]),
            starts,
            covariance,
            typical,
            len(camera.labels) >= FEWEST_SETUPS,
        )

    def _clear_of_workspace(self, typical: Pose, trained: Pose) -> Pose:
        """As many poses, repeating others for those far nearer the workspace than any in training.

        The rectangle around a few places can reach into the workspace, where pixels have no bound.
        """
        sites_mm = self._reached_mm(self.workspace.sites_mm)
        depth_mm, trained_mm = (
            (poses.rotation[:, 2] @ sites_mm.T).min(axis=1) + poses.translation_mm[:, 2]
            for poses in (typical, trained)
        )
        clear = np.flatnonzero(
            depth_mm >= min(_LEAST_DEPTH_SHARE * trained_mm.min(), depth_mm.max())
        )
        return typical[np.resize(clear, len(typical))]

    def _model_error(self, camera: _Camera, position_mm: Floats) -> Floats:
        """What the uncertain lens and robot leave in the pixels, once a pose has been fitted."""
        fit, sensor = self.posterior, camera.sensor
        position_mm = position_mm[evenly(len(position_mm), _JUDGED)]
        setups = evenly(len(fit.values[sensor.names.pose]), 9).repeat(len(position_mm))
        position_mm = np.resize(position_mm, (len(setups), 3))
        frames = Frames.of_light(position_mm, {sensor.name: position_mm[:, : sensor.size]})
        term = Sightings(sensor, frames, _shift_basis(self.terms, position_mm), setups=setups)
        _, (part,) = term.sensitivity(fit.values, fit.blocks)
        variance = np.sum(fit.prediction_factor(part) ** 2, axis=-1).mean(axis=0)
        variance[:2] = variance[:2].mean()
        return np.sqrt(variance)


def _terms(cameras: Mapping[str, _Camera]) -> list[Sightings | Kept]:
    return [term for camera in cameras.values() for term in (camera.seen, camera.kept)]


def _shift_basis(terms: Monomials, position_mm: Floats) -> Floats:
    """Twists (n, 6, 3 * terms) that shift along each axis by each term, and do not turn."""
    return np.pad(per_image_error(terms.at(position_mm), 3), [(0, 0), (3, 0), (0, 0)])


def _started(nominal: Nominal, terms: Monomials, most_points: int) -> tuple[_Camera, Pose]:
    name, span = nominal.name, nominal.span
    picked = evenly(len(nominal.rows), _MOST_SETUPS)
    count, parts = max(most_points // len(picked), _FEWEST_PER_SETUP), []
    for index in picked:
        rows = nominal.rows[index]
        ordered = np.lexsort(rows.position_mm.T)  # so that the order of the rows does not show
        parts.append(rows[np.random.default_rng(index).permutation(ordered)[:count]])
    optics, poses = nominal.optics, nominal.poses[picked]
    nearest = parts[np.linalg.norm(poses.translation_mm, axis=1).argmin()]
    if lens := fisheye_of(nearest.position_mm, nearest.pixels[name]):
        dlts = [robust_dlt(p.position_mm, lens.ideal(p.pixels[name][:, :2])) for p in parts]
        optics, poses = optics._replace(lens=lens), poses_under(np.eye(3), dlts, span)
    sensor = CameraSensor(name=name, nominal=optics, pivot_mm=span.origin_mm)
    rows = Recording.join(parts)
    seen = Sightings(
        sensor,
        Frames.of_light(rows.position_mm, rows.pixels),
        _shift_basis(terms, rows.position_mm),
        setups=np.arange(len(parts)).repeat([len(part) for part in parts]),
    )
    kept = Kept(name, sensor.names.pose, Constraints.guessed(nominal.area, poses))
    return _Camera(nominal, [str(part.setup[0]) for part in parts], sensor, seen, kept), poses
