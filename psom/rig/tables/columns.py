"""Which columns of a table hold the position, the joints and each camera's pixels."""

from collections.abc import Mapping
from typing import NamedTuple

from psom.errors import InputError
from psom.rig.recording import JOINTS, POSITION
from psom.rig.tables.header import Header
from psom.rig.tables.names import (
    LONE_CAMERA,
    PIXELS,
    SETUP,
    Meaning,
    camera_key,
    match_name,
    meaning_of,
    renamed,
)
from psom.rig.tables.options import DEG_PER_UNIT, MM_PER_UNIT, TableOptions

PIXEL_PARTS = ("u", "v", "depth")
_NAMES_LISTED = 20


class Column(NamedTuple):
    """A column of numbers. `cell * scale + offset` is in mm, degrees or OpenCV's pixels."""

    place: int
    scale: float = 1.0
    offset: float = 0.0


class Columns:
    """Looks variables up in a header. Only what is asked for has to be in order."""

    def __init__(self, header: Header, options: TableOptions, source: str) -> None:
        self._names, self._options = header.names, options
        self._where = f"{source}, line {header.line}"
        for pattern in options.columns:
            if not any(match_name(pattern, name) for name in header.names):
                raise self._error(f"no column matches --column {pattern!r}. {self._listing()}")
        meanings = (meaning_of(renamed(name, options.columns)) for name in header.names)
        self._meanings = {place: found for place, found in enumerate(meanings) if found}

    def setup(self) -> int | None:
        return self._places(SETUP).get("")

    def position(self) -> list[Column]:
        places = self._places(POSITION)
        if missing := [f"{axis}_mm" for axis in "xyz" if axis not in places]:
            raise self._lacking(missing)
        self._refuse_idle_flag(self._options.length_unit, "--length-unit", {*"xyz", "depth"})
        return [self._length(places[axis]) for axis in "xyz"]

    def joints(self) -> list[Column]:
        places = self._places(JOINTS)
        by_number = {int(part): place for part, place in places.items()}
        numbers = range(min([1, *by_number]), max([0, *by_number]) + 1)
        if missing := [f"q{number}_deg" for number in numbers if number not in by_number]:
            raise self._lacking(missing)
        unit = self._options.angle_unit
        self._refuse_idle_flag(unit, "--angle-unit", set(places))
        return [self._scaled(by_number[n], DEG_PER_UNIT, unit, "--angle-unit") for n in numbers]

    def pixels(
        self, cameras: Mapping[str, int] | None = None, needed: int = 0
    ) -> dict[str, list[Column]]:
        """Per camera u, v and perhaps depth.

        Given a model's `cameras` and sizes: those present, which must fill `needed` columns.
        """
        spelling: dict[str, str] = {}
        for meaning in self._meanings.values():
            if meaning.variable == PIXELS:
                spelling.setdefault(meaning.camera.casefold(), meaning.camera)
        parts = {name: self._places(PIXELS, folded) for folded, name in spelling.items()}
        if len(parts) == 2 and set(parts.get(LONE_CAMERA, ())) == {"depth"}:
            depth = parts.pop(LONE_CAMERA)
            parts = {name: depth | places for name, places in parts.items()}
        if cameras is not None:
            parts = self._of_model(parts, cameras)
        found = {name: self._camera(name, places) for name, places in parts.items()}
        if cameras is not None and sum(map(len, found.values())) < needed:
            raise self._lacking(
                [
                    f"{name}_{part}"
                    for name, size in cameras.items()
                    for part in ("u", "v", "depth_mm")[len(found.get(name, ())) : size]
                ]
            )
        return found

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
        if absent and (not found or any("u" in places for places in by_folded.values())):
            raise self._lacking([f"{name}_{part}" for name in absent for part in "uv"])
        return found

    def _camera(self, name: str, places: dict[str, int]) -> list[Column]:
        if missing := [f"{name}_{part}" for part in "uv" if part not in places]:
            present = self._names[min(places.values())] if places else name
            raise self._error(
                f"column {present!r} has no {' and '.join(missing)} beside it. "
                f"If it is no camera's, drop it with --column '{present}='."
            )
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
        if unit is None:
            raise self._error(
                f"column {name!r} has no unit. Add it to the name, as in {name}_{[*scales][-1]}, "
                f"or give {flag} {'|'.join(scales)}."
            )
        return Column(place, scales[unit])

    def _refuse_idle_flag(self, given: str | None, flag: str, parts: set[str]) -> None:
        """A flag that every column contradicts is a mistake in the one or in the other."""
        affected: list[tuple[int, Meaning]] = [
            item for item in self._meanings.items() if item[1].part in parts
        ]
        if given and affected and all(found.unit not in (None, given) for _, found in affected):
            raise self._error(f"column {self._names[affected[0][0]]!r} contradicts {flag} {given}.")

    def _lacking(self, missing: list[str]) -> InputError:
        return self._error(
            f"no column {', '.join(missing)}. {self._listing()} "
            f"Map other names with --column 'NAME={missing[0]}'."
        )

    def _listing(self) -> str:
        names = [name for name in self._names if name]
        more = ", ..." if len(names) > _NAMES_LISTED else ""
        return (
            f"The header has: {', '.join(f'{name:.40}' for name in names[:_NAMES_LISTED])}{more}."
        )

    def _error(self, cause: str) -> InputError:
        return InputError(f"{self._where}: {cause}")
