"""`psom plan`."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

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
from psom.wording import point_text

if TYPE_CHECKING:
    from psom.rig.planning import Plan, PosePlan

Triple = tuple[float, float, float]

_EXAMPLE_CENTRE_MM = (725.0, 0.0, 572.0)
_EXAMPLE_BOARD_MM = (550.0, 0.0, 0.0)
_FOR_LATTICES = ("nodes", "joint_nodes", "tripod_nodes", "depth")
_FOR_POSES = ("tilt_deg", "tool_mm", "rotation", "column", "length_unit", "angle_unit")
_KEEP = """\
The places need only be rough, but keep them near a grid, and check that the arm clears them.
Whenever a tripod moves, now or later, keep the same:
  - the lens: zoom, focus and resolution
  - the tripod's height, and the camera's twist about its line of sight
  - the pixel of one landmark: put the light at {landmark} and aim until it is at
    that pixel, best the image centre"""
_ON_TRIPODS = """\
Fix the {target} on the flange, facing {on_flange}. Stand the cameras within 30° of
the direction {facing} from {place}."""
_ON_WRIST = """\
Fix the {target} at {place}, facing {facing}. The camera looks along the flange's z axis."""
_UNTILTED = (
    "These poses cannot show how high the target sits. Measure the z of its origin in the {frame} "
    "frame, and give it to `fit` as --target-mm nan nan Z."
)
_THEN = """
Check that the arm reaches all {count} poses and hits nothing. Take an image at each, standing
still; the last is the first again. Then run:
  {detect} -o recording.csv
  {fit} -o model.npz"""


def plan(
    context: typer.Context,
    centre_mm: Annotated[
        Triple | None,
        typer.Option(
            "--centre-mm",
            "--center-mm",
            metavar="X Y Z",
            help="The middle of your workspace, in the robot's frame.  [default: an example]",
        ),
    ] = None,
    size_mm: Annotated[
        Triple | None,
        typer.Option(
            metavar="X Y Z",
            help="The box's edges; one 0 makes a plane. With --wrist they lie along the flange's "
            "axes.  [default: 300 400 400; with --wrist, 0.3, 0.2 and 0.4 of the distance]",
        ),
    ] = None,
    cameras: Annotated[
        str | None, typer.Option(metavar="NAMES", help="Parted by commas.  [default: left,right]")
    ] = None,
    board: Annotated[
        str | None,
        typer.Option(
            "--board",
            metavar="BOARD",
            help="Plan flange poses for a board, such as charuco:7x5:30.",
        ),
    ] = None,
    wrist: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Plan flange poses for a wrist camera.")
    ] = None,
    count: Annotated[
        int | None, typer.Option(metavar="N", help="Plan so many flange poses.  [default: 30]")
    ] = None,
    around: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="Plan flange poses about this one, which has a good view."
        ),
    ] = None,
    tilt_deg: Annotated[float, typer.Option(help="The flange's largest tilt; 0 for a SCARA.")] = 25,
    tool_mm: Annotated[
        Triple,
        typer.Option(metavar="X Y Z", help="Roughly where the target or camera is on the flange."),
    ] = (0, 0, 0),
    nodes: Annotated[int, typer.Option(help="Poses along each edge of the box.")] = 3,
    joint_nodes: Annotated[
        int | None, typer.Option(help="Add a denser lattice, such as 5, for the joints alone.")
    ] = None,
    tripod_nodes: Annotated[
        int, typer.Option(help="Places along each edge of a tripod's area; 1 for a single set-up.")
    ] = 3,
    distance_mm: Annotated[
        float | None,
        typer.Option(
            help="From the box to the tripods' areas, or from a wrist camera to the target.  "
            "[default: 1.95 diagonals of the box; 1.6 of the board, or 400]"
        ),
    ] = None,
    joints: Annotated[int, typer.Option(help="The number of joint columns.")] = 6,
    depth: Annotated[bool, typer.Option("--depth", help="The cameras measure depth.")] = False,
    rotation: Rotation = None,
    column: Columns = None,
    length_unit: LengthUnit = None,
    angle_unit: AngleUnit = None,
    out: TableOutput = None,
) -> None:
    """List the flange poses, or a light's positions and tripod places, to record."""
    from psom import rig
    from psom.rig.io.tables.writing import write_table
    from psom.rig.planning import PAPER_SIZE_MM

    has_poses = bool(board or wrist or around) or count is not None
    for name in _FOR_LATTICES if has_poses else _FOR_POSES:
        if (source := context.get_parameter_source(name)) and source.name != "DEFAULT":
            raise InputError(
                f"--{name.replace('_', '-')} is {'not' if has_poses else 'only'} for flange poses, "
                "which --board, --wrist, --count and --around ask for."
            )
    if around and centre_mm:
        raise InputError("--around and --centre-mm both say where the target is. Give one.")
    names = wrist or ["left", "right"]
    if cameras is not None:
        names = [name.strip() for name in cameras.split(",")]
    example_mm = _EXAMPLE_BOARD_MM if wrist else _EXAMPLE_CENTRE_MM
    if has_poses:
        refuse_overwriting([out], [around])
        reading = table_options(column, length_unit, angle_unit, 0, rotation)
        poses = rig.plan_poses(
            rig.read_recording(around, reading, {}) if around else centre_mm or example_mm,
            size_mm,
            names,
            board=board,
            wrist=wrist or (),
            count=30 if count is None else count,
            tilt_deg=tilt_deg,
            tool_mm=tool_mm,
            distance_mm=distance_mm,
            joints=joints,
        )
        write_table(poses.form(rotation), out, decimals=6)
        typer.echo(_pose_instructions(poses, board, wrist or [], names, rotation, out), err=True)
        if not tilt_deg:
            typer.echo(_UNTILTED.format(frame="base" if wrist else "flange's"), err=True)
    else:
        result = rig.plan(
            centre_mm or example_mm,
            size_mm or PAPER_SIZE_MM,
            names,
            nodes=nodes,
            joint_nodes=joint_nodes,
            tripod_nodes=tripod_nodes,
            distance_mm=distance_mm,
            joints=joints,
            depth=depth,
        )
        write_table(result.form(), out)
        typer.echo(_instructions(result), err=True)
    if centre_mm is None and around is None:
        typer.echo(
            "This box is an example. Give your own with --centre-mm and --size-mm.", err=True
        )


