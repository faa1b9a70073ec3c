import io

import numpy as np
import photographed_arms as arms
import pytest
from films import film
from photographed_arms import Tripod, board_rows, joints_alone, matrix, poses, some_joints

from psom import load, rig, save
from psom.errors import InputError
from psom.rig.findings import Code
from psom.rig.io.arm_files import read_arm

KNOCKED = Tripod(turn_deg=(1.2, -1.5, 0.5), shift_mm=(30, -15, 20))
LOOK, LOOKS = some_joints(1, 3), some_joints(3, 4)
REMOUNTED = matrix([1.25, 0.05, 0], [-45, 10, 90])


def adapted(model, tripod, joints_deg, rows=None):
    rows = joints_alone(joints_deg) if rows is None else rows
    return rig.adapt(model, rows, images={"cam": tripod.photographs(joints_deg)})


def checked(model, tripod, joints_deg, rows=None):
    rows = joints_alone(joints_deg) if rows is None else rows
    return rig.check(model, rows, 5.0, images={"cam": tripod.photographs(joints_deg)})


@pytest.mark.parametrize("seed", range(3))
def test_one_image_restores_a_knocked_camera(invested, seed, tmp_path):
    save(invested, tmp_path / "rig.npz")
    model = adapted(load(tmp_path / "rig.npz"), KNOCKED, some_joints(1, 10 + seed))
    assert not model.doubts and KNOCKED.miss_px(model) < 1 < 10 < KNOCKED.miss_px(invested)
    assert model.moves["cam"].deg == pytest.approx(1.98, abs=0.15)
    assert model.moves["cam"].mm == pytest.approx(39, abs=5)


def test_a_camera_that_has_not_moved_keeps_its_calibration(invested):
    model = adapted(invested, Tripod(), LOOK)
    assert not (model.doubts or model.moves) and model.expected_mm == invested.expected_mm
    np.testing.assert_array_equal(model.cameras["cam"].centre_mm, invested.cameras["cam"].centre_mm)


def test_three_images_restore_a_camera_that_was_carried_and_one_names_the_next_pose(invested):
    carried = Tripod(40, turn_deg=(0, 5, 20))
    model = adapted(invested, carried, LOOKS)
    assert not model.doubts and carried.miss_px(model) < 1
    model = adapted(invested, carried, LOOK)
    assert model.doubts[0].cameras == ("cam",) and len(model.next_pose) == 7
    assert not adapted(model, carried, LOOKS).doubts


def test_the_room_tells_a_wrong_first_joint_from_a_camera_that_circled_the_base(invested):
    rows = joints_alone(LOOK + np.array([3.0, 0, 0, 0, 0, 0]))
    assert [doubt.code for doubt in adapted(invested, Tripod(), LOOK, rows).doubts] == [
        Code.UNCHECKED
    ]


def test_flange_poses_alone_place_the_base_and_the_last_link(invested):
    looks = [some_joints(3, seed) for seed in range(4, 9)]
    models = [adapted(invested, KNOCKED, q, poses(q).replace(joints_deg=None)) for q in looks]
    misses_px = [KNOCKED.miss_px(model) for model in models if not model.doubts]
    assert len(misses_px) >= 2 and max(misses_px) < 2


@pytest.mark.parametrize("tripod", [Tripod(), KNOCKED])
def test_the_arm_settles_whether_the_board_was_remounted(invested, tripod):
    rows = board_rows({"cam": tripod}, LOOK, REMOUNTED)
    assert rig.adapt(invested, rows).doubts
    model = adapted(invested, tripod, LOOK, rows)
    assert not model.doubts and tripod.miss_px(model) < 1
    assert model.target_moves[False].mm > 10 and bool(model.moves) == (tripod is KNOCKED)


def test_the_arm_vouches_for_a_board_that_was_not_touched(invested):
    model = adapted(invested, KNOCKED, LOOK, board_rows({"cam": KNOCKED}, LOOK))
    assert not (model.doubts or model.target_moves) and KNOCKED.miss_px(model) < 1


def test_check_passes_and_fails_by_the_arm(invested):
    assert checked(invested, Tripod(), LOOKS).passed
    failed = checked(invested, KNOCKED, LOOK)
    assert not failed.passed and failed.moved == ("cam",)
    assert failed.cameras["cam"].miss_px == pytest.approx(KNOCKED.miss_px(invested), rel=0.2)
    covered = rig.check(
        invested, poses(LOOK), 5.0, images={"cam": [np.full((450, 800), 90, np.uint8)]}
    )
    assert not covered.passed and covered.notes[0].code == Code.ARM_NOT_FOUND
    remounted = checked(invested, Tripod(), LOOK, board_rows({"cam": Tripod()}, LOOK, REMOUNTED))
    assert not remounted.moved and Code.TARGET_MOVED in [note.code for note in remounted.notes]


