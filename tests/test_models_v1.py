"""Files of format version 1 must open in every later release. Never remake them."""

from pathlib import Path

import numpy as np
import pytest

from psom import load, rig

FOLDER = Path(__file__).with_name("models_v1")


def assert_locates_the_test_points(calibration):
    test = rig.read_recording(FOLDER / "test_points.csv")
    found = rig.locate(calibration, test.pixels)
    assert not calibration.doubts and 1 < calibration.expected_mm < 4
    assert np.linalg.norm(found.position_mm - test.position_mm, axis=1).mean() < 4
    assert np.abs(found.joints_deg - test.joints_deg).mean() < 1


def test_a_psom_keeps_its_lattice_and_polynomial():
    skill = load(FOLDER / "psom.npz")
    assert (skill.lattice.shape, skill.lattice.window) == ((5, 3), (4, 3))
    assert skill.lattice.bounds.tolist() == [[0, 10], [-3, 7]]
    assert skill.evaluate([2, 5])["product"] == pytest.approx([2**3 * 5])


def test_a_hierarchy_adapts():
    adapted = load(FOLDER / "hierarchy.npz").adapt({"x": [0.5], "y": [3 * 0.5**2]})
    assert adapted.evaluate([-0.8])["y"] == pytest.approx([3 * 0.8**2])


@pytest.mark.parametrize("name", ["calibration_single", "calibration_adapted"])
def test_a_calibration_locates(name):
    calibration = load(FOLDER / f"{name}.npz")
    assert set(calibration.cameras) == {"left", "right"}
    assert_locates_the_test_points(calibration)


def test_both_kinds_of_investment_adapt():
    meta = load(FOLDER / "investment_meta.npz")
    geometric = load(FOLDER / "calibration_adapted.npz").investment
    assert (meta.method, geometric.method) == ("meta", "geometric")
    for investment in meta, geometric:
        assert investment.keep["left"].landmark_mm == pytest.approx([725, 0, 572], abs=5)
        seen = rig.read_recording(FOLDER / "reference_point.csv")
        assert_locates_the_test_points(rig.adapt(investment, seen, aimed=True))
