import shlex
import struct
import subprocess
import sys
from xml.etree import ElementTree

import cv2
import numpy as np
import pytest
import recorded_bags as bags
from photographed_boards import CAMERA, photograph, pose
from recorded_bags import camera_info, compressed, joint_state, raw, transforms, write_bag
from scipy.spatial.transform import Rotation

from psom import InputError, rig
from psom.rig.geometry.poses import Pose
from psom.rig.io.bags import motion

START_S = 1_700_000_000
RANDOM = np.random.default_rng(0)
RGB = RANDOM.integers(0, 255, (6, 8, 3), np.uint8)
DEEP = RANDOM.integers(300, 3000, (6, 8), np.uint16)
SMALL = camera_info(np.array([[10, 0, 4], [0, 11, 3], [0, 0, 1.0]]), (8, 6))
DESCRIPTION = "/robot_description", ("std_msgs/msg/String", {"data": bags.URDF})
DEBIAN_WRITER = """
import sys, rosbag, rospy
from geometry_msgs.msg import TransformStamped
from sensor_msgs.msg import CameraInfo, Image, JointState
from std_msgs.msg import Header, String
from tf2_msgs.msg import TFMessage
with rosbag.Bag(sys.argv[1], "w", compression=sys.argv[2]) as bag:
    def write(topic, message):
        bag.write(topic, message, rospy.Time(99))
    write("/robot_description", String(sys.argv[3]))
    mount = TransformStamped(header=Header(frame_id="/tool0"), child_frame_id="/eye")
    mount.transform.rotation.w = 1
    write("/tf_static", TFMessage([mount]))
    for step in range(3):
        header = Header(stamp=rospy.Time(12, step * 10**8), frame_id="/eye")
        names, matrix = ["wrist", "pan", "elbow"], [5, 0, 1, 0, 6, 2, 0, 0, 1]
        write("/joint_states", JointState(header, names, [0.3, step, 0.2], [], []))
        write("/eye/image_raw", Image(header, 2, 3, "mono8", 0, 3, bytes(range(6))))
        write("/eye/camera_info", CameraInfo(header=header, height=2, width=3, K=matrix))
"""


def motion_of(topics, times_s, start_s=START_S):
    for time_s in times_s:
        if "joints" in topics:
            yield "/joint_states", joint_state(start_s + time_s, bags.angles_rad(time_s))
            yield "/joint_states", joint_state(start_s + time_s, {"conveyor": time_s})
        if "tf" in topics:
            moving = [link for link in bags.links(time_s) if link[1] != "tool0"]
            yield "/tf", transforms(start_s + time_s, moving)
    if "tf" in topics:
        yield "/tf_static", transforms(0, [[*bags.links(0)][3]])


def assert_is_the_arm(path, start_s=START_S):
    rows = rig.read_recording(path, cameras={})
    true = np.array([bags.tool2base(round(time_s - start_s, 3)) for time_s in rows.time_s])
    np.testing.assert_allclose(rows.position_mm, 1000 * true[:, :3, 3], atol=1e-3)
    turns = Rotation.from_quat(rows.orientation).as_matrix()
    np.testing.assert_allclose(turns, true[:, :3, :3], atol=1e-6)
    return rows


@pytest.mark.parametrize(
    ("name", "topics"),
    [("a.bag", "joints urdf"), ("a.mcap", "tf joints urdf"), ("a.sqlite3", "tf joints")],
)
def test_poses_come_from_tf_or_from_the_joints(tmp_path, name, topics):
    times_s = np.arange(20) / 10
    messages = [*motion_of(topics, times_s), *[DESCRIPTION] * ("urdf" in topics)]
    result = rig.unpack(write_bag(tmp_path / name, messages), tmp_path / "out")
    assert (result.robot_frame, result.flange_frame, result.poses) == ("base_link", "tool0", 20)
    rows = assert_is_the_arm(tmp_path / "out/poses.csv")
    if "urdf" in topics:
        true_rad = [[*bags.angles_rad(time_s).values()][:3] for time_s in times_s]
        np.testing.assert_allclose(rows.joints_deg, np.degrees(true_rad), atol=1e-5)
        assert (tmp_path / "out/robot.urdf").read_text() == bags.URDF
    else:
        assert rows.joints_deg is None and "--robot" in result.notes[0]


