"""`psom track`."""

import os
import signal
import sys
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from psom.errors import InputError
from psom.experiments.cli import options

if TYPE_CHECKING:
    from psom.rig.tracking.logs import History
    from psom.rig.tracking.tracker import Tracker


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
            help="A fixed camera's views of the room; the first is of when the model was right. "
            "May be repeated.",
        ),
    ] = None,
    report: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Also write an HTML page of the drift and the knocks."),
    ] = None,
    column: options.Columns = None,
    length_unit: options.LengthUnit = None,
    angle_unit: options.AngleUnit = None,
    pixel_origin: options.PixelOrigin = 0,
    rotation: options.Rotation = None,
    poses: options.Poses = None,
) -> None:
    """Follow the cameras while the robot works: lag, drift and knocks.

    Prints a CSV row for each frame, with its status and the error to expect. However it is stopped,
    NEW is written for the last frame. Exits with 1 if that must not be trusted.
    """
    from psom import rig
    from psom.files import refuse_overwriting
    from psom.rig.tracking.logs import History, is_live

    sources = dict(each.partition("=")[::2] for each in images or ())
    if len(sources) < len(images or ()) or not all(sources.values()):
        raise InputError(
            "--images takes NAME=FOLDER_OR_VIDEO, such as left=left.mp4, once a camera."
        )
    refuse_overwriting([out, report], [model, log, poses, *sources.values()])
    if out is not None and report is not None and report.resolve() == out.resolve():
        raise InputError(f"{out} cannot be both the model and the report.")
    for path in filter(None, (out, report)):
        _refuse_unwritable(path)
    reading = options.table_options(column, length_unit, angle_unit, pixel_origin, rotation)
    tracker, history = rig.Tracker(options.load_calibration(model)), History()
    stops = [
        getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)
    ]
    handlers = {stop: signal.signal(stop, signal.default_int_handler) for stop in stops}
    try:
        rig.track(tracker, log, None, reading, poses=poses, images=sources, history=history)
    except KeyboardInterrupt:
        options.report_notes(["Stopped."])
    except BrokenPipeError:  # Python would flush once more on exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (InputError, OSError):
        if not is_live(log):  # A file can be mended and tracked again, but a pipe's past is gone.
            history.counts.clear()
        raise
    finally:
        for stop in stops:
            signal.signal(stop, signal.SIG_IGN)
        if history.counts:
            _write(tracker, history, out, report, log or Path(next(iter(sources.values()))))
        for stop, handler in handlers.items():
            signal.signal(stop, handler)
    options.report_doubts(tracker.calibration.doubts if history.counts else ["No frame came."])


def _refuse_unwritable(path: Path) -> None:
    """Now, and not at the end of a shift."""
    if path.exists() and not path.is_file():
        raise InputError(f"Cannot write {path}: it exists and is not a regular file.")
    try:
        tempfile.TemporaryFile(
            dir=next(each for each in path.resolve().parents if each.exists())
        ).close()
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from error


def _write(
    tracker: "Tracker", history: "History", out: Path | None, report: Path | None, source: Path
) -> None:
    from psom.experiments.fitting.track_summary import summary
    from psom.models import save

    if out is not None:
        save(tracker.calibration, out)
    if report is not None:
        from psom.experiments.fitting.track_report import write_report

        write_report(tracker, history, source.name, report)
    options.report_notes(summary(tracker, history))
    if written := " and ".join(str(path) for path in (out, report) if path):
        options.report_notes([f"Wrote {written}."])
