"""Options and kinds of output that several commands share."""

import json
import math
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from psom.errors import InputError
from psom.wording import counted

if TYPE_CHECKING:
    from psom.rig.calibration import Calibration, Investment
    from psom.rig.io.tables.options import TableOptions
    from psom.rig.locating.streaming import Summary
    from psom.rig.recording import Recording

Columns = Annotated[
    list[str] | None,
    typer.Option(
        "--column",
        metavar="OLD=NEW",
        help="Rename a column, as in 'field.x=x_m' or 'pt1_cam*_X=cam*_u'; 'OLD=' drops it. "
        "May be repeated.",
    ),
]
LengthUnit = Annotated[
    str | None,
    typer.Option("--length-unit", metavar="m|cm|mm", help="For lengths whose names have no unit."),
]
AngleUnit = Annotated[
    str | None,
    typer.Option("--angle-unit", metavar="rad|deg", help="For angles whose names have no unit."),
]
PixelOrigin = Annotated[
    float,
    typer.Option("--pixel-origin", metavar="0|0.5|1", help="The centre of the top-left pixel."),
]
Rotation = Annotated[
    str | None,
    typer.Option(
        "--rotation",
        metavar="MAKER|rotvec|xyz|...",
        help="What three angles mean: as from kuka, fanuc, abb, yaskawa, mitsubishi, kawasaki, "
        "doosan or ur; a rotation vector; or an Euler order as SciPy spells it.",
    ),
]
Poses = Annotated[
    Path | None,
    typer.Option(
        "--poses", metavar="FILE", help="The robot's log, or a folder with a file for each pose."
    ),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
Model = Annotated[Path, typer.Argument(metavar="MODEL", help="A file from `fit` or `adapt`.")]
Observations = Annotated[
    Path, typer.Argument(metavar="OBSERVATIONS", help="Rows of a position with its pixels.")
]
TableOutput = Annotated[
    Path | None,
    typer.Option("--out", "-o", metavar="FILE", help="Write the CSV here, not to stdout."),
]
Images = Annotated[
    list[str] | None,
    typer.Option(
        metavar="NAME=FOLDER_OR_VIDEO",
        help="A fixed camera's photographs of the arm, paired with the table's poses. May be "
        "repeated.",
    ),
]
Robot = Annotated[
    Path | None,
    typer.Option(
        metavar="URDF", help="The arm with its meshes. A model keeps it once it is given."
    ),
]


def image_sources(images: list[str] | None, outputs: list[Path | None]) -> dict[str, str]:
    """By camera. None of them may be among the outputs."""
    from psom.files import refuse_overwriting

    sources = dict(each.partition("=")[::2] for each in images or ())
    if len(sources) < len(images or ()) or not all([*sources, *sources.values()]):
        raise InputError(
            "--images takes NAME=FOLDER_OR_VIDEO, such as left=left.mp4, once a camera."
        )
    refuse_overwriting(outputs, [*sources.values()])
    if folders := [at for at in sources.values() if Path(at).is_dir()]:
        from psom.rig.detection.image_files import image_files

        refuse_overwriting(outputs, [*image_files(folders)])
    return sources


def observed_rows(
    path: Path,
    reading: "TableOptions",
    model: "Calibration | Investment",
    poses: Path | None,
    with_images: bool,
) -> "Recording":
    """Beside photographs of the arm, the table needs no pixel columns."""
    from psom.rig.calibration import camera_sizes
    from psom.rig.io.tables.recordings import read_recording

    if with_images:
        rows = read_recording(path, reading, poses=poses)
        if {*rows.cameras} <= camera_sizes(model).keys():
            return rows
    return read_recording(path, reading, camera_sizes(model), poses)


def table_options(
    column: list[str] | None,
    length_unit: str | None,
    angle_unit: str | None,
    pixel_origin: float,
    rotation: str | None = None,
) -> "TableOptions":
    from psom.rig.io.tables.options import TableOptions

    columns = {}
    for rule in column or ():
        old, equals, new = rule.rpartition("=")
        if not equals:
            raise InputError(f"--column takes OLD=NEW, such as 'field.x=x_m', not {rule!r}.")
        columns[old.strip()] = new.strip()
    length_unit, angle_unit = (unit and unit.lower() for unit in (length_unit, angle_unit))
    return TableOptions(columns, length_unit, angle_unit, pixel_origin, rotation)


def load_calibration(path: Path) -> "Calibration":
    """The model of one set-up in a file, or an error that says what the file holds instead."""
    from psom.models import load
    from psom.rig.calibration import PLAIN, as_calibration

    calibration = as_calibration(load(path), str(path))
    if calibration.method == PLAIN:
        report_notes(
            [f"{path} is a plain PSOM, read as mm, degrees and pixels with 1 px of noise."]
        )
    return calibration


def print_json(result: dict[str, Any]) -> None:
    """Print strict JSON: arrays become lists, and NaN and infinity become null."""
    print(json.dumps(_plain(result), indent=2))


def _plain(value: Any) -> Any:
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def report_notes(notes: Iterable[str]) -> None:
    for note in notes:
        typer.echo(note, err=True)


def report_doubts(doubts: Iterable[str]) -> None:
    """Print each reason not to trust the result, and exit with 1 if there is any."""
    reasons = list(doubts)
    report_notes(f"psom: {reason}" for reason in reasons)
    if reasons:
        raise typer.Exit(1)


def report_rows(summary: "Summary") -> None:
    """Count the rows by status unless all are ok, then report the doubts."""
    if set(summary.counts) != {"ok"}:
        counts = ", ".join(f"{count:,} {status}" for status, count in summary.counts.items())
        report_notes([f"{counted(sum(summary.counts.values()), 'row')}: {counts}."])
    report_doubts(summary.doubts)
