"""Finding boards in a cluttered room, beside the calls that OpenCV's tutorials make."""

import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from psom import rig
from psom.arrays import Floats
from psom.experiments.benchmark.processes import PSOM, best_process_seconds
from psom.experiments.benchmark.timing import Measurement, speed_up
from psom.rig.detection.drawing import draw_board
from psom.rig.detection.opencv import tag_dictionary
from psom.rig.geometry.targets import CHARUCO, CHESSBOARD, DOTS, Board, as_board

_BOARDS = ("charuco:7x5:30", "chessboard:9x6:20", "dots:7x5:25:large", "aruco:60")
_VIEWS, _FILES, _PX_PER_MM = 6, (30, 300), 3
_SCRIPT = """\
import cv2, pathlib, sys
for path in sorted(pathlib.Path(sys.argv[1]).iterdir()):
    grey = cv2.imread(str(path), cv2.IMREAD_GRAYSCALE)
"""
_VIDEO_SCRIPT = """\
import av, cv2, sys
for frame in av.open(sys.argv[1]).decode(video=0):
    grey = frame.to_ndarray(format="gray")
"""
_SEARCH = """\
    found, corners = cv2.findChessboardCorners(grey, (9, 6))
    if found:
        print(cv2.cornerSubPix(grey, corners, (5, 5), (-1, -1), (3, 30, 0.01)).tolist())
"""


def measure() -> Iterator[Measurement]:
    threads = cv2.getNumThreads()
    cv2.setNumThreads(1)
    try:
        for board in map(as_board, _BOARDS):
            for height in (480, 1440):
                yield from _against_opencv(board, height)
    finally:
        cv2.setNumThreads(threads)
    with tempfile.TemporaryDirectory() as folder:
        views = [_view(as_board(_BOARDS[1]), 960, seed)[0] for seed in range(_FILES[0])]
        for count in _FILES:
            for number in range(count):
                cv2.imwrite(str(Path(folder, f"{number}.jpg")), views[number % len(views)])
            yield _against_script(f"detect on {count} chessboards", folder, _SCRIPT)
        film = cv2.VideoWriter(
            video := f"{folder}/a.mp4", cv2.VideoWriter.fourcc(*"mp4v"), 30, (1280, 960)
        )
        for number in range(_FILES[1]):
            film.write(cv2.cvtColor(views[number * len(views) // _FILES[1]], cv2.COLOR_GRAY2BGR))
        film.release()
        yield _against_script(f"detect on a video of {_FILES[1]}", video, _VIDEO_SCRIPT)


def _against_script(what: str, images: str, script: str) -> Measurement:
    command = (*PSOM, "detect", images, "--board", _BOARDS[1])
    ours_s, peer_s = best_process_seconds(command, ("-c", script + _SEARCH, images), rounds=3)
    detail = f"{ours_s:.2f} s against {peer_s:.2f} s"
    return Measurement(f"{what}, over a script", peer_s / ours_s, "x", detail, 2)


def _against_opencv(board: Board, height: int) -> Iterator[Measurement]:
    views = [_view(board, height, seed) for seed in range(_VIEWS)]
    finders = partial(rig.find_board, board=board), _opencv_finder(board)
    ours, peer = (partial(lambda find: [find(image) for image, _ in views], at) for at in finders)
    what = f"{board.kind} at {views[0][0].shape[1]} x {height}"
    yield speed_up(f"{what}, over OpenCV", ours, peer, 2, (_VIEWS, _VIEWS))
    ours_px, peer_px = (
        np.concatenate(
            [
                np.linalg.norm(np.reshape(found, (-1, 1, 2)) - true, axis=2).min(axis=1)
                for found, (_, true) in zip(job(), views, strict=True)
                if found is not None
            ]
        )
        for job in (ours, peer)
    )
    detail = (
        f"{np.isfinite(ours_px).sum()} points; OpenCV's {len(peer_px)}, {peer_px.mean():.3f} px"
    )
    yield Measurement(f"{what}, mean error", float(np.nanmean(ours_px)), "px", detail)


def _opencv_finder(board: Board) -> Any:
    size = board.columns, board.rows
    if board.kind == CHESSBOARD:

        def corners(image: Any) -> Any:
            is_found, rough = cv2.findChessboardCorners(image, size)
            return (
                cv2.cornerSubPix(image, rough, (5, 5), (-1, -1), (3, 30, 0.01))
                if is_found
                else None
            )

        return corners
    if board.kind == DOTS:
        return lambda image: cv2.findCirclesGrid(image, size)[1]
    dictionary, settings = tag_dictionary(board.dictionary), cv2.aruco.DetectorParameters()
    if board.kind == CHARUCO:
        layout = cv2.aruco.CharucoBoard(size, board.pitch_mm, board.tag_mm, dictionary)
        charuco = cv2.aruco.CharucoDetector(layout)
        return lambda image: charuco.detectBoard(image)[0]
    settings.cornerRefinementMethod = cv2.aruco.CORNER_REFINE_SUBPIX
    detector = cv2.aruco.ArucoDetector(dictionary, settings)
    return lambda image: detector.detectMarkers(image)[0]


def cluttered_room(size_px: Any, random: np.random.Generator) -> Any:
    """A grey image of random boxes, of this width and height."""
    room = np.full(size_px[::-1], 120, np.uint8)
    for left, top, wide, high, shade in random.random((150, 5)):
        box = np.array([left, top, wide / 6, high / 6]) * np.tile(size_px, 2)
        cv2.rectangle(room, box.astype(int).tolist(), int(255 * shade), -1)
    return room


def _view(board: Board, height: int, seed: int) -> tuple[Any, Floats]:
    """A tilted board among random boxes, a little blurred and noisy, and its true pixels."""
    random, size = np.random.default_rng(seed), np.array([height * 4 // 3, height])
    room = cluttered_room(2 * size, random)
    tilted = cv2.Rodrigues(random.uniform(-0.5, 0.5, 3))[0]
    tilted[:, 2] = (0, 0, 700) - tilted[:, :2] @ board.size_mm / 2
    print2image = (
        np.array([[size[0], 0, size[0] / 2], [0, size[0], size[1] / 2], [0, 0, 1]]) @ tilted
    )
    drawing2print = np.array([[1, 0, 0.5], [0, 1, 0.5], [0, 0, _PX_PER_MM]])
    warp = np.array([[2, 0, 0.5], [0, 2, 0.5], [0, 0, 1]]) @ print2image @ drawing2print
    drawing = draw_board(board, _PX_PER_MM)
    cv2.warpPerspective(drawing, warp, room.shape[::-1], room, borderMode=cv2.BORDER_TRANSPARENT)
    image = cv2.GaussianBlur(
        cv2.resize(room, size.tolist(), interpolation=cv2.INTER_AREA), (5, 5), 0.8
    )
    image = (25 + 0.8 * image + random.normal(0, 2, image.shape)).astype(np.uint8)
    on_print_mm = board.board2print.apply(board.points_mm)[None, :, :2].copy()
    return image, cv2.perspectiveTransform(on_print_mm, print2image)[0]
