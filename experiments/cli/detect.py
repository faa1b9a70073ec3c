"""`psom detect`."""

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from psom.errors import InputError
from psom.experiments.cli.options import AngleUnit, Columns, LengthUnit, TableOutput, table_options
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
    column: Columns = None,
    length_unit: LengthUnit = None,
    angle_unit: AngleUnit = None,
    out: TableOutput = None,
) -> None:
    """Find the light in images, and write its pixels as CSV."""
    from psom.rig.detection.image_files import image_files
    from psom.rig.images import detect as detect_lights
    from psom.rig.tables.recordings import read_recording
    from psom.rig.tables.writing import write_table

    names = [name.strip() for name in cameras.split(",") if name.strip()]
    if poses and not names:
        raise InputError("--poses needs --cameras, such as --cameras left,right.")
    files = image_files(images)
    refuse_overwriting([out], [*files, *(dark or ()), poses])
    robot = poses and read_recording(poses, table_options(column, length_unit, angle_unit, 0))
    found = detect_lights(files, names, dark or ())
    write_table((_pose_columns(robot, found) if robot else {}) | _columns(found), out)

    statuses = Counter(status for each in found.statuses.values() for status in each)
    if blanks := [f"{count} {status}" for status, count in statuses.items() if status != "ok"]:
        typer.echo(f"psom: of {statuses.total()}, left blank: {', '.join(blanks)}.", err=True)


def _columns(found: "Detected") -> dict[str, Any]:
    columns: dict[str, Any] = {"image": found.names}
    for camera, pixels in found.pixels.items():
        values = {"u": pixels[:, 0], "v": pixels[:, 1], "status": found.statuses[camera]}
        columns |= {f"{camera}_{key}" if camera else key: each for key, each in values.items()}
    return columns


def _pose_columns(robot: "Recording", found: "Detected") -> dict[str, Any]:
    from psom.rig.tables.writing import joint_columns, position_columns

    if len(robot) != len(found.names):
        raise InputError(
            f"{robot.source} has {len(robot)} poses, but the images make {len(found.names)} rows."
        )
    labels = {"setup": robot.setup} if (robot.setup != "").any() else {}
    return labels | position_columns(robot.position_mm) | joint_columns(robot.joints_deg)
