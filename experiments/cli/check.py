"""`psom check`."""

import math
from typing import TYPE_CHECKING, Annotated

import typer

from psom.experiments.cli import options
from psom.wording import counted, length_text

if TYPE_CHECKING:
    from psom.rig.updating.checking import Check


def check(
    model: options.Model,
    observations: options.Observations,
    tolerance: Annotated[
        float,
        typer.Option(
            metavar="MM", help="The largest mean error, or shift of a camera's view, that passes."
        ),
    ],
    images: options.Images = None,
    robot: options.Robot = None,
    as_json: options.AsJson = False,
    column: options.Columns = None,
    length_unit: options.LengthUnit = None,
    angle_unit: options.AngleUnit = None,
    pixel_origin: options.PixelOrigin = 0,
    rotation: options.Rotation = None,
    poses: options.Poses = None,
) -> None:
    """Is the model still right, and which camera moved?

    Give fresh observations, not those that it was adapted from. Exits with 1 if it fails.
    """
    from psom import rig

    reading = options.table_options(column, length_unit, angle_unit, pixel_origin, rotation)
    calibration = options.load_calibration(model)
    sources = options.image_sources(images, [])
    rows = options.observed_rows(observations, reading, calibration, poses, bool(sources))
    result = rig.check(calibration, rows, tolerance, images=sources, robot=robot)
    if as_json:
        cameras = {name: camera._asdict() for name, camera in result.cameras.items()}
        options.print_json(vars(result) | {"cameras": cameras, "moved": result.moved})
    else:
        typer.echo(_text(result))
    earlier = [f"The model came with a doubt: {doubt}" for doubt in calibration.doubts]
    options.report_notes([*result.notes, *earlier])
    raise typer.Exit(0 if result.passed else 1)


def _text(result: "Check") -> str:
    count = int((result.errors_mm >= 0).sum()) or len(result.errors_mm)
    lines = [
        f"{'PASS' if result.passed else 'FAIL'}: mean error {length_text(result.mean_mm)} over "
        f"{counted(count, 'observation')}; the tolerance is {result.tolerance_mm:g} mm."
    ]
    if count > 1 and result.worst_line:
        lines.append(f"Worst: {length_text(result.worst_mm)} on line {result.worst_line}.")
    if not math.isnan(result.joints_mm):
        lines.append(f"Joints: mean error {length_text(result.joints_mm)}.")
    for name in result.moved:
        camera = result.cameras[name]
        pixels = "" if math.isnan(camera.miss_px) else f"{camera.miss_px:.1f} px or "
        lines.append(f"Moved: {name}, off by {pixels}{length_text(camera.miss_mm)}.")
    return "\n".join(lines)
