from dataclasses import replace

import numpy as np
import pytest
from made_up_rigs import CENTRE_MM, Rig, camera_at, changed, grid_mm, scattered_mm
from scipy.spatial.transform import Rotation

from psom import InputError
from psom.rig import Calibration, Recording, check
from psom.rig.tripods.direct import direct

THREE = {"a": camera_at(-50), "b": camera_at(0, height_mm=600), "c": camera_at(50)}


def calibrated(rig, shape=(3, 3, 3)):
    skill = direct(rig.record(grid_mm(shape), seed=99))
    return Calibration(skill.lattice, skill.weights, noise_px=0.6, expected_mm=1.7)


def bumped(rig, name, angle_deg, axis="y"):
    camera = rig.cameras[name]
    turn = Rotation.from_euler(axis, angle_deg, degrees=True).as_matrix()
    moved = replace(camera, world2cam=turn @ camera.world2cam)
    return replace(rig, cameras=rig.cameras | {name: moved})


@pytest.mark.parametrize("count", [1, 5, 100])
def test_unmoved_cameras_pass(count):
    model = calibrated(Rig())
    for seed in range(20):
        result = check(model, Rig().record(scattered_mm(count, seed), seed), 6)
        assert (result.passed, result.moved, result.notes) == (True, (), ())


@pytest.mark.parametrize("axis", "xy")
@pytest.mark.parametrize("name", THREE)
@pytest.mark.parametrize("count", [1, 10])
def test_the_camera_that_moved_is_named(count, name, axis):
    rig = Rig(THREE)
    result = check(calibrated(rig), bumped(rig, name, 1, axis).record(scattered_mm(count)), 3)
    assert (result.passed, result.moved) == (False, (name,))
    assert result.cameras[name].miss_px == pytest.approx(720 * np.radians(1), rel=0.15)
    distance_mm = np.linalg.norm(THREE[name].centre_mm - CENTRE_MM)
    assert result.cameras[name].miss_mm == pytest.approx(distance_mm * np.radians(1), rel=0.2)


def test_the_error_is_the_distance_in_the_robots_frame():
    rig = Rig(noise_px=0)
    rows = rig.record(grid_mm())
    shifted = changed(rows, position_mm=rows.position_mm + np.array([0, 12, 9]))
    result = check(calibrated(rig), shifted, 15.01)
    np.testing.assert_allclose(result.errors_mm, 15, atol=1e-4)
    assert result.passed
    failed = check(calibrated(rig), shifted, 14.99)
    assert (failed.passed, failed.moved) == (False, ("left", "right"))
    assert "the robot's base" in failed.notes[-1]


def test_steady_cameras_do_not_hide_a_moved_one():
    rig = Rig({str(bearing): camera_at(bearing) for bearing in range(-75, 76, 30)})
    result = check(calibrated(rig), bumped(rig, "15", 0.6).record(scattered_mm(5)), 6)
    assert result.mean_mm < 6
    assert (result.passed, result.moved) == (False, ("15",))


def test_one_bad_row_is_named_and_blames_no_camera():
    rows = Rig().record(scattered_mm(8))
    left = rows.pixels["left"].copy()
    left[5] += 60
    result = check(calibrated(Rig()), changed(rows, left=left), 5)
    assert (result.passed, result.worst_line, result.moved) == (False, 6, ())


def test_a_tolerance_below_the_noise_blames_no_camera():
    result = check(calibrated(Rig()), Rig().record(scattered_mm(30)), 0.2)
    assert (result.passed, result.moved) == (False, ())
    assert "too tight" in result.notes[0]


@pytest.mark.parametrize(("angle_deg", "moved"), [(0, ()), (1, ("left",))])
def test_one_camera_of_a_pair_cannot_pass_but_can_be_blamed(angle_deg, moved):
    rows = bumped(Rig(), "left", angle_deg).record(scattered_mm(5))
    alone = Recording(rows.position_mm, {"left": rows.pixels["left"]})
    result = check(calibrated(Rig()), alone, 5)
    assert (result.passed, result.moved) == (False, moved)
    assert "'right' saw no observation" in result.notes[0]


@pytest.mark.parametrize(("depth", "shape"), [(True, (3, 3, 3)), (False, (3, 3, 1))])
def test_a_lone_camera(depth, shape):
    rig = Rig({"top": camera_at(0, height_mm=1200)}, depth=depth)
    model, points_mm = calibrated(rig, shape), grid_mm([4 if n > 1 else 1 for n in shape])
    assert check(model, rig.record(points_mm), 4).passed
    assert check(model, bumped(rig, "top", 1).record(points_mm), 4).moved == ("top",)


def test_positions_in_the_wrong_unit_blame_no_camera():
    rows = Rig().record(scattered_mm(5))
    result = check(calibrated(Rig()), changed(rows, position_mm=rows.position_mm / 1000), 5)
    assert (result.passed, result.moved) == (False, ())
    assert "5 of 5 observations lie outside" in result.notes[0]


@pytest.mark.parametrize(
    ("pixels", "tolerance_mm", "message"),
    [
        ({"left": [1, 2]}, 0, "positive"),
        ({"left": [1, 2]}, np.nan, "positive"),
        ({"left": [np.nan, 2]}, 1, "no pixels"),
        ({"lfet": [1, 2]}, 1, "Did you mean 'left'"),
    ],
)
def test_refusals(pixels, tolerance_mm, message):
    with pytest.raises(InputError, match=message):
        check(calibrated(Rig()), Recording(CENTRE_MM, pixels), tolerance_mm)
