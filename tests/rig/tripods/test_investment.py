"""What both learners promise, through `invest` and `adapt`."""

import pickle
import subprocess
import sys
from functools import partial

import numpy as np
import pytest
from made_up_rigs import CENTRE_MM, changed, grid_mm, joints_of
from tripod_rigs import Studio, grid_places

from psom import PSOM, InputError, load, rig, save
from psom.rig.locating import locate
from psom.rig.recording import Recording
from psom.rig.tripods.investment import METHODS, invest

adapt = partial(rig.adapt, aimed=True)  # test_faults.py covers the default.


@pytest.fixture(scope="module", params=METHODS)
def model(request):
    return invest(Studio().training(), request.param)


@pytest.fixture
def studio():
    return Studio(seed=1)


def test_the_error_falls_with_observations_and_is_foreseen(model, studio):
    one, four = (studio.trials(model, 25, count) for count in (1, 4))
    assert four[0] < 0.9 * one[0] < {"geometric": 2.0, "meta": 3.0}[model.method]
    for error_mm, expected_mm, doubted in (one, four):
        assert 0.8 < expected_mm / error_mm < 1.25
        assert doubted < 0.05
    # Set-ups at the area's edge are hardest for `geometric`, so its held-out score runs high. That
    # of `meta` adds an estimate of its interpolation error, and lies to either side of the truth.
    ratio = model.held_out_mm / studio.trials(model, 25, model.observations_needed)[0]
    assert 1 < ratio < 1.8 if model.method == "geometric" else 0.8 < ratio < 1.25


def test_it_says_what_to_keep(model):
    keep = model.keep["left"]
    np.testing.assert_allclose(keep.landmark_mm, CENTRE_MM, atol=3)
    np.testing.assert_allclose(keep.landmark_px, [511.5, 383.5], atol=1.5)
    assert (model.observations_if_aimed, model.observations_needed) == (1, 2)
    assert "keep the landmark" in model.notes[0]


def test_an_aim_off_by_the_tolerance_costs_about_a_quarter(model):
    slip_deg = np.degrees(model.keep["left"].tolerance_px / 720) / np.sqrt(2)
    exact, slipped = (Studio(sloppy=(aim, 0, 0)).trials(model, 40)[0] for aim in (0, slip_deg))
    assert 1.05 < slipped / exact < 1.45


def test_one_observation_says_what_it_assumed_and_the_next_verifies_it(model, studio):
    cameras = studio.anywhere()
    first = adapt(model, studio.record(cameras, model.reference_mm))
    assert isinstance(first, PSOM)
    assert "Assumed" in first.notes[0]
    both_mm = [model.reference_mm, first.next_mm]
    assert adapt(model, studio.record(cameras, both_mm)).notes == ()
    cameras["left"] = studio.camera("left", (0, 0), bump_deg=(0, 1, 0))
    assert "'left'" in adapt(model, studio.record(cameras, both_mm)).doubts[0]


def test_repeating_the_reference_point_helps_but_verifies_nothing(model, studio):
    cameras = studio.anywhere()
    once, often = (adapt(model, studio.record(cameras, [model.reference_mm] * n)) for n in (1, 4))
    assert often.expected_mm < once.expected_mm
    assert not often.doubts
    assert "Assumed" in often.notes[0]


@pytest.mark.parametrize("offset_mm", [(0, 0, 0), (0, 0, -200)])
def test_a_blind_point_is_refused_and_the_named_one_cures_it(model, studio, offset_mm):
    cameras, blind_mm = studio.anywhere(), CENTRE_MM + offset_mm
    refused = adapt(model, studio.record(cameras, blind_mm))
    assert refused.doubts
    cured = adapt(model, studio.record(cameras, [blind_mm, refused.next_mm]))
    assert not cured.doubts
    assert studio.error_mm(cured, cameras) < 5


def test_a_camera_outside_the_area_is_flagged(model, studio):
    cameras = {"left": studio.camera("left", (1.6, 0)), "right": studio.camera("right", (1, -1))}
    (doubt,) = adapt(model, studio.record(cameras, model.reference_mm)).doubts
    assert "'left'" in doubt
    assert "outside" in doubt


