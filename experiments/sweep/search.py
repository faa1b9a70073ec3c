"""The search for the best layout within bounds, by differential evolution."""

from collections.abc import Callable

import numpy as np
from scipy.optimize import differential_evolution
from scipy.stats.qmc import LatinHypercube

from psom.arrays import Floats
from psom.experiments.report.wording import describe
from psom.experiments.sweep.layouts import Layout, Sweep
from psom.experiments.sweep.scorer import Scorer

_GENERATIONS = 10
_SMALLEST_POPULATION = 10
_LARGEST_POPULATION = 100


def search(scorer: Scorer, advance: Callable[[int], None]) -> None:
    """Enter up to `budget` layouts. Which ones depends on the sweep alone, not on the workers."""
    sweep = scorer.sweep
    axes = sum(bounds.low.size for bounds in sweep.search.values())
    population = min(max(sweep.budget // _GENERATIONS, _SMALLEST_POPULATION), _LARGEST_POPULATION)
    costs: dict[str, float] = {}

    def generation(shares: Floats) -> Floats:
        layouts = [_layout(sweep, column) for column in shares.T]
        new = {layout.label: layout for layout in layouts if layout.label not in costs}
        advance(len(layouts) - len(new))
        for label, outcome in zip(new, scorer.enter(new.values(), advance), strict=True):
            costs[label] = outcome.cost(sweep.rank_by)
        return np.array([costs[layout.label] for layout in layouts])

    differential_evolution(
        generation,
        [(0, 1)] * axes,
        maxiter=sweep.budget // population - 1,
        init=LatinHypercube(axes, seed=sweep.seeds[0]).random(population),
        seed=np.random.default_rng(sweep.seeds[0]),
        atol=-np.inf,  # Equal costs mean that all are infeasible, not that it has converged.
        polish=False,
        updating="deferred",
        vectorized=True,
    )


def _layout(sweep: Sweep, shares: Floats) -> Layout:
    ends = np.cumsum([bounds.low.size for bounds in sweep.search.values()])
    parts = zip(sweep.search.items(), np.split(shares, ends[:-1]), strict=True)
    settings = {key: bounds.value(part) for (key, bounds), part in parts}
    return Layout(describe(settings), settings, "search")
