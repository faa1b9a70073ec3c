import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from psom.rig.geometry.poses import Pose, exp, log, nearest_rotation, transport

RANDOM = np.random.default_rng(0)
AXES = Rotation.random(6, random_state=0).apply([1, 0, 0])
# No turn, next to none, and next to half a turn are where formulas break.
ROTVECS = AXES * np.array([0, 1e-9, 0.3, 2, np.pi - 1e-6, 3])[:, None]
A, B, C = (
    Pose(Rotation.random(6, random_state=seed).as_matrix(), RANDOM.normal(0, 500, (6, 3)))
    for seed in range(3)
)
POINTS_MM = RANDOM.normal(0, 300, (6, 3))


def assert_same(one, other):
    np.testing.assert_allclose(one.rotation, other.rotation, atol=1e-12)
    np.testing.assert_allclose(one.translation_mm, other.translation_mm, atol=1e-9)


def test_poses_form_a_group_that_acts_on_points():
    assert_same((A @ B) @ C, A @ (B @ C))
    assert_same(A @ A.inverse(), Pose.shift(np.zeros((6, 3))))
    assert_same((A @ B).inverse(), B.inverse() @ A.inverse())
    np.testing.assert_allclose((A @ B).apply(POINTS_MM), A.apply(B.apply(POINTS_MM)))
    np.testing.assert_allclose(A.apply(A.origin_mm), 0, atol=1e-9)


def test_rotations_agree_with_scipy():
    theirs = Rotation.from_rotvec(ROTVECS)
    np.testing.assert_allclose(exp(ROTVECS), theirs.as_matrix(), atol=1e-12)
    np.testing.assert_allclose(log(theirs.as_matrix()), ROTVECS, atol=1e-9)
    pose = Pose.from_quaternion(-3 * theirs.as_quat(), POINTS_MM)
    np.testing.assert_allclose(pose.rotation, theirs.as_matrix(), atol=1e-12)
    np.testing.assert_allclose(pose.quaternion, theirs.as_quat(canonical=True), atol=1e-12)


def test_a_twist_leads_from_one_pose_to_the_other():
    assert_same(B.stepped(A.twist_from(B)), A)


def test_transport_carries_a_step_along_a_chain():
    twist = 1e-7 * RANDOM.normal(0, [1, 1, 1, 500, 500, 500], (6, 6))
    chain = A @ B @ C
    carried = transport(A.rotation, chain.translation_mm - (A @ B).translation_mm)
    expected = (A @ B.stepped(twist) @ C).twist_from(chain)
    np.testing.assert_allclose((carried @ twist[..., None])[..., 0], expected, rtol=1e-4)


@pytest.mark.parametrize("mirror", [1, -1])
def test_the_nearest_rotation_is_proper(mirror):
    stretched = A.rotation * [2, 1, 0.1 * mirror]
    np.testing.assert_allclose(nearest_rotation(stretched), A.rotation, atol=1e-12)
