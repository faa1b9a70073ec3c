"""What passes between the story and those who draw it."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from psom.arrays import Floats
from psom.rig.geometry.poses import Pose
from psom.sim.tripods import Setup

STATUS_WORDS = {
    "outside": "The target seems to lie outside the workspace.",
    "cameras_disagree": "The cameras disagree about the target: one has moved or is off its aim.",
    "ambiguous": "Two positions fit the target's pixels.",
    "no_solution": "No position fits the target's pixels, so the arm stays.",
    "missing": "Too few cameras see the target, so the arm stays.",
}

TRACE_S = 15.0  # How far back the chart of the miss goes.

_HIT_MM = 10.0


def is_hit(miss_mm: float, expected_mm: float) -> bool:
    """Whether a miss is as small as a sound calibration leaves it."""
    return miss_mm < min(max(_HIT_MM, 3 * expected_mm), 2 * _HIT_MM)


class Action(NamedTuple):
    """A button. It is `lit` if it is switched on, or is the one to press next."""

    label: str
    run: Callable[[], None]
    lit: bool = False


class Belief(NamedTuple):
    """What the robot makes of one tripod. Places are in its grid, whose edges are at -1 and 1.

    Attributes:
        place: where it takes the tripod to stand, if its method knows of places.
        prototypes: (nodes, 2), the places whose maps it has stored.
        weights: (nodes,), each prototype's share of the present map. They sum to 1.
    """

    title: str
    place: Floats | None = None
    prototypes: Floats | None = None
    weights: Floats | None = None


class Grasp(NamedTuple):
    gripper2base: Pose
    gap_mm: float


class Tableau(NamedTuple):
    """All that moves in the room."""

    joints_deg: Floats
    setup: Setup
    believed_places: Mapping[str, Floats | None] = {}
    target_mm: Floats | None = None
    observing_mm: Floats | None = None
    board2base: Pose | None = None
    part2base: Pose | None = None  # With a part, there is a table too.
    grasp: Grasp | None = None


class Moment(NamedTuple):
    """A point of the chart. `untracked_mm` is the miss without the tracker, or NaN if it is off."""

    time_s: float
    miss_mm: float
    untracked_mm: float
    status: str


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
