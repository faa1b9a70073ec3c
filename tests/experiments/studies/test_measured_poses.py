from functools import cache

import numpy as np
import pytest

pytest.importorskip("cv2")

from psom import rig
from psom.experiments.studies.measured_poses import BOARDS, load, ours, theirs


@cache
def own(folder, name):
    return ours(load(folder, name))


# The baselines' figures are those of a separate script.
@pytest.mark.parametrize(
    ("name", "opencv_px", "bundle_px"),
    [
        ("charuco", 2.18, 1.30),
        ("dots", 3.83, 1.13),
        ("franka_fixed", 49, 0.95),
        ("franka_wrist", 5.83, 0.85),
    ],
)
def test_boards_beat_opencv(measured_data, name, opencv_px, bundle_px):
    baselines = theirs(load(measured_data, name))
    assert baselines == pytest.approx((opencv_px, bundle_px), rel=0.2)
    assert own(measured_data, name).error < min(opencv_px, baselines[0])
    assert own(measured_data, name).doubts == 0


def test_the_boards_geometric_mean(measured_data):
    assert np.exp(np.mean([np.log(own(measured_data, name).error) for name in BOARDS])) <= 1.1


@pytest.mark.parametrize("move", ["A to C", "C to A"])
def test_one_pose_restores_a_tracker_that_moved(measured_data, move):
    assert own(measured_data, f"tracker, {move}").error <= 1.4


@pytest.mark.parametrize("name", ["charuco", "stream"])
def test_the_expected_error_is_near_the_real_one(measured_data, name):
    found = own(measured_data, name)
    assert 0.67 <= found.expected_mm / found.real_mm <= 1.5


def test_both_published_faults_are_named_and_do_no_harm(measured_data):
    repaired, published = (
        rig.fit(rig.read_recording(measured_data / "ur3e" / name))
        for name in ("ur3e.csv", "ur3e_as_published.csv")
    )
    rows = rig.read_recording(measured_data / "ur3e" / "ur3e_as_published.csv")
    frame_of = dict(zip(rows.lines, rows.frame, strict=True))

    def frames(words):
        return {int(frame_of[line]) for line, _, reason in published.set_aside if words in reason}

    assert frames("paired wrongly") == {24, 25}
    assert frames("view of 'cam2'") == {8, 13, 14, 30, 32, 37}
    # The cameras drift, so only the last frames show them as the models have them.
    last = repaired.recording[repaired.recording.frame.astype(int) >= 38]
    case = load(measured_data, "ur3e")
    errors = [
        case.error(last, rig.project(fit.model, last).pixels) for fit in (published, repaired)
    ]
    assert errors[0] < 1.2 * errors[1]
    assert published.held_out_px == pytest.approx(repaired.held_out_px, rel=0.1)
    assert published.held_out_mm < 1.1 * repaired.held_out_mm
