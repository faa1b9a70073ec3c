"""A square moves 4 px a frame, so each picture says which time it must have."""

import sys

import cv2
import numpy as np
import pytest
from films import film, with_a_hole

from psom import InputError, rig
from psom.rig.detection.video import Video

COUNT = 40
IMAGES = np.tile(np.random.default_rng(0).integers(60, 140, (96, 208), np.uint8), (COUNT, 1, 1))
for number, image in enumerate(IMAGES):
    image[30:60, 4 * number :][:, :30] = 255
KINDS = [
    ("avi", "mpeg4", {"bf": "2"}),
    ("avi", "libx264", {}),
    ("avi", "mjpeg", {}),
    ("mp4", "libx264", {}),
    ("mkv", "libx264", {}),
]


def read(path):
    """The numbers of the frames that were read, each checked against its picture; and doubts."""
    video = Video(path)
    whole = [frame for frame in video.frames(needs_colour=False) if frame.image is not None]
    shown = [(frame.image[35:55].mean(axis=0) > 200).argmax() / 4 for frame in whole]
    assert [25 * frame.time_s for frame in whole] == pytest.approx(shown)
    return shown, video.report()


@pytest.mark.parametrize(("suffix", "codec", "options"), KINDS)
def test_whole_damaged_and_cut_videos(tmp_path, caplog, suffix, codec, options):
    path = film(tmp_path / f"a.{suffix}", IMAGES, codec, **options)
    assert read(path) == ([*range(COUNT)], []) and not caplog.text
    content = path.read_bytes()
    path.write_bytes(with_a_hole(content, 0.4, len(content) // 8))
    numbers, doubts = read(path)
    assert COUNT / 2 < len(numbers) < COUNT and numbers[-1] == COUNT - 1
    assert "is damaged" in caplog.text and not doubts
    path.write_bytes(content[: len(content) * 2 // 3])
    assert "cut short" in read(path)[1][0]


def test_metadata_that_is_not_utf8_does_no_harm(tmp_path):
    path = film(tmp_path / "a.avi", IMAGES, "mpeg4")
    assert b"Lavf" in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(b"Lavf", "Café".encode("latin-1")))
    assert read(path) == ([*range(COUNT)], [])


@pytest.mark.parametrize("suffix", ["avi", "mp4", "mkv"])
def test_frames_that_the_recorder_dropped_shift_no_others(tmp_path, suffix):
    path = film(tmp_path / f"a.{suffix}", IMAGES, "mpeg4", dropped=(10, 11, 12))
    assert read(path) == ([*range(10), *range(13, COUNT)], [])


@pytest.mark.parametrize(
    ("name", "lost"), [("b_frames.avi", ()), ("damaged_frame.mp4", range(15, 20))]
)
def test_a_tag_is_where_its_time_says(samples, caplog, name, lost):
    found = rig.detect([samples / "video" / name], board="apriltag:40")
    numbers = np.delete(np.arange(50), lost)
    assert found.labelled.frame.astype(int).tolist() == numbers.tolist()
    np.testing.assert_allclose(found.labelled.time_s, numbers / 25)
    np.testing.assert_allclose(found.pixels[""][:, 0, 0], 39.5 + 4 * numbers, atol=0.3)
    assert ("between 0.560 and 0.800 s" in caplog.text) == bool(lost)


def test_the_command_names_a_hole(samples, run_psom):
    video = samples / "video/board_with_a_hole.mp4"
    ran = run_psom("detect", video, "--board", "charuco:7x5:30", "--every", 4)
    frames = {int(line.split(",")[0]) for line in ran.stdout.splitlines()[1:]}
    assert frames == {*range(0, 24, 4), *range(36, 60, 4)}
    assert ran.returncode == 0 and "damaged" in ran.stderr


def test_a_turned_video_is_upright_as_in_a_player(samples):
    path = samples / "video/rotated.mp4"
    player = cv2.VideoCapture(str(path))
    player.set(cv2.CAP_PROP_ORIENTATION_AUTO, 1)
    image = next(Video(path).frames(needs_colour=True)).image
    assert image.shape == (160, 96, 3)
    assert abs(image.astype(int) - player.read()[1][..., ::-1]).mean() < 3


def test_without_pyav_the_message_names_it(samples, monkeypatch):
    monkeypatch.setitem(sys.modules, "av", None)
    with pytest.raises(InputError, match="pip install 'av"):
        rig.detect([samples / "video/rotated.mp4"])
