"""`psom detect`."""

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from psom.errors import InputError
from psom.experiments.cli.options import (
    AngleUnit,
    Columns,
    LengthUnit,
    Rotation,
    TableOutput,
    table_options,
)
from psom.files import refuse_overwriting

if TYPE_CHECKING:
    from psom.rig.images import Detected
    from psom.rig.recording import Recording


def detect(
    images: Annotated[
        list[Path], typer.Argument(metavar="IMAGES", help="Image files, or folders of them.")
    ],
    cameras: Annotated[
        str,
        typer.Option(
            "--cameras",
            "--camera",
            metavar="NAMES",
            help="Names for the columns, parted by commas. With several, each path must hold one.",
        ),
    ] = "",
    poses: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="The robot's poses, in order: write a whole recording."),
    ] = None,
    dark: Annotated[
        list[Path] | None,
        typer.Option(metavar="IMAGE", help="The view with the light off; one for each camera."),
    ] = None,
    look_for: Annotated[
        str | None,
        typer.Option(metavar="light|ball", help="The target.  [default: whichever moves about]"),
    ] = None,
    column: Columns = None,
    length_unit: LengthUnit = None,
    angle_unit: AngleUnit = None,
    rotation: Rotation = None,
    out: TableOutput = None,
) -> None:
    """Find the light or a ball in images, and write its pixels as CSV."""
    from psom.rig.detection.image_files import image_files
    from psom.rig.images import detect as detect_lights
    from psom.rig.tables.recordings import read_recording
    from psom.rig.tables.writing import write_table

    names = [name.strip() for name in cameras.split(",") if name.strip()]
    if poses and not names:
        raise InputError("--poses needs --cameras, such as --cameras left,right.")
    refuse_overwriting([out], [*image_files(images), *(dark or ()), poses])
    reading = table_options(column, length_unit, angle_unit, 0, rotation)
    robot = poses and read_recording(poses, reading, cameras={})
    found = detect_lights(images, names, dark or (), look_for, strict_order=poses is not None)
    write_table((_pose_columns(robot, found) if robot else {}) | _columns(found), out)

    statuses = Counter(status for each in found.statuses.values() for status in each)
    if blanks := [f"{count} {status}" for status, count in statuses.items() if status != "ok"]:
        is_open = not look_for and statuses.keys() & {"several lights", "unclear"}
        advice = " --dark or --look-for may settle it." if is_open else ""
        typer.echo(
            f"psom: of {statuses.total()}, left blank: {', '.join(blanks)}.{advice}", err=True
        )


def _columns(found: "Detected") -> dict[str, Any]:
    columns: dict[str, Any] = {"image": found.names}
    for camera, pixels in found.pixels.items():
        values = {"u": pixels[:, 0], "v": pixels[:, 1], "status": found.statuses[camera]}
        columns |= {f"{camera}_{key}" if camera else key: each for key, each in values.items()}
    return columns


def _pose_columns(robot: "Recording", found: "Detected") -> dict[str, Any]:
    from psom.rig.tables.recordings import recording_columns

    if len(robot) != len(found.names):
        raise InputError(
            f"{robot.source} has {len(robot)} poses, but the images make {len(found.names)} rows."
        )
    return recording_columns(robot)
