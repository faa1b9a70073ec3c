"""Fits of flange poses, judged against rigs that OpenCV and SciPy simulate."""

import math
from functools import cache

import numpy as np
import pytest
from board_rigs import (
    CENTRE_MM,
    DISTORTION,
    MATRIX,
    RIGS,
    Cell,
    apply,
    board_mm,
    facing,
    flange_of,
    miss_mm,
    on_the_wrist,
    pose,
    seven,
)
from scipy.spatial.transform import Rotation

import psom
from psom import InputError, rig
from psom.rig.findings import Code
from psom.rig.geometry.camera import Lens


@cache
def fitted(name):
    cell = RIGS[name](seed=3)
    return cell, rig.fit(cell.record(cell.poses(30)), wrist=list(cell.wrist))


@pytest.mark.parametrize("name", RIGS)
def test_every_rig_fits_with_no_guess_and_predicts_its_error(name):
    cell, fit = fitted(name)
    assert fit.doubts == ()
    assert miss_mm(fit.model, cell) < min(3.0, 2 * fit.model.expected_mm)
    assert fit.model.expected_mm < 3.0


@pytest.mark.parametrize("name", RIGS)
def test_a_saved_model_projects_as_before(name, tmp_path):
    cell, fit = fitted(name)
    psom.save(fit.model, tmp_path / "model.npz")
    rows = cell.record(cell.poses(3))
    before, after = (rig.project(m, rows) for m in (fit.model, psom.load(tmp_path / "model.npz")))
    for camera, read in rows.readings.items():
        np.testing.assert_array_equal(before.pixels[camera], after.pixels[camera])
        assert np.nanmedian(np.abs(after.pixels[camera] - read)[:, :2]) < 1.5


def test_the_lens_and_the_cameras_place_are_the_true_ones():
    cell, fit = fitted("stereo")
    for name, camera in fit.model.cameras.items():
        assert camera.lens.fx_px == pytest.approx(MATRIX[0, 0], rel=0.02)
        assert np.linalg.norm(camera.centre_mm - cell.fixed[name][:3, 3]) < 20


def test_a_board_printed_too_large_is_measured_and_named():
    cell = Cell(printed=1.03)
    fit = rig.fit(cell.record(cell.poses(25)))
    assert fit.model.hand_eye.target_scale(False) == pytest.approx(1.03, abs=0.003)
    assert any("times its stated size" in note for note in fit.notes)
    assert not any("stated size" in note for note in fitted("stereo")[1].notes)


@pytest.mark.parametrize(("pitch_deg", "status"), [(90, "ok"), (0, "uncertain")])
def test_a_wrist_camera_locates_on_a_level_unless_it_looks_along_it(pitch_deg, status):
    cell, pitched = on_the_wrist(), pose((0, pitch_deg, 0))
    cell.room = pitched @ cell.room
    model = rig.fit(cell.record(pitched @ cell.poses(25)), wrist="hand").model
    flanges, corner_mm = pitched @ cell.poses(10), apply(cell.room, cell.points_mm)[17]
    pixels = {"hand": cell.record(flanges).pixels["hand"][17 :: len(cell.points_mm)]}
    found = rig.locate(model, pixels, flange=seven(flanges), z_mm=corner_mm[2])
    assert np.mean(found.status == status) > 0.5
    assert (np.linalg.norm(found.position_mm - corner_mm, axis=1)[found.status == "ok"] < 4).all()
    with pytest.raises(InputError, match="need the flange's pose"):
        rig.locate(model, pixels, z_mm=0)


def test_a_lone_camera_locates_on_a_stated_level():
    cell = Cell(fixed={"top": facing((700, 0, 1700), CENTRE_MM)}, points_mm=np.zeros((1, 3)))
    model, flanges = rig.fit(cell.record(cell.poses(60))).model, cell.poses(5)
    for pixel, true_mm in zip(
        cell.record(flanges).pixels["top"], cell.stated_mm(flanges), strict=True
    ):
        found = rig.locate(model, {"top": pixel}, z_mm=true_mm[2])
        assert np.linalg.norm(found.position_mm - true_mm) < 3


