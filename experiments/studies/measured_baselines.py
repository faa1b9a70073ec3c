"""Hand-eye calibration as people do it today: OpenCV's closed forms, and a bundle in SciPy.

    target2cam = mount2cam · holder2mount · target2holder

A fixed camera is mounted on the base and the flange holds its target; on the wrist it is the
other way round. Both baselines take the robot as exact.
"""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import product
from typing import NamedTuple

import cv2
import numpy as np
from scipy.optimize import least_squares

from psom.arrays import Floats
from psom.rig.geometry.camera import Lens, Optics
from psom.rig.geometry.poses import Pose, log, nearest_rotation
from psom.rig.geometry.workspace import evenly
from psom.rig.model.frames import Frames

_HAND_EYE = ("TSAI", "PARK", "HORAUD", "ANDREFF", "DANIILIDIS")
_ROBOT_WORLD = ("SHAH", "LI")
_UNITS_MM = (1.0, 1000.0)  # Some of the methods depend on the unit.
_PNP = (cv2.SOLVEPNP_ITERATIVE, cv2.SOLVEPNP_IPPE, cv2.SOLVEPNP_SQPNP)
_LEAST_POINTS = 4
_MOST_VIEWS = 100  # The methods take every pair of views.
_LEVER_MM = 200.0  # what a pose sensor's rotation counts for
_LENS_TERMS = 9


class Solution(NamedTuple):
    """One camera, or with no lens a sensor of the target's pose."""

    lens: Lens | None
    mount2cam: Pose
    target2holder: Pose
    scale: float = 1.0

    def views(self, holder2mount: Pose) -> Pose:
        return self.mount2cam @ holder2mount @ self.target2holder

    def restored(self, look: Frames, name: str, on_wrist: bool) -> "Solution":
        """After the sensor has moved, from one view of the target."""
        target2mount = holder2mount(look, on_wrist)[0] @ self.target2holder
        view = target_poses(look, name, self.lens)[1][0]
        return self._replace(mount2cam=view @ target2mount.inverse())

    def readings(self, frames: Frames, on_wrist: bool) -> Floats:
        """(frames, points, 2) pixels, or (frames, 1, 7) poses."""
        views = self.views(holder2mount(frames, on_wrist))
        if self.lens is None:
            return np.hstack([views.translation_mm, views.quaternion])[:, None]
        return Optics(self.lens).readings(views, self.scale * frames.points_mm)


def holder2mount(frames: Frames, on_wrist: bool) -> Pose:
    return frames.flange2base.inverse() if on_wrist else frames.flange2base


def sensed(readings: Floats) -> Pose:
    """The poses in a pose sensor's readings (..., 7)."""
    return Pose.from_quaternion(readings[..., 3:], readings[..., :3])


def calibrate_camera(frames: Frames, name: str, image_px: tuple[int, int]) -> Lens:
    _, points, pixels = _detections(frames, name)
    _, matrix, distortion, *_ = cv2.calibrateCamera(points, pixels, image_px, None, None)
    return Lens(*matrix[[0, 1, 0, 1], [0, 1, 2, 2]], *distortion.ravel())


def hand_eye_methods(
    frames: Frames, name: str, lens: Lens | None, on_wrist: bool
) -> Iterator[Solution]:
    """The result of each of OpenCV's methods, in each unit and from each PnP, where it has one."""
    for pnp in _PNP[: 1 if lens is None else None]:
        used, views = target_poses(frames, name, lens, pnp)
        some = evenly(len(used), _MOST_VIEWS)
        views, robot = views[some], holder2mount(frames, on_wrist)[used][some]
        for method, unit_mm in product((*_HAND_EYE, *_ROBOT_WORLD), _UNITS_MM):
            with suppress(cv2.error, np.linalg.LinAlgError):
                mount2cam, target2holder = _closed_form(method, views, robot, unit_mm)
                if np.linalg.det(mount2cam.rotation) > 0:  # Park's may be a reflection.
                    yield Solution(lens, mount2cam, target2holder)


