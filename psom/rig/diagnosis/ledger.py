"""The working copy of a recording, with a note of everything that was taken out of it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from psom.arrays import Flags, Floats, Integers
from psom.rig.findings import Code, Finding, RefusalError
from psom.rig.geometry.resection import is_seen, seen_by_any
from psom.rig.geometry.workspace import places_of, radius
from psom.rig.model.frames import Frames
from psom.rig.recording import Recording
from psom.wording import LISTED_RUNS, line_ranges


class SetAside(NamedTuple):
    """A line of the file, the camera concerned (None for the row or its joints), and why."""

    line: int
    camera: str | None
    reason: Finding

    def __str__(self) -> str:
        camera = "" if self.camera is None else f", {self.camera}"
        return f"line {self.line}{camera}: {self.reason}"


@dataclass(frozen=True, eq=False)
class View:
    """What one camera saw of a light in one set-up. `rows` index the whole recording."""

    camera: str
    setup: str
    rows: Integers
    position_mm: Floats
    pixels: Floats

    @cached_property
    def spread_mm(self) -> float:
        return radius(places_of(self.position_mm))


class Ledger:
    """`placed` says which rows still have a pose."""

    def __init__(self, recording: Recording) -> None:
        self.original, self.position_mm = recording, recording.position_mm
        self.readings = {name: seen.copy() for name, seen in recording.readings.items()}
        self.joints_deg = None if recording.joints_deg is None else recording.joints_deg.copy()
        self.placed = np.ones(len(recording), dtype=bool)
        self.set_aside: list[SetAside] = []
        self.notes: list[Finding] = []
        self.doubts: list[Finding] = []

    def copy(self) -> "Ledger":
        """Of its rows as they now are, to go back to."""
        return Ledger(self.edited())

    @property
    def seen(self) -> Flags:
        """The rows in which some camera still has a detection."""
        return seen_by_any(self.readings.values())

    @property
    def jointed(self) -> Flags:
        if self.joints_deg is None:
            return np.zeros(len(self.original), dtype=bool)
        return np.isfinite(self.joints_deg.sum(axis=1))

    def setups(self) -> dict[str, Integers]:
        """The placed rows of each set-up in which anything was seen."""
        rows, labels = np.flatnonzero(self.placed), self.original.setup
        return {str(each): rows[labels[rows] == each] for each in np.unique(labels[self.seen])}

    def views(self) -> list[View]:
        """Each camera in each set-up in which it saw anything."""
        views = []
        for setup, setup_rows in self.setups().items():
            for camera, pixels in self.readings.items():
                if len(rows := setup_rows[is_seen(pixels[setup_rows])]):
                    views.append(View(camera, setup, rows, self.position_mm[rows], pixels[rows]))
        return views

    def name(self, rows: Any, camera: str | None, code: Code, reason: str) -> None:
        lines, finding = np.atleast_1d(self.original.lines[rows]), Finding(code, reason)
        self.set_aside += [SetAside(line, camera, finding) for line in lines.tolist()]

    def note(self, code: Code, text: str, *cameras: str) -> None:
        self.notes.append(Finding(code, text, cameras))

    def drop_detections(self, rows: Any, camera: str, code: Code, reason: str) -> None:
        self.readings[camera][rows] = np.nan
        self.name(rows, camera, code, reason)

    def drop_rows(self, rows: Any, code: Code, reason: str) -> None:
        self.placed[rows] = False
        for values in (*self.readings.values(), self.joints_deg):
            if values is not None:
                values[rows] = np.nan
        self.name(rows, None, code, reason)

    def edited(self) -> Recording:
        """All rows, as they now are."""
        joints_deg = self.joints_deg if self.jointed.any() else None
        changes = {"position_mm": self.position_mm, "joints_deg": joints_deg}
        return self.original.with_readings(self.readings, **changes)

    def lines(self, rows: Integers | Flags) -> str:
        """Such as "lines 2-10, 14 and 5 more"."""
        return line_ranges(self.original.lines[rows])

    def frame_names(self, frames: Frames, some: ArrayLike) -> str:
        """By their labels if they have any, as "frames 3, 7", and else by their lines."""
        rows, labels = frames.rows[np.atleast_1d(some)], self.original.frame
        if labels is None or not labels[rows[0, 0]]:
            return self.lines(rows[rows >= 0])
        more = f" and {len(rows) - LISTED_RUNS} more" * (len(rows) > LISTED_RUNS)
        return f"frame{'s' * (len(rows) > 1)} {', '.join(labels[rows[:LISTED_RUNS, 0]])}{more}"

    def refusal(self, code: Code, cause: str, setup: str = "") -> RefusalError:
        where = f", set-up {setup!r}" if setup else ""
        return RefusalError(code, f"{self.original.source}{where}: {cause}")
