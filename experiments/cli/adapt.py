"""`psom adapt`."""

from pathlib import Path
from typing import Annotated

import typer

from psom.experiments.cli import options
from psom.wording import counted, length_text


def adapt(
    model: options.Model,
    observations: options.Observations,
    out: Annotated[Path, typer.Option("--out", "-o", metavar="NEW", help="The adapted model.")],
    aimed: Annotated[
        bool,
        typer.Option(
            "--aimed",
            help="You vouch that the tripods were kept within the tolerances that `fit` printed, "
            "and that the light is where the rows say. Observations too few to check that are then "
            "no doubt.",
        ),
    ] = False,
    target_untouched: Annotated[
        bool,
        typer.Option(
            "--target-untouched",
            help="You vouch that the board, tag or light has not been moved or remounted since the "
            "model was made. Without this, a look that nothing checks is a doubt.",
        ),
    ] = False,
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
    """Recalibrate moved cameras from one look at a board or at the arm, or from a light.

    It tells how far each camera and the target moved. Blank pixels leave a camera as it was.
    Exits with 1 if the result must not be trusted, and
    names the best pose or point to observe next.
    """
    from psom import load, rig, save
    from psom.experiments.fitting.summary import about_the_tool
    from psom.files import refuse_overwriting
    from psom.rig.calibration import adaptable
    from psom.rig.model.frames import Frames

    refuse_overwriting([out], [model, observations, poses, robot])
    sources = options.image_sources(images, [out])
    reading = options.table_options(column, length_unit, angle_unit, pixel_origin, rotation)
    earlier = adaptable(load(model), str(model))
    rows = options.observed_rows(observations, reading, earlier, poses, bool(sources))
    result = rig.adapt(
        earlier, rows, aimed=aimed, target_untouched=target_untouched, images=sources, robot=robot
    )
    save(result, out)
    if as_json:
        fields = (
            "expected_mm",
            "expected_with_tool_mm",
            "expected_joints_mm",
            "method",
            "next_mm",
            "next_pose",
            "doubts",
            "notes",
        )
        targets = result.target_moves.items()
        found = {
            "lag_ms": dict(result.lag_ms),
            "moves": {name: move._asdict() for name, move in result.moves.items()},
            "target_moves": {
                ("tool", "room")[in_room]: move._asdict() for in_room, move in targets
            },
        }
        options.print_json({name: getattr(result, name) for name in fields} | found)
    else:
        looks = len(Frames.of((sources and result.observations) or rows))
        typer.echo(
            f"Adapted the {result.method} model from "
            f"{counted(looks, 'look' if result.hand_eye else 'observation')}. "
            f"Expected error: {length_text(result.expected_mm)}.{about_the_tool(result)}"
        )
    options.report_notes(result.notes)
    options.report_doubts(result.doubts)