@pytest.mark.parametrize(
    ("slip", "named"),
    [
        ({"bump_deg": (1, -1, 0)}, "aim"),
        ({"raised_mm": 90}, "height"),
        ({"bump_deg": (0, 0, 3)}, "twist"),
    ],
)
def test_constraints_give_way_to_four_observations(model, studio, slip, named):
    cameras = studio.anywhere() | {"left": studio.camera("left", (0.3, -0.4), **slip)}
    result = adapt(model, studio.record(cameras, model.points_mm[:4]))
    assert not result.doubts
    assert f"The {named} of camera 'left'" in result.notes[0]
    assert studio.error_mm(result, cameras) < {"geometric": 2, "meta": 3}[model.method]


def test_locate_notices_a_bump_that_one_observation_hid(model, studio):
    cameras = studio.anywhere() | {"left": studio.camera("left", (0, 0), bump_deg=(0.6, 0.6, 0))}
    result = adapt(model, studio.record(cameras, model.reference_mm))
    assert locate(result, studio.record(cameras, studio.points_mm()).pixels).verdict.doubt


def test_a_wrong_row_is_outvoted_or_else_doubted(model, studio):
    cameras = studio.anywhere()
    rows = studio.record(cameras, grid_mm()[[0, 8, 20, 24, 26, 2, 6, 18, 4, 22, 10, 16, 12, 14]])
    rows = changed(rows, left=rows.pixels["left"] + 30 * (rows.lines == 2)[:, None])
    for count in (7, 14):
        result = adapt(model, rows[:count])
        assert not result.doubts
        assert result.notes[0].endswith("line 2.")
    assert adapt(model, rows[:4]).doubts


def test_blank_pixels_leave_a_camera_as_it_was_with_its_doubt(model, studio):
    cameras = studio.anywhere()
    first = adapt(model, studio.record(cameras, model.points_mm[:4]))
    cameras["left"] = studio.camera("left", (-0.5, 0.7))
    rows = studio.record(cameras, model.reference_mm)
    only_left = changed(rows, right=np.full((1, 2), np.nan))
    for second in (adapt(first, only_left), adapt(first, rows)):
        np.testing.assert_array_equal(second.weights["right"], first.weights["right"])
        assert studio.error_mm(second, cameras) < 4
    doubted = adapt(model, studio.record(cameras, CENTRE_MM))
    (doubt,) = adapt(doubted, only_left).doubts
    assert "'right'" in doubt
    with pytest.raises(InputError, match="no pixel for camera 'right'"):
        adapt(model, only_left)


def test_a_blind_point_cannot_vouch_that_a_camera_has_not_moved(model, studio):
    first = adapt(model, studio.record(studio.anywhere(), model.points_mm[:4]))
    assert adapt(first, studio.record(studio.anywhere(), CENTRE_MM)).doubts


def test_models_survive_files_and_pickles_and_adapt_without_scipy(model, studio, tmp_path):
    rows = studio.record(studio.anywhere(), model.reference_mm)
    result = adapt(model, rows)
    save(model, tmp_path / "model.npz")
    save(result, tmp_path / "result.npz")
    for copy in (
        load(tmp_path / "model.npz"),
        pickle.loads(pickle.dumps(model)),
        load(tmp_path / "result.npz"),
    ):
        again = adapt(copy, rows)
        np.testing.assert_allclose(again.weights["left"], result.weights["left"])
        assert (again.expected_mm, again.notes) == (pytest.approx(result.expected_mm), result.notes)
    script = "import sys, psom.rig.updating.adapting, psom.rig.locating\n"
    script += "sys.exit('scipy.linalg' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        (Recording([0.7, 0.05, 0.4], {"left": [1, 2], "right": [1, 2]}), "line 1.*unit"),
        (Recording([700, np.nan, 400], {"left": [1, 2], "right": [1, 2]}), "line 1.*blank"),
        (Recording(CENTRE_MM, {"left": [1e12, 2]}), "no image holds"),
        (Recording(CENTRE_MM, {"lefty": [1, 2]}), "mean 'left'"),
        (Recording(CENTRE_MM, {"left": [np.nan, 2]}), "no pixel for camera 'left'.*observe"),
        (Recording(CENTRE_MM, {"left": [1, 2, 3]}), "had none in training"),
        (Recording([CENTRE_MM] * 2, {"left": np.ones((2, 2))}, setup=["a", "b"]), "2 set-ups"),
    ],
)
def test_bad_observations_get_their_cause(model, rows, cause):
    with pytest.raises(InputError, match=cause):
        adapt(model, rows)


