"""`psom board`."""

from pathlib import Path
from typing import Annotated

import typer


def board(
    board: Annotated[str, typer.Argument(metavar="BOARD", help="See above.")] = "charuco:7x5:30",
    out: Annotated[
        Path, typer.Option("--out", "-o", metavar="FILE", help="A PDF or SVG file.")
    ] = Path("board.pdf"),
    paper: Annotated[
        str | None,
        typer.Option(
            metavar="a4|letter|a3|...", help="The page.  [default: the smallest A size that fits]"
        ),
    ] = None,
) -> None:
    """Write a board to print at its true size.

    \b
    charuco:7x5:30[:22.5][:4x4_250][:id=0][:legacy]  squares, their mm, the markers' mm
    chessboard:9x6:20                                inner corners, the squares' mm
    dots:7x5:20[:large|:staggered]                   dots, the mm between them
    aruco:40[:4x4_50][:id=0]                         one tag, the mm of its black square
    apriltag:3x2:40[:10][:36h11][:id=0]              a grid of tags, their mm, the gaps' mm
    aprilgrid:6x6:60[:18][:36h11][:id=0]             the same, as Kalibr draws it
    """
    from psom import rig
    from psom.rig.geometry.targets import as_board

    chosen = as_board(board)
    paper = rig.board(out, chosen, paper)
    typer.echo(
        f"Wrote {out}. Print it on {paper.capitalize()} at 100%, check its ruler, and glue it to "
        f"something flat.\nFind it with: psom detect IMAGES --board {chosen}",
        err=True,
    )
    if len(chosen.symmetries) > 1:
        typer.echo(
            "This board looks the same when turned round, so one look cannot recalibrate a camera. "
            "A ChArUco board can, or a chessboard with one odd and one even side.",
            err=True,
        )
