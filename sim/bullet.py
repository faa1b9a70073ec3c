"""PyBullet if it is installed, without its chatter, and a private client for each scene."""

import ctypes
import os
import sys
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, partial
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from psom.errors import InputError

METRES_PER_MM = 1e-3
_HOW_TO_GET_IT = (
    "run `conda install -c conda-forge pybullet`, "
    'or `pip install ".[sim]"` in psom\'s folder, which needs a C++ compiler'
)
ANALYTIC_NOTE = (
    "PyBullet is not installed, so no image was rendered: all pixels are analytic. "
    f"To get it, {_HOW_TO_GET_IT}."
)


class NoPyBulletError(InputError):
    """What was asked for needs PyBullet."""


def has_pybullet() -> bool:
    return find_spec("pybullet") is not None


def need_pybullet(what: str) -> None:
    """Raises NoPyBulletError, whose message starts with `what`, unless it is installed."""
    if not has_pybullet():
        raise NoPyBulletError(
            f"{what} needs PyBullet, which is missing. To get it, {_HOW_TO_GET_IT}."
        )


def data_folder(what: str) -> Path:
    """The models that come with PyBullet."""
    need_pybullet(what)
    return Path(import_module("pybullet_data").getDataPath())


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


@cache
def _pybullet() -> Any:
    need_pybullet("Drawing the cell, or reading a mesh that is no OBJ,")
    with silenced():
        return import_module("pybullet")


class Client:
    """PyBullet's functions and constants, on a connection of its own that ends with it.

    With `window_options` it opens PyBullet's window, which ends the process if it cannot. The
    window is drawn only during calls; on a thread of its own it would keep another core busy.
    """

    def __init__(self, window_options: str | None = None) -> None:
        pybullet = _pybullet()
        if window_options is None:
            self._id = pybullet.connect(pybullet.DIRECT)
            weakref.finalize(self, pybullet.disconnect, self._id)
        else:
            self._id = pybullet.connect(pybullet.GUI_MAIN_THREAD, options=window_options)

    def load(self, robot: ElementTree.Element, source: Path) -> int:
        """The body of a URDF whose meshes have absolute paths. Messages call it `source`."""
        with tempfile.TemporaryDirectory() as folder, silenced():
            path = Path(folder, "robot.urdf")  # A new path each time: PyBullet caches by path.
            path.write_bytes(ElementTree.tostring(robot, encoding="utf-8"))
            try:
                flags = self.URDF_USE_INERTIA_FROM_FILE
                return self.loadURDF(str(path), useFixedBase=True, flags=flags)
            except _pybullet().error:
                raise InputError(
                    f"PyBullet cannot load {source}. Check that it is a valid URDF, and that its "
                    "meshes open in another program."
                ) from None

    def __getattr__(self, name: str) -> Any:
        found = getattr(_pybullet(), name)
        vars(self)[name] = partial(found, physicsClientId=self._id) if callable(found) else found
        return vars(self)[name]
