"""One bright patch of an image: its shape and its centre."""

import math

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from psom.arrays import Flags
from psom.rig.sighting import Sighting

Box = tuple[slice, slice]

_MOST_ELONGATION = 4.0
_LEAST_FILL = 0.6
_SHAPE_AREA_PX = 60  # A smaller patch has too few pixels to show that a part is missing.
_MOST_SKEW = 0.14
_CORE_SHARE = 0.8
_EDGE_SHARE = 0.25
_WEIGHT_FLOOR = 0.1


class Spot:
    """The pixels `mask` within the rows and columns `box` of an image."""

    def __init__(self, box: Box, mask: Flags) -> None:
        self.box, self.mask = box, mask
        self.area_px = int(np.count_nonzero(mask))
        self.radius_px = math.sqrt(self.area_px / math.pi)

    def is_compact(self) -> bool:
        """Whether it is a filled blob, unlike an edge, a tube or a ring."""
        if self._fills_a_square():
            return True
        spread = np.cov(self.mask.nonzero(), bias=True) + np.eye(2) / 12
        narrow, wide = np.sqrt(np.linalg.eigvalsh(spread))
        ellipse_px = 4 * math.pi * narrow * wide
        return bool(wide < _MOST_ELONGATION * narrow and self.area_px > _LEAST_FILL * ellipse_px)

    def _fills_a_square(self) -> bool:
        return self.area_px > _LEAST_FILL * max(self.mask.shape) ** 2

    def fault(self, contrast: NDArray[np.float32]) -> Sighting | None:
        """Why its centre would not be that of one whole light."""
        patch = contrast[self.box]
        peak = patch.max()
        if self._at_edge(contrast, _EDGE_SHARE * peak):
            return Sighting.CLIPPED
        if not self._fills_a_square() and self._has_a_waist(patch > _CORE_SHARE * peak):
            return Sighting.SEVERAL_LIGHTS
        if self.area_px >= _SHAPE_AREA_PX and self._skew(contrast, peak) > _MOST_SKEW:
            return Sighting.PARTLY_HIDDEN
        return None

    def _skew(self, contrast: NDArray[np.float32], peak: float) -> float:
        """The size of the third moments of its soft outline. Discs and streaks have none."""
        weights = np.clip(contrast[self._grown(2, contrast.shape)] / peak - 0.3, 0, 0.4)
        offsets, weights = np.argwhere(weights), weights[weights > 0] / weights.sum()
        offsets = offsets - weights @ offsets
        variances, axes = np.linalg.eigh(offsets.T * weights @ offsets)
        z = offsets @ axes / np.sqrt(variances) @ (1, 1j)
        return max(abs(weights @ (z * z * z.conj())), abs(weights @ z**3) / 2)

    def _at_edge(self, contrast: NDArray[np.float32], level: float) -> bool:
        around = self._grown(1 + round(self.radius_px / 2), contrast.shape)
        for axis, span in enumerate(around):
            for end, touches in ((0, span.start == 0), (-1, span.stop == contrast.shape[axis])):
                if touches and contrast[around].take(end, axis).max() > level:
                    return True
        return False

    def _has_a_waist(self, core: Flags) -> bool:
        """Whether it is two lights that touch: its bright core or its thick part falls in two."""
        depth_px = ndimage.distance_transform_edt(np.pad(self.mask, 1))
        thick = depth_px > _CORE_SHARE * depth_px.max()
        return any(ndimage.label(part, np.ones((3, 3)))[1] > 1 for part in (core, thick))

    def centre_px(self, grey: NDArray[np.float32]) -> tuple[float, float]:
        """The centroid (u, v) of what is brighter than everything on a frame around the spot."""
        rows, columns = self._grown(2 + round(self.radius_px), grey.shape)
        patch = grey[rows, columns].astype(float)
        frame = np.sort(np.concatenate([patch[0], patch[-1], patch[:, 0], patch[:, -1]]))
        ground = frame[-1 - len(frame) // 10]
        weights = np.maximum(patch - ground - _WEIGHT_FLOOR * (patch.max() - ground), 0)
        if not weights.any():  # Its surroundings are as bright: the outline is all there is.
            (rows, columns), weights = self.box, self.mask.astype(float)
        total = weights.sum()
        u_px = weights.sum(axis=0) @ np.arange(columns.start, columns.stop) / total
        v_px = weights.sum(axis=1) @ np.arange(rows.start, rows.stop) / total
        return float(u_px), float(v_px)

    def _grown(self, margin_px: int, shape: tuple[int, ...]) -> Box:
        rows, columns = (
            slice(max(span.start - margin_px, 0), min(span.stop + margin_px, size))
            for span, size in zip(self.box, shape, strict=True)
        )
        return rows, columns
