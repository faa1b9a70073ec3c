import io

import cv2
import numpy as np
import pytest
from photographed_boards import photograph, pose
from scipy.spatial.transform import Rotation

from psom import rig
from psom.errors import InputError
from psom.rig.detection.frames import frames_of
from psom.rig.detection.video import Video
from psom.rig.geometry.poses import Pose
from psom.rig.geometry.targets import as_board
from psom.rig.io.tables.writing import write_table

CHARUCO, SYMMETRIC = "charuco:7x5:30", "chessboard:7x5:25"
MOUNT = pose([5, 170, 20], [10, -20, 50])
BASE2CAM = {"a": pose([0, 0, 0], [0, 0, 620]), "b": pose([10, 15, 170], [0, 0, 620])}


def views(count, seed=0, about=(25, 25, 170)):
    """The board's middle in a frame that is fixed to the cameras."""
    turns_deg = np.random.default_rng(seed).uniform(-1, 1, (count, 3)) * about
    return [pose(t * (1, 1, 0), t / 10) @ pose(t * (0, 0, 1), [0, 0, 0]) for t in turns_deg]


def flanges(boards, on_wrist=False):
    poses = Pose.stack(boards)
    poses = (poses.inverse() if on_wrist else poses) @ MOUNT
    return rig.Recording(poses.translation_mm, {}, orientation=poses.quaternion)


def shoot(folder, text, boards, cameras="a"):
    true = {}
    for camera in cameras:
        (folder / camera).mkdir(parents=True)
        shots = [photograph(text, BASE2CAM[camera] @ board) for board in boards]
        for frame, (image, _) in enumerate(shots, start=1):
            cv2.imwrite(str(folder / camera / f"{frame}.bmp"), image)
        true[camera] = np.array([pixels for _, pixels in shots])
    return true


def orders_that_fit(text, found, true):
    orders = enumerate(as_board(text).symmetries)
    return {index for index, order in orders if abs(found[:, order] - true).max() < 0.3}


@pytest.mark.parametrize(("text", "on_wrist"), [(SYMMETRIC, False), ("dots:5x5:30", True)])
def test_the_robot_settles_symmetry_across_frames_cameras_and_runs(tmp_path, text, on_wrist):
    orders = []
    for run, count in enumerate((8, 4)):
        boards = views(count, run)
        true = shoot(folder := tmp_path / f"run{run}", text, boards, "ab")
        found = rig.detect([folder], "ab", board=text, poses=flanges(boards, on_wrist))
        assert not found.doubts
        orders += [orders_that_fit(text, found.pixels[name], true[name]) for name in "ab"]
    assert len(set.intersection(*orders)) == 1


def test_symmetry_that_cannot_be_settled_is_a_doubt(tmp_path, run_psom):
    shoot(tmp_path, SYMMETRIC, boards := views(4, about=(0, 0, 170)))
    assert "two axes" in rig.detect([tmp_path], board=SYMMETRIC, poses=flanges(boards)).doubts[0]
    one = rig.detect([tmp_path / "a/1.bmp"], board=SYMMETRIC, poses=flanges(boards[:1]))
    assert one.doubts
    ran = run_psom("detect", tmp_path, "--board", SYMMETRIC)
    assert (ran.returncode, ran.stdout.count("\n")) == (1, 1 + 4 * 35)
    assert "no --poses" in ran.stderr


def test_a_symmetric_board_gets_its_labels_under_a_wrong_rotation(tmp_path):
    true = shoot(tmp_path, SYMMETRIC, boards := views(8))
    robot = flanges(boards)
    angles_deg = Rotation.from_quat(robot.orientation).as_euler("xyz", degrees=True)
    misread = Rotation.from_rotvec(angles_deg, degrees=True).as_quat()
    found = rig.detect(
        [tmp_path], board=SYMMETRIC, poses=robot.replace(orientation=misread, angles_deg=angles_deg)
    )
    assert "--rotation" in found.doubts[0]
    assert orders_that_fit(SYMMETRIC, found.pixels[""], true["a"])


def test_both_routes_give_one_recording_though_a_board_is_missed(tmp_path, run_psom):
    true = shoot(tmp_path / "shots", CHARUCO, boards := views(4), "ab")
    for name in ("a/2", "b/2", "b/3"):
        cv2.imwrite(str(tmp_path / f"shots/{name}.bmp"), np.zeros((480, 640), np.uint8))
    rig.write_recording(robot := flanges(boards), tmp_path / "poses.csv")
    detect = ("detect", "shots", "--cameras", "a,b", "--board", CHARUCO, "-o")
    ran = run_psom(*detect, "whole.csv", "--poses", "poses.csv", cwd=tmp_path)
    assert (ran.returncode, ran.stderr) == (0, "psom: of 8, left blank: 3 no board.\n")
    assert run_psom(*detect, "pixels.csv", cwd=tmp_path).returncode == 0
    later = rig.read_recording(tmp_path / "pixels.csv", poses=tmp_path / "poses.csv")
    for rows in (rig.read_recording(tmp_path / "whole.csv"), later[later.frame != "2"]):
        frame, point = rows.frame.astype(int) - 1, rows.point.astype(int)
        assert len(rows) == 3 * 24
        np.testing.assert_allclose(rows.pixels["a"], true["a"][frame, point], atol=0.2)
        np.testing.assert_allclose(rows.position_mm, robot.position_mm[frame], atol=1e-3)
        np.testing.assert_allclose(rows.point_mm, as_board(CHARUCO).points_mm[point])
        assert np.isnan(rows.pixels["b"][frame == 2]).all()


