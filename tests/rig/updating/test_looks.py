"""Cameras that are set down anywhere and restored from looks; and targets that were remounted."""

from copy import deepcopy
from functools import cache

import numpy as np
import pytest
from board_rigs import RIGS, flange_of, miss_mm, pose

import psom
from psom import InputError, rig
from psom.rig.findings import Code


@cache
def _invested(name):
    cell = RIGS[name](seed=11)
    return cell, rig.fit(cell.record(cell.poses(30)), wrist=list(cell.wrist)).model


def invested(name):
    cell, model = _invested(name)
    return deepcopy(cell), model


def looks(cell, model, count):
    return cell.record(np.concatenate([flange_of(model.next_pose), cell.poses(count)[1:]]))


@pytest.mark.parametrize("name", ["stereo", "lone", "depth", "wrist", "mixed"])
def test_one_look_restores_cameras_that_stand_anywhere(name):
    cell, model = invested(name)
    cell.fixed = cell.anywhere()
    cell.wrist = {n: mount @ pose((9, -7, 35), (40, 25, 0)) for n, mount in cell.wrist.items()}
    look = looks(cell, model, 1)
    assert {doubt.code for doubt in rig.adapt(model, look).doubts} == {Code.UNCHECKED}
    restored = rig.adapt(model, look, target_untouched=True)
    assert restored.doubts == () and restored.moves.keys() == {*cell.fixed, *cell.wrist}
    assert miss_mm(restored, cell) < min(2.5 * restored.expected_mm, miss_mm(model, cell) / 10)


def test_a_restored_model_can_be_saved_and_restored_again(tmp_path):
    cell, model = invested("stereo")
    for _ in range(2):
        cell.fixed = cell.anywhere()
        psom.save(rig.adapt(model, looks(cell, model, 3)), tmp_path / "model.npz")
        model = psom.load(tmp_path / "model.npz")
        assert miss_mm(model, cell) < 2


def test_a_camera_that_stayed_is_left_exactly_as_it_was():
    cell, model = invested("stereo")
    cell.fixed["left"] = cell.anywhere()["left"]
    restored = rig.adapt(model, looks(cell, model, 1))
    np.testing.assert_allclose(
        restored.cameras["right"].centre_mm, model.cameras["right"].centre_mm
    )
    assert not any("Assumed" in note for note in restored.notes)
    assert miss_mm(restored, cell) < 3


def test_half_a_board_is_enough_and_three_corners_are_not():
    cell, model = invested("lone")
    cell.fixed = cell.anywhere()
    look = looks(cell, model, 1)
    half = rig.adapt(model, look[:15])
    assert miss_mm(half, cell) < 2.5 * half.expected_mm
    with pytest.raises(InputError, match="It saw 3"):
        rig.adapt(model, look[[0, 1, 7]])


def test_one_pose_of_a_pose_sensor_is_a_doubt_that_a_second_clears():
    cell, model = invested("pose")
    cell.fixed = cell.anywhere()
    one, two = (rig.adapt(model, looks(cell, model, count)) for count in (1, 2))
    assert "Nothing checks" in one.doubts[0]
    assert two.doubts == ()
    assert miss_mm(two, cell) < 2


@pytest.mark.parametrize("moved", [[], ["left"]])
def test_an_unmoved_camera_shows_a_remount_in_one_look(moved):
    cell, model = invested("stereo")
    cell.fixed |= {name: cell.anywhere()[name] for name in moved}
    cell.mount = cell.mount @ pose((2, -3, 4), (8, -5, 3))
    restored = rig.adapt(model, looks(cell, model, 1))
    assert "remounted" in restored.doubts[0]
    assert not (rig.locate(restored, cell.record(cell.poses(2)).pixels).status == "ok").any()


@pytest.mark.parametrize("moved", [[], ["left"], ["left", "right"]])
def test_three_looks_recover_from_a_remount(moved):
    cell, model = invested("stereo")
    cell.fixed |= {name: cell.anywhere()[name] for name in moved}
    cell.mount = cell.mount @ pose((2, -3, 4), (8, -5, 3))
    restored = rig.adapt(model, looks(cell, model, 3))
    assert restored.doubts == ()
    assert any("was remounted" in note for note in restored.notes)
    assert miss_mm(restored, cell) < 2.5 * restored.expected_mm < 12


