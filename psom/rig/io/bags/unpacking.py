"""A ROS 1 or ROS 2 bag as the files that the other commands read."""

import shutil
import tempfile
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from psom.errors import InputError
from psom.files import PathLike, refuse_overwriting
from psom.rig.io.bags import images, reading
from psom.rig.io.bags.motion import Log
from psom.rig.io.bags.reading import Contents, Stream
from psom.rig.io.camera_files import camera_info_yaml, safe_names
from psom.rig.io.file_names import stamp_s
from psom.rig.io.tables.recordings import MAX_RECORDING_ROWS, write_recording
from psom.rig.io.tf_files import Frames, frames_yaml
from psom.wording import counted

if TYPE_CHECKING:
    from psom.rig.io.urdf import Joint

POSES, FRAMES, URDF = "poses.csv", "tf_static.yaml", "robot.urdf"


@dataclass(frozen=True)
class Unpacked:
    """What `unpack` wrote.

    Attributes:
        images: by the name of each folder, its topic and how many images it has.
        cameras: those of the folders that are no depth images.
        depth: by camera, the folder of the depth images that are aligned with its own.
        lenses: by camera, the file of its lens.
        wrist: the cameras whose frames are fixed to the flange.
        poses: the number of rows in poses.csv, which is not written if there are none.
        robot_frame, flange_frame: the frames that those poses are between.
        joints: the names of q1, q2 and so on.
        notes: what was left out or assumed.
        urdf: the file of the bag's own description of the robot, if that was written.
    """

    images: dict[str, tuple[str, int]]
    cameras: list[str]
    depth: dict[str, Path]
    lenses: dict[str, Path]
    wrist: list[str]
    poses: int
    robot_frame: str | None
    flange_frame: str | None
    joints: list[str]
    notes: list[str]
    urdf: Path | None = None


def unpack(
    bag: PathLike,
    folder: PathLike,
    robot: PathLike | None = None,
    *,
    robot_frame: str | None = None,
    flange_frame: str | None = None,
    every: int = 1,
) -> Unpacked:
    """Write a bag's images, lenses, poses and frames to a folder; docs/commands.md lists the files.

    Args:
        bag: a ROS 1 file, or a ROS 2 folder or its one .mcap or .db3 file.
        folder: made if it is absent. Earlier files of the same names are replaced.
        robot: a URDF, in place of the bag's own description.
        robot_frame, flange_frame: the frames to give the poses between. By default they are the
            root and the end of the longest chain of moving frames.
        every: take only every n-th image of each topic.
    """
    if every < 1:
        raise InputError(f"--every must be 1 or more, not {every}.")
    folder = Path(folder)
    urdf = {} if robot is None else _joints(Path(robot), None)
    above = next(each for each in (folder.resolve(), *folder.resolve().parents) if each.exists())
    if not above.is_dir():
        raise InputError(f"Cannot write {folder}: {above} is not a folder.")
    with tempfile.TemporaryDirectory(prefix=".psom", dir=above) as temporary:
        (scratch := Path(temporary, "new")).mkdir()
        found = reading.read(Path(bag), Path(temporary), every)
        notes = [*_losses(found)]
        streams = _named([stream for stream in found.streams.values() if stream.saved])
        if found.description and robot is None:
            (scratch / URDF).write_text(found.description, "utf-8")
            urdf = _joints(Path(f"{bag}: robot_description"), found.description.encode())
        cameras = {name: stream for name, stream in streams.items() if not stream.is_depth}
        optical = {name: stream.frame for name, stream in cameras.items() if stream.frame}
        names = (frame and frame.removeprefix("/") for frame in (robot_frame, flange_frame))
        log = found.motion.log(urdf, optical.values(), *names)
        if log is None and not streams:
            raise InputError(" ".join([f"{bag} has no images, and no poses of a robot.", *notes]))
        notes += _about_the_log(found, log)
        if log:
            write_recording(log.rows, scratch / POSES)
        lenses = {}
        for name, stream in streams.items():
            stream.folder.rename(scratch / name)
            try:
                info = _info(stream, found.infos)
                (scratch / f"{name}.yaml").write_text(_lens_yaml(name, stream, info), "utf-8")
            except InputError as error:
                notes += [f"{name} has no lens from a camera_info: {error}"] * (name in cameras)
                continue
            lenses[name] = folder / f"{name}.yaml"
            if images.has_baseline(info):
                optical.pop(name, None)
        base, flange = (log.robot_frame, log.flange_frame) if log else (None, None)
        frames = Frames(found.motion.fixed_links(urdf), base, flange, optical)
        (scratch / FRAMES).write_text(frames_yaml(frames), "utf-8")
        _move(scratch, folder, [bag, robot])
    depth = {
        name: folder / f"{name}_depth"
        for name, colour in cameras.items()
        if f"{name}_depth" in streams and _aligned(streams[f"{name}_depth"], colour)
    }
    return Unpacked(
        {name: (stream.topic, stream.saved) for name, stream in streams.items()},
        [*cameras],
        depth,
        {name: path for name, path in lenses.items() if name in cameras},
        [name for name, stream in cameras.items() if log and stream.frame in log.on_flange],
        len(log.rows) if log else 0,
        base,
        flange,
        log.joint_names if log else [],
        notes,
        folder / URDF if found.description and robot is None else None,
    )


