"""Finding one small light, or a ball, in images, to a fraction of a pixel."""

from functools import partial, reduce
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from psom.errors import InputError, note, unknown_name
from psom.rig.detection.balls import LEAST_RADIUS_PX, WHOLE_SHARE, find_balls, shrunk
from psom.rig.detection.bright_spots import LEAST_LEVELS, Found, Place, bright_spot, crop, saturates
from psom.rig.detection.frames import Source, each_frame
from psom.rig.detection.image_files import channels_of, read_image
from psom.rig.detection.sighting import Sighting
from psom.rig.detection.spot import Image
from psom.rig.detection.video import Frame

LIGHT, BALL = "light", "ball"

_LEAST_BALL_SHARE = 0.12  # A ball's contrast, as a share of the image's brightest value.
_CLEAR_LEAD = 2.0
_HIGHLIGHT_SHARE = 0.3  # Of a ball's radius. A smaller bright spot may be a light in front of it.
_MOSTLY_SHARE = 0.58  # Of an outline: enough for a centre, where a bright spot vouches for it.
_SAME_PLACE_PX = 3
_CENTRED_PX = 0.2
_BLANK_SHARE = 0.08  # Of the brightest value; two thirds of a ball's least contrast.


class Detection(NamedTuple):
    """The light's centre, with (0, 0) in the middle of the top-left pixel. NaN unless SEEN."""

    sighting: Sighting
    u_px: float = np.nan
    v_px: float = np.nan
    radius_px: float = np.nan


class Search(NamedTuple):
    """What the search for a light gave, and what was found in its absence, if anything."""

    light: Detection
    ball: Detection | None = None


def find_light(
    image: ArrayLike, largest_px: int | None = None, look_for: str | None = None
) -> Detection:
    """The one compact spot that stands out from its surroundings, or why there is none.

    Args:
        image: (rows, columns), or with 3 or 4 channels, of any number type.
        largest_px: anything wider counts as background. By default a fifth of the shorter side,
            and 41 at least.
        look_for: "light", or "ball" for a ball or spot of any shade or colour. By default a light,
            and a ball where there is none.
    """
    light, ball = search(image, largest_px, look_for)
    return ball or light


