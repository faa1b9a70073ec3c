"""Reading an arm from a URDF file: the chain from its base to its flange, and its shapes."""

import hashlib
from functools import cached_property, lru_cache
from importlib.resources import files
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import numpy as np

from psom.arrays import Floats
from psom.errors import InputError
from psom.rig.geometry.poses import Pose
from psom.rig.io.urdf import urdf_bytes
from psom.rig.io.urdf_arm import UrdfArm
from psom.sim.bullet import METRES_PER_MM, data_folder
from psom.sim.chain import SerialChain
from psom.sim.convex import CUBE_CORNERS, Convex
from psom.sim.meshes import CYLINDER, SPHERE, mesh_points
from psom.sim.sections import PUMA_NAME, RobotSettings

PUMA_FOLDER = Path(str(files("psom.assets").joinpath("puma560")))
_ENDS = ("lower", "upper")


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


class Urdf(UrdfArm):
    """An arm's file, stood at `base_mm`. Joints off the chain, such as a finger's, stay at 0."""

    def __init__(self, path: Path, content: bytes, flange: str, base_mm: Floats) -> None:
        super().__init__(path, content, flange, Pose.shift(base_mm))
        self.chain = self._chain()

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

    def _surface_m(self, shape: Element) -> Floats:
        geometry = shape.find("geometry/*")
        if geometry is None:
            raise self._fault(f"a <{shape.tag}> has no geometry")
        if geometry.tag == "mesh":
            return mesh_points(self._found_mesh(geometry)) * self._numbers(
                geometry, "scale", 3, "1 1 1"
            )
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

    def _chain(self) -> SerialChain:
        joints = self.chain_joints
        masses_kg, moments = np.zeros(len(joints) + 1), np.zeros((len(joints) + 1, 3))
        for name, (link, part2link, _) in self.mounts.items():
            for inertial in self._links[name].findall("inertial"):
                (mass_kg,) = self._numbers(inertial.find("mass"), "value", default="0")
                masses_kg[link] += mass_kg
                moments[link] += mass_kg * (part2link @ self._origin(inertial)).translation_mm
        return SerialChain(
            self.joint2parent,
            self.axes,
            self.slides,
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
