"""The depth at detected pixels, from depth images that are aligned with the colour ones."""

import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from psom.arrays import Floats
from psom.errors import InputError, note
from psom.files import PathLike
from psom.rig.detection.image_files import image_files, image_size, read_image
from psom.rig.io.file_names import frame_numbers, stamp_s
from psom.wording import size_text

_SAME_MOMENT_S = 0.02  # The two sensors of a camera stamp one moment within half a frame.
_NO_READING = (0, 65535)
_HALF_WINDOW = np.array([[0, 0], [1, 0], [1, 1], [0, 1], [-1, 1]])  # With their opposites, 3 x 3.


def depth_files(colour: Sequence[Path], folder: PathLike) -> dict[Path, Path]:
    """Each colour image's depth image: that of its name, or else of its time or its number."""
    if not Path(folder).exists():
        raise InputError(f"There is no folder {folder} of depth images.")
    files = image_files([folder])
    own, others = ([file.stem for file in each] for each in (colour, files))
    stamps_s = [stamp_s(file) for file in (*colour, *files)]
    if len({*others}) < len(others):
        raise InputError(f"{folder} has several depth images of one name. Give one camera's.")
    if None not in stamps_s:
        own_s, others_s = np.split(np.array(stamps_s), [len(colour)])
        order = others_s.argsort()
        nearest = order[np.searchsorted((others_s[order][1:] + others_s[order][:-1]) / 2, own_s)]
        is_near = abs(others_s[nearest] - own_s) <= _SAME_MOMENT_S
        found = {colour[at]: files[nearest[at]] for at in np.flatnonzero(is_near).tolist()}
    else:
        keys = (own, others) if {*own} & {*others} else map(frame_numbers, (own, others))
        own_keys, other_keys = (each or () for each in keys)
        by_key = dict(zip(other_keys, files, strict=False))
        found = {
            file: by_key[at] for file, at in zip(colour, own_keys, strict=False) if at in by_key
        }
    if not found:
        raise InputError(
            f"No image in {folder} is named like the colour ones, such as {colour[0]}."
        )
    if lacking := [file for file in colour if file not in found]:
        note(f"{folder} has no depth for {len(lacking):,} of the images, such as {lacking[0]}.")
    return found


def depths_mm(file: Path, colour: Path, pixels: Floats) -> Floats:
    """(..., 1) at a colour image's pixels (..., 2); NaN where there is no reading.

    Each is the median over pairs of opposite neighbours, whose mean is right on any slope.
    """
    image = read_image(file)
    if image.ndim != 2 or image.dtype.kind == "f" or image.itemsize == 1:
        raise InputError(f"{file} is no depth image, which is 16-bit grey in mm.")
    if image.shape != (size_px := image_size(colour)):
        raise InputError(
            f"{file} and its colour image are of {size_text(image.shape)} and {size_text(size_px)} "
            "pixels. Record the depth aligned to the colour."
        )
    from scipy.ndimage import map_coordinates  # Slow to import.

    known_mm = np.where(np.isin(image, _NO_READING), np.nan, image)
    at = np.nan_to_num(pixels, nan=-9)[..., None, None, :] + [_HALF_WINDOW, -_HALF_WINDOW]
    pairs_mm = map_coordinates(known_mm, [at[..., 1], at[..., 0]], order=1, cval=np.nan)
    with warnings.catch_warnings(action="ignore"):  # Of pixels without any reading.
        return np.nanmedian(pairs_mm.mean(axis=-2), axis=-1, keepdims=True)
