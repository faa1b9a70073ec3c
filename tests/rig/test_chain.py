import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from psom import rig
from psom.rig.geometry.chain import Chain, fit_chain
from psom.rig.geometry.poses import Pose

# Denavit and Hartenberg's a, d and alpha, and the joint's offset.
UR5 = [(0, 162, 90, 0), (-425, 0, 0, 0), (-392, 0, 0, 0), (0, 133, 90, 0), (0, 100, -90, 0)]
UR5 += [(0, 100, 0, 0)]
FANUC = [(50, 330, -90, 0), (330, 0, 180, -90), (35, 0, -90, 0), (0, -335, 90, 0), (0, 0, -90, 0)]
FANUC += [(0, -80, 180, 0)]
SKEWED = [(20, 270, 90, 10), (410, 0, 180, -70), (0, -10, 90, 25), (0, -250, 60, 0)]
SKEWED += [(0, -85, 60, 0), (0, -200, 180, 0)]


def denavit_hartenberg(arm, joints_deg):
    rotation = Rotation.from_rotvec(np.tile([0.3, -1.0, 0.5], (len(joints_deg), 1)))
    position_mm = np.array([900.0, -2000, 50])
    for (a, d, alpha, offset), angle in zip(arm, joints_deg.T, strict=True):
        rotation = rotation * Rotation.from_euler("z", angle[:, None] + offset, degrees=True)
        position_mm = position_mm + rotation.apply([a, 0, d])
        rotation = rotation * Rotation.from_euler("x", alpha, degrees=True)
    return Pose(rotation.as_matrix(), position_mm)


def joints_within(range_deg, count=60, joints=6):
    random = np.random.default_rng(4)
    return random.uniform(-90, 90, joints) + random.uniform(-1, 1, (count, joints)) * range_deg


def tool_down():
    joints = joints_within(40)
    joints[:, 3:] = np.column_stack([-90 - joints[:, 1:3].sum(1), np.full(60, -90), joints[:, 0]])
    return joints


@pytest.mark.parametrize(
    ("arm", "joints"),
    [
        (UR5, joints_within(2)),
        (UR5, joints_within(180)),
        (UR5, joints_within([60, 40, 40, 0, 30, 0])),
        (UR5, tool_down()),
        (SKEWED, joints_within(50)),
        (UR5[:3], joints_within(120, joints=3)),
    ],
)
def test_fifteen_poses_give_the_others(arm, joints):
    poses = denavit_hartenberg(arm, joints)
    chain = fit_chain(poses[:15], joints[:15])
    assert np.abs(chain.flange2base(joints).twist_from(poses)).max() < 1e-3
    assert np.linalg.norm(chain.translations_mm[1:], axis=1).max() < 1000


@pytest.mark.parametrize(("joint", "sign"), [(2, 1), (2, -1), (5, 1)])
@pytest.mark.parametrize("range_deg", [15, 60])
def test_a_joint_that_is_given_relative_to_the_one_before_is_found(joint, sign, range_deg):
    joints = joints_within(range_deg)
    poses = denavit_hartenberg(FANUC, joints)
    joints[:, joint] -= sign * joints[:, joint - 1]
    chain = fit_chain(poses[:15], joints[:15])
    assert np.abs(chain.flange2base(joints).twist_from(poses)).max() < 1e-3


def test_an_arm_of_seven_joints_matches_pybullet():
    bullet = pytest.importorskip("pybullet")
    urdf = pytest.importorskip("pybullet_data").getDataPath() + "/kuka_iiwa/model.urdf"
    client = {"physicsClientId": bullet.connect(bullet.DIRECT)}
    body, joints, states = bullet.loadURDF(urdf, **client), joints_within(120, joints=7), []
    for row in np.radians(joints):
        bullet.resetJointStatesMultiDof(body, range(7), row[:, None].tolist(), **client)
        position, xyzw, *_ = bullet.getLinkState(body, 6, computeForwardKinematics=1, **client)
        states.append([*position, *xyzw])
    bullet.disconnect(**client)
    poses = Pose.from_quaternion(np.array(states)[:, 3:], 1000 * np.array(states)[:, :3])
    chain = fit_chain(poses[:15], joints[:15])
    assert np.abs(chain.flange2base(joints).twist_from(poses)).max() < 0.01


def test_link_twists_are_the_derivative():
    joints = joints_within(60, 20)
    chain = fit_chain(denavit_hartenberg(UR5, joints), joints)
    step = 1e-7 * np.random.default_rng(0).normal(size=(7, 6))
    bent = chain.links.stepped(step)
    tool = Pose.shift(np.array([30.0, -40, 200]))
    before = chain.flange2base(joints) @ tool
    after = Chain(bent.rotation, bent.translation_mm, chain.coupling).flange2base(joints) @ tool
    predicted = chain.link_twists(joints, before.translation_mm) @ step.ravel()
    np.testing.assert_allclose(predicted, after.twist_from(before), rtol=1e-3, atol=1e-10)


def test_noise_and_blanks_are_borne_but_not_other_joints_or_too_few():
    joints = joints_within(60)
    noise = np.random.default_rng(1).normal(size=(60, 6)) * np.repeat([1e-3, 0.6], 3)
    poses = denavit_hartenberg(UR5, joints).stepped(noise)
    joints[7, 2] = np.nan
    assert fit_chain(poses, joints) is not None
    assert fit_chain(poses, joints[::-1]) is None
    assert fit_chain(poses[:5], joints[:5]) is None


@pytest.mark.parametrize(("name", "arm_mm"), [("ur3e", 243.55), ("tracker", 612.7)])
def test_measured_arms_get_their_upper_arm(measured_data, name, arm_mm):
    rows = rig.read_recording(measured_data / name / f"{name}.csv")
    poses = Pose.from_quaternion(rows.orientation, rows.position_mm)
    chain = fit_chain(poses, rows.joints_deg)
    assert np.abs(chain.flange2base(rows.joints_deg).twist_from(poses)).max() < 0.01
    assert np.linalg.norm(chain.translations_mm[2]) == pytest.approx(arm_mm, abs=0.01)
