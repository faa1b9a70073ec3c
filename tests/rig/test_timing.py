"""Cameras that lag a moving robot, or creep while it is recorded."""

from copy import deepcopy
from functools import cache

import numpy as np
import pytest
from board_rigs import CENTRE_MM, RIGS, Cell, miss_mm, pose, seven
from made_up_rigs import Rig

from psom import load, rig, save
from psom.rig.findings import Code

LIGHT = np.zeros((1, 3))


def moving(time_s, tilt_deg=15):
    waves = np.sin(np.outer(time_s, [0.9, 1.3, 1.7, 0.7, 1.1, 0.5]) + np.arange(6))
    return np.array(
        [pose((0, 90, 0), CENTRE_MM + 150 * at[:3]) @ pose(tilt_deg * at[3:]) for at in waves]
    )


def logged(cell, lag_s, start_s=0.0, tilt_deg=15, own_log=True):
    """Twenty seconds at 15 Hz. A detection stamped t shows the robot at t minus the lag."""
    time_s, log_s = start_s + np.arange(1, 21, 1 / 15), start_s + np.arange(0, 22, 1 / 50)
    rows = cell.record(
        moving(time_s, tilt_deg), time_s=time_s.repeat(len(cell.points_mm)), frame=None
    )
    seen, log = cell.record(moving(time_s - lag_s, tilt_deg)), seven(moving(log_s, tilt_deg))
    log = rig.Recording(log[:, :3], {}, orientation=log[:, 3:], time_s=log_s)
    return rows.replace(pixels=seen.pixels, robot_log=log if own_log else None)


def at_known_positions(cell, rows):
    """As a robot reports a light that it holds at one orientation."""
    offset_mm = cell.stated_mm(pose((0, 90, 0))[None])
    log = rows.robot_log and rows.robot_log.replace(
        position_mm=rows.robot_log.position_mm + offset_mm, orientation=None
    )
    return rows.replace(position_mm=rows.position_mm + offset_mm, orientation=None, robot_log=log)


@pytest.mark.parametrize(
    ("name", "lag_ms", "own_log"),
    [("light", 0, True), ("light", 500, False), ("light", -200, True), ("wrist", 37, True)],
)
def test_the_lag_is_found_to_a_millisecond(name, lag_ms, own_log):
    cell = RIGS[name](seed=21)
    fit = rig.fit(logged(cell, lag_ms / 1e3, own_log=own_log), wrist=list(cell.wrist))
    assert fit.doubts == ()
    assert fit.lag_ms == pytest.approx(dict.fromkeys([*cell.fixed, *cell.wrist], lag_ms), abs=1)
    assert miss_mm(fit.model, cell) < 2


@pytest.mark.parametrize("lag_ms", [12, 300])
def test_a_light_at_known_positions_is_fitted_checked_and_adapted_through_its_lag(lag_ms):
    cell = Cell(points_mm=LIGHT, tilt_deg=(0, 0, 0))

    def record(start_s):
        return at_known_positions(cell, logged(cell, lag_ms / 1e3, start_s, tilt_deg=0))

    fit = rig.fit(record(0))
    assert fit.lag_ms == pytest.approx({"left": lag_ms, "right": lag_ms}, abs=1)
    assert miss_mm(fit.model, cell) < 1.5
    assert rig.check(fit.model, record(30), 2).passed
    cell.fixed["left"] = cell.fixed["left"] @ pose((1, 2, 0), (10, 0, 5))
    assert rig.check(fit.model, record(60), 2).moved == ("left",)
    restored = rig.adapt(fit.model, record(60))
    assert restored.doubts == ()
    assert miss_mm(restored, cell) < 1.5


def test_a_steady_helix_cannot_tell_the_lag_even_at_its_ends():
    """A lag turns and lifts the whole helix, just as a move of the cameras does."""

    def helix_mm(time_s):
        around = 150 * np.array([np.cos(2 * time_s), np.sin(2 * time_s)])
        return CENTRE_MM + np.column_stack([*around, 15 * time_s - 100])

    time_s = np.arange(0, 13, 1 / 15)
    rows = Rig().record(helix_mm(time_s - 0.1))
    fit = rig.fit(rows.replace(position_mm=helix_mm(time_s), time_s=time_s, joints_deg=None))
    assert Code.UNKNOWN_LAG in [doubt.code for doubt in fit.doubts] and not fit.lag_ms


def test_adapt_finds_a_new_lag_along_with_a_move():
    cell = RIGS["light"](seed=22)
    model = rig.fit(logged(cell, 0.02)).model
    cell.fixed = cell.anywhere()
    restored = rig.adapt(model, logged(cell, 0.15, start_s=40))
    assert restored.doubts == ()
    assert restored.lag_ms == pytest.approx({"left": 150, "right": 150}, abs=1.5)
    assert miss_mm(restored, cell) < 2


