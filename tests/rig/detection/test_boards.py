import csv
import re
import sys
from xml.etree import ElementTree

import cv2
import numpy as np
import pytest
from photographed_boards import photograph, pose, random_view

from psom import rig
from psom.errors import InputError
from psom.rig.detection.drawing import draw_board
from psom.rig.detection.image_files import read_image
from psom.rig.geometry.targets import as_board

BOARDS = [
    "charuco:7x5:30",
    "charuco:5x6:30:20:5x5_100:id=20:legacy",
    "chessboard:9x6:20",
    "chessboard:9x7:20",
    "chessboard:5x5:25",
    "dots:7x5:25",
    "dots:7x5:25:large",
    "dots:6x6:25:large",
    "dots:4x11:15:staggered",
    "aruco:60:id=9",
    "apriltag:3x2:50:10",
    "aprilgrid:3x2:45:13.5",
]
VIEW = pose([20, -15, 30], [0, 0, 520])


@pytest.mark.parametrize("text", BOARDS)
def test_points_are_found_with_their_labels_at_any_turn(text):
    board, random = as_board(text), np.random.default_rng(7)
    assert as_board(str(board)) == board
    for _ in range(4):
        image, true = photograph(board, random_view(random, (480, 600), 40))
        found = rig.find_board(image, text)
        assert min(abs(found[order] - true).max() for order in board.symmetries) < 0.2


@pytest.mark.parametrize("text", [*BOARDS, "chessboard:6x6:20", "dots:4x10:15:staggered"])
def test_symmetries_are_the_turns_that_leave_the_print_the_same(text):
    image = draw_board(text, 2).astype(int)
    turned = [np.rot90(image, turn) for turn in range(4)]
    same = sum(each.shape == image.shape and abs(each - image).max() < 3 for each in turned)
    assert len(as_board(text).symmetries) == same


@pytest.mark.parametrize("legacy", [False, True])
def test_a_charuco_board_is_opencvs(legacy):
    dictionary = cv2.aruco.getPredefinedDictionary(cv2.aruco.DICT_4X4_250)
    theirs = cv2.aruco.CharucoBoard((5, 6), 30, 18, dictionary)
    theirs.setLegacyPattern(legacy)
    ours = as_board("ChArUco:5x6:30mm:18:DICT_4X4_250" + ":legacy" * legacy)
    np.testing.assert_allclose(ours.points_mm, theirs.getChessboardCorners())
    np.testing.assert_array_equal(draw_board(ours, 2), theirs.generateImage((360, 420), None, 30))


def test_a_half_hidden_charuco_board_gives_only_true_corners():
    image, true = photograph("charuco:7x5:30", VIEW)
    image[:, :300] = 90
    found = rig.find_board(image, "charuco:7x5:30")
    assert np.isfinite(found[true[:, 0] > 315]).all()
    assert np.isnan(found[true[:, 0] < 300]).all()
    assert np.nanmax(abs(found - true)) < 0.3


@pytest.mark.parametrize("text", ["charuco:12x9:20", "dots:13x10:18:large", "chessboard:11x8:20"])
def test_a_board_that_fills_a_fisheye(text):
    def straightened(pixels):
        offsets = pixels - (320, 240)
        return (320, 240) + 0.72 * offsets * (1 + (offsets**2).sum(-1, keepdims=True) / 350**2)

    image, true = photograph(text, pose([5, 15, 3], [0, 0, 330]))
    rays = straightened(np.dstack(np.meshgrid(range(640), range(480)))).astype(np.float32)
    found = rig.find_board(cv2.remap(image, rays, None, cv2.INTER_LINEAR, borderValue=100), text)
    np.testing.assert_allclose(straightened(found), true, atol=0.7)


@pytest.mark.parametrize("text", ["charuco:7x5:30", "aruco:2x2:50:id=2", "aruco:60:id=9"])
def test_other_tags_are_ignored_even_with_an_id_of_the_boards(text):
    image, true = photograph(text, VIEW)
    image[:60, :60], image[-60:, :60] = draw_board("aruco:40:id=3", 1), draw_board("aruco:40", 1)
    np.testing.assert_allclose(rig.find_board(image, text), true, atol=0.2)


def test_a_tag_that_is_there_twice_is_blank():
    assert np.isnan(rig.find_board(np.tile(draw_board("aruco:40"), 2), "aruco:40")).all()


@pytest.mark.parametrize(
    ("shown", "asked"),
    [
        ("chessboard:9x7:20", "chessboard:8x7:20"),
        ("chessboard:9x7:20", "chessboard:7x5:20"),
        ("chessboard:9x7:20", "chessboard:4x3:20"),
        ("dots:7x5:25", "dots:6x5:25"),
        ("dots:7x5:25", "dots:7x5:25:large"),
        ("charuco:7x5:30", "charuco:5x7:30"),
    ],
)
def test_another_board_is_not_taken_for_the_one_described(shown, asked):
    assert np.isnan(rig.find_board(photograph(shown, VIEW)[0], asked)).all()