@pytest.mark.parametrize("pixel", [(0, 0), (-1e5, 3e4), (1e5, 1e5)])
@pytest.mark.parametrize("count", [1, 4])
def test_absurd_pixels_are_doubted(model, pixel, count):
    pixels = np.tile(pixel, (count, 1))
    assert adapt(
        model, Recording(model.points_mm[:count], {"left": pixels, "right": pixels})
    ).doubts


def test_the_default_is_the_better_on_held_out_set_ups():
    best = invest(Studio().training())
    assert best.method == min(best.scores, key=best.scores.get) == "geometric"
    assert set(best.scores) == set(METHODS)


def test_a_learner_that_does_not_suit_the_recording_says_so():
    poor = invest(Studio(sloppy=(0, 150, 0)).training(grid_places(2, 3)), "meta")
    assert poor.observations_needed > 2
    assert "needs at least" in poor.notes[-1]
    rows = Studio().training()
    zoom = np.linspace(0.85, 1.15, 9)[np.unique(rows.setup, return_inverse=True)[1], None]
    zoomed = changed(rows, left=(rows.pixels["left"] - [511.5, 383.5]) * zoom + [511.5, 383.5])
    poor = invest(zoomed, "meta")
    assert poor.doubts or "counts as model error" in poor.notes[-1]


def test_dense_joints_cost_no_observation(studio):
    recording, dense_mm = studio.training(), grid_mm((5, 5, 5))
    blank = dict.fromkeys(recording.cameras, np.full((125, 2), np.nan))
    dense = Recording(dense_mm, blank, joints_of(dense_mm))
    model = invest(Recording.join([recording, dense]), "meta", held_out=False)
    cameras = studio.anywhere()
    result = adapt(model, studio.record(cameras, model.reference_mm))
    pixels = studio.record(cameras, studio.points_mm()).pixels
    found = locate(result, pixels)
    exact_deg = joints_of(found.position_mm)
    coarse_deg = np.abs(result.complete(pixels)["joints"] - exact_deg).mean()
    assert np.abs(found.joints_deg - exact_deg).mean() < coarse_deg / 10


def test_recordings_that_cannot_teach_get_their_cause(studio):
    with pytest.raises(InputError, match="1 set-up"):
        invest(studio.record(studio.anywhere(), grid_mm()))
    with pytest.raises(InputError, match="mean 'meta'"):
        invest(studio.training(), "metta")
    with pytest.raises(InputError, match="one line"):
        invest(Studio(shape=(5, 1, 1)).training())
    rows = studio.training()
    with pytest.raises(InputError, match="camera 'left' saw"):
        invest(changed(rows, left=np.full((len(rows), 2), np.nan)))


@pytest.mark.parametrize("method", METHODS)
def test_two_set_ups_name_nothing_to_keep(method):
    model = invest(Studio().training(grid_places(1, 2)), method)
    assert "So few set-ups" in model.notes[0]


@pytest.mark.parametrize("method", METHODS)
def test_distortion_is_not_taken_for_noise(method):
    studio = Studio(lens=Studio.lens._replace(k1=-0.3))
    eyes = invest(studio.training(), method, held_out=False).learner.cameras
    assert np.mean([eye.noise for eye in eyes.values()]) == pytest.approx(studio.noise_px, rel=0.12)
