import tomllib

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from psom.errors import InputError
from psom.rig.geometry.poses import Pose
from psom.sim.bullet import Client
from psom.sim.chain import along_z
from psom.sim.feasibility import infeasibility, refuse_unreachable_workspace
from psom.sim.kinematics import UnreachableError
from psom.sim.scene import Scene
from psom.sim.settings import cell_toml, example_cells, load_cell
from psom.sim.simulation import Simulation
from psom.sim.urdf import PUMA_FOLDER, load_urdf

ARMS = ["iiwa", "panda"]


def simulation_of(name, overrides=None):
    return Simulation(load_cell(name).with_overrides(overrides or {}))


def points_in(simulation, count):
    return simulation.random_points(simulation.home_setup(), count)


def gantry_urdf(shape='<box size="0.04 0.04 0.04"/>'):
    """Three slides and a wrist, with a `world` link and slanted frames."""
    kinds = [("prismatic", axis, "-1.5", "1.5") for axis in ("1 0 0", "0 2 0", "0 0 1")]
    kinds += [("revolute", "0 0 1", "-3", "3"), ("revolute", "0 1 0", "-0.5", "2.5")]
    kinds += [("continuous", "0 0 -1", "0", "0")]
    text = '<?xml version="1.0"?><robot name="gantry"><link name="world"/><link name="l0"/>'
    text += '<joint name="mount" type="fixed"><parent link="world"/><child link="l0"/>'
    text += '<origin xyz="0 0 0.1" rpy="0.1 0.2 0.3"/></joint>'
    for number, (kind, axis, low, high) in enumerate(kinds):
        text += f"""<link name="l{number + 1}">
            <inertial><origin xyz="0.02 0.01 0"/><mass value="1"/>
            <inertia ixx="1" iyy="1" izz="1" ixy="0" ixz="0" iyz="0"/></inertial>
            <collision><geometry>{shape}</geometry></collision></link>
            <joint name="j{number + 1}" type="{kind}"><origin xyz="0 0 0.05"/><axis xyz="{axis}"/>
            <parent link="l{number}"/><child link="l{number + 1}"/>
            <limit lower="{low}" upper="{high}" effort="900" velocity="2"/></joint>"""
    return text + "</robot>"


def cell_with(tmp_path, urdf, more=""):
    (tmp_path / "arm.urdf").write_bytes(urdf.encode() if isinstance(urdf, str) else urdf)
    (tmp_path / "cell.toml").write_text(f'[robot]\nurdf = "arm.urdf"\n{more}')
    return load_cell(tmp_path / "cell.toml")


@pytest.mark.parametrize("name", example_cells())
def test_each_example_cell_is_short_and_feasible(name):
    assert len(example_cells()[name].read_text().splitlines()) < 10
    assert infeasibility(simulation_of(name)) is None


@pytest.mark.parametrize("name", ARMS)
def test_pybullet_confirms_the_inverse_kinematics_and_the_limits(name):
    simulation = simulation_of(name)
    scene, points_mm = Scene(simulation.cell.robot), points_in(simulation, 100)
    limits = [scene.client.getJointInfo(scene.robot, joint)[8:10] for joint in scene.joints]
    for point_mm, joints_deg in zip(points_mm, simulation.arm.joints_deg(points_mm), strict=True):
        scene.pose(joints_deg)
        flange2base = scene.link_pose(scene.flange_link)
        np.testing.assert_allclose(flange2base.rotation[:, 2], [1, 0, 0], atol=1e-7)
        np.testing.assert_allclose(flange2base.translation_mm, point_mm - [150, 0, 0], atol=1e-4)
        assert (joints_deg.clip(*np.degrees(limits).T) == joints_deg).all()


@pytest.mark.parametrize("name", ARMS)
def test_joints_depend_on_the_pose_alone_and_never_jump(name):
    simulation = simulation_of(name)
    corners_mm = simulation.grid_mm[::2, ::2, ::2].reshape(-1, 3)
    diagonals_mm = np.linspace(corners_mm[:4], corners_mm[:3:-1], 130)  # Steps of 5 mm.
    joints_deg = simulation.arm.joints_deg(diagonals_mm)
    # A jump would be as large over half the step.
    step_deg, double_deg = (np.abs(joints_deg[n:] - joints_deg[:-n]).max() for n in (1, 2))
    assert step_deg < min(0.55 * double_deg, 5)
    np.testing.assert_allclose(simulation.arm.joints_deg(diagonals_mm[7, 2]), joints_deg[7, 2])


