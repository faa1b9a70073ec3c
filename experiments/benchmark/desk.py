"""`psom gui` on a private Xvfb display, worked with real mouse and key events by xdotool."""

import os
import queue
import shutil
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import numpy as np
from numpy.typing import ArrayLike

from psom.sim.simulation import Simulation
from psom.sim.story.layout import PANEL_PX
from psom.sim.story.room_window import FOCAL_PX, ROOM_PX, opening_view

_PATIENCE_S = 120.0
_STEP_S = 0.02


def missing_programs() -> list[str]:
    return [name for name in ("Xvfb", "xdotool") if shutil.which(name) is None]


class Desk:
    """A running window. With no window manager, the room is at the left edge of the screen."""

    def __init__(self, process: "subprocess.Popen[str]", display: str) -> None:
        self.process, self.display = process, display
        self._lines: queue.Queue[str | None] = queue.Queue()
        threading.Thread(target=self._listen, daemon=True).start()

    def xdotool(self, *words: object) -> str:
        command = ["xdotool", *map(str, words)]
        return subprocess.check_output(
            command, env=os.environ | {"DISPLAY": self.display}, text=True
        )

    def line(self, start: str) -> str:
        """The next line of the window's output that starts so."""
        while (line := self._lines.get(timeout=_PATIENCE_S)) is not None:
            if line.startswith(start):
                return line
        raise EOFError(f"The window ended before it printed {start!r}.")

    def point_at(self, point: ArrayLike) -> None:
        self.xdotool("mousemove", *np.rint(point).astype(int), "sleep", 0.1)

    def click_panel(self, point: ArrayLike) -> None:
        self.point_at(np.add(point, (ROOM_PX[0], 0)))
        self.xdotool("click", 1, "sleep", 0.3)

    def resize_panel(self, size_px: tuple[int, int]) -> None:
        self.point_at((ROOM_PX[0] + 2, 2))
        window = self.xdotool("getmouselocation").split("window:")[1].strip()
        self.xdotool("windowsize", window, *size_px, "sleep", 0.5)

    def drag_tripod(
        self, simulation: Simulation, camera: str, places: ArrayLike, seconds: float
    ) -> None:
        """Carry a tripod by its head from the first of two places to the second."""
        start, end = np.asarray(places)
        path = np.linspace(start, end, round(seconds / _STEP_S))
        view = opening_view(simulation).camera(ROOM_PX, FOCAL_PX)
        points = np.rint(view.project(simulation.grids[camera].centre_mm(path))).astype(int)
        self.point_at(points[0])
        moves = [word for x, y in points for word in ("mousemove", x, y, "sleep", _STEP_S)]
        self.xdotool("mousedown", 1, "sleep", 0.2, *moves, "mouseup", 1)

    def _listen(self) -> None:
        for line in self.process.stdout or ():
            self._lines.put(line.rstrip())
        self._lines.put(None)


@contextmanager
def open_desk(*arguments: object) -> Iterator[Desk]:
    """Start a display and the window with these arguments, and stop both afterwards."""
    screen = f"{ROOM_PX[0] + PANEL_PX[0]}x{PANEL_PX[1]}x24"
    with ExitStack() as stack:
        server = subprocess.Popen(
            ["Xvfb", "-displayfd", "1", "-nolisten", "tcp", "-noreset", "-screen", "0", screen],
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
        )
        stack.enter_context(server)
        stack.callback(server.terminate)
        display = f":{int(next(iter(server.stdout or ())))}"
        window = subprocess.Popen(
            [sys.executable, "-m", "psom.experiments.cli", "gui", *map(str, arguments)],
            env=os.environ | {"DISPLAY": display, "SDL_VIDEODRIVER": "x11"},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            process_group=0,
            # As in a terminal. A background job would pass on that it ignores Ctrl-C.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
        stack.enter_context(window)
        stack.callback(window.kill)
        desk = Desk(window, display)
        desk.line("ready")
        yield desk
