"""Counts, lengths and positions as messages show them."""

import math
from collections.abc import Iterable, Sequence
from itertools import groupby, islice

LISTED_RUNS = 6  # of lines or frames in one message


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def listed(words: Iterable[str]) -> str:
    """Such as `a, b and c`."""
    *others, last = words
    return " and ".join(filter(None, [", ".join(others), last]))


def number_text(value: float, digits: int) -> str:
    """To so many significant digits, or to a whole number; never with an exponent."""
    if not value or not math.isfinite(value):
        return f"{value:zg}"
    decimals = max(digits - 1 - math.floor(math.log10(abs(value))), 0)
    text = f"{value:.{decimals}f}"
    return text.rstrip("0").rstrip(".") if decimals else text


def length_text(length_mm: float | None) -> str:
    """To three digits or so, whether the robot works in microns or in metres."""
    if length_mm is None or math.isnan(length_mm):
        return "unknown"
    return f"{number_text(round(length_mm, 4), 3)} mm"


def point_text(values: Iterable[float], unit: str = "mm", decimals: int = 1) -> str:
    """Such as `(725, 0, 572.5) mm`."""
    numbers = ", ".join(f"{round(value, decimals):z.7g}" for value in map(float, values))
    return f"({numbers}) {unit}".rstrip()


def size_text(shape: Sequence[int]) -> str:
    """Of an image of this array shape, such as `640 x 480`."""
    return f"{shape[1]} x {shape[0]}"


def line_ranges(numbers: Iterable[int], most_runs: int | None = LISTED_RUNS) -> str:
    """Such as "lines 2-10, 14"."""
    lines = sorted(set(map(int, numbers)))
    groups = groupby(enumerate(lines), key=lambda pair: pair[1] - pair[0])
    runs = [[line for _, line in run] for _, run in islice(groups, most_runs)]
    spans = [f"{run[0]}-{run[-1]}" if len(run) > 1 else f"{run[0]}" for run in runs]
    more = len(lines) - sum(map(len, runs))
    return f"line{'s' * (len(lines) > 1)} {', '.join(spans)}" + f" and {more} more" * (more > 0)
