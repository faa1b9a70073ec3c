"""The links and joints of a URDF file."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import numpy as np
from scipy.spatial.transform import Rotation

from psom.arrays import Floats
from psom.errors import InputError
from psom.rig.geometry.poses import Pose
from psom.rig.io.tables.options import MM_PER_UNIT

MAX_URDF_BYTES = 5_000_000

_ORIGIN = ("xyz", "rpy")


class Joint(NamedTuple):
    """`kind` is the URDF's type. At zero, the child link's frame is at `origin` in the parent's."""

    name: str
    kind: str
    parent: str
    origin: Pose
    axis: Floats

    def child2parent(self, values: Floats) -> Pose:
        """At positions in rad, or in m for a joint that slides."""
        motion = values[:, None] * self.axis
        if self.kind == "prismatic":
            return self.origin @ Pose.shift(MM_PER_UNIT["m"] * motion)
        xyzw = np.column_stack([np.outer(np.sin(values / 2), self.axis), np.cos(values / 2)])
        return self.origin @ Pose.from_quaternion(xyzw, 0 * motion)


def urdf_bytes(path: Path) -> bytes:
    if path.stat().st_size > MAX_URDF_BYTES:
        raise InputError(f"{path} is past the limit of {MAX_URDF_BYTES:,} bytes for a URDF.")
    return path.read_bytes()


class UrdfTree:
    """A file whose joints join its links into one tree, from the link `root`."""

    def __init__(self, path: Path, content: bytes) -> None:
        try:
            robot = ElementTree.fromstring(content.lstrip())
        except ElementTree.ParseError as error:
            raise InputError(f"{path} is not valid XML: {error}.") from None
        self.path, self.robot = path, robot
        if any("xacro" in each.tag for each in robot.iter()):
            raise self._fault("it is a xacro file; expand it first: xacro FILE > arm.urdf")
        self._links = {link.get("name", ""): link for link in robot.findall("link")}
        if robot.tag != "robot" or not self._links:
            raise self._fault("it is no URDF, which is a <robot> with links")
        self._joint_of = {self._end(each, "child"): each for each in robot.findall("joint")}
        self._children = defaultdict(list)
        for child, joint in self._joint_of.items():
            self._children[self._end(joint, "parent")].append(child)
        roots = [name for name in self._links if name not in self._joint_of]
        if len(roots) != 1 or len([*self._below(roots[0])]) != len(robot.findall("joint")) + 1:
            raise self._fault("its joints must join its links into one tree")
        self.root = roots[0]

    def joints(self) -> dict[str, Joint]:
        """By the link that each one moves."""
        return {
            child: Joint(
                joint.get("name", ""),
                joint.get("type", ""),
                self._end(joint, "parent"),
                self._origin(joint),
                np.zeros(3) if self._is_fixed(child) else self._axis(joint),
            )
            for child, joint in self._joint_of.items()
        }

    def _is_fixed(self, name: str) -> bool:
        return self._joint_of[name].get("type") == "fixed"

    def _below(self, name: str, fixed_only: bool = False) -> Iterator[str]:
        """This link and those that it carries, parents first."""
        waiting = [name]
        while waiting:
            yield (name := waiting.pop())
            waiting += [n for n in self._children[name] if not fixed_only or self._is_fixed(n)]

    def _axis(self, joint: Element) -> Floats:
        axis = self._numbers(joint.find("axis"), "xyz", 3, "1 0 0")
        if not axis.any():
            raise self._fault(f"joint {joint.get('name')} has an axis of length 0")
        return axis / np.linalg.norm(axis)

    def _origin(self, element: Element) -> Pose:
        xyz, rpy = (self._numbers(element.find("origin"), key, 3, "0 0 0") for key in _ORIGIN)
        return Pose(Rotation.from_euler("xyz", rpy).as_matrix(), MM_PER_UNIT["m"] * xyz)

    def _end(self, joint: Element, end: str) -> str:
        name = next((each.get("link") for each in joint.findall(end)), None)
        if name is None or name not in self._links:
            raise self._fault(f"the {end} of joint {joint.get('name')} is no link of the file")
        return name

    def _numbers(
        self, element: Element | None, key: str, count: int = 1, default: str = ""
    ) -> Floats:
        text = default if element is None else element.get(key, default)
        try:
            return np.asarray_chkfinite(text.split(), dtype=float).reshape(count)
        except ValueError:
            wanted = "a number" if count == 1 else f"{count} numbers"
            raise self._fault(f'{key}="{text[:80]}" should be {wanted}') from None

    def _fault(self, cause: str) -> InputError:
        return InputError(f"{self.path}: {cause}.")
