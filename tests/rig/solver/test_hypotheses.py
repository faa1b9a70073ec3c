import numpy as np
import pytest
from scipy.stats import multivariate_normal

from psom.rig.solver.hypotheses import linear_costs, linear_fits


@pytest.mark.parametrize("size", [0, 3, 12])
def test_a_cost_is_the_gaussian_evidence_of_its_design(size):
    random = np.random.default_rng(size)
    designs, measured = 5 * random.normal(size=(4, 8, size)), 10 * random.normal(size=(4, 8))
    expected = [
        -2 * multivariate_normal.logpdf(each, cov=np.eye(8) + design @ design.T)
        - 8 * np.log(2 * np.pi)
        for design, each in zip(designs, measured, strict=True)
    ]
    np.testing.assert_allclose(linear_costs(designs, measured), expected)
    np.testing.assert_allclose(linear_fits(designs, measured).costs, expected)


def test_costs_keep_their_digits_where_squaring_would_lose_them():
    random = np.random.default_rng(0)
    design = 1e8 * random.normal(size=(20, 3))
    measured = design @ random.normal(size=3) + random.normal(size=20)
    assert linear_costs(design, measured) == pytest.approx(linear_fits(design, measured).costs)
