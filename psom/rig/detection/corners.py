"""The corners at which four squares meet, and the chessboards that they form."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from psom.arrays import Floats
from psom.rig.detection.frames import Grey
from psom.rig.detection.opencv import opencv

Places = NDArray[np.complex128]  # Pixels as u + iv.

_SIGMA_PER_SQUARE = 0.17
_SIGMAS_PX = (1.0, 4.0)
_MOST_SEARCH_PIXELS = 1_500_000
_QUICK_PIXELS = 150_000  # The search starts at the size nearest to this.
_RING = np.round(4 * np.exp(2j * np.pi * np.arange(16) / 16))
_SPARE_CANDIDATES = 300
_LEAST_LEAD = 6  # Grey levels.
_MOST_ASYMMETRY = 0.5  # Of a corner's contrast, between opposite pixels of a ring about it.
_LEAST_SEEN_SHARE = 0.6
_LEAST_SQUARE_PX = 8.5  # Smaller squares are left to a finer level.
_MOST_ROUGH_SHARE = 0.25  # Corners at the image's edge or under glare keep OpenCV's pixels.
_SUBPIX = (5, 5), (-1, -1), (3, 30, 0.01)  # as in OpenCV's tutorial
_SMALLEST = (3, 3)  # corners of a board that OpenCV can find
_MIDDLES = 9  # Corners from which rows are counted, as a marker dot or glare may break some.
_MOST_GROUPS = 3  # at each size of the image; OpenCV's own search comes after them
_EASY_SQUARE_PX = 18  # OpenCV's detectors are quickest and surest at about this size.


def saddles(grey: Grey, pixels: Floats, sigma_px: ArrayLike, reach_px: float) -> Floats:
    """The saddle points of the smoothed image within reach of some pixels; NaN where there is none.

    A corner is symmetric about itself at any tilt, so the slope vanishes there (Lucchese and Mitra,
    2002). Newton's method finds that place from Gaussian derivatives.
    """
    sigmas_px = np.reshape(np.clip(np.asarray(sigma_px), *_SIGMAS_PX), (-1, 1))
    reach = int(3.5 * sigmas_px.max() + min(reach_px, 2 * sigmas_px.max())) + 1
    at = np.rint(pixels).astype(int)[..., None] + np.arange(-reach, reach + 1)
    columns, rows = at[:, 0].clip(0, grey.shape[1] - 1), at[:, 1].clip(0, len(grey) - 1)
    patches = grey[rows[:, :, None], columns[:, None]].astype(float)
    patches -= patches.mean(axis=(1, 2), keepdims=True)
    found = pixels.astype(float)
    for _ in range(7):
        t = (at - found[..., None]) / sigmas_px[..., None]
        kernels = np.stack([t**0, t, t * t - 1], axis=2) * np.exp(-t * t / 2)[:, :, None]
        (_, du, duu), (dv, duv, _), (dvv, _, _) = np.moveaxis(
            kernels[:, 1] @ patches @ kernels[:, 0].mT, 0, -1
        )
        det = np.minimum(duu * dvv - duv**2, -1e-9)
        step = np.column_stack([duv * dv - dvv * du, duv * du - duu * dv]) / det[:, None]
        found += sigmas_px * step.clip(-0.5, 0.5)
        if abs(step).max() < 0.01:  # The next step would be about its square.
            break
    is_saddle = (abs(step).max(axis=1) < 0.02) & (abs(found - pixels).max(axis=1) < reach_px)
    edge_px = np.minimum(found, np.subtract(grey.shape[::-1], 1) - found)
    is_saddle &= (edge_px > 2.5 * sigmas_px).all(axis=1)  # The image's edge breaks the symmetry.
    return np.where((is_saddle & (det < -1e-9))[:, None], found, np.nan)


def shades_at(grey: Grey, pixels: Floats) -> Floats:
    """The image at pixels (..., 2), interpolated."""
    at = pixels.reshape(len(pixels), -1, 2).astype(np.float32)
    shades = opencv().remap(grey, at, None, opencv().INTER_LINEAR, None, opencv().BORDER_REPLICATE)
    return shades.reshape(pixels.shape[:-1]).astype(float)


def chessboards(grey: Grey, size: tuple[int, int]) -> Iterator[Floats]:
    """Candidates for the inner corners (rows, columns, 2), in any of their orders.

    OpenCV is slow on a whole room, so it first gets only the parts in which corners crowd.
    """
    cv2, has_crowd = opencv(), False
    for crowd, square_px in _crowds(grey, size):
        has_crowd = True
        pixels = np.column_stack([crowd.real, crowd.imag])
        left, top = (pixels.min(axis=0) - 3 * square_px).clip(0).astype(int)
        right, bottom = (pixels.max(axis=0) + 3 * square_px).astype(int)
        zoom = _EASY_SQUARE_PX / square_px
        how = cv2.INTER_AREA if zoom < 1 else cv2.INTER_CUBIC
        part = cv2.resize(grey[top:bottom, left:right], None, None, zoom, zoom, how)
        part = cv2.normalize(part, None, 0, 255, cv2.NORM_MINMAX)
        for grid in _by_opencv(part, size, cv2.CALIB_CB_ADAPTIVE_THRESH):
            if np.isfinite(exact := _exact(grey, (grid + 0.5) / zoom - 0.5 + (left, top))).all():
                yield exact
    # With no sign of a board, OpenCV's whole search would spend seconds on a blank wall's noise.
    if has_crowd or cv2.checkChessboard(grey, size):
        for grid in _by_opencv(
            grey, size, cv2.CALIB_CB_ADAPTIVE_THRESH | cv2.CALIB_CB_NORMALIZE_IMAGE
        ):
            if np.isnan(exact := _exact(grey, grid)).mean() <= _MOST_ROUGH_SHARE:
                rough = cv2.cornerSubPix(grey, grid.reshape(-1, 1, 2).astype(np.float32), *_SUBPIX)
                yield np.where(np.isnan(exact), rough.reshape(grid.shape), exact)


def chessboard_sizes(grey: Grey) -> Iterator[tuple[int, int]]:
    """The columns and rows of what may be chessboards, counted through their middles."""
    for crowd, _ in _crowds(grey, _SMALLEST):
        for middle in crowd[abs(crowd - crowd.mean()).argsort()[:_MIDDLES]]:
            along, *others = sorted(crowd[crowd != middle] - middle, key=abs)
            # On a slanted board, the nearest neighbours may all lie in one row.
            across = next((at for at in others if abs(np.sin(np.angle(at / along))) > 0.5), along)
            counts = [
                1 + _run(crowd, middle, at) + _run(crowd, middle, -at) for at in (along, across)
            ]
            if min(counts) >= min(_SMALLEST) and np.prod(counts) > _LEAST_SEEN_SHARE * len(crowd):
                yield max(counts), min(counts)


def _run(crowd: Places, start: complex, step: complex) -> int:
    """How many corners follow in a row. Each may miss its place by a third of a step."""
    for count in range(len(crowd)):
        nearest = crowd[abs(crowd - start - step).argmin()]
        if abs(nearest - start - step) > abs(step) / 3:
            return count
        start, step = nearest, nearest - start
    return 0


def _by_opencv(grey: Grey, size: tuple[int, int], flags: int) -> Iterator[Floats]:
    cv2 = opencv()
    for find in (partial(cv2.findChessboardCorners, flags=flags), cv2.findChessboardCornersSB):
        is_found, corners = find(grey, size)
        if is_found:
            yield corners.reshape(*size[::-1], 2).astype(float)


def _crowds(grey: Grey, size: tuple[int, int]) -> Iterator[tuple[Places, float]]:
    """Groups of corners that could be a board of this size or more, and their spacing."""
    levels = {1: grey}
    while min(levels[scale := max(levels)].shape) >= 16 * min(size):
        levels[2 * scale] = opencv().pyrDown(levels[scale])
    for scale, level in sorted(
        levels.items(), key=lambda at: abs(np.log(at[1].size / _QUICK_PIXELS))
    ):
        groups = _groups(level, size[0] * size[1]) if level.size <= _MOST_SEARCH_PIXELS else ()
        for crowd, square_px in groups:
            if scale == 1 or square_px >= _LEAST_SQUARE_PX:
                yield scale * crowd, scale * square_px


def _exact(grey: Grey, grid: Floats) -> Floats:
    least_px = min(np.linalg.norm(np.diff(grid, axis=axis), axis=2).min() for axis in (0, 1))
    exact = saddles(grey, grid.reshape(-1, 2), _SIGMA_PER_SQUARE * least_px, least_px / 3)
    return exact.reshape(grid.shape)


def _likely_corners(grey: Grey, most: int) -> Places:
    """Where two opposite neighbours are both brighter than the other two."""
    cv2 = opencv()
    smooth = cv2.GaussianBlur(grey, (5, 5), 0)
    lead: Any = 0
    for step in (3, 2 + 2j):
        a, b, c, d = (
            smooth[4 + int(by.imag) :, 4 + int(by.real) :][: len(grey) - 8, : grey.shape[1] - 8]
            for by in step * np.array([1, -1, 1j, -1j])
        )
        lead = np.maximum(lead, cv2.subtract(cv2.min(a, b), cv2.max(c, d)))
        lead = np.maximum(lead, cv2.subtract(cv2.min(c, d), cv2.max(a, b)))
    peaks = np.flatnonzero((lead == cv2.dilate(lead, np.ones((5, 5)))) & (lead > _LEAST_LEAD))
    peaks = peaks[np.argsort(~lead.ravel()[peaks], kind="stable")[:most]]
    rows, columns = np.divmod(peaks, lead.shape[1])
    at = columns + 4 + 1j * (rows + 4)
    ring = at[:, None] + _RING
    shades = smooth[ring.imag.astype(int), ring.real.astype(int)].astype(float)
    asymmetry = abs(shades[:, :8] - shades[:, 8:]).mean(axis=1)
    at = at[asymmetry < _MOST_ASYMMETRY * lead[rows, columns]]
    return at[~np.tril(abs(at[:, None] - at) < 3.5, -1).any(axis=1)]


def _groups(grey: Grey, count: int) -> Iterator[tuple[Places, float]]:
    """Corners that lie in rows, and their spacing. Ribs or a keyboard may outdo the board."""
    at = _likely_corners(grey, _SPARE_CANDIDATES + 3 * count)
    if len(at) <= max(_LEAST_SEEN_SHARE * count, 4):
        return
    apart = abs(at[:, None] - at)
    neighbours = np.argpartition(apart, range(5), axis=1)[:, 1:5]
    steps = at[neighbours] - at[:, None]
    # Within a board, each neighbour of a corner has another opposite it.
    is_inner = (abs(steps[:, None] + steps[..., None]).min(axis=2) < 0.2 * abs(steps)).sum(1) > 1
    spacings_px = abs(steps[:, -1])
    is_linked = is_inner[:, None] & (apart < 1.6 * spacings_px[:, None])
    for _ in range(_MOST_GROUPS):
        group = np.arange(len(at)) == (is_linked @ is_inner.astype(int)).argmax()
        while (grown := group | is_linked[group].any(axis=0)).sum() > group.sum():
            group = grown
        if group.sum() > _LEAST_SEEN_SHARE * count and 3 * is_inner[group].sum() >= group.sum() - 6:
            yield at[group], float(np.median(spacings_px[group]))
        is_linked[group] = False
