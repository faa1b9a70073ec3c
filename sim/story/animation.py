"""The story without a display: an animation of it, and a picture of the cell."""

from collections.abc import Iterator

import numpy as np
from PIL import Image

from psom.files import PathLike, replacing
from psom.sim.bullet import Client
from psom.sim.simulation import Simulation
from psom.sim.story.canvas import pygame
from psom.sim.story.controls import Controls
from psom.sim.story.layout import PANEL_PX
from psom.sim.story.panel import Panel
from psom.sim.story.room import Room, overview
from psom.sim.story.story import Step, Story
from psom.sim.story.terms import Tableau

FRAME_S = 0.1

_ROOM_WIDTH_PX = 600
_INVESTMENT_SPEED = 2.5
_OVERSAMPLING = 2
_FOCAL_WIDTHS = 1.5
_STORY_ANGLES_DEG, _PORTRAIT_ANGLES_DEG = (-78.0, 29.0), (-64.0, 22.0)
_NEW_PLACE = (0.75, -0.7)
_LIVE_PLACES = ((0.5, 0.6), (-0.6, 0.4))


def play(story: Story) -> Iterator[float]:
    """Act the story out, and yield at each frame for how many seconds it should be shown."""

    def until_rest(hold_s: float) -> Iterator[float]:
        while not story.is_at_rest:
            reading = story.observing_mm is not None and story.step in (Step.HIT, Step.OBSERVE)
            yield 2 * FRAME_S if reading else FRAME_S
            story.advance(FRAME_S * (_INVESTMENT_SPEED if story.step == Step.INVEST else 1))
        yield hold_s

    story.advance(0)
    yield from until_rest(2.5)
    camera = story.simulation.camera_names[0]
    story.glide(camera, np.array(_NEW_PLACE))
    yield from until_rest(3.0)
    story.observe()
    yield from until_rest(4.0)
    story.go_to(Step.LIVE, camera)
    yield from until_rest(1.0)
    for place in _LIVE_PLACES:
        story.glide(camera, np.array(place))
        yield from until_rest(1.2)


def animate(simulation: Simulation, path: PathLike, width_px: int = 880) -> Story:
    """Write the story as an animated GIF, and return it as it ends."""
    with replacing(path) as scratch:
        story = Story(simulation)
        panel, room = Panel(Controls(story)), Room(simulation, Client())
        shown_px = (PANEL_PX[0], panel.layout.doubt.top)  # Without the doubts and the buttons.
        scale = width_px / (_ROOM_WIDTH_PX + shown_px[0])
        room_px = (round(_ROOM_WIDTH_PX * scale), round(shown_px[1] * scale))
        frames, durations_ms = [], []
        for seconds in play(story):
            frame = Image.new("RGB", (width_px, room_px[1]))
            frame.paste(_picture(simulation, room, story.tableau(), room_px, _STORY_ANGLES_DEG))
            drawn = Image.frombytes("RGB", PANEL_PX, pygame.image.tobytes(panel.draw(), "RGB"))
            size_px = (width_px - room_px[0], room_px[1])
            shown = drawn.resize(size_px, Image.Resampling.LANCZOS, (0, 0, *shown_px))
            frame.paste(shown, (room_px[0], 0))
            frames.append(frame)
            durations_ms.append(round(1000 * seconds))
        first, *rest = _with_one_palette(frames)
        first.save(scratch, "GIF", save_all=True, append_images=rest, duration=durations_ms, loop=0)
    return story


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
    camera = overview(simulation, fine_px, focal_px, angles_deg).camera(fine_px, focal_px)
    room.show(tableau)
    return Image.fromarray(room.picture(camera, fine_px)).reduce(_OVERSAMPLING)


def _with_one_palette(frames: list[Image.Image]) -> list[Image.Image]:
    """With shared colours and no dither, a GIF stores only what changes between frames."""
    sample = Image.fromarray(np.vstack([np.asarray(frame) for frame in frames[::-8]]))
    colours = sample.quantize(128, Image.Quantize.MAXCOVERAGE, kmeans=1)
    return [frame.quantize(palette=colours, dither=Image.Dither.NONE) for frame in frames]
