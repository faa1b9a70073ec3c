"""The two kinds of model: the calibration of one set-up, and what several teach about others."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property, partial
from types import MappingProxyType
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from psom.arrays import Floats, frozen
from psom.core.kernel.search import Shortcut
from psom.core.lattice import Lattice
from psom.core.psom import PSOM, Variables
from psom.errors import InputError
from psom.rig.geometry.camera import Camera
from psom.rig.hand_eye import HandEye
from psom.rig.learner import Keep, Learner
from psom.rig.recording import JOINTS, POSITION, Recording

PLAIN = "plain"

_INSTEAD = {
    "investment": "was fitted to several set-ups, so it does not know where the cameras stand now. "
    "Run `psom adapt` on it first, and use the file that this writes.",
    "hierarchy": "is a general Hierarchy, which knows nothing of cameras. Call its `adapt` in "
    "Python and save the PSOM that it returns.",
}


class Placement(NamedTuple):
    """How well one camera's pose is known. It carries over when only other cameras are adapted."""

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


@dataclass(frozen=True, eq=False, repr=False)
class Investment:
    """What a recording of several set-ups teaches about all others.

    Attributes:
        points_mm: (n, 3), the best points to observe, in order.
        observations_needed: how many of them give a result that they also check.
        observations_if_aimed: how many it takes if the user vouches for the tripods. More than
            one if, for example, the recording did not keep a constraint.
        keep: per camera, what to keep when moving its tripod.
        joint_map: position to joints on a denser lattice, if the recording has one.
        joint_error_mm: what interpolating the joints adds to the error; NaN if unknown.
        notes: the advice in words.
        scores: the mean error in mm on held-out set-ups, for each method that was tried.
        doubts: why it must not be trusted.
        recording: the rows that it was fitted to.
    """

    KIND: ClassVar[str] = "investment"

    method: str
    learner: Learner
    points_mm: Floats
    observations_needed: int
    observations_if_aimed: int
    keep: Mapping[str, Keep]
    joint_map: PSOM | None = None
    joint_error_mm: float = float("nan")
    notes: tuple[str, ...] = ()
    scores: Mapping[str, float] = field(default_factory=dict)
    doubts: tuple[str, ...] = ()
    recording: Recording | None = None

    def __post_init__(self) -> None:
        vars(self).update(
            points_mm=frozen(self.points_mm),
            keep=MappingProxyType(dict(self.keep)),
            scores=MappingProxyType(dict(self.scores)),
        )

    @property
    def camera_names(self) -> tuple[str, ...]:
        return tuple(self.learner.cameras)

    @property
    def reference_mm(self) -> Floats:
        """The best point to observe."""
        return self.points_mm[0]

    @property
    def held_out_mm(self) -> float:
        """The mean error of `locate` on set-ups that it did not learn from; NaN if not scored."""
        return self.scores.get(self.method, float("nan"))

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(Investment, **_arguments(self)), ()

    def __repr__(self) -> str:
        return f"Investment({self.method!r}, cameras={self.camera_names})"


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
        joint_error_mm: what interpolating the joints adds to the error; NaN if unknown.
        cameras: camera models, where the method has them.
        investment: what it was adapted from, so that it can be adapted again.
        placements: how well each adapted camera is known.
        doubts: why it must not be trusted.
        notes: what was assumed, and what to observe next.
        next_mm: the best point to observe next, if another observation is advised.
        recording: the rows that it was fitted to. Those of an investment are in `investment`.
        observations: the rows that it was last adapted to.
        hand_eye: for flange poses, the model that the PSOM was sampled from. The PSOM's positions
            are then in the frame that its cameras are fixed in: the base, or the flange.
        wrist_part: with both fixed and wrist cameras, the PSOM of those on the wrist.
        next_pose: the best flange pose to look at, as a position in mm and a quaternion.
        lag_ms: how far each camera's stamps lag the robot's, where that is known.
    """

    KIND: ClassVar[str] = "calibration"

    method: str
    expected_mm: float
    noise_px: float
    model_px: float
    sigma: Mapping[str, Floats]
    joint_map: PSOM | None
    joint_error_mm: float
    cameras: Mapping[str, Camera]
    investment: Investment | None
    placements: Mapping[str, Placement]
    doubts: tuple[str, ...]
    notes: tuple[str, ...]
    next_mm: Floats | None
    recording: Recording | None
    observations: Recording | None
    hand_eye: HandEye | None
    wrist_part: "Calibration | None"
    next_pose: Floats | None
    lag_ms: Mapping[str, float]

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
        joint_error_mm: float = float("nan"),
        cameras: Mapping[str, Camera] | None = None,
        investment: Investment | None = None,
        placements: Mapping[str, Placement] | None = None,
        doubts: Sequence[str] = (),
        notes: Sequence[str] = (),
        next_mm: ArrayLike | None = None,
        recording: Recording | None = None,
        observations: Recording | None = None,
        hand_eye: HandEye | None = None,
        wrist_part: "Calibration | None" = None,
        next_pose: ArrayLike | None = None,
        lag_ms: Mapping[str, float] | None = None,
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
            joint_error_mm=float(joint_error_mm),
            cameras=MappingProxyType(dict(cameras or {})),
            investment=investment,
            placements=MappingProxyType(dict(placements or {})),
            doubts=tuple(doubts),
            notes=tuple(notes),
            next_mm=None if next_mm is None else frozen(next_mm),
            recording=recording,
            observations=observations,
            hand_eye=hand_eye,
            wrist_part=wrist_part and wrist_part.amended(doubts=doubts),
            next_pose=None if next_pose is None else frozen(next_pose),
            lag_ms=MappingProxyType(dict(lag_ms or {})),
        )

    @cached_property
    def camera_names(self) -> tuple[str, ...]:
        return tuple(name for name in self.weights if name not in (POSITION, JOINTS))

    @cached_property
    def locators(self) -> dict[tuple[str, ...], Any]:
        """What `locate` has prepared so far, by the cameras that it was given."""
        return {}

    @property
    def expected_joints_mm(self) -> float:
        """How far the arm is predicted to miss if it is sent to the joints from `locate`."""
        return float((self.expected_mm**2 + self.joint_error_mm**2) ** 0.5)

    @property
    def extent_mm(self) -> Floats:
        """(3,): how far the workspace reaches along each axis."""
        return np.ptp(self.weights[POSITION].reshape(-1, 3), axis=0)

    def mounted(self, on_wrist: bool) -> "Calibration | None":
        """The PSOM of the fixed cameras or of those on the wrist, if there are any."""
        wrist = self.hand_eye.wrist if self.hand_eye else ()
        if (self.camera_names[0] in wrist) == on_wrist:
            return self
        return self.wrist_part if on_wrist else None

    def shortcut(self, cameras: tuple[str, ...]) -> Shortcut:
        """Where a search from these cameras' readings can start, if the map cannot fold."""
        return self._matcher(cameras, self.sigma).shortcut

    def amended(self, **changes: Any) -> "Calibration":
        """The same, with some arguments of the constructor changed."""
        changes.setdefault("weights", self.weights)
        return Calibration(**(_arguments(self) | changes))

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(Calibration, weights=dict(self.weights), **_arguments(self)), ()


