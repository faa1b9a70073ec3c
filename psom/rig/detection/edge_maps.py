"""How much each place in some photographs stands out as an edge of each orientation.

Coarse maps keep the strongest edge near each cell, so that a contour scores well a cell from its
place, as in LINE-2D (Hinterstoisser et al., 2012). They lose their local mean, so that a texture
scores no better than a blank wall.
"""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from psom.core.kernel.jit import entry_point
from psom.rig.detection.opencv import opencv
from psom.rig.detection.photographs import Photographs

ORIENTATIONS = 8  # over half a turn, from a normal along u towards v
MARGIN = 16  # blank cells around each map

_FULL = 60.0  # the value for a clear edge; 500 of them add up within 16 bits
_CLEAR = 20.0  # grey levels across two pixels, for an edge that counts half
_BLURS = 0.6, 3.0  # cells: of a map, and of the local mean that it loses
_PERSISTENT = 0.5  # of an edge that is in all views is discounted: it is the room's, or the base's
_ANGLES = np.arange(ORIENTATIONS) * np.pi / ORIENTATIONS
_DOUBLED = np.column_stack([np.cos(2 * _ANGLES), np.sin(2 * _ANGLES)]).astype(np.float32)


class EdgeMaps:
    """Level 0 has a cell for each 4 x 4 pixels of the reduced images, and each next one half."""

    def __init__(self, photographs: Photographs) -> None:
        self._photographs, self._levels = photographs, dict[int, NDArray[np.int16]]()

    def cell_px(self, level: int) -> int:
        """In the pixels of the images as they were taken."""
        return self._photographs.scale * 4 * 2**level

    def at(self, level: int) -> NDArray[np.int16]:
        """(views * ORIENTATIONS, rows, columns), with the margin."""
        if level not in self._levels:
            cv2, step, maps = opencv(), 2**level, []
            for plane in self._finest:
                spread = cv2.dilate(plane, np.ones((step + 1,) * 2, np.uint8))[::step, ::step]
                spread = spread.astype(np.float32)
                maps.append(np.subtract(*(cv2.GaussianBlur(spread, (0, 0), sd) for sd in _BLURS)))
            own = np.reshape(maps, (-1, ORIENTATIONS, *maps[0].shape))
            own -= _PERSISTENT * (len(own) > 1) * own.mean(axis=0)
            own = np.rint(own.reshape(-1, *maps[0].shape)).astype(np.int16)
            self._levels[level] = np.pad(own, [(0, 0), (MARGIN, MARGIN), (MARGIN, MARGIN)])
        return self._levels[level]

    @cached_property
    def _finest(self) -> NDArray[np.uint8]:
        images = [opencv().pyrDown(each) for each in self._photographs.images]
        rows, columns = images[0].shape[:2]
        maps = np.zeros((len(images), ORIENTATIONS, rows // 2 + 1, columns // 2 + 1), np.uint8)
        for image, own in zip(images, maps, strict=True):
            _strongest(image, _DOUBLED, own)
        return maps.reshape(-1, *maps.shape[2:])


@entry_point
def _strongest(image: Any, doubled: Any, maps: Any) -> None:
    """From the structure tensor of the three channels (Di Zenzo, 1986)."""
    for v in range(1, image.shape[0] - 1):
        for u in range(1, image.shape[1] - 1):
            cosine = sine = 0.0
            for channel in range(3):
                du = float(image[v, u + 1, channel]) - float(image[v, u - 1, channel])
                dv = float(image[v + 1, u, channel]) - float(image[v - 1, u, channel])
                cosine, sine = cosine + du * du - dv * dv, sine + 2 * du * dv
            squared = (cosine * cosine + sine * sine) ** 0.5
            if squared > _CLEAR:
                strength = _FULL * squared / (squared + _CLEAR**2)
                for turn in range(ORIENTATIONS):
                    along = (cosine * doubled[turn, 0] + sine * doubled[turn, 1]) / squared
                    value = int(strength * min(2.5 * along - 1.25, 1.0))
                    row, column = (v + 1) // 2, (u + 1) // 2
                    maps[turn, row, column] = max(maps[turn, row, column], value)
