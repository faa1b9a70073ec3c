"""The stories without a display: an animation of them, and a picture of the cell."""

from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from typing import Any

import numpy as np
from PIL import Image

from psom.files import PathLike, replacing
from psom.sim.bullet import Client
from psom.sim.simulation import Simulation
from psom.sim.story.board_story import BoardStep, BoardStory
from psom.sim.story.canvas import pygame
from psom.sim.story.controls import Controls
from psom.sim.story.layout import PANEL_PX
from psom.sim.story.panel import Panel
from psom.sim.story.room import Room, overview
from psom.sim.story.stage import Stage
from psom.sim.story.stories import STORIES
from psom.sim.story.story import Step, Story
from psom.sim.story.terms import Outcome, Tableau

FRAME_S = 0.1

_ROOM_WIDTH_PX = 600
_INVESTMENT_SPEED = 6.0
_OVERSAMPLING = 2
_FOCAL_WIDTHS = 1.5
_STORY_ANGLES_DEG, _PORTRAIT_ANGLES_DEG = (-68.0, 29.0), (-64.0, 22.0)
_NEW_PLACE = (0.75, -0.7)
_LIVE_PLACE = (-0.4, 0.6)
_AT_WORK_S = {BoardStep.WORK: 2.0, BoardStep.KNOCK: 3.0}
_WORK_FRAME_S, _READING_S = 0.2, 1.5  # A frame with a new caption stays for longer.

_overview = lru_cache(maxsize=1)(overview)


def _play_paper(story: Story) -> Iterator[float]:
    """Act the story out, and yield at each frame for how many seconds it should be shown."""
    yield from _until_rest(story, 2.0)
    camera = story.simulation.camera_names[0]
    story.glide(camera, np.array(_NEW_PLACE))
    yield from _until_rest(story, 2.5)
    story.observe()
    yield from _until_rest(story, 3.0)
    story.go_to(Step.LIVE, camera)
    yield from _until_rest(story, 1.0)
    story.glide(camera, np.array(_LIVE_PLACE))
    yield from _until_rest(story, 1.5)


def _play_board(story: BoardStory) -> Iterator[float]:
    yield from _until_rest(story, 2.0)
    camera = story.simulation.camera_names[0]
    story.set_down(camera)
    yield from _until_rest(story, 2.5)
    story.look()
    yield from _until_rest(story, 2.5)
    for step, seconds in _AT_WORK_S.items():
        story.go_to(step, camera)
        for _ in range(round(seconds / _WORK_FRAME_S)):
            caption = story.caption()
            story.advance(_WORK_FRAME_S)
            yield _WORK_FRAME_S if story.caption() == caption else _READING_S
    yield 2.5


def _until_rest(story: Stage, hold_s: float) -> Iterator[float]:
    story.advance(0)
    while not story.is_at_rest:
        reading = story.observing_mm is not None and not story.is_investing
        yield 2 * FRAME_S if reading or story.is_investing else FRAME_S
        story.advance(FRAME_S * (_INVESTMENT_SPEED if story.is_investing else 1))
    yield hold_s


def animate(
    simulation: Simulation, path: PathLike, width_px: int = 880, stories: Iterable[str] = STORIES
) -> list[Outcome]:
    """Write these stories, one after the other, as an animated GIF. Returns their outcomes."""
    with replacing(path) as scratch:
        room, frames, durations_ms, outcomes = Room(simulation, Client()), [], [], []
        for name in stories:
            story = STORIES[name](simulation)
            panel = Panel(Controls(story))
            for seconds in _PLAYS[name](story):
                frames.append(_frame(room, panel, width_px))
                durations_ms.append(round(1000 * seconds))
            outcomes += story.outcomes
        first, *rest = _with_one_palette(frames)
        first.save(scratch, "GIF", save_all=True, append_images=rest, duration=durations_ms, loop=0)
    return outcomes


_PLAYS: dict[str, Callable[[Any], Iterator[float]]] = {"paper": _play_paper, "board": _play_board}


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
    camera = _overview(simulation, fine_px, focal_px, angles_deg).camera(fine_px, focal_px)
    room.show(tableau)
    return Image.fromarray(room.picture(camera, fine_px)).reduce(_OVERSAMPLING)


def _with_one_palette(frames: list[Image.Image]) -> list[Image.Image]:
    """With shared colours and no dither, a GIF stores only what changes between frames."""
    sample = Image.fromarray(np.vstack([np.asarray(frame) for frame in frames[::-8]]))
    colours = sample.quantize(128, Image.Quantize.MAXCOVERAGE, kmeans=1)
    return [frame.quantize(palette=colours, dither=Image.Dither.NONE) for frame in frames]