@pytest.mark.parametrize("tilt_deg", [0, 15])
def test_motion_without_stamps_is_doubted_only_if_it_lags(tilt_deg):
    cell = Cell(points_mm=LIGHT)
    late, timely = (
        rig.fit(logged(cell, lag_s, 0, tilt_deg, own_log=False).replace(time_s=None))
        for lag_s in (0.012, 0)
    )
    assert "have no times" in late.doubts[0]
    assert timely.doubts == ()


@cache
def drifting(board, jump=False):
    """The left camera tilts while it records, evenly or in one jump."""
    cell = Cell() if board else Cell(points_mm=LIGHT, tilt_deg=(0, 0, 0))
    flanges, start, views = cell.poses(30 if board else 120), cell.fixed["left"], []
    shares = np.linspace(0, 1, len(flanges)).round(0 if jump else 9)
    for flange, tilt_deg in zip(flanges, 0.5 * shares, strict=True):
        cell.fixed["left"] = start @ pose((tilt_deg, 0, 0))
        views.append(cell.record(flange[None]).pixels["left"])
    rows = cell.record(flanges)
    rows = rows.replace(pixels={**rows.pixels, "left": np.vstack(views)})
    return cell, rig.fit(rows if board else at_known_positions(cell, rows))


def tilted_further(cell):
    later = deepcopy(cell)
    later.fixed["left"] = cell.fixed["left"] @ pose((0.5, 0, 0))
    return later


@pytest.mark.parametrize("board", [True, False])
def test_drift_is_reported_and_the_model_has_the_camera_as_it_stood_at_the_end(board):
    cell, fit = drifting(board)
    assert fit.drift_deg == pytest.approx({"left": 0.5, "right": 0}, abs=0.07)
    assert fit.drifts["left"].mm == pytest.approx(11, rel=0.25)
    assert miss_mm(fit.model, deepcopy(cell)) < 1.5


@pytest.mark.parametrize("board", [True, False])
def test_as_much_drift_again_is_expected_and_doubted_until_a_look_clears_it(board, tmp_path):
    cell, fit = drifting(board)
    (doubt,) = fit.doubts
    assert "If 'left' should go on drifting" in doubt
    save(fit.model, tmp_path / "model.npz")
    model, later = load(tmp_path / "model.npz"), tilted_further(cell)
    assert model.expected_mm == pytest.approx(miss_mm(model, later), rel=0.3)
    rows = later.record(later.poses(3 if board else 12))
    assert rig.locate(model, rows.pixels).expected_mm.mean() > 0.8 * model.expected_mm
    rows = rows if board else at_known_positions(later, rows)

    adapted = rig.adapt(model, rows)
    assert adapted.doubts == () and not adapted.unsettled_mm
    assert adapted.expected_mm == pytest.approx(miss_mm(adapted, later), rel=0.5)
    unseen = rig.adapt(model, rows.replace(pixels={"right": rows.pixels["right"]}))
    assert unseen.doubts == (doubt,) and unseen.expected_mm > 0.9 * model.expected_mm


def test_a_tracker_follows_the_drift_and_drops_its_term():
    cell, fit = drifting(True)
    tracker, later = rig.Tracker(fit.model), deepcopy(cell)
    for time_s, flange in enumerate(later.poses(10)):
        rows = later.record(flange[None])
        last = tracker.see(time_s, seven(flange[None])[0], rows.pixels, rows.point_mm)
    assert last.status == "ok" and last.expected_mm < fit.model.expected_mm / 4
    assert tracker.calibration.doubts == ()


def test_a_tracker_keeps_the_drift_of_a_camera_that_it_never_saw():
    cell, fit = drifting(True)
    tracker, later = rig.Tracker(fit.model), deepcopy(cell)
    for time_s, flange in enumerate(later.poses(10)):
        rows = later.record(flange[None])
        seen = {"right": rows.pixels["right"]}
        last = tracker.see(time_s, seven(flange[None])[0], seen, rows.point_mm)
    assert last.status == "doubted" and tracker.calibration.doubts == fit.doubts
    for expected_mm in (last.expected_mm, tracker.calibration.expected_mm):
        assert expected_mm == pytest.approx(fit.model.expected_mm, rel=0.05)


def test_one_knock_is_no_drift_to_come():
    cell, fit = drifting(True, jump=True)
    assert fit.drifts["left"].knock == 15 and fit.doubts == ()
    assert fit.model.expected_mm < 1.5 * miss_mm(fit.model, deepcopy(cell))
