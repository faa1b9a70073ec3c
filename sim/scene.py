"""The arm and the obstacles in PyBullet: posed at once, or driven by the motors."""

from collections.abc import Iterable, Sequence
from copy import deepcopy
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TypeVar
from xml.etree.ElementTree import Element, SubElement

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.transform import Rotation

from psom.arrays import Floats
from psom.rig.geometry.poses import Pose
from psom.sim.body import HOLDER_RADIUS_MM, STEM_MM
from psom.sim.bullet import METRES_PER_MM, Client
from psom.sim.gripper import Gripper
from psom.sim.meshes import write_coarse_hulls
from psom.sim.obstacles import Obstacle, obstacles_from
from psom.sim.sections import ObstacleSettings, RobotSettings
from psom.sim.urdf import PUMA_FOLDER, Urdf, load_urdf

STEP_S = 1 / 240

_MOTOR_GAINS = 0.15, 1.0
_UNSTATED_TORQUE_NM, _UNSTATED_SPEED = 500.0, 2.0
_STEEL, _WHITE, _WOOD = (0.6, 0.62, 0.66, 1), (1, 1, 1, 1), (0.62, 0.48, 0.33, 1)
_WIRE_RADIUS_MM, _WIRE_MM = 0.5, 40.0
_DARK, _PAINT = (0.2, 0.21, 0.24, 1), (0.85, 0.87, 0.9, 1)
_FINGER_KG = 0.1
_LIGHT = "psom_light"
_FINE_MESH_BYTES = 20_000  # Some hundred triangles. The CPU renderer's time goes with their number.


_Share = TypeVar("_Share", float, Floats)


def eased(share: _Share) -> _Share:
    """From 0 to 1, starting and ending at rest."""
    return share * share * (3 - 2 * share)


