import cv2
import numpy as np
import pytest

from psom.errors import InputError
from psom.rig.detection.sighting import Sighting
from psom.sim.feasibility import infeasibility


def cameras_of(simulation, name, count=40):
    return [simulation.cameras(setup)[name] for setup in simulation.random_setups(count)]


def miss_px(simulation, count=2000):
    setup = simulation.home_setup()
    seen = simulation.observe(setup, simulation.random_points(setup, count))
    return seen.recording.pixels["left"] - seen.true_pixels["left"]


def test_tripods_keep_height_twist_and_the_landmarks_pixel(simulate):
    simulation = simulate(
        {
            "cameras.k1": -0.2,
            "cameras.twist_deg": 7,
            "cameras.landmark_offset_mm": [50, -80, 30],
            "cameras.landmark_offset_px": [90, -40],
        }
    )
    for camera in cameras_of(simulation, "right"):
        assert camera.centre_mm[2] == pytest.approx(772)
        np.testing.assert_allclose(camera.project(np.array([775, -80, 602])), [601.5, 343.5])
        right_z, down_z = camera.world2cam[:2, 2]
        assert np.degrees(np.arctan2(-right_z, -down_z)) == pytest.approx(7)
        assert np.linalg.det(camera.world2cam) == pytest.approx(1)


def test_the_default_grids_span_the_documented_distances_and_angles(simulate):
    simulation = simulate()
    left, right = (
        grid.centre_mm(grid.node_places()) - [725, 0, 572] for grid in simulation.grids.values()
    )
    angles_deg = np.degrees(np.arctan2(right[:, 1], right[:, 0]))
    assert (2 * angles_deg.min(), 2 * angles_deg.max()) == pytest.approx((22.6, 157.4), abs=0.1)
    assert np.hypot(*left[4, :2]) == pytest.approx(1250)
    assert np.linalg.norm(left[0] - left[2]) * np.linalg.norm(left[0] - left[6]) == pytest.approx(
        1e6
    )


def test_analytic_pixels_are_those_of_opencv(simulate):
    distortion = {"k1": -0.2, "k2": 0.05, "p1": 0.003, "p2": -0.002}
    simulation = simulate({"cameras": distortion, "detection.noise_px": 0})
    setup = simulation.random_setups(1)[0]
    points_mm, camera = simulation.random_points(setup), simulation.cameras(setup)["left"]
    expected, _ = cv2.projectPoints(
        points_mm,
        cv2.Rodrigues(camera.world2cam)[0],
        -camera.world2cam @ camera.centre_mm,
        np.array([[720, 0, 511.5], [0, 720, 383.5], [0, 0, 1]]),
        np.array(list(distortion.values())),
    )
    seen = simulation.observe(setup, points_mm).recording
    np.testing.assert_allclose(seen.pixels["left"], expected[:, 0], atol=1e-8)


def test_the_noise_is_uniform_within_the_stated_bound(simulate):
    noise_px = miss_px(simulate())
    assert 0.79 < np.abs(noise_px).max() <= 0.8
    assert noise_px.std() == pytest.approx(0.8 / 3**0.5, rel=0.03)


def test_outliers_and_lost_detections_come_at_their_rates(simulate):
    faults = {"noise_px": 0, "outlier_rate": 0.1, "outlier_px": 25, "lost_rate": 0.2}
    errors_px = np.hypot(*miss_px(simulate({"detection": faults})).T)
    found = errors_px[~np.isnan(errors_px)]
    assert len(found) / len(errors_px) == pytest.approx(0.8, abs=0.03)
    assert (found > 0).mean() == pytest.approx(0.1, abs=0.025)
    np.testing.assert_allclose(found[found > 0], 25)


def test_tripod_errors_have_their_sizes_and_spare_the_training(simulate):
    simulation = simulate({"errors.new": {"aim_deg": 1, "height_mm": 20, "twist_deg": 2}})
    cameras = cameras_of(simulation, "left", 400)
    landmark_mm = np.array([725.0, 0, 572])
    off_px = [np.hypot(*camera.project(landmark_mm) - (511.5, 383.5)) for camera in cameras]
    np.testing.assert_allclose(off_px, 720 * np.tan(np.radians(1)))
    assert np.std([camera.centre_mm[2] for camera in cameras]) == pytest.approx(20, rel=0.12)
    twists_deg = [np.degrees(np.arctan2(*-camera.world2cam[:2, 2])) for camera in cameras]
    assert np.std(twists_deg) == pytest.approx(2, rel=0.12)
    assert simulation.training_setups() == simulate().training_setups()


def test_the_robots_error_is_smooth_has_its_size_and_stays_out_of_the_recording(simulate):
    simulation = simulate({"robot.error_mm": 3})
    setup, arm = simulation.home_setup(), simulation.arm
    points_mm = simulation.random_points(setup, 2000)
    recording = simulation.observe(setup, points_mm).recording
    np.testing.assert_array_equal(recording.position_mm, points_mm)
    miss_mm = arm.reached_mm(recording.joints_deg) - points_mm
    assert np.linalg.norm(miss_mm, axis=1).mean() == pytest.approx(3, rel=0.06)
    assert np.abs(arm.light_mm(points_mm + 1) - (points_mm + 1) - miss_mm).max() < 0.1


def test_a_seed_fixes_the_draws_and_more_of_them_keep_the_first(simulate):
    np.testing.assert_array_equal(miss_px(simulate(), 50), miss_px(simulate(), 80)[:50])
    assert not np.allclose(miss_px(simulate(), 50), miss_px(simulate(seed=1), 50))
    assert simulate().random_setups(3) == simulate({"cameras.k1": 0.1}).random_setups(5)[:3]


def test_every_camera_visits_its_own_grid(simulate):
    simulation = simulate({"cameras.count": 3, "cameras.cam3.nodes": [4, 3]})
    setups = simulation.training_setups()
    places = {name: {each.tripods[name].place for each in setups} for name in simulation.grids}
    assert {name: len(each) for name, each in places.items()} == {"left": 9, "right": 9, "cam3": 12}


def test_dense_joints_come_with_blank_pixels(simulate):
    seen = simulate().investment(dense_joints=True)
    assert len(seen.recording) == 243 + 125
    assert np.isnan(seen.recording.pixels["left"][243:]).all()
    assert (seen.sightings["left"][:243] == Sighting.SEEN).all()
    assert seen.first_problem() is None


@pytest.mark.parametrize(
    ("overrides", "reason"),
    [
        ({"workspace.centre_mm": [1200, 0, 572]}, "pose unreachable"),
        ({"cameras.bearing_deg": 100}, "tripod inside the robot's reach: camera left"),
        ({"cameras.image_px": [768, 576]}, "light out of frame"),
        ({"cameras.bearing_deg": 175, "cameras.distance_mm": 3000}, "light hidden"),
    ],
)
def test_an_infeasible_layout_gets_its_reason(simulate, overrides, reason):
    assert infeasibility(simulate()) is None
    assert infeasibility(simulate(overrides)).startswith(reason)


def test_too_many_poses_are_refused(simulate):
    simulation = simulate()
    with pytest.raises(InputError, match="limit"):
        simulation.observe(simulation.random_setups(200), np.zeros((10_000, 3)))
