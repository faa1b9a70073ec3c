"""One run of the paper's experiment: an investment, new set-ups, and test points in each."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Self, TypeVar, cast

import numpy as np

from psom.arrays import Floats
from psom.core.psom import PSOM
from psom.errors import InputError
from psom.experiments.trials import built_in
from psom.experiments.trials.board_methods import ByTheArm
from psom.experiments.trials.methods import Method
from psom.experiments.trials.placed_cameras import Cameras, PartialSkill, cameras_to_try, only
from psom.experiments.trials.scoring import (
    FUNCTIONS,
    LEFT_OUT,
    TO_PIXELS,
    TO_POSITION,
    Score,
    score,
)
from psom.experiments.trials.skills import Learner, PsomSkill, Skill
from psom.experiments.trials.testing_area import AS_TRAINED, TestArea
from psom.experiments.trials.user_images import Images
from psom.experiments.trials.user_method import MethodError, UserLearner
from psom.rig.fitting.screening import screen
from psom.rig.geometry.workspace import find_grid
from psom.rig.learner import Lattices
from psom.rig.model.joint_map import joint_map
from psom.rig.recording import Recording
from psom.sim.observed import Observed
from psom.sim.settings import Cell
from psom.sim.simulation import Simulation

if TYPE_CHECKING:
    from psom.sim.photo.photographer import Photo

_Result = TypeVar("_Result")
AnyLearner = Learner | UserLearner | ByTheArm

_NO_ROWS = Recording(np.empty((0, 3)), {})


class Trial:
    """A cell and a seed. Each recording and learner is made once, when a method first needs it.

    `problem` names the first light that was hidden or out of frame in any recording so far. What
    the cell cannot do at all, such as reach a pose, raises InputError.
    """

    def __init__(
        self, cell: Cell, seed: int = 0, processes: int | None = 1, area: TestArea = AS_TRAINED
    ) -> None:
        self.cell, self.area = cell, area
        self.simulation = Simulation(cell, seed, processes)
        self.setups = area.setups(self.simulation)
        self.problem: str | None = None
        self._trained: dict[tuple[str, Cameras], AnyLearner | str] = {}
        self._untrained: dict[str, AnyLearner] = {}  # These may know the set-ups.
        self._observations: dict[bytes, list[Recording]] = {}

    def varied(self, overrides: Mapping[str, Any]) -> Self:
        """The same investment and draws, with other settings for the new set-ups."""
        trial = type(self)(
            self.cell.with_overrides(overrides), self.simulation.seed, area=self.area
        )
        trial._trained = self._trained
        trial.training = self.training
        return trial

    def scores(self, method: Method, direction: str = TO_POSITION) -> list[Score]:
        """One score per set-up. A set-up that the method refuses has all its points dropped."""
        if scores := self.scores_by_direction(method, [direction]):
            return scores[direction]
        return [self.score(LEFT_OUT, number, direction) for number in range(len(self.setups))]

    def scores_by_direction(
        self, method: Method, directions: Iterable[str]
    ) -> dict[str, list[Score]]:
        """As `scores`, but without the directions for which the skill has no function."""
        scores: dict[str, list[Score]] = {direction: [] for direction in directions}
        for number, skill in enumerate(self.skills(method)):
            for direction in list(scores):
                if isinstance(skill, str) or hasattr(skill, FUNCTIONS[direction]):
                    scores[direction].append(self.score(skill, number, direction))
                else:
                    del scores[direction]
        return scores

    def skills(self, method: Method) -> Iterator[Skill | str]:
        """What the method makes of each set-up, or its reason for refusing.

        A skill holds only until the next one is asked for.
        """
        learner = self.learner(method)
        observations = learner if isinstance(learner, str) else self.observations(method)
        if isinstance(observations, str):
            yield from [observations] * len(self.setups)
            return
        for rows in observations:
            yield self._skill(method, rows)

    def learner(self, method: Method) -> AnyLearner | str:
        """The method after the investment phase, or its reason for refusing that recording."""
        method.refuse_other_target(self.cell.board.rig)
        return self._learner_of(method, self._trained_cameras(method) if method.is_learner else ())

    def observation_count(self, method: Method) -> int:
        if method.count is not None:
            return method.count
        if method.is_learner:
            own = getattr(self.learner(method), "observations", None)
            return self.cell.experiment.observations if own is None else own
        whole_grid = self.simulation.grid_mm[..., 0].size
        return {"noise_floor": 0, "one_observation_limit": 1}.get(method.family, whole_grid)

    def observations(self, method: Method) -> list[Recording] | str:
        """The method's rows of each set-up, or the refusal of the learner that picks the points."""
        if method.family == "noise_floor":  # A blank row, for its label.
            return [Recording(np.full(3, np.nan), {}, setup=each.label) for each in self.setups]
        if _takes_scans(method):
            return self.scans
        if not self.observation_count(method):
            return [self.training[:0]] * len(self.setups)
        points_mm = self.points_mm(method)
        if isinstance(points_mm, str):
            return points_mm
        key = points_mm.tobytes()
        if key not in self._observations:
            self._observations[key] = self._observe(points_mm, "adaptation")
        return self._observations[key]

    def points_mm(self, method: Method) -> Floats | str:
        """The reference point, the next advised ones, and then random points; or a refusal.

        A method that advises none gets the very points of `geometric`.
        """
        for adviser in (method, Method("geometric")):
            if isinstance(learner := self.learner(adviser), str):
                return learner
            if hasattr(learner, "advised_mm"):
                points_mm: Floats = learner.advised_mm
                break
        count = self.observation_count(method)
        if (reference_mm := self.cell.reference_mm) is not None:
            others = np.linalg.norm(points_mm - reference_mm, axis=1) > 1
            points_mm = np.vstack([reference_mm, points_mm[others]])
        spare_mm = self.simulation.random_points(self.simulation.home_setup(), count, "adaptation")
        return np.vstack([points_mm, spare_mm])[:count]

    @cached_property
    def training(self) -> Recording:
        return self._noted(self.simulation.investment())

    @cached_property
    def scans(self) -> list[Recording]:
        """The robot's whole grid, seen from each set-up."""
        return self._observe(self.simulation.grid_mm.reshape(-1, 3), "scan")

    @cached_property
    def tests(self) -> list[Recording]:
        points_mm = np.array([self.simulation.random_points(setup) for setup in self.setups])
        return self._observe(self.area.moved_mm(self.simulation, points_mm), "test")

    def score(self, skill: Skill | str, setup: int, direction: str) -> Score:
        """On the test points of the set-up with this index."""
        if direction != TO_PIXELS and self.cell.is_monocular:
            raise InputError(
                "A lone camera cannot locate a point in space. Set cameras.depth = true, or in a "
                f'sweep direction = "{TO_PIXELS}".'
            )
        return score(skill, self.tests[setup], self.simulation.arm, direction)

    def _class_of(self, method: Method) -> Callable[[Recording], AnyLearner]:
        """The method's class, bound to what it is told beside the training recording."""
        if method.source is not None:
            return partial(UserLearner, source=method.source, images_of=self._images_of)
        simulation, learning = self.simulation, self.cell.learning
        match method.family:
            case "direct":
                grid = find_grid(simulation.grid_mm.reshape(-1, 3), learning.skill_window or None)
                return partial(built_in.Direct, grid=grid)
            case "noise_floor":
                return partial(built_in.NoiseFloor, simulation=simulation, setups=self.setups)
            case "one_observation_limit":
                return partial(
                    built_in.OneObservationLimit, simulation=simulation, setups=self.setups
                )
            case "dlt":
                return partial(built_in.Dlt, joint_map=self._grid_joints)
            case "pnp":
                return partial(built_in.Pnp, simulation=simulation, joint_map=self._grid_joints)
        lattices = Lattices(**learning.model_dump())
        return partial(built_in.Invested, method=method.family, lattices=lattices)

    def _cameras_to_try(self, method: Method, rows: Recording) -> Iterator[Cameras]:
        """A user's method always gets every camera, as it may look them up by name."""
        return cameras_to_try(rows, () if method.source else self.simulation.camera_names)

    def _trained_cameras(self, method: Method) -> Cameras:
        """The most cameras whose training recording the method accepts."""
        tries = list(self._cameras_to_try(method, self.training))
        taken = (each for each in tries if not isinstance(self._learner_of(method, each), str))
        return next(taken, tries[0])

    def _learner_of(self, method: Method, cameras: Cameras) -> AnyLearner | str:
        if not method.is_learner:
            if method.family not in self._untrained:
                self._untrained[method.family] = self._class_of(method)(_NO_ROWS)
            return self._untrained[method.family]
        if (key := (method.family, cameras)) not in self._trained:
            # What the cell cannot do is no refusal of the method's.
            build, training = self._class_of(method), only(self.training, cameras)
            self._trained[key] = _or_refusal(lambda: build(self._screened(training)))
        return self._trained[key]

    def _skill(self, method: Method, rows: Recording) -> Skill | str:
        """Of as many cameras as the method can place; or its first reason for placing too few."""
        usable = only(rows, self._trained_cameras(method)) if method.is_learner else rows
        refusals = []
        for cameras in self._cameras_to_try(method, usable):
            skill = _or_refusal(self._adapted, method, only(rows, cameras))
            if not isinstance(skill, str):
                is_whole = cameras == rows.cameras
                return skill if is_whole else PartialSkill(skill, cameras, rows.cameras)
            refusals.append(skill)
        return refusals[0]

    def _adapted(self, method: Method, rows: Recording) -> Skill | str:
        if isinstance(learner := self._learner_of(method, rows.cameras), str):
            return learner
        if isinstance(learner, UserLearner | ByTheArm):  # A varied trial has its own images.
            return cast(Skill, learner.adapt(rows, self._images_of))
        skill = learner.adapt(self._screened(rows) if _takes_scans(method) else rows)
        if method.dense_joints and isinstance(skill, PsomSkill):
            return replace(skill, joint_map=self._dense_joints)
        return skill

    def _images_of(self, rows: Recording) -> Images:
        return Images(rows, self.simulation.arm, self._photograph)

    def _photograph(self, label: str, camera: str, joints_deg: Floats) -> "Photo":
        setups = {each.label: each for each in (*self.simulation.training_setups(), *self.setups)}
        return self.simulation.photograph(setups[label], camera, joints_deg)

    def _screened(self, rows: Recording) -> Recording:
        """Without gross outliers, as `psom fit` takes them. Clean rows are spared the time."""
        return screen(rows).recording if self.cell.detection.outlier_rate else rows

    @cached_property
    def _dense_joints(self) -> PSOM | None:
        return joint_map(self.simulation.joint_rows())

    @cached_property
    def _grid_joints(self) -> PSOM | None:
        """Baselines take their joints from the same nodes as the PSOMs."""
        position_mm = self.simulation.grid_mm.reshape(-1, 3)
        return joint_map(Recording(position_mm, {}, self.simulation.arm.joints_deg(position_mm)))

    def _observe(self, positions_mm: Floats, purpose: str) -> list[Recording]:
        rows = self._noted(self.simulation.observe(self.setups, positions_mm, purpose))
        count = positions_mm.shape[-2]
        return [rows[first : first + count] for first in range(0, len(rows), count)]

    def _noted(self, observed: Observed) -> Recording:
        self.problem = self.problem or observed.first_problem()
        return observed.recording


def _takes_scans(method: Method) -> bool:
    return method.count is None and method.family in ("direct", "dlt", "pnp")


def _or_refusal(learn: Callable[..., _Result], *arguments: Any) -> _Result | str:
    try:
        return learn(*arguments)
    except MethodError:
        raise
    except (InputError, np.linalg.LinAlgError) as error:
        return str(error)
