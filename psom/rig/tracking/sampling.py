"""From the cameras' tracked poses back to a Calibration."""

from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from psom.arrays import Floats
from psom.rig.calibration import Calibration, Placement
from psom.rig.geometry.camera import Camera
from psom.rig.geometry.poses import Pose
from psom.rig.geometry.workspace import Workspace
from psom.rig.model.next_look import best_look
from psom.rig.model.rig_model import RigModel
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
    if (before := model.rig_model) is not None:
        moved = _moved(before, cameras, changes["lag_ms"])
        if model.hand_eye is not None:
            changes |= {"next_mm": None, "observations": None}
            if doubted := [name for name, camera in cameras.items() if camera.doubt]:
                changes["next_pose"] = partial(best_look, moved, doubted)
        return model.with_model(moved, **changes)
    weights, models = dict(model.weights), dict(model.cameras)
    for name, ((sensor, optics, state, *_), pose, _, _) in cameras.items():
        assert optics is not None
        both = Pose.stack([pose_of(state["pose"][0]), pose])
        was, now = optics.readings(both, weights[POSITION].reshape(-1, 3) - sensor.pivot_mm)
        weights[name] = weights[name] + (now - was).reshape(weights[name].shape)
        if name in models:
            models[name] = Camera.at(optics.lens, pose @ Pose.shift(-sensor.pivot_mm))
    return model.amended(weights=weights, cameras=models, **changes)


def _moved(
    model: RigModel, cameras: Mapping[str, Standing], lag_ms: Mapping[str, float]
) -> RigModel:
    values: dict[str, Any] = {}
    for name, camera in cameras.items():
        names = model.sensors[name].names
        values[names.pose] = camera.pose
        if name in lag_ms and names.lag in model.values:
            values[names.lag] = np.array([lag_ms[name] / 1e3])
    return model.moved(
        values, {n: each.covariance for n, each in cameras.items() if not each.doubt}
    )


def _exact(model: Calibration, name: str) -> Placement:
    if model.hand_eye is not None:
        return Placement(np.zeros((0, 0, 0)), ())
    probes = Workspace.spanned_by(model.lattice, model.weights[POSITION]).probes
    return Placement(np.zeros((len(probes), *[model.weights[name].shape[-1]] * 2)), ())
