"""Finding the light in a rendered scene without rendering whole frames.

Sparse samples of the frame are taken until one is lit. A small window of real pixels around it
then goes to the detector. The search is given a camera and nothing about the light's position.
"""

from collections.abc import Iterator

import numpy as np
from scipy import ndimage

from psom.arrays import Flags, Floats
from psom.rig.detection.light import Detection, find_light
from psom.rig.detection.sighting import Sighting
from psom.rig.geometry.camera import Camera
from psom.sim.bullet import Client
from psom.sim.imaging import Lighting, Shot, Viewpoint, field_of_view, sampling

# A short exposure: the light saturates, and the dimmed arm stays under a third of it.
EXPOSURE = Lighting(ambient=1.0, diffuse=1.0, backdrop=(12, 12, 12))
DIMMED = 0.16

_FIRST_SAMPLES = 12_000
_MOST_SAMPLES = 4_000_000
_PITCH_PER_RADIUS = 1.3  # Under the square root of two, so a light of that size cannot be missed.
_MARGIN_PER_RADIUS = 8
_FIRST_HALF_WINDOW_PX = 12
_SAMPLES_PER_PX = 2
_COVER_MM = 20.0  # Anything this far in front of the light and next to it in the image covers it.


class LightSearch:
    """The search of one camera in one place. It looks first where it found the light before."""

    def __init__(self, client: Client, camera: Camera, image_px: tuple[int, int]) -> None:
        self._lens, self._image_px = camera.lens, np.array(image_px)
        self._viewpoint = Viewpoint(client, camera, EXPOSURE)
        self._frame = field_of_view(camera.lens, image_px)
        self._seen_within: Floats | None = None
        self._radius_px = 0.0

    def find(self) -> Detection:
        """The light in the scene as it is now."""
        for bounds, pitch in self._passes():
            shot = self._viewpoint.shoot(*sampling(bounds, pitch))
            rows, columns = _lit(shot).nonzero()
            if len(rows):
                middle = np.array([columns.sum(), rows.sum()]) / len(rows)
                return self._look_closely(bounds[0] + pitch * middle)
        return Detection(Sighting.NO_LIGHT)

    def _passes(self) -> Iterator[tuple[Floats, float]]:
        """Parts of the plane z = 1, each with the distance between its samples."""
        pixel = 1 / self._lens.fx_px
        area = np.prod(self._frame[1] - self._frame[0])
        pitch = np.sqrt(area / _FIRST_SAMPLES)
        if self._seen_within is not None:
            radius = self._radius_px * pixel
            for margin in (_MARGIN_PER_RADIUS, 5 * _MARGIN_PER_RADIUS):
                grown = self._seen_within + margin * radius * np.array([[-1], [1]])
                yield grown.clip(*self._frame), max(_PITCH_PER_RADIUS * radius, pitch / 8)
        while pitch > 0.7 * pixel and area / pitch**2 < _MOST_SAMPLES:
            yield self._frame, pitch
            pitch /= 2

    def _look_closely(self, ideal: Floats) -> Detection:
        centre_px = self._lens.pixels(ideal)
        if ((centre_px < -0.5) | (centre_px > self._image_px - 0.5)).any():
            return Detection(Sighting.NO_LIGHT)
        half_px = max(_FIRST_HALF_WINDOW_PX, round(2.5 * self._radius_px + 4))
        while True:
            first_px = np.maximum(centre_px.round() - half_px, 0)
            size_px = np.minimum(centre_px.round() + half_px, self._image_px) - first_px
            shot = self._window(ideal, centre_px - first_px, size_px)
            lit = _lit(shot)
            if not self._is_cramped(lit, first_px, size_px):
                break
            half_px *= 2
        if lit.any() and _is_covered(shot, lit):
            return Detection(Sighting.PARTLY_HIDDEN)
        found = find_light(_exposed(shot), largest_px=2 * half_px)
        if found.sighting == Sighting.SEEN:
            self._remember(ideal, found.radius_px)
        return found._replace(u_px=found.u_px + first_px[0], v_px=found.v_px + first_px[1])

    def _is_cramped(self, lit: Flags, first_px: Floats, size_px: Floats) -> bool:
        """Whether the light comes near a side of the window that is not a side of the frame."""
        for axis in (0, 1):
            if len(span := np.flatnonzero(lit.any(axis=axis))):
                low, high = span[0] / _SAMPLES_PER_PX, span[-1] / _SAMPLES_PER_PX
                room, last = 3 + (high - low) / 4, first_px[axis] + size_px[axis]
                if low < room and first_px[axis] > 0:
                    return True
                if size_px[axis] - high < room and last < self._image_px[axis]:
                    return True
        return False

    def _window(self, ideal: Floats, at_px: Floats, size_px: Floats) -> Shot:
        """A window that shows the ray `ideal` at `at_px`. Across so little, a lens is linear."""
        slope = _SAMPLES_PER_PX * self._lens.jacobian(ideal)
        offset = _SAMPLES_PER_PX * (at_px + 0.5) - 0.5 - slope @ ideal
        columns, rows = (_SAMPLES_PER_PX * size_px).astype(int).tolist()
        return self._viewpoint.shoot(np.column_stack([slope, offset]), columns, rows)

    def _remember(self, ideal: Floats, radius_px: float) -> None:
        low, high = (ideal, ideal) if self._seen_within is None else self._seen_within
        self._seen_within = np.array([np.minimum(low, ideal), np.maximum(high, ideal)])
        self._radius_px = min(self._radius_px or radius_px, radius_px)


def _lit(shot: Shot) -> Flags:
    return (shot.rgba[..., 0] > 200) & ~shot.is_empty()


def _exposed(shot: Shot) -> np.ndarray:
    """The pixels of a window, each the sum of its samples."""
    samples = np.where(shot.is_empty(), EXPOSURE.backdrop[0], shot.rgba[..., 0])
    rows, columns = (side // _SAMPLES_PER_PX for side in samples.shape)
    blocks = samples.reshape(rows, _SAMPLES_PER_PX, columns, _SAMPLES_PER_PX)
    return np.einsum("iajb->ij", blocks, dtype=np.int32)


def _is_covered(shot: Shot, lit: Flags) -> bool:
    """Judged by depth, as a light of a few pixels has no shape that would show it."""
    depth_mm = shot.depth_mm()
    in_front = depth_mm < depth_mm[lit].min() - _COVER_MM
    return bool(in_front.any() and (in_front & ndimage.binary_dilation(lit)).any())