@pytest.mark.parametrize("name", [None, *ARMS])
def test_whole_flange_poses_go_in_and_come_out(name):
    simulation = simulation_of(name)
    arm, random = simulation.arm, np.random.default_rng(0)
    tilts = Rotation.from_rotvec(random.uniform(-25, 25, (100, 3)), degrees=True).as_matrix()
    asked = along_z(Pose(arm.home_rotation @ tilts, points_in(simulation, 100)), -150)
    asked.translation_mm[0, 0] = 3000
    possible = arm.can_take(asked)
    assert possible.sum() > 85 and not possible[0]
    reported = arm.flange2base(arm.joints_for_flange_deg(asked[possible]))
    np.testing.assert_allclose(reported.twist_from(asked[possible]), 0, atol=1e-5)
    with pytest.raises(UnreachableError, match="out of the arm's reach"):
        arm.joints_for_flange_deg(asked)


def test_the_search_finds_the_pumas_closed_form():
    closed = simulation_of(None)
    searched = simulation_of(None, {"robot.urdf": PUMA_FOLDER / "puma560.urdf"}).arm
    points_mm = points_in(closed, 50)
    expected_deg = closed.arm.joints_deg(points_mm, searched.home_rotation)
    np.testing.assert_allclose(searched.joints_deg(points_mm), expected_deg, atol=1e-5)
    assert searched.reach_mm == pytest.approx(closed.arm.reach_mm, abs=3)


@pytest.mark.parametrize("name", ARMS)
def test_an_arm_that_is_only_named_stands_where_it_serves_the_default_box(name, tmp_path, caplog):
    example = load_cell(name)
    (tmp_path / "cell.toml").write_text(f'[robot]\nurdf = "{example.robot.urdf}"')
    assert load_cell(tmp_path / "cell.toml") == example
    assert example.workspace == load_cell().workspace
    assert ["its base stands at" in line for line in caplog.messages] == [True]


def chain_urdf(*joints):
    """Each joint is a name, its height above the one before in m, and its axis."""
    text = '<robot name="arm"><link name="l0"/>'
    for at, (name, height_m, axis) in enumerate(joints):
        text += f"""<link name="l{at + 1}"><visual><geometry><sphere radius="0.012"/></geometry>
            </visual></link><joint name="{name}" type="revolute"><origin xyz="0 0 {height_m}"/>
            <axis xyz="{axis}"/><parent link="l{at}"/><child link="l{at + 1}"/>
            <limit lower="-2.6" upper="2.6" effort="20" velocity="3"/></joint>"""
    return text + "</robot>"


def five_joints(link_m):
    waist, pitch = ("waist", 0.05, "0 0 1"), "0 1 0"
    arm = [("shoulder", 0.08, pitch), ("elbow", link_m, pitch), ("wrist", link_m, pitch)]
    return chain_urdf(waist, *arm, ("roll", 0.05, "0 0 1"), ("gripper", 0.03, "1 0 0"))


def test_a_small_arm_with_five_joints_and_a_jaw_gets_a_cell_to_its_scale(tmp_path, caplog):
    cell = cell_with(tmp_path, five_joints(0.18), "[pick]\nknock_mm = 15")
    simulation = Simulation(cell)
    arm, points_mm = simulation.arm, points_in(simulation, 20)
    assert (arm.urdf.flange, infeasibility(simulation)) == ("l5", None)
    assert cell.workspace.size_mm == (120, 160, 160) and "scaled by 0.4" in caplog.text
    assert (cell.pick.opening_mm, cell.pick.knock_mm) == (20, 15)
    joints_deg = arm.joints_deg(points_mm)
    np.testing.assert_allclose(arm.reached_mm(joints_deg), points_mm, atol=1e-4)
    np.testing.assert_allclose(arm.flange2base(joints_deg).rotation[:, 2, 2], 0, atol=1e-7)
    assert load_cell().with_overrides(cell.flat()) == cell
    assert cell.with_overrides({"cameras.k1": 0.1}).workspace == cell.workspace
    assert cell.with_overrides({"robot.urdf": "puma560"}) == load_cell()


@pytest.mark.usefixtures("with_pybullet")
def test_a_ur3e_stands_where_its_elbow_stays_above_the_floor(measured_data):
    urdf = measured_data / "ur3e_arm" / "robot" / "robot.urdf"
    simulation = simulation_of(None, {"robot.urdf": str(urdf)})
    frames = simulation.arm.chain.frames(simulation.arm.joints_deg(simulation.grid_mm))
    assert frames.translation_mm[1:, ..., 2].min() > 100


