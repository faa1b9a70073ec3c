import numpy as np
import pytest
from PIL import Image, ImageSequence

from psom.errors import InputError
from psom.rig.fitting.screening import screen
from psom.sim.bullet import Client
from psom.sim.feasibility import infeasibility
from psom.sim.settings import load_cell
from psom.sim.simulation import Simulation
from psom.sim.story import light_learner, palette
from psom.sim.story.canvas import pygame
from psom.sim.story.controls import Controls
from psom.sim.story.panel import Panel
from psom.sim.story.room import Room
from psom.sim.story.room_window import FOCAL_PX, ROOM_PX, opening_view
from psom.sim.story.story import Step, Story
from psom.sim.story.terms import Ray, Tableau


def settle(story):
    for _ in range(400):
        story.advance(0.1)
        if story.is_at_rest:
            return story.outcomes[-1]
    raise AssertionError("The arm never came to rest.")


def after(controls, keys):
    for key in keys:
        controls.press_key(key)
        outcome = settle(controls.story)
    return outcome


def ray_to(point_mm, origin_mm=(800.0, -2500.0, 2500.0)):
    direction = np.subtract(point_mm, origin_mm)
    return Ray(np.array(origin_mm), direction / np.linalg.norm(direction))


def pixels_of(story, point_mm):
    cameras = story.simulation.cameras(story.setup)
    return {name: camera.project(np.array(point_mm, float)) for name, camera in cameras.items()}


@pytest.fixture(scope="module")
def screened(simulate):
    return screen(simulate().investment(dense_joints=True).recording)


@pytest.fixture
def controls(simulate, screened, monkeypatch):
    monkeypatch.setattr(light_learner, "screen", lambda _: screened)  # It is most of the start.
    controls = Controls(Story(simulate()))
    after(controls, " ")
    return controls


def test_the_investment_visits_every_place_and_leads_to_a_hit(simulate):
    story, places = Story(simulate()), set()
    while story.step == Step.INVEST:
        places.add(story.setup.tripods["left"].place)
        story.advance(0.1)
    assert len(places) == 9
    assert settle(story).miss_mm < 6


@pytest.mark.parametrize("keys", ["", "g"])
def test_a_move_makes_it_miss_and_one_observation_mends_that(controls, keys):
    assert after(controls, keys + "m").miss_mm > 25
    outcome = after(controls, "o")
    assert outcome.miss_mm < 7
    assert 1 < outcome.expected_mm < 5
    assert controls.story.learner.counts() == {"left": 1, "right": 1}
    assert controls.story.learner.calibration.method == ("geometric" if keys else "meta")
    assert after(controls, "t").miss_mm < 9


def test_after_a_bump_it_takes_several_observations(controls):
    assert after(controls, "gb").miss_mm > 10
    assert after(controls, "o").miss_mm > 8
    assert after(controls, "ooo").miss_mm < 4
    assert controls.story.learner.counts()["left"] == 4


@pytest.mark.parametrize("recovery", ["booo", "gbooo", "dbo"])
def test_moving_one_camera_leaves_the_others_calibration_alone(controls, recovery):
    after(controls, recovery)
    learner = controls.story.learner
    before = learner.calibration
    after(controls, "cmo")
    np.testing.assert_allclose(learner.calibration.weights["left"], before.weights["left"])
    assert np.abs(learner.calibration.weights["right"] - before.weights["right"]).max() > 5


def test_direct_visits_all_27_points_again_after_each_move(controls):
    story = controls.story
    assert after(controls, "d").miss_mm < 4
    assert after(controls, "m").miss_mm > 25
    controls.press_key("o")
    visited = set()
    while not story.is_ready:
        story.advance(0.05)
        if story.observing_mm is not None:
            visited.add(tuple(story.observing_mm))
    assert len(visited) == 27
    assert settle(story).miss_mm < 4
    assert story.learner.calibration.method == "direct"
    after(controls, "pmo")
    assert story.learner.counts() == {"left": 1, "right": 27}


@pytest.mark.parametrize("place", [(1, -1), (0.5, 0.3), (-0.6, -0.8)])
def test_the_weights_on_show_blend_the_recorded_prototypes_into_the_map(controls, place):
    story = controls.story
    story.move("left", np.array(place))
    assert np.abs(story.belief("left").place).max() < 0.1  # It has not looked yet.
    after(controls, "o")
    belief = story.belief("left")
    np.testing.assert_allclose(belief.place, place, atol=0.15)
    blend = 0
    for setup in story.simulation.training_setups():
        node = np.linalg.norm(belief.prototypes - setup.tripods["left"].place, axis=1).argmin()
        rows = story.recording[story.recording.setup == setup.label][:27]
        blend += belief.weights[node] * rows.pixels["left"]
    np.testing.assert_allclose(story.learner.pixels("left", rows.position_mm), blend, atol=0.05)