def test_looks_that_turn_about_one_axis_cannot_rule_out_a_slide_along_it():
    cell, model = invested("stereo")
    cell.fixed = {n: camera @ pose((2, -1, 2), (20, 15, -10)) for n, camera in cell.fixed.items()}
    cell.mount = pose(shift_mm=(0, 0, 6)) @ cell.mount
    flanges = [pose((0, 90, 0), (600, 2 * turn, 400)) @ pose((0, 0, turn)) for turn in (-40, 0, 40)]
    doubts = rig.adapt(model, cell.record(np.array(flanges))).doubts
    assert {doubt.code for doubt in doubts} == {Code.UNCHECKED}


def test_a_slip_that_cancels_a_cameras_shift_still_counts_in_the_expected_error():
    cell, model = invested("depth")
    flanges = [pose((0, 90, 0), (600, 2 * turn, 400)) @ pose((turn, 0, 0)) for turn in (-20, 20)]
    along_mm = flanges[0][:3, 0] * 5  # the axis of the turn between the two looks
    for name, camera in cell.fixed.items():
        cell.fixed[name] = pose(shift_mm=along_mm) @ camera @ pose((0.3, 0.2, 0))
    cell.mount = pose(shift_mm=(5, 2, 0)) @ cell.mount
    restored = rig.adapt(model, cell.record(np.array(flanges)))
    assert not restored.doubts and miss_mm(restored, cell) < 2.5 * restored.expected_mm


def test_a_board_that_was_printed_again_at_another_size_is_measured():
    cell, model = invested("stereo")
    cell.mount, cell.printed = cell.mount @ pose((1, 2, -1), (6, -5, 4)), 0.99
    restored = rig.adapt(model, looks(cell, model, 3))
    assert not restored.doubts and Code.OTHER_TARGET in {note.code for note in restored.notes}
    assert restored.rig_model.target_scale() == pytest.approx(0.99, abs=0.002)
    assert miss_mm(restored, cell) < 2.5 * restored.expected_mm


@pytest.mark.parametrize("early", [0, 1, 2])
def test_a_look_before_the_arm_has_settled_is_not_taken_for_a_remount(early):
    cell, model = invested("stereo")
    cell.fixed = {n: camera @ pose((2, -1, 2), (20, 15, -10)) for n, camera in cell.fixed.items()}
    flanges, off_mm = cell.poses(3), np.array([2.0, -2.5, 2.0])
    flanges[early, :3, 3] += off_mm
    rows = cell.record(flanges)
    own = np.arange(len(rows)) // (len(rows) // 3) == early
    restored = rig.adapt(model, rows.replace(position_mm=rows.position_mm - np.outer(own, off_mm)))
    assert not restored.doubts and not restored.target_moves
    named = [note.lines for note in restored.notes if note.code == Code.OUTLIERS]
    assert named == [(rows.lines[own][0],)]
    assert miss_mm(restored, cell) < 1.5 * restored.expected_mm


def test_a_slip_that_the_looks_only_suggest_is_not_stated_as_a_fact():
    said = []
    for slip_mm in np.arange(0, 4, 0.25):
        cell, model = invested("stereo")
        cell.fixed, cell.mount = cell.anywhere(), cell.mount @ pose((0, 0, 0), (slip_mm, 0, 0))
        notes = rig.adapt(model, looks(cell, model, 3)).notes
        said.append(next((note.split()[2] for note in notes if note.code == Code.TARGET_MOVED), ""))
    assert list(dict.fromkeys(said)) == ["", "may", "was"]


@pytest.mark.parametrize(("after", "doubted"), [(3, False), (1, True)])
def test_after_a_bump_among_the_looks_the_latest_count(after, doubted):
    cell, model = invested("stereo")
    flanges = cell.poses(8)
    early = cell.record(flanges)
    cell.fixed["left"] = cell.fixed["left"] @ pose((0.6, 0.3, 0))
    late = cell.record(flanges).pixels["left"]
    left = np.where(early.frame.astype(int)[:, None] < 8 - after, early.pixels["left"], late)
    observations = early.replace(pixels={**early.pixels, "left": left})
    restored, checked = rig.adapt(model, observations), rig.check(model, observations, 3)
    assert not checked.passed
    assert bool(restored.doubts) == doubted
    if not doubted:
        assert checked.moved == ("left",)
        assert miss_mm(restored, cell) < 2


def test_check_passes_until_a_camera_moves_and_then_names_it():
    cell, model = invested("mixed")
    assert rig.check(model, cell.record(cell.poses(3)), 3).passed
    cell.wrist["hand"] = cell.wrist["hand"] @ pose((0, 0.8, 0))
    checked = rig.check(model, cell.record(cell.poses(3)), 3)
    assert (checked.passed, checked.moved) == (False, ("hand",))