def _instructions(result: "Plan") -> str:
    lines = [
        f"In each set-up, put the light at all {len(result.poses_mm)} poses. Cameras stand at:"
    ]
    for index, setup in enumerate(result.setups):
        places = (f"{name} {point_text(at[index]):24}" for name, at in result.places_mm.items())
        lines.append(f"  {setup:8} {' '.join(places)}".rstrip())
    if len(result.setups) > 1:
        lines.append(_KEEP.format(landmark=point_text(result.landmark_mm)))
    if extra := len(result.joint_poses_mm):
        lines.append(f"The last {extra} rows need joints only; leave their pixels blank.")
    lines.append(
        "Fill in the pixels, and the joints if you want them learned. Then run `psom fit`."
    )
    return "\n".join(lines)


def _pose_instructions(
    result: "PosePlan",
    board: str | None,
    wrist: list[str],
    cameras: list[str],
    rotation: str | None,
    out: Path | None,
) -> str:
    target, place = "board" if board else "light", point_text(result.target_mm, decimals=0)
    facing, names = point_text(result.facing, "", 2), ",".join(dict.fromkeys([*cameras, *wrist]))
    detect = ["psom", "detect", "IMAGES", "--cameras", names, "--poses", str(out or "POSES")]
    detect += (["--board", board] if board else []) + (["--rotation", rotation] if rotation else [])
    fit = ["psom", "fit", "recording.csv", *(word for name in wrist for word in ("--wrist", name))]
    along_z = result.facing @ result.flange2base.rotation[0, :, 2] > 0
    on_flange = "along its z axis" if along_z else "up and clear of the arm"
    return (_ON_WRIST if wrist else _ON_TRIPODS).format(
        target=target, place=place, facing=facing, on_flange=on_flange
    ) + _THEN.format(count=len(result.flange2base), detect=shlex.join(detect), fit=shlex.join(fit))
