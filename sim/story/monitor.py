"""One camera's live image, with what the robot has learned drawn over it."""

from functools import lru_cache

import numpy as np

from psom.arrays import Floats
from psom.rig.geometry.camera import Camera, Lens
from psom.sim.imaging import Colour, Viewpoint
from psom.sim.simulation import Simulation
from psom.sim.story import palette
from psom.sim.story.canvas import Canvas, pygame
from psom.sim.story.controls import Controls
from psom.sim.story.room import box_edges

_MOST_ZOOM, _UNAIMED_ZOOM = 2.2, 1.2
_ROOM_AROUND = 1.15
_CURVE_POINTS = 7
# Rendering is most of a frame's time, so an image has fewer pixels while things move.
_PIXELS_AT_REST, _PIXELS_IN_MOTION, _PIXELS_IN_A_DRAG = 700_000, 60_000, 25_000


class Monitor:
    """A camera's frame in an area of the panel, enlarged around the workspace."""

    def __init__(self, controls: Controls, name: str, area: pygame.Rect) -> None:
        self.name, self.area, self._controls = name, area, controls
        simulation = controls.story.simulation
        grid = simulation.grids[name]
        self._camera = grid.camera(controls.story.setup.tripods[name])
        frame_px, size_px = np.array(grid.settings.image_px), np.array(area.size)
        corners_mm = box_edges(simulation.workspace_mm, 2).reshape(-1, 3)
        # Around the landmark's pixel, which stays put, so that a bump shows as a shift.
        needed_px = 2 * _ROOM_AROUND * np.abs(self._camera.project(corners_mm) - grid.landmark_px)
        whole = (size_px / frame_px).min()
        is_close = controls.story.AIMED or controls.story.is_at_table
        most = whole * (_MOST_ZOOM if is_close else _UNAIMED_ZOOM)
        self._scale = np.clip((size_px / needed_px.max(axis=0)).min(), whole, most)
        spare_px = frame_px - size_px / self._scale
        first_px = np.clip(grid.landmark_px + 0.5 - size_px / self._scale / 2, 0, np.abs(spare_px))
        self._corner_px = np.where(spare_px > 0, first_px, spare_px / 2) - 0.5

    def pixel_at(self, point: tuple[int, int]) -> Floats:
        """The camera's pixel under a point of the panel."""
        return (np.subtract(point, self.area.topleft) + 0.5) / self._scale + self._corner_px

    def point_of(self, pixels: Floats) -> Floats:
        """The inverse of `pixel_at`."""
        return (pixels - self._corner_px) * self._scale - 0.5 + self.area.topleft

    def draw(self, canvas: Canvas) -> None:
        canvas.surface.set_clip(self.area)
        if (photograph := self._controls.story.photographs.get(self.name)) is None:
            self._draw_live(canvas)
        else:
            whole = pygame.surfarray.make_surface(photograph.swapaxes(0, 1))
            place = whole.get_rect().fit(self.area)
            canvas.surface.blit(pygame.transform.smoothscale(whole, place.size), place)
        canvas.surface.set_clip(None)
        chosen = self.name == self._controls.chosen
        canvas.card(self.area.inflate(4, 4), palette.CAMERAS[self.name], 3 if chosen else 1)
        canvas.tag(f" {self.name} camera ", palette.CAMERAS[self.name], topleft=self.area.topleft)

    def _draw_live(self, canvas: Canvas) -> None:
        story = self._controls.story
        canvas.surface.blit(self._image(), self.area)
        lines = 3 if self._controls.shows_manifold else 2
        curves_mm, true_mm = _curves_mm(story.simulation, lines)
        _draw_curves(canvas, self._seen(true_mm), palette.TEXT)
        if self.name in story.recorded_px:
            for point in self.point_of(story.recorded_px[self.name]):
                canvas.dot(point, 4 if story.AIMED else 2, palette.LEARNED)
        elif not story.is_investing and story.learner.calibration is not None:
            self._draw_learned(canvas, curves_mm, true_mm)
        self._draw_marks(canvas)

    def _image(self) -> pygame.Surface:
        story, lens = self._controls.story, self._camera.lens
        pixels = (
            _PIXELS_AT_REST if story.is_at_rest or self._controls.is_paused else _PIXELS_IN_MOTION
        )
        pixels = _PIXELS_IN_A_DRAG if story.held else pixels
        pixels = 2 * pixels // len(story.simulation.camera_names)
        share = min(1.0, (pixels / (self.area.w * self.area.h)) ** 0.5)
        size_px = (round(share * self.area.w), round(share * self.area.h))
        scale = self._scale * np.divide(size_px, self.area.size)
        cx_px, cy_px = (np.array([lens.cx_px, lens.cy_px]) - self._corner_px) * scale - 0.5
        zoomed = Lens(lens.fx_px * scale[0], lens.fy_px * scale[1], cx_px, cy_px, *lens[4:])
        camera = Camera(zoomed, self._camera.world2cam, self._camera.centre_mm)
        image = Viewpoint(story.scene.client, camera, palette.STUDIO).image(size_px)
        surface = pygame.image.frombytes(image.tobytes(), size_px, "RGB")
        return pygame.transform.smoothscale(surface, self.area.size)

    def _draw_learned(self, canvas: Canvas, curves_mm: Floats, true_mm: Floats) -> None:
        story, pick = self._controls.story, self._controls.pick
        learned_px = story.learner.pixels(self.name, curves_mm)
        _draw_curves(canvas, self.point_of(learned_px), palette.LEARNED)
        if self._controls.shows_manifold:
            true_px = self._camera.project(true_mm)
            gap = f" {np.linalg.norm(learned_px - true_px, axis=-1).mean():.1f} px apart "
            canvas.tag(gap, palette.LEARNED, topright=self.area.topright)
        if pick and pick.camera == self.name:
            canvas.dot(self.point_of(pick.pixel), 5, palette.CAMERAS[pick.camera])
        elif pick:
            low_mm, high_mm = story.simulation.workspace_mm
            inside = ((low_mm <= pick.line_mm) & (pick.line_mm <= high_mm)).all(axis=1)
            line = self.point_of(story.learner.pixels(self.name, pick.line_mm))
            _draw_curves(canvas, line[None], palette.CAMERAS[pick.camera])
            canvas.line(line[inside], palette.CAMERAS[pick.camera], 5)

    def _draw_marks(self, canvas: Canvas) -> None:
        story = self._controls.story
        tableau, light = story.tableau(), self._seen(story.light_mm)
        if tableau.observing_mm is not None and tableau.board2base is None:
            canvas.ring(self._seen(tableau.observing_mm), 11, palette.LEARNED, 3)
        if tableau.target_mm is not None:
            target = self._seen(tableau.target_mm)
            if story.is_reaching:
                canvas.line(np.array([target, light]), palette.MISS, 3)
            canvas.ring(target, 13, palette.BACKDROP, 6)
            canvas.ring(target, 12, palette.TARGET, 4)
        if tableau.grasp is None:
            canvas.dot(light, 5, palette.LIGHT)

    def _seen(self, world_mm: Floats) -> Floats:
        return self.point_of(self._camera.project(world_mm))


@lru_cache(maxsize=2)
def _curves_mm(simulation: Simulation, lines: int) -> tuple[Floats, Floats]:
    """Lines through the workspace, and where the light really is when it is sent along them."""
    curves_mm = box_edges(simulation.workspace_mm, _CURVE_POINTS, lines)
    return curves_mm, simulation.arm.light_mm(curves_mm)


def _draw_curves(canvas: Canvas, curves: Floats, colour: Colour) -> None:
    """With a dark edge, so that they show on a bright arm."""
    for tint, width in (palette.CARD, 4), (colour, 2):
        for curve in curves:
            canvas.line(curve, tint, width)
