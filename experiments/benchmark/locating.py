"""`rig.locate` and `rig.project` as a robot calls them, beside OpenCV with the same cameras.

Our calls also give each row its status. The peer is told all that it can be told in advance: its
matrices, and the flange's poses as matrices too.
"""

import time
from collections.abc import Callable, Iterator
from typing import Any

import cv2
import numpy as np

from psom import rig
from psom.arrays import Floats
from psom.experiments.benchmark.rigs import IMAGE_PX, TimedRig, located_rigs
from psom.experiments.benchmark.timing import Measurement, speed_up, threads
from psom.rig.geometry.poses import Pose
from psom.wording import counted

_ROWS = (1, 30, 100_000)
_TARGETS = 0.5, 1.0, 1.0  # by rows
_LIGHT_TARGETS = (0.5, 1.5, 6.0), (1.0, 2.0, 10.0)  # of locate and project, for a light in stereo
_FIRST_CALLS = 20


def measure() -> Iterator[Measurement]:
    cv2.setNumThreads(1)
    with threads(1):
        for name, located in located_rigs():
            to_locate, to_project = (_TARGETS,) * 2 if located.model.hand_eye else _LIGHT_TARGETS
            for count, target in zip(_ROWS, to_locate, strict=True):
                what = f"locate, {name}, {counted(count, 'row')}"
                yield speed_up(what, *_locating(located, count), target)
            for count, target in zip(_ROWS, to_project, strict=True):
                for kind, jobs in _projecting(located, count):
                    yield speed_up(
                        f"project {kind}, {name}, {counted(count, 'row')}", *jobs, target
                    )
            if any(seen.shape[1] == 3 for seen in located.rows.pixels.values()):
                yield speed_up(f"point_cloud, {name}", *_clouds(located), 1.0)
            first_ms = 1e3 * min(_first_call_s(located) for _ in range(_FIRST_CALLS))
            yield Measurement(f"first locate after adapt, {name}", first_ms, "ms", at_most=1)


def _locating(located: TimedRig, count: int) -> tuple[Callable[[], Any], Callable[[], Any]]:
    model, rows, z_mm, _ = located
    rows = rows[np.resize(np.arange(len(rows)), count)]
    pixels = {n: seen.copy() for n, seen in rows.pixels.items()}
    arguments = _arguments(located, rows)

    def ours() -> object:
        found = rig.locate(model, pixels, **arguments)
        return found.position_mm, found.status

    if len(pixels) > 1:
        return ours, _triangulation(model, pixels)
    ((name, seen),) = pixels.items()
    camera, uv = model.cameras[name], np.ascontiguousarray(seen[:, None, :2])
    lens, flange = (camera.lens.matrix, camera.lens.distortion), None
    if "flange" in arguments:
        flange = Pose.from_quaternion(arguments["flange"][:, 3:], arguments["flange"][:, :3])

    def peer() -> object:
        ideal = cv2.undistortPoints(uv, *lens)[:, 0]
        rays, origin_mm = ideal @ camera.world2cam[:2] + camera.world2cam[2], camera.centre_mm
        if flange is not None:
            rays = np.einsum("nij,nj->ni", flange.rotation, rays)
            origin_mm = flange.rotation @ origin_mm + flange.translation_mm
        along_mm = seen[:, 2:] if z_mm is None else (z_mm - origin_mm[..., 2:]) / rays[:, 2:]
        return origin_mm + along_mm * rays

    return ours, peer


def _arguments(located: TimedRig, rows: rig.Recording) -> dict[str, Any]:
    arguments: dict[str, Any] = {"z_mm": located.z_mm}
    if (model := located.model.hand_eye) and model.wrist and rows.orientation is not None:
        flange = np.hstack([rows.position_mm, rows.orientation])
        arguments |= {"flange": flange, "joints_deg": rows.joints_deg}
    return arguments


def _triangulation(model: rig.Calibration, pixels: dict[str, Floats]) -> Callable[[], Any]:
    """OpenCV takes two cameras only, so it gets the first two."""
    cameras = [model.cameras[name] for name in pixels][:2]
    lenses = [(camera.lens.matrix, camera.lens.distortion) for camera in cameras]
    left, right = (np.column_stack([c.pose.rotation, c.pose.translation_mm]) for c in cameras)
    seen = [each[:, None] for each in pixels.values()]

    def peer() -> object:
        ideal = cv2.undistortPoints(seen[0], *lenses[0]), cv2.undistortPoints(seen[1], *lenses[1])
        homogeneous = cv2.triangulatePoints(left, right, *ideal)
        return (homogeneous[:3] / homogeneous[3]).T

    return peer


def _projecting(located: TimedRig, count: int) -> Iterator[tuple[str, tuple[Any, Any]]]:
    """The peer gets the points where they are, even for flange poses."""
    model, rows = located.model, located.rows[np.resize(np.arange(len(located.rows)), count)]
    points_mm = np.resize(model.weights["position"].reshape(-1, 3), (count, 3))
    cameras = [
        (cv2.Rodrigues(c.pose.rotation)[0], c.pose.translation_mm, c.lens.matrix, c.lens.distortion)
        for c in model.cameras.values()
    ]

    def ours(given: Any) -> object:
        seen = rig.project(model, given)
        return seen.pixels, seen.status

    def peer() -> object:
        return [cv2.projectPoints(points_mm, *camera) for camera in cameras]

    if model.hand_eye is not None:
        yield "flange poses", (lambda: ours(rows), peer)
    if model.hand_eye is None or not model.hand_eye.wrist:
        yield "points", (lambda: ours(points_mm), peer)


def _clouds(located: TimedRig) -> tuple[Callable[[], Any], Callable[[], Any]]:
    name, camera = next(iter(located.model.cameras.items()))
    arguments = _arguments(located, located.rows[:1])
    del arguments["z_mm"]
    depth_mm = np.full(IMAGE_PX[::-1], np.nanmean(located.rows.pixels[name][:, 2]), np.uint16)
    uv = np.indices(depth_mm.shape, dtype=float)[::-1].reshape(2, -1, 1).transpose(1, 2, 0).copy()

    def peer() -> object:
        ideal = cv2.undistortPoints(uv, camera.lens.matrix, camera.lens.distortion)[:, 0]
        rays = ideal @ camera.world2cam[:2] + camera.world2cam[2]
        return camera.centre_mm + depth_mm.reshape(-1, 1) * rays

    return lambda: rig.point_cloud(located.model, name, depth_mm, **arguments), peer


def _first_call_s(located: TimedRig) -> float:
    model, row = located.adapted(), located.rows[:1]
    arguments, start = _arguments(located, row), time.perf_counter()
    rig.locate(model, row.pixels, **arguments)
    return time.perf_counter() - start
