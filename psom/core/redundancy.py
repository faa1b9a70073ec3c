"""A secondary goal that picks one solution where the inputs leave freedom.

The goal joins the inputs with a weight that fades towards zero, and each stage starts where the
last one ended. The limit fits the inputs first and the goal second.
"""

from collections.abc import Callable, Mapping

import numpy as np
from numpy.typing import ArrayLike

from psom.core.arguments import Names
from psom.core.batches import Batch
from psom.core.completion import Completion
from psom.core.matching import Matcher
from psom.core.table import WeightTable
from psom.errors import InputError

# The goal pulls the inputs off by about the square of its weight.
_FADING_WEIGHTS = (0.1, 1e-2, 1e-3, 3e-5)


def complete_near(
    matcher_for: Callable[[tuple[str, ...], Mapping[str, ArrayLike]], Matcher],
    table: WeightTable,
    known: Mapping[str, ArrayLike],
    near: Mapping[str, ArrayLike],
    want: Names,
    sigma: Mapping[str, ArrayLike],
    start: ArrayLike | None,
) -> Completion:
    """See `PSOM.complete`."""
    if not known or set(known) & set(near):
        raise InputError("`known` needs a variable, and none may be in both `known` and `near`.")
    names = (*known, *near)
    inputs, weights = table.select(names), table.input_weights(names, sigma)
    size = table.select(known).size
    spreads = table.at_nodes(inputs).std(axis=0) * weights
    balance = (np.linalg.norm(spreads[:size]) or 1) / (np.linalg.norm(spreads[size:]) or 1)

    queries = table.batch({**known, **near}).whole()
    queries = np.where(np.isnan(queries[..., :size]).all(axis=-1, keepdims=True), np.nan, queries)
    batch = Batch({"queries": queries}, {"queries": inputs.size})
    for fade in _FADING_WEIGHTS:
        faded = {name: np.divide(sigma.get(name, 1.0), fade * balance) for name in near}
        matcher = matcher_for(names, {**sigma, **faded})
        selection = table.select(want if fade == _FADING_WEIGHTS[-1] else ())
        if start is None:
            hit = matcher.complete(batch, selection)
        else:
            hit = matcher.from_starts(queries, start, selection)
        start = hit.coordinates
    reached = table.joined(hit.coordinates, table.select(known))
    misses = (reached - queries[..., :size]) * weights[:size]
    return hit.with_residual(np.sqrt(np.nansum(misses**2, axis=-1)))