@pytest.mark.parametrize("text", BOARDS[::2])
def test_blank_tiny_and_deep_images(text):
    noise = np.random.default_rng(0).integers(0, 255, (120, 160, 3), np.uint8)
    for image in (noise, noise[:17, :17], noise[:3], np.zeros((50, 50))):
        assert np.isnan(rig.find_board(image, text)).all()
    image = photograph(text, VIEW)[0]
    deep = rig.find_board(image.astype(np.uint16) * 16, text)
    np.testing.assert_allclose(deep, rig.find_board(image, text), atol=0.05, equal_nan=False)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("checker:9x6:20", "Unknown kind of board"),
        ("chessboard:9x6", "The form is chessboard:COLUMNSxROWS:SQUARE_MM"),
        ("chessboard:9x6:0", "The form is"),
        ("chessboard:9x6:20:large", "The form is"),
        ("dots:2x900:20", "3 to 50"),
        ("charuco:7x5:30:31", "smaller than its squares"),
        ("charuco:7x5:30:4x4_25", "Did you mean '4x4_250'"),
        ("aprilgrid:6x6:60:0.3", "is in mm"),
        ("aruco:40:id=50", "ends at 49"),
    ],
)
def test_bad_descriptions(text, message):
    with pytest.raises(InputError, match=message):
        as_board(text)


def test_without_opencv_the_message_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "cv2", None)
    with pytest.raises(InputError, match=r"`opencv` extra.* skip the extra"):
        rig.find_board(np.zeros((50, 50)), "chessboard:9x6:20")


@pytest.mark.parametrize("text", ["charuco:7x5:30", "chessboard:6x9:15"])
def test_the_print_has_the_true_size(tmp_path, text):
    assert rig.board(tmp_path / "board.svg", text) == "a4"
    page = ElementTree.parse(tmp_path / "board.svg").getroot()
    size_mm = np.array([float(page.get(side)[:-2]) for side in ("height", "width")]) * 25.4 / 72
    np.testing.assert_allclose(sorted(size_mm), [210, 297], atol=0.01)
    image = np.full((size_mm * 8).astype(int), 255, np.uint8)
    for square in max((each.get("d", "") for each in page.iter()), key=len).split("M")[1:]:
        corners_mm = np.array(re.findall(r"[\d.]+", square), float).reshape(-1, 2) * 25.4 / 72
        (left, top), (right, low) = np.rint(8 * np.sort(corners_mm, axis=0)[[0, -1]]).astype(int)
        image[top:low, left:right] = 0
    found_mm = rig.find_board(image, text) / 8
    points_mm = as_board(text).points_mm[:, :2]
    np.testing.assert_allclose(found_mm - found_mm[0], points_mm - points_mm[0], atol=0.1)


def test_the_command_prints_or_says_why_not(run_psom, tmp_path):
    assert run_psom("board", "--paper", "letter", cwd=tmp_path).returncode == 0
    assert re.search(rb"MediaBox \[ 0 0 792 612 \]", (tmp_path / "board.pdf").read_bytes())
    with pytest.raises(InputError, match="larger than a4"):
        rig.board(tmp_path / "large.pdf", "charuco:7x5:60", "A4")
    with pytest.raises(InputError, match="must end in"):
        rig.board(tmp_path / "board.png")
    assert [file.name for file in tmp_path.iterdir()] == ["board.pdf"]


@pytest.mark.parametrize(
    ("image", "camera", "frame", "text", "most_px"),
    [
        ("charuco/frame0.jpg", "cam", "0", "charuco:5x7:36.195:18.256:6x6_250", 0.3),
        ("dots/frame0.jpg", "wrist", "0", "dots:10x10:25.4:large", 0.15),
        # The table's corners are OpenCV's, which blur draws into a tag.
        *[(f"franka_fixed/cam{n}_frame17.jpg", f"cam{n}", "17", "aruco:39:id=9", 2) for n in "012"],
    ],
)
def test_photographs_give_their_tables(measured_data, image, camera, frame, text, most_px):
    name = image.split("/")[0]
    with (measured_data / name / f"{name}.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["frame"] == frame]
    keys = ("point", "point_x_mm", "point_y_mm", f"{camera}_u", f"{camera}_v")
    table = np.array([[float(row[key]) for key in keys] for row in rows])
    points = table[:, 0].astype(int)
    found = rig.find_board(read_image(measured_data / image), text)
    np.testing.assert_allclose(as_board(text).points_mm[points, :2], table[:, 1:3], atol=1e-3)
    np.testing.assert_allclose(found[points], table[:, 3:], atol=most_px)
