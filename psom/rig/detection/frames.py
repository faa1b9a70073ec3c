"""The frames of a folder of images or of a video, in order, with their times."""

import re
from collections.abc import Iterator
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from psom.errors import InputError
from psom.files import PathLike
from psom.rig.detection.image_files import MAX_IMAGE_PIXELS, read_image
from psom.rig.detection.image_order import image_rows
from psom.rig.detection.opencv import opencv

Grey = NDArray[np.uint8]

_VIDEO_SUFFIXES = {".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".mts", ".wmv"}
# Unix time from 2001 to 2033, in s with a fraction, or in s, ms, µs or ns.
_STAMP = re.compile(r"(?<![\d.])(1\d{9})(?:\.(\d+)|((?:\d{3}){0,3}))(?!\d)", re.ASCII)


class Frame(NamedTuple):
    """`time_s` counts from a video's start. An image has the Unix time in its name, or None."""

    name: str
    time_s: float | None
    image: NDArray[Any]


def grey_frames(source: PathLike) -> Iterator[Frame]:
    """The 8-bit grey frames of a video, a folder or one image, each read when it is asked for."""
    if is_video(source):
        yield from (frame._replace(image=as_grey(frame.image)) for frame in video_frames(source))
        return
    for name, files in image_rows([source], [""], strict=True).items():
        yield Frame(name, stamp_s(name), as_grey(read_image(files[""])))


def is_video(path: PathLike) -> bool:
    return Path(path).suffix.lower() in _VIDEO_SUFFIXES and not Path(path).is_dir()


def video_frames(path: PathLike) -> Iterator[Frame]:
    """The RGB frames of a video."""
    cv2 = opencv()
    Path(path).open("rb").close()  # OpenCV would not say why a file cannot be read.
    video = cv2.VideoCapture(str(Path(path).resolve()), cv2.CAP_FFMPEG)
    try:
        width, height = video.get(cv2.CAP_PROP_FRAME_WIDTH), video.get(cv2.CAP_PROP_FRAME_HEIGHT)
        if width * height > MAX_IMAGE_PIXELS:
            raise InputError(f"{path} is past the limit of {MAX_IMAGE_PIXELS:,} pixels a frame.")
        for index in count():
            is_read, image = video.read()
            if not is_read:
                break
            time_s = video.get(cv2.CAP_PROP_POS_MSEC) / 1000
            yield Frame(f"{path}#{index}", time_s, cv2.cvtColor(image, cv2.COLOR_BGR2RGB))
        if not index:
            raise InputError(f"{path} is not a video that OpenCV can read.")
    finally:
        video.release()


def stamp_s(name: str) -> float | None:
    """The Unix time in a file's name."""
    found = _STAMP.search(Path(name).name)
    return float(f"{found[1]}.{found[2] or found[3] or 0}") if found else None


def as_grey(image: NDArray[Any]) -> Grey:
    """8-bit grey from grey or RGB. Other number types are scaled to their brightest value."""
    cv2 = opencv()
    if image.dtype != np.uint8:
        image = (image.clip(0) * (255 / max(float(image.max()), 1e-30))).round().astype(np.uint8)
    if image.ndim == 3 and image.shape[2] > 1:
        return cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
    return np.ascontiguousarray(image.reshape(image.shape[:2]))
