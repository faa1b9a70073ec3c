"""What keys, buttons, clicks in the images and drags in the room do to the story."""

from typing import NamedTuple

import numpy as np

from psom.arrays import Floats
from psom.sim.imaging import rays
from psom.sim.story.stage import Stage
from psom.sim.story.target import refusal_of
from psom.sim.story.terms import Action, Ray

SWITCH_KEY = "s"

_SINGLE_STEP_S = 0.1
_GRAB_MM = 170.0
_OFF_LINE_PX = 60.0
_LEAST_SLOPE = 0.05  # A flatter ray meets the floor too far away to steer a tripod.


class Pick(NamedTuple):
    """A first click, and the positions (N, 3) that the calibration says it may mean."""

    camera: str
    pixel: Floats
    line_mm: Floats


class Controls:
    """The user's side of the story: whose floor plans are `shown`, time, and gestures under way."""

    def __init__(self, story: Stage) -> None:
        self.story = story
        self.shown = story.simulation.camera_names[:2]
        self.chosen = self.shown[0]  # The camera that keys act on: the last one touched.
        self.shows_manifold = False
        self.is_paused = False
        self._steps_due = 0
        self.other_story = ""  # The name of the story that the window can change to.
        self.leaves = False  # The user has asked for that one.
        self.pick: Pick | None = None
        self._grip: tuple[float, Floats] | None = None

    def steps(self) -> dict[str, Action]:
        return {str(index + 1): step for index, step in enumerate(self.story.steps(self.chosen))}

    def actions(self) -> dict[str, Action]:
        """Each key with what it does now."""
        return self.story.actions(self.chosen) | self._view_actions()

    def caption(self) -> str:
        if self.pick:
            return "That pixel could be anywhere on the line in the other image. Click on the line."
        return self.story.caption()

    def advance(self, seconds: float) -> bool:
        """Let this time pass, or while paused only the single steps. Returns whether any did."""
        if self.is_paused:
            seconds, self._steps_due = self._steps_due * _SINGLE_STEP_S, 0
            if not seconds:
                return False
        self.story.advance(seconds)
        return True

    def is_enabled(self, key: str) -> bool:
        story = self.story
        skips_ahead = story.is_investing and key in self.steps()
        return story.is_ready or skips_ahead or key in self._view_actions()

    def press_key(self, key: str) -> None:
        action = (self.steps() | self.actions()).get(key)
        if action and self.is_enabled(key):
            self.pick = None
            self.release()
            action.run()
        else:
            self.story.skip_investment()

    def click_image(self, camera: str, pixel: Floats) -> None:
        """The first click gives a line in the other image, and one on that line a target."""
        story = self.story
        story.skip_investment()
        if not story.is_ready:
            return
        if self.pick is None or self.pick.camera == camera:
            line_mm = story.learner.line_of_sight_mm(camera, pixel)
            self.pick = Pick(camera, pixel, line_mm) if len(line_mm) > 1 else None
            story.refusal = "" if self.pick else "Refused: that pixel is outside the workspace."
            return
        line_px = story.learner.pixels(camera, self.pick.line_mm)
        along, gap_px = _nearest_on(line_px, pixel)
        if not gap_px < _OFF_LINE_PX:
            story.refusal = "Refused: that is off the line of possible matches."
        elif refusal := refusal_of(story.simulation, _along(self.pick.line_mm, along)):
            story.refusal = refusal
        else:
            pixels = {self.pick.camera: self.pick.pixel, camera: _along(line_px, along)}
            story.aim_at(self._really_at_mm(pixels), pixels)
            self.pick = None

    def press(self, ray: Ray) -> None:
        """Take hold of the tripod under the pointer, or put the target in the workspace there."""
        story = self.story
        story.skip_investment()
        if not story.is_ready:
            return
        if touched := self._tripod_under(ray):
            name, at_mm = touched
            self._choose(name)
            head_mm = story.simulation.cameras(story.setup)[name].centre_mm
            self._grip, story.held = (at_mm[2], head_mm - at_mm), True
        elif (target_mm := _middle_of_crossing(ray, story.simulation.workspace_mm)) is not None:
            self.pick = None
            story.aim_at(target_mm)

    def knock(self, camera: str) -> None:
        self.story.skip_investment()
        if self.story.is_ready:
            self._choose(camera)
            self.story.bump(camera)

    def knock_at(self, ray: Ray) -> None:
        if touched := self._tripod_under(ray):
            self.knock(touched[0])

    def take(self, camera: str) -> None:
        """Take hold of a tripod in its floor plan."""
        self.story.skip_investment()
        if self.story.is_ready:
            self._choose(camera)
            self._grip, self.story.held = None, True

    @property
    def carries_on_plan(self) -> bool:
        return self.story.held and self._grip is None

    def drag(self, ray: Ray) -> None:
        if self._grip is None:
            return
        height_mm, offset_mm = self._grip
        distance_mm = (height_mm - ray.origin_mm[2]) / (ray.direction[2] or np.inf)
        if distance_mm > 0 and abs(ray.direction[2]) > _LEAST_SLOPE:
            at_mm = ray.origin_mm + distance_mm * ray.direction + offset_mm
            self.story.move(self.chosen, self.story.simulation.grids[self.chosen].place_of(at_mm))

    def release(self) -> None:
        self._grip, self.story.held = None, False

    def _view_actions(self) -> dict[str, Action]:
        switch = {SWITCH_KEY: Action(f"Story: {self.other_story}", self._leave)}
        return {
            "l": Action("Whole map", self._toggle_manifold, self.shows_manifold),
            "c": Action("Next camera", self._next_camera),
            "h": Action("Pause", self._toggle_pause, self.is_paused),
            "n": Action(f"Step {_SINGLE_STEP_S:g} s", self._single_step),
        } | (switch if self.other_story else {})

    def _leave(self) -> None:
        self.leaves = True

    def _toggle_manifold(self) -> None:
        self.shows_manifold = not self.shows_manifold

    def _toggle_pause(self) -> None:
        self.is_paused = not self.is_paused

    def _single_step(self) -> None:
        self.is_paused, self._steps_due = True, self._steps_due + 1

    def _next_camera(self) -> None:
        names = self.story.simulation.camera_names
        self._choose(names[(names.index(self.chosen) + 1) % len(names)])

    def _choose(self, camera: str) -> None:
        if camera not in self.shown:
            order = self.story.simulation.camera_names.index
            self.shown = tuple(sorted((self.chosen, camera), key=order))
        self.chosen, self.pick = camera, None

    def _tripod_under(self, ray: Ray) -> tuple[str, Floats] | None:
        """Its camera's name, and where the ray touches it."""
        cameras = self.story.simulation.cameras(self.story.setup)
        touches = {name: _touch(ray, camera.centre_mm) for name, camera in cameras.items()}
        name = min(touches, key=lambda name: touches[name][0])
        gap_mm, at_mm = touches[name]
        return (name, at_mm) if gap_mm < _GRAB_MM * self.story.simulation.cell.scale else None

    def _really_at_mm(self, pixels: dict[str, Floats]) -> Floats:
        """The point nearest to the true rays of clicked pixels: what the user pointed at."""
        normal, pull = np.zeros((3, 3)), np.zeros(3)
        cameras = self.story.simulation.cameras(self.story.setup)
        for name, pixel in pixels.items():
            along = np.append(rays(cameras[name].lens, pixel), 1) @ cameras[name].world2cam
            across = np.eye(3) - np.outer(along, along) / (along @ along)
            normal, pull = normal + across, pull + across @ cameras[name].centre_mm
        return np.linalg.pinv(normal) @ pull


