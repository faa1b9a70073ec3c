import subprocess
import sys

import numpy as np
import pytest

from psom.rig.detection.light import find_light
from psom.rig.detection.sighting import Sighting
from psom.rig.geometry.camera import Camera
from psom.sim import rendered
from psom.sim.observed import View
from psom.sim.scene import Scene
from psom.sim.search import DIMMED, LightSearch

CLEAN = {"detection.source": "rendered", "detection.noise_px": 0}
BENT = {"cameras.k1": -0.25, "cameras.p1": 0.004, "cameras.landmark_offset_px": [130, -70]}


@pytest.mark.parametrize(
    "overrides",
    [
        {},
        BENT,
        {"robot.error_mm": 5, "cameras.twist_deg": 20, "cameras.principal_offset_px": [30, -12]},
        {"robot.light_radius_mm": 18, "robot.tool_mm": 190, "cameras.count": 3},
        {"robot.light_radius_mm": 3, "cameras.image_px": [641, 479], "cameras.focal_px": 430},
    ],
)
def test_rendered_and_analytic_pixels_agree(simulate, overrides):
    simulation = simulate(CLEAN | overrides)
    setups = simulation.random_setups(3)
    seen = simulation.observe(setups, [simulation.random_points(each, 15) for each in setups])
    miss_px = np.vstack(
        [seen.recording.pixels[name] - true for name, true in seen.true_pixels.items()]
    )
    assert 0 < np.hypot(*miss_px.T).mean() < 0.15
    assert np.abs(miss_px.mean(axis=0)).max() < 0.04


def test_the_default_investment_sees_every_light(simulate):
    seen = simulate({"detection.source": "rendered"}).investment()
    assert len(seen.recording) == 9 * 27
    assert seen.first_problem() is None


def test_the_search_finds_a_light_that_it_was_told_nothing_of(simulate):
    simulation = simulate()
    camera = simulation.cameras(simulation.home_setup())["left"]
    scene = Scene(simulation.cell.robot)
    scene.dim(DIMMED)
    search = LightSearch(scene.client, camera, (1024, 768))
    # The last is far outside the workspace, and far from where the light was before.
    for position_mm in np.array([[725.0, 0, 572], [730, 10, 560], [420, -560, 1050]]):
        scene.pose(simulation.arm.joints_deg(position_mm))
        np.testing.assert_allclose(search.find()[1:3], camera.project(position_mm), atol=0.2)


@pytest.mark.parametrize("overrides", [{}, BENT])
def test_whole_frames_show_the_light_at_the_same_pixel(simulate, overrides):
    simulation = simulate(overrides)
    setup = simulation.home_setup()
    points_mm = simulation.random_points(setup, 4)
    view = simulation.views([setup], points_mm)[0]
    found = [find_light(rendered.frame(simulation.cell, view, pose))[1:3] for pose in range(4)]
    assert np.hypot(*(found - view.camera.project(points_mm)).T).mean() < 0.25


def test_a_light_that_slides_behind_the_arm_is_never_misplaced(simulate):
    simulation = simulate(CLEAN | {"cameras.image_px": [160, 120], "cameras.bearing_deg": 165})
    grid, light_mm = simulation.grids["right"], np.array([725.0, 0, 572])
    joints_deg, codes = simulation.arm.joints_deg([light_mm]), []
    for sideways in np.linspace(-1, 0.5, 50):
        camera = grid.camera(
            simulation.home_setup().changed("right", place=(0, sideways)).tripods["right"]
        )
        view = View(camera, (160, 120), joints_deg, np.zeros((1, 3)))
        pixels, code = rendered.detect(simulation.cell, [view])
        codes.append(code.item())
        if codes[-1] == Sighting.SEEN:
            np.testing.assert_allclose(pixels[0, 0], camera.project(light_mm), atol=0.2)
        else:
            assert np.isnan(pixels).all()
    assert set(codes) == {Sighting.SEEN, Sighting.PARTLY_HIDDEN, Sighting.NO_LIGHT}


def test_what_the_analytic_source_sees_is_seen_in_images_too(simulate):
    behind = {"cameras.bearing_deg": 150, "cameras.image_px": [256, 192], "cameras.focal_px": 300}
    codes = []
    for simulation in (simulate(behind), simulate(behind | CLEAN)):
        setups = simulation.random_setups(5)
        seen = simulation.observe(setups, [simulation.random_points(each, 20) for each in setups])
        codes.append(np.concatenate(list(seen.sightings.values())))
    analytic, images = codes
    assert (images[analytic == Sighting.SEEN] == Sighting.SEEN).all()
    assert (images == Sighting.HIDDEN).sum() > 20
    assert (images == analytic).mean() > 0.75


def test_a_light_that_leaves_the_frame_is_clipped_and_then_out(simulate):
    simulation = simulate(CLEAN | {"cameras.image_px": [96, 96]})
    line_mm = np.linspace([725, 0, 640], [725, 0, 680], 16)
    seen = simulation.observe(simulation.home_setup(), line_mm)
    codes = seen.sightings["left"]
    assert list(dict.fromkeys(codes)) == [Sighting.SEEN, Sighting.CLIPPED, Sighting.OUT_OF_FRAME]
    assert (np.isnan(seen.recording.pixels["left"][:, 0]) == (codes != Sighting.SEEN)).all()
    assert seen.first_problem().startswith("light clipped: camera left, at (725, 0, 6")


def test_a_camera_that_looks_away_sees_nothing(simulate):
    simulation = simulate({"cameras.image_px": [96, 96]})
    view = simulation.views([simulation.home_setup()], np.array([[725.0, 0, 572]]))[0]
    lens, world2cam, centre_mm = view.camera.lens, view.camera.world2cam, view.camera.centre_mm
    away = view._replace(camera=Camera(lens, world2cam * [[-1], [1], [-1]], centre_mm))
    assert rendered.detect(simulation.cell, [away])[1].item() == Sighting.NO_LIGHT


def test_processes_change_no_pixel_and_print_nothing():
    script = """
import numpy as np
from psom.sim import rendered
from psom.sim.settings import load_cell
from psom.sim.simulation import Simulation
rendered._DETECTIONS_WORTH_PROCESSES = 1
one, two = (Simulation(load_cell(), 0, processes) for processes in (1, 2))
seen = [each.observe(each.random_setups(2), each.grid_mm[0, 0]).recording for each in (one, two)]
assert np.array_equal(seen[0].pixels["right"], seen[1].pixels["right"])
"""
    ran = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (ran.returncode, ran.stdout, ran.stderr) == (0, "", "")
