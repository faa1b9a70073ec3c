"""Static transforms for ROS's tf2, and how they join the tree of a camera's driver."""

import re
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from psom.errors import InputError, unknown_name
from psom.files import PathLike
from psom.rig.geometry.poses import Pose
from psom.rig.io.camera_files import yaml_messages
from psom.rig.io.tables.options import MM_PER_UNIT

_FRAME_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_/.-]*")
_LAUNCH = """\
<?xml version="1.0"?>
<!-- In metres: p_parent = R(q) * p_child + (x, y, z).
     An optical frame has x to the right, y down and z forward. -->
<launch>
{nodes}
</launch>
"""
_NODES = {
    1: '  <node pkg="tf2_ros" type="static_transform_publisher" name="{name}_transform"\n'
    '        args="{} {} {} {} {} {} {} {parent} {child}"/>',
    2: '  <node pkg="tf2_ros" exec="static_transform_publisher" name="{name}_transform"\n'
    '        args="--x {} --y {} --z {} --qx {} --qy {} --qz {} --qw {} '
    '--frame-id {parent} --child-frame-id {child}"/>',
}


class Link(NamedTuple):
    parent: str
    child: str
    child2parent: Pose


def frame_name(name: str) -> str:
    """Without the leading slash that tf2 drops. Nothing in it can break out of a launch file."""
    if not _FRAME_NAME.fullmatch(name.removeprefix("/")):
        raise InputError(f"{name!r} is no ROS frame name: use letters, digits, _ and /.")
    return name.removeprefix("/")


def launch(links: Mapping[str, Link], ros_version: int) -> str:
    """A launch file with a node of each name, which publishes its link."""
    nodes = []
    for name, (parent, child, pose) in links.items():
        numbers = (f"{x:.9f}" for x in (*pose.translation_mm / MM_PER_UNIT["m"], *pose.quaternion))
        nodes.append(_NODES[ros_version].format(*numbers, name=name, parent=parent, child=child))
    return _LAUNCH.format(nodes="\n".join(nodes))


def read_tree(path: PathLike) -> dict[str, Link]:
    """Each frame's link to its parent, from an echo of /tf_static in ROS 1 or 2."""
    tree = {}
    for message in yaml_messages(path):
        try:
            for entry in message.get("transforms", ()):
                names = entry["header"]["frame_id"], entry["child_frame_id"]
                xyz_m = np.array([float(entry["transform"]["translation"][a]) for a in "xyz"])
                xyzw = np.array([float(entry["transform"]["rotation"][a]) for a in "xyzw"])
                if not (np.isfinite([*xyz_m, *xyzw]).all() and xyzw.any()):
                    raise ValueError
                parent, child = (name.removeprefix("/") for name in names)
                pose = Pose.from_quaternion(xyzw, MM_PER_UNIT["m"] * xyz_m)
                tree[child] = Link(parent, child, pose)
        except (AttributeError, KeyError, TypeError, ValueError):
            raise InputError(f"{path} has a transform that is incomplete or no pose.") from None
    if not tree:
        raise InputError(f"{path} has no transforms. Save `rostopic echo /tf_static` into it.")
    return tree


def to_root(link: Link, tree: Mapping[str, Link], robot_frames: tuple[str, ...]) -> Link:
    """The link to the root of the driver's frames that leaves the child where this one puts it.

    The root is the child's last ancestor that is no part of the robot's own tree.
    """
    if link.child not in tree:
        raise unknown_name("frame", link.child, tree)
    robot = {frame for start in robot_frames for frame in _lineage(start, tree)}
    if link.child in robot:
        raise InputError(f"{link.child!r} is a frame of the robot, not of a camera.")
    for above in _lineage(link.child, tree)[1:]:
        if above in robot:
            break
        pose = link.child2parent @ tree[link.child].child2parent.inverse()
        link = Link(link.parent, frame_name(above), pose)
    return link


def _lineage(frame: str, tree: Mapping[str, Link]) -> list[str]:
    frames = [frame]
    while frames[-1] in tree:
        frames.append(tree[frames[-1]].parent)
        if len(frames) > len(tree) + 1:
            raise InputError(f"The transforms above {frame!r} form a loop.")
    return frames
