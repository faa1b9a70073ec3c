"""Poses in a folder with a file for each frame, or in one YAML, JSON, XML or NumPy file."""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from psom.errors import InputError
from psom.files import PathLike
from psom.rig.io.documents import NUMPY_SUFFIXES, documents, numbers_in
from psom.rig.io.file_names import by_number, frame_numbers, stamp_s, unclear_names
from psom.rig.io.tables import pose_lists
from psom.rig.io.tables.header import find_header
from psom.rig.io.tables.names import FRAME
from psom.rig.io.tables.options import ROTATION_VECTOR
from psom.rig.io.tables.pose_lists import MAX_POSES, Fields, PoseRows, fields_of, numbers_on
from psom.text import read_text

_SENSOR = "cam"
_DOCUMENTS = (".yaml", ".yml", ".json", ".xml")
_TEXTS = (".txt", ".csv", ".tsv", ".dat", ".pose")
_SUFFIXES = (*_TEXTS, *_DOCUMENTS, *NUMPY_SUFFIXES)
_MOVEIT = {"effector_wrt_world": "", "object_wrt_sensor": f"{_SENSOR}_"}
_PAIR = {"T1": "", "T2": f"{_SENSOR}_"}
_VISP = ("x_m", "y_m", "z_m", "rx_rad", "ry_rad", "rz_rad")
_USUAL_NAMES = {**dict.fromkeys(["t", "tvec", "xyz"], "position"), "rpy": "rotation"}
_DEEPEST = 4  # levels of keys, as in pose: pose: position: x:


def is_no_table(path: PathLike, of_poses: bool) -> bool:
    """Only a document can hold what a sensor saw too. The other forms are the robot's alone."""
    path = Path(path)
    if of_poses and (path.is_dir() or ("*" in path.name and not path.exists())):
        return True
    return path.suffix.lower() in (*_DOCUMENTS, *NUMPY_SUFFIXES * of_poses)


def read(path: PathLike) -> PoseRows:
    """A folder, a pattern such as `shots/pose_*.txt`, or one file with all poses."""
    if Path(path).is_file() or not (Path(path).is_dir() or "*" in Path(path).name):
        entries = [entry for each in documents(path) for entry in _entries(each, str(path))]
        origins = [f"pose {number}" for number in range(1, len(entries) + 1)]
        rows = [_fields(entry, f"{path}, {at}") for entry, at in zip(entries, origins, strict=True)]
    else:
        files = _series(Path(path))
        rows, origins = [_of_one_frame(file) for file in files], [file.name for file in files]
        stamps_s, numbers = [*map(stamp_s, files)], frame_numbers([file.stem for file in files])
        name, labels = ("time_s", stamps_s) if None not in stamps_s else (FRAME, numbers)
        for row, label in zip(rows, labels or (), strict=False):
            if row:
                row.setdefault(name, str(label))
    if not any(rows):
        raise InputError(f"{path} holds no poses. docs/files.md lists the forms that are read.")
    first = next(filter(None, rows))
    for row, origin in zip(rows, origins, strict=True):
        if not row or (missing := {*first} & {"x", "x_m", "r11", *pose_lists.ANGLES} - {*row}):
            cause = f"has no {min(missing)}, unlike the first" if row else "holds no pose"
            raise InputError(f"{path}, {origin} {cause}.")
    return PoseRows(rows, origins, ROTATION_VECTOR if tuple(first)[:6] == _VISP else "")


def _series(path: Path) -> list[Path]:
    """The files whose names differ only in their numbers, in the order of those."""
    folder, pattern = (path, "*") if path.is_dir() else (path.parent, path.name)
    series = defaultdict(list)
    for file in folder.glob(pattern):
        if file.suffix.lower() in _SUFFIXES and not file.name.startswith("."):
            series[re.sub(r"\d+(?:\.\d+)?", "*", file.name)].append(file)
    # Beside numbered files, others hold such things as the lens.
    numbered = sorted(name for name in series if "*" in name)
    if len(numbered) > 1:
        raise InputError(
            f"{path} holds several series of files: {', '.join(numbered[:5])}. Give that of the "
            f"robot's poses, in quotes, as in '{folder / numbered[0]}'."
        )
    files = [file for name in numbered or series for file in series[name]]
    if not files:
        raise InputError(f"{path} holds no pose files ({', '.join(_SUFFIXES)}).")
    if len(files) > MAX_POSES:
        raise InputError(f"{path} is past the limit of {MAX_POSES:,} poses.")
    for doubt in unclear_names([file.name for file in files])[:1]:
        raise InputError(f"The order of the files in {path} is unclear: {doubt}.")
    return sorted(files, key=lambda file: by_number(file.name))


