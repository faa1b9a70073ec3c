"""Static transforms for ROS's tf2, and how they join the tree of a camera's driver."""

import re
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple, Protocol

import numpy as np
import yaml

from psom.arrays import Floats
from psom.errors import InputError
from psom.files import PathLike
from psom.rig.geometry.poses import Pose
from psom.rig.io.documents import documents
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


class HasParent(Protocol):
    @property
    def parent(self) -> str: ...


class Frames(NamedTuple):
    """What a file says of a robot's frames. Only one from `unpack` has more than the tree.

    Attributes:
        tree: each frame's static link to its parent.
        robot_frame, flange_frame: the two frames between which the poses were recorded.
        optical_frames: by camera, the frame of its images.
    """

    tree: Mapping[str, Link] = {}
    robot_frame: str | None = None
    flange_frame: str | None = None
    optical_frames: Mapping[str, str] = {}


class UnplacedError(InputError):
    """A link cannot be published without a guess, or without giving a frame a second parent."""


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


def read_frames(path: PathLike) -> Frames:
    """From an echo of /tf_static in ROS 1 or 2, or from the file that `frames_yaml` gives."""
    tree, named = {}, dict[str, Any]()
    for message in (each for each in documents(path) if isinstance(each, dict)):
        try:
            named |= {key: str(message[key]) for key in Frames._fields[1:3] if message.get(key)}
            if optical := message.get("optical_frames"):
                named["optical_frames"] = {name: str(frame) for name, frame in optical.items()}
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
    if not tree and not named:
        raise InputError(f"{path} has no transforms. Save `rostopic echo /tf_static` into it.")
    return Frames(tree, **named)


def frames_yaml(frames: Frames) -> str:
    """As an echo of /tf_static, after the names that are known."""
    transforms = [
        {
            "header": {"frame_id": parent},
            "child_frame_id": child,
            "transform": {
                "translation": _by_axis(pose.translation_mm / MM_PER_UNIT["m"]),
                "rotation": _by_axis(pose.quaternion),
            },
        }
        for parent, child, pose in frames.tree.values()
    ]
    named = {key: value for key, value in frames._asdict().items() if value and key != "tree"}
    return yaml.safe_dump(named | {"transforms": transforms}, sort_keys=False)


def _by_axis(values: Floats) -> dict[str, float]:
    return dict(zip("xyzw", values.tolist(), strict=False))


def to_driver(
    link: Link, tree: Mapping[str, Link], driver_frame: str | None, robot_frames: Collection[str]
) -> Link:
    """The link to a driver's root frame that leaves the child where this one puts it.

    Unless it is named, the root is that of `driver_roots`.
    """
    above = lineage(link.child, tree)
    robot = {frame for start in robot_frames for frame in lineage(start, tree)}
    if driver_frame is None:
        roots = [frame for frame in driver_roots(above) if frame not in robot]
        if len(above) > 1 and not roots:
            raise UnplacedError(
                f"which of {', '.join(above)} is the root of the camera's driver is not known. "
                "Give --driver-frame CAMERA=FRAME"
            )
        driver_frame = [*roots, link.child][0]
    if driver_frame not in above:
        raise InputError(
            f"The driver's frame {driver_frame!r} is not above {link.child!r}. Choose one of: "
            f"{', '.join(above)}."
        )
    if driver_frame in robot:
        raise InputError(f"{driver_frame!r} is a frame of the robot, not of a camera.")
    driver2child = _to_top(link.child, tree).inverse() @ _to_top(driver_frame, tree)
    return Link(link.parent, frame_name(driver_frame), link.child2parent @ driver2child)


def driver_roots(above: list[str]) -> list[str]:
    """Each NAME_link in the lineage of a frame NAME_..., as ROS's drivers call their roots.

    Any other frame above a camera may be a hand or a table.
    """
    return [at for at in above if at.endswith("_link") and above[0].startswith(at[: -len("link")])]


def in_place(link: Link, tree: Mapping[str, Link]) -> Link:
    """The same pose from the parent that the child has already, as it can have only one."""
    if link.child not in tree:
        return link
    parent = tree[link.child].parent
    if lineage(parent, tree)[-1] != lineage(link.parent, tree)[-1]:
        raise UnplacedError(
            f"{link.child!r} would have two parents: it hangs on {parent!r}, which no static "
            f"transform ties to {link.parent!r}. Stop what publishes it there, and save /tf_static "
            "again"
        )
    given2own = _to_top(parent, tree).inverse() @ _to_top(link.parent, tree)
    return Link(frame_name(parent), link.child, given2own @ link.child2parent)


def lineage(frame: str, tree: Mapping[str, HasParent]) -> list[str]:
    """The frame, its parent, and so on."""
    frames = [frame]
    while frames[-1] in tree:
        frames.append(tree[frames[-1]].parent)
        if len(frames) > len(tree) + 1:
            raise InputError(f"The transforms above {frame!r} form a loop.")
    return frames


def _to_top(frame: str, tree: Mapping[str, Link]) -> Pose:
    frame2top = Pose.shift(np.zeros(3))
    for child in lineage(frame, tree)[:-1]:
        frame2top = tree[child].child2parent @ frame2top
    return frame2top
