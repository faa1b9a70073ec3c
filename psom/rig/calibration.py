"""The T-PSOM of one set-up, with how far it can be trusted."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from numpy.typing import ArrayLike

from psom.arrays import Floats, frozen
from psom.core.lattice import Lattice
from psom.core.psom import PSOM, Variables
from psom.errors import InputError
from psom.rig.camera import Camera
from psom.rig.recording import JOINTS, POSITION

if TYPE_CHECKING:
    from psom.rig.investment import Investment


class Standing(NamedTuple):
    """How well one camera is known. It carries over when only other cameras are adapted."""

    covariance: Floats  # (probes, size, size), of its predicted pixels across the workspace
    doubts: tuple[str, ...]

    @property
    def variances(self) -> Floats:
        """Of each component, on average."""
        return self.covariance.diagonal(axis1=1, axis2=2).mean(axis=0)

    @property
    def variance_px2(self) -> float:
        """Of one pixel coordinate, on average."""
        return float(self.variances[:2].mean())


@dataclass(frozen=True, init=False, eq=False, repr=False)
class Calibration(PSOM):
    """An ordinary PSOM over "position", "joints" (if recorded) and one variable per camera.

    Attributes:
        method: the learner that made it.
        expected_mm: the predicted mean error of `locate`.
        noise_px: the standard deviation of a pixel coordinate about the model, with model error.
        model_px: the part of `noise_px` that is model error, and so does not average out.
        sigma: per camera, each component's noise as a multiple of `noise_px`; by default 1.
        joint_map: position to joints on a denser lattice. `locate` prefers it.
        cameras: camera models, where the method has them.
        investment: what it was adapted from, so that it can be adapted again.
        doubts: why it must not be trusted.
        notes: what was assumed, and what to observe next.
        next_mm: the best point to observe next, if another observation is advised.
    """

    KIND: ClassVar[str] = "calibration"

    method: str
    expected_mm: float
    noise_px: float
    model_px: float
    sigma: Mapping[str, Floats]
    joint_map: PSOM | None
    cameras: Mapping[str, Camera]
    investment: "Investment | None"
    standings: Mapping[str, Standing]
    doubts: tuple[str, ...]
    notes: tuple[str, ...]
    next_mm: Floats | None

    def __init__(
        self,
        lattice: Lattice,
        weights: Variables,
        *,
        method: str = "direct",
        expected_mm: float = float("nan"),
        noise_px: float = 1.0,
        model_px: float = 0.0,
        sigma: Variables | None = None,
        joint_map: PSOM | None = None,
        cameras: Mapping[str, Camera] | None = None,
        investment: "Investment | None" = None,
        standings: Mapping[str, Standing] | None = None,
        doubts: Sequence[str] = (),
        notes: Sequence[str] = (),
        next_mm: ArrayLike | None = None,
    ) -> None:
        super().__init__(lattice, weights)
        if POSITION not in weights or not self.camera_names:
            raise InputError(f"A calibration needs {POSITION!r} and a camera, not {list(weights)}.")
        vars(self).update(
            method=method,
            expected_mm=float(expected_mm),
            noise_px=float(noise_px),
            model_px=float(model_px),
            sigma=MappingProxyType({name: frozen(each) for name, each in (sigma or {}).items()}),
            joint_map=joint_map,
            cameras=MappingProxyType(dict(cameras or {})),
            investment=investment,
            standings=MappingProxyType(dict(standings or {})),
            doubts=tuple(doubts),
            notes=tuple(notes),
            next_mm=None if next_mm is None else frozen(next_mm),
        )

    @property
    def camera_names(self) -> tuple[str, ...]:
        return tuple(name for name in self.weights if name not in (POSITION, JOINTS))

    def state(self) -> dict[str, Any]:
        plain = ("method", "expected_mm", "noise_px", "model_px", "doubts", "notes", "next_mm")
        return {
            **super().state(),
            **{name: getattr(self, name) for name in plain},
            "sigma": dict(self.sigma),
            "joint_map": self.joint_map and self.joint_map.state(),
            "cameras": {name: camera.state() for name, camera in self.cameras.items()},
            "investment": self.investment and self.investment.state(),
            "standings": {name: each._asdict() for name, each in self.standings.items()},
        }

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "Calibration":
        from psom.rig.investment import Investment  # It imports this module.

        parts: dict[str, Any] = {
            "lattice": Lattice.from_state(state["lattice"]),
            "joint_map": state["joint_map"] and PSOM.from_state(state["joint_map"]),
            "cameras": {name: Camera.from_state(each) for name, each in state["cameras"].items()},
            "investment": state["investment"] and Investment.from_state(state["investment"]),
            "standings": {
                name: Standing(each["covariance"], tuple(each["doubts"]))
                for name, each in state["standings"].items()
            },
        }
        return cls(**(state | parts))
