"""The one compact spot that is brighter than its surroundings, in some view of an image."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from psom.rig.detection.sighting import Sighting
from psom.rig.detection.spot import TOUCHING, Image, Spot

Place = tuple[float, float, float]
View = Callable[[NDArray[Any]], Image]

LEAST_LEVELS = 12.0  # Rounding and JPEG blocks stay below this in an image of whole numbers.

_LEAST_SIGMAS = 8.0
_RIVAL_SHARE = 0.5
_SMALL_SHARE = 0.125
_CLEARLY_BRIGHTER = 1.25
_SATURATED_SHARE = 0.85
_FULL_LEVELS = (1, 255, 1023, 4095, 16383, 65535, np.inf)
_HOT_PIXEL_RATIO = 6.0
_STAMP_RATIO = 3.0
_NOISE_SAMPLES = 20_000
_MOST_SPOTS = 200
_MOST_PIXELS = 6_000_000  # The search takes 35 bytes for each, so larger images are pooled.
_STRIP_ROWS = 64


class Found(NamedTuple):
    """What became of a search, and the places (u, v, radius) that it concerns, in pixels.

    `is_firm` says that they can only be lights, as they saturate or nothing else is in sight.
    """

    sighting: Sighting
    places: tuple[Place, ...] = ()
    is_firm: bool = False


def bright_spot(pixels: NDArray[Any], view: View, size_px: int, least: float) -> Found:
    """Anything wider than `size_px` is background, and a spot has more contrast than `least`."""
    step = math.ceil(math.sqrt(pixels.shape[0] * pixels.shape[1] / _MOST_PIXELS))
    if step == 1:
        return _search(view(pixels), size_px, least)
    found = _judge(_pooled(pixels, view, step), None, size_px // step, least)
    places = tuple(((u + 0.5) * step, (v + 0.5) * step, r * step) for u, v, r in found.places)
    if found.sighting != Sighting.SEEN:
        return found._replace(places=places)
    window, (left, top) = crop(pixels, *places[0][:2], 2.5 * places[0][2] + 12)
    found = _search(view(window), max(window.shape), least)
    return found._replace(places=tuple((u + left, v + top, r) for u, v, r in found.places))


def crop(
    pixels: NDArray[Any], u_px: float, v_px: float, half_px: float
) -> tuple[NDArray[Any], tuple[int, int]]:
    """The square around a pixel, as far as the image goes, and its first column and row."""
    left, top = max(round(u_px - half_px), 0), max(round(v_px - half_px), 0)
    return pixels[top : round(v_px + half_px) + 1, left : round(u_px + half_px) + 1], (left, top)


def saturates(value: float, brightest: float) -> bool:
    """Whether a value is near the top of an image of 8 to 16 bits, or of floats up to 1."""
    return bool(value > _SATURATED_SHARE * min(full for full in _FULL_LEVELS if full >= brightest))


def _search(grey: Image, size_px: int, least: float) -> Found:
    if size_px < max(grey.shape):
        _mend_stamps(grey)
    return _judge(_smoothed(grey), grey, size_px, least)


def _judge(smooth: Image, grey: Image | None, size_px: int, least: float) -> Found:
    """Without `grey`, the image is pooled: too coarse for a spot's shape or its exact centre."""
    whole = size_px >= max(smooth.shape)
    contrast = smooth - (smooth.min() if whole else _opened(smooth, size_px))
    level, sigma = _level_and_noise(contrast)
    contrast -= level
    if not (strongest := contrast.max()) > max(_LEAST_SIGMAS * sigma, least):
        return Found(Sighting.NO_LIGHT)

    labels, count = ndimage.label(contrast > _RIVAL_SHARE * strongest, TOUCHING)
    if count > _MOST_SPOTS:
        return Found(Sighting.SEVERAL_LIGHTS)
    boxes = enumerate(ndimage.find_objects(labels), start=1)
    spots = [Spot(contrast, box, labels[box] == label) for label, box in boxes]
    if not (spots := [spot for spot in spots if whole or spot.rises_in(smooth)]):
        return Found(Sighting.NO_LIGHT)
    if count == 1 and max(spots[0].mask.shape) < size_px and spots[0].is_at_edge():
        return Found(Sighting.CLIPPED, (spots[0].place,), is_firm=True)
    lights = [spot for spot in spots if spot.is_compact() and spot.radius_px < size_px / 2]
    places = tuple(light.place for light in lights)
    if len(lights) > 1:
        peak = max(smooth[light.box].max() for light in lights)
        is_firm = len(lights) == count or saturates(peak, smooth.max())
        return Found(Sighting.SEVERAL_LIGHTS, places, is_firm)
    # A small spot that stands alone needs no more proof. Any other could be part of the scenery.
    alone = count == 1 and spots[0].radius_px < _SMALL_SHARE * size_px
    if not lights or not (alone or _outshines(lights[0], smooth)):
        return Found(Sighting.NO_LIGHT)
    if grey is None:
        return Found(Sighting.SEEN, places, is_firm=True)
    if fault := lights[0].fault():
        return Found(fault, places, is_firm=True)
    return Found(Sighting.SEEN, ((*lights[0].centre_px(grey), lights[0].radius_px),), is_firm=True)


def _opened(image: Image, size_px: int) -> Image:
    """SciPy's `grey_opening`, several times quicker: each pass doubles the window."""
    for pick, before in ((np.minimum, size_px // 2), (np.maximum, (size_px - 1) // 2)):
        for _ in range(2):
            image = image.take(
                np.arange(-before, len(image) + size_px - 1 - before), 0, mode="clip"
            )
            covered = 1
            while step := min(covered, size_px - covered):
                image, covered = pick(image[step:], image[:-step]), covered + step
            image = image.T
    return np.ascontiguousarray(image)


def _pooled(pixels: NDArray[Any], view: View, step: int) -> Image:
    """The brightest smoothed value of each square of `step` pixels, so that small lights stay."""
    strips, rows, margin = [], _STRIP_ROWS * step, 4
    height, width = (side // step * step for side in pixels.shape[:2])
    for top in range(0, height, rows):
        grey = view(pixels[max(top - margin, 0) : top + rows + margin, :width])
        _mend_stamps(grey)
        smooth = _smoothed(grey)[min(top, margin) :][: min(rows, height - top)]
        columns = smooth.reshape(-1, step, width).max(axis=1)
        strips.append(np.maximum.reduce([columns[:, first::step] for first in range(step)]))
    return np.vstack(strips)


def _mend_stamps(grey: Image) -> None:
    """Cameras write counters into the outermost rows. Unlike light, these end abruptly."""
    for rows in (grey, grey[::-1]) if len(grey) > 4 else ():
        for row in (1, 0):
            stamp = rows[row] - rows[row + 1] > _STAMP_RATIO * np.abs(rows[row + 1] - rows[row + 3])
            rows[row, stamp] = rows[row + 1, stamp]


def _outshines(spot: Spot, smooth: Image) -> bool:
    """Whether it is clearly the brightest thing, or saturates an image of 8 to 16 bits."""
    peak = smooth[spot.box][spot.mask].max()
    elsewhere = smooth.copy()
    elsewhere[spot.around] = 0
    rival = elsewhere.max()
    return bool(peak > _CLEARLY_BRIGHTER * rival) or saturates(peak, max(peak, rival))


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
