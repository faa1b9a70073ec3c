"""The corners of a first image, found again in later ones.

Each is aligned with its first patch, never with the frame before, so nothing drifts. The alignment
is inverse compositional (Baker and Matthews, 2004), and blind to a patch's gain, offset and slope
of brightness.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from psom.arrays import Flags, Floats
from psom.rig.detection.frames import Grey
from psom.rig.detection.opencv import opencv

Pyramid = list[NDArray[np.float32]]

_CELLS = 400  # One corner in each, so that a chessboard has no more say than its area.
_RADIUS_PX, _LEVELS, _STEPS = 8, 3, 4
_LEAST_GRADIENT = 0.5  # grey levels per px, in a corner's weakest direction
_LEAST_CORRELATION = 0.85
_BEST_SD_PX, _WORST_SD_PX, _SETTLED_PX = 0.03, 0.35, 0.1
_PIXELS_PER_SAMPLE = 12  # The blur makes so many neighbours share their noise.
_DESCRIBED, _DESCRIBED_PX = 700, 700  # how many features, in an image of about what size

_GRID = np.mgrid[-_RADIUS_PX : _RADIUS_PX + 1, -_RADIUS_PX : _RADIUS_PX + 1][::-1].reshape(2, -1)
_LIGHTING = np.linalg.qr(np.vstack([_GRID, _GRID[0] ** 0]).T)[0].astype(np.float32)


class _Patches(NamedTuple):
    grey: NDArray[Any]  # (corners, pixels), normalised
    step: NDArray[Any]  # (corners, 2, pixels): from a normalised patch to how far it lies off


class Watch(NamedTuple):
    """Some corners at the pixels where they were found: (corners, patch pixels) each."""

    u: NDArray[np.float32]
    v: NDArray[np.float32]
    patches: _Patches

    def shifts_px(self, finest: NDArray[np.float32]) -> Floats:
        """How far each is off now, if that is little; NaN for one that is hidden or gone."""
        seen = _normalised(_at(finest, self.u, self.v))
        shifts_px = np.linalg.norm((self.patches.step @ seen[..., None])[..., 0], axis=1)
        return np.where(np.vecdot(seen, self.patches.grey) > _LEAST_CORRELATION, shifts_px, np.nan)


class RoomCorners:
    def __init__(self, image: Grey) -> None:
        levels = pyramid(blurred(image))
        self.pixels = _strongest_corners(image, levels[0])
        self._patches = [_patches(level, self.pixels / 2**n) for n, level in enumerate(levels)]
        self._features = _features(image)

    def find(self, levels: Pyramid, expected: Floats, warps: Floats) -> tuple[Floats, Floats]:
        """The corners' pixels, up to about 15 px from the expected, and their standard deviations.

        `warps` (corners, 2, 2) take offsets in the first image to this one. NaN marks the lost.
        """
        size = np.array(levels[0].shape[::-1])
        pixels, sd_px = expected.copy(), np.full(len(expected), np.nan)
        visible = ((expected > _RADIUS_PX) & (expected < size - _RADIUS_PX - 1)).all(axis=1)
        # Coarse levels come second, as whatever passes near a corner drags them along.
        for coarsest in (0, _LEVELS - 1):
            if not (rows := np.flatnonzero(visible & np.isnan(sd_px))).size:
                break
            at, warp = expected[rows], warps[rows]
            offsets = (warp @ _GRID).astype(np.float32)
            for level in range(coarsest, -1, -1):
                first, step = (part[rows] for part in self._patches[level])
                for _ in range(_STEPS):
                    seen = _normalised(_sample(levels[level], at / 2**level, offsets))
                    moved = (warp @ (step @ seen[..., None])).clip(-2, 2)[..., 0]
                    at = at - moved * 2**level
            correlation = np.sum(seen * first, axis=1)
            noise = (1 - correlation**2) * _PIXELS_PER_SAMPLE / first.shape[1]
            variance = noise * np.sum(step**2, axis=(1, 2)) / 2
            good = (correlation > _LEAST_CORRELATION) & (variance < _WORST_SD_PX**2)
            good &= np.abs(moved).max(axis=1) < _SETTLED_PX
            pixels[rows], sd_px[rows[good]] = at, np.sqrt(variance[good] + _BEST_SD_PX**2)
        return pixels, sd_px

    def watching(self, some: Flags, pixels: Floats, warps: Floats) -> Watch:
        u, v = np.add(pixels[some, :, None], warps[some] @ _GRID, dtype=np.float32).swapaxes(0, 1)
        return Watch(u.copy(), v.copy(), _Patches._make(part[some] for part in self._patches[0]))

    def rough_matches(self, image: Grey) -> tuple[Floats, Floats]:
        """Pixels in the first image and in this one, however far apart. Many pairs are wrong."""
        cv2 = opencv()
        (before, first), (after, described) = self._features, _features(image)
        matcher = cv2.BFMatcher(cv2.NORM_HAMMING, crossCheck=True)
        matches = matcher.match(first, described) if len(before) and len(after) else ()
        return before[[m.queryIdx for m in matches]], after[[m.trainIdx for m in matches]]


def blurred(image: Grey) -> NDArray[np.float32]:
    cv2 = opencv()
    kernel = cv2.getGaussianKernel(5, 1.0, cv2.CV_32F)
    return cv2.sepFilter2D(image, cv2.CV_32F, kernel, kernel)


def pyramid(finest: NDArray[np.float32]) -> Pyramid:
    cv2, levels = opencv(), [finest]
    while len(levels) < _LEVELS:
        levels.append(cv2.pyrDown(levels[-1]))
    return levels


def _strongest_corners(image: Grey, smooth: NDArray[np.float32]) -> Floats:
    """By Shi and Tomasi's measure, where it stands clear of the image's noise."""
    gradient = np.sqrt(opencv().cornerMinEigenVal(smooth, 9).clip(0)) / 2
    least = max(_LEAST_GRADIENT, 0.5 * float(np.median(np.abs(image - smooth)[::4, ::4])))
    side, edge = max(int(np.sqrt(image.size / _CELLS)), 2 * _RADIUS_PX), _RADIUS_PX + 4
    rows, columns = ((length - 2 * edge) // side for length in image.shape)
    if min(rows, columns) < 1:
        return np.empty((0, 2))
    cells = gradient[edge:, edge:][: rows * side, : columns * side].reshape(rows, side, columns, -1)
    cells = cells.swapaxes(1, 2).reshape(rows, columns, -1)
    strong = cells.max(axis=2) > least
    within = np.column_stack(np.divmod(cells.argmax(axis=2)[strong], side))
    return (np.argwhere(strong) * side + within + edge)[:, ::-1].astype(np.float64)


def _patches(level: NDArray[np.float32], pixels: Floats) -> _Patches:
    def at(right: int, down: int) -> NDArray[Any]:
        return _normalised(_sample(level, pixels + np.array([right, down]), _GRID[None]))

    grey, slopes = at(0, 0), np.stack([at(1, 0) - at(-1, 0), at(0, 1) - at(0, -1)], axis=1) / 2
    slopes -= (slopes @ grey[..., None]) * grey[:, None]
    step = np.linalg.solve(slopes @ slopes.mT + 1e-7 * np.eye(2), slopes)
    return _Patches(grey, step.astype(np.float32))


def _sample(level: NDArray[np.float32], pixels: Floats, offsets: NDArray[Any]) -> NDArray[Any]:
    return _at(level, *np.add(pixels[..., None], offsets, dtype=np.float32).swapaxes(0, 1))


def _at(level: NDArray[np.float32], u: NDArray[Any], v: NDArray[Any]) -> NDArray[Any]:
    cv2 = opencv()
    return (
        cv2.remap(level, u, v, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE) if len(u) else u
    )


def _normalised(patches: NDArray[Any]) -> NDArray[Any]:
    patches = patches - patches @ _LIGHTING @ _LIGHTING.T
    return patches / np.sqrt(np.einsum("np,np->n", patches, patches) + 1e-3)[:, None]


def _features(image: Grey) -> tuple[Floats, Any]:
    """ORB features (Rublee et al., 2011) of a small copy with its contrast evened out."""
    cv2, scale = opencv(), 1
    while max(image.shape) > _DESCRIBED_PX:
        image, scale = cv2.pyrDown(image), 2 * scale
    orb = cv2.ORB_create(_DESCRIBED, nlevels=1, edgeThreshold=16, scoreType=cv2.ORB_FAST_SCORE)
    points, described = orb.detectAndCompute(cv2.equalizeHist(image), None)
    return scale * np.reshape([point.pt for point in points], (-1, 2)), described
