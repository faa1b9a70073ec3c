"""One bright patch of an image: its shape and its centre."""

import math

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from psom.arrays import Flags
from psom.rig.detection.sighting import Sighting

Box = tuple[slice, slice]
Image = NDArray[np.float32]

TOUCHING = np.ones((3, 3), dtype=bool)

_MOST_ELONGATION = 4.0
_PAIR_ELONGATION = 1.4
_LEAST_FILL = 0.6
_SHAPE_AREA_PX = 100  # A smaller patch has too few pixels to show that a part is missing.
_MOST_SKEW = 0.16
# As shares of the spot's peak:
_CORE = 0.8
_SURROUND = 0.3
_EDGE = 0.25
_WEIGHT_FLOOR = 0.1


class Spot:
    """The pixels `mask` in the rows and columns `box` of an image of contrast to the background."""

    def __init__(self, contrast: Image, box: Box, mask: Flags) -> None:
        self._contrast, self.box, self.mask = contrast, box, mask
        self._peak = contrast[box][mask].max()
        offsets = np.array(mask.nonzero(), dtype=float)
        self.area_px = offsets.shape[1]
        self.radius_px = math.sqrt(self.area_px / math.pi)
        middle = offsets.sum(axis=1) / self.area_px
        self.place = (box[1].start + middle[1], box[0].start + middle[0], self.radius_px)
        offsets -= middle[:, None]
        (down, mixed), (_, across) = (offsets @ offsets.T / self.area_px).tolist()
        mean, spread = (down + across) / 2 + 1 / 12, math.hypot((down - across) / 2, mixed)
        self._wide_px, self._narrow_px = math.sqrt(mean + spread), math.sqrt(mean - spread)
        self.around = self._grown(2 + round(self.radius_px))

    def is_compact(self) -> bool:
        """Whether it is a filled blob with dark around it, unlike a tube, a ring or a ridge."""
        frame = _sorted_frame(self._contrast[self.around])
        return bool(
            self._wide_px < _MOST_ELONGATION * self._narrow_px
            and self.area_px > _LEAST_FILL * 4 * math.pi * self._wide_px * self._narrow_px
            and frame[len(frame) // 2] < _SURROUND * self._peak
        )

    def rises_in(self, image: Image) -> bool:
        """Whether it is brighter than what is around it, unlike the wall beside a dark thing."""
        frame = _sorted_frame(image[self.around])
        rise = image[self.box][self.mask].max() - frame[len(frame) // 2]
        return bool(rise > _WEIGHT_FLOOR * self._peak)

    def is_at_edge(self) -> bool:
        """Whether a good part of its light falls on the outermost pixels of the image."""
        around = self._grown(1 + round(self.radius_px / 2))
        for axis, span in enumerate(around):
            size = self._contrast.shape[axis]
            for end, touches in ((0, span.start == 0), (-1, span.stop == size)):
                if touches and self._contrast[around].take(end, axis).max() > _EDGE * self._peak:
                    return True
        return False

    def fault(self) -> Sighting | None:
        """Why its centre would not be that of one whole light."""
        if self.is_at_edge():
            return Sighting.CLIPPED
        if self._wide_px > _PAIR_ELONGATION * self._narrow_px and self._has_a_waist():
            return Sighting.SEVERAL_LIGHTS
        if self.area_px >= _SHAPE_AREA_PX and self._skew() > _MOST_SKEW:
            return Sighting.PARTLY_HIDDEN
        return None

    def centre_px(self, grey: Image) -> tuple[float, float]:
        """The centroid (u, v) of what is brighter than nearly all of a frame around the spot."""
        rows, columns = self.around
        patch = grey[rows, columns].astype(float)
        frame = _sorted_frame(patch)
        ground = frame[-1 - len(frame) // 10]
        weights = np.maximum(patch - ground - _WEIGHT_FLOOR * (patch.max() - ground), 0)
        if not weights.any():  # Its surroundings are as bright: the outline is all there is.
            (rows, columns), weights = self.box, self.mask.astype(float)
        total = weights.sum()
        u_px = weights.sum(axis=0) @ np.arange(columns.start, columns.stop) / total
        v_px = weights.sum(axis=1) @ np.arange(rows.start, rows.stop) / total
        return float(u_px), float(v_px)

    def _has_a_waist(self) -> bool:
        """Whether it is two lights that touch: its bright core or its thick part falls in two."""
        depth_px = ndimage.distance_transform_edt(np.pad(self.mask, 1))
        parts = self._contrast[self.box] > _CORE * self._peak, depth_px > _CORE * depth_px.max()
        return any(ndimage.label(part, TOUCHING)[1] > 1 for part in parts)

    def _skew(self) -> float:
        """The size of the third moments of its soft outline. Discs and streaks have none."""
        weights = np.clip(self._contrast[self._grown(2)] / self._peak - _SURROUND, 0, 0.4)
        offsets, weights = np.argwhere(weights), weights[weights > 0] / weights.sum()
        offsets = offsets - weights @ offsets
        variances, axes = np.linalg.eigh(offsets.T * weights @ offsets)
        z = offsets @ axes / np.sqrt(variances) @ (1, 1j)
        return max(abs(weights @ (z * z * z.conj())), abs(weights @ z**3) / 2)

    def _grown(self, margin_px: int) -> Box:
        rows, columns = (
            slice(max(span.start - margin_px, 0), min(span.stop + margin_px, size))
            for span, size in zip(self.box, self._contrast.shape, strict=True)
        )
        return rows, columns


def _sorted_frame(patch: np.ndarray) -> np.ndarray:
    return np.sort(np.concatenate([patch[0], patch[-1], patch[:, 0], patch[:, -1]]))
