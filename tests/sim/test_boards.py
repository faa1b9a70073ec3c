import cv2
import numpy as np
import pytest

from psom.errors import InputError
from psom.rig.geometry.poses import Pose
from psom.sim.boards import BoardCell
from psom.sim.kinematics import UnreachableError
from psom.sim.settings import load_cell
from psom.sim.simulation import Simulation

EXACT = {"detection.noise_px": 0}


@pytest.fixture
def boards(simulate):
    return lambda rig, overrides=None: BoardCell(simulate({"board.rig": rig} | (overrides or {})))


@pytest.mark.parametrize("rig", ["fixed", "wrist", "both"])
def test_opencv_projects_the_rows_to_their_pixels(boards, rig):
    cell = boards(rig, EXACT | {"cameras.k1": -0.2, "cameras.wrist.focal_px": 600})
    setup = cell.anywhere(3)
    rows = cell.observe(setup, cell.planned_poses())
    flange2base = Pose.from_quaternion(rows.orientation, rows.position_mm)
    for name, camera in setup.cameras.items():
        board2mount = flange2base @ setup.board2flange
        if name == "wrist":
            board2mount = flange2base.inverse() @ setup.board2base
            assert camera.lens.fx_px == 600
        turn, lens = cv2.Rodrigues(camera.world2cam)[0], camera.lens
        at_mm = board2mount.apply(rows.point_mm) - camera.centre_mm
        expected = cv2.projectPoints(at_mm, turn, np.zeros(3), lens.matrix, lens.distortion)[0]
        seen = np.isfinite(rows.pixels[name][:, 0])
        assert seen.mean() > 0.5
        np.testing.assert_allclose(rows.pixels[name][seen], expected[seen, 0], atol=1e-4)


@pytest.mark.usefixtures("with_pybullet")
@pytest.mark.parametrize(
    ("rig", "pattern"), [("fixed", "charuco:7x5:45"), ("wrist", "chessboard:7x5:30")]
)
def test_the_detector_finds_a_photographed_board_where_it_projects(boards, rig, pattern):
    faults = {"robot.error_mm": 2, "robot.zero_error_deg": 0.3, "board.scale": 1.02}
    cell = boards(rig, faults | {"board.pattern": pattern, "cameras.k1": -0.2 * (rig == "wrist")})
    setup, joints_deg = cell.anywhere(1), cell.joints_deg(cell.random_poses(1))
    exact = cell.project(setup, joints_deg)
    for name, found in cell.detected(setup, joints_deg).items():
        assert 0 < np.abs(found - exact[name]).max() < 0.2


@pytest.mark.usefixtures("with_pybullet")
def test_an_obstacle_hides_the_same_part_in_both_sources(boards):
    cell = boards(
        "fixed", {"obstacles": [{"centre_mm": [1150, -420, 300], "size_mm": [20, 500, 700]}]}
    )
    setup, joints_deg = cell.home_setup(), cell.joints_deg(cell.pose_at(np.array([[725, 0, 572]])))
    exact, found = (
        np.isfinite(f(setup, joints_deg)["left"]) for f in (cell.project, cell.detected)
    )
    assert 0.1 < found.mean() <= exact.mean() < 0.9
    assert exact[found].all()


def test_a_board_seen_from_behind_gives_no_pixels(boards):
    rows = boards("fixed", {"cameras.left.bearing_deg": -130}).investment()
    assert np.isnan(rows.pixels["left"]).all() and np.isfinite(rows.pixels["right"]).any()


def test_cameras_set_down_anywhere_keep_no_landmark_height_or_twist(boards):
    cell = boards("fixed")
    cameras = [cell.anywhere(number).cameras["left"] for number in range(1, 21)]
    landmarks = [camera.project(np.array([725.0, 0, 572])) for camera in cameras]
    assert (np.ptp(landmarks, axis=0) > 100).all()
    assert np.ptp([camera.centre_mm[2] for camera in cameras]) > 300
    assert np.ptp([camera.world2cam[0, 2] for camera in cameras]) > 0.4


def test_a_remount_moves_the_board_by_what_was_asked(boards):
    cell = boards("both", {"board.remount_mm": 7, "board.remount_deg": 2})
    for mount in ("board2flange", "board2base"):
        old, new = getattr(cell.home_setup(), mount), getattr(cell.anywhere(1), mount)
        assert np.linalg.norm(
            new.apply(cell.middle_mm) - old.apply(cell.middle_mm)
        ) == pytest.approx(7)
        assert np.degrees(np.linalg.norm(new.twist_from(old)[:3])) == pytest.approx(2)


def test_the_board_must_not_hit_an_obstacle(boards):
    post = {"centre_mm": [725, 150, 572], "size_mm": 20, "name": "post"}
    cell = boards("fixed", {"obstacles": [post]})
    with pytest.raises(UnreachableError, match=r"the board hit obstacle 1 \(post\)"):
        cell.observe(cell.home_setup(), cell.pose_at(np.array([725, 0, 572])))
    assert len(set(cell.investment().frame)) == 30


@pytest.mark.parametrize("arm", ["iiwa", "panda"])
@pytest.mark.parametrize("rig", ["fixed", "wrist"])
def test_other_arms_show_the_board(arm, rig):
    cell = load_cell(arm).with_overrides({"board.rig": rig, "detection.source": "analytic"})
    assert len(BoardCell(Simulation(cell)).investment()) > 0.9 * 30 * 24


def test_a_board_that_cannot_be_read_is_named():
    with pytest.raises(InputError, match=r"board\.pattern cannot be .*The form is"):
        load_cell().with_overrides({"board.pattern": "charuco:7"})
