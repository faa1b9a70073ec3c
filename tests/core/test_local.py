import numpy as np
import pytest
from numpy.testing import assert_allclose

from psom import PSOM, Lattice
from psom.experiments.benchmark.peers import curved_map, spline_through


def wavy(shape, window, size=3):
    lattice = Lattice.regular(shape, window)
    return PSOM(lattice, {"x": curved_map(lattice.grid(), size, np.random.default_rng(0), 0.25)})


@pytest.mark.parametrize("window", [2, 3, 4, (2, 5)])
def test_a_local_psom_is_the_psom_of_the_nearest_sub_grid(window):
    skill = wavy((9, 7), window)
    for point in np.random.default_rng(1).uniform(-1.2, 1.2, (30, 2)):
        picks = [
            np.sort(np.argsort(np.abs(nodes - s))[:width])
            for nodes, s, width in zip(
                skill.lattice.nodes, point, skill.lattice.window, strict=True
            )
        ]
        part = Lattice(
            [nodes[pick] for nodes, pick in zip(skill.lattice.nodes, picks, strict=True)]
        )
        spline = spline_through(part, skill.weights["x"][np.ix_(*picks)])
        assert_allclose(skill.evaluate(point)["x"], spline(point), atol=1e-12)
        assert_allclose(skill.jacobian(point)["x"][:, 0], spline(point, nu=(1, 0)), atol=1e-11)


def largest_jump(skill):
    values = skill.evaluate(np.linspace(-1, 1, 200_001)[:, None])["x"]
    return np.abs(np.diff(values, n=2, axis=0)).max()


def test_even_windows_are_continuous_and_odd_ones_jump_by_the_interpolation_error():
    assert largest_jump(wavy((9,), 4)) < 1e-6
    coarse, fine = largest_jump(wavy((9,), 3)), largest_jump(wavy((17,), 3))
    assert coarse > 1e-5 and coarse / fine == pytest.approx(2**3, rel=0.2)


@pytest.mark.parametrize("window", [2, 3, 4])
@pytest.mark.parametrize(("shape", "size"), [((6, 6), 2), ((5, 7, 6), 4), ((40, 40, 40), 3)])
@pytest.mark.parametrize("count", [200, 2000])
def test_completion_works_on_and_beside_the_borders(shape, size, window, count):
    skill, random = wavy(shape, window, size), np.random.default_rng(2)
    halves = 2 * (np.array(shape) - 1)
    points = -1 + 2 * random.integers(0, halves, (count, len(shape))) / halves
    points += random.normal(size=points.shape) * 10.0 ** random.integers(-12, -2, points.shape)
    exact = skill.evaluate(points)
    hit = skill.complete(exact)
    assert hit.converged.all() and not hit.ambiguous.any()
    # Beside a jump, both sub-grids may hold a match; they lie as far apart as the jump is high.
    assert_allclose(hit.coordinates, points, atol=1e-6 if window != 3 else 1 / min(shape) ** 2)
    noisy = skill.complete({"x": exact["x"] + random.normal(0, 1e-3, exact["x"].shape)})
    assert noisy.converged.all()
    assert_allclose(noisy.coordinates, points, atol=0.05)