@pytest.mark.parametrize("keys", ["5", "g5", "d5"])
def test_watched_live_the_belief_follows_a_dot_dragged_in_the_panel(controls, keys):
    story, panel = controls.story, Panel(controls, (1500, 700))
    after(controls, keys)
    plan = panel.floor_plans()[1]
    panel.click(tuple(plan.point_of((0, 0))))
    for place in (0.3, -0.5), (0.8, 0.6):
        panel.drag(tuple(plan.point_of(place)))
        np.testing.assert_allclose(story.setup.tripods["right"].place, place)
        np.testing.assert_allclose(story.belief("right").place, place, atol=0.15)
        assert story.miss_mm < 8
    controls.release()
    panel.drag(tuple(plan.point_of((0, 0))))
    assert story.setup.tripods["right"].place[0] == pytest.approx(0.8)
    after(controls, "2")
    assert np.linalg.norm(story.light_mm - story.target_mm) < 9


def test_any_step_can_be_clicked_from_any_other(simulate):
    controls = Controls(Story(simulate()))
    story, panel = controls.story, Panel(controls)
    for number in "32415341":
        panel.click(panel.buttons()[number].center)
        if number == "1":
            story.advance(0.1)
        else:
            assert (settle(story).miss_mm > 20) == (number == "3")
        assert story.step == list(Step)[int(number) - 1]
        panel.draw()


@pytest.mark.parametrize(
    "size_px", [(456, 432), (760, 720), (700, 1200), (1920, 1080), (2000, 440)]
)
def test_the_panels_parts_fit_side_by_side_at_any_size(controls, size_px):
    panel = Panel(controls, size_px)
    layout = panel.layout
    parts = [*panel.buttons().values(), *layout.images, *layout.floors, layout.figures]
    parts += [layout.caption, layout.legend, layout.history, layout.doubt, layout.hint]
    assert panel.draw().get_rect().contains(parts[0].unionall(parts))
    assert all(min(part.size) > 5 and len(part.collidelistall(parts)) == 1 for part in parts)
    assert sum(image.w * image.h for image in layout.images) > 0.3 * size_px[0] * size_px[1]


def test_a_dragged_tripod_follows_the_pointer_and_is_doubted_outside_its_grid(controls):
    story = controls.story
    grid = story.simulation.grids["right"]
    controls.press(ray_to(grid.centre_mm((0, 0))))
    controls.drag(ray_to(grid.centre_mm((1.4, -0.5))))
    np.testing.assert_allclose(story.setup.tripods["right"].place, (1.4, -0.5), atol=1e-6)
    assert settle(story).event == "start"  # Nothing is final while the tripod is held.
    controls.release()
    assert settle(story).event == "moved"
    assert "'right'" in " ".join(after(controls, "o").doubts)


def test_a_tripod_cannot_be_put_within_the_arms_reach(controls):
    controls.story.move("left", np.array([-1.5, -1.5]))
    assert "could hit" in controls.story.refusal
    assert controls.story.setup.tripods["left"].place == (0, 0)


def test_a_click_in_the_room_puts_the_target_on_its_ray(controls):
    controls.press(ray_to([725, 0, 572]))
    np.testing.assert_allclose(controls.story.target_mm, [725, 0, 572])
    assert settle(controls.story).miss_mm < 6


@pytest.mark.parametrize("order", [("left", "right"), ("right", "left")])
def test_two_clicks_in_the_images_send_the_arm_to_that_point(controls, order):
    point_mm, panel = [640, 120, 450], Panel(controls)
    pixels = pixels_of(controls.story, point_mm)
    monitors = {monitor.name: monitor for monitor in panel.monitors()}
    first, second = (np.rint(monitors[name].point_of(pixels[name])) for name in order)
    panel.click(tuple(first))
    assert np.linalg.norm(controls.pick.line_mm - point_mm, axis=1).min() < 8
    panel.click(tuple(second + np.array([0, 6])))  # A little off the line.
    assert settle(controls.story).miss_mm < 5
    assert np.linalg.norm(controls.story.light_mm - point_mm) < 12  # One click spans 4 mm.


@pytest.mark.parametrize(
    ("point_mm", "off_px", "cause"),
    [
        ([520, 0, 572], 0, "outside the workspace"),
        ([975, -130, 380], 0, "out of the arm's reach"),
        ([725, 0, 572], 150, "off the line"),
    ],
)
def test_a_bad_target_is_refused_and_the_old_one_stays(controls, point_mm, off_px, cause):
    story = controls.story
    before_mm, pixels = story.target_mm, pixels_of(story, point_mm)
    controls.click_image("left", pixels["left"])
    controls.click_image("right", pixels["right"] + (0, off_px))
    assert cause in story.refusal
    assert story.target_mm is before_mm


def test_the_panel_shows_a_miss_in_its_colour_and_its_buttons_work(controls):
    panel = Panel(controls)

    def red_pixels():
        return (pygame.surfarray.array3d(panel.draw()) == palette.MISS).all(axis=-1).sum()

    assert red_pixels() < 30
    panel.click(panel.buttons()["m"].center)
    settle(controls.story)
    assert red_pixels() > 1000
    assert "Press O" in controls.caption()


