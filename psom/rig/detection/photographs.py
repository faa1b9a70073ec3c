"""Photographs by one fixed camera, in which something moves before a room that does not."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from psom.arrays import Floats
from psom.errors import InputError
from psom.rig.detection.image_files import channels_of
from psom.rig.detection.opencv import opencv
from psom.rig.detection.room import RoomWitness
from psom.rig.geometry.camera import Lens, Optics, widest_radius
from psom.rig.geometry.poses import Pose, unit
from psom.rig.thresholds import OFF_CENTRE

_LARGEST_PX = 1400  # Larger images are halved. The contour is no sharper than that.
_BLUR_PX = 0.8
_USUAL_BRIGHTNESS = 110.0
_ROOM_MM = 1500.0  # to the workspace, for the room's test of a shift
_CHART_CELLS = 320  # across
_UNCHANGED, _CHANGED = 6.0, 20.0  # grey levels
_ALIKE_SHARE = 0.3  # of the other photographs show the room at a pixel, at least


class Photographs(NamedTuple):
    """Ready for finding edges.

    Attributes:
        images: each (rows, columns, 3), `scale` times smaller than it was taken.
        lens: of the images as they were taken.
        turns: (n, 3, 3), from the camera as it stood at the last to as it stood at each.
    """

    images: Sequence[NDArray[np.uint8]]
    scale: int
    lens: Lens
    turns: Floats

    @classmethod
    def of(cls, taken: Sequence[NDArray[Any]], lens: Lens) -> "Photographs":
        """From grey or RGB images of one size, in order of time."""
        cv2, images, scale = opencv(), [], 1
        for image in map(channels_of, taken):
            scale = 1
            while max(image.shape) > _LARGEST_PX:
                image, scale = channels_of(cv2.pyrDown(image)), 2 * scale
            images.append(_evenly_exposed(image))
        turns = np.tile(np.eye(3), (len(images), 1, 1))
        if len(images) > 1:
            reduced = Lens._make([*np.divide(lens[:4], scale), *lens[4:]])
            room = RoomWitness(images[-1], reduced, _ROOM_MM)
            turns[-2::-1] = [room.update(image).turn for image in images[-2::-1]]
        return cls(
            [cv2.GaussianBlur(each, (0, 0), _BLUR_PX) for each in images], scale, lens, turns
        )

    def halved(self) -> "Photographs":
        images = [opencv().pyrDown(each) for each in self.images]
        return self._replace(images=images, scale=2 * self.scale)

    def picked(self, some: Sequence[int]) -> "Photographs":
        return self._replace(images=[self.images[at] for at in some], turns=self.turns[list(some)])


def refuse_other_size(name: str, image: NDArray[Any], lens: Lens) -> None:
    """A lens does not hold its images' size, but their middle is near its principal point."""
    height, width = channels_of(image).shape[:2]
    if np.abs(np.divide(lens[2:4], (width, height)) - 0.5).max() > OFF_CENTRE:
        raise InputError(
            f"The images of {name!r} are {width} x {height} pixels, but its lens has their middle "
            f"near ({lens.cx_px:.0f}, {lens.cy_px:.0f}). Give images of the size that was "
            "calibrated."
        )


def _evenly_exposed(image: NDArray[Any]) -> NDArray[np.uint8]:
    """8-bit RGB in which each channel has the usual mean, whatever the exposure and the light."""
    means = np.maximum(image[::8, ::8].reshape(-1, image.shape[2]).mean(axis=0), 1e-30)
    gains = np.resize(_USUAL_BRIGHTNESS / means, 3)
    if image.dtype == np.uint8 and image.shape[2] == 3:
        return opencv().multiply(image, (*gains.tolist(), 0.0))
    return (image * gains).clip(0, 255).round().astype(np.uint8)


@dataclass(frozen=True, eq=False)
class Changes:
    """Where each photograph differs from the others, on a stereographic chart of the view.

    That projection keeps shapes, so a thing looks the same anywhere in a wide view.

    Attributes:
        shares: (n, rows, columns), from 0 for the room to 1.
        per_rad: cells, at the optical axis.
        centre: (2,), the column and row of that axis.
    """

    shares: NDArray[np.float32]
    per_rad: float
    centre: Floats

    @classmethod
    def of(cls, photographs: Photographs) -> "Changes":
        cv2, (images, scale, lens, turns) = opencv(), photographs
        size = np.array(images[0].shape[1::-1])
        rim = np.array([[0, 0.5], [1, 0.5], [0.5, 0], [0.5, 1]]) * size * scale
        rays = lens.rays(rim)
        rim = 2 * rays[:, :2] / (1 + rays[:, 2:])
        per_rad = _CHART_CELLS / np.ptp(rim, axis=0).max()
        columns, rows = np.rint(np.ptp(rim, axis=0) * per_rad).astype(int)
        blank = cls(np.empty((0, rows, columns), np.float32), per_rad, -rim.min(axis=0) * per_rad)
        rays = blank.rays(np.indices((rows, columns))[::-1].reshape(2, -1).T)
        mapped = np.hypot(*rays[:, :2].T) < widest_radius(lens) * rays[:, 2]
        pixels = Optics(lens).readings(Pose(turns, np.zeros((len(turns), 3))), rays) / scale
        mapped &= ((pixels >= 0) & (pixels <= size - 1)).all(axis=(0, 2))
        cell_px, charts = max(int(size.max() // _CHART_CELLS), 1) | 1, []
        for image, own in zip(images, pixels.astype(np.float32), strict=True):
            blurred = cv2.blur(image, (cell_px, cell_px))
            charts.append(cv2.remap(blurred, own.reshape(rows, columns, 2), None, cv2.INTER_LINEAR))
        differences = np.full((len(charts), len(charts), rows, columns), 255, np.uint8)
        for one, other in zip(*np.triu_indices(len(charts), 1), strict=True):
            red, green, blue = cv2.split(cv2.absdiff(charts[one], charts[other]))
            differences[one, other] = differences[other, one] = cv2.max(cv2.max(red, green), blue)
        rank = int(_ALIKE_SHARE * (len(charts) - 1))
        least = np.sort(differences, axis=1, kind="stable")[:, rank].astype(np.float32)
        shares = ((least - _UNCHANGED) / (_CHANGED - _UNCHANGED)).clip(0, 1)
        return cls(shares * mapped.reshape(rows, columns), per_rad, blank.centre)

    def rays(self, cells: Floats) -> Floats:
        """Unit vectors (n, 3) in the camera's frame, through columns and rows (n, 2)."""
        flat = (cells - self.centre) / self.per_rad
        return unit(np.column_stack([flat, 1 - np.vecdot(flat, flat) / 4]))

    def resampled(self, factor: float) -> "Changes":
        """With cells that are so many times as large."""
        cv2, maps = opencv(), []
        for each in self.shares:
            blurred = cv2.GaussianBlur(each, (0, 0), 0.3 * factor)
            maps.append(cv2.resize(blurred, None, None, 1 / factor, 1 / factor, cv2.INTER_AREA))
        return Changes(np.array(maps), self.per_rad / factor, (self.centre + 0.5) / factor - 0.5)

    def per_rad_at(self, rays: Floats) -> Floats:
        return 2 * self.per_rad / (1 + rays[..., 2])