def search(image: ArrayLike, largest_px: int | None = None, look_for: str | None = None) -> Search:
    """As `find_light`, but keeps apart what was found only for want of a light."""
    if look_for not in (None, LIGHT, BALL):
        raise unknown_name("target", str(look_for), (LIGHT, BALL))
    pixels = channels_of(image)
    size_px = largest_px or max(41, min(pixels.shape[:2]) // 5)
    least = LEAST_LEVELS * (pixels.dtype.kind in "iu")
    if look_for == BALL:
        ball = _ball(pixels, size_px, least)
        if ball is None and (spot := _coloured_spot(pixels, size_px, least)):
            ball = _unless_on_a_ball(pixels, spot, size_px)
        return Search(Detection(Sighting.NO_LIGHT), ball)
    found = bright_spot(pixels, _brightest, size_px, least)
    if size_px >= max(pixels.shape[:2]):  # A window that holds nothing but the light.
        return Search(_detection(found))

    if not found.places and _is_blank(pixels, least):
        return Search(_detection(found))

    found = _white_core(pixels, found, size_px, least) or found
    is_clear = found.is_firm and not _is_faint(pixels, found)
    spot = None if is_clear else _coloured_spot(pixels, size_px, least)
    if spot and spot.places:
        u_px, v_px, radius_px = spot.places[0]
        is_the_same = found.is_firm and _holds(u_px, v_px, 4 * radius_px, found)
        if is_the_same or (not found.is_firm and (look_for or _shines(pixels, spot.places[0]))):
            found = spot
    if look_for:
        return Search(_detection(found))
    if found.is_firm:
        return Search(_unless_on_a_ball(pixels, found, size_px))
    if spot and spot.places:
        return Search(_detection(found), _unless_on_a_ball(pixels, spot, size_px))
    return Search(_detection(found), _ball(pixels, size_px, least, bool(found.places)))


def follow(
    source: Source, dark: Path | None, look_for: str | None
) -> list[tuple[Frame, Detection]]:
    """The target in each of one camera's frames.

    A camera follows one thing, so a round patch of the room never stands in for a light.
    """
    less = None if dark is None else channels_of(read_image(dark))

    def searches(target: str | None) -> list[tuple[Frame, Search]]:
        return each_frame(partial(_search_less, less, target), source, needs_colour=True)

    found = searches(look_for)
    lights = [(frame, each.light) for frame, each in found]
    either = [(frame, each.ball or each.light) for frame, each in found]
    if look_for or 2 * _places(lights) > len(found):
        return either if look_for else lights
    if len(found) > 1:
        balls = [(frame, each.ball or each.light) for frame, each in searches(BALL)]
        if _places(balls) > max(2 * _places(lights), _places(either) - 1, 1):
            either = balls
        elif _places(either) <= 2 * _places(lights):
            return lights
    if _places(either):
        first = found[0][0].name
        note(f"No light moves in the images from {first} on, so a ball or spot was followed.")
    return either


def _places(found: list[tuple[Frame, Detection]]) -> int:
    """At how many different places something was seen."""
    seen = np.array([complex(*each[1:3]) for _, each in found if each.sighting == Sighting.SEEN])
    return sum(not (abs(seen[:row] - at) < _SAME_PLACE_PX).any() for row, at in enumerate(seen))


def _search_less(dark: NDArray[Any] | None, look_for: str | None, image: NDArray[Any]) -> Search:
    if dark is not None:
        if dark.shape[:2] != image.shape[:2] or dark.itemsize != image.itemsize:
            raise InputError("It differs from the dark image in size or in bits per pixel.")
        image = np.subtract(channels_of(image), dark, dtype=np.result_type(image, np.int8))
    return search(image, look_for=look_for)


def _brightest(pixels: NDArray[Any]) -> Image:
    return reduce(np.maximum, np.moveaxis(pixels, 2, 0)).astype(np.float32)


def _darkest(pixels: NDArray[Any]) -> Image:
    return reduce(np.minimum, np.moveaxis(pixels, 2, 0)).astype(np.float32)


def _excess(channel: int, pixels: NDArray[Any]) -> Image:
    """By how much one channel exceeds the others. Grey scenery vanishes in this view."""
    others = np.add(pixels[..., channel - 1], pixels[..., channel - 2], dtype=np.float32)
    return np.subtract(pixels[..., channel], others / 2, dtype=np.float32)


def _detection(found: Found) -> Detection:
    return Detection(found.sighting, *(found.places[0] if found.sighting == Sighting.SEEN else ()))


def _ring(pixels: NDArray[Any], u_px: float, v_px: float, radius_px: float) -> NDArray[Any]:
    """(16, channels): the pixels on a circle."""
    at = u_px + 1j * v_px + radius_px * np.exp(2j * np.pi * np.arange(16) / 16)
    rows, columns = (np.rint(part).astype(int) for part in (at.imag, at.real))
    return pixels[rows.clip(0, len(pixels) - 1), columns.clip(0, pixels.shape[1] - 1)].astype(float)


def _white_core(pixels: NDArray[Any], found: Found, size_px: int, least: float) -> Found | None:
    """A laser saturates its own channel over a ragged halo, and all channels only in its core."""
    brightest = float(pixels.max()) if pixels.shape[2] == 3 else 0
    if not saturates(brightest, brightest):
        return None
    if found.sighting == Sighting.SEEN:
        colours = _ring(pixels, *found.places[0][:2], 0.8 * found.places[0][2])
        if np.median(colours.min(axis=1)) > brightest / 2 or colours.max() < brightest:
            return None
    core = bright_spot(pixels, _darkest, size_px, least)
    if core.sighting != Sighting.SEEN:
        return None
    u_px, v_px, radius_px = core.places[0]
    is_halo = (
        np.median(np.ptp(_ring(pixels, u_px, v_px, 1.5 * radius_px + 1), axis=1)) > brightest / 4
    )
    is_all = _holds(u_px, v_px, max(size_px, 8 * radius_px), found)
    return core if is_halo and (is_all or not found.is_firm) else None


def _is_faint(pixels: NDArray[Any], found: Found) -> bool:
    """Whether a spot differs from its surroundings more in hue than it is brighter."""
    steps = (_colour_step(pixels, place) for place in found.places)
    return pixels.shape[2] == 3 and any(np.ptp(step) > 1.5 * step.max() for step in steps)


def _coloured_spot(pixels: NDArray[Any], size_px: int, least: float) -> Found | None:
    """The one spot that has more of some colour than its surroundings."""
    channels = range(3 if pixels.shape[2] == 3 else 0)
    views = [bright_spot(pixels, partial(_excess, at), size_px, 3 * least) for at in channels]
    steps = {
        found.places[0]: np.ptp(_colour_step(pixels, found.places[0]))
        for found in views
        if found.sighting == Sighting.SEEN
    }
    if not steps or (most := max(steps.values())) < _LEAST_BALL_SHARE * pixels.max():
        return None
    best = max(steps, key=steps.__getitem__)
    rivals = tuple(place for place, step in steps.items() if _CLEAR_LEAD * step > most)
    if not _holds(*best, Found(Sighting.SEEN, rivals)):
        return Found(Sighting.SEVERAL_LIGHTS)
    return Found(Sighting.SEEN, (best,), is_firm=True)


def _colour_step(pixels: NDArray[Any], place: Place) -> NDArray[Any]:
    inner, outer = (_ring(pixels, *place[:2], share * place[2]) for share in (0.5, 2.5))
    return np.median(inner, axis=0) - np.median(outer, axis=0)


def _shines(pixels: NDArray[Any], place: Place) -> bool:
    """Whether a coloured spot drives its channel to the top, as paint seldom does."""
    step = _colour_step(pixels, place)
    peak = float(crop(pixels, *place[:2], 1)[0][..., step.argmax()].max())
    return step.max() > -step.min() and saturates(peak, float(pixels.max()))


def _unless_on_a_ball(pixels: NDArray[Any], found: Found, size_px: int) -> Detection:
    """What looks like a light may be the lit side of a ball, or the highlights on it."""
    light = _detection(found)
    if not found.places or light.sighting == Sighting.CLIPPED:
        return light
    u_px, v_px, radius_px = max(found.places, key=lambda place: place[2])
    window, (left, top) = crop(pixels, u_px, v_px, min(1.5 * size_px, 24 * radius_px))
    least = _LEAST_BALL_SHARE * float(window.max())
    if light.sighting == Sighting.SEEN and _is_all(window, u_px - left, v_px - top, least / 4):
        return light
    balls = find_balls(window, size_px, least / 2, around=(u_px - left, v_px - top))
    balls = [b for b in balls if b.radius_px >= LEAST_RADIUS_PX and b.salience >= least / 2]
    if not balls:
        return light
    # A highlight has a whole outline of its own, where the ball around it may not.
    ball = max(balls, key=lambda ball: (ball.share >= _MOSTLY_SHARE, ball.radius_px))
    ball = ball._replace(u_px=ball.u_px + left, v_px=ball.v_px + top)
    is_whole, away_px = ball.share >= WHOLE_SHARE, ball.away_px(u_px, v_px)
    is_centred = away_px < (0.3 if is_whole else 0.7) + 0.01 * ball.radius_px
    if (is_centred and light.sighting == Sighting.SEEN) or not _holds(*ball[:3], found):
        return light
    on_ball = Detection(Sighting.SEEN, *ball[:3])
    if ball.colour > least:
        return on_ball if ball.share >= _MOSTLY_SHARE else Detection(Sighting.PARTLY_HIDDEN)
    if radius_px < _HIGHLIGHT_SHARE * ball.radius_px:
        return Detection(Sighting.UNCLEAR) if is_whole else light
    if light.sighting == Sighting.SEVERAL_LIGHTS:
        return light
    is_enough = is_whole or (ball.share >= _MOSTLY_SHARE and light.sighting == Sighting.SEEN)
    return on_ball if is_enough else Detection(Sighting.PARTLY_HIDDEN)


def _is_blank(pixels: NDArray[Any], least: float) -> bool:
    """Whether no channel varies enough for a ball or a coloured spot."""
    means = shrunk(np.moveaxis(pixels, 2, 0), 2)
    return bool(np.ptp(means, axis=(1, 2)).max() < max(1.5 * least, _BLANK_SHARE * means.max()))


def _is_all(window: NDArray[Any], u_px: float, v_px: float, faint: float) -> bool:
    """Whether all that differs from the background, however faintly, is centred on a pixel."""
    channels = np.moveaxis(window, 2, 0).astype(np.float32, order="C")
    sums = channels[:, :-1] + channels[:, 1:]
    means = (sums[..., :-1] + sums[..., 1:]) / 4
    ground = np.sort(means[:, ::4, ::4].reshape(len(means), -1))
    weights = (abs(means - ground[:, ground.shape[1] // 2, None, None]).max(0) / faint - 1).clip(
        0, 1
    )
    rows, columns = np.nonzero(weights)
    offsets, weights = columns + 0.5 - u_px + 1j * (rows + 0.5 - v_px), weights[rows, columns]
    is_compact = (abs(offsets) ** 2 < weights.sum()).all()
    return bool(is_compact and abs(weights @ offsets) < _CENTRED_PX * weights.sum())


def _holds(u_px: float, v_px: float, radius_px: float, found: Found) -> bool:
    return all(np.hypot(u - u_px, v - v_px) < radius_px for u, v, _ in found.places)


def _ball(
    pixels: NDArray[Any], size_px: int, least: float, needs_colour: bool = False
) -> Detection | None:
    """The one whole ball that stands out. Among bright spots, only its colour can make it so."""
    least = max(2 * least, _LEAST_BALL_SHARE * float(pixels.max()))
    balls = [
        ball
        for ball in find_balls(pixels, size_px, least)
        if ball.share >= WHOLE_SHARE and max(np.abs(ball.contrast).max(), ball.colour) > least
    ]
    balls.sort(key=lambda ball: -ball.salience)
    if (best := next((ball for ball in balls if ball.radius_px >= LEAST_RADIUS_PX), None)) is None:
        return None
    is_grey = best.colour < max(least, abs(best.contrast.mean()) / 2)
    # A dot too small to be told from a glint still shows that there are more of the kind.
    has_rival = any(
        _CLEAR_LEAD * other.salience > best.salience
        and (other.radius_px >= LEAST_RADIUS_PX or other.contrast @ best.contrast > 0)
        for other in balls
        if other is not best
    )
    if has_rival or (needs_colour and is_grey):
        return Detection(Sighting.SEVERAL_LIGHTS)
    return Detection(Sighting.SEEN, *best[:3])
