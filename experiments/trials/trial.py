"""One run of the paper's experiment: an investment, new set-ups, and test points in each."""

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

import numpy as np

from psom.arrays import Floats
from psom.core.psom import PSOM
from psom.errors import InputError
from psom.experiments.trials import baselines
from psom.experiments.trials.methods import Method
from psom.experiments.trials.scoring import TO_POSITION, Score, score
from psom.experiments.trials.skills import PsomSkill, Skill
from psom.rig.direct import direct
from psom.rig.investment import Investment, Lattices, adapt, invest
from psom.rig.joints import joint_map
from psom.rig.recording import Recording
from psom.rig.robot_grid import RobotGrid, find_grid
from psom.rig.screening.screen import screen
from psom.sim.observed import Observed
from psom.sim.settings import Cell
from psom.sim.simulation import Simulation
from psom.sim.tripods import Setup

_Learn = Callable[[Setup, Recording], Skill]


class Trial:
    """A cell and a seed. Each recording and model is made once, when a method first needs it.

    `problem` names the first light that was hidden or out of frame in any recording so far.
    """

    def __init__(self, cell: Cell, seed: int = 0, processes: int | None = 1) -> None:
        self.cell = cell
        self.simulation = Simulation(cell, seed, processes)
        self.setups = self.simulation.random_setups()
        self.problem: str | None = None
        self._investments: dict[str, Investment | str] = {}
        self._observations: dict[bytes, list[Recording]] = {}
        self._skills: dict[Method, list[Skill | str]] = {}

    def varied(self, overrides: Mapping[str, Any]) -> "Trial":
        """The same investment and draws, with other settings for the new set-ups."""
        trial = Trial(self.cell.with_overrides(overrides), self.simulation.seed)
        trial._investments = self._investments
        trial.training = self.training
        return trial

    def scores(self, method: Method, direction: str = TO_POSITION) -> list[Score]:
        """One score per set-up. A set-up that the method refuses has all its points dropped."""
        pairs = zip(self.skills(method), self.tests, strict=True)
        return [score(skill, test, self.simulation.arm, direction) for skill, test in pairs]

    def skills(self, method: Method) -> list[Skill | str]:
        """What the method makes of each set-up, or its reason for refusing."""
        if method not in self._skills:
            try:
                learn, data = self._learner(method), self.observations(method)
                if _takes_scans(method):
                    learn = self._after_screening(learn)
                self._skills[method] = [
                    _or_refusal(learn, setup, rows)
                    for setup, rows in zip(self.setups, data, strict=True)
                ]
            except InputError as error:
                self._skills[method] = [str(error)] * len(self.setups)
        return self._skills[method]

    def observation_count(self, method: Method) -> int:
        if method.count is not None:
            return method.count
        if method.is_learner:
            return self.cell.experiment.observations
        whole_grid = self.simulation.grid_mm[..., 0].size
        return {"noise_floor": 0, "one_observation_limit": 1}.get(method.family, whole_grid)

    def observations(self, method: Method) -> list[Recording]:
        """The method's rows of each set-up. Baselines get the very rows of `geometric`."""
        if method.family == "noise_floor":
            return [Recording(np.empty((0, 3)), {})] * len(self.setups)
        if _takes_scans(method):
            return self.scans
        learner = method.family if method.is_learner else "geometric"
        points_mm = self.points_mm(learner, self.observation_count(method))
        key = points_mm.tobytes()
        if key not in self._observations:
            self._observations[key] = self._observe(points_mm, "adaptation")
        return self._observations[key]

    def points_mm(self, learner: str, count: int) -> Floats:
        """The reference point, the learner's next choices, and then random points."""
        points_mm = self.investment(learner).points_mm
        if (reference_mm := self.cell.reference_mm) is not None:
            others = np.linalg.norm(points_mm - reference_mm, axis=1) > 1
            points_mm = np.vstack([reference_mm, points_mm[others]])
        spare_mm = self.simulation.random_points(self.simulation.home_setup(), count, "adaptation")
        return np.vstack([points_mm, spare_mm])[:count]

    def investment(self, learner: str) -> Investment:
        """Raises InputError if the learner refuses the training recording."""
        if learner not in self._investments:
            lattices = Lattices(**self.cell.learning.model_dump())
            self._investments[learner] = _or_refusal(
                lambda: invest(
                    self._screened(self.training), learner, lattices=lattices, held_out=False
                )
            )
        if isinstance(result := self._investments[learner], str):
            raise InputError(result)
        return result

    @cached_property
    def training(self) -> Recording:
        return self._noted(self.simulation.investment())

    @cached_property
    def scans(self) -> list[Recording]:
        """The robot's whole grid, seen from each set-up."""
        return self._observe(self.simulation.grid_mm.reshape(-1, 3), "scan")

    @cached_property
    def tests(self) -> list[Recording]:
        points_mm = [self.simulation.random_points(setup) for setup in self.setups]
        return self._observe(np.array(points_mm), "test")

    def _learner(self, method: Method) -> _Learn:
        simulation = self.simulation
        match method.family:
            case "direct":
                return lambda _, rows: PsomSkill(direct(rows, self._grid))
            case "noise_floor":
                return lambda setup, _: baselines.noise_floor(simulation, setup)
            case "one_observation_limit":
                return lambda setup, rows: baselines.one_observation_limit(simulation, setup, rows)
            case "dlt":
                return lambda _, rows: baselines.dlt(rows, self._grid_joints)
            case "pnp":
                return lambda _, rows: baselines.pnp(simulation, rows, self._grid_joints)
        investment = self.investment(method.family)
        joints = joint_map(simulation.joint_rows()) if method.dense_joints else None
        return lambda _, rows: PsomSkill(adapt(investment, rows), joints)

    def _after_screening(self, learn: _Learn) -> _Learn:
        return lambda setup, rows: learn(setup, self._screened(rows))

    def _screened(self, rows: Recording) -> Recording:
        """Without gross outliers, as `psom fit` takes them. Clean rows are spared the time."""
        return screen(rows).recording if self.cell.detection.outlier_rate else rows

    @cached_property
    def _grid(self) -> RobotGrid:
        return find_grid(self.scans[0].position_mm, self.cell.learning.skill_window or None)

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


def _or_refusal(learn: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return learn(*arguments)
    except (InputError, np.linalg.LinAlgError) as error:
        return str(error)
