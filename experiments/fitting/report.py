"""A fit's residuals as one self-contained page."""

from collections.abc import Iterator
from itertools import combinations, cycle
from math import ceil
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from psom.arrays import Floats, Integers
from psom.experiments.fitting.summary import accuracy, headline, set_aside_groups
from psom.experiments.report.page import Answer, Block, Heading, Picture, Table, Text, write_page
from psom.experiments.report.style import BLUE, COLOURS, GREY, VERMILION, drawing, figure_bytes
from psom.files import PathLike
from psom.rig.estimation.residuals import Residuals
from psom.rig.fitting import Fit
from psom.wording import length_text

_MOST_DRAWN = 500
_LISTED_ROWS = 10
_ARROW_SHARE = 0.06  # of the picture's width, for a typical miss
_TRUE_TO_SCALE: dict[str, Any] = {
    "angles": "xy",
    "scale_units": "xy",
    "scale": 1,
    "units": "inches",
    "width": 0.011,
}


def write_report(result: Fit, path: PathLike) -> None:
    """Write the page: the error first, then the residuals, the worst rows and those set aside."""
    write_page(path, f"Fit of {Path(result.recording.source).name}", _blocks(result))


def _blocks(result: Fit) -> Iterator[Block]:
    residuals = result.residuals
    first, *rest = [
        *(f"Do not trust this model. {why}" for why in result.doubts),
        *accuracy(result),
    ]
    yield Answer(first, [*rest, headline(result), *result.notes])
    if result.model.notes:
        yield Heading("When a tripod moves")
        yield from map(Text, result.model.notes)
    yield Heading("Residuals")
    drawn = np.sort(np.random.default_rng(0).permutation(len(residuals.rows))[:_MOST_DRAWN])
    sample = f" Pictures show {len(drawn)} rows, drawn at random." * (
        len(drawn) < len(residuals.rows)
    )
    yield Text(
        "Each row is predicted from other rows of its set-up. Those on the edge of the workspace "
        f"are then extrapolated, and miss by more than later points inside it will.{sample}"
    )
    yield _camera_table(residuals)
    yield _in_images(residuals, drawn)
    if np.isfinite(residuals.distance_mm[drawn]).any():
        yield _in_space(residuals, drawn)
    yield _along_the_file(residuals, drawn)
    yield Heading("Worst rows")
    yield Table(
        ["Line", "Set-up", "Error", "Largest miss", "In camera"],
        [
            [str(line), setup or "–", length_text(error_mm), f"{miss_px:.2f} px", camera]
            for line, setup, error_mm, camera, miss_px in residuals.worst(_LISTED_ROWS)
        ],
        text_columns=(1, 4),
    )
    yield Heading("Set aside")
    if groups := set_aside_groups(result):
        yield Table(["Where", "Camera", "Why"], groups, text_columns=(0, 1, 2))
    else:
        yield Text("Nothing: every row was used.")


def _camera_table(residuals: Residuals) -> Table:
    rows = []
    for camera, misses in residuals.readings.items():
        lengths_px, depths_mm = _known(_lengths(misses[:, :2])), _known(np.abs(misses[:, 2:]))
        rows.append(
            [
                camera,
                f"{len(lengths_px):,}",
                f"{lengths_px.sum() / max(len(lengths_px), 1):.2f} px",
                f"{lengths_px.max(initial=0):.2f} px",
                length_text(depths_mm.mean()) if len(depths_mm) else "–",
            ]
        )
    return Table(["Camera", "Detections", "Mean miss", "Largest", "Mean depth miss"], rows)


def _in_images(residuals: Residuals, drawn: Integers) -> Picture:
    count = len(residuals.readings)
    columns = min(count, 2)
    pixels = [seen[drawn, :2] for seen in residuals.rows.pixels.values()]
    misses = [miss[drawn, :2] for miss in residuals.readings.values()]
    gain = _magnification(np.vstack(pixels), np.vstack(misses))
    with drawing(height_in=3.2 * ceil(count / columns)) as figure:
        for index, camera in enumerate(residuals.readings):
            axes = figure.add_subplot(ceil(count / columns), columns, index + 1)
            _arrows(axes, pixels[index], gain * misses[index])
            axes.set(title=camera, xlabel="u (px)", ylabel="v (px)")
            axes.invert_yaxis()
        svg = figure_bytes(figure)
    return Picture(
        svg,
        f"Observed minus predicted pixels, magnified {gain:g} times; the largest is orange. "
        "Arrows that agree with their neighbours show an error that more poses would capture.",
    )


def _in_space(residuals: Residuals, drawn: Integers) -> Picture:
    position_mm, error_mm = residuals.rows.position_mm[drawn], residuals.error_mm[drawn]
    gain = _magnification(position_mm, error_mm)
    with drawing(height_in=2.7) as figure:
        for axes, pair in zip(figure.subplots(1, 3), combinations(range(3), 2), strict=True):
            _arrows(axes, position_mm[:, pair], gain * error_mm[:, pair])
            axes.set(xlabel=f"{'xyz'[pair[0]]} (mm)", ylabel=f"{'xyz'[pair[1]]} (mm)")
        svg = figure_bytes(figure)
    return Picture(svg, f"Located minus recorded positions, magnified {gain:g} times.")


def _along_the_file(residuals: Residuals, drawn: Integers) -> Picture:
    with drawing(height_in=2.4) as figure:
        axes = figure.subplots()
        looks = zip(cycle(COLOURS), cycle("os^vD"))
        dots = [
            axes.scatter(
                residuals.rows.lines[drawn], _lengths(misses[drawn, :2]), 9, colour, marker=marker
            )
            for misses, (colour, marker) in zip(residuals.readings.values(), looks, strict=False)
        ]
        axes.set(xlabel="line of the file", ylabel="miss (px)", ylim=(0, None))
        figure.legend(dots, list(residuals.readings), loc="outside right upper")
        svg = figure_bytes(figure)
    return Picture(svg, "Misses in the file's order. A drift or a step suggests a loose camera.")


def _arrows(axes: Axes, points: Floats, steps: Floats) -> None:
    axes.scatter(points[:, 0], points[:, 1], s=5, color=GREY, linewidths=0)
    lengths = np.nan_to_num(_lengths(steps))
    colours = np.where(lengths == lengths.max(), VERMILION, BLUE)
    axes.quiver(*points.T, *steps.T, color=colours, **_TRUE_TO_SCALE)
    axes.update_datalim(np.nan_to_num(steps) + points)
    axes.set_aspect("equal", adjustable="datalim")


def _magnification(points: Floats, misses: Floats) -> float:
    """A factor with one significant digit that makes typical misses easy to see."""
    width = np.max(np.nanmax(points, axis=0) - np.nanmin(points, axis=0))
    typical = max(np.sqrt(np.mean(_known(_lengths(misses)) ** 2)), 1e-6 * width)
    return float(f"{_ARROW_SHARE * width / typical:.1g}")


def _lengths(misses: Floats) -> Floats:
    return np.linalg.norm(misses, axis=1)


def _known(values: Floats) -> Floats:
    return values[np.isfinite(values)]
