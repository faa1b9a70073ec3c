import math
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from psom import PSOM, Lattice
from psom.experiments.benchmark.peers import curved_map, spline_through

SHAPES = [(2,), (19,), (2, 2), (19, 5), (3, 3, 3), (2, 7, 4), (3, 4, 2, 5), (3,) * 5, (3, 2) * 3]
shapes = st.lists(st.integers(2, 5), min_size=1, max_size=4).map(tuple)
seeds = st.integers(0, 2**32 - 1)


def uneven(shape, random):
    gaps = [random.uniform(0.6, 1.4, count) for count in shape]
    return Lattice([random.uniform(-50, 50) + 30 * np.cumsum(axis) for axis in gaps])


def points_in(lattice, random, count):
    return random.uniform(*lattice.bounds.T, (count, lattice.ndim))


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(("size", "count"), [(2, 100), (50, 37), (17, 1)])
def test_values_and_jacobians_are_scipys(shape, size, count):
    random = np.random.default_rng(len(shape))
    lattice = uneven(shape, random)
    # Of noise on 19 nodes, SciPy's own interpolant is 1e-7 off; the next test takes that case.
    weights = curved_map(lattice.scaled(-1, 1).grid(), size, random, bend=1)
    skill, spline = PSOM(lattice, {"w": weights}), spline_through(lattice, weights)
    points = points_in(lattice, random, count)
    assert_allclose(skill.evaluate(points)["w"], spline(points), rtol=0, atol=1e-8)
    slopes = np.stack([spline(points, nu=nu) for nu in np.eye(len(shape), dtype=int)], axis=-1)
    assert_allclose(skill.jacobian(points)["w"], slopes, rtol=0, atol=1e-8)


def test_high_degree_keeps_full_precision():
    random = np.random.default_rng(1)
    lattice, weights = uneven((19,), random), random.normal(size=(19, 1))
    nodes, points = list(map(Fraction, lattice.nodes[0])), points_in(lattice, random, 20)
    exact = [
        sum(
            Fraction(weight) * math.prod((Fraction(s) - b) / (a - b) for b in nodes if b != a)
            for a, weight in zip(nodes, weights[:, 0], strict=True)
        )
        for s in points[:, 0]
    ]
    values = PSOM(lattice, {"w": weights}).evaluate(points)["w"][:, 0]
    assert_allclose(values, np.array(exact, dtype=float), rtol=1e-12)


@given(shapes, seeds)
def test_the_manifold_passes_through_every_weight(shape, seed):
    random = np.random.default_rng(seed)
    lattice = uneven(shape, random)
    weights = {"a": random.normal(size=(*shape, 3)), "b": random.normal(size=(*shape, 1))}
    for name, values in PSOM(lattice, weights).evaluate(lattice.grid()).items():
        assert_allclose(values, weights[name], atol=1e-12)


@given(shapes, seeds)
def test_the_basis_sums_to_one_and_weighs_the_nodes(shape, seed):
    random = np.random.default_rng(seed)
    lattice = uneven(shape, random)
    points, weights = points_in(lattice, random, 5), random.normal(size=(*shape, 2))
    basis = lattice.basis(points)
    assert_allclose(basis.sum(axis=-1), 1)
    expected = spline_through(lattice, weights)(points)
    assert_allclose(basis @ weights.reshape(-1, 2), expected, atol=1e-10)


def test_polynomials_are_exact_outside_the_lattice_too():
    def polynomial(s):
        return (s[..., 0] ** 2 * s[..., 1] ** 3 - 2 * s[..., 1] + 1)[..., None]

    lattice, points = Lattice.regular((3, 4)), np.random.default_rng(0).uniform(-3, 3, (50, 2))
    skill = PSOM(lattice, {"p": polynomial(lattice.grid())})
    assert_allclose(skill.evaluate(points)["p"], polynomial(points), atol=1e-11)


def test_chebyshev_nodes_tame_runges_function():
    def worst(lattice):
        points = np.linspace(-1, 1, 500)[:, None]
        skill = PSOM(lattice, {"f": 1 / (1 + 25 * lattice.grid() ** 2)})
        return np.abs(skill.evaluate(points)["f"] - 1 / (1 + 25 * points**2)).max()

    assert worst(Lattice.chebyshev((21,))) < 0.02
    assert worst(Lattice.regular((21,))) > 50


@pytest.mark.parametrize(
    "convert",
    [
        np.asfortranarray,
        lambda points: points.astype(np.float32),
        lambda points: points.astype(np.float16),
        lambda points: points.astype(">f8"),
        lambda points: points.astype(np.longdouble),
        lambda points: points.astype(np.int32),
        lambda points: np.repeat(points, 2, axis=0)[::2],
        lambda points: np.broadcast_to(points, points.shape),
        lambda points: points.tolist(),
    ],
)
def test_any_order_and_number_type_gives_the_same_answer(convert):
    lattice = Lattice.regular((3, 3)).scaled(-10, 10)
    skill = PSOM(lattice, {"a": lattice.grid() + 0.01 * lattice.grid()[..., ::-1] ** 2})
    points = np.random.default_rng(0).integers(-9, 9, (40, 2)).astype(float)
    assert_array_equal(skill.evaluate(convert(points))["a"], skill.evaluate(points)["a"])
    hits = [skill.complete({"a": given}).coordinates for given in (convert(points), points)]
    assert_array_equal(*hits)


@pytest.mark.parametrize("batch", [(), (0,), (1,), (2, 0), (3, 5), (40_000,)])
def test_batches_keep_their_shape(batch):
    lattice = Lattice.regular((3, 2))
    skill = PSOM(lattice, {"a": lattice.grid(), "b": lattice.grid()[..., [0, 1, 0]] * 2})
    points = np.random.default_rng(0).uniform(-1, 1, (*batch, 2))
    assert_allclose(skill.evaluate(points)["b"], 2 * points[..., [0, 1, 0]], atol=1e-14)
    assert skill.jacobian(points)["b"].shape == (*batch, 3, 2)
    hit = skill.complete({"a": points})
    assert_allclose(hit["b"], 2 * points[..., [0, 1, 0]], atol=1e-12)
    assert hit.converged.shape == hit.inside.shape == hit.residual.shape == batch
