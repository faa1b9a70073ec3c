"""A made-up arm of three joints, and its messages in a ROS 1 or ROS 2 bag."""

import numpy as np
from rosbags import rosbag1, rosbag2
from rosbags.interfaces import Nodetype
from rosbags.typesys import Stores, get_types_from_msg, get_typestore
from scipy.spatial.transform import Rotation

# The name, the parent and child links, the origin in m and rad, and the axis.
JOINTS = [
    ("pan", "base_link", "upper", [0, 0, 0.3], [0, 0, 0.4], [0, 0, 1]),
    ("elbow", "upper", "fore", [0.3, 0, 0.1], [0.2, 0, 0], [0, 1, 0]),
    ("wrist", "fore", "hand", [0.2, 0.05, 0], [0, -0.3, 0.1], [1, 0, 0]),
    ("flange", "hand", "tool0", [0.05, 0, 0], [0, 1.5, 0], None),
    ("left", "hand", "left_finger", [0.1, 0.02, 0], [0, 0, 0], [0, 0, 1]),
    ("right", "hand", "right_finger", [0.1, -0.02, 0], [0, 0, 0], [0, 0, 1]),
]
URDF = "<robot name='arm'><link name='base_link'/>{}</robot>".format(
    "".join(
        f"<link name='{child}'/><joint name='{name}' type='{'continuous' if axis else 'fixed'}'>"
        f"<parent link='{parent}'/><child link='{child}'/>"
        "<origin xyz='{} {} {}' rpy='{} {} {}'/>".format(*xyz, *rpy)
        + ("<axis xyz='{} {} {}'/>".format(*axis) if axis else "")
        + "</joint>"
        for name, parent, child, xyz, rpy, axis in JOINTS
    )
)


def angles_rad(time_s):
    swing = np.sin(np.array([0.9, 1.3, 1.9]) * time_s + [0, 1, 2]) * [0.15, 0.2, 0.5]
    return dict(zip(["pan", "elbow", "wrist", "left", "right"], [*swing, 0, 0], strict=True))


def links(time_s):
    """Each joint's parent, child and matrix in m."""
    for name, parent, child, xyz, rpy, axis in JOINTS:
        matrix, turn = np.eye(4), np.multiply(axis or [0, 0, 0], angles_rad(time_s).get(name, 0))
        matrix[:3, :3] = (Rotation.from_euler("xyz", rpy) * Rotation.from_rotvec(turn)).as_matrix()
        matrix[:3, 3] = xyz
        yield parent, child, matrix


def tool2base(time_s):
    return np.linalg.multi_dot([matrix for *_, matrix in links(time_s)][:4])


def header(time_s, frame=""):
    seconds, nanoseconds = divmod(round(time_s * 1e3) * 10**6, 10**9)
    return {"stamp": {"sec": seconds, "nanosec": nanoseconds}, "frame_id": frame}


def transforms(time_s, edges):
    def entry(parent, child, matrix):
        xyzw = Rotation.from_matrix(matrix[:3, :3]).as_quat().tolist()
        pose = {"translation": dict(zip("xyz", matrix[:3, 3].tolist(), strict=True))}
        pose["rotation"] = dict(zip("xyzw", xyzw, strict=True))
        return {"header": header(time_s, parent), "child_frame_id": child, "transform": pose}

    return "tf2_msgs/msg/TFMessage", {"transforms": [entry(*edge) for edge in edges]}


def joint_state(time_s, angles):
    names = sorted(angles)  # As some drivers list them.
    fields = {"header": header(time_s), "name": names, "position": [angles[at] for at in names]}
    return "sensor_msgs/msg/JointState", fields


def raw(time_s, pixels, encoding, frame="cam_optical_frame", padding=0):
    rows = np.pad(pixels.reshape(len(pixels), -1).view(np.uint8), [(0, 0), (0, padding)])
    fields = {"header": header(time_s, frame), "encoding": encoding, "data": rows.ravel()}
    fields |= {"height": len(pixels), "width": pixels.shape[1], "step": rows.shape[1]}
    return "sensor_msgs/msg/Image", fields | {"is_bigendian": int(pixels.dtype.byteorder == ">")}


def compressed(time_s, content, form, frame="cam_optical_frame"):
    fields = {"header": header(time_s, frame), "format": form, "data": np.frombuffer(content, "u1")}
    return "sensor_msgs/msg/CompressedImage", fields


def camera_info(matrix, size, **more):
    fields = {"k": np.ravel(matrix), "p": (matrix @ np.eye(3, 4)).ravel(), "d": np.zeros(5)}
    fields |= {"width": size[0], "height": size[1], "distortion_model": "plumb_bob"}
    return "sensor_msgs/msg/CameraInfo", fields | more


def write_bag(path, messages):
    """Pairs of a topic and a message. The suffix .bag, .mcap or .sqlite3 says which kind of bag."""
    is_first = path.suffix == ".bag"
    store = get_typestore(Stores.ROS1_NOETIC if is_first else Stores.ROS2_HUMBLE)
    if is_first:
        text = "geometry_msgs/TransformStamped[] transforms"
        store.register(get_types_from_msg(text, "tf2_msgs/msg/TFMessage"))
        writer, serialize = rosbag1.Writer(path), store.serialize_ros1
    else:
        plugin = rosbag2.StoragePlugin[path.suffix[1:].upper()]
        writer = rosbag2.Writer(path, version=9, storage_plugin=plugin)
        serialize = store.serialize_cdr
    with writer:
        topics = {}
        for number, (topic, (kind, fields)) in enumerate(messages):
            if topic not in topics:
                topics[topic] = writer.add_connection(topic, kind, typestore=store)
            # The time of recording is far from the headers', which are the ones that count.
            writer.write(
                topics[topic], 10**18 + number, serialize(_built(store, kind, fields), kind)
            )
    return path


def _built(store, kind, fields):
    """A message whose other fields are zero or empty."""
    values = {}
    for name, (node, detail) in store.fielddefs[kind][1]:
        given = fields.get(name.lower())
        if node == Nodetype.NAME:
            given = _built(store, detail, given or {})
        elif node == Nodetype.BASE:
            given = given or ("" if detail[0] == "string" else 0)
        elif detail[0][0] == Nodetype.NAME:
            given = [_built(store, detail[0][1], each) for each in given]
        elif (number := detail[0][1][0]) != "string":
            given = np.array([0] * detail[1] if given is None else given, number)
        values[name] = given
    return store.types[kind](**values)
