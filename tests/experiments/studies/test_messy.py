from psom.experiments.studies.messy import outcome


def test_a_messy_recording_costs_little_and_its_outliers_are_named():
    found = outcome({}, seed=0, setups=20)
    assert found.messy_mm < 1.05 * found.clean_mm
    assert found.messy_mm < 1.15 * found.direct_mm
    assert found.found == found.outliers > 0
    assert found.blamed == 0
