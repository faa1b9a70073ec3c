"""PyBullet's window, in a process of its own.

Its C code prints freely, and ends the process when the window is closed or cannot open. Kept
apart, that only closes a pipe. The child shows tableaux and sends back keys and pointer rays.
"""

import multiprocessing
import os
import signal
from itertools import zip_longest
from multiprocessing.connection import Connection
from typing import Any

import numpy as np

from psom.errors import InputError
from psom.sim.bullet import METRES_PER_MM, Client, silenced
from psom.sim.settings import Cell
from psom.sim.simulation import Simulation
from psom.sim.story import palette
from psom.sim.story.room import Orbit, Room, overview
from psom.sim.story.terms import Ray, Tableau

Event = tuple[str, Any]

ROOM_PX = (520, 720)
FOCAL_PX = ROOM_PX[1] / 2  # PyBullet's window always spans 90° from top to bottom.

_ANGLES_DEG, _DROP = (-74.0, 20.0), 0.12
_MOVE, _BUTTON, _LEFT, _RIGHT = 1, 2, 0, 2


def opening_view(simulation: Simulation) -> Orbit:
    return overview(simulation, ROOM_PX, FOCAL_PX, _ANGLES_DEG, _DROP)


class RoomWindow:
    """The parent's end. Once the window is closed, `exchange` raises EOFError."""

    def __init__(self, cell: Cell, size_px: tuple[int, int] = ROOM_PX) -> None:
        context = multiprocessing.get_context("spawn")
        self._pipe, far_end = context.Pipe()
        self._process = context.Process(target=_serve, args=(cell, size_px, far_end), daemon=True)
        # Ctrl-C is the parent's to handle. The child inherits this, so it holds from its start.
        handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
        self._process.start()
        signal.signal(signal.SIGINT, handler)
        far_end.close()

    def wait_until_open(self) -> None:
        try:
            self._pipe.recv()
        except (EOFError, OSError):
            raise InputError(
                "PyBullet's window could not open on this display; it needs OpenGL 3. "
                "`psom animate` renders the same story without a display."
            ) from None

    def exchange(self, tableau: Tableau) -> list[Event]:
        """Show a tableau. Returns the events since the last one.

        They are ("key", letter), ("press" | "drag" | "knock", Ray) and ("release", None).
        It waits for the window. PyBullet's client and server spin while they wait for each other,
        so on two cores a third busy thread would slow every call by a time slice.
        """
        try:
            self._pipe.send(tableau)
            return self._pipe.recv()
        except OSError:
            raise EOFError from None

    def close(self) -> None:
        self._process.kill()
        self._process.join()
        self._pipe.close()


def _serve(cell: Cell, size_px: tuple[int, int], pipe: Connection) -> None:
    with silenced():
        try:
            client, room = _open(Simulation(cell), size_px)
            pipe.send("open")
            while True:
                room.show(pipe.recv())
                pipe.send(_events(client))
        finally:
            os._exit(0)  # PyBullet's own shutdown prints, and can hang.


def _open(simulation: Simulation, size_px: tuple[int, int]) -> tuple[Client, Room]:
    options = dict(zip(("width", "height"), size_px, strict=True)) | {
        f"background_color_{name}": part / 255
        for name, part in zip(("red", "green", "blue"), palette.BACKDROP, strict=True)
    }
    client = Client(" ".join(f"--{name}={value}" for name, value in options.items()))
    for feature in ("GUI", "SHADOWS", "MOUSE_PICKING", "KEYBOARD_SHORTCUTS", "RENDERING"):
        client.configureDebugVisualizer(getattr(client, f"COV_ENABLE_{feature}"), 0)
    client.configureDebugVisualizer(lightPosition=(20, -10, 30))
    room, view = Room(simulation, client), opening_view(simulation)
    room.show(Tableau(simulation.arm.joints_deg(simulation.from_unit(0)), simulation.home_setup()))
    client.resetDebugVisualizerCamera(
        view.distance_mm * METRES_PER_MM,
        view.bearing_deg + 90,
        -view.elevation_deg,
        (view.focus_mm * METRES_PER_MM).tolist(),
    )
    client.configureDebugVisualizer(client.COV_ENABLE_RENDERING, 1)
    return client, room


def _events(client: Client) -> list[Event]:
    keys = client.getKeyboardEvents()
    turning = {client.B3G_CONTROL, client.B3G_ALT} & keys.keys()  # PyBullet's own gesture
    pressed = [code for code, state in keys.items() if state & client.KEY_WAS_TRIGGERED]
    events: list[Event] = [("key", chr(code).lower()) for code in pressed if code < 128]
    mouse = client.getMouseEvents()
    view = client.getDebugVisualizerCamera() if mouse else ()
    for (kind, x, y, button, state), following in zip_longest(mouse, mouse[1:]):
        if kind == _MOVE and not (following and following[0] == _MOVE):
            events.append(("drag", _ray(view, x, y)))
        elif kind == _BUTTON and button == _LEFT:
            if state & client.KEY_WAS_TRIGGERED and not turning:
                events.append(("press", _ray(view, x, y)))
            if state & client.KEY_WAS_RELEASED:
                events.append(("release", None))
        elif (kind, button) == (_BUTTON, _RIGHT) and state & client.KEY_WAS_TRIGGERED:
            events += [] if turning else [("knock", _ray(view, x, y))]
    return events


def _ray(view: tuple[Any, ...], x: float, y: float) -> Ray:
    width, height, world2eye, projection, *_ = view
    eye2world = np.linalg.inv(np.reshape(world2eye, (4, 4)).T)
    toward = ((2 * x / width - 1) / projection[0], (1 - 2 * y / height) / projection[5], -1)
    direction = eye2world[:3, :3] @ toward
    return Ray(eye2world[:3, 3] / METRES_PER_MM, direction / np.linalg.norm(direction))
