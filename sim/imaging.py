"""Images from PyBullet's CPU renderer, through our cameras and in OpenCV's pixel convention."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from psom.arrays import Floats
from psom.rig.geometry.camera import Camera, Lens
from psom.sim.bullet import METRES_PER_MM, Client
from psom.sim.tripods import fold_radius

Colour = tuple[int, int, int]
Colours = NDArray[np.uint8]

_NEAR_M, _FAR_M = 0.02, 400.0
_SUN = (2.0, -1.0, 3.0)
_WIDEST_RAY = 50.0
_RAY_SAMPLES = 4096
_UNLABELLED = np.empty((0, 0), dtype=np.int32)
_BODY_BITS = 24


class Lighting(NamedTuple):
    ambient: float
    diffuse: float
    backdrop: Colour


class Shot(NamedTuple):
    """What the renderer gave: (rows, columns, 3 or 4) of RGB or RGBA, and its depth buffer.

    `bodies` and `links` are PyBullet's indices at each sample, or -1; empty unless asked for.
    """

    rgba: Colours
    depth: NDArray[np.float32]
    bodies: NDArray[np.int32] = _UNLABELLED
    links: NDArray[np.int32] = _UNLABELLED

    def colours(self, lighting: Lighting) -> Colours:
        """(rows, columns, 3), with the backdrop where the renderer leaves white."""
        empty, backdrop = self.is_empty(), np.array(lighting.backdrop, np.uint8)
        return np.dstack([np.where(empty, backdrop[n], self.rgba[..., n]) for n in range(3)])

    def is_empty(self) -> NDArray[np.bool_]:
        return self.depth > 1 - 1e-6

    def depth_mm(self) -> Floats:
        metres = _FAR_M * _NEAR_M / (_FAR_M - (_FAR_M - _NEAR_M) * self.depth.astype(float))
        return metres / METRES_PER_MM


class Viewpoint:
    """A camera's pose in a PyBullet world."""

    def __init__(self, client: Client, camera: Camera, lighting: Lighting) -> None:
        self._client, self._camera, self._lighting = client, camera, lighting
        world2eye = np.eye(4)
        world2eye[:3, :3] = camera.world2cam * [[1], [-1], [-1]]  # OpenGL looks along -z, y up.
        world2eye[:3, 3] = -world2eye[:3, :3] @ camera.centre_mm * METRES_PER_MM
        self._view = world2eye.T.ravel().tolist()

    def shoot(self, ideal2sample: Floats, columns: int, rows: int, labelled: bool = False) -> Shot:
        """A pinhole image whose sample (column, row) lies at `ideal2sample @ (x/z, y/z, 1)`."""
        (a, b, c), (d, e, f) = ideal2sample.tolist()
        across, down, span = 2 / columns, 2 / rows, _NEAR_M - _FAR_M
        # The renderer samples each pixel at its bottom-left corner, hence the row's extra 1.
        projection = (
            *(a * across, -d * down, 0, 0),
            *(-b * across, e * down, 0, 0),
            *(1 - c * across, (f + 1) * down - 1, (_FAR_M + _NEAR_M) / span, -1),
            *(0, 0, 2 * _FAR_M * _NEAR_M / span, 0),
        )
        _, _, rgba, depth, labels = self._client.getCameraImage(
            columns,
            rows,
            self._view,
            projection,
            lightDirection=_SUN,
            lightAmbientCoeff=self._lighting.ambient,
            lightDiffuseCoeff=self._lighting.diffuse,
            lightSpecularCoeff=0,
            renderer=self._client.ER_TINY_RENDERER,
            flags=self._client.ER_SEGMENTATION_MASK_OBJECT_AND_LINKINDEX
            if labelled
            else self._client.ER_NO_SEGMENTATION_MASK,
        )
        # A PyBullet built without NumPy gives flat tuples.
        shot = Shot(
            np.asarray(rgba, dtype=np.uint8).reshape(rows, columns, 4),
            np.asarray(depth, dtype=np.float32).reshape(rows, columns),
        )
        if not labelled:
            return shot
        labels = np.asarray(labels, dtype=np.int32).reshape(rows, columns)
        bodies = np.where(labels < 0, -1, labels & (2**_BODY_BITS - 1))
        return shot._replace(bodies=bodies, links=(labels >> _BODY_BITS) - 1)

    def image(self, image_px: tuple[int, int]) -> Colours:
        """The whole frame (rows, columns, 3), with the lens's distortion."""
        return self.frame(image_px).colours(self._lighting)

    def frame(self, image_px: tuple[int, int]) -> Shot:
        """As `image`, with the depth."""
        lens = self._camera.lens
        if not any(lens[4:]):
            return self.shoot(lens.matrix[:2], *image_px)
        arguments, samples = warp(lens, image_px)
        shot = self.shoot(*arguments)
        channels = np.moveaxis(shot.colours(self._lighting), -1, 0)
        return Shot(
            np.dstack([ndimage.map_coordinates(each, samples, order=1) for each in channels]),
            ndimage.map_coordinates(shot.depth, samples, order=0),
        )


