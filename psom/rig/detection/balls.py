"""Balls and discs of any shade, by their outline: shading moves a centroid, but not an edge.

Blobs of the determinant of the Hessian are seeds. Edges along rays from a seed vote for a circle,
which is then refined as a slight ellipse.
"""

import math
from collections.abc import Iterator
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from psom.arrays import Flags, Floats
from psom.rig.detection.spot import Image

LEAST_RADIUS_PX = 4.0  # A smaller square is as round.
WHOLE_SHARE = 0.78  # Leaves room for a stalk and for a side in shadow.

_LEAST_SHARE = 0.4
_MOST_PIXELS = 2_000_000
_MOST_SEED_PIXELS = 350_000
_SEEDS = 12
_LEAST_SEED_SHARE = 0.005  # Of the strongest seed; a fourteenth of its contrast.
_SEED_SIGMA = 2.0  # Answers most to a disc of √2 times this radius.
_SEED_CURVATURE = 0.02  # A quarter of what a disc of contrast 1 has after that smoothing.
_RAYS = 48
_EDGES_PER_RAY = 3
_MOST_FLATTENING = 0.13  # Of the radius; a ball 40° off the camera's axis.
_MOST_BLUR = 0.5  # The slope just inside an edge, as a share of that on it.
_ANGLES = np.arange(_RAYS) * (2 * np.pi / _RAYS)
_DIRECTIONS = np.column_stack([np.cos(_ANGLES), np.sin(_ANGLES)])
_HARMONICS = np.column_stack(
    [np.ones(_RAYS), _DIRECTIONS, np.cos(2 * _ANGLES), np.sin(2 * _ANGLES)]
)
_COLOUR_WEIGHT = 3.0  # Rooms are mostly grey, so colour sets a ball apart more than shade does.


class Ball(NamedTuple):
    """`share` of its outline was seen, and `contrast` is its colour less that around it."""

    u_px: float
    v_px: float
    radius_px: float
    share: float
    contrast: Floats

    @property
    def colour(self) -> float:
        return float(np.ptp(self.contrast))

    @property
    def salience(self) -> float:
        return abs(float(self.contrast.mean())) + _COLOUR_WEIGHT * self.colour

    def away_px(self, u_px: float, v_px: float) -> float:
        return math.hypot(u_px - self.u_px, v_px - self.v_px)


def find_balls(
    pixels: NDArray[Any], largest_px: int, least: float, around: tuple[float, float] | None = None
) -> list[Ball]:
    """The round things in (rows, columns, channels), whole ones and then large ones first.

    Those with far less contrast than `least` are left out, and so is one that lies within another.
    With `around`, only those that cover this pixel count.
    """
    step = math.ceil(math.sqrt(pixels.shape[0] * pixels.shape[1] / _MOST_PIXELS))
    levels = [shrunk(np.moveaxis(pixels, 2, 0), step)]
    while min(levels[-1].shape[1:]) >= 16 and step * 2 ** len(levels) < largest_px / 3:
        levels.append(shrunk(levels[-1], 2))
    balls: list[Ball] = []
    for seed, radius_px in _seeds(levels, step, least, around):
        if any(
            ball.share > 0.9 and ball.away_px(*seed) + radius_px < 1.5 * ball.radius_px
            for ball in balls
        ):
            continue
        level = max(int(math.log2(radius_px / step / 10)), 0)
        scale = step * 2**level
        if ball := _outline(levels[level], (seed + 0.5) / scale - 0.5, radius_px / scale):
            u_px, v_px = (np.array(ball[:2]) + 0.5) * scale - 0.5
            balls.append(Ball(float(u_px), float(v_px), ball.radius_px * scale, *ball[3:]))
    kept: list[Ball] = []
    for ball in sorted(balls, key=lambda ball: (ball.share < WHOLE_SHARE, -ball.radius_px)):
        is_wanted = around is None or ball.away_px(*around) < ball.radius_px
        is_new = all(other.away_px(*ball[:2]) > other.radius_px for other in kept)
        is_round = ball.share >= WHOLE_SHARE or ball.radius_px > 1.5 * LEAST_RADIUS_PX
        if is_wanted and is_new and is_round and ball.radius_px <= 0.75 * largest_px:
            kept.append(ball)
    return kept


