"""Boards that other programs drew, in scenes that mislead, and the hints where there is none."""

import cv2
import numpy as np
import pytest
from photographed_boards import photograph, pose

from psom import InputError, rig
from psom.rig.detection.drawing import draw_board
from psom.rig.detection.image_files import read_image
from psom.rig.detection.lookalikes import lookalikes
from psom.rig.detection.opencv import tag_dictionary
from psom.rig.geometry.targets import as_board

OFFICIAL_36H11 = [0xD5D628584, 0xD97F18B49, 0xDD280910E, 0xE479E9C98]  # From AprilTag's sources.


def official_grid(columns, rows):
    """Tags of 80 px with gaps of 20, each as its official image shows it; and their corners."""
    image, corners = np.full((100 * rows + 20, 100 * columns + 20), 255, np.uint8), []
    for tag, (row, column) in enumerate(np.ndindex(rows, columns)):
        bits = np.reshape([*map(int, f"{OFFICIAL_36H11[tag]:036b}")], (6, 6))
        top, left = 20 + 100 * row, 20 + 100 * column
        image[top : top + 80, left : left + 80] = np.kron(255 * np.pad(bits, 1), np.ones((10, 10)))
        corners += [
            (left + u - 0.5, top + v - 0.5) for u, v in [(0, 0), (80, 0), (80, 80), (0, 80)]
        ]
    return image, np.array(corners)


@pytest.mark.parametrize(
    ("name", "text"),
    [("marker-chessboard", "chessboard:10x8:25"), ("ribbed-background", "chessboard:9x7:20")],
)
def test_chessboards_with_dots_or_beside_ribs(samples, name, text):
    found = rig.find_board(read_image(samples / name / "a.jpg"), text)
    true = np.loadtxt(samples / name / "a_corners.csv", delimiter=",", skiprows=1)
    assert min(abs(found[order] - true).max() for order in as_board(text).turns) < 0.3


def test_dots_in_the_first_squares_do_not_turn_the_board():
    image, true = photograph("chessboard:9x6:20", pose([20, -15, 30], [0, 0, 450]))
    for first in (0, 1):
        u, v = true[[first, first + 10]].mean(axis=0).astype(int).tolist()
        cv2.circle(image, (u, v), 7, 230 - int(image[v, u]), -1)
    np.testing.assert_allclose(rig.find_board(image, "chessboard:9x6:20"), true, atol=0.3)


def test_a_chessboard_at_the_edge_of_the_image_is_found_as_by_opencv():
    image, true = photograph("chessboard:5x4:50", pose([0, 0, 35], [0, 0, 700]))
    image = image[: int(true[:, 1].max()) + 6]
    assert cv2.findChessboardCornersSB(image, (5, 4))[0]
    np.testing.assert_allclose(rig.find_board(image, "chessboard:5x4:50"), true, atol=0.3)


def test_kalibrs_grid_is_whole_and_in_kalibrs_frame(samples):
    board = as_board("aprilgrid:6x6:60:18")
    found = rig.find_board(read_image(samples / "aprilgrid/a.jpg"), board)
    board2image = cv2.findHomography(board.points_mm[:, :2], found)[0]
    flat = cv2.perspectiveTransform(board.points_mm[None, :, :2].copy(), board2image)[0]
    np.testing.assert_allclose(found, flat, atol=0.3, equal_nan=False)
    assert found[0, 0] == found[:, 0].min() and found[0, 1] > found[-1, 1]  # At the bottom left.


@pytest.mark.parametrize(("columns", "rows"), [(2, 2), (2, 1), (1, 3)])
def test_a_grid_of_the_official_images(columns, rows):
    image, corners = official_grid(columns, rows)
    found = rig.find_board(image, f"apriltag:{columns}x{rows}:40:10")
    np.testing.assert_allclose(found, corners, atol=0.1)


def test_a_lone_official_tag_starts_at_its_bottom_right():
    image, corners = official_grid(1, 1)
    np.testing.assert_allclose(
        rig.find_board(image, "apriltag:40"), corners[[2, 3, 0, 1]], atol=0.1
    )


def test_one_tag_of_a_grid_goes_by_the_other_images(tmp_path):
    image, corners = official_grid(2, 1)
    cv2.imwrite(str(tmp_path / "1.png"), image)
    image[:, 110:] = 255
    cv2.imwrite(str(tmp_path / "2.png"), image)
    found = rig.detect([tmp_path], board="apriltag:2x1:40:10")
    np.testing.assert_allclose(found.pixels[""][1, :4], corners[:4], atol=0.1)
    assert not found.doubts
    assert "two tags" in rig.detect([tmp_path / "2.png"], board="apriltag:2x1:40:10").doubts[0]


def test_an_opencv_with_the_official_images_changes_nothing(monkeypatch):
    def official(_):
        bits = (np.array([*f"{code:036b}"], np.uint8).reshape(6, 6) for code in OFFICIAL_36H11)
        return cv2.aruco.Dictionary(
            np.vstack([*map(cv2.aruco.Dictionary.getByteListFromBits, bits)]), 6, 5
        )

    monkeypatch.setattr(cv2.aruco, "getPredefinedDictionary", official)
    drawn = tag_dictionary.__wrapped__("36h11").generateImageMarker(1, 80)
    np.testing.assert_array_equal(drawn, official_grid(2, 1)[0][99:19:-1, 199:119:-1])
    np.testing.assert_array_equal(drawn, draw_board("apriltag:40:id=1", 2)[20:100, 20:100])


@pytest.mark.parametrize(
    ("name", "asked", "hint"),
    [
        ("wrong-board-hint", "chessboard:9x6:20", "the board chessboard:11x8:20"),
        ("marker-chessboard", "charuco:7x5:30", "a chessboard of 10x8 inner corners"),
        ("aprilgrid", "apriltag:6x6:60:18", "Kalibr's aprilgrid, with the ids [01] to 35"),
    ],
)
def test_the_hint_is_true(samples, name, asked, hint):
    with pytest.raises(InputError, match=f"a.jpg shows {hint}.$"):
        rig.detect([samples / name / "a.jpg"], board=asked)


def test_a_chessboard_is_found_beside_another(tmp_path):
    shots = [
        photograph(f"chessboard:{size}:20", pose([10, 5, 9], [0, 0, 450]))
        for size in ("7x4", "9x6")
    ]
    cv2.imwrite(str(tmp_path / "1.png"), np.hstack([image for image, _ in shots]))
    found = rig.detect([tmp_path], board="chessboard:7x4:20")
    np.testing.assert_allclose(found.pixels[""][0], shots[0][1], atol=0.2)


def test_a_room_without_a_board_gives_no_hint():
    blots = np.random.default_rng(0).choice(np.array([30, 220], np.uint8), (40, 50), p=[0.35, 0.65])
    assert (
        lookalikes(
            cv2.blur(np.kron(blots, np.ones((7, 7), np.uint8)), (3, 3)), as_board("aruco:40")
        )
        == ""
    )


@pytest.mark.parametrize("images", ["euler-through-detect/a", "video/b_frames.avi"])
def test_a_wrong_count_of_poses_is_named_before_any_search(samples, monkeypatch, images):
    monkeypatch.setattr("psom.rig.detection.images.sighted", None)
    with pytest.raises(InputError, match="has 3 poses, but the images make"):
        rig.detect([samples / images], board="aruco:40", poses=rig.Recording(np.eye(3), {}))
