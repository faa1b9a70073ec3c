"""The fitted outline of an arm, drawn over the photographs."""

import io
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image, ImageDraw

from psom.experiments.report.page import Picture
from psom.rig.geometry.workspace import evenly

if TYPE_CHECKING:
    from psom.rig.arm.placing import Sighted

_MOST_SHOWN, _COLUMNS, _SIDE_PX = 6, 3, 480
_USED, _NOT_USED = "#39FF14", "#FF3B30"


def outlines(cameras: Mapping[str, "Sighted"]) -> Iterator[Picture]:
    """For each camera, a few of its photographs, the worst among them."""
    for name, sighted in cameras.items():
        support, views = sighted.support, sighted.views
        shown = sorted(
            {*evenly(views.size, _MOST_SHOWN - 1).tolist(), int(support.by_view.argmin())}
        )
        content = io.BytesIO()
        sheet_of(sighted, shown).save(content, "JPEG", quality=88, subsampling=0)
        shares = (
            f"{Path(views.labels[at]).name} {max(support.by_view[at], 0):.0%}" for at in shown
        )
        caption = (
            f"The arm's outline as the model has it, in images of {name}; red in any that was "
            "not used. A tool or a cable may hide a part of it. The support is the share of the "
            f"outline that lies on an edge, beyond what chance gives: {', '.join(shares)}."
        )
        yield Picture(content.getvalue(), caption, "image/jpeg")


def sheet_of(sighted: "Sighted", shown: list[int]) -> Image.Image:
    """Each view is cut to a square around the arm."""
    columns = min(len(shown), _COLUMNS)
    sheet = Image.new("RGB", (columns * _SIDE_PX, -(-len(shown) // columns) * _SIDE_PX), "white")
    for place, view in enumerate(shown):
        image, pixels = (
            Image.fromarray(sighted.views.photographs.images[view]),
            sighted.outline_px(view),
        )
        extent = pixels if len(pixels) else np.array([[0, 0], image.size])
        side = min(1.15 * np.ptp(extent, axis=0).max() + 1, *image.size)
        middle = (extent.min(axis=0) + extent.max(axis=0)) / 2
        corner = (middle - side / 2).clip(0, np.subtract(image.size, side))
        left, top = corner.tolist()
        tile = image.resize((_SIDE_PX, _SIDE_PX), box=(left, top, left + side, top + side))
        colour = _USED if view in sighted.support.fitting_views else _NOT_USED
        pen = ImageDraw.Draw(tile)
        for u, v in ((pixels + 0.5 - corner) * _SIDE_PX / side - 0.5).round().tolist():
            pen.ellipse([u - 1, v - 1, u + 1, v + 1], colour)
        sheet.paste(tile, (place % columns * _SIDE_PX, place // columns * _SIDE_PX))
    return sheet
