"""`psom locate`."""

from pathlib import Path
from typing import Annotated

import typer

from psom.experiments.cli import options


def locate(
    model: options.Model,
    pixels: Annotated[Path, typer.Argument(metavar="PIXELS", help="Rows of each camera's u, v.")],
    out: options.TableOutput = None,
    z_mm: Annotated[
        float | None,
        typer.Option(
            "--z-mm",
            metavar="Z",
            help="The level that the points lie on; it lets a lone camera without depth locate.",
        ),
    ] = None,
    column: options.Columns = None,
    length_unit: options.LengthUnit = None,
    angle_unit: options.AngleUnit = None,
    pixel_origin: options.PixelOrigin = 0,
    rotation: options.Rotation = None,
) -> None:
    """Turn pixels into positions and joints, as CSV.

    Each row gets a status: ok, or the reason to doubt it. Exits with 1 if the rows as a whole show
    that the model no longer fits the cameras.
    """
    from psom.files import refuse_overwriting
    from psom.rig.locating.streaming import locate_file

    refuse_overwriting([out], [model, pixels])
    reading = options.table_options(column, length_unit, angle_unit, pixel_origin, rotation)
    options.report_rows(locate_file(options.load_calibration(model), pixels, out, reading, z_mm))
