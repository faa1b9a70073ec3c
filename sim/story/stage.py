"""What every story has: an arm, cameras, a target, and time. It draws nothing."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from concurrent.futures import Executor
from typing import TypeVar

import numpy as np

from psom.arrays import Floats
from psom.rig.locating.statuses import Located
from psom.rig.model.joint_map import joints_at
from psom.sim.feasibility import inside_reach, refuse_unbuildable
from psom.sim.imaging import Colours
from psom.sim.scene import Scene, eased
from psom.sim.simulation import Simulation
from psom.sim.story.learner import Learner
from psom.sim.story.target import Target
from psom.sim.story.terms import STATUS_WORDS, Action, Belief, Moment, Outcome, Tableau
from psom.sim.tripods import Setup

Script = Iterator[None]  # A movement, which yields once a frame.
_Result = TypeVar("_Result")

BUMP_DEG = 1.0
FARTHEST_PLACE = 1.5  # A tripod may leave its grid, whose edges are at 1, by this much.

_GLIDE_S = 1.2
_ARRIVED_DEG = 0.002
_FIRST_TARGET = (0.7, 0.7, 0.6)


class Stage(ABC):
    """A target that the cameras see, and an arm that is sent to it by their pixels alone.

    Methods take events, and `advance` lets time pass. A story adds a learner, steps, actions and
    captions. The controls, the panel and the windows know a story only as a `Stage`.

    Attributes:
        NAME, TIP: what the panel calls the story, and the point that is sent to targets.
        AIMED: whether a tripod that was moved is aimed at the landmark again.
        trace: the latest moments, if the story is charted over time.
        observing_mm: where the arm is to show its light, instead of reaching for the target.
        recorded_px: per camera, the pixels that a time lapse has noted so far.
        photographs: per camera, what is shown in place of its live image.
        worker: takes the work that lasts seconds. Without one, time stands still for it.
        is_at_table, is_picking: a part is the target; the arm is on its way to pick it.
        prompts: whether captions say what to press next.
        held: a tripod is being carried, so no outcome is final yet.
    """

    NAME: str
    TIP: str
    AIMED: bool

    learner: Learner
    trace: Sequence[Moment] | None = None
    worker: Executor | None = None
    prompts = True
    is_at_table = is_picking = False

    def __init__(self, simulation: Simulation) -> None:
        simulation.cell.need_stereo("A story")
        refuse_unbuildable(simulation)
        self.simulation, cell = simulation, simulation.cell
        self.scene = Scene(cell.robot, cell.obstacles)
        self.setup: Setup = simulation.home_setup()
        self.observing_mm: Floats | None = None
        self.recorded_px: Mapping[str, Floats] = {}
        self.photographs: Mapping[str, Colours] = {}
        self.refusal = ""
        self.outcomes: list[Outcome] = []
        self.held = False

        self._random = simulation.stream("story")
        self._target = Target(simulation, simulation.from_unit(_FIRST_TARGET), self._random)
        self._status, self._event = "ok", ""
        self._aim_deg = self._goal_deg = simulation.arm.joints_deg(self.target_mm)
        self._now_s = 0.0
        self._script: Script | None = None
        self.scene.pose(self._goal_deg)

    @abstractmethod
    def steps(self, camera: str) -> list[Action]:
        """The steps in order, for the chosen camera, with the present one lit."""

    @abstractmethod
    def actions(self, camera: str) -> dict[str, Action]:
        """The story's buttons by key, for the chosen camera."""

    @abstractmethod
    def caption(self) -> str:
        """What is happening, and what to do next."""

    @property
    @abstractmethod
    def is_investing(self) -> bool:
        """Whether the opening time lapse is playing, before there is a target."""

    @abstractmethod
    def skip_investment(self) -> None:
        """End the opening time lapse, if it is playing."""

    def belief(self, camera: str) -> Belief:
        """Where the calibration has this camera stand, if it has a model of the camera."""
        calibration = self.learner.calibration
        if calibration is None or camera not in calibration.cameras:
            return Belief("No model of the camera")
        place = self.simulation.grids[camera].place_of(calibration.cameras[camera].centre_mm)
        return Belief("Fitted camera model", place)

    @property
    def is_ready(self) -> bool:
        """Whether it takes events: no scripted movement is under way."""
        return self._script is None

    @property
    def is_working(self) -> bool:
        """Whether the arm goes from target to target by itself. It takes events meanwhile."""
        return False

    @property
    def is_reaching(self) -> bool:
        """Whether the arm is sent straight to the target, to stay there."""
        return self.observing_mm is None and not self.is_working

    @property
    def is_at_rest(self) -> bool:
        return self.is_ready and not self.is_working and self._has_arrived()

    @property
    def target_mm(self) -> Floats:
        return self._target.position_mm

    @property
    def light_mm(self) -> Floats:
        return self._tip_mm(self.scene.joints_deg())

    @property
    def miss_mm(self) -> float:
        """From the target to the light or, while the arm is busy, to where it would go."""
        return self._miss_at_mm(self.scene.joints_deg() if self.is_reaching else self._aim_deg)

    @property
    def doubts(self) -> tuple[str, ...]:
        """What the robot itself can tell is wrong. It does not know the miss."""
        if self.learner.calibration is None:
            return ()
        doubts = tuple(self.learner.calibration.doubts)
        if self._status in STATUS_WORDS:
            return (STATUS_WORDS[self._status], *doubts)
        return doubts or (() if self._status == "ok" else (f"The target is {self._status!r}.",))

    def tableau(self) -> Tableau:
        if self.is_investing:
            return Tableau(self.scene.joints_deg(), self.setup)
        places = {name: self.belief(name).place for name in self.simulation.camera_names}
        marks = places, self.target_mm, self.observing_mm
        return Tableau(self.scene.joints_deg(), self.setup, *marks)

    def advance(self, seconds: float) -> None:
        self._now_s += seconds
        if self._script is not None and next(self._script, "over"):
            self._script = None
        self.scene.drive(self._goal_deg, seconds)
        if self._event and self.is_at_rest and not self.held and self.learner.calibration:
            self._report(self._event)
            self._event = ""

    def aim_at(self, target_mm: Floats, pixels: Mapping[str, Floats] | None = None) -> None:
        """Take a new target. `pixels` stand for what the cameras report, if a user chose them."""
        self._target = Target(self.simulation, target_mm, self._random)
        self._reach("target", pixels)

    def random_target(self) -> None:
        self.aim_at(self.simulation.from_unit(self._random.uniform(-0.9, 0.9, 3)))

    def move(self, camera: str, place: Floats) -> None:
        """Stand a tripod elsewhere. If `AIMED`, it is aimed again, which undoes any bump."""
        place = np.clip(place, -FARTHEST_PLACE, FARTHEST_PLACE)
        if inside_reach(self.simulation, camera, self.simulation.grids[camera].centre_mm(place)):
            self.refusal = "Refused: the arm could hit a tripod there."
            return
        aim = {"pan_deg": 0, "tilt_deg": 0} if self.AIMED else {}
        self._disturb(self.setup.changed(camera, place=tuple(place.tolist()), **aim), "moved")

    def glide(self, camera: str, place: Floats | None = None) -> None:
        """Carry a tripod to a place; by default to one across its grid."""
        self._script = self._glide(camera, place)

    def bump(self, camera: str) -> None:
        self._disturb(self.setup.bumped(camera, BUMP_DEG, self._random.uniform(0, 360)), "bumped")

    def _prompting(self, caption: str, prompt: str) -> str:
        return f"{caption} {prompt}" if self.prompts and self.is_ready else caption

    def _disturb(self, setup: Setup, event: str) -> None:
        self.setup = setup
        self._reach(event)

    def _reach(self, event: str, pixels: Mapping[str, Floats] | None = None) -> None:
        """Send the arm to where the calibration puts the target's pixels."""
        self._event, self.refusal = event, ""
        found = self.learner.locate(pixels or self._target.pixels(self.setup))
        self._status = str(found.status)
        if (joints_deg := self._joints_for(found)) is not None:
            arm = self.simulation.arm
            if arm.obstacles and arm.body.collides(arm.chain.frames(joints_deg), arm.obstacles):
                self.refusal = "Refused: the map sends the arm into an obstacle, so it stays."
            else:
                self._aim_deg = joints_deg
        elif np.isfinite(found.position_mm).all():
            self.refusal = "Refused: the map sends the arm where it cannot go, so it stays."
        if self.is_reaching:
            self._goal_deg = self._aim_deg

    def _joints_for(self, found: Located) -> Floats | None:
        model = self.learner.calibration
        if model is None or found.joints_deg is None or np.isnan(found.position_mm).any():
            return None
        joints_deg = found.joints_deg
        if np.isnan(joints_deg).any():  # Beyond their box. A wild guess is how the miss is shown.
            joints_deg = joints_at(model.joint_map or model, found.position_mm)
        limits_deg = self.simulation.arm.limits_deg.T
        return joints_deg.clip(*limits_deg) if np.isfinite(joints_deg).all() else None

    def _tip_mm(self, joints_deg: Floats) -> Floats:
        """Where the point that is sent to targets really is."""
        return self.simulation.arm.reached_mm(joints_deg)

    def _miss_at_mm(self, joints_deg: Floats) -> float:
        return float(np.linalg.norm(self._tip_mm(joints_deg) - self.target_mm))

    def _report(self, event: str) -> None:
        assert self.learner.calibration is not None
        expected_mm = self.learner.calibration.expected_mm
        self.outcomes.append(Outcome(event, self.miss_mm, expected_mm, self.doubts))

    def _has_arrived(self) -> bool:
        return bool(np.abs(self.scene.joints_deg() - self._goal_deg).max() < _ARRIVED_DEG)

    def _during(self, seconds: float) -> Iterator[float]:
        """The share of this time that has passed, once a frame and at last 1."""
        start_s = self._now_s
        while self._now_s < start_s + seconds:
            yield (self._now_s - start_s) / seconds
        yield 1.0

    def _pause(self, seconds: float) -> Script:
        return (None for _ in self._during(seconds))

    def _awaited(self, work: Callable[[], _Result]) -> Generator[None, None, _Result]:
        if self.worker is None:
            return work()
        future = self.worker.submit(work)
        while not future.done():
            yield
        return future.result()

    def _glide(self, camera: str, end: Floats | None = None) -> Script:
        start = np.array(self.setup.tripods[camera].place)
        across = np.where(start > 0, -1, 1) * self._random.uniform(0.3, 0.8, 2)
        way = (across if end is None else end) - start
        for share in self._during(_GLIDE_S):
            self.move(camera, start + way * eased(share))
            yield

    def _show(self, point_mm: Floats, joints_deg: Floats | None = None) -> Script:
        """Drive to a point that is to be observed."""
        if joints_deg is None:
            joints_deg = self.simulation.arm.joints_deg(point_mm)
        self.observing_mm, self._goal_deg = point_mm, joints_deg
        while not self._has_arrived():
            yield

    def _time_lapse(
        self, points_mm: Floats, pixels: Mapping[str, Floats], seconds: float
    ) -> Script:
        """Jump from point to point, and note the pixels that were seen there."""
        joints_deg = self.simulation.arm.joints_deg(points_mm)
        for share in self._during(seconds):
            count = max(1, int(share * len(points_mm)))
            self.recorded_px = {name: seen[:count] for name, seen in pixels.items()}
            self.observing_mm, self._goal_deg = points_mm[count - 1], joints_deg[count - 1]
            self.scene.pose(self._goal_deg)
            yield