def test_a_cell_with_three_cameras_and_many_faults_plays_too(simulate):
    faults = {"cameras.count": 3, "cameras.k1": -0.2, "robot.error_mm": 2}
    faults |= {"detection.outlier_rate": 0.01, "detection.lost_rate": 0.02}
    controls = Controls(Story(simulate(faults)))
    after(controls, " gcc")
    assert controls.shown == ("right", "cam3")
    assert after(controls, "m").miss_mm > 12
    assert after(controls, "lo").miss_mm < 7
    assert Panel(controls).draw().get_at((150, 250))[:3] != palette.BACKDROP


@pytest.mark.parametrize("cell", ["panda", "iiwa", "table"])
def test_other_arms_and_obstacles_play_too(cell):
    simulation = Simulation(load_cell(cell).with_overrides({"detection.source": "analytic"}))
    controls = Controls(Story(simulation))
    assert after(controls, " ").miss_mm < 7
    assert after(controls, "m").miss_mm > 15
    assert after(controls, "o").miss_mm < 7
    # Drawn through the window's opening view, the arm stays clear of the frame's edges.
    room, view = Room(simulation, Client()), opening_view(simulation).camera(ROOM_PX, FOCAL_PX)
    for point_mm in simulation.workspace_mm:
        room.show(Tableau(simulation.arm.joints_deg(point_mm), controls.story.setup))
        picture = room.picture(view, ROOM_PX)
        assert picture[:, :3].max() < 90 < picture[:, 3:150].max()


def test_an_obstacle_hides_the_target_from_a_tripod_behind_it(simulate):
    place = np.array([0, 1.5])
    at_mm = simulate().grids["left"].centre_mm(place) - (60, -60, 0)
    board = {"centre_mm": at_mm.tolist(), "size_mm": [60, 60, 400]}
    controls = Controls(Story(simulate({"obstacles": [board]})))
    after(controls, " ")
    controls.story.move("left", place)
    assert "Too few cameras" in settle(controls.story).doubts[0]
    after(controls, "o")
    assert "Nothing learned" in controls.story.refusal


def test_an_infeasible_cell_is_refused(simulate):
    with pytest.raises(InputError, match="inside the robot's reach"):
        Story(simulate({"cameras.distance_mm": 700}))
    with pytest.raises(InputError, match="two cameras or more"):
        Story(simulate({"cameras.count": 1}))


def test_a_story_starts_beside_a_pillar_and_shows_every_camera(simulate):
    pillar = {"centre_mm": [1800, -500, 750], "size_mm": [120, 120, 1500]}
    controls = Controls(Story(simulate({"obstacles": [pillar], "cameras.count": 3})))
    assert infeasibility(controls.story.simulation).startswith("light hidden")
    assert after(controls, " ").miss_mm < 10
    assert [each.name for each in Panel(controls).monitors()] == ["left", "right", "cam3"]


def test_a_pause_stops_time_except_for_single_steps(controls):
    story = controls.story
    for key in "th":
        controls.press_key(key)
    before_mm = story.light_mm
    assert not controls.advance(1) and (story.light_mm == before_mm).all()
    controls.press_key("n")
    assert controls.advance(5) and not controls.advance(5)
    assert np.linalg.norm(story.light_mm - before_mm) > 1 and not story.is_at_rest
    controls.press_key("h")
    assert controls.advance(5) and story.is_at_rest


@pytest.mark.usefixtures("with_pybullet")
def test_the_animation_tells_both_stories_without_a_display(run_psom, tmp_path):
    (tmp_path / "small.toml").write_text("cameras = {image_px = [640, 480], focal_px = 450}")
    ran = run_psom("animate", "--config", "small.toml", "--width", 240, "--fps", 4, cwd=tmp_path)
    assert ran.returncode == 0
    misses_mm = {
        line.split(":")[0]: float(line.split("miss ")[1].split()[0])
        for line in ran.stdout.splitlines()
    }
    assert misses_mm["start"] < 6 and misses_mm["moved"] > 25 and misses_mm["observed"] < 6
    assert misses_mm["missed"] > 25 and misses_mm["photographed"] < 6 and misses_mm["picked"] < 6
    with Image.open(tmp_path / "story.gif") as gif:
        durations_ms = [frame.info["duration"] for frame in ImageSequence.Iterator(gif)]
    assert len(durations_ms) > 40
    assert sum(durations_ms) < 30_000


@pytest.mark.usefixtures("with_pybullet")
def test_the_picture_holds_both_cameras(run_psom, tmp_path):
    assert run_psom("animate", "-o", "cell.png", cwd=tmp_path).returncode == 0
    red, green, blue = np.asarray(Image.open(tmp_path / "cell.png")).astype(int).T
    assert (blue > red + 80).sum() > 500
    assert ((red > green + 40) & (blue > green + 20)).sum() > 500
    assert run_psom("animate", "-o", "cell.mp4", cwd=tmp_path).returncode == 2
