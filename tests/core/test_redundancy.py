import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize

from psom import PSOM, InputError, Lattice


@pytest.fixture(scope="module")
def planar_arm():
    lattice = Lattice.chebyshev((7, 7, 7)).scaled([-1, 0.2, 0.2], [1, 1.6, 1.6])
    angles = np.cumsum(lattice.grid(), axis=-1)
    tip = 100 * np.stack([np.cos(angles).sum(axis=-1), np.sin(angles).sum(axis=-1)], axis=-1)
    return PSOM(lattice, {"joints": lattice.grid(), "tip": tip})


def test_the_goal_picks_the_nearest_posture_that_reaches_the_target(planar_arm):
    random = np.random.default_rng(0)
    postures = random.uniform([-0.5, 0.6, 0.6], [0.5, 1.2, 1.2], (2, 6, 3))
    targets = planar_arm.evaluate(postures[0])["tip"]
    hit = planar_arm.complete({"tip": targets}, near={"joints": postures[1]})
    assert hit.converged.all() and (hit.residual < 1e-5).all()
    assert_allclose(hit["tip"], targets, atol=1e-5)
    for start, goal, target, found in zip(*postures, targets, hit["joints"], strict=True):
        expected = minimize(
            lambda q, goal=goal: ((q - goal) ** 2).sum(),
            start,
            constraints={
                "type": "eq",
                "fun": lambda q, x=target: planar_arm.evaluate(q)["tip"] - x,
            },
            tol=1e-12,
        )
        assert_allclose(found, expected.x, atol=1e-5)


def test_sigma_makes_one_joint_stiffer(planar_arm):
    known, posture = {"tip": [150, 170]}, {"joints": [0.3, 0.7, 1.0]}
    even = planar_arm.complete(known, near=posture)["joints"]
    stiff = planar_arm.complete(known, near=posture, sigma={"joints": [0.001, 1, 1]})["joints"]
    assert abs(stiff[0] - 0.3) < 1e-3 < abs(even[0] - 0.3)


def test_the_goal_never_overrules_the_inputs(planar_arm):
    hit = planar_arm.complete({"joints": [0.1, 0.9, 1.0]}, near={"tip": [0, 0]})
    assert_allclose(hit["joints"], [0.1, 0.9, 1.0], atol=1e-6)


def test_the_goal_alone_answers_no_query(planar_arm):
    hit = planar_arm.complete({"tip": [np.nan, np.nan]}, near={"joints": [0, 1, 1]})
    assert not hit.converged and np.isnan(hit["joints"]).all()
    with pytest.raises(InputError, match="both"):
        planar_arm.complete({"tip": [1, 1]}, near={"tip": [1, 1]})
