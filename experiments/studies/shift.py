"""A shift in the simulated cell, worked with and without `rig.Tracker`.

The miss at a frame is the mean error of `locate` over the workspace, had the light rested there
while the cameras stood as they did at that frame's stamp.
"""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator
from numpy.typing import NDArray

from psom import rig
from psom.arrays import Floats
from psom.core.metrics import distances
from psom.experiments.report import style
from psom.experiments.report.folder import check_writable
from psom.experiments.studies.faults import WRONG_FACTOR
from psom.experiments.studies.output import published
from psom.files import replacing
from psom.models import save
from psom.rig.io.tables.writing import pixel_columns, write_table
from psom.sim.settings import load_cell
from psom.sim.shift import Knock, Shift
from psom.sim.simulation import Simulation

_PROBES = 40
_SETTLED_S, _WINDOW_S = 5.0, 1.0
_STATUS_COLOURS = {"ok": style.GREEN, "moved": style.VERMILION}
_FILES = _FRAMES, _SUMMARY, _PLOT, _MODEL, _ROBOT, _CAMERAS = (
    *("shift.csv", "shift-summary.csv", "shift.png"),
    *("shift-model.npz", "shift-robot.csv", "shift-cameras.csv"),
)


@dataclass(frozen=True)
class Worked:
    """The model from before the shift, the lags that were learned, and a value for each frame.

    `unanswered` counts the probes that every camera saw and the tracked model did not locate.
    """

    model: rig.Calibration
    lag_ms: dict[str, float]
    time_s: Floats
    status: NDArray[np.str_]
    moved: list[tuple[str, ...]]
    expected_mm: Floats
    tracked_mm: Floats
    untracked_mm: Floats
    unanswered: int


def run(out: Path, config: Path | None = None, seed: int = 0) -> str:
    simulation = Simulation(load_cell(config), seed)
    check_writable(out, _FILES)
    shift = Shift(simulation)
    return written(shift, work(shift), out)


def work(shift: Shift) -> Worked:
    """The tracker gets each row of either log when its stamp comes, as in a control loop."""
    model = rig.as_calibration(rig.fit(shift.investment).model)
    tracker, robot, images = rig.Tracker(model), shift.robot_log, shift.camera_log
    assert robot.time_s is not None and images.time_s is not None
    probes_mm = shift.simulation.random_points(shift.simulation.home_setup(), _PROBES)
    probed = shift.probed(images.time_s, probes_mm)
    due, states, found_mm = np.append(0, robot.time_s.searchsorted(images.time_s, "right")), [], []
    for frame, (time_s, name) in enumerate(zip(images.time_s, shift.sources.tolist(), strict=True)):
        for row in range(due[frame], due[frame + 1]):
            tracker.robot(robot.time_s[row], robot.position_mm[row])
        states.append(tracker.see(time_s, None, {name: images.pixels[name][frame]}))
        pixels = {camera: seen[frame] for camera, seen in probed.items()}
        found_mm.append(rig.locate(tracker.calibration, pixels).position_mm)
    tracked_mm = distances(np.array(found_mm), probes_mm)
    untracked_mm = distances(rig.locate(model, probed).position_mm, probes_mm)
    seen_by_all = np.isfinite(list(probed.values())).all(axis=(0, -1))
    return Worked(
        model,
        tracker.lag_ms,
        images.time_s,
        np.array([state.status for state in states]),
        [state.moved for state in states],
        np.array([state.expected_mm for state in states]),
        np.ma.masked_invalid(tracked_mm).mean(axis=1).filled(np.nan),
        np.ma.masked_invalid(untracked_mm).mean(axis=1).filled(np.nan),
        int(np.sum(seen_by_all & np.isnan(tracked_mm))),
    )


def summary(shift: Shift, worked: Worked) -> list[list[str]]:
    ok = worked.status == "ok"
    wrong = ok & ~(worked.tracked_mm <= WRONG_FACTOR * worked.expected_mm)
    rows = [
        ["figure", "value"],
        ["mean miss without tracking", f"{np.nanmean(worked.untracked_mm):.2f} mm"],
        ["mean miss with tracking", f"{np.nanmean(worked.tracked_mm):.2f} mm"],
        ["frames that are ok", f"{ok.sum()} of {len(ok)}"],
        [f"of these, over {WRONG_FACTOR} times the expected error", _share(wrong.sum(), ok.sum())],
        ["false alarms of a move", str(_false_alarms(shift, worked))],
        ["probes without an answer", str(worked.unanswered)],
    ]
    for knock in shift.knocks:
        before_mm = _miss_until_mm(worked, knock.time_s)
        after_mm = _miss_until_mm(worked, knock.time_s + _SETTLED_S)
        label = f"{knock.camera} knocked by {knock.deg:g}° and {knock.mm:g} mm"
        rows += [
            [
                f"{label}: its frames until moved",
                str(frames_until_moved(shift, worked, knock) or "never"),
            ],
            [
                f"{label}: miss {_SETTLED_S:g} s later over that before",
                f"{after_mm / before_mm:.2f}",
            ],
        ]
    for name, lag_s in shift.lag_s.items():
        learned = f"{worked.lag_ms[name]:.1f} ms" if name in worked.lag_ms else "not learned"
        rows.append([f"lag of {name}, truly {1e3 * lag_s:.1f} ms", learned])
    return rows


