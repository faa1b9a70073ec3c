"""Unpacking a bag, beside a script that saves the same with rosbags and OpenCV."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
from rosbags.rosbag2 import StoragePlugin, Writer
from rosbags.typesys import Stores, get_typestore

from psom.experiments.benchmark.boards import cluttered_room
from psom.experiments.benchmark.processes import PSOM, best_process_seconds
from psom.experiments.benchmark.timing import Measurement

_SIZE, _FRAMES_PER_S, _POSES_PER_FRAME = (1280, 720), 30, 4
_SCRIPT = """\
import pathlib, sys
from rosbags.highlevel import AnyReader
out = pathlib.Path(sys.argv[2])
out.mkdir(exist_ok=True)
with AnyReader([pathlib.Path(sys.argv[1])]) as reader, open(out / "poses.csv", "w") as poses:
    for connection, _, content in reader.messages():
        message = reader.deserialize(content, connection.msgtype)
        if connection.topic == "/tf":
            for each in message.transforms:
                print(each.header.stamp, each.transform, file=poses)
            continue
        name = out / f"{message.header.stamp.sec}_{message.header.stamp.nanosec}"
        if hasattr(message, "format"):
            name.with_suffix(".jpg").write_bytes(message.data)
        else:
            import cv2
            cv2.imwrite(f"{name}.png", message.data.reshape(message.height, message.width, 3))
"""


def measure() -> Iterator[Measurement]:
    for kind, count in (("raw", 150), ("compressed", 3000)):
        with tempfile.TemporaryDirectory() as folder:
            _record(bag := Path(folder, "bag"), count, kind == "raw")
            command = (*PSOM, "unpack", str(bag), "-o", f"{folder}/ours")
            script = ("-c", _SCRIPT, str(bag), f"{folder}/peer")
            ours_s, peer_s = best_process_seconds(command, script, rounds=3)
        detail = f"{ours_s:.2f} s against {peer_s:.2f} s"
        yield Measurement(
            f"unpack {count} {kind} images, over a script", peer_s / ours_s, "x", detail, 1
        )


def _record(bag: Path, count: int, is_raw: bool) -> None:
    """A noisy room, and a flange that moves along x."""
    store, random = get_typestore(Stores.ROS2_HUMBLE), np.random.default_rng(0)
    new = {name.split("/")[-1]: kind for name, kind in store.types.items()}
    room = 20 + 0.8 * cluttered_room(np.array(_SIZE), random)[..., None]
    pixels = (room + random.normal(0, 2, (*_SIZE[::-1], 3))).astype(np.uint8)
    jpeg = cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, 80])[1]
    kind = new["Image" if is_raw else "CompressedImage"]
    fields = (*_SIZE[::-1], "bgr8", 0, 3 * _SIZE[0], pixels.ravel()) if is_raw else ("jpeg", jpeg)
    with Writer(bag, version=9, storage_plugin=StoragePlugin.MCAP) as writer:
        camera = writer.add_connection("/front/image_raw", kind.__msgtype__, typestore=store)
        robot = writer.add_connection("/tf", new["TFMessage"].__msgtype__, typestore=store)
        for step in range(count * _POSES_PER_FRAME):
            time_ns = 10**18 + step * 10**9 // (_FRAMES_PER_S * _POSES_PER_FRAME)
            stamp = new["Time"](*divmod(time_ns, 10**9))
            pose = new["Transform"](new["Vector3"](step / 1e4, 0, 0), new["Quaternion"](0, 0, 0, 1))
            link = new["TransformStamped"](new["Header"](stamp, "base"), "tool0", pose)
            writer.write(
                robot, time_ns, store.serialize_cdr(new["TFMessage"]([link]), robot.msgtype)
            )
            if not step % _POSES_PER_FRAME:
                image = kind(new["Header"](stamp, "front"), *fields)
                writer.write(camera, time_ns, store.serialize_cdr(image, camera.msgtype))
