"""The folder that an experiment writes into."""

from collections.abc import Iterable
from pathlib import Path

from psom.errors import InputError
from psom.files import refuse_unwritable


def check_writable(out: Path, names: Iterable[str]) -> None:
    """Make the folder, and raise now what would otherwise fail only after the work is done."""
    for folder in (out, out / "figures"):
        if folder.exists() and not folder.is_dir():
            raise InputError(f"Cannot write into {folder}: it is a file, not a folder.")
    for name in names:
        refuse_unwritable(out / name)
    out.mkdir(parents=True, exist_ok=True)
