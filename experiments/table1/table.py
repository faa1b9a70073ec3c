"""Table 1: the published figures, ours, and their forms as CSV and as tables."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from psom.experiments.report.page import Table
from psom.experiments.report.terminal import table_text
from psom.experiments.report.wording import interval, number, seeds_text
from psom.experiments.trials.baselines import has_opencv
from psom.experiments.trials.methods import LEARNERS, Method
from psom.experiments.trials.scoring import TO_JOINTS, TO_PIXELS, TO_POSITION, UNITS, Summary
from psom.rig.io.tables.writing import record_columns
from psom.sim.settings import Cell
from psom.wording import counted

# Mean and NRMS, from Walter and Ritter (1995), measured on a real robot.
PUBLISHED = {
    ("direct", TO_POSITION): (1.4, 0.008),
    ("direct", TO_PIXELS): (1.2, 0.010),
    ("direct", TO_JOINTS): (3.8, 0.023),
    ("meta", TO_POSITION): (4.4, 0.025),
    ("meta", TO_PIXELS): (3.3, 0.025),
    ("meta", TO_JOINTS): (5.4, 0.030),
}
MAIN_METHODS = ("direct", *LEARNERS)

_SEVERAL_OBSERVATIONS = 4


def methods_of(cell: Cell, added: Iterable[Method] = ()) -> dict[str, Method]:
    """The table's methods by name. A plain `meta` or `geometric` always has one observation."""
    methods = {"direct": Method("direct"), **{name: Method(name, 1) for name in LEARNERS}}
    counts = sorted({_SEVERAL_OBSERVATIONS, cell.experiment.observations} - {1})
    methods |= {f"{name}_{count}": Method(name, count) for count in counts for name in LEARNERS}
    methods["geometric_dense_joints"] = Method("geometric", 1, dense_joints=True)
    baselines = ["noise_floor", "one_observation_limit", "dlt"]
    if has_opencv():
        baselines += [f"pnp_{_SEVERAL_OBSERVATIONS}", "pnp"]
    methods |= {name: Method.named(name) for name in baselines}
    return methods | {method.name: method for method in added if method.name not in methods}


@dataclass(frozen=True)
class Table1:
    """`rows[method, direction]` is pooled over the set-ups of all seeds.

    A user's method has no row for a direction that its skill lacks.

    Attributes:
        observations, told: per method, what it got in each new set-up and what else it knew.
        notes: what a reader of the figures must know, such as refusals.
        doubts: reasons not to trust the table.
        featured: the methods that stand beside the paper's figures.
    """

    cell: Cell
    seeds: range
    rows: Mapping[tuple[str, str], Summary]
    observations: Mapping[str, int]
    told: Mapping[str, str]
    notes: tuple[str, ...]
    doubts: tuple[str, ...]
    featured: tuple[str, ...] = MAIN_METHODS

    @property
    def conditions(self) -> str:
        experiment, seeds = self.cell.experiment, self.seeds
        return (
            f"{counted(experiment.setups * len(seeds), 'new set-up')} of "
            f"{counted(experiment.points, 'point')}, "
            f"{self.cell.detection.source} pixels, {seeds_text(seeds)}"
        )

    def columns(self) -> dict[str, list[Any]]:
        """The columns of table1.csv."""
        return record_columns([self._record(*key) for key in self.rows])

    def beside_the_paper(self) -> Table:
        columns = (
            "Direction", "Method", "Obs.", "Paper (NRMS)", "Ours (NRMS)", "95% interval", "p95",
            "Along x, y, z", "Dropped",
        )  # fmt: skip
        rows = [
            (
                direction.replace("_", " ") if name == MAIN_METHODS[0] else "",
                name,
                str(self.observations[name]),
                _with_nrms(*paper, UNITS[direction], 1) if paper else "-",
                _with_nrms(row.mean, row.nrms, UNITS[direction], 2),
                interval(row.ci_low, row.ci_high),
                number(row.p95),
                ", ".join(number(size) for size in _xyz(row, direction)) or "-",
                str(row.dropped),
            )
            for direction in UNITS
            for name in self.featured
            if (name, direction) in self.rows
            for row, paper in [(self.rows[name, direction], PUBLISHED.get((name, direction)))]
        ]
        return Table(columns, rows, f"Table 1, mean errors: {self.conditions}.", (0, 1))

    def with_baselines(self) -> Table:
        columns = (
            "Method", "Obs.", "Position mm", "Pixels px", "Joints mm", "Dropped", "Refused",
            "Doubted", "Also told",
        )  # fmt: skip
        rows = [
            (
                name,
                str(count),
                *(number(self._mean(name, direction)) for direction in UNITS),
                *(str(figure) for figure in (row.dropped, row.refused, row.doubted)),
                self.told[name],
            )
            for name, count in self.observations.items()
            for row in [self.rows[name, TO_POSITION]]
        ]
        caption = (
            "All methods on the same points. Dropped counts points; refused and doubted, set-ups."
        )
        return Table(columns, rows, caption, (0, len(columns) - 1))

    def text(self) -> str:
        """What `psom reproduce` prints."""
        caveat = (
            "The paper's figures are from a real robot; a smaller error here is no better result."
        )
        tables = table_text(self.beside_the_paper()), table_text(self.with_baselines())
        return "\n\n".join([f"{tables[0]}\n{caveat}", tables[1], "\n".join(self.notes)]).strip()

    def _mean(self, name: str, direction: str) -> float:
        return self.rows[name, direction].mean if (name, direction) in self.rows else math.nan

    def _record(self, name: str, direction: str) -> dict[str, Any]:
        row, paper = self.rows[name, direction], PUBLISHED.get((name, direction), (None, None))
        axes = _xyz(row, direction) or (None, None, None)
        return {
            "method": name,
            "direction": direction,
            "mean": row.mean,
            "unit": UNITS[direction],
            "nrms": row.nrms,
            "ci_low": row.ci_low,
            "ci_high": row.ci_high,
            "points": row.points,
            "dropped": row.dropped,
            **dict(zip(("error_x_mm", "error_y_mm", "error_z_mm"), axes, strict=True)),
            "published_mean": paper[0],
            "published_nrms": paper[1],
            "observations": self.observations[name],
            "setups": len(row.setup_means),
            "refused_setups": row.refused,
            "doubted_setups": row.doubted,
            "told": self.told[name],
            "p95": row.p95,
            "coverage": row.coverage,
        }


def _xyz(row: Summary, direction: str) -> tuple[float, ...]:
    return () if direction == TO_PIXELS else row.axes


def _with_nrms(mean: float, nrms: float, unit: str, decimals: int) -> str:
    return f"{number(mean, decimals)} {unit} ({number(nrms, 3)})" if math.isfinite(mean) else "-"
