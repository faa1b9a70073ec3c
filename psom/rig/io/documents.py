"""Other programs' YAML, JSON, XML and NumPy files, as plain lists, dictionaries and text."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any
from xml.etree import ElementTree
from zipfile import BadZipFile

import numpy as np
import yaml

from psom.arrays import Floats
from psom.errors import InputError
from psom.files import PathLike
from psom.text import read_text

MAX_ARRAY_NUMBERS = 2_000_000  # As many as a recording's rows of matrices have.
NUMPY_SUFFIXES = (".npy", ".npz")

# Neither is YAML: OpenCV's "%YAML:1.0", and what `ros2 topic echo` prints among its messages.
_ASIDES = re.compile(
    r"^%YAML.*|A message was lost!*\s+total count change: ?\d+\s+total count: ?\d+", re.MULTILINE
)


def documents(path: PathLike) -> Iterator[Any]:
    """Each document in a file; only an echo of a topic has several. Values are text or arrays."""
    try:
        if Path(path).suffix.lower() in NUMPY_SUFFIXES:
            yield _arrays(path)
        elif (text := read_text(path)).lstrip().startswith("<"):
            yield _plain(ElementTree.fromstring(text.lstrip()))
        else:
            text = _ASIDES.sub(lambda aside: "\n" * aside[0].count("\n"), text).expandtabs()
            # Only the base loader takes any tag, such as OpenCV's, and it runs none.
            yield from yaml.load_all(text, yaml.BaseLoader)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except ElementTree.ParseError as error:
        raise InputError(f"{path} is not valid XML: {error}.") from error
    except (yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        where = f" at line {mark.line + 1}: {getattr(error, 'problem', '')}" if mark else ""
        form = "JSON" if Path(path).suffix.lower() == ".json" else "YAML"
        raise InputError(f"{path} is not valid {form}{where}.") from error


def by_key(fields: Mapping[str, Any]) -> dict[str, Any]:
    """With keys that `camera_matrix`, `cameraMatrix` and `Camera Matrix` share."""
    return {re.sub(r"[\s_-]", "", str(key).lower()): value for key, value in fields.items()}


def numbers_in(entry: Any) -> Floats | None:
    """The finite numbers of a list or a matrix, row by row. OpenCV and ROS put it in `data`."""
    listed = entry.get("data") if isinstance(entry, dict) else entry
    with suppress(TypeError, ValueError):
        if isinstance(listed, str):
            listed = listed.replace(",", " ").split()
        elif isinstance(listed, list) and all(isinstance(row, list) for row in listed):
            # Aliases can nest a short file into billions of numbers, so go no deeper.
            listed = [float(cell) for row in listed for cell in row]
        if isinstance(listed, list):
            listed = [float(cell) for cell in listed]
        numbers = np.asarray(listed, dtype=float).ravel()
        if np.isfinite(numbers).all():
            return numbers
    return None


def _plain(element: ElementTree.Element) -> Any:
    return {child.tag: _plain(child) for child in element} or (element.text or "").strip()


def _arrays(path: PathLike) -> Any:
    """An archive's arrays by name. Those that need pickle, which could run code, are left out."""
    try:
        loaded = np.load(path, mmap_mode="r", allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            if loaded.size > MAX_ARRAY_NUMBERS:
                raise InputError(f"{path} is past the limit of {MAX_ARRAY_NUMBERS:,} numbers.")
            return np.array(loaded, ndmin=1)
        arrays = {}
        with loaded:
            for name, member in zip(loaded.files, loaded.zip.infolist(), strict=True):
                with suppress(ValueError):
                    if member.file_size <= 8 * MAX_ARRAY_NUMBERS:
                        array = loaded[name]
                        arrays[name] = array if np.ndim(array) else str(array)
        return arrays
    except InputError:
        raise
    except (BadZipFile, EOFError, ValueError):
        raise InputError(f"{path} is damaged, or is no NumPy file of plain numbers.") from None
