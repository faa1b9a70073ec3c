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
from psom.experiments.trials.methods import Method
from psom.experiments.trials.testing_area import TestArea, area_settings, cell_and_area
from psom.sim.settings import Cell, urdf_beside

DEFAULT_LABEL = "default"

# What whoever builds a cell decides. Less noise, fewer errors or more observations always win.
_CHOICES = (
    "cameras.", "learning.", "workspace.centre_mm", "workspace.nodes", "robot.urdf",
    "robot.flange", "robot.tool_mm", "robot.light_radius_mm", "robot.joint_nodes",
    "experiment.reference_offset_mm", "board.pattern", "board.tilt_deg", "board.looks",
    "board.wrist_distance_mm",
)  # fmt: skip

Settings = Mapping[str, Any]


def beside(file: Path, settings: Settings) -> dict[str, Any]:
    """The settings, with the whole path of a URDF that lies beside the sweep file."""
    return {
        key: urdf_beside(value, file.parent) if key == "robot.urdf" else value
        for key, value in settings.items()
    }


class Layout(NamedTuple):
    """Changes to the default cell. `origin` is "default", "listed" or "search"."""

    label: str
    settings: Settings
    origin: str = "listed"


DEFAULT = Layout(DEFAULT_LABEL, {}, "default")


@dataclass(frozen=True, eq=False)
class Sweep:
    """A checked sweep file; `load_sweep` makes one.

    Attributes:
        methods: by name.
        rankers: their names, in the order in which they are chosen to rank a layout.
        x_axis: the setting that the curves run along, or "" to have it chosen.
        picks: the parts to pick in each set-up. With any, the share picked ranks first.
        cell, area: the default layout, which all others change and are compared with.
        real_source: the detection source that the winner's cell file gets.
        listed: the layouts given one by one, as (label or "", settings).
        grid, one_at_a_time: the values of each setting.
        search, budget: the bounds of each searched setting, and how many layouts to try.
        stated_conditions: the file's own list of conditions, if it has one.
        text, inputs: the file's content, and the files that were read, itself first.
    """

    title: str
    methods: Mapping[str, Method]
    rankers: tuple[str, ...]
    x_axis: str
    direction: str
    picks: int
    seeds: range
    cell: Cell
    area: TestArea
    real_source: str
    listed: tuple[tuple[str, Settings], ...]
    grid: Mapping[str, tuple[Any, ...]]
    one_at_a_time: Mapping[str, tuple[Any, ...]]
    search: Mapping[str, Bounds]
    budget: int
    stated_conditions: tuple[str, ...] | None
    text: str
    inputs: tuple[Path, ...]

    @cached_property
    def defaults(self) -> dict[str, Any]:
        return self.cell.flat() | area_settings(self.area)

    @property
    def rank_by(self) -> str:
        """The method that ranks the default layout."""
        return self.ranker({})

    def ranker(self, settings: Settings) -> str:
        """The method that ranks a layout: the first of the `rankers` that applies to it."""
        rig = self.rig_of(settings)
        fitting = (name for name in self.rankers if self.methods[name].applies_to(rig))
        return next(fitting, self.rankers[0])

    def rig_of(self, settings: Settings) -> str:
        return str(settings.get("board.rig", self.cell.board.rig)).lower()

    def built(self, settings: Settings, source: str = "The cell") -> tuple[Cell, TestArea]:
        return cell_and_area(self.cell, area_settings(self.area) | self.resolved(settings), source)

    def resolved(self, settings: Settings) -> dict[str, Any]:
        return beside(self.inputs[0], settings)

    @cached_property
    def keys(self) -> tuple[str, ...]:
        """The settings that vary."""
        listed = (key for _, settings in self.listed for key in settings)
        return tuple(dict.fromkeys([*listed, *self.one_at_a_time, *self.grid, *self.search]))

    @cached_property
    def conditions(self) -> tuple[str, ...]:
        """The varied settings that one meets and does not choose. No rank is given across them."""
        if self.stated_conditions is not None:
            return tuple(key for key in self.keys if key in self.stated_conditions)
        return tuple(key for key in self.keys if not key.startswith(_CHOICES))

    @property
    def is_ranked(self) -> bool:
        """Whether there is anything to choose."""
        return not self.conditions or len(self.conditions) < len(self.keys)

    def conditions_of(self, settings: Settings) -> str:
        """In words, those that differ from the default layout's."""
        met = {key: settings[key] for key in self.conditions if key in settings}
        return describe(self.changes(met))

    @cached_property
    def winning_conditions(self) -> str | None:
        """Those under which a winner is named: the default ones, or the only ones."""
        met = {self.conditions_of(layout.settings) for layout in self.layouts()}
        if self.search or "" in met:
            return ""
        return met.pop() if len(met) == 1 else None

    @property
    def start_labels(self) -> tuple[str, ...]:
        """Of the listed and singly changed layouts."""
        return tuple(label or describe(start) or DEFAULT_LABEL for label, start in self._starts)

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
        for_each_axis = [value] * len(default) if isinstance(default, list) and default else value
        return default in (value, for_each_axis)
