"""Saving and loading every kind of model."""

from importlib import import_module
from typing import Any, ClassVar, Protocol

from psom.core.storage import damaged, read_state, write_state
from psom.errors import InputError
from psom.files import PathLike

# Imported on demand, so that loading one kind does not pay for the others.
_CLASSES = {
    "psom": ("psom.core.psom", "PSOM"),
    "hierarchy": ("psom.core.hierarchy", "Hierarchy"),
    "calibration": ("psom.rig.calibration", "Calibration"),
    "investment": ("psom.rig.investment", "Investment"),
}


class Model(Protocol):
    KIND: ClassVar[str]

    def state(self) -> dict[str, Any]: ...


def save(model: Model, path: PathLike) -> None:
    """Write a PSOM, Hierarchy, Calibration or Investment to exactly this path, atomically."""
    write_state(path, model.KIND, model.state())


def load(path: PathLike) -> Any:
    """Read the model that `save` or a command wrote. No code in the file is ever run."""
    kind, state = read_state(path)
    if kind not in _CLASSES:
        raise InputError(f"{path} holds a model of unknown kind {kind!r}. Upgrade psom.")
    module, name = _CLASSES[kind]
    try:
        return getattr(import_module(module), name).from_state(state)
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise damaged(path, error) from error
