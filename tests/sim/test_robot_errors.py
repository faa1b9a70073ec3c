import numpy as np
import pytest

from psom.sim.kinematics import PUMA, Chain

ALL = {"link_error_mm": 2, "zero_error_deg": 0.3, "compliance_deg_per_nm": 0.01, "payload_kg": 3}


def misses_mm(simulation):
    return simulation.arm.light_mm(simulation.grid_mm) - simulation.grid_mm


def test_wrong_lengths_and_zeros_give_another_puma(simulate, assert_same_pose):
    arm = simulate({"robot": {"link_error_mm": 2, "zero_error_deg": 0.3}}).arm
    joints_deg = np.random.default_rng(0).uniform(*arm.limits_deg.T, (20, 6))
    zeros_deg = arm.true_joints_deg(joints_deg) - joints_deg
    assert np.ptp(zeros_deg, axis=0).max() < 1e-9 < np.abs(zeros_deg).min()
    offsets_mm = arm.errors.chain.joint2parent.translation_mm
    real = Chain(
        (offsets_mm[1, 2], 0, offsets_mm[3, 2], offsets_mm[4, 2], 0, 0),
        (0, offsets_mm[2, 0], offsets_mm[3, 0], 0, 0, 0),
        PUMA.alpha_deg,
    )
    assert real.d_mm != PUMA.d_mm
    expected = real.pose(joints_deg + zeros_deg)
    assert_same_pose(arm.true_flange2base(joints_deg), expected)
    assert_same_pose(arm.flange2base(joints_deg), PUMA.pose(joints_deg))


def test_the_errors_have_their_standard_deviations(simulate):
    settings = {"link_error_mm": 2, "zero_error_deg": 0.3}
    arms = [simulate({"robot": settings | {"error_seed": seed}}).arm for seed in range(150)]
    upper_arms_mm = [arm.errors.chain.joint2parent.translation_mm[2, 0] for arm in arms]
    assert np.std(upper_arms_mm) == pytest.approx(2, rel=0.15)
    assert np.std([arm.true_joints_deg(np.zeros(6)) for arm in arms]) == pytest.approx(0.3, rel=0.1)


def test_a_payload_bends_the_wrist_as_a_lever_does(simulate):
    wrist_only = {"robot.compliance_deg_per_nm": [0, 0, 0, 0, 0.1, 0]}
    arms = [simulate(wrist_only | {"robot.payload_kg": kg}).arm for kg in (0, 2)]
    level_deg = [0, 0, -90, 0, 0, 0]  # Forearm and tool lie along +x.
    empty_mm, loaded_mm = (arm.reached_mm(level_deg) for arm in arms)
    droop_mm = 150 * np.radians(0.1 * 2 * 9.81 * 0.15)
    np.testing.assert_allclose(loaded_mm - empty_mm, [0, 0, -droop_mm], atol=0.003)


def test_the_arm_sags_under_its_own_weight_and_more_when_stretched(simulate):
    sag_mm = -misses_mm(simulate({"robot.compliance_deg_per_nm": 0.003}))[..., 2]
    assert (sag_mm > 0).all() and (np.diff(sag_mm, axis=0) > 0).all()


def test_recordings_hold_the_commands_and_images_show_the_truth(simulate):
    faulty = simulate({"robot": ALL, "detection": {"source": "rendered", "noise_px": 0}})
    setup = faulty.home_setup()
    points_mm = faulty.random_points(setup, 15)
    seen, exact = faulty.observe(setup, points_mm), simulate().observe(setup, points_mm)
    np.testing.assert_array_equal(seen.recording.position_mm, points_mm)
    np.testing.assert_array_equal(seen.recording.joints_deg, exact.recording.joints_deg)
    np.testing.assert_allclose(seen.recording.pixels["left"], seen.true_pixels["left"], atol=0.3)
    assert np.abs(seen.true_pixels["left"] - exact.true_pixels["left"]).max() > 3


def test_wild_estimates_can_be_scored(simulate):
    light_mm = simulate({"robot": ALL}).arm.light_mm([[5000, 0, 0], [np.nan] * 3])
    np.testing.assert_array_equal(light_mm, [[5000, 0, 0], [np.nan] * 3])
