import os
import pickle
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import least_squares

from psom import PSOM, InputError, Lattice
from psom.experiments.benchmark.peers import curved_map, least_squares_match, spline_through

TIGHT = {"xtol": 1e-14, "ftol": 1e-14, "gtol": 1e-14, "jac": "3-point"}


@pytest.fixture(scope="module")
def skill():
    lattice, random = Lattice.regular((3, 3, 3)), np.random.default_rng(0)
    seen = curved_map(lattice.grid(), 4, random)
    return PSOM(lattice, {"place": lattice.grid(), "left": seen[..., :2], "right": seen[..., 2:]})


def seen_from(skill, count, seed=1, extent=1.0):
    points = np.random.default_rng(seed).uniform(-extent, extent, (count, 3))
    return points, skill.evaluate(points, ["left", "right"])


@pytest.mark.parametrize(
    "shape", [(2,), (19,), (19, 6), (3, 3, 3), (9, 4, 6), (3, 4, 3, 5), (3,) * 5, (3,) * 6]
)
@pytest.mark.parametrize("spare", [0, 2, 20])
def test_matches_are_those_of_least_squares(shape, spare):
    random = np.random.default_rng(sum(shape))
    nodes = [np.linspace(-1, 1, n) + random.uniform(-0.4, 0.4, n) / n for n in shape]
    lattice = Lattice(nodes)
    weights = curved_map(lattice.grid(), len(shape) + spare, random)
    spline = spline_through(lattice, weights)
    queries = spline(random.uniform(-0.8, 0.8, (300, len(shape))))
    queries += random.normal(0, 0.01, queries.shape)
    skill = PSOM(lattice, {"x": weights})
    expected = [least_squares_match(spline, lattice, weights, x, **TIGHT) for x in queries[:4]]
    for hit in skill.complete({"x": queries}), skill.complete({"x": queries[:4]}):
        assert hit.converged.all()
        assert_allclose(hit.coordinates[:4], expected, atol=1e-7)
        misses = np.linalg.norm(spline(expected) - queries[:4], axis=1)
        assert_allclose(hit.residual[:4], misses, atol=1e-9)


@given(st.integers(0, 2**32 - 1), st.sampled_from([1, 20, 400]))
def test_completion_undoes_evaluation(skill, seed, count):
    points, seen = seen_from(skill, count, seed)
    hit = skill.complete(seen)
    assert_allclose(hit["place"], points, atol=1e-8)
    assert hit.converged.all() and hit.inside.all() and not hit.ambiguous.any()


@given(st.floats(-9, 9), st.floats(-1e3, 1e3))
def test_units_and_offsets_do_not_matter(skill, exponent, offset):
    points, seen = seen_from(skill, 10)

    def moved(values):
        return {name: (values[name] + offset) * 10**exponent for name in seen}

    hit = PSOM(skill.lattice, moved(skill.weights)).complete(moved(seen))
    assert_allclose(hit.coordinates, points, atol=1e-8)


def test_sigma_weights_the_distance(skill):
    query, sigma = np.array([0.3, -0.2, 0.5, 0.1]), np.array([0.1, 2.0, 0.5, 0.5])
    weights = np.concatenate([skill.weights["left"], skill.weights["right"]], axis=-1)
    spline = spline_through(skill.lattice, weights)
    expected = least_squares(lambda s: (spline(s) - query) / sigma, np.zeros(3), **TIGHT)
    hit = skill.complete(
        {"left": query[:2], "right": query[2:]}, sigma={"left": sigma[:2], "right": 0.5}
    )
    assert_allclose(hit.coordinates, expected.x, atol=1e-7)
    assert hit.converged and hit.residual == pytest.approx(np.linalg.norm(expected.fun))


@pytest.mark.parametrize("count", [5, 500])
def test_missing_components_are_ignored_until_too_few_are_left(skill, count):
    points, seen = seen_from(skill, count, extent=0.7)
    seen["left"][0, 1] = seen["left"][1] = seen["left"][2] = seen["right"][2] = np.nan
    seen["right"][3, 0] = np.inf
    hit = skill.complete(seen)
    assert hit.converged[:5].tolist() == [True, False, False, False, True]
    assert_allclose(hit["place"][[0, 4]], points[[0, 4]], atol=1e-8)
    assert np.isnan(hit["place"][1:4]).all() and np.isnan(hit.residual[1:4]).all()
    assert not hit.inside[1:4].any()


