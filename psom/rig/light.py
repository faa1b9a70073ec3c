"""Finding one small light in an image, to a fraction of a pixel."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage

from psom.errors import InputError
from psom.rig.detection.spot import TOUCHING, Image, Spot
from psom.rig.sighting import Sighting

_LEAST_LEVELS = 12.0  # Rounding and JPEG blocks stay below this in an image of whole numbers.
_LEAST_SIGMAS = 8.0
_RIVAL_SHARE = 0.5
_SMALL_SHARE = 0.125
_CLEARLY_BRIGHTER = 1.25
_SATURATED_SHARE = 0.85
_FULL_LEVELS = (1, 255, 1023, 4095, 16383, 65535, np.inf)
_HOT_PIXEL_RATIO = 6.0
_NOISE_SAMPLES = 20_000
_MOST_SPOTS = 200


class Detection(NamedTuple):
    """The light's centre, with (0, 0) in the middle of the top-left pixel. NaN unless SEEN."""

    sighting: Sighting
    u_px: float = np.nan
    v_px: float = np.nan
    radius_px: float = np.nan


def brightness(image: ArrayLike) -> Image:
    """(rows, columns) from a grey or colour image. The brightest channel suits any light."""
    pixels = np.asarray(image)
    if pixels.ndim == 3 and pixels.shape[2] in (1, 3, 4):
        pixels = np.maximum.reduce([*np.moveaxis(pixels[..., :3], 2, 0)])
    if pixels.ndim != 2 or min(pixels.shape) < 3:
        raise InputError(f"An image is rows by columns, grey or RGB, not of shape {pixels.shape}.")
    if not np.isfinite(pixels).all():
        raise InputError("The image holds values that are not numbers.")
    return pixels.astype(np.float32)


def find_light(image: ArrayLike, largest_px: int | None = None) -> Detection:
    """The one compact spot that stands out from its surroundings, or why there is none.

    Args:
        image: (rows, columns), or with 3 or 4 channels, of any number type.
        largest_px: anything wider counts as background. By default a fifth of the shorter side,
            and 41 at least.
    """
    grey = brightness(image)
    size_px = largest_px or max(41, min(grey.shape) // 5)
    smooth = _smoothed(grey)
    floor = smooth.min() if size_px >= max(grey.shape) else ndimage.grey_opening(smooth, size_px)
    contrast = smooth - floor
    level, sigma = _level_and_noise(contrast)
    contrast -= level
    least = max(_LEAST_SIGMAS * sigma, _LEAST_LEVELS * (np.asarray(image).dtype.kind in "iu"))
    if not (strongest := contrast.max()) > least:
        return Detection(Sighting.NO_LIGHT)

    labels, count = ndimage.label(contrast > _RIVAL_SHARE * strongest, TOUCHING)
    if count > _MOST_SPOTS:
        return Detection(Sighting.SEVERAL_LIGHTS)
    boxes = enumerate(ndimage.find_objects(labels), start=1)
    spots = [Spot(contrast, box, labels[box] == label) for label, box in boxes]
    if count == 1 and max(spots[0].mask.shape) < size_px and spots[0].is_at_edge():
        return Detection(Sighting.CLIPPED)
    lights = [spot for spot in spots if spot.is_compact() and spot.radius_px < size_px / 2]
    if len(lights) > 1:
        return Detection(Sighting.SEVERAL_LIGHTS)
    # A small spot that stands alone needs no more proof. Any other could be part of the scenery.
    alone = count == 1 and spots[0].radius_px < _SMALL_SHARE * size_px
    if not lights or not (alone or _outshines(lights[0], smooth)):
        return Detection(Sighting.NO_LIGHT)
    if fault := lights[0].fault():
        return Detection(fault)
    return Detection(Sighting.SEEN, *lights[0].centre_px(grey), lights[0].radius_px)


def _outshines(spot: Spot, smooth: Image) -> bool:
    """Whether it is clearly the brightest thing, or saturates an image of 8 to 16 bits."""
    peak = smooth[spot.box][spot.mask].max()
    elsewhere = smooth.copy()
    elsewhere[spot.around] = 0
    rival = elsewhere.max()
    full = min(level for level in _FULL_LEVELS if level >= max(peak, rival))
    return bool(peak > _CLEARLY_BRIGHTER * rival or peak > _SATURATED_SHARE * full)


def _smoothed(grey: Image) -> Image:
    """The 3x3 binomial mean. Hot pixels, which have no bright neighbour, are mended in place."""
    padded = np.empty((grey.shape[0] + 2, grey.shape[1] + 2), dtype=np.float32)
    padded[1:-1, 1:-1] = grey
    _mirror_border(padded)
    sides = padded[:-2, 1:-1], padded[2:, 1:-1], padded[1:-1, :-2], padded[1:-1, 2:]
    high = np.maximum(np.maximum(sides[0], sides[1]), np.maximum(sides[2], sides[3]))
    low = np.minimum(
        np.minimum(padded[:-2, :-2], padded[2:, 2:]), np.minimum(padded[:-2, 2:], padded[2:, :-2])
    )
    hot = grey - high > _HOT_PIXEL_RATIO * np.abs(high - low)
    if hot.any():
        grey[hot] = high[hot]
        padded[1:-1, 1:-1] = grey
        _mirror_border(padded)
    rows = padded[:-2] + padded[2:] + 2 * padded[1:-1]
    return (rows[:, :-2] + rows[:, 2:] + 2 * rows[:, 1:-1]) / 16


def _mirror_border(padded: Image) -> None:
    padded[0, 1:-1], padded[-1, 1:-1] = padded[2, 1:-1], padded[-3, 1:-1]
    padded[:, 0], padded[:, -1] = padded[:, 2], padded[:, -3]


def _level_and_noise(contrast: Image) -> tuple[Any, Any]:
    """The typical value, and the spread between nearby pixels, which scenery hardly raises."""
    stride = max(1, round((contrast.size / _NOISE_SAMPLES) ** 0.5))
    steps = contrast[::stride, 2::stride] - contrast[::stride, :-2:stride]
    return _median(contrast[::stride, ::stride]), 1.15 * _median(np.abs(steps))


def _median(values: Image) -> Any:
    """The upper median; several times quicker than NumPy's own on a small window."""
    return np.partition(values, values.size // 2, axis=None)[values.size // 2]