def shrunk(channels: NDArray[Any], step: int) -> Image:
    height, width = (side // step for side in channels.shape[1:])
    total = np.zeros((len(channels), height, width), dtype=np.float32)
    for row, column in np.ndindex(step, step):
        total += channels[:, row::step, column::step][:, :height, :width]
    total /= step**2
    return total


def _seeds(
    levels: list[Image], step: int, contrast: float, around: tuple[float, float] | None
) -> Iterator[tuple[Floats, float]]:
    """The centres and radii of the strongest blobs of shade, and of those of colour."""
    blobs: tuple[list[Floats], list[Floats]] = ([], [])
    for level, channels in enumerate(levels):
        if channels[0].size > _MOST_SEED_PIXELS:
            continue
        scale, smooth = step * 2**level, ndimage.gaussian_filter(channels, _SEED_SIGMA, axes=(1, 2))
        shade = smooth.mean(axis=0, keepdims=True)
        for found, parts in zip(blobs, (shade, smooth - shade)[: len(channels)], strict=False):
            mixed = parts[:, 2:, 2:] + parts[:, :-2, :-2] - parts[:, 2:, :-2] - parts[:, :-2, 2:]
            down, across = np.diff(parts[:, :, 1:-1], 2, axis=1), np.diff(parts[:, 1:-1], 2, axis=2)
            strength = (down * across - mixed**2 / 16).sum(axis=0)
            is_peak = (strength == ndimage.maximum_filter(strength, 5)) & (strength > 0)
            centres = (np.argwhere(is_peak)[:, ::-1] + 1.5) * scale - 0.5
            radius_px = np.full(len(centres), math.sqrt(2) * _SEED_SIGMA * scale)
            rows = np.column_stack([strength[is_peak], centres, radius_px])
            found.append(
                rows[np.hypot(*(centres - around).T) < 1.5 * radius_px] if around else rows
            )
    kinds = [np.vstack(found) for found in blobs if found]
    least = _LEAST_SEED_SHARE * max((rows[:, 0].max(initial=0) for rows in kinds), default=0)
    least = max(least, (_SEED_CURVATURE * contrast) ** 2)
    for rows in kinds:
        strongest = rows[np.argsort(-rows[:, 0])[: 3 if around else _SEEDS]]
        for _, u_px, v_px, radius in strongest[strongest[:, 0] > least]:
            yield np.array([u_px, v_px]), radius


def _along_rays(channels: Image, centre: Floats, radii: Floats) -> Floats:
    """(channels, rays, samples) at distances (samples,) or (rays, samples) from the centre."""
    at = centre[::-1, None, None] + _DIRECTIONS.T[::-1, :, None] * radii
    return np.array([ndimage.map_coordinates(one, at, order=1, mode="nearest") for one in channels])


def _slopes(channels: Image, centre: Floats, radii: Floats) -> Floats:
    steps = _along_rays(channels, centre, radii + 0.75) - _along_rays(
        channels, centre, radii - 0.75
    )
    return np.linalg.norm(steps, axis=0)


def _voted_circle(channels: Image, seed: Floats, radius: float) -> tuple[Floats, float] | None:
    """Of the circles through edges on three rays, the one that meets an edge on most rays."""
    radii = np.arange(1.0, 3 * radius, 0.5)
    slopes = _slopes(channels, seed, radii)
    slopes[slopes < ndimage.maximum_filter1d(slopes, 5)] = 0
    best = np.argsort(-slopes, axis=1)[:, :_EDGES_PER_RAY]
    weights = np.sqrt(np.take_along_axis(slopes, best, 1) / (slopes.max(1, keepdims=True) + 1e-30))
    edges = radii[best] * np.exp(1j * _ANGLES)[:, None]
    # Rays a sixth of a turn apart also find a circle of which only a half shows.
    a, b, c = np.broadcast_arrays(
        edges[::2, :, None, None],
        np.roll(edges, _RAYS // 6, 0)[::2, None, :, None],
        np.roll(edges, -_RAYS // 6, 0)[::2, None, None, :],
    )
    ratio = (c - a) / (b - a)
    centres = (a + (b - a) * (ratio - abs(ratio) ** 2) / (2j * ratio.imag + 1e-12)).ravel()
    sizes = abs(centres - a.ravel())
    likely = (abs(centres) < 0.8 * sizes) & (0.6 * radius < sizes) & (sizes < 2.5 * radius)
    if not likely.any():
        return None
    centres, sizes = centres[likely, None, None], sizes[likely, None, None]
    is_near = (
        abs(abs(edges.astype(np.complex64) - centres.astype(np.complex64)) - sizes)
        < 0.5 + 0.06 * sizes
    )
    votes = reduce(np.maximum, np.moveaxis(is_near * weights, 2, 0)).mean(axis=1)
    centre, size = centres.ravel()[votes.argmax()], float(sizes.ravel()[votes.argmax()])
    return (seed + np.array([centre.real, centre.imag]), size) if votes.max() > 0.4 else None


def _edges(channels: Image, centre: Floats, outline: Floats) -> tuple[Floats, Flags]:
    """On each ray the steepest place near an outline, and whether that is sharp enough for an edge.

    Neither a glow has one, nor the side of a ball that fades into its shadow.
    """
    reach = max(2.5, 0.2 * outline.mean())
    offsets = np.linspace(-reach, reach, 21)
    slopes = _slopes(channels, centre, np.maximum(outline[:, None] + offsets, 0))
    peaks = (slopes * (1 - 0.7 * (offsets / reach) ** 2)).argmax(axis=1)
    height = slopes[np.arange(_RAYS), peaks]
    ridge = np.maximum(slopes - 0.6 * height[:, None], 0) + 1e-30
    ridge *= abs(offsets - offsets[peaks, None]) < 0.7 * reach
    edges = outline + ridge @ offsets / ridge.sum(axis=1)
    inside = _slopes(channels, centre, np.maximum(edges[:, None] - reach, 0))[:, 0]
    return edges, inside < _MOST_BLUR * height


def _outline(channels: Image, seed: Floats, radius: float) -> Ball | None:
    if (circle := _voted_circle(channels, seed, radius)) is None:
        return None
    centre, radius = circle
    tolerance, outline = max(0.3, 0.025 * radius), np.full(_RAYS, radius)
    for _ in range(4):
        edges, is_sharp = _edges(channels, centre, outline)
        if is_sharp.mean() < _LEAST_SHARE:
            return None
        misses = edges - outline
        for width in (4, 2, 1, 1):
            weights = is_sharp / (1 + (misses / (width * tolerance)) ** 4)
            # Part of an outline cannot tell an ellipse from a shifted circle.
            damping = np.diag([1e-9] * 3 + [0.3 if is_sharp.mean() > 0.9 else 30] * 2)
            weighted = _HARMONICS.T * weights
            shape = np.linalg.solve(weighted @ _HARMONICS + damping, weighted @ edges)
            misses = edges - _HARMONICS @ shape
        centre, radius = centre + shape[1:3], shape[0]
        outline = radius + _HARMONICS[:, 3:] @ shape[3:]
        if math.hypot(*shape[1:3]) < 0.1:
            break
    share = float(np.mean(is_sharp & (abs(misses) < tolerance)))
    fits = (radius < centre).all() and (centre + radius < np.array(channels.shape[:0:-1]) - 1).all()
    if not (fits and share >= _LEAST_SHARE and math.hypot(*shape[3:]) < _MOST_FLATTENING * radius):
        return None
    inside = _along_rays(channels, centre, radius * np.array([0.3, 0.55, 0.75]))
    outside = _along_rays(channels, centre, 1.1 * outline[:, None] + 1.5)
    contrast = np.median(inside, axis=(1, 2)) - np.median(outside, axis=(1, 2))
    return Ball(centre[0], centre[1], float(radius), share, contrast)
