"""The files are read back by OpenCV itself, and by the conventions of ROS."""

import json
from xml.etree import ElementTree

import mounted_rigs as mounted
import numpy as np
import pytest
import yaml
from made_up_rigs import Rig, camera_at, changed, grid_mm, scattered_mm
from scipy.spatial.transform import Rotation

from psom import InputError
from psom.rig import Calibration, as_calibration, export, fit, project
from psom.rig.geometry.camera import Camera, Lens
from psom.rig.tripods.direct import direct

cv2 = pytest.importorskip("cv2")

BARREL = Rig({"left": camera_at(-45, k1=-0.25), "right": camera_at(45, k1=-0.25)}, noise_px=0)
POINTS_MM = scattered_mm(300)


def model_of(recording):
    return as_calibration(direct(recording))


def stored(path):
    storage = cv2.FileStorage(str(path), cv2.FILE_STORAGE_READ)
    nodes = {key: storage.getNode(key) for key in storage.root().keys()}  # noqa: SIM118
    return {
        key: node.mat() if node.isMap() else node.string() if node.isString() else node.real()
        for key, node in nodes.items()
    }


def opencv_pixels(path, points_mm=POINTS_MM):
    file, keys = stored(path), ("rvec", "tvec", "camera_matrix", "distortion_coefficients")
    model = cv2.fisheye if file["distortion_model"] == "equidistant" else cv2
    return model.projectPoints(points_mm[None], *(file[key] for key in keys))[0].reshape(-1, 2)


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
    assert "taken to be the light's own" in result.notes[-1]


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


def test_open3d_gets_matrices_by_column_and_in_metres(known, tmp_path):
    file = json.loads((tmp_path / "top_open3d.json").read_text())
    matrix = np.reshape(file["intrinsic"]["intrinsic_matrix"], (3, 3), order="F")
    extrinsic = np.reshape(file["extrinsic"], (4, 4), order="F")
    rays = (POINTS_MM / 1000 @ extrinsic[:3, :3].T + extrinsic[:3, 3]) @ matrix.T
    lens, pixels = known[0].lens, known[0].project(POINTS_MM)[:, None]
    undistorted = cv2.undistortPoints(pixels, lens.matrix, lens.distortion, P=lens.matrix)[:, 0]
    np.testing.assert_allclose(rays[:, :2] / rays[:, 2:], undistorted, atol=0.01)
    assert any("Undistort the images first" in note for note in known[1].notes)


@pytest.mark.parametrize(
    ("terms", "name"),
    [
        ({"k1": 0.03, "k2": -0.01, "k3": 0.004, "k4": 0.002, "fisheye": True}, "equidistant"),
        ({"k1": 0.4, "p1": 0.002, "k3": 0.01, "k4": 0.7, "k6": 0.02}, "rational_polynomial"),
        ({"k1": -0.2, "k3": 0.1}, "plumb_bob"),
    ],
)
def test_every_lens_model_has_its_form(tmp_path, terms, name):
    pose = camera_at(30, 600)
    camera = Camera(Lens(400.0, 402.0, 500.0, 390.0, **terms), pose.world2cam, pose.centre_mm)
    skill = direct(Rig({"top": camera}, noise_px=0, depth=True).record(grid_mm()))
    export(Calibration(skill.lattice, skill.weights, cameras={"top": camera}), tmp_path)
    pixels = opencv_pixels(tmp_path / "top_opencv.yaml")
    np.testing.assert_allclose(pixels, camera.project(POINTS_MM), atol=1e-6)
    info = yaml.safe_load((tmp_path / "top_camera_info.yaml").read_text())
    assert info["distortion_model"] == name
    in_opencv = stored(tmp_path / "top_opencv.yaml")["distortion_coefficients"][0]
    assert info["distortion_coefficients"]["data"] == pytest.approx(in_opencv)


@pytest.mark.parametrize("bow_mm", [0, 6])
def test_depths_are_corrected_and_the_rest_is_counted_as_lost(tmp_path, bow_mm):
    def misread(points_mm):
        seen = Rig({"top": camera_at(30)}, noise_px=0, depth=True).record(points_mm).pixels["top"]
        seen = seen * [1, 1, 1.02] + [0, 0, -9]
        seen[:, 2] += bow_mm * ((points_mm[:, 2] - 400) / 200) ** 2
        return seen

    rows = Rig({}).record(grid_mm((4, 4, 4)))
    result = export(fit(changed(rows, top=misread(rows.position_mm))).model, tmp_path)
    file, seen = stored(tmp_path / "top_opencv.yaml"), misread(POINTS_MM)
    lens = file["camera_matrix"], file["distortion_coefficients"]
    rays = np.insert(cv2.undistortPoints(seen[:, None, :2].copy(), *lens)[:, 0], 2, 1, axis=1)

    def error_mm(z_mm):
        return mean_distance((rays * z_mm - file["tvec"].T) @ file["R"], POINTS_MM)

    real_mm = error_mm(file["depth_scale"] * seen[:, 2:] + file["depth_offset_mm"])
    assert real_mm > 1 if bow_mm else real_mm < 0.1
    assert result.loss_mm == pytest.approx(real_mm, rel=0.1, abs=0.05)
    stated_mm = float(result.notes[0].removesuffix(" mm.").split()[-1])
    assert stated_mm == pytest.approx(error_mm(seen[:, 2:]), rel=0.05)


