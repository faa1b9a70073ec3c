"""SCARA and gantry robots, whose poses cannot show all of where the target sits."""

from pathlib import Path

import numpy as np
import pytest
from board_rigs import MATRIX, RIGS, facing, miss_mm, pose

from psom import InputError, load, rig

SCARA = Path(__file__).parent / "faults/scara"
ONE_AXIS, NO_AXIS = (0, 0, 40), (0, 0, 0)


def recorded(name, tilt_deg):
    """With the true origin of the target, as far as it must be measured."""
    cell = RIGS[name](tilt_deg=tilt_deg, seed=11)
    origin_mm = (cell.room if cell.wrist else cell.mount)[:3, 3]
    if any(tilt_deg):  # The flange's z axis lies along the base's x.
        origin_mm = np.where(np.arange(3) == (0 if cell.wrist else 2), origin_mm, np.nan)
    return cell, cell.record(cell.poses(20)), origin_mm


def camera_off_mm(model, cell):
    name, cam2mount = next(iter((cell.wrist or cell.fixed).items()))
    return np.linalg.norm(model.hand_eye.mount2cam(name).origin_mm - cam2mount[:3, 3])


@pytest.mark.parametrize("tilt_deg", [ONE_AXIS, NO_AXIS])
@pytest.mark.parametrize("name", ["stereo", "depth", "pose", "wrist", "wrist pose"])
def test_one_measurement_settles_it_and_without_that_the_error_is_honest(name, tilt_deg):
    cell, rows, origin_mm = recorded(name, tilt_deg)
    fit = rig.fit(rows, wrist=list(cell.wrist), target_mm=origin_mm)
    assert fit.doubts == ()
    assert camera_off_mm(fit.model, cell) < 8
    assert miss_mm(fit.model, cell) < 1.5 * fit.model.expected_mm < 2.5

    fit = rig.fit(rows, wrist=list(cell.wrist))
    (doubt,) = fit.doubts
    asked = "X Y Z" if tilt_deg == NO_AXIS else "X nan nan" if cell.wrist else "nan nan Z"
    assert f"--target-mm {asked}." in doubt
    assert camera_off_mm(fit.model, cell) < 200
    assert miss_mm(fit.model, cell) < fit.model.expected_mm


def test_a_model_adapts_from_one_look_and_keeps_the_measured_height():
    cell, rows, origin_mm = recorded("stereo", ONE_AXIS)
    model = rig.fit(rows, target_mm=origin_mm).model
    cell.fixed = cell.anywhere()
    for looks in (1, 3):
        adapted = rig.adapt(model, cell.record(cell.poses(looks)), target_untouched=looks == 1)
        assert adapted.doubts == ()
        assert miss_mm(adapted, cell) < 2 * adapted.expected_mm < 5


@pytest.mark.parametrize("name", ["lone", "pose"])
def test_a_remount_asks_for_a_new_measurement_and_a_move_says_what_it_assumed(name):
    cell, rows, origin_mm = recorded(name, ONE_AXIS)
    model = rig.fit(rows, target_mm=origin_mm).model
    cell.fixed = cell.anywhere()
    adapted = rig.adapt(model, cell.record(cell.poses(6)))
    assert adapted.doubts == () and "does not tilt" in adapted.notes[0]
    cell.mount = pose(shift_mm=(10, 5, 0)) @ cell.mount
    adapted = rig.adapt(model, cell.record(cell.poses(6)))
    assert "measure it and fit again" in adapted.doubts[0]


@pytest.mark.parametrize("name", ["stereo", "pose", "wrist"])
def test_one_wrong_orientation_does_not_pass_for_a_tilt(name):
    cell, rows, origin_mm = recorded(name, ONE_AXIS)
    orientation = np.where((rows.frame == rows.frame[0])[:, None], [0, 0, 0, 1], rows.orientation)
    rows = rows.replace(orientation=orientation)
    fit = rig.fit(rows, wrist=list(cell.wrist), target_mm=origin_mm)
    assert fit.doubts == () and camera_off_mm(fit.model, cell) < 8


def test_a_slight_tilt_is_used_and_outweighs_a_wrong_measurement():
    cell, rows, origin_mm = recorded("stereo", (2, 2, 40))
    fit = rig.fit(rows)
    assert fit.doubts == () and miss_mm(fit.model, cell) < 1.5
    assert "--target-mm gives" in rig.fit(rows, target_mm=-origin_mm).doubts[0]


@pytest.mark.parametrize("name", ["stereo", "pose", "light"])
def test_a_tilt_of_half_a_degree_is_doubted_with_the_tilt_that_would_settle_it(name):
    _, rows, _ = recorded(name, (0.5, 0.5, 40))
    (doubt,) = rig.fit(rows).doubts
    assert "mostly about one axis, (1" in doubt and "Add a pose" in doubt