def test_numbered_images_find_their_poses_when_one_is_lost(tmp_path):
    shoot(tmp_path, CHARUCO, boards := views(3))
    (tmp_path / "a/2.bmp").unlink()
    robot = flanges(boards)
    found = rig.detect([tmp_path], board=CHARUCO, poses=robot.replace(frame=[1, 2, 3]))
    np.testing.assert_array_equal(found.recording.position_mm[::24], robot.position_mm[[0, 2]])
    with pytest.raises(InputError, match="3 poses, but the images make 2 rows"):
        rig.detect([tmp_path], board=CHARUCO, poses=robot)
    unnumbered = (tmp_path / "a/1.bmp").rename(tmp_path / "look.bmp")
    with pytest.raises(InputError, match="3 poses, but the images make 1 row"):
        rig.detect([unnumbered], board=CHARUCO, poses=robot.replace(frame=[0, 1, 2]))


def test_cameras_may_follow_different_boards(tmp_path):
    shoot(tmp_path, CHARUCO, views(1))
    true = shoot(tmp_path, "aruco:80", views(1), "b")
    rows = rig.detect([tmp_path], "ab", board={"": CHARUCO, "b": "aruco:80"}).recording
    assert len(set(rows.point)) == 24 + 4
    np.testing.assert_allclose(rows.pixels["b"][24:], true["b"][0], atol=0.2)
    assert np.isnan(rows.pixels["a"][24:]).all()


def film(path, images, rate=10):
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"MJPG"), rate, (640, 480))
    for image in images:
        writer.write(np.dstack([image] * 3))
    writer.release()
    return path


def test_a_video_is_paired_with_the_robots_log_by_time(tmp_path):
    def board_at(time_s):
        return pose([10, 20 * time_s, 0], [50 * time_s, 0, 0])

    shots = [photograph(CHARUCO, BASE2CAM["a"] @ board_at(frame / 10)) for frame in range(6)]
    video = film(tmp_path / "cam.avi", [image for image, _ in shots])
    assert [frame.time_s for frame in frames_of(Video(video))] == pytest.approx(np.arange(6) / 10)
    stamps_s = np.arange(-0.1, 0.7, 0.03)
    log = flanges([board_at(time_s) for time_s in stamps_s]).replace(time_s=1.7e9 + stamps_s)
    found = rig.detect([video], ["cam"], board=CHARUCO, poses=log, every=2, start_s=[1.7e9])
    write_table(found.columns(), tmp_path / "recording.csv")
    rows = rig.read_recording(tmp_path / "recording.csv")
    np.testing.assert_allclose(rows.time_s[::24] - 1.7e9, [0, 0.2, 0.4], atol=1e-4)
    true = flanges([board_at(time_s) for time_s in (0, 0.2, 0.4)])
    np.testing.assert_allclose(rows.position_mm[::24], true.position_mm, atol=0.01)
    np.testing.assert_allclose(rows.pixels["cam"], np.vstack([p for _, p in shots[::2]]), atol=0.2)
    with pytest.raises(InputError, match="one clock"):
        rig.detect([video], ["cam"], board=CHARUCO, poses=log, every=2)


def test_videos_of_a_light_share_rows_where_they_share_times(tmp_path):
    images = [cv2.circle(np.zeros((480, 640), np.uint8), (u, 90), 4, 255, -1) for u in (50, 70, 90)]
    videos = film(tmp_path / "a.avi", images), film(tmp_path / "b.avi", images[::2], rate=5)
    found = rig.detect(videos, "ab")
    write_table(found.columns(), text := io.StringIO())
    assert text.getvalue().startswith("image,a_u,a_v,a_status,b_u,b_v,b_status,time_s\n")
    np.testing.assert_allclose(found.pixels["b"][:, 0], [50, np.nan, 90], atol=0.1)


def test_stamps_in_names_are_times(tmp_path):
    for name in ("1700000001500000000", "1700000000250000000"):
        cv2.imwrite(str(tmp_path / f"{name}.png"), np.zeros((20, 20), np.uint8))
    assert [frame.time_s for frame in frames_of(tmp_path)] == [1700000000.25, 1700000001.5]


def test_what_is_wrong_is_named(tmp_path):
    shoot(tmp_path, "chessboard:9x6:20", views(1))
    shoot(tmp_path, "charuco:5x4:40:30:6x6_250:legacy", views(1), "b")
    (tmp_path / "text.mp4").write_text("no video")
    cv2.imwrite(str(tmp_path / "turned.png"), np.zeros((640, 480), np.uint8))
    for images, board, message in [
        (["a"], "chessboard:10x7:20", "shows the board chessboard:9x6:20"),
        (["b"], "charuco:5x4:40", "dictionary 6x6_1000, with the ids 0 to 9"),
        (["text.mp4"], CHARUCO, "not a video"),
        (["a", "text.mp4"], CHARUCO, "no images beside"),
        (["a", "turned.png"], CHARUCO, "480 x 640 and 640 x 480"),
    ]:
        with pytest.raises(InputError, match=message):
            rig.detect([tmp_path / name for name in images], board=board)


def test_forty_photographs_of_a_symmetric_board(measured_data):
    table = measured_data / "ur3e/ur3e.csv"
    found = rig.detect([measured_data / "ur3e/cam3"], board="chessboard:9x7:20", poses=table)
    true = rig.read_recording(table).pixels["cam3"].reshape(40, 63, 2)
    assert not found.doubts
    assert orders_that_fit("chessboard:9x7:20", found.pixels[""], true)
