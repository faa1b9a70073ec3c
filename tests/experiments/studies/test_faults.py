from dataclasses import replace

import numpy as np
import pytest

from psom import rig
from psom.errors import InputError
from psom.experiments.studies.faults import FITS, Cell, Outcome, followed_up, study, table
from psom.experiments.studies.faults_list import FAULTS
from psom.experiments.studies.faults_rigs import RIGS, stream
from psom.experiments.studies.faults_world import bought

RUNS = [
    Outcome(1.0, 1.0),
    Outcome(2.5, 1.0),
    Outcome(2.6, 1.0),
    Outcome(9.0, 1.0, "adapt"),
    Outcome(1.0, 1.0, "locate"),
    Outcome(raised_by="fit", refused=True),
]


def test_runs_are_counted_by_what_was_true_and_what_was_said():
    cell = Cell(RUNS, harmless=False)
    assert (cell.runs, cell.silently_wrong, cell.doubted, cell.refused) == (6, 1, 2, 1)
    assert cell.expected_over_real == pytest.approx(3 / 6.1)
    assert (cell.false_alarms, Cell(RUNS, harmless=True).false_alarms) == (0, 2)
    assert Cell([Outcome(1.0, np.nan)], harmless=True).silently_wrong == 1


def test_only_combinations_with_a_failure_get_further_runs():
    cells = {("two, one", "none"): Cell(RUNS, True), ("two, one", "blanks"): Cell(RUNS[:2], True)}
    assert [cell.runs for cell in followed_up(cells, [0]).values()] == [len(RUNS) + FITS, 2]
    assert followed_up(cells, [0], over=0.5) == cells


@pytest.mark.parametrize("name", RIGS)
def test_at_most_2_percent_are_silently_wrong_or_false_alarms(name):
    """The faults whose runs share one fit, and two of each fault that needs a fit of its own."""
    shared = [each for each in FAULTS if RIGS[name].adapts(FAULTS[each])]
    shared = [each for each in shared if each == "none" or FAULTS[each].after_recording]
    shared.remove("always by eye")
    cells = study([name], shared, [0], 10)
    if name.endswith("one"):
        cells |= study([name], ["none", "bump late in recording", "fisheye lens"], [0], 2)
    runs = sum(cell.runs for cell in cells.values())
    assert sum(cell.silently_wrong for cell in cells.values()) <= 0.02 * runs
    assert max(cell.silently_wrong for cell in cells.values()) <= 1
    assert not any(cell.false_alarms for cell in cells.values())
    assert 0.6 < cells[name, "none"].expected_over_real < 1.6


def test_a_harmless_move_that_four_points_only_hint_at_is_no_doubt():
    """In the last run, a move after the first point is just the likeliest explanation."""
    (cell,) = study(["depth, one"], ["always by eye"], [16], 7).values()
    assert (cell.doubted, cell.silently_wrong) == (0, 0)


def test_a_locate_that_is_20_mm_off_is_caught(monkeypatch):
    arguments = ["two, one"], ["none"], [0], 3
    assert study(*arguments)["two, one", "none"].silently_wrong == 0
    locate = rig.locate

    def shifted(model, pixels):
        return locate(model, pixels)._replace(position_mm=locate(model, pixels).position_mm + 20)

    monkeypatch.setattr(rig, "locate", shifted)
    assert table(study(*arguments))[1][:6] == ["two, one", "none", "3", "3", "0", "0"]


def test_a_refusal_is_a_doubt(monkeypatch):
    def refuse(recording, wrist):
        raise InputError("No.")

    monkeypatch.setattr(rig, "fit", refuse)
    cells = study(["plane, several"], ["none", "lost frames"], [0], 2)
    counts = [(cell.refused, cell.silently_wrong, cell.false_alarms) for cell in cells.values()]
    assert counts == [(2, 0, 2), (2, 0, 0)]


@pytest.mark.parametrize("name", [name for name in FAULTS if not FAULTS[name].after_recording])
def test_each_fault_of_a_recording_changes_it(name):
    clean, spoilt = (
        RIGS["two, one"].record(FAULTS[each], stream(0)).recording for each in ("none", name)
    )
    change_px = np.hstack([spoilt.pixels[c] - clean.pixels[c] for c in clean.cameras])
    same_positions = np.array_equal(spoilt.position_mm, clean.position_mm)
    assert (not (same_positions and np.all(np.abs(change_px) < 3))) == (name != "none")


@pytest.mark.parametrize("lens", ["ordinary", "fisheye", "rational"])
def test_the_lenses_agree_with_opencv(lens):
    cv2 = pytest.importorskip("cv2")
    random = stream(lens)
    camera = replace(bought(lens, 450, False, random), focal_px=450, principal_px=[640, 480])
    camera = camera.aimed(np.array([900.0, 300, 400]), np.zeros(3))
    points_mm = random.uniform(-400, 400, (50, 1, 3))
    world2cam = camera.cam2world.inv()
    pose = world2cam.as_rotvec(), -world2cam.apply(camera.centre_mm)
    matrix = np.array([[450.0, 0, 640], [0, 450, 480], [0, 0, 1]])
    project, coefficients = {
        "ordinary": (cv2.projectPoints, [-0.12, 0.03, 0, 0]),
        "fisheye": (cv2.fisheye.projectPoints, [-0.02, 0, 0, 0]),
        "rational": (cv2.projectPoints, [0.6, 0.02, 0, 0, 0, 0.95, 0.14, 0]),
    }[lens]
    expected = project(points_mm, *pose, matrix, np.array(coefficients, dtype=float))[0]
    assert np.allclose(camera.pixels(points_mm[:, 0]), expected[:, 0])


def test_a_nudge_over_a_plane_does_not_slide_the_camera_against_its_lens():
    """One plane leaves the camera's tilt open by some degrees, against its principal point."""
    cells = study(["plane, one"], ["none", "aim 0.1°"], [3, 7, 9], 6)
    assert cells["plane, one", "aim 0.1°"].error_mm < 1.4 * cells["plane, one", "none"].error_mm
