"""A fit's residuals as one self-contained page."""

from collections.abc import Iterator
from itertools import combinations, cycle
from math import ceil
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from psom.arrays import Floats, Integers
from psom.experiments.fitting.outlines import outlines
from psom.experiments.fitting.scene import MARKERS, scene
from psom.experiments.fitting.summary import accuracy, headline, set_aside_groups
from psom.experiments.fitting.values import fitted_values
from psom.experiments.report.page import Answer, Block, Heading, Picture, Table, Text, write_page
from psom.experiments.report.style import (
    BLUE,
    COLOURS,
    GREY,
    PALE,
    VERMILION,
    drawing,
    figure_bytes,
)
from psom.files import PathLike
from psom.rig.diagnosis.residuals import Residuals
from psom.rig.fitting.pipeline import Fit
from psom.rig.geometry.workspace import group_means
from psom.rig.model.frames import Frames
from psom.rig.recording import Recording
from psom.wording import length_text

_MOST_DRAWN = 300
_MOST_DOTS = 2000  # More go into the SVG as one image.
_MOST_MARKED_SETUPS = 30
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
    """Write the page: the error first, then the scene, residuals, and rows to look at."""
    write_page(path, f"Fit of {Path(result.recording.source).name}", _blocks(result))


def _blocks(result: Fit) -> Iterator[Block]:
    residuals = result.residuals
    first, *rest = [
        *(f"Do not trust this model. {why}" for why in result.doubts),
        *accuracy(result),
    ]
    yield Answer(first, [*rest, headline(result), *result.notes])
    if result.arm_views:
        yield Heading("The arm in the photographs")
        yield from outlines(result.arm_views)
    if result.model.notes:
        yield Heading("When a tripod moves")
        yield from map(Text, result.model.notes)
    yield Heading("Fitted values")
    yield from fitted_values(result.model)
    yield Heading("Cameras and poses")
    yield scene(result)
    yield Heading("Residuals")
    rows, frames = residuals.rows, Frames.of(residuals.rows)
    drawn = _sample(len(rows))
    sample = f" Arrows show {len(drawn)} rows, drawn at random." * (len(drawn) < len(rows))
    yield Text(
        "A residual is the reprojection error of a detection that the fit left out. "
        f"Each {'row' if rows.point_mm is None else 'frame'} is predicted from others of its "
        "set-up. Those on the edge of the workspace are then extrapolated, and miss by more than "
        f"later points inside it will.{sample}"
    )
    yield _camera_table(residuals)
    yield _per_frame(residuals, frames)
    if rows.pixels:
        yield _in_images(residuals, drawn)
    if np.isfinite(residuals.distance_mm).any():
        yield _in_space(residuals, frames[_sample(len(frames))])
    yield Heading("Worst rows")
    yield Table(
        ["Line", "Set-up", "Error", "Largest residual", "In camera"],
        [
            [
                str(line),
                setup or "–",
                length_text(error_mm),
                f"{miss:.2f} px" if camera in rows.pixels else "–",
                camera,
            ]
            for line, setup, error_mm, camera, miss in residuals.worst(_LISTED_ROWS)
        ],
        text_columns=(1, 4),
    )
    yield Heading("Set aside")
    if groups := set_aside_groups(result):
        yield Table(["Where", "Camera", "Why"], groups, text_columns=(0, 1, 2))
    else:
        yield Text("Nothing: every row was used.")


def _sample(count: int) -> Integers:
    return np.sort(np.random.default_rng(0).permutation(count)[:_MOST_DRAWN])


def _unit(rows: Recording, camera: str) -> str:
    return "px" if camera in rows.pixels else "mm"


def _misses(residuals: Residuals, camera: str) -> Floats:
    """Each row's, in pixels or for a pose sensor in mm."""
    return _lengths(residuals.readings[camera][:, : 2 if camera in residuals.rows.pixels else 3])


