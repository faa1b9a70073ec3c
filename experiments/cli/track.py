"""`psom track`."""

import os
import signal
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from psom.errors import InputError
from psom.experiments.cli import options
from psom.wording import counted

if TYPE_CHECKING:
    from psom.rig.calibration import Calibration
    from psom.rig.tracking.logs import History
    from psom.rig.tracking.tracker import Tracker

_STOPS = "SIGINT", "SIGTERM", "SIGHUP"


def track(
    model: options.Model,
    log: Annotated[
        Path | None,
        typer.Argument(metavar="[LOG]", help="Frames in order of time; - reads standard input."),
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option("--out", "-o", metavar="NEW", help="The calibration at the last frame."),
    ] = None,
    images: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME=FOLDER_OR_VIDEO",
            help="A fixed camera's views of the room, and of the arm if the model knows it and the "
            "log has joints. Without the arm, the first is of when the model was right. May be "
            "repeated.",
        ),
    ] = None,
    robot: options.Robot = None,
    report: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Also write an HTML page of the drift and the knocks."),
    ] = None,
    target_untouched: Annotated[
        bool,
        typer.Option(
            "--target-untouched",
            help="You vouch that the target stays where it is, so a lone camera is repaired "
            "without motion that rules out a slip of the target.",
        ),
    ] = False,
    column: options.Columns = None,
    length_unit: options.LengthUnit = None,
    angle_unit: options.AngleUnit = None,
    pixel_origin: options.PixelOrigin = 0,
    rotation: options.Rotation = None,
    poses: options.Poses = None,
) -> None:
    """Follow the cameras while the robot works: lag, drift and knocks.

    Prints a CSV row for each frame, with its status and the error to expect. NEW is written after
    each repair, every half minute, and for the last frame however it is stopped.
    Exits with 1 if that must not be trusted.
    """
    from psom import rig
    from psom.files import refuse_overwriting, refuse_unwritable
    from psom.models import save
    from psom.rig.tracking.logs import History, is_live

    sources = options.image_sources(images, [out, report])
    refuse_overwriting([out, report], [model, log, poses, robot])
    if out is not None and report is not None and report.resolve() == out.resolve():
        raise InputError(f"{out} cannot be both the model and the report.")
    for path in filter(None, (out, report)):
        refuse_unwritable(path)
    reading = options.table_options(column, length_unit, angle_unit, pixel_origin, rotation)
    tracker = rig.Tracker(
        options.load_calibration(model), target_untouched=target_untouched, robot=robot
    )
    history, live, finished = History(), is_live(log), False
    # Under nohup, a hang-up is ignored already.
    stops = [getattr(signal, name) for name in _STOPS if hasattr(signal, name)]
    stops = [
        stop for stop in stops if stop.name != "SIGHUP" or signal.getsignal(stop) != signal.SIG_IGN
    ]
    handlers = {stop: signal.signal(stop, signal.default_int_handler) for stop in stops}

    def checkpoint() -> None:
        if out is not None:
            save(_as_of_now(tracker, history, finished=live), out)

    try:
        rig.track(
            tracker,
            log,
            None,
            reading,
            poses=poses,
            images=sources,
            history=history,
            checkpoint=checkpoint,
        )
        finished = True
    except KeyboardInterrupt:
        finished = live  # That is how a pipe's tracking ends.
        options.report_notes(["Stopped."])
    except BrokenPipeError:  # Python would flush once more on exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (InputError, OSError):
        if not live:  # A file can be mended and tracked again, but a pipe's past is gone.
            history.counts.clear()
        raise
    finally:
        for stop in stops:
            signal.signal(stop, signal.SIG_IGN)
        if history.counts:
            result = _as_of_now(tracker, history, finished)
            if out is not None:
                save(result, out)
            _report(tracker, history, out, report, log or Path(next(iter(sources.values()))))
        for stop, handler in handlers.items():
            signal.signal(stop, handler)
    options.report_doubts(result.doubts if history.counts else ["No frame came."])


def _as_of_now(tracker: "Tracker", history: "History", finished: bool) -> "Calibration":
    from psom.rig.findings import Code, Finding

    calibration = tracker.calibration
    if finished:
        return calibration
    text = (
        f"Tracking stopped after {counted(history.counts.total(), 'frame')}, before its input "
        "ended, so the cameras may have moved since. Track the rest with this model."
    )
    doubt = Finding(Code.UNFINISHED, text, tracker.followed)
    return calibration.amended(doubts=(*calibration.doubts, doubt))


def _report(
    tracker: "Tracker", history: "History", out: Path | None, report: Path | None, source: Path
) -> None:
    from psom.experiments.fitting.track_summary import summary

    if report is not None:
        from psom.experiments.fitting.track_report import write_report

        write_report(tracker, history, source.name, report)
    options.report_notes(summary(tracker, history))
    if written := " and ".join(str(path) for path in (out, report) if path):
        options.report_notes([f"Wrote {written}."])
