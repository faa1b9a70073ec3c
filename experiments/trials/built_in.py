"""psom's own methods, as Learners. Each takes the training recording, and what else it is told."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from psom.core.psom import PSOM
from psom.experiments.trials import baselines
from psom.experiments.trials.skills import PsomSkill, Skill
from psom.rig.geometry.workspace import RobotGrid
from psom.rig.learner import Lattices
from psom.rig.recording import Recording
from psom.rig.tripods.direct import direct
from psom.rig.tripods.investment import invest
from psom.rig.updating.adapting import adapt
from psom.sim.simulation import Simulation
from psom.sim.tripods import Setup


class Invested:
    """`meta` or `geometric`."""

    def __init__(self, investment: Recording, method: str, lattices: Lattices) -> None:
        self._model = invest(investment, method, lattices=lattices, held_out=False)
        self.advised_mm = self._model.points_mm

    def adapt(self, observations: Recording) -> Skill:
        return PsomSkill(adapt(self._model, observations, aimed=True))


@dataclass(frozen=True, eq=False)
class Direct:
    investment: Recording
    grid: RobotGrid

    def adapt(self, observations: Recording) -> Skill:
        return PsomSkill(direct(observations, self.grid))


@dataclass(frozen=True, eq=False)
class Dlt:
    investment: Recording
    joint_map: PSOM | None

    def adapt(self, observations: Recording) -> Skill:
        return baselines.dlt(observations, self.joint_map)


@dataclass(frozen=True, eq=False)
class Pnp:
    investment: Recording
    simulation: Simulation
    joint_map: PSOM | None

    def adapt(self, observations: Recording) -> Skill:
        return baselines.pnp(self.simulation, observations, self.joint_map)


class _Bound:
    """It is told the truth, and finds the set-up by the label of the rows."""

    def __init__(
        self, investment: Recording, simulation: Simulation, setups: Sequence[Setup]
    ) -> None:
        self._simulation = simulation
        self._setups: Mapping[str, Setup] = {setup.label: setup for setup in setups}


class NoiseFloor(_Bound):
    def adapt(self, observations: Recording) -> Skill:
        return baselines.noise_floor(self._simulation, self._setups[observations.setup[0]])


class OneObservationLimit(_Bound):
    def adapt(self, observations: Recording) -> Skill:
        setup = self._setups[observations.setup[0]]
        return baselines.one_observation_limit(self._simulation, setup, observations)
