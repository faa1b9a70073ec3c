"""A board on a page, to print at its true size."""

from pathlib import Path

import numpy as np

from psom.errors import InputError, unknown_name
from psom.files import PathLike, replacing
from psom.rig.detection.drawing import black_shapes
from psom.rig.geometry.targets import DEFAULT_BOARD, Board, as_board

PAPERS_MM = {
    "a4": (210, 297), "letter": (215.9, 279.4), "a3": (297, 420), "tabloid": (279.4, 431.8),
    "a2": (420, 594), "a1": (594, 841), "a0": (841, 1189),
}  # fmt: skip

_MARGIN_MM = 5.0  # Printers leave this much blank.
_CAPTION_MM = 13.0
_RULER_MM = 100
_MM_PER_INCH = 25.4


def board(out: PathLike, board: Board | str = DEFAULT_BOARD, paper: str | None = None) -> str:
    """Write a board as PDF or SVG, with its description and a ruler. Returns the paper's name.

    Args:
        out: a path that ends in .pdf or .svg.
        board: a description such as "charuco:7x5:30", which `detect` then takes too.
        paper: "a4", "letter", "a3", "tabloid", "a2", "a1" or "a0". By default the smallest of the
            A sizes that holds the board.
    """
    from matplotlib import style
    from matplotlib.figure import Figure
    from matplotlib.patches import PathPatch
    from matplotlib.path import Path as Outline

    board, kind = as_board(board), Path(out).suffix.lower()[1:]
    if kind not in ("pdf", "svg"):
        raise InputError(f"{out} must end in .pdf or .svg, as these keep the board's size.")
    paper, page_mm = _page(board, paper)
    corner_mm = (page_mm - board.size_mm - (0, _CAPTION_MM)) / 2
    squares, discs = black_shapes(board)
    unit = Outline.unit_rectangle()
    # As one outline, squares that touch show no seam.
    outlines = [Outline(unit.vertices * edge + at + corner_mm, unit.codes) for *at, edge in squares]
    outlines += [Outline.circle(at + corner_mm, radius) for *at, radius in discs]
    with style.context("default"), replacing(out) as scratch:  # A user's style could crop the page.
        figure = Figure(figsize=tuple(page_mm / _MM_PER_INCH))
        axes = figure.add_axes((0, 0, 1, 1), xlim=(0, page_mm[0]), ylim=(page_mm[1], 0))
        axes.set_axis_off()
        axes.add_artist(PathPatch(Outline.make_compound_path(*outlines), fc="k", lw=0, snap=False))
        left_mm, low_mm = (page_mm[0] - _RULER_MM) / 2, corner_mm[1] + board.size_mm[1] + 4
        ticks_mm = left_mm + np.arange(0, _RULER_MM + 1, 10)
        axes.vlines(ticks_mm, low_mm - 2, low_mm, "k", lw=0.4, snap=False)
        axes.hlines(low_mm, left_mm, left_mm + _RULER_MM, "k", lw=0.4, snap=False)
        caption = f"Print at 100%: this line is {_RULER_MM} mm long.\npsom detect --board {board}"
        axes.text(page_mm[0] / 2, low_mm + 1.5, caption, size=8, ha="center", va="top")
        figure.savefig(scratch, format=kind)
    return paper


def _page(board: Board, paper: str | None) -> tuple[str, np.ndarray]:
    """The paper, and its width and height when turned so that the board fits."""
    if paper and paper.lower() not in PAPERS_MM:
        raise unknown_name("paper", paper, PAPERS_MM)
    needed_mm = board.size_mm + 2 * _MARGIN_MM + (0, _CAPTION_MM)
    for name in [paper.lower()] if paper else [name for name in PAPERS_MM if name[0] == "a"]:
        for page_mm in np.array([PAPERS_MM[name], PAPERS_MM[name][::-1]]):
            if (needed_mm <= page_mm).all():
                return name, page_mm
    raise InputError(
        f"The board {board} needs a page of {needed_mm[0]:.0f} x {needed_mm[1]:.0f} mm, which is "
        f"larger than {name}. Make it smaller{', or choose another --paper' * (name != 'a0')}."
    )
