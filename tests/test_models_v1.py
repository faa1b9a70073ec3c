"""Files of format version 1 must open in every later release. Never remake them."""

from pathlib import Path

import numpy as np
import pytest

from psom import load, rig, save

FOLDER = Path(__file__).with_name("models_v1")
# The first two test points, as psom 0.1.0 locates them.
LOCATED_BY_THE_RELEASE = {
    "calibration_single": [[814.66135, -18.93909, 683.00183], [719.2422, 62.7637, 728.34658]],
    "calibration_adapted": [[814.97942, -18.41218, 682.9514], [718.90402, 62.44607, 728.20468]],
}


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


def test_an_investment_wants_one_more_point_for_a_checked_result():
    meta = load(FOLDER / "investment_meta.npz")
    assert (meta.observations_if_aimed, meta.observations_needed) == (1, 2)
    assert rig.adapt(meta, rig.read_recording(FOLDER / "reference_point.csv")).doubts


@pytest.mark.parametrize("name", LOCATED_BY_THE_RELEASE)
def test_a_calibration_locates_as_before_and_adapts_again_in_either_version(name, tmp_path):
    test = rig.read_recording(FOLDER / "test_points.csv")
    save(load(FOLDER / f"{name}.npz"), tmp_path / "again.npz")
    for calibration in map(load, (FOLDER / f"{name}.npz", tmp_path / "again.npz")):
        by_psom_mm = calibration.complete(test.pixels, "position", calibration.sigma)["position"]
        np.testing.assert_allclose(by_psom_mm[:2], LOCATED_BY_THE_RELEASE[name], atol=1e-4)
        by_cameras_mm = rig.locate(calibration, test.pixels).position_mm
        np.testing.assert_allclose(by_cameras_mm, by_psom_mm, atol=0.02)
        nudged = test.replace(pixels={**test.pixels, "left": test.pixels["left"] + [4, -3]})
        restored = rig.adapt(calibration, nudged, target_untouched=True)
        assert not rig.check(calibration, nudged, 3).passed
        assert not restored.doubts and rig.check(restored, nudged, 3).moved == ()
