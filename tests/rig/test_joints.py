import numpy as np
import pytest
from made_up_rigs import Rig, grid_mm, joints_of, scattered_mm

from psom.rig.model.joint_map import joint_map, joints_at, unwrap
from psom.rig.recording import Recording


def joint_error_deg(position_mm):
    test_mm = scattered_mm(200)
    learned = joint_map(Rig().record(position_mm))
    return np.abs(joints_at(learned, test_mm) - joints_of(test_mm)).mean()


def test_a_jump_of_a_whole_turn_is_removed():
    true = joints_of(grid_mm()) + np.array([170, 0, -80, 0])
    wrapped = (true + 180) % 360 - 180
    offsets = unwrap(grid_mm(), wrapped) - true
    assert np.ptp(wrapped[:, 0]) > 300
    np.testing.assert_allclose(offsets, np.broadcast_to(offsets[0], offsets.shape), atol=1e-9)
    np.testing.assert_allclose(np.cos(np.radians(offsets)), 1)


def test_a_joint_that_really_sweeps_widely_is_left_alone():
    angles = 0.8 * grid_mm()[:, 1:2]
    np.testing.assert_array_equal(unwrap(grid_mm(), angles), angles)


@pytest.mark.parametrize(
    "positions",
    [grid_mm((5, 5, 5)), np.vstack([grid_mm(), grid_mm((4, 4, 4))]), scattered_mm(150, seed=3)],
    ids=["dense", "two lattices", "scattered"],
)
def test_more_positions_give_better_joints(positions):
    assert joint_error_deg(positions) < 0.25 * joint_error_deg(grid_mm())


def test_a_missing_node_costs_little():
    assert joint_error_deg(grid_mm()[1:]) < 1.3 * joint_error_deg(grid_mm())


def test_no_joints_give_no_map():
    assert joint_map(Recording(grid_mm(), {})) is None
