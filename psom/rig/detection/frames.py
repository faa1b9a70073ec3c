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
from psom.rig.detection.video import Frame, Video
from psom.rig.io.file_names import stamp_s

Grey = NDArray[np.uint8]
Source = Sequence[Path] | Video  # One camera's images.
T = TypeVar("T")

_MOST_THREADS = 4
_PIXELS_AT_ONCE = 24_000_000


def grey_frames(source: PathLike | Video) -> Iterator[Frame]:
    """The 8-bit grey frames of a video, a folder or one image, each read when it is asked for."""
    if isinstance(source, Video):
        yield from source.frames(needs_colour=False)
        return
    for name, files in image_rows([source], [""], strict=True).items():
        yield Frame(name, stamp_s(name), as_grey(read_image(files[""], needs_colour=False)))


def sample(source: Source) -> tuple[str, Grey]:
    """The name and the grey image of the middle file, or of a video's first whole frame."""
    shown = grey_frames(source if isinstance(source, Video) else source[len(source) // 2])
    return next((frame.name, frame.image) for frame in shown if frame.image is not None)


def listed(source: Source) -> list[Frame]:
    """The whole frames, without their images."""
    if isinstance(source, Video):
        return [frame for frame, _ in each_frame(len, source, needs_colour=False)]
    return [Frame(str(file), stamp_s(file), None) for file in source]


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