def _nearest_on(line: Floats, point: Floats) -> tuple[float, float]:
    """The fractional index of the nearest point of a polyline, and the distance to it."""
    steps = np.diff(line, axis=0)
    with np.errstate(invalid="ignore", divide="ignore"):
        shares = np.clip(((point - line[:-1]) * steps).sum(axis=1) / (steps**2).sum(axis=1), 0, 1)
    gaps = np.linalg.norm(line[:-1] + shares[:, None] * steps - point, axis=1)
    best = np.nan_to_num(gaps, nan=np.inf).argmin()
    return best + shares[best], gaps[best]


def _along(line: Floats, index: float) -> Floats:
    return np.array([np.interp(index, np.arange(len(line)), part) for part in line.T])


def _touch(ray: Ray, top_mm: Floats) -> tuple[float, Floats]:
    """How near a ray passes to the upright under `top_mm`, and the point of the ray where."""
    upright_mm = top_mm * np.linspace([1, 1, 0], [1, 1, 1], 25)
    distances_mm = np.maximum((upright_mm - ray.origin_mm) @ ray.direction, 0)
    on_ray_mm = ray.origin_mm + distances_mm[:, None] * ray.direction
    gaps_mm = np.linalg.norm(on_ray_mm - upright_mm, axis=1)
    return gaps_mm.min(), on_ray_mm[gaps_mm.argmin()]


def _middle_of_crossing(ray: Ray, box_mm: Floats) -> Floats | None:
    with np.errstate(divide="ignore", invalid="ignore"):
        distances_mm = np.sort((box_mm - ray.origin_mm) / ray.direction, axis=0)
    enters, leaves = distances_mm[0].max(), distances_mm[1].min()
    return ray.origin_mm + (enters + leaves) / 2 * ray.direction if 0 < enters < leaves else None
