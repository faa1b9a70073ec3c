import numpy as np
import pytest
from made_up_rigs import grid_mm
from tripod_rigs import Studio

from psom import InputError
from psom.rig.calibration import Calibration
from psom.rig.fitting.pipeline import fit
from psom.rig.geometry.camera import Lens
from psom.rig.updating.adapting import adapt

CORNERS_MM = grid_mm()[[0, 8, 20, 24]]


@pytest.fixture(scope="module")
def fitted():
    studio = Studio(lens=Lens(720, 720, 500, 400, -0.2), robot_error_mm=3)
    cameras = {name: studio.camera(name, (0, 0)) for name in ("left", "right")}
    return studio, cameras, fit(studio.record(cameras, grid_mm())).model


def test_four_observations_restore_a_nudged_camera_again_and_again(fitted):
    studio, cameras, model = fitted
    for place in ((0.1, -0.1), (0.2, 0.0)):
        cameras = cameras | {"left": studio.camera("left", place, 15, (2, -1, 1))}
        assert studio.error_mm(model, cameras) > 3 * model.expected_mm
        model = adapt(model, studio.record(cameras, CORNERS_MM))
        assert not model.doubts
        assert studio.error_mm(model, cameras) < 2
    assert fitted[2].expected_mm < model.expected_mm < 2
    np.testing.assert_array_equal(model.weights["right"], fitted[2].weights["right"])


def test_the_error_after_restoring_is_foreseen_on_average():
    """One recording's noise is known only to a fifth or so."""
    figures = []
    for seed in range(8):
        studio = Studio(lens=Lens(720, 720, 500, 400, -0.2), robot_error_mm=3, seed=seed)
        cameras = studio.anywhere()
        cameras["left"] = studio.camera("left", (0, 0))
        model = fit(studio.record(cameras, grid_mm())).model
        cameras["left"] = studio.camera("left", (0.1, -0.1), 15, (2, -1, 1))
        model = adapt(model, studio.record(cameras, CORNERS_MM))
        figures.append((model.expected_mm, studio.error_mm(model, cameras)))
    expected_mm, error_mm = np.mean(figures, axis=0)
    assert 0.8 < expected_mm / error_mm < 1.25


def test_a_camera_that_was_carried_far_is_restored_with_its_error_foreseen(fitted):
    studio, cameras, model = fitted
    moved = cameras | {"left": studio.camera("left", (0.8, 0.8))}
    restored = adapt(model, studio.record(moved, CORNERS_MM))
    assert restored.doubts == () and restored.moves["left"].mm > 300
    assert studio.error_mm(restored, moved) < 2 * restored.expected_mm < 8


def test_too_few_rows_or_no_camera_model_are_refused(fitted):
    studio, cameras, model = fitted
    moved = cameras | {"left": studio.camera("left", (0.1, -0.1))}
    with pytest.raises(InputError, match="takes 4"):
        adapt(model, studio.record(moved, CORNERS_MM[:3]))
    with pytest.raises(InputError, match="cannot adapt"):
        adapt(Calibration(model.lattice, model.weights), studio.record(cameras, CORNERS_MM))
