"""A calibration with a camera model: what it works out only on demand, and how it is stored."""

import json
import pickle
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from board_rigs import Cell, on_the_wrist, pose
from made_up_rigs import CENTRE_MM, Rig, grid_mm, scattered_mm
from working_rigs import Shift, followed

from psom import InputError, load, rig, save
from psom.rig import calibration
from psom.rig.model import coverage, measurement, rig_model
from psom.rig.storage import schema
from psom.rig.updating import adapting

STORED = Path(__file__).parents[2] / "models_v2/board_fixed.npz"


@cache
def fitted():
    cell = Cell(seed=31)
    return cell, rig.fit(cell.record(cell.poses(25))).model


def counted(monkeypatch, module, name):
    calls, function = [], getattr(module, name)
    monkeypatch.setattr(module, name, lambda *given: calls.append(1) or function(*given))
    return calls


def test_the_psom_and_the_next_pose_are_worked_out_once_and_only_when_asked_for(monkeypatch):
    cell, model = fitted()
    samplings = counted(monkeypatch, calibration, "sampled")
    searches = counted(monkeypatch, adapting, "best_look")
    rows = cell.record(cell.poses(2))
    adapted = rig.adapt(model, rows)
    tracker = rig.Tracker(adapted)
    list(followed(tracker, Shift(cell, 0.5).log()))
    for each in (adapted, tracker.calibration):
        rig.locate(each, rows.pixels), rig.project(each, rows), rig.check(each, rows, 5)
    assert samplings == searches == []
    assert f"{adapted.next_mm[0]:.0f}"[:2] in adapted.notes[-1] and len(adapted.next_pose) == 7
    assert adapted.lattice.shape == adapted.weights["left"].shape[:3]
    assert samplings == searches == [1]


def test_it_is_a_psom_that_agrees_with_its_model_in_any_direction():
    cell, model = fitted()
    points_mm = cell.stated_mm(cell.poses(5))
    pixels = rig.project(model, points_mm).pixels
    np.testing.assert_allclose(
        model.complete({"position": points_mm})["left"], pixels["left"], atol=0.2
    )
    np.testing.assert_allclose(model.complete(pixels)["position"], points_mm, atol=0.3)
    level = {"left": pixels["left"], "position": points_mm * [np.nan, np.nan, 1]}
    assert np.median(np.abs(model.complete(level)["right"] - pixels["right"])) < 0.2


def test_a_tracked_lights_psom_follows_its_cameras_and_keeps_its_joints():
    model = rig.fit(Rig(noise_px=0.1).record(grid_mm())).model
    names = model.rig_model.sensors["left"].names
    turned = model.rig_model.values[names.pose].stepped(np.array([0, 0.01, 0, 5, 0, 0]))
    moved = model.with_model(model.rig_model.moved({names.pose: turned}, {}), model.rig_model)
    points_mm = scattered_mm(20)
    seen, completed = rig.project(moved, points_mm).pixels, moved.complete({"position": points_mm})
    assert np.abs(seen["left"] - rig.project(model, points_mm).pixels["left"]).max() > 2
    np.testing.assert_allclose(completed["left"], seen["left"], atol=0.1)
    np.testing.assert_allclose(moved.cameras["left"].project(points_mm), seen["left"], atol=0.3)
    np.testing.assert_array_equal(moved.weights["joints"], model.weights["joints"])


def test_one_that_has_not_been_sampled_can_be_pickled():
    cell, model = fitted()
    rows = cell.record(cell.poses(1))
    adapted = rig.adapt(model, rows)
    copy = pickle.loads(pickle.dumps(adapted))
    np.testing.assert_array_equal(
        *(rig.locate(m, rows.pixels).position_mm for m in (adapted, copy))
    )
    assert copy.notes == adapted.notes


def test_a_light_that_is_restored_day_after_day_grows_no_less_sure():
    bench = Rig(noise_px=0.2)
    model = rig.fit(bench.record(grid_mm())).model
    far, expected_mm = bench.record(CENTRE_MM[None] - [0, 0, 450]).pixels, []
    for day in range(24):
        rows = bench.record(grid_mm((2, 2, 2)), day)
        nudged = rows.replace(pixels={n: seen + 3 * (-1) ** day for n, seen in rows.pixels.items()})
        model = rig.adapt(model, nudged)
        expected_mm.append(rig.locate(model, far).expected_mm[0])
    assert np.mean(expected_mm[-4:]) == pytest.approx(np.mean(expected_mm[:4]), rel=0.1)


def test_a_look_far_from_the_recorded_poses_is_no_doubt_and_is_trusted_less():
    cell = Cell(seed=32, robot_error_mm=2.0)
    model = rig.fit(cell.record(cell.poses(30))).model
    cell.fixed["left"] = cell.fixed["left"] @ pose((0.5, 1, 0), (10, 0, 5))
    near = cell.poses(3)
    far = near.copy()
    far[:, :3, 3] = [[150, 50, 0], [100, -250, 100], [100, 300, 100]]
    adapted = [rig.adapt(model, cell.record(flanges)) for flanges in (near, far)]
    assert adapted[0].doubts == adapted[1].doubts == ()
    assert adapted[1].expected_mm > 1.2 * adapted[0].expected_mm


def test_exact_pixels_from_the_wrist_still_give_a_next_pose():
    cell = on_the_wrist(noise_px=0.0, robot_error_mm=0.0, points_mm=np.zeros((1, 3)))
    assert np.isfinite(rig.fit(cell.record(cell.poses(30)), wrist="hand").model.next_pose).all()


def test_a_file_keeps_its_correction_if_the_code_renames_it(monkeypatch, tmp_path):
    points_mm = scattered_mm(5)
    shift_mm = load(STORED).hand_eye.shift_mm(points_mm)
    for module in (coverage, measurement, rig_model, schema):
        monkeypatch.setattr(module, "ROBOT_ERROR", "arm's error")
    model = load(STORED)
    assert np.abs(shift_mm).max() > 0.5
    np.testing.assert_array_equal(model.hand_eye.shift_mm(points_mm), shift_mm)
    save(model, tmp_path / "again.npz")
    assert '"robot error"' in str(np.load(tmp_path / "again.npz")["metadata"])


@pytest.mark.parametrize("key", ["robot error", "left.optics"])
def test_a_value_that_the_schema_does_not_know_is_never_dropped_in_silence(key, tmp_path):
    arrays = dict(np.load(STORED))
    assert key in json.loads(str(arrays["metadata"]))["state"]["hand_eye"]["belief"]["means"]
    arrays["metadata"] = np.array(str(arrays["metadata"]).replace(key, "something else"))
    np.savez(tmp_path / "changed.npz", **arrays)
    with pytest.raises(InputError, match="damaged"):
        load(tmp_path / "changed.npz")
