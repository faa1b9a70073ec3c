"""`psom unpack`."""

import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from psom.experiments.cli import options
from psom.wording import counted

if TYPE_CHECKING:
    from psom.rig.io.bags.unpacking import Unpacked


def unpack(
    bag: Annotated[
        Path, typer.Argument(metavar="BAG", help="A ROS 1 .bag file, or a ROS 2 bag's folder.")
    ],
    out: Annotated[Path, typer.Option("--out", "-o", metavar="DIR", help="The files' folder.")],
    robot: Annotated[
        Path | None,
        typer.Option(metavar="URDF", help="The robot's description, if the bag has none."),
    ] = None,
    robot_frame: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="The frame to give the poses in.  [default: the root]"),
    ] = None,
    flange_frame: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help="The frame whose poses to give.  [default: the arm's end]"
        ),
    ] = None,
    every: Annotated[int, typer.Option(metavar="N", help="Take every N-th image.")] = 1,
) -> None:
    """Write a ROS bag's images, lenses and robot poses as files. Needs no ROS."""
    from psom import rig

    result = rig.unpack(
        bag, out, robot, robot_frame=robot_frame, flange_frame=flange_frame, every=every
    )
    for name, (topic, count) in result.images.items():
        typer.echo(f"Wrote {out / name}: {counted(count, 'image')} from {topic}")
    if result.poses:
        joints = f", with {', '.join(result.joints)}" * bool(result.joints)
        typer.echo(
            f"Wrote {out / 'poses.csv'}: {counted(result.poses, 'pose')} of {result.flange_frame} "
            f"in {result.robot_frame}{joints}"
        )
    if command := _with_the_arm(result, out, robot):
        typer.echo(f"Next, with the arm as the target:\n  {shlex.join(command)}")
    if result.cameras:
        typer.echo(f"{'Or' if command else 'Next'}, with your own board:")
        for command in _next_commands(result, out):
            typer.echo(f"  {shlex.join(command)}")
    options.report_notes(result.notes)


def _each(flag: str, paths: dict[str, Path]) -> list[str]:
    return [word for name, path in paths.items() for word in (flag, f"{name}={path}")]


def _with_the_arm(result: "Unpacked", out: Path, robot: Path | None) -> list[str]:
    """Nothing unless the bag gave joints, a URDF, and a fixed camera with its lens."""
    lenses = {
        name: path
        for name, path in result.lenses.items()
        if name in result.cameras and name not in result.wrist
    }
    if not (lenses and result.joints and (urdf := robot or result.urdf)):
        return []
    images = _each("--images", {name: out / name for name in lenses})
    inputs = [str(out / "poses.csv"), *images, *_each("--lens", lenses), "--robot", str(urdf)]
    return ["psom", "fit", *inputs, "-o", "rig.npz"]


def _next_commands(result: "Unpacked", out: Path) -> Iterator[list[str]]:
    from psom.rig.geometry.targets import DEFAULT_BOARD

    recording = str(out / "recording.csv")
    detect = ["psom", "detect", *(str(out / name) for name in result.cameras)]
    detect += ["--cameras", ",".join(result.cameras), *_each("--depth", result.depth)]
    detect += ["--poses", str(out / "poses.csv")] * bool(result.poses)
    yield [*detect, "--board", DEFAULT_BOARD, "-o", recording]
    if result.poses:
        wrist = [word for name in result.wrist for word in ("--wrist", name)]
        yield ["psom", "fit", recording, *wrist, *_each("--lens", result.lenses), "-o", "rig.npz"]
