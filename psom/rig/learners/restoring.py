"""Restoring the model of a light and a single set-up after a camera was nudged.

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
from psom.rig.calibration import Calibration, Placement
from psom.rig.geometry.camera import Camera, Optics
from psom.rig.geometry.poses import Pose, transport
from psom.rig.geometry.workspace import Workspace
from psom.rig.learner import SELF_SUFFICIENT, Changes, Estimate, leverages_of, total_error
from psom.rig.learners.adapting import adapted, forecast
from psom.rig.learners.observations import seen_by_camera
from psom.rig.model.rig_model import RigModel
from psom.rig.recording import POSITION, Recording
from psom.rig.solver.blocks import Prior
from psom.rig.solver.hypotheses import mixture, probabilities
from psom.rig.solver.least_squares import solve_each
from psom.rig.solver.measurement import Resection
from psom.rig.solver.priors import MOVES_SD
from psom.rig.solver.robust import LEAST_NOISE

NUDGE = 0.15  # rad, and of the camera's distance

_POSE = "pose"
_ASSUMED_OVER_A_PLANE = (
    "Assumed, not checked: the light has not slipped on the tool. Over a plane, that looks just "
    "like a camera that moved. To settle it, locate a fixed mark whose position you know."
)
_STILL_OR_MOVED_SD = np.vstack([MOVES_SD[0] / 20, MOVES_SD])
_STILL_OR_MOVED = np.append(0.5, np.full(len(MOVES_SD), 0.5 / len(MOVES_SD)))  # probabilities


class _Camera(NamedTuple):
    noise: Floats
    model_error: Floats
    camera: Camera


@dataclass(frozen=True, eq=False)
class Nudged:
    """A calibration as an adapter whose cameras are near where they were."""

    base: PSOM
    workspace: Workspace
    cameras: Mapping[str, _Camera]
    rig_model: RigModel | None

    @classmethod
    def of(cls, model: Calibration) -> "Nudged":
        noise_px = np.sqrt(max(model.noise_px**2 - model.model_px**2, LEAST_NOISE**2))
        placing = np.mean([each.variance_px2 for each in model.placements.values()] or 0)
        model_px, errors = np.sqrt(max(model.model_px**2 - placing, 0)), {}
        for name in model.camera_names:
            sigma = np.broadcast_to(model.sigma.get(name, 1.0), model.weights[name].shape[-1])
            errors[name] = _Camera(noise_px * sigma, model_px * sigma, model.cameras[name])
        workspace = Workspace.spanned_by(model.lattice, model.weights[POSITION])
        return cls(PSOM(model.lattice, model.weights), workspace, errors, model.rig_model)

    def optics(self, name: str) -> Optics:
        own, fitted = self.cameras[name], self.rig_model and self.rig_model.optics(name)
        return fitted or Optics(own.camera.lens, (1.0, 0.0) if len(own.noise) == 3 else ())

    def _predicted(self, name: str, position_mm: Floats) -> Floats:
        if self.rig_model is not None:
            return self.rig_model.readings(name, position_mm)
        return self.base.evaluate(self.workspace.span.coordinates(position_mm), name)[name]

    def estimate(self, name: str, position_mm: Floats, pixels: Floats) -> Estimate:
        own, span, optics = self.cameras[name], self.workspace.span, self.optics(name)
        was = (own.camera.pose @ Pose.shift(span.origin_mm))[None]
        points_mm, distance_mm = position_mm - span.origin_mm, np.linalg.norm(was.translation_mm)
        pixels = pixels - self._predicted(name, position_mm) + optics.readings(was, points_mm)[0]

        units = np.repeat([1, distance_mm], 3)
        as_move = transport(np.eye(3), -was.translation_mm[0]) / units[:, None]
        seen = Resection(_POSE, optics, points_mm, pixels, total_error(own))
        prior = Prior(_POSE, was, as_move / MOVES_SD[..., None])
        fits = solve_each(_POSE, was[[0] * len(MOVES_SD)], [seen, prior])
        shares = probabilities(fits.costs + 2 * (np.log(MOVES_SD).sum(1) - fits.log_volumes))
        image = optics.image(fits.value, self.workspace.sites_mm - span.origin_mm)
        spreads, best = image.per_pose @ fits.factors[:, None], int(shares.argmax())

        now, nodes_mm = (
            fits.value[[best]],
            self.base.weights[POSITION].reshape(-1, 3) - span.origin_mm,
        )
        change = optics.readings(now, nodes_mm) - optics.readings(was, nodes_mm)
        moved_mm = float(np.linalg.norm(now.origin_mm - was.origin_mm))
        turn = np.abs(now.twist_from(was)[0, :3]).max()
        jacobian = fits.parts[0].jacobians[_POSE][best]
        changes = Changes(
            fits.parts[0].residuals[best].reshape(pixels.shape),
            (jacobian @ np.linalg.inv(as_move)).reshape(*pixels.shape, -1),
            as_move @ now.twist_from(was)[0],
            _STILL_OR_MOVED_SD,
            _STILL_OR_MOVED,
        )
        return Estimate(
            self.base.weights[name] + change.reshape(self.base.weights[name].shape),
            mixture(shares, image.readings, spreads, total_error(own))[0],
            spreads[-1],
            changes,
            leverages_of(jacobian @ fits.factors[best]),
            int(np.isfinite(pixels).sum()),
            verified=True,
            ambiguous=False,
            outside_mm=max(moved_mm, 1.0) if max(turn, moved_mm / distance_mm) > NUDGE else 0.0,
            gave_way="pose",
            camera=Camera.at(optics.lens, now[0] @ Pose.shift(-span.origin_mm)),
        )


def restored(model: Calibration, observations: Recording) -> Calibration:
    nudged, placements = Nudged.of(model), dict(model.placements)
    for name, own in nudged.cameras.items():
        shape = len(nudged.workspace.probes), len(own.noise), len(own.noise)
        placements.setdefault(name, Placement(np.zeros(shape), ()))
    for name, seen in seen_by_camera(nudged, observations).items():
        if len(seen.lines) < SELF_SUFFICIENT:
            raise InputError(
                f"The model knows one set-up only, so it takes {SELF_SUFFICIENT} well-spread "
                f"observations to restore a camera, and {observations.source} has "
                f"{len(seen.lines)} for {name!r}. To adapt from fewer, record a board, or the "
                "several set-ups that `psom plan` lists."
            )
    result = adapted(nudged, observations, model.amended(placements=placements), None)
    # The fit knew errors that the cameras share, which stay. Only the poses' part changes.
    others_mm2 = model.expected_mm**2 - forecast(nudged, model, placements).expected_mm ** 2
    of_cameras = {doubt for placement in placements.values() for doubt in placement.doubts}
    kept = ("method", "joint_map", "joint_error_mm", "recording")
    return result.amended(
        expected_mm=np.sqrt(max(result.expected_mm**2 + others_mm2, 0)),
        doubts=[*(doubt for doubt in model.doubts if doubt not in of_cameras), *result.doubts],
        notes=[*result.notes, *[_ASSUMED_OVER_A_PLANE] * (model.lattice.ndim == 2)],
        **{name: getattr(model, name) for name in kept},
    )
