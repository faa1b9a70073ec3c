import numpy as np
import pytest
from made_up_rigs import Rig, camera_at, grid_mm, scattered_mm

from psom.errors import InputError
from psom.rig.geometry.resection import fit_dlt, resect, robust_dlt, triangulate


def test_resection_recovers_the_camera():
    true = camera_at(30, 900, 200)
    found = resect(grid_mm(), true.project(grid_mm()))
    np.testing.assert_allclose(found.lens, true.lens, atol=1e-5)
    np.testing.assert_allclose(found.world2cam, true.world2cam, atol=1e-8)
    np.testing.assert_allclose(found.centre_mm, true.centre_mm, atol=1e-5)


@pytest.mark.parametrize("shape", [(3, 3, 3), (4, 4, 1)])
@pytest.mark.parametrize("flip", [1, -1])
def test_the_camera_reproduces_the_pixels_even_of_a_mirrored_image(shape, flip):
    pixels = camera_at(30, height_mm=900).project(grid_mm(shape)) * [1, flip]
    found = resect(grid_mm(shape), pixels)
    np.testing.assert_allclose(found.project(grid_mm(shape)), pixels, atol=1e-4)
    assert np.linalg.det(found.world2cam) == pytest.approx(1)
    assert (found.to_camera_frame(grid_mm(shape))[:, 2] > 0).all()


@pytest.mark.parametrize("seed", range(5))
def test_the_robust_fit_ignores_outliers(seed):
    random = np.random.default_rng(seed)
    true = camera_at(10).project(grid_mm())
    pixels = true + random.normal(0, 0.5, true.shape)
    pixels[random.permutation(27)[:5]] += random.choice([-1, 1], (5, 2)) * 60
    assert np.abs(robust_dlt(grid_mm(), pixels).project(grid_mm()) - true).max() < 3
    assert np.abs(fit_dlt(grid_mm(), pixels).project(grid_mm()) - true).max() > 10


@pytest.mark.parametrize(
    ("rig", "shape"),
    [
        (Rig(noise_px=0), (3, 3, 3)),
        (Rig({"only": camera_at(0)}, noise_px=0, depth=True), (3, 3, 3)),
        (Rig({"only": camera_at(0, height_mm=900)}, noise_px=0), (3, 3, 1)),
    ],
)
def test_triangulation_inverts_projection(rig, shape):
    training, test = rig.record(grid_mm(shape)), rig.record(grid_mm(np.square(shape)))
    dlts = [fit_dlt(training.position_mm, seen) for seen in training.pixels.values()]
    found = triangulate(dlts, list(test.pixels.values()))
    np.testing.assert_allclose(found, test.position_mm, atol=1e-5)


def test_a_point_that_one_camera_lost_is_not_triangulated():
    recording = Rig().record(scattered_mm(10))
    left, right = (seen.copy() for seen in recording.pixels.values())
    right[3] = np.nan
    dlts = [fit_dlt(recording.position_mm, seen) for seen in (left, right)]
    assert np.flatnonzero(np.isnan(triangulate(dlts, [left, right])[:, 0])).tolist() == [3]


def test_too_few_points_are_refused():
    with pytest.raises(InputError, match="saw 5 positions"):
        fit_dlt(scattered_mm(5), camera_at(0).project(scattered_mm(5)))
