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


@pytest.mark.parametrize("lens", LENSES)
def test_a_file_from_opencv_projects_as_opencv_does(tmp_path, lens):
    cv2 = pytest.importorskip("cv2")
    storage = cv2.FileStorage(str(tmp_path / "cv.yml"), cv2.FILE_STORAGE_WRITE)
    storage.write("fisheye_model", int(lens.fisheye))
    storage.write("cameraMatrix", lens.matrix)
    storage.write("distCoeffs", lens.distortion[:, None])
    storage.release()
    points = np.array([[[0.5, -0.3, 1.0], [-0.2, 0.6, 1.0]]])
    project = (cv2.fisheye if lens.fisheye else cv2).projectPoints
    expected = project(points, np.zeros(3), np.zeros(3), lens.matrix, lens.distortion)[0]
    found = read_lens(tmp_path / "cv.yml").pixels(points[0, :, :2])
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
        (ECHO.replace("binning_x: 0", "binning_x: 2"), "binned or cropped"),
    ],
)
def test_refusals_name_the_file_and_the_cause(tmp_path, text, cause):
    with pytest.raises(InputError, match=f"lens.yaml.*{cause}"):
        read(tmp_path, text)
