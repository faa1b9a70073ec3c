"""An `Arm` from a URDF file and its meshes, and a URDF with the joints of a corrected `Arm`."""

import warnings
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import numpy as np
from scipy.spatial.transform import Rotation

from psom.files import PathLike
from psom.rig.geometry.arm import Arm, Mesh, joined, thinned
from psom.rig.geometry.poses import Pose
from psom.rig.io.meshes import read_mesh
from psom.rig.io.tables.options import MM_PER_UNIT
from psom.rig.io.urdf import urdf_bytes
from psom.rig.io.urdf_arm import UrdfArm

_MOST_FACES = 6000  # of a link; its contour then stays within a few tenths of a mm
_SIDES = 48  # of a round shape
_AT_THE_ROOT = Pose.shift(np.zeros(3))


def read_arm(path: PathLike) -> Arm:
    """With each link's visual shapes, or else its collision shapes.

    Fingers and whatever else has a joint off the chain are left out, as their places are unknown.
    """
    return _Surfaces(Path(path), urdf_bytes(Path(path)), "", _AT_THE_ROOT).arm()


def corrected_urdf(arm: Arm) -> tuple[str, str]:
    """The file that the arm was read from, with its joints' present origins; and its root link."""
    urdf = UrdfArm(Path("robot.urdf"), arm.urdf.encode(), "", _AT_THE_ROOT)
    for number, joint in enumerate(urdf.chain_joints):
        parent2link = urdf.mounts[joint.findall("parent")[0].attrib["link"]].part2link
        pose = parent2link.inverse() @ arm.joint2parent[number]
        origin = next(iter(joint.findall("origin")), None)
        origin = ElementTree.SubElement(joint, "origin") if origin is None else origin
        with warnings.catch_warnings(action="ignore"):  # In gimbal lock, any of the angles will do.
            rpy = Rotation.from_matrix(pose.rotation).as_euler("xyz")
        for key, values in (("xyz", pose.translation_mm / MM_PER_UNIT["m"]), ("rpy", rpy)):
            origin.set(key, " ".join(f"{value:z.9f}" for value in values))
    return ElementTree.tostring(urdf.robot, encoding="unicode") + "\n", urdf.root


class _Surfaces(UrdfArm):
    def arm(self) -> Arm:
        shapes: dict[int, list[Mesh]] = {}
        for name, part in self._links.items():
            link, part2link, is_rigid = self.mounts[name]
            for shape in (part.findall("visual") or part.findall("collision")) * is_rigid:
                vertices_m, faces = self._mesh_m(shape)
                shape2link = part2link @ self._origin(shape)
                vertices_mm = shape2link.apply(MM_PER_UNIT["m"] * vertices_m)
                shapes.setdefault(link, []).append((vertices_mm, faces))
        if not shapes.keys() - {0}:
            raise self._fault("its moving links have no shapes, so there is nothing to look for")
        meshes = {link: thinned(*joined(shapes[link]), _MOST_FACES) for link in sorted(shapes)}
        joints = self.joint2parent, self.axes, self.slides, self.mounts[self.flange].part2link
        nothing = np.empty((0, 3)), np.empty(0, np.int64), np.empty((0, 3), np.int64)
        text = ElementTree.tostring(self.robot, encoding="unicode")
        return Arm(*joints, *nothing, np.zeros(len(self.axes) + 1), urdf=text).with_meshes(meshes)

    def _mesh_m(self, shape: Element) -> Mesh:
        from trimesh import creation

        geometry = shape.find("geometry/*")
        if geometry is None:
            raise self._fault(f"a <{shape.tag}> has no geometry")
        if geometry.tag == "mesh":
            vertices, faces = read_mesh(self._found_mesh(geometry))
            return vertices * self._numbers(geometry, "scale", 3, "1 1 1"), faces
        if geometry.tag == "box":
            mesh = creation.box(self._numbers(geometry, "size", 3))
        elif geometry.tag in ("sphere", "cylinder", "capsule"):
            (radius,) = self._numbers(geometry, "radius")
            (length,) = self._numbers(geometry, "length", default="0")
            if geometry.tag == "cylinder":
                mesh = creation.cylinder(radius, length, _SIDES)
            else:
                mesh = creation.capsule(length, radius, [_SIDES // 2, _SIDES])
        else:
            raise self._fault(f"a <{geometry.tag}> is no shape of an arm")
        return np.array(mesh.vertices), np.array(mesh.faces, np.int64)