class Scene:
    """A cell's arm and obstacles in a PyBullet world. It holds its light or a gripper, or is bare.

    Only the gripper and the obstacles take part in contacts.

    Attributes:
        robot, obstacles: PyBullet's bodies.
        joints, fingers, flange_link, light_link, tool_links: PyBullet's indices in `robot`.
    """

    def __init__(
        self,
        robot: RobotSettings,
        obstacles: Sequence[ObstacleSettings] = (),
        client: Client | None = None,
        glow_mm: float = 0.0,
        detailed: bool = False,
        gripper: Gripper | None = None,
        bare: bool = False,
    ) -> None:
        """`glow_mm` enlarges the light. Unless `detailed`, fine meshes give way to their hulls."""
        self.client = client or Client()
        urdf = load_urdf(robot)
        drawn = _as_drawn(urdf)
        with TemporaryDirectory() as folder:
            if not detailed:
                _simplify(drawn, urdf, Path(folder))
            if gripper:
                _add_gripper(drawn, urdf.flange, gripper)
            elif not bare:
                _add_light(drawn, urdf.flange, robot.tool_mm, robot.light_radius_mm + glow_mm)
            self.robot = self.client.load(drawn, urdf.path)
        self._base_mm = np.array(robot.base_mm)
        self.shift(np.zeros(3))
        count = self.client.getNumJoints(self.robot)
        infos = [self.client.getJointInfo(self.robot, index) for index in range(count)]
        joints, links = ({info[at].decode(): info[0] for info in infos} for at in (1, 12))
        self.joints = tuple(joints[name] for name in urdf.joint_names)
        self.flange_link, self.light_link = links[urdf.flange], links.get(_LIGHT)
        self.tool_links = [index for name, index in links.items() if name not in urdf.mounts]
        blocks = gripper.blocks if gripper else ()
        self.fingers = tuple(links[f"psom_{block.name}"] for block in blocks if block.side)
        self._si_per_unit, self._shows_tool = urdf.chain.si_per_unit, True
        self.obstacles = tuple(map(self._add_box, obstacles_from(obstacles)))

    def pose(self, joints_deg: ArrayLike) -> None:
        """Put the joints at these angles at once."""
        angles = np.multiply(joints_deg, self._si_per_unit)[:, None].tolist()
        self.client.resetJointStatesMultiDof(self.robot, self.joints, angles)

    def shift(self, offset_mm: Floats) -> None:
        """Move the whole robot off its place, which is how its position error is shown."""
        offset = ((self._base_mm + offset_mm) * METRES_PER_MM).tolist()
        self.client.resetBasePositionAndOrientation(self.robot, offset, (0, 0, 0, 1))

    def drive(
        self, joints_deg: Floats, seconds: float, gains: tuple[float, float] = _MOTOR_GAINS
    ) -> None:
        """Let the motors pull towards these angles for a time, within their speed and torque.

        `gains` are PyBullet's, of position and velocity; a low velocity gain overshoots.
        """
        for joint, angle in zip(self.joints, joints_deg * self._si_per_unit, strict=True):
            torque, speed = self.client.getJointInfo(self.robot, joint)[10:12]
            self.client.setJointMotorControl2(
                self.robot,
                joint,
                self.client.POSITION_CONTROL,
                targetPosition=angle,
                force=torque or _UNSTATED_TORQUE_NM,
                positionGain=gains[0],
                velocityGain=gains[1],
                maxVelocity=speed or _UNSTATED_SPEED,
            )
        for _ in range(max(1, round(seconds / STEP_S))):
            self.client.stepSimulation()

    def joints_deg(self) -> Floats:
        states = self.client.getJointStates(self.robot, self.joints)
        return np.array([state[0] for state in states]) / self._si_per_unit

    def link_pose(self, link: int) -> Pose:
        """link2world."""
        position, turn = self.client.getLinkState(self.robot, link, computeForwardKinematics=1)[:2]
        return Pose.from_quaternion(np.array(turn), np.divide(position, METRES_PER_MM))

    def dim(self, share: float) -> None:
        """Darken all but the light, as a short exposure does."""
        for body in (self.robot, *self.obstacles):
            for _, link, *_, colour in self.client.getVisualShapeData(body):
                if (body, link) != (self.robot, self.light_link):
                    dimmed = [share * part for part in colour[:3]]
                    self.client.changeVisualShape(body, link, rgbaColor=[*dimmed, 1])

    def lighten(self, darkest: float) -> None:
        """Raise darker links to this brightness, from 0 to 1."""
        for _, link, *_, colour in self.client.getVisualShapeData(self.robot):
            if (lack := darkest - max(colour[:3])) > 0:
                lighter = [part + lack for part in colour[:3]]
                self.client.changeVisualShape(self.robot, link, rgbaColor=[*lighter, 1])

    def show_tool(self, shown: bool) -> None:
        if shown != self._shows_tool:
            self._shows_tool = shown
            for _, link, *_, colour in self.client.getVisualShapeData(self.robot):
                if link in self.tool_links:
                    self.client.changeVisualShape(self.robot, link, rgbaColor=[*colour[:3], shown])

    def _add_box(self, obstacle: Obstacle) -> int:
        half_m = (obstacle.size_mm / 2 * METRES_PER_MM).tolist()
        shape = self.client.createVisualShape(
            self.client.GEOM_BOX, halfExtents=half_m, rgbaColor=_WOOD
        )
        return self.client.createMultiBody(
            baseCollisionShapeIndex=self.client.createCollisionShape(
                self.client.GEOM_BOX, halfExtents=half_m
            ),
            baseVisualShapeIndex=shape,
            basePosition=(obstacle.box2base.translation_mm * METRES_PER_MM).tolist(),
            baseOrientation=obstacle.box2base.quaternion.tolist(),
        )


def _as_drawn(urdf: Urdf) -> Element:
    """The file with only the chain's joints free, and with nothing that could collide."""
    robot = deepcopy(urdf.robot)
    for joint in robot.findall("joint"):
        if joint.get("name") not in urdf.joint_names:
            joint.set("type", "fixed")
        else:  # PyBullet takes the length of a slide's axis for a gear ratio.
            direction = urdf.chain.axes[urdf.joint_names.index(joint.attrib["name"])]
            for axis in joint.findall("axis"):
                axis.set("xyz", " ".join(map(str, direction)))
    for link in robot.findall("link"):
        visuals, collisions = link.findall("visual"), link.findall("collision")
        for shape in (*visuals, *collisions):
            link.remove(shape)
        missing = any(not urdf.mesh_path(mesh) for each in visuals for mesh in each.iter("mesh"))
        for shape in collisions if missing or not visuals else visuals:
            shape.tag = "visual"
            link.append(shape)
        for mesh in link.iter("mesh"):
            mesh.set("filename", str(urdf.mesh_path(mesh)))
        # PyBullet's precise link poses are those of the centres of mass.
        for origin in link.findall("inertial/origin"):
            origin.attrib = {"xyz": "0 0 0"}
    return robot