def test_an_image_size_must_hold_the_recorded_pixels(tmp_path):
    model = fit(Rig().record(grid_mm())).model
    with pytest.raises(InputError, match=r"'left' cannot be 640 by 480: it saw the pixel"):
        export(model, tmp_path, (640, 480))
    assert not list(tmp_path.iterdir())
    result = export(model, tmp_path, (1024, 768), camera_sizes={"right": (1920, 1080)})
    assert [stored(tmp_path / f"{n}_opencv.yaml")["image_width"] for n in result.cameras] == [
        1024,
        1920,
    ]
    (note,) = [note for note in result.notes if "Is the size right?" in note]
    assert "'right'" in note


def pose_in(path):
    file = stored(path)
    return mounted.matrix(file["rvec"][:, 0], file["tvec"][:, 0])


def assert_same_pose(found, true):
    np.testing.assert_allclose(found[:3, :3], true[:3, :3], atol=0.003)
    np.testing.assert_allclose(found[:3, 3], true[:3, 3], atol=1.5)


def test_wrist_and_fixed_cameras_and_their_targets_hang_on_the_right_frames(tmp_path):
    model = fit(mounted.record(["fixed", "wrist"]), wrist=["wrist"]).model
    assert "give --flange-frame" in "".join(export(model, tmp_path, None, "base_link").notes)
    result = export(model, tmp_path, robot_frame="base_link", flange_frame="flange")
    assert_same_pose(stored(tmp_path / "wrist_opencv.yaml")["cam2parent"], mounted.WRIST2FLANGE)
    assert_same_pose(pose_in(tmp_path / "fixed_opencv.yaml"), mounted.BASE2FIXED)
    assert_same_pose(pose_in(tmp_path / "target_on_flange.yaml"), mounted.TARGET2FLANGE)
    assert_same_pose(pose_in(tmp_path / "target_in_base.yaml"), mounted.TARGET2BASE)
    assert stored(tmp_path / "target_in_base.yaml")["scale"] == pytest.approx(mounted.SCALE, 1e-3)
    expected = {
        ("base_link", "fixed_optical_frame"): np.linalg.inv(mounted.BASE2FIXED),
        ("flange", "wrist_optical_frame"): mounted.WRIST2FLANGE,
        ("flange", "target_on_flange"): mounted.TARGET2FLANGE,
        ("base_link", "target_in_base"): mounted.TARGET2BASE,
    }
    for node in ElementTree.parse(tmp_path / "cameras_ros1.launch").findall("node"):
        *numbers, parent, child = node.get("args").split()
        xyz_m, xyzw = np.split(np.array(numbers, float), [3])
        found = mounted.matrix(Rotation.from_quat(xyzw).as_rotvec(), 1000 * xyz_m)
        assert_same_pose(found, expected.pop((parent, child)))
    assert not expected
    assert (result.loss_mm < 0.1, result.doubts) == (True, ())
    assert not any("light" in note for note in result.notes)


@pytest.mark.parametrize("name", ["fixed", "wrist", "tracker"])
def test_the_loss_counts_the_robots_errors(tmp_path, name):
    rows = mounted.record([name], 40, robot_error_mm=3)
    result = export(fit(rows, wrist={name} & {"wrist"}).model, tmp_path)
    (target,) = tmp_path.glob("target_*")
    flange = mounted.flange_poses(40, 0)
    holder2mount = (np.linalg.inv(flange) if name == "wrist" else flange) @ pose_in(target)
    camera, scale = tmp_path / f"{name}_opencv.yaml", stored(target)["scale"]
    if name == "tracker":
        exported_mm = (pose_in(camera) @ holder2mount)[:, :3, 3]
        real_mm = mean_distance(exported_mm, scale * rows.target_poses[name][:, :3])
    else:
        points_mm = mounted.moved(holder2mount, scale * mounted.BOARD_MM).reshape(-1, 3)
        misses_px = np.linalg.norm(opencv_pixels(camera, points_mm) - rows.pixels[name], axis=1)
        assert result.loss_px[name] == pytest.approx(misses_px.mean(), rel=0.1)
        real_mm = np.mean(
            misses_px * mounted.moved(pose_in(camera)[None], points_mm)[0, :, 2] / 720
        )
    assert real_mm > 0.5
    assert result.loss_mm == pytest.approx(real_mm, rel=0.1)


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
    result = export(model_of(rig.record(grid_mm())), tmp_path / "out", robot_frame="base")
    assert sorted(result.files) == sorted((tmp_path / "out").iterdir())
    assert len(ElementTree.parse(result.files[-1]).findall("node")) == 3


def test_nothing_is_written_unless_everything_can_be(tmp_path):
    (tmp_path / "cameras_ros1.launch").mkdir()
    with pytest.raises(InputError, match="not a regular file"):
        export(model_of(BARREL.record(grid_mm())), tmp_path, robot_frame="base")
    assert len(list(tmp_path.iterdir())) == 1


@pytest.mark.parametrize(
    "options",
    [
        {"robot_frame": 'a" b'},
        {"flange_frame": "$(env A)"},
        {"image_size": (0, 5)},
        {"camera_sizes": {"top": (9, 9)}},
        {"optical_frames": {"left": "a"}},
    ],
)
def test_bad_options_are_refused(tmp_path, options):
    with pytest.raises(InputError):
        export(model_of(BARREL.record(grid_mm())), tmp_path, **options)
