"""A tracked log as one self-contained page."""

from collections.abc import Callable, Iterator
from itertools import cycle

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from psom.experiments.fitting.track_summary import size_text, summary, when
from psom.experiments.report.page import Answer, Block, Heading, Picture, Table, Text, write_page
from psom.experiments.report.style import BLACK, COLOURS, PALE, VERMILION, drawing, figure_bytes
from psom.files import PathLike
from psom.rig.tracking.logs import History, Sample
from psom.rig.tracking.tracker import Tracker

_MINUTES_FROM_S = 600


def write_report(tracker: Tracker, history: History, source: str, path: PathLike) -> None:
    """Write the page: the outcome, the expected error and the drift over time, and the knocks."""
    write_page(
        path,
        f"Tracking of {'standard input' if source == '-' else source}",
        _blocks(tracker, history),
    )


def _blocks(tracker: Tracker, history: History) -> Iterator[Block]:
    doubts = [f"Do not trust the last calibration. {why}" for why in tracker.calibration.doubts]
    first, *rest = [*doubts, *summary(tracker, history)[: 1 + len(tracker.drift)]]
    yield Answer(first, rest)
    yield Heading("Over time")
    yield _over_time(tracker, history)
    yield Heading("Knocks")
    rows = [
        [camera, when(noticed), when(end) if end else "never", size_text(size) if size else "–"]
        for camera, noticed, end, size in history.knocks
    ]
    yield Table(["Camera", "Noticed", "Repaired", "Turned by"], rows) if rows else Text("None.")


def _over_time(tracker: Tracker, history: History) -> Picture:
    ends = [each for knock in history.knocks for each in (knock.noticed, knock.repaired) if each]
    samples = sorted([*history.samples, *ends], key=lambda sample: sample.frame)
    label, place = _clock(samples)
    along, lines = [place(sample) for sample in samples], []
    with drawing(height_in=5.2) as figure:
        error, turn, shift = figure.subplots(3, sharex=True)
        error.semilogy(along, [sample.tracked.expected_mm for sample in samples], color=BLACK)
        _plain_ticks(error)
        looks = zip(tracker.followed, cycle(COLOURS), cycle(["-", "--", ":", "-."]), strict=False)
        for name, colour, dashes in looks:
            # Until its repair, a camera's pose is partly a guess.
            drifts = [(np.nan,) * 2 if name in s.tracked.moved else s.drift[name] for s in samples]
            for axes, values in zip((turn, shift), np.transpose(drifts), strict=True):
                (line,) = axes.plot(along, values, dashes, color=colour)
            lines.append(line)
        doubted = np.array([sample.tracked.status != "ok" for sample in samples])
        for axes in (error, turn, shift):
            whole = axes.get_xaxis_transform()
            spans = doubted | np.append(False, doubted[:-1])
            axes.fill_between(along, 0, 1, where=spans, transform=whole, color=PALE, linewidth=0)
            knocks = [place(knock.noticed) for knock in history.knocks]
            axes.vlines(knocks, 0, 1, VERMILION, transform=whole, linewidth=0.6)
        error.set(ylabel="expected error (mm)")
        turn.set(ylabel="turned (°)", ylim=(0, None))
        shift.set(ylabel="shifted (mm)", ylim=(0, None), xlabel=label)
        figure.legend(lines, tracker.followed, loc="outside upper right", ncols=4)
        svg = figure_bytes(figure)
    return Picture(
        svg,
        "The mean error to expect of `locate`, and how far each camera is from where it began. "
        "Orange lines are knocks, and grey frames are not ok.",
    )


def _plain_ticks(axes: Axes) -> None:
    low, high = axes.get_ylim()
    axes.set_ylim(low / 1.5, max(high, 4 * low))
    axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 100 * low else (1,)))
    axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    axes.yaxis.set_minor_formatter(NullFormatter())


def _clock(samples: list[Sample]) -> tuple[str, Callable[[Sample], float]]:
    times_s = np.array([sample.time_s for sample in samples])
    if not np.isfinite(times_s).all():
        return "frame", lambda sample: sample.frame
    unit, seconds = ("min", 60) if np.ptp(times_s) > _MINUTES_FROM_S else ("s", 1)
    return f"time since the first frame ({unit})", lambda s: (s.time_s - times_s[0]) / seconds
