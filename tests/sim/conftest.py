import numpy as np
import pytest

from psom.sim.settings import load_cell
from psom.sim.simulation import Simulation


@pytest.fixture(scope="session")
def simulate():
    """A simulation with analytic pixels, unless the overrides say otherwise."""

    def make(overrides=None, seed=0, processes=1):
        cell = load_cell().with_overrides({"detection.source": "analytic"} | (overrides or {}))
        return Simulation(cell, seed, processes)

    return make


@pytest.fixture(scope="session")
def assert_same_pose():
    def check(pose, matrix):
        np.testing.assert_allclose(pose.rotation, matrix[..., :3, :3], atol=1e-6)
        np.testing.assert_allclose(pose.translation_mm, matrix[..., :3, 3], atol=1e-6)

    return check
