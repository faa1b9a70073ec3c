"""The working copy of a recording, with a note of everything that was taken out of it."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from psom.arrays import Flags, Floats, Integers
from psom.errors import InputError
from psom.rig.geometry.resection import is_seen, seen_by_any
from psom.rig.geometry.workspace import radius
from psom.rig.recording import Recording
from psom.rig.solver.frames import time_order

MOST_OUTLIERS = 0.3  # of one camera's detections in one set-up
_LISTED_RUNS = 6


class SetAside(NamedTuple):
    """A line of the file, the camera concerned (None for the row or its joints), and why."""

    line: int
    camera: str | None
    reason: str

    def __str__(self) -> str:
        camera = "" if self.camera is None else f", {self.camera}"
        return f"line {self.line}{camera}: {self.reason}"


@dataclass(frozen=True, eq=False)
class View:
    """What one camera saw in one set-up. `rows` index the whole recording, in order of time."""

    camera: str
    setup: str
    rows: Integers
    position_mm: Floats
    pixels: Floats

    @cached_property
    def _first_visits(self) -> Integers:
        return np.unique(self.position_mm, axis=0, return_index=True)[1]

    @cached_property
    def spread_px(self) -> float:
        return radius(self.pixels[self._first_visits, :2])

    @cached_property
    def spread_mm(self) -> float:
        return radius(self.position_mm[self._first_visits])


def line_ranges(numbers: ArrayLike, most_runs: int | None = None) -> str:
    """Such as "lines 2-10, 14"."""
    lines = np.unique(numbers)
    runs = np.split(lines, np.flatnonzero(np.diff(lines) > 1) + 1)[:most_runs]
    listed = [f"{run[0]}-{run[-1]}" if len(run) > 1 else f"{run[0]}" for run in runs]
    more = len(lines) - sum(map(len, runs))
    plural = "s" if len(lines) > 1 else ""
    return f"line{plural} {', '.join(listed)}" + (f" and {more} more" if more else "")


class Ledger:
    def __init__(self, recording: Recording) -> None:
        self.original, self._order = recording, time_order(recording)
        self.position_mm = recording.position_mm
        self.pixels = {name: seen.copy() for name, seen in recording.pixels.items()}
        self.joints_deg = None if recording.joints_deg is None else recording.joints_deg.copy()
        # What each camera's other rows predict for a row, and how that changes with position.
        self.predicted = {name: np.full_like(seen, np.nan) for name, seen in self.pixels.items()}
        self.per_mm = {name: np.zeros((*seen.shape, 3)) for name, seen in self.pixels.items()}
        self.set_aside: list[SetAside] = []
        self.notes: list[str] = []
        self.doubts: list[str] = []
        self.move_risk_px: dict[str, float] = {}

    @property
    def seen(self) -> Flags:
        """The rows in which some camera still has a detection."""
        return seen_by_any(self.pixels.values())

    @property
    def jointed(self) -> Flags:
        if self.joints_deg is None:
            return np.zeros(len(self.original), dtype=bool)
        return np.isfinite(self.joints_deg.sum(axis=1))

    def setups(self) -> dict[str, Integers]:
        """The seen rows of each set-up that has any."""
        rows = self._order[self.seen[self._order]]
        labels = self.original.setup[rows]
        return {str(label): rows[labels == label] for label in np.unique(labels)}

    def views(self) -> list[View]:
        """Each camera in each set-up in which it saw anything."""
        views = []
        for setup, setup_rows in self.setups().items():
            for camera, pixels in self.pixels.items():
                rows = setup_rows[is_seen(pixels[setup_rows])]
                if len(rows):
                    views.append(View(camera, setup, rows, self.position_mm[rows], pixels[rows]))
        return views

    def name(self, rows: Integers | Flags | int, camera: str | None, reason: str) -> None:
        lines = np.atleast_1d(self.original.lines[rows])
        self.set_aside += [SetAside(int(line), camera, reason) for line in lines]

    def drop_detections(self, rows: Integers | Flags | int, camera: str, reason: str) -> None:
        self.pixels[camera][rows] = np.nan
        self.name(rows, camera, reason)

    def drop_rows(self, rows: Integers | Flags | int, reason: str) -> None:
        for values in (*self.pixels.values(), self.joints_deg):
            if values is not None:
                values[rows] = np.nan
        self.name(rows, None, reason)

    def edited(self, rows: Flags) -> Recording:
        whole = self.original
        joints_deg = self.joints_deg if self.jointed.any() else None
        return whole.replace(pixels=self.pixels, joints_deg=joints_deg)[rows]

    def lines(self, rows: Integers | Flags) -> str:
        """Such as "lines 2-10, 14 and 5 more"."""
        return line_ranges(self.original.lines[rows], _LISTED_RUNS)

    def refusal(self, cause: str, setup: str = "") -> InputError:
        where = f", set-up {setup!r}" if setup else ""
        return InputError(f"{self.original.source}{where}: {cause}")
