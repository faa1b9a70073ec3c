"""The launch file joins a driver's tree, by the rules of tf2 and in Debian's ROS 1 itself."""

import json
import shutil
import socket
import subprocess
from contextlib import contextmanager
from xml.etree import ElementTree

import numpy as np
import pytest
import yaml
from made_up_rigs import Rig, grid_mm
from scipy.spatial.transform import Rotation

from psom import InputError
from psom.rig import Calibration, export
from psom.rig.tripods.direct import direct

RIG = Rig(noise_px=0)
# A depth camera's driver: the colour sensor sits 15 mm beside the root, and is slightly turned.
DRIVER = [
    ("camera_link", "camera_color_frame", [-0.0003, 0.015, 0.0002], [0.003, -0.002, 0.004, 1.0]),
    ("camera_color_frame", "camera_color_optical_frame", [0, 0, 0], [-0.5, 0.5, -0.5, 0.5]),
    ("camera_link", "camera_depth_optical_frame", [0, 0, 0], [-0.5, 0.5, -0.5, 0.5]),
]
LEFT = {"left": "camera_color_optical_frame"}
NAMED = {"robot_frame": "base_link", "optical_frames": LEFT}
AT_REST = [0, 0, 0], [0, 0, 0, 1]
ASIDE = [0.1, -0.2, 0.3], [0.0, 0.6, 0.0, 0.8]
MOCK_DRIVER = """
import json, sys, rospy, tf2_ros
from geometry_msgs.msg import Quaternion, Transform, TransformStamped, Vector3
from std_msgs.msg import Header
rospy.init_node("driver")
broadcaster = tf2_ros.StaticTransformBroadcaster()
broadcaster.sendTransform([
    TransformStamped(Header(frame_id=parent), child, Transform(Vector3(*xyz), Quaternion(*xyzw)))
    for parent, child, xyz, xyzw in json.loads(sys.argv[1])
])
rospy.spin()
"""
LISTENER = """
import rospy, tf2_ros
rospy.init_node("listener")
tree = tf2_ros.Buffer()
listener = tf2_ros.TransformListener(tree)
for frame in ("camera_depth_optical_frame", "camera_color_optical_frame"):
    found = tree.lookup_transform("base_link", frame, rospy.Time(), rospy.Duration(30)).transform
print(found)
"""


@pytest.fixture(scope="module")
def model():
    skill = direct(RIG.record(grid_mm()))
    return Calibration(skill.lattice, skill.weights, cameras=RIG.cameras)


def echo(folder, links):
    def message(parent, child, xyz, xyzw):
        pose = {"translation": dict(zip("xyz", xyz, strict=True))}
        pose["rotation"] = dict(zip("xyzw", xyzw, strict=True))
        entry = {"header": {"frame_id": parent}, "child_frame_id": child, "transform": pose}
        return yaml.safe_dump({"transforms": [entry]}) + "---\n"

    (folder / "tf.yaml").write_text("".join(message(*link) for link in links))
    return folder / "tf.yaml"


def assert_is_the_left_camera(xyz_m, rotation):
    np.testing.assert_allclose(1000 * np.array(xyz_m), RIG.cameras["left"].centre_mm, atol=1e-3)
    np.testing.assert_allclose(rotation.as_matrix().T, RIG.cameras["left"].world2cam, atol=1e-6)


def published(result):
    """The launch file's transforms, in the form of `DRIVER`."""
    nodes = (node.get("args").split() for node in ElementTree.parse(result.files[-2]).iter("node"))
    return [
        (*words[7:], np.array(words[:3], float), np.array(words[3:7], float)) for words in nodes
    ]


def looked_up(links, frame):
    """A frame's pose at the top of its tree. Of two links to one child, the later counts."""
    tree = {child: (parent, *pose) for parent, child, *pose in links}
    xyz, rotation = np.zeros(3), Rotation.identity()
    while frame in tree:
        frame, step, xyzw = tree[frame]
        xyz, rotation = (
            step + Rotation.from_quat(xyzw).apply(xyz),
            Rotation.from_quat(xyzw) * rotation,
        )
    return xyz, rotation


def left_in_base(links):
    (base, turn), (xyz, rotation) = (looked_up(links, at) for at in ("base_link", LEFT["left"]))
    return turn.inv().apply(xyz - base), turn.inv() * rotation


@pytest.mark.parametrize("earlier", [None, "base_link", "world", "table"])
def test_the_drivers_root_moves_and_nothing_else(model, tmp_path, earlier):
    links = [*DRIVER, ("world", "base_link", *ASIDE), ("world", "table", [1, 0, 0], [0, 1, 0, 0])]
    links += [(earlier, "camera_link", *ASIDE)] * bool(earlier)
    result = export(model, tmp_path, tf_static=echo(tmp_path, links), **NAMED)
    assert published(result)[0][:2] == (earlier or "base_link", "camera_link")
    assert_is_the_left_camera(*left_in_base(links + published(result)))
    assert ("First stop" in result.notes[-1]) == bool(earlier)


