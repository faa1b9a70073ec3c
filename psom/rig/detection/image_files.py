"""Listing and reading users' image files."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFile, ImageOps, UnidentifiedImageError

from psom.errors import InputError
from psom.files import PathLike

MAX_IMAGE_PIXELS = 64_000_000

_FORMATS = ("PNG", "JPEG", "TIFF", "BMP", "PPM", "WEBP", "GIF")
_SUFFIXES = {
    ".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp", ".pgm", ".ppm", ".pnm", ".webp", ".gif",
}  # fmt: skip


def image_files(paths: Iterable[PathLike]) -> list[Path]:
    """The files given, and the images in and below the folders given, each once."""
    found: list[Path] = []
    for path in map(Path, paths):
        if not path.is_dir():
            found.append(path)
            continue
        inside = [
            file
            for file in path.rglob("*")
            if file.suffix.lower() in _SUFFIXES
            and file.is_file()
            and not any(part.startswith(".") for part in file.relative_to(path).parts)
        ]
        if not inside:
            raise InputError(f"{path} holds no images ({', '.join(sorted(_SUFFIXES))}).")
        found += inside
    return list(dict.fromkeys(found))


def read_image(path: PathLike) -> NDArray[Any]:
    """(rows, columns) or (rows, columns, 3), upright as viewers and OpenCV show it."""
    too_large = InputError(f"{path} is past the limit of {MAX_IMAGE_PIXELS:,} pixels.")
    with Path(path).open("rb") as file:
        try:
            image = Image.open(file, formats=_FORMATS)
            if image.width * image.height > MAX_IMAGE_PIXELS:
                raise too_large
            if getattr(image, "n_frames", 1) > 1 and image.format != "MPO":
                raise InputError(f"{path} holds several images. Save each in a file of its own.")
            low_tiles = _low_byte_tiles(image)
            pixels = _upright(image)
            if low_tiles:
                again = Image.open(file, formats=_FORMATS)
                again.tile = low_tiles
                pixels = pixels.astype(np.uint16) << 8 | _upright(again)
            return pixels
        except InputError:
            raise
        except Image.DecompressionBombError:
            raise too_large from None
        except UnidentifiedImageError:
            raise InputError(f"{path} is not an image in {', '.join(_FORMATS)} format.") from None
        except (OSError, SyntaxError, ValueError, EOFError) as error:
            raise InputError(f"{path} is a damaged image: {error}.") from None


def _upright(image: Image.Image) -> NDArray[Any]:
    turned = ImageOps.exif_transpose(image)
    is_grey = turned.mode in ("L", "F") or turned.mode.startswith("I")
    return np.asarray(turned if is_grey else turned.convert("RGB"))


def _low_byte_tiles(image: ImageFile.ImageFile) -> list[Any]:
    """Pillow keeps only the high byte of 16-bit colour; told the other byte order, the low one."""
    tiles = []
    for tile in image.tile:
        layout, *rest = tile.args if isinstance(tile.args, tuple) else (tile.args,)
        if not re.fullmatch(r"RGB[AX]?;16[BLN]", str(layout)):
            return []
        swapped = layout[:-1] + ("L" if layout.endswith("B") else "B")
        tiles.append(tile._replace(args=(swapped, *rest)))
    return tiles
