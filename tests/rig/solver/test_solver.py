"""The solver beside SciPy, and beside closed forms where the problem is linear."""

from dataclasses import dataclass, replace

import numpy as np
import pytest
from scipy.optimize import least_squares, minimize
from scipy.stats import multivariate_normal

from psom.rig.solver.blocks import Block, Linearisation, Rows, Scale
from psom.rig.solver.least_squares import solve
from psom.rig.solver.uncertainty import mean_length

RANDOM = np.random.default_rng(0)
GROUPS, ROWS = 30, 4
SHARED, OWN = RANDOM.normal(size=(GROUPS, ROWS, 5)), RANDOM.normal(size=(GROUPS, ROWS, 2))
MEASURED = SHARED @ RANDOM.normal(0, 2, 5) + (OWN @ RANDOM.normal(0, 0.7, (GROUPS, 2, 1)))[..., 0]
MEASURED += RANDOM.normal(0, 0.3, MEASURED.shape)
DENSE_OWN = (np.eye(GROUPS)[:, None, :, None] * OWN[:, :, None]).reshape(GROUPS * ROWS, -1)
DENSE = np.hstack([SHARED.reshape(-1, 5), DENSE_OWN])


@dataclass
class Regression:
    """measured = bent(SHARED shared) + OWN own + noise, with a row of `own` for each group."""

    measured: np.ndarray
    bend: float = 0.0

    def linearise(self, values, noises, free):
        linear, sd = SHARED @ values["shared"], noises["noise"]
        predicted = linear + self.bend * np.sin(linear) + (OWN @ values["own"][..., None])[..., 0]
        slopes = {"shared": SHARED * (1 + self.bend * np.cos(linear))[..., None], "own": OWN}
        jacobians = {name: slopes[name] / sd for name in free}
        return Linearisation.of(
            Rows((self.measured - predicted) / sd, jacobians, "noise", MEASURED.size)
        )


def solved(scales, term=Regression(MEASURED)):  # noqa: B008
    blocks = {
        "shared": Block.zero(np.ones(5), {"shared sd": np.ones(5)}),
        "own": Block(np.zeros((GROUPS, 2)), np.ones(2), {"own sd": np.ones(2)}, local=True),
    }
    scales = dict(zip(["noise", "shared sd", "own sd"], scales, strict=True))
    return solve(blocks, [term], scales, settled=1e-9, most_steps=200)


def prior_sd(shared, own):
    return np.repeat([shared, own], [5, 2 * GROUPS])


def closed_cost(noise, shared, own):
    covariance = DENSE * prior_sd(shared, own) ** 2 @ DENSE.T + noise**2 * np.eye(len(DENSE))
    density = multivariate_normal(cov=covariance).logpdf(MEASURED.ravel())
    return -2 * density - len(DENSE) * np.log(2 * np.pi)


def test_the_schur_complement_gives_the_dense_posterior():
    fit = solved(map(Scale.fixed, (0.3, 2, 0.7)))
    covariance = np.linalg.inv(DENSE.T @ DENSE / 0.3**2 + np.diag(prior_sd(2, 0.7) ** -2))
    mean = covariance @ DENSE.T @ MEASURED.ravel() / 0.3**2
    np.testing.assert_allclose(np.append(fit.values["shared"], fit.values["own"]), mean, atol=1e-8)
    np.testing.assert_allclose(fit.factor @ fit.factor.T, covariance[:5, :5], atol=1e-10)
    own = fit.locals["own"]
    follows = own.follows[0] @ fit.factor
    np.testing.assert_allclose(
        own.factor[0] @ own.factor[0].T + follows @ follows.T, covariance[5:7, 5:7], atol=1e-10
    )


@pytest.mark.parametrize("scales", [(0.3, 2, 0.7), (1, 0.1, 5)])
def test_the_evidence_is_the_marginal_likelihood(scales):
    assert solved(map(Scale.fixed, scales)).neg2_log_evidence == pytest.approx(closed_cost(*scales))


@pytest.mark.parametrize("start", [0.1, 20])
def test_the_scales_maximise_the_evidence(start):
    fit = solved([Scale(start, 1, 1e3)] * 3)
    best = minimize(lambda logs: closed_cost(*np.exp(logs)), np.zeros(3), bounds=[(-3, 3)] * 3)
    np.testing.assert_allclose(list(fit.noises.values()), np.exp(best.x), rtol=1e-3)


def test_a_nonlinear_fit_agrees_with_scipy():
    term = replace(Regression(MEASURED), bend=0.3)

    def residuals(flat):
        values = {"shared": flat[:5], "own": flat[5:].reshape(-1, 2)}
        return np.append(
            term.linearise(values, {"noise": 0.3}, ()).parts[0].residuals, flat / prior_sd(2, 0.7)
        )

    theirs = least_squares(residuals, np.zeros(DENSE.shape[1]), xtol=1e-12, ftol=1e-12)
    fit = solved(map(Scale.fixed, (0.3, 2, 0.7)), term)
    np.testing.assert_allclose(fit.values["shared"], theirs.x[:5], atol=1e-5)
    covariance = np.linalg.inv(theirs.jac.T @ theirs.jac)[:5, :5]
    np.testing.assert_allclose(fit.factor @ fit.factor.T, covariance, atol=1e-7)


@pytest.mark.parametrize("sd", [(1, 1, 1), (5, 1, 0.1), (2, 0, 0)])
def test_the_mean_length_of_a_gaussian_agrees_with_monte_carlo(sd):
    drawn = np.linalg.norm(np.random.default_rng(0).normal(0, sd, (200_000, 3)), axis=1).mean()
    assert mean_length(np.diag(np.square(sd, dtype=float))) == pytest.approx(drawn, rel=0.015)
