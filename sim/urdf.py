"""Reading an arm from a URDF file: the chain from its base to its flange, and its shapes."""

import hashlib
import re
from functools import cached_property, lru_cache
from importlib.resources import files
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import numpy as np

from psom.arrays import Floats
from psom.errors import InputError, unknown_name
from psom.rig.geometry.poses import Pose
from psom.rig.io.urdf import UrdfTree, urdf_bytes
from psom.sim.bullet import METRES_PER_MM, data_folder
from psom.sim.chain import SerialChain
from psom.sim.convex import CUBE_CORNERS, Convex
from psom.sim.meshes import CYLINDER, SPHERE, mesh_points
from psom.sim.sections import PUMA_NAME, RobotSettings

MAX_JOINTS = 12

PUMA_FOLDER = Path(str(files("psom.assets").joinpath("puma560")))
_JOINT_TYPES = ("revolute", "continuous", "prismatic")
_ENDS = ("lower", "upper")


class Mount(NamedTuple):
    """The link of the chain that carries a URDF link, and where."""

    link: int
    part2link: Pose


class Part(NamedTuple):
    """One shape of the URDF link `name`, in the frame of the chain's link that carries it."""

    name: str
    link: int
    solid: Convex


def load_urdf(robot: RobotSettings) -> "Urdf":
    """The arm that the settings name. Raises InputError if the file cannot give one."""
    path = Path(robot.urdf)
    if robot.urdf == PUMA_NAME:
        path = PUMA_FOLDER / "puma560.urdf"
    elif not path.is_absolute():
        path = data_folder(f"{robot.urdf} is not beside the cell file, and looking further") / path
    if not path.is_file():
        raise InputError(f"{robot.urdf} is no file beside the cell file, nor in pybullet_data.")
    return _parsed(path, urdf_bytes(path), robot.flange, robot.base_mm)


@lru_cache(maxsize=8)
def _parsed(path: Path, content: bytes, flange: str, base_mm: tuple[float, ...]) -> "Urdf":
    return Urdf(path, content, flange, np.array(base_mm))


class Urdf(UrdfTree):
    """An arm's file, stood at `base_mm`. Joints off the chain, such as a gripper's, stay at zero.

    Attributes:
        joint_names: of the chain's joints, from the base on.
        mounts: by the name of each link in the file.
    """

    def __init__(self, path: Path, content: bytes, flange: str, base_mm: Floats) -> None:
        super().__init__(path, content)
        self.flange = flange or self._last_link(self.root)
        if self.flange not in self._links:
            raise InputError(f"{path}: {unknown_name('link', flange, self._links)}")
        joints = self._joints_up_to(self.flange)
        self.joint_names = tuple(joint.get("name", "") for joint in joints)
        self.mounts = {self.root: Mount(0, Pose.shift(base_mm))}
        self.chain = self._chain(self.root, joints)

    @cached_property
    def parts(self) -> tuple[Part, ...]:
        """Each link's collision shapes, or its visual ones if it has none."""
        parts = []
        for name, link in self._links.items():
            mount = self.mounts[name]
            for shape in link.findall("collision") or link.findall("visual"):
                shape2link = mount.part2link @ self._origin(shape)
                points_mm = shape2link.apply(self._surface_m(shape) / METRES_PER_MM)
                parts.append(Part(name, mount.link, Convex(points_mm)))
        return tuple(parts)

    @cached_property
    def digest(self) -> str:
        """Changes with the file and its shapes, so that stored results can be keyed by it."""
        shapes = b"".join(part.solid.vertices_mm.round(3).tobytes() for part in self.parts)
        return hashlib.sha256(ElementTree.tostring(self.robot) + shapes).hexdigest()[:12]

    def mesh_path(self, mesh: Element) -> Path | None:
        """A mesh's file. That of a ROS package is sought in the folders above the URDF."""
        written = mesh.get("filename", "").removeprefix("file://")
        _, is_package, name = written.rpartition("://")
        folders = self.path.parents if is_package else [self.path.parent]
        names = [name, name.partition("/")[2]] if is_package else [name]
        return next((f / n for f in folders for n in names if (f / n).is_file()), None)

    def _surface_m(self, shape: Element) -> Floats:
        geometry = shape.find("geometry/*")
        if geometry is None:
            raise self._fault(f"a <{shape.tag}> has no geometry")
        if geometry.tag == "mesh":
            if not (path := self.mesh_path(geometry)):
                raise self._fault(f"the mesh {geometry.get('filename')} was not found")
            return mesh_points(path) * self._numbers(geometry, "scale", 3, "1 1 1")
        if geometry.tag == "box":
            return CUBE_CORNERS * self._numbers(geometry, "size", 3)
        if geometry.tag not in ("sphere", "cylinder", "capsule"):
            raise self._fault(f"a <{geometry.tag}> is no shape of an arm")
        (radius,) = self._numbers(geometry, "radius")
        (length,) = self._numbers(geometry, "length", default="0")
        if geometry.tag == "cylinder":
            return CYLINDER * (radius, radius, length)
        ball, half = radius * SPHERE, np.array([0, 0, length / 2])
        return np.vstack([ball - half, ball + half])

    def _last_link(self, name: str) -> str:
        """The file's last link on the arm's end, which is where moving joints end or fork."""
        end = name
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
        if not 1 <= len(joints) <= MAX_JOINTS:
            raise self._fault(
                f"{len(joints)} joints move the link {self.flange}, not 1 to {MAX_JOINTS}; "
                "name the end of the arm in robot.flange"
            )
        return joints

    def _chain(self, root: str, joints: list[Element]) -> SerialChain:
        joint2parent = []
        for name in [*self._below(root)][1:]:
            joint = self._joint_of[name]
            link, parent2link = self.mounts[self._end(joint, "parent")]
            self.mounts[name] = Mount(link, parent2link @ self._origin(joint))
            if joint in joints:
                joint2parent.append(self.mounts[name].part2link)
                self.mounts[name] = Mount(link + 1, Pose.shift(np.zeros(3)))
        masses_kg, moments = np.zeros(len(joints) + 1), np.zeros((len(joints) + 1, 3))
        for name, (link, part2link) in self.mounts.items():
            for inertial in self._links[name].findall("inertial"):
                (mass_kg,) = self._numbers(inertial.find("mass"), "value", default="0")
                masses_kg[link] += mass_kg
                moments[link] += mass_kg * (part2link @ self._origin(inertial)).translation_mm
        return SerialChain(
            Pose.stack(joint2parent),
            np.array([self._axis(joint) for joint in joints]),
            np.array([joint.get("type") == "prismatic" for joint in joints]),
            np.array([self._limits_deg(joint) for joint in joints]),
            self.mounts[self.flange].part2link,
            masses_kg,
            moments / np.where(masses_kg > 0, masses_kg, 1)[:, None],
        )

    def _limits_deg(self, joint: Element) -> Floats:
        if joint.get("type") == "continuous":
            return np.array([-360.0, 360.0])
        limits = np.hstack([self._numbers(joint.find("limit"), end, 1, "0") for end in _ENDS])
        if limits[0] >= limits[1]:
            raise self._fault(f"joint {joint.get('name')} needs a lower limit below its upper one")
        return limits / METRES_PER_MM if joint.get("type") == "prismatic" else np.degrees(limits)
