from psom.experiments.studies.adaptation import CELLS, figures, outcomes


def test_geometric_closes_the_gap_with_distortion_and_robot_error():
    results = outcomes(CELLS["distortion"] | CELLS["robot error"], seed=0, setups=25)
    figure = figures([results])
    assert figure["`geometric` 1 / limit"] < 1.05
    assert figure["`geometric` 1 / `meta` 1"] < 0.8
    assert figure["`geometric` 4 after a bump / `direct`"] < 1
    assert figure["Pixels to joints, dense lattice, mm"] < 1.05 * figure["`geometric`, 1, mm"]
    assert figure["Wrong and silent, bump, 1 observation, %"] < 10
    assert figure["Points dropped"] == 0
