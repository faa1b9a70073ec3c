"""What goes wrong in weeks of tracking: stamps, stuck streams, a slipping target, many runs."""

from dataclasses import replace

import numpy as np
import pytest
from board_rigs import board_mm, pose
from working_rigs import RATE_HZ, Shift, calibrated, followed

import psom
from psom import InputError, rig
from psom.rig.findings import Code

KNOCK = (1.5, -2, 1), (8, 5, -6)


def statuses(tracker, log):
    return np.array([each.status for each in followed(tracker, log)])


def codes(tracker):
    return {doubt.code for doubt in tracker.calibration.doubts}


def from_then_on(log, time_s, values, instead):
    return np.where((log.time_s >= time_s)[:, None], instead, values)


def with_a_slip(shift, time_s, *slip):
    targets = {name: getattr(shift.cell, name) @ pose(*slip) for name in ("mount", "room")}
    slipped = replace(shift, cell=replace(shift.cell, **targets))
    log, later = shift.log(), slipped.log()
    pixels = {n: from_then_on(log, time_s, seen, later.pixels[n]) for n, seen in log.pixels.items()}
    return log.replace(pixels=pixels), slipped


@pytest.mark.parametrize("kind", ["light", "depth", "board"])
@pytest.mark.parametrize(("jitter_s", "readout_s"), [(0.003, 0), (0.008, 0.025)])
def test_jittery_stamps_are_no_move_and_hide_no_knock(kind, jitter_s, readout_s):
    cell, model = calibrated(kind)
    shift = Shift(cell, 40, 0.06, [(30, "left", *KNOCK)], jitter_s=jitter_s, readout_s=readout_s)
    found = statuses(tracker := rig.Tracker(model), shift.log())
    before, after = np.split(found, [30 * RATE_HZ])
    assert "moved" not in before and np.mean(before == "ok") > 0.9
    assert "moved" in after[:6] and after[-1] == "ok"
    assert shift.error_mm(tracker.calibration, 40) < 2.5 * tracker.last.expected_mm


@pytest.mark.parametrize("seed", range(3))
def test_a_knocked_wrist_camera_is_repaired_despite_jitter_and_small_tilts(seed):
    cell, model = calibrated("wrist")
    knock = 4, "hand", (0.7, -0.5, 0.5), (3, 3, -2.5)
    cell = replace(cell, tilt_deg=(8, 8, 8))
    shift = Shift(cell, 12, 0.06, [knock], jitter_s=0.008, seed=seed)
    found = statuses(tracker := rig.Tracker(model), shift.log())
    assert "moved" in found and (found[8 * RATE_HZ :] == "ok").all() and not tracker.notes


@pytest.mark.parametrize("kind", ["light", "board"])
@pytest.mark.parametrize("noise_px", [0, 0.2], ids=["same pixels", "detected again"])
def test_a_frozen_image_is_not_repaired_when_the_arm_rests(kind, noise_px):
    cell, model = calibrated(kind)
    shift = Shift(cell, 11, move_s=1.0, dwell_s=4.0)
    log = shift.log()
    held = np.resize(log.pixels["left"][log.time_s == 8.2], log.pixels["left"].shape)
    held += np.random.default_rng(0).normal(0, noise_px, held.shape)
    log = log.replace(
        pixels={**log.pixels, "left": from_then_on(log, 8.2, log.pixels["left"], held)}
    )
    found = statuses(tracker := rig.Tracker(model), log)
    assert found[245] == "ok" and "ok" not in found[252:]
    assert codes(tracker) == {Code.FROZEN}


@pytest.mark.parametrize("kind", ["light", "board"])
def test_a_stale_pose_is_named_and_forgotten_when_it_changes_again(kind):
    cell, model = calibrated(kind)
    shift = Shift(cell, 12, move_s=1.0, dwell_s=4.0)
    log = shift.log()
    rows = np.where(
        (log.time_s > 3.2) & (log.time_s < 7), np.searchsorted(log.time_s, 3.2), np.arange(len(log))
    )
    log = log.replace(
        position_mm=log.position_mm[rows],
        orientation=None if kind == "light" else log.orientation[rows],
    )
    tracker = rig.Tracker(model)
    assert "ok" not in statuses(tracker, log[log.time_s < 6.5])[102:]
    assert codes(tracker) == {Code.FROZEN} and "robot's pose" in tracker.calibration.doubts[0]
    assert statuses(tracker, log[log.time_s >= 6.5])[-1] == "ok"
    assert shift.error_mm(tracker.calibration, 12) < 2 * model.expected_mm


