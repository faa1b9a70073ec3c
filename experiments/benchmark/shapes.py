"""The core on maps of every shape, and on Local PSOMs of every size, on one thread."""

import math
from collections.abc import Iterator

import numpy as np

from psom.core.lattice import Lattice
from psom.core.psom import PSOM
from psom.experiments.benchmark.peers import curved_map, least_squares_match, spline_through
from psom.experiments.benchmark.timing import (
    Measurement,
    best_seconds,
    duration_text,
    speed_up,
    threads,
)

# Axes, and nodes on each.
_SHAPES = (
    (1, 2),
    (1, 20),
    (2, 2),
    (2, 20),
    (3, 3),
    (3, 20),
    (4, 7),
    (5, 3),
    (6, 2),
    (6, 3),
    (6, 5),
)
_MOST_COMPONENTS = 50
_BATCH = 300
_PEER_QUERIES = 5
_NOISE = 0.003
_LOCAL_NODES = (8, 32, 128)


def measure() -> Iterator[Measurement]:
    with threads(1):
        for axes, nodes in _SHAPES:
            for components in max(2, axes), _MOST_COMPONENTS:
                yield from _shape(Lattice.chebyshev((nodes,) * axes), components)
        yield from _local()


def _shape(lattice: Lattice, components: int) -> Iterator[Measurement]:
    random = np.random.default_rng(math.prod(lattice.shape))
    weights = curved_map(lattice.grid(), components, random)
    skill, spline = PSOM(lattice, {"x": weights}), spline_through(lattice, weights)
    points = random.uniform(-1, 1, (_BATCH, lattice.ndim))
    queries = skill.evaluate(points)["x"] + random.normal(0, _NOISE, (_BATCH, components))
    few = queries[:_PEER_QUERIES]
    name = f"{lattice.shape[0]}^{lattice.ndim} nodes, {components} components"

    def peer() -> object:
        return [least_squares_match(spline, lattice, weights, query) for query in few]

    yield speed_up(f"{name}: evaluation", lambda: skill.evaluate(points), lambda: spline(points), 2)
    yield speed_up(
        f"{name}: completion", lambda: skill.complete({"x": queries}), peer, 50, (_BATCH, len(few))
    )
    yield speed_up(
        f"{name}: single queries",
        lambda: [skill.complete({"x": query}) for query in few],
        peer,
        at_least=50,
        queries=(len(few), len(few)),
    )
    off = np.abs(skill.complete({"x": queries}).coordinates - points).max(axis=1)
    if failures := int((~(off < 10 * _NOISE)).sum()):
        yield Measurement(f"{name}: failures", failures, "", f"of {_BATCH}", at_most=0)


def _local() -> Iterator[Measurement]:
    points, jobs = np.random.default_rng(0).uniform(-1, 1, (20_000, 3)), []
    for nodes in _LOCAL_NODES:
        lattice = Lattice.regular((nodes,) * 3, window=3)
        skill = PSOM(lattice, {"x": curved_map(lattice.grid(), 4, np.random.default_rng(0))})
        queries = skill.evaluate(points)
        jobs.append(lambda skill=skill, queries=queries: skill.complete(queries))
    first_s, *others_s = best_seconds(*jobs)
    for nodes, seconds in zip(_LOCAL_NODES[1:], others_s, strict=True):
        what = f"Local PSOM, time at {nodes}^3 nodes over {_LOCAL_NODES[0]}^3"
        yield Measurement(what, seconds / first_s, "x", duration_text(seconds / len(points)))
