"""The one conversion from a PSOM to a `RigModel`: for `direct`, `meta`, and lights in old files."""

import numpy as np

from psom.arrays import Floats
from psom.errors import InputError
from psom.rig.bundle.stages import fit_camera
from psom.rig.calibration import Calibration
from psom.rig.geometry.workspace import RobotGrid, Workspace, span_of
from psom.rig.model.lights import (
    KnownCamera,
    expecting,
    model_through,
    optics_through,
    with_cameras_at,
)
from psom.rig.model.rig_model import RigModel
from psom.rig.recording import POSITION
from psom.rig.thresholds import LEAST_NOISE


def rig_model_of(calibration: Calibration) -> RigModel:
    """Its own, or else one that gives its PSOM's readings across the workspace."""
    if calibration.rig_model is not None:
        return calibration.rig_model
    known = calibration.prepared
    return known.get(RigModel) or known.setdefault(RigModel, _converted(calibration))


def _converted(skill: Calibration) -> RigModel:
    nodes_mm, names = skill.weights[POSITION].reshape(-1, 3), skill.camera_names
    if span_of(nodes_mm).ndim < 2:
        raise InputError("The model's positions lie on one line, which fixes no camera.")
    workspace = Workspace.spanned_by(skill.lattice, skill.weights[POSITION])
    grid = RobotGrid(workspace.span, skill.lattice, regular=False)
    if not np.allclose(grid.positions_mm(), skill.weights[POSITION], atol=1e-3):
        grid = RobotGrid.around(nodes_mm)  # A plain PSOM's coordinates may be anything.

    def readings(position_mm: Floats) -> Floats:
        if grid.lattice is skill.lattice:
            return np.hstack(list(skill.evaluate(grid.coordinates(position_mm), names).values()))
        held = skill.complete({POSITION: position_mm}, names)
        return np.hstack([held[name] for name in names])

    # The model's error includes that of its cameras' places, which comes back in below.
    placing_px2 = np.mean(
        [each[:, [0, 1], [0, 1]].mean() for each in skill.placements.values()] or 0
    )
    noise_px = np.sqrt(max(skill.noise_px**2 - skill.model_px**2, LEAST_NOISE**2))
    model_px, cameras = np.sqrt(max(skill.model_px**2 - placing_px2, 0)), {}
    for name in names:
        nodes = skill.weights[name].reshape(len(nodes_mm), -1)
        # Between the nodes, a fit would mistake the polynomial's own error for lens distortion.
        camera = skill.cameras.get(name) or fit_camera(nodes_mm, nodes)[0]
        sigma = np.broadcast_to(skill.sigma.get(name, 1.0), nodes.shape[1])
        optics = optics_through(camera, nodes_mm, nodes)
        cameras[name] = KnownCamera(optics, camera.pose, noise_px * sigma, model_px * sigma)
    model = model_through(cameras, grid, readings)
    model = with_cameras_at(model, model.cameras, skill.placements, workspace.probes_mm)
    return expecting(model, skill.with_unsettled({}).expected_mm)
