"""The files are read back by OpenCV itself, and by the conventions of ROS."""

from xml.etree import ElementTree

import numpy as np
import pytest
import yaml
from made_up_rigs import Rig, camera_at, changed, grid_mm, scattered_mm
from scipy.spatial.transform import Rotation

from psom import InputError
from psom.rig import Calibration, as_calibration, export, project
from psom.rig.geometry.camera import Camera, Lens
from psom.rig.learners.direct import direct

cv2 = pytest.importorskip("cv2")

BARREL = Rig({"left": camera_at(-45, k1=-0.25), "right": camera_at(45, k1=-0.25)}, noise_px=0)
POINTS_MM = scattered_mm(300)


def model_of(recording):
    return as_calibration(direct(recording))


def opencv_pixels(path, points_mm=POINTS_MM):
    storage = cv2.FileStorage(str(path), cv2.FILE_STORAGE_READ)
    keys = ("rvec", "tvec", "camera_matrix", "distortion_coefficients")
    return cv2.projectPoints(points_mm, *(storage.getNode(key).mat() for key in keys))[0][:, 0]


def mean_distance(a, b):
    return np.linalg.norm(a - b, axis=1).mean()


@pytest.fixture
def known(tmp_path):
    """A model that has its own camera, with every kind of distortion, and its export."""
    pose = camera_at(30)
    lens = Lens(700.0, 710.0, 500.0, 390.0, -0.2, 0.05, 0.002, -0.003)
    camera = Camera(lens, pose.world2cam, pose.centre_mm)
    skill = direct(Rig({"top": camera}, noise_px=0, depth=True).record(grid_mm()))
    model = Calibration(skill.lattice, skill.weights, cameras={"top": camera})
    return camera, export(model, tmp_path, (1024, 768), "arm/base")


def test_opencv_projects_as_the_models_own_camera_does(known, tmp_path):
    camera, result = known
    np.testing.assert_allclose(
        opencv_pixels(tmp_path / "top_opencv.yaml"), camera.project(POINTS_MM), atol=1e-6
    )
    assert result.notes == ("The files have no place for the depth calibration of 'top'.",)


@pytest.mark.parametrize("launch", ["cameras_ros1.launch", "cameras_ros2.launch.xml"])
def test_ros_files_give_the_same_pixels(known, tmp_path, launch):
    words = ElementTree.parse(tmp_path / launch).find("node").get("args").split()
    *pose, parent, child = [word for word in words if not word.startswith("--")]
    assert (parent, child) == ("arm/base", "top_optical_frame")
    pose = np.array(pose, dtype=float)
    in_camera_m = Rotation.from_quat(pose[3:]).inv().apply(POINTS_MM / 1000 - pose[:3])
    info = yaml.safe_load((tmp_path / "top_camera_info.yaml").read_text())
    assert (info["image_width"], info["image_height"]) == (1024, 768)
    matrix = np.reshape(info["camera_matrix"]["data"], (3, 3))
    distortion = np.array(info["distortion_coefficients"]["data"])
    pixels = cv2.projectPoints(in_camera_m, np.zeros(3), np.zeros(3), matrix, distortion)[0]
    np.testing.assert_allclose(pixels[:, 0], known[0].project(POINTS_MM), atol=1e-4)


def test_a_fitted_camera_is_the_true_one(tmp_path):
    export(model_of(BARREL.record(grid_mm())), tmp_path)
    for name, camera in BARREL.cameras.items():
        pixels = opencv_pixels(tmp_path / f"{name}_opencv.yaml")
        assert mean_distance(pixels, camera.project(POINTS_MM)) < 0.05


def test_the_stated_loss_is_what_opencv_loses(tmp_path):
    model = model_of(Rig(robot_error_mm=4).record(grid_mm()))
    result, expected = export(model, tmp_path), project(model, POINTS_MM).pixels
    rays, poses = [], []
    for name, camera in result.cameras.items():
        pixels = opencv_pixels(tmp_path / f"{name}_opencv.yaml")
        assert result.loss_px[name] == pytest.approx(mean_distance(pixels, expected[name]), rel=0.1)
        rays.append(camera.lens.ideal(expected[name]).T)
        poses.append(np.column_stack([camera.world2cam, camera.to_camera_frame(np.zeros(3))]))
    found = cv2.triangulatePoints(*poses, *rays)
    assert result.loss_mm == pytest.approx(mean_distance((found[:3] / found[3]).T, POINTS_MM), 0.1)
    assert not result.doubts


def test_a_plane_is_exported_with_a_warning(tmp_path):
    rig = Rig({"top": camera_at(0, height_mm=900)}, noise_px=0)
    result = export(model_of(rig.record(grid_mm((4, 4, 1)))), tmp_path)
    points_mm = grid_mm((7, 7, 1))
    pixels = opencv_pixels(tmp_path / "top_opencv.yaml", points_mm)
    assert mean_distance(pixels, rig.cameras["top"].project(points_mm)) < 0.1
    assert "in that plane only" in result.notes[0]


def test_a_mirrored_image_is_exported_with_a_warning(tmp_path):
    rows = Rig(noise_px=0).record(grid_mm())
    model = model_of(changed(rows, left=[1023, 0] + rows.pixels["left"] * [-1, 1]))
    assert "'left' is mirrored" in export(model, tmp_path).notes[0]
    pixels = opencv_pixels(tmp_path / "left_opencv.yaml")
    assert mean_distance(pixels, project(model, POINTS_MM).pixels["left"]) < 0.3


def test_a_map_that_is_no_camera_is_doubted(tmp_path):
    rows = Rig().record(grid_mm((4, 4, 4)))
    wavy = rows.pixels["left"] + 25 * np.sin(rows.position_mm[:, 1:] / 70)
    (doubt,) = export(model_of(changed(rows, left=wavy)), tmp_path).doubts
    assert "'left' is off by" in doubt


def test_camera_names_stay_inside_the_folder_and_distinct(tmp_path):
    rig = Rig({"../a b": camera_at(-45), "A-b": camera_at(0), '1"<': camera_at(45)})
    result = export(model_of(rig.record(grid_mm())), tmp_path / "out")
    assert sorted(result.files) == sorted((tmp_path / "out").iterdir())
    assert len(ElementTree.parse(result.files[-1]).findall("node")) == 3


def test_nothing_is_written_unless_everything_can_be(tmp_path):
    (tmp_path / "cameras_ros1.launch").mkdir()
    with pytest.raises(InputError, match="not a regular file"):
        export(model_of(BARREL.record(grid_mm())), tmp_path)
    assert len(list(tmp_path.iterdir())) == 1


@pytest.mark.parametrize("options", [{"robot_frame": 'a" b'}, {"image_size": (0, 5)}])
def test_bad_options_are_refused(tmp_path, options):
    with pytest.raises(InputError):
        export(model_of(BARREL.record(grid_mm())), tmp_path, **options)
