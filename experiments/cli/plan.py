"""`psom plan`."""

from typing import TYPE_CHECKING, Annotated

import typer

from psom.experiments.cli.options import TableOutput
from psom.wording import point_text

if TYPE_CHECKING:
    from psom.rig.planning import Plan

Triple = tuple[float, float, float]

_EXAMPLE_CENTRE_MM = (725.0, 0.0, 572.0)
_PAPER_SIZE_MM = (300.0, 400.0, 400.0)
_KEEP = """\
The places need only be rough, but keep them near a grid, and check that the arm clears them.
Whenever a tripod moves, now or later, keep the same:
  - the lens: zoom, focus and resolution
  - the tripod's height, and the camera's twist about its line of sight
  - the pixel of one landmark: put the light at {landmark} and aim until it is at
    that pixel, best the image centre"""


def plan(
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
        Triple, typer.Option(metavar="X Y Z", help="The box's edges; one 0 makes a plane.")
    ] = _PAPER_SIZE_MM,
    cameras: Annotated[str, typer.Option(metavar="NAMES", help="Parted by commas.")] = "left,right",
    nodes: Annotated[int, typer.Option(help="Poses along each edge of the box.")] = 3,
    joint_nodes: Annotated[
        int | None, typer.Option(help="Add a denser lattice, such as 5, for the joints alone.")
    ] = None,
    tripod_nodes: Annotated[
        int, typer.Option(help="Places along each edge of a tripod's area; 1 for a single set-up.")
    ] = 3,
    distance_mm: Annotated[
        float | None,
        typer.Option(help="From the box to the tripods' areas.  [default: about two diagonals]"),
    ] = None,
    joints: Annotated[int, typer.Option(help="The number of joint columns.")] = 6,
    depth: Annotated[bool, typer.Option("--depth", help="The cameras measure depth.")] = False,
    out: TableOutput = None,
) -> None:
    """List the poses and tripod places to record, as a CSV to fill in."""
    from psom import rig
    from psom.rig.tables.writing import write_table

    result = rig.plan(
        centre_mm or _EXAMPLE_CENTRE_MM,
        size_mm,
        [name.strip() for name in cameras.split(",")],
        nodes=nodes,
        joint_nodes=joint_nodes,
        tripod_nodes=tripod_nodes,
        distance_mm=distance_mm,
        joints=joints,
        depth=depth,
    )
    write_table(result.form(), out)
    typer.echo(_instructions(result), err=True)
    if centre_mm is None:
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
