import json

import numpy as np
import pytest

from psom import InputError
from psom.rig import Lens, read_lens
from psom.rig.geometry.camera import Optics
from psom.rig.geometry.poses import Pose
from psom.rig.io.camera_files import camera_info_yaml, opencv_yaml

PINHOLE = (700.0, 710.0, 500.5, 390.0)
LENSES = [
    Lens(*PINHOLE, -0.2, 0.05, 1e-05, -0.003, 0.01),
    Lens(*PINHOLE, 0.4, 0.05, 0.002, -0.003, 0.01, 0.6, 0.1, 0.02),
    Lens(*PINHOLE, 0.02, -0.01, k3=0.004, k4=-0.001, fisheye=True),
]
K = "K: [700.0, 0.0, 500.5, 0.0, 710.0, 390.0, 0.0, 0.0, 1.0]\n"
ECHO = f"""\
header:
  seq: 7
  frame_id: "camera_color_optical_frame"
height: 768
width: 1024
distortion_model: "plumb_bob"
D: [-0.2, 0.05, 1e-05, -0.003, 0.01]
{K}binning_x: 0
roi:
  x_offset: 0
---
"""


def read(tmp_path, text, encoding="utf-8"):
    (tmp_path / "lens.yaml").write_text(text, encoding)
    return read_lens(tmp_path / "lens.yaml")


@pytest.mark.parametrize("lens", LENSES)
def test_exported_lenses_read_back(tmp_path, lens):
    assert read(tmp_path, camera_info_yaml("a", lens, (1024, 768))) == lens
    text = opencv_yaml("a", Optics(lens), Pose.shift(np.zeros(3)), "base", (1024, 768))
    assert read(tmp_path, text) == lens


@pytest.mark.parametrize("name", ["cv.yml", "cv.xml", "cv.json"])
@pytest.mark.parametrize("lens", LENSES)
def test_a_file_from_opencv_projects_as_opencv_does(tmp_path, lens, name):
    cv2 = pytest.importorskip("cv2")
    storage = cv2.FileStorage(str(tmp_path / name), cv2.FILE_STORAGE_WRITE)
    storage.write("fisheye_model", int(lens.fisheye))
    storage.write("cameraMatrix", lens.matrix)
    storage.write("distCoeffs", lens.distortion[:, None])
    storage.release()
    points = np.array([[[0.5, -0.3, 1.0], [-0.2, 0.6, 1.0]]])
    project = (cv2.fisheye if lens.fisheye else cv2).projectPoints
    expected = project(points, np.zeros(3), np.zeros(3), lens.matrix, lens.distortion)[0]
    found = read_lens(tmp_path / name).pixels(points[0, :, :2])
    np.testing.assert_allclose(found, expected.reshape(2, 2), atol=1e-6)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("text", [ECHO, ECHO.lower(), ECHO + "D: [-0.2, 0.", "%YAML:1.0\n" + ECHO])
def test_an_echo_of_the_topic(tmp_path, text, encoding):
    assert read(tmp_path, text, encoding) == LENSES[0]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("x_mm,y_mm\n1,2\n", "no camera_matrix"),
        (K, "no distortion_coefficients"),
        (K + "D: [1, 2\nR: ]", "not valid YAML at line 3"),
        (K + "D: [0.1, 0.01, 0, 0]", "may be a fisheye's"),
        (K + "D: [0.1, nan, 0, 0, 0]", "finite numbers"),
        (K + f"D: {[0.1] * 12}", "thin prisms"),
        (f"K: {[0] * 9}", "uncalibrated"),
        ("K: [[700, 0, 0], [0, 710, 0], [500, 390, 1]]", "row by row"),
        (ECHO.replace("700.0, 0.0", "700.0, 9.0"), "skew"),
        (ECHO.replace("plumb_bob", "fov"), "distortion_model must be"),
        ("cam0: {camera_model: omni, intrinsics: [1, 700, 710, 500, 390]}", "model omni"),
        ('{"fx": 700, "fy": 710, "coeffs": []}', "no ppx or cx"),
        ("<opencv_storage><K>", "not valid XML"),
        (ECHO.replace("binning_x: 0", "binning_x: 2"), "binned or cropped"),
    ],
)
def test_refusals_name_the_file_and_the_cause(tmp_path, text, cause):
    with pytest.raises(InputError, match=f"lens.yaml.*{cause}"):
        read(tmp_path, text)


@pytest.mark.parametrize("name", ["a_realsense.json", "b_camchain.yaml", "c_opencv.xml", "d.npz"])
def test_other_programs_files(samples, name):
    assert read_lens(samples / "lens-files" / name) == Lens(910, 909, 642, 365)


def test_a_ros_2_echo_that_lost_a_message(samples):
    lens = read_lens(samples / "lens-files/e_ros2_echo.yaml")
    assert lens == Lens(600, 601, 320, 240, -0.2, 0.1, 0.001, 0.002, 0.01)


@pytest.mark.parametrize("model", ["distortion.inverse_brown_conrady", "Brown Conrady", 2])
def test_realsense_projects_forwards_whatever_its_model_is_called(tmp_path, model):
    k1, k2, p1, p2, k3 = terms = [-0.056, 0.065, -0.0008, 0.0002, -0.021]
    fields = dict(zip(("fx", "fy", "ppx", "ppy"), PINHOLE, strict=True))
    text = json.dumps({"intrinsics": fields | {"model": model, "coeffs": terms}}, indent="\t")
    point = np.array([0.6, -0.4])
    r2 = point @ point
    x, y = point * (1 + k1 * r2 + k2 * r2**2 + k3 * r2**3)  # librealsense's order of the steps
    bent = x + 2 * p1 * x * y + p2 * (r2 + 2 * x * x), y + 2 * p2 * x * y + p1 * (r2 + 2 * y * y)
    expected = np.multiply(bent, PINHOLE[:2]) + PINHOLE[2:]
    np.testing.assert_allclose(read(tmp_path, text).pixels(point[None])[0], expected, atol=0.03)


def test_one_of_a_camchains_lenses_is_chosen_by_name(tmp_path):
    text = "".join(
        f"cam{number}:\n  camera_model: pinhole\n  intrinsics: {list(PINHOLE)}\n"
        f"  distortion_model: {model}\n  distortion_coeffs: [0.02, -0.01, 0.004, -0.001]\n"
        for number, model in enumerate(["radtan", "equidistant"])
    )
    with pytest.raises(InputError, match=r"cam0, cam1. Choose one, as in .*lens.yaml#cam0"):
        read(tmp_path, text)
    assert read_lens(tmp_path / "lens.yaml", "cam1") == LENSES[2]
    ordinary = Lens(*PINHOLE, 0.02, -0.01, 0.004, -0.001)
    assert read_lens(tmp_path / "lens.yaml#cam0", "cam1") == ordinary


def test_an_archive_is_read_without_its_pickles(tmp_path):
    lens, path = LENSES[0], tmp_path / "lens.npz"
    np.savez(path, mtx=lens.matrix, dist=lens.distortion[None], ret=0.2, rvecs=np.array([{}]))
    assert read_lens(path) == lens
    path.write_bytes(path.read_bytes()[:100])
    with pytest.raises(InputError, match="damaged"):
        read_lens(path)
