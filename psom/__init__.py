"""Parameterized Self-Organizing Maps, and hierarchies of them that adapt from one observation."""

from typing import TYPE_CHECKING

from psom.lazy import exporter

if TYPE_CHECKING:
    from psom.core.completion import Completion
    from psom.core.hierarchy import Factor, Hierarchy
    from psom.core.lattice import Lattice
    from psom.core.psom import PSOM
    from psom.errors import InputError
    from psom.models import load, save

__all__ = ["PSOM", "Completion", "Factor", "Hierarchy", "InputError", "Lattice", "load", "save"]
__dir__ = __all__.copy
__getattr__ = exporter(
    __name__,
    {
        "PSOM": "core.psom",
        "Completion": "core.completion",
        "Factor": "core.hierarchy",
        "Hierarchy": "core.hierarchy",
        "InputError": "errors",
        "Lattice": "core.lattice",
        "load": "models",
        "save": "models",
    },
)
