"""Recordings of cells in which the board came off, and of real cameras that creep."""

import numpy as np
import pytest

from psom import rig
from psom.rig.findings import Code


@pytest.fixture
def cell(samples, run_psom, tmp_path):
    """Fits a folder's recording, and gives a function that runs a command in that folder."""

    def fitted(name, options=""):
        def run(line):
            words = [word.replace("@", f"{tmp_path}/") for word in line.split()]
            return run_psom(*words, cwd=samples / name)

        fit = run(f"fit recording.csv --lens cam=lens.yaml {options} -o @rig.npz")
        assert fit.returncode == 0, fit.stderr
        return run

    return fitted


def test_a_wrist_cameras_board_that_lies_elsewhere_takes_three_looks(cell, samples):
    run = cell("wrist-board-moved", "--wrist cam")
    one = run("adapt @rig.npz look.csv -o @one.npz")
    assert one.returncode == 1 and "--target-untouched" in one.stderr
    three = run("adapt @rig.npz looks3.csv -o @three.npz")
    assert three.returncode == 0 and "The target was moved in the room" in three.stderr
    lines = run("locate @three.npz objects.csv").stdout.splitlines()
    found_mm = np.loadtxt(lines, delimiter=",", skiprows=1, usecols=range(3))
    true_mm = np.loadtxt(samples / "wrist-board-moved/objects.csv", delimiter=",", skiprows=1)
    assert np.median(np.linalg.norm(found_mm - true_mm[:, -3:], axis=1)) < 1.5


def test_a_tag_after_a_board_is_named_as_another_target(cell):
    adapted = cell("other-target")("adapt @rig.npz tag_look.csv -o @new.npz")
    assert adapted.returncode == 1 and "another target" in adapted.stderr


def test_a_board_that_was_bolted_on_again_before_a_bumped_camera_is_a_doubt(cell):
    adapted = cell("board-bolted-on-again")("adapt @rig.npz look.csv -o @new.npz")
    assert adapted.returncode == 1 and "remounted" in adapted.stderr


def test_a_pushed_tray_is_no_move_of_the_camera(cell):
    pytest.importorskip("cv2")
    tracked = cell("pushed-tray")("track @rig.npz --images cam=room -o @new.npz")
    assert tracked.returncode == 0 and tracked.stdout.count(",ok,") == 6


def test_three_good_looks_at_real_cameras_that_creep_are_seldom_doubted(measured_data):
    rows = rig.read_recording(measured_data / "ur3e" / "ur3e.csv")
    frames = [rows[rows.frame == str(number)] for number in range(40)]
    model = rig.fit(rig.Recording.join(frames[:20])).model
    assert [doubt.code for doubt in model.doubts] == [Code.DRIFT]
    results = [rig.adapt(model, rig.Recording.join(frames[at : at + 3])) for at in range(20, 37)]
    assert sum(bool(each.doubts) for each in results) <= 2 and not results[34 - 20].doubts
    assert not any(note.code == Code.TARGET_MOVED for each in results for note in each.notes)
