"""Listing and reading users' image files."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import Image, ImageFile, ImageOps, UnidentifiedImageError
from PIL.TiffImagePlugin import BITSPERSAMPLE, PLANAR_CONFIGURATION

from psom.errors import InputError
from psom.files import PathLike

MAX_IMAGE_PIXELS = 64_000_000

_LEAST_TOP_BYTE = 17  # Twelve bits in sixteen stay below this.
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


def image_size(path: PathLike) -> tuple[int, int]:
    """The rows and columns as they are stored."""
    with _opened(path) as image:
        return image.height, image.width


def read_image(path: PathLike, needs_colour: bool = True) -> NDArray[Any]:
    """(rows, columns) or (rows, columns, 3), upright by its EXIF tag as OpenCV shows it."""
    with _opened(path) as image:
        is_deep_colour = image.mode.startswith("RGB") and ";16" in str(image.tile)
        if not needs_colour:
            image.draft("L", None)  # A JPEG then skips its colour.
        image.load()
        for key in ("xmp", "XML:com.adobe.xmp"):  # Pillow would also turn it by these.
            image.info.pop(key, None)
        ImageOps.exif_transpose(image, in_place=True)
        is_plain = image.mode in ("L", "F", "RGB") or image.mode.startswith("I")
        pixels = np.asarray(image if is_plain else image.convert("RGB"))
    if is_deep_colour and 0 < pixels.max() < _LEAST_TOP_BYTE:
        raise InputError(
            f"{path} has 16-bit colour, of which the top 8 bits are read, and these are nearly "
            "black. Save it as grey, or scaled to the full range."
        )
    return pixels


def channels_of(image: ArrayLike) -> NDArray[Any]:
    """(rows, columns, 1 or 3) from a grey or colour image."""
    pixels = np.asarray(image)
    if (
        pixels.ndim < 2
        or pixels.shape[2:] not in ((), (1,), (3,), (4,))
        or min(pixels.shape[:2]) < 3
    ):
        raise InputError(f"An image is rows by columns, grey or RGB, not of shape {pixels.shape}.")
    pixels = np.atleast_3d(pixels)[..., :3]
    if pixels.dtype.kind == "f" and not np.isfinite(pixels).all():
        raise InputError("The image holds values that are not numbers.")
    return pixels


@contextmanager
def _opened(path: PathLike) -> Iterator[ImageFile.ImageFile]:
    too_large = InputError(f"{path} is past the limit of {MAX_IMAGE_PIXELS:,} pixels.")
    with Path(path).open("rb") as file:
        try:
            image = Image.open(file, formats=_FORMATS)
            if image.width * image.height > MAX_IMAGE_PIXELS:
                raise too_large
            if getattr(image, "n_frames", 1) > 1 and image.format != "MPO":
                raise InputError(f"{path} holds several images. Save each in a file of its own.")
            tags = getattr(image, "tag_v2", {})
            bits = tags.get(BITSPERSAMPLE, (8,))
            if tags.get(PLANAR_CONFIGURATION) == 2 and len(bits) > 1 and max(bits) > 8:
                raise InputError(
                    f"{path} is a TIFF with 16-bit colour in separate planes, which would be "
                    "misread. Save it as PNG."
                )
            yield image
        except InputError:
            raise
        except Image.DecompressionBombError:
            raise too_large from None
        except UnidentifiedImageError:
            raise InputError(f"{path} is not an image in {', '.join(_FORMATS)} format.") from None
        except (OSError, SyntaxError, ValueError, EOFError) as error:
            raise InputError(f"{path} is a damaged image: {error}.") from None
