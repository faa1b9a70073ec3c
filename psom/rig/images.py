"""A table of the light's pixel in each of a user's images."""

import os
import re
import warnings
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from psom.arrays import Floats
from psom.errors import InputError
from psom.files import PathLike
from psom.rig.detection.image_files import image_files, read_image
from psom.rig.light import Detection, brightness, find_light

NO_IMAGE = "no image"

_MOST_THREADS = 4


class Detected(NamedTuple):
    """A row per pose: its name, and per camera the pixel (NaN if blank) and "ok" or the reason."""

    names: list[str]
    pixels: dict[str, Floats]
    statuses: dict[str, list[str]]


def detect(
    images: Iterable[PathLike], cameras: Sequence[str] = (), dark: Iterable[PathLike] = ()
) -> Detected:
    """Find the light in image files, and in the images of folders.

    Args:
        images: rows come in the natural order of their paths, so 9.png is before 10.png.
        cameras: with two or more, each path must hold one of these names, and images whose paths
            differ only in that name share a row. With none, the one camera is called "".
        dark: for each camera, an image with the light off, which is subtracted from its images.
    """
    cameras = list(cameras) or [""]
    if len({name.lower() for name in cameras}) < len(cameras):
        raise InputError(f"The cameras {', '.join(cameras)} need different names.")
    rows = _rows(image_files(images), cameras)
    darks = {
        camera: read_image(path)
        for row in _rows([Path(path) for path in dark], cameras).values()
        for camera, path in row.items()
    }
    pixels, statuses = {}, {}
    threads = ThreadPoolExecutor(min(_MOST_THREADS, os.cpu_count() or 1))
    # Pillow warns of odd metadata and of sizes that are refused here anyway.
    with warnings.catch_warnings(action="ignore"), threads:
        for camera in cameras:
            paths = [row.get(camera) for row in rows.values()]
            found = list(threads.map(_find, paths, [darks.get(camera)] * len(paths)))
            pixels[camera] = np.array([each[1:3] if each else (np.nan, np.nan) for each in found])
            statuses[camera] = [each.sighting.text if each else NO_IMAGE for each in found]
    return Detected(list(rows), pixels, statuses)


def _find(path: Path | None, dark: NDArray[Any] | None) -> Detection | None:
    if path is None:
        return None
    image = read_image(path)
    try:
        if dark is None:
            return find_light(image)
        if dark.shape[:2] != image.shape[:2] or dark.itemsize != image.itemsize:
            raise InputError("It differs from the dark image in size or in bits per pixel.")
        difference = brightness(image) - brightness(dark)
        return find_light(difference if image.dtype.kind == "f" else difference.astype(np.int32))
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _rows(files: list[Path], cameras: list[str]) -> dict[str, dict[str, Path]]:
    """Per row, each camera's file. A row is named by its path, with * for the camera."""
    rows: dict[str, dict[str, Path]] = {}
    for file in files:
        name, camera = (str(file), cameras[0]) if len(cameras) == 1 else _split(file, cameras)
        if rows.setdefault(name, {}).setdefault(camera, file) != file:
            raise InputError(f"{file} and {rows[name][camera]} are the same pose and camera.")
    return dict(sorted(rows.items(), key=lambda row: _natural_order(row[0])))


def _split(file: Path, cameras: list[str]) -> tuple[str, str]:
    """The row's name and the camera. Of the path's parts, the last that names a camera counts."""
    words = {
        camera: re.compile(rf"(?<![a-z]){re.escape(camera)}(?![a-z]|(?<=\d)\d)", re.IGNORECASE)
        for camera in cameras
    }
    for part in reversed(file.parts):
        named = [camera for camera, word in words.items() if word.search(part)]
        if len(named) == 1:
            any_camera = "|".join(word.pattern for word in words.values())
            return re.sub(any_camera, "*", str(file), flags=re.IGNORECASE), named[0]
        if named:
            break
    raise InputError(f"The path {file} should name just one of the cameras {', '.join(cameras)}.")


def _natural_order(name: str) -> list[str | int]:
    parts = re.split(r"([0-9]+)", name.lower())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)]
