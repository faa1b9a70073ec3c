"""One look for all figures: colour-blind-safe colours, and labels that stay plain text."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler

# Okabe and Ito's palette. Markers and dashes differ too, so that grey print stays readable.
BLUE, ORANGE, GREEN, VERMILION, PURPLE, SKY = (
    "#0072B2", "#E69F00", "#009E73", "#D55E00", "#CC79A7", "#56B4E9",
)  # fmt: skip
BLACK, GREY, PALE = "#000000", "#767676", "#E4E4E4"
COLOURS = (BLUE, ORANGE, GREEN, VERMILION, PURPLE, SKY, BLACK, GREY)
HEAT = "viridis_r"
PAGE_WIDTH_IN = 5.2  # narrow enough for its text to be read on a phone

METHOD_STYLES: dict[str, dict[str, Any]] = {
    "direct": {"color": GREEN, "marker": "D"},
    "meta": {"color": ORANGE, "marker": "s"},
    "geometric": {"color": BLUE, "marker": "o"},
    "hand_eye": {"color": BLUE, "marker": "o"},
    "hand_eye_no_joints": {"color": ORANGE, "marker": "s"},
    "arm": {"color": PURPLE, "marker": "h"},
    "refit": {"color": GREEN, "marker": "D"},
    "dlt": {"color": PURPLE, "marker": "v"},
    "pnp": {"color": VERMILION, "marker": "^"},
    "one_observation_limit": {"color": SKY, "marker": "x"},
    "noise_floor": {"color": GREY, "marker": "."},
}
USER_STYLES: tuple[dict[str, Any], ...] = (
    {"color": BLACK, "marker": "P"},
    {"color": "#882255", "marker": "X"},
    {"color": "#999933", "marker": "<"},
    {"color": "#332288", "marker": ">"},
)

_SETTINGS: dict[Any, Any] = {
    "axes.prop_cycle": cycler(color=COLOURS),
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlesize": 9,
    "figure.labelsize": 8.5,
    "font.size": 8.5,
    "grid.color": PALE,
    "image.cmap": HEAT,
    "legend.frameon": False,
    "lines.linewidth": 1.3,
    "lines.markersize": 4,
    "pdf.fonttype": 42,
    "savefig.dpi": 150,
    "svg.fonttype": "none",
    "svg.hashsalt": "psom",
    "text.hinting": "no_hinting",  # The layout then measures text as SVG and PDF set it.
    "text.parse_math": False,
}
_UNDATED = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}


@contextmanager
def drawing(height_in: float = 3.0, width_in: float = PAGE_WIDTH_IN) -> Iterator[Figure]:
    """A new figure in the project's style. It needs no display and leaves pyplot alone."""
    with matplotlib.rc_context(_SETTINGS):
        yield Figure((width_in, height_in), layout="constrained")


def figure_bytes(figure: Figure, kind: str = "svg") -> bytes:
    """The figure as an "svg", "pdf" or "png" file. The same figure gives the same bytes."""
    buffer = io.BytesIO()
    with matplotlib.rc_context(_SETTINGS), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # In an SVG the viewer finds a font.
        if engine := figure.get_layout_engine():
            # Left to savefig, the layout would cost a whole extra drawing for each kind.
            engine.execute(figure)
            figure.set_layout_engine(None)
        figure.savefig(buffer, format=kind, metadata=_UNDATED.get(kind))
    return buffer.getvalue()
