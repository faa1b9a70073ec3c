"""Doubts, notes and refusals: text for the user, with a code for programs."""

from collections.abc import Collection, Iterable
from enum import StrEnum, auto
from typing import Any

from psom.errors import InputError


class Code(StrEnum):
    """What a finding is about. Model files store these names."""

    # Mistakes in writing a recording down.
    OTHER_MOUNT = auto()
    INVERSE_POSE = auto()
    INVERTED_ROTATION = auto()
    QUATERNION_ORDER = auto()
    ANGLE_CONVENTION = auto()
    OUT_OF_STEP = auto()
    PAIRED_WRONGLY = auto()
    MIXED_UNITS = auto()
    REVERSED_AXIS = auto()
    MIRRORED = auto()
    SWAPPED_CAMERAS = auto()
    COPIED_COLUMNS = auto()
    UPSIDE_DOWN = auto()
    TARGET_SIZE = auto()
    FROZEN = auto()
    WRONG_LENS = auto()
    OTHER_ROBOT = auto()
    # What a recording lacks.
    TOO_FEW_POSES = auto()
    TOO_LITTLE_ROTATION = auto()
    NEEDS_A_MEASUREMENT = auto()
    CONTRADICTED_MEASUREMENT = auto()
    UNKNOWN_LAG = auto()
    # How well it fits.
    UNRELATED_READINGS = auto()
    OUTLIERS = auto()
    LOOSE_ARM = auto()
    ARM_NOT_FOUND = auto()
    LARGE_ERROR = auto()
    JOINTS = auto()
    EXTRAPOLATED = auto()
    # Where a camera stands. Measuring it anew settles these.
    DRIFT = auto()
    MOVED = auto()
    MOVED_LATE = auto()
    MISFIT = auto()
    AMBIGUOUS = auto()
    OUTSIDE_AREA = auto()
    VAGUE = auto()
    UNCHECKED = auto()
    TARGET_MOVED = auto()
    OTHER_TARGET = auto()
    UNSEEN = auto()
    UNFINISHED = auto()
    # Notes.
    UNMOVED = auto()
    LAG = auto()
    NOISIER = auto()
    LENS_CHANGED = auto()
    LEFT_OUT = auto()
    ASSUMED = auto()
    ADVICE = auto()
    # From a file of format 1 or 2, which held the text alone.
    STORED = auto()


class Finding(str):
    """A doubt or a note. It is its own text, so it prints, compares and serialises as text does.

    Attributes:
        cameras: for a doubt, the cameras whose pose it concerns; for a note, any that it names.
        lines: those of the file that it concerns.
    """

    code: Code
    cameras: tuple[str, ...]
    lines: tuple[int, ...]

    def __new__(
        cls, code: Code, text: str, cameras: Iterable[str] = (), lines: Iterable[int] = ()
    ) -> "Finding":
        finding = super().__new__(cls, text)
        finding.code, finding.cameras = Code(code), tuple(cameras)
        finding.lines = tuple(map(int, lines))
        return finding

    @property
    def text(self) -> str:
        return str.__str__(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return Finding, (self.code, self.text, self.cameras, self.lines)


class RefusalError(InputError):
    """A recording that cannot be fitted. `code` says why."""

    def __init__(self, code: Code, text: str) -> None:
        super().__init__(text)
        self.code = code

    def __reduce__(self) -> tuple[Any, ...]:
        return RefusalError, (self.code, str(self))


def as_findings(texts: Iterable[str]) -> tuple[Finding, ...]:
    """Each once. Plain text, as a user's own calibration may have, gets the code STORED."""
    return tuple(
        text if isinstance(text, Finding) else Finding(Code.STORED, text)
        for text in dict.fromkeys(texts)
    )


def unsettled(doubts: Iterable[Finding], measured: Collection[str]) -> list[Finding]:
    """The doubts that remain once these cameras have been measured anew."""
    remaining = ((doubt, [n for n in doubt.cameras if n not in measured]) for doubt in doubts)
    return [
        Finding(doubt.code, doubt, cameras, doubt.lines)
        for doubt, cameras in remaining
        if cameras or not doubt.cameras
    ]


def lost_cameras(doubts: Iterable[Finding]) -> set[str]:
    """Those whose pose is in doubt. Some were at least right when they were last seen."""
    aged = Code.DRIFT, Code.UNFINISHED
    return {name for doubt in doubts if doubt.code not in aged for name in doubt.cameras}
