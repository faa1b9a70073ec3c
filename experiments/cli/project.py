"""`psom project`."""

from pathlib import Path
from typing import Annotated

import typer

from psom.experiments.cli import options


def project(
    model: options.Model,
    points: Annotated[Path, typer.Argument(metavar="POINTS", help="Rows of x, y, z.")],
    out: options.TableOutput = None,
    column: options.Columns = None,
    length_unit: options.LengthUnit = None,
    angle_unit: options.AngleUnit = None,
    pixel_origin: options.PixelOrigin = 0,
    rotation: options.Rotation = None,
) -> None:
    """Turn positions into each camera's pixels, as CSV.

    Each row gets a status: ok, or the reason to doubt it.
    """
    from psom.files import refuse_overwriting
    from psom.rig.locating.streaming import project_file

    refuse_overwriting([out], [model, points])
    reading = options.table_options(column, length_unit, angle_unit, pixel_origin, rotation)
    options.report_rows(project_file(options.load_calibration(model), points, out, reading))
