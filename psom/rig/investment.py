"""Learning from several set-ups once, and then adapting to a new one from few observations."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Any, ClassVar

from psom.arrays import Floats, frozen
from psom.core.psom import PSOM
from psom.errors import InputError
from psom.rig.calibration import Calibration
from psom.rig.learners.adapting import Origin, adapted
from psom.rig.learners.estimate import Lattices, Learner
from psom.rig.learners.geometric import Geometric
from psom.rig.learners.keep import Keep
from psom.rig.learners.meta import Meta
from psom.rig.learners.nudged import restored
from psom.rig.recording import Recording

__all__ = ["METHODS", "Investment", "Keep", "Lattices", "adapt", "invest"]

_LEARNERS: dict[str, Any] = {"geometric": Geometric, "meta": Meta}
METHODS = tuple(_LEARNERS)
_AS_PUBLISHED = Lattices()


@dataclass(frozen=True, eq=False, repr=False)
class Investment:
    """What a recording of several set-ups teaches about all others.

    Attributes:
        points_mm: (n, 3), the best points to observe, in order.
        observations_needed: how many of them it takes. More than one if, for example, the
            recording did not keep a constraint.
        keep: per camera, what to keep when moving its tripod.
        joint_map: position to joints on a denser lattice, if the recording has one.
        notes: the advice in words.
        scores: the mean error in mm on held-out set-ups, for each method that was tried.
        optimism: by how much `expected_mm` is scaled up, to agree with those set-ups.
        doubts: why it must not be trusted.
    """

    KIND: ClassVar[str] = "investment"

    method: str
    learner: Learner
    points_mm: Floats
    observations_needed: int
    keep: Mapping[str, Keep]
    joint_map: PSOM | None
    notes: tuple[str, ...]
    scores: Mapping[str, float] = field(default_factory=dict)
    optimism: float = 1.0
    doubts: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        vars(self).update(
            points_mm=frozen(self.points_mm),
            keep=MappingProxyType(dict(self.keep)),
            scores=MappingProxyType(dict(self.scores)),
        )

    @property
    def camera_names(self) -> tuple[str, ...]:
        return tuple(self.learner.eyes)

    @property
    def reference_mm(self) -> Floats:
        """The best point to observe."""
        return self.points_mm[0]

    @property
    def held_out_mm(self) -> float:
        """The mean error of `locate` on set-ups that it did not learn from; NaN if not scored."""
        return self.scores.get(self.method, float("nan"))

    def state(self) -> dict[str, Any]:
        return vars(self) | {
            "learner": self.learner.state(),
            "scores": dict(self.scores),
            "keep": {name: keep._asdict() for name, keep in self.keep.items()},
            "joint_map": self.joint_map and self.joint_map.state(),
        }

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "Investment":
        parts = {
            "learner": _LEARNERS[state["method"]].from_state(state["learner"]),
            "keep": {name: Keep(**keep) for name, keep in state["keep"].items()},
            "joint_map": state["joint_map"] and PSOM.from_state(state["joint_map"]),
            "notes": tuple(state["notes"]),
            "doubts": tuple(state["doubts"]),
        }
        return cls(**(state | parts))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self).from_state, (self.state(),)

    def __repr__(self) -> str:
        return f"Investment({self.method!r}, cameras={self.camera_names})"


def invest(
    recording: Recording,
    method: str | None = None,
    *,
    lattices: Lattices = _AS_PUBLISHED,
    held_out: bool = True,
) -> Investment:
    """Learn from a recording of several set-ups. `psom.rig.fit` screens it first.

    Args:
        method: one of METHODS, or None for the one that does best on held-out set-ups.
        lattices: Chebyshev and Local PSOMs for `meta`.
        held_out: False skips that scoring, which takes most of the time; None is then "geometric".
    """
    from psom.rig.learners.investing import invested  # Adapting needs none of it.

    return invested(recording, method, lattices, held_out)


def adapt(model: Investment | Calibration, observations: Recording) -> Calibration:
    """The calibration of the set-up in which the observations, one or more, were made.

    Check its `doubts` before using it. If the model is a calibration, a camera with blank pixels
    stays as it was. A model of a single set-up takes four observations, and only a nudge.
    """
    if isinstance(model, Investment):
        return adapted(_origin(model), observations, None)
    if isinstance(model, Calibration) and model.investment is not None:
        return adapted(_origin(model.investment), observations, model)
    if isinstance(model, Calibration) and set(model.cameras) == set(model.camera_names):
        return restored(model, observations)
    raise InputError("Only a model that `fit`, `invest` or `adapt` made can be adapted.")


def _origin(model: Investment) -> Origin:
    return Origin(model.learner, model.method, model.joint_map, model.optimism, model.doubts, model)
