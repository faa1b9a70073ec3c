"""`locate` and `project` through a `RigModel`: from callers' arrays to the kernels and back."""

from functools import lru_cache, partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from psom.arrays import Floats
from psom.core.arguments import real_array
from psom.core.batches import Batch
from psom.errors import InputError
from psom.rig.calibration import Calibration
from psom.rig.geometry.camera import Optics, widest_radius
from psom.rig.geometry.poses import Pose, quaternion_of
from psom.rig.locating.flange_kernel import rotations_of
from psom.rig.locating.locate_kernel import locate_rows
from psom.rig.locating.locate_kernel import scratch_size as locating_scratch
from psom.rig.locating.mount import NO_FLANGES, NO_JOINT_MAP, NO_PLANES, Mount
from psom.rig.locating.project_kernel import project_rows
from psom.rig.locating.project_kernel import scratch_size as projecting_scratch
from psom.rig.locating.psom_kernel import EXPECTED, JOINTS, RESIDUAL
from psom.rig.locating.psom_locator import packed_joint_map
from psom.rig.locating.statuses import Located, Projected, Verdict, made
from psom.rig.locating.threads import ONE_CALL_ROWS, over_chunks
from psom.rig.recording import POSE_SIZE, Recording

_NO_JOINTS, _NO_TARGET = np.empty((0, 0)), np.empty((0, 0, 3))
_OUT_OF_VIEW_PX = 1e9
_XYZ, _JOINTS = np.s_[..., :3], np.s_[..., JOINTS:]
_RESIDUAL, _EXPECTED = np.s_[..., RESIDUAL], np.s_[..., EXPECTED]


