"""The Parameterized Self-Organizing Map."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from types import MappingProxyType
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from psom.arrays import Floats, frozen
from psom.core.arguments import Names, name_tuple, real_array, require, require_mapping
from psom.core.completion import Completion
from psom.core.fitting import fit_weights
from psom.core.lattice import Lattice
from psom.core.matching import Matcher
from psom.core.redundancy import complete_near
from psom.core.table import WeightTable
from psom.errors import InputError, unknown_name

Variables = Mapping[str, ArrayLike]

_CACHED_MATCHERS = 32


@dataclass(frozen=True, init=False, eq=False, repr=False)
class PSOM:
    """A smooth manifold w(s) = sum over nodes a of H(s, a) w_a through the weights of a lattice.

    Args:
        lattice: the nodes a.
        weights: for each named variable, its value at every node, (*lattice.shape, size).
            A scalar variable has shape `lattice.shape`, and no axis of components anywhere.
        extrapolated: the variables whose weights lie beyond what was learned, as after adapting
            to a context outside a hierarchy's lattice. With any, no match counts as `inside`.
    """

    KIND: ClassVar[str] = "psom"

    lattice: Lattice
    extrapolated: tuple[str, ...]

    def __init__(
        self, lattice: Lattice, weights: Variables, extrapolated: Sequence[str] = ()
    ) -> None:
        require("The lattice", lattice, Lattice)
        require_mapping("The weights", weights)
        if not weights:
            raise InputError("A PSOM needs at least one variable.")
        checked = {
            name: frozen(real_array(repr(name), weights[name])) for name in name_tuple(weights)
        }
        for name, values in checked.items():
            if lattice.shape not in (values.shape, values.shape[:-1]) or not values.size:
                expected = ", ".join([*map(str, lattice.shape), "size"])
                raise InputError(
                    f"{name!r} has shape {values.shape}, not ({expected}) or {lattice.shape}."
                )
            if not np.isfinite(values).all():
                node = tuple(np.argwhere(~np.isfinite(values))[0, : lattice.ndim].tolist())
                raise InputError(
                    f"{name!r} is not finite at node {node}. PSOM.fit takes incomplete samples."
                )
        extrapolated = name_tuple(extrapolated)
        for name in set(extrapolated) - set(checked):
            raise unknown_name("variable", name, checked)
        vars(self).update(
            lattice=lattice, extrapolated=extrapolated, _weights=checked, _matchers={}
        )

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

    @property
    def scalars(self) -> frozenset[str]:
        """The variables that have no axis of components."""
        return self._table.scalars

    def replace(self, weights: Variables) -> "PSOM":
        """A PSOM on the same lattice, with these variables replaced or added."""
        require_mapping("The weights", weights)
        extrapolated = [name for name in self.extrapolated if name not in weights]
        return PSOM(self.lattice, {**self.weights, **weights}, extrapolated)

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
        _require_query(known, sigma)
        table = self._table
        if near is not None:
            require_mapping("`near`", near)
        if near:
            hit = complete_near(self._matcher, table, known, near, want, sigma or {}, start)
        else:
            matcher, batch = self._matcher(tuple(known), sigma), table.batch(known)
            if start is None:
                hit = matcher.complete(batch, table.select(want))
            else:
                hit = matcher.from_starts(batch.whole(), start, table.select(want))
        return hit.as_outside() if self.extrapolated else hit

    def matches(
        self, known: Variables, want: Names = None, sigma: Variables | None = None
    ) -> Completion:
        """Every local minimum of one query's distance, best first, as a batch."""
        _require_query(known, sigma)
        matcher, batch = self._matcher(tuple(known), sigma), self._table.batch(known)
        if batch.shape:
            raise InputError(f"matches takes one query, not a batch of shape {batch.shape}.")
        hits = matcher.minima(batch.whole(), self._table.select(want))
        return hits.as_outside() if self.extrapolated else hits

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
        state: dict[str, Any] = {"lattice": self.lattice.state(), "weights": dict(self.weights)}
        return state | {"extrapolated": list(self.extrapolated)} if self.extrapolated else state

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "PSOM":
        return PSOM(
            Lattice.from_state(state["lattice"]), state["weights"], state.get("extrapolated", ())
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self).from_state, (self.state(),)

    def __repr__(self) -> str:
        sizes = ", ".join(
            f"{name}: {'scalar' if name in self.scalars else values.shape[-1]}"
            for name, values in self.weights.items()
        )
        flag = f", extrapolated={self.extrapolated}" if self.extrapolated else ""
        return f"{type(self).__name__}({self.lattice}, {{{sizes}}}{flag})"


def _require_query(known: Variables, sigma: Variables | None) -> None:
    require_mapping("`known`", known)
    if sigma is not None:
        require_mapping("`sigma`", sigma)