def _camera_table(residuals: Residuals) -> Table:
    rows = []
    with_depth = [name for name, seen in residuals.rows.pixels.items() if seen.shape[1] > 2]
    for camera, readings in residuals.readings.items():
        misses, unit = _known(_misses(residuals, camera)), _unit(residuals.rows, camera)
        figures = misses.sum() / max(len(misses), 1), misses.max(initial=0)
        rows.append([camera, f"{len(misses):,}", *(f"{each:.2f} {unit}" for each in figures)])
        if with_depth:
            depths_mm = _known(np.abs(readings[:, 2:]))
            rows[-1].append(
                length_text(depths_mm.mean()) if len(depths_mm) and camera in with_depth else "–"
            )
    header = ["Camera", "Detections", "Mean residual", "Largest", "Mean depth residual"]
    return Table(header[: len(rows[0])], rows)


def _in_images(residuals: Residuals, drawn: Integers) -> Picture:
    count = len(residuals.rows.pixels)
    columns = min(count, 2)
    pixels = [seen[drawn, :2] for seen in residuals.rows.pixels.values()]
    misses = [residuals.readings[camera][drawn, :2] for camera in residuals.rows.pixels]
    gain = _magnification(np.vstack(pixels), np.vstack(misses))
    with drawing(height_in=3.2 * ceil(count / columns)) as figure:
        for index, camera in enumerate(residuals.rows.pixels):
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


def _in_space(residuals: Residuals, frames: Frames) -> Picture:
    position_mm, error_mm = frames.flange2base.translation_mm, _means(frames, residuals.error_mm)
    gain = _magnification(position_mm, error_mm)
    with drawing(height_in=2.7) as figure:
        for axes, pair in zip(figure.subplots(1, 3), combinations(range(3), 2), strict=True):
            _arrows(axes, position_mm[:, pair], gain * error_mm[:, pair])
            axes.set(xlabel=f"{'xyz'[pair[0]]} (mm)", ylabel=f"{'xyz'[pair[1]]} (mm)")
        svg = figure_bytes(figure)
    where = " Each arrow is a frame's mean, drawn at the flange." * (
        residuals.rows.point_mm is not None
    )
    return Picture(svg, f"Located minus recorded positions, magnified {gain:g} times.{where}")


def _per_frame(residuals: Residuals, frames: Frames) -> Picture:
    rows = residuals.rows
    firsts = rows[frames.rows[:, 0]]
    label, when = _time_axis(firsts)
    changes = np.flatnonzero(firsts.setup[1:] != firsts.setup[:-1])
    changes = changes[: len(changes) * (len(changes) <= _MOST_MARKED_SETUPS)]
    with drawing(height_in=2.6) as figure:
        axes, dots = figure.subplots(), []
        for change in changes:
            axes.axvline(when[change : change + 2].mean(), color=PALE, zorder=0)
        for camera, colour, marker in zip(residuals.readings, cycle(COLOURS), cycle(MARKERS)):
            misses = _means(frames, _misses(residuals, camera)[:, None])
            size, many = 12 if len(when) < _MOST_DRAWN else 3, len(when) > _MOST_DOTS
            dots.append(axes.scatter(when, misses, size, colour, marker=marker, rasterized=many))
        units = " or ".join(dict.fromkeys(_unit(rows, camera) for camera in residuals.readings))
        axes.set(xlabel=label, ylabel=f"residual ({units})", ylim=(0, None))
        axes.locator_params("x", integer=True)
        figure.legend(dots, list(residuals.readings), loc="outside lower center", ncols=4)
        svg = figure_bytes(figure)
    return Picture(
        svg,
        "Each frame's mean residual, in order of time. A trend or a step suggests a loose "
        "camera, and a lone peak in all cameras a wrong pose."
        + " Lines part the set-ups."
        * bool(len(changes)),
    )


def _time_axis(firsts: Recording) -> tuple[str, Floats]:
    """What the user would look a frame up by."""
    if firsts.time_s is not None:
        return "time from the first frame (s)", firsts.time_s - firsts.time_s.min()
    if firsts.frame is not None and np.char.isdecimal(firsts.frame).all():
        numbers = firsts.frame.astype(np.float64)
        if len(set(numbers)) == len(numbers):
            return "frame", numbers
    return "line of the file", firsts.lines.astype(np.float64)


def _means(frames: Frames, per_row: Floats) -> Floats:
    frame, slot = np.nonzero(frames.rows >= 0)
    return group_means(frame, per_row[frames.rows[frame, slot]], len(frames))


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
