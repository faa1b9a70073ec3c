import cv2
import numpy as np
import pytest
from photographed_boards import CAMERA, photograph, pose

from psom import InputError, rig
from psom.rig.geometry.targets import as_board

BOARD, VIEW = as_board("charuco:7x5:30"), pose([35, -25, 10], [0, 0, 520])
IMAGE = photograph(BOARD, VIEW)[0]
TRUE_MM = VIEW.apply(BOARD.points_mm - BOARD.points_mm.mean(axis=0))[:, 2]


def plane_mm():
    """The depth image of the board's plane, with a hole in each 50 pixels."""
    rays = np.dstack([*np.mgrid[:480, :640][::-1], np.ones((480, 640))]) @ np.linalg.inv(CAMERA).T
    normal = VIEW.rotation[:, 2]
    depth_mm = np.rint(normal @ VIEW.translation_mm / (rays @ normal)).astype(np.uint16)
    depth_mm[::10, ::5] = 0
    return depth_mm


def save(folder, colour, depth, depth_mm):
    for name, image in (("left/" + colour, IMAGE), ("left_depth/" + depth, depth_mm)):
        (folder / name).parent.mkdir(exist_ok=True)
        cv2.imwrite(str(folder / name), image)


@pytest.mark.parametrize(
    ("colour", "depth"),
    [
        ("look.bmp", "look.png"),
        ("rgb_07.bmp", "depth_7.tif"),
        ("1700000000.5.bmp", "1700000000.508.png"),
    ],
)
def test_each_point_gets_its_depth(tmp_path, run_psom, colour, depth):
    save(tmp_path, colour, depth, plane_mm())
    (tmp_path / "poses.csv").write_text("x_mm,y_mm,z_mm\n1,2,3\n")
    flags = f"--cameras left --board {BOARD} --depth left=left_depth --poses poses.csv -o a.csv"
    assert run_psom("detect", ".", *flags.split(), cwd=tmp_path).returncode == 0
    found_mm = rig.read_recording(tmp_path / "a.csv").pixels["left"][:, 2]
    np.testing.assert_allclose(found_mm, TRUE_MM, atol=0.5)


def test_a_light_without_a_reading_or_an_image_has_no_depth(tmp_path, caplog):
    (tmp_path / "depth").mkdir()
    for number, depth_mm in enumerate([700, 0, None]):
        light = cv2.circle(np.zeros((60, 80), np.uint8), (20 + 9 * number, 30), 3, 255, -1)
        cv2.imwrite(str(tmp_path / f"{number}.png"), light)
        if depth_mm is not None:
            cv2.imwrite(str(tmp_path / f"depth/{number}.png"), np.full((60, 80), depth_mm, "u2"))
    found = rig.detect([tmp_path], depth={"": tmp_path / "depth"})
    np.testing.assert_allclose(found.columns()["depth_mm"], [700, np.nan, np.nan])
    assert "no depth for 1 of the images" in caplog.text


@pytest.mark.parametrize(
    ("name", "depth_mm", "camera", "cause"),
    [
        ("1.png", np.ones((240, 320), "u2"), "left", "320 x 240 and 640 x 480"),
        ("1.png", np.ones((480, 640), "u1"), "left", "16-bit grey"),
        ("1.tif", np.ones((480, 640), "f4"), "left", "16-bit grey"),
        ("2.png", np.ones((480, 640), "u2"), "left", "named like the colour ones"),
        ("1.png", np.ones((480, 640), "u2"), "top", "one of the --cameras"),
    ],
)
def test_what_is_no_aligned_depth_is_refused(tmp_path, name, depth_mm, camera, cause):
    save(tmp_path, "1.bmp", name, depth_mm)
    with pytest.raises(InputError, match=cause):
        rig.detect([tmp_path], ["left"], board=BOARD, depth={camera: tmp_path / "left_depth"})
