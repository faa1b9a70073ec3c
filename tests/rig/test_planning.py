import itertools

import numpy as np
import pytest

from psom.errors import InputError
from psom.rig.geometry.poses import Pose, log
from psom.rig.io.tables.options import TableOptions
from psom.rig.io.tables.recordings import read_recording
from psom.rig.io.tables.writing import write_table
from psom.rig.planning import plan, plan_poses

CENTRE, SIZE = (725, 0, 572), (300, 400, 400)


def test_poses_fill_the_box_and_each_is_one_step_from_the_last():
    poses = plan(CENTRE, SIZE).poses_mm
    expected = itertools.product([575, 725, 875], [-200, 0, 200], [372, 572, 772])
    assert sorted(map(tuple, poses)) == sorted(expected)
    steps = np.abs(np.diff(poses, axis=0)) / np.divide(SIZE, 2)
    np.testing.assert_allclose(steps.sum(axis=1), 1)


def test_the_papers_box_gets_the_papers_tripod_areas():
    places = plan(CENTRE, SIZE).places_mm
    for name, side in [("left", -1), ("right", 1)]:
        middle = places[name].mean(axis=0) - CENTRE
        np.testing.assert_allclose(middle, [884, side * 884, 500], atol=2)
        assert len(np.unique(places[name], axis=0)) == 9
        assert np.ptp(places[name][:, 0]) == pytest.approx(1000 * np.sqrt(2), abs=3)


def test_cameras_stand_beyond_the_box_wherever_it_is():
    places = plan((0, -600, 100), SIZE, ["a", "b", "c"], distance_mm=2000).places_mm
    np.testing.assert_allclose(places["b"].mean(axis=0)[:2], [0, -2600], atol=0.1)


def test_a_plane_and_a_fixed_camera():
    result = plan(CENTRE, (300, 400, 0), ["top"], nodes=4, tripod_nodes=1)
    assert result.poses_mm.shape == (16 + 2, 3)
    assert len(np.unique(result.poses_mm, axis=0)) == 16
    assert set(result.poses_mm[:, 2]) == {572}
    assert result.setups == ["place1"]


@pytest.mark.parametrize(("size", "normal"), [((400, 0, 300), 1), ((0, 400, 300), 0)])
def test_an_upright_plane_is_seen_from_one_side(size, normal):
    offsets = plan(CENTRE, size, ["cam"]).places_mm["cam"] - CENTRE
    assert offsets[:, normal].min() > 500


def test_the_form_reads_back_as_a_recording(tmp_path):
    write_table(plan(CENTRE, SIZE, ["top"], joint_nodes=5, depth=True).form(), tmp_path / "f.csv")
    form = read_recording(tmp_path / "f.csv")
    assert len(form) == 9 * 27 + 125
    assert len(form.by_setup()) == 9
    assert form.joints_deg is None
    assert form.cameras == ("top",)
    assert form.pixels["top"].shape[1] == 3


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"size_mm": (300, 0, 0)}, "two and a 0 for a plane"),
        ({"size_mm": (300, -1, 4)}, "positive"),
        ({"centre_mm": (0, np.nan, 0)}, "finite"),
        ({"cameras": ["only"]}, "One camera cannot cover a volume"),
        ({"size_mm": (300, 400, 0)}, "A plane takes one camera"),
        ({"cameras": ["a", "A"]}, "same name"),
        ({"cameras": ["a", ""]}, "cannot be called ''"),
        ({"cameras": ["a", "joints"]}, "cannot be called 'joints'"),
        ({"nodes": 1000}, "from 3 to 12"),
        ({"joint_nodes": 3}, "joint nodes must be from 4"),
        ({"tripod_nodes": 2}, "tripod nodes"),
        ({"distance_mm": 1.25}, "at least the box's diagonal"),
    ],
)
def test_impossible_plans(arguments, message):
    with pytest.raises(InputError, match=message):
        plan(**{"centre_mm": CENTRE, "size_mm": SIZE, **arguments})


@pytest.mark.parametrize("count", [15, 40])
def test_flange_poses_turn_about_every_axis_and_keep_the_target_in_the_box(count):
    result = plan_poses(CENTRE, SIZE, board="charuco:7x5:30", count=count, tool_mm=(0, 50, 200))
    poses = result.flange2base
    assert len(poses) == count
    np.testing.assert_array_equal(poses.translation_mm[0], poses.translation_mm[-1])
    np.testing.assert_array_equal(poses.rotation[0], poses.rotation[-1])
    turns_deg = np.degrees(log(poses.rotation[0].T @ poses.rotation))
    assert np.linalg.eigvalsh(np.cov(turns_deg.T)).min() > 9**2
    assert (poses.rotation[..., 2] @ result.facing >= np.cos(np.radians(25))).all()
    shares = (poses.apply(np.array([0, 50, 200])) - CENTRE) / SIZE
    assert abs(shares).max() < 0.501
    assert np.ptp(shares, axis=0).min() > 0.85


def test_a_wrist_camera_keeps_the_board_in_view():
    poses = plan_poses((500, 100, 0), cameras=["eye"], wrist=["eye"], distance_mm=400).flange2base
    seen_mm = poses.inverse().apply(np.array([500, 100, 0]))
    assert abs(seen_mm[:, :2] / seen_mm[:, 2:]).max() < 0.2
    assert 319 < seen_mm[:, 2].min() < 330 < 470 < seen_mm[:, 2].max() < 481
    assert (poses.translation_mm[:, 2] > 200).all()


@pytest.mark.parametrize("rotation", [None, "rotvec", "xyz", "ZYX", "ZYZ"])
def test_the_poses_read_back_in_each_convention(tmp_path, rotation):
    result = plan_poses((400, 300, 500), board="aruco:50")
    write_table(result.form(rotation), tmp_path / "poses.csv", decimals=6)
    rows = read_recording(tmp_path / "poses.csv", TableOptions(rotation=rotation), {})
    read = Pose.from_quaternion(rows.orientation, rows.position_mm)
    np.testing.assert_allclose(read.twist_from(result.flange2base), 0, atol=1e-5)
    again = plan_poses(rows[3:], wrist=["left"], tool_mm=(30, 0, 80)).flange2base
    np.testing.assert_allclose(again[0].twist_from(read[3]), 0, atol=1e-5)


def test_the_command_keeps_the_two_kinds_of_plan_apart(run_psom):
    ran = run_psom("plan", "--count", 15, "--joints", 0)
    assert ran.stdout.startswith("x_mm,y_mm,z_mm,qx,qy,qz,qw,left_u,left_v,right_u,right_v\n")
    assert ran.stdout.count("\n") == 16
    for flags in (("--wrist", "eye", "--nodes", 4), ("--tilt-deg", 20)):
        ran = run_psom("plan", *flags)
        assert (ran.returncode, ran.stdout) == (2, "")
        assert "for flange poses" in ran.stderr
