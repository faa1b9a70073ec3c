"""The answer to a query or to a batch of them."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from psom.arrays import Flags, Floats
from psom.core.kernel.outcome import IS_AMBIGUOUS, IS_CONVERGED, IS_INSIDE, Found
from psom.core.table import Selection
from psom.errors import unknown_name

_REPORTED = ("coordinates", "residual", "converged", "inside", "ambiguous")
_PRINT_OPTIONS: dict[str, Any] = {
    "precision": 4,
    "suppress_small": True,
    "separator": ", ",
    "threshold": 24,
    "edgeitems": 2,
}


class Completion(Mapping[str, Floats]):
    """The variables (..., size) at each query's best match, and how the search went.

    A query that could not be answered has NaN everywhere, and all its flags are false.
    """

    __slots__ = ("_found", "_selection", "_shape", "_values")

    def __init__(
        self, selection: Selection, values: Floats, found: Found, shape: tuple[int, ...]
    ) -> None:
        self._selection, self._values, self._found, self._shape = selection, values, found, shape

    @property
    def coordinates(self) -> Floats:
        """The best match s*, (..., axes)."""
        return self._found.coordinates.reshape(*self._shape, self._found.coordinates.shape[1])

    @property
    def residual(self) -> Floats:
        """The distance |(w(s*) - x) / sigma| over the known components."""
        return self._found.residual.reshape(self._shape)[()]

    @property
    def converged(self) -> Flags:
        """Whether a minimum was found, with or without a residual."""
        return self._flag(IS_CONVERGED)

    @property
    def inside(self) -> Flags:
        """Whether nothing is extrapolated: neither the match nor the PSOM's own weights."""
        return self._flag(IS_INSIDE)

    @property
    def ambiguous(self) -> Flags:
        """Whether another place fits equally well, or the map folds too often to rule that out."""
        return self._flag(IS_AMBIGUOUS)

    def with_residual(self, residual: Floats) -> "Completion":
        """The same matches, with the residuals of the answered queries replaced."""
        found = self._found._replace(residual=np.where(self.converged, residual, np.nan).ravel())
        return Completion(self._selection, self._values, found, self._shape)

    def as_outside(self) -> "Completion":
        """The same matches, with none of them `inside`."""
        flags = self._found.flags.copy()
        flags[:, IS_INSIDE] = False
        found = self._found._replace(flags=flags)
        return Completion(self._selection, self._values, found, self._shape)

    def picked(self, rows: list[int]) -> "Completion":
        """Some queries of a one-dimensional batch."""
        values = np.concatenate([np.empty(0), *(block[rows].ravel() for block in self.values())])
        found = Found._make(column[rows] for column in self._found)
        return Completion(self._selection, values, found, (len(rows),))

    def _flag(self, column: int) -> Flags:
        return self._found.flags[:, column].reshape(self._shape)[()]

    def __getitem__(self, name: str) -> Floats:
        if name not in self._selection.spans:
            raise unknown_name("completed variable", name, self._selection.spans)
        return self._selection.variable(name, self._values, len(self._found.residual), self._shape)

    def __iter__(self) -> Iterator[str]:
        return iter(self._selection.spans)

    def __len__(self) -> int:
        return len(self._selection.spans)

    def __repr__(self) -> str:
        fields = {repr(name): values for name, values in self.items()}
        fields |= {name: getattr(self, name) for name in _REPORTED}
        lines = []
        for label, values in fields.items():
            prefix = f"    {label}: "
            text = np.array2string(np.asarray(values), prefix=prefix, **_PRINT_OPTIONS)
            lines.append(f"{prefix}{text},")
        count = f"  # {self.converged.sum()} of {self.converged.size} converged"
        return "\n".join([f"Completion({count if self._shape else ''}", *lines, ")"])
