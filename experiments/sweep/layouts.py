"""A sweep, and the layouts that it stands for."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

from psom.experiments.report.wording import describe
from psom.experiments.sweep.values import Bounds
from psom.sim.settings import Cell

DEFAULT_LABEL = "default"

Settings = Mapping[str, Any]


class Layout(NamedTuple):
    """Changes to the default cell. `origin` is "default", "listed" or "search"."""

    label: str
    settings: Settings
    origin: str = "listed"


@dataclass(frozen=True, eq=False)
class Sweep:
    """A checked sweep file; `load_sweep` makes one.

    Attributes:
        cell: the default layout, which all others change and are compared with.
        real_source: the detection source that the winner's cell file gets.
        listed: the layouts given one by one, as (label or "", settings).
        grid, one_at_a_time: the values of each setting.
        search, budget: the bounds of each searched setting, and how many layouts to try.
        text, inputs: the file's content, and the files that were read.
    """

    title: str
    methods: tuple[str, ...]
    rank_by: str
    direction: str
    seeds: range
    cell: Cell
    real_source: str
    listed: tuple[tuple[str, Settings], ...]
    grid: Mapping[str, tuple[Any, ...]]
    one_at_a_time: Mapping[str, tuple[Any, ...]]
    search: Mapping[str, Bounds]
    budget: int
    text: str
    inputs: tuple[Path, ...]

    @cached_property
    def defaults(self) -> dict[str, Any]:
        return self.cell.flat()

    @cached_property
    def keys(self) -> tuple[str, ...]:
        """The settings that vary."""
        listed = (key for _, settings in self.listed for key in settings)
        return tuple(dict.fromkeys([*listed, *self.one_at_a_time, *self.grid, *self.search]))

    @cached_property
    def _starts(self) -> list[tuple[str, Settings]]:
        singles: list[tuple[str, Settings]] = [
            ("", {key: value})
            for key, values in self.one_at_a_time.items()
            for value in values
            if self.changes({key: value})
        ]
        unchanged = bool(self.one_at_a_time or (self.grid and not self.listed))
        return [("", {})] * unchanged + [*self.listed, *singles]

    @property
    def count(self) -> int:
        """The number of layouts, without those of the search."""
        return len(self._starts) * math.prod(map(len, self.grid.values()))

    @property
    def is_one_at_a_time(self) -> bool:
        return bool(self.one_at_a_time) and not (self.grid or self.search or self.listed)

    def layouts(self) -> Iterator[Layout]:
        """Each listed or singly changed layout, at every point of the grid."""
        for label, start in self._starts:
            for values in product(*self.grid.values()):
                point = dict(zip(self.grid, values, strict=True))
                parts = (label or describe(start), describe(point))
                yield Layout(", ".join(filter(None, parts)) or DEFAULT_LABEL, {**start, **point})

    def changes(self, settings: Settings) -> dict[str, Any]:
        """The settings that differ from the default layout's."""
        return {key: value for key, value in settings.items() if not self.is_default(key, value)}

    def is_default(self, key: str, value: Any) -> bool:
        default = self.defaults.get(key)
        return default == value or (isinstance(default, list) and default == [value] * len(default))
