"""`psom detect`."""

from collections import Counter
from pathlib import Path
from typing import Annotated

import typer

from psom.errors import InputError
from psom.experiments.cli.options import (
    AngleUnit,
    Columns,
    LengthUnit,
    Rotation,
    TableOutput,
    report_doubts,
    table_options,
)
from psom.files import refuse_overwriting


def detect(
    images: Annotated[
        list[Path], typer.Argument(metavar="IMAGES", help="Images, folders of them, or videos.")
    ],
    board: Annotated[
        list[str] | None,
        typer.Option(
            metavar="[CAMERA=]BOARD",
            help="Find this board, as in charuco:7x5:30, chessboard:9x6:20, dots:7x5:20, "
            "aruco:40:4x4_50:id=9 or apriltag:50:id=0. See `psom board --help`.",
        ),
    ] = None,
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
        typer.Option(
            metavar="FILE", help="The robot's poses, or their folder: write a whole recording."
        ),
    ] = None,
    dark: Annotated[
        list[Path] | None,
        typer.Option(metavar="IMAGE", help="The view with the light off; one for each camera."),
    ] = None,
    depth: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME=FOLDER",
            help="A camera's 16-bit depth images in mm, named like its colour ones. "
            "May be repeated.",
        ),
    ] = None,
    look_for: Annotated[
        str | None,
        typer.Option(metavar="light|ball", help="The target.  [default: whichever moves about]"),
    ] = None,
    every: Annotated[int, typer.Option(metavar="N", help="Take every N-th frame of a video.")] = 1,
    start_s: Annotated[
        list[float] | None,
        typer.Option(help="The robot's time at a video's first frame; one, or one per camera."),
    ] = None,
    column: Columns = None,
    length_unit: LengthUnit = None,
    angle_unit: AngleUnit = None,
    rotation: Rotation = None,
    out: TableOutput = None,
) -> None:
    """Find a board, a light or a ball in images, and write its pixels as CSV."""
    from psom import rig
    from psom.rig.detection.image_files import image_files
    from psom.rig.io.tables.writing import write_table

    names = [name.strip() for name in cameras.split(",") if name.strip()]
    if poses and not names and not board:
        raise InputError("--poses needs --cameras, such as --cameras left,right.")
    folders = dict(each.partition("=")[::2] if "=" in each else ("", each) for each in depth or ())
    if len(folders) < len(depth or ()) or not all(folders.values()):
        raise InputError("--depth takes NAME=FOLDER, such as left=left_depth, once a camera.")
    refuse_overwriting([out], [*image_files([*images, *folders.values()]), *(dark or ()), poses])
    boards: dict[str, str] = {}
    for text in board or ():
        name, _, own = text.partition("=") if "=" in text.split(":")[0] else ("", "", text)
        if boards.setdefault(name, own) != own:
            raise InputError("A camera follows one board. Name each, as in --board left=BOARD.")
    found = rig.detect(
        images,
        names,
        dark or (),
        look_for,
        board=boards,
        poses=poses,
        options=table_options(column, length_unit, angle_unit, 0, rotation),
        every=every,
        start_s=start_s or (),
        depth=folders,
    )
    write_table(found.columns(), out)

    statuses = Counter(status for each in found.statuses.values() for status in each)
    if blanks := [f"{count} {status}" for status, count in statuses.items() if status != "ok"]:
        is_open = not look_for and statuses.keys() & {"several lights", "unclear"}
        advice = " --dark or --look-for may settle it." if is_open else ""
        if not board and "ok" not in statuses:
            advice += " For a board, give --board."
        typer.echo(
            f"psom: of {statuses.total()}, left blank: {', '.join(blanks)}.{advice}", err=True
        )
    report_doubts(found.doubts)
