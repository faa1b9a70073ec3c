"""ROS's image messages as files, and the cameras that their topics stand for."""

import io
import re
import struct
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from psom.errors import InputError
from psom.rig.geometry.camera import Lens
from psom.rig.io.lens_files import lens_of
from psom.rig.io.tables.options import MM_PER_UNIT

_TRANSPORTS = ("compressed", "compressedDepth")
_SUFFIXES = {b"\xff\xd8": ".jpg", b"\x89P": ".png", b"II": ".tif", b"MM": ".tif"}
_PNG_SIGNATURE, _FILTER_UP = b"\x89PNG\r\n\x1a\n", 2
_DEPTH_HEADER = struct.Struct("<iff")  # compressed_depth_image_transport's format and quantisation
# Where the brightness is among the two bytes of a pixel.
_LUMA = {"yuv422": 1, "uyvy": 1, "yuv422_yuy2": 0, "yuyv": 0}
_ALIASES = {"8uc1": "mono8", "16uc1": "mono16", "8uc3": "bgr8", "8uc4": "bgra8", "32fc1": "mono32"}
_ENCODING = re.compile(r"(mono|rgba?|bgra?|bayer_[rgb]{4})(8|16)|(mono)(32)")


def split_topic(topic: str) -> tuple[str, str]:
    """The camera's namespace and the image's own name: /front and image_raw, however compressed."""
    parts = topic.rstrip("/").split("/")
    if parts[-1] in _TRANSPORTS:
        parts.pop()
    image = parts.pop() if parts and parts[-1].startswith("image") else ""
    return "/".join(parts), image


def is_depth(topic: str, message: Any) -> bool:
    """Infrared images have 16 bits too, so the topic must say it."""
    encoding = str(getattr(message, "encoding", None) or message.format).lower()
    return "depth" in topic.lower() and bool(re.search("16uc1|32fc1|mono16|depth", encoding))


def copy(message: Any, stem: str) -> bool:
    """Write a compressed image that needs no conversion, and say whether it was one."""
    is_plain = hasattr(message, "format") and "bayer" not in message.format
    if suffix := is_plain and _SUFFIXES.get(message.data[:2].tobytes()):
        Path(stem + suffix).write_bytes(message.data)
    return bool(suffix)


def save(message: Any, stem: str, as_depth: bool) -> tuple[int, int]:
    """Write an image without loss, and give its width and height. Depths become 16 bits in mm."""
    if hasattr(message, "encoding"):
        return _save_png(_pixels(message), stem, as_depth)
    has_header = "compresseddepth" in message.format.lower()
    content = memoryview(message.data)[_DEPTH_HEADER.size * has_header :]
    if not (suffix := _SUFFIXES.get(bytes(content[:2]))):
        raise InputError(f"its format {message.format[:40]!r} is not JPEG, PNG or TIFF")
    try:
        image = Image.open(io.BytesIO(content))
        is_inverse = has_header and message.format.startswith("32FC1")
        is_mosaic = "bayer" in message.format and len(image.getbands()) == 1
        pixels = np.asarray(image) if is_inverse or is_mosaic else np.empty(0)
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError):
        raise InputError("its content is damaged") from None
    if is_inverse:
        _, scale, offset = _DEPTH_HEADER.unpack_from(message.data)
        return _save_png(scale / np.where(pixels > 0, pixels - offset, np.nan), stem, as_depth)
    if is_mosaic:
        return _save_png(_without_mosaic(pixels), stem, as_depth)
    Path(f"{stem}{suffix}").write_bytes(content)
    return image.size


def _save_png(pixels: NDArray[Any], stem: str, as_depth: bool) -> tuple[int, int]:
    if pixels.dtype.kind == "f":
        if not as_depth:
            raise InputError("it has floating-point pixels, and is no depth")
        depth_mm = np.rint(MM_PER_UNIT["m"] * pixels)
        pixels = np.where((depth_mm > 0) & (depth_mm < 1 << 16), depth_mm, 0).astype(np.uint16)
    Path(f"{stem}.png").write_bytes(_png(pixels))
    return pixels.shape[1], pixels.shape[0]


