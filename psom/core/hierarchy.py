"""Investment learning: Meta-PSOMs that supply the weights of a T-PSOM.

In the investment phase, a T-PSOM is learned in each context of a lattice, and `Factor.invest` makes
a Meta-PSOM of their weights. In the adaptation phase, `Hierarchy.adapt` finds the context whose
T-PSOM would have made the observations, and returns that T-PSOM.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from types import MappingProxyType
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from psom.arrays import Floats
from psom.core.arguments import name_tuple, quoted, require, require_mapping
from psom.core.batches import Batch
from psom.core.completion import Completion
from psom.core.lattice import Lattice
from psom.core.psom import PSOM, Variables
from psom.errors import InputError, unknown_name

Prototypes = Sequence["PSOM | Prototypes"]

_AT_THE_EDGE = 0.02  # In widths of a lattice. Noise puts a context on the edge to either side.


@dataclass(frozen=True, init=False, eq=False)
class Factor:
    """One independent part of the context, such as the place of one camera.

    Attributes:
        meta: the Meta-PSOM. Each of its variables holds a T-PSOM variable's weights, flattened.
        owns: the variables of the T-PSOM that change with this part of the context.
    """

    meta: PSOM
    owns: tuple[str, ...]

    def __init__(self, meta: PSOM, owns: str | Sequence[str]) -> None:
        require("The Meta-PSOM", meta, PSOM)
        owns = name_tuple(owns)
        for name in set(owns) - set(meta.variables):
            raise unknown_name("variable", name, meta.variables)
        if not owns:
            raise InputError("A factor must own at least one variable.")
        vars(self).update(meta=meta, owns=owns)

    @classmethod
    def invest(
        cls, contexts: Lattice, prototypes: Prototypes, owns: str | Sequence[str]
    ) -> "Factor":
        """Learn from one T-PSOM per node of the context lattice.

        They come in lists nested like the lattice, or in one list in C order.
        """
        require("The contexts", contexts, Lattice)
        owns, listed = name_tuple(owns), _in_c_order(prototypes, contexts)
        for prototype in listed:
            require("Each prototype", prototype, PSOM)
            if prototype.lattice != listed[0].lattice:
                raise InputError("The T-PSOMs of all contexts must share one lattice.")
            for name in owns:
                if name not in prototype.variables:
                    raise unknown_name("variable", name, prototype.variables)
                if prototype.weights[name].size != listed[0].weights[name].size:
                    raise InputError(f"{name!r} must have one size in all contexts.")
        weights = {
            name: np.reshape([each.weights[name].ravel() for each in listed], (*contexts.shape, -1))
            for name in owns
        }
        return cls(PSOM(contexts, weights), owns)

    def observer(self, base: PSOM, at: ArrayLike) -> PSOM:
        """What each context would show at the T-PSOM coordinates `at`, (points, axes).

        Its variables are the owned ones, with the values at all points joined end to end.
        """
        if base.lattice not in self._views:
            self._views[base.lattice] = self._view(base.lattice)
        seen = self._views[base.lattice].evaluate(at)
        shape, contexts = self.meta.lattice.shape, math.prod(self.meta.lattice.shape)
        for name, values in seen.items():
            by_point = values.reshape(-1, contexts, values.shape[-1] // contexts)
            seen[name] = by_point.swapaxes(0, 1).reshape(*shape, -1)
        return PSOM(self.meta.lattice, seen)

    def _view(self, lattice: Lattice) -> PSOM:
        """The T-PSOMs of all contexts, side by side on their own lattice."""
        nodes, weights = math.prod(lattice.shape), {}
        for name in self.owns:
            flat = self.meta.weights[name]
            by_context = flat.reshape(-1, nodes, flat.shape[-1] // nodes)
            weights[name] = by_context.swapaxes(0, 1).reshape(*lattice.shape, -1)
        return PSOM(lattice, weights)

    @cached_property
    def _views(self) -> dict[Lattice, PSOM]:
        return {}

    def weights_at(self, context: ArrayLike, base: PSOM) -> dict[str, Floats]:
        """The owned weights of the T-PSOM at one point of the context lattice."""
        flat = self.meta.evaluate(context, self.owns)
        return {
            name: values.reshape(base.lattice.shape + (() if name in base.scalars else (-1,)))
            for name, values in flat.items()
        }


@dataclass(frozen=True, init=False, eq=False)
class Hierarchy:
    """A base T-PSOM, and named factors that each own some of its variables."""

    KIND: ClassVar[str] = "hierarchy"

    base: PSOM
    factors: Mapping[str, Factor]

    def __init__(self, base: PSOM, factors: Mapping[str, Factor]) -> None:
        require("The base", base, PSOM)
        require_mapping("The factors", factors, "{'name': factor}")
        owners: dict[str, str] = {}
        for label, factor in factors.items():
            require(f"Factor {label!r}", factor, Factor)
            for name in factor.owns:
                if name not in base.variables:
                    raise unknown_name("variable", name, base.variables)
                if owners.setdefault(name, label) != label:
                    raise InputError(f"Factors {owners[name]!r} and {label!r} both own {name!r}.")
                if factor.meta.weights[name].shape[-1] != base.weights[name].size:
                    raise InputError(f"Factor {label!r} does not fit the base's {name!r} in size.")
        vars(self).update(base=base, factors=MappingProxyType(dict(factors)))

    def contexts(
        self, observations: Variables, sigma: Variables | None = None
    ) -> dict[str, Completion]:
        """Where each observed factor now is on its context lattice.

        Args:
            observations: one (size,) or several (count, size) per variable. The variables that no
                factor owns say where each was made. NaN marks what was not observed.
            sigma: the uncertainty of variables, as in `PSOM.complete`.
        """
        sigma = {} if sigma is None else sigma
        require_mapping("The observations", observations)
        require_mapping("`sigma`", sigma)
        for name in {*observations, *sigma} - set(self._sizes):
            raise unknown_name("variable", name, self._sizes)
        if not self._owned & set(observations):
            return {}
        batch = Batch(observations, self._sizes, self.base.scalars)
        values = {
            name: rows[:, 0] if name in self.base.scalars else rows
            for name, rows in zip(observations, batch.parts, strict=True)
        }
        fixed = {name: values[name] for name in values if name not in self._owned}
        at = self.base.complete(fixed, want=(), sigma=sigma)
        if not at.converged.all():
            raise InputError(f"{list(fixed)} do not say where each observation was made.")

        contexts = {}
        for label, factor in self.factors.items():
            seen = {name: values[name].ravel() for name in factor.owns if name in values}
            if all(np.isnan(part).all() for part in seen.values()):
                continue
            repeated = {
                name: np.resize(sigma[name], seen[name].shape) for name in seen if name in sigma
            }
            observer = factor.observer(self.base, at.coordinates)
            contexts[label] = observer.complete(seen, sigma=repeated)
        return contexts

    def adapt(
        self, observations: Variables, sigma: Variables | None = None, reach: float = 1.0
    ) -> PSOM:
        """The T-PSOM of the observed context. An unobserved factor keeps the base's weights.

        Takes the arguments of `contexts`, and raises if they do not settle a factor's context.
        A context outside its lattice marks that factor's variables as `extrapolated`, so that no
        match is `inside`. One that is more than `reach` widths of the lattice outside is refused.
        """
        if not (isinstance(reach, Real) and reach >= 0):
            raise InputError(f"`reach` must be zero or a positive number, not {quoted(reach)}.")
        weights: dict[str, Floats] = {}
        extrapolated: list[str] = []
        for label, context in self.contexts(observations, sigma).items():
            factor = self.factors[label]
            if not context.converged or context.ambiguous:
                raise InputError(
                    f"The observations do not settle the context of {label!r}: several fit "
                    "equally well. Observe another point."
                )
            lattice = factor.meta.lattice
            outside = 0.0 if context.inside else _widths_outside(lattice, context.coordinates)
            if outside > max(reach, _AT_THE_EDGE):
                raise InputError(
                    f"The observations put {label!r} at {context.coordinates.round(3).tolist()}, "
                    f"far outside the learned {lattice.bounds.round(3).tolist()}. Check them, "
                    f"invest in that context, or extrapolate with reach={math.ceil(outside)}."
                )
            extrapolated += factor.owns if outside > _AT_THE_EDGE else ()
            weights.update(factor.weights_at(context.coordinates, self.base))
        if not weights:
            raise InputError(f"Nothing to adapt to: none of {sorted(self._owned)} was observed.")
        extrapolated += [name for name in self.base.extrapolated if name not in weights]
        return PSOM(self.base.lattice, {**self.base.weights, **weights}, extrapolated)

    @cached_property
    def _sizes(self) -> dict[str, int]:
        nodes = math.prod(self.base.lattice.shape)
        return {name: values.size // nodes for name, values in self.base.weights.items()}

    @cached_property
    def _owned(self) -> set[str]:
        return {name for factor in self.factors.values() for name in factor.owns}

    def state(self) -> dict[str, Any]:
        factors = {
            label: {"meta": factor.meta.state(), "owns": list(factor.owns)}
            for label, factor in self.factors.items()
        }
        return {"base": PSOM.state(self.base), "factors": factors}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "Hierarchy":
        factors = {
            label: Factor(PSOM.from_state(factor["meta"]), factor["owns"])
            for label, factor in state["factors"].items()
        }
        return cls(PSOM.from_state(state["base"]), factors)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.base, dict(self.factors))


def _in_c_order(prototypes: Prototypes, contexts: Lattice) -> list[Any]:
    nested = np.array(prototypes, dtype=object)
    if nested.shape not in (contexts.shape, (math.prod(contexts.shape),)):
        found = f"lists of shape {nested.shape}" if nested.ndim else type(prototypes).__name__
        raise InputError(
            f"{contexts} needs a T-PSOM per node, in one list or in lists nested like it, "
            f"not {found}."
        )
    return list(nested.flat)


def _widths_outside(lattice: Lattice, coordinates: Floats) -> float:
    low, high = lattice.bounds.T
    return float((np.maximum(low - coordinates, coordinates - high) / (high - low)).max())
