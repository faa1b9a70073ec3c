"""The model file: one NPZ archive of numeric arrays, and JSON metadata that refers to them."""

import json
import textwrap
import zipfile
import zlib
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np
from numpy.typing import NDArray

from psom.errors import InputError
from psom.files import PathLike, replacing

FORMAT = "psom"
FORMAT_VERSION = 3
MAX_UNPACKED_BYTES = 4 << 30

_METADATA = "metadata"
_ARRAY = "$array"
_ZIP_MAGIC = b"PK\x03\x04"
# What zipfile, numpy and json raise on bytes that are not what they should be.
_UNREADABLE = (
    zipfile.BadZipFile, zlib.error, TokenError, SyntaxError, EOFError, OSError, RuntimeError,
    ValueError, KeyError, TypeError, MemoryError,
)  # fmt: skip


def write_state(path: PathLike, kind: str, state: dict[str, Any]) -> None:
    """Store nested dicts and lists whose leaves are JSON values, or arrays of numbers or text."""
    arrays: dict[str, Any] = {}

    def refer(value: NDArray[Any] | np.generic) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        name = f"array_{len(arrays)}"
        arrays[name] = value
        return {_ARRAY: name}

    header = {"format": FORMAT, "version": FORMAT_VERSION, "kind": kind, "state": state}
    arrays[_METADATA] = np.array(json.dumps(header, default=refer))
    _check_size(path, sum(array.nbytes for array in arrays.values()))
    with replacing(path) as scratch, scratch.open("wb") as file:
        np.savez(file, allow_pickle=False, **arrays)


def read_state(path: PathLike) -> tuple[str, int, dict[str, Any]]:
    """The kind, the format version and the state in a file from `write_state`."""
    foreign = InputError(
        f"{path} is not a psom model file. `psom fit` and `psom.save` write those."
    )
    with Path(path).open("rb") as file:
        if file.read(len(_ZIP_MAGIC)) != _ZIP_MAGIC:
            raise foreign
        file.seek(0)
        try:
            with np.load(file, allow_pickle=False) as archive:
                _check_size(path, sum(member.file_size for member in archive.zip.infolist()))
                text = str(archive[_METADATA]) if _METADATA in archive else "{}"
                header = json.loads(text)
                if not isinstance(header, dict) or header.get("format") != FORMAT:
                    raise foreign
                _check_version(path, header["version"])

                def resolve(entry: dict[str, Any]) -> Any:
                    return archive[entry[_ARRAY]] if isinstance(entry.get(_ARRAY), str) else entry

                state = json.loads(text, object_hook=resolve)["state"]
                return str(header["kind"]), header["version"], state
        except InputError:
            raise
        except _UNREADABLE as error:
            raise damaged(path, error) from error


def damaged(path: PathLike, cause: Exception) -> InputError:
    detail = textwrap.shorten(str(cause), 100, placeholder=" ...")  # It may quote the file's bytes.
    return InputError(f"{path} is damaged and cannot be read as a model ({detail}).")


def _check_size(path: PathLike, size_bytes: int) -> None:
    if size_bytes > MAX_UNPACKED_BYTES:
        raise InputError(f"{path} is past the limit of {MAX_UNPACKED_BYTES >> 30} GiB for a model.")


def _check_version(path: PathLike, version: int) -> None:
    if version > FORMAT_VERSION:
        raise InputError(
            f"{path} has format version {version}, from a newer psom; this one reads up to version "
            f"{FORMAT_VERSION}. Upgrade psom."
        )
    if version not in range(1, FORMAT_VERSION + 1):
        raise ValueError(f"there is no format version {version}")
