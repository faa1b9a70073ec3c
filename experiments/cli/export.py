"""`psom export`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from psom.experiments.cli import options
from psom.wording import length_text

if TYPE_CHECKING:
    from psom.rig.exporting import Export

_FRAMES = """\
OpenCV: rvec and tvec take the robot's frame to the camera's, in mm.
ROS: the transforms take each camera's optical frame to the robot's, in m."""


def export(
    model: options.Model,
    out: Annotated[Path, typer.Option("--out", "-o", metavar="DIR", help="The files' folder.")],
    image_size: Annotated[
        tuple[int, int] | None,
        typer.Option(metavar="W H", help="The images' width and height in pixels, for ROS."),
    ] = None,
    robot_frame: Annotated[
        str, typer.Option(metavar="NAME", help="What ROS calls the frame of your positions.")
    ] = "base_link",
    as_json: options.AsJson = False,
) -> None:
    """Write the cameras' intrinsics and poses for OpenCV and ROS.

    Says how much accuracy they lose against the model.
    """
    from psom import rig

    result = rig.export(options.load_calibration(model), out, image_size, robot_frame, keep=model)
    if as_json:
        figures = {key: value for key, value in vars(result).items() if key != "cameras"}
        options.print_json(figures | {"files": [str(path) for path in result.files]})
    else:
        typer.echo(_text(result))
    options.report_notes(result.notes)
    options.report_doubts(result.doubts)


def _text(result: "Export") -> str:
    pixels = ", ".join(f"{name} {loss:.2f} px" for name, loss in result.loss_px.items())
    return "\n".join(
        [
            *(f"Wrote {path}" for path in result.files),
            _FRAMES,
            f"Accuracy lost against the model: {length_text(result.loss_mm)} on average, "
            f"{length_text(result.worst_mm)} at worst ({pixels}).",
        ]
    )