class ModelLocator:
    """`locate` for some cameras of one mount, whose readings have these widths.

    A width of POSE_SIZE is an object's pose in that camera's frame.
    """

    def __init__(self, calibration: Calibration, on_wrist: bool, widths: dict[str, int]) -> None:
        self._mount, self._doubts = Mount.of(calibration, on_wrist), calibration.doubts
        self._posed = [name for name, width in widths.items() if width == POSE_SIZE]
        self.widths, self._columns, self._on_wrist = widths, self._mount.columns(widths), on_wrist
        self._planes = NO_PLANES if self._posed else self._mount.plane
        joint_map, joints = packed_joint_map(calibration) or (NO_JOINT_MAP, 0)
        self._kernel = partial(locate_rows, *self._mount.packed, joint_map, self._columns)
        self._out_width = JOINTS + joints
        self._scratch = locating_scratch(self._mount.packed, joints, sum(widths.values()))

    def locate(
        self, parts: list[Any], flange: ArrayLike | None, joints_deg: Any, z_mm: float | None
    ) -> Located:
        """`parts` are the cameras' arrays, in the order of their widths."""
        try:
            seen = np.concatenate(parts, -1, dtype=np.float64)
        except (TypeError, ValueError):  # A batch broadcasts, and names what is wrong.
            seen = Batch(dict(zip(self.widths, parts, strict=True)), self.widths).whole()
        poses = joints = _NO_JOINTS
        if self._on_wrist:
            seen, poses, joints = _with_flange(seen, flange, joints_deg)
        flat = seen.ndim == 2
        rows = np.ascontiguousarray(seen if flat else seen.reshape(-1, seen.shape[-1]))
        count, orientation = len(rows), None
        if self._posed:
            orientation = self._orientations(rows, poses, joints).reshape(*seen.shape[:-1], 4)
        planes = self._planes if z_mm is None else _level(z_mm)
        code: Any
        out, code = np.empty((count, self._out_width)), np.empty(count, np.uint8)
        if count <= ONE_CALL_ROWS:
            checked, disagreeing, strain = self._solve(planes, rows, out, code, poses, joints)
        else:
            sums = over_chunks(partial(self._solve, planes), rows, out, code, poses, joints)
            checked, disagreeing, strain = map(sum, zip(*sums, strict=True))
        if not flat:
            shape = seen.shape[:-1]
            out, code = out.reshape(*shape, self._out_width), code.reshape(shape)
        if orientation is not None:
            orientation[np.isnan(out[..., 0])] = np.nan
        found_deg = out[_JOINTS] if self._out_width > JOINTS else None
        verdict = made(Verdict, (checked, disagreeing, strain, self._doubts))
        fields = out[_XYZ], found_deg, out[_RESIDUAL], code, verdict, out[_EXPECTED], orientation
        return made(Located, fields)

    def point_cloud(
        self, depth_mm: Any, flange: ArrayLike | None, joints_deg: ArrayLike | None
    ) -> Floats:
        """For a lone camera of width 3, from its image (height, width) of depths."""
        poses = joints = _NO_JOINTS
        if self._on_wrist:
            _, poses, joints = _with_flange(np.empty(3), flange, joints_deg)
            if len(poses) != 1:
                raise InputError(f"A depth image takes one flange pose, not {len(poses)}.")
        (height, width), no_codes = depth_mm.shape, np.empty(0, np.uint8)

        def solve(v_px: Floats, depths_mm: Any, out: Floats) -> None:
            seen = np.empty(out.shape)
            seen[..., 0], seen[..., 1], seen[..., 2] = np.arange(width), v_px[:, None], depths_mm
            self._solve(NO_PLANES, seen.reshape(-1, 3), out.reshape(-1, 3), no_codes, poses, joints)

        cloud_mm = np.empty((height, width, 3))
        over_chunks(solve, np.arange(height), depth_mm, cloud_mm, points_per_row=max(width, 1))
        return cloud_mm

    def _solve(
        self, planes: Floats, rows: Floats, out: Floats, code: Any, poses: Floats, joints: Floats
    ) -> tuple[Any, ...]:
        flanges = self._mount.flanges(poses, poses, joints) if self._on_wrist else NO_FLANGES
        return self._kernel(rows, planes, flanges, out, code, np.empty(self._scratch))

    def _orientations(self, rows: Floats, poses: Floats, joints: Floats) -> Floats:
        """Each from the first camera that has one. A camera's position becomes its readings."""
        mount, rotation = self._mount, np.full((len(rows), 3, 3), np.nan)
        for name in self._posed:
            first = self._columns[list(mount.sizes).index(name), 0]
            own = rows[:, first : first + POSE_SIZE]
            object2cam = Pose.from_quaternion(own[:, 3:], own[:, :3])
            on_mount = mount.model.mount2cam(name).inverse() @ object2cam
            rotation = np.where(np.isnan(rotation), on_mount.rotation, rotation)
            if name in mount.model.cameras:
                # A camera finds the whole pose or none, but a tracker may give a position alone.
                own[:, :3] = self._as_readings(name, on_mount.translation_mm)
                own[np.isnan(on_mount.rotation[:, 0, 0])] = np.nan
        if mount.on_wrist:
            flanges = mount.flanges(poses, poses, joints)
            rotation = rotations_of(flanges, len(poses)) @ rotation
        return quaternion_of(rotation)

    def _as_readings(self, name: str, on_mount_mm: Floats) -> Floats:
        """The pixels and depths from which the camera would place these points."""
        model = self._mount.model
        optics, mount2cam = model.optics(name), model.mount2cam(name)
        assert optics is not None
        with_depth = Optics(optics.lens, optics.depth or (1.0, 0.0))
        readings = with_depth.readings(mount2cam[None], on_mount_mm)[0]
        x, y, z = mount2cam.apply(on_mount_mm).T
        readings[np.hypot(x, y) >= widest_radius(optics.lens) * z, :2] = _OUT_OF_VIEW_PX
        return readings