@pytest.mark.parametrize("frame", ["base_link", "hand", "eye"])
def test_neither_the_images_frame_nor_a_tracked_tag_hides_the_flange(tmp_path, frame):
    messages = [*motion_of("tf", [0, 0.1]), ("/image", raw(START_S, RGB, "rgb8", frame))]
    if frame == "eye":
        messages.append(("/tf_static", transforms(0, [("tool0", "eye", np.eye(4))])))
        messages += [("/tf", transforms(at, [("eye", "tag", bags.tool2base(at))])) for at in (1, 2)]
    assert rig.unpack(write_bag(tmp_path / "a.bag", messages), tmp_path).flange_frame == "tool0"


def test_a_long_log_is_thinned_and_joints_alone_need_the_urdf(tmp_path, monkeypatch):
    monkeypatch.setattr(motion, "MAX_RECORDING_ROWS", 8)
    messages = [*motion_of("joints", np.arange(30) / 100), ("/image", raw(1, RGB, "rgb8"))]
    bag = write_bag(tmp_path / "a.bag", messages)
    assert "give --robot" in rig.unpack(bag, tmp_path).notes[0]
    (tmp_path / "arm.urdf").write_text(bags.URDF)
    assert "thinned" in rig.unpack(bag, tmp_path, tmp_path / "arm.urdf").notes[0]
    rows = assert_is_the_arm(tmp_path / "poses.csv")
    np.testing.assert_allclose(rows.time_s - START_S, np.arange(8) * 0.04, atol=1e-6)


def test_of_two_arms_the_user_names_one_and_any_base(tmp_path):
    turned = np.diag([-1.0, -1, 1, 1])
    messages = [
        *motion_of("tf", [0, 0.1]),
        ("/tf_static", transforms(0, [("base_link", "base", turned)])),
    ]
    for time_s in (0, 0.1):
        other = [(f"b_{a}", f"b_{b}", matrix) for a, b, matrix in bags.links(time_s)]
        messages.append(("/tf", transforms(START_S + time_s, other)))
    bag = write_bag(tmp_path / "a.bag", messages)
    with pytest.raises(InputError, match=r"b_hand, hand.*--flange-frame"):
        rig.unpack(bag, tmp_path / "out")
    assert [*tmp_path.iterdir()] == [bag]
    rig.unpack(bag, tmp_path, robot_frame="base", flange_frame="/tool0")
    found_mm = rig.read_recording(tmp_path / "poses.csv", cameras={}).position_mm[0]
    np.testing.assert_allclose(found_mm, 1000 * (turned @ bags.tool2base(0))[:3, 3], atol=1e-3)


def png(pixels):
    return cv2.imencode(".png", pixels)[1].tobytes()


GREY = RGB[..., 0].copy()
INVERSE = struct.pack("<iff", 0, 10100, -1009) + png(np.rint(1.01e7 / DEEP - 1009).astype("u2"))


