import numpy as np
import pytest
from numpy.testing import assert_allclose

from psom import PSOM, Lattice
from psom.experiments.benchmark.peers import spline_through


def spiral(s):
    return (2 + s) * np.concatenate([np.cos(7 * s), np.sin(7 * s)], axis=-1)


@pytest.mark.parametrize("count", [1, 1000])
def test_a_spiral_does_not_trap_the_search_on_another_turn(count):
    lattice, points = Lattice.chebyshev((19,)), np.random.default_rng(0).uniform(-1, 1, (count, 1))
    skill = PSOM(lattice, {"x": spiral(lattice.grid())})
    assert_allclose(skill.complete({"x": spiral(points)}).coordinates, points, atol=1e-4)


@pytest.mark.parametrize(
    ("shape", "size"), [((7,), 2), ((12,), 3), ((3, 3), 3), ((5, 5), 3), ((3, 3, 3), 4)]
)
@pytest.mark.parametrize("noise", [0, 0.1])
def test_on_crumpled_maps_no_point_of_a_fine_grid_is_nearer(shape, size, noise):
    random, lattice = np.random.default_rng(size), Lattice.chebyshev(shape)
    fine = Lattice.regular((round(20_000 ** (1 / len(shape))),) * len(shape), window=2).grid()
    for _ in range(4):
        weights = random.normal(size=(*shape, size))
        spline = spline_through(lattice, weights)
        queries = spline(random.uniform(-1, 1, (100, len(shape))))
        queries += random.normal(0, noise, queries.shape)
        hit = PSOM(lattice, {"x": weights}).complete({"x": queries})
        samples = spline(fine).reshape(-1, size)
        nearest = np.array([np.linalg.norm(samples - x, axis=1).min() for x in queries])
        assert hit.converged.all()
        assert (hit.residual <= (nearest if noise else 0) + 1e-7).all()


def test_a_map_too_crumpled_to_search_through_says_so():
    random, lattice = np.random.default_rng(0), Lattice.regular((9, 9))
    skill = PSOM(lattice, {"x": random.normal(size=(9, 9, 3))})
    hit = skill.complete(skill.evaluate(random.uniform(-1, 1, (500, 2))))
    trapped = hit.residual > 1e-6
    assert 0 < trapped.mean() < 0.1
    assert np.array_equal(hit.ambiguous, trapped)


def test_two_exact_solutions_are_flagged_and_listed():
    lattice = Lattice.regular((3,))
    skill = PSOM(lattice, {"square": lattice.grid() ** 2})
    hit = skill.complete({"square": [0.25]})
    assert hit.converged and hit.ambiguous and abs(hit.coordinates[0]) == pytest.approx(0.5)
    assert_allclose(np.sort(skill.matches({"square": [0.25]}).coordinates[:, 0]), [-0.5, 0.5])
    assert skill.complete({"square": [0.25]}, start=[-0.9]).coordinates == pytest.approx([-0.5])


def test_a_solution_inside_beats_an_equal_one_outside():
    lattice = Lattice.regular((3,))
    hit = PSOM(lattice, {"x": (lattice.grid() - 0.8) ** 2}).complete({"x": [0.09]})
    assert hit.coordinates == pytest.approx([0.5]) and hit.inside and not hit.ambiguous


def test_a_query_beyond_a_fold_ends_on_the_fold_with_its_residual():
    lattice = Lattice.regular((3,))
    skill = PSOM(lattice, {"x": (lattice.grid() - 0.2) ** 2})
    hit = skill.complete({"x": [-0.5]})
    assert hit.converged and hit.residual == pytest.approx(0.5)
    assert hit.coordinates == pytest.approx([0.2], abs=1e-5)
    assert skill.matches({"x": [-0.5]})["x"][0] == pytest.approx([0], abs=1e-9)