def shah(frames: Frames, name: str, lens: Lens, on_wrist: bool) -> Solution:
    """OpenCV's default for both unknown poses."""
    used, views = target_poses(frames, name, lens)
    return Solution(lens, *_closed_form("SHAH", views, holder2mount(frames, on_wrist)[used], 1.0))


def bundle(
    frames: Frames, starts: Mapping[str, Solution], on_wrist: bool, free_lenses: bool
) -> dict[str, Solution]:
    """Least squares over the cameras' poses, the target's pose and scale, and perhaps lenses."""
    first = next(iter(starts.values()))
    size = 6 + _LENS_TERMS * free_lenses

    def solutions(steps: Floats) -> dict[str, Solution]:
        target2holder, found = first.target2holder.stepped(steps[:6]), {}
        for (name, start), own in zip(starts.items(), steps[7:].reshape(-1, size), strict=True):
            lens = start.lens
            if lens is not None and free_lenses:
                lens = Lens._make([*(lens[:_LENS_TERMS] + own[6:]), *lens[_LENS_TERMS:]])
            found[name] = Solution(
                lens, start.mount2cam.stepped(own[:6]), target2holder, 1 + steps[6]
            )
        return found

    def residuals(steps: Floats) -> Floats:
        parts = []
        for name, solution in solutions(steps).items():
            read = frames.readings[name]
            if solution.lens is None:
                views, seen = solution.views(holder2mount(frames, on_wrist)), sensed(read[:, 0])
                turn_mm = _LEVER_MM * log(seen.rotation @ views.rotation.mT)
                parts += [seen.translation_mm - views.translation_mm, turn_mm]
            else:
                parts.append((read - solution.readings(frames, on_wrist))[frames.seen(name)])
        return np.concatenate(parts, axis=None)

    zero = np.zeros(7 + size * len(starts))
    return solutions(least_squares(residuals, zero, x_scale="jac").x)


def _detections(frames: Frames, name: str) -> tuple[list[int], list[Floats], list[Floats]]:
    seen = frames.seen(name)
    used = np.flatnonzero(seen.sum(axis=1) >= _LEAST_POINTS).tolist()
    points, pixels = (
        [each[frame, seen[frame]].astype(np.float32) for frame in used]
        for each in (frames.points_mm, frames.readings[name])
    )
    return used, points, pixels


def target_poses(
    frames: Frames, name: str, lens: Lens | None, pnp: int = _PNP[0]
) -> tuple[list[int], Pose]:
    """The frames that show the target, and its pose in each."""
    if lens is None:
        return list(range(len(frames))), sensed(frames.readings[name][:, 0])
    used, *detections = _detections(frames, name)
    views = []
    for points, pixels in zip(*detections, strict=True):
        _, rvec, tvec = cv2.solvePnP(points, pixels, lens.matrix, lens.distortion, flags=pnp)
        views.append(Pose(cv2.Rodrigues(rvec)[0], tvec.ravel()))
    return used, Pose.stack(views)


def _closed_form(method: str, views: Pose, robot: Pose, unit_mm: float) -> tuple[Pose, Pose]:
    def given(poses: Pose) -> tuple[list[Floats], list[Floats]]:
        return list(poses.rotation), list(poses.translation_mm[..., None] / unit_mm)

    def found(rotation: Floats, translation: Floats) -> Pose:
        return Pose(rotation, unit_mm * translation.ravel()).inverse()

    if method in _ROBOT_WORLD:
        flag = getattr(cv2, f"CALIB_ROBOT_WORLD_HAND_EYE_{method}")
        both = cv2.calibrateRobotWorldHandEye(*given(views), *given(robot), method=flag)
        return found(*both[2:]).inverse(), found(*both[:2])
    flag = getattr(cv2, f"CALIB_HAND_EYE_{method}")
    mount2cam = found(*cv2.calibrateHandEye(*given(robot.inverse()), *given(views), method=flag))
    targets = (mount2cam @ robot).inverse() @ views
    mean = nearest_rotation(targets.rotation.mean(axis=0)), targets.translation_mm.mean(axis=0)
    return mount2cam, Pose(*mean)
