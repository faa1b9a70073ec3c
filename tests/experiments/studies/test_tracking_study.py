import numpy as np
import pytest

from psom.experiments.studies.tracking import CASES, tracked


@pytest.mark.parametrize("rig", ["light on flange", "board, two", "board, wrist"])
def test_jitter_is_no_move_before_it_has_been_learned(rig):
    run = tracked(rig, CASES["8 ms of jitter"], 0)
    assert run.moves == 0 and run.ok_share > 0.95 and run.lag_error_ms < 2


@pytest.mark.parametrize(
    ("rig", "case"),
    [
        ("light on flange", "the target slips"),
        ("board, two", "both at once"),
        ("board, two", "the target creeps"),
    ],
)
def test_no_frame_is_ok_and_wrong_while_the_target_moves(rig, case):
    run = tracked(rig, CASES[case], 0)
    assert run.wrong == 0 and run.scored > 45 and run.ends_ok


@pytest.mark.parametrize(
    ("rig", "case", "seed"),
    [
        ("pose sensor", "both at once", 9),
        ("pose sensor", "both at once", 14),
        ("light on flange", "the target creeps", 6),
        ("pose sensor", "both at once", 34),
    ],
    ids=["placed together", "a likely slip", "a review that clears nothing", "a short review"],
)
def test_what_is_not_known_of_the_target_counts_in_the_expected_error(rig, case, seed):
    run = tracked(rig, CASES[case], seed)
    assert run.wrong == 0 and run.scored > 45 and run.expected_over_real < 1.5


def test_a_knock_is_timed_and_drift_hardly_raises_the_expected_error():
    knocked = tracked("board, two", CASES["a knock"], 0)
    assert knocked.noticed_frames <= 3 and knocked.repaired_s < 1
    drifting = tracked("board, two", CASES["the cameras drift"], 0)
    assert np.isnan(drifting.noticed_frames) and 0.8 < drifting.expected_over_real < 1.25
