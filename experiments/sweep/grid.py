"""The errors of a sweep's grid as arrays, with one axis for each thing that varies."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from psom.arrays import Flags, Floats
from psom.experiments.report.wording import describe, name_and_unit, value_text
from psom.experiments.sweep.layouts import Sweep
from psom.experiments.sweep.store import Row
from psom.experiments.trials.scoring import UNITS

MOST_PANELS = 12


class Factor(NamedTuple):
    """A setting with its values. The listed layouts are one too, with the key "layout"."""

    key: str
    values: tuple[Any, ...]

    @property
    def is_numeric(self) -> bool:
        return all(isinstance(value, int | float) for value in self.values)

    def text(self, index: int) -> str:
        value = self.values[index]
        return value if self.key == "layout" else describe({self.key: value})

    def tick(self, index: int) -> str:
        value = self.values[index]
        return f"{value:.4g}" if isinstance(value, float) else value_text(value)


@dataclass(frozen=True, eq=False)
class Grid:
    """NaN stands for a layout that is not feasible, or in which a method has no score.

    Attributes:
        errors: (methods, *factors, 3), the mean with the ends of its interval.
        shares: (methods, *factors, 2), of the test points that were scored, and of parts picked.
    """

    factors: Sequence[Factor]
    errors: Floats
    shares: Floats

    @property
    def incomplete(self) -> Flags:
        """(methods, *factors), whether there is a score from which points were dropped."""
        return (self.shares[..., 0] > 0) & (self.shares[..., 0] < 1)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.shares.shape[1:-1]

    @staticmethod
    def of(sweep: Sweep, rows: Iterable[Row]) -> "Grid":
        every = [Factor("layout", sweep.start_labels), *map(Factor._make, sweep.grid.items())]
        factors = [factor for factor in every if len(factor.values) > 1]
        figures = np.full((len(sweep.methods), sweep.count, 5), np.nan)
        for row in rows:
            if row.layout.origin == "listed" and not row.outcome.reason:
                figures[:, row.number - 1] = figures_of(sweep, row)
        shaped = figures.reshape(len(figures), *(len(factor.values) for factor in factors), 5)
        return Grid(factors, shaped[..., :3], shaped[..., 3:])


def figures_of(sweep: Sweep, row: Row) -> Floats:
    """(methods, 5): the `errors` and then the `shares` of a Grid."""
    figures = np.full((len(sweep.methods), 5), np.nan)
    for index, name in enumerate(sweep.methods):
        if each := row.outcome.summaries.get(name):
            figures[index, :4] = each.mean, each.ci_low, each.ci_high, 1 - each.dropped_share
            figures[index, 4] = each.picked
    return figures


def place_text(factors: Sequence[Factor], index: Iterable[Any]) -> str:
    return ", ".join(factor.text(at) for factor, at in zip(factors, index, strict=True))


def axis_label(key: str) -> str:
    """A setting's name with its unit in brackets, such as `bearing (deg)`."""
    name, unit = name_and_unit(key)
    return f"{name} ({unit})" if unit else name


def error_label(sweep: Sweep) -> str:
    return f"mean error ({UNITS[sweep.direction]})"
