from importlib.resources import files

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from psom.sim.bullet import Client
from psom.sim.kinematics import (
    PUMA,
    PUMA_LIMITS_DEG,
    TOOL_FORWARD,
    UnreachableError,
    puma_joints_deg,
)
from psom.sim.scene import Scene
from psom.sim.settings import load_cell


def random_joints(count):
    return np.random.default_rng(0).uniform(*PUMA_LIMITS_DEG.T, size=(count, 6))


def test_the_published_nominal_pose():
    pose = PUMA.pose([0, 45, 180, 0, 45, 0])
    np.testing.assert_allclose(pose[:3, 3], [596.3, -150.05, 657.48], atol=0.01)
    np.testing.assert_allclose(pose[:3, :3], [[0, 0, 1], [0, 1, 0], [-1, 0, 0]], atol=1e-12)


def test_the_published_pair_of_postures_gives_one_pose():
    first = PUMA.pose(np.degrees([0, 1, 0, 0, 2, 0]))
    second = PUMA.pose(np.degrees([-1.3416, 2.1416, -3.0476, 2.9626, 2.2600, 1.6876]))
    np.testing.assert_allclose(first[:3, :3], second[:3, :3], atol=2e-4)
    np.testing.assert_allclose(first[:3, 3], second[:3, 3], atol=0.1)


@pytest.mark.parametrize("tool_mm", [150, 230])
def test_every_link_is_where_pybullet_puts_it(tool_mm, assert_same_pose):
    scene = Scene(load_cell().with_overrides({"robot.tool_mm": tool_mm}).robot)
    for joints_deg in random_joints(25):
        scene.pose(joints_deg)
        frames = PUMA.frames(joints_deg)
        for link, index in enumerate(scene.joints):
            turn = np.eye(4)
            turn[:3, :3] = Rotation.from_euler("z", joints_deg[link], degrees=True).as_matrix()
            assert_same_pose(scene.link_pose(index), frames[link] @ turn)
        light = PUMA.pose(joints_deg, tool_mm)
        assert_same_pose(scene.link_pose(scene.light_link), light)


def test_the_urdf_loads_as_it_is_with_the_published_limits():
    client = Client()
    robot = client.loadURDF(str(files("psom.assets") / "puma560" / "puma560.urdf"))
    joints = [client.getJointInfo(robot, joint) for joint in range(client.getNumJoints(robot))]
    limits = [joint[8:10] for joint in joints if joint[2] == client.JOINT_REVOLUTE]
    np.testing.assert_allclose(np.degrees(limits), PUMA_LIMITS_DEG, atol=1e-5)


def test_the_inverse_reaches_any_pose_that_it_accepts():
    solved = 0
    for pose in PUMA.pose(random_joints(200), 150):
        try:
            joints_deg = puma_joints_deg(pose[:3, 3], pose[:3, :3], 150)
        except UnreachableError:
            continue
        solved += 1
        np.testing.assert_allclose(PUMA.pose(joints_deg, 150), pose, atol=1e-7)
        assert (np.clip(joints_deg, *PUMA_LIMITS_DEG.T) == joints_deg).all()
    assert solved > 60  # The others lie within the limits only on another branch.


def test_the_inverse_holds_at_the_wrist_singularity():
    pose = PUMA.pose([10, 40, -170, 0, 0, 25])
    np.testing.assert_allclose(
        PUMA.pose(puma_joints_deg(pose[:3, 3], pose[:3, :3])), pose, atol=1e-6
    )


def test_no_joint_jumps_where_the_elbow_passes_half_a_turn():
    line_mm = np.linspace([575, -200, 372], [875, 200, 772], 200)
    joints_deg = puma_joints_deg(line_mm, TOOL_FORWARD, 150)
    assert joints_deg[:, 2].min() < -180 < joints_deg[:, 2].max()
    assert np.abs(np.diff(joints_deg, axis=0)).max() < 2


@pytest.mark.parametrize(
    ("position_mm", "cause"),
    [([2000, 0, 500], "reach"), ([150, 0, 900], "reach"), ([-450, 0, 672], "past its limit")],
)
def test_an_impossible_pose_is_an_error_that_names_it(position_mm, cause):
    with pytest.raises(UnreachableError, match=rf"\({position_mm[0]}, 0, .*{cause}"):
        puma_joints_deg([[725, 0, 572], position_mm], tool_mm=150)


def test_the_motors_take_time_and_then_arrive():
    scene = Scene(load_cell().robot)
    start, goal = puma_joints_deg([[575, -200, 372], [875, 200, 772]], tool_mm=150)
    scene.pose(start)
    scene.drive(goal, 0.1)
    assert (
        20
        < np.linalg.norm(scene.link_pose(scene.light_link).translation_mm - [575, -200, 372])
        < 400
    )
    scene.drive(goal, 1.5)
    np.testing.assert_allclose(
        scene.link_pose(scene.light_link).translation_mm, [875, 200, 772], atol=0.01
    )
