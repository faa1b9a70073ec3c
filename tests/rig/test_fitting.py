"""From a recording to a model that locates points it has not seen."""

import numpy as np
import pytest
from made_up_rigs import (
    CENTRE_MM,
    Rig,
    camera_at,
    changed,
    grid_mm,
    joints_of,
    moved_rig,
    nine_setups,
    scattered_mm,
)
from scipy.spatial.transform import Rotation

from psom import PSOM, load, save
from psom.errors import InputError
from psom.rig.fitting.pipeline import fit
from psom.rig.geometry.resection import fit_dlt, triangulate
from psom.rig.locating import locate
from psom.rig.recording import Recording
from psom.rig.tripods.direct import direct
from psom.rig.updating.adapting import adapt

POINTS_MM = scattered_mm(400, seed=9)
BENT = moved_rig((-450, 100), (-450, -200), k1=-0.25, robot_error_mm=3)
ONE = BENT.record(grid_mm())
RANDOM = np.random.default_rng(0)
LAYOUTS = {
    "grid": grid_mm(),
    "uneven": np.where(grid_mm() == CENTRE_MM, np.add(CENTRE_MM, [70, -90, 40]), grid_mm()),
    "off the grid": grid_mm() + RANDOM.normal(0, 5, (27, 3)),
    "missing nodes": np.delete(grid_mm(), [0, 7, 13, 22], axis=0),
    "scattered": scattered_mm(50),
    "visited thrice": np.tile(grid_mm(), (3, 1)),
    "home between poses": np.vstack([grid_mm(), np.tile(CENTRE_MM, (40, 1))]),
    "three planes": grid_mm((9, 9, 3)),
}


def mean_mm(found_mm, true_mm=POINTS_MM):
    return np.linalg.norm(found_mm - true_mm, axis=1).mean()


def error_mm(model, rig, points_mm=POINTS_MM):
    located = locate(model, rig.record(points_mm, seed=8).pixels)
    assert located.verdict.doubt is None
    return mean_mm(located.position_mm, points_mm)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_it_beats_the_plain_psom_and_the_dlt_and_foresees_its_error(layout):
    recording, test = BENT.record(LAYOUTS[layout]), BENT.record(POINTS_MM, seed=8)
    dlts = [fit_dlt(recording.position_mm, seen) for seen in recording.pixels.values()]
    result = fit(recording)
    error = error_mm(result.model, BENT)
    assert error < mean_mm(triangulate(dlts, list(test.pixels.values())))
    assert error < mean_mm(direct(recording).complete(test.pixels)["position"])
    assert 0.6 < result.model.expected_mm / error < 1.6
    assert (result.set_aside, result.doubts) == ((), ())


@pytest.mark.parametrize(
    ("rig", "flat", "most_mm"),
    [
        (Rig({"top": camera_at(0, height_mm=800, k1=-0.2)}), True, 2.2),
        (Rig({"deep": camera_at(0)}, depth=True), False, 1.4),
        (Rig({f"c{index}": camera_at(45 * index) for index in range(8)}), False, 0.7),
    ],
    ids=["a plane", "depth", "eight cameras"],
)
def test_other_rigs(rig, flat, most_mm):
    points_mm = np.where([False, False, flat], CENTRE_MM, POINTS_MM)
    model = fit(rig.record(grid_mm((3, 3, 1 if flat else 3)))).model
    assert error_mm(model, rig, points_mm) < most_mm


def test_the_order_of_rows_and_the_robots_frame_do_not_matter():
    turn, shift_mm = Rotation.from_rotvec([0.9, -0.4, 2.0]), np.array([-3000, 200, 900])
    moved = changed(ONE, position_mm=turn.apply(grid_mm()) + shift_mm)[RANDOM.permutation(27)]
    pixels = BENT.record(POINTS_MM).pixels
    here, there = (locate(fit(rows).model, pixels).position_mm for rows in (ONE, moved))
    assert mean_mm(there, turn.apply(here) + shift_mm) < 0.1


def test_the_model_is_a_psom_with_joints_and_survives_saving(tmp_path):
    save(fit(Rig().record(grid_mm((5, 5, 5)))).model, tmp_path / "model.npz")
    model = load(tmp_path / "model.npz")
    assert isinstance(model, PSOM)
    located = locate(model, Rig(noise_px=0).record(POINTS_MM).pixels)
    np.testing.assert_allclose(located.joints_deg, joints_of(POINTS_MM), atol=0.15)


def test_held_out_error_agrees_with_really_leaving_rows_out():
    recording = BENT.record(scattered_mm(30))
    errors_mm = [
        mean_mm(
            locate(fit(recording[np.arange(30) != row], "regularised").model, held.pixels)[0],
            held.position_mm,
        )
        for row in range(0, 30, 3)
        for held in [recording[[row]]]
    ]
    claimed_mm = fit(recording).residuals.distance_mm[::3]
    assert claimed_mm.mean() == pytest.approx(np.mean(errors_mm), rel=0.2)