def sampling(bounds: Floats, pitch: float) -> tuple[Floats, int, int]:
    """The arguments of `shoot` for samples `pitch` apart over (low, high) of the plane z = 1."""
    columns, rows = (np.ceil((bounds[1] - bounds[0]) / pitch) + 1).astype(int).tolist()
    return np.column_stack([np.eye(2), -bounds[0]]) / pitch, columns, rows


def rays(lens: Lens, pixels: Floats) -> Floats:
    """Points (..., 2) on the plane z = 1 behind pixels; the widest ray where none reaches them."""
    bent = (pixels - (lens.cx_px, lens.cy_px)) / (lens.fx_px, lens.fy_px)
    radius = np.tan(np.linspace(0, np.arctan(min(fold_radius(lens), _WIDEST_RAY)), _RAY_SAMPLES))
    bent_radius = radius * (1 + radius**2 * (lens.k1 + radius**2 * lens.k2))
    ideal = np.zeros_like(bent)
    for _ in range(4 if lens.p1 or lens.p2 else 1):  # Tangential terms are a small correction.
        radial = bent - (Lens(1, 1, 0, 0, 0, 0, lens.p1, lens.p2).pixels(ideal) - ideal)
        length = np.maximum(np.hypot(radial[..., :1], radial[..., 1:]), 1e-12)
        ideal = radial * np.interp(length, bent_radius, radius) / length
    return ideal


@lru_cache(maxsize=32)
def field_of_view(lens: Lens, image_px: tuple[int, int]) -> Floats:
    """The corners (low, high) of the part of the plane z = 1 that the frame shows."""
    across, down = (np.linspace(-0.5, side - 0.5, 33) for side in image_px)
    ideal = rays(lens, np.stack(np.meshgrid(across, down), axis=-1)).reshape(-1, 2)
    return np.array([ideal.min(axis=0), ideal.max(axis=0)])


@lru_cache(maxsize=8)
def warp(
    lens: Lens, image_px: tuple[int, int], oversampling: int = 1
) -> tuple[tuple[Floats, int, int], Floats]:
    """A pinhole image to shoot, and each pixel's (row, column) in it; -1 where no ray lands."""
    bounds, pitch = field_of_view(lens, image_px), 1 / (oversampling * lens.fx_px)
    pixels = np.stack(np.meshgrid(*map(np.arange, image_px)), axis=-1).astype(float)
    ideal = rays(lens, pixels)
    reached = np.abs(lens.pixels(ideal) - pixels).max(axis=-1) < 1
    samples = np.moveaxis((ideal - bounds[0]) / pitch, -1, 0)[::-1]
    return sampling(bounds, pitch), np.where(reached, samples, -1)
