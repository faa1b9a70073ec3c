"""The frames of a folder of images or of a video, in order, with their times."""

import math
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from psom.errors import InputError
from psom.files import PathLike
from psom.rig.detection.image_files import image_size, read_image
from psom.rig.detection.image_order import image_rows
from psom.rig.detection.opencv import opencv
from psom.rig.detection.video import Frame, Video, is_video
from psom.rig.io.file_names import stamp_s

Grey = NDArray[np.uint8]
Source = Sequence[Path] | Video  # One camera's images.
T = TypeVar("T")

_MOST_THREADS = 4
_PIXELS_AT_ONCE = 24_000_000


def frames_of(source: PathLike | Video, needs_colour: bool = False) -> Iterator[Frame]:
    """Those of a video, a folder or one image, each read when asked for; by default 8-bit grey."""
    if isinstance(source, Video):
        yield from source.frames(needs_colour)
        return
    for name, files in image_rows([source], [""], strict=True).items():
        image = read_image(files[""], needs_colour)
        yield Frame(name, stamp_s(name), image if needs_colour else as_grey(image))


def sample(source: Source) -> tuple[str, Grey]:
    """The name and the grey image of the middle file, or of a video's first whole frame."""
    shown = frames_of(source if isinstance(source, Video) else source[len(source) // 2])
    return next((frame.name, frame.image) for frame in shown if frame.image is not None)


def listed(source: Source) -> list[Frame]:
    """The whole frames, without their images."""
    if isinstance(source, Video):
        return [frame for frame, _ in each_frame(len, source, needs_colour=False)]
    return [Frame(str(file), stamp_s(file), None) for file in source]


def images_at(source: PathLike, wanted: Sequence[Frame]) -> list[NDArray[Any]]:
    """In colour, those of some frames that were listed from a video, a folder or one image."""
    if not is_video(source):
        return [read_image(frame.name) for frame in wanted]
    names = [frame.name for frame in wanted]
    images = {
        f.name: f.image for f in Video(source).frames(True, only=names) if f.image is not None
    }
    return [images[name] for name in names]


def each_frame(
    work: Callable[[NDArray[Any]], T], source: Source, needs_colour: bool
) -> list[tuple[Frame, T]]:
    """Each whole frame, without its image, and the result for it. It runs on a few threads."""

    def named(frame: Frame) -> T:
        image = read_image(frame.name, needs_colour) if frame.image is None else frame.image
        try:
            return work(image)
        except InputError as error:
            raise InputError(f"{frame.name}: {error}") from None

    def threads_for(pixels: int) -> int:
        return max(min(_MOST_THREADS, os.cpu_count() or 1, _PIXELS_AT_ONCE // pixels), 1)

    if not isinstance(source, Video):
        frames = listed(source)
        most_pixels = max((math.prod(image_size(file)) for file in source), default=1)
        with ThreadPoolExecutor(threads_for(most_pixels)) as threads:
            return [*zip(frames, threads.map(named, frames), strict=True)]
    results: list[tuple[Frame, Future[T]]] = []
    with ThreadPoolExecutor(_MOST_THREADS) as threads:
        for frame in source.frames(needs_colour):
            if frame.image is None:
                continue
            for _, earlier in results[-threads_for(math.prod(frame.image.shape[:2])) :][:1]:
                earlier.result()  # So that frames do not pile up in memory.
            results.append((frame._replace(image=None), threads.submit(named, frame)))
    return [(frame, result.result()) for frame, result in results]


def as_grey(image: NDArray[Any]) -> Grey:
    """8-bit grey from grey or RGB. Other number types are scaled to their brightest value."""
    cv2 = opencv()
    if image.dtype != np.uint8:
        image = (image.clip(0) * (255 / max(float(image.max()), 1e-30))).round().astype(np.uint8)
    if image.ndim == 3 and image.shape[2] > 1:
        return cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
    return np.ascontiguousarray(image.reshape(image.shape[:2]))
