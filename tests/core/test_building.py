import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from psom import PSOM, InputError, Lattice
from psom.core.metrics import confidence_interval, nrms

SQUARE = Lattice.regular((3, 3))


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Lattice([[0, 1], [1, 1]]), "axis 1 must be finite and increasing"),
        (lambda: Lattice([[0, np.nan]]), "finite"),
        (lambda: Lattice([]), "1 to 16 axes"),
        (lambda: Lattice.regular((3, 1)), "at least 2"),
        (lambda: Lattice.regular((10**5,) * 3), "past the limit"),
        (lambda: Lattice.regular((3,) * 15), "past the limit"),
        (lambda: Lattice.regular((100,)), "Local PSOM"),
        (lambda: Lattice.regular((5, 5), window=1), "A window is 2 or more"),
        (lambda: PSOM(SQUARE, {}), "at least one variable"),
        (lambda: PSOM(SQUARE, {"a": np.ones((3, 2))}), r"not \(3, 3, size\)"),
        (lambda: PSOM(SQUARE, {"a": np.full((3, 3, 1), np.nan)}), r"node \(0, 0\)"),
    ],
)
def test_impossible_objects_are_refused(build, message):
    with pytest.raises(InputError, match=message):
        build()


@pytest.mark.parametrize("count", [40, 500_000])
def test_fit_is_numpys_polynomial_least_squares(count):
    random = np.random.default_rng(0)
    points, samples = random.uniform(-1, 1, (count, 2)), random.normal(size=(count, 2))
    samples[::7, 0] = np.nan
    fitted = PSOM.fit(SQUARE, points, {"a": samples}).evaluate(points[:20])["a"]
    powers = np.polynomial.polynomial.polyvander2d(*points.T, [2, 2])
    for component, values in enumerate(samples.T):
        kept = np.isfinite(values)
        expected = powers[:20] @ np.linalg.lstsq(powers[kept], values[kept])[0]
        assert_allclose(fitted[:, component], expected, atol=1e-10)


def test_a_missing_node_is_refused_unless_smoothing_fills_it():
    plane = SQUARE.grid() @ [[2.0], [-1.0]]
    holed = plane.copy()
    holed[1, 2] = np.nan
    with pytest.raises(InputError, match="only 8 of the 9 nodes"):
        PSOM.fit(SQUARE, SQUARE.grid(), {"a": holed})
    filled = PSOM.fit(SQUARE, SQUARE.grid(), {"a": holed}, smoothing=0.01)
    assert_allclose(filled.weights["a"], plane, atol=1e-10)


def test_guessing_the_mean_has_an_nrms_of_one():
    truth = np.random.default_rng(0).normal(5, 3, (50, 3))
    assert nrms(np.broadcast_to(truth.mean(axis=0), truth.shape), truth) == pytest.approx(1)


def test_the_interval_is_students():
    means = [1.0, 2.5, 1.7, 3.1]
    assert_allclose(confidence_interval(means), stats.ttest_1samp(means, 0).confidence_interval())
