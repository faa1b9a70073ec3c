"""A tracker's update, against `cv2.solvePnP` on each camera's last 150 detections."""

import io
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np

from psom import rig
from psom.arrays import Floats
from psom.experiments.benchmark.timing import Measurement, best_seconds, duration_text
from psom.rig.geometry.camera import Camera, Lens
from psom.rig.geometry.poses import Pose, exp

_FRAMES, _WINDOW, _RATE_HZ, _LAG_S, _NOISE_PX = 9000, 150, 30, 0.04, 0.25
_LENS = Lens(915, 915, 640, 360, -0.1)
_SOLVERS = {
    "iterative": cv2.SOLVEPNP_ITERATIVE,
    "SQPnP": cv2.SOLVEPNP_SQPNP,
    "EPnP": cv2.SOLVEPNP_EPNP,
}


def measure() -> Iterator[Measurement]:
    random, time_s = np.random.default_rng(0), np.arange(_FRAMES) / _RATE_HZ
    cameras = {
        name: Camera.at(_LENS, Pose(exp(np.array([0, turn, 0])), np.array([0, 0, 1300.0])))
        for name, turn in (("left", 0.5), ("right", -0.5))
    }

    def seen(position_mm: Floats) -> dict[str, Floats]:
        return {n: random.normal(c.project(position_mm), _NOISE_PX) for n, c in cameras.items()}

    def path_mm(time_s: Floats) -> Floats:
        return 190 * np.sin(time_s[:, None] * [1.3, 1.7, 2.3])

    stops_mm = random.uniform(-200, 200, (100, 3))
    model = rig.fit(rig.Recording(stops_mm, seen(stops_mm))).model
    assert isinstance(model, rig.Calibration)
    position_mm, pixels = path_mm(time_s), seen(path_mm(time_s - _LAG_S))
    pixels["left"][_FRAMES // 2 :] += 10  # A knock.
    frames = [
        (stamp, position_mm[n], {name: each[n] for name, each in pixels.items()})
        for n, stamp in enumerate(time_s.tolist())
    ]
    tracker, each_s = rig.Tracker(model), list[float]()

    def follow() -> None:
        nonlocal tracker
        tracker = rig.Tracker(model)
        each_s.clear()
        for frame in frames:
            start = time.thread_time()
            tracker.see(*frame)
            each_s.append(time.thread_time() - start)

    def solve(flags: int) -> None:
        shown_mm = path_mm(time_s[:_WINDOW] - _LAG_S)
        start = time.thread_time()
        for each in pixels.values():
            cv2.solvePnP(shown_mm, each[:_WINDOW], _LENS.matrix, _LENS.distortion, flags=flags)
        peers_s[flags] = min(peers_s.get(flags, np.inf), time.thread_time() - start)

    peers_s: dict[int, float] = {}
    best_seconds(follow, *(lambda f=flags: solve(f) for flags in _SOLVERS.values()), rounds=1)
    mean_s = float(np.mean(each_s))
    for name, flags in _SOLVERS.items():
        detail = f"{duration_text(mean_s)} against {duration_text(peers_s[flags])}"
        yield Measurement(
            f"an update against solvePnP, {name}", peers_s[flags] / mean_s, "x", detail, 2
        )
    yield Measurement("the slowest update, at the start or a knock", 1e3 * max(each_s), "ms")

    def loop() -> None:
        follower = rig.Tracker(model)
        for index, frame in enumerate(frames[: 2 * _WINDOW]):
            start = time.thread_time()
            follower.see(*frame)
            rig.locate(follower.calibration, frame[2])
            loops_s[index] = min(loops_s[index], time.thread_time() - start)

    def triangulate() -> None:
        solve(cv2.SOLVEPNP_SQPNP)
        rays = [
            cv2.undistortPoints(each[:1, None], _LENS.matrix, _LENS.distortion)
            for each in pixels.values()
        ]
        cv2.triangulatePoints(*views, *rays)

    views = [np.column_stack([c.pose.rotation, c.pose.translation_mm]) for c in cameras.values()]
    loops_s = np.full(2 * _WINDOW, np.inf)
    peer_s, own_s = best_seconds(loop, triangulate, rounds=2)[1], float(loops_s[_WINDOW:].mean())
    detail = f"{duration_text(own_s)} against {duration_text(peer_s)}"
    yield Measurement(
        "see, calibration and locate against SQPnP and triangulation",
        peer_s / own_s,
        "x",
        detail,
        0.25,
    )
    with tempfile.TemporaryDirectory() as folder:
        rig.write_recording(
            rig.Recording(position_mm, pixels, time_s=time_s), log := Path(folder, "log.csv")
        )
        start = time.process_time()
        rig.track(rig.Tracker(model), log, io.StringIO())
        yield Measurement(
            "a log from file to CSV", _FRAMES / (time.process_time() - start), "frames/s"
        )
