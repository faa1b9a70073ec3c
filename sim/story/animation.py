"""The stories without a display: an animation of them, and a picture of the cell."""

from collections.abc import Callable, Collection, Iterator
from functools import lru_cache
from typing import Any

import numpy as np
from PIL import Image

from psom.files import PathLike, replacing
from psom.sim.bullet import Client
from psom.sim.simulation import Simulation
from psom.sim.story.board_story import BoardStep
from psom.sim.story.canvas import pygame
from psom.sim.story.controls import Controls
from psom.sim.story.layout import PANEL_PX
from psom.sim.story.panel import Panel
from psom.sim.story.pick_story import PickStory
from psom.sim.story.room import Orbit, Room, overview
from psom.sim.story.stage import Stage
from psom.sim.story.stories import STORIES
from psom.sim.story.story import Step, Story
from psom.sim.story.terms import Outcome, Tableau

FRAMES_PER_S = 16

_ROOM_WIDTH_PX = 600
_INVESTMENT_SPEED, _PICKING_SPEED = 8.0, 1.6
_OVERSAMPLING = 2
_FOCAL_WIDTHS = 1.5
_STORY_ANGLES_DEG, _PORTRAIT_ANGLES_DEG = (-68.0, 29.0), (-64.0, 22.0)
_CLOSE_UP, _CLOSE_ANGLES_DEG = 2.8, (-15.0, 18.0)  # The distance is in sizes of the workspace.
_NEW_PLACE = (0.75, -0.7)
_LIVE_PLACE = (-0.4, 0.6)
_AT_WORK_S = {BoardStep.WORK: 2.0, BoardStep.KNOCK: 3.0}
_READING_S = 1.5  # At work, a frame with a new caption stays for this long.

_overview = lru_cache(maxsize=1)(overview)

Play = Iterator[float]  # Acts a story out, and yields for how many seconds each frame is shown.


def _move_and_observe(story: Story, frame_s: float) -> Play:
    yield from _until_rest(story, frame_s, 1.0)
    story.glide(story.simulation.camera_names[0], np.array(_NEW_PLACE))
    yield from _until_rest(story, frame_s, 1.2)
    story.observe()
    yield from _until_rest(story, frame_s, 1.6)


def _watch_live(story: Story, frame_s: float) -> Play:
    camera = story.simulation.camera_names[0]
    story.go_to(Step.LIVE, camera)
    yield from _until_rest(story, frame_s, 1.0)
    story.glide(camera, np.array(_LIVE_PLACE))
    yield from _until_rest(story, frame_s, 1.5)


def _look_and_track(story: PickStory, frame_s: float) -> Play:
    yield from _until_rest(story, frame_s, 2.0)
    camera = story.simulation.camera_names[0]
    story.set_down(camera)
    yield from _until_rest(story, frame_s, 2.5)
    story.look()
    yield from _until_rest(story, frame_s, 2.5)
    for step, seconds in _AT_WORK_S.items():
        story.go_to(step, camera)
        for _ in range(round(seconds / frame_s)):
            caption = story.caption()
            story.advance(frame_s)
            yield frame_s if story.caption() == caption else _READING_S


def _pick_around_a_knock(story: PickStory, frame_s: float) -> Play:
    story.play_picks(story.simulation.camera_names[0])
    yield from _until_rest(story, frame_s, 1.5)


def _until_rest(story: Stage, frame_s: float, hold_s: float) -> Play:
    story.advance(0)
    while not story.is_at_rest:
        yield frame_s
        speed = _PICKING_SPEED if story.is_picking else 1
        story.advance(frame_s * (_INVESTMENT_SPEED if story.is_investing else speed))
    yield hold_s


_IN_SHORT: dict[str, Callable[[Any, float], Play]] = {
    "paper": _move_and_observe,
    "board": _pick_around_a_knock,
}
_IN_FULL: dict[str, tuple[Callable[[Any, float], Play], ...]] = {
    "paper": (_move_and_observe, _watch_live),
    "board": (_look_and_track, _pick_around_a_knock),
}