class ModelProjector:
    """`project` for all cameras of one mount."""

    def __init__(self, calibration: Calibration, on_wrist: bool) -> None:
        self._mount = mount = Mount.of(calibration, on_wrist)
        sizes = enumerate(mount.sizes.items())
        self._parts = [(name, np.s_[..., index, :size]) for index, (name, size) in sizes]
        self._kernel = partial(project_rows, *mount.packed)
        self._shape = len(mount.sizes), max(mount.sizes.values())
        self._scratch = projecting_scratch(mount.packed)
        self._pose_sensors = [name for name in mount.sizes if mount.model.sizes[name] == POSE_SIZE]

    def project(self, position_mm: ArrayLike) -> Projected:
        """Of points (..., 3) in the room."""
        points_mm: Any = position_mm
        if type(points_mm) is not np.ndarray or points_mm.dtype.kind != "f":
            points_mm = real_array("'position'", position_mm)
        if points_mm.shape[-1:] != (3,):
            raise InputError(f"'position' has shape {points_mm.shape}, not (..., 3).")
        flat = points_mm.ndim == 2
        rows = np.ascontiguousarray(points_mm if flat else points_mm.reshape(-1, 3), np.float64)
        out, code = np.empty((len(rows), *self._shape)), np.empty(len(rows), np.uint8)
        if len(rows) <= ONE_CALL_ROWS:
            self._in_the_room(rows, out, code)
        else:
            over_chunks(self._in_the_room, rows, out, code)
        if not flat:
            shape = points_mm.shape[:-1]
            out, code = out.reshape(*shape, *self._shape), code.reshape(shape)
        return made(Projected, ({name: out[part] for name, part in self._parts}, code))

    def at_flange_poses(self, rows: Recording, points_mm: Floats) -> Projected:
        """Of the target's points (rows, 3), in rows that have an orientation."""
        mount, count = self._mount, len(points_mm)
        joints = _NO_JOINTS if rows.joints_deg is None else rows.joints_deg
        poses: Any = rows.position_mm, rows.orientation, joints
        out, code = np.empty((count, *self._shape)), np.empty(count, np.uint8)
        if count <= ONE_CALL_ROWS:
            self._on_the_target(points_mm, out, code, *poses)
        else:
            over_chunks(self._on_the_target, points_mm, out, code, *poses)
        readings = {name: out[part] for name, part in self._parts}
        for name in self._pose_sensors:
            flange = rotations_of(mount.flanges(*poses), count)
            target2mount = (flange.mT if mount.on_wrist else flange) @ (
                mount.model.target2holder(mount.on_wrist).rotation
            )
            turned = quaternion_of(mount.model.mount2cam(name).rotation @ target2mount)
            readings[name] = np.hstack([readings[name], turned + 0 * readings[name][:, :1]])
        return made(Projected, (readings, code))

    def _in_the_room(self, points_mm: Floats, out: Floats, code: Any) -> None:
        self._kernel(_NO_TARGET, points_mm, NO_FLANGES, out, code, np.empty(self._scratch))

    def _on_the_target(self, points_mm: Floats, out: Floats, code: Any, *poses: Floats) -> None:
        flanges = self._mount.flanges(*poses)
        self._kernel(self._mount.target, points_mm, flanges, out, code, np.empty(self._scratch))


@lru_cache(maxsize=16)
def _level(z_mm: float) -> Floats:
    return np.array([[0.0, 0.0, 1.0, z_mm]])


def _with_flange(
    seen: Floats, flange: ArrayLike | None, joints_deg: ArrayLike | None
) -> tuple[Floats, Floats, Floats]:
    """The readings, broadcast if need be; and one row or as many rows, of poses and of joints."""
    poses = real_array("The flange's pose", np.empty(0) if flange is None else flange)
    if poses.shape[-1:] != (POSE_SIZE,):
        raise InputError(
            f"A flange pose is x, y, z in mm and a quaternion, not of shape {poses.shape}."
        )
    joints = poses[..., :0] if joints_deg is None else real_array("The joints", joints_deg)
    shape = poses.shape[:-1]
    if joints.ndim == 0 or joints.shape[:-1] != shape or shape not in ((), seen.shape[:-1]):
        parts = {"pixels": seen, "flange": poses, "joints_deg": np.atleast_1d(joints)}
        try:
            shape = np.broadcast_shapes(*(part.shape[:-1] for part in parts.values()))
        except ValueError:
            found = ", ".join(f"{name} {part.shape}" for name, part in parts.items())
            raise InputError(f"The batches do not match: {found}.") from None
        seen, poses, joints = (
            np.broadcast_to(part, (*shape, part.shape[-1])).copy() for part in parts.values()
        )
    poses = np.ascontiguousarray(poses.reshape(-1, POSE_SIZE), np.float64)
    return (
        seen,
        poses,
        np.ascontiguousarray(joints.reshape(len(poses), joints.shape[-1]), np.float64),
    )
