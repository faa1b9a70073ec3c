"""What a fit says of its own errors, beside really fitting again."""

from dataclasses import replace

import numpy as np
import pytest
from made_up_rigs import CENTRE_MM, camera_at, scattered_mm

from psom.rig.bundle.held_out import MarginalRows, held_out
from psom.rig.geometry.camera import Optics
from psom.rig.geometry.lens_models import OPTICS_SIZE
from psom.rig.geometry.poses import Pose
from psom.rig.model.frames import Frames
from psom.rig.model.measurement import POSE_ERROR, Sightings
from psom.rig.model.sensors import CameraSensor
from psom.rig.solver.blocks import Block, Scale, stepped
from psom.rig.solver.least_squares import solve

CAMERAS = {"left": camera_at(-45, 800), "right": camera_at(45, 800)}
POINTS_MM, NOISE_PX, ROBOT_MM = scattered_mm(14), 0.4, 0.6
LENS_SD = np.where(np.isin(np.arange(OPTICS_SIZE), [0, 4]), 0.05, 0)


def observed(seed):
    """The robot misses each pose by an error of its own, which both cameras see."""
    random = np.random.default_rng(seed)
    real_mm = POINTS_MM + random.normal(0, ROBOT_MM, POINTS_MM.shape)
    pixels = {
        name: camera.project(real_mm) + random.normal(0, NOISE_PX, (len(real_mm), 2))
        for name, camera in CAMERAS.items()
    }
    return Frames.of_light(POINTS_MM, pixels)


def fitted(frames):
    own = Block(np.zeros((len(frames), 6)), np.repeat([0, ROBOT_MM], 3), local=True)
    blocks, scales, terms = {POSE_ERROR: own}, {}, []
    for name, camera in CAMERAS.items():
        sensor = CameraSensor(name=name, nominal=Optics(camera.lens), pivot_mm=CENTRE_MM)
        blocks[sensor.names.pose] = Block(camera.pose @ Pose.shift(CENTRE_MM))
        blocks[sensor.names.optics] = Block.zero(LENS_SD)
        scales[sensor.names.noise] = Scale.fixed(NOISE_PX)
        terms.append(Sightings(sensor, frames, robust=False))
    return solve(blocks, terms, scales, settled=1e-6)


def predicted(fit, term):
    """The residuals of unseen frames, and their spread by differences along the fit's factor."""
    values = {name: fit.values[name] for name in fit.columns}
    residuals, variances = term.residuals(values), NOISE_PX**2
    for step in fit.factor.T:
        moved = {name: stepped(values[name], step[own] / 100) for name, own in fit.columns.items()}
        variances += (100 * (term.residuals(moved) - residuals)) ** 2
    for shift_mm in ROBOT_MM * np.eye(3):
        own = {POSE_ERROR: np.tile(np.append([0, 0, 0], shift_mm), (len(residuals), 1))}
        variances += (term.residuals(values | own) - residuals) ** 2
    return residuals, np.sqrt(variances)


@pytest.mark.parametrize("folds", [np.arange(14), np.arange(14) % 4], ids=["frames", "folds"])
def test_left_out_residuals_are_those_of_a_fit_without_the_fold(folds):
    frames = observed(0)
    whole = fitted(frames)
    claimed = held_out(MarginalRows(whole), whole.terms, folds)[0]
    for fold in range(4):
        held = folds == fold
        residuals, sd = predicted(
            fitted(frames[~held]), replace(whole.terms[0], frames=frames[held])
        )
        np.testing.assert_allclose(claimed.residuals[held], residuals, rtol=0.02, atol=0.02)
        np.testing.assert_allclose(claimed.sd[held], sd, rtol=0.03)


def test_the_covariance_and_the_left_out_spread_agree_with_monte_carlo():
    true, errors, scores = CAMERAS["left"].pose @ Pose.shift(CENTRE_MM), [], []
    for seed in range(60):
        fit = fitted(observed(seed))
        own = fit.factor[fit.columns["left.pose"]]
        factor = np.linalg.cholesky(own @ own.T)
        errors.append(np.linalg.solve(factor, fit.values["left.pose"].twist_from(true)))
        scores.append(np.divide(*held_out(MarginalRows(fit), fit.terms, np.arange(14))[0]))
    # The true lens lies at its prior's mean, so the distance, which trades with it, errs less.
    np.testing.assert_allclose(np.std(errors, axis=0)[:5], 1, atol=0.25)
    assert np.std(errors, axis=0)[5] < 1.25
    assert np.std(scores) == pytest.approx(1, abs=0.07)
