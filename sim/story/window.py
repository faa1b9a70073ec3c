"""The story on screen: PyBullet's window and the panel. It only draws and passes on events."""

import os
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, suppress
from functools import cache
from itertools import zip_longest

from joblib.externals.loky import ProcessPoolExecutor

from psom.errors import InputError
from psom.sim.bullet import need_pybullet, silenced
from psom.sim.feasibility import refuse_unbuildable
from psom.sim.simulation import Simulation
from psom.sim.story import palette
from psom.sim.story.canvas import Canvas, pygame
from psom.sim.story.controls import Controls
from psom.sim.story.layout import PANEL_PX, SMALLEST_PX
from psom.sim.story.panel import Panel
from psom.sim.story.room_window import ROOM_PX, Event, RoomWindow
from psom.sim.story.stories import STORIES

_FRAMES_PER_S = 30
_LONGEST_FRAME_S = 0.25
_IDLE_S = 60
_SCREEN_SHARE = 0.9  # The rest is for title bars and docks.
_MOTIONS = ("drag", "slide")
_QUIT_KEYS = ("q", "\x1b")


def show(
    simulation: Simulation, report: Callable[[str], None] = print, story: str = "paper"
) -> None:
    """Run both windows until one is closed, and `report` each outcome and the frame rates.

    `story` names the one of `STORIES` to open with. Each keeps its state while another is shown.
    """
    need_pybullet("The window")
    simulation.cell.need_stereo("The window")
    refuse_unbuildable(simulation)
    following = dict(zip(STORIES, [*STORIES][1:] + [*STORIES][:1], strict=True))

    @cache
    def panel_of(name: str) -> Panel:
        _say("Recording, and learning from it. The first time also compiles …")
        controls = Controls(STORIES[name](simulation))
        controls.story.worker = worker
        controls.other_story = STORIES[following[name]].NAME
        return Panel(controls)

    with suppress(KeyboardInterrupt, EOFError), ExitStack() as stack:
        stack.callback(pygame.display.quit)
        # A process, as PyBullet's renderer would hold up a thread. It ends by itself when idle.
        worker = ProcessPoolExecutor(
            1, timeout=_IDLE_S, initializer=signal.signal, initargs=(signal.SIGINT, signal.SIG_IGN)
        )
        stack.callback(worker.shutdown, kill_workers=True)
        room_px = _open_panel()
        room = stack.enter_context(closing(RoomWindow(simulation.cell, room_px)))
        panel = panel_of(story)
        room.wait_until_open()
        while _run(panel, room, report):
            try:
                panel, story = panel_of(following[story]), following[story]
            except InputError as error:
                panel.controls.story.refusal = f"That story cannot start in this cell: {error}"


def _open_panel() -> tuple[int, int]:
    """Open it at a size that suits the screen. Returns the size for the room, at its left."""
    os.environ.setdefault("SDL_FRAMEBUFFER_ACCELERATION", "0")  # One copy a frame needs no GPU.
    os.environ.setdefault("SDL_MOUSE_FOCUS_CLICKTHROUGH", "1")  # Users go back and forth.
    with suppress(pygame.error), silenced():
        pygame.display.init()
    if not pygame.display.get_init() or pygame.display.get_driver() in ("offscreen", "dummy"):
        raise InputError(
            "There is no display to open a window on. `psom animate` renders the same story to "
            "a file, headless."
        )
    width, height = pygame.display.get_desktop_sizes()[0]
    fill = min(width / (ROOM_PX[0] + PANEL_PX[0]), height / PANEL_PX[1])
    scale = min(fill, max(1.0, _SCREEN_SHARE * fill))
    room_px, panel_px = ((round(scale * w), round(scale * h)) for w, h in (ROOM_PX, PANEL_PX))
    os.environ.setdefault("SDL_VIDEO_WINDOW_POS", f"{room_px[0]},0")
    pygame.display.set_caption("psom: camera images")
    pygame.display.set_mode(panel_px, pygame.RESIZABLE)
    return room_px