@pytest.mark.parametrize("slip", [((0, 0, 0), (6, -7, 3)), ((2, -1, 3), (5, 5, 0))])
def test_a_board_that_slips_is_followed_and_no_camera_is_touched(slip):
    cell, model = calibrated("board")
    log, slipped = with_a_slip(Shift(cell, 10, 0.04, faults=0.01), 4, *slip)
    found = statuses(tracker := rig.Tracker(model), log)
    assert found[-1] == "ok" and [note.code for note in tracker.notes] == [Code.TARGET_MOVED]
    assert max(each.mm for each in tracker.drift.values()) < 1.5
    assert slipped.error_mm(tracker.calibration, 10) < 2 * model.expected_mm
    assert rig.check(tracker.calibration, slipped.cell.record(cell.poses(5)), 2).passed


def test_a_board_that_turns_far_is_found_without_waiting_for_the_arm_to_rest():
    cell, model = calibrated("board")
    shift = Shift(cell, 7, 0.04, move_s=2.0, dwell_s=0)
    log, slipped = with_a_slip(shift, 4.6, (12, -10, 15), (30, -20, 15))
    found = statuses(tracker := rig.Tracker(model), log)
    assert (found[round(5.5 * RATE_HZ) :] == "ok").all()
    assert slipped.error_mm(tracker.calibration, 7) < 2.5 * tracker.last.expected_mm


def test_a_wrist_camera_that_hits_its_board_is_not_ok_until_its_own_knock_is_found():
    (cell, model), at_s = calibrated("wrist"), 4.0
    shift = Shift(cell, 25, 0.04, [(at_s, "hand", (0.6, -0.8, 0), (3, 3, -2))])
    log, _ = with_a_slip(shift, at_s, (6, -5, 10), (30, -20, 0))
    tracker, turns_deg = rig.Tracker(model), []
    for number, state in enumerate(followed(tracker, log)):
        if state.status == "ok" and number > at_s * RATE_HZ + 3:
            turns_deg.append(tracker.drift["hand"].deg)
    assert turns_deg and min(turns_deg) > 0.8 and max(turns_deg) < 1.2


@pytest.mark.parametrize("kind", ["light", "depth"])
def test_a_light_that_slips_is_a_doubt_and_no_camera_is_touched(kind):
    cell, model = calibrated(kind)
    log, _ = with_a_slip(Shift(cell, 12, 0.04, faults=0.01), 4, (0, 0, 0), (6, -7, 3))
    found = statuses(tracker := rig.Tracker(model), log)
    assert "ok" not in found[124:] and codes(tracker) == {Code.TARGET_MOVED}
    assert max(each.mm for each in tracker.drift.values()) < 1.5


def test_a_board_that_creeps_a_little_in_each_run_is_not_followed_by_the_cameras(tmp_path):
    cell, model = calibrated("board")
    for run in range(12):
        cell = replace(cell, mount=cell.mount @ pose(shift_mm=(0.2, -0.2, 0.1)))
        shift = Shift(cell, 5, 0.06, seed=run)
        found = statuses(tracker := rig.Tracker(model), shift.log())
        assert "moved" not in found
        psom.save(tracker.calibration, tmp_path / "tracked.npz")
        model = psom.load(tmp_path / "tracked.npz")
    assert found[-1] == "ok" and shift.error_mm(model, 5) < 2.5 * model.expected_mm


def test_a_model_is_as_good_after_many_runs_as_after_one():
    cell, model = calibrated()
    first, doubted = model, 0
    for run in range(40):
        shift = Shift(cell, 4, 0.04, seed=run, faults=0.01)
        statuses(tracker := rig.Tracker(model), shift.log())
        model = tracker.calibration
        doubted += bool(model.doubts)
    assert doubted <= 1 and model.expected_mm < 1.3 * first.expected_mm
    assert shift.error_mm(model, 4) < 1.3 * shift.error_mm(first, 4)


