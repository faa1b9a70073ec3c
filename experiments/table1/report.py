"""The files that `psom reproduce` writes."""

from collections.abc import Sequence
from pathlib import Path

from psom.experiments.report.exhibit import Exhibit, write_exhibits
from psom.experiments.report.page import Answer, Block, Heading, Table, Text, write_page
from psom.experiments.report.wording import number, settings_table
from psom.experiments.sweep.plan_view import plan_view
from psom.experiments.table1.sensitivity_figures import Sensitivity
from psom.experiments.table1.table import MAIN_METHODS, PUBLISHED, Table1
from psom.experiments.trials.scoring import TO_POSITION
from psom.experiments.trials.testing_area import AS_TRAINED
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
_EXPERIMENT = (
    "A robot moves a small light through a box, and cameras on tripods see it. A method must turn "
    "the light's pixels into its position, and back. A set-up is one placement of the tripods. For "
    "training, the light visits a grid of positions in each of a grid of set-ups. Then the tripods "
    "go to new places, each aimed at the same landmark. A method may observe the light at a few "
    "known positions there, and is tested on others."
)
_METHODS = {
    "direct": "The paper's baseline. It observes the whole grid again, and interpolates it with a "
    "Parameterized Self-Organizing Map (PSOM), a polynomial that works in any direction.",
    "meta": "The paper's method. A second PSOM, the Meta-PSOM, has learned how the first one's "
    "weights vary with the tripod's place. One observation picks the place, and so the weights.",
    "geometric": "Ours. It learns each camera's intrinsics, and that its height and aim stay the "
    "same. One observation then fixes the rest of its pose.",
    "noise_floor": "It is told the true cameras, so only the detections' noise is left.",
    "one_observation_limit": "It is told all that geometric must learn, and has one observation.",
    "dlt": "The direct linear transform: a linear camera model, fitted to the observations.",
    "pnp": "Perspective-n-point, by OpenCV: each camera's pose, given its true intrinsics.",
}
_VARIANTS = (
    "A number after a name is how many observations it gets. With `dense_joints`, the joints were "
    "recorded on a finer grid."
)
_PAPER = (
    "J. Walter and H. Ritter. Investment Learning with Hierarchical PSOMs. Advances in Neural "
    "Information Processing Systems 8 (NIPS 1995), pp. 570-576."
)
_BOOK = "J. Walter. Rapid Learning in Robotics. 1996."


def write_results(
    out: Path,
    table: Table1,
    bars: Exhibit,
    arrows: Sequence[Exhibit],
    sensitivity: Sensitivity,
    further: Sequence[Table],
) -> None:
    plan = plan_view(None, table.cell, AS_TRAINED, None)
    blocks: list[Block] = [
        Answer(_answer(table), [*table.doubts, *_about_added(table), _CAVEAT]),
        Heading("The experiment"),
        Text(_EXPERIMENT),
        plan.picture,
        Table(("Method", "What it does"), _methods(table), text_columns=(0, 1)),
        Heading("Table 1"),
        table.beside_the_paper(),
        Text(_DEFINITIONS),
        Heading("Baselines and variants"),
        Text(_VARIANTS),
        table.with_baselines(),
        *map(Text, table.notes),
        bars.picture,
        Heading("Where the errors lie"),
        *(exhibit.picture for exhibit in arrows),
        Heading("What the error depends on"),
        Text(f"Pixels to position: {sensitivity.conditions}. The numbers are in sensitivity.csv."),
        *(exhibit.picture for exhibit in sensitivity.exhibits),
    ]
    if further:
        blocks += [Heading("Further tables"), *further]
    blocks += [
        Heading("Settings"),
        settings_table(
            table.cell, "Stated by the paper, derived from its figures, assumed, or changed by you."
        ),
        Heading("Sources"),
        *map(Text, [_PAPER, _BOOK] if further else [_PAPER]),
    ]
    write_table(table.columns(), out / "table1.csv", decimals=5)
    write_table(sensitivity.columns, out / "sensitivity.csv")
    write_exhibits([plan, bars, *arrows, *sensitivity.exhibits], out / "figures")
    write_page(out / "report.html", "Investment learning with hierarchical PSOMs: Table 1", blocks)


def _methods(table: Table1) -> list[tuple[str, str]]:
    return [(name, text) for name, text in _METHODS.items() if name in table.observations]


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
