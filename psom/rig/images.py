"""A table of the light's pixel in each of a user's images."""

import logging
import os
import warnings
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from psom.arrays import Floats
from psom.errors import InputError
from psom.files import PathLike
from psom.rig.detection.image_files import pixel_count, read_image
from psom.rig.detection.image_order import image_rows
from psom.rig.light import BALL, Detection, Search, channels_of, search
from psom.rig.sighting import Sighting

NO_IMAGE = "no image"

_MOST_THREADS = 4
_PIXELS_AT_ONCE = 24_000_000
_SAME_PLACE_PX = 3


class Detected(NamedTuple):
    """A row per pose: its name, and per camera the pixel (NaN if blank) and "ok" or the reason."""

    names: list[str]
    pixels: dict[str, Floats]
    statuses: dict[str, list[str]]


def detect(
    images: Iterable[PathLike],
    cameras: Sequence[str] = (),
    dark: Iterable[PathLike] = (),
    look_for: str | None = None,
    strict_order: bool = False,
) -> Detected:
    """Find the light, or a ball, in image files and in the images of folders.

    Args:
        images: rows come in this order, and within a folder by number, so 9.png is before 10.png.
        cameras: with two or more, each path must hold one of these names, and images whose paths
            differ only in that name share a row. With none, the one camera is called "".
        dark: for each camera, an image without the target, which is subtracted from its images.
        look_for: "light" or "ball". By default, whichever moves about in a camera's images.
        strict_order: refuse an unclear order, as the rows are to be paired with poses.
    """
    cameras = list(cameras) or [""]
    if len({name.lower() for name in cameras}) < len(cameras):
        raise InputError(f"The cameras {', '.join(cameras)} need different names.")
    rows = image_rows(list(images), cameras, strict_order)
    darks = {key: at for row in image_rows(list(dark), cameras).values() for key, at in row.items()}
    pixels, statuses = {}, {}
    # Pillow warns of odd metadata and of sizes that are refused here anyway.
    with warnings.catch_warnings(action="ignore"):
        for camera in cameras:
            paths = [row[camera] for row in rows.values() if camera in row]
            found = dict(zip(paths, _one_target(paths, darks.get(camera), look_for), strict=True))
            seen = [found[row[camera]] if camera in row else None for row in rows.values()]
            pixels[camera] = np.array([each[1:3] if each else (np.nan, np.nan) for each in seen])
            statuses[camera] = [each.sighting.text if each else NO_IMAGE for each in seen]
    return Detected(list(rows), pixels, statuses)


def _one_target(paths: list[Path], dark: Path | None, look_for: str | None) -> list[Detection]:
    """A camera follows one thing, so a round patch of the room never stands in for a light."""
    at_once = _PIXELS_AT_ONCE // max(map(pixel_count, paths), default=1)
    find = partial(_find, dark=None if dark is None else channels_of(read_image(dark)))
    with ThreadPoolExecutor(max(min(_MOST_THREADS, os.cpu_count() or 1, at_once), 1)) as threads:
        found = list(threads.map(partial(find, look_for=look_for), paths))
        lights, either = [each.light for each in found], [each.ball or each.light for each in found]
        if look_for or 2 * _places(lights) > len(paths):
            return either if look_for else lights
        if len(paths) > 1:
            again = threads.map(partial(find, look_for=BALL), paths)
            balls = [each.ball or each.light for each in again]
            if _places(balls) > max(2 * _places(lights), _places(either) - 1, 1):
                either = balls
            elif _places(either) <= 2 * _places(lights):
                return lights
    if _places(either):
        note = f"No light moves in the images from {paths[0]} on, so a ball or spot was followed."
        logging.getLogger("psom").warning(note)
    return either


def _places(found: list[Detection]) -> int:
    """At how many different places something was seen."""
    seen = np.array([complex(*each[1:3]) for each in found if each.sighting == Sighting.SEEN])
    return sum(not (abs(seen[:row] - at) < _SAME_PLACE_PX).any() for row, at in enumerate(seen))


def _find(path: Path, dark: NDArray[Any] | None, look_for: str | None) -> Search:
    image = read_image(path)
    try:
        if dark is not None:
            if dark.shape[:2] != image.shape[:2] or dark.itemsize != image.itemsize:
                raise InputError("It differs from the dark image in size or in bits per pixel.")
            image = np.subtract(channels_of(image), dark, dtype=np.result_type(image, np.int8))
        return search(image, look_for=look_for)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