def test_a_board_at_one_height_keeps_a_plausible_lens_and_says_what_it_assumed():
    cell = RIGS["lone"](tilt_deg=NO_AXIS, mount=pose(shift_mm=(-90, -60, 120)), seed=11)
    cell.fixed = {"cam": facing((1700, 50, 400), (720, 50, 400))}
    flanges = cell.poses(20)
    flanges[:, 0, 3] = 600
    fit = rig.fit(cell.record(flanges), target_mm=cell.mount[:3, 3])
    assert fit.model.cameras["cam"].lens.fx_px > 400
    assert any("the camera is fixed in the room" in note for note in fit.notes)


@pytest.mark.parametrize("seed", range(3))
def test_a_gantrys_wrist_camera_that_was_not_declared_is_named(seed):
    cell = RIGS["wrist"](tilt_deg=NO_AXIS, seed=seed)
    with pytest.raises(InputError, match="either 'hand' is on the wrist"):
        rig.fit(cell.record(cell.poses(20)))


def test_a_wrist_camera_that_was_remounted_is_level_with_the_flange_at_the_end():
    cell, before, _ = recorded("wrist", ONE_AXIS)
    cell.wrist = {"hand": cell.wrist["hand"] @ pose((1, 0, 2), (5, 0, 30))}
    after = cell.record(cell.poses(20), frame=np.repeat(np.arange(20, 40), len(cell.points_mm)))
    rows = rig.Recording(
        np.vstack([before.position_mm, after.position_mm]),
        {"hand": np.vstack([before.pixels["hand"], after.pixels["hand"]])},
        setup=np.repeat(["first", "second"], len(before)),
        **{
            name: np.concatenate([getattr(before, name), getattr(after, name)])
            for name in ("orientation", "point_mm", "frame")
        },
    )
    model = rig.fit(rows, wrist="hand").model
    assert model.hand_eye.mount2cam("hand").origin_mm[2] == pytest.approx(0, abs=1)
    assert miss_mm(model, cell) < 0.5


def test_a_measurement_that_the_poses_contradict_is_doubted_and_not_used():
    cell = RIGS["stereo"](seed=11)
    rows, origin_mm = cell.record(cell.poses(20)), cell.mount[:3, 3]
    assert rig.fit(rows, target_mm=origin_mm + 1).doubts == ()
    fit = rig.fit(rows, target_mm=origin_mm * [1, 1, -1])
    assert "but the robot's motion puts the target's origin at" in fit.doubts[0]
    assert miss_mm(fit.model, cell) < 1


@pytest.mark.parametrize(
    ("name", "tilt_deg", "target_mm", "cause"),
    [
        ("stereo", ONE_AXIS, [0, 0], "takes x, y and z"),
        ("mixed", ONE_AXIS, [0, 0, 0], "is for one target"),
        ("light", NO_AXIS, [0, 0, 0], "a light at one orientation"),
    ],
)
def test_a_measurement_that_cannot_apply_is_refused(name, tilt_deg, target_mm, cause):
    cell, rows, _ = recorded(name, tilt_deg)
    with pytest.raises(InputError, match=cause):
        rig.fit(rows, wrist=list(cell.wrist), target_mm=target_mm)


def test_the_command_asks_for_the_height_and_then_places_the_camera(run_psom, tmp_path):
    fit = "fit", SCARA / "recording.csv", "--lens", f"cam={SCARA / 'lens.yaml'}"
    ran = run_psom(*fit, "-o", tmp_path / "open.npz")
    assert ran.returncode == 1 and "--target-mm nan nan Z" in ran.stderr
    ran = run_psom(*fit, "--target-mm", "nan", "nan", 10.4, "-o", tmp_path / "model.npz")
    assert ran.returncode == 0
    model = load(tmp_path / "model.npz")
    np.testing.assert_allclose(model.cameras["cam"].centre_mm, [422, -2, 740], atol=1)
    for u, v, *true_mm in np.loadtxt(SCARA / "objects.csv", delimiter=",", skiprows=1):
        found = rig.locate(model, {"cam": [u, v]}, z_mm=true_mm[2])
        assert found.status == "ok" and np.linalg.norm(found.position_mm - true_mm) < 1


def test_a_plan_for_a_scara_turns_about_the_vertical_alone(run_psom):
    poses = rig.plan_poses((400, 0, 100), board="aruco:50", tilt_deg=0).flange2base
    np.testing.assert_allclose(poses.rotation[:, :, 2], [[0, 0, -1]] * 30, atol=1e-12)
    bearings_deg = np.degrees(np.arctan2(-poses.rotation[:, 1, 0], -poses.rotation[:, 0, 0]))
    assert 75 < np.ptp(bearings_deg) <= 80
    assert "--target-mm nan nan Z" in run_psom("plan", "--count", 15, "--tilt-deg", 0).stderr


