"""The edges of an image that cross short lines, as along the normals of a model's contour."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from psom.arrays import Floats
from psom.core.kernel.jit import compiled, entry_point

_PER_LINE = 5
_ALONG_PX = 2.0  # between the three parallel lines that are averaged
_FAINTEST, _CLEAR = 3.0, 15.0  # grey levels across 2 px: noise, and an edge that counts half


class Edges(NamedTuple):
    """(lines, k): how far along its line each edge is, and its strength from 0 to 1."""

    offsets_px: Floats
    strengths: Floats


def edges_across(image: NDArray[np.uint8], pixels: Floats, normals: Floats, reach_px: int) -> Edges:
    """The strongest few within reach of pixels (n, 2), along unit normals (n, 2).

    The image is (rows, columns, 3).
    """
    edges = Edges(*np.zeros((2, len(pixels), _PER_LINE)))
    profile = np.empty((2 * reach_px + 5, 4))
    _search(image, np.ascontiguousarray(pixels), np.ascontiguousarray(normals), profile, *edges)
    return edges


def is_inside(image: NDArray[Any], pixels: Floats, margin_px: float) -> NDArray[np.bool_]:
    size = np.array(image.shape[1::-1]) - 1
    return np.asarray(((pixels >= margin_px) & (pixels < size - margin_px)).all(axis=-1))


@compiled
def _add_colour(image: Any, u: float, v: float, out: Floats) -> None:
    u = min(max(u, 0.0), image.shape[1] - 1.001)
    v = min(max(v, 0.0), image.shape[0] - 1.001)
    column, row = int(u), int(v)
    right, down = u - column, v - row
    for channel in range(3):
        top = image[row, column, channel] * (1 - right) + image[row, column + 1, channel] * right
        bottom = image[row + 1, column, channel] * (1 - right)
        bottom += image[row + 1, column + 1, channel] * right
        out[channel] += top + down * (bottom - top)


@entry_point
def _search(
    image: Any, pixels: Floats, normals: Floats, profile: Floats, offsets: Floats, strengths: Floats
) -> None:
    """`profile` is scratch: three channels and the gradient at each step along a line."""
    middle = len(profile) // 2
    for line in range(len(pixels)):
        nu, nv = normals[line, 0], normals[line, 1]
        for step in range(len(profile)):
            profile[step, 0] = profile[step, 1] = profile[step, 2] = 0.0
            for beside in (-_ALONG_PX, 0.0, _ALONG_PX):
                u = pixels[line, 0] + (step - middle) * nu - beside * nv
                v = pixels[line, 1] + (step - middle) * nv + beside * nu
                _add_colour(image, u, v, profile[step])
        steepest = 1e-9
        for step in range(1, len(profile) - 1):
            squares = 0.0
            for channel in range(3):
                squares += (profile[step + 1, channel] - profile[step - 1, channel]) ** 2
            profile[step, 3] = math.sqrt(squares) / 3
            steepest = max(steepest, profile[step, 3])
        for step in range(2, len(profile) - 2):
            before, here, after = profile[step - 1, 3], profile[step, 3], profile[step + 1, 3]
            if here > max(before, _FAINTEST) and here >= after:
                weakest = 0
                for slot in range(1, _PER_LINE):
                    weakest = slot if strengths[line, slot] < strengths[line, weakest] else weakest
                strength = here / (here + _CLEAR) * math.sqrt(here / steepest)
                if strength > strengths[line, weakest]:
                    peak = (before - after) / (2 * (before - 2 * here + after))
                    offsets[line, weakest], strengths[line, weakest] = (
                        step - middle + peak,
                        strength,
                    )