def _screen() -> pygame.Surface:
    screen = pygame.display.get_surface()
    assert screen is not None
    return screen


def _say(words: str) -> None:
    screen = _screen()
    canvas = Canvas(screen.size)
    canvas.surface.fill(palette.BACKDROP)
    canvas.text(words, 18, palette.TEXT, center=screen.get_rect().center)
    pygame.event.pump()
    screen.blit(canvas.surface)
    pygame.display.flip()


def _run(panel: Panel, room: RoomWindow, report: Callable[[str], None]) -> bool:
    """Returns whether the user asked for the other story, and not to quit."""
    controls, story, clock = panel.controls, panel.controls.story, pygame.Clock()
    handlers: dict[str, Callable[..., None]] = {
        "key": controls.press_key,
        "click": panel.click,
        "right-click": panel.right_click,
        "knock": controls.knock_at,
        "slide": panel.drag,
        "press": controls.press,
        "drag": controls.drag,
        "release": lambda _: controls.release(),
    }
    reported, still_frames, pace = len(story.outcomes), 0, _Pace(report)
    controls.leaves = False
    report("ready")
    while not controls.leaves:
        events = [*room.exchange(story.tableau()), *_panel_events()]
        for kind, value in events:
            if kind == "key" and value in _QUIT_KEYS:
                return False
            handlers[kind](value)
        runs = controls.advance(min(clock.tick(_FRAMES_PER_S) / 1000, _LONGEST_FRAME_S))
        moves = story.held or (runs and not story.is_at_rest)
        changed = moves or any(kind not in _MOTIONS for kind, _ in events)
        screen = _screen()
        size_px = (max(screen.width, SMALLEST_PX[0]), max(screen.height, SMALLEST_PX[1]))
        if size_px != panel.canvas.surface.size:
            panel.resize(size_px)
            changed = True
        still_frames = 0 if changed else still_frames + 1
        if still_frames < 2:
            panel.draw()
        screen.blit(panel.canvas.surface)
        pygame.display.flip()

        busy = "worked" if story.is_working else "gripped" if story.is_picking else ""
        pace.count("dragged" if story.held else busy if runs else "")
        for outcome in story.outcomes[reported:]:
            report(str(outcome))
        reported = len(story.outcomes)
    return True


class _Pace:
    """Reports the frame rate of each activity when it ends, with this process's CPU time."""

    def __init__(self, report: Callable[[str], None]) -> None:
        self._report, self._activity, self._frames = report, "", 0
        self._wall_s = self._cpu_s = 0.0

    def count(self, activity: str) -> None:
        self._frames += 1
        if activity == self._activity:
            return
        wall_s, cpu_s = time.perf_counter(), time.process_time()
        if self._activity:
            rate = self._frames / (wall_s - self._wall_s)
            self._report(
                f"{self._activity} at {rate:.0f} frames a second, "
                f"{1e3 * (cpu_s - self._cpu_s) / self._frames:.0f} ms of CPU a frame"
            )
        self._activity, self._frames, self._wall_s, self._cpu_s = activity, 0, wall_s, cpu_s


def _panel_events() -> Iterator[Event]:
    for event, following in zip_longest(events := pygame.event.get(), events[1:]):
        if event.type == pygame.QUIT:
            yield "key", _QUIT_KEYS[0]
        elif event.type == pygame.KEYDOWN and event.unicode:
            yield "key", event.unicode.lower()
        elif event.type == pygame.MOUSEBUTTONDOWN and event.button == pygame.BUTTON_LEFT:
            yield "click", event.pos
        elif event.type == pygame.MOUSEBUTTONDOWN and event.button == pygame.BUTTON_RIGHT:
            yield "right-click", event.pos
        elif event.type == pygame.MOUSEBUTTONUP and event.button == pygame.BUTTON_LEFT:
            yield "release", None
        elif event.type == pygame.MOUSEMOTION and not (following and following.type == event.type):
            yield "slide", event.pos
