from functools import partial

import numpy as np
import pytest
from made_up_rigs import CENTRE_MM, changed
from scipy.spatial.transform import Rotation
from tripod_rigs import Studio, grid_places

from psom import rig
from psom.rig.geometry.camera import Lens
from psom.rig.tripods.investment import invest

adapt = partial(rig.adapt, aimed=True)  # test_faults.py covers the default.

BARREL = Lens(720, 735, 490, 400, -0.25, 0.06, 0.002, -0.001)
ROUGH = grid_places(3, 3) + np.random.default_rng(0).normal(0, 0.15, (9, 2))


def learned(studio, **training):
    return invest(studio.training(**training), "geometric", held_out=False)


def test_exact_pixels_give_back_the_lens_the_landmark_and_the_pose():
    studio = Studio(lens=BARREL, landmark_mm=(60, -40, 90), roll_deg=20, noise_px=0)
    model, cameras = learned(studio), studio.anywhere()
    found = adapt(model, studio.record(cameras, model.reference_mm)).cameras["left"]
    np.testing.assert_allclose(found.lens, BARREL, rtol=0.01, atol=2e-5)
    np.testing.assert_allclose(model.keep["left"].landmark_mm - CENTRE_MM, (60, -40, 90), atol=0.1)
    np.testing.assert_allclose(found.centre_mm, cameras["left"].centre_mm, atol=0.5)
    np.testing.assert_allclose(found.world2cam, cameras["left"].world2cam, atol=1e-3)


@pytest.mark.parametrize(
    ("settings", "training", "at_most_mm"),
    [
        ({"frame": Rotation.random(random_state=3)}, {}, 2.0),
        ({"lens": Lens(720, -720, 511, 383)}, {}, 2.0),
        ({"lens": BARREL, "robot_error_mm": 3}, {}, 2.1),
        ({"roll_deg": 90, "landmark_mm": (-400, 0, -250)}, {}, 2.0),
        ({}, {"places": ROUGH}, 2.0),
        ({}, {"places": {"left": grid_places(2, 3), "right": grid_places(4, 4)}}, 2.2),
        ({}, {"scattered": 40}, 2.2),
        ({"bearings_deg": {"top": 0}, "shape": (3, 3, 1), "height_mm": 800}, {}, 2.5),
        ({"bearings_deg": {"depth": 0}, "depth": True}, {}, 1.7),
        ({"bearings_deg": {f"cam{index}": 45 * index for index in range(8)}}, {}, 1.2),
    ],
    ids="frame mirror imperfect landmark rough counts scattered plane depth eight".split(),  # noqa: SIM905
)
def test_one_observation_serves_any_rig(settings, training, at_most_mm):
    studio = Studio(**settings)
    error_mm, expected_mm, doubted = studio.trials(learned(studio, **training), 20, 1)
    assert error_mm < at_most_mm
    assert 0.8 < expected_mm / error_mm < 1.25
    assert doubted <= 0.05


@pytest.mark.parametrize(
    ("sloppy", "named"), [((0.5, 0, 0), "aim"), ((0, 80, 0), "height"), ((0, 0, 2), "twist")]
)
def test_a_constraint_that_was_not_kept_is_learned_and_costs_observations(sloppy, named):
    studio = Studio(sloppy=sloppy)
    model = learned(studio)
    assert model.observations_if_aimed > 1
    assert f"varied its {named}" in model.notes[1]
    assert studio.trials(model, observations=1)[2] > 0.7
    assert studio.trials(model)[0] < 2.3
    assert studio.trials(model, observations=model.observations_needed)[2] == 0


def test_outliers_and_blanks_in_the_recording_do_no_harm():
    studio = Studio()
    rows = studio.training()
    draws = studio.random.random((len(rows), 1))
    left = np.where(draws < 0.05, np.nan, rows.pixels["left"] + 30 * (draws > 0.96))
    model = invest(changed(rows, left=left), "geometric", held_out=False)
    assert studio.trials(model, 20)[0] < 2.0


def test_two_solutions_are_refused():
    studio = Studio()
    model = learned(studio)
    results = []
    for _ in range(40):
        cameras = studio.anywhere()
        result = adapt(model, studio.record(cameras, np.add(CENTRE_MM, [-150, -200, -200])))
        results.append((" ".join(result.doubts), studio.error_mm(result, cameras)))
    assert any("two solutions" in doubts for doubts, _ in results)
    assert max(error_mm for doubts, error_mm in results if not doubts) < 6


def test_four_observations_place_a_camera_outside_the_area():
    studio = Studio()
    model, cameras = learned(studio), studio.anywhere() | {"left": studio.camera("left", (2, 1))}
    result = adapt(model, studio.record(cameras, model.points_mm[:4]))
    assert not result.doubts
    assert "outside" in result.notes[0]
    assert studio.error_mm(result, cameras) < 1.3 * result.expected_mm


def test_a_camera_that_never_moved_must_stay():
    studio = Studio()
    model = learned(studio, places={"left": grid_places(3, 3), "right": grid_places(1, 1)})
    assert "'right' never moved" in model.notes[1]
    for place, doubted in (((0, 0), False), ((0.4, 0.4), True)):
        cameras = studio.anywhere() | {"right": studio.camera("right", place)}
        assert bool(adapt(model, studio.record(cameras, model.reference_mm)).doubts) == doubted


def test_three_set_ups_show_no_constraint_but_still_give_the_lens():
    studio = Studio()
    model = learned(studio, places=grid_places(2, 2)[:3])
    assert "So few set-ups" in model.notes[0]
    assert model.observations_if_aimed >= 3
    assert studio.trials(model, observations=4)[0] < 2


def test_the_order_of_rows_does_not_show():
    rows = Studio().training()
    first, second = (invest(each, "geometric", held_out=False) for each in (rows, rows[::-1]))
    np.testing.assert_array_equal(first.points_mm, second.points_mm)
    np.testing.assert_allclose(first.keep["left"].landmark_mm, second.keep["left"].landmark_mm)


def test_four_corners_are_scored_with_the_constraints_that_they_show():
    studio = Studio()
    model = invest(studio.training(grid_places(2, 2)), "geometric")
    error_mm, _, doubted = studio.trials(model)
    assert not doubted
    assert error_mm < model.held_out_mm < 3 * error_mm


def test_a_poorly_placed_camera_of_three_counts_for_less():
    studio = Studio(bearings_deg={"left": -60, "middle": 0, "right": 60})
    model, cameras = learned(studio), studio.anywhere()
    rows = studio.record(cameras, np.vstack([CENTRE_MM + 20, model.points_mm]))
    glimpse = np.where(np.arange(len(rows))[:, None] == 0, rows.pixels["middle"], np.nan)
    result = adapt(model, changed(rows, middle=glimpse))
    assert result.sigma["middle"][0] > 2 * result.sigma["left"][0]
    assert studio.error_mm(result, cameras) < 2


def test_the_second_point_mends_an_error_of_aim():
    model, bumped = learned(Studio()), Studio(sloppy=(0.7, 0, 0), seed=1001)
    results = [bumped.trials(model, 1, observations=2) for _ in range(20)]
    assert np.median(results, axis=0)[0] < 3