@pytest.mark.parametrize("name", ["lone", "wrist"])
@pytest.mark.parametrize(("tilt_deg", "axis"), [(ONE_AXIS, "x"), (NO_AXIS, "x, y or z")])
def test_a_mirrored_image_and_a_reversed_axis_are_both_named_for_either(name, tilt_deg, axis):
    cell, rows, _ = recorded(name, tilt_deg)
    ((camera, pixels),) = rows.pixels.items()
    for spoiled in (
        rows.replace(pixels={camera: pixels[:, ::-1]}),
        rows.replace(position_mm=rows.position_mm * [-1, 1, 1]),
    ):
        with pytest.raises(InputError, match="wrong remedy fits too") as refusal:
            rig.fit(spoiled, wrist=list(cell.wrist))
        assert f"robot's {axis} is reversed" in str(refusal.value)
        assert f"u and v of camera {camera!r} are swapped" in str(refusal.value)


@pytest.mark.parametrize("tilt_deg", [ONE_AXIS, NO_AXIS])
def test_a_lens_that_took_up_an_axis_in_centimetres_is_doubted(tilt_deg):
    cell = RIGS["wrist"](tilt_deg=tilt_deg, seed=11, room=pose((0, 90, 0), (1250, 0, 450)))
    cell.wrist["hand"] = pose((0, 0, 90), (40, -30, 60))
    rows = cell.record(cell.poses(20))
    rows = rows.replace(position_mm=rows.position_mm * [0.1, 1, 1])
    (doubt,) = rig.fit(rows, wrist="hand", target_mm=cell.room[:3, 3]).doubts
    assert "No lens is so wide" in doubt and "centimetres" in doubt


def test_a_light_that_never_turns_is_said_to_be_at_its_positions():
    _, rows, _ = recorded("light", NO_AXIS)
    assert [each for each in rig.fit(rows).notes if "add the light's offset" in each]


def test_every_reflection_across_the_axis_of_turning_is_named():
    _, rows, _ = recorded("lone", ONE_AXIS)
    with pytest.raises(InputError) as refusal:
        rig.fit(rows.replace(position_mm=rows.position_mm[:, [0, 2, 1]]))
    for cause in "y and z are swapped", "y is reversed", "z is reversed":
        assert cause in str(refusal.value)


@pytest.mark.parametrize("name", ["lone", "wrist"])
def test_the_measured_origin_of_a_board_with_a_wrong_pitch_is_its_real_one(name):
    cell, rows, origin_mm = recorded(name, NO_AXIS)
    settings = {"wrist": list(cell.wrist), "target_mm": origin_mm}
    right, stretched = (
        rig.fit(rows.replace(point_mm=rows.point_mm * [pitch, 1, 1]), **settings).model
        for pitch in (1, 1.2)
    )
    assert camera_off_mm(stretched, cell) < camera_off_mm(right, cell) + 1


@pytest.mark.parametrize("tilt_deg", [ONE_AXIS, NO_AXIS])
@pytest.mark.parametrize("name", ["lone", "wrist"])
def test_a_lens_of_another_image_size_is_not_blamed_on_the_poses(name, tilt_deg):
    cell, rows, origin_mm = recorded(name, tilt_deg)
    lenses = {rows.cameras[0]: rig.Lens(*MATRIX[[0, 1, 0, 1], [0, 1, 2, 2]] * 1.5)}
    fit = rig.fit(rows, wrist=list(cell.wrist), target_mm=origin_mm, lenses=lenses)
    assert [each for each in fit.notes if "contradict the lens" in each]
    assert miss_mm(fit.model, cell) < 2 * fit.model.expected_mm


def test_one_plane_seen_head_on_is_said_to_leave_the_focal_length_open():
    cell = RIGS["wrist"](tilt_deg=ONE_AXIS, seed=11, room=pose((0, 90, 0), (1250, 0, 450)))
    flanges = cell.poses(20)

    def is_noted():
        fit = rig.fit(cell.record(flanges), wrist="hand", target_mm=cell.room[:3, 3])
        return any("hardly tell the focal length" in each for each in fit.notes)

    assert not is_noted()
    flanges[:, 0, 3] = 600
    assert is_noted()


def test_a_mirror_that_shows_only_after_the_fit_is_named_too():
    cell = RIGS["wrist"](tilt_deg=ONE_AXIS, seed=11, room=pose((0, 90, 0), (1250, 0, 450)))
    flanges = cell.poses(20)
    flanges[:, 0, 3] = 600 + (flanges[:, 0, 3] - 600) / 4
    rows = cell.record(flanges)
    with pytest.raises(InputError) as refusal:
        rig.fit(rows.replace(pixels={"hand": rows.pixels["hand"][:, ::-1]}), wrist="hand")
    assert "x is reversed" in str(refusal.value) and "u and v" in str(refusal.value)
