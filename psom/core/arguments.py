"""Checks of what callers pass in, so that a wrong type is an `InputError` that names it."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from psom.errors import InputError

Names = str | Iterable[str] | None

# The concrete types come first, as they are recognised several times faster.
_MAPPINGS = (dict, Mapping)
_COLLECTIONS = (list, tuple, dict, Iterable)
_LONGEST_QUOTE = 80


def require(what: str, value: object, kind: type) -> None:
    if not isinstance(value, kind):
        raise InputError(f"{what} must be a {kind.__name__}, not {type(value).__name__}.")


def require_mapping(what: str, value: object, example: str = "{'name': values}") -> None:
    if not isinstance(value, _MAPPINGS):
        raise InputError(f"{what} must be a mapping, as in {example}, not {type(value).__name__}.")


def quoted(value: object) -> str:
    """A wrong argument for a message: its type, if it would take more than a short line."""
    text = repr(value)
    return text if len(text) <= _LONGEST_QUOTE and "\n" not in text else type(value).__name__


def real_array(what: str, values: ArrayLike) -> NDArray[Any]:
    """An array of any real number type, without a copy if it is one already."""
    try:
        array = np.asarray(values)
        if array.dtype.kind in "fiub":
            return array
        if array.dtype.kind == "O" and array.ndim:
            return array.astype(np.float64)
    except (TypeError, ValueError):
        pass
    raise InputError(f"{what} must hold real numbers, in rows of equal length.")


def name_tuple(names: str | Iterable[str]) -> tuple[str, ...]:
    """One name or several."""
    several = isinstance(names, _COLLECTIONS) and not isinstance(names, str)
    listed: tuple[Any, ...] = tuple(names) if several else (names,)
    for name in listed:
        if not isinstance(name, str):
            raise InputError(f"Variables are named by strings, not by {type(name).__name__}.")
    return listed
