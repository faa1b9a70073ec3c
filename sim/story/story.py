"""The story's state and logic. It draws nothing; the windows and the animation share it."""

from collections.abc import Iterator, Mapping

import numpy as np

from psom.arrays import Floats
from psom.errors import InputError
from psom.rig.investment import METHODS, Lattices
from psom.sim.feasibility import inside_reach, refuse_infeasible
from psom.sim.scene import Scene
from psom.sim.simulation import Simulation
from psom.sim.story.learner import Learner
from psom.sim.story.target import Target
from psom.sim.story.terms import STATUS_WORDS, Outcome, Step, Tableau
from psom.sim.tripods import Setup

Script = Iterator[None]

BUMP_DEG = 1.0

_FIRST_SETUP_S, _OTHER_SETUPS_S = 2.7, 5.0
_EXPOSURE_S, _GLIDE_S = 0.5, 1.2
_ARRIVED_DEG = 0.002
_FARTHEST_PLACE = 1.5  # A tripod may leave its grid, whose edges are at 1, by this much.
_FIRST_TARGET = (0.7, 0.7, 0.6)


class Story:
    """A target that the cameras see, and an arm that is sent to it by their pixels alone.

    Methods take events, and `advance` lets time pass.
    """

    def __init__(self, simulation: Simulation) -> None:
        refuse_infeasible(simulation)
        self.simulation, cell = simulation, simulation.cell
        self.scene = Scene(cell.robot, cell.obstacles)
        self.recording = simulation.investment(dense_joints=True).recording
        lattices = Lattices(**cell.learning.model_dump())
        self.learner = Learner(self.recording, lattices, cell.reference_mm)

        self.step = Step.INVEST
        self.setup: Setup = simulation.training_setups()[0]
        self.observed_setup: Setup | None = None
        self.invested_rows = range(0)  # of the recording, so far in the set-up on show
        self.observing_mm: Floats | None = None
        self.refusal = ""
        self.outcomes: list[Outcome] = []
        self.held = False  # A tripod is being carried, so no outcome is final yet.

        self._random = simulation.stream("story")
        self._target = Target(simulation, simulation.from_unit(_FIRST_TARGET), self._random)
        self._status, self._event = "ok", ""
        self._goal_deg = simulation.arm.joints_deg(self.target_mm)
        self._now_s, self._observed = 0.0, 0
        self._script: Script | None = self._invest()
        self.scene.pose(self._goal_deg)

    @property
    def is_ready(self) -> bool:
        """Whether it takes events: no scripted movement is under way."""
        return self._script is None

    @property
    def is_at_rest(self) -> bool:
        return self.is_ready and self._has_arrived()

    @property
    def target_mm(self) -> Floats:
        return self._target.position_mm

    @property
    def light_mm(self) -> Floats:
        return self.simulation.arm.reached_mm(self.scene.joints_deg())

    @property
    def miss_mm(self) -> float:
        return float(np.linalg.norm(self.light_mm - self.target_mm))

    @property
    def doubts(self) -> tuple[str, ...]:
        """What the robot itself can tell is wrong. It does not know the miss."""
        if (calibration := self.learner.calibration) is None:
            return ()
        status = () if self._status == "ok" else (STATUS_WORDS[self._status],)
        return status + calibration.doubts + self.learner.investment.doubts

    def tableau(self) -> Tableau:
        if self.step == Step.INVEST:
            return Tableau(self.scene.joints_deg(), self.setup)
        marks = self.observed_setup, self.target_mm, self.observing_mm
        return Tableau(self.scene.joints_deg(), self.setup, *marks)

    def advance(self, seconds: float) -> None:
        self._now_s += seconds
        if self._script is not None and next(self._script, "over"):
            self._script = None
        self.scene.drive(self._goal_deg, seconds)
        if self._event and self.is_at_rest and not self.held and self.learner.calibration:
            expected_mm = self.learner.calibration.expected_mm
            self.outcomes.append(Outcome(self._event, self.miss_mm, expected_mm, self.doubts))
            self._event = ""

    def skip_investment(self) -> None:
        if self.step == Step.INVEST:
            self._script = self._begin()

    def replay_investment(self) -> None:
        self.step, self.refusal, self._script = Step.INVEST, "", self._invest()

    def aim_at(self, target_mm: Floats, pixels: Mapping[str, Floats] | None = None) -> None:
        """Take a new target. `pixels` stand for what the cameras report, if a user chose them."""
        self._target = Target(self.simulation, target_mm, self._random)
        self._reach("target", pixels)

    def random_target(self) -> None:
        self.aim_at(self.simulation.from_unit(self._random.uniform(-0.9, 0.9, 3)))

    def move(self, camera: str, place: Floats) -> None:
        """Stand a tripod elsewhere and aim it at the landmark, which undoes any bump."""
        place = np.clip(place, -_FARTHEST_PLACE, _FARTHEST_PLACE)
        if inside_reach(self.simulation, camera, self.simulation.grids[camera].centre_mm(place)):
            self.refusal = "Refused: the arm could hit a tripod there."
            return
        moved = self.setup.changed(camera, place=tuple(place.tolist()), pan_deg=0, tilt_deg=0)
        self._disturb(moved, "moved")

    def glide(self, camera: str, place: Floats | None = None) -> None:
        """Carry a tripod to a place; by default to one across its grid."""
        start = np.array(self.setup.tripods[camera].place)
        across = np.where(start > 0, -1, 1) * self._random.uniform(0.3, 0.8, 2)
        self._script = self._glide(camera, start, across if place is None else place)

    def bump(self, camera: str) -> None:
        self._disturb(self.setup.bumped(camera, BUMP_DEG, self._random.uniform(0, 360)), "bumped")

    def observe(self) -> None:
        self.step, self.refusal, self._script = Step.OBSERVE, "", self._observe("observed")

    @property
    def other_method(self) -> str:
        return METHODS[(METHODS.index(self.learner.investment.method) + 1) % len(METHODS)]

    def switch_method(self) -> None:
        method = self.other_method
        try:
            self.learner.use(method)
        except InputError as error:
            self.refusal = str(error)
        else:
            self._reach(method)

    def _disturb(self, setup: Setup, event: str) -> None:
        self.setup, self.step = setup, Step.MOVED
        self._reach(event)

    def _reach(self, event: str, pixels: Mapping[str, Floats] | None = None) -> None:
        """Send the arm to where the calibration puts the target's pixels."""
        self._event, self.refusal = event, ""
        found = self.learner.locate(pixels or self._target.pixels(self.setup))
        self._status = str(found.status)
        if found.joints_deg is not None and np.isfinite(found.joints_deg).all():
            self._goal_deg = found.joints_deg.clip(*self.simulation.arm.limits_deg.T)

    def _has_arrived(self) -> bool:
        return bool(np.abs(self.scene.joints_deg() - self._goal_deg).max() < _ARRIVED_DEG)

    def _during(self, seconds: float) -> Iterator[float]:
        """The share of this time that has passed, once a frame and at last 1."""
        start_s = self._now_s
        while self._now_s < start_s + seconds:
            yield (self._now_s - start_s) / seconds
        yield 1.0

    def _invest(self) -> Script:
        """A time lapse of how the recording was made."""
        setups, poses = self.simulation.training_setups(), self.simulation.grid_mm[..., 0].size
        for index, self.setup in enumerate(setups):
            for share in self._during(_OTHER_SETUPS_S / len(setups) if index else _FIRST_SETUP_S):
                self.invested_rows = range(
                    index * poses, index * poses + max(1, int(share * poses))
                )
                position_mm = self.recording.position_mm[self.invested_rows[-1]]
                self._goal_deg = self.simulation.arm.joints_deg(position_mm)
                self.scene.pose(self._goal_deg)
                yield
        yield from self._begin()

    def _begin(self) -> Script:
        self.step, self.setup, self.observed_setup = Step.HIT, self.simulation.home_setup(), None
        yield from self._observe("start")

    def _glide(self, camera: str, start: Floats, end: Floats) -> Script:
        for share in self._during(_GLIDE_S):
            self.move(camera, start + (end - start) * share * share * (3 - 2 * share))
            yield

    def _observe(self, event: str) -> Script:
        afresh = self.observed_setup != self.setup
        self.observing_mm = point_mm = self.learner.point_to_observe_mm(afresh)
        self._goal_deg = self.simulation.arm.joints_deg(point_mm)
        while not self._has_arrived():
            yield
        self._observed += 1
        seen = self.simulation.observe(
            self.setup, point_mm, f"story {self._observed}", faults=False
        )
        yield from (None for _ in self._during(_EXPOSURE_S))
        self.observing_mm = None
        if problem := seen.first_problem():
            if self.learner.calibration is None:
                raise InputError(f"The story cannot start in this cell, with the {problem}.")
            self._reach("unseen")
            self.step, self.refusal = Step.MOVED, f"Nothing learned, with the {problem}."
            return
        self.learner.observe(seen.recording, afresh)
        self.observed_setup = self.setup
        self._reach(event)
