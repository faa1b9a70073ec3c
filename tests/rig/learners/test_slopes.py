"""The learners' derivatives against finite differences, and their formulas against oracles."""

import numpy as np
import pytest
from made_up_rigs import CENTRE_MM, scattered_mm
from tripod_rigs import Studio

from psom.rig.camera import Lens
from psom.rig.learners.accuracy import mean_length
from psom.rig.learners.tripod_fit import LENS_SD, OWN, TripodFit
from psom.rig.learners.views import Views
from psom.rig.resection import fit_dlt
from psom.rig.robot_grid import span_of

STEP = 1e-6


@pytest.fixture(scope="module")
def tripod():
    rows = Studio(depth=True, landmark_mm=(50, 20, -70)).training()
    views = Views.of(rows, "left", span_of(rows.position_mm), fit_dlt)
    own = np.random.default_rng(0).normal(0, 0.3, OWN) * np.resize(LENS_SD, OWN)
    return TripodFit.guessed(views, 9, 1000).stepped(np.zeros((9, 6)), own)


def test_every_slope_of_the_bundle(tripod):
    terms = np.random.default_rng(1).normal(size=(*tripod.points_mm.shape[:2], 2))
    rows = tripod.rows(terms, np.zeros(3))
    slopes = np.concatenate([rows.per_step, rows.per_shared], axis=-1)
    for index, step in enumerate(STEP * np.eye(slopes.shape[-1])):
        ahead, behind = (
            tripod.stepped(np.tile(way[:6], (9, 1)), way[6:][:OWN]).misses(
                terms @ way[6 + OWN :].reshape(2, 3)
            )
            for way in (step, -step)
        )
        numeric = (behind - ahead) / (2 * STEP)
        np.testing.assert_allclose(slopes[..., index], numeric, rtol=1e-4, atol=1e-4)


def test_the_slopes_of_the_place(tripod):
    values, slopes = tripod.constraints.at(tripod.poses)
    for index, step in enumerate(STEP * np.eye(6)):
        moved = tripod.constraints.at(tripod.poses.stepped(np.tile(step, (9, 1))))[0]
        np.testing.assert_allclose(slopes[..., index], (moved - values) / STEP, atol=1e-5)


def test_the_camera_projects_as_opencv_does():
    cv2 = pytest.importorskip("cv2")
    lens = Lens(700, 710, 500, 390, -0.2, 0.05, 0.002, -0.001)
    camera, points_mm = Studio(lens=lens).camera("left", (-0.5, 0.3)), scattered_mm(50)
    matrix = np.array([[700, 0, 500], [0, 710, 390], [0, 0, 1.0]])
    pose = cv2.Rodrigues(camera.world2cam)[0], camera.to_camera_frame(CENTRE_MM)
    pixels = cv2.projectPoints(points_mm - CENTRE_MM, *pose, matrix, np.array(lens[4:]))[0][:, 0]
    np.testing.assert_allclose(camera.project(points_mm), pixels, atol=1e-8)
    np.testing.assert_allclose(lens.pixels(lens.ideal(pixels)), pixels, atol=1e-8)


@pytest.mark.parametrize("spreads", [(1, 1, 1), (3, 1, 1), (2, 2, 0.1), (1, 0, 0), (1, 2)])
def test_the_mean_length_of_a_gaussian(spreads):
    draws = np.random.default_rng(0).normal(size=(100_000, len(spreads))) * spreads
    sampled = np.linalg.norm(draws, axis=1).mean()
    assert mean_length(np.diag(np.square(spreads, dtype=float))) == pytest.approx(sampled, rel=0.01)
