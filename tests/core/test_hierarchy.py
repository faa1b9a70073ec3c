import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from psom import PSOM, Factor, Hierarchy, InputError, Lattice

SKILL = Lattice.regular((3, 3))


def first(x, context):
    return x * (2 + context[0]) + context[1] * x[..., ::-1] ** 2


def second(x, context):
    return (x[..., :1] + 2) * (context[0] + 0.2 * context[0] ** 2) + x[..., 1:]


def invest(name, law, contexts):
    nodes = contexts.grid().reshape(-1, contexts.ndim)
    prototypes = [PSOM(SKILL, {name: law(SKILL.grid(), context)}) for context in nodes]
    return Factor.invest(contexts, prototypes, [name])


@pytest.fixture(
    scope="module",
    params=[Lattice.regular, Lattice.chebyshev, lambda shape: Lattice.regular([6] * len(shape), 4)],
)
def hierarchy(request):
    x = SKILL.grid()
    base = PSOM(SKILL, {"x": x, "a": first(x, [0, 0]), "b": second(x, [0])})
    factors = {
        "one": invest("a", first, request.param((2, 3))),
        "two": invest("b", second, request.param((3,))),
    }
    return Hierarchy(base, factors)


def test_one_observation_recovers_the_whole_map(hierarchy):
    x, points = np.array([0.8, -0.5]), np.random.default_rng(0).uniform(-1, 1, (20, 2))
    observed = {"x": x, "a": first(x, [0.3, -0.6]), "b": second(x, [0.7])}
    assert_allclose(hierarchy.contexts(observed)["one"].coordinates, [0.3, -0.6])
    hit = pickle.loads(pickle.dumps(hierarchy)).adapt(observed).complete({"x": points})
    assert_allclose(hit["a"], first(points, [0.3, -0.6]), atol=1e-9)
    assert_allclose(hit["b"], second(points, [0.7]), atol=1e-9)


def test_several_observations_give_the_least_squares_context(hierarchy):
    random = np.random.default_rng(1)
    x = random.uniform(-1, 1, (9, 2))
    seen = first(x, [0.3, -0.6]) + random.normal(0, 0.05, x.shape)
    design = np.column_stack([x.ravel(), (x[:, ::-1] ** 2).ravel()])
    expected = np.linalg.lstsq(design, (seen - 2 * x).ravel())[0]
    assert_allclose(hierarchy.contexts({"x": x, "a": seen})["one"].coordinates, expected)


def test_an_unobserved_factor_keeps_its_weights(hierarchy):
    adapted = hierarchy.adapt({"x": [0.8, -0.5], "a": [1.9, -1.0], "b": [np.nan]})
    assert_array_equal(adapted.weights["b"], hierarchy.base.weights["b"])
    assert not np.allclose(adapted.weights["a"], hierarchy.base.weights["a"])


@pytest.mark.parametrize(
    ("observed", "message"),
    [
        ({"x": [0, 0], "a": [0, 0]}, "do not settle the context of 'one'"),
        ({"x": [0.5, 0.5]}, "Nothing to adapt to"),
        ({}, "Nothing to adapt to"),
        ({"x": [np.nan, 0], "b": [1]}, "do not say where"),
        ({"x": [0, 0], "c": [1]}, "Unknown variable 'c'"),
    ],
)
def test_observations_that_settle_nothing_are_refused(hierarchy, observed, message):
    with pytest.raises(InputError, match=message):
        hierarchy.adapt(observed)


def test_a_variable_has_one_owner(hierarchy):
    with pytest.raises(InputError, match="both own 'a'"):
        Hierarchy(hierarchy.base, {**hierarchy.factors, "again": hierarchy.factors["one"]})


def test_prototypes_may_be_nested_like_the_lattice():
    contexts = Lattice.regular((2, 3))
    nested = [[PSOM(SKILL, {"a": first(SKILL.grid(), c)}) for c in row] for row in contexts.grid()]
    assert_array_equal(
        Factor.invest(contexts, nested, ["a"]).meta.weights["a"],
        invest("a", first, contexts).meta.weights["a"],
    )
    for wrong in list(zip(*nested, strict=True)), [nested[0], nested[1][:2]]:
        with pytest.raises(InputError, match="nested like it"):
            Factor.invest(contexts, wrong, ["a"])


def test_a_context_outside_its_lattice_is_flagged_on_every_match(hierarchy):
    def adapted(context, **options):
        x = np.array([0.8, -0.5])
        return hierarchy.adapt({"x": x, "a": first(x, [context, 0])}, **options)

    query = {"x": [0.1, 0.2]}
    assert adapted(1.01).complete(query).inside
    outside = pickle.loads(pickle.dumps(adapted(1.5)))
    assert outside.extrapolated == ("a",)
    assert not outside.complete(query).inside and not outside.matches(query).inside.any()
    assert not outside.replace({"c": SKILL.grid()}).complete(query).inside
    assert outside.replace({"a": SKILL.grid()}).complete(query).inside
    with pytest.raises(InputError, match=r"'one' at \[-16.0, .*far outside.*reach=8"):
        adapted(-16)
    assert not adapted(-16, reach=8).complete(query).inside