def test_a_root_of_another_name_is_the_users_to_give(model, tmp_path):
    links = [("housing", *link[1:]) if link[0] == "camera_link" else link for link in DRIVER]
    file = echo(tmp_path, links)
    assert "--driver-frame" in "".join(export(model, tmp_path, tf_static=file, **NAMED).notes)
    assert not [*tmp_path.glob("*launch*")]
    result = export(model, tmp_path, tf_static=file, driver_frames={"left": "housing"}, **NAMED)
    assert_is_the_left_camera(*left_in_base(links + published(result)))


@pytest.mark.parametrize(
    ("links", "named", "cause"),
    [
        (DRIVER, {"optical_frames": LEFT}, "give --robot-frame"),
        ([*DRIVER, ("panda_hand", "camera_link", *ASIDE)], NAMED, "two parents"),
        (
            [("left_link", "left_optical_frame", *ASIDE)],
            {"robot_frame": "base_link"},
            "--optical-frame left=left_optical_frame",
        ),
    ],
)
def test_without_a_sure_frame_all_else_is_written(model, tmp_path, links, named, cause):
    (tmp_path / "cameras_ros1.launch").write_text("earlier")
    result = export(model, tmp_path, tf_static=echo(tmp_path, links), **named)
    assert len(result.files) == 6 and not result.doubts
    assert cause in "".join(result.notes) and "an earlier export" in "".join(result.notes)


@pytest.mark.parametrize(
    ("links", "frames", "cause"),
    [
        (DRIVER, {"left": "camera_colour_optical_frame"}, "Did you mean 'camera_color_optical"),
        (DRIVER, {"top": "camera_color_frame"}, "Unknown camera 'top'"),
        (DRIVER, LEFT | {"right": "camera_depth_optical_frame"}, "both hang on 'camera_link'"),
        ([*DRIVER, ("camera_color_frame", "camera_link", *AT_REST)], LEFT, "form a loop"),
        (
            [*DRIVER, *(('a"/><b', frame, *AT_REST) for frame in ("camera_link", "base_link"))],
            LEFT,
            "no ROS frame name",
        ),
        ([("world", "base_link", *AT_REST)], {"left": "world"}, "a frame of the robot"),
        ([("a", "b", [0, 0, 0], [0, 0, 0, 0])], LEFT, "no pose"),
        ([], LEFT, "has no transforms"),
    ],
)
def test_what_cannot_join_is_refused(model, tmp_path, links, frames, cause):
    file, out = echo(tmp_path, links), tmp_path / "out"
    with pytest.raises(InputError, match=cause):
        export(model, out, robot_frame="base_link", tf_static=file, optical_frames=frames)
    assert not out.exists()


@pytest.mark.skipif(
    not (
        all(
            map(
                shutil.which,
                ["roslaunch", "rostopic", "/usr/lib/tf2_ros/static_transform_publisher"],
            )
        )
    ),
    reason="needs Debian's python3-roslaunch, python3-rostopic, python3-tf2-ros and tf2-tools",
)
def test_tf2_finds_the_optical_frame_where_the_model_has_it(model, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    env = {"PATH": "/usr/bin:/bin", "HOME": str(tmp_path), "ROS_IP": "127.0.0.1"}
    env["ROS_MASTER_URI"] = f"http://127.0.0.1:{port}"

    @contextmanager
    def running(*command):
        with subprocess.Popen(command, env=env, stdout=subprocess.DEVNULL) as process:
            try:
                yield
            finally:
                process.terminate()

    def output(*command):
        return subprocess.check_output(command, env=env, text=True, timeout=90)

    with (
        running("rosmaster", "--core", "-p", str(port)),
        running("python3", "-c", MOCK_DRIVER, json.dumps(DRIVER)),
    ):
        output(
            "python3",
            "-c",
            "import rospy; rospy.init_node('core'); rospy.set_param('/run_id', 'a')",
        )
        (tmp_path / "tf.yaml").write_text(output("rostopic", "echo", "-n1", "/tf_static"))
        export(model, tmp_path, tf_static=tmp_path / "tf.yaml", **NAMED)
        with running("roslaunch", "--skip-log-check", tmp_path / "cameras_ros1.launch"):
            found = yaml.load(output("python3", "-c", LISTENER), yaml.BaseLoader)
    xyz, xyzw = ([float(value) for value in part.values()] for part in found.values())
    assert_is_the_left_camera(xyz, Rotation.from_quat(xyzw))
