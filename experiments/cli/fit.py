"""`psom fit`."""

from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from psom.errors import InputError
from psom.experiments.cli import options
from psom.files import refuse_overwriting, replacing

if TYPE_CHECKING:
    from psom.rig.fitting.pipeline import Fit


def fit(
    recording: Annotated[
        Path, typer.Argument(metavar="RECORDING", help="Rows of a robot pose with its pixels.")
    ],
    out: Annotated[Path, typer.Option("--out", "-o", metavar="MODEL", help="The file to write.")],
    method: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="For a light in one set-up: regularised or direct. "
            "In several: geometric or meta.  "
            "[default: chosen on held-out data]",
        ),
    ] = None,
    wrist: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="A camera that rides on the flange. May be repeated."),
    ] = None,
    lens: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME=FILE",
            help="A camera's lens, from ROS, OpenCV, Kalibr or RealSense. May be repeated.",
        ),
    ] = None,
    target_mm: Annotated[
        tuple[float, float, float] | None,
        typer.Option(
            "--target-mm",
            metavar="X Y Z",
            help="Where you measured the target's origin to be, with nan for what you did not: in "
            "the flange's frame for fixed cameras, and in the base frame for wrist cameras. An arm "
            "that cannot tilt needs it along its axis.",
        ),
    ] = None,
    report: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write an HTML page of the residuals.")
    ] = None,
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
    """Learn a model from flange poses with a target, from a light, or from images of the arm."""
    from psom.rig.io.tables.recordings import read_recording

    lenses = dict(each.partition("=")[::2] for each in lens or ())
    for name in (name for name, path in lenses.items() if not path):
        raise InputError(f"--lens takes NAME=FILE, such as left=left.yaml, not {name!r}.")
    refuse_overwriting([out, report], [recording, poses, robot, *lenses.values()])
    sources = options.image_sources(images, [out, report])
    if report is not None and report.resolve() == out.resolve():
        raise InputError(f"{out} cannot be both the model and the report.")
    reading = options.table_options(column, length_unit, angle_unit, pixel_origin, rotation)
    rows = read_recording(recording, reading, poses=poses)

    from psom.experiments.fitting.summary import as_data
    from psom.models import save
    from psom.rig.fitting.pipeline import fit as fit_recording

    result = fit_recording(
        rows,
        method and method.lower(),
        wrist=wrist or (),
        lenses=lenses,
        target_mm=target_mm,
        images=sources,
        robot=robot,
    )
    with ExitStack() as unless_saving_fails:
        if report is not None:
            from psom.experiments.fitting.report import write_report

            write_report(result, unless_saving_fails.enter_context(replacing(report)))
        save(result.model, out)
    _tell_about_rows(result)
    if as_json:
        options.print_json(as_data(result))
    else:
        _print_result(result)
    typer.echo(f"Wrote {out}" + (f" and {report}." if report else "."), err=True)
    options.report_doubts(result.doubts)


def _tell_about_rows(result: "Fit") -> None:
    from psom.experiments.fitting.summary import set_aside_groups

    for lines, camera, reason in set_aside_groups(result):
        typer.echo(f"Set aside {lines}{camera and ', '}{camera}: {reason}.", err=True)
    options.report_notes(result.notes)


def _print_result(result: "Fit") -> None:
    from psom.experiments.fitting.summary import accuracy, headline

    worst = [f"  {row}" for row in result.worst_rows]
    print(headline(result), *accuracy(result), "Worst rows:", *worst, *result.model.notes, sep="\n")
