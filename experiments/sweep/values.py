"""The values that a sweep file gives a setting: a list, a range, or the bounds of a search."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from psom.arrays import Floats
from psom.errors import InputError, unknown_name
from psom.experiments.report.wording import value_text
from psom.experiments.trials.testing_area import AS_TRAINED, area_settings
from psom.sim.settings import load_cell

MAX_VALUES = 1000

_RANGE_KEYS = ("from", "to", "step", "count")
_DIGITS = 10  # so that three steps of 0.1 give 0.3
_SEARCH_STEPS = 500  # no finer than this share of the bounds: no tripod is placed more exactly


def entries(tables: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Dotted keys with their values. A table that stands for one setting is a range."""
    settings = {key.rpartition(".")[2] for key in load_cell().flat() | area_settings(AS_TRAINED)}
    for key, value in tables.items():
        is_range = isinstance(value, dict) and (
            key.rpartition(".")[2] in settings or {"from", "to"} & set(value)
        )
        if isinstance(value, dict) and not is_range:
            yield from entries(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def listed(written: Any, where: str) -> tuple[Any, ...]:
    """The values of a list, a range or a single value. `where` starts any error message."""
    if isinstance(written, dict):
        return _expanded(written, where)
    values = tuple(written) if isinstance(written, list) else (written,)
    if not values:
        raise InputError(f"{where} is an empty list. Give at least one value.")
    if len(values) > MAX_VALUES:
        raise InputError(f"{where} has {len(values):,} values; the limit is {MAX_VALUES:,}.")
    for index, value in enumerate(values):
        if value in values[:index]:
            raise InputError(
                f"{where} lists {value_text(value)} twice. Each entry is one layout's value; "
                "one number per axis needs brackets of its own, as in [[300, 400, 400]]."
            )
    return values


def _expanded(written: Mapping[str, Any], where: str) -> tuple[Any, ...]:
    first, last = _ends(written, _RANGE_KEYS, where)
    if ("step" in written) == ("count" in written):
        raise InputError(f"{where} needs either a step or a count beside from and to.")
    first, last = _number(first, f"{where}.from"), _number(last, f"{where}.to")
    if "step" in written:
        step = _number(written["step"], f"{where}.step")
        steps = (last - first) / step + 1e-9 if step else -1
        if steps < 0:
            raise InputError(
                f"{where} is an empty range: steps of {step:g} never lead from {first:g} to "
                f"{last:g}."
            )
        count = math.floor(min(steps, 1e18)) + 1
    else:
        count = _number(written["count"], f"{where}.count")
        if count < 1:
            raise InputError(f"{where} is an empty range: its count is {count:g}.")
        if count % 1 or (count == 1) != (first == last):
            raise InputError(f"{where}: a count of {count:g} cannot span {first:g} to {last:g}.")
        step = (last - first) / max(count - 1, 1)
    if count > MAX_VALUES:
        raise InputError(f"{where} has {count:,.0f} values; the limit is {MAX_VALUES:,}.")
    return tuple(_tidy(first + index * step, step) for index in range(int(count)))


def _ends(written: Mapping[str, Any], keys: tuple[str, ...], where: str) -> tuple[Any, Any]:
    for key in written:
        if key not in keys:
            raise InputError(f"{where}: {unknown_name('part of a range', key, keys)}")
    if not {"from", "to"} <= set(written):
        raise InputError(f"{where} needs both from and to.")
    return written["from"], written["to"]


def _number(value: Any, where: str) -> Any:
    if type(value) not in (int, float) or not abs(value) < 1e15:
        raise InputError(f"{where} must be a number, not {value!r}.")
    return value


def _tidy(value: float, step: float) -> float:
    rounded = round(value, _DIGITS - math.ceil(math.log10(abs(step) or 1)))
    return int(rounded) if rounded == int(rounded) else rounded


@dataclass(frozen=True, eq=False)
class Bounds:
    """Where the search may put one setting: a number, or a point with one per axis."""

    low: Floats
    high: Floats
    whole: bool

    @staticmethod
    def of(written: Any, whole: bool, where: str) -> "Bounds":
        ends = _ends(written, _RANGE_KEYS[:2], where) if isinstance(written, dict) else written
        if not isinstance(ends, list | tuple) or len(ends) != 2:
            raise InputError(f"{where} must be its two bounds, such as [20, 80].")
        low, high = (
            np.array(
                [_number(each, where) for each in end]
                if isinstance(end, list)
                else _number(end, where),
                dtype=float,
            )
            for end in ends
        )
        if low.shape != high.shape:
            raise InputError(f"{where}: the two bounds have different numbers of axes.")
        if (low > high).any() or (low == high).all():
            raise InputError(f"{where} is an empty range: the lower bound must come first.")
        if whole and (low % 1 + high % 1).any():
            raise InputError(f"{where} takes whole numbers only.")
        return Bounds(low, high, whole)

    def value(self, share: Floats) -> Any:
        """The rounded value at these shares (low.size,) of the way from low to high."""
        width = (self.high - self.low).ravel()
        exact = self.low.ravel() + share * width
        if self.whole:
            exact = np.floor(exact + share)  # Each whole number gets an equal share.
        digits = -np.floor(np.log10(np.where(width > 0, width, 1) / _SEARCH_STEPS)).astype(int)
        rounded = [
            round(x, 0 if self.whole else n)
            for x, n in zip(exact.tolist(), digits.tolist(), strict=True)
        ]
        values = np.clip(np.reshape(rounded, self.low.shape), self.low, self.high)
        return (values.astype(int) if self.whole else values).tolist()
