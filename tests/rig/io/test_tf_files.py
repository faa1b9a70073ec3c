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
AT_REST = [0, 0, 0], [0, 0, 0, 1]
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


@pytest.mark.parametrize("earlier", [None, "base_link", "world"])
def test_the_pose_goes_to_the_drivers_root(model, tmp_path, earlier):
    others = [("world", "base_link", *AT_REST)] + [(earlier, "camera_link", *AT_REST)] * bool(
        earlier
    )
    result = export(model, tmp_path, tf_static=echo(tmp_path, DRIVER + others), optical_frames=LEFT)
    *pose, parent, child = ElementTree.parse(result.files[-2]).find("node").get("args").split()
    assert (parent, child) == ("base_link", "camera_link")
    xyz, rotation = np.array(pose[:3], float), Rotation.from_quat(np.array(pose[3:], float))
    for _, _, step, xyzw in DRIVER[:2]:
        xyz, rotation = xyz + rotation.apply(step), rotation * Rotation.from_quat(xyzw)
    assert_is_the_left_camera(xyz, rotation)
    assert ("First stop" in result.notes[-1]) == bool(earlier)


@pytest.mark.parametrize(
    ("links", "frames", "cause"),
    [
        (DRIVER, {"left": "camera_colour_optical_frame"}, "Did you mean 'camera_color_optical"),
        (DRIVER, {"top": "camera_color_frame"}, "Unknown camera 'top'"),
        (DRIVER, LEFT | {"right": "camera_depth_optical_frame"}, "both hang on 'camera_link'"),
        ([*DRIVER, ("camera_color_frame", "camera_link", *AT_REST)], LEFT, "form a loop"),
        ([*DRIVER, ('a"/><b', "camera_link", *AT_REST)], LEFT, "no ROS frame name"),
        ([("a", "b", [0, 0, 0], [0, 0, 0, 0])], LEFT, "no pose"),
        ([], LEFT, "has no transforms"),
    ],
)
def test_what_cannot_join_is_refused(model, tmp_path, links, frames, cause):
    with pytest.raises(InputError, match=cause):
        export(model, tmp_path / "out", tf_static=echo(tmp_path, links), optical_frames=frames)
    assert not (tmp_path / "out").exists()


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
        export(model, tmp_path, tf_static=tmp_path / "tf.yaml", optical_frames=LEFT)
        with running("roslaunch", "--skip-log-check", tmp_path / "cameras_ros1.launch"):
            found = yaml.load(output("python3", "-c", LISTENER), yaml.BaseLoader)
    xyz, xyzw = ([float(value) for value in part.values()] for part in found.values())
    assert_is_the_left_camera(xyz, Rotation.from_quat(xyzw))