def test_the_tripods_step_back_from_a_long_arm(tmp_path):
    cell = cell_with(tmp_path, five_joints(0.6))
    assert cell.workspace == load_cell().workspace and infeasibility(Simulation(cell)) is None
    nearer = cell.with_overrides({"cameras.distance_mm": cell.cameras.distance_mm - 50})
    assert infeasibility(Simulation(nearer)).startswith("tripod inside the robot's reach")


def test_a_box_that_the_user_placed_does_not_move_the_arm():
    chosen = {"robot.urdf": "kuka_iiwa/model.urdf", "workspace.centre_mm": [1200, 0, 572]}
    assert "is out of the arm's reach" in infeasibility(simulation_of(None, chosen))


def test_a_box_that_the_arm_cannot_serve_is_refused_with_pose_and_cause():
    reason = infeasibility(simulation_of("iiwa", {"robot.base_mm": [0, 0, 0]}))
    assert reason.startswith("pose unreachable: (575, -200, 372) mm takes joint 4 past its limit")


def test_the_refusal_names_a_box_that_the_arm_can_serve():
    simulation = simulation_of("iiwa", {"robot.base_mm": [0, 0, 0]})
    with pytest.raises(UnreachableError, match="can serve") as refusal:
        refuse_unreachable_workspace(simulation)
    advised = tomllib.loads(str(refusal.value).split(" with ")[1][:-1].replace(" and ", "\n"))
    assert infeasibility(Simulation(simulation.cell.with_overrides({"workspace": advised}))) is None


def test_a_box_around_a_wrist_singularity_is_refused(tmp_path):
    # A Puma without limits. Elbow up, its wrist could follow everywhere, but only by flipping.
    text = (
        (PUMA_FOLDER / "puma560.urdf")
        .read_text()
        .replace('filename="', f'filename="{PUMA_FOLDER}/')
    )
    text = text.replace('type="revolute"', 'type="continuous"')
    box = "[workspace]\ncentre_mm = [700, -140, 1080]\nsize_mm = 150"
    cell = cell_with(tmp_path, text.replace('"q1" type="continuous"', '"q1" type="revolute"'), box)
    simulation = Simulation(cell)
    assert infeasibility(simulation) is None  # Elbow down, it passes no singularity.
    shelf = {"centre_mm": [400, 0, 660], "size_mm": [150, 900, 60]}
    reason = infeasibility(Simulation(cell.with_overrides({"obstacles": [shelf]})))
    assert "singularity" in reason


@pytest.mark.parametrize("name", ARMS)
def test_the_light_is_found_in_images_of_another_arm(name):
    simulation = simulation_of(name, {"detection.noise_px": 0})
    seen = simulation.observe(simulation.home_setup(), points_in(simulation, 15))
    assert seen.recording.joints_deg.shape == (15, 7)
    assert 0 < np.abs(seen.recording.pixels["left"] - seen.true_pixels["left"]).max() < 0.3


def test_the_motors_of_another_arm_arrive():
    simulation = simulation_of("panda")
    scene = Scene(simulation.cell.robot)
    start_deg, goal_deg = simulation.arm.joints_deg(simulation.workspace_mm)
    scene.pose(start_deg)
    scene.drive(goal_deg, 3)
    light_mm = scene.link_pose(scene.light_link).translation_mm
    np.testing.assert_allclose(light_mm, simulation.workspace_mm[1], atol=0.05)


@pytest.mark.parametrize(
    ("urdf", "flange", "joints"),
    [
        ("franka_panda/panda.urdf", "panda_grasptarget", 7),
        ("xarm/xarm6_with_gripper.urdf", "xarm_gripper_base_link", 6),
    ],
)
def test_the_last_link_is_no_finger(urdf, flange, joints):
    read = load_urdf(load_cell().with_overrides({"robot.urdf": urdf}).robot)
    assert (read.flange, len(read.joint_names)) == (flange, joints)


def test_a_file_beside_the_cell_with_slides_matches_pybullet(tmp_path):
    cell = cell_with(tmp_path, gantry_urdf(), 'flange = "l6"')
    (tmp_path / "elsewhere").mkdir()
    (tmp_path / "elsewhere" / "copy.toml").write_text(cell_toml(cell))
    assert load_cell(tmp_path / "elsewhere" / "copy.toml") == cell
    simulation, scene = Simulation(cell), Scene(cell.robot)
    for point_mm in points_in(simulation, 5):
        scene.pose(simulation.arm.joints_deg(point_mm))
        np.testing.assert_allclose(
            scene.link_pose(scene.light_link).translation_mm, point_mm, atol=1e-3
        )


