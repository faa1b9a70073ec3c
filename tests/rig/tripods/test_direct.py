import numpy as np
import pytest
from made_up_rigs import Rig, changed, grid_mm, scattered_mm

from psom.rig.geometry.workspace import find_grid
from psom.rig.tripods.direct import direct


def mean_error_mm(skill, rig):
    test = rig.record(scattered_mm(300, seed=5), seed=6)
    return np.linalg.norm(skill.complete(test.pixels)["position"] - test.position_mm, axis=1).mean()


def test_on_a_full_grid_the_weights_are_the_observations():
    recording = Rig().record(grid_mm())
    skill = direct(recording[np.random.default_rng(0).permutation(27)])
    np.testing.assert_array_equal(skill.weights["left"].reshape(-1, 2), recording.pixels["left"])
    np.testing.assert_array_equal(skill.weights["joints"].reshape(27, -1), recording.joints_deg)


@pytest.mark.parametrize(
    "positions",
    [
        grid_mm()[1:-1],
        grid_mm() + np.random.default_rng(0).normal(0, 5, (27, 3)),
        scattered_mm(40),
    ],
    ids=["missing corners", "off the grid", "scattered"],
)
def test_imperfect_grids_cost_little(positions):
    rig = Rig()
    full = mean_error_mm(direct(rig.record(grid_mm())), rig)
    assert mean_error_mm(direct(rig.record(positions)), rig) < 1.15 * full


def test_a_blank_is_filled_and_the_other_weights_stay():
    recording = Rig().record(grid_mm())
    left = recording.pixels["left"].copy()
    left[0] = np.nan
    weights = direct(changed(recording, left=left)).weights["left"].reshape(-1, 2)
    np.testing.assert_allclose(weights[1:], left[1:])
    np.testing.assert_allclose(weights[0], recording.pixels["left"][0], atol=2)


def test_the_window_makes_a_local_psom():
    recording = Rig().record(grid_mm((6, 6, 6)))
    skill = direct(recording, find_grid(recording.position_mm, window=3))
    assert skill.lattice.window == (3, 3, 3)
    assert mean_error_mm(skill, Rig()) < 2
