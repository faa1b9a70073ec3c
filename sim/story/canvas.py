"""Text and smooth lines on a pygame surface. This is the one place that imports pygame."""

import os
from functools import cache
from pathlib import Path

import matplotlib
import numpy as np

from psom.arrays import Floats
from psom.sim.imaging import Colour
from psom.sim.story.palette import BACKDROP

os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
import pygame

__all__ = ["Canvas", "pygame"]

Point = tuple[float, float]

_FAR_PX = 1e4


@cache
def _font(size: int, bold: bool) -> pygame.Font:
    pygame.font.init()
    name = "DejaVuSans-Bold.ttf" if bold else "DejaVuSans.ttf"
    return pygame.Font(Path(matplotlib.get_data_path(), "fonts", "ttf", name), size)


class Canvas:
    """Places are in pixels. The sizes of text, lines and rings are multiplied by `scale`."""

    def __init__(self, size_px: tuple[int, int], scale: float = 1.0) -> None:
        self.surface, self.scale = pygame.Surface(size_px), scale

    def _px(self, size: float) -> int:
        return max(1, round(size * self.scale)) if size else 0

    def text(
        self, words: str, size: int, colour: Colour, bold: bool = False, **anchor: Point
    ) -> pygame.Rect:
        """One line, placed by a pygame anchor such as `topleft=(x, y)`."""
        line = _font(self._px(size), bold).render(words, True, colour)
        return self.surface.blit(line, line.get_rect(**anchor))

    def tag(
        self, words: str, colour: Colour, size: int = 15, ground: Colour = BACKDROP, **anchor: Point
    ) -> None:
        """Bold words on a dark ground, which stay readable over an image."""
        line = _font(self._px(size), True).render(words, True, colour, ground)
        self.surface.blit(line, line.get_rect(**anchor))

    def paragraph(self, words: str, size: int, colour: Colour, area: pygame.Rect) -> None:
        """Wrapped into the area: smaller if it must be, and at last cut short."""
        least = size - 3
        while (
            block := _font(self._px(size), False).render(words, True, colour, None, area.w)
        ).height > area.h:
            if size > least:
                size -= 1
            elif words.count(" ") > 1:
                words = words.rsplit(" ", 2)[0] + " …"
            else:
                break
        self.surface.blit(block, block.get_rect(midleft=area.midleft))

    def card(self, area: pygame.Rect, colour: Colour, width: int = 0) -> None:
        pygame.draw.rect(self.surface, colour, area, self._px(width), border_radius=self._px(6))

    def line(self, points: Floats, colour: Colour, width: int = 1) -> None:
        points = points[(np.abs(points) < _FAR_PX).all(axis=1)]
        if len(points) > 1:
            if self._px(width) > 1:
                pygame.draw.lines(self.surface, colour, False, points.tolist(), self._px(width))
            pygame.draw.aalines(self.surface, colour, False, points.tolist())

    def ring(self, centre: Floats | Point, radius: float, colour: Colour, width: int = 2) -> None:
        """A width of 0 fills it."""
        if (np.abs(centre) < _FAR_PX).all():
            at = np.round(centre).tolist()
            pygame.draw.aacircle(self.surface, colour, at, self._px(radius), self._px(width))

    def dot(self, centre: Floats | Point, radius: float, colour: Colour) -> None:
        """With a dark edge, so that it shows on any ground."""
        self.ring(centre, radius + 1.5, BACKDROP, 0)
        self.ring(centre, radius, colour, 0)
