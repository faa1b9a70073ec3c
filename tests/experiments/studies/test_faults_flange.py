import numpy as np
import pytest

from psom import rig
from psom.experiments.studies.faults import study
from psom.experiments.studies.faults_flange import FLANGE_FAULTS, FLANGE_RIGS
from psom.experiments.studies.faults_rigs import stream

MISTAKES = {
    "w first": "qw,qx,qy,qz",
    "Euler order": "--rotation xyz",
    "inverted poses": "inverted",
    "fixed and wrist swapped": "--wrist",
    "board in other units": "units",
    "paired wrongly": "out of step",
}


@pytest.mark.parametrize("name", FLANGE_RIGS)
def test_cameras_set_down_anywhere_are_restored_as_promised(name):
    cells = study([name], ["none", "unmoved, one look", "anywhere, three looks"], [0], 1)
    for cell in cells.values():
        assert (cell.silently_wrong, cell.false_alarms, cell.refused) == (0, 0, 0)
    assert 0.6 < cells[name, "none"].expected_over_real < 1.6


@pytest.mark.parametrize("name", ["board, two", "board, wrist"])
def test_each_classic_mistake_is_refused_with_its_cause(name):
    for (_, fault), cell in study([name], MISTAKES, [0], 1).items():
        assert cell.refused == 1
        assert MISTAKES[fault] in cell.outcomes[0].doubt


def test_no_moved_or_exchanged_target_passes_unseen():
    faults = [
        fault for fault in FLANGE_FAULTS if fault.startswith(("remounted", "target", "a tag"))
    ]
    cells = study(["board, two"], faults, [0], 3)
    silent = [fault for (_, fault), cell in cells.items() if cell.silently_wrong]
    assert silent == []
    assert sum(cell.doubted for (_, fault), cell in cells.items() if "three" in fault) <= 2


def test_a_slip_that_one_look_cannot_rule_out_counts_in_the_expected_error():
    (cell,) = study(["board, two"], ["slipped, one knocked, one look"], [1], 25).values()
    assert cell.silently_wrong == 0
    assert cell.doubted < cell.runs / 2
    assert 0.8 < cell.expected_over_real < 1.5


def test_half_a_board_leaves_a_pose_that_may_be_unlucky_and_the_expected_error_says_so():
    (cell,) = study(["board, mixed"], ["half-hidden look"], [2, 4], 25).values()
    assert max(cell.silently_wrong, cell.false_alarms) <= 0.02 * cell.runs
    assert cell.expected_over_real < 1.3


def test_a_lone_camera_that_projects_5_px_off_is_caught(monkeypatch):
    project = rig.project

    def shifted(model, rows):
        found = project(model, rows)
        return found._replace(pixels={name: px + 5 for name, px in found.pixels.items()})

    monkeypatch.setattr(rig, "project", shifted)
    assert study(["board, wrist"], ["none"], [0], 1)["board, wrist", "none"].silently_wrong == 1


@pytest.mark.parametrize("name", [name for name, f in FLANGE_FAULTS.items() if not f.looks])
def test_each_fault_changes_what_fit_is_given(name):
    def given(fault):
        bench = FLANGE_RIGS["board, two"].record(FLANGE_FAULTS[fault], stream(0))
        rows = bench.recording
        parts = rows.position_mm, 100 * rows.orientation, rows.point_mm, *rows.pixels.values()
        return np.nan_to_num(np.hstack(parts)), bench.wrist

    (clean, no_wrist), (spoilt, wrist) = given("none"), given(name)
    assert (np.abs(spoilt - clean).max() > 5 or wrist != no_wrist) == (name != "none")
