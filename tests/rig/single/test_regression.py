"""The regression behind the regularised fit, against slower ways to get the same numbers."""

import numpy as np
import pytest
from made_up_rigs import Rig, camera_at, grid_mm, scattered_mm
from scipy.optimize import approx_fprime
from scipy.stats import multivariate_normal

from psom.rig.robot_grid import find_grid
from psom.rig.single.cameras import fit_camera
from psom.rig.single.correction import fit_correction
from psom.rig.single.departures import OWN, PINHOLE, Departures
from psom.rig.single.evidence import STARTS, Ridge

CAMERA = camera_at(20, distance_mm=700, k1=-0.25)


def ridge_and_rows(kinds):
    random = np.random.default_rng(0)
    design, values = random.normal(size=(40, len(kinds))), random.normal(size=40)
    orders = np.where(kinds == PINHOLE, 0, np.arange(len(kinds)) % 3).astype(float)
    return (
        Ridge(design.T @ design, design.T @ values, values @ values, 40, kinds, orders),
        design,
        values,
    )


def test_the_gradient_is_that_of_the_cost():
    ridge, *_ = ridge_and_rows(np.arange(17) % (PINHOLE + 1))
    numeric = approx_fprime(STARTS[1], lambda strengths: ridge.cost(strengths)[0], 1e-6)
    np.testing.assert_allclose(ridge.cost(STARTS[1])[1], numeric, atol=1e-3)


def test_the_cost_is_the_rows_joint_density():
    ridge, design, values = ridge_and_rows(np.full(9, OWN))

    def gap(log_amplitude):
        strengths = STARTS[0] + log_amplitude * (np.arange(len(STARTS[0])) == OWN)
        spreads = np.exp(log_amplitude) * 0.3**ridge.orders
        shape = np.eye(40) + design * spreads**2 @ design.T
        variance = values @ np.linalg.solve(shape, values) / 40
        return ridge.cost(strengths)[0] + multivariate_normal(cov=variance * shape).logpdf(values)

    # Opposite logs are equally probable beforehand, so only a constant is left.
    assert gap(1.5) == pytest.approx(gap(-1.5), abs=1e-5)


def test_terms_that_three_levels_cannot_show_stay_out_of_the_fit():
    position_mm = grid_mm((9, 9, 3))
    rig = Rig({"c": CAMERA}, robot_error_mm=3)
    departures = Departures({"c": CAMERA}, {"c": 2}, find_grid(position_mm), 6)
    correction = fit_correction(departures, position_mm, rig.record(position_mm).pixels["c"])
    between = Rig({"c": CAMERA}, 0, 3).record(scattered_mm(200))
    assert np.std(correction.values(between.position_mm) - between.pixels["c"]) < 0.4
    np.testing.assert_allclose(correction.noise, 0.46, rtol=0.15)


def test_a_distorted_camera_is_recovered():
    position_mm = grid_mm((5, 5, 5))
    found = fit_camera(position_mm, Rig({"c": CAMERA}, 0.05).record(position_mm).pixels["c"])
    np.testing.assert_allclose(found.centre_mm, CAMERA.centre_mm, atol=1)
    np.testing.assert_allclose(found.lens[:4], CAMERA.lens[:4], atol=1.5)
    assert found.lens.k1 == pytest.approx(-0.25, abs=0.005)
    np.testing.assert_allclose(found.world2cam @ found.world2cam.T, np.eye(3), atol=1e-12)
