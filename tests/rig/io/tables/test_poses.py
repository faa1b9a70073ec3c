"""Orientations, points of a target, pose sensors, and the robot's log in a file of its own."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from psom import InputError, rig

XYZ = "x_mm,y_mm,z_mm"
POSE = f"{XYZ},qx,qy,qz,qw"
TAG = ",".join(f"tag_{name}" for name in POSE.split(","))
MATRIX = ",".join(f"r{row}{column}" for row in "123" for column in "123")


@pytest.fixture
def read(tmp_path):
    def read_saved(text, log=None, cameras=None, **options):
        (tmp_path / "seen.csv").write_text(text)
        (tmp_path / "log.csv").write_text(log or "")
        poses = log and tmp_path / "log.csv"
        return rig.read_recording(
            tmp_path / "seen.csv", rig.TableOptions(**options), cameras, poses
        )

    return read_saved


def about(axis, degrees):
    """The matrix of a turn about x, y or z, written out."""
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    return np.roll([[1, 0, 0], [0, cos, -sin], [0, sin, cos]], "xyz".index(axis), (0, 1))


ZYX = about("z", 30) @ about("y", 20) @ about("x", 10)
HALF = np.sqrt(0.5)


@pytest.mark.parametrize(
    ("names", "values", "rotation", "matrix"),
    [
        ("qw,qx,qy,qz", [HALF, 0, 0, HALF], None, about("z", 90)),
        ("Quat X,Quat Y,Quat Z,Quat W", [0.71, 0, 0, 0.71], None, about("x", 90)),
        (",".join(f"pose.orientation.{p}" for p in "xyzw"), [0, 1, 0, 0], None, about("y", 180)),
        ("rot_x,rot_y,rot_z,rot_w", [0, 1, 0, 0], None, about("y", 180)),
        (MATRIX, ZYX.ravel(), None, ZYX),
        ("rx_deg,ry_deg,rz_deg", [10, 20, 30], "xyz", ZYX),
        ("rx_deg,ry_deg,rz_deg", [10, 20, 30], "ZYX", ZYX),
        ("rz_deg,ry_deg,rx_deg", [30, 0, 10], "XYZ", about("x", 10) @ about("z", 30)),
        ("rx_deg,ry_deg,rz_deg", [10, 20, 0], "ZYZ", about("z", 10) @ about("y", 20)),
        ("Yaw (°),Pitch (°),Roll (°)", [30, 20, 10], "xyz", ZYX),
        ("A_deg,B_deg,C_deg", [30, 20, 10], "xyz", ZYX),
        ("W_deg,P_deg,R_deg", [10, 20, 30], "xyz", ZYX),
        ("rx_rad,ry_rad,rz_rad", [0, np.pi / 2, 0], "rotvec", about("y", 90)),
    ],
)
def test_every_form_gives_the_same_turn(read, names, values, rotation, matrix):
    rows = read(f"{XYZ},{names}\n1,2,3,{','.join(map(str, values))}", rotation=rotation)
    np.testing.assert_allclose(
        Rotation.from_quat(rows.orientation[0]).as_matrix(), matrix, atol=1e-9
    )


def test_constant_angles_need_no_flag(read):
    rows = read(f"{XYZ},rx_deg,ry_deg,rz_deg,u,v\n1,2,3,180,0,0,4,5\n2,2,3,-179.99,0,0,5,5\n")
    assert (len(rows), rows.orientation) == (2, None)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"{XYZ},rx_deg,ry_deg,rz_deg\n1,2,3,0,0,0\n1,2,3,0,5,0", "line 3, .* Give --rotation"),
        (f"{XYZ},a,b,c\n1,2,3,0,0,0\n1,2,3,0,5,0", "Give --rotation"),
        (f"{XYZ},rx,ry,rz,point_x_mm,point_y_mm\n1,2,3,0,0,0,1,1", "Give --rotation"),
        (f"{XYZ},qx,qy,qz\n1,2,3,0,0,0", "'qx' has no qw"),
        (f"{XYZ},rz_deg\n1,2,3,0", "'rz_deg' has no rx_deg and ry_deg"),
        (f"{XYZ},q1,q2,q3,q4\n1,2,3,1,0,0,0", "For a quaternion"),
        (f"{XYZ},Tool Qx,Tool Qy\n1,2,3,0,0", "--column 'Tool Qx=qx' --column 'Tool Qy=qy'"),
        (f"{POSE}\n1,2,3,0,0,0,0", "line 2, column 'qx': .* length is not 1"),
        (f"{POSE},u,v\n1,2,3,0,0,0,1,4,5\n1,2,3,,,,,4,5", "line 3, .* needs its orientation"),
        (f"{XYZ},{MATRIX}\n1,2,3,1,0,0,0,1,0,0,0,-1", "no rotation"),
        (f"{POSE},point\n1,2,3,0,0,0,1,a\n1,2,3,0,0,0,1,b", "Add the columns point_x_mm"),
    ],
    ids=lambda text: text[-25:],
)
def test_an_orientation_is_never_ignored(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)


def test_everything_survives_a_round_trip(tmp_path):
    draw = np.random.default_rng(0).uniform
    turns = Rotation.random(4, 0).as_quat()
    written = rig.Recording(
        draw(-999, 999, (4, 3)),
        {"wrist": draw(0, 999, (4, 2))},
        orientation=turns,
        point=["a", "=b", "007", "a"],
        point_mm=draw(0, 99, (4, 3)),
        frame=list("wxyz"),
        time_s=1.7e9 + np.arange(4) / 30,
        target_poses={"tag": np.hstack([draw(0, 999, (4, 3)), turns[::-1]])},
    )
    rig.write_recording(written, tmp_path / "out.csv")
    read = rig.read_recording(tmp_path / "out.csv")
    assert (list(read.point), list(read.frame)) == (list(written.point), list(written.frame))
    for name in ("position_mm", "orientation", "point_mm", "time_s"):
        np.testing.assert_allclose(getattr(read, name), getattr(written, name), 0, 1e-6)
    np.testing.assert_allclose(read.target_poses["tag"], written.target_poses["tag"], 0, 1e-6)


def test_a_sensor_takes_all_seven_columns(read):
    tripod = "left_tripod_x_mm,left_tripod_y_mm,left_tripod_z_mm"
    text = f"{XYZ},{tripod},{TAG}\n1,2,3,4,5,6,7,8,9,0,0,0,1\n1,2,3,4,5,6,0,0,0,0,0,0,1"
    assert read(text).cameras == ("tag",)
    rows = read(text, cameras={"Tag": 7, "left": 2})
    np.testing.assert_array_equal(rows.target_poses["Tag"], [[7, 8, 9, 0, 0, 0, 1], [np.nan] * 7])
    assert np.isnan(rows.pixels["left"]).all()


def test_stamps_in_nanoseconds(read):
    assert read(f"time_ns,{XYZ}\n1700000000250000000,1,2,3").time_s == pytest.approx(
        1700000000.25, abs=1e-6
    )


def test_columns_that_only_share_a_name_do_no_harm(read):
    rows = read(f"frame,point,{XYZ}\nbase_link,P1,0,0,0\nbase_link,P2,50,0,0\n")
    assert (rows.frame, rows.point) == (None, None)


LOG = f"frame,{XYZ}\n1,10,0,0\n2,20,0,0\n3,30,0,0\n"


@pytest.mark.parametrize(
    ("seen", "log", "x_mm"),
    [
        ("u,v\n1,1\n,\n3,3\n", LOG, [10, 20, 30]),
        ("frame,u,v\n003,1,1\n1.0,2,2\n1.0,3,3\n", LOG, [30, 10, 10]),
        ("frame,u,v\na,1,1\na,2,2\nb,3,3\n", f"{XYZ}\n10,0,0\n20,0,0\n", [10, 10, 20]),
        ("setup,frame,u,v\nb,1,1,1\n", f"setup,frame,{XYZ}\na,1,10,0,0\nb,1,20,0,0\n", [20]),
    ],
)
def test_two_logs_are_paired(read, seen, log, x_mm):
    assert read(seen, log).position_mm[:, 0].tolist() == x_mm


def test_both_logs_may_call_their_columns_x_and_y(read):
    rows = read("x,y\n4,5\n", "x,y,z\n1,2,3\n", columns={"x": "u", "y": "v"}, length_unit="cm")
    assert (rows.position_mm.tolist(), rows.pixels["camera"].tolist()) == ([[10, 20, 30]], [[4, 5]])


@pytest.mark.parametrize(
    ("seen", "log", "message"),
    [
        ("u,v\n1,1\n", LOG, "has 1 row and .* has 3 rows"),
        ("frame,u,v\n4,1,1\n", LOG, "line 2: .* has no frame '4'"),
        ("frame,u,v\n1,1,1\n", LOG + "1,40,0,0\n", "lines 2 and 5 give frame '1' two poses"),
        ("u,v\n1,1\n2,2\n", f"{XYZ}\n1,2,3\n,,\n", "line 3 is blank"),
    ],
)
def test_logs_that_do_not_match_are_refused(read, seen, log, message):
    with pytest.raises(InputError, match=message):
        read(seen, log)


def test_the_command_pairs_two_files_and_says_what_it_assumed(run_psom, tmp_path):
    grid = [(x, y) for y in (0, 50, 100) for x in (200, 250, 300)]
    (tmp_path / "robot.csv").write_text("x_mm,y_mm\n" + "".join(f"{x},{y}\n" for x, y in grid))
    pixels = "".join(f"{4 * x - 700 + y / 10},{480 + x / 10 - 3 * y}\n" for x, y in grid)
    (tmp_path / "pixels.csv").write_text("u,v\n" + pixels)
    ran = run_psom("fit", "pixels.csv", "--poses", "robot.csv", "-o", "m.npz", cwd=tmp_path)
    assert (ran.returncode, "plane z = 0" in ran.stderr) == (0, True)
    ran = run_psom("locate", "m.npz", "pixels.csv", cwd=tmp_path)
    found_mm = np.loadtxt(ran.stdout.splitlines(), delimiter=",", skiprows=1, usecols=(0, 1, 2))
    np.testing.assert_allclose(found_mm, [(x, y, 0) for x, y in grid], atol=0.01)
