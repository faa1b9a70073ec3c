"""The panel beside the room: the steps, both live images, the figures and the buttons."""

import math

from psom.sim.story import palette
from psom.sim.story.canvas import Canvas, pygame
from psom.sim.story.captions import STEP_TITLES, caption, is_hit
from psom.sim.story.controls import Controls
from psom.sim.story.monitor import Monitor
from psom.sim.story.room import lay_floor
from psom.sim.story.terms import Step

PANEL_PX = (620, 720)

_MARGIN, _GAP = 14, 10
_BARS = 8
_BAR_RANGE_MM = (0.5, 500.0)
_HINT = "Drag a tripod · click one image, then the other · Ctrl+drag turns the room · Q quits"


def _row(top: int, height: int, count: int = 1) -> list[pygame.Rect]:
    """Equal areas side by side."""
    pitch = (PANEL_PX[0] - 2 * _MARGIN + _GAP) / count
    return [
        pygame.Rect(_MARGIN + round(i * pitch), top, pitch - _GAP, height) for i in range(count)
    ]


_STEPS = _row(12, 30, 4)
(_CAPTION,) = _row(48, 62)
_IMAGES = _row(118, 218, 2)
_LEGEND_Y = 352
_FIGURES = _row(370, 78, 3)
(_DOUBT,) = _row(456, 58)
_HISTORY = _row(522, 92, _BARS)
_BUTTONS = _row(624, 30, 4) + _row(661, 30, 4)


class Panel:
    """Draws the story onto `canvas.surface`, and passes clicks on it to the controls."""

    def __init__(self, controls: Controls) -> None:
        self.controls, self._story = controls, controls.story
        self.canvas = Canvas(PANEL_PX)
        lay_floor(self._story.scene.client, self._story.simulation)

    def monitors(self) -> list[Monitor]:
        shown = zip(self.controls.shown, _IMAGES, strict=True)
        return [Monitor(self.controls, name, area) for name, area in shown]

    def buttons(self) -> dict[str, pygame.Rect]:
        return dict(zip(self.controls.labels(), _BUTTONS, strict=True))

    def click(self, point: tuple[int, int]) -> None:
        for monitor in self.monitors():
            if monitor.area.collidepoint(point):
                self.controls.click_image(monitor.name, monitor.pixel_at(point))
        for key, area in self.buttons().items():
            if area.collidepoint(point):
                self.controls.press_key(key)

    def draw(self) -> pygame.Surface:
        canvas = self.canvas
        canvas.surface.fill(palette.BACKDROP)
        for step, title, area in zip(Step, STEP_TITLES, _STEPS, strict=True):
            now = step == self._story.step
            canvas.card(area, palette.TEXT if now else palette.CARD)
            canvas.text(title, 14, palette.BACKDROP if now else palette.FAINT, center=area.center)
        canvas.paragraph(caption(self.controls), 21, palette.TEXT, _CAPTION)
        for monitor in self.monitors():
            monitor.draw(canvas)
        self._draw_legend()
        self._draw_figures()
        self._draw_doubt()
        self._draw_history()
        self._draw_buttons()
        return canvas.surface

    def _draw_legend(self) -> None:
        shape = "manifold" if self.controls.shows_manifold else "workspace"
        learned = "● recorded" if self._story.step == Step.INVEST else "— as learned"
        left = _MARGIN
        for words, colour in (
            ("○ target", palette.TARGET),
            ("● light", palette.LIGHT),
            (f"— true {shape}", palette.TRUE),
            (learned, palette.LEARNED),
        ):
            left = self.canvas.text(words, 14, colour, midleft=(left, _LEGEND_Y)).right + 24

    def _draw_figures(self) -> None:
        story, learner = self._story, self._story.learner
        miss, expected, count, colour = "–", "–", "–", palette.FAINT
        if story.step != Step.INVEST and learner.calibration is not None:
            expected_mm = learner.calibration.expected_mm
            expected, count = _millimetres(expected_mm), str(len(learner.observations))
            miss = _millimetres(story.miss_mm)
            if story.is_at_rest or story.step == Step.MOVED:
                colour = palette.TARGET if is_hit(story.miss_mm, expected_mm) else palette.MISS
        figures = (
            ("miss", miss, colour),
            ("predicted error", expected, palette.TEXT),
            (f"observations: {learner.investment.method}", count, palette.TEXT),
        )
        for (title, value, tint), area in zip(figures, _FIGURES, strict=True):
            self.canvas.card(area, palette.CARD)
            self.canvas.text(title, 14, palette.FAINT, midtop=(area.centerx, area.y + 7))
            self.canvas.text(value, 34, tint, bold=True, midbottom=(area.centerx, area.bottom - 8))

    def _draw_doubt(self) -> None:
        story = self._story
        words, colour = "No doubt: the robot sees nothing wrong.", palette.FAINT
        if story.step == Step.INVEST:
            words = "Any key or click skips the investment phase."
        elif story.refusal:
            words, colour = story.refusal, palette.MISS
        elif story.doubts:
            words, colour = f"Doubt: {' '.join(story.doubts)}", palette.MISS
        self.canvas.card(_DOUBT, palette.CARD)
        self.canvas.paragraph(words, 15, colour, _DOUBT.inflate(-20, -6))

    def _draw_history(self) -> None:
        """The latest misses, as bars on a logarithmic scale."""
        low, high = map(math.log, _BAR_RANGE_MM)
        for outcome, area in zip(self._story.outcomes[-_BARS:], _HISTORY, strict=False):
            colour = (
                palette.TARGET if is_hit(outcome.miss_mm, outcome.expected_mm) else palette.MISS
            )
            share = (math.log(max(outcome.miss_mm, 1e-9)) - low) / (high - low)
            bar = pygame.Rect(0, 0, area.w - 14, 3 + (area.h - 38) * min(max(share, 0), 1))
            bar.midbottom = (area.centerx, area.bottom - 17)
            pygame.draw.rect(self.canvas.surface, colour, bar, border_radius=2)
            self.canvas.text(_millimetres(outcome.miss_mm), 13, colour, midbottom=bar.midtop)
            self.canvas.text(outcome.event, 13, palette.FAINT, midbottom=area.midbottom)

    def _draw_buttons(self) -> None:
        canvas, labels = self.canvas, self.controls.labels()
        for key, area in self.buttons().items():
            colour = palette.TEXT if self.controls.is_enabled(key) else palette.DISABLED
            canvas.card(area, palette.CARD)
            due = key == "o" and self._story.step == Step.MOVED
            if due or (key == "l" and self.controls.shows_manifold):
                canvas.card(area, palette.LEARNED, 2)
            canvas.text(key.upper(), 14, palette.LEARNED, True, center=(area.x + 17, area.centery))
            canvas.text(labels[key], 14, colour, midleft=(area.x + 33, area.centery))
        canvas.text(_HINT, 13, palette.FAINT, center=(PANEL_PX[0] / 2, 706))


def _millimetres(length_mm: float) -> str:
    return f"{length_mm:.{1 if length_mm < 99.95 else 0}f} mm"
