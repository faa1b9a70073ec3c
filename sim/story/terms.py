"""What passes between the story and those who draw it."""

from enum import IntEnum
from typing import NamedTuple

from psom.arrays import Floats
from psom.sim.tripods import Setup

STATUS_WORDS = {
    "outside": "The target seems to lie outside the workspace.",
    "cameras_disagree": "The cameras disagree about the target: one has moved or is off its aim.",
    "ambiguous": "Two positions fit the target's pixels.",
    "no_solution": "No position fits the target's pixels, so the arm stays.",
    "missing": "Too few cameras see the target, so the arm stays.",
}


class Step(IntEnum):
    INVEST = 0
    HIT = 1
    MOVED = 2
    OBSERVE = 3


class Tableau(NamedTuple):
    """All that moves in the room."""

    joints_deg: Floats
    setup: Setup
    observed_setup: Setup | None = None
    target_mm: Floats | None = None
    observing_mm: Floats | None = None


class Ray(NamedTuple):
    origin_mm: Floats
    direction: Floats


class Outcome(NamedTuple):
    """Where the arm came to rest after an event."""

    event: str
    miss_mm: float
    expected_mm: float
    doubts: tuple[str, ...]

    def __str__(self) -> str:
        figures = f"miss {self.miss_mm:.1f} mm, predicted {self.expected_mm:.1f} mm"
        return f"{self.event}: {figures}{''.join(f'; doubt: {doubt}' for doubt in self.doubts)}"
