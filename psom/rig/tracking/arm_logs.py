"""A robot's log with no pixels, and images of its arm, as frames for a `Tracker`."""

import heapq
from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import chain, groupby
from typing import Any

import numpy as np

from psom.errors import InputError
from psom.files import PathLike
from psom.rig.arm.inputs import arm_rows, table_rows
from psom.rig.arm.kinematics import joints_give_the_flange
from psom.rig.detection.frames import frames_of
from psom.rig.detection.images import posed_frames
from psom.rig.detection.video import Frame, Video
from psom.rig.io.file_names import stamp_s
from psom.rig.io.tables.pairing import in_time_order, is_path
from psom.rig.recording import Recording
from psom.rig.tracking.timeline import AHEAD_S, on_the_logs_clock_s
from psom.rig.tracking.tracker import Tracker

Sources = Mapping[str, PathLike | Video]


def frames_of_the_arm(
    tracker: Tracker, log: Recording, sources: Sources
) -> Iterator[tuple[Any, ...]]:
    """Each frame's name, label and time; its joints if the robot was at rest; and its images."""
    assert tracker.model.arm is not None
    if log.joints_deg is None:
        raise InputError(
            f"{log.source} has neither pixels nor joints. Add the joints, to track by the arm; or "
            "leave the log out, to follow the cameras by the room alone."
        )
    rows = arm_rows(tracker.model.arm.arm, log)
    if log.orientation is not None:
        joints_give_the_flange(tracker.model.arm.arm, rows)
    streams = {name: frames_of(source, needs_colour=True) for name, source in sources.items()}
    firsts = {name: next(stream) for name, stream in streams.items()}
    streams = {name: chain([firsts[name]], stream) for name, stream in streams.items()}
    if is_path(rows) and all(frame.time_s is not None for frame in firsts.values()):
        return _along_the_path(tracker, in_time_order(rows), sources, firsts, streams)
    return _at_stops(rows, sources, streams)


def _along_the_path(
    tracker: Tracker,
    log: Recording,
    sources: Sources,
    firsts: Mapping[str, Frame],
    streams: Mapping[str, Iterator[Frame]],
) -> Iterator[tuple[Any, ...]]:
    times_s, joints_deg, fed = log.time_s, log.joints_deg, 0
    assert times_s is not None and joints_deg is not None

    def stamped(name: str) -> Iterator[tuple[float, str, Frame]]:
        source, first_s = sources[name], firsts[name].time_s or 0.0
        start_s = (stamp_s(source.path) or 0.0) if isinstance(source, Video) else 0.0
        offset_s = start_s + on_the_logs_clock_s(start_s + first_s, float(times_s[0]))
        for frame in (frame for frame in streams[name] if frame.image is not None):
            yield round(offset_s + (frame.time_s or 0.0), 6), name, frame

    for time_s, together in groupby(heapq.merge(*map(stamped, streams)), lambda each: each[0]):
        frames = {name: frame for _, name, frame in together}
        for row in range(fed, fed := int(times_s.searchsorted(time_s + AHEAD_S))):
            tracker.robot(times_s[row], None, joints_deg[row])
        images = {name: frame.image for name, frame in frames.items()}
        yield next(iter(frames.values())).name, "", time_s, None, images


def _at_stops(
    log: Recording, sources: Sources, streams: Mapping[str, Iterator[Frame]]
) -> Iterator[tuple[Any, ...]]:
    """Images are paired with the stops as `fit` pairs them, and then taken in turn."""
    stops: dict[int, dict[str, Frame]] = defaultdict(dict)
    assert log.joints_deg is not None
    for name, source in sources.items():
        frames, posed = posed_frames(source.path if isinstance(source, Video) else source, log)
        for frame, row in zip(frames, table_rows(log, posed).tolist(), strict=True):
            stops[row][name] = frame
    for row, frames_then in sorted(stops.items()):
        images = {}
        for name, frame in frames_then.items():
            images[name] = next((at.image for at in streams[name] if at.name == frame.name), None)
            if images[name] is None:
                raise InputError(
                    f"{log.source} lists {frame.name} out of the images' order. Sort its rows as "
                    "the images are numbered."
                )
        joints_deg = log.joints_deg[row] if np.isfinite(log.joints_deg[row]).all() else None
        label = "" if log.frame is None else str(log.frame[row])
        yield f"line {log.lines[row]}", label, None, joints_deg, images
