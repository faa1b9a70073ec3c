import numpy as np
import pytest

from psom.rig.solver.factors import covariance_factor


@pytest.mark.parametrize("shape", [(5,), (32,), (151,), (3, 70)])
def test_the_factor_is_triangular_and_inverts_the_precision(shape):
    rows = np.random.default_rng(0).normal(size=(*shape[:-1], 2 * shape[-1], shape[-1]))
    factor = covariance_factor(rows.mT @ rows)
    np.testing.assert_allclose(factor, np.triu(factor), atol=1e-14)
    np.testing.assert_allclose(factor @ factor.mT, np.linalg.inv(rows.mT @ rows), atol=1e-12)