def test_a_given_lens_is_kept_where_the_poses_say_little_of_it():
    cell = RIGS["light"](seed=1)
    lens = rig.Lens(915, 912, 650, 350, *DISTORTION[:4])
    turning = cell.record(cell.poses(14))
    flanges = np.array([pose((0, 90, 0), at[:3, 3]) for at in cell.poses(14)])
    upright = rig.Recording(cell.stated_mm(flanges), cell.record(flanges).pixels)
    for recording in turning, upright:
        free, given = (
            rig.fit(recording, lenses=lenses).model.cameras["left"].lens
            for lenses in ({}, dict.fromkeys(cell.fixed, lens))
        )
        assert math.dist(given[2:4], lens[2:4]) < math.dist(free[2:4], lens[2:4]) / 2


def test_several_set_ups_share_the_lenses_and_the_model_has_the_last():
    cell = Cell(seed=2)
    first = cell.record(cell.poses(15), setup="one")
    cell.fixed = cell.anywhere()
    second = cell.record(cell.poses(6), setup="two")
    both = rig.Recording(
        np.vstack([first.position_mm, second.position_mm]),
        {name: np.vstack([first.pixels[name], second.pixels[name]]) for name in cell.fixed},
        **{
            column: np.concatenate([getattr(first, column), getattr(second, column)])
            for column in ("setup", "orientation", "point_mm", "frame")
        },
    )
    fit = rig.fit(both)
    assert fit.doubts == ()
    assert miss_mm(fit.model, cell) < 2


def misread(cell, change):
    flanges = cell.poses(20)
    recording, told = cell.record(flanges), cell.record(change(flanges))
    return recording.replace(position_mm=told.position_mm, orientation=told.orientation)


def transposed(flanges):
    flanges = flanges.copy()
    flanges[:, :3, :3] = flanges[:, :3, :3].swapaxes(1, 2)
    return flanges


@pytest.mark.parametrize("name", ["lone", "light", "pose"])
@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (np.linalg.inv, "poses are inverted"),
        (transposed, "rotation is inverted"),
        (lambda flanges: np.roll(flanges, 1, axis=0), "out of step"),
    ],
)
def test_misread_poses_get_their_cause(name, change, cause):
    with pytest.raises(InputError, match=cause):
        rig.fit(misread(RIGS[name](seed=4), change))


@pytest.mark.parametrize("name", ["stereo", "light", "wrist"])
def test_a_quaternion_with_w_first_is_named(name):
    cell = RIGS[name](seed=5)
    recording = cell.record(cell.poses(20))
    recording = recording.replace(orientation=np.roll(recording.orientation, 1, axis=1))
    with pytest.raises(InputError, match="w first"):
        rig.fit(recording, wrist=list(cell.wrist))


def test_the_wrong_euler_order_is_named():
    cell = Cell(seed=6)
    recording = cell.record(cell.poses(20))
    angles_deg = Rotation.from_quat(recording.orientation).as_euler("xyz", degrees=True)
    wrong = Rotation.from_euler("XYZ", angles_deg, degrees=True).as_quat()
    with pytest.raises(InputError, match="--rotation xyz"):
        rig.fit(recording.replace(orientation=wrong, angles_deg=angles_deg))


def test_fixed_taken_for_wrist_and_the_reverse():
    wrist, fixed = on_the_wrist(), RIGS["lone"]()
    with pytest.raises(InputError, match="give --wrist hand"):
        rig.fit(wrist.record(wrist.poses(20)))
    with pytest.raises(InputError, match="leave out --wrist cam"):
        rig.fit(fixed.record(fixed.poses(20)), wrist="cam")


@pytest.mark.parametrize(("factor", "unit"), [(1e-3, "metres"), (1 / 25.4, "inches")])
def test_a_board_in_other_units_is_named(factor, unit):
    cell = Cell()
    recording = cell.record(cell.poses(20))
    with pytest.raises(InputError, match=f"target's points were in {unit}"):
        rig.fit(recording.replace(point_mm=factor * recording.point_mm))


@pytest.mark.parametrize(("factor", "cause"), [(5, "about 0.2 times.*size. Check"), (10, "centim")])
def test_a_wrong_size_of_marker_is_named_and_a_unit_only_if_it_fits(factor, cause):
    cell = RIGS["wrist pose"]()
    rows = cell.record(cell.poses(16))
    told = rows.target_poses["hand"] * np.repeat([factor, 1], [3, 4])
    with pytest.raises(InputError, match=f"{cause}.* the marker's size that 'hand' was told"):
        rig.fit(rows.replace(target_poses={"hand": told}), wrist="hand")