def animate(
    simulation: Simulation,
    path: PathLike,
    width_px: int = 880,
    stories: Collection[str] = STORIES,
    frames_per_s: int = FRAMES_PER_S,
) -> list[Outcome]:
    """Write an animated GIF of one story in full, or of several in short. Returns the outcomes."""
    frame_s = round(1 / frames_per_s, 2)  # A GIF counts in hundredths.
    with replacing(path) as scratch:
        room, frames, durations_ms, outcomes = Room(simulation, Client()), [], [], []
        for name in stories:
            story = STORIES[name](simulation)
            story.prompts, panel = False, Panel(Controls(story))
            for play in _IN_FULL[name] if len(stories) == 1 else [_IN_SHORT[name]]:
                for seconds in play(story, frame_s):
                    frames.append(_frame(room, panel, width_px))
                    durations_ms.append(round(1000 * seconds))
            outcomes += story.outcomes
        first, *rest = _with_one_palette(frames)
        first.save(scratch, "GIF", save_all=True, append_images=rest, duration=durations_ms, loop=0)
    return outcomes


def _frame(room: Room, panel: Panel, width_px: int) -> Image.Image:
    story = panel.controls.story
    shown_px = (PANEL_PX[0], panel.layout.doubt.top)  # Without the doubts and the buttons.
    scale = width_px / (_ROOM_WIDTH_PX + shown_px[0])
    room_px = (round(_ROOM_WIDTH_PX * scale), round(shown_px[1] * scale))
    frame = Image.new("RGB", (width_px, room_px[1]))
    frame.paste(_picture(story.simulation, room, story.tableau(), room_px, _STORY_ANGLES_DEG))
    drawn = Image.frombytes("RGB", PANEL_PX, pygame.image.tobytes(panel.draw(), "RGB"))
    size_px = (width_px - room_px[0], room_px[1])
    frame.paste(drawn.resize(size_px, Image.Resampling.LANCZOS, (0, 0, *shown_px)), (room_px[0], 0))
    return frame


def portray(simulation: Simulation, path: PathLike, width_px: int = 880) -> None:
    """Write a PNG picture of the cell."""
    joints_deg = simulation.arm.joints_deg(simulation.from_unit(0))
    tableau = Tableau(joints_deg, simulation.home_setup())
    room = Room(simulation, Client())
    size_px = (width_px, round(0.6 * width_px))
    picture = _picture(simulation, room, tableau, size_px, _PORTRAIT_ANGLES_DEG)
    with replacing(path) as scratch:
        picture.save(scratch, "PNG", optimize=True)


def _picture(
    simulation: Simulation,
    room: Room,
    tableau: Tableau,
    size_px: tuple[int, int],
    angles_deg: tuple[float, float],
) -> Image.Image:
    fine_px = (_OVERSAMPLING * size_px[0], _OVERSAMPLING * size_px[1])
    focal_px = _FOCAL_WIDTHS * fine_px[0]
    orbit = _overview(simulation, fine_px, focal_px, angles_deg)
    if tableau.part2base is not None:  # In the whole room a part would be a few pixels.
        distance_mm = _CLOSE_UP * max(simulation.cell.workspace.size_mm)
        orbit = Orbit(simulation.from_unit([-0.5, 0, -0.2]), distance_mm, *_CLOSE_ANGLES_DEG)
    camera = orbit.camera(fine_px, focal_px)
    room.show(tableau)
    return Image.fromarray(room.picture(camera, fine_px)).reduce(_OVERSAMPLING)


def _with_one_palette(frames: list[Image.Image]) -> list[Image.Image]:
    """With shared colours and no dither, a GIF stores only what changes between frames."""
    sample = Image.fromarray(np.vstack([np.asarray(frame) for frame in frames[::-8]]))
    colours = sample.quantize(128, Image.Quantize.MAXCOVERAGE, kmeans=1)
    return [frame.quantize(palette=colours, dither=Image.Dither.NONE) for frame in frames]
