"""How the kernel's functions are compiled and cached.

Numba is imported only when it is needed, as that is a fifth of a short command that never runs it.
"""

import zlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numpy as np

Function = TypeVar("Function", bound=Callable[..., Any])

# Callers own all memory, so reference counts, which threads would fight over, are switched off.
_OPTIONS = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}

# Numba would compile a function anew for each literal that it is called with.
YES, NO = cast(bool, np.True_), cast(bool, np.False_)
ZERO, ONE = cast(int, np.int64(0)), cast(int, np.int64(1))


def compiled(function: Function) -> Function:
    """Compile a function into the compiled functions that call it."""
    from numba import njit

    return njit(no_cpython_wrapper=True, forceinline=True, **_OPTIONS)(function)


def inlined(function: Function) -> Function:
    """As `compiled`, for a large function with one caller, so that LLVM works through it once."""
    from numba import njit

    return njit(inline="always", **_OPTIONS)(function)


def entry_point(function: Function) -> Function:
    """Compile a function that Python calls, free of the GIL and cached on disk.

    Checking the arguments' types would cost more than a query does, so the first call fixes them.
    Callers must always pass C-ordered arrays of the same dtype and number of dimensions.
    """
    dispatcher = machine_code = None

    def call(*arguments: Any) -> Any:
        nonlocal dispatcher, machine_code  # The machine code lives as long as its dispatcher.
        if machine_code is None:
            from numba import config
            from numba.core.compiler_lock import global_compiler_lock

            if config.DISABLE_JIT:
                return function(*arguments)
            with global_compiler_lock:
                if machine_code is None:
                    signature = tuple(map(_type_of, arguments))
                    dispatcher = _dispatcher(function, signature)
                    machine_code = dispatcher.compile(signature)
        return machine_code(*arguments)

    return cast(Function, call)


def _dispatcher(function: Function, signature: tuple[Any, ...]) -> Any:
    """One that has the signature loaded from numba's cache, or else compiles it."""
    from numba import njit
    from numba.core.errors import NumbaError

    # Numba watches only the function's own file; the name makes an edit to any callee count.
    files = {*Path(__file__).parent.glob("*.py"), *_source_files(function)}
    sources = b"".join(path.read_bytes() for path in sorted(files))
    function.__qualname__ = f"{function.__name__}_{zlib.crc32(sources):08x}"
    try:
        dispatcher = njit(nogil=True, cache=True, **_OPTIONS)(function)
        try:
            dispatcher.compile(signature)
        except NumbaError:
            raise
        except Exception:  # noqa: BLE001  Unpickling a damaged file can raise anything.
            dispatcher.recompile()  # This empties the cache's index.
            dispatcher.compile(signature)
    except (RuntimeError, OSError):  # No folder can be written, or the disk is full.
        dispatcher = njit(nogil=True, **_OPTIONS)(function)
    return dispatcher


@cache
def _source_files(function: Callable[..., Any]) -> frozenset[Path]:
    """Those of a function, and of all the compiled functions that it calls."""
    from numba.extending import is_jitted

    named: list[Any] = [function.__globals__.get(name) for name in function.__code__.co_names]
    callees = (_source_files(each.py_func) for each in named if is_jitted(each))
    return frozenset([Path(function.__code__.co_filename)]).union(*callees)


def _type_of(argument: Any) -> Any:
    from numba import typeof, types

    kind = typeof(argument)
    return types.Array(kind.dtype, kind.ndim, "C") if isinstance(kind, types.Array) else kind
