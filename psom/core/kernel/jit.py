"""How kernels are run: compiled and cached, or for a short job as the plain Python that they are.

Numba is imported only when a kernel needs it. Starting it is half of a short command, and compiling
takes seconds.
"""

import math
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any, TypeVar, cast

import numpy as np

Function = TypeVar("Function", bound=Callable[..., Any])

# Callers own all memory, so reference counts, which threads would fight over, are switched off.
_OPTIONS = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
_SHORT_JOB_US = 250_000.0  # half of what it takes to start numba and load its cache

_callees: set[Callable[..., Any]] = set()
_python_costs: dict[Callable[..., Any], tuple[int, float, float]] = {}
_python_us_left = 0.0


def compiled(function: Function) -> Function:
    """Let kernels call a function, which is then compiled into them. Python calls it as it is."""
    _callees.add(function)
    return function


def interpretable(
    argument: str, us_per_value: float, us_per_call: float = 0.0
) -> Callable[[Function], Function]:
    """Let a `short_job` run an entry point as Python. It must not change its inputs.

    That takes about so long for each value in this argument, and for the call. The time is
    estimated and not measured, so that a job always runs the same way, to the last digit.
    """

    def declare(function: Function) -> Function:
        index = function.__code__.co_varnames.index(argument)
        _python_costs[function] = index, us_per_value, us_per_call
        return function

    return declare


@contextmanager
def short_job() -> Iterator[None]:
    """Interpret kernels until that would take too long. It suits a process that ends soon."""
    global _python_us_left
    _python_us_left = _SHORT_JOB_US
    try:
        yield
    finally:
        _python_us_left = 0.0


def entry_point(function: Function) -> Function:
    """Compile a function that Python calls, free of the GIL and cached on disk.

    Checking the arguments' types would cost more than a query does, so the first call fixes them.
    Callers must always pass C-ordered arrays of the same dtype and number of dimensions.
    """
    dispatcher = machine_code = None

    def call(*arguments: Any) -> Any:
        nonlocal dispatcher, machine_code  # The machine code lives as long as its dispatcher.
        if _python_us_left and _charged(function, arguments):
            # Python's `math` raises where machine code gives NaN, so such a call is compiled.
            with np.errstate(all="ignore"), suppress(ArithmeticError, ValueError):
                return function(*arguments)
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


def _charged(function: Callable[..., Any], arguments: tuple[Any, ...]) -> bool:
    """Take a call's time off the short job's. False if too little is left, which ends that job."""
    global _python_us_left
    index, us_per_value, us_per_call = _python_costs.get(function, (0, 0.0, math.inf))
    cost_us = us_per_call + us_per_value * getattr(arguments[index], "size", 0)
    _python_us_left = max(_python_us_left - cost_us, 0.0)
    return _python_us_left > 0


def _dispatcher(function: Function, signature: tuple[Any, ...]) -> Any:
    """One that has the signature loaded from numba's cache, or else compiles it."""
    from numba import njit
    from numba.core.errors import NumbaError

    import_module("psom.core.kernel.lowering")
    # Numba watches only the function's own file; the name makes an edit to any callee count.
    files = {*Path(__file__).parent.glob("*.py"), *_taught(function)}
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
def _taught(function: Callable[..., Any]) -> frozenset[Path]:
    """Teach numba a function and all that it calls. Returns their source files."""
    from numba.extending import register_jitable

    if function in _callees:
        register_jitable(forceinline=True, **_OPTIONS)(function)
    named = [function.__globals__.get(name) for name in function.__code__.co_names]
    callees = (_taught(each) for each in named if callable(each) and each in _callees)
    return frozenset([Path(function.__code__.co_filename)]).union(*callees)


def _type_of(argument: Any) -> Any:
    from numba import typeof, types

    kind = typeof(argument)
    return types.Array(kind.dtype, kind.ndim, "C") if isinstance(kind, types.Array) else kind
