"""The paper's story: invest, hit a target, move a camera, observe one point."""

from enum import Enum
from functools import partial

import numpy as np

from psom.arrays import Floats
from psom.errors import InputError
from psom.rig.learner import Lattices
from psom.rig.recording import Recording
from psom.sim.simulation import Simulation
from psom.sim.story.light_learner import DIRECT, GEOMETRIC, META, LightLearner
from psom.sim.story.prototypes import Prototypes
from psom.sim.story.stage import BUMP_DEG, Script, Stage
from psom.sim.story.target import Target
from psom.sim.story.terms import Action, Belief, is_hit
from psom.sim.tripods import Setup

_FIRST_SETUP_S, _OTHER_SETUPS_S = 2.7, 5.0
_EXPOSURE_S, _TOUR_S = 0.5, 5.4


class Step(Enum):
    INVEST = "Learn once"
    HIT = "Hit a target"
    MOVED = "Move camera"
    OBSERVE = "Observe"
    LIVE = "Watch live"


class Story(Stage):
    """Cameras on tripods that watch a light, learned by `meta`, `geometric` or `direct`."""

    NAME, TIP, AIMED = "The paper's one point", "light", True

    learner: LightLearner

    def __init__(self, simulation: Simulation) -> None:
        super().__init__(simulation)
        self.recording = simulation.investment(dense_joints=True).recording
        lattices = Lattices(**simulation.cell.learning.model_dump())
        self.learner = LightLearner(self.recording, lattices, simulation.cell.reference_mm)
        self._grid_mm = simulation.grid_mm.reshape(-1, 3)
        self._training = simulation.training_setups()
        self._prototypes = Prototypes(self.learner.hierarchy, self.recording, self._training)

        self.setup = self._training[0]
        self._observed_setup: Setup | None = None
        self._live_light: Target | None = None
        self._looks = 0
        self.replay_investment()

    def steps(self, camera: str) -> list[Action]:
        return [
            Action(step.value, partial(self.go_to, step, camera), step == self.step)
            for step in Step
        ]

    def actions(self, camera: str) -> dict[str, Action]:
        method = self._method
        observe = f"Observe {len(self._grid_mm)}" if method == DIRECT else "Observe"
        other = META if method == GEOMETRIC else GEOMETRIC
        return {
            "t": Action("New target", self.random_target),
            "m": Action("Move camera", lambda: self.glide(camera)),
            "b": Action(f"Bump {BUMP_DEG:g}°", lambda: self.bump(camera)),
            "o": Action(observe, self.observe, self.step == Step.MOVED),
            "i": Action("Replay step 1", self.replay_investment),
            "p": Action("Paper's meta", lambda: self.use(META), method == META),
            "g": Action("Geometric", lambda: self.use(other), method == GEOMETRIC),
            "d": Action("Direct", lambda: self.use(DIRECT), method == DIRECT),
        }

    def caption(self) -> str:
        poses, calibration = len(self._grid_mm), self.learner.calibration
        if self.is_investing:
            return (
                f"Once only: the cameras watch the light at {poses} points, from each of "
                f"{len(self._training)} places. Each place gives one map, a prototype."
            )
        if self.recorded_px:
            visits = len(next(iter(self.recorded_px.values())))
            return f"The direct method learns from nothing again: visit {visits} of {poses}."
        if self.step == Step.LIVE:
            return self._prompting(
                "The light stays at one point, and the map follows a camera that moves.",
                "Drag a tripod.",
            )
        if self.observing_mm is not None or calibration is None:
            return "The arm shows its light at one known point, and the camera notes the pixel."
        if self.step == Step.HIT:
            return self._prompting(
                "The arm reaches for the target by the cameras' pixels alone.", "Now drag a tripod."
            )
        if self.step == Step.MOVED:
            points = f"all {poses} points" if self.learner.method == DIRECT else "one point"
            return self._prompting(
                "The learned map (orange) no longer fits the camera.",
                f"Press O to observe {points}.",
            )
        if self.learner.method == DIRECT:
            return (
                f"The map is as good as new, and took {poses} visits. The other methods take one."
            )
        if self.doubts:
            return self._prompting(
                "The robot has doubts.", "Press O for another point, or G for the other method."
            )
        if self.is_at_rest and not is_hit(self.miss_mm, calibration.expected_mm):
            return self._prompting(
                "Still a miss, and the robot cannot tell: few points always fit.", "Press O again."
            )
        if (count := min(self.learner.counts().values())) > 1:
            return f"The map now rests on {count} observations, which check each other."
        how = "blends the prototypes into" if self.learner.method == META else "so gives"
        return f"One observation, not {poses}, places the camera and {how} a whole new map."

    @property
    def is_investing(self) -> bool:
        return self.step == Step.INVEST

    def belief(self, camera: str) -> Belief:
        if self.is_investing:
            visited = self._training[: self._training.index(self.setup) + 1]
            places = np.unique([setup.tripods[camera].place for setup in visited], axis=0)
            return Belief(f"Prototype {len(places)}", None, places)
        if self._method == DIRECT:
            return Belief("Direct: no prototypes")
        if self.learner.calibration is None:
            return Belief("Not observed yet")
        if self.learner.method == META:
            return self._prototypes.belief(camera, self.learner.calibration)
        return super().belief(camera)

    def go_to(self, step: Step, camera: str) -> None:
        """Play a step from wherever the story is. If it moves a camera, it moves this one."""
        if step == Step.INVEST:
            self.replay_investment()
        else:
            self._script = self._go_to(step, camera)

    def replay_investment(self) -> None:
        self.step, self.setup, self.refusal = Step.INVEST, self._training[0], ""
        self._script = self._invest()

    def skip_investment(self) -> None:
        if self.is_investing:
            self._script = self._begin()

    def observe(self) -> None:
        self.step, self.refusal, self._script = Step.OBSERVE, "", self._observe("observed")

    def use(self, method: str) -> None:
        """Learn from the same observations by this method. `direct` first makes its visits."""
        if method == DIRECT and self.step == Step.LIVE:
            self.step, self.observing_mm = Step.OBSERVE, None
        if method == DIRECT and self.learner.lacking(self._grid_mm):
            self.step, self.refusal, self._script = Step.OBSERVE, "", self._tour(DIRECT)
            return
        try:
            self.learner.use(method)
        except InputError as error:
            self._reach("unseen")
            self.refusal = str(error)
        else:
            self._reach(method)

    @property
    def _method(self) -> str:
        """`direct` from its first visit on, although the learner changes only after the last."""
        return DIRECT if self.recorded_px and not self.is_investing else self.learner.method

    def _moved(self) -> list[str]:
        """The cameras that the user has touched since they were observed."""
        observed = self._observed_setup.tripods if self._observed_setup else {}
        return [name for name, now in self.setup.tripods.items() if observed.get(name) != now]

    def _disturb(self, setup: Setup, event: str) -> None:
        if self.step == Step.LIVE:
            self.setup = setup
            self._observe_live()
        else:
            self.step = Step.MOVED
            super()._disturb(setup, event)

    def _go_to(self, step: Step, camera: str) -> Script:
        if self.is_investing or (step == Step.HIT and self._moved()):
            yield from self._begin()
            if step == Step.HIT:
                return
        self.step, self.refusal, self.observing_mm = step, "", None
        if step == Step.HIT:
            self.random_target()
        elif step == Step.MOVED:
            yield from self._glide(camera)
        elif step == Step.OBSERVE:
            yield from self._observe("observed")
        else:
            if self.learner.method == DIRECT:
                self.learner.use(META)
            yield from self._show(self.learner.point_to_observe_mm(afresh=True))
            self._live_light = Target(self.simulation, self.light_mm, self._random)
            self._observe_live()

    def _invest(self) -> Script:
        """A time lapse of how the recording was made."""
        poses = len(self._grid_mm)
        for index, setup in enumerate(self._training):
            self.setup = setup
            rows = self.recording[np.arange(index * poses, (index + 1) * poses)]
            seconds = _OTHER_SETUPS_S / len(self._training) if index else _FIRST_SETUP_S
            yield from self._time_lapse(rows.position_mm, rows.pixels, seconds)
        yield from self._begin()

    def _begin(self) -> Script:
        self.step, self.setup, self._observed_setup = Step.HIT, self.simulation.home_setup(), None
        self.recorded_px = {}
        yield from self._observe("start")

    def _observe(self, event: str) -> Script:
        if self.learner.method == DIRECT:
            yield from self._tour(event)
            return
        moved = self._moved()
        point_mm = self.learner.point_to_observe_mm(afresh=bool(moved))
        yield from self._show(point_mm)
        rows, problem = self._look(point_mm)
        yield from self._pause(_EXPOSURE_S)
        self.observing_mm = None
        self._learn(event, rows, moved, self.learner.method, problem)

    def _tour(self, event: str) -> Script:
        """`direct` visits every node of the grid, for the cameras that need it or else for all."""
        afresh = sorted({*self._moved(), *self.learner.lacking(self._grid_mm)})
        afresh = afresh or list(self.simulation.camera_names)
        rows, _ = self._look(self._grid_mm)  # It can fill a few nodes that were not seen.
        yield from self._time_lapse(self._grid_mm, {n: rows.pixels[n] for n in afresh}, _TOUR_S)
        self.recorded_px, self.observing_mm = {}, None
        self._learn(event, rows, afresh, DIRECT)

    def _observe_live(self) -> None:
        """Projected pixels stand for detected ones here, as they are needed in every frame."""
        assert self._live_light is not None and self.observing_mm is not None
        if moved := self._moved():
            pixels = {n: [pixel] for n, pixel in self._live_light.pixels(self.setup).items()}
            lost = any(np.isnan(pixels[name]).any() for name in moved)
            rows = Recording([self.observing_mm], pixels, [self._goal_deg])
            self._learn("live", rows, moved, self.learner.method, "light not seen" * lost)
        else:
            self._reach("live")

    def _look(self, points_mm: Floats) -> tuple[Recording, str | None]:
        self._looks += 1
        seen = self.simulation.observe(self.setup, points_mm, f"story {self._looks}", faults=False)
        return seen.recording, seen.first_problem()

    def _learn(
        self,
        event: str,
        rows: Recording,
        afresh: list[str],
        method: str,
        problem: str | None = None,
    ) -> None:
        try:
            if problem:
                raise InputError(f"{problem}.")
            self.learner.observe(rows, afresh, method)
        except InputError as error:
            if self.learner.calibration is None:
                raise InputError(f"The story cannot start in this cell: {error}") from None
            self._reach("unseen")
            self.refusal = f"Nothing learned: {error}"
            if self.step != Step.LIVE and self._moved():
                self.step = Step.MOVED
        else:
            self._observed_setup = self.setup
            self._reach(event)