def test_a_model_without_the_arm_asks_for_it_once(invested, robot):
    plain, images = invested.amended(arm=None), {"cam": KNOCKED.photographs(LOOKS)}
    with pytest.raises(InputError, match="--robot"):
        rig.adapt(plain, poses(LOOKS), images=images)
    model = rig.adapt(plain, poses(LOOKS), images=images, robot=robot)
    assert model.arm and not model.doubts and KNOCKED.miss_px(model) < 1


def test_a_model_from_the_arm_alone_learns_a_tag(robot):
    taken = {"cam": Tripod().photographs(some_joints(4))}
    model = rig.fit(
        poses(some_joints(4)), images=taken, robot=robot, lenses={"cam": arms.LENS}
    ).model
    taught = adapted(model, Tripod(), LOOKS, board_rows({"cam": Tripod()}, LOOKS))
    later = rig.adapt(taught, board_rows({"cam": KNOCKED}, LOOK), target_untouched=True)
    assert not (taught.doubts or later.doubts) and KNOCKED.miss_px(later) < 2


def test_the_exported_urdf_has_the_links_errors(robot, tmp_path):
    real_deg, zeros_deg = some_joints(40), np.array([0, 0.4, -0.5, 0.3, 0, 0])
    tripods = {"a": Tripod(), "b": Tripod(20)}
    seen, recorded = board_rows(tripods, real_deg), board_rows(tripods, real_deg - zeros_deg)
    model = rig.fit(recorded.replace(pixels=seen.pixels), robot=robot).model
    files = rig.export(model, tmp_path)
    fresh_deg, names = some_joints(50, 9), {path.name for path in files.files}
    true_px = tripods["a"].pixels(poses(fresh_deg + zeros_deg).position_mm)

    def miss_px(urdf):
        flange_mm = read_arm(urdf).flange2base(fresh_deg).translation_mm
        return np.linalg.norm(files.cameras["a"].project(flange_mm) - true_px, axis=1).mean()

    assert miss_px(tmp_path / "robot.urdf") < miss_px(robot) / 3
    assert "l0" in (tmp_path / "cameras_ros1.launch").read_text() and "robot.urdf" in names


def path_deg(time_s):
    swing = np.sin(np.outer(time_s, [0.9, 1.1, 0.7, 1.3, 1.0, 0.5]) + np.arange(6))
    return [0, 10, 75, 0, 0, 0] + swing * [35, 20, 25, 50, 40, 40]


def test_tracking_a_video_finds_the_lag_and_repairs_a_shift(invested, tmp_path):
    lag_s, times_s, log_s = 0.06, np.arange(0, 4.8, 0.04), np.arange(0, 5.2, 0.02)
    tripods = [Tripod() if time_s < 3 else KNOCKED for time_s in times_s]
    video = film(
        tmp_path / "cam.mkv",
        list(map(Tripod.photograph, tripods, path_deg(times_s - lag_s))),
        "ffv1",
    )
    header = "time_s," + ",".join(f"q{n}_deg" for n in range(1, 7))
    np.savetxt(
        tmp_path / "log.csv", np.c_[log_s, path_deg(log_s)], "%.5f", ",", header=header, comments=""
    )
    tracker, out = rig.Tracker(invested), io.StringIO()
    history = rig.track(tracker, tmp_path / "log.csv", out, images={"cam": video})
    statuses = [line.split(",")[2] for line in out.getvalue().splitlines()[1:]]
    assert statuses[75] == "moved" and statuses[-1] == "ok" and statuses.count("ok") > 100
    assert len(history.knocks) == 1 and not tracker.calibration.doubts
    assert tracker.lag_ms["cam"] == pytest.approx(1e3 * lag_s, abs=8)
    assert KNOCKED.miss_px(tracker.calibration) < 1


def test_tracking_begins_after_a_knock_and_is_not_ok_while_the_camera_is_covered(invested):
    tracker, cover = rig.Tracker(invested), np.full((450, 800), 90, np.uint8)
    for joints_deg in LOOKS:
        last = tracker.see(
            None, None, {}, joints_deg=joints_deg, images={"cam": KNOCKED.photograph(joints_deg)}
        )
    assert last.status == "ok" and KNOCKED.miss_px(tracker.calibration) < 1
    assert tracker.see(None, None, {}, joints_deg=LOOK[0], images={"cam": cover}).status != "ok"
