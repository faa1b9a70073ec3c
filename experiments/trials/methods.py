"""The methods by name, with how many observations each gets and what it is told."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from psom.errors import InputError, unknown_name
from psom.experiments.trials.baselines import PNP_POINTS
from psom.experiments.trials.user_code import UserCode
from psom.experiments.trials.user_method import MAX_OBSERVATIONS, UserClass
from psom.rig.detection.opencv import opencv
from psom.rig.geometry.resection import points_needed
from psom.sim.bullet import need_pybullet

LEARNERS = ("meta", "geometric")
BOARD_LEARNERS = ("hand_eye", "hand_eye_no_joints", "arm")

_TOLD = {
    "direct": "nothing",
    "meta": "training recording",
    "geometric": "training recording",
    "noise_floor": "true cameras, robot",
    "one_observation_limit": "true lenses, constraints, robot",
    "dlt": "nothing",
    "pnp": "true lenses",
    "hand_eye": "training recording",
    "hand_eye_no_joints": "training recording without its joints",
    "arm": "training recording, URDF",
    "refit": "nothing",
}
_FOR_A_LIGHT = ("direct", "dlt", *LEARNERS)
_FOR_A_BOARD = ("refit", *BOARD_LEARNERS)
_FEWEST_OBSERVATIONS = {"meta": 1, "geometric": 1, "dlt": points_needed(3), "pnp": PNP_POINTS}
_FEWEST_OBSERVATIONS |= dict.fromkeys(BOARD_LEARNERS, 1)
_NAME = re.compile(r"(?P<family>.*?)(_(?P<count>\d{1,9}))?(?P<dense>_dense_joints)?", re.DOTALL)


@dataclass(frozen=True)
class Method:
    """A family, such as `geometric`, and the variant that a name such as `geometric_4` picks.

    Attributes:
        count: the number of observations, or None for the family's usual one.
        dense_joints: whether joints come from the denser lattice, past the paper's data budget.
        source: the user's class, for a family such as `mine:Affine`.
    """

    family: str
    count: int | None = None
    dense_joints: bool = False
    source: UserClass | None = None

    @staticmethod
    def named(name: str, folders: Sequence[Path | str] = ()) -> "Method":
        """A user's module is looked for in the folders, the working one, and then as installed."""
        if ":" in name:
            return _users(name.strip(), [*folders, Path.cwd()])
        parts = _NAME.fullmatch(name.strip().lower())
        assert parts is not None
        family, count = parts["family"], int(parts["count"]) if parts["count"] else None
        if family not in _TOLD:
            cause = unknown_name("method", name, _TOLD)
            raise InputError(f"{cause} Name one of your own as MODULE:CLASS, like mine:Affine.")
        if family in ("pnp", "arm"):
            opencv(needed_for=f"the method {name}")
        if family == "arm":
            need_pybullet(f"The method {name}")
        if parts["dense"] and family not in LEARNERS:
            raise InputError(f"{name}: only {' and '.join(LEARNERS)} take dense joints.")
        if count is not None and family not in _FEWEST_OBSERVATIONS:
            raise InputError(f"{name}: {family} takes no number of observations.")
        if count is not None and not _FEWEST_OBSERVATIONS[family] <= count <= MAX_OBSERVATIONS:
            least = _FEWEST_OBSERVATIONS[family]
            raise InputError(f"{name}: {family} takes {least} to {MAX_OBSERVATIONS} observations.")
        return Method(family, count, bool(parts["dense"]))

    @property
    def name(self) -> str:
        count = "" if self.count is None else f"_{self.count}"
        return f"{self.family}{count}{'_dense_joints' * self.dense_joints}"

    @property
    def told(self) -> str:
        """What it knows beside its observations of the new set-up."""
        return _TOLD["meta" if self.source else self.family] + ", dense joints" * self.dense_joints

    @property
    def is_learner(self) -> bool:
        """Whether it gets the training recording."""
        return self.family in (*LEARNERS, *BOARD_LEARNERS) or self.source is not None

    def applies_to(self, rig: str) -> bool:
        """Whether it works with this `board.rig`."""
        if self.family == "arm":  # A wrist camera does not see the arm.
            return rig == "fixed"
        return self.family not in (_FOR_A_BOARD if rig == "off" else _FOR_A_LIGHT)

    def refuse_other_target(self, rig: str) -> None:
        if self.applies_to(rig):
            return
        if self.family == "arm":
            raise InputError(f'{self.name} needs fixed cameras alone: set board.rig = "fixed".')
        if rig == "off":
            raise InputError(f'{self.name} needs a board: set board.rig, as to "fixed".')
        raise InputError(f"{self.name} needs a light, but board.rig is set. Try hand_eye.")

    def works_with(self, count: int) -> bool:
        return count >= _FEWEST_OBSERVATIONS[self.family]


def family_of(name: str) -> str:
    """`geometric` for `geometric_4`."""
    parts = _NAME.fullmatch(name)
    assert parts is not None
    return parts["family"]


def _users(name: str, folders: Sequence[Path | str]) -> Method:
    module, _, class_name = name.rpartition(":")
    if module.endswith(".py") or not all(map(str.isidentifier, [*module.split("."), class_name])):
        raise InputError(
            f"The method {name!r} must be written MODULE:CLASS, as mine:Affine for the class "
            "Affine in mine.py."
        )
    try:
        code = UserCode.find(module, folders)
    except InputError as error:
        raise InputError(f"The method {name}: {error}") from None
    source, count = UserClass(code, class_name), None
    if class_name not in source.defined() and (
        parts := re.fullmatch(r"(.+)_(\d{1,9})", class_name)
    ):
        source, count = UserClass(code, parts[1]), int(parts[2])
        if count > MAX_OBSERVATIONS:
            raise InputError(f"{name}: a method takes at most {MAX_OBSERVATIONS} observations.")
    source.load()
    return Method(str(source), count, source=source)
