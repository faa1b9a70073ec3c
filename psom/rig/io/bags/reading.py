"""One pass through a bag: its images go to folders, and the little else is kept."""

import os
from collections import Counter, deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from psom.errors import InputError
from psom.rig.io.bags import images
from psom.rig.io.bags.motion import Motion

_IMAGE, _COMPRESSED = "sensor_msgs/msg/Image", "sensor_msgs/msg/CompressedImage"
_INFO, _JOINTS = "sensor_msgs/msg/CameraInfo", "sensor_msgs/msg/JointState"
_TRANSFORMS = ("tf2_msgs/msg/TFMessage", "tf/msg/tfMessage")
_TEXT, _DESCRIPTION = "std_msgs/msg/String", "robot_description"
_MOST_THREADS = 4  # to encode images; each holds two in memory


@dataclass
class Stream:
    """The images of one topic. `size` is their width and height."""

    topic: str
    folder: Path
    frame: str
    is_depth: bool
    size: tuple[int, int] = (0, 0)
    saved: int = 0
    failed: int = 0
    cause: str = ""
    last_stem: str = ""


@dataclass
class Contents:
    """`infos` has each topic's first camera_info, and `unstamped` counts headers without a time."""

    streams: dict[str, Stream] = field(default_factory=dict)
    infos: dict[str, Any] = field(default_factory=dict)
    motion: Motion = field(default_factory=Motion)
    description: str = ""
    unstamped: Counter[str] = field(default_factory=Counter)


def read(bag: Path, scratch: Path, every: int) -> Contents:
    """Write every n-th image of each topic to a folder in `scratch`, named by its stamp."""
    found, workers = Contents(), min(_MOST_THREADS, os.cpu_count() or 1)
    pending: deque[tuple[Stream, Future[tuple[int, int]]]] = deque()

    def stamp_ns(header: Any, topic: str, recorded_ns: int) -> int:
        own_ns = header.stamp.sec * 10**9 + header.stamp.nanosec
        found.unstamped[topic] += own_ns <= 0 < recorded_ns
        return own_ns if own_ns > 0 else recorded_ns

    with ThreadPoolExecutor(workers) as threads:
        for topic, kind, recorded_ns, message in _messages(bag, every):
            if kind in _TRANSFORMS:
                is_static = topic.endswith("tf_static")
                for each in message.transforms:
                    time_s = None if is_static else stamp_ns(each.header, topic, recorded_ns) / 1e9
                    found.motion.add_transform(each, time_s)
            elif kind == _JOINTS:
                found.motion.add_joints(message, stamp_ns(message.header, topic, recorded_ns) / 1e9)
            elif kind == _INFO:
                found.infos[topic] = message
            elif kind == _TEXT:
                found.description = found.description or message.data
            else:
                if topic not in found.streams:
                    (folder := scratch / str(len(found.streams))).mkdir()
                    frame = message.header.frame_id.removeprefix("/")
                    found.streams[topic] = Stream(
                        topic, folder, frame, images.is_depth(topic, message)
                    )
                stream = found.streams[topic]
                seconds, ns = divmod(stamp_ns(message.header, topic, recorded_ns), 10**9)
                stem, last = f"{stream.folder}/{seconds}.{ns:09}", stream.last_stem
                stream.last_stem = stem
                if stem == last:
                    stream.failed += 1
                    stream.cause = "its stamp is that of the one before"
                elif stream.saved and images.copy(message, stem):  # Its size is known by now.
                    stream.saved += 1
                else:
                    pending.append(
                        (stream, threads.submit(images.save, message, stem, stream.is_depth))
                    )
                    while pending and (len(pending) > 2 * workers or pending[0][1].done()):
                        _finish(*pending.popleft())
        for each in pending:
            _finish(*each)
    return found


def _finish(stream: Stream, job: Future[tuple[int, int]]) -> None:
    try:
        stream.size = job.result()
        stream.saved += 1
    except InputError as error:
        stream.failed, stream.cause = stream.failed + 1, str(error)


def _messages(bag: Path, every: int) -> Iterator[tuple[str, str, int, Any]]:
    """The topic, the type, the time of recording in ns, and the message, of those that count."""
    try:
        from rosbags.highlevel import AnyReader
        from rosbags.typesys import Stores, get_typestore
    except ImportError as error:
        raise InputError(
            f"Bags need rosbags ({error}). Install psom with its `ros` extra."
        ) from None
    bag.stat()  # A missing file is better named as such.
    # Bags from before ROS 2 Iron do not describe their types. Those read here have never changed.
    types = None if bag.suffix == ".bag" else get_typestore(Stores.ROS2_HUMBLE)
    try:
        with AnyReader(
            [bag.parent if bag.name == "metadata.yaml" else bag], default_typestore=types
        ) as reader:
            wanted, counts = _wanted(reader.connections), Counter[str]()
            for connection, recorded_ns, content in reader.messages(wanted) if wanted else ():
                topic, kind = connection.topic, connection.msgtype
                counts[topic] += 1
                if (kind == _INFO and counts[topic] > 1) or (
                    kind in (_IMAGE, _COMPRESSED) and (counts[topic] - 1) % every
                ):
                    continue
                yield topic, kind, recorded_ns, reader.deserialize(content, kind)
    except Exception as error:  # noqa: BLE001  Each storage and compression raises its own.
        raise InputError(
            f"{bag} is no ROS bag, or is damaged: {str(error).rstrip('.')}. Give a .bag file or a "
            "ROS 2 bag's folder. If its recording was cut off, run `rosbag reindex` or "
            "`ros2 bag reindex` first."
        ) from None


def _wanted(connections: list[Any]) -> list[Any]:
    """Of an image that was recorded both raw and compressed, the topic with more messages."""
    counts = Counter[str]()
    for each in sorted(connections, key=lambda each: each.msgtype != _IMAGE):
        if each.msgtype in (_IMAGE, _COMPRESSED):
            counts[each.topic] += each.msgcount
    chosen: dict[tuple[str, str], str] = {}
    for topic, _ in counts.most_common():
        chosen.setdefault(images.split_topic(topic), topic)
    return [
        each
        for each in connections
        if each.topic in chosen.values()
        or each.msgtype in (_INFO, _JOINTS, *_TRANSFORMS)
        or (each.msgtype == _TEXT and each.topic.endswith(_DESCRIPTION))
    ]
