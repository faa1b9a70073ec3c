"""The panel beside the room: the steps, the live images, the beliefs, figures and buttons."""

import math

from psom.sim.story import palette
from psom.sim.story.canvas import Canvas, pygame
from psom.sim.story.chart import draw_chart
from psom.sim.story.controls import SWITCH_KEY, Controls
from psom.sim.story.floor_plan import FloorPlan
from psom.sim.story.layout import PANEL_PX, lay_out
from psom.sim.story.monitor import Monitor
from psom.sim.story.room import lay_floor
from psom.sim.story.terms import is_hit
from psom.sim.story.tool_props import ToolProps

_BARS = 5
_BAR_RANGE_MM = (0.5, 500.0)
_HINT = "Drag a tripod or its dot · right-click to knock it · click the images · Q quits"


class Panel:
    """Draws the story onto `canvas.surface`, and passes clicks on it to the controls."""

    def __init__(self, controls: Controls, size_px: tuple[int, int] = PANEL_PX) -> None:
        self.controls, self._story = controls, controls.story
        lay_floor(self._story.scene.client, self._story.simulation, palette.LIT_FLOOR)
        self._tools = ToolProps(self._story.scene, self._story.simulation)
        self.resize(size_px)

    def resize(self, size_px: tuple[int, int]) -> None:
        self.layout = lay_out(size_px, len(self._story.simulation.camera_names))
        self.canvas = Canvas(size_px, self.layout.scale)

    def monitors(self) -> list[Monitor]:
        shown = zip(self._story.simulation.camera_names, self.layout.images, strict=True)
        return [Monitor(self.controls, name, area) for name, area in shown]

    def floor_plans(self) -> list[FloorPlan]:
        shown = zip(self.controls.shown, self.layout.floors, strict=True)
        return [FloorPlan(self._story, name, area, self.layout.scale) for name, area in shown]

    def buttons(self) -> dict[str, pygame.Rect]:
        """By key. The steps are buttons too, under their numbers."""
        layout, steps, actions = self.layout, self.controls.steps(), self.controls.actions()
        areas = layout.cells(layout.steps, len(steps))
        switch = {SWITCH_KEY: layout.switch} if actions.pop(SWITCH_KEY, None) else {}
        areas += layout.cells(layout.buttons, len(actions), layout.button_columns)
        return dict(zip([*steps, *actions], areas, strict=True)) | switch

    def click(self, point: tuple[int, int]) -> None:
        for monitor in self.monitors():
            if monitor.area.collidepoint(point):
                self.controls.click_image(monitor.name, monitor.pixel_at(point))
        for key, area in self.buttons().items():
            if area.collidepoint(point):
                self.controls.press_key(key)
        for plan in self.floor_plans():
            if plan.area.collidepoint(point):
                self.controls.take(plan.name)
                self.drag(point)

    def right_click(self, point: tuple[int, int]) -> None:
        """Knock the camera whose image or floor plan is there."""
        for part in self._camera_parts():
            if part.area.collidepoint(point):
                self.controls.knock(part.name)

    def drag(self, point: tuple[int, int]) -> None:
        """Carry a tripod that was taken in its floor plan."""
        for plan in self.floor_plans():
            if self.controls.carries_on_plan and plan.name == self.controls.chosen:
                self._story.move(plan.name, plan.place_at(point))

    def draw(self) -> pygame.Surface:
        canvas, layout = self.canvas, self.layout
        canvas.surface.fill(palette.BACKDROP)
        canvas.paragraph(self.controls.caption(), 21, palette.TEXT, layout.caption)
        self._tools.show(self._story.tableau())
        for part in self._camera_parts():
            part.draw(canvas)
        self._draw_legend()
        self._draw_figures()
        self._draw_doubt()
        if self._story.trace is None:
            self._draw_history()
        else:
            draw_chart(canvas, layout.history, self._story.trace)
        self._draw_buttons()
        canvas.text(_HINT, 13, palette.FAINT, midleft=layout.hint.midleft)
        return canvas.surface

    def _camera_parts(self) -> list[Monitor | FloorPlan]:
        return [*self.monitors(), *self.floor_plans()]

    def _draw_legend(self) -> None:
        story = self._story
        entries = [
            ("○ target", palette.TARGET),
            (f"● {story.TIP}", palette.LIGHT),
            ("— ● the truth", palette.TEXT),
            ("● recorded" if story.recorded_px else "— ○ the robot's belief", palette.LEARNED),
        ]
        if story.is_at_table:
            entries[:2] = [("● part", palette.PART)]
        if story.belief(self.controls.chosen).weights is not None:
            entries.append(("% each prototype's share", palette.CAMERAS[self.controls.chosen]))
        left, middle = self.layout.legend.midleft
        for words, colour in entries:
            drawn = self.canvas.text(words, 14, colour, midleft=(left, middle))
            left = drawn.right + round(22 * self.layout.scale)

    def _draw_figures(self) -> None:
        story, learner, canvas = self._story, self._story.learner, self.canvas
        miss, expected, count, colour = "–", "–", "–", palette.FAINT
        if not story.is_investing and learner.calibration is not None:
            expected_mm, counts = learner.calibration.expected_mm, learner.counts()
            miss, expected = _millimetres(story.miss_mm), _millimetres(expected_mm)
            count = " | ".join(str(counts[name]) for name in self.controls.shown)
            if story.is_at_rest or story.held or story.is_working or story.is_at_table:
                colour = palette.TARGET if is_hit(story.miss_mm, expected_mm) else palette.MISS
        first, second = self.layout.cells(self.layout.figures, 2)
        pad = 7 * canvas.scale
        for area in first, second:
            canvas.card(area, palette.CARD)
        reaching = story.is_reaching or story.is_investing
        title = "misses by" if reaching else "would miss by"
        canvas.text(title, 14, palette.FAINT, midtop=(first.centerx, first.y + pad))
        canvas.text(miss, 27, colour, bold=True, midbottom=(first.centerx, first.bottom - pad))
        for title, value, share in ("expects", expected, 0.3), (learner.COUNTED, count, 0.7):
            middle = second.y + share * second.h
            canvas.text(title, 14, palette.FAINT, midleft=(second.x + pad, middle))
            canvas.text(value, 16, palette.TEXT, True, midright=(second.right - pad, middle))

    def _draw_doubt(self) -> None:
        story, area, scale = self._story, self.layout.doubt, self.layout.scale
        words, colour = "No doubt: the robot sees nothing wrong.", palette.FAINT
        if story.is_investing:
            words = "Any key skips ahead. Click a step to play it."
        elif story.refusal:
            words, colour = story.refusal, palette.MISS
        elif story.doubts:
            words, colour = f"Doubt: {' '.join(story.doubts)}", palette.MISS
        self.canvas.card(area, palette.CARD)
        self.canvas.paragraph(words, 15, colour, area.inflate(-20 * scale, -4 * scale))

    def _draw_history(self) -> None:
        """The latest misses, as bars on a logarithmic scale."""
        low, high = map(math.log, _BAR_RANGE_MM)
        canvas, areas = self.canvas, self.layout.cells(self.layout.history, _BARS)
        for outcome, area in zip(self._story.outcomes[-_BARS:], areas, strict=False):
            colour = (
                palette.TARGET if is_hit(outcome.miss_mm, outcome.expected_mm) else palette.MISS
            )
            label = canvas.text(outcome.event, 12, palette.FAINT, midbottom=area.midbottom)
            share = (math.log(max(outcome.miss_mm, 1e-9)) - low) / (high - low)
            height = 3 + (area.h - 2 * label.h - 4) * min(max(share, 0), 1)
            bar = pygame.Rect(0, 0, 0.8 * area.w, height)
            bar.midbottom = (area.centerx, label.top - 1)
            pygame.draw.rect(canvas.surface, colour, bar, border_radius=2)
            canvas.text(_millimetres(outcome.miss_mm), 12, colour, midbottom=bar.midtop)

    def _draw_buttons(self) -> None:
        canvas, controls, scale = self.canvas, self.controls, self.layout.scale
        steps, areas = controls.steps(), self.buttons()
        for key, action in (steps | controls.actions()).items():
            area, current = areas[key], key in steps and action.lit
            colour = palette.TEXT if controls.is_enabled(key) else palette.DISABLED
            canvas.card(area, palette.TEXT if current else palette.CARD)
            if action.lit and not current:
                canvas.card(area, palette.LEARNED, 2)
            tint, colour = (palette.BACKDROP,) * 2 if current else (palette.LEARNED, colour)
            canvas.text(key.upper(), 14, tint, True, center=(area.x + 12 * scale, area.centery))
            canvas.text(action.label, 13, colour, midleft=(area.x + 23 * scale, area.centery))


def _millimetres(length_mm: float) -> str:
    if math.isnan(length_mm):
        return "–"
    return f"{length_mm:.{1 if length_mm < 99.95 else 0}f} mm"
