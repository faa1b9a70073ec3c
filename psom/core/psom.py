"""The Parameterized Self-Organizing Map."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from types import MappingProxyType
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from psom.arrays import Floats, frozen
from psom.core.batches import Batch
from psom.core.completion import Completion
from psom.core.fitting import fit_weights
from psom.core.lattice import Lattice
from psom.core.matching import Matcher
from psom.core.redundancy import complete_near
from psom.core.table import Names, WeightTable
from psom.errors import InputError

Variables = Mapping[str, ArrayLike]

_CACHED_MATCHERS = 32


@dataclass(frozen=True, init=False, eq=False, repr=False)
class PSOM:
    """A smooth manifold w(s) = sum over nodes a of H(s, a) w_a through the weights of a lattice.

    Args:
        lattice: the nodes a.
        weights: for each named variable, its value at every node, (*lattice.shape, size).
    """

    KIND: ClassVar[str] = "psom"

    lattice: Lattice

    def __init__(self, lattice: Lattice, weights: Variables) -> None:
        if not weights:
            raise InputError("A PSOM needs at least one variable.")
        checked = {name: frozen(values) for name, values in weights.items()}
        for name, values in checked.items():
            if not isinstance(name, str):
                raise InputError(f"Variables are named by strings, not by {name!r}.")
            if values.shape[:-1] != lattice.shape or not values.size:
                expected = ", ".join([*map(str, lattice.shape), "size"])
                raise InputError(f"{name!r} has shape {values.shape}, not ({expected}).")
            if not np.isfinite(values).all():
                node = tuple(np.argwhere(~np.isfinite(values))[0, :-1].tolist())
                raise InputError(
                    f"{name!r} is not finite at node {node}. PSOM.fit takes incomplete samples."
                )
        vars(self).update(lattice=lattice, _weights=checked, _matchers={})

    @staticmethod
    def fit(
        lattice: Lattice, coordinates: ArrayLike, samples: Variables, smoothing: float = 0.0
    ) -> "PSOM":
        """The PSOM nearest to samples (..., size) taken at coordinates (..., axes).

        NaN marks a missing sample or component. `smoothing` weighs the squared second differences
        between nodes against the squared errors, and so fills in nodes that no sample determines.
        """
        return PSOM(lattice, fit_weights(lattice, coordinates, samples, smoothing))

    @property
    def weights(self) -> Mapping[str, Floats]:
        return MappingProxyType(vars(self)["_weights"])

    @property
    def variables(self) -> tuple[str, ...]:
        return tuple(self.weights)

    def replace(self, weights: Variables) -> "PSOM":
        """A PSOM on the same lattice, with these variables replaced or added."""
        return PSOM(self.lattice, {**self.weights, **weights})

    def evaluate(self, coordinates: ArrayLike, want: Names = None) -> dict[str, Floats]:
        """w(s) by variable, (..., size), at coordinates (..., axes)."""
        return self._table.evaluate(coordinates, want)

    def jacobian(self, coordinates: ArrayLike, want: Names = None) -> dict[str, Floats]:
        """dw/ds by variable, (..., size, axes), at coordinates (..., axes)."""
        return self._table.evaluate(coordinates, want, slopes=True)

    def complete(
        self,
        known: Variables,
        want: Names = None,
        sigma: Variables | None = None,
        near: Variables | None = None,
        start: ArrayLike | None = None,
    ) -> Completion:
        """All variables at the best match s* = argmin |(w(s) - known) / sigma|.

        Args:
            known: the inputs, each (size,) or (..., size). NaN marks a missing component.
            want: the variables to compute; by default all.
            sigma: the uncertainty of inputs, a number or one per component; by default 1.
            near: a secondary goal. Of the places that fit `known` equally well, the one nearest
                to these values is taken.
            start: coordinates (..., axes). Gives the minimum below them, with no wider search.
        """
        table = self._table
        if near:
            return complete_near(self._matcher, table, known, near, want, sigma or {}, start)
        matcher = self._matcher(tuple(known), sigma)
        batch = Batch(known, table.sizes)
        if start is None:
            return matcher.complete(batch, table.select(want))
        return matcher.from_starts(batch.whole(), start, table.select(want))

    def matches(
        self, known: Variables, want: Names = None, sigma: Variables | None = None
    ) -> Completion:
        """Every local minimum of one query's distance, best first, as a batch."""
        matcher, batch = self._matcher(tuple(known), sigma), Batch(known, self._table.sizes)
        if batch.shape:
            raise InputError(f"matches takes one query, not a batch of shape {batch.shape}.")
        return matcher.minima(batch.whole(), self._table.select(want))

    @cached_property
    def _table(self) -> WeightTable:
        return WeightTable(self.lattice.compiled, self.weights)

    def _matcher(self, names: tuple[str, ...], sigma: Variables | None) -> Matcher:
        matchers = vars(self)["_matchers"]
        weights = self._table.input_weights(names, sigma) if sigma else None
        key = names if weights is None else (names, weights.tobytes())
        matcher = matchers.get(key)
        if matcher is None:
            known = self._table.select(names)
            if known.size < self.lattice.ndim:
                raise InputError(
                    f"Too few inputs: {list(names)} hold {known.size} components, and the "
                    f"lattice has {self.lattice.ndim} axes. Give more, or a secondary goal `near`."
                )
            if len(matchers) >= _CACHED_MATCHERS:
                matchers.clear()
            weights = np.ones(known.size) if weights is None else weights
            matcher = matchers[key] = Matcher(self.lattice, self._table, known, weights)
        return matcher

    def state(self) -> dict[str, Any]:
        return {"lattice": self.lattice.state(), "weights": dict(self.weights)}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "PSOM":
        return PSOM(Lattice.from_state(state["lattice"]), state["weights"])

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self).from_state, (self.state(),)

    def __repr__(self) -> str:
        sizes = ", ".join(f"{name}: {values.shape[-1]}" for name, values in self.weights.items())
        return f"{type(self).__name__}({self.lattice}, {{{sizes}}})"
