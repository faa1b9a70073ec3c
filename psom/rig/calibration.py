"""The two kinds of model: the calibration of one set-up, and what several teach about others."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import cache, cached_property, partial
from types import MappingProxyType
from typing import Any, ClassVar, NamedTuple, TypeAlias, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from psom.arrays import Floats, frozen
from psom.core.kernel.search import Shortcut
from psom.core.lattice import Lattice
from psom.core.psom import PSOM, Variables
from psom.errors import InputError
from psom.rig.findings import Code, Finding, as_findings
from psom.rig.geometry.camera import Camera
from psom.rig.geometry.poses import Pose
from psom.rig.geometry.workspace import bounds_of
from psom.rig.learner import Keep, Learner
from psom.rig.model.expected_error import Accuracy, accuracy_of
from psom.rig.model.known_arm import KnownArm
from psom.rig.model.rig_model import RigModel
from psom.rig.model.sampling import sampled, sampled_on
from psom.rig.recording import JOINTS, POSITION, Recording
from psom.rig.solver.uncertainty import ROUND_ERROR
from psom.wording import length_text

PLAIN, HAND_EYE = "plain", "hand_eye"

_Value = TypeVar("_Value")
OnDemand: TypeAlias = _Value | Callable[[], _Value]

_INSTEAD = {
    "investment": "was fitted to several set-ups, so it does not know where the cameras stand now. "
    "Run `psom adapt` on it first, and use the file that this writes.",
    "hierarchy": "is a general Hierarchy, which knows nothing of cameras. Call its `adapt` in "
    "Python and save the PSOM that it returns.",
}


class Displacement(NamedTuple):
    """How far something has turned, and how far its centre has shifted."""

    deg: float
    mm: float

    @classmethod
    def of_camera(cls, was: Pose, now: Pose) -> "Displacement":
        """From two poses that take points to the camera."""
        return cls.of_target(was.inverse(), now.inverse())

    @classmethod
    def of_target(cls, was: Pose, now: Pose) -> "Displacement":
        """From two poses that take points from the target."""
        chord = math.dist(was.rotation.flat, now.rotation.flat)  # 2 √2 sin(angle / 2)
        shift_mm = math.dist(was.translation_mm, now.translation_mm)
        return cls(math.degrees(2 * math.asin(min(chord / 8**0.5, 1))), shift_mm)

    def __str__(self) -> str:
        """Without a part that would be printed as zero."""
        turn = [f"{self.deg:.{0 if self.deg > 10 else 2}f}°"] * (round(self.deg, 2) > 0)
        shift = [length_text(self.mm)] * (round(self.mm, 3) > 0)
        return " and ".join(turn + shift) or "less than 0.01° and 0.001 mm"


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
    notes: tuple[Finding, ...] = ()
    scores: Mapping[str, float] = field(default_factory=dict)
    doubts: tuple[Finding, ...] = ()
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
    def region_mm(self) -> Floats:
        """(2, 3): the lowest and the highest position that the fit saw."""
        return bounds_of(self.learner.base.weights[POSITION])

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

    With a `rig_model`, `locate` and `project` go through that, and the PSOM need not be given: it
    is sampled when it is first used. `rig_model`, `notes`, `next_mm` and `next_pose` may be given
    as functions, which are likewise called only then.

    Attributes:
        method: the learner that made it.
        expected_mm: the predicted mean error of `locate` at the recorded points.
        noise_px: the standard deviation of a pixel coordinate about the model, with model error.
        model_px: the part of `noise_px` that is model error, and so does not average out.
        sigma: per camera, each component's noise as a multiple of `noise_px`; by default 1.
        joint_map: position to joints on a denser lattice. `locate` prefers it.
        joint_error_mm: what interpolating the joints adds to the error; NaN if unknown.
        cameras: camera models, where the method has them. These are what `export` writes.
        investment: what it was adapted from, so that it can be adapted again.
        placements: per camera that a learner placed, the covariance (probes, size, size) of its
            pixels across the workspace. It carries over when only other cameras are adapted.
        doubts: why it must not be trusted.
        notes: what was assumed, and what to observe next.
        next_mm: the best point to observe next, if another observation is advised.
        recording: the rows that it was fitted to. Those of an investment are in `investment`.
        observations: the rows that it was last adapted to.
        by_psom: whether `locate` and `project` go through the PSOM, as for `direct`, `meta` and
            plain PSOMs. Those have a `rig_model` only once they have been adapted or tracked.
        rig_model: the fitted cameras and corrections.
            The PSOM is that of the fixed cameras. If all are on the wrist, its positions are in the
            flange's frame.
        base: for a light's `rig_model`, the PSOM whose lattice, positions and joints this one has.
        wrist_accuracy: with both fixed and wrist cameras, that of those on the wrist.
        next_pose: the best flange pose to look at, as a position in mm and a quaternion.
        lag_ms: how far each camera's stamps lag the robot's, where that is known.
        unsettled_mm: what each camera that may go on moving adds to `expected_mm`, until it is
            measured anew.
        arm: the robot's joints and surfaces, if `fit` was given its URDF.
        moves, target_moves: what `adapt` found to have moved, by camera and by whether the target
            is in the room. A file keeps these only as notes.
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
    placements: Mapping[str, Floats]
    doubts: tuple[Finding, ...]
    recording: Recording | None
    observations: Recording | None
    wrist_accuracy: Accuracy | None
    lag_ms: Mapping[str, float]
    unsettled_mm: Mapping[str, float]
    moves: Mapping[str, Displacement]
    target_moves: Mapping[bool, Displacement]
    by_psom: bool
    arm: KnownArm | None

    def __init__(
        self,
        lattice: Lattice | None = None,
        weights: Variables | None = None,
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
        placements: Mapping[str, Floats] | None = None,
        doubts: Sequence[str] = (),
        notes: OnDemand[Sequence[str]] = (),
        next_mm: OnDemand[ArrayLike | None] = None,
        recording: Recording | None = None,
        observations: Recording | None = None,
        rig_model: OnDemand[RigModel | None] = None,
        base: OnDemand[PSOM | None] = None,
        wrist_accuracy: Accuracy | None = None,
        next_pose: OnDemand[ArrayLike | None] = None,
        lag_ms: Mapping[str, float] | None = None,
        unsettled_mm: Mapping[str, float] | None = None,
        moves: Mapping[str, Displacement] | None = None,
        target_moves: Mapping[bool, Displacement] | None = None,
        by_psom: bool = False,
        arm: KnownArm | None = None,
    ) -> None:
        later = {"notes": notes, "next_mm": next_mm, "next_pose": next_pose}
        vars(self).update(
            _on_demand=later | {"rig_model": rig_model, "base": base},
            _matchers={},
            extrapolated=(),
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
            doubts=as_findings(doubts),
            recording=recording,
            observations=observations,
            wrist_accuracy=wrist_accuracy,
            lag_ms=MappingProxyType(dict(lag_ms or {})),
            unsettled_mm=MappingProxyType(dict(unsettled_mm or {})),
            moves=MappingProxyType(dict(moves or {})),
            target_moves=MappingProxyType(dict(target_moves or {})),
            by_psom=by_psom or rig_model is None,
            arm=arm,
        )
        if lattice is not None or rig_model is None:
            super().__init__(lattice, weights)  # type: ignore[arg-type]  # It names what is wrong.
            if POSITION not in self.weights or not self.camera_names:
                raise InputError(
                    f"A calibration needs {POSITION!r} and a camera, not {list(self.weights)}."
                )

    @classmethod
    def of_flange_poses(cls, model: RigModel, **attributes: Any) -> "Calibration":
        first, *on_wrist = (accuracy_of(model, mount) for mount in model.mounts)
        return cls(
            method=HAND_EYE,
            rig_model=model,
            cameras=model.cameras,
            wrist_accuracy=next(iter(on_wrist), None),
            **first._asdict() | attributes,
        )

    @cached_property
    def rig_model(self) -> RigModel | None:
        return self._demanded("rig_model")

    @property
    def hand_eye(self) -> RigModel | None:
        """The `rig_model`, if it was fitted to flange poses."""
        return self.rig_model if self.method == HAND_EYE else None

    @cached_property
    def notes(self) -> tuple[Finding, ...]:
        return as_findings(self._demanded("notes"))

    @cached_property
    def next_mm(self) -> Floats | None:
        return None if (point := self._demanded("next_mm")) is None else frozen(point)

    @cached_property
    def next_pose(self) -> Floats | None:
        return None if (pose := self._demanded("next_pose")) is None else frozen(pose)

    @cached_property
    def base(self) -> PSOM | None:
        if (given := self._demanded("base")) is not None or (
            self.hand_eye and self.hand_eye.is_oriented
        ):
            return given
        return PSOM(self.lattice, self.weights)

    @property
    def joint_source(self) -> PSOM | None:
        """The PSOM that has its joints, if any. A `base` that is still to be made has no others."""
        if self.joint_map or callable(vars(self)["_on_demand"]["base"]):
            return self.joint_map
        return self.base if self.base is not None and JOINTS in self.base.weights else None

    @cached_property  # type: ignore[misc]
    def lattice(self) -> Lattice:
        return self._sampled.lattice

    @property
    def weights(self) -> Mapping[str, Floats]:
        return super().weights if "_weights" in vars(self) else self._sampled.weights

    @cached_property
    def camera_names(self) -> tuple[str, ...]:
        """Those of the PSOM: with both fixed and wrist cameras, the fixed ones."""
        if "_weights" in vars(self) or self.rig_model is None:
            return tuple(name for name in self.weights if name not in (POSITION, JOINTS))
        return self.rig_model.names_on(self.rig_model.mounts[0])

    @cached_property
    def prepared(self) -> dict[Any, Any]:
        """What `locate` and `project` have prepared so far, under keys of their own."""
        return {}

    @property
    def expected_joints_mm(self) -> float:
        """How far the arm is predicted to miss if it is sent to the joints from `locate`."""
        return float((self.expected_mm**2 + self.joint_error_mm**2) ** 0.5)

    @property
    def expected_with_tool_mm(self) -> float:
        """`expected_mm` for a tool that is not where the target was, as each located row has it."""
        if (model := self.hand_eye) is None:
            return self.expected_mm
        tool_mm2 = 3 * ROUND_ERROR * model.tool_variance_mm2(model.mounts[0])
        return float((self.expected_mm**2 + tool_mm2) ** 0.5)

    @property
    def region_mm(self) -> Floats:
        """(2, 3): the lowest and the highest position that the fit saw, in the PSOM's frame."""
        if self.by_psom or (model := self.rig_model) is None:
            return bounds_of(self.weights[POSITION])
        return model.region_mm(model.mounts[0])

    @property
    def extent_mm(self) -> Floats:
        """(3,): how far that region reaches along each axis."""
        return np.ptp(self.region_mm, axis=0)

    def accuracy(self, on_wrist: bool) -> Accuracy:
        """Of the fixed cameras, or of those on the wrist."""
        if on_wrist and self.wrist_accuracy is not None:
            return self.wrist_accuracy
        return Accuracy(self.expected_mm, self.noise_px, self.model_px, self.sigma)

    def shortcut(self, cameras: tuple[str, ...]) -> Shortcut:
        """Where a search from these cameras' readings can start, if the map cannot fold."""
        return self._matcher(cameras, self.sigma).shortcut

    def amended(self, **changes: Any) -> "Calibration":
        """The same, with some arguments of the constructor changed."""
        arguments = _arguments(self) | vars(self)["_on_demand"]
        if "_weights" in vars(self):
            arguments |= {"lattice": self.lattice, "weights": self.weights}
        return Calibration(**arguments | changes)

    def with_model(self, model: RigModel, earlier: RigModel, **changes: Any) -> "Calibration":
        """The same with cameras that have moved since the `earlier` model."""
        cameras = model.cameras if self.cameras else {}
        if not self.by_psom:
            base = self.base if "_weights" in vars(self) else vars(self)["_on_demand"]["base"]
            return self.amended(
                **changes, lattice=None, rig_model=model, base=base, cameras=cameras
            )
        weights, nodes_mm = dict(self.weights), self.weights[POSITION].reshape(-1, 3)
        for name in model.sensors:
            change = model.readings(name, nodes_mm) - earlier.readings(name, nodes_mm)
            weights[name] = weights[name] + change.reshape(weights[name].shape)
        return self.amended(**changes, weights=weights, rig_model=model, cameras=cameras)

    def with_unsettled(self, errors_mm: Mapping[str, float], **changes: Any) -> "Calibration":
        """The same with these in place of its `unsettled_mm`, in its expected errors too."""
        if not (errors_mm or self.unsettled_mm or changes):
            return self
        # Wrist cameras have an accuracy of their own only beside fixed ones.
        apart = self.hand_eye.wrist if self.hand_eye and self.wrist_accuracy else ()

        def changed_mm(expected_mm: float, on_wrist: bool) -> float:
            old_mm2, new_mm2 = (
                sum(mm**2 for name, mm in some.items() if (name in apart) == on_wrist)
                for some in (self.unsettled_mm, errors_mm)
            )
            return float((expected_mm**2 - old_mm2 + new_mm2) ** 0.5)

        wrist = self.wrist_accuracy
        wrist = wrist and wrist._replace(expected_mm=changed_mm(wrist.expected_mm, True))
        expected_mm = changed_mm(self.expected_mm, False)
        return self.amended(
            **changes, unsettled_mm=errors_mm, expected_mm=expected_mm, wrist_accuracy=wrist
        )

    def _demanded(self, name: str) -> Any:
        on_demand = vars(self)["_on_demand"]
        if callable(given := on_demand[name]):
            on_demand[name] = given = given()
        return given

    @cached_property
    def _sampled(self) -> PSOM:
        assert self.rig_model is not None
        return (
            sampled(self.rig_model) if self.base is None else sampled_on(self.base, self.rig_model)
        )

    def __reduce__(self) -> tuple[Any, ...]:
        later = {name: self._demanded(name) for name in vars(self)["_on_demand"]}
        return partial(
            Calibration, self.lattice, dict(self.weights), **_arguments(self), **later
        ), ()