def test_inputs_that_leave_freedom_give_no_plausible_number():
    lattice = Lattice.regular((3, 3))
    along = lattice.grid() @ [[0.3], [0.7]]
    hit = PSOM(lattice, {"twice": np.dstack([along, 3 * along])}).complete({"twice": [0.1, 0.3]})
    assert not hit.converged and np.isnan(hit["twice"]).all()


def test_the_search_leaves_the_lattice_and_says_so(skill):
    hit = skill.complete({"place": [[0.2, 1.0, -1.0], [0.2, 1.3, 0], [40, 0, 0]]})
    assert hit.converged.all() and hit.inside.tolist() == [True, False, False]
    assert_allclose(hit["left"], skill.evaluate(hit["place"])["left"])
    assert_allclose(hit.coordinates[2], [40, 0, 0], atol=1e-8)


def test_one_query_broadcasts_against_a_batch(skill):
    _, seen = seen_from(skill, 6)
    mixed = skill.complete({"left": seen["left"], "right": seen["right"][0]}, want="place")
    repeated = skill.complete({"left": seen["left"], "right": seen["right"][[0] * 6]})
    assert list(mixed) == ["place"]
    assert_array_equal(mixed["place"], repeated["place"])


def test_threads_do_not_change_the_answer(skill, monkeypatch):
    _, seen = seen_from(skill, 50_000)
    hits = []
    for threads in 1, 3:
        monkeypatch.setattr("psom.core.batches._thread_count", lambda count=threads: count)
        hits.append(skill.complete(seen)["place"])
    assert_array_equal(*hits)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"known": {"lfet": [0, 0]}}, "Did you mean 'left'.*place, left, right"),
        ({"known": {"left": [0, 0]}}, "Too few inputs"),
        ({"known": {}}, "Too few inputs"),
        ({"known": {"place": [0, 0]}}, r"shape \(2,\), not \(..., 3\)"),
        ({"known": {"place": ["0", "0", "0"]}}, "real numbers"),
        ({"known": {"left": np.ones((2, 2)), "right": np.ones((3, 2))}}, "do not match"),
        ({"known": {"place": [0, 0, 0]}, "want": ["joints"]}, "Unknown variable 'joints'"),
        ({"known": {"place": [0, 0, 0]}, "sigma": {"place": 0}}, "positive"),
        ({"known": {"place": [0, 0, 0]}, "sigma": {"plac": 1}}, "Unknown variable"),
    ],
)
def test_bad_queries_name_their_fault(skill, arguments, message):
    with pytest.raises(InputError, match=message):
        skill.complete(**arguments)


def test_a_psom_is_immutable_and_owns_its_weights():
    lattice = Lattice.regular((2,))
    given = lattice.grid()
    skill = PSOM(lattice, {"a": given})
    given[:] = 7
    assert pickle.loads(pickle.dumps(skill)).evaluate([0.5])["a"] == pytest.approx([0.5])
    with pytest.raises(ValueError, match="read-only"):
        skill.weights["a"][0] = 1
    with pytest.raises(AttributeError):
        skill.lattice = None


def test_the_kernel_gives_the_same_as_plain_python():
    # Interpreted, every index is checked against its array's end; compiled, none is.
    script = """
import numpy as np
from psom import PSOM, Lattice
for lattice, size in (Lattice.regular((3, 2, 3)), 4), (Lattice.regular((6, 5), 3), 20):
    weights = np.sin(lattice.grid() @ np.cos(np.arange(lattice.ndim * size).reshape(-1, size) ** 2))
    skill, points = PSOM(lattice, {"x": weights}), 0.9 * lattice.grid().reshape(-1, lattice.ndim)
    print(*skill.complete(skill.evaluate(points))["x"].flat, *skill.jacobian(points)["x"].ravel())
"""
    outputs = [
        subprocess.check_output(
            [sys.executable, "-W", "ignore", "-c", script],
            env=os.environ | {"NUMBA_DISABLE_JIT": flag},
        )
        for flag in "01"
    ]
    assert_allclose(*(np.array(output.split(), dtype=float) for output in outputs), atol=1e-9)
