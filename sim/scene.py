"""The Puma in PyBullet: posed at once, or driven by its motors."""

import tempfile
from importlib.resources import files
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
from numpy.typing import ArrayLike

from psom.arrays import Floats
from psom.sim.arm import STEM_MM
from psom.sim.bullet import METRES_PER_MM, Client

JOINTS = tuple(range(6))
LIGHT_LINK = 6
STEP_S = 1 / 240

_URDF = Path(str(files("psom.assets").joinpath("puma560", "puma560.urdf")))
_MOTOR_GAIN = 0.15


class Scene:
    """A Puma on the origin of a PyBullet world, with its light `tool_mm` from the wrist."""

    def __init__(
        self, tool_mm: float = 150.0, light_radius_mm: float = 6.0, client: Client | None = None
    ) -> None:
        self.client = client or Client()
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, _URDF.name)  # A new path each time: PyBullet caches by path.
            path.write_bytes(_urdf_with_tool(tool_mm, light_radius_mm))
            self.robot: int = self.client.loadURDF(
                str(path), useFixedBase=True, flags=self.client.URDF_USE_INERTIA_FROM_FILE
            )

    def pose(self, joints_deg: ArrayLike) -> None:
        """Put the joints at these angles at once."""
        angles = np.radians(joints_deg)[:, None].tolist()
        self.client.resetJointStatesMultiDof(self.robot, JOINTS, angles)

    def shift(self, offset_mm: Floats) -> None:
        """Move the whole robot off the origin, which is how its position error is shown."""
        offset = (offset_mm * METRES_PER_MM).tolist()
        self.client.resetBasePositionAndOrientation(self.robot, offset, (0, 0, 0, 1))

    def drive(self, joints_deg: Floats, seconds: float) -> None:
        """Let the motors pull towards these angles for a time, within their speed and torque."""
        for joint, angle in zip(JOINTS, np.radians(joints_deg), strict=True):
            torque, speed = self.client.getJointInfo(self.robot, joint)[10:12]
            self.client.setJointMotorControl2(
                self.robot,
                joint,
                self.client.POSITION_CONTROL,
                targetPosition=angle,
                force=torque,
                positionGain=_MOTOR_GAIN,
                maxVelocity=speed,
            )
        for _ in range(max(1, round(seconds / STEP_S))):
            self.client.stepSimulation()

    def joints_deg(self) -> Floats:
        return np.degrees([state[0] for state in self.client.getJointStates(self.robot, JOINTS)])

    def link_pose(self, link: int) -> Floats:
        """link2world (4, 4), in mm."""
        # The first two fields are the precise ones. They are at the centre of mass, which the
        # URDF leaves on each link's origin.
        position, turn = self.client.getLinkState(self.robot, link, computeForwardKinematics=1)[:2]
        pose = np.eye(4)
        pose[:3, :3] = np.reshape(self.client.getMatrixFromQuaternion(turn), (3, 3))
        pose[:3, 3] = np.divide(position, METRES_PER_MM)
        return pose

    def dim(self, share: float) -> None:
        """Darken all but the light, as a short exposure does."""
        for _, link, *_, colour in self.client.getVisualShapeData(self.robot):
            if link != LIGHT_LINK:
                dimmed = [share * part for part in colour[:3]]
                self.client.changeVisualShape(self.robot, link, rgbaColor=[*dimmed, 1])


def _urdf_with_tool(tool_mm: float, light_radius_mm: float) -> bytes:
    robot = ElementTree.parse(_URDF).getroot()
    for mesh in robot.iter("mesh"):
        mesh.set("filename", str(_URDF.parent / mesh.attrib["filename"]))
    (mount,) = robot.findall("joint[@name='light_mount']/origin")
    (bulb,) = robot.findall(".//visual[@name='bulb']//mesh")
    (holder,) = robot.findall(".//visual[@name='holder']//mesh")
    mount.set("xyz", f"0 0 {tool_mm * METRES_PER_MM}")
    bulb.set("scale", " ".join([str(light_radius_mm * METRES_PER_MM)] * 3))
    thickness = holder.attrib["scale"].split()[:2]
    holder.set("scale", " ".join([*thickness, str((tool_mm - STEM_MM) * METRES_PER_MM)]))
    return ElementTree.tostring(robot)
