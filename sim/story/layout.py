"""Where the parts of the panel lie, at any size of its window."""

from typing import NamedTuple

from psom.sim.story.canvas import pygame

PANEL_PX = (760, 720)
SMALLEST_PX = (456, 432)

# From this shape on, the figures and buttons stand in a column of their own.
_WIDE_PX = (1180, 680)
_MARGIN, _GAP = 12, 8
_MOST_IMAGES_IN_A_ROW = 3


class Layout(NamedTuple):
    """`scale` multiplies the size of text and marks."""

    scale: float
    steps: pygame.Rect
    caption: pygame.Rect
    images: list[pygame.Rect]
    legend: pygame.Rect
    floors: list[pygame.Rect]
    figures: pygame.Rect
    history: pygame.Rect
    doubt: pygame.Rect
    buttons: pygame.Rect
    button_columns: int
    hint: pygame.Rect
    switch: pygame.Rect

    def cells(self, area: pygame.Rect, count: int, columns: int | None = None) -> list[pygame.Rect]:
        """Equal areas, row by row."""
        return _cells(area, self.scale, count, columns or count)


def lay_out(size_px: tuple[int, int], cameras: int = 2) -> Layout:
    """Everything grows with the window, and the images take what room is left."""
    width, height = size_px
    scale, wide_scale = (min(width / w, height / h) for w, h in (PANEL_PX, _WIDE_PX))
    wide = wide_scale >= scale
    scale = wide_scale if wide else scale

    def rows(area: pygame.Rect, *heights: float | None) -> list[pygame.Rect]:
        return _split(area, scale, list(heights), across=False)

    def columns(area: pygame.Rect, *widths: float | None) -> list[pygame.Rect]:
        return _split(area, scale, list(widths))

    whole = pygame.Rect(0, 0, width, height).inflate(-2 * _MARGIN * scale, -_MARGIN * scale)
    steps, caption, body, foot = rows(whole, 32, 50, None, 26)
    hint, switch = columns(foot, None, 240)
    if wide:
        body, side = columns(body, None, 320)
        images, legend, below = rows(body, None, 16, 210)
        floors = columns(below, None, None)
        figures, history, doubt, buttons = rows(side, 76, None, 90, 216)
    else:
        images, legend, below, doubt, buttons = rows(body, None, 14, 184, 42, 62)
        left, middle, right = columns(below, None, 316, None)
        floors = [left, right]
        figures, history = rows(middle, 76, None)
    in_a_row = cameras if cameras <= _MOST_IMAGES_IN_A_ROW else -(-cameras // 2)
    parts = (
        _cells(images, scale, cameras, in_a_row),
        legend,
        floors,
        figures,
        history,
        doubt,
        buttons,
    )
    return Layout(scale, steps, caption, *parts, 2 if wide else 6, hint, switch)


def _cells(area: pygame.Rect, scale: float, count: int, columns: int) -> list[pygame.Rect]:
    lines = _split(area, scale, [None] * -(-count // columns), across=False)
    return [cell for line in lines for cell in _split(line, scale, [None] * columns)][:count]


def _split(
    area: pygame.Rect, scale: float, lengths: list[float | None], across: bool = True
) -> list[pygame.Rect]:
    """Parts with gaps between them. Those whose length is None share what is left."""
    start, whole = (area.x, area.w) if across else (area.y, area.h)
    taken = scale * (sum(filter(None, lengths)) + _GAP * (len(lengths) - 1))
    share, parts, at = (whole - taken) / lengths.count(None), [], float(start)
    for length in lengths:
        size = share if length is None else length * scale
        box = (at, area.y, size, area.h) if across else (area.x, at, area.w, size)
        parts.append(pygame.Rect(box))
        at += size + _GAP * scale
    return parts
