"""Restoring the model of a single set-up after a camera was nudged.

Such a model has learned no constraints, so the whole pose is fitted again. The lens, and what the
T-PSOM holds beyond the camera model, carry over; that is sound for small moves only.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from psom.arrays import Floats
from psom.core.psom import PSOM
from psom.errors import InputError
from psom.rig.calibration import Calibration, Standing
from psom.rig.camera import Camera
from psom.rig.learners.adapting import Origin, adapted
from psom.rig.learners.area import Area
from psom.rig.learners.constraints import Constraints
from psom.rig.learners.estimate import SELF_SUFFICIENT, Estimate
from psom.rig.learners.forecast import forecast
from psom.rig.learners.observations import seen_by_camera
from psom.rig.learners.placing import Prior, place
from psom.rig.learners.pose import Optics, Poses
from psom.rig.learners.sites import Sites
from psom.rig.learners.views import LEAST_NOISE
from psom.rig.recording import POSITION, Recording
from psom.rig.robot_grid import RobotGrid, Span

_NUDGE = 0.15  # rad, and of the camera's distance


class _Eye(NamedTuple):
    noise: Floats
    model_error: Floats
    camera: Camera


@dataclass(frozen=True, eq=False)
class _Nudged:
    base: PSOM
    sites: Sites
    eyes: Mapping[str, _Eye]

    def estimate(self, name: str, position_mm: Floats, pixels: Floats) -> Estimate:
        eye, span = self.eyes[name], self.sites.span
        optics = Optics(eye.camera.lens, (1.0, 0.0) if len(eye.noise) == 3 else ())
        was = Poses(eye.camera.world2cam[None], eye.camera.to_camera_frame(span.origin_mm)[None])
        points_mm = position_mm - span.origin_mm
        held = self.base.evaluate(span.coordinates(position_mm), name)[name]
        pixels = pixels - held + optics.values(was, points_mm)[0]

        area = Area.around(was)
        measures = Constraints.guessed(area, was)
        prior = Prior(measures.at(was)[0], np.eye(6)[None] / _NUDGE)
        noise = np.hypot(eye.noise, eye.model_error)
        placed = place(optics, measures, was, prior, points_mm, pixels, noise)

        now, nodes_mm = placed.poses, self.base.weights[POSITION].reshape(-1, 3) - span.origin_mm
        change = optics.values(now, nodes_mm) - optics.values(was, nodes_mm)
        image = optics.image(now, self.sites.positions_mm - span.origin_mm)
        spread = image.per_step[0] @ placed.roots[0]
        moved_mm = float(np.linalg.norm(now.centres_mm - was.centres_mm))
        far = np.abs(placed.values - prior.mean).max() > _NUDGE
        return Estimate(
            self.base.weights[name] + change.reshape(self.base.weights[name].shape),
            spread,
            spread,
            placed.misses[0],
            float(placed.spare[0]),
            verified=True,
            ambiguous=False,
            outside_mm=max(moved_mm, 1.0) if far else 0.0,
            gave_way="pose",
            camera=Camera(optics.lens, now.rotation[0], now.centres_mm[0] + span.origin_mm),
        )


def restored(model: Calibration, observations: Recording) -> Calibration:
    sites, eyes, standings = _sites(model), {}, dict(model.standings)
    detection_px = np.sqrt(max(model.noise_px**2 - model.model_px**2, LEAST_NOISE**2))
    placing = np.mean([each.variance_px2 for each in standings.values()] or 0)
    model_px = np.sqrt(max(model.model_px**2 - placing, 0))
    for name in model.camera_names:
        size = model.weights[name].shape[-1]
        sigma = np.broadcast_to(model.sigma.get(name, 1.0), size)
        eyes[name] = _Eye(detection_px * sigma, model_px * sigma, model.cameras[name])
        standings.setdefault(name, Standing(np.zeros((len(sites.probes), size, size)), ()))
    nudged = _Nudged(model, sites, eyes)
    for name, seen in seen_by_camera(nudged, observations).items():
        if len(seen.lines) < SELF_SUFFICIENT:
            raise InputError(
                f"The model knows one set-up only, so it takes {SELF_SUFFICIENT} well-spread "
                f"observations to restore a camera, and {observations.source} has "
                f"{len(seen.lines)} for {name!r}. To adapt from one, record the several set-ups "
                "that `psom plan` lists."
            )
    optimism = model.expected_mm / forecast(nudged, model, standings).expected_mm
    of_cameras = {doubt for standing in standings.values() for doubt in standing.doubts}
    doubts = tuple(doubt for doubt in model.doubts if doubt not in of_cameras)
    origin = Origin(nudged, model.method, model.joint_map, optimism, doubts, None)
    before = Calibration(model.lattice, model.weights, cameras=model.cameras, standings=standings)
    return adapted(origin, observations, before)


def _sites(model: Calibration) -> Sites:
    """A fitted model's coordinates are mm along its span, which its positions give back."""
    coordinates = model.lattice.grid().reshape(-1, model.lattice.ndim)
    design = np.column_stack([np.ones(len(coordinates)), coordinates])
    affine = np.linalg.pinv(design) @ model.weights[POSITION].reshape(-1, 3)
    grid = RobotGrid(Span(affine[0], affine[1:]), model.lattice, regular=False)
    candidates_mm = grid.resampled([3] * model.lattice.ndim).positions_mm().reshape(-1, 3)
    return Sites(grid.span, model.lattice.bounds, candidates_mm)