def test_a_camera_with_blank_readings_is_unseen_and_one_without_any_does_not_count():
    cell, model = calibrated()
    log = Shift(cell, 3).log()
    covered = log.replace(pixels={**log.pixels, "left": np.nan * log.pixels["left"]})
    assert set(statuses(rig.Tracker(model), covered)) == {"unseen"}
    absent = log.replace(pixels={"right": log.pixels["right"]})
    assert statuses(rig.Tracker(model), absent)[-1] == "ok"


def test_stamps_in_ms_are_refused_in_a_log_and_frame_by_frame():
    cell, model = calibrated()
    log = Shift(cell, 5, 0.05).log()
    log = log.replace(time_s=1000 * log.time_s)
    with pytest.raises(InputError, match="not in seconds"):
        rig.Tracker(model).update(log)
    tracker = rig.Tracker(model)
    with pytest.raises(InputError, match="not in seconds"):
        for row in range(len(log)):
            tracker.update(log[[row]])


def test_stops_that_are_seconds_apart_are_taken():
    cell, model = calibrated()
    rows = cell.record(cell.poses(60)).replace(
        orientation=None, frame=None, time_s=8.0 * np.arange(60)
    )
    assert rig.Tracker(model).update(rows).status == "ok"


def test_the_points_of_another_target_are_refused():
    cell, model = calibrated("board")
    tag = replace(cell, points_mm=board_mm(2, 2, 50.0))
    with pytest.raises(InputError, match="another target"):
        rig.Tracker(model).update(tag.record(tag.poses(1)))


def with_a_creep(shift, slip_mm):
    """The target slides by `slip_mm` (frames, 3) on the tool."""
    mounts = np.array([shift.cell.mount @ pose(shift_mm=each) for each in slip_mm])
    log = replace(shift, cell=replace(shift.cell, mount=mounts)).log()
    return log, replace(shift, cell=replace(shift.cell, mount=mounts[-1]))


@pytest.mark.parametrize("kind", ["light", "board"])
def test_a_target_that_creeps_is_not_taken_for_drift(kind):
    cell, model = calibrated(kind)
    shift = Shift(cell, 90, 0.04, faults=0.01)
    log, crept = with_a_creep(shift, np.minimum(shift.time_s / 75, 1)[:, None] * [5, -5, 3])
    found = statuses(tracker := rig.Tracker(model), log)
    assert {note.code for note in tracker.notes} == {Code.TARGET_MOVED}
    if kind == "light":
        assert found[-1] == "doubted"
    else:
        assert np.mean(found == "ok") > 0.9
        assert crept.error_mm(tracker.calibration, 90) < 2.5 * tracker.last.expected_mm


@pytest.mark.parametrize("kind", ["light", "board"])
@pytest.mark.parametrize("rate_deg_s", [0.002, 0.02])
def test_cameras_that_all_drift_are_not_taken_for_a_creeping_target(kind, rate_deg_s):
    cell, model = calibrated(kind)
    shift = Shift(cell, 40, 0.04, creep_deg_s=rate_deg_s * np.array([0.8, -0.5, 0.3]), faults=0.01)
    found = statuses(tracker := rig.Tracker(model), shift.log())
    assert np.mean(found == "ok") > 0.98 and not tracker.notes
    assert shift.error_mm(tracker.calibration, 40) < 2.5 * tracker.last.expected_mm


@pytest.mark.parametrize("at_s", [0, 5], ids=["between runs", "in a collision"])
def test_a_knock_together_with_a_slip_is_told_apart(at_s):
    cell, model = calibrated("board")
    shift = Shift(cell, 20, 0.04, [(at_s, "left", *KNOCK)], faults=0.01)
    log, slipped = with_a_slip(shift, at_s, (0, 0, 0), (3, -3, 2))
    found = statuses(tracker := rig.Tracker(model), log)
    assert found[-1] == "ok" and tracker.drift["right"].mm < 1.5
    assert slipped.error_mm(tracker.calibration, 20) < 2.5 * tracker.last.expected_mm
