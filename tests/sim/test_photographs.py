import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

from psom.sim import recorder
from psom.sim.boards import BoardCell
from psom.sim.photo import shading
from psom.sim.photo.photographer import ARM, TOOL

pytestmark = pytest.mark.usefixtures("with_pybullet")

SMALL = {
    "images": {"style": "photo", "masks": True},
    "cameras": {"image_px": [240, 180], "focal_px": 450, "k1": -0.3, "depth": True},
    "detection.noise_px": 0,
}
CENTRE_MM = np.array([725.0, 0, 572])


def photograph(simulation, position_mm=CENTRE_MM):
    joints_deg = simulation.arm.joints_deg(position_mm)
    return simulation.photograph(simulation.home_setup(), "left", joints_deg)


def test_mask_and_depth_show_the_light_where_the_distorted_lens_puts_it(simulate):
    simulation = simulate(SMALL | {"robot.light_radius_mm": 20})
    position_mm = CENTRE_MM + np.array([140, 150, -150])
    photo = photograph(simulation, position_mm)
    u, v, depth_mm = simulation.observe(simulation.home_setup(), position_mm).recording.pixels[
        "left"
    ][0]
    ball = ndimage.binary_opening(photo.mask == TOOL, np.ones((7, 7)))
    assert ndimage.center_of_mass(ball) == pytest.approx((v, u), abs=0.4)
    assert photo.depth_mm[round(v), round(u)] == pytest.approx(depth_mm - 20, abs=3)
    assert (photo.colours[round(v), round(u)] > 240).all()


def test_the_sensor_has_its_noise_and_a_bare_arm_no_tool(simulate):
    clean, noisy = (
        photograph(simulate(SMALL | {"images.noise": noise, "images.bare_arm": True}))
        for noise in (0, 4)
    )
    mid_grey = np.abs(clean.colours - 128.0) < 10
    assert (noisy.colours - clean.colours.astype(float))[mid_grey].std() == pytest.approx(
        4, rel=0.1
    )
    assert set(np.unique(clean.mask)) == {0, ARM}


def test_a_roof_casts_a_shadow(simulate):
    roof = {"centre_mm": [700, 0, 1500], "size_mm": [400, 400, 20]}
    client = simulate({"obstacles": [roof]}).photographer._scene.client
    lamp_mm, points_mm = np.array([700.0, 0, 3000]), np.array([[700.0, 380, 0], [700, 420, 0]])
    upward, random = np.array([[0, 0, 1.0]] * 2), np.random.default_rng(0)
    lamp = shading.lamp_at(client, lamp_mm, points_mm[0])
    falling, _ = shading.shade([lamp], lamp_mm, points_mm, upward, random)
    assert falling[1] > 2 * falling[0]


def test_the_detector_finds_the_board_in_a_photograph(simulate):
    pytest.importorskip("cv2")
    from psom.rig import find_board

    cameras = {"image_px": [400, 300], "focal_px": 1100, "k1": -0.3, "bearing_deg": 25}
    boards = BoardCell(simulate({"board.rig": "fixed", "cameras": cameras}))
    setup, joints_deg = boards.home_setup(), boards.joints_deg(boards.pose_at(CENTRE_MM[None]))
    found = find_board(boards.photograph(setup, "left", joints_deg[0]).colours, boards.board)
    assert np.abs(found - boards.project(setup, joints_deg)["left"][0]).max() < 0.3


def test_depths_and_masks_are_saved_beside_the_images(simulate, tmp_path):
    simulation = simulate(SMALL | {"cameras.count": 1})
    take = recorder.new_take(simulation, 0, [CENTRE_MM])
    paths = recorder.image_paths(simulation.camera_names, 1, tmp_path)
    list(recorder.write_images(recorder.light_images(simulation, take), paths))
    photo = photograph(simulation)
    for folder, expected in zip(("", "depth", "masks"), photo, strict=True):
        with Image.open(tmp_path / folder / "left" / "0001.png") as saved:
            np.testing.assert_allclose(saved, np.nan_to_num(expected), atol=0.5)
