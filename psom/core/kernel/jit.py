"""How the kernel's functions are compiled and cached."""

import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from numba import njit

Function = TypeVar("Function", bound=Callable[..., Any])

# Callers own all memory, so reference counts, which threads would fight over, are switched off.
_OPTIONS = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
_SOURCES = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))


def compiled(function: Function) -> Function:
    """Compile a function that only other compiled functions call."""
    return njit(no_cpython_wrapper=True, **_OPTIONS)(function)


def entry_point(function: Function) -> Function:
    """Compile a function that Python calls, free of the GIL and cached on disk."""
    # Numba watches only the function's own file; the name makes an edit to any callee count.
    function.__qualname__ += f"_{zlib.crc32(_SOURCES):08x}"
    try:
        return njit(cache=True, nogil=True, **_OPTIONS)(function)
    except RuntimeError:  # Neither the install nor the home folder can be written.
        return njit(nogil=True, **_OPTIONS)(function)
