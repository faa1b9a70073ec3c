"""From the cameras' tracked poses back to a Calibration."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from psom.arrays import Floats
from psom.rig.calibration import Calibration, Placement
from psom.rig.estimation.blocks import Gaussian
from psom.rig.geometry.camera import Camera
from psom.rig.geometry.poses import Pose
from psom.rig.geometry.workspace import Workspace
from psom.rig.hand_eye import HandEye
from psom.rig.learners.hand_eye_sampling import best_look, calibration_of
from psom.rig.recording import POSITION
from psom.rig.tracking.start import Start, pose_of


class Standing(NamedTuple):
    """A camera's pose about its pivot, the covariance of its step, and any doubt about it."""

    start: Start
    pose: Pose
    covariance: Floats
    doubt: str | None


def resampled(
    model: Calibration, cameras: Mapping[str, Standing], doubts: tuple[str, ...], **changes: Any
) -> Calibration:
    """A camera's doubt goes into its placement, so that `adapt` or more tracking can clear it."""
    placements = dict(model.placements)
    for name, camera in cameras.items():
        if name in placements or camera.doubt:
            known = placements.get(name) or _exact(model, name)
            placements[name] = known._replace(doubts=(camera.doubt,) if camera.doubt else ())
    doubts += tuple(doubt for placement in placements.values() for doubt in placement.doubts)
    changes |= {"placements": placements, "doubts": doubts, "notes": ()}
    if model.hand_eye is not None:
        hand_eye = _believing(model.hand_eye, cameras, changes["lag_ms"])
        doubted = [name for name, camera in cameras.items() if camera.doubt]
        changes["next_pose"] = best_look(hand_eye, doubted) if doubted else model.next_pose
        return calibration_of(hand_eye, model, recording=model.recording, **changes)
    weights, models = dict(model.weights), dict(model.cameras)
    for name, ((sensor, optics, state, *_), pose, _, _) in cameras.items():
        assert optics is not None
        both = Pose.stack([pose_of(state["pose"][0]), pose])
        was, now = optics.readings(both, weights[POSITION].reshape(-1, 3) - sensor.pivot_mm)
        weights[name] = weights[name] + (now - was).reshape(weights[name].shape)
        if name in models:
            models[name] = Camera.at(optics.lens, pose @ Pose.shift(-sensor.pivot_mm))
    return model.amended(weights=weights, cameras=models, **changes)


def _believing(
    model: HandEye, cameras: Mapping[str, Standing], lag_ms: Mapping[str, float]
) -> HandEye:
    """A tracked pose makes up for the errors of the lens and the target as the fitted one did.

    So it keeps its correlations with them, and only adds its own uncertainty.
    """
    means, covariance = dict(model.values), model.belief.covariance.copy()
    for name, camera in cameras.items():
        names = model.sensors[name].names
        own, means[names.pose] = model.belief.columns[names.pose], camera.pose
        covariance[own, own] += 0 if camera.doubt else camera.covariance
        if name in lag_ms and names.lag in means:
            means[names.lag] = np.array([lag_ms[name] / 1e3])
    return replace(model, belief=Gaussian(means, covariance))


def _exact(model: Calibration, name: str) -> Placement:
    if model.hand_eye is not None:
        return Placement(np.zeros((0, 0, 0)), ())
    probes = Workspace.spanned_by(model.lattice, model.weights[POSITION]).probes
    return Placement(np.zeros((len(probes), *[model.weights[name].shape[-1]] * 2)), ())
