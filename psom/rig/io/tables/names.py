"""What a column's name says that it holds."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from psom.rig.io.tables.options import ABB
from psom.rig.recording import JOINTS, POSITION
from psom.text import plain_text

SETUP = "setup"
FRAME = "frame"
TIME = "time"
POINT = "point"
ORIENTATION = "orientation"
# The angles from which `detect` made a quaternion. With them, a fit can try other conventions.
GIVEN_ANGLES = "given_angle"
PIXELS = "pixels"
LONE_CAMERA = "camera"
LETTER = "angle_"  # Starts the part of a column such as KUKA's A, which may be anything else too.

_LENGTH = r"(?:_?(?P<unit>mm|cm|m))?"
_ANGLE = r"(?:_?(?P<unit>deg|rad))?"
_OWNER = r"(?:(?P<camera>.+?)_)?"
_UNIT_WORDS = {
    "mm": "millimet(?:er|re)s?",
    "cm": "centimet(?:er|re)s?",
    "m": "met(?:er|re)s?",
    "deg": "degrees?",
    "rad": "radians?",
    "px": "pixels?",
    "s": "sec(?:ond)?s?",
}
_UNIT_WORD = re.compile(
    f"_(?:{'|'.join(f'(?P<{unit}>{word})' for unit, word in _UNIT_WORDS.items())})$", re.IGNORECASE
)
# What stands before the robot's x, y and z in ROS's messages, and in files that follow them.
_MESSAGE = re.compile(
    r"(?i)(?:.+_)?(?:pose_position|transform_translation)|pos(?:ition)?|translation"
)
_PATTERNS = [
    (SETUP, r"set[-_]?up"),
    (FRAME, "frame"),
    (POINT, "point"),
    (TIME, "(?:time|t|timestamp|stamp)_(?P<unit>s|ms|us|ns)"),
    (JOINTS, rf"(?:q|j|joint)_?(?P<part>\d{{1,3}}){_ANGLE}"),
    (GIVEN_ANGLES, f"{GIVEN_ANGLES}(?P<part>[123])_(?P<unit>deg)"),
    (ORIENTATION, r"(?:.+_)?(?:orientation|transform_rotation)_(?P<part>[xyzw])"),
    (ORIENTATION, rf"{_OWNER}(?:q|quat|quaternion)_?(?P<part>[xyzw])"),
    (ORIENTATION, rf"{_OWNER}(?P<part>r[xyzw]|roll|pitch|yaw){_ANGLE}"),
    (ORIENTATION, rf"{_OWNER}(?:rot|rotation|rotvec|rvec|euler)_?(?P<axis>[xyzw]){_ANGLE}"),
    (ORIENTATION, rf"{_OWNER}(?P<part>r[123][123])"),
    (ORIENTATION, rf"(?P<letter>[abcwprot]|e[xyz]){_ANGLE}"),
    (POSITION, rf"{_OWNER}(?P<part>[xyz]){_LENGTH}"),
    (PIXELS, r"(?P<part>[uv])(?:_?(?P<number>\d+))?(?:_px)?"),
    (PIXELS, rf"(?P<part>depth)(?:_?(?P<number>\d+))?{_LENGTH}"),
    (PIXELS, r"(?P<camera>.+?)_(?P<part>[uv])(?:_px)?"),
    (PIXELS, rf"(?P<camera>.+?)_(?P<part>depth){_LENGTH}"),
]


class Meaning(NamedTuple):
    """A variable, the part of it (such as "x", "3" or "u"), and the camera and unit if named.

    A position or orientation without a camera is the robot's. `point` stands in for a camera.
    """

    variable: str
    part: str
    camera: str
    unit: str | None


def meaning_of(name: str) -> Meaning | None:
    """Read a name in any letter case. `x_mm`, `X (mm)` and `x [mm]` are the same."""
    words = re.sub(r"[\s_.()\[\]]+", "_", plain_text(name).replace("°", " deg")).strip("_#%")
    words = _UNIT_WORD.sub(lambda word: f"_{word.lastgroup}", words)
    for variable, pattern in _PATTERNS:
        if match := re.fullmatch(pattern, words, re.IGNORECASE):
            found = {key: text for key, text in match.groupdict().items() if text}
            part, unit = found.get("part", ""), found.get("unit", "").lower()
            camera = f"cam{found['number']}" if "number" in found else found.get("camera", "")
            if not part.islower():
                camera = camera.lower()  # The capitals of `LEFT_U` are not the camera's own.
            if variable == PIXELS:
                camera = camera or LONE_CAMERA
            if "letter" in found:
                part = LETTER + found["letter"]
            if "axis" in found:
                part = f"r{found['axis']}"
            return Meaning(variable, part.lower(), camera, unit or None)
    return None


def meanings_of(names: Sequence[str], vendor: str) -> dict[int, Meaning]:
    """By place, with what only the whole header or the robot's maker can tell."""
    found = {place: each for place, each in enumerate(map(meaning_of, names)) if each}
    has_position = any(each.variable == POSITION and not each.camera for each in found.values())
    for place, each in found.items():
        if each.variable == POSITION and not has_position and _MESSAGE.fullmatch(each.camera):
            found[place] = each._replace(camera="")
        elif vendor == ABB and re.fullmatch("q_?[1-4]", names[place], re.IGNORECASE):
            found[place] = Meaning(ORIENTATION, "wxyz"[int(each.part) - 1], "", None)
    return found


def may_be_height(name: str) -> bool:
    """Whether an unknown column could be a z under another name, such as `pos_z` or `Height`."""
    return bool(re.search(r"(?i:(?<![a-z])z(?![a-z])|^z|height|level)|[a-z]Z(?![a-z])", name))


def camera_key(camera: str) -> str:
    """What all spellings of a camera's name share, such as `Top Cam` and `top_cam`."""
    meaning = meaning_of(f"{camera}_u")
    return (meaning.camera if meaning else camera).casefold()


def match_name(pattern: str, name: str) -> re.Match[str] | None:
    """Match in any letter case; each `*` of the pattern captures any text."""
    return re.fullmatch("(.*)".join(map(re.escape, pattern.split("*"))), name, re.IGNORECASE)


def renamed(names: Sequence[str], columns: Mapping[str, str]) -> list[str]:
    """Each name after the first rule of `TableOptions.columns` that matches it."""
    result = list(names)
    for old, new in reversed(list(columns.items())):
        for place, name in enumerate(names):
            # Where a header has both x and X, a rule for the one leaves the other alone.
            if (match := match_name(old, name)) and (name == old or old not in names):
                result[place] = ",".join(_filled(part, match.groups()) for part in new.split(","))
    return result


def _filled(name: str, texts: Sequence[str]) -> str:
    for text in texts:
        name = name.replace("*", text, 1)
    return name