def _joints(path: Path, content: bytes | None) -> dict[str, "Joint"]:
    from psom.rig.io.urdf import UrdfTree, urdf_bytes  # SciPy's rotations are slow to import.

    return UrdfTree(path, content or urdf_bytes(path)).joints()


def _named(streams: list[Stream]) -> dict[str, Stream]:
    """By its namespace, with the image's name where that has several; depth by its camera."""
    parts = {stream.topic: images.split_topic(stream.topic) for stream in streams}
    shared = Counter(namespace for namespace, _ in parts.values())
    wishes: dict[str, Stream] = {}
    for stream in sorted(streams, key=lambda stream: (stream.is_depth, stream.topic)):
        namespace, image = parts[stream.topic]
        if shared[namespace] > 1 and image != "image_raw":
            namespace += image.removeprefix("image")
        aligned = (f"{camera}_depth" for camera, own in wishes.items() if _aligned(stream, own))
        namespace = next(aligned, namespace)
        wishes[namespace if namespace not in wishes else stream.topic] = stream
    # A camera's lens must not take the place of the file of frames.
    names = safe_names([Path(FRAMES).stem, *wishes])
    return {names[wish]: stream for wish, stream in wishes.items()}


def _aligned(depth: Stream, colour: Stream) -> bool:
    is_pair = depth.is_depth and not colour.is_depth and depth.frame != ""
    return is_pair and (depth.frame, depth.size) == (colour.frame, colour.size)


def _info(stream: Stream, infos: Mapping[str, Any]) -> Any:
    """The camera_info beside the image's topic, or else the one that has its frame."""
    namespace = images.split_topic(stream.topic)[0]
    if (beside := f"{namespace}/camera_info") in infos:
        return infos[beside]
    framed = [at for at in infos.values() if at.header.frame_id.removeprefix("/") == stream.frame]
    if len(framed) != 1:
        raise InputError(f"the bag has no {beside}.")
    return framed[0]


def _lens_yaml(name: str, stream: Stream, info: Any) -> str:
    is_rectified = "rect" in images.split_topic(stream.topic)[1]
    return camera_info_yaml(name, images.lens_in(info, is_rectified, stream.size), stream.size)


def _losses(found: Contents) -> Iterator[str]:
    for stream in found.streams.values():
        if stream.failed:
            count = counted(stream.failed, "image")
            yield f"{stream.topic}: left out {count}, the last as {stream.cause}."
    for topic in +found.unstamped:
        yield f"{topic} has headers without a stamp. They got the time of recording, which is late."


def _about_the_log(found: Contents, log: Log | None) -> Iterator[str]:
    if log is None:
        advice = " Its joint states need the robot's URDF: give --robot." * found.motion.has_joints
        yield f"No {POSES} was written, as no transform on /tf moves.{advice}"
        return
    if found.motion.has_joints and not log.joint_names:
        yield (
            f"{POSES} has no joints. They are written for a chain of turning joints whose order "
            "is known from a URDF (--robot) or from numbers in their names."
        )
    if found.motion.is_thinned:
        yield f"The robot's log is thinned evenly to the limit of {MAX_RECORDING_ROWS:,} rows."


def _move(scratch: Path, folder: Path, inputs: list[PathLike | None]) -> None:
    """Only files, and folders of nothing but stamped images, are replaced."""
    targets = {new: folder / new.name for new in scratch.iterdir()}
    refuse_overwriting(targets.values(), inputs)
    for new, old in targets.items():
        is_foreign = old.is_dir() and any(stamp_s(file) is None for file in old.iterdir())
        if old.exists() and (is_foreign or old.is_dir() != new.is_dir()):
            raise InputError(
                f"{old} is in the way, and `unpack` did not write it. Choose another -o."
            )
    folder.mkdir(parents=True, exist_ok=True)
    for new, old in targets.items():
        if old.is_dir():
            shutil.move(old, scratch.parent / f"old {new.name}")
        new.replace(old)