def test_a_bump_between_three_looks_is_not_taken_for_a_remount():
    cell, model = invested("lone")
    cell.fixed = cell.anywhere()
    flanges = cell.poses(3)
    early = cell.record(flanges)
    cell.fixed["cam"] = cell.fixed["cam"] @ pose((0.8, 0.6, 0))
    seen = np.where(
        early.frame[:, None] == "0", early.pixels["cam"], cell.record(flanges).pixels["cam"]
    )
    restored = rig.adapt(model, early.replace(pixels={"cam": seen}))
    assert not any(note.code == Code.TARGET_MOVED for note in restored.notes)
    assert restored.doubts or miss_mm(restored, cell) < 2


def test_both_targets_of_a_mixed_rig_are_found_again():
    cell, model = invested("mixed")
    cell.mount, cell.room = (
        each @ pose((2, -3, 4), (8, -5, 3)) for each in (cell.mount, cell.room)
    )
    restored = rig.adapt(model, looks(cell, model, 3))
    assert restored.doubts == ()
    assert sum("Its new place was fitted" in note for note in restored.notes) == 2
    assert rig.check(restored, cell.record(cell.poses(5)), 4).passed


def test_a_noisier_look_is_allowed_for_but_another_lens_is_a_doubt():
    cell, model = invested("lone")
    cell.fixed = cell.anywhere()
    look = looks(cell, model, 3)
    zoomed = look.replace(pixels={"cam": (look.pixels["cam"] - [650, 350]) * 1.1 + [650, 350]})
    assert rig.adapt(model, zoomed).doubts
    cell.noise_px *= 3
    restored = rig.adapt(model, looks(cell, model, 1), target_untouched=True)
    assert restored.doubts == ()
    assert "as noisy as in the fit" in restored.notes[0]
    assert miss_mm(restored, cell) < 2 * restored.expected_mm


def test_a_pose_sensors_miss_is_never_given_in_pixels():
    cell = RIGS["pose"]()
    fit = rig.fit(cell.record(cell.poses(15)))
    assert str(fit.worst_rows[0]).endswith("mm, by cam")
    cell.fixed = cell.anywhere()
    camera = rig.check(fit.model, cell.record(cell.poses(3)), 3).cameras["cam"]
    assert camera.moved and camera.miss_mm > 10 and np.isnan(camera.miss_px)


@pytest.mark.parametrize("seed", range(8))
def test_looks_with_two_poses_swapped_are_doubted_or_harmless(seed):
    cell, model = invested("stereo")
    cell.random = np.random.default_rng(seed)
    flanges = cell.poses(4)
    rows, swapped = cell.record(flanges), cell.record(flanges[[1, 0, 2, 3]])
    result = rig.adapt(model, swapped.replace(pixels=rows.pixels))
    assert result.doubts or miss_mm(result, cell) < 2.5 * result.expected_mm
    for name, camera in model.cameras.items():
        assert result.cameras[name].lens.fx_px == pytest.approx(camera.lens.fx_px, rel=0.05)


@pytest.mark.parametrize("name", ["lone", "wrist", "mixed", "light"])
@pytest.mark.parametrize("factor", [1e-3, 1e3])
def test_looks_in_another_unit_are_doubted_and_the_result_can_be_saved(name, factor, tmp_path):
    cell, model = invested(name)
    rows = cell.record(cell.poses(8))
    wrong = rows.replace(position_mm=factor * rows.position_mm)
    psom.save(rig.adapt(model, wrong, target_untouched=True), tmp_path / "model.npz")
    assert psom.load(tmp_path / "model.npz").doubts


def test_a_small_slip_beside_knocks_is_found_or_counted_in_the_expected_error():
    doubted = 0
    for seed in range(20):
        cell, model = invested("lone")
        random = cell.random = np.random.default_rng(seed)
        cell.fixed["cam"] = cell.fixed["cam"] @ pose(
            random.normal(0, 0.5, 3), random.normal(0, 3, 3)
        )
        cell.mount = cell.mount @ pose(shift_mm=random.normal(0, 3, 3))
        restored = rig.adapt(model, looks(cell, model, 3))
        assert restored.doubts or miss_mm(restored, cell) < 2.5 * restored.expected_mm
        doubted += bool(restored.doubts)
    assert doubted <= 4
