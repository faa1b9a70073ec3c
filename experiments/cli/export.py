"""`psom export`."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from psom.errors import InputError
from psom.experiments.cli import options
from psom.wording import length_text

if TYPE_CHECKING:
    from psom.rig.exporting import Export

_FRAMES = """\
OpenCV (mm) and Open3D (m) take the robot's frame, or a wrist camera's flange, to the camera.
ROS's transforms go the other way, in m."""


def export(
    model: options.Model,
    out: Annotated[Path, typer.Option("--out", "-o", metavar="DIR", help="The files' folder.")],
    image_size: Annotated[
        tuple[int, int] | None,
        typer.Option(metavar="W H", help="The images' width and height in pixels, for ROS."),
    ] = None,
    robot_frame: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="What ROS calls the frame of your positions, such as base_link, or base for a UR "
            "controller's. The launch files need it for fixed cameras.",
        ),
    ] = None,
    flange_frame: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="What ROS calls the frame whose poses you recorded, such as tool0. The launch "
            "files need it for wrist cameras.",
        ),
    ] = None,
    camera_size: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=WxH", help="One camera's own image size. May be repeated."),
    ] = None,
    tf_static: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="An echo of /tf_static, or the file from `unpack`."),
    ] = None,
    optical_frame: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME=FRAME",
            help="A camera's frame in --tf-static. Its pose is then published to the driver's "
            "root frame. May be repeated.",
        ),
    ] = None,
    driver_frame: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME=FRAME",
            help="That root frame, unless it is called as camera_link is. May be repeated.",
        ),
    ] = None,
    as_json: options.AsJson = False,
) -> None:
    """Write the cameras' intrinsics and poses for OpenCV, ROS and Open3D.

    Says how much accuracy they lose against the model.
    """
    from psom import rig

    sizes = _matches(camera_size, r"(.+)=(\d{1,9})[xX](\d{1,9})", "--camera-size", "left=1280x720")
    frames = _matches(optical_frame, r"(.+)=(.+)", "--optical-frame", "left=camera_optical_frame")
    roots = _matches(driver_frame, r"(.+)=(.+)", "--driver-frame", "left=camera_base")
    result = rig.export(
        options.load_calibration(model),
        out,
        image_size,
        robot_frame,
        keep=model,
        flange_frame=flange_frame,
        camera_sizes={name: (int(width), int(height)) for name, width, height in sizes},
        tf_static=tf_static,
        optical_frames=dict(frames),
        driver_frames=dict(roots),
    )
    if as_json:
        figures = {key: value for key, value in vars(result).items() if key != "cameras"}
        options.print_json(figures | {"files": [str(path) for path in result.files]})
    else:
        typer.echo(_text(result))
    options.report_notes(result.notes)
    options.report_doubts(result.doubts)


def _matches(given: list[str] | None, form: str, flag: str, example: str) -> Iterator[Any]:
    for text in given or ():
        if not (match := re.fullmatch(form, text)):
            raise InputError(f"{flag} takes a value such as {example}, not {text!r}.")
        yield match.groups()


def _text(result: "Export") -> str:
    pixels = ", ".join(f"{name} {loss:.2f} px" for name, loss in result.loss_px.items())
    return "\n".join(
        [
            *(f"Wrote {path}" for path in result.files),
            _FRAMES,
            f"Accuracy lost against the model: {length_text(result.loss_mm)} on average, "
            f"{length_text(result.worst_mm)} at worst{f' ({pixels})' * bool(pixels)}.",
        ]
    )
