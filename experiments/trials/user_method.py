"""A user's class as a Learner. Whatever goes wrong in it is reported under its name."""

import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass
from numbers import Integral
from pathlib import Path
from types import SimpleNamespace
from typing import Any, cast

import numpy as np

from psom.arrays import Floats
from psom.core.psom import PSOM
from psom.errors import InputError, unknown_name
from psom.experiments.trials.scoring import FUNCTIONS
from psom.experiments.trials.skills import Pixels, PsomSkill, Skill
from psom.experiments.trials.user_code import UserCode
from psom.experiments.trials.user_images import Images
from psom.rig.recording import Recording
from psom.sim.bullet import need_pybullet

MAX_OBSERVATIONS = 1000

ImagesOf = Callable[[Recording], Images]


class MethodError(InputError):
    """A fault in a user's method. It stops the run, where a refusal would only be counted."""


@dataclass(frozen=True)
class UserClass:
    code: UserCode
    name: str

    def __str__(self) -> str:
        return f"{self.code.module}:{self.name}"

    def defined(self) -> dict[str, Any]:
        """The classes and functions of its module."""
        with self.running("on import"):
            module = self.code.load()
        return {name: value for name, value in vars(module).items() if callable(value)}

    def load(self) -> Callable[..., Any]:
        defined = self.defined()
        if self.name not in defined:
            classes = [name for name, value in defined.items() if hasattr(value, "adapt")]
            cause = unknown_name("class", self.name, classes or ["none with `adapt`"])
            raise MethodError(f"The method {self}: {cause}")
        return defined[self.name]

    @contextmanager
    def running(self, where: str, may_refuse: bool = False) -> Iterator[None]:
        try:
            with self.code.importable():
                yield
        except (Exception, SystemExit) as error:
            if isinstance(error, MethodError) or (may_refuse and isinstance(error, InputError)):
                raise
            kind = "" if isinstance(error, InputError) else f"{type(error).__name__}: "
            cause = f"{kind}{error}".rstrip(".: ")
            raise self.fault(f"failed {where}{self._line(error)}: {cause}") from error

    def fault(self, text: str) -> MethodError:
        return MethodError(f"The method {self} {text}.")

    def _line(self, error: BaseException) -> str:
        """The last line of the user's own that ran."""
        own = self.code.own_modules or (self.code.module,)
        lines = [
            f", at line {line} of {Path(frame.f_code.co_filename).name}"
            for frame, line in traceback.walk_tb(error.__traceback__)
            if f"{frame.f_globals.get('__name__')}.".startswith(tuple(f"{each}." for each in own))
        ]
        return lines[-1] if lines else ""


@contextmanager
def naming(circumstance: str) -> Iterator[None]:
    """Add to a MethodError where the method was being tried."""
    try:
        yield
    except MethodError as error:
        raise MethodError(f"{error} That was in {circumstance}.") from error.__cause__


class UserLearner:
    """It hands over copies, so that one method cannot change what the next one gets."""

    def __init__(self, investment: Recording, source: UserClass, images_of: ImagesOf) -> None:
        self._source = source
        self._joints = 0 if investment.joints_deg is None else investment.joints_deg.shape[1]
        build = source.load()
        self._uses_images = bool(getattr(build, "uses_images", False))
        if self._uses_images:
            need_pybullet(f"The method {source}, which uses images,")
        with source.running("in __init__", may_refuse=True):
            self._own = build(*self._arguments(investment, images_of))
            count = getattr(self._own, "observations", None)
            advised = getattr(self._own, "advised_mm", None)
        if count is not None and not (
            isinstance(count, Integral) and 0 <= int(count) <= MAX_OBSERVATIONS
        ):
            raise source.fault(
                f"has observations = {count!r}; it must be a whole number from 0 to "
                f"{MAX_OBSERVATIONS}"
            )
        self.observations = None if count is None else int(count)
        if advised is not None:
            with source.running("in advised_mm"):
                self.advised_mm = np.array(advised, dtype=float).reshape(-1, 3)

    def adapt(self, observations: Recording, images_of: ImagesOf) -> Skill:
        with self._source.running("in adapt", may_refuse=True):
            skill = self._own.adapt(*self._arguments(observations, images_of))
            skill = PsomSkill(skill) if isinstance(skill, PSOM) else skill
            offered = [name for name in FUNCTIONS.values() if getattr(skill, name, None)]
            doubts = bool(getattr(skill, "doubts", ()))
        if "locate" not in offered:
            kind = "None" if skill is None else f"a {type(skill).__name__}"
            raise self._source.fault(f"returned {kind} from adapt, not a skill with `locate`")
        checked = _CheckedSkill(skill, self._source, observations.cameras, self._joints)
        functions = {name: getattr(checked, name) for name in offered}
        return cast(Skill, SimpleNamespace(doubts=doubts, **functions))

    def _arguments(self, rows: Recording, images_of: ImagesOf) -> tuple[Any, ...]:
        return (rows.replace(), images_of(rows)) if self._uses_images else (rows.replace(),)


@dataclass(frozen=True, eq=False)
class _CheckedSkill:
    own: Any
    source: UserClass
    cameras: tuple[str, ...]
    joint_count: int

    def locate(self, pixels: Pixels) -> Floats:
        return self._from_pixels("locate", pixels, 3)

    def joints(self, pixels: Pixels) -> Floats:
        return self._from_pixels("joints", pixels, self.joint_count)

    def project(self, position_mm: Floats | Recording) -> Pixels:
        with self.source.running("in project"):
            pixels = self.own.project(copy(position_mm))
        if not isinstance(pixels, Mapping) or not set(self.cameras) <= set(pixels):
            names = ", ".join(self.cameras)
            raise self.source.fault(f"must return from project a dict with the pixels of {names}")
        shape = len(position_mm), 2
        return {name: self._array("project", pixels[name], shape) for name in self.cameras}

    def _from_pixels(self, function: str, pixels: Pixels, width: int) -> Floats:
        with self.source.running(f"in {function}"):
            answer = getattr(self.own, function)({name: pixels[name].copy() for name in pixels})
        return self._array(function, answer, (len(pixels[self.cameras[0]]), width))

    def _array(self, function: str, answer: Any, shape: tuple[int, int]) -> Floats:
        with self.source.running(f"to return numbers from {function}"):
            values = np.array(answer, dtype=float)
        if values.shape != shape:
            found = "None" if answer is None else f"the shape {values.shape}"
            raise self.source.fault(f"returned {found} from {function}, where {shape} is due")
        return np.where(np.isfinite(values), values, np.nan)