def test_direct_keeps_the_observations_and_more_poses_would_help_it():
    result = fit(ONE, "direct")
    np.testing.assert_array_equal(result.model.weights["left"].reshape(-1, 2), ONE.pixels["left"])
    assert result.model.expected_mm == pytest.approx(error_mm(result.model, BENT), rel=0.25)
    assert result.more_poses_help


def test_advice_on_more_poses_comes_true():
    few, many, most = (fit(BENT.record(scattered_mm(count))) for count in (14, 300, 900))
    assert few.more_poses_help
    assert error_mm(many.model, BENT) < 0.9 * error_mm(few.model, BENT)
    assert many.more_poses_help is False
    assert error_mm(most.model, BENT) > 0.9 * error_mm(many.model, BENT)


@pytest.mark.parametrize("curvature", [0, 1e-3])
def test_a_polynomial_that_no_camera_makes_is_reproduced(curvature):
    slopes, bends = np.random.default_rng(1).normal(size=(2, 3, 4))

    def pixels(position_mm):
        offsets_mm = position_mm - CENTRE_MM
        values = offsets_mm @ slopes + curvature * offsets_mm**2 @ bends
        return {"a": values[:, :2], "b": values[:, 2:]}

    for method in ("direct", None):
        model = fit(Recording(grid_mm(), pixels(grid_mm())), method).model
        assert mean_mm(locate(model, pixels(POINTS_MM)).position_mm) < 0.01


def test_a_small_miss_is_kept_and_named_first_among_the_worst_rows():
    recording = Rig(noise_px=0.1).record(grid_mm((4, 4, 4)))
    right = recording.pixels["right"].copy()
    right[21, 0] += 2
    result = fit(changed(recording, right=right))
    assert result.set_aside == ()
    assert (result.worst_rows[0].line, result.worst_rows[0].camera) == (22, "right")


def test_cameras_side_by_side_and_a_lone_mirror_are_doubted_but_a_left_handed_frame_is_not():
    close = Rig({"a": camera_at(0), "b": camera_at(1)}).record(grid_mm())
    assert "too close together" in fit(close).doubts[0]
    assert (
        "u and v of camera 'left'" in fit(changed(ONE, left=ONE.pixels["left"][:, ::-1])).doubts[0]
    )
    left_handed = fit(changed(ONE, position_mm=grid_mm() * [1, 1, -1]))
    assert left_handed.doubts == ()
    assert "left-handed" in left_handed.notes[0]


def test_several_setups_with_an_outlier_adapt_from_one_observation():
    recording = nine_setups()
    left = recording.pixels["left"].copy()
    left[100] += 25
    result = fit(changed(recording, left=left))
    assert [entry.line for entry in result.set_aside] == [101]
    assert result.held_out_mm == min(result.scores.values())
    rig = moved_rig((150, -200), (-100, 250))
    seen = rig.record(result.model.reference_mm[None])
    assert error_mm(adapt(result.model, seen, aimed=True), rig) < 2.5


@pytest.mark.parametrize(
    ("recording", "method", "cause"),
    [
        (ONE, "meta", "needs several"),
        (nine_setups(), "direct", "needs one"),
        (ONE, "dirct", "mean"),
    ],
)
def test_a_method_that_does_not_suit_is_refused(recording, method, cause):
    with pytest.raises(InputError, match=cause):
        fit(recording, method)


@pytest.mark.parametrize("place", [(-400, 200), (0, 0), (300, -100)])
def test_exact_pixels_give_an_exact_model_and_no_alarm(place):
    exact = moved_rig(place, place, noise_px=0)
    model = fit(exact.record(grid_mm())).model
    pixels = exact.record(POINTS_MM).pixels
    assert mean_mm(locate(model, pixels).position_mm) < 0.02
    rounded = locate(model, {name: seen.round(1) for name, seen in pixels.items()})
    assert rounded.verdict.doubt is None
    assert set(rounded.status) == {"ok"}


def test_nine_points_of_a_plane_foresee_their_error_on_average():
    rig = Rig({"top": camera_at(0, height_mm=900)})
    points_mm = np.column_stack([POINTS_MM[:, :2], np.full(len(POINTS_MM), CENTRE_MM[2])])
    pixels, figures = rig.record(points_mm, 99).pixels, []
    for seed in range(25):
        model = fit(rig.record(grid_mm((3, 3, 1)), seed)).model
        errors_mm = np.linalg.norm(locate(model, pixels).position_mm - points_mm, axis=1)
        figures.append((model.expected_mm, errors_mm.mean()))
    expected_mm, error_mm = np.mean(figures, axis=0)
    assert 0.85 < expected_mm / error_mm < 1.2
