"""PyBullet without its chatter, and a private client for each scene."""

import ctypes
import os
import sys
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

METRES_PER_MM = 1e-3


@contextmanager
def silenced() -> Iterator[None]:
    """Discard what C code writes to stdout and stderr."""
    sys.stdout.flush()
    sys.stderr.flush()
    kept = {descriptor: os.dup(descriptor) for descriptor in (1, 2)}
    try:
        with Path(os.devnull).open("wb") as sink:
            for descriptor in kept:
                os.dup2(sink.fileno(), descriptor)
        yield
    finally:
        ctypes.CDLL("ucrtbase" if os.name == "nt" else None).fflush(None)
        for descriptor, copy in kept.items():
            os.dup2(copy, descriptor)
            os.close(copy)


with silenced():
    import pybullet


class Client:
    """PyBullet's functions and constants, on a connection of its own that ends with it.

    With `window_options` it opens PyBullet's window, which ends the process if it cannot. The
    window is drawn only during calls; on a thread of its own it would keep another core busy.
    """

    def __init__(self, window_options: str | None = None) -> None:
        if window_options is None:
            self._id = pybullet.connect(pybullet.DIRECT)
            weakref.finalize(self, pybullet.disconnect, self._id)
        else:
            self._id = pybullet.connect(pybullet.GUI_MAIN_THREAD, options=window_options)

    def __getattr__(self, name: str) -> Any:
        found = getattr(pybullet, name)
        vars(self)[name] = partial(found, physicsClientId=self._id) if callable(found) else found
        return vars(self)[name]
