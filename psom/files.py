"""Writing output so that nothing is lost or left half written."""

import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from psom.errors import InputError

PathLike = str | os.PathLike[str]

_PRIVATE, _SHARED = 0o600, 0o666


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Yield a scratch path that takes the place of `path` only if the block succeeds.

    A file that is replaced keeps its permissions and its group.
    """
    target = _regular_file(path)
    scratch = target.with_name(f".{os.urandom(6).hex()}{target.suffix}")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        scratch.touch(_PRIVATE if target.exists() else _SHARED)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from error
    try:
        yield scratch
        if target.exists():
            _copy_access(target.stat(), scratch)
        scratch.replace(target)
    finally:
        scratch.unlink(missing_ok=True)


def refuse_unwritable(path: PathLike) -> None:
    """Raise now what `replacing` would raise only after the work is done."""
    import tempfile  # Slow to import, and short commands do not need it.

    folder = next(each for each in _regular_file(path).parents if each.exists())
    try:
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from error


def _regular_file(path: PathLike) -> Path:
    target = Path(path).resolve()
    if target.exists() and not target.is_file():
        raise InputError(f"Cannot write {path}: it exists and is not a regular file.")
    return target


def _copy_access(earlier: os.stat_result, path: Path) -> None:
    mode = stat.S_IMODE(earlier.st_mode)
    if path.stat().st_gid != earlier.st_gid:
        try:
            os.chown(path, -1, earlier.st_gid)
        except PermissionError:
            mode &= ~stat.S_IRWXG  # They were another group's rights.
    with suppress(PermissionError):  # FAT and some network drives have no permissions.
        path.chmod(mode)


def refuse_overwriting(
    outputs: Iterable[PathLike | None], inputs: Iterable[PathLike | None]
) -> None:
    """Raise if an output is one of the inputs, under any name or as standard input, "-".

    None stands for an unused path.
    """
    paths = [Path(path) for path in inputs if path is not None]
    sources = [path.stat() for path in paths if path.exists()]
    if Path("-") in paths:
        sources.append(os.fstat(0))
    for output in outputs:
        if output is None or not Path(output).exists():
            continue
        if any(os.path.samestat(source, Path(output).stat()) for source in sources):
            raise InputError(f"{output} is also an input of this command. Choose another output.")