def as_a_tag_tracker_reads(cell, inverted):
    """Its angles are far less sure than its positions."""
    rows = cell.record(cell.poses(20), noisy=False)
    ((name, exact),) = rows.target_poses.items()
    errors = cell.random.normal(0, [0.2, 0.5], (len(exact), 3, 2))
    views = np.array(
        [flange_of(each)[0] @ pose(*e.T) for each, e in zip(exact, errors, strict=True)]
    )
    return rows.replace(target_poses={name: seven(np.linalg.inv(views) if inverted else views)})


@pytest.mark.parametrize(
    ("name", "wrist", "other", "remedy"),
    [("wrist pose", "hand", (), "give --wrist hand"), ("pose", (), "cam", "leave out --wrist cam")],
)
def test_a_sensor_that_gives_the_inverse_pose_passes_on_neither_mount(name, wrist, other, remedy):
    rows = as_a_tag_tracker_reads(RIGS[name](seed=31), inverted=True)
    with pytest.raises(InputError, match=r"its own pose in the target's frame.*wrong remedy"):
        rig.fit(rows, wrist=wrist)
    (doubt,) = rig.fit(rows, wrist=other).doubts
    assert remedy in doubt and "its own pose in the target's frame" in doubt
    right = as_a_tag_tracker_reads(RIGS[name](seed=31), inverted=False)
    assert rig.fit(right, wrist=wrist).doubts == ()


@pytest.mark.parametrize("name", ["stereo", "wrist", "wrist pose"])
@pytest.mark.parametrize("loose", [True, False])
def test_a_loose_arm_is_told_from_noisy_readings(name, loose):
    cell = RIGS[name](seed=32, noise_px=0.25 if loose else 3)
    flanges = cell.poses(25)
    errors = loose * cell.random.normal(0, [1, 4], (25, 3, 2))
    cell.real = lambda flanges: flanges @ np.array([pose(*each.T) for each in errors])
    fit = rig.fit(cell.record(flanges), wrist=list(cell.wrist))
    blamed = [text for text in (*fit.notes, *fit.doubts) if "robot's poses are the largest" in text]
    assert len(blamed) == loose
    if loose:
        assert np.degrees(fit.model.hand_eye.pose_error_sd[0]) == pytest.approx(1, rel=0.3)


def test_two_swapped_frames_are_named_and_cost_nothing():
    cell = Cell(seed=7)
    fit = rig.fit(
        misread(cell, lambda flanges: flanges[[*range(5), 9, 6, 7, 8, 5, *range(10, 20)]])
    )
    assert sum("paired wrongly" in note for note in fit.notes) == 2
    assert fit.doubts == ()
    assert miss_mm(fit.model, cell) < 2


def test_a_symmetric_board_found_upside_down_is_named():
    cell = Cell(points_mm=board_mm(5, 5))
    recording = cell.record(cell.poses(20))
    left = np.array(recording.pixels["left"])
    left[75:100] = left[75:100][::-1]
    fit = rig.fit(recording.replace(pixels={**recording.pixels, "left": left}))
    assert any("frame 3 of left" in note and "reverse order" in note for note in fit.notes)


def test_too_few_poses_are_refused():
    cell = Cell()
    with pytest.raises(InputError, match="too few poses"):
        rig.fit(cell.record(cell.poses(3)))


@pytest.mark.parametrize(("factor", "codes"), [(1.0, []), (1.08, [Code.WRONG_LENS])])
def test_a_given_lens_that_the_images_contradict_is_named(factor, codes):
    cell = RIGS["lone"](seed=2)
    lens = Lens(*factor * np.diag(MATRIX)[:2], *MATRIX[:2, 2], *DISTORTION)
    result = rig.fit(cell.record(cell.poses(30)), lenses={"cam": lens})
    assert [note.code for note in result.notes if note.code == Code.WRONG_LENS] == codes
    assert result.model.cameras["cam"].lens.fx_px == pytest.approx(MATRIX[0, 0], rel=0.01)