def _simplify(robot: Element, urdf: Urdf, folder: Path) -> None:
    for number, link in enumerate(robot.findall("link")):
        sizes = (Path(mesh.attrib["filename"]).stat().st_size for mesh in link.iter("mesh"))
        if sum(sizes) > _FINE_MESH_BYTES:
            name, materials = link.attrib["name"], link.findall("visual/material")
            link2part = urdf.mounts[name].part2link.inverse()
            hulls_mm = [part.solid.vertices_mm for part in urdf.parts if part.name == name]
            path = folder / f"{number}.obj"
            write_coarse_hulls(path, [link2part.apply(mm) * METRES_PER_MM for mm in hulls_mm])
            for visual in link.findall("visual"):
                link.remove(visual)
            visual = SubElement(link, "visual")
            SubElement(SubElement(visual, "geometry"), "mesh", filename=str(path))
            # A mesh's own colours are lost with it, and the window would draw no material in black.
            visual.append(materials[0] if materials else _material(name, _PAINT))


def _add_light(robot: Element, flange: str, tool_mm: float, light_radius_mm: float) -> None:
    holder_mm = (HOLDER_RADIUS_MM, HOLDER_RADIUS_MM, tool_mm - STEM_MM)
    wire_mm = (_WIRE_RADIUS_MM, _WIRE_RADIUS_MM, _WIRE_MM)
    for name, mesh, at_mm, scale_mm, colour in (
        ("psom_holder", "cylinder.obj", 0, holder_mm, _STEEL),
        (_LIGHT, "ball.obj", tool_mm, (light_radius_mm,) * 3, _WHITE),
        ("psom_wire", "cylinder.obj", tool_mm - _WIRE_MM, wire_mm, _STEEL),
    ):
        shape = Element("mesh", filename=str(PUMA_FOLDER / mesh), scale=_metres(scale_mm))
        _add_link(robot, name, flange, Pose.shift(np.array([0, 0, at_mm])), shape, colour)


def _add_gripper(robot: Element, flange: str, gripper: Gripper) -> None:
    """A finger's joint measures its distance from the middle."""
    for block in gripper.blocks:
        shape = Element("box", size=_metres(block.size_mm))
        block2flange = gripper.gripper2flange @ Pose.shift(block.centre_mm)
        colour = _STEEL if block.side else _DARK
        joint, link = _add_link(
            robot, f"psom_{block.name}", flange, block2flange, shape, colour, _FINGER_KG
        )
        SubElement(SubElement(link, "collision"), "geometry").append(shape)
        if block.side:
            joint.set("type", "prismatic")
            SubElement(joint, "axis", xyz=f"0 {block.side} 0")
            SubElement(joint, "limit", lower="0", upper=_metres([gripper.opening_mm / 2]))


def _add_link(
    robot: Element,
    name: str,
    parent: str,
    link2parent: Pose,
    shape: Element,
    colour: Sequence[float],
    mass_kg: float = 0.01,
) -> tuple[Element, Element]:
    """Returns its fixed joint, and the link."""
    joint = SubElement(robot, "joint", name=f"{name}_mount", type="fixed")
    SubElement(joint, "parent", link=parent)
    SubElement(joint, "child", link=name)
    rpy = Rotation.from_matrix(link2parent.rotation).as_euler("xyz")
    SubElement(
        joint, "origin", xyz=_metres(link2parent.translation_mm), rpy=" ".join(map(str, rpy))
    )
    link = SubElement(robot, "link", name=name)
    inertial, visual = SubElement(link, "inertial"), SubElement(link, "visual")
    SubElement(inertial, "mass", value=str(mass_kg))
    SubElement(inertial, "inertia", dict.fromkeys(("ixx", "iyy", "izz"), "0.0001"))
    SubElement(visual, "geometry").append(shape)
    visual.append(_material(name, colour))
    return joint, link


def _material(name: str, colour: Sequence[float]) -> Element:
    material = Element("material", name=name)
    SubElement(material, "color", rgba=" ".join(map(str, colour)))
    return material


def _metres(lengths_mm: Iterable[float]) -> str:
    return " ".join(str(length * METRES_PER_MM) for length in lengths_mm)
