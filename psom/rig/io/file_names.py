"""What the names of a folder's files say: their order, their frames' numbers and their times."""

import re
from collections.abc import Sequence
from decimal import Decimal
from itertools import pairwise
from pathlib import Path

from psom.files import PathLike

# A time such as 9.25 or -0.5 is one number, but the parts of a date such as 2024.3.10 are three.
_NUMBER = re.compile(r"((?:(?<![^/\\])-)?(?:(?<!\d\.)(?<!\d)\d+\.\d+(?!\.?\d)|\d+))", re.ASCII)
# Unix time from 2001 to 2033, in s with a fraction, or in s, ms, µs or ns.
_STAMP = re.compile(r"(?<![\d.])(1\d{9})(?:\.(\d+)|((?:\d{3}){0,3}))(?!\d)", re.ASCII)
_ROS_STAMP = re.compile(r"(?<![\d.])\d{1,10}\.\d{9}(?!\d)", re.ASCII)  # A simulator's starts at 0.


def by_number(name: str) -> list[str | Decimal]:
    parts = _NUMBER.split(name.lower())
    return [Decimal(part) if index % 2 else part for index, part in enumerate(parts)]


def unclear_names(names: list[str]) -> list[str]:
    """Why the names of a folder's files give no certain order."""
    stems = sorted((str(Path(name).with_suffix("")) for name in names), key=by_number)
    ties = [
        f"{a} and {b} have one number" for a, b in pairwise(stems) if by_number(a) == by_number(b)
    ]
    # No program prints the times 1.9 and 1.10 so. They may be ninth and tenth.
    fractions = {part for stem in stems for part in re.findall(r"\d\.(\d+)", stem)}
    if len({*map(len, fractions)}) > 1 and any(re.search(r"\d0$", part) for part in fractions):
        as_counts = sorted(stems, key=lambda stem: by_number(stem.replace(".", "_")))
        if as_counts != sorted(stems, key=by_number):
            ties.append("1.10 may come before 1.9, as a time does, or after it")
    return ties


def stamp_s(name: PathLike) -> float | None:
    """The Unix time in a file's name, or the time of any clock that is written to the ns."""
    if found := _STAMP.search(Path(name).name):
        return float(f"{found[1]}.{found[2] or found[3] or 0}")
    return float(found[0]) if (found := _ROS_STAMP.search(Path(name).name)) else None


def frame_numbers(names: Sequence[str]) -> list[int] | None:
    """The last number in the names that tells them all apart."""
    found = (re.findall(r"\d+", name)[::-1] for name in names)
    places = ([*map(int, place)] for place in zip(*found, strict=False))
    return next((numbers for numbers in places if len(set(numbers)) == len(names)), None)