def _arguments(model: Investment | Calibration) -> dict[str, Any]:
    values = {each.name: getattr(model, each.name) for each in fields(model)}
    values.pop("extrapolated", None)  # A calibration has it as a doubt.
    return {k: dict(v) if isinstance(v, MappingProxyType) else v for k, v in values.items()}


def as_calibration(model: object, source: str = "The model") -> Calibration:
    """A Calibration as it is, or a plain PSOM as one whose method is `PLAIN`.

    A plain PSOM needs the variable "position" in mm. "joints" are in degrees, and every other
    variable of two or three components is a camera. Its noise is taken to be 1 px.
    """
    if isinstance(model, Calibration):
        return model
    if not isinstance(model, PSOM):
        kind = getattr(model, "KIND", "")
        raise InputError(f"{source} {_INSTEAD.get(kind, 'is no PSOM.')}")
    sizes = {n: values.shape[-1] for n, values in model.weights.items() if n not in model.scalars}
    cameras = [name for name in sizes if name not in (POSITION, JOINTS) and sizes[name] in (2, 3)]
    if sizes.get(POSITION) != 3 or not cameras or model.lattice.ndim > 3:
        raise InputError(
            f"{source} is no map between positions and pixels: {model}. That needs up to three "
            f"axes, {POSITION!r} with 3 components, and a camera with 2, or 3 with depth."
        )
    used = [name for name in sizes if name in (POSITION, JOINTS, *cameras)]
    beyond = [name for name in used if name in model.extrapolated]
    doubts = [f"{source} was adapted beyond its training, for {name!r}." for name in beyond]
    weights = {name: model.weights[name] for name in used}
    return Calibration(model.lattice, weights, method=PLAIN, doubts=doubts)


def adaptable(model: object, source: str = "The model") -> Investment | Calibration:
    """The model if `adapt` takes it, else an error that names its source."""
    if isinstance(model, Investment):
        return model
    calibration = as_calibration(model, source)
    cameras = set(calibration.cameras) == set(calibration.camera_names)
    if not (cameras or calibration.investment or calibration.hand_eye):
        raise InputError(
            f"{source} knows neither its cameras' lenses nor how they move, so it cannot adapt. "
            "Use a model from `psom fit`."
        )
    return calibration


def camera_sizes(model: Investment | Calibration) -> dict[str, int]:
    """Each camera's number of components: 2, 3 with depth, or 7 for a pose sensor."""
    if isinstance(model, Calibration) and model.hand_eye is not None:
        return model.hand_eye.sizes
    skill = model.learner.base if isinstance(model, Investment) else model
    return {name: skill.weights[name].shape[-1] for name in model.camera_names}
