"""The frames of a folder of images or of a video, in order, with their times."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from psom.errors import InputError
from psom.files import PathLike
from psom.rig.detection.image_files import MAX_IMAGE_PIXELS, pixel_count, read_image
from psom.rig.detection.image_order import image_rows
from psom.rig.detection.opencv import opencv

Grey = NDArray[np.uint8]
T = TypeVar("T")

_MOST_THREADS = 4
_PIXELS_AT_ONCE = 24_000_000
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
        yield Frame(name, stamp_s(name), as_grey(read_image(files[""], needs_colour=False)))


def is_video(path: PathLike) -> bool:
    return Path(path).suffix.lower() in _VIDEO_SUFFIXES and not Path(path).is_dir()


def each_frame(
    work: Callable[[NDArray[Any]], T], files: Sequence[Path], every: int, needs_colour: bool
) -> list[tuple[float | None, T]]:
    """The time and the result for each image, or every n-th frame of a video, on a few threads."""

    def named(name: object, image: NDArray[Any] | None = None) -> T:
        image = read_image(str(name), needs_colour) if image is None else image
        try:
            return work(image)
        except InputError as error:
            raise InputError(f"{name}: {error}") from None

    def threads_for(pixels: int) -> int:
        return max(min(_MOST_THREADS, os.cpu_count() or 1, _PIXELS_AT_ONCE // pixels), 1)

    if not any(map(is_video, files)):
        with ThreadPoolExecutor(threads_for(max(map(pixel_count, files), default=1))) as threads:
            return [*zip(map(stamp_s, files), threads.map(named, files), strict=True)]
    results: list[tuple[float | None, Future[T]]] = []
    with ThreadPoolExecutor(_MOST_THREADS) as threads:
        for name, time_s, image in video_frames(files[0], every):
            for _, earlier in results[-threads_for(image[..., 0].size) :][:1]:
                earlier.result()  # So that frames do not pile up in memory.
            results.append((time_s, threads.submit(named, name, image)))
    return [(time_s, result.result()) for time_s, result in results]


def video_frames(path: PathLike, every: int = 1) -> Iterator[Frame]:
    """Every n-th frame of a video, in RGB."""
    cv2 = opencv()
    Path(path).open("rb").close()  # OpenCV would not say why a file cannot be read.
    video = cv2.VideoCapture(str(Path(path).resolve()), cv2.CAP_FFMPEG)
    try:
        width, height = video.get(cv2.CAP_PROP_FRAME_WIDTH), video.get(cv2.CAP_PROP_FRAME_HEIGHT)
        if width * height > MAX_IMAGE_PIXELS:
            raise InputError(f"{path} is past the limit of {MAX_IMAGE_PIXELS:,} pixels a frame.")
        for index in count():
            if not video.grab():
                break
            if index % every == 0:
                image = cv2.cvtColor(video.retrieve()[1], cv2.COLOR_BGR2RGB)
                yield Frame(f"{path}#{index}", video.get(cv2.CAP_PROP_POS_MSEC) / 1000, image)
        if not index:
            raise InputError(f"{path} is not a video that OpenCV can read.")
    finally:
        video.release()


def stamp_s(name: PathLike) -> float | None:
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
