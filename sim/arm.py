"""The simulated arm: the joints that its controller chooses, and where it really goes."""

from collections.abc import Sequence
from functools import cached_property, lru_cache

import numpy as np
from numpy.typing import ArrayLike

from psom.arrays import Flags, Floats
from psom.errors import InputError
from psom.rig.geometry.poses import Pose
from psom.sim.body import Body
from psom.sim.chain import along_z
from psom.sim.inverse import Branch, best_branch
from psom.sim.kinematics import (
    PUMA_LIMITS_DEG,
    PUMA_REACH_MM,
    TOOL_FORWARD,
    puma_solution_deg,
    refuse_poses,
    refuse_unreachable,
)
from psom.sim.obstacles import obstacles_from
from psom.sim.robot_errors import RobotErrors
from psom.sim.sections import PUMA_NAME, ObstacleSettings, RobotSettings
from psom.sim.urdf import Urdf, load_urdf


class Arm:
    """The Puma or a URDF's arm among obstacles, with a light `tool_mm` along its flange's z axis.

    Commands, joints and `flange2base` are the controller's beliefs;
    `true_flange2base`, `reached_mm` and `light_mm` are the truth, which no learner may see.
    """

    def __init__(
        self,
        settings: RobotSettings,
        workspace_mm: Floats,
        obstacles: Sequence[ObstacleSettings] = (),
    ) -> None:
        self.settings = settings
        self.urdf = load_urdf(settings)
        self.chain = self.urdf.chain
        self.obstacles = obstacles_from(obstacles)
        self._is_puma = settings.urdf == PUMA_NAME
        self.body = _body(self.urdf, settings.tool_mm, settings.light_radius_mm, not self._is_puma)
        self.errors = RobotErrors(settings, self.chain, workspace_mm)
        self.limits_deg = PUMA_LIMITS_DEG if self._is_puma else self.chain.limits_deg
        self._surroundings = tuple(workspace_mm.ravel().tolist()), tuple(obstacles)

    @property
    def reach_mm(self) -> float:
        """How far from the z axis the light can get."""
        tool_mm = self.settings.tool_mm
        return PUMA_REACH_MM + tool_mm if self._is_puma else _reach_mm(self.urdf, tool_mm)

    @property
    def home_rotation(self) -> Floats:
        """The flange's rotation (3, 3) unless another is asked for. Its z axis is +x."""
        return TOOL_FORWARD if self._is_puma else self._branch[0].home_rotation

    def joints_deg(self, commanded_mm: ArrayLike, rotation: Floats | None = None) -> Floats:
        """The joints (..., J) that put the light at (..., 3), with the flange at `rotation`.

        Raises UnreachableError, which names the pose and the cause: reach, a limit or a collision.
        """
        tip_mm = np.asarray(commanded_mm, dtype=float)
        if rotation is None:
            return self._level_joints_deg(tip_mm.tobytes(), tip_mm.shape).copy()
        joints_deg = self._solution_deg(tip_mm, rotation)
        refuse_unreachable(tip_mm, joints_deg, self.limits_deg)
        if not self._is_puma:
            jumps_mm = self._branch[1]
            why = "lies at a singularity, across which the arm changes its posture"
            refuse_poses(jumps_mm, np.ones(len(jumps_mm), dtype=bool), why)
        if self.obstacles or not self._is_puma:
            for cause, poses in self.body.hits(self.chain.frames(joints_deg), self.obstacles):
                refuse_poses(tip_mm, poses, cause)
        return joints_deg

    def joints_for_flange_deg(self, flange2base: Pose) -> Floats:
        """As `joints_deg`, for whole poses of the flange."""
        tool2base = along_z(flange2base, self.settings.tool_mm)
        return self.joints_deg(tool2base.translation_mm, tool2base.rotation)

    def can_take(self, flange2base: Pose) -> Flags:
        """Which poses of the flange are in reach, within limits and free."""
        tool2base = along_z(flange2base, self.settings.tool_mm)
        joints_deg = self._solution_deg(tool2base.translation_mm, tool2base.rotation)
        within = (joints_deg.clip(*self.limits_deg.T) == joints_deg).all(axis=-1)
        return within & ~self.body.collides(self.chain.frames(joints_deg), self.obstacles)

    def flange2base(self, joints_deg: ArrayLike) -> Pose:
        """The pose that the controller reports at joints (..., J)."""
        return self.chain.tool2base(self.chain.frames(self._checked(joints_deg)))

    def true_flange2base(self, joints_deg: ArrayLike) -> Pose:
        """Where the flange really is when the joints read (..., J)."""
        true = reported = self.flange2base(joints_deg)
        if self.errors.depend_on_joints:
            chain = self.errors.chain
            true = chain.tool2base(chain.frames(self.true_joints_deg(joints_deg)))
        miss_mm = self.errors.smooth_miss_mm(self._tip_mm(reported))
        return Pose(true.rotation, true.translation_mm + miss_mm)

    def true_joints_deg(self, joints_deg: ArrayLike) -> Floats:
        return self.errors.true_joints_deg(self._checked(joints_deg))

    def reached_mm(self, joints_deg: ArrayLike) -> Floats:
        """Where the light really is when the joints read (..., J)."""
        return self._tip_mm(self.true_flange2base(joints_deg))

    def light_mm(self, commanded_mm: ArrayLike, joints_deg: Floats | None = None) -> Floats:
        """Where the light really is when it is sent to (..., 3). Known joints save their search.

        Scoring asks about wild estimates too, so out of reach only the smooth miss is added.
        """
        position_mm = np.asarray(commanded_mm, dtype=float)
        light_mm = position_mm + self.errors.smooth_miss_mm(position_mm)
        if not self.errors.depend_on_joints:
            return light_mm
        if joints_deg is None:
            joints_deg = self._solution_deg(position_mm)
        reached_mm = self.reached_mm(joints_deg)
        return np.where(np.isnan(reached_mm), light_mm, reached_mm)

    def as_drawn(self, joints_deg: ArrayLike) -> tuple[Floats, Floats]:
        """For `Scene.pose` and `Scene.shift`: they put the drawn flange on the real one."""
        true_deg = self.true_joints_deg(joints_deg)
        true, drawn = self.true_flange2base(joints_deg), self.flange2base(true_deg)
        return true_deg, true.translation_mm - drawn.translation_mm

    def covers(self, joints_deg: Floats, point_mm: Floats, to_eye_mm: Floats) -> dict[str, Flags]:
        """By name, whether the arm and each obstacle hide a light that is really at `point_mm`.

        `to_eye_mm` is (..., 3), and may have more leading axes than the joints and the points.
        """
        frames = self.chain.frames(self.true_joints_deg(joints_deg))
        # The links are placed around the light, as `as_drawn` places them.
        shift_mm = 0.0 if self._is_exact else self.as_drawn(joints_deg)[1]
        covers = {"the arm": self.body.hides(frames, point_mm - shift_mm, to_eye_mm)}
        eye_mm, margin_mm = point_mm + to_eye_mm, self.body.sight_margin_mm
        return covers | {
            box.name: box.blocks(point_mm, eye_mm, margin_mm) for box in self.obstacles
        }

    @property
    def _is_exact(self) -> bool:
        return not (self.errors.depend_on_joints or self.settings.error_mm)

    @lru_cache(maxsize=8)  # noqa: B019  Each layout of a sweep visits the same points.
    def _level_joints_deg(self, tip_mm: bytes, shape: tuple[int, ...]) -> Floats:
        return self.joints_deg(np.frombuffer(tip_mm).reshape(shape), self.home_rotation)

    @cached_property
    def _branch(self) -> tuple[Branch, Floats]:
        return _branch(self.urdf, self.body, self.settings.tool_mm, *self._surroundings)

    def _solution_deg(self, tip_mm: Floats, rotation: Floats | None = None) -> Floats:
        rotation = self.home_rotation if rotation is None else rotation
        if self._is_puma:
            return puma_solution_deg(tip_mm, rotation, self.settings.tool_mm)
        return self._branch[0].solution_deg(tip_mm, rotation)

    def _tip_mm(self, flange2base: Pose) -> Floats:
        return along_z(flange2base, self.settings.tool_mm).translation_mm

    def _checked(self, joints_deg: ArrayLike) -> Floats:
        values = np.asarray(joints_deg, dtype=float)
        if values.shape[-1:] != (count := len(self.limits_deg),):
            raise InputError(f"The arm has {count} joints, but the angles are {values.shape}.")
        return values


# Arms that differ only in their errors, or in their workspace, share what that leaves alone.
_body = lru_cache(maxsize=8)(Body)


@lru_cache(maxsize=8)
def _reach_mm(urdf: Urdf, tool_mm: float) -> float:
    return urdf.chain.reach_mm(tool_mm)


@lru_cache(maxsize=32)
def _branch(
    urdf: Urdf,
    body: Body,
    tool_mm: float,
    workspace_mm: tuple[float, ...],
    boxes: tuple[ObstacleSettings, ...],
) -> tuple[Branch, Floats]:
    box_mm, obstacles = np.reshape(workspace_mm, (2, 3)), obstacles_from(boxes)
    return best_branch(urdf.chain, tool_mm, box_mm, lambda frames: body.collides(frames, obstacles))
