"""Which columns of a table hold the robot's pose, the target's points and the readings."""

import re
from collections.abc import Collection, Mapping
from typing import NamedTuple

from psom.errors import InputError, note
from psom.rig.io.tables.header import Header
from psom.rig.io.tables.names import (
    GIVEN_ANGLES,
    LETTER,
    LONE_CAMERA,
    ORIENTATION,
    PIXELS,
    POINT,
    TIME,
    camera_key,
    may_be_height,
    meanings_of,
)
from psom.rig.io.tables.options import (
    DEG_PER_UNIT,
    MITSUBISHI,
    MM_PER_UNIT,
    S_PER_UNIT,
    TableOptions,
)
from psom.rig.recording import JOINTS, POSITION

PIXEL_PARTS = ("u", "v", "depth")
MAX_MAGNITUDE = 1e9

_NAMES_LISTED = 20
_VECTOR = re.compile(r"[\w.]*[(\[{].*\d|[-\d.]+[,; ] ?[-\d.]+[,; ]|[-\d.]+(;|,? )[-\d]")
_MAX_STAMP_S = 1e11
# Each form of an orientation, with the angles in the order of their axes. A bare letter counts only
# beside the other two. A, B and C are listed as KUKA means them; see `angle_order`.
_FORMS = (
    {part: f"q{part}" for part in "xyzw"},
    {f"r{part}": f"q{part}" for part in "xyzw"},
    {f"r{row}{column}": f"r{row}{column}" for row in "123" for column in "123"},
    {part: f"{part}_deg" for part in ("rx", "ry", "rz")},
    {part: f"{part}_deg" for part in ("roll", "pitch", "yaw")},
)
_LETTER_FORMS = [
    {LETTER + letter: letter for letter in letters}
    for letters in ("cba", "wpr", "oat", ("ex", "ey", "ez"))
]


class Column(NamedTuple):
    """A column of numbers. `cell * scale + offset` is in mm, degrees or OpenCV's pixels."""

    place: int
    scale: float = 1.0
    offset: float = 0.0
    limit: float = MAX_MAGNITUDE


