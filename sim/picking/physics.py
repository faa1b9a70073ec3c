"""One pick in PyBullet. Motors move the arm and the fingers, and only friction holds the part."""

import math
from collections.abc import Generator, Iterator
from enum import StrEnum

import numpy as np

from psom.arrays import Floats
from psom.rig.geometry.poses import Pose
from psom.sim.bullet import METRES_PER_MM
from psom.sim.chain import GRAVITY_M_PER_S2
from psom.sim.gripper import Gripper
from psom.sim.picking.paths import LIFT, PickPath
from psom.sim.scene import STEP_S, Scene, eased
from psom.sim.simulation import Simulation

TICK_S = 4 * STEP_S  # The controller's period.

_TRANSFER_S, _APPROACH_S, _CLOSE_S, _LIFT_S, _SETTLE_S = 0.8, 0.6, 0.5, 0.5, 0.2
_FASTEST_JOINT_DEG_PER_S = 60.0  # On average over a move. A longer move takes longer.
_STOP_N = 150.0  # A collaborative arm's protective stop.
_TOPPLED_DEG = 45.0


class Result(StrEnum):
    PICKED = "picked"
    MISSED = "missed"
    TOPPLED = "toppled"
    JAMMED = "jammed"  # The gripper ran into something that did not give way.
    NO_PATH = "no path"
    NOT_LOCATED = "not located"


class PickWorld:
    """The arm with its gripper, the obstacles and one upright cylinder, under gravity.

    Attributes:
        elapsed_s: the simulated time of all picks so far.
    """

    def __init__(self, simulation: Simulation, gripper: Gripper) -> None:
        cell = simulation.cell
        self._arm, self._settings, self.elapsed_s = simulation.arm, cell.pick, 0.0
        self.scene = scene = Scene(cell.robot, cell.obstacles, gripper=gripper)
        self._client = client = scene.client
        client.setGravity(0, 0, -GRAVITY_M_PER_S2)
        client.setPhysicsEngineParameter(deterministicOverlappingPairs=1)
        diameter_m, height_m = np.multiply(cell.pick.part_mm, METRES_PER_MM).tolist()
        self._part = client.createMultiBody(
            cell.pick.part_kg,
            client.createCollisionShape(
                client.GEOM_CYLINDER, radius=diameter_m / 2, height=height_m
            ),
        )
        # PyBullet multiplies the coefficients of the two bodies in a contact.
        client.changeDynamics(self._part, -1, lateralFriction=cell.pick.friction)
        touching = [(scene.robot, link) for link in scene.fingers]
        for body, link in (*touching, *((box, -1) for box in scene.obstacles)):
            client.changeDynamics(body, link, lateralFriction=1.0)

    @property
    def part2base(self) -> Pose:
        """Of its centre, with z along its axis."""
        position_m, turn = self._client.getBasePositionAndOrientation(self._part)
        return Pose.from_quaternion(np.array(turn), np.divide(position_m, METRES_PER_MM))

    @property
    def gap_mm(self) -> float:
        """Between the fingers."""
        states = self._client.getJointStates(self.scene.robot, self.scene.fingers)
        return sum(state[0] for state in states) / METRES_PER_MM

    def reset(self, joints_deg: Floats, top_mm: Floats) -> None:
        """The arm at rest with its gripper open, and the part upright with its top here."""
        client, settings = self._client, self._settings
        self.scene.pose(self._arm.true_joints_deg(joints_deg))
        for finger in self.scene.fingers:
            client.resetJointState(
                self.scene.robot, finger, settings.opening_mm / 2 * METRES_PER_MM
            )
        self._move_fingers(settings.opening_mm)
        centre_m = (top_mm - (0, 0, settings.part_mm[1] / 2)) * METRES_PER_MM
        client.resetBasePositionAndOrientation(self._part, centre_m.tolist(), (0, 0, 0, 1))

    def pick(self, path: PickPath) -> Generator[None, None, Result]:
        """Follow the path from a `reset`. It yields after each `TICK_S`."""
        self.scene.shift(self._arm.as_drawn(path.lift_deg[0])[1])
        start_mm = self.part2base.translation_mm[2]
        for joints_deg, seconds in (
            (path.transfer_deg, _TRANSFER_S),
            (path.approach_deg, _APPROACH_S),
        ):
            for _ in self._follow(joints_deg, seconds):
                if self._contact_n() > _STOP_N:
                    return Result.JAMMED
                yield
        self._move_fingers(0)
        yield from self._follow(path.lift_deg[[0, 0]], _CLOSE_S)
        yield from self._follow(path.lift_deg, _LIFT_S)
        part2base = self.part2base
        if part2base.translation_mm[2] - start_mm > LIFT * self._settings.part_mm[1] / 2:
            return Result.PICKED
        is_upright = part2base.rotation[2, 2] > math.cos(math.radians(_TOPPLED_DEG))
        return Result.MISSED if is_upright else Result.TOPPLED

    def _follow(self, joints_deg: Floats, seconds: float) -> Iterator[None]:
        travel_deg = np.abs(np.diff(joints_deg, axis=0)).sum(axis=0).max()
        ticks = round(max(seconds, travel_deg / _FASTEST_JOINT_DEG_PER_S) / TICK_S)
        shares = eased(np.minimum(np.arange(1, ticks + round(_SETTLE_S / TICK_S)) / ticks, 1))
        true_deg = self._arm.true_joints_deg(joints_deg)
        along = np.linspace(0, 1, len(true_deg))
        for set_point_deg in np.transpose([np.interp(shares, along, each) for each in true_deg.T]):
            self.scene.drive(set_point_deg, TICK_S)
            self.elapsed_s += TICK_S
            yield

    def _move_fingers(self, gap_mm: float) -> None:
        for finger in self.scene.fingers:
            self._client.setJointMotorControl2(
                self.scene.robot,
                finger,
                self._client.POSITION_CONTROL,
                targetPosition=gap_mm / 2 * METRES_PER_MM,
                force=self._settings.grip_n,
                maxVelocity=self._settings.opening_mm / 2 * METRES_PER_MM / _CLOSE_S,
            )

    def _contact_n(self) -> float:
        return sum(point[9] for point in self._client.getContactPoints(self.scene.robot))