@pytest.mark.parametrize(
    ("topic", "message", "expected"),
    [
        ("image_raw", raw(12.5, RGB, "rgb8", padding=3), RGB[..., ::-1]),
        ("image_raw", raw(12.5, np.dstack([RGB, GREY]), "bgra8"), RGB),
        ("image_raw", raw(12.5, DEEP.astype(">u2"), "mono16"), DEEP),
        ("image_raw", raw(12.5, np.dstack([RGB[..., 1], GREY]), "yuv422"), GREY),
        (
            "image_raw",
            raw(12.5, np.tile(np.uint8([[200, 100], [100, 40]]), (3, 4)), "bayer_rggb8"),
            110,
        ),
        ("image_raw/compressed", compressed(12.5, png(RGB), "bgr8; png compressed bgr8"), RGB),
        (
            "depth/image",
            raw(12.5, np.where(DEEP > 900, DEEP / 1e3, np.nan).astype("f4"), "32FC1"),
            DEEP * (DEEP > 900),
        ),
        (
            "depth/image/compressedDepth",
            compressed(12.5, bytes(12) + png(DEEP), "16UC1; compressedDepth"),
            DEEP,
        ),
        (
            "depth/image/compressedDepth",
            compressed(12.5, INVERSE, "32FC1; compressedDepth png"),
            DEEP,
        ),
    ],
)
def test_images_keep_their_pixels(tmp_path, topic, message, expected):
    rig.unpack(write_bag(tmp_path / "a.mcap", [(f"/front/{topic}", message)]), tmp_path)
    file = tmp_path / ("front_depth" if "depth" in topic else "front") / "12.500000000.png"
    np.testing.assert_array_equal(cv2.imread(str(file), cv2.IMREAD_UNCHANGED), expected)


def test_cameras_their_lenses_and_their_depths(tmp_path):
    stereo = np.array([9, 0, 4.5, 0, 0, 9, 2.5, 0, 0, 0, 1, 0.0])
    halved = camera_info(
        np.array([[20, 0, 12.5], [0, 22, 6.5], [0, 0, 1]]),
        (32, 24),
        binning_x=2,
        binning_y=2,
        roi={"x_offset": 4, "width": 16, "height": 12},
    )
    messages = {
        "/camera/color/image_raw": raw(1, RGB, "rgb8"),
        "/camera/color/image_raw/compressed": compressed(1, png(RGB), "png"),
        "/camera/color/image_rect": raw(1, RGB, "rgb8"),
        "/camera/color/camera_info": (SMALL[0], SMALL[1] | {"p": stereo, "d": [-0.2, 0, 0, 0, 0]}),
        "/camera/aligned_depth_to_color/image_raw": raw(1, DEEP, "16UC1"),
        "/camera/depth/image_rect_raw": raw(1, DEEP, "16UC1", "depth_frame"),
        "/../$(top)/image": raw(0, GREY, "mono8", "top"),
        "/../$(top)/camera_info": halved,
        "/thermal/image": raw(1, GREY, "nv24"),
    }
    result = rig.unpack(write_bag(tmp_path / "a.bag", messages.items()), out := tmp_path / "out")
    assert result.cameras == ["top", "camera_color", "camera_color_rect"]
    assert result.depth == {"camera_color": out / "camera_color_depth"}
    assert {*result.images} - {*result.cameras} == {"camera_color_depth", "camera_depth"}
    lenses = [rig.Lens(10, 11, 4, 3), rig.Lens(10, 11, 4, 3, -0.2), rig.Lens(9, 9, 4.5, 2.5)]
    assert [*map(rig.read_lens, result.lenses.values())] == lenses
    assert "'nv24'" in result.notes[0] and "without a stamp" in result.notes[1]
    names = result.cameras[1:]
    assert len(rig.detect([out / name for name in names], names).names) == 1


def test_only_earlier_output_is_replaced(tmp_path):
    for number in (1, 2):
        bag = write_bag(tmp_path / f"{number}.bag", [("/a/image", raw(number, RGB, "rgb8"))])
        rig.unpack(bag, tmp_path)
    assert [file.name for file in (tmp_path / "a").iterdir()] == ["2.000000000.png"]
    (tmp_path / "a/notes.txt").touch()
    with pytest.raises(InputError, match="in the way"):
        rig.unpack(bag, tmp_path)
    assert len([*(tmp_path / "a").iterdir()]) == 2