def test_meshes_of_a_ros_package_are_found_and_an_edit_is_noticed(tmp_path):
    (tmp_path / "meshes").mkdir()
    (tmp_path / "urdf").mkdir()
    (tmp_path / "meshes" / "ball.obj").write_bytes((PUMA_FOLDER / "ball.obj").read_bytes())
    digests = []
    for scale in (0.02, 0.03):
        mesh = f'<mesh filename="package://my_arm/meshes/ball.obj" scale="{scale} 0.02 0.02"/>'
        urdf = load_urdf(cell_with(tmp_path / "urdf", gantry_urdf(mesh)).robot)
        assert urdf.parts[0].solid.bounds_mm[1, 0] == pytest.approx(1000 * scale, rel=0.02)
        digests.append(urdf.digest)
    assert digests[0] != digests[1]


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("</robot>", "", "not valid XML"),
        ("<link ", '<x:macro xmlns:x="http://www.ros.org/wiki/xacro"/><link ', "expand it first"),
        ('<parent link="l2"/>', '<parent link="l9"/>', "parent of joint j3 is no link"),
        ('<parent link="l2"/>', '<parent link="l4"/>', "one tree"),
        ('<parent link="l2"/><child link="l3"/>', '<parent link="l3"/><child link="l2"/>', "tree"),
        ('xyz="0 0 0.1"', 'xyz="0 0,1"', 'xyz="0 0,1" should be 3 numbers'),
        ('xyz="0 2 0"', 'xyz="0 0 0"', "j2 has an axis of length 0"),
        ('lower="-3"', 'lower="3"', "j4 needs a lower limit"),
        ('"continuous"', '"floating"', "j6 must turn or slide"),
        ('<box size="0.04 0.04 0.04"/>', '<mesh filename="gone.stl"/>', "gone.stl was not found"),
        ('<box size="0.04 0.04 0.04"/>', '<mesh filename="cell.toml"/>', "cell.toml"),
    ],
)
@pytest.mark.usefixtures("with_pybullet")
def test_a_faulty_urdf_is_refused_with_its_cause(tmp_path, old, new, cause):
    with pytest.raises(InputError, match=cause):
        Simulation(cell_with(tmp_path, gantry_urdf().replace(old, new)))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_urdf_may_be_saved_by_a_windows_editor(tmp_path, encoding):
    cell = cell_with(tmp_path, gantry_urdf().replace("\n", "\r\n").encode(encoding))
    assert len(Scene(cell.robot).joints) == 6


def test_gravity_torques_are_those_of_pybullet():
    arm = simulation_of("iiwa").arm
    client = Client()
    robot = client.loadURDF(str(arm.urdf.path), useFixedBase=True)
    client.setGravity(0, 0, -9.81)
    for joints_deg in np.random.default_rng(0).uniform(*arm.limits_deg.T, (5, 7)):
        holding_nm = client.calculateInverseDynamics(
            robot, [*np.radians(joints_deg)], [0] * 7, [0] * 7
        )
        torques_nm = arm.chain.gravity_torques_nm(arm.chain.frames(joints_deg), 0, np.zeros(3))
        np.testing.assert_allclose(torques_nm, np.negative(holding_nm), atol=1e-6)


def test_the_arm_hits_itself_where_pybullet_says_so():
    arm, client = simulation_of("panda").arm, Client()
    robot = client.loadURDF(str(arm.urdf.path), useFixedBase=True)
    joints_deg = np.random.default_rng(0).uniform(*arm.limits_deg.T, (120, 7))
    joints_deg[:, 3] = np.linspace(-180, -150, 120)  # The elbow is folded.
    gaps_mm = []
    for angles in np.radians(joints_deg):
        client.resetJointStatesMultiDof(robot, range(7), angles[:, None].tolist())
        points = client.getClosestPoints(robot, robot, 0.05)
        gaps_mm.append(
            min((1000 * at[8] for at in points if at[3] <= 1 and at[4] >= 4), default=50)
        )
    gaps_mm, ours = np.array(gaps_mm), np.zeros(120, dtype=bool)
    for cause, poses in arm.body.hits(arm.chain.frames(joints_deg), ()):
        ours |= poses & (cause.count("panda") == 2)
    clear = np.abs(gaps_mm) > 4
    assert 15 < ours.sum() < 105
    np.testing.assert_array_equal(ours[clear], gaps_mm[clear] < 0)
