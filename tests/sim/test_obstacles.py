import numpy as np
import pytest
from scipy.optimize import linprog
from scipy.spatial.transform import Rotation

from psom.errors import InputError
from psom.rig.detection.sighting import Sighting
from psom.rig.geometry.poses import Pose
from psom.sim.bullet import Client
from psom.sim.convex import Convex
from psom.sim.feasibility import infeasibility, refuse_infeasible
from psom.sim.settings import cell_toml, load_cell
from psom.sim.simulation import Simulation

SCREEN = {
    "name": "screen",
    "centre_mm": [1150, -400, 330],
    "size_mm": [20, 500, 660],
    "yaw_deg": -30,
}


def iiwa_on_the_origin():
    arm = {"robot.urdf": "kuka_iiwa/model.urdf", "workspace.centre_mm": [800, 0, 330]}
    return load_cell().with_overrides(arm)


def hulls_meet(first, second):
    """Whether some mixture of the first points equals a mixture of the second."""
    sums = np.repeat(np.eye(2), [len(first), len(second)], axis=1)
    equations = np.vstack([np.vstack([first, -second]).T, sums])
    return linprog(np.zeros(sums.shape[1]), A_eq=equations, b_eq=[0, 0, 0, 1, 1]).success


@pytest.mark.parametrize("size", [0.05, 1, 5])
def test_solids_touch_exactly_when_a_linear_program_says_so(size):
    random = np.random.default_rng(0)
    moved, fixed = size * random.normal(size=(12, 3)), random.normal(size=(9, 3))
    shifts = random.normal(size=(60, 3)) * (0.6 + size)
    poses = Pose(Rotation.random(60, rng=random).as_matrix(), shifts)
    expected = [hulls_meet(poses[row].apply(moved), fixed) for row in range(60)]
    assert 5 < sum(expected) < 55
    assert Convex(moved).touches(Convex(fixed), poses).tolist() == expected


def test_collisions_are_those_of_pybullet():
    post = {"centre_mm": [350, 120, 500], "size_mm": [80, 60, 1000]}
    arm = Simulation(iiwa_on_the_origin().with_overrides({"obstacles": [post]})).arm
    client = Client()
    robot = client.loadURDF(str(arm.urdf.path), useFixedBase=True)
    shape = client.createCollisionShape(client.GEOM_BOX, halfExtents=[0.04, 0.03, 0.5])
    box = client.createMultiBody(0, shape, basePosition=[0.35, 0.12, 0.5])
    joints_deg = np.random.default_rng(0).uniform(*arm.limits_deg.T / 2, (300, 7))
    gaps_mm = []
    for angles in np.radians(joints_deg):
        client.resetJointStatesMultiDof(robot, range(7), angles[:, None].tolist())
        gaps_mm.append(1000 * min(point[8] for point in client.getClosestPoints(robot, box, 2)))
    gaps_mm, ours = np.array(gaps_mm), np.zeros(300, dtype=bool)
    for cause, poses in arm.body.hits(arm.chain.frames(joints_deg), arm.obstacles):
        ours |= poses & ("iiwa" in cause)  # PyBullet's arm has no tool.
    clear = np.abs(gaps_mm) > 2  # PyBullet pads its hulls by a millimetre.
    assert ours.sum() > 20
    np.testing.assert_array_equal(ours[clear], gaps_mm[clear] < 0)


def test_images_and_geometry_agree_on_what_a_screen_hides(simulate):
    small = {"obstacles": [SCREEN], "cameras.image_px": [320, 240], "cameras.focal_px": 300}
    seen = []
    for source in ("analytic", "rendered"):
        simulation = simulate(small | {"detection.source": source})
        setup = simulation.home_setup()
        seen.append(simulation.observe(setup, simulation.random_points(setup, 60)))
    analytic, images = (each.sightings["left"] == Sighting.SEEN for each in seen)
    assert 15 < analytic.sum() < 45
    assert images[analytic].all() and (images == analytic).mean() > 0.93
    for each in seen:
        assert (each.sightings["right"] == Sighting.SEEN).all()
        assert each.first_problem().endswith("behind obstacle 1 (screen)")


@pytest.mark.parametrize(
    ("box", "reason"),
    [
        (SCREEN, r"light hidden: camera left, at \(.*behind obstacle 1 \(screen\)"),
        ({"centre_mm": [700, 0, 180], "size_mm": [600, 900, 380]}, r"372\) mm makes .* obstacle 1"),
        ({"centre_mm": [200, -200, 1000], "size_mm": 60}, "forearm hit obstacle 1"),
        ({"centre_mm": [860, 31, 600], "size_mm": 2}, r"\(860, 31, 600\) mm makes .* light hit"),
    ],
)
def test_an_infeasible_cell_names_the_pose_and_the_obstacle(simulate, box, reason):
    with pytest.raises(InputError, match=reason):
        refuse_infeasible(simulate({"obstacles": [box]}))


def test_the_base_may_stand_on_an_obstacle(simulate):
    bench = {"centre_mm": [0, 0, -20], "size_mm": [3000, 3000, 60]}
    assert infeasibility(simulate({"obstacles": [bench]})) is None


def test_an_arm_with_a_spare_joint_keeps_its_elbow_clear():
    free = Simulation(iiwa_on_the_origin())
    elbow_mm = free.arm.chain.frames(free.arm.joints_deg(free.from_unit(0)))[4].translation_mm
    lamp = {"centre_mm": (elbow_mm + np.array([0, 0, 90])).tolist(), "size_mm": 100}
    crowded = Simulation(free.cell.with_overrides({"obstacles": [lamp]}))
    frames = free.arm.chain.frames(free.arm.joints_deg(free.grid_mm))
    assert crowded.arm.body.collides(frames, crowded.arm.obstacles).any()
    assert infeasibility(crowded) is None


def test_obstacles_survive_writing(tmp_path):
    boxes = [SCREEN | {"name": 'a "b" [\\c,]'}, {"centre_mm": [1, 2, 3], "size_mm": 5}]
    for count in range(3):
        cell = load_cell().with_overrides({"obstacles": boxes[:count]})
        (tmp_path / "cell.toml").write_text(cell_toml(cell))
        assert load_cell(tmp_path / "cell.toml") == cell
