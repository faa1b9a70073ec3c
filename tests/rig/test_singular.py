"""Input that makes a matrix singular to rounding gives an answer or a refusal, not a traceback."""

import numpy as np
import pytest
from board_rigs import Cell
from made_up_rigs import Rig, changed, grid_mm
from threadpoolctl import threadpool_limits
from tripod_rigs import Studio, grid_places

from psom import InputError, rig
from psom.rig.model.changes import find_move, pose_rows
from psom.rig.solver.blocks import Gaussian
from psom.rig.solver.factors import posterior_factor
from psom.rig.tripods.advice import advise, best_candidate
from psom.rig.tripods.geometric import Geometric
from psom.rig.updating.evidence import Evidence
from psom.rig.updating.looks import Looks

HUGE = 2.0**40  # Its square swallows a 1 exactly, in any order of summing.


def on_three_corners():
    """The rectangle around them reaches into the workspace."""
    return rig.invest(Studio().training(grid_places(2, 2)[:3]), "geometric", held_out=False)


@pytest.mark.parametrize("threads", [1, 2])
def test_no_advice_rests_on_a_place_inside_the_workspace(threads):
    with threadpool_limits(threads):
        model = on_three_corners()
    assert model.observations_if_aimed >= 3
    for name in model.learner.cameras:
        assert np.abs(model.learner.sensitivities(name).per_change).max() < 100


def test_advice_survives_a_point_right_before_the_lens(monkeypatch):
    learner, usual = on_three_corners().learner, Geometric.sensitivities

    def sensitivities(self, name):
        linear = usual(self, name)
        linear.per_change[0, len(self.workspace.probes) :] = HUGE
        return linear

    monkeypatch.setattr(Geometric, "sensitivities", sensitivities)
    advice = advise(learner)
    assert len(np.unique(advice.points_mm, axis=0)) >= 4
    assert np.isfinite(list(advice.tolerances.values())).all()


def test_the_best_candidate_may_see_one_direction_exactly():
    probe, weak, exact = np.eye(2), np.eye(2) / 10, np.full((2, 2), HUGE)
    assert best_candidate([np.array([probe, weak, exact])], 1, np.zeros(2, dtype=bool)) == 1


@pytest.mark.parametrize("size", [0, 1, 1000, 10**6, 10**12])
def test_the_posterior_keeps_its_prior_where_the_rows_say_nothing(size):
    factor = posterior_factor(np.array([[[3.0 * size, 4.0 * size]]]))[0]
    shrunk = size**2 / (1 + 25 * size**2)
    np.testing.assert_allclose(
        factor @ factor.T, np.eye(2) - shrunk * np.outer([3, 4], [3, 4]), atol=1e-8
    )
    assert abs(factor[1, 0]) < 1e-12 and (np.diag(factor) > 0).all()


def test_a_move_is_found_in_exact_rows_that_show_one_direction():
    jacobian = np.full((12, 1, 6), HUGE)
    move = find_move(50.0 * (np.arange(12) >= 7)[:, None], jacobian, jacobian[..., :0])
    assert (move.first, move.is_certain) == (7, True)


def test_a_view_whose_own_error_dwarfs_its_noise_still_has_rows():
    jacobian = pose_rows(np.eye(6)[None], np.full((1, 6, 1), HUGE))
    np.testing.assert_allclose(jacobian[0].T @ jacobian[0], np.eye(6) - 1 / 6, atol=1e-3)


def test_a_belief_takes_the_same_exact_reading_twice():
    belief = Gaussian({"x": np.zeros(2)}, np.eye(2))
    after, squares = belief.updated(
        HUGE * np.array([[1.0, 0], [1, 0]]), HUGE * np.array([2.0, 2]), ["x"]
    )
    np.testing.assert_allclose([*after.means["x"], squares], [2, 0, 4])


@pytest.mark.parametrize("tilt_deg", [(0, 0, 0), (0, 0, 30)])
def test_exact_points_on_a_line_leave_no_negative_variance(tilt_deg):
    cell = Cell(noise_px=0, robot_error_mm=0, tilt_deg=tilt_deg, seed=1)
    flanges = cell.poses(14)
    model = rig.fit(cell.record(flanges)).model.hand_eye
    cell.fixed = cell.anywhere()
    evidence = Evidence.of(Looks.of(model, cell.record(flanges[:1])[:5]), model.values)
    poses = [evidence.looks.pose_of(name) for name in cell.fixed]
    np.linalg.cholesky(evidence.updated(dict.fromkeys(poses)).belief.marginal(poses).covariance)
    assert all(change.turn_rad for change in evidence.camera_changes({}).values())


@pytest.mark.parametrize("spoil", [lambda pixels: 0 * pixels + 5, lambda pixels: 1e6 * pixels])
def test_looks_that_no_camera_could_take_are_solved_and_not_excused_as_noise(spoil):
    cell = Cell()
    rows = cell.record(cell.poses(12))
    model = rig.fit(rows).model.hand_eye
    rows = rows.replace(pixels={**rows.pixels, "left": spoil(rows.pixels["left"])})
    for count in (1, 2, 3, 5):
        looks = Looks.of(model, rows[: count * len(cell.points_mm)])
        fit = Evidence.of(looks, model.values).updated({looks.pose_of("left"): None})
        noisier, _ = looks.with_own_noise(fit.belief.means)
        assert max(noisier.model.noises.values()) < 1e9


def test_a_column_that_is_both_u_and_v_is_refused():
    rows = Rig().record(grid_mm())
    with pytest.raises(InputError, match="lie on one line"):
        rig.fit(changed(rows, left=rows.pixels["left"][:, [0, 0]]))


def test_a_board_whose_u_is_always_zero_is_refused():
    cell = Cell()
    rows = cell.record(cell.poses(12))
    with pytest.raises(InputError, match="pixels of 'left' lie on one line"):
        rig.fit(rows.replace(pixels={**rows.pixels, "left": rows.pixels["left"] * [0, 1]}))