def _arguments(model: Investment | Calibration) -> dict[str, Any]:
    """Of its constructor, without a calibration's PSOM and what it works out on demand."""
    values = ((name, getattr(model, name)) for name in _field_names(model.KIND))
    return {name: each.copy() if type(each) is MappingProxyType else each for name, each in values}


@cache
def _field_names(kind: str) -> list[str]:
    own = fields(Calibration if kind == Calibration.KIND else Investment)
    return [each.name for each in own if each.name not in ("lattice", "extrapolated")]


def as_calibration(model: object, source: str = "The model") -> Calibration:
    """A Calibration as it is, or a plain PSOM as one whose method is `PLAIN`.

    A plain PSOM needs the variable "position" in mm. "joints" are in degrees, and every other
    variable of two or three components is a camera. Its noise is taken to be 1 px.
    """
    if isinstance(model, Calibration):
        return model
    if not isinstance(model, PSOM):
        kind = getattr(model, "KIND", "")
        other = f"is a {type(model).__name__}, and no PSOM. `psom.load` reads a model's file."
        raise InputError(f"{source} {_INSTEAD.get(kind, other)}")
    sizes = {n: values.shape[-1] for n, values in model.weights.items() if n not in model.scalars}
    cameras = [name for name in sizes if name not in (POSITION, JOINTS) and sizes[name] in (2, 3)]
    if sizes.get(POSITION) != 3 or not cameras or model.lattice.ndim > 3:
        raise InputError(
            f"{source} is no map between positions and pixels: {model}. That needs up to three "
            f"axes, {POSITION!r} with 3 components, and a camera with 2, or 3 with depth."
        )
    used = [name for name in sizes if name in (POSITION, JOINTS, *cameras)]
    beyond = [name for name in used if name in model.extrapolated]
    doubts = [
        Finding(
            Code.EXTRAPOLATED,
            f"{source} was adapted to a place of {name!r} outside the trained ones. Move it back "
            "among those and adapt again, or train over a larger area.",
        )
        for name in beyond
    ]
    weights = {name: model.weights[name] for name in used}
    return Calibration(model.lattice, weights, method=PLAIN, doubts=doubts)


def adaptable(model: object, source: str = "The model") -> Investment | Calibration:
    """The model if `adapt` takes it, else an error that names its source."""
    if isinstance(model, Investment):
        return model
    calibration = as_calibration(model, source)
    if not (calibration.cameras or calibration.investment or calibration.hand_eye):
        raise InputError(
            f"{source} knows neither its cameras' lenses nor how they move, so it cannot adapt. "
            "Use a model from `psom fit`."
        )
    return calibration


def camera_sizes(model: Investment | Calibration) -> dict[str, int]:
    """Each camera's number of components: 2, 3 with depth, or 7 for a pose sensor."""
    if isinstance(model, Calibration) and not model.by_psom and model.rig_model is not None:
        return dict(model.rig_model.sizes)
    skill = model.learner.base if isinstance(model, Investment) else model
    return {name: skill.weights[name].shape[-1] for name in model.camera_names}
