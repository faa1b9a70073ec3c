"""Reading TOML files into checked settings, with messages that name the key."""

import re
import tomllib
from collections.abc import Mapping
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ConfigDict, ValidationError
from pydantic_core import ErrorDetails

from psom.errors import InputError, unknown_name
from psom.files import PathLike
from psom.text import read_text

Model = TypeVar("Model", bound=BaseModel)

_LONGEST_QUOTE = 80
# What word processors and web pages make of spaces, quotes and minus signs.
_TYPOGRAPHY = str.maketrans(
    "\u00a0\u202f\u2009\u201c\u201d\u201e\u2018\u2019\u2212\u2013", '   """\'\'--', "\u200b"
)
_HINTS = {
    r"=\s*-?\d+,\d+\s*(#|$)": " (write decimals with a point, and lists in square brackets)",
    r"=\s*-?\.\d": " (write a digit before the point)",
    r"=\s*-?[\d.]+\s*[^\s\d.,#e]": " (write the number alone; the key names its unit)",
    r"=\s*[A-Za-z]": " (write text in quotes, and true or false in lower case)",
}


class Section(BaseModel):
    """A table of settings: immutable, finite, and with no unknown keys."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


def read_toml(path: PathLike) -> dict[str, Any]:
    """The tables of a file, with their keys in lower case."""
    text = read_text(path)
    try:
        return _lower_keys(_parsed(text), str(path))
    except RecursionError:
        raise InputError(f"{path} nests its values too deeply.") from None
    except tomllib.TOMLDecodeError as error:
        number = re.search(r"at line (\d+)", str(error))
        line = text.rstrip().split("\n")[: int(number[1]) if number else None][-1]
        hint = next((words for typo, words in _HINTS.items() if re.search(typo, line)), "")
        raise InputError(
            f"{path} is not valid TOML: {error}: {line.strip()[:_LONGEST_QUOTE]}{hint}"
        ) from None


def _parsed(text: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError:
        # Only now, as valid text may hold these characters on purpose.
        return tomllib.loads(text.translate(_TYPOGRAPHY))


def _lower_keys(value: Any, source: str) -> Any:
    if isinstance(value, list):
        return [_lower_keys(item, source) for item in value]
    if not isinstance(value, dict):
        return value
    lowered: dict[str, Any] = {}
    for key, item in value.items():
        if key.lower() in lowered:
            raise InputError(f"{source}: {key!r} appears twice, in different letter case.")
        lowered[key.lower()] = _lower_keys(item, source)
    return lowered


def flatten(tables: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested tables as one table with dotted keys."""
    flat: dict[str, Any] = {}
    for key, value in tables.items():
        is_table = isinstance(value, Mapping)
        flat |= flatten(value, f"{prefix}{key}.") if is_table else {prefix + key: value}
    return flat


def nest(flat: Mapping[str, Any]) -> dict[str, Any]:
    """The inverse of `flatten`. Where a key is both a value and a table, the later one stands."""
    tables: dict[str, Any] = {}
    for dotted, value in flat.items():
        *parents, key = dotted.split(".")
        table = tables
        for parent in parents:
            if not isinstance(table.get(parent), dict):
                table[parent] = {}
            table = table[parent]
        table[key] = value
    return tables


def validated(model: type[Model], tables: Mapping[str, Any], source: str) -> Model:
    """The settings in `tables`. Raises InputError naming `source` and the first bad key."""
    try:
        return model.model_validate(tables)
    except ValidationError as error:
        # A mistyped key also leaves the right one missing; the typing error is the cause.
        first = min(error.errors(), key=lambda found: found["type"] != "extra_forbidden")
        raise InputError(f"{source}: {_explain(model, first)}") from None


def _explain(model: type[BaseModel], error: ErrorDetails) -> str:
    path = [part for part in error["loc"] if isinstance(part, str)]
    key = ".".join(path)
    if len(path) > 1 and isinstance(index := error["loc"][1], int):
        key = f"{'.'.join(path[1:])} of [[{path[0]}]] number {index + 1}"
    if error["type"] == "extra_forbidden":
        where = f"In [{'.'.join(path[:-1])}]: " if path[:-1] else ""
        return f"{where}{unknown_name('setting', path[-1], _keys_under(model, path[:-1]))}"
    if error["type"] == "missing":
        return f"{key} is missing{'' if error['loc'][-1] in path else ' a value'}."
    if error["type"] == "model_type":
        return f"{key} is a table of settings, not one value."
    reason = error["msg"].removeprefix("Value error, ").replace("Input should", "it should")
    if isinstance(error["input"], Mapping) and error["type"] == "value_error":
        return f"{reason}."
    given = f'"{error["input"]}"' if isinstance(error["input"], str) else str(error["input"])
    if isinstance(error["input"], str) and error["type"] in ("int_type", "float_type"):
        reason += ", without quotes"
    return f"{key} cannot be {given[:_LONGEST_QUOTE]}: {reason.rstrip('.')}."


def _keys_under(model: type[BaseModel], path: list[str]) -> list[str]:
    for key in path:
        kind = model.model_fields[key].annotation if key in model.model_fields else None
        for option in (kind, *get_args(kind)):
            if isinstance(option, type) and issubclass(option, BaseModel):
                model = option
    return list(model.model_fields)
