"""Recordings that work, as they really come."""

import numpy as np
import pytest
from made_up_rigs import Rig, camera_at, changed, grid_mm, moved_rig, nine_setups, scattered_mm

from psom.rig.fitting.screening import screen
from psom.rig.recording import Recording

EIGHT = {f"c{index}": camera_at(45 * index) for index in range(8)}
CLOSE = moved_rig((-500, 300), (-500, -400), k1=-0.25, robot_error_mm=3, rounded=True)
GOOD = {
    "plain": lambda seed: Rig().record(grid_mm(), seed),
    "exact": lambda seed: Rig(noise_px=0).record(grid_mm((3, 3, 3 + seed))),
    "exact but bent": lambda seed: Rig(CLOSE.cameras, 0, 3 + seed).record(grid_mm()),
    "close and bent": lambda seed: CLOSE.record(grid_mm(), seed),
    "noisy": lambda seed: Rig(noise_px=3).record(grid_mm(), seed),
    "corners only": lambda seed: CLOSE.record(grid_mm((2, 2, 2)), seed),
    "few scattered": lambda seed: CLOSE.record(scattered_mm(12, seed), seed),
    "scattered": lambda seed: CLOSE.record(scattered_mm(60, seed), seed),
    "dense": lambda seed: CLOSE.record(grid_mm((7, 7, 5)), seed),
    "visited twice": lambda seed: Rig().record(np.tile(grid_mm(), (2, 1)), seed),
    "depth": lambda seed: Rig({"d": camera_at(0)}, depth=True).record(grid_mm(), seed),
    "plane": lambda seed: Rig({"p": camera_at(0, height_mm=800)}).record(grid_mm((3, 3, 1)), seed),
    "eight cameras": lambda seed: Rig(EIGHT, robot_error_mm=2).record(grid_mm(), seed),
    "nine set-ups": lambda seed: nine_setups(seed, k1=-0.25, robot_error_mm=3),
}


def named(screened):
    return [(entry.line, entry.camera) for entry in screened.set_aside]


@pytest.mark.parametrize("kind", GOOD)
@pytest.mark.parametrize("seed", range(2))
def test_good_recordings_raise_no_alarm(kind, seed):
    screened = screen(GOOD[kind](seed))
    assert (screened.set_aside, screened.notes, screened.mirrored) == ((), (), ())


@pytest.mark.parametrize("rows", [[0], [13], [25, 26], [2, 9, 20]])
@pytest.mark.parametrize("rig", [Rig(), CLOSE])
def test_an_outlier_costs_only_that_detection(rig, rows):
    recording = rig.record(grid_mm())
    left = recording.pixels["left"].copy()
    left[rows] += np.array([[24, -18], [0, 30], [-30, 0]])[: len(rows)]
    screened = screen(changed(recording, left=left))
    assert named(screened) == [(row + 1, "left") for row in rows]
    assert np.isnan(screened.recording.pixels["left"][rows]).all()
    np.testing.assert_array_equal(screened.recording.pixels["right"], recording.pixels["right"])


def test_blanks_marks_and_repeats_are_named_by_line():
    recording = Rig().record(grid_mm())
    recording = Recording.join([recording, recording[[4]]])
    left, right = (seen.copy() for seen in recording.pixels.values())
    left[2, 0], right[7] = np.nan, -1
    screened = screen(changed(recording, left=left, right=right))
    assert [str(entry) for entry in screened.set_aside] == [
        "line 3, left: no detection",
        "line 8, right: no detection, written as (-1, -1)",
        "line 28: repeats line 5",
    ]
    assert len(screened.recording) == 27


def test_a_wrong_depth_keeps_u_and_v():
    recording = GOOD["depth"](0)
    seen = recording.pixels["d"].copy()
    seen[5, 2], seen[11, 2] = 0, seen[11, 2] + 400
    screened = screen(changed(recording, d=seen))
    assert named(screened) == [(6, "d"), (12, "d")]
    assert np.argwhere(np.isnan(screened.recording.pixels["d"])).tolist() == [[5, 2], [11, 2]]


def test_a_mistyped_position_takes_its_row_out():
    recording = Rig().record(grid_mm())
    position_mm = recording.position_mm.copy()
    position_mm[10, 2] *= 10
    screened = screen(changed(recording, position_mm=position_mm))
    assert {entry.line for entry in screened.set_aside} == {11}
    assert len(screened.recording) == 26


def test_one_swapped_row_is_set_aside_with_its_cause():
    recording = Rig().record(grid_mm())
    left = recording.pixels["left"].copy()
    left[3] = left[3, ::-1]
    (entry,) = screen(changed(recording, left=left)).set_aside
    assert entry.line == 4
    assert "u and v" in entry.reason


def test_wrapped_joints_are_unwrapped():
    recording = Rig().record(grid_mm())
    true = recording.joints_deg + np.array([170, 0, 0, 0])
    screened = screen(changed(recording, joints_deg=(true + 180) % 360 - 180))
    np.testing.assert_allclose(screened.recording.joints_deg, true)
    assert "q1" in screened.notes[0]


def test_rows_for_the_joints_alone_are_kept():
    dense = Rig().record(grid_mm((4, 4, 4)), setup="joints")
    blank = np.full((64, 2), np.nan)
    screened = screen(Recording.join([nine_setups(), changed(dense, left=blank, right=blank)]))
    assert (len(screened.recording), screened.set_aside) == (243 + 64, ())


def test_a_camera_with_u_and_v_swapped_throughout_is_mirrored():
    recording = Rig().record(grid_mm())
    swapped = changed(recording, right=recording.pixels["right"][:, ::-1])
    assert screen(swapped).mirrored == ("right",)


def test_a_short_setup_among_many_is_set_aside():
    screened = screen(nine_setups()[:220])
    assert {entry.line for entry in screened.set_aside} == {217, 218, 219, 220}
    assert "set-up 's8'" in screened.set_aside[0].reason


def test_a_position_off_the_plane_is_set_aside():
    recording = Rig({"p": camera_at(0, height_mm=800)}).record(grid_mm((4, 4, 1)))
    position_mm = recording.position_mm.copy()
    position_mm[5, 2] /= 10
    assert named(screen(changed(recording, position_mm=position_mm))) == [(6, None)]


def test_joints_unlike_other_visits_are_set_aside():
    recording = nine_setups()
    joints_deg = recording.joints_deg.copy()
    joints_deg[40, 1] += 10
    assert named(screen(changed(recording, joints_deg=joints_deg))) == [(41, None)]


def test_joints_of_one_plane_alone_are_not_learned():
    recording = Rig().record(grid_mm())
    joints_deg = np.where(np.arange(27)[:, None] < 9, recording.joints_deg, np.nan)
    screened = screen(changed(recording, joints_deg=joints_deg))
    assert screened.recording.joints_deg is None
    assert "not learned" in screened.notes[0]
