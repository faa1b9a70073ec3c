import numpy as np
import pytest
from scipy.optimize import least_squares

from psom.errors import InputError
from psom.experiments.trials.methods import Method
from psom.experiments.trials.scoring import TO_JOINTS, TO_POSITION, UNITS, summarise
from psom.experiments.trials.skills import intersect
from psom.experiments.trials.trial import Trial
from psom.sim.settings import load_cell

EXACT = {"detection.noise_px": 0}


def trial_of(overrides=None, seed=1000):
    small = {"detection.source": "analytic", "experiment.setups": 4, "experiment.points": 30}
    return Trial(load_cell().with_overrides(small | (overrides or {})), seed)


def mean(trial, name, direction=TO_POSITION):
    summary = summarise(trial.scores(Method.named(name), direction))
    assert summary.dropped == 0, summary.first_refusal
    return summary.mean


@pytest.mark.parametrize("name", ["noise_floor", "one_observation_limit"])
def test_the_bounds_are_exact_without_noise_whatever_the_lens_and_robot(name):
    trial = trial_of(EXACT | {"cameras.k1": -0.2, "robot.error_mm": 3, "cameras.count": 3})
    assert max(mean(trial, name, direction) for direction in UNITS) < 1e-4


def test_the_limit_is_not_told_the_aim_error():
    trial = trial_of(EXACT | {"errors.new.aim_deg": 0.3})
    assert mean(trial, "noise_floor") < 1e-6 < 3 < mean(trial, "one_observation_limit")


def test_dlt_is_exact_for_a_pinhole_only():
    assert mean(trial_of(EXACT), "dlt") < 1e-5
    assert mean(trial_of(EXACT | {"cameras.k1": -0.25}), "dlt") > 0.2


@pytest.mark.parametrize("name", ["pnp_4", "pnp"])
def test_pnp_is_exact_with_the_true_lens(name):
    pytest.importorskip("cv2")
    assert mean(trial_of(EXACT | {"cameras.k1": -0.25}), name) < 1e-2


def test_intersecting_minimises_the_error_in_the_images():
    trial = trial_of({"cameras.k1": -0.25, "cameras.count": 3})
    cameras, test = trial.simulation.cameras(trial.setups[0]), trial.tests[0]
    pixels = {name: seen[:3].copy() for name, seen in test.pixels.items()}
    pixels["left"][1:] = pixels["right"][2:] = np.nan
    found_mm = intersect(cameras, pixels)
    for row in (0, 1):

        def misses(at_mm, row=row):
            return np.nan_to_num(
                [cameras[n].project(at_mm) - pixels[n][row] for n in pixels]
            ).ravel()

        assert found_mm[row] == pytest.approx(
            least_squares(misses, test.position_mm[row]).x, abs=0.02
        )
    assert np.isnan(found_mm[2]).all()


def test_baselines_get_the_rows_of_the_learner():
    trial = trial_of()
    assert trial.observations(Method("dlt", 6)) is trial.observations(Method("geometric", 6))
    assert trial.observations(Method("dlt")) is trial.observations(Method("direct"))


def test_more_observations_keep_the_earlier_ones():
    trial = trial_of({"experiment.reference_offset_mm": [100, 50, -150]})
    one, many = (trial.observations(Method("meta", count))[0] for count in (1, 60))
    assert one.position_mm.tolist() == [[825, 50, 422]]
    assert len(many) == 60
    assert (many.pixels["left"][:1] == one.pixels["left"]).all()


def test_cells_meet_the_same_draws():
    def noise(trial):
        cameras, test = trial.simulation.cameras(trial.setups[1]), trial.tests[1]
        return test.pixels["left"] - cameras["left"].project(test.position_mm)

    assert noise(trial_of()) == pytest.approx(noise(trial_of({"cameras.distance_mm": 1700})))
    assert noise(trial_of()) != pytest.approx(noise(trial_of(seed=1001)))


def test_dense_joints_cost_next_to_nothing_beyond_the_position():
    trial = trial_of()
    position_mm = mean(trial, "meta")
    assert mean(trial, "meta_dense_joints", TO_JOINTS) == pytest.approx(position_mm, abs=0.1)
    assert mean(trial, "meta", TO_JOINTS) > position_mm + 1


@pytest.mark.parametrize(
    ("change", "names", "better"),
    [
        ({"learning.skill_spacing": "chebyshev", "cameras.nodes": 4}, ["direct"], True),
        ({"learning.skill_window": 2}, ["direct", "meta"], False),
        ({"learning.meta_spacing": "chebyshev"}, ["meta"], None),
        ({"learning.meta_window": 2}, ["meta"], False),
    ],
)
def test_the_learning_settings_take_effect(change, names, better):
    plain, changed = trial_of(EXACT), trial_of(EXACT | change)
    for name in names:
        before, after = mean(plain, name), mean(changed, name)
        assert abs(after / before - 1) > 0.02
        assert better is None or (after < before) == better


def test_outliers_are_screened_out_of_what_is_learned_from():
    clean, dirty = trial_of(), trial_of({"detection.outlier_rate": 0.03})
    dirty.tests = clean.tests
    assert mean(clean, "direct") != pytest.approx(mean(dirty, "direct"))
    assert mean(dirty, "direct") < 1.3 * mean(clean, "direct")
    dirty.learner(Method("meta"))
    assert mean(dirty.varied({"detection.outlier_rate": 0}), "meta") < 1.2 * mean(clean, "meta")


def test_a_learner_that_refuses_is_counted():
    summary = summarise(trial_of({"detection.lost_rate": 1}).scores(Method("meta")))
    assert (summary.refused, summary.points, summary.dropped) == (4, 0, 120)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("metta", "Did you mean 'meta'"),
        ("dlt_5", "6 to"),
        ("meta_0", "1 to"),
        ("direct_4", "no number"),
        ("dlt_dense_joints", "dense joints"),
    ],
)
def test_a_wrong_method_name_gets_its_cause(name, cause):
    with pytest.raises(InputError, match=cause):
        Method.named(name)


def test_a_lone_camera_locates_only_with_depth():
    lone = {"cameras.count": 1, "experiment.setups": 3}
    trial = trial_of(lone | {"cameras.depth": True})
    floor, direct = (summarise(trial.scores(Method(name))) for name in ("noise_floor", "direct"))
    # The pixel's noise across the ray and the depth's along it come to about 1.2 mm.
    assert floor.coverage == 1 and 0.9 < floor.mean < direct.mean < 2
    with pytest.raises(InputError, match="lone camera"):
        trial_of(lone).scores(Method("direct"))