def test_what_is_no_usable_bag_is_named(tmp_path, monkeypatch):
    bag = write_bag(tmp_path / "a.bag", [DESCRIPTION, ("/joint_states", joint_state(1, {"a": 0}))])
    (tmp_path / "cut.bag").write_bytes(bag.read_bytes()[:-300])
    write_bag(tmp_path / "empty.bag", [("/chat", DESCRIPTION[1])])
    causes = {
        "a.bag": "no state of the joint 'wrist'",
        "cut.bag": "reindex",
        "empty.bag": "no images",
    }
    for name, cause in (causes | {".": "no ROS bag"}).items():
        with pytest.raises(InputError, match=cause):
            rig.unpack(tmp_path / name, tmp_path / "out")
    monkeypatch.setitem(sys.modules, "rosbags.highlevel", None)
    with pytest.raises(InputError, match="`ros` extra"):
        rig.unpack(bag, tmp_path / "out")
    assert len([*tmp_path.iterdir()]) == 3


@pytest.mark.parametrize("compression", ["bz2", "lz4"])
def test_a_bag_from_debians_rosbag(tmp_path, compression):
    python = ["/usr/bin/env", "-i", "PATH=/usr/bin", "python3", "-c"]
    if subprocess.run([*python, "import rosbag, sensor_msgs"], capture_output=True).returncode:
        pytest.skip("needs Debian's python3-rosbag and python3-sensor-msgs")
    subprocess.run([*python, DEBIAN_WRITER, tmp_path / "a.bag", compression, bags.URDF], check=True)
    result = rig.unpack(tmp_path / "a.bag", tmp_path, every=2)
    assert result.wrist == ["eye"] and rig.read_lens(tmp_path / "eye.yaml") == rig.Lens(5, 6, 1, 2)
    files = sorted((tmp_path / "eye").iterdir())
    assert [file.name for file in files] == ["12.000000000.png", "12.200000000.png"]
    assert cv2.imread(str(files[1]), 0).tolist() == [[0, 1, 2], [3, 4, 5]]
    rows = rig.read_recording(tmp_path / "poses.csv", cameras={})
    np.testing.assert_allclose(np.radians(rows.joints_deg[2]), [2, 0.2, 0.3])


def test_the_printed_commands_lead_from_a_bag_to_the_cameras_transform(tmp_path, run_psom):
    def as_pose(matrix):
        return Pose(matrix[:3, :3], 1000 * matrix[:3, 3])

    base2cam = pose([0, 0, 0], [0, 0, 650]) @ as_pose(bags.tool2base(3)).inverse()
    messages = [*motion_of("tf joints", np.arange(150) / 20, start_s=5), DESCRIPTION]
    for time_s in np.arange(0.22, 7.2, 0.45):
        image = photograph("charuco:7x5:30", base2cam @ as_pose(bags.tool2base(time_s)))[0]
        message = compressed(5 + time_s, png(image), "png", "front_optical_frame")
        messages.append(("/front/image_raw/compressed", message))
    messages.append(("/front/camera_info", camera_info(CAMERA, (640, 480))))
    messages.append(
        ("/tf_static", transforms(0, [("front_link", "front_optical_frame", np.eye(4))]))
    )
    ran = run_psom("unpack", write_bag(tmp_path / "a.mcap", messages), "-o", "my run", cwd=tmp_path)
    with_a_board = ran.stdout.partition("with your own board:\n")[2]
    commands = [shlex.split(line)[1:] for line in with_a_board.splitlines()]
    commands.append(["export", "rig.npz", "-o", ".", "--tf-static", "my run/tf_static.yaml"])
    assert [run_psom(*each, cwd=tmp_path).returncode for each in commands] == [0, 0, 0]
    node = ElementTree.parse(tmp_path / "cameras_ros1.launch").find("node").get("args").split()
    assert node[7:] == ["base_link", "front_link"]
    np.testing.assert_allclose(1000 * np.array(node[:3], float), base2cam.origin_mm, atol=1)
