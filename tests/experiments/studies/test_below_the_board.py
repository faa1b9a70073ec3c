import numpy as np

from psom.experiments.studies.below_the_board import ARMS, Outcome, outcome


def test_a_stock_arm_finds_parts_as_the_exported_cameras_do_and_foresees_its_miss():
    mean = Outcome(*np.mean([outcome(ARMS["stock URDF"], True, seed) for seed in range(4)], axis=0))
    assert mean.located_mm < 1.1 * mean.exported_mm
    assert 0.67 < mean.expected_mm / mean.located_mm < 2