class Columns:
    """Looks variables up in a header. Only what is asked for has to be in order."""

    def __init__(self, header: Header, options: TableOptions, source: str) -> None:
        self._header, self._names, self._options = header, header.names, options
        self.where = f"{source}, line {header.line}" if header.line else source
        self._meanings = meanings_of(header.meant, options.vendor)

    def label(self, variable: str) -> int | None:
        """The place of the set-up's, the frame's or the point's label."""
        return self._places(variable).get("")

    def has(self, variable: str) -> bool:
        return bool(self._places(variable))

    def has_pixels(self) -> bool:
        return bool(self._spellings(PIXELS))

    def time(self) -> list[Column]:
        places = self._places(TIME).values()
        scales = {place: S_PER_UNIT[str(self._meanings[place].unit)] for place in places}
        return [Column(place, scale, limit=_MAX_STAMP_S / scale) for place, scale in scales.items()]

    def position(self, owner: str = "") -> list[Column]:
        """x, y and z. The z is left out if nothing else in the header could be it."""
        places = self._places(POSITION, owner.casefold())
        flat = set(places) == {"x", "y"} and not self._may_have_height()
        axes = "xy" if flat and owner in ("", POINT) else "xyz"
        if missing := [f"{owner}_{axis}_mm".lstrip("_") for axis in axes if axis not in places]:
            raise self.lacking(missing, self._position_advice(places) if not owner else "")
        return [self._length(places[axis]) for axis in axes]

    def point(self) -> list[Column]:
        return self.position(POINT) if self._places(POSITION, POINT) else []

    def orientation(self, owner: str = "") -> list[Column]:
        """A quaternion's four columns, a matrix's nine, three angles, or none."""
        places = self._places(ORIENTATION, owner.casefold())
        for form in (*_FORMS, *_LETTER_FORMS):
            if len(form) > 3 and places.keys() >= form.keys():
                return [Column(places[part]) for part in form]
            if places.keys() >= form.keys():
                # Without a convention they only have to be constant, and radians are the stricter.
                unit = self._options.angle_unit or (None if self._options.rotation else "rad")
                return [self._scaled(places[at], DEG_PER_UNIT, unit, "--angle-unit") for at in form]
        for form in _FORMS[:1] + _FORMS[2:] + _FORMS[1:2]:
            if present := [places[part] for part in form if part in places]:
                missing = [
                    f"{owner}_{name}".lstrip("_") for at, name in form.items() if at not in places
                ]
                raise self._alone(present, missing, "orientation")
        return []

    def angle_order(self) -> slice:
        """Takes the flange's three angles to the order of `from_angles`."""
        parts = [self._meanings[column.place].part for column in self.orientation()]
        axes = self._options.convention
        starts_at_a = self._options.vendor == MITSUBISHI or axes[:1] == axes[2:]
        return slice(None, None, -1 if starts_at_a and parts == [*_LETTER_FORMS[0]] else 1)

    def given_angles(self) -> list[Column]:
        places = self._places(GIVEN_ANGLES)
        return [Column(places[part]) for part in "123"] if len(places) == 3 else []

    def sensors(self, wanted: Collection[str] | None = None) -> dict[str, list[Column]]:
        """Per pose sensor its position and orientation; of the `wanted` ones, if there are any."""
        spelling = self._spellings(ORIENTATION)
        spelling.pop("", None)
        if wanted is not None:
            keys = {camera_key(name): name for name in wanted}
            spelling = {key: keys[key] for key in spelling if key in keys}
        found = {}
        for key, name in spelling.items():
            if not self._places(POSITION, key):
                present = list(self._places(ORIENTATION, key).values())
                if len(present) == 1:
                    note(f"{self.where}: column {self._names[present[0]]!r} is not used.")
                    continue
                rules = (f"--column '{self._names[at]}={self._own_name(at)}'" for at in present)
                rename = f"If it is the flange's, give {' '.join(rules)}. "
                missing = [f"{name}_{axis}_mm" for axis in "xyz"]
                raise self._alone(present, missing, "sensor's", rename)
            found[name] = [*self.position(key), *self.orientation(key)]
        return found

    def joints(self) -> list[Column]:
        places = self._places(JOINTS)
        by_number = {int(part): place for part, place in places.items()}
        numbers = range(min([1, *by_number]), max([0, *by_number]) + 1)
        if missing := [f"q{number}_deg" for number in numbers if number not in by_number]:
            raise self.lacking(missing)
        unit = self._options.angle_unit
        if len(places) == 4 and not unit and not self._meanings[by_number[numbers[0]]].unit:
            first = self._names[by_number[numbers[0]]]
            raise self._error(
                f"column {first!r} has no unit. For four joints, give --angle-unit rad|deg. For "
                "a quaternion, give --rotation abb if it is ABB's, with w first, or name each of "
                f"its parts, as in --column '{first}=qx'."
            )
        return [self._scaled(by_number[n], DEG_PER_UNIT, unit, "--angle-unit") for n in numbers]

    def pixels(
        self, cameras: Mapping[str, int] | None = None, needed: int = 0
    ) -> dict[str, list[Column]]:
        """Per camera u, v and perhaps depth.

        Given a model's `cameras` and sizes: those present, which must fill `needed` columns.
        """
        parts = {name: self._places(PIXELS, key) for key, name in self._spellings(PIXELS).items()}
        if len(parts) == 2 and set(parts.get(LONE_CAMERA, ())) == {"depth"}:
            depth = parts.pop(LONE_CAMERA)
            parts = {name: depth | places for name, places in parts.items()}
        if cameras is not None:
            parts = self._of_model(parts, cameras)
        found = {name: self._camera(name, places) for name, places in parts.items()}
        if cameras is not None and sum(map(len, found.values())) < needed:
            raise self.lacking(
                [
                    f"{name}_{part}"
                    for name, size in cameras.items()
                    for part in ("u", "v", "depth_mm")[len(found.get(name, ())) : size]
                ]
            )
        return found

    def units(self, known: Collection[str], variables: Collection[str]) -> dict[str, str | None]:
        """The columns of some variables that a unit's flag could apply to, with their own units."""
        return {
            self._names[place]: found.unit
            for place, found in self._meanings.items()
            if found.unit in known
            or (found.unit is None and (found.variable in variables or found.part in variables))
        }

    def _position_advice(self, places: Mapping[str, int]) -> str:
        if set(places) == {"x", "y"}:
            return (
                " For the plane z = 0, drop the column that looks like a height: --column 'NAME='."
            )
        return ""

    def _own_name(self, place: int) -> str:
        """The name of an orientation's column without that of its owner."""
        _, part, _, unit = self._meanings[place]
        return f"q{part}" if len(part) == 1 else "_".join(filter(None, [part, unit]))

    def _may_have_height(self) -> bool:
        """Whether a column could be a z under another name, rather than one of a whole position."""
        for place, name in enumerate(self._header.meant):
            found = self._meanings.get(place)
            if found and (
                found.variable != POSITION or "x" in self._places(POSITION, found.camera.casefold())
            ):
                continue
            if may_be_height(name):
                return True
        return False

    def _spellings(self, variable: str) -> dict[str, str]:
        """The cameras that have a variable, as first spelled, by their folded names."""
        spelling: dict[str, str] = {}
        for meaning in self._meanings.values():
            if meaning.variable == variable:
                spelling.setdefault(meaning.camera.casefold(), meaning.camera)
        return spelling

    def _of_model(
        self, parts: dict[str, dict[str, int]], cameras: Mapping[str, int]
    ) -> dict[str, dict[str, int]]:
        by_folded = {name.casefold(): places for name, places in parts.items()}
        if len(cameras) == len(parts) == 1 and LONE_CAMERA in {*cameras, *parts}:
            by_folded = {camera_key(name): next(iter(parts.values())) for name in cameras}
        found = {
            name: {part: places[part] for part in PIXEL_PARTS[:size] if part in places}
            for name, size in cameras.items()
            if (places := by_folded.pop(camera_key(name), None))
        }
        # A stranger beside a missing camera is more likely a misspelling than an extra.
        absent = [name for name in cameras if name not in found]
        nothing = not found and not self._spellings(ORIENTATION).keys() - {""}
        if absent and (nothing or any("u" in places for places in by_folded.values())):
            raise self.lacking([f"{name}_{part}" for name in absent for part in "uv"])
        return found

    def _camera(self, name: str, places: dict[str, int]) -> list[Column]:
        if missing := [f"{name}_{part}" for part in "uv" if part not in places]:
            raise self._alone(list(places.values()), missing, "camera's")
        columns = [Column(places[part], offset=-self._options.pixel_origin) for part in "uv"]
        return [*columns, self._length(places["depth"])] if "depth" in places else columns

    def _places(self, variable: str, camera: str = "") -> dict[str, int]:
        places: dict[str, int] = {}
        for place, found in self._meanings.items():
            if (found.variable, found.camera.casefold()) != (variable, camera):
                continue
            if (first := places.setdefault(found.part, place)) != place:
                raise self._error(
                    f"columns {first + 1} ({self._names[first]!r}) and {place + 1} "
                    f"({self._names[place]!r}) name the same thing. Remove or rename one."
                )
        return places

    def _length(self, place: int) -> Column:
        return self._scaled(place, MM_PER_UNIT, self._options.length_unit, "--length-unit")

    def _scaled(
        self, place: int, scales: Mapping[str, float], given: str | None, flag: str
    ) -> Column:
        unit, name = self._meanings[place].unit or given, self._names[place]
        if unit is None and not self._header.line:
            raise self._error(f"its {name} has no unit. Give {flag} {'|'.join(scales)}.")
        if unit is None:
            raise self._error(
                f"column {name!r} has no unit. Add it to the name, as in {name}_{[*scales][-1]}, "
                f"or give {flag} {'|'.join(scales)}."
            )
        return Column(place, scales[unit])

    def _alone(self, places: list[int], missing: list[str], kind: str, or_: str = "") -> InputError:
        present = [self._names[place] for place in sorted(places)]
        flags = " ".join(f"--column '{name}='" for name in present)
        return self._error(
            f"column {present[0]!r} has no {' and '.join(missing)} beside it. "
            f"{or_}If it is no {kind}, drop it with {flags}."
        )

    def lacking(self, missing: list[str], advice: str = "") -> InputError:
        how = f"Map other names with --column 'NAME={missing[0]}'"
        how += ", or with cm or m for mm." if missing[0].endswith("_mm") else "."
        for cell in filter(_VECTOR.match, self._header.sample):
            how += f" Split a field like {cell[:40]!r} with --column 'NAME={','.join(missing)}'."
            break
        return self._error(f"no column {', '.join(missing)}. {self.listing()} {how}{advice}")

    def listing(self) -> str:
        names = list(dict.fromkeys(filter(None, self._names)))
        more = ", ..." if len(names) > _NAMES_LISTED else ""
        return (
            f"The header has: {', '.join(f'{name:.40}' for name in names[:_NAMES_LISTED])}{more}."
        )

    def _error(self, cause: str) -> InputError:
        return InputError(f"{self.where}: {cause}")
