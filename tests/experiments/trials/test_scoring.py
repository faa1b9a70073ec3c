import numpy as np
import pytest
from scipy import stats

from psom.experiments.trials.scoring import TO_JOINTS, TO_PIXELS, score, summarise
from psom.experiments.trials.skills import ModelSkill
from psom.rig.recording import Recording
from psom.sim.settings import load_cell
from psom.sim.simulation import Simulation


@pytest.fixture(scope="module")
def simulation():
    return Simulation(load_cell().with_overrides({"detection.source": "analytic"}), 1000)


@pytest.fixture(scope="module")
def points(simulation):
    setup = simulation.home_setup()
    return simulation.observe(setup, simulation.random_points(setup, 50)).recording


def off_by(points, shift_mm, shift_px=0.0):
    pixels = {name: seen + shift_px for name, seen in points.pixels.items()}
    return ModelSkill(lambda _: points.position_mm + shift_mm, lambda _: pixels, None)


def test_a_known_shift_gives_its_length_its_parts_and_its_nrms(simulation, points):
    summary = summarise([score(off_by(points, [3, 0, -4]), points, simulation.arm)])
    centred = points.position_mm - points.position_mm.mean(axis=0)
    assert summary.mean == pytest.approx(5)
    assert summary.axes == pytest.approx((3, 0, 4))
    assert summary.nrms == pytest.approx(5 / np.sqrt((centred**2).sum(axis=1).mean()))


def test_the_pixel_error_spans_all_four_coordinates(simulation, points):
    assert score(off_by(points, 0, 1.0), points, simulation.arm, TO_PIXELS).mean == pytest.approx(2)


def test_joints_are_judged_by_where_the_arm_ends_up(simulation, points):
    class Turned:
        def joints(self, pixels):
            return points.joints_deg + np.array([1, 0, 0, 0, 0, 0])

    chords_mm = 2 * np.hypot(*points.position_mm[:, :2].T) * np.sin(np.radians(0.5))
    assert score(Turned(), points, simulation.arm, TO_JOINTS).errors == pytest.approx(chords_mm)


def test_the_interval_is_students_over_setups(simulation, points):
    shifts = [4.0, 5.0, 7.0, 5.5]
    summary = summarise([score(off_by(points, [x, 0, 0]), points, simulation.arm) for x in shifts])
    expected = stats.ttest_1samp(shifts, 0).confidence_interval()
    assert (summary.ci_low, summary.ci_high) == pytest.approx(tuple(expected))


def test_refusals_and_blanks_are_counted_apart(simulation, points):
    left = points.pixels["left"].copy()
    left[:2] = np.nan
    blanks = Recording(points.position_mm, {**points.pixels, "left": left})
    shift_mm = np.where(np.arange(50)[:, None] < 3, np.nan, [1, 0, 0])
    scores = [score(model, blanks, simulation.arm) for model in (off_by(points, shift_mm), "No.")]
    summary = summarise(scores)
    assert (summary.points, summary.dropped, summary.unanswered) == (47, 53, 49)
    assert (summary.refused, summary.first_refusal, summary.mean) == (1, "No.", pytest.approx(1))
