"""The arm in a URDF file: the joints from its root to its flange, and where its meshes are."""

import os
import re
from functools import cached_property
from pathlib import Path
from typing import NamedTuple
from xml.etree.ElementTree import Element

import numpy as np

from psom.errors import InputError, unknown_name
from psom.rig.geometry.poses import Pose
from psom.rig.io.urdf import UrdfTree

MAX_ARM_JOINTS = 12

_JOINT_TYPES = ("revolute", "continuous", "prismatic")
_IN_A_PACKAGE = re.compile(r"(?:package|model)://([^/]+)/(.*)")


class Mount(NamedTuple):
    """The link of the chain that carries a URDF link, and where.

    `is_rigid` is False beyond a joint off the chain, such as a finger's, which is taken at zero.
    """

    link: int
    part2link: Pose
    is_rigid: bool = True


class UrdfArm(UrdfTree):
    """Link 0 of its chain is the world, and link n is what the n-th of `chain_joints` moves.

    Attributes:
        flange: the name of the link at the arm's end.
        mounts: by the name of each link in the file.
        joint2parent: (joints,), each joint at zero in the link before it.
    """

    def __init__(self, path: Path, content: bytes, flange: str, root2world: Pose) -> None:
        super().__init__(path, content)
        self.flange = flange or self._last_link()
        if self.flange not in self._links:
            raise InputError(f"{path}: {unknown_name('link', flange, self._links)}")
        self.chain_joints = joints = self._joints_up_to(self.flange)
        self.joint_names = tuple(joint.get("name", "") for joint in joints)
        self.axes = np.array([self._axis(joint) for joint in joints])
        self.slides = np.array([joint.get("type") == "prismatic" for joint in joints])
        self.mounts, joint2parent = {self.root: Mount(0, root2world)}, []
        for name in [*self._below(self.root)][1:]:
            joint = self._joint_of[name]
            link, parent2link, is_rigid = self.mounts[self._end(joint, "parent")]
            is_rigid = is_rigid and self._is_fixed(name)
            self.mounts[name] = Mount(link, parent2link @ self._origin(joint), is_rigid)
            if joint in joints:
                joint2parent.append(self.mounts[name].part2link)
                self.mounts[name] = Mount(link + 1, Pose.shift(np.zeros(3)))
        self.joint2parent = Pose.stack(joint2parent)

    def mesh_path(self, mesh: Element) -> Path | None:
        written = mesh.get("filename", "").removeprefix("file://")
        paths = [self.path.parent / written]
        if found := _IN_A_PACKAGE.match(written):
            paths = [folder / found[2] for folder in self._folders_of(found[1])]
        return next(filter(Path.is_file, paths), None)

    def _found_mesh(self, mesh: Element) -> Path:
        if path := self.mesh_path(mesh):
            return path
        cause = f"the mesh {mesh.get('filename')} was not found"
        if found := _IN_A_PACKAGE.match(mesh.get("filename", "")):
            cause += f". Put the folder {found[1]} beside the URDF, or on ROS_PACKAGE_PATH"
        raise self._fault(cause)

    def _folders_of(self, package: str) -> list[Path]:
        """Where a ROS package may be. Only a file's sole package may be in a folder of any name."""
        above = [*self.path.resolve().parents]
        ros_1, ros_2 = (
            [Path(each) for each in os.environ.get(name, "").split(os.pathsep) if each]
            for name in ("ROS_PACKAGE_PATH", "AMENT_PREFIX_PATH")
        )
        folders = [each / package for each in (*above, *ros_1, *(at / "share" for at in ros_2))]
        names = {folder: _package_name(folder) for folder in (*above, *ros_1)}
        folders += [folder for folder, name in names.items() if name == package]
        if self._packages == {package} and not any(names[folder] for folder in above):
            folders += above
        return folders

    @cached_property
    def _packages(self) -> set[str]:
        found = (_IN_A_PACKAGE.match(mesh.get("filename", "")) for mesh in self.robot.iter("mesh"))
        return {each[1] for each in found if each}

    def _last_link(self) -> str:
        """The file's last link on the arm's end, which is where moving joints end or fork."""
        name = end = self.root
        while len(onward := [each for each in self._children[name] if self._moves(each)]) == 1:
            if self._is_jaw(name := onward[0]):
                break
            end = end if self._is_fixed(name) else name
        rigid = set(self._below(end, fixed_only=True))
        return [each for each in self._links if each in rigid][-1]

    def _is_jaw(self, name: str) -> bool:
        """A lone jaw is no fork, so only its name or its joint's tells it from a wrist."""
        words = f"{name.replace('gripper', '')} {self._joint_of[name].get('name')}"
        is_last = not any(map(self._moves, self._children[name]))
        return is_last and bool(re.search("jaw|finger|gripper", words, re.IGNORECASE))

    def _moves(self, name: str) -> bool:
        return not all(map(self._is_fixed, self._below(name)))

    def _joints_up_to(self, name: str) -> list[Element]:
        joints: list[Element] = []
        while (joint := self._joint_of.get(name)) is not None:
            if not self._is_fixed(name):
                if joint.get("type") not in _JOINT_TYPES or joint.find("mimic") is not None:
                    raise self._fault(f"joint {joint.get('name')} must turn or slide by itself")
                joints.insert(0, joint)
            name = self._end(joint, "parent")
        if not 1 <= len(joints) <= MAX_ARM_JOINTS:
            raise self._fault(
                f"{len(joints)} joints move the link {self.flange}, not 1 to {MAX_ARM_JOINTS}. The "
                "file must hold one arm; in a simulated cell, robot.flange may name its end instead"
            )
        return joints


def _package_name(folder: Path) -> str:
    manifest = folder / "package.xml"
    found = manifest.is_file() and re.search(rb"<name>\s*(\S+?)\s*</name>", manifest.read_bytes())
    return found[1].decode(errors="replace") if found else ""
