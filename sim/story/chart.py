"""The miss over the latest seconds, above the tracker's status."""

from collections.abc import Sequence
from itertools import groupby

import numpy as np

from psom.arrays import Floats
from psom.sim.story import palette
from psom.sim.story.canvas import Canvas, pygame
from psom.sim.story.terms import TRACE_S, Moment

_RANGE_MM, _TICKS_MM = (0.3, 600.0), (1, 10, 100)
_STATUS_COLOURS = {"ok": palette.TARGET, "off": palette.DISABLED, "idle": palette.DISABLED}


def draw_chart(canvas: Canvas, area: pygame.Rect, trace: Sequence[Moment]) -> None:
    """Time runs to the right, and the scale of the miss is logarithmic."""
    canvas.card(area, palette.CARD)
    scale = canvas.scale
    plot = pygame.Rect(
        area.x + 54 * scale, area.y + 20 * scale, area.w - 62 * scale, area.h - 34 * scale
    )

    def heights(misses_mm: Floats) -> Floats:
        return np.interp(np.log(misses_mm + 1e-9), np.log(_RANGE_MM), (plot.bottom, plot.top))

    for tick_mm, y in zip(_TICKS_MM, heights(np.array(_TICKS_MM)), strict=True):
        canvas.line(np.array([(plot.left, y), (plot.right, y)]), palette.FLOOR[1])
        canvas.text(f"{tick_mm} mm", 11, palette.FAINT, midright=(plot.left - 4 * scale, y))
    top = area.y + 3 * scale
    key = canvas.text("— miss", 12, palette.TEXT, topleft=(area.x + 7 * scale, top))
    if not trace:
        return
    times_s, misses_mm, untracked_mm, statuses = map(np.array, zip(*trace, strict=True))
    across = plot.right - plot.w * (max(times_s[-1], times_s[0] + TRACE_S) - times_s) / TRACE_S
    if np.isfinite(untracked_mm).any():
        canvas.text("— untracked", 12, palette.MISS, topleft=(key.right + 10 * scale, top))
    start = 0
    for is_known, run in groupby(np.isfinite(untracked_mm)):
        some = slice(start, start := start + len(list(run)))
        if is_known:
            canvas.line(np.column_stack([across, heights(untracked_mm)])[some], palette.MISS)
    canvas.line(np.column_stack([across, heights(misses_mm)]), palette.TEXT, 2)
    start = 0
    for status, run in groupby(statuses):
        left, start = across[max(start - 1, 0)], start + len(list(run))
        colour = _STATUS_COLOURS.get(status, palette.MISS)
        band = left, plot.bottom + 3 * scale, across[start - 1] - left + 1, 7 * scale
        pygame.draw.rect(canvas.surface, colour, band)
    tint = palette.FAINT if colour == palette.DISABLED else colour
    canvas.text(f"tracker: {status}", 12, tint, True, topright=(plot.right, top))