def frames_until_moved(shift: Shift, worked: Worked, knock: Knock) -> int | None:
    """1 if the first image that the camera took after the knock was enough."""
    since_s = worked.time_s - shift.lag_s[knock.camera] - knock.time_s
    frames = np.flatnonzero(
        (shift.sources == knock.camera) & (since_s >= 0) & (since_s < _SETTLED_S)
    )
    return next((n for n, at in enumerate(frames, 1) if knock.camera in worked.moved[at]), None)


def plot(shift: Shift, worked: Worked) -> Figure:
    with style.drawing(3.8, 7.0) as figure:
        misses, statuses = figure.subplots(2, sharex=True, height_ratios=[6, 1])
        time_s = worked.time_s
        misses.plot(
            time_s, worked.untracked_mm, color=style.ORANGE, lw=0.7, label="without tracking"
        )
        misses.plot(time_s, worked.tracked_mm, color=style.BLUE, lw=0.7, label="with tracking")
        misses.plot(
            time_s,
            worked.expected_mm,
            "--",
            color=style.BLACK,
            lw=0.8,
            label="expected by the tracker",
        )
        misses.set(yscale="log", ylabel="mean miss, mm")
        misses.yaxis.set_major_formatter("{x:g}")
        misses.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        misses.yaxis.set_minor_formatter("")
        misses.grid(axis="y")
        for knock in shift.knocks:
            for axes in (misses, statuses):
                axes.axvline(knock.time_s, color=style.GREY, linestyle=":", lw=0.8)
            label = f"{knock.camera} knocked by {knock.deg:g}°"
            misses.text(
                knock.time_s, 1.02, label, ha="center", transform=misses.get_xaxis_transform()
            )
        names = list(dict.fromkeys([*_STATUS_COLOURS, *worked.status.tolist()]))
        for row, name in enumerate(names):
            at_s = time_s[worked.status == name]
            statuses.vlines(at_s, row - 0.4, row + 0.4, _STATUS_COLOURS.get(name, style.PURPLE))
        statuses.set_yticks(range(len(names)), names)
        statuses.set(xlabel="time, s", xlim=(0, shift.seconds), ylim=(-0.6, len(names) - 0.4))
        figure.legend(loc="outside upper center", ncols=3)
        return figure


def written(shift: Shift, worked: Worked, out: Path) -> str:
    """Write every file, and return the summary with the command that tracks these logs."""
    columns = ("time_s", "status", "expected_mm", "tracked_mm", "untracked_mm")
    write_table({name: getattr(worked, name) for name in columns}, out / _FRAMES)
    with replacing(out / _PLOT) as scratch:
        scratch.write_bytes(style.figure_bytes(plot(shift, worked), "png"))
    save(worked.model, out / _MODEL)
    rig.write_recording(shift.robot_log, out / _ROBOT)
    write_table(
        {"time_s": worked.time_s, **pixel_columns(shift.camera_log.pixels)}, out / _CAMERAS, 6
    )
    return (
        f"{published(summary(shift, worked), out / _SUMMARY)}\n\n"
        f"Wrote {_PLOT}, {_FRAMES} and the logs into {out}. To track them yourself, run there:\n"
        f"  psom track {_MODEL} {_CAMERAS} --poses {_ROBOT} -o tracked.npz"
    )


def _miss_until_mm(worked: Worked, end_s: float) -> float:
    """Over a window that ends then, or with the shift."""
    end_s = min(end_s, worked.time_s[-1])
    window = (worked.time_s >= end_s - _WINDOW_S) & (worked.time_s < end_s)
    return float(worked.tracked_mm[window].mean())


def _false_alarms(shift: Shift, worked: Worked) -> int:
    """How often a camera began to count as moved without a recent knock of its own."""
    return sum(
        not any(k.camera == name and 0 <= time_s - k.time_s < _SETTLED_S for k in shift.knocks)
        for time_s, before, now in zip(
            worked.time_s, [(), *worked.moved], worked.moved, strict=False
        )
        for name in set(now) - set(before)
    )


def _share(count: int, total: int) -> str:
    return f"{count} ({count / max(total, 1):.2%})"