def _of_one_frame(file: Path) -> Fields:
    if file.suffix.lower() in _TEXTS:
        lines = [line for line in read_text(file).split("\n") if line.strip(" \t,;")]
        if pose_lists.has_no_header(lines, {}):
            return fields_of([cell for line in lines for cell in numbers_on(line)], str(file))
        if not any(re.match(r"[^#%]*[A-Za-z][^,;]*:", line) for line in lines[:2]):
            header = find_header(lines, {}, str(file))
            if sum(bool(numbers_on(line)) for line in lines[header.last_line :]) > 1:
                raise InputError(f"{file} has several rows, but a folder has a file for each pose.")
            return _fields(dict(zip(header.names, header.sample, strict=False)), str(file))
    return _fields(next(filter(lambda each: len(each), documents(file)), {}), str(file))


def _entries(document: Any, source: str) -> list[Any]:
    """The poses in a document: its items, its numbered pairs, or else itself."""
    if isinstance(document, dict):
        pairs = (re.fullmatch(r"T[12]_(\d+)", key) for key in document)
        if numbers := sorted({pair[1] for pair in pairs if pair}, key=int):
            return [{key: document.get(f"{key}_{number}") for key in _PAIR} for number in numbers]
        if len(document) == 1 and _is_several(inner := next(iter(document.values()))):
            document = inner
    entries = list(document) if _is_several(document) else [document][: len(document)]
    if len(entries) > MAX_POSES:
        raise InputError(f"{source} is past the limit of {MAX_POSES:,} poses.")
    return entries


def _is_several(entry: Any) -> bool:
    """Whether it is a list of poses, rather than of one pose's numbers or rows."""
    if not isinstance(entry, list | np.ndarray) or not len(entry):
        return False
    first = entry[0]
    if isinstance(first, list | np.ndarray):
        return len(first) > 4 or (len(first) > 0 and isinstance(first[0], list | np.ndarray))
    return isinstance(first, dict)


def _fields(entry: Any, where: str) -> Fields:
    """One pose, or one with what a sensor saw."""
    if not isinstance(entry, dict):
        return {} if isinstance(entry, str) else fields_of(_cells(entry, where), where)
    for owners, unit in ((_MOVEIT, "_m"), (_PAIR, "")):
        if entry.keys() & owners.keys():
            return dict(_of_owners(entry, owners, unit, where))
    if (entry.get("rows"), entry.get("cols"), entry.get("dt")) == ("6", "1", None):
        return dict(zip(_VISP, fields_of(_cells(entry, where), where).values(), strict=False))
    fields: Fields = {}
    for name, cell in _named(entry, where):
        if fields.setdefault(name, cell) != cell:
            raise InputError(f"{where} holds several poses. Keep just the flange's in the base.")
    return fields


def _of_owners(
    entry: dict[str, Any], owners: dict[str, str], unit: str, where: str
) -> Iterator[tuple[str, str]]:
    """The cells of the flange's matrix and of the sensor's."""
    for key, owner in owners.items():
        place = f"{where}, {key}"
        for name, cell in fields_of(_cells(entry.get(key), place), place).items():
            yield owner + name + unit * (name in ("x", "y", "z")), cell


def _named(entry: Any, where: str, *keys: str) -> Iterator[tuple[str, str]]:
    """Cells named by their keys, as `position.x` is."""
    name = re.sub(r"\s", " ", ".".join(keys))
    if isinstance(entry, dict) and "data" not in entry:
        for key, inner in entry.items() if len(keys) < _DEEPEST else ():
            yield from _named(inner, where, *keys, key)
    elif isinstance(entry, str):
        if name.lower() != FRAME or entry.isdigit():  # Or it names the axes, as base_link does.
            yield name, " ".join(entry.replace('"', "").split())
    elif (numbers := numbers_in(entry)) is not None:
        cells = [*map(repr, numbers.tolist())]
        if len(cells) in (12, 16) or (len(cells) == 6 and "pose" in name.lower()):
            yield from fields_of(cells, where).items()
        elif len(cells) == 9 and re.search(r"(?i)^r$|rot", name):
            yield from zip((f"r{i}{j}" for i in "123" for j in "123"), cells, strict=True)
        elif len(cells) == 4 and (order := re.search("(?i)xyzw|wxyz", name)):
            yield from zip((f"q{part}" for part in order[0]), cells, strict=True)
        elif len(cells) == 3:
            name = _USUAL_NAMES.get(name.lower(), name)
            yield from zip((f"{name}.{axis}" for axis in "xyz"), cells, strict=True)
        else:  # Only the user knows the order of a quaternion's parts: see --column.
            yield name, f"[{' '.join(cells)}]"


def _cells(entry: Any, where: str) -> list[str]:
    if (numbers := numbers_in(entry)) is None:
        raise InputError(f"{where} is missing, or is not a matrix of finite numbers.")
    return [*map(repr, numbers.tolist())]
