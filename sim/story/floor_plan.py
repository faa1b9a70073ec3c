"""One tripod's grid from above: where it stands, where the robot believes it does, and why."""

import numpy as np
from numpy.typing import ArrayLike

from psom.arrays import Floats
from psom.sim.story import palette
from psom.sim.story.canvas import Canvas, pygame
from psom.sim.story.stage import FARTHEST_PLACE, Stage

_OUTLINE = np.array([(-1, -1), (1, -1), (1, 1), (-1, 1), (-1, -1)], dtype=float)
_TITLE_PX = 20
_MARK_PX = 11  # Room for the largest mark at the farthest place.
_FULL_RADIUS = 0.36  # Of a prototype with all the weight, in gaps between prototypes.
_HEAVIEST = 1.5  # Outside the grid the weights grow without bound, and the discs must not.
_LABEL_REACH_PX = (24, 14)
_ALL_LABELLED = 9
_LABELLED_WEIGHT = 0.1


class FloorPlan:
    """The robot is beyond the top edge. A disc's area is its prototype's weight."""

    def __init__(self, story: Stage, name: str, area: pygame.Rect, scale: float) -> None:
        self.name, self.area, self._story = name, area, story
        title_px = _TITLE_PX * scale
        self._middle = np.add(area.center, (0, title_px / 2))
        self._unit_px = (min(area.w, area.h - title_px) / 2 - _MARK_PX * scale) / FARTHEST_PLACE

    def point_of(self, places: ArrayLike) -> Floats:
        shown = np.clip(np.asarray(places), -FARTHEST_PLACE, FARTHEST_PLACE)
        return shown[..., ::-1] * self._unit_px + self._middle

    def place_at(self, point: tuple[int, int]) -> Floats:
        """The inverse of `point_of`."""
        return ((point - self._middle) / self._unit_px)[::-1]

    def draw(self, canvas: Canvas) -> None:
        belief, colour = self._story.belief(self.name), palette.CAMERAS[self.name]
        canvas.card(self.area, palette.CARD)
        canvas.surface.set_clip(self.area)
        canvas.text(
            belief.title, 14, colour, True, midtop=self.area.move(0, 4 * canvas.scale).midtop
        )
        canvas.line(self.point_of(_OUTLINE), palette.DISABLED)
        true = np.array(self._story.setup.tripods[self.name].place)
        marks = self.point_of([true] if belief.place is None else [true, belief.place])
        if belief.prototypes is not None and belief.weights is not None:
            self._draw_weights(canvas, self.point_of(belief.prototypes), belief.weights, marks)
        elif belief.prototypes is not None:
            for node in self.point_of(belief.prototypes):
                canvas.ring(node, 9, colour, 0)
        if belief.place is not None:
            canvas.ring(self.point_of(belief.place), 10, palette.BACKDROP, 5)
            canvas.ring(self.point_of(belief.place), 9, palette.LEARNED, 3)
        canvas.dot(marks[0], 4, palette.TEXT)
        canvas.surface.set_clip(None)

    def _draw_weights(self, canvas: Canvas, nodes: Floats, weights: Floats, marks: Floats) -> None:
        """A negative weight is hollow. A label goes above its disc if a mark would cover it."""
        colour = palette.CAMERAS[self.name]
        gap = 2 * self._unit_px / max(np.sqrt(len(nodes)) - 1, 2) / canvas.scale
        radii = np.maximum(_FULL_RADIUS * gap * np.sqrt(np.abs(weights).clip(0, _HEAVIEST)), 2)
        for node, weight, radius in zip(nodes, weights, radii, strict=True):
            canvas.ring(node, radius, colour, 0 if weight > 0 else 1)
            if len(nodes) <= _ALL_LABELLED or abs(weight) > _LABELLED_WEIGHT:
                percent = round(100 * weight)
                words = f"{percent}%".replace("-", "\N{MINUS SIGN}")
                below = np.array([0, max(radius, 6) + 7]) * canvas.scale
                covered = np.abs(marks - node - below) < np.multiply(_LABEL_REACH_PX, canvas.scale)
                x, y = node - below if covered.all(axis=1).any() else node + below
                tint = palette.TEXT if percent else palette.FAINT
                canvas.tag(words, tint, 12, palette.CARD, center=(x, y))