def _png(pixels: NDArray[Any]) -> bytes:
    """With one filter for all rows. Pillow tries every filter, which takes three times as long."""
    height, width = pixels.shape[:2]
    rows = (
        pixels.astype(pixels.dtype.newbyteorder(">"), "C", copy=False)
        .view("u1")
        .reshape(height, -1)
    )
    filtered = np.pad(rows, [(0, 0), (1, 0)], constant_values=_FILTER_UP)
    filtered[1:, 1:] -= rows[:-1]
    packer = zlib.compressobj(1, strategy=zlib.Z_RLE)  # A camera's noise has no repeats to find.
    colour_type = 2 if pixels.ndim == 3 else 0
    chunks = (
        b"IHDR" + struct.pack(">IIBB3x", width, height, 8 * pixels.itemsize, colour_type),
        b"IDAT" + packer.compress(filtered.data) + packer.flush(),
        b"IEND",
    )
    framed = ((len(each) - 4).to_bytes(4) + each + zlib.crc32(each).to_bytes(4) for each in chunks)
    return b"".join([_PNG_SIGNATURE, *framed])


def _pixels(message: Any) -> NDArray[Any]:
    """Grey or RGB."""
    encoding = _ALIASES.get(name := message.encoding.lower(), name)
    if encoding in _LUMA:
        return _rows(message, "u1", 2)[..., _LUMA[encoding]]
    if not (match := _ENCODING.fullmatch(encoding)):
        raise InputError(f"its encoding {message.encoding[:40]!r} is not among those read")
    kind, bits = filter(None, match.groups())
    number = {"8": "u1", "16": "u2", "32": "f4"}[bits]
    if kind == "mono" or kind.startswith("bayer"):
        grey = _rows(message, number, 1)[..., 0]
        return grey if kind == "mono" else _without_mosaic(grey)
    colour = _rows(message, number, len(kind))[..., :3][..., :: 1 if kind[0] == "r" else -1]
    return (
        colour if bits == "8" else colour.mean(axis=2).astype(number)
    )  # Colour is read in 8 bits.


def _rows(message: Any, number: str, channels: int) -> NDArray[Any]:
    """(rows, columns, channels), without the padding at the end of each row."""
    stored = np.dtype("<>"[bool(message.is_bigendian)] + number)
    length = message.width * channels * stored.itemsize
    if not 0 < length <= message.step or not 0 < message.height * message.step <= len(message.data):
        raise InputError("its content does not fit its stated size")
    rows = message.data[: message.height * message.step].reshape(message.height, -1)[:, :length]
    return rows.view(stored).astype(number, copy=False).reshape(message.height, -1, channels)


def _without_mosaic(bayer: NDArray[Any]) -> NDArray[Any]:
    """Grey. At every pixel of any Bayer pattern, this kernel gives (R + 2 G + B) / 4."""
    padded = np.pad(bayer.astype(np.uint32), 1, "reflect")
    rows = padded[:-2] + 2 * padded[1:-1] + padded[2:]
    return ((rows[:, :-2] + 2 * rows[:, 1:-1] + rows[:, 2:] + 8) // 16).astype(bayer.dtype)


def lens_in(info: Any, is_rectified: bool, size: tuple[int, int]) -> Lens:
    """The lens of the images as they were published: rectified, cropped or binned."""
    fields = {key.lower(): value for key, value in vars(info).items()}
    matrix = np.array(fields["p"].reshape(3, 4)[:, :3] if is_rectified else fields["k"])
    terms = {"d": []} if is_rectified else {key: fields[key] for key in ("d", "distortion_model")}
    lens = lens_of({"k": matrix, **terms})
    roi, binning = info.roi, np.maximum([info.binning_x, info.binning_y], 1)
    stated = np.array([roi.width or info.width, roi.height or info.height]) // binning
    if stated.any() and tuple(stated) != size:
        raise InputError(f"it is for {stated[0]} x {stated[1]} pixels, not {size[0]} x {size[1]}.")
    fx, fy = (np.array(lens[:2]) / binning).tolist()
    cx, cy = ((np.subtract(lens[2:4], (roi.x_offset, roi.y_offset)) + 0.5) / binning - 0.5).tolist()
    return lens._replace(fx_px=fx, fy_px=fy, cx_px=cx, cy_px=cy)


def has_baseline(info: Any) -> bool:
    """Whether it is the second camera of a stereo pair, whose header may name the first's frame."""
    return bool((info.P if hasattr(info, "P") else info.p)[3])
