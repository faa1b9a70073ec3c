"""Cameras from real photographs of an arm, on one thread. PSOM_DATA names their folder."""

import os
from collections.abc import Iterator
from pathlib import Path

import cv2

from psom import rig
from psom.experiments.benchmark.timing import Measurement, best_seconds
from psom.experiments.studies.measured_arms import Ur3e


def measure() -> Iterator[Measurement]:
    if "PSOM_DATA" not in os.environ:
        yield Measurement("measured data", 0, "sets", "skipped: set PSOM_DATA to their folder")
        return
    threads = cv2.getNumThreads()
    cv2.setNumThreads(1)
    try:
        yield from _times(Ur3e(Path(os.environ["PSOM_DATA"]), "cam2"))
    finally:
        cv2.setNumThreads(threads)


def _times(camera: Ur3e) -> Iterator[Measurement]:
    model, name, joints_deg = camera.invested, camera.name, camera.poses.joints_deg
    assert joints_deg is not None

    def tracked() -> None:
        tracker = rig.Tracker(model)
        for joints, image in zip(joints_deg, camera.images, strict=True):
            tracker.see(None, None, {}, joints_deg=joints, images={name: image})

    fit_s, adapt_s, track_s = best_seconds(
        lambda: camera.from_nothing([*range(0, 40, 4)]),
        lambda: rig.adapt(model, camera.poses[[25]], images={name: [camera.images[25]]}),
        tracked,
        rounds=2,
    )
    yield Measurement("fit from nothing, 10 images of 1280 x 720", fit_s, "s", at_most=3)
    yield Measurement("adapt from one image", adapt_s, "s", at_most=0.5)
    detail = "the arm has moved on in each, so each is measured"
    yield Measurement("tracking", len(joints_deg) / track_s, "frames/s", detail, at_least=15)
