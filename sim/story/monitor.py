"""One camera's live image, with what the robot has learned drawn over it."""

import numpy as np

from psom.arrays import Floats
from psom.rig.camera import Camera, Lens
from psom.sim.imaging import Viewpoint
from psom.sim.story import palette
from psom.sim.story.canvas import Canvas, pygame
from psom.sim.story.controls import Controls
from psom.sim.story.room import box_edges
from psom.sim.story.terms import Step

_MOST_ZOOM = 2.2
_ROOM_AROUND = 1.15
_CURVE_POINTS = 7
_DRAG_COARSENESS = 2  # Rendering is most of a frame's time, and a drag must stay fluid.
_DIM_DAYLIGHT = palette.DAYLIGHT._replace(ambient=0.36, diffuse=0.3, backdrop=(12, 14, 18))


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
        self._scale = np.clip((size_px / needed_px.max(axis=0)).min(), whole, _MOST_ZOOM * whole)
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
        story = self._controls.story
        canvas.surface.set_clip(self.area)
        canvas.surface.blit(self._image(), self.area)
        lines = 3 if self._controls.shows_manifold else 2
        curves_mm = box_edges(story.simulation.workspace_mm, _CURVE_POINTS, lines)
        for curve in self._seen(story.simulation.arm.light_mm(curves_mm)):
            canvas.line(curve, palette.TRUE)
        if story.step == Step.INVEST:
            for point in self.point_of(story.recording.pixels[self.name][story.invested_rows]):
                canvas.ring(point, 3, palette.LEARNED, 0)
        elif story.learner.calibration is not None:
            self._draw_learned(canvas, curves_mm)
        self._draw_marks(canvas)
        canvas.surface.set_clip(None)
        chosen = self.name == self._controls.chosen
        canvas.card(self.area.inflate(4, 4), palette.CAMERAS[self.name], 3 if chosen else 1)
        canvas.tag(self.name, palette.CAMERAS[self.name], topleft=self.area.move(1, 1).topleft)

    def _image(self) -> pygame.Surface:
        story, lens = self._controls.story, self._camera.lens
        coarse = _DRAG_COARSENESS if story.held else 1
        size_px = (self.area.w // coarse, self.area.h // coarse)
        scale = self._scale / coarse
        cx_px, cy_px = (np.array([lens.cx_px, lens.cy_px]) - self._corner_px) * scale - 0.5
        zoomed = Lens(lens.fx_px * scale, lens.fy_px * scale, cx_px, cy_px, *lens[4:])
        camera = Camera(zoomed, self._camera.world2cam, self._camera.centre_mm)
        image = Viewpoint(story.scene.client, camera, _DIM_DAYLIGHT).image(size_px)
        surface = pygame.image.frombytes(image.tobytes(), size_px, "RGB")
        return pygame.transform.smoothscale(surface, self.area.size)

    def _draw_learned(self, canvas: Canvas, curves_mm: Floats) -> None:
        story, pick = self._controls.story, self._controls.pick
        learned_px = story.learner.pixels(self.name, curves_mm)
        for curve in self.point_of(learned_px):
            canvas.line(curve, palette.LEARNED)
        if self._controls.shows_manifold:
            true_px = self._camera.project(story.simulation.arm.light_mm(curves_mm))
            gap = f"{np.linalg.norm(learned_px - true_px, axis=-1).mean():.1f} px apart"
            canvas.tag(gap, palette.LEARNED, topright=self.area.move(-1, 1).topright)
        if pick and pick.camera == self.name:
            canvas.ring(self.point_of(pick.pixel), 5, palette.CAMERAS[pick.camera], 0)
        elif pick:
            low_mm, high_mm = story.simulation.workspace_mm
            inside = ((low_mm <= pick.line_mm) & (pick.line_mm <= high_mm)).all(axis=1)
            line = self.point_of(story.learner.pixels(self.name, pick.line_mm))
            canvas.line(line, palette.CAMERAS[pick.camera])
            canvas.line(line[inside], palette.CAMERAS[pick.camera], 4)

    def _draw_marks(self, canvas: Canvas) -> None:
        story = self._controls.story
        tableau, light = story.tableau(), self._seen(story.light_mm)
        if tableau.observing_mm is not None:
            canvas.ring(self._seen(tableau.observing_mm), 11, palette.LEARNED, 3)
        if tableau.target_mm is not None:
            target = self._seen(tableau.target_mm)
            if tableau.observing_mm is None:
                canvas.line(np.array([target, light]), palette.MISS, 2)
            canvas.ring(target, 10, palette.TARGET, 3)
        canvas.ring(light, 4, palette.LIGHT, 0)

    def _seen(self, world_mm: Floats) -> Floats:
        return self.point_of(self._camera.project(world_mm))
