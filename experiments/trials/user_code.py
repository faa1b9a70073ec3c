"""Finding and importing a user's module, and noticing that it has changed."""

import ast
import hashlib
import importlib
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType

from psom.errors import InputError

# The code that each of the modules imported here came from, by its top-level name.
_imported: dict[str, "UserCode"] = {}


@dataclass(frozen=True)
class UserCode:
    """A module as it was when it was found.

    Attributes:
        folder: where it lies, or None if it is installed.
        own_modules: the top-level modules of that folder which it uses, itself among them.
        digest: of their files, or of an installed module's own file.
    """

    module: str
    folder: str | None
    own_modules: tuple[str, ...]
    digest: str

    @staticmethod
    def find(module: str, folders: Iterable[Path | str]) -> "UserCode":
        """In the first of the folders that holds it, else among the installed packages."""
        importlib.invalidate_caches()
        places = list(dict.fromkeys(Path(folder).resolve() for folder in folders))
        for folder in places:
            if files := _own_files(module.partition(".")[0], folder):
                paths = [path for name in sorted(files) for path in files[name]]
                return UserCode(module, str(folder), tuple(sorted(files)), _digest(paths))
        try:
            spec = find_spec(module)
        except (ImportError, ValueError):
            spec = None
        if spec is None or not spec.has_location or spec.origin is None:
            where = "".join(f"in {folder}, " for folder in places)
            raise InputError(f"There is no module {module!r} {where}or among installed packages.")
        return UserCode(module, None, (), _digest([Path(spec.origin)]))

    def load(self) -> ModuleType:
        """The module, imported afresh if this process holds an earlier version of it."""
        names = self.own_modules or (self.module,)
        if any(_imported.get(name) != self for name in names):
            if UserCode.find(self.module, [self.folder] if self.folder else []) != self:
                raise InputError(
                    f"The module {self.module!r} changed during the run, or a worker has another "
                    "version of it."
                )
            for name in names:
                self._forget(name)
            _imported.update(dict.fromkeys(names, self))
        with self.importable():
            return importlib.import_module(self.module)

    @contextmanager
    def importable(self) -> Iterator[None]:
        """While its code runs, it can import the modules beside it."""
        path, no_bytecode = list(sys.path), sys.dont_write_bytecode
        # Cached bytecode is checked to the second, so it would hide a quick edit.
        sys.path[:0], sys.dont_write_bytecode = [self.folder] if self.folder else [], True
        try:
            yield
        finally:
            sys.path[:], sys.dont_write_bytecode = path, no_bytecode

    def _forget(self, name: str) -> None:
        if name not in sys.modules:
            return
        if name not in _imported:
            if self.folder is None:
                return
            origin = getattr(sys.modules[name], "__file__", None)
            if origin is None or not Path(origin).resolve().is_relative_to(self.folder):
                raise InputError(
                    f"{Path(self.folder, name)} has the name of a module that is in use. Rename it."
                )
        for loaded in [each for each in sys.modules if f"{each}.".startswith(f"{name}.")]:
            del sys.modules[loaded]


def _own_files(first: str, folder: Path) -> dict[str, list[Path]]:
    """The files of a top-level module in the folder, and of all others there that it leads to."""
    files: dict[str, list[Path]] = {}
    wanted = [first]
    while wanted:
        name = wanted.pop()
        if name not in files and (paths := _files_of(name, folder)):
            files[name] = paths
            wanted += [imported for path in paths for imported in _imports(path)]
    return files


def _files_of(name: str, folder: Path) -> list[Path]:
    spec = None if name == "psom" else PathFinder.find_spec(name, [str(folder)])
    if spec is None:
        return []
    if spec.submodule_search_locations is None:
        return [Path(str(spec.origin))]
    # A folder without __init__.py counts only if no installed module has its name.
    if spec.origin is None and (installed := find_spec(name)) and installed.origin:
        return []
    return sorted((folder / name).rglob("[!.]*.py"))


def _imports(path: Path) -> Iterator[str]:
    try:
        tree = ast.parse(path.read_bytes())
    except (SyntaxError, ValueError):
        return  # Importing it will say what is wrong.
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            yield node.module.partition(".")[0]


def _digest(paths: Iterable[Path]) -> str:
    return hashlib.sha256(b"\0".join(path.read_bytes() for path in paths)).hexdigest()[:12]
