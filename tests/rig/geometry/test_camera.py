"""The one projection beside OpenCV, and its Jacobians beside finite differences."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from psom.core.kernel.jit import short_job
from psom.rig.geometry.camera import Camera, Lens, Optics
from psom.rig.geometry.lens_models import OPTICS_SIZE
from psom.rig.geometry.poses import Pose

ORDINARY = Lens(700, 720, 500, 380, -0.2, 0.05, 0.002, -0.001, 0.01)
LENSES = {
    "ordinary": ORDINARY,
    "rational": ORDINARY._replace(k4=0.3, k5=-0.05, k6=0.02),
    "fisheye": Lens(400, 410, 640, 470, -0.03, 0.01, k3=-0.004, k4=0.001, fisheye=True),
}
ROTVEC, SHIFT_MM = np.array([0.3, -0.5, 1.1]), np.array([40.0, -30, 900])
POSE = Pose(Rotation.from_rotvec(ROTVEC).as_matrix(), SHIFT_MM)
POINTS_MM = np.random.default_rng(0).uniform(-300, 300, (40, 3))

every_lens = pytest.mark.parametrize("lens", LENSES.values(), ids=LENSES)


def differences(function, size, step=1e-6):
    steps = step * np.eye(size)
    return np.stack([function(each) - function(-each) for each in steps], axis=-1) / (2 * step)


@every_lens
def test_pixels_agree_with_opencv(lens):
    cv2 = pytest.importorskip("cv2")
    project = cv2.fisheye.projectPoints if lens.fisheye else cv2.projectPoints
    expected = project(POINTS_MM[:, None], ROTVEC, SHIFT_MM, lens.matrix, lens.distortion)[0]
    np.testing.assert_allclose(Camera.at(lens, POSE).project(POINTS_MM), expected[:, 0], atol=1e-7)


@pytest.mark.parametrize("name", ["ordinary", "rational"])
def test_jacobians_agree_with_opencv(name):
    cv2, lens = pytest.importorskip("cv2"), LENSES[name]
    theirs = cv2.projectPoints(POINTS_MM, ROTVEC, SHIFT_MM, lens.matrix, lens.distortion)[1]
    theirs, ours = theirs.reshape(40, 2, -1), Optics(lens).image(POSE[None], POINTS_MM, True)
    np.testing.assert_allclose(ours.per_local[0], theirs[..., 3:6], atol=1e-9)
    np.testing.assert_allclose(ours.per_optics[0, ..., 2:9], theirs[..., 8:15], atol=1e-8)


@every_lens
def test_jacobians_agree_with_finite_differences(lens):
    start, offsets = Optics(lens, (1.02, 5.0)), np.linspace(0.002, 0.02, OPTICS_SIZE)
    optics, poses = start.changed(offsets), POSE[None]
    image = optics.image(poses, POINTS_MM, per_optics=True)
    per_pose = differences(lambda step: optics.readings(poses.stepped(step), POINTS_MM), 6)
    per_offset = differences(
        lambda step: start.changed(offsets + step).readings(poses, POINTS_MM), OPTICS_SIZE
    )
    np.testing.assert_allclose(image.per_pose, per_pose, atol=1e-5)
    np.testing.assert_allclose(start.offset_units * image.per_optics, per_offset, atol=1e-5)


@every_lens
def test_a_short_job_projects_as_the_machine_code_does(lens):
    twists = np.random.default_rng(1).normal(0, [0.3] * 3 + [400] * 3, (5, 6))
    twists[0], twists[1, 5] = 0, -2000  # no turn at all; behind the camera
    points_mm = np.vstack([POINTS_MM, [np.nan, 0, 0]])

    def images():
        optics, poses = Optics(lens, (1.02, 5.0)), POSE.stepped(twists)
        own_points_mm = points_mm * np.arange(1, 6)[:, None, None] / 5
        return *optics.image(poses, points_mm, True), optics.readings(poses, own_points_mm)

    with short_job():
        interpreted = images()
    for one, other in zip(images(), interpreted, strict=True):
        np.testing.assert_allclose(one, other, rtol=1e-9, atol=1e-9)


@every_lens
def test_ideal_undoes_pixels_on_and_off_the_axis(lens):
    ideal = np.vstack([POINTS_MM[:, :2] / 450, [0, 0]])
    np.testing.assert_allclose(lens.ideal(lens.pixels(ideal)), ideal, atol=1e-9)


def test_depth_is_along_the_axis():
    readings = Optics(ORDINARY, (1.02, 5.0)).readings(POSE[None], POINTS_MM)[0]
    z_mm = Rotation.from_rotvec(ROTVEC).apply(POINTS_MM)[:, 2] + SHIFT_MM[2]
    np.testing.assert_allclose(readings[:, 2], 1.02 * z_mm + 5)
