"""The folder that an experiment writes into."""

import tempfile
from collections.abc import Iterable
from pathlib import Path

from psom.errors import InputError


def check_writable(out: Path, names: Iterable[str]) -> None:
    """Make the folder, and raise now what would otherwise fail only after the work is done."""
    for path in (out / name for name in names):
        if path.exists() and not path.is_file():
            raise InputError(f"Cannot write {path}: it exists and is not a regular file.")
    for folder in (out, out / "figures"):
        if folder.exists() and not folder.is_dir():
            raise InputError(f"Cannot write into {folder}: it is a file, not a folder.")
    try:
        out.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=out).close()
    except OSError as error:
        raise InputError(f"Cannot write into {out}: {error.strerror}.") from error
