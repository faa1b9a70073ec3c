"""Saving and loading every kind of model."""

from typing import Any

from psom.core.hierarchy import Hierarchy
from psom.core.psom import PSOM
from psom.core.storage import damaged, read_state, write_state
from psom.errors import InputError
from psom.files import PathLike

_GENERAL: dict[str, Any] = {PSOM.KIND: PSOM, Hierarchy.KIND: Hierarchy}
_OF_RIGS = ("calibration", "investment")


def save(model: Any, path: PathLike) -> None:
    """Write a PSOM, Hierarchy, Calibration or Investment to exactly this path, atomically."""
    kind = getattr(model, "KIND", None)
    if kind in _GENERAL:
        write_state(path, kind, model.state())
    elif kind in _OF_RIGS:
        from psom.rig.storage.schema import KINDS  # The general kinds do not pay for it.

        write_state(path, kind, KINDS[kind].write(model))
    else:
        raise InputError(f"Only a model can be saved, not a {type(model).__name__}.")


def load(path: PathLike) -> Any:
    """Read the model that `save` or a command wrote. No code in the file is ever run."""
    kind, version, state = read_state(path)
    if kind not in (*_GENERAL, *_OF_RIGS):
        raise InputError(f"{path} holds a model of unknown kind {kind!r}. Upgrade psom.")
    try:
        if kind in _GENERAL:
            return _GENERAL[kind].from_state(state)
        from psom.rig.storage import schema, version_1, version_2

        if version > 2:
            return schema.KINDS[kind].read(state)
        return version_2.read(kind, version_1.migrated(kind, state) if version == 1 else state)
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise damaged(path, error) from error
