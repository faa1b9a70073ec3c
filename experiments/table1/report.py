"""The files that `psom reproduce` writes."""

from collections.abc import Sequence
from pathlib import Path

from psom.experiments.report.exhibit import Exhibit, write_exhibits
from psom.experiments.report.page import Answer, Block, Heading, Text, write_page
from psom.experiments.report.wording import number, settings_table
from psom.experiments.table1.sensitivity_figures import Sensitivity
from psom.experiments.table1.table import MAIN_METHODS, PUBLISHED, Table1
from psom.experiments.trials.scoring import TO_POSITION
from psom.rig.io.tables.writing import write_table
from psom.wording import counted

_CAVEAT = (
    "Walter and Ritter (1995) measured a real robot with real cameras. This is a simulation in "
    "which many settings are assumed, so a smaller error is not a better result than theirs."
)
_DEFINITIONS = (
    "Errors are Euclidean; the pixel error spans all cameras' coordinates, and the joint error is "
    "how far the arm really ends up from its target. NRMS is the RMS error over the RMS distance "
    "of the true values from their mean. Errors along x, y and z are mean absolute values in mm. "
    "Intervals are Student's, over set-ups."
)


def write_results(
    out: Path, table: Table1, bars: Exhibit, arrows: Sequence[Exhibit], sensitivity: Sensitivity
) -> None:
    blocks: list[Block] = [
        Answer(_answer(table), [*table.doubts, *_about_added(table), _CAVEAT]),
        Heading("Table 1"),
        table.beside_the_paper(),
        Text(_DEFINITIONS),
        Heading("Baselines and variants"),
        table.with_baselines(),
        *map(Text, table.notes),
        bars.picture,
        Heading("Where the errors lie"),
        *(exhibit.picture for exhibit in arrows),
        Heading("What the error depends on"),
        Text(f"Pixels to position: {sensitivity.conditions}. The numbers are in sensitivity.csv."),
        *(exhibit.picture for exhibit in sensitivity.exhibits),
        Heading("Settings"),
        settings_table(
            table.cell, "Stated by the paper, derived from its figures, assumed, or changed by you."
        ),
    ]
    write_table(table.columns(), out / "table1.csv", decimals=5)
    write_table(sensitivity.columns, out / "sensitivity.csv")
    write_exhibits([bars, *arrows, *sensitivity.exhibits], out / "figures")
    write_page(out / "report.html", "Investment learning with hierarchical PSOMs: Table 1", blocks)


def _about_added(table: Table1) -> list[str]:
    return [
        f"{name} gives {number(row.mean)} mm from {counted(count, 'observation')}."
        for name, count in table.observations.items()
        if name in table.featured[len(MAIN_METHODS) :]
        and (row := table.rows[name, TO_POSITION]).points
    ]


def _answer(table: Table1) -> str:
    if table.doubts:
        return "These figures must not be trusted."
    direct, meta, geometric = (
        number(table.rows[name, TO_POSITION].mean) for name in ("direct", "meta", "geometric")
    )
    return (
        f"After the cameras move, one observation locates a point to {meta} mm with the Meta-PSOM "
        f"(paper: {PUBLISHED['meta', TO_POSITION][0]} mm) and to {geometric} mm with the geometric "
        f"learner. Learning afresh from {table.observations['direct']} gives {direct} mm "
        f"(paper: {PUBLISHED['direct', TO_POSITION][0]} mm)."
    )
