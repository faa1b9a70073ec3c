"""Running a further table, and showing it beside the published figures."""

import math
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from psom.errors import unknown_name
from psom.experiments.further.kinematics import node_counts, six_joints
from psom.experiments.further.planar import one_camera
from psom.experiments.further.row import Row
from psom.experiments.report.page import Table
from psom.files import PathLike
from psom.rig.io.tables.writing import record_columns, write_table


class _Further(NamedTuple):
    rows: Callable[[int], Iterator[Row]]
    title: str
    assumed: str


TABLES = {
    "8.2": _Further(
        six_joints,
        "six-joint inverse kinematics from 3^6 poses",
        "the arm's link lengths and joint ranges",
    ),
    "8.3": _Further(
        node_counts,
        "three joints, by node count and spacing; local uses 3x3x3 sub-grids",
        "the arm's link lengths and joint ranges; no tool, and the wrist fixed mid-range",
    ),
    "9.2": _Further(
        one_camera,
        "one camera over a table; direct has 9 observations, the others 1",
        "the lens, the noise, a 30 x 40 cm area and a 1 m wide camera grid, as in Table 1.\n"
        "The published figures are from a real robot and ours from a simulation",
    ),
}


def reproduce_further(name: str, out: PathLike, seed: int = 0) -> Table:
    """Run table "8.2", "8.3" or "9.2", write its CSV into `out`, and return it for display."""
    if name not in TABLES:
        raise unknown_name("table", name, TABLES)
    further = TABLES[name]
    rows = list(further.rows(seed))
    columns = record_columns([row._asdict() for row in rows])
    write_table(columns, Path(out, f"table{name.replace('.', '_')}.csv"))
    return Table(
        ["method", "case", "published", "ours", "95% interval", "dropped"],
        [_cells(row) for row in rows],
        f"Table {name} of Walter (1996): {further.title}.\nAssumed: {further.assumed}.",
        text_columns=(0, 1),
    )


def _cells(row: Row) -> list[str]:
    return [
        row.method,
        row.case.replace("_", " "),
        "" if math.isnan(row.published) else f"{row.published:g} {row.unit}",
        f"{row.mean:#.3g} {row.unit}",
        f"{row.ci_low:#.3g} to {row.ci_high:#.3g}",
        f"{row.dropped} of {row.points + row.dropped}",
    ]
