import cv2
import numpy as np
import pytest
from PIL import Image, TiffImagePlugin

from psom.errors import InputError
from psom.rig.detection import image_files
from psom.rig.detection.image_order import image_rows
from psom.rig.detection.images import detect

ROWS, COLUMNS = np.mgrid[:90, :120]


def picture(*lights):
    glows = (200 * np.exp(-((COLUMNS - u) ** 2 + (ROWS - v) ** 2) / 12) for u, v in lights)
    return (20 + sum(glows, 0 * ROWS)).astype(np.uint8)


def saved(path, *lights):
    path.parent.mkdir(exist_ok=True)
    Image.fromarray(picture(*lights)).save(path)
    return path


@pytest.mark.parametrize("suffix", ["png", "jpg", "tif", "bmp", "webp"])
@pytest.mark.parametrize("colour", [False, True])
def test_formats_written_by_opencv(tmp_path, suffix, colour):
    grey = picture((70.3, 40.6))
    cv2.imwrite(
        path := str(tmp_path / f"a.{suffix}"),
        np.dstack([grey // 2, grey, grey]) if colour else grey,
    )
    np.testing.assert_allclose(detect([path]).pixels[""], [[70.3, 40.6]], atol=0.1)


@pytest.mark.parametrize("name", ["grey.png", "grey.tif", "grey.pgm", "colour.png", "colour.tif"])
@pytest.mark.parametrize("gain", [16, 256])
def test_sixteen_bits_filled_or_not(tmp_path, name, gain):
    deep = picture((70.3, 40.6)).astype(np.uint16) * gain
    cv2.imwrite(path := str(tmp_path / name), np.dstack([deep] * 3) if "colour" in name else deep)
    if "colour" in name and gain == 16:
        with pytest.raises(InputError, match="top 8 bits"):
            detect([path])
    else:
        np.testing.assert_allclose(detect([path]).pixels[""], [[70.3, 40.6]], atol=0.1)


def test_sixteen_bit_planes_are_refused(tmp_path):
    planes = np.stack([picture((35, 20)).astype("<u2") * 256] * 3)
    tags = TiffImagePlugin.ImageFileDirectory_v2()
    tags.update({256: 120, 257: 90, 258: (16,) * 3, 259: 1, 262: 2, 277: 3, 278: 90, 284: 2})
    tags.update(
        {273: tuple(range(0, planes.nbytes, planes[0].nbytes)), 279: (planes[0].nbytes,) * 3}
    )
    with (tmp_path / "planar.tif").open("wb") as file:
        tags.save(file)
        file.write(planes.tobytes())
    with pytest.raises(InputError, match="separate planes"):
        detect([tmp_path])


def test_only_exif_turns_a_photo(tmp_path):
    xmp = b'<x:xmpmeta><rdf:Description tiff:Orientation="6"/></x:xmpmeta>'
    Image.fromarray(picture((70, 30))).save(tmp_path / "a.jpg", xmp=xmp, quality=95)
    np.testing.assert_allclose(detect([tmp_path]).pixels[""], [[70, 30]], atol=0.1)


@pytest.mark.parametrize(
    "stems",
    [
        ["-0.5", "9.0", "9.25", "9.5", "10.0"],
        ["img-2", "img-9", "img-10"],
        ["t_1700000000.050", "t_1700000000.500", "t_1700000001.000"],
        ["2024.3.9", "2024.3.10", "2024.11.1"],
    ],
)
def test_a_folder_is_in_the_order_of_its_numbers(tmp_path, stems):
    paths = [str(saved(tmp_path / f"{stem}.png")) for stem in stems]
    assert list(image_rows([tmp_path], [""], strict=True)) == paths


def test_a_given_order_is_kept():
    assert list(image_rows(["c.png", "a.png", "b.png"], [""], True)) == ["c.png", "a.png", "b.png"]
    files = ["l_2.png", "r_2.png", "l_3.png", "l_1.png", "r_1.png"]
    assert list(image_rows(files, ["l", "r"], True)) == ["*_2.png", "*_3.png", "*_1.png"]


@pytest.mark.parametrize(
    ("stems", "as_folder", "cameras"),
    [
        (["1", "10", "2"], False, [""]),
        (["1.9", "1.10"], True, [""]),
        (["7", "007"], True, [""]),
        (["l_1", "l_2", "r_2", "r_1"], False, ["l", "r"]),
    ],
)
def test_an_unclear_order_is_not_paired_with_poses(tmp_path, stems, as_folder, cameras):
    paths = [saved(tmp_path / f"{stem}.png") for stem in stems]
    with pytest.raises(InputError, match="order of the images is unclear"):
        image_rows([tmp_path] if as_folder else paths, cameras, strict=True)


def dark_ball(u, v):
    return np.clip(np.hypot(COLUMNS - u, ROWS - v) - 7.5, 0, 1) * 0.9 + 0.1


def test_a_round_thing_in_the_room_does_not_stand_in_for_a_hidden_light(tmp_path):
    for pose, lights in enumerate([[(60, 30)], [(80, 50)], []]):
        scene = (picture(*lights) / 1.7 + 100) * dark_ball(25, 60)
        Image.fromarray(scene.astype(np.uint8)).save(tmp_path / f"{pose}.png")
    assert detect([tmp_path]).statuses[""] == ["ok", "ok", "no light"]


def test_a_moving_ball_wins_over_a_fixed_lamp(tmp_path):
    for u in (20, 40, 60):
        scene = (picture((100, 20)) / 1.7 + 100) * dark_ball(u, 60)
        Image.fromarray(scene.astype(np.uint8)).save(tmp_path / f"{u}.png")
    np.testing.assert_allclose(detect([tmp_path]).pixels[""][:, 0], [20, 40, 60], atol=0.1)


@pytest.mark.parametrize("mode", ["P", "LA", "RGBA"])
def test_palettes_and_transparency(tmp_path, mode):
    Image.fromarray(picture((70, 40))).convert(mode).save(tmp_path / "a.png")
    np.testing.assert_allclose(detect([tmp_path]).pixels[""], [[70, 40]], atol=0.05)


def test_a_turned_photo_is_read_as_opencv_reads_it(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(picture((70, 30))).save(path := tmp_path / "a.JPG", exif=exif, quality=95)
    brightest = cv2.minMaxLoc(cv2.imread(str(path), cv2.IMREAD_GRAYSCALE))[3]
    np.testing.assert_allclose(detect([path]).pixels[""][0], brightest, atol=0.1)


@pytest.mark.parametrize("pattern", ["{camera}/{pose}.png", "pose{pose}_{camera}.png"])
def test_a_missing_image_does_not_shift_the_rows(tmp_path, pattern):
    for camera, poses in (("cam1", (9, 10, 11)), ("CAM10", (9, 11))):
        for pose in poses:
            saved(tmp_path / pattern.format(camera=camera, pose=pose), (5 * pose, 40))
    (tmp_path / "._hidden.png").write_text("left by another system")
    found = detect([tmp_path], ["cam1", "cam10"])
    np.testing.assert_allclose(found.pixels["cam1"][:, 0], [45, 50, 55])
    np.testing.assert_allclose(found.pixels["cam10"][:, 0], [45, np.nan, 55])
    assert found.statuses["cam10"] == ["ok", "no image", "ok"]


def test_a_dark_image_removes_a_fixed_lamp(tmp_path):
    both, dark = saved(tmp_path / "a.png", (30, 30), (80, 50)), saved(tmp_path / "b.png", (30, 30))
    assert detect([both]).statuses[""] == ["several lights"]
    np.testing.assert_allclose(detect([both], dark=[dark]).pixels[""], [[80, 50]], atol=0.05)


def test_files_that_cannot_be_used_are_named(tmp_path, monkeypatch):
    good = saved(tmp_path / "good.png", (30, 30))
    (tmp_path / "cut.png").write_bytes(good.read_bytes()[:120])
    (tmp_path / "text.png").write_text("u,v")
    frames = [Image.fromarray(picture((u, 30))) for u in (30, 60)]
    frames[0].save(tmp_path / "stack.tif", save_all=True, append_images=frames[1:])
    (tmp_path / "empty").mkdir()
    causes = {
        "cut.png": "damaged",
        "text.png": "not an",
        "stack.tif": "several",
        "empty": "no images",
    }
    for name, cause in causes.items():
        with pytest.raises(InputError, match=f"{name} .*{cause}"):
            detect([good, tmp_path / name])
    with pytest.raises(InputError, match=r"good.png should name just one"):
        detect([good], ["left", "right"])
    monkeypatch.setattr(image_files, "MAX_IMAGE_PIXELS", 1000)
    with pytest.raises(InputError, match="past the limit"):
        detect([good])


def test_the_command_gives_blanks_their_reasons(run_psom, tmp_path):
    saved(tmp_path / "=1.png", (30, 40))
    saved(tmp_path / "b.png")
    saved(tmp_path / "c.png", (30, 40), (80, 40))
    saved(tmp_path / "d.png", (0, 40))
    ran = run_psom("detect", ".", "--camera", "left", cwd=tmp_path)
    assert ran.stdout.splitlines() == [
        "image,left_u,left_v,left_status",
        "'=1.png,30.0,40.0,ok",
        "b.png,,,no light",
        "c.png,,,several lights",
        "d.png,,,clipped",
    ]
    assert (ran.returncode, ran.stderr.count("\n")) == (0, 1)
    assert run_psom("detect", ".", "-o", "b.png", cwd=tmp_path).returncode == 2
    (tmp_path / "poses.csv").write_text("x_mm,y_mm,z_mm\n1,2,3\n")
    ran = run_psom("detect", ".", "--camera", "left", "--poses", "poses.csv", cwd=tmp_path)
    assert (ran.returncode, ran.stdout) == (2, "")
    assert "1 pose, but the images make 4 rows" in ran.stderr
