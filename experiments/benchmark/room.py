"""The tracker's time for an image of the room, beside OpenCV's optical flow."""

from collections.abc import Iterator
from itertools import count, cycle
from typing import Any

import cv2
import numpy as np

from psom import rig
from psom.experiments.benchmark.boards import cluttered_room
from psom.experiments.benchmark.rigs import RATE_HZ, work_log
from psom.experiments.benchmark.timing import Measurement, best_seconds

_ROOM_PX, _ROOM_CORNERS = np.array([1280, 720]), 300


def measure() -> Iterator[Measurement]:
    model, _ = work_log(1)
    threads = cv2.getNumThreads()
    cv2.setNumThreads(1)
    try:
        yield _room(model)
    finally:
        cv2.setNumThreads(threads)


def _room(model: rig.Calibration) -> Measurement:
    """The camera stands still, as it mostly does. The peer is the tutorials' optical flow."""
    random, tracker = np.random.default_rng(0), rig.Tracker(model)
    room = cv2.GaussianBlur(cluttered_room(_ROOM_PX, random), (5, 5), 0.8)
    first, *later = (25 + 0.8 * room + random.normal(0, 2, (6, *room.shape))).astype(np.uint8)
    corners: Any = cv2.goodFeaturesToTrack(first, _ROOM_CORNERS, 0.01, 10)
    images, stamps_s, name = cycle(later), count(0, 1 / RATE_HZ), model.camera_names[0]

    def see(image: Any) -> None:
        tracker.see(next(stamps_s), None, {}, images={name: image})

    def flow() -> None:
        moved = cv2.calcOpticalFlowPyrLK(first, next(images), corners, corners.copy())[0]
        cv2.findHomography(corners, moved, cv2.RANSAC, 1.0)

    see(first)
    own_s, flow_s = best_seconds(lambda: see(next(images)), flow, round_s=0.2)
    detail = f"optical flow and a homography, with no checks: {1 / flow_s:.0f}"
    what = f"The room at {_ROOM_PX[0]} x {_ROOM_PX[1]}, one thread"
    return Measurement(what, 1 / own_s, "frames/s", detail, at_least=RATE_HZ)
